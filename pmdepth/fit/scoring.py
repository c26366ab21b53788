"""The `Scoring` of a fit, which has the whole posterior and rows of its own."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.fit.problem import Problem
from pmdepth.fit.representative import choose_draws, whole_posterior, with_profile
from pmdepth.model.designs import Design, with_blank_rows
from pmdepth.model.intervals import how_to_sample_more
from pmdepth.model.joint import joint_design
from pmdepth.model.predictor import Predictor
from pmdepth.model.representative import Predictive, RepresentativeDraws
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
        return with_profile(self.problem, self.scorer, self.chosen_draws)

    @cached_property
    def chosen_draws(self) -> RepresentativeDraws:
        """The `draws`, without the summary of the fit's rows, which averages do not need."""
        if self.on_rows is not None:
            return self.on_rows.chosen_draws.with_parameters()
        return choose_draws(self.problem, self.scorer, self.all_draws)

    @cached_property
    def all_draws(self) -> RepresentativeDraws:
        if self.on_rows is not None:
            return self.on_rows.all_draws
        return whole_posterior(self.problem, self.scorer)

    @cached_property
    def with_all_terms(self) -> FitScoring:
        """The same, or for a small model that of the posterior itself."""
        return self.at(self.problem.posterior.mean) if self.scorer.dropped else self

    @cached_property
    def whole(self) -> Predictive:
        """The predictions of all the draws, for designs that are already read."""
        return Predictive(self._light, self.all_draws.with_parameters(), self.decides)

    @cached_property
    def shipped(self) -> Predictive:
        """The same for the draws that give `predict_proba`, and the mean of `predictive`."""
        family = self.scorer.family
        if self.scorer.is_linear and family.link_function.additive and not family.classifies:
            # Averages shift the draws to the posterior's mean, so any one of them will do.
            return Predictive(self._light, self.whole.draws.take(slice(1)), self.decides)
        return Predictive(self._light, self.chosen_draws.with_parameters(), self.decides)

    @property
    def _light(self) -> Scorer:
        """The scorer without the PyMC model, which a Dask worker should not be sent."""
        if not self.scorer.is_linear:
            return self.scorer
        return replace(self.scorer, predictor=self.scorer.linear.translated(self.scorer.terms))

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
        own = self.problem, (self.on_rows or self).scorer
        draws = with_profile(*own, choose_draws(*own, self.all_draws, int(count)))
        return draws if self.on_rows is None else draws.with_parameters()
