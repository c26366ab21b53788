"""`Scoring`: all that a model scores rows with. The exports and the monitor use nothing else."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

from pmdepth.core.arrays import Array
from pmdepth.messages import warn
from pmdepth.model import saved
from pmdepth.model.explanations import Explanation
from pmdepth.model.families import OR_BY_ROW
from pmdepth.model.intervals import OUTSIDE_OF_SUBSET, draws_needed, read_ci_prob, too_few_draws
from pmdepth.model.joint import joined
from pmdepth.model.predictive import Interval
from pmdepth.model.predictor import Predictor
from pmdepth.model.representative import MOST_SAVED_DRAWS, Predictive, RepresentativeDraws
from pmdepth.model.rows import RowOptions, RowsToScore
from pmdepth.model.scorer import Scorer


@dataclass(frozen=True, eq=False, kw_only=True)
class Scoring:
    """A scorer, and the draws that stand for the posterior in averages and intervals."""

    scorer: Scorer
    #: Whether each draw picks a class or a side of the threshold, so that the draws vote.
    decides: bool
    saved_draws: RepresentativeDraws | None = None
    #: For counts out of trials, the columns and numbers whose sum is a row's trials, if known.
    trial_terms: tuple[str | float, ...] = ()

    @property
    def draws(self) -> RepresentativeDraws | None:
        """The representative draws, or None. A fit chooses them on first use."""
        return self.saved_draws

    @property
    def all_draws(self) -> RepresentativeDraws:
        """All the draws that there are. A loaded model has only those that were saved."""
        assert self.draws is not None
        return self.draws

    @property
    def source(self) -> object:
        """The record of the draws and rows that it was fitted to; None for a loaded model."""
        return None

    @property
    def own_trials(self) -> Array | None:
        """The trials of a fit's own rows, if their response gives them. NaN marks a blank row."""
        return None

    def on_design(self) -> Self:
        """Return the same, for rows that are the design columns of a linear predictor."""
        scorer = replace(self.scorer, predictor=self.scorer.linear.on_design())
        draws = self.saved_draws and self.saved_draws.with_parameters()
        return replace(self, scorer=scorer, saved_draws=draws)

    def read(self, predictor: Predictor, X: Any, options: RowOptions) -> tuple[RowsToScore, bool]:
        """Return the rows to score, and whether some of them may be blank."""
        if X is None:
            raise ValueError("Pass the rows X. A loaded model keeps none of its own.")
        if not self.scorer.is_linear and predictor is self.scorer.predictor:
            options = replace(options, vector=self.scorer.vector)
        return predictor.read(X, options), options.coerce

    def score(self, X: Any, options: RowOptions, function: Callable[..., Array]) -> Array:
        """Read the rows X, and return ``function(scorer, design)``, which uses no draws."""
        scorer = self._for_own_rows if X is None else self.scorer
        rows, blanks = self.read(scorer.predictor, X, options)
        return scorer.predictor.score(rows, partial(function, scorer), blanks)

    def average(self, X: Any, options: RowOptions, function: Callable[..., Array]) -> Array:
        """Read the rows X, and return ``function(predictive, design)``, which uses the draws."""
        predictive = self.of_mean
        rows, blanks = self.read(predictor := predictive.model.predictor, X, options)
        return predictor.score(rows, partial(function, predictive), blanks)

    def probabilities(self, X: Any, options: RowOptions) -> Array:
        """Return the (rows, classes) probabilities: the draws' average, or else tempered ones."""
        if self.scorer.temperature is None:
            return self.average(X, options, Predictive.mean)
        return self.score(X, options, Scorer.probabilities)

    @cached_property
    def _for_own_rows(self) -> Scorer:
        return replace(self.scorer, predictor=self.scorer.predictor.without_reader())

    @cached_property
    def predictive(self) -> Predictive:
        """The predictions of the draws, without the linear predictors of any other parameters."""
        if (draws := self.draws) is None:
            raise ValueError(
                "This needs draws of the posterior, and this model has none: its file was saved "
                "with draws=0 or in format version 1, or it was fitted to votes. Save a result of "
                "pmd.median with the default draws."
            )
        model = self.scorer
        if draws.use_all_terms:
            model = replace(model, predictor=model.linear.with_all_terms)
        return Predictive(model, draws.with_parameters(), self.decides)

    @cached_property
    def of_mean(self) -> Predictive:
        """`predictive`, with the other parameters that the expected response needs."""
        return self._with_parameters(observed=False)

    @cached_property
    def of_response(self) -> Predictive:
        """`predictive`, with the other parameters that a new observation needs."""
        return self._with_parameters(observed=True)

    def _with_parameters(self, observed: bool) -> Predictive:
        own, draws, family = self.predictive, self.draws, self.scorer.family
        assert draws is not None
        reason = family.why_unknown(draws.known, draws.bounds, observed)
        if reason and not self.scorer.is_linear:
            reason = reason.replace(OR_BY_ROW, " or, like the mean, as a formula that can be saved")
        if observed and self.scorer.dropped and not family.classifies:
            reason = "the terms that a small model has dropped add to the scatter of its response"
        if reason:
            raise ValueError(
                f"This model's {'distribution' if observed else 'expected response'} is not known, "
                f"because {reason}. predict and linear_predictor describe {family.location}. For "
                "the response itself, use pm.sample_posterior_predictive."
            )
        draws = draws.with_parameters(family.all_parameters if observed else family.auxiliary)
        return Predictive(joined(own.model, draws.parameters), draws, own.decides)

    @cached_property
    def explanation(self) -> Explanation:
        return Explanation(self.predictive.model, self.predictive.draws)

    def with_all_draws(self, own: Predictive) -> Predictive:
        """Return the same predictions from `all_draws`, all of which enter its averages too."""
        draws = self.all_draws.with_parameters(own.draws.parameters)
        return Predictive(own.model, replace(draws, n_averaged=None, calibrated=None), own.decides)

    def interval(self, own: Predictive, ci_prob: float | None, observed: bool) -> Interval:
        """Find enough draws for an interval, or refuse. The default one is left blank instead."""
        probability = read_ci_prob(ci_prob)
        if probability <= own.draws.widest_interval:
            return Interval(probability, observed, own)
        draws = (whole := self.with_all_draws(own)).draws
        if probability <= draws.widest_interval:
            return Interval(probability, observed, whole)
        cure = self._how_to_get_draws(probability)
        reason = too_few_draws(probability, draws.weights, draws.widest_interval, cure)
        if ci_prob is not None:
            raise ValueError(reason)
        warn(f"The interval is NaN: {reason}")
        return Interval(probability, observed, own, is_blank=True)

    def _how_to_get_draws(self, ci_prob: float) -> str:
        count = draws_needed(ci_prob, OUTSIDE_OF_SUBSET)
        saving = f", or save that with draws={count}" if count <= MOST_SAVED_DRAWS else ""
        return f"Use the result of pmd.median{saving}"

    def _draws_to_save(self, count: int | None) -> RepresentativeDraws | None:
        """Return all of a loaded model's draws. Refuse a ``count`` below their number."""
        if count is not None and count < len(self.predictive.draws.weights):
            raise ValueError("A loaded model cannot choose its draws again. Leave draws= out.")
        return self.draws

    def fields(self, n_draws: int | None) -> dict[str, Any]:
        """Return what a file holds of the scorer and of ``n_draws`` draws; None for the default."""
        self.scorer.predictor.require_translation()
        kept = None if n_draws == 0 else self._draws_to_save(n_draws)
        model = self.predictive.model if kept and kept.use_all_terms else self.scorer
        trials = {"trials": list(self.trial_terms)} if self.trial_terms else {}
        return saved.encode_model(model, kept) | trials

    @classmethod
    def of_fields(cls, content: dict[str, Any]) -> Self:
        """Read the `fields` of a file."""
        scorer = saved.decode_scorer(content)
        decides = scorer.family.classifies or content["predicates"] == "decision"
        draws, trials = saved.decode_draws(content), tuple(content.get("trials", ()))
        return cls(scorer=scorer, decides=decides, saved_draws=draws, trial_terms=trials)
