"""`report`: one page on which a reviewer who knows no Python can judge a model."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.diagnostics.compare import compare
from pmdepth.diagnostics.table import COLUMNS, shown
from pmdepth.diagnostics.verdict import ALL_TO_SHIP, in_words, standing
from pmdepth.fit.result import FittedModel, full_median, problem_of
from pmdepth.messages import counted, joined, listed
from pmdepth.model.base import scoring_of
from pmdepth.model.designs import Design
from pmdepth.model.linear_model import decode_model
from pmdepth.model.outcomes import read_costs
from pmdepth.model.registry import GENERIC
from pmdepth.model.saved import File, read_saved, write_whole
from pmdepth.model.scorer import Scorer
from pmdepth.plots import report_html as html
from pmdepth.plots import report_model
from pmdepth.plots.compare import plot_compare
from pmdepth.plots.report_results import Evidence
from pmdepth.plots.style import DARK_GREY
from pmdepth.progress import with_progress
from pmdepth.version import __version__

#: The most inputs that the opening names. A later section has them all.
MOST_INPUTS_NAMED = 12

_DEPTH = (
    "Fitting gave many plausible sets of coefficients, called draws, which together are the "
    "posterior. This model is one set. Its depth is the share of the draws that {agrees}, on the "
    "row where that share is least."
)
_AGREES = {
    "decision": "makes the same prediction as it does",
    "value": "lies above its prediction, or below it if that share is less",
}


@with_progress("Report")
def report(
    fit: FittedModel,
    path: File,
    X_test: Any = None,
    y_test: Any = None,
    *,
    costs: Any = None,
    draws: int | None = None,
    metadata: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> None:
    """Write one self-contained HTML page on which a reviewer can judge a model.

    It says whether this model may be used, and what it predicts from which inputs. Given test rows
    and their outcomes, it shows the calibration, and the AUC of `predict_proba` or for a regression
    the coverage of its intervals. Then come the checksum of its saved file, its coefficients, the
    table of :func:`compare` and the sampler's health. It has no script, and shows no row's label,
    inputs or response.

    Parameters
    ----------
    fit : PredicateMedian
        A result of :func:`median`, or of its ``estimator``, which is then the model that is judged.
    path : path or open file
        A path is written atomically, so a failure leaves no partial file.
    X_test, y_test, **kwargs
        As for :func:`compare`, such as ``new_groups="population"`` or
        ``points={"old": pmd.load("old.json")}``.
    costs : optional
        As for `LinearModel.decide`. Adds the table of its decisions and their cost. Without
        ``y_test`` these are the costs that the model expects, on ``X_test`` or on the fit's rows.
    draws, metadata
        What you give to `LinearModel.save`. The checksum is that of the file saved with them, and
        the results on the test rows are that file's.

    Examples
    --------
    >>> import io, numpy as np, pmdepth as pmd
    >>> draws = np.random.default_rng(0).normal(size=(4, 100, 2))
    >>> pmd.report(pmd.median(draws, np.eye(2), family="gaussian"), page := io.StringIO())
    >>> "This model may be used" in page.getvalue()
    True
    """
    if not isinstance(fit, FittedModel):
        raise TypeError(
            f"A report needs draws of coefficients and their rows; got a {type(fit).__name__}. "
            "Pass the result of pmd.median."
        )
    data = problem_of(fit).data
    prices = None if costs is None else read_costs(costs, data.family, fit.classes)
    name, compared = _compared(fit, X_test, y_test, kwargs)
    saved, file = report_model.saved_file(fit, draws, metadata)
    # With the default draws, the file gives the numbers that the fit gives.
    shipped = fit if draws is None or file is None else read_saved(file, decode_model)
    tested = Evidence(fit, shipped, X_test, y_test, kwargs)
    inputs, statistics = report_model.inputs(fit), report_model.PosteriorTables(fit)
    names = _names(compared) | {name: "This model"}
    outcome = data.outcome or getattr(y_test, "name", None)
    parts = [
        _verdict(fit, name, compared, tested),
        html.paragraphs(_purpose(fit, outcome, list(inputs)), _depth(fit, compared)),
        *tested.sections(prices),
        html.heading("The model"),
        html.facts(report_model.form(fit) | saved | {"Written by": f"pmdepth {__version__}"}),
        html.paragraphs(*map(html.without_code, fit.notes)),
        *report_model.of_inputs(fit, inputs),
        *statistics.coefficients(names),
        *_beside_others(fit, name, compared, names),
        *statistics.health(),
        *statistics.appendix(),
    ]
    title = "Model report" if outcome is None else f"Model report: {outcome}"
    write_whole(path, html.page(title, parts).encode())


def _compared(
    fit: FittedModel, X_test: Any, y_test: Any, arguments: Mapping[str, Any]
) -> tuple[str, pd.DataFrame]:
    """Return the name of the model's row in the table of `compare`, and that table."""
    if fit.name == "best_draw" and problem_of(fit).data.optimum.vector is not None:
        # Where there is a MAP, the table has no row of its own for the best draw.
        points = {**(arguments.get("points") or {}), (name := "the best draw"): fit}
        return name, compare(fit, X_test, y_test, **{**arguments, "points": points})
    return fit.name, compare(fit, X_test, y_test, **arguments)


