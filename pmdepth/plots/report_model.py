"""The report's sections on the model itself: its inputs, terms, file, coefficients and sampler."""

import hashlib
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.diagnostics.mixing import label_notes, of_predictions
from pmdepth.diagnostics.statistics import arviz_statistics
from pmdepth.diagnostics.summary import summary
from pmdepth.fit.result import FittedModel, problem_of
from pmdepth.messages import joined, listed
from pmdepth.model.base import scoring_of, title_of
from pmdepth.model.columns import RowLabels
from pmdepth.model.intervals import read_ci_prob
from pmdepth.model.notation import written_out
from pmdepth.model.scorer import Scorer
from pmdepth.model.terms import Terms
from pmdepth.plots import report_html as html
from pmdepth.plots.forest import plot_forest
from pmdepth.plots.report_html import number, shortened
from pmdepth.readers.model_data import ModelData
from pmdepth.readers.model_terms import counted_terms

#: The most coefficients in the main table. The variables with the most coefficients, such as group
#: effects, get tables of their own until the others fit.
MAX_UNFOLDED = 60

#: A longer table opens on a click, and so is not printed. A longer one still lists only its ends.
MAX_PRINTED, MAX_LISTED = 200, 5_000

#: The most characters of a formula that is written out.
MAX_FORMULA_SHOWN = 1_000

_DIAGNOSTICS = {"r_hat": "R-hat", "ess_bulk": "effective draws", "ess_tail": "effective tail draws"}


def saved_file(
    fit: FittedModel, draws: int | None, metadata: Mapping[str, Any] | None
) -> tuple[dict[str, str], io.BytesIO | None]:
    """Describe the file that `save` writes, or say why there is none. Return the file too."""
    model, file = scoring_of(fit).scorer, None
    if reason := model.predictor.untranslated or (model.terms and model.terms.leak):
        why = html.without_code(f"The reason is that {reason}.")
        facts = {"Saved file": f"It cannot be saved{' with its terms' * model.is_linear}. {why}"}
    else:
        fit.save(file := io.BytesIO(), draws=draws, metadata=metadata)
        metadata = json.loads(text := file.getvalue())["metadata"]
        file.seek(0)
        facts = {
            "Saved file": f"{len(text):,} bytes",
            "SHA-256 of the file": hashlib.sha256(text).hexdigest(),
        }
    for name, x in (metadata or {}).items():
        facts[f"Metadata: {name}"] = x if isinstance(x, str) else shortened(str(x))
    return facts, file


def _parameters(fit: FittedModel) -> dict[str, Scorer]:
    """Return the other parameters of the response that are saved as predictors."""
    draws = scoring_of(fit).draws if problem_of(fit).data.parameters else None
    return {} if draws is None else draws.parameters


def form(fit: FittedModel) -> dict[str, str]:
    """Describe the estimator, the family and the terms or the formula."""
    scorer, data = scoring_of(fit).scorer, problem_of(fit).data
    facts = {
        "Estimator": title_of(fit.name),
        "Distribution and link": f"{fit.family.replace('_', ' ')}, with the {fit.link} link",
    }
    if fit.classes is not None:
        facts["Classes, in order"] = listed(fit.classes, MAX_UNFOLDED)
    if fit.predicates == "decision" and not scorer.family.unordered:
        facts["Threshold of its prediction"] = number(fit.threshold)
    if scorer.is_linear:
        facts["Terms besides an intercept"] = _terms(data, fit.terms)
        facts |= {f"Terms of {name}": _terms(data.parameters[name]) for name in _parameters(fit)}
    else:
        facts["Parameters"] = listed(data.coefficients.dims, MAX_UNFOLDED)
        if scorer.predictor.untranslated is None and not (scorer.terms and scorer.terms.leak):
            text = "; ".join(written_out(scorer.predictor.without_row_labels(), str))
            text = text.replace("linear_predictor", "predictor")
            facts["Formula"] = text if len(text) <= MAX_FORMULA_SHOWN else "too long to show"
        for name, other in _parameters(fit).items():
            facts[f"Parameters of {name}"] = listed(other.predictor.coefficients.dims, MAX_UNFOLDED)
    return {name: shortened(text) for name, text in facts.items()}


