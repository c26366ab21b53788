"""The result of `pmdepth.median`."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.fit.display import Displayed
from pmdepth.fit.problem import Problem
from pmdepth.inputs.dask.designs import in_memory, read_rows
from pmdepth.inputs.designs import DESIGN_MARK, Design, read_design
from pmdepth.inputs.model_data import columns_last
from pmdepth.inputs.outcomes import by_class
from pmdepth.inputs.raw import read_without_model
from pmdepth.inputs.traces import as_trace
from pmdepth.scoring.arrays import Array, dense
from pmdepth.scoring.linear_model import LinearModel
from pmdepth.scoring.saved import DepthFacts, read_saved, write_saved


@dataclass(frozen=True, eq=False, repr=False)
class PredicateMedian(Displayed):
    """The hypothesis that agrees with the most posterior mass on its worst row.

    It is made by :func:`median`, and cannot be changed.

    Attributes
    ----------
    depth : float
        The share of the posterior that agrees with it on its worst row, counted from `vector`.
    predicates : {"decision", "value"}
        What agreement means.
    delta : float
        The share of rows that `depth` sets aside.
    exact : bool
        Whether no hypothesis of the class is deeper, by proof. Only a search with `delta` can
        fall short of that.
    set_aside : tuple
        The labels of the rows that `depth` sets aside, the shallowest first.
    notes : tuple of str
        What was done to the input, and what to be wary of.
    """

    depth: float
    predicates: str
    delta: float
    exact: bool
    set_aside: tuple[Any, ...]
    notes: tuple[str, ...]
    _linear_model: LinearModel
    _problem: Problem | None

    @property
    def vector(self) -> Array:
        """The coefficients as a read-only float64 vector, in the order of `summary`'s rows."""
        return _read_only(self._linear_model.vector)

    @property
    def coef(self) -> xr.Dataset:
        """The coefficients under the trace's names, dimensions and coordinates."""
        return self._linear_model.coefficients.unpack(self._linear_model.vector)

    @property
    def family(self) -> str:
        """The family of the response."""
        return self._linear_model.family.name

    @property
    def link(self) -> str:
        """The link function."""
        return self._linear_model.family.link

    @property
    def classes(self) -> Array | None:
        """A classifier's labels, in the order of `predict_proba`'s columns."""
        return (
            None if self._linear_model.classes is None else _read_only(self._linear_model.classes)
        )

    @property
    def threshold(self) -> float:
        """The probability above which a row is decided positive."""
        return self._linear_model.threshold

    @property
    def temperature(self) -> float:
        """What `predict_proba` divides the linear predictor by, about the point of even odds."""
        return self._linear_model.temperature

    @property
    def pareto_k(self) -> float | None:
        """The Pareto shape of the importance weights; None without weights or draws.

        It is NaN where none can be fitted: for equal weights, or fewer than 25 draws.
        """
        return getattr(self._importance, "pareto_k", None)

    @property
    def ess(self) -> float | None:
        """The effective sample size of the importance weights; None without weights or draws."""
        return getattr(self._importance, "ess", None)

    def predict(self, X: Any = None, *, offset: Any = None, raw: bool | None = None) -> Array:
        """Predict each row's label, or for a regression its mean response.

        Labels follow the posterior's vote. At a threshold other than 0.5 that is not the same as
        cutting `predict_proba` at the threshold; :func:`compare` shows the gap.

        Parameters
        ----------
        X : optional
            Rows in the form that :func:`median` took them, or the columns of `design`. By
            default, the rows that the median was found on. Rows in Dask give a Dask array.
        offset : float, array or str, optional
            The offset of these rows, if :func:`median` was given one for each row.
        raw : bool, optional
            Whether ``X`` holds the model's raw rows or design columns. Where it could be either
            and the two differ, a fit that has its model refuses, and a loaded one takes design
            columns and warns. A loaded fit cannot work out design columns from raw rows.
        """
        return self._rows(X, offset, raw).rowwise(self._linear_model.predict)

    def predict_proba(
        self, X: Any = None, *, offset: Any = None, raw: bool | None = None, calibrated: bool = True
    ) -> Array:
        """Return the (rows, classes) probabilities, as scikit-learn does.

        Parameters
        ----------
        X, offset, raw
            As for `predict`.
        calibrated : bool, default True
            Apply `temperature`. One vector of coefficients is overconfident next to the posterior
            predictive, and the temperature makes up for that. False gives the plain link.
        """
        if self._linear_model.classes is None:
            raise ValueError(f"A {self.family} model has no classes. Use predict for its mean.")
        return self._rows(X, offset, raw).rowwise(
            partial(self._linear_model.predict_proba, calibrated=calibrated)
        )

    def linear_predictor(
        self, X: Any = None, *, offset: Any = None, raw: bool | None = None
    ) -> Array:
        """Return the linear predictor, offset included; the arguments are those of `predict`.

        A categorical model has a column for each class. An ordinal model has one for each
        cutpoint, which holds the predictor less that cutpoint.
        """
        return self._rows(X, offset, raw).rowwise(self._linear_model.linear_predictor)

    def design(self, X: Any = None, *, offset: Any = None, raw: bool | None = None) -> pd.DataFrame:
        """Return the labelled design columns of rows; the arguments are those of `predict`.

        An intercept has no column. An offset that differs between rows has one.
        """
        design, columns = (
            in_memory(self._rows(X, offset, raw), "fit.design"),
            self._linear_model.columns,
        )
        cells = dense(design.matrix)[:, int(columns.constant) :]
        table = pd.DataFrame(cells, index=design.index, columns=list(columns.names), copy=True)
        if columns.offset is None or (design.offset != columns.offset).any():
            for name, values in zip(columns.offset_names, design.offset.T, strict=False):
                table[name] = values
        table.attrs[DESIGN_MARK] = True
        return table

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a JSON file, which :func:`load` reads without PyMC.

        The file appears whole or not at all. It holds neither the draws nor the rows.
        """
        facts = DepthFacts(self.depth, self.predicates, self.delta, self.exact, self.notes)
        write_saved(path, self._shipped, facts)

    def to_sklearn(self) -> Any:
        """Return the model as a fitted scikit-learn estimator that takes the columns of `design`.

        It is made of scikit-learn's own classes, so it runs where pmdepth is not installed. A
        classifier keeps the threshold and the temperature. The link must be logit, softmax,
        identity or log, and there must be no offset that differs between rows.

        The estimator cannot tell raw rows from design columns, so this warns if the two differ.
        """
        from pmdepth.scoring.sklearn_export import to_sklearn

        return to_sklearn(self._shipped)

    def to_posterior(self) -> Any:
        """Return the model as a trace of one draw.

        Pass it to ``pm.sample_posterior_predictive``, or to a Bambi model's ``predict``. It has a
        value for every variable of the model, so none is drawn from its prior; those that the
        linear predictor does not involve are at their posterior medians. The temperature does
        not apply there.

        Returns
        -------
        DataTree or InferenceData
            Whichever the installed PyMC returns.
        """
        if self._problem is None or self._problem.data.model is None:
            raise ValueError(
                "Only the model knows which variables a draw needs. Call pmd.median with model=, "
                "or take the coefficients alone from fit.coef."
            )
        return as_trace(self._problem.data.model.one_draw(self._linear_model.vector))

    @property
    def _shipped(self) -> LinearModel:
        """The linear model, with what it must know of raw rows once the model is gone."""
        if self._problem is None:
            return self._linear_model
        return replace(self._linear_model, raw_form=self._problem.data.raw_form)

    @property
    def _importance(self) -> Any:
        return self._problem and self._problem.data.importance

    def _table(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"predicate_median": self.vector}, self._linear_model.coefficients.labels
        )

    def _heading(self) -> list[str]:
        sense = "values" if self.predicates == "value" else "decisions"
        if self.predicates == "decision" and not self._linear_model.family.unordered:
            sense += f" at threshold {self.threshold:g}"
        if self._problem is not None:
            n_rows, n_draws = len(self._problem.data.design), self._problem.data.draws[..., 0].size
            sense += f", over {n_rows:,} rows and {n_draws:,} draws"
        if self.delta:
            sense += f", the worst {100 * self.delta:g}% of rows set aside"
        lines = [
            f"Predicate median of a {self.family} model, {self.link} link",
            f"depth {self.depth:.4f} on {sense}",
        ]
        return lines if self.classes is None else [*lines, f"temperature {self.temperature:.3g}"]

    def _rows(self, X: Any, offset: Any, raw: bool | None = None) -> Design:
        if raw is not None and not isinstance(raw, bool | np.bool_):
            raise TypeError(f"raw must be True, False or None; got {raw!r}.")
        raw = None if raw is None else bool(raw)
        if X is None and (offset is not None or self._problem is None):
            raise ValueError(
                "Pass the rows X: there are none to go with offset=, or none were kept."
            )
        if self._problem is None:
            model = self._linear_model
            X = columns_last(X, model.columns, model.coefficients)
            read = partial(
                read_rows, partial(read_design, model.columns), X, by_class(offset, model.classes)
            )
            return read_without_model(model.raw_form, read, X, model.columns, raw)
        model_data = self._problem.data
        return model_data.design if X is None else model_data.read_rows(X, offset, raw)


def load(path: str | os.PathLike[str]) -> PredicateMedian:
    """Read a model that `PredicateMedian.save` wrote.

    It gives the same predictions, to the bit, from the columns of `PredicateMedian.design`. It
    has no draws, so the tables and plots refuse it, but they take it as one of their ``points``.

    Examples
    --------
    >>> import pathlib, tempfile, pmdepth as pmd
    >>> fit = pmd.median([[1.0], [2.0], [4.0]], [[1.0]], family="bernoulli")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(pathlib.Path(folder, "median.json"))
    ...     pmd.load(pathlib.Path(folder, "median.json")).predict([[-1.0], [3.0]])
    array([0, 1])
    """
    model, facts = read_saved(path)
    return PredicateMedian(**facts._asdict(), set_aside=(), _linear_model=model, _problem=None)


def linear_model_at(problem: Problem, point: Array) -> LinearModel:
    """Make a model of any point, with a temperature of its own."""
    model_data = problem.data
    return LinearModel(
        point,
        model_data.coefficients,
        model_data.columns,
        model_data.family,
        model_data.classes,
        problem.threshold,
        problem.temperature(point),
    )


def _read_only(array: Array) -> Array:
    copy = np.array(array)
    copy.flags.writeable = False
    return copy
