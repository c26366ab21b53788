"""Depths, and the notes on them, for a posterior that is given by draws of coefficients."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pmdepth.core.depth import set_aside
from pmdepth.core.draws import SHARE_TIE
from pmdepth.fit.cautions import Doubts, disagreeing_chains, slow_mixing, worded
from pmdepth.fit.median import as_fit, solve
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import PredicateMedian
from pmdepth.fit.statistics import uncertainty
from pmdepth.fit.statistics.comparison import EstimatorStatistics
from pmdepth.fit.statistics.depths import RowDepths, depth_on_each_row, overall_depth
from pmdepth.fit.statistics.estimators import (
    Estimators,
    beside_models,
    estimators,
    named_points,
    read_point,
)
from pmdepth.messages import listed, warn
from pmdepth.model.designs import with_blank_rows
from pmdepth.progress import progress
from pmdepth.readers.model_data import LabelledRows
from pmdepth.tables.arguments import (
    describe_rows,
    read_fit_and_test_rows,
    read_problem_and_rows,
    row_options,
)
from pmdepth.tables.table import Comparison, aside_note
from pmdepth.tables.verdict import verdict


@dataclass(frozen=True, eq=False)
class DrawsSource:
    """The `DepthSource` of a result of `median`, or of its first argument."""

    fit: Any

    @property
    def finished(self) -> bool:
        """Whether the median has been found already."""
        return isinstance(self.fit, PredicateMedian)

    def compare(
        self,
        X_test: Any,
        y_test: Any,
        offset_test: Any,
        points: Mapping[str, Any] | None,
        arguments: dict[str, Any],
    ) -> Comparison:
        """Set the median beside the other estimators, the vote and the whole posterior."""
        fit, problem, test, labelled = read_fit_and_test_rows(
            self.fit, X_test, y_test, offset_test, points, arguments
        )
        with progress("Preparing to compare", problem.progressbar):
            named, notes = _estimators(fit, problem, points)
            disagreement = disagreeing_chains(problem)
            effective = uncertainty.effective_draws(problem)
        # Chains that disagree have few effective draws too, and one cause is enough to name.
        slow = slow_mixing(problem, effective) if disagreement is None else []
        for caution in slow:  # Finding the median has warned of the others.
            warn(caution)
        cautions = worded(problem, disagreement, fit._full_depth) + slow
        if disagreement is not None:
            cautions.append("depth_mcse counts only the noise within each chain.")

        with progress("Comparing", problem.progressbar) as report:
            statistics = EstimatorStatistics(problem, named, fit.terms is not None, report)
            statistics.add_depths(within_chains=disagreement is not None)
            if problem.predicates == "decision" and test is not None:
                statistics.add_test_differences(test)
            if labelled is not None and problem.data.family.predicts_mean:
                statistics.add_scores(labelled)
            notes += _score_notes(problem, labelled)
        frame = pd.DataFrame(statistics.columns, index=statistics.row_names, dtype=float)
        of_estimators = frame.iloc[: len(named)]
        notes += aside_note(set_aside(problem.delta, len(problem.data.design)))
        if fit.terms is None:
            notes += _deeper_notes(of_estimators["depth"], fit.exact)
        else:
            notes.append(
                f"predicate_median is the small model, with {listed(fit.terms) or 'no terms'}. "
                "The other estimators use all the terms."
            )
        notes += [
            f"The posterior's row is estimated from {used:,} of the {given:,} rows, "
            "picked at random."
            for used, given in statistics.subsamples
        ]
        if problem.data.family.classifies and problem.threshold != 0.5:
            notes.append(
                f"At threshold {problem.threshold:g} every estimator follows the vote, which is "
                "not the decision of least expected cost. If the threshold stands for unequal "
                "costs, use fit.decide(rows, costs). pmd.risk(fit, costs=...) shows the saving."
            )
        doubts = Doubts(
            draws=problem.data.draws[..., 0].size,
            divergences=problem.data.divergences,
            weights=problem.data.importance.doubt if problem.data.importance else None,
            chains=disagreement,
            effective_draws=effective if slow else None,
        )
        advice = verdict(
            of_estimators.assign(**statistics.beside_median), doubts, statistics.median
        )
        return Comparison(frame, [*notes, *cautions, advice.verdict], advice._asdict())

    def depth(
        self, point: Any, X: Any, delta: float | None, pointwise: bool, arguments: dict[str, Any]
    ) -> float | pd.Series:
        """Return the depth of ``point``, by default the median, overall or on each row."""
        problem, design = read_problem_and_rows(self.fit, X, {"point": point}, arguments)
        if point is None:
            point = self.fit if self.finished else solve(problem)
        vector = read_point(problem, point)
        if pointwise:
            depths = depth_on_each_row(problem, design, vector)
            return with_blank_rows(pd.Series(depths, index=design.index, name="depth"), design)
        return overall_depth(problem, design, vector, problem.delta if delta is None else delta)

    def row_depths(self, points: Mapping[str, Any] | None, arguments: dict[str, Any]) -> RowDepths:
        """Return the depth of each estimator on each of the fit's rows."""
        fit, problem = as_fit(self.fit, arguments)
        problem = beside_models(problem, points, row_options(arguments).new_groups)
        return RowDepths.of(problem, _estimators(fit, problem, points).points)


def _estimators(
    fit: PredicateMedian, problem: Problem, points: Mapping[str, Any] | None
) -> Estimators:
    """Return the usual estimators, with the full median next to a small one."""
    named, notes = estimators(problem, fit.vector, points)
    if fit._path is not None:
        named_points(points, ["full_median"])
        first = {
            "predicate_median": fit.vector,
            "full_median": problem.padded(fit._path.full.point),
        }
        named = first | named
    return Estimators(named, notes)


def _score_notes(problem: Problem, labelled: LabelledRows | None) -> list[str]:
    """Say which rows were scored, or why a score would be wrong."""
    family, bounds = problem.data.family, problem.data.bounds
    if labelled is None:
        return [f"Scores are left out, because the response is {bounds}."] if bounds else []
    if not family.predicts_mean:
        return [
            f"Scores are left out, because a {family.name} fit predicts {family.location}, and "
            "not the expected response."
        ]
    plain = f", and are right only if that response is not {bounds}" if bounds else ""
    return [f"Scores are on the {describe_rows(problem, labelled)}{plain}."]


def _deeper_notes(depths: pd.Series, exact: bool) -> list[str]:
    """Explain each estimator that is deeper than the median, which comes first."""
    why = "whose search with delta stopped early"
    if exact:
        why = (
            "which is sought only within the span of the draws and among hypotheses that do not "
            "sit exactly on a row's cut"
        )
    deeper = depths.index[depths > depths.iloc[0] + SHARE_TIE]
    return [f"{name} is deeper than the median, {why}." for name in deeper]