def _verdict(fit: FittedModel, name: str, compared: pd.DataFrame, tested: Evidence) -> str:
    """Return the box that says whether this model may be used, and why."""
    answer, headline, reasons = standing(compared, name, tested.answer)
    if fit.terms is not None:
        reasons = [*reasons, _price(fit, compared, tested)]
    texts = [" ".join(reasons), tested.finding()]
    body = html.paragraphs(headline, *texts[:: 1 if tested.answer == "yes" else -1])
    return f'<div class="verdict {answer}">{body}</div>'


def _price(fit: FittedModel, compared: pd.DataFrame, tested: Evidence) -> str:
    """Say how far a small model's predictions are from those of the model with all the terms."""
    problem = problem_of(fit)
    design, full = problem.data.design, problem.scorer_at(full_median(fit).point)
    gaps = sum(design.in_blocks(partial(_squared_gaps, scoring_of(fit).scorer, full)))
    rows = f"the {counted(len(design))} that it was found on"
    if fit.classes is None:
        gap = html.number((gaps / len(design)) ** 0.5, 3)
        text = f"On {rows}, their predictions differ by {gap} (root mean square)."
    else:
        text = f"The two predict different classes on {gaps:,.0f} of {rows}."
    where = "the test rows" if tested.has_outcomes else "the rows with known outcomes"
    for column in compared.columns.intersection(["error", "rmse"]):
        scores = compared.loc[["predicate_median", "full_median"], column]
        own, other = map(html.percent if column == "error" else html.number, scores)
        text += f" On {where} its {COLUMNS[column].title.lower()} is {own}, against {other}."
    return text


def _squared_gaps(small: Scorer, full: Scorer, design: Design) -> float:
    """Return the sum of the squared gaps between two predictions. Different classes count 1."""
    own, other = small.predict(design), full.predict(design)
    return float(np.sum((own - other) ** 2 if small.classes is None else own != other))


def _purpose(fit: FittedModel, outcome: Any, inputs: Sequence[str]) -> str:
    """Say what the model predicts, and from what."""
    what = "an outcome that was given no name" if outcome is None else str(outcome)
    if scoring_of(fit).scorer.family.definition.has_trials:
        what = f"the chance that a trial of {what} succeeds"
    elif fit.classes is not None:
        what += f" (one of {listed(fit.classes)})"
    elif fit.family == GENERIC:
        what = f"a quantity within the model of {what}"
    names = [str(name) for name in inputs[:MOST_INPUTS_NAMED]]
    if more := len(inputs) - len(names):
        names.append(counted(more, "more input"))
    return html.shortened(f"The model predicts {what} from {joined(names or ['no inputs'])}.")


def _depth(fit: FittedModel, compared: pd.DataFrame) -> str:
    """Say what depth is, and give the model's."""
    data = problem_of(fit).data
    aside = f", with the worst {100 * fit.delta:g}% of the rows set aside" if fit.delta else ""
    return (
        f"{_DEPTH.format(agrees=_AGREES[fit.predicates])} Over {counted(len(data.design))} and "
        f"{counted(data.draws[..., 0].size, 'draw')}{aside}, it is {fit.depth:.4f}. No model "
        f"could exceed {compared.loc['vote', 'depth']:.4f}."
    )


def _names(compared: pd.DataFrame) -> dict[Any, str]:
    """Return the heading of each row of the table of `compare`."""
    names = {x: in_words(x, "full_median" in compared.index) for x in compared.index}
    own = {x: y.removeprefix("the ") for x, y in names.items() if y != str(x)}
    names |= {x: y[0].upper() + y[1:] for x, y in own.items()}
    return names | {"vote": "Vote", "posterior": "Posterior"}


def _beside_others(
    fit: FittedModel, name: str, compared: pd.DataFrame, names: Mapping[Any, str]
) -> Iterator[str]:
    """Yield the section with the table of `compare`, turned so that it fits a page."""
    order = [name, *compared.index.drop(name)]
    cells = shown(compared).loc[order]
    if "rmse" in compared:
        cells["rmse"] = compared["rmse"].map(html.number)
    rows = ([f"{COLUMNS[x].title}\n{COLUMNS[x].meaning}", *cells[x]] for x in cells)
    # The last note is the advice on all the estimators. The top of the page has this model's.
    notes = (
        x.partition(ALL_TO_SHIP)[0].strip()
        for x in compared.attrs["notes"][:-1]
        if x not in fit.notes
    )
    yield html.heading("This model beside others")
    yield html.paragraphs(
        "There are several ways to choose one model from a posterior. The median is the model "
        "found to have the greatest depth, and the MAP is the most probable one. The mean and the "
        "marginal median take each coefficient on its own. Each is scored here by its coefficients "
        "alone. The vote takes the draws' majority on each row, and the posterior their average."
    )
    yield html.table(["Measure", *(names[x] for x in order)], rows)
    yield html.paragraphs(*(html.without_code(x) for x in notes))
    labels = {x: y for x, y in names.items() if x != "vote" and list(names.values()).count(y) == 1}
    plain = {"color": DARK_GREY, "marker": "o"}
    visuals = {"depth": plain, "heldout": plain, "error_bar": {"color": DARK_GREY}}
    table = compared.loc[order].rename(index=labels)
    plot = plot_compare(table, backend="matplotlib", visuals=visuals)
    yield html.plotted(plot, "Each model's depth", {})
