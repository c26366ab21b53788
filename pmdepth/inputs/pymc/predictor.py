"""A PyMC model's predictor, ready for new rows and new points."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph import Constant, graph_inputs
from pytensor.graph.traversal import toposort

from pmdepth.inputs.checks import as_numbers, require_finite
from pmdepth.inputs.designs import DESIGN_MARK, Design
from pmdepth.inputs.frames import MISSING_CURE, Frame, to_pandas
from pmdepth.inputs.model_data import Optimum
from pmdepth.inputs.pickling import Cloudpickled
from pmdepth.inputs.pymc.batch import MISFITS, freeze_statistics
from pmdepth.inputs.pymc.data import Data
from pmdepth.inputs.pymc.density import Density
from pmdepth.inputs.pymc.graphs import Evaluate, evaluator, input_names
from pmdepth.inputs.pymc.likelihood import WAY_ROUND, Likelihood
from pmdepth.inputs.pymc.linear import Linear, Roles, slot_name
from pmdepth.inputs.pymc.links import agrees, response
from pmdepth.inputs.pymc.matrix import DesignReader
from pmdepth.inputs.pymc.one_draw import one_draw
from pmdepth.inputs.pymc.operations import operation
from pmdepth.inputs.traces import Trace
from pmdepth.inputs.without_model import column_names
from pmdepth.scoring.arrays import Array, dense
from pmdepth.scoring.families import Family
from pmdepth.scoring.layout import linear_predictor
from pmdepth.scoring.messages import listed

#: What single precision may lose of a sum, relative to the size of its terms.
ROUNDING = 2e-6


@dataclass(frozen=True, eq=False)
class Predictor(Cloudpickled):
    """The `Model` of a PyMC graph.

    Attributes
    ----------
    witnesses
        A few draws, as free variables and as coefficients. Every design is checked on them.
    """

    likelihood: Likelihood
    family: Family
    linear: Linear
    roles: Roles
    reader: DesignReader
    data: Data
    density: Density
    witnesses: list[tuple[dict[str, Array], Array]]

    def design(self, X: Any) -> Design | None:
        """Return the design of new values for `pm.Data`; None if X is design columns."""
        new = self._as_data(X)
        if new is None:
            return None
        self._require_all_rows(new)
        values, index = self.data.updated(new)
        self._require_known_groups(values)
        frozen, entangled = self._frozen
        try:
            shape = frozen.mean_at(values).shape
        except MISFITS as error:
            self._require_no_constant_rows()
            shapes = ", ".join(f"{name!r} {values[name].shape}" for name in new)
            raise ValueError(
                f"The model cannot use data of these shapes: {shapes}. All need the same rows, "
                f"and the columns of training. ({str(error).splitlines()[0]})"
            ) from error
        if shape == self._training_shape:
            self._require_no_constant_rows()
        self._require_independent_rows(entangled, values)
        design = frozen.read(
            values, shape[: -1 if self.reader.probe.several_outputs else None], index
        )
        self._require_one_reading(to_pandas(X), new, design)
        return design

    def read(
        self, values: Mapping[str, Any], shape: tuple[int, ...], index: pd.Index | None
    ) -> Design:
        """Return the design at given data, having checked it against the model's own mean."""
        matrix, offset = self.reader.read({**values, **self.witnesses[0][0]}, shape)
        index = (
            index if index is not None and len(index) == len(offset) else pd.RangeIndex(len(offset))
        )
        cure = f"{MISSING_CURE} The log of an exposure of 0 is one cause."
        require_finite(
            offset + matrix.sum(axis=1)[:, None], "The predictor", [("row", index)], cure
        )
        for variables, point in self.witnesses:
            slopes = self.reader.layout.slopes(point)
            eta = linear_predictor(matrix, offset, slopes).reshape(*shape, -1)
            rounding = ROUNDING * (abs(matrix) @ np.abs(slopes).sum(axis=0)).max()
            with np.errstate(all="ignore"):
                expected = response(self.family, eta)
            actual = self._mean({**values, **variables})[0]
            slope = expected if self.family.link == "log" else 1
            if not agrees(self.family, expected, actual, rounding * slope):
                raise ValueError(
                    f"The mean of {self.likelihood.name!r} does not follow from the trace's "
                    f"{listed(self.linear.coefficients)} through a {self.family.link} "
                    f"link. Is this the trace of another model? {WAY_ROUND}"
                )
        return Design(matrix, offset, index)

    def mean_at(self, values: Mapping[str, Any]) -> Array:
        """Return the likelihood's mean under one draw."""
        return self._mean({**values, **self.witnesses[0][0]})[0]

    def trials(self, X: Any) -> Array | None:
        """Return the binomial trials of the rows X, or of the training rows."""
        trials, new = self.likelihood.trials, {} if X is None else self._as_data(X)
        if trials is None or not set(input_names([trials])) <= set(self.data.values):
            return None
        values = self.data.updated(new or {})[0]
        counts = evaluator([trials])(values)[0]
        described = X is None or set(input_names([trials])) & set(new or ())
        if counts.size == 1:
            return counts.ravel().astype(float)
        if not described:
            return None
        shape = self.roles.row_shape if X is None else self.mean_at(values).shape
        if len(shape) > 1:
            counts = np.broadcast_to(counts, shape)
        return counts.ravel().astype(float)

    def coefficients(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Work out the coefficients from one value of each of the model's variables."""
        wanted = {key: x for key, x in self.linear.coefficients.items() if key not in values}
        needed = [name for name in input_names(wanted.values()) if name not in self.data.values]
        if missing := [name for name in needed if name not in values]:
            raise ValueError(
                f"The point has no value for {listed(missing)}. Give one for each of "
                f"{listed(self.linear.coefficients)}, or for the variables that they come from."
            )
        given = {
            name: as_numbers(values[name], repr(name)).reshape(
                self.density.posterior[name].shape[2:]
            )
            for name in needed
        }
        found = evaluator(list(wanted.values()))({**self.data.values, **given})
        return {**values, **dict(zip(wanted, found, strict=True))}

    def find_map(self) -> Optimum:
        """Maximise the posterior density. The answer is kept."""
        return self._optimum

    def one_draw(self, vector: Array) -> Trace:
        """Return a value of every free variable, such that the coefficients are ``vector``.

        The data go along: without them PyMC redraws whatever has `pm.Data` in its prior.
        """
        posterior = one_draw(self.density, self.linear, self.reader.probe.coefficients, vector)
        data = {
            name: ([f"{name}_dim_{axis}" for axis in range(value.ndim)], value.copy())
            for name, value in self.data.values.items()
            if name in self.data.dims
        }
        return {"posterior": posterior, "constant_data": xr.Dataset(data)}

    @cached_property
    def _optimum(self) -> Optimum:
        return self.density.optimum(self.reader.probe.coefficients, self.coefficients)

    @cached_property
    def _frozen(self) -> tuple[Predictor, frozenset[str]]:
        """The predictor with its training statistics, and the data that still tie rows together."""
        probe, rng = self.reader.probe, np.random.default_rng(0)
        names = probe.coefficients
        slots = {slot_name(name): rng.uniform(1, 2, names.shape(name)) for name in names.dims}
        (predictor, mean), entangled = freeze_statistics(
            [self.linear.predictor, self.likelihood.mean], self.data, self.witnesses[0][0] | slots
        )
        reader = replace(self.reader, probe=replace(probe, evaluate=evaluator([predictor])))
        frozen = replace(self, likelihood=self.likelihood._replace(mean=mean), reader=reader)
        return frozen, entangled

    @cached_property
    def _training_shape(self) -> tuple[int, ...]:
        return self.mean_at(self.data.values).shape

    @cached_property
    def _mean(self) -> Evaluate:
        return evaluator([self.likelihood.mean])

    def _row_data(self) -> list[str]:
        """Name the `pm.Data` under the predictor that have a value for each training row."""
        names = [x for x in input_names([self.linear.predictor]) if x in self.roles.data]
        return [x for x in names if set(self.data.values[x].shape) & set(self.roles.row_shape)]

    def _as_data(self, X: Any) -> Mapping[Any, Any] | None:
        X, row_data = to_pandas(X), self._row_data()
        if isinstance(X, pd.DataFrame) and X.attrs.get(DESIGN_MARK):
            return None
        if isinstance(X, pd.DataFrame | xr.Dataset) and row_data and set(row_data) <= set(X):
            return {name: X[name] for name in X if name in self.data.dims}
        if isinstance(X, Mapping):
            return X
        if isinstance(X, pd.DataFrame) and len(row_data) == 1 and self.data.fits(row_data[0], X):
            return {row_data[0]: X}
        if row_data and not isinstance(X, pd.DataFrame):
            raise TypeError(
                f"New rows for this model are a dict of its pm.Data, as for pm.set_data: "
                f"{{{row_data[0]!r}: ...}}; got {type(X).__name__}."
            )
        return None

    def _require_all_rows(self, new: Mapping[Any, Any]) -> None:
        """Refuse new data that would be mixed with rows, or coefficients, from training."""
        row_data = self._row_data()
        if set(new) <= set(self.data.dims) and (missing := [x for x in row_data if x not in new]):
            raise ValueError(f"New rows need {listed(missing)} too: the predictor uses it.")
        if fixed := set(new) & set(input_names(self.linear.coefficients.values())):
            raise ValueError(f"The coefficients depend on {listed(fixed)}, so it cannot change.")

    def _require_independent_rows(
        self, entangled: frozenset[str], values: Mapping[str, Any]
    ) -> None:
        """Refuse new values of data through which one row's predictor depends on other rows."""
        if changed := [x for x in entangled if not np.array_equal(values[x], self.data.values[x])]:
            raise ValueError(
                f"A row's predictor depends on the other rows of {listed(sorted(changed))}, as "
                "with a running sum or a rank, so it cannot be worked out for new ones. Compute "
                "that term outside the model and put it in pm.Data, or pass design columns like "
                "those of fit.design()."
            )

    def _require_no_constant_rows(self) -> None:
        """Refuse constants that may be rows. They are not, if another number of rows works."""
        inputs = graph_inputs([self.linear.predictor])
        held = any(isinstance(x, Constant) and self.roles.spans_rows(x) for x in inputs)
        if held or not self._row_data():
            raise ValueError(
                "The predictor holds its training rows as constants, so new data cannot replace "
                "them. Put them in pm.Data, or pass design columns like those of fit.design()."
            )

    def _require_one_reading(self, X: Any, new: Mapping[Any, Any], design: Design) -> None:
        """Refuse a table that could be design columns as well, if the model transforms it."""
        if not isinstance(X, pd.DataFrame):
            return
        names = column_names(self.reader.probe.coefficients, self.reader.class_dims)[0]
        frame = Frame.of(X, len(names), names)
        if not (set(names) <= set(frame.names) if frame.names else frame.width == len(names)):
            return
        cells = frame.numbers(frame.positions(names) if frame.names else range(frame.width))
        own = dense(design.matrix)[:, int(self.reader.constant) :]
        if own.shape != cells.shape or not np.allclose(own, cells, rtol=ROUNDING, atol=0):
            raise ValueError(
                f"X could be new {listed(new)} or design columns, and the model makes those "
                f"differ. Pass data as a dict, {{{next(iter(new))!r}: ...}}; design columns as "
                "fit.design returned them, or to a fit from pmd.load."
            )

    def _require_known_groups(self, values: Mapping[str, Any]) -> None:
        """Refuse a group that has no coefficient. NumPy would read -1 as the last group."""
        for step in toposort([self.linear.predictor]):
            if not operation(step.outputs[0]).startswith("AdvancedSubtensor"):
                continue
            for index in step.inputs[1:]:
                names = set(input_names([index]))
                if names and names <= set(self.roles.data) and "int" in getattr(index, "dtype", ""):
                    codes = evaluator([index])(values)[0]
                    if codes.min() < 0 <= evaluator([index])(self.data.values)[0].min():
                        raise ValueError(
                            f"{listed(names)} holds {codes.min()} at row {codes.argmin()}, which "
                            "is no group of the model. Drop the rows of unseen groups."
                        )
