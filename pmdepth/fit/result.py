"""The result of `pmdepth.median`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pmdepth.fit.problem import Problem
from pmdepth.fit.scoring import FitScoring
from pmdepth.fit.small import TermPath
from pmdepth.messages import counted
from pmdepth.model.base import Model
from pmdepth.model.linear_model import LinearModel
from pmdepth.readers.model_data import ModelData
from pmdepth.readers.traces import as_trace


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PredicateMedian(Model):
    """The hypothesis that agrees with the most posterior mass on its worst row.

    It is made by :func:`median`, and cannot be changed. It predicts and ships as a `LinearModel`
    does, and is one if its predictor is linear. It also has the posterior's draws and the rows,
    which the tables and plots need.

    Attributes
    ----------
    set_aside : tuple
        The labels of the rows that ``delta`` leaves out of `depth`, the lowest depth first.
    """

    set_aside: tuple[Any, ...]
    _scoring: FitScoring
    _path: TermPath | None = None

    @property
    def pareto_k(self) -> float | None:
        """The Pareto k diagnostic of the importance weights; None without weights.

        It is NaN where none can be fitted: for equal weights, as after reweighting in stages, or
        for fewer than 25 draws.
        """
        return getattr(self._data.importance, "pareto_k", None)

    @property
    def ess(self) -> float | None:
        """The effective sample size after reweighting; None if there was none."""
        return getattr(self._data.importance, "ess", None)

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
    def _full_depth(self) -> float:
        """The depth of the median that may use every term."""
        return self.depth if self._path is None else self._path.full.depth

    def _sample_in_words(self) -> str:
        rows, draws = len(self._data.design), self._data.draws[..., 0].size
        return f", over {counted(rows)} and {counted(draws, 'draw')}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearMedian(PredicateMedian, LinearModel):
    """The `PredicateMedian` of a linear predictor."""

    _scoring: FitScoring