def _terms(data: ModelData, kept: Sequence[str] | None = None) -> str:
    terms = [
        name + f" ({len(columns):,} columns)" * (len(columns) > 1)
        for name, columns in counted_terms(data).columns.items()
        if kept is None or name in kept
    ]
    if data.columns.offset is None or any(data.columns.offset):
        own = data.linear.terms or Terms.of_columns(data.columns)
        inputs = Terms((), own.offsets, 0).inputs
        terms.append(f"an offset from {listed(inputs)}" if inputs else "a constant offset")
    return ", ".join(terms) or "none"


def inputs(fit: FittedModel) -> dict[str, str | None]:
    """Return the inputs that new rows need, each with a description of its levels if it has any."""
    found: dict[str, str | None] = {}
    scorers = {None: scoring_of(fit).scorer} | _parameters(fit)
    for parameter, scorer in scorers.items():
        data = problem_of(fit).data
        data = data if parameter is None else data.parameters[parameter]
        hidden, names, terms = RowLabels(data.row_labels.in_reports), scorer.predictor.inputs, None
        if scorer.terms is not None:
            terms = scorer.terms.without_labels(hidden, data.coefficients)
        elif scorer.is_linear:
            terms = Terms.of_columns(scorer.linear.columns)
        for name in names or (terms.inputs if terms else ()):
            found.setdefault(name)
        for factor in terms.factors if terms else ():
            if isinstance(factor.source, str):
                levels = f"{len(factor.levels):,} known: {listed(factor.labels or factor.levels)}"
                kind = "A level's position, from 0" if factor.labels else "A level"
                found[factor.source] = shortened(f"{kind} ({levels})")
    return found


def of_inputs(fit: FittedModel, needed: Mapping[str, str | None]) -> Iterator[str]:
    """Yield the section on the inputs: the numbers, then the factors."""
    scorer = scoring_of(fit).scorer
    names = ", ".join(str(name) for name, levels in needed.items() if levels is None)
    # Without terms, nothing says whether the model reads a column as numbers or as levels.
    is_known = scorer.terms is not None or not scorer.predictor.inputs
    yield html.heading("The inputs that it needs")
    yield html.paragraphs(
        f"{'As numbers: ' * is_known}{names}." if names else "None." * (not needed)
    )
    yield html.facts({name: levels for name, levels in needed.items() if levels})


