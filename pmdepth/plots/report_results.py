"""The report's sections on the test rows, and on the decisions under costs."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.diagnostics import performance
from pmdepth.diagnostics.arguments import read_fit_and_test_rows
from pmdepth.diagnostics.outcome_drift import lacks_mean, outcome_tests
from pmdepth.diagnostics.performance import CALIBRATION_BANDS, CONFIDENCE
from pmdepth.fit.median import ROW_OPTIONS
from pmdepth.fit.result import FittedModel
from pmdepth.messages import counted
from pmdepth.model.base import Model, scoring_of
from pmdepth.model.profiles import FEWEST_SUMMARISED
from pmdepth.model.rows import RowOptions
from pmdepth.plots import report_html as html
from pmdepth.plots.report_html import number, percent
from pmdepth.plots.style import DARK_GREY, GREY, STYLES

#: With more classes, only those whose probabilities miss have their bands shown.
MOST_CLASSES_SHOWN = 6

_BY_CHANCE = "Range by chance"
_ERRORS = {
    "predicted": "Average prediction",
    "observed": "Average outcome",
    "rmse": "Root mean squared error",
    "sd": "Standard deviation of the outcomes",
}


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
        #: Why the model could not be tested, if it could not.
        self._untested = (
            "No test rows with outcomes were given, so this page cannot say how well it predicts."
        )
        if y is not None:
            labelled = read_fit_and_test_rows(fit, X, y, offset, self._options | {"offset": None})
            assert labelled[3] is not None
            self._outcomes = performance.outcomes_of(labelled[3])
            self._untested = self._test(self._outcomes)

    def _test(self, outcomes: Array) -> str:
        """Test the model on the outcomes, or say why that cannot be done."""
        scoring, options = scoring_of(self._shipped), RowOptions(**self._options)
        if scoring.draws is None:
            return "Its file keeps no draws, and so gives no expectations that could be tested."
        self._n_rows = int((~np.isnan(outcomes[:, 0])).sum())
        if self._n_rows < FEWEST_SUMMARISED:
            return "The test rows are too few to test it."
        try:
            tests = outcome_tests(scoring, self._X, lambda _: outcomes, options, CALIBRATION_BANDS)
        except ValueError as error:  # `compare` has accepted the rows, so the model is the cause.
            reason = str(error).partition(". ")[0].partition(" from model=")[0]
            return f"It could not be tested. {reason}."
        predictor = scoring_of(self._fit).scorer.predictor
        unseen = predictor.read(self._X, options).in_blocks(predictor.in_unseen_groups)
        self._n_unseen, self._wild = int(np.concatenate(unseen).sum()), tests.wild
        means = performance.calibration(tests.gaps, bool(self._classes))
        # The mean of a band with very few rows would give their outcomes away.
        self._means = means[(means["band"] == 0) | (means["cases"] >= FEWEST_SUMMARISED)]
        self._intervals = pd.DataFrame({"missed": []})
        if self._classes:
            self._scores = performance.class_scores(self._probabilities, outcomes)
        else:
            noise = tests.added_noise if tests.outside else None
            self._errors, self._intervals = performance.regression_scores(
                self._shipped, self._X, outcomes[:, 0], self._options, noise
            )
        return ""

    @cached_property
    def _probabilities(self) -> Array:
        return np.asarray(self._shipped.predict_proba(self._X, **self._options))

    @property
    def has_outcomes(self) -> bool:
        return self._outcomes is not None

    @property
    def answer(self) -> str:
        """Whether the test rows allow its use: "no" if it misses, and "perhaps" if it may."""
        if self._untested:
            return "perhaps" if self.has_outcomes else "yes"
        each = [*self._means["missed"], *self._intervals["missed"], *(x.alert for x in self._wild)]
        return "no" if any(each) else "perhaps" if self._means["is_doubtful"].any() else "yes"

    def finding(self) -> str:
        """Return the sentences on the test rows for the top of the page."""
        return self._untested or " ".join(self._findings())

    def _findings(self) -> Iterator[str]:
        start, means = f"On {counted(self._n_rows, 'test row')}", self._means
        missed, doubts = means[means["missed"]], means[means["is_doubtful"]]
        if len(missed):
            yield f"{start} its predictions miss by more than chance explains: {self._gap(missed)}."
        elif len(doubts):
            yield f"{start} {self._gap(doubts)}. That could be chance: test it on more rows."
        elif len(means):
            overall = f": {self._gap(means)}" * (len(self._classes) <= 2)
            yield f"{start} no clear error was found in its predictions{overall}."
        if lacks_mean(scoring_of(self._shipped)):
            yield "The outcome has no mean, so extreme outcomes were moved in before averaging."
        if len(self._classes) == 2 and not np.isnan(auc := self._scores["auc"].item()):
            yield f"Its AUC was {auc:.3f}."
        if len(self._intervals):
            # The widest of those that miss, or else of them all.
            x = list(self._intervals.sort_values("missed", kind="stable").itertuples())[-1]
            held = f"Its {100 * x.Index:g}% intervals held {percent(x.observed)} of the outcomes"
            yield f"{held}{', which is too few' * x.missed}."
        elif not self._classes:
            yield "It has no intervals for a new observation."
        for each in self._wild:
            yield (
                f"{percent(each.new)} of the outcomes are so far from their predictions that they "
                "may be errors, and were left out of the test of the predictions."
            )

    def _gap(self, means: pd.DataFrame) -> str:
        """Describe the clearest of some gaps, on all the rows if there is such a one."""
        x = min(means.itertuples(), key=lambda x: (x.band > 0, x.chance))
        where = f"in band {x.band} " * (x.band > 0)
        if not self._classes:
            figures = f"an average of {number(x.predicted)}, and {number(x.observed)} was"
        else:
            shares = f"{percent(x.predicted)} of cases, and {percent(x.observed)} were"
            figures = f"{self._classes[x.column]} in {shares}"
        return f"{where}it expected {figures} observed"

    def sections(self, costs: Array | None) -> Iterator[str]:
        """Yield the section on the test rows if they have outcomes, and that on any costs."""
        if not self._untested:
            yield html.heading("Results on the test rows")
            assert self._outcomes is not None
            if blank := len(self._outcomes) - self._n_rows:
                yield html.paragraphs(f"This leaves out {counted(blank)} that could not be scored.")
            if self._n_unseen:
                rows = counted(self._n_unseen)
                yield html.paragraphs(f"They include {rows} of groups that the model has not seen.")
            if self._classes:
                yield from _of_classes(self._scores, self._classes)
            else:
                yield html.facts({_ERRORS[name]: number(x) for name, x in self._errors.items()})
            yield from _of_calibration(self._means, self._classes)
            if not self._classes:
                yield from _of_intervals(self._intervals, self._fit.terms is not None)
        if costs is not None:
            seen = self._probabilities if self._outcomes is None else self._outcomes
            counts = performance.decision_counts(self._probabilities, seen, costs)
            rows = "the rows that the model was found on" if self._X is None else "the test rows"
            yield from _of_decisions(counts, costs, self._classes, rows, self.has_outcomes)


def _of_classes(scores: pd.DataFrame, classes: Sequence[str]) -> Iterator[str]:
    """Yield the scores of a classifier's probabilities."""
    yield html.paragraphs(
        "These figures are for the probabilities that the model gives in use. The AUC is the "
        "chance that a case of the class gets a higher probability than a case of another: 0.5 is "
        "guessing, and 1 is perfect. Its interval takes the cases to be independent. The Brier "
        "score is the probabilities' mean squared error."
    )
    header = ["Class", "Cases", "Predicted share", "Observed share", "AUC"]
    rows = [
        [
            *(classes[at], f"{x.cases:,.0f}", percent(x.predicted), percent(x.observed)),
            "not defined" if np.isnan(x.auc) else f"{x.auc:.3f}",
            "" if np.isnan(x.low) else f"{x.low:.3f} to {x.high:.3f}",
            number(x.brier, 3),
        ]
        for at, x in scores.iterrows()
    ]
    yield html.table([*header, f"Its {CONFIDENCE:.0%} interval", "Brier score"], rows)


