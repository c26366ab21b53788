"""What a PyMC model adds to its draws, whatever its predictor: trials, a MAP and a trace."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.checks import as_numbers
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.designs import Design
from pmdepth.readers.model_data import Cloudpickled, Optimum
from pmdepth.readers.pymc.density import Density
from pmdepth.readers.pymc.graphs import (
    Node,
    behind,
    constant_value,
    evaluator,
    input_names,
    operation,
    value_of,
)
from pmdepth.readers.pymc.likelihood import Likelihood
from pmdepth.readers.pymc.one_draw import one_draw
from pmdepth.readers.pymc.optimum import find_optimum
from pmdepth.readers.pymc.source import TrainingData, variable_draws
from pmdepth.readers.traces import Trace


@dataclass(frozen=True, eq=False)
class PymcModel(Cloudpickled):
    """The `SampledModel` of a PyMC model. That protocol describes the methods."""

    likelihood: Likelihood
    data: TrainingData
    density: Density
    row_shape: tuple[int, ...]
    #: The coefficients, and the graph of each: a free variable, or a function of several.
    names: Coefficients
    graphs: Mapping[str, Node]
    #: The `Design.table` of the training rows.
    training_table: Mapping[str, Any] | None
    is_linear: bool

    @property
    def coefficient_graphs(self) -> list[Node]:
        return [self.graphs[name] for name in self.names.dims]

    @property
    def labels_rows(self) -> bool:
        return any(self.density.model.coords.get(dim) is not None for dim in self.data.row_dims)

    def recode(self, y: Any, design: Design, has_trials: bool, what: str) -> Any:
        return y

    def is_centred(self, values: Mapping[str, Any]) -> bool:
        return False

    @property
    def trial_terms(self) -> tuple[str | float, ...]:
        likelihood = self.likelihood
        counts_classes = likelihood.families[0].definition.counts_classes
        if (trials := likelihood.auxiliary["n"] if counts_classes else likelihood.trials) is None:
            return ()
        terms: list[str | float] = []
        for node in trials.owner.inputs if operation(trials) == "Add" else [trials]:
            name = behind(node, ["Alloc", "Cast", "DimShuffle", "Second", "ViewOp"]).name
            if (term := name if name in self.data.values else constant_value(node)) is None:
                return ()
            terms.append(term)
        return tuple(terms)

    def trials(self, design: Design) -> Array | None:
        trials, columns = self.likelihood.trials, design.inputs()
        if trials is None or not set(names := input_names([trials])) <= set(self.data.values):
            return None
        counts = value_of(trials, self.data.values)
        if design.table is not self.training_table:
            new = {name: columns[name] for name in names if name in columns}
            if not new and counts.size > 1:
                return None
            counts = value_of(trials, self.data.updated(new)[0])
        elif len(self.row_shape) > 1 and self.likelihood.present is None:
            counts = np.broadcast_to(counts, self.row_shape)
        return counts.ravel().astype(float)

    def coefficients(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        wanted = {key: x for key, x in self.graphs.items() if key not in values}
        needed = [name for name in input_names(wanted.values()) if name not in self.data.values]
        if missing := [name for name in needed if name not in values]:
            raise ValueError(
                f"The point has no value for {listed(missing)}. Give one for each of "
                f"{listed(self.graphs)}, or for the variables that they come from."
            )
        shapes = {name: self.density.posterior[name].shape[2:] for name in needed}
        given = {x: as_numbers(values[x], repr(x)).reshape(shape) for x, shape in shapes.items()}
        found = evaluator(list(wanted.values()))({**self.data.values, **given})
        return {**values, **dict(zip(wanted, found, strict=True))}

    def find_map(self, weights: Array | None = None) -> Optimum:
        density, n_rows = self.density, None if self.is_linear else max(self.row_shape, default=1)
        found = find_optimum(density, weights, self.names, self.coefficients, n_rows)
        first = density.posterior.isel(chain=[0], draw=[0])
        values = {
            name: variable_draws(density.model, first, [name])[name][0, 0].copy(data=value)
            for name, value in found.variables.items()
            if name in first and np.isfinite(first[name]).all() and first[name].size == value.size
        }
        return found._replace(variables=values)

    def one_draw(self, vector: Array) -> Trace:
        posterior = one_draw(self.density, self.graphs, self.names, vector)
        # Without these data in the trace, PyMC redraws whatever has pm.Data in its prior.
        data = {
            name: ([f"{name}_dim_{axis}" for axis in range(value.ndim)], value.copy())
            for name, value in self.data.values.items()
            if name in self.data.dims
        }
        return {"posterior": posterior, "constant_data": xr.Dataset(data)}
