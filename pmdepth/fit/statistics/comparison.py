"""The columns of `compare` for a posterior given by draws."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Blocks, Report
from pmdepth.core.classes import class_depths, disagreements, outvoted
from pmdepth.core.depth import DepthSummary, rows_against_vote, set_aside, summarise_depths
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import scorer_at
from pmdepth.fit.statistics import scores, uncertainty
from pmdepth.fit.statistics.scores import DrawClassifiers, posterior_predictive
from pmdepth.model.designs import Design
from pmdepth.readers.model_data import LabelledRows


class EstimatorStatistics:
    """Works out the columns of `compare` in groups, each of which shares a pass over the rows."""

    def __init__(
        self, problem: Problem, named: dict[str, Array], small: bool, report: Report
    ) -> None:
        self.problem, self.named, self.report = problem, named, report
        self.points = np.array(list(named.values()))
        self.classifiers = DrawClassifiers.of(problem)
        #: The values by column, and within it by row. A row that is left out stays blank.
        self.columns: dict[str, dict[str, float]] = defaultdict(dict)
        self.row_names = [*named, "vote", "posterior"]
        #: Extra columns for the verdict, which compare each estimator with the median.
        self.beside_median: dict[str, Array] = {}
        #: The name of the median that may use every term.
        self.median = "full_median" if small else "predicate_median"
        self._predicted: dict[Design, tuple[Array, Array]] = {}

    @property
    def subsamples(self) -> list[tuple[int, int]]:
        """The rows used and the rows given, wherever the posterior predictive used only some."""
        sizes = ((len(which), len(design)) for design, (which, _) in self._predicted.items())
        return [(used, given) for used, given in sizes if used < given]

    def add_depths(self, within_chains: bool) -> None:
        """Add the depths, their errors, and the rows decided against the vote."""
        problem, design = self.problem, self.problem.data.design
        blocks, aside = problem.blocks(self.report), set_aside(problem.delta, len(design))
        summary, errors, self.beside_median["lead_error"] = self._count(
            problem, self.points, within_chains
        )
        heldout = uncertainty.heldout_depths(problem, self.named, self.report)
        self._fill("depth", summary.depths)
        self._fill("depth_mcse", errors)
        self._fill("depth_heldout", [np.nan] if heldout is None else heldout)

        if problem.data.classes is not None and len(problem.data.classes) > 2:
            decoder = self.classifiers.decoder(problem.predicates)
            self._fill(
                "depth_class", class_depths(problem.posterior, blocks, decoder, self.points, aside)
            )
        if problem.predicates == "decision":
            self._add_differences("differs", design, summary.differs)
            self.beside_median["rows_unlike"] = self._unlike_median(blocks)
            points = self.points.copy()
            if problem.data.others is not None:
                points[:, -1] = 0  # Another model's own threshold is no part of its values.
            summary, errors, _ = self._count(
                replace(problem, predicates="value"), points, within_chains
            )
            self._fill("depth_value", summary.depths)
            self.beside_median["tie_break_error"] = errors[:-1]

    def add_test_differences(self, test: Design) -> None:
        """Add the number of test rows that are decided against the vote."""
        blocks = self.problem.blocks(self.report, test)
        counts = rows_against_vote(self.problem.posterior, blocks, self.points)
        self._add_differences("differs_test", test, [*counts, 0])
        self.beside_median["test_rows_unlike"] = self._unlike_median(blocks)

    def add_scores(self, labelled: LabelledRows) -> None:
        """Add the scores against a known response."""
        problem = self.problem
        models = {name: scorer_at(problem, point) for name, point in self.named.items()}
        voting = problem.data.family.classifies and problem.predicates == "decision"
        classifiers = self.classifiers if voting else None
        scored = scores.model_scores(models, classifiers, labelled)
        which, mean = self._predict(labelled.design)
        outcomes = labelled.take(which).outcomes
        scored["posterior"] = scores.posterior_scores(problem, mean, outcomes)
        for name, cells in scored.items():
            for column, value in cells.items():
                self.columns[column][name] = value

    def _count(
        self, problem: Problem, points: Array, within_chains: bool
    ) -> tuple[DepthSummary, Array, Array]:
        """Return the depths, their errors, and the error of the median's lead over each point."""
        aside = set_aside(problem.delta, len(problem.data.design))
        blocks, keep = problem.blocks(self.report), uncertainty.near_binding(self.problem)
        summary = summarise_depths(problem.posterior, blocks, problem.kind, points, aside, keep)
        noise = uncertainty.monte_carlo_error(problem, within_chains)
        if noise is None:
            return summary, np.full(len(points) + 1, np.nan), np.full(len(points), np.nan)
        replicates = uncertainty.replicate_errors(problem, noise, points, summary)
        leads = replicates[:-1] - replicates[self.row_names.index(self.median)]
        return summary, noise.size_of(replicates), noise.size_of(leads)

    def _unlike_median(self, blocks: Blocks) -> Array:
        points, decoder = (
            np.vstack([self.named[self.median], self.points]),
            self.classifiers.decoder(),
        )
        return disagreements(self.problem.posterior, blocks, decoder, points)[1:]

    def _add_differences(self, column: str, design: Design, counts: Any) -> None:
        self._fill(column, counts)
        family = self.problem.data.family
        if family.classifies:
            which, mean = self._predict(design)
            decided = family.decide_by_proba(mean, self.problem.threshold)
            against = outvoted(family, decided, self.classifiers.majorities(design.take(which)))
            self.columns[column]["posterior"] = round(against.mean() * len(design))

    def _fill(self, column: str, values: Any) -> None:
        self.columns[column].update(zip(self.row_names, values, strict=False))

    def _predict(self, design: Design) -> tuple[Array, Array]:
        if design not in self._predicted:
            self._predicted[design] = posterior_predictive(self.problem, design)
        return self._predicted[design]