def _of_calibration(means: pd.DataFrame, classes: Sequence[str]) -> Iterator[str]:
    """Yield the section that sets the predictions against the outcomes, band by band."""
    yield html.heading("Calibration", 3)
    if len(classes) > MOST_CLASSES_SHOWN:
        missed = means.query("missed")["column"].unique()
        means = means[means["column"].isin(missed[:MOST_CLASSES_SHOWN])]
        yield html.paragraphs("The classes are many, so only some that miss, if any, are shown.")
    by_chance = f" If the model is right, {CONFIDENCE:.0%} of shares fall in their range by chance."
    yield html.paragraphs(
        "The rows are sorted by their prediction into bands. In each, what was observed should be "
        "near what was predicted. A band misses if the gap is both large and beyond chance, which "
        "allows for the model's own uncertainty and for its groups." + by_chance * bool(classes)
    )
    cell = percent if classes else number
    for at, bands in means.groupby("column"):
        rows = [
            [
                f"{x.band or 'All'}{' (misses)' * x.missed}",
                *(f"{x.cases:,.0f}", cell(x.predicted), cell(x.observed)),
                *([f"{percent(x.low)} to {percent(x.high)}"] if classes else []),
            ]
            for x in bands.itertuples()
        ]
        rows, header = rows[1:] + rows[:1], ["Cases", "Predicted", "Observed"]
        if not classes:
            yield html.table(["Band", *header], rows)
            continue
        table = html.table([f"Band of {classes[at]}", *header, _BY_CHANCE], rows)
        plot = _calibration_plot(bands if len(bands) == 1 else bands.query("band > 0"))
        yield f'<div class="beside">{table}{plot}</div>'


def _calibration_plot(bands: pd.DataFrame) -> str:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure((3.4, 3.3), layout="constrained")
    axes, top = figure.subplots(), bands[["high", "predicted", "observed"]].max(axis=None)
    axes.plot([0, top], [0, top], "--", color=GREY, linewidth=1)
    axes.vlines(bands["predicted"], bands["low"], bands["high"], color=DARK_GREY, linewidth=1)
    axes.plot(bands["predicted"], bands["observed"], "o", color=STYLES["map"].color)
    axes.set(xlabel="Predicted", ylabel="Observed")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return html.image(figure, "The observed share of each band against the predicted one")


def _of_intervals(intervals: pd.DataFrame, is_small: bool) -> Iterator[str]:
    """Yield the section on a regression's intervals."""
    yield html.heading("Coverage of the intervals", 3)
    if intervals.empty:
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
        "probability. Intervals of whole numbers include both ends, and so may hold more. If the "
        f"model is right, {CONFIDENCE:.0%} of shares fall in their range by chance."
    )
    rows = [
        [
            f"{100 * x.Index:g}%{' (misses)' * x.missed}",
            *(percent(x.observed), f"{percent(x.low)} to {percent(x.high)}", number(x.width)),
        ]
        for x in intervals.itertuples()
    ]
    yield html.table(["Stated", "Outcomes inside", _BY_CHANCE, "Median width"], rows)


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
