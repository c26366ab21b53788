"""The `Scoring` of a fit, which has the whole posterior and rows of its own."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.fit.problem import Problem
from pmdepth.fit.representative import choose_draws, whole_posterior
from pmdepth.model.designs import Design, with_blank_rows
from pmdepth.model.intervals import how_to_sample_more
from pmdepth.model.joint import joint_design
from pmdepth.model.predictor import Predictor
from pmdepth.model.representative import RepresentativeDraws
from pmdepth.model.rows import RowOptions, RowsToScore
from pmdepth.model.scorer import Scorer
from pmdepth.model.scoring import Scoring


@dataclass(frozen=True, eq=False, kw_only=True)
class FitScoring(Scoring):
    """A scorer with its problem, from whose draws it chooses the representative ones."""

    problem: Problem
    #: For the result of `on_design`, what it was made from.
    on_rows: FitScoring | None = None

    @classmethod
    def of(cls, problem: Problem, scorer: Scorer) -> Self:
        decides = scorer.family.classifies or problem.predicates == "decision"
        trials = () if problem.data.model is None else problem.data.model.trial_terms
        return cls(scorer=scorer, decides=decides, problem=problem, trial_terms=trials)

    @cached_property
    def draws(self) -> RepresentativeDraws:
        if self.on_rows is not None:
            return self.on_rows.draws.with_parameters()
        return choose_draws(self.problem, self.scorer)

    @cached_property
    def all_draws(self) -> RepresentativeDraws:
        source = self.on_rows or self
        return whole_posterior(source.problem, source.scorer)

    @property
    def source(self) -> object:
        return self.problem.data

    @property
    def own_trials(self) -> Array | None:
        design, labelled = self.problem.data.design, self.problem.data.labelled
        if labelled is None or labelled.design is not design or not isinstance(design, Design):
            return None
        trials = pd.Series(labelled.outcomes.sum(axis=1))
        return with_blank_rows(trials, design).to_numpy(float)

    def at(self, point: Array) -> Self:
        """Return the same for another vector, which may use all the terms."""
        problem = self.problem
        scorer = Scorer(problem.data.predictor, point, problem.threshold)
        return replace(self, scorer=scorer, on_rows=self.on_rows and self.on_rows.at(point))

    def on_design(self) -> Self:
        data = replace(self.problem.data, predictor=self.problem.data.linear.on_design())
        problem = replace(self.problem, data=data)
        return replace(super().on_design(), problem=problem, on_rows=self.on_rows or self)

    def read(self, predictor: Predictor, X: Any, options: RowOptions) -> tuple[RowsToScore, bool]:
        """Return the rows to score, by default the fit's own, and whether some may be blank."""
        if X is not None:
            return super().read(predictor, X, options)
        if options.offset is not None:
            raise ValueError("offset= describes the rows X. Pass those too.")
        design = self.problem.data.design
        rows = design.whole or design
        if predictor.parameters:
            return rows.changed(partial(joint_design, predictor)), True
        return rows, options.coerce or design.whole is not None

    def _how_to_get_draws(self, ci_prob: float) -> str:
        return how_to_sample_more(ci_prob)

    def _draws_to_save(self, count: int | None) -> RepresentativeDraws:
        if count is None:
            return self.draws
        draws = choose_draws(self.problem, (self.on_rows or self).scorer, int(count))
        return draws if self.on_rows is None else draws.with_parameters()
