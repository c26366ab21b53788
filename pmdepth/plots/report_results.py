"""The report's sections on the test rows, and on the decisions under costs."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.diagnostics import performance
from pmdepth.diagnostics.arguments import read_fit_and_test_rows
from pmdepth.diagnostics.performance import CONFIDENCE, ClassResults, RegressionResults
from pmdepth.fit.median import ROW_OPTIONS
from pmdepth.fit.result import FittedModel, problem_of
from pmdepth.messages import counted
from pmdepth.model.base import Model, scoring_of
from pmdepth.model.rows import RowOptions
from pmdepth.plots import report_html as html
from pmdepth.plots.report_html import number, percent
from pmdepth.plots.style import DARK_GREY, GREY, STYLES

#: With more classes, only those whose probabilities miss have their bands shown.
MOST_CLASSES_SHOWN = 6

_INTERVAL = f"{CONFIDENCE:.0%} interval"
_INDEPENDENT = "The intervals of the observed figures take the test rows to be independent."


class Evidence:
    """What the test rows say of a fit, when ``shipped`` scores them as it will in use.

    ``arguments`` are those of `compare`.
    """

    def __init__(
        self, fit: FittedModel, shipped: Model, X: Any, y: Any, arguments: Mapping[str, Any]
    ) -> None:
        self._fit, self._shipped, self._X = fit, fit if X is None else shipped, X
        self._options = {x: arguments[x] for x in ROW_OPTIONS if x in arguments}
        self._options["offset"] = offset = arguments.get("offset_test")
        labels = () if fit.classes is None else fit.classes
        self._classes = [repr(str(x)) if isinstance(x, str) else f"class {x}" for x in labels]
        self._outcomes: Array | None = None
        self._results: ClassResults | RegressionResults | None = None
        if y is None:
            return
        labelled = read_fit_and_test_rows(fit, X, y, offset, self._options | {"offset": None})[3]
        assert labelled is not None
        self._outcomes = performance.outcomes_of(labelled)
        predictor = scoring_of(fit).scorer.predictor
        rows = predictor.read(X, RowOptions(**self._options))
        self._n_unseen = int(np.concatenate(rows.in_blocks(predictor.in_unseen_groups)).sum())
        if fit.classes is None:
            self._results = performance.regression_results(
                shipped, X, self._outcomes, self._options
            )
        elif scoring_of(shipped).draws is not None:
            self._results = performance.class_results(self._probabilities, self._outcomes)

    @cached_property
    def _probabilities(self) -> Array:
        return np.asarray(self._shipped.predict_proba(self._X, **self._options))

    @property
    def has_outcomes(self) -> bool:
        return self._outcomes is not None

    @property
    def missed(self) -> bool:
        """Whether the probabilities or the intervals are clearly wrong on the test rows."""
        return self._results is not None and self._results.missed

    def finding(self) -> str:
        """Return the sentences on the test rows for the top of the page."""
        if self._results is not None:
            return _finding(self._results, self._classes)
        if self.has_outcomes:
            return "Its file keeps no draws, and so gives no probabilities that could be tested."
        return (
            "No test rows with outcomes were given, so this page cannot say how well it predicts."
        )

    def sections(self, costs: Array | None) -> Iterator[str]:
        """Yield the section on the test rows if they have outcomes, and that on any costs."""
        fit, results = self._fit, self._results
        if results is not None:
            yield html.heading("Results on the test rows")
            assert self._outcomes is not None
            if blank := len(self._outcomes) - results.n_rows:
                yield html.paragraphs(f"This leaves out {counted(blank)} that could not be scored.")
            if self._n_unseen:
                rows = counted(self._n_unseen)
                yield html.paragraphs(f"They include {rows} of groups that the model has not seen.")
            if bounds := problem_of(fit).data.bounds:
                yield html.paragraphs(f"These are right only if their outcomes are not {bounds}.")
            if isinstance(results, ClassResults):
                yield from _of_classes(results, self._classes)
            else:
                yield from _of_regression(results, fit.terms is not None)
        if costs is not None:
            seen = self._probabilities if self._outcomes is None else self._outcomes
            counts = performance.decision_counts(self._probabilities, seen, costs)
            rows = "the rows that the model was found on" if self._X is None else "the test rows"
            yield from _of_decisions(counts, costs, self._classes, rows, self.has_outcomes)


def _finding(results: ClassResults | RegressionResults, classes: Sequence[str]) -> str:
    start = f"On {counted(results.n_rows, 'test row')}"
    if isinstance(results, RegressionResults):
        if results.intervals.empty:
            return f"{start} its coverage is not known: it has no intervals for a new observation."
        missed = results.intervals.query("missed")
        level, row = list((missed if len(missed) else results.intervals).iterrows())[-1]
        held = f"{start} its {100 * level:g}% intervals held {percent(row['observed'])}"
        return f"{held} of the outcomes{', which is too few' * results.missed}."
    if results.missed:
        missed = results.bands.query("missed")
        band = missed.loc[(missed["observed"] - missed["predicted"]).abs().idxmax()]
        return (
            f"{start} its probabilities miss by more than chance explains: where it gave "
            f"{classes[band['class']]} a probability of {percent(band['predicted'])}, the share "
            f"observed was {percent(band['observed'])}."
        )
    text = f"{start} no clear error was found in its probabilities"
    if len(results.classes) > 1:
        return f"{text}."
    row = results.classes.iloc[0]
    auc = "" if np.isnan(row["auc"]) else f" Its AUC was {row['auc']:.3f}."
    shares = f"{percent(row['predicted'])} of cases, and {percent(row['observed'])} were"
    return f"{text}: it expected {classes[1]} in {shares} observed.{auc}"


def _of_classes(results: ClassResults, classes: Sequence[str]) -> Iterator[str]:
    """Yield the section on a classifier's probabilities."""
    yield html.paragraphs(
        "These figures are for the probabilities that the model gives in use. The AUC is the "
        "chance that a case of the class gets a higher probability than a case of another: 0.5 is "
        "guessing, and 1 is perfect. The Brier score is the probabilities' mean squared error."
    )
    header = ["Class", "Cases", "Predicted share", "Observed share", "AUC", f"Its {_INTERVAL}"]
    rows = [
        [
            *(classes[at], f"{x.cases:,.0f}", percent(x.predicted), percent(x.observed)),
            "not defined" if np.isnan(x.auc) else f"{x.auc:.3f}",
            "" if np.isnan(x.low) else f"{x.low:.3f} to {x.high:.3f}",
            number(x.brier, 3),
        ]
        for at, x in results.classes.iterrows()
    ]
    yield html.table([*header, "Brier score"], rows)
    yield html.heading("Calibration", 3)
    shown = results.bands
    if len(results.classes) > MOST_CLASSES_SHOWN:
        shown = shown[shown["class"].isin(shown.query("missed")["class"][:MOST_CLASSES_SHOWN])]
        yield html.paragraphs("The classes are many, so only some that miss, if any, are shown.")
    yield html.paragraphs(
        "The rows are sorted by their probability into bands. In each band the share observed "
        "should be near the share predicted, and so near the diagonal. A band misses if the gap "
        f"is both large and beyond chance. {_INDEPENDENT}"
    )
    for at, bands in shown.groupby("class"):
        rows = [
            [
                f"{place}{' (misses)' * x.missed}",
                *(f"{x.cases:,.0f}", percent(x.predicted), percent(x.observed)),
                f"{percent(x.low)} to {percent(x.high)}",
            ]
            for place, x in enumerate(bands.itertuples(), 1)
        ]
        header = [f"Band of {classes[at]}", "Cases", "Predicted", "Observed", f"Its {_INTERVAL}"]
        yield f'<div class="beside">{html.table(header, rows)}{_calibration_plot(bands)}</div>'


