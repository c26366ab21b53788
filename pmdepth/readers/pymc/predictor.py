"""Answer questions about a PyMC model once it is read: its designs, points and the MAP."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.checks import as_numbers
from pmdepth.model.designs import Design
from pmdepth.model.expressions import NotTranslatableError
from pmdepth.model.terms import Terms
from pmdepth.readers.model_data import Optimum
from pmdepth.readers.pymc.designs import GraphDesigns
from pmdepth.readers.pymc.graphs import evaluator, input_names, value_of
from pmdepth.readers.pymc.new_rows import GraphRows
from pmdepth.readers.pymc.one_draw import one_draw
from pmdepth.readers.pymc.optimum import find_optimum
from pmdepth.readers.pymc.source import variable_draws
from pmdepth.readers.traces import Trace


@dataclass(frozen=True, eq=False)
class GraphModel(GraphDesigns):
    """A PyMC model after reading. The protocols in `model_data` describe its methods."""

    @property
    def labels_rows(self) -> bool:
        return any(self.density.model.coords.get(dim) is not None for dim in self.data.row_dims)

    def terms(self) -> Terms | None:
        if isinstance(self._translation, str):
            raise NotTranslatableError(self._translation)
        return self._translation

    @property
    def row_reader(self) -> GraphRows | None:
        rows = GraphRows(self)
        return rows if rows.names else None

    def recode(self, y: Any, design: Design, has_trials: bool, what: str) -> Any:
        return y

    def is_centred(self, values: Mapping[str, Any]) -> bool:
        return False

    def trials(self, design: Design) -> Array | None:
        trials, columns = self.likelihood.trials, design.inputs()
        if trials is None or not set(names := input_names([trials])) <= set(self.data.values):
            return None
        counts = value_of(trials, self.data.values)
        if design.table is not self.training_design.table:
            new = {name: columns[name] for name in names if name in columns}
            if not new and counts.size > 1:
                return None
            counts = value_of(trials, self.data.updated(new)[0])
        elif len(self.roles.row_shape) > 1 and self.likelihood.present is None:
            counts = np.broadcast_to(counts, self.roles.row_shape)
        return counts.ravel().astype(float)

    def coefficients(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        wanted = {key: x for key, x in self.linear.coefficients.items() if key not in values}
        needed = [name for name in input_names(wanted.values()) if name not in self.data.values]
        if missing := [name for name in needed if name not in values]:
            raise ValueError(
                f"The point has no value for {listed(missing)}. Give one for each of "
                f"{listed(self.linear.coefficients)}, or for the variables that they come from."
            )
        shapes = {name: self.density.posterior[name].shape[2:] for name in needed}
        given = {x: as_numbers(values[x], repr(x)).reshape(shape) for x, shape in shapes.items()}
        found = evaluator(list(wanted.values()))({**self.data.values, **given})
        return {**values, **dict(zip(wanted, found, strict=True))}

    def find_map(self, weights: Array | None = None) -> Optimum:
        density = self.density
        found = find_optimum(density, weights, self.reader.probe.coefficients, self.coefficients)
        first = density.posterior.isel(chain=[0], draw=[0])
        values = {
            name: variable_draws(density.model, first, [name])[name][0, 0].copy(data=value)
            for name, value in found.variables.items()
            if name in first and np.isfinite(first[name]).all() and first[name].size == value.size
        }
        return found._replace(variables=values)

    def one_draw(self, vector: Array) -> Trace:
        posterior = one_draw(self.density, self.linear, self.reader.probe.coefficients, vector)
        # Without these data in the trace, PyMC redraws whatever has pm.Data in its prior.
        data = {
            name: ([f"{name}_dim_{axis}" for axis in range(value.ndim)], value.copy())
            for name, value in self.data.values.items()
            if name in self.data.dims
        }
        return {"posterior": posterior, "constant_data": xr.Dataset(data)}

    @cached_property
    def _translation(self) -> Terms | str | None:
        """The terms, or why there are none; None if the rows are the design columns."""
        try:
            return GraphRows(self).terms()
        except NotTranslatableError as reason:
            return str(reason)
        except Exception as error:
            # A graph may hold any operation, a user's own too, and the model can still score rows.
            return f"the predictor of {self.likelihood.name!r} has no translation ({error!r})"
