"""`report`: the tables and plots of a fit, arranged as one page for a reviewer."""

import hashlib
import io
import json
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.diagnostics.compare import compare
from pmdepth.diagnostics.mixing import label_notes, of_predictions
from pmdepth.diagnostics.statistics import arviz_statistics
from pmdepth.diagnostics.summary import summary
from pmdepth.diagnostics.table import COLUMNS, shown
from pmdepth.display import as_html
from pmdepth.fit.result import FittedModel, problem_of
from pmdepth.messages import listed
from pmdepth.model.base import scoring_of
from pmdepth.model.columns import RowLabels
from pmdepth.model.saved import File, write_whole
from pmdepth.model.scorer import Scorer
from pmdepth.model.terms import Terms
from pmdepth.plots.compare import plot_compare
from pmdepth.plots.delta import plot_delta
from pmdepth.plots.forest import plot_forest
from pmdepth.plots.votes import MAX_NAMED, plot_votes
from pmdepth.readers.model_data import ModelData
from pmdepth.readers.model_terms import counted_terms
from pmdepth.version import __version__

#: The most coefficients in the main table. The variables with the most coefficients, such as group
#: effects, go into collapsed sections until the others fit.
MAX_UNFOLDED = 60

#: Of a variable with more coefficients than this, only the first and the last are listed.
MAX_LISTED = 5_000

