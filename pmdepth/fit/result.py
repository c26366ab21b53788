"""The result of `pmdepth.median`, and the other estimators of the same posterior as models."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import own_threads
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.search import Solution
from pmdepth.fit.cautions import cautions
from pmdepth.fit.problem import Problem
from pmdepth.fit.scoring import FitScoring
from pmdepth.fit.small import TermPath
from pmdepth.messages import counted, listed
from pmdepth.model.base import Model
from pmdepth.model.linear_model import LinearModel
from pmdepth.progress import progress, with_progress
from pmdepth.readers.model_data import ModelData
from pmdepth.readers.traces import as_trace


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FittedModel(Model):
    """A model that still has the posterior's draws and the rows on which its depth was counted."""

    set_aside: tuple[Any, ...]
    _scoring: FitScoring

    @property
    def pareto_k(self) -> float | None:
        """The Pareto k diagnostic of the importance weights; None without weights.

        It is NaN where none can be fitted: for equal weights, as after sequential Monte Carlo, or
        for fewer than 25 draws.
        """
        return getattr(self._data.importance, "pareto_k", None)

    @property
    def ess(self) -> float | None:
        """The effective sample size after reweighting; None if there was none."""
        return getattr(self._data.importance, "ess", None)

    @with_progress("Estimator")
    def estimator(self, name: str) -> FittedModel:
        """Return a row of :func:`compare` as a model, which predicts and ships as the median does.

        It has its own ``name``, ``vector`` and ``depth``, counted on the same rows with the same
        ``delta``. Its probabilities and intervals are the posterior's, and so the median's too.
        After a fit with ``max_terms`` it uses all the terms, and the draws of the full posterior.

        Parameters
        ----------
        name : str
            "predicate_median", "full_median" (with ``max_terms``), "map", "best_draw", "mean" or
            "marginal_median".

        Raises
        ------
        ValueError
            For "vote" and "posterior", which are not single models, and if there is no MAP.

        Examples
        --------
        >>> import pmdepth as pmd
        >>> fit = pmd.median([[1.0], [2.0], [3.0], [4.0], [100.0]], [[1.0]], family="gaussian")
        >>> mean = fit.estimator("mean")
        >>> mean.name, mean.predict([[2.0]]), mean.depth
        ('mean', array([44.]), 0.2)
        """
        median = self._median
        return median if name == "predicate_median" else _estimator(median, name)

    @with_progress("One draw")
    def to_posterior(self) -> Any:
        """Return the model as a trace of one draw.

        Pass it to ``pm.sample_posterior_predictive``, or to a Bambi model's ``predict``. It has a
        value for every variable of the model, so none is drawn from its prior; those that the
        linear predictor does not involve are at their posterior medians.

        Returns
        -------
        DataTree or InferenceData
            Whichever the installed PyMC returns.
        """
        if self._data.model is None:
            raise ValueError(
                "Only the model knows which variables a draw needs. Call pmd.median with model=, "
                "or take the coefficients alone from fit.coef."
            )
        return as_trace(self._data.model.one_draw(self._scorer.vector))

    @property
    def _problem(self) -> Problem:
        return self._scoring.problem

    @property
    def _data(self) -> ModelData:
        return self._problem.data

    @property
    def _median(self) -> PredicateMedian:
        raise NotImplementedError

    def _sample_in_words(self) -> str:
        rows, draws = len(self._data.design), self._data.draws[..., 0].size
        return f", over {counted(rows)} and {counted(draws, 'draw')}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PredicateMedian(FittedModel):
    """The hypothesis that agrees with the most posterior mass on its worst row.

    It is made by :func:`median`, and cannot be changed. It predicts and ships as a `LinearModel`
    does, and is one if its predictor is linear. It also has the posterior's draws and the rows,
    which the tables and plots need.

    Attributes
    ----------
    set_aside : tuple
        The labels of the rows that ``delta`` leaves out of `depth`, the lowest depth first.
    """

    _path: TermPath | None = None

    @property
    def _median(self) -> PredicateMedian:
        return self


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimator(FittedModel):
    """What `PredicateMedian.estimator` gives for any row of `compare` but the median's."""

    _of_median: PredicateMedian

    def on_design(self) -> Self:
        """Return the same model, reading the columns of `design` in place of rows."""
        return self._of_median.on_design().estimator(self.name)  # type: ignore[return-value]

    @property
    def _median(self) -> PredicateMedian:
        return self._of_median


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearMedian(PredicateMedian, LinearModel):
    """The `PredicateMedian` of a linear predictor."""

    _scoring: FitScoring


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearEstimator(Estimator, LinearModel):
    """An `Estimator` of a linear predictor."""

    _scoring: FitScoring


def problem_of(fit: FittedModel) -> Problem:
    """Return the draws, the rows and the options behind a result."""
    return fit._problem


def median_of(fit: FittedModel) -> PredicateMedian:
    """Return the median, or the median from which another estimator was taken."""
    return fit._median


def posterior_of(fit: FittedModel) -> FitScoring:
    """Return what averages over the posterior with all its terms, even for a small model."""
    return fit._median._scoring.with_all_terms


def path_of(fit: FittedModel) -> TermPath | None:
    """Return the models of each size, if the median was fitted with ``max_terms``."""
    return fit._median._path


def full_median(fit: FittedModel) -> Solution:
    """Return the median that may use every term."""
    median, path = median_of(fit), path_of(fit)
    return Solution(median.vector, median.depth, median.exact) if path is None else path.full


def median_points(fit: FittedModel) -> dict[str, Array]:
    """Return the median by name, and after a fit with ``max_terms`` the full median too."""
    points = {"predicate_median": median_of(fit).vector}
    return points if path_of(fit) is None else points | {"full_median": full_median(fit).point}


def _point(median: PredicateMedian, name: str) -> Array:
    """Return the named estimator's vector, or say why there is none."""
    problem, medians = problem_of(median), median_points(median)
    others = problem.estimators()
    names = listed([*medians, *others], len(medians) + len(others))
    if not isinstance(name, str):
        raise TypeError(f"name must be one of {names}; got {type(name).__name__}.")
    if name in ("vote", "posterior"):
        raise ValueError(
            f"{name!r} takes all the draws on each row, so it is not one model. Any model gives "
            f"it, in predictive and predict_proba. The estimators are {names}."
        )
    if name not in medians and name not in others:
        raise ValueError(f"This fit has no estimator {name!r}. It has {names}.")
    point = medians[name] if name in medians else others[name]()
    if isinstance(point, str):
        raise ValueError(point)
    return point


@own_threads()
def _estimator(median: PredicateMedian, name: str) -> Estimator:
    problem, point, full = problem_of(median), _point(median, name), full_median(median)
    with progress("Depth", problem.progressbar) as report:
        counted_again = problem.recounted(point, report)
    of_map = problem.data.optimum.note if name == "map" else None
    scoring = median._scoring.at(point)
    return (LinearEstimator if scoring.scorer.is_linear else Estimator)(
        name=name,
        depth=counted_again.depth,
        predicates=median.predicates,
        delta=median.delta,
        exact=bool(full.exact and abs(counted_again.depth - full.depth) <= SHARE_TIE),
        set_aside=counted_again.set_aside,
        notes=(*problem.data.notes, *filter(None, [of_map]), *cautions(problem, full.depth)),
        _scoring=scoring,
        _of_median=median,
        _progressbar=problem.progressbar,
    )