def _calibration_plot(bands: pd.DataFrame) -> str:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure((3.4, 3.3), layout="constrained")
    axes, top = figure.subplots(), bands[["high", "predicted"]].max(axis=None)
    axes.plot([0, top], [0, top], "--", color=GREY, linewidth=1)
    axes.vlines(bands["predicted"], bands["low"], bands["high"], color=DARK_GREY, linewidth=1)
    axes.plot(bands["predicted"], bands["observed"], "o", color=STYLES["map"].color)
    axes.set(xlabel="Predicted", ylabel="Observed")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return html.image(figure, "The observed share of each band against the predicted one")


def _of_regression(results: RegressionResults, is_small: bool) -> Iterator[str]:
    """Yield the section on a regression's errors and intervals."""
    names = {
        "predicted": "Average prediction",
        "observed": "Average outcome",
        "rmse": "Root mean squared error",
        "sd": "Standard deviation of the outcomes",
    }
    yield html.facts({names[name]: number(x) for name, x in results.errors.items()})
    yield html.heading("Coverage of the intervals", 3)
    if results.intervals.empty:
        why = "what it keeps does not describe how outcomes scatter about a prediction"
        if is_small:
            why = "the terms that it leaves out add an unknown amount to the scatter of outcomes"
        yield html.paragraphs(
            f"This model has no intervals for a new observation, because {why}. So there is no "
            "coverage to check."
        )
        return
    yield html.paragraphs(
        "The model gives each row an interval in which its outcome should fall with a stated "
        "probability. Intervals of whole numbers include both ends, and so may hold more. "
        f"{_INDEPENDENT}"
    )
    rows = [
        [
            f"{100 * x.Index:g}%{' (misses)' * x.missed}",
            *(percent(x.observed), f"{percent(x.low)} to {percent(x.high)}", number(x.width)),
        ]
        for x in results.intervals.itertuples()
    ]
    yield html.table(["Stated", "Outcomes inside", f"Its {_INTERVAL}", "Median width"], rows)


def _of_decisions(
    counts: Array, costs: Array, classes: Sequence[str], rows: str, observed: bool
) -> Iterator[str]:
    """Yield the section on decisions. ``counts`` and ``costs`` are (true class, decided class)."""
    yield html.heading("Decisions and their cost")
    yield html.paragraphs("Each row gets the decision of least expected cost, at these costs.")
    truths = [f"Truly {x}" for x in classes]
    prices = ([x, *map(number, own)] for x, own in zip(classes, costs.T, strict=True))
    yield html.table(["Cost of deciding", *truths], prices)
    source = "the outcomes observed"
    if not observed:
        source = "the numbers that the model itself expects, since no outcomes were given"
    yield html.paragraphs(f"These are the decisions on {rows}, with {source}.")
    spent = (counts * costs).sum(axis=0)
    cells = np.column_stack([counts.T, counts.sum(axis=0), spent])
    cells = np.vstack([cells, cells.sum(axis=0)])
    lines = (
        [name, *(f"{x:,.{int(not observed)}f}" for x in each), f"{cases:,.0f}", number(cost)]
        for name, (*each, cases, cost) in zip([*classes, "All"], cells, strict=True)
    )
    yield html.table(["Decision", *truths, "Cases", "Cost"], lines)
    constant = counts.sum(axis=1) @ costs / counts.sum()
    yield html.paragraphs(
        f"The average cost of a case is {number(spent.sum() / counts.sum())}. Without a model, the "
        f"cheapest rule is to decide {classes[constant.argmin()]} for every case, which costs "
        f"{number(constant.min())}."
    )
