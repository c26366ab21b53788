"""The result of `pmdepth.median`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

from pmdepth.fit.problem import Problem
from pmdepth.fit.representative import choose_draws, whole_posterior
from pmdepth.fit.small import TermPath
from pmdepth.messages import counted
from pmdepth.model.designs import Design
from pmdepth.model.intervals import how_to_sample_more
from pmdepth.model.joint import joint_design
from pmdepth.model.linear_model import LinearModel
from pmdepth.model.representative import RepresentativeDraws
from pmdepth.model.rows import RowOptions, RowsToScore
from pmdepth.model.scorer import Scorer
from pmdepth.model.table import copied_columns
from pmdepth.readers.model_data import ModelData
from pmdepth.readers.traces import as_trace


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PredicateMedian(LinearModel):
    """The hypothesis that agrees with the most posterior mass on its worst row.

    It is made by :func:`median`, and cannot be changed. It is a `LinearModel` that also has the
    posterior's draws and the rows, which the tables and plots need.

    Attributes
    ----------
    set_aside : tuple
        The labels of the rows that ``delta`` leaves out of `depth`, the lowest depth first.
    """

    set_aside: tuple[Any, ...]
    _problem: Problem
    _path: TermPath | None = None
    #: For the result of `on_design`, the fit that it was made from.
    _on_rows: PredicateMedian | None = None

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

    def on_design(self) -> Self:
        """Return the same fit, taking the columns that `design` gives in place of raw rows."""
        scorer = self._all_inputs.on_design()
        data = replace(self._data, columns=scorer.columns, on_design=True)
        problem = replace(self._problem, data=data)
        return replace(self, _scorer=scorer, _problem=problem, _on_rows=self._on_rows or self)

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
    def _data(self) -> ModelData:
        return self._problem.data

    @cached_property
    def _all_inputs(self) -> Scorer:
        """The scorer with the model's terms. They are translated only when first needed."""
        reads = self._data.scorer
        return replace(
            self._scorer,
            terms=reads.terms,
            untranslated=reads.untranslated,
            through_model=reads.through_model,
        )

    @cached_property
    def _draws(self) -> RepresentativeDraws:
        if self._on_rows is not None:
            return self._on_rows._draws.with_parameters()
        return choose_draws(self._problem, self._own_inputs)

    @property
    def _full_depth(self) -> float:
        """The depth of the median that may use every term."""
        return self.depth if self._path is None else self._path.full.depth

    @cached_property
    def _all_draws(self) -> RepresentativeDraws:
        fit = self._on_rows or self
        return whole_posterior(fit._problem, fit._own_inputs)

    def _how_to_get_draws(self, ci_prob: float) -> str:
        return how_to_sample_more(ci_prob)

    def _draws_to_save(self, count: int | None) -> RepresentativeDraws:
        if count is None:
            return self._draws
        draws = choose_draws(self._problem, (self._on_rows or self)._own_inputs, int(count))
        return draws if self._on_rows is None else draws.with_parameters()

    def _read(self, model: Scorer, X: Any, options: RowOptions) -> tuple[RowsToScore, bool]:
        if X is not None:
            rows, blanks = super()._read(model, X, options)
            if model.through_model and isinstance(rows, Design) and rows.table is None:
                # The PyMC model has read the rows. Their inputs tell whether they are unfamiliar.
                rows = rows.with_table(copied_columns(X, rows.index))
            return rows, blanks
        if options.offset is not None:
            raise ValueError("offset= describes the rows X. Pass those too.")
        design = self._data.design
        rows = design.whole or design
        if model.parameters:
            return rows.changed(partial(joint_design, model)), True
        return rows, options.coerce or design.whole is not None

    def _sample_in_words(self) -> str:
        rows, draws = len(self._data.design), self._data.draws[..., 0].size
        return f", over {counted(rows)} and {counted(draws, 'draw')}"
