"""A model with its trace: what every step of reading it starts from."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pymc as pm
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.readers.pymc.data import TrainingData, training_data
from pmdepth.readers.pymc.graphs import GraphCopier, Node, batch_evaluator, evaluator, input_names
from pmdepth.readers.pymc.linear import InputRoles
from pmdepth.readers.pymc.variables import given_deterministics, variable_draws
from pmdepth.readers.traces import Trace


@dataclass(frozen=True, eq=False)
class Source:
    """A whole model, its trace, its training data and the copier of its graphs."""

    model: pm.Model
    trace: Trace
    data: TrainingData
    graphs: GraphCopier

    @classmethod
    def of(cls, model: pm.Model, trace: Trace) -> Source:
        """Recover the training data, and prepare to copy graphs."""
        data = training_data(model, trace)
        return cls(model, trace, data, GraphCopier(model, given_deterministics(model, trace)))

    def free_names(self, nodes: Iterable[Node]) -> list[str]:
        """Name the free variables that some copied graphs depend on."""
        return [name for name in input_names(nodes) if name not in self.data.values]

    def draws(self, nodes: Iterable[Node]) -> xr.Dataset:
        """Return the draws of the free variables that some copied graphs depend on."""
        return variable_draws(self.model, self.trace["posterior"], self.free_names(nodes))

    def values(self, nodes: Iterable[Node]) -> dict[str, Any]:
        """Return the data, and the first draw of the free variables in some copied graphs."""
        first = {str(name): x.values[0, 0] for name, x in self.draws(nodes).items()}
        return {**self.data.values, **first}

    def value(self, node: Node) -> Array:
        """Evaluate a copied graph at the first draw."""
        return evaluator([node])(self.values([node]))[0]

    def at_draws(self, nodes: list[Node]) -> list[Array]:
        """Evaluate copied graphs of the free variables at every draw, with the chains joined."""
        flat = {str(x): y.values.reshape(-1, *y.shape[2:]) for x, y in self.draws(nodes).items()}
        return batch_evaluator(nodes, flat)({**self.data.values, **flat})

    def roles(self, nodes: Iterable[Node], row_shape: tuple[int, ...]) -> InputRoles:
        """Say which inputs of some copied graphs are free variables, and which are data."""
        arrays = [name for name in self.data.dims if self.data.values[name].ndim]
        named = [x.name for x in self.model.deterministics]
        return InputRoles(self.free_names(nodes), named, arrays, row_shape)