class PosteriorTables:
    """The posterior of the coefficients, and of the response's other parameters."""

    def __init__(self, fit: FittedModel) -> None:
        self._fit, self._problem = fit, problem_of(fit)
        data, scorer = self._problem.data, scoring_of(fit).scorer
        labels = pd.Index(list(map(shortened, data.shown_labels)))
        self._table = pd.DataFrame(summary(fit)).set_axis(labels).assign(own=fit.vector)
        self._is_used = np.ones(len(labels), bool)
        if scorer.dropped:
            self._is_used = ~np.isin(data.columns.layout.columns, scorer.dropped)
        self._others = self._of_other_parameters()
        every, slices = np.arange(len(labels)), data.coefficients.slices
        #: The positions of each variable's coefficients that the model uses.
        self._parts = {name: every[at][self._is_used[at]] for name, at in slices.items()}
        totals = pd.Series(self._parts).map(len).sort_values(kind="stable").cumsum()
        self._large = [name for name in slices if totals[name] > MAX_UNFOLDED]

    def _of_other_parameters(self) -> pd.DataFrame:
        """Summarise the other parameters of the response whose draws are saved."""
        data, draws = self._problem.data, dict[str, Any]()
        for name in _parameters(self._fit):
            own = data.parameters[name]
            draws |= dict(zip(own.shown_labels, np.moveaxis(own.draws, 2, 0), strict=True))
        draws |= {name: x for name, x in data.auxiliary.items() if np.ptp(x)}
        if not draws:
            return pd.DataFrame()
        values = np.stack(list(draws.values()), axis=2)
        table = arviz_statistics(values, data.weights, "all", None, None)
        return table.set_axis(list(map(shortened, draws)))

    def health(self) -> Iterator[str]:
        """Yield the section on the sampler."""
        fit, data = self._fit, self._problem.data
        facts = {
            "Chains and draws in each": "{:,} × {:,}".format(*data.draws.shape),
            "Divergences": "not recorded" if data.divergences is None else f"{data.divergences:,}",
        }
        own = self._table.set_axis(self._table.index.where(self._is_used, "a term left out"))
        judged = {"a coefficient": pd.concat([own, self._others])}
        if (predictions := of_predictions(self._problem)) is not None:
            judged = {"a prediction": predictions, "another parameter": self._others}
        for what, table in judged.items():
            for column, values in table.filter(_DIAGNOSTICS).items():
                if len(values := values.dropna().sort_values(ascending=column != "r_hat")):
                    worst = number(round(values.iloc[0], 3 * (column == "r_hat")))
                    named = "" if table is predictions else f", for {values.index[0]}"
                    facts[f"Worst {_DIAGNOSTICS[column]} of {what}"] = worst + named
        weights = {"Pareto k": fit.pareto_k, "Effective draws after reweighting": fit.ess}
        facts |= {name: number(x, 3) for name, x in weights.items() if x is not None and x == x}
        yield html.heading("The sampler's health")
        yield html.paragraphs(
            "The draws come from separate runs, called chains. R-hat is near 1 if the chains "
            "agree. There should be hundreds of effective draws, and no divergences, which are "
            "steps at which the sampler failed. The verdict at the top judges the chains by their "
            "predictions."
        )
        yield html.facts(facts)

    def coefficients(self, names: Mapping[str, str]) -> Iterator[str]:
        """Yield the table and plot of the smaller variables. ``names`` are the estimators'."""
        fit, data, table, parts = self._fit, self._problem.data, self._table, self._parts
        small = [name for name in parts if name not in self._large]
        yield html.heading("Coefficients")
        remark = "Beside this model's value is what the posterior says of each coefficient."
        if not self._is_used.all():
            remark += (
                " The posterior is of the model with all the terms. A term that stays makes up "
                "for those left out, so its value may lie outside the interval."
            )
        yield html.paragraphs(remark, *label_notes(self._problem, table))
        if small:
            yield _statistics(table.iloc[np.concatenate([parts[name] for name in small])])
        # The plot names every coefficient of a variable, whether or not it may be shown.
        of_rows, dims = dict(data.row_labels.in_reports), data.coefficients.dims
        drawn = [name for name in small if of_rows.keys().isdisjoint(dims[name])]
        if drawn and self._is_used.all():
            plot = plot_forest(fit, var_names=drawn, backend="matplotlib")
            yield html.plotted(plot, "Credible intervals of the coefficients", names)
        if self._large:
            yield html.paragraphs(f"Those of {shortened(joined(self._large))} are in the appendix.")
        if not self._others.empty:
            yield html.heading("Other parameters of the outcome's distribution", 3)
            yield _statistics(self._others)

    def appendix(self) -> Iterator[str]:
        """Yield a table for each variable that is too large for the main one."""
        yield html.heading("Appendix") if self._large else ""
        for name in self._large:
            own = self._table.iloc[self._parts[name]]
            ends = f"from {number(own['own'].min(), 3)} to {number(own['own'].max(), 3)}"
            title = f"The {len(own):,} coefficients of {shortened(name)}, {ends}"
            is_open = len(own) <= MAX_PRINTED
            title += "" if is_open else " (listed on a click, and not in print)"
            yield html.folded(title, _statistics(own), is_open)


def _statistics(table: pd.DataFrame) -> str:
    """Return a row of estimates and diagnostics for each coefficient."""
    remark = ""
    if len(table) > MAX_LISTED:
        table = table.iloc[np.r_[: MAX_LISTED // 2, -MAX_LISTED // 2 : 0]]
        remark = f"The first and the last {MAX_LISTED // 2:,} are listed."
    low, high = (_cells(table[x], 3) for x in table if x.endswith(("_lb", "_ub")))
    columns = {"This model": _cells(table["own"], 4)} if "own" in table else {}
    columns |= {
        "Posterior mean": _cells(table["mean"], 4),
        "Standard deviation": _cells(table["sd"], 3),
        f"{100 * read_ci_prob(None):g}% interval": [
            f"{x} to {y}" if x else "" for x, y in zip(low, high, strict=True)
        ],
        "R\N{NON-BREAKING HYPHEN}hat": [
            number(x, 3) if not x < 10 else f"{x:.2f}" for x in table["r_hat"]
        ],
        "Effective draws": _cells(table["ess_bulk"].round(), 4),
    }
    rows: Iterable[Any] = zip(table.index, *columns.values(), strict=True)
    return html.paragraphs(remark) + html.table(["Name", *columns], rows)


def _cells(values: Array | pd.Series, digits: int) -> list[str]:
    return [number(x, digits) for x in values]