_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Model report</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 70em; margin: 2em auto; }
h2 { border-bottom: 1px solid #ccc; margin-top: 1.6em; }
div { overflow-x: auto; }
table { border: 0; border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { border: 0; border-bottom: 1px solid #e4e4e4; padding: 3px 9px; text-align: right; }
tbody th, .facts td { text-align: left; }
.facts th { white-space: nowrap; }
.facts td { overflow-wrap: anywhere; }
.verdict { background: #f1f4f8; border-left: 4px solid #567; padding: 0.8em 1em; }
img { display: block; width: 58em; max-width: 100%; margin: 1.5em 0; }
summary { cursor: pointer; margin: 0.6em 0; }
</style>
<h1>Model report</h1>"""


def report(
    fit: FittedModel,
    path: File,
    X_test: Any = None,
    y_test: Any = None,
    *,
    draws: int | None = None,
    metadata: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> None:
    """Write one self-contained HTML page on which a reviewer can judge a fit.

    It has the verdict, the model's terms and inputs, the checksum of its saved file, the tables of
    :func:`compare` and :func:`summary`, the sampler's health and the main plots. It has no script,
    and shows no row's label, inputs or response.

    Parameters
    ----------
    fit : PredicateMedian
        A result of :func:`median`, or of its ``estimator``. The heading, the terms and the file are
        then that estimator's, and the tables and plots set it beside the others.
    path : path or open file
        A path is written atomically, so a failure leaves no partial file.
    X_test, y_test, **kwargs
        As for :func:`compare`, such as ``points={"old": pmd.load("old.json")}``.
    draws, metadata
        What you give to `LinearModel.save`. The checksum is that of the file saved with them.

    Examples
    --------
    >>> import io, numpy as np, pmdepth as pmd
    >>> draws = np.random.default_rng(0).normal(size=(4, 100, 2))
    >>> pmd.report(pmd.median(draws, np.eye(2), family="gaussian"), page := io.StringIO())
    >>> "Ship any of the median, the mean" in page.getvalue()
    True
    """
    if not isinstance(fit, FittedModel):
        raise TypeError(
            f"A report needs draws of coefficients and their rows; got a {type(fit).__name__}. "
            "Pass the result of pmd.median."
        )
    saved = _saved_file(fit, draws, metadata)
    compared, coefficients = compare(fit, X_test, y_test, **kwargs), summary(fit)
    coefficients.index = pd.Index(problem_of(fit).data.shown_labels)
    (*notes, verdict), others = compared.attrs["notes"], _other_parameters(fit)
    # plot_votes labels the rows if they are few, and a report must show no row's label.
    has_votes = fit.predicates == "decision" and len(problem_of(fit).data.design) > MAX_NAMED
    parts = [
        _HEAD,
        as_html(fit._heading(), None, (), None),
        f'<p class="verdict">{escape(verdict)}</p>',
        "<h2>The model</h2>",
        _facts(_terms(fit) | saved),
        as_html((), None, fit.notes, None),
        "<h2>The inputs that it needs</h2>",
        _inputs(fit),
        "<h2>The sampler's health</h2>",
        _facts(_health(fit, coefficients, others)),
        "<h2>The median beside other estimators</h2>",
        as_html((), shown(compared), (x for x in notes if x not in fit.notes), None),
        _folded("What the columns mean", _facts({x: COLUMNS[x].meaning for x in compared})),
        _image(plot_compare, compared, "Each estimator's depth"),
        _image(plot_votes if has_votes else plot_delta, fit, "Agreement with the draws, by row"),
        "<h2>Coefficients</h2>",
        as_html((), None, label_notes(problem_of(fit), coefficients), None),
        *_coefficients(fit, shown(coefficients).filter(regex="^(?!mcse)")),
        *["<h2>Other parameters of the response</h2>"] * (not others.empty),
        *[as_html((), others.map("{:.4g}".format), (), MAX_LISTED)] * (not others.empty),
        f"<p>Written by pmdepth {__version__}.</p>\n</html>\n",
    ]
    write_whole(path, "\n".join(parts).encode())


def _saved_file(
    fit: FittedModel, draws: int | None, metadata: Mapping[str, Any] | None
) -> dict[str, str]:
    """Describe the file that `save` writes, or say why there is none."""
    model = scoring_of(fit).scorer
    if not model.is_linear and model.predictor.untranslated is not None:
        return {"Saved file": f"It cannot be saved, because {model.predictor.untranslated}."}
    if (reason := model.predictor.untranslated or (model.terms and model.terms.leak)) is not None:
        return {"Saved file": f"This model cannot be saved with its terms, because {reason}."}
    fit.save(file := io.BytesIO(), draws=draws, metadata=metadata)
    content = json.loads(text := file.getvalue())
    return {
        "Saved file": f"{len(text):,} bytes",
        "SHA-256 of the file": hashlib.sha256(text).hexdigest(),
        'Its field "sha256"': content["sha256"],
        **{f"Metadata: {name}": str(value) for name, value in content["metadata"].items()},
    }


def _parameters(fit: FittedModel) -> dict[str, Scorer]:
    """Return the other parameters of the response that are saved as linear predictors."""
    draws = scoring_of(fit).draws if problem_of(fit).data.parameters else None
    return {} if draws is None else draws.parameters


def _terms(fit: FittedModel) -> dict[str, str]:
    def of(data: ModelData, kept: Sequence[str] | None = None) -> str:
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

    facts, own = {"Estimator": fit.name}, problem_of(fit).data
    if scoring_of(fit).scorer.is_linear:
        facts["Terms besides an intercept"] = of(own, fit.terms)
        facts |= {f"Terms of {name}": of(own.parameters[name]) for name in _parameters(fit)}
    else:
        facts["Parameters"] = listed(own.coefficients.dims, MAX_UNFOLDED)
        for name, other in _parameters(fit).items():
            facts[f"Parameters of {name}"] = listed(other.predictor.coefficients.dims, MAX_UNFOLDED)
    if fit.classes is not None:
        facts["Classes, in order"] = listed(fit.classes, MAX_UNFOLDED)
    return facts


def _other_parameters(fit: FittedModel) -> pd.DataFrame:
    """Summarise the other parameters of the response whose draws are saved."""
    data, draws = problem_of(fit).data, dict[str, Any]()
    for name in _parameters(fit):
        own = data.parameters[name]
        draws |= dict(zip(own.shown_labels, np.moveaxis(own.draws, 2, 0), strict=True))
    draws |= {name: x for name, x in data.auxiliary.items() if np.ptp(x)}
    if not draws:
        return pd.DataFrame()
    values = np.stack(list(draws.values()), axis=2)
    return arviz_statistics(values, data.weights, "all", None, None).set_axis(list(draws))


def _inputs(fit: FittedModel) -> str:
    """Return HTML that lists the inputs that new rows need: the numbers, then factors' levels."""
    names, facts = dict[str, None](), {}
    scorer = scoring_of(fit).scorer
    if not scorer.is_linear:
        each = (x.predictor.inputs for x in (scorer, *_parameters(fit).values()))
        names = dict.fromkeys(name for inputs in each for name in inputs)
        return as_html((), None, [f"{', '.join(names) or 'None'}."], None)
    for model in (x.linear for x in (scorer, *_parameters(fit).values())):
        columns = replace(model.columns, row_labels=RowLabels(model.columns.row_labels.in_reports))
        terms = replace(model, columns=columns).without_row_labels().terms
        terms = terms or Terms.of_columns(columns)
        names |= dict.fromkeys(model.inputs or terms.inputs)
        for factor in (x for x in terms.factors if isinstance(x.source, str)):
            levels = f"{len(factor.levels):,} known: {listed(factor.labels or factor.levels)}"
            kind = "A level's position, from 0" if factor.labels else "A level"
            facts[str(factor.source)] = f"{kind} ({levels})"
    numbers = ", ".join(name for name in names if name not in facts)
    return as_html((), None, [f"As numbers: {numbers}."] * bool(numbers), None) + _facts(facts)


def _health(fit: FittedModel, coefficients: pd.DataFrame, others: pd.DataFrame) -> dict[str, str]:
    (chains, draws, _), divergences = (
        problem_of(fit).data.draws.shape,
        problem_of(fit).data.divergences,
    )
    facts = {
        "Chains and draws in each": f"{chains:,} × {draws:,}",
        "Divergences": "not recorded" if divergences is None else f"{divergences:,}",
    }
    judged = {"a coefficient": pd.concat([coefficients, others])}
    if (predictions := of_predictions(problem_of(fit))) is not None:
        judged = {"a prediction": predictions, "another parameter of the response": others}
    for what, table in judged.items():
        for column, values in table.filter(regex="^(r_hat|ess)").items():
            if len(values := values.dropna().sort_values(ascending=column != "r_hat")):
                worst = format(values.iloc[0], ".3f" if column == "r_hat" else ",.0f")
                named = "" if table is predictions else f", for {values.index[0]}"
                facts[f"Worst {column} of {what}"] = worst + named
    weights = {"Pareto k": fit.pareto_k, "Effective draws after reweighting": fit.ess}
    return facts | {name: f"{x:.4g}" for name, x in weights.items() if not pd.isna(x)}


def _coefficients(fit: FittedModel, table: pd.DataFrame) -> Iterable[str]:
    """Yield the table and plot of the smaller variables, then a collapsed table for each other."""
    parts = {
        x: np.arange(len(table))[part]
        for x, part in problem_of(fit).data.coefficients.slices.items()
    }
    sizes = pd.Series({name: len(rows) for name, rows in parts.items()}).sort_values(kind="stable")
    # The plot would show the labels of single rows, so their effects are only in a table.
    of_rows, dims = (
        dict(problem_of(fit).data.row_labels.in_reports),
        problem_of(fit).data.coefficients.dims,
    )
    fits = sizes[[x for x in sizes.index if of_rows.keys().isdisjoint(dims[x])]].cumsum()
    if small := [name for name in parts if fits.get(name, np.inf) <= MAX_UNFOLDED]:
        yield as_html((), table.iloc[np.concatenate([parts[name] for name in small])], (), None)
        yield _image(plot_forest, fit, "Credible intervals of the coefficients", var_names=small)
    for name in (name for name in parts if name not in small):
        body = as_html((), table.iloc[parts[name]], (), MAX_LISTED)
        yield _folded(f"The {sizes[name]:,} coefficients of {name}", body)


def _facts(facts: Mapping[str, str]) -> str:
    rows = (f"<tr><th>{escape(name)}</th><td>{escape(x)}</td></tr>" for name, x in facts.items())
    return f'<table class="facts">{"".join(rows)}</table>'


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{escape(title)}</summary>{body}</details>"


def _image(plot: Any, source: Any, description: str, **options: Any) -> str:
    from matplotlib import pyplot

    figure = plot(source, backend="matplotlib", **options).viz["figure"].item()
    pyplot.close(figure)
    figure.savefig(png := io.BytesIO(), format="png", dpi=150)
    encoded = b64encode(png.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/png;base64,{encoded}">'
