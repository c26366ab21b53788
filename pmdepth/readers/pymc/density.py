"""A model's log density on its training data."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import Constant, ancestors, graph_inputs, rewrite_graph
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.rewriting.basic import EquilibriumGraphRewriter
from pytensor.graph.traversal import toposort
from pytensor.tensor.rewriting.math import local_div_switch_sink, local_mul_switch_sink

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.readers.pymc.graphs import (
    GraphCopier,
    Node,
    batch_evaluator,
    is_imputed,
    operation,
    rewritten,
)
from pmdepth.readers.pymc.source import joined_chains, variable_draws


class NoDensityError(ValueError):
    """The density cannot be evaluated or maximised, for the reason given."""


@dataclass(frozen=True, eq=False)
class Density:
    """The joint density of a model, with its data as they were in training.

    Missing responses are integrated out, and so are the ``unsampled`` variables, such as those
    added to make forecasts, unless something else depends on them. The ``lost`` data have
    changed since sampling, and the trace has no copy of them.
    """

    model: pm.Model
    data: Mapping[str, Any]
    posterior: xr.Dataset
    #: False if the model's data no longer have the shape of its response, so there is no MAP.
    rows_fit_response: bool = True
    unsampled: frozenset[str] = frozenset()
    lost: frozenset[str] = frozenset()

    @cached_property
    def graphs(self) -> GraphCopier:
        return GraphCopier(self.model)

    @cached_property
    def variables(self) -> list[Node]:
        """The free variables that the density is a function of."""
        model = self.model
        sampled = [x for x in model.free_RVs if not (is_imputed(x) or x.name in self.unsampled)]
        used = set(ancestors(sampled + model.observed_RVs + model.potentials))
        return [x for x in model.free_RVs if x in used]

    def log_density(self, jacobian: bool) -> Node:
        """Return the log density as a function of the unconstrained variables.

        It is in double precision, even if the model is not, since rounding would hide its slope.
        """
        terms = [*self.variables, *self.model.observed_RVs, *self.model.potentials]
        graph = self.graphs.copy([self.model.logp(terms, jacobian=jacobian)])[0]
        return rewrite_pregrad(in_double_precision(graph))

    def draws(self) -> dict[str, Array]:
        """Return the draws of the free variables, chains joined and laid out as in the model."""
        names = [x.name for x in self.variables]
        if missing := [name for name in names if name not in self.posterior]:
            raise NoDensityError(f"the trace has no draws of {listed(missing)}")
        return joined_chains(variable_draws(self.model, self.posterior, names))

    def unconstrained(self, draws: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """Transform draws, by default the trace's, as samplers do: ``s`` becomes ``s_log__``."""
        draws = self.draws() if draws is None else draws
        transforms = [self.model.rvs_to_transforms[x] for x in self.variables]
        forward = [
            x if transform is None else transform.forward(x, *x.owner.inputs)
            for x, transform in zip(self.variables, transforms, strict=True)
        ]
        values = batch_evaluator(self.graphs.copy(forward), draws)({**self.data, **draws})
        keys = [self.model.rvs_to_values[x].name for x in self.variables]
        return dict(zip(keys, values, strict=True))

    def constrained(self, points: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        """Return free variables or Deterministics at points such as `unconstrained` gives."""
        graphs = self.graphs.copy(self.model.replace_rvs_by_values([self.model[x] for x in names]))
        values = batch_evaluator(graphs, points)({**self.data, **points})
        return dict(zip(names, values, strict=True))


def in_double_precision(output: Node) -> Node:
    """Rebuild a graph with doubles wherever it has singles. Its inputs keep their names."""
    doubles: dict[Node, Node] = {}
    for x in graph_inputs([output]):
        if getattr(x, "dtype", None) == "float32":
            kind = x.type.clone(dtype="float64")
            constant = isinstance(x, Constant)
            doubles[x] = kind.make_constant(x.data.astype(float)) if constant else kind(name=x.name)
    for step in toposort([output]):
        op, inputs = step.op, [doubles.get(x, x) for x in step.inputs]
        single = any(getattr(x, "dtype", None) == "float32" for x in step.outputs)
        if not single and inputs == step.inputs:
            continue
        if isinstance(op, HasInnerGraph):  # A loop fixes the types of its inputs.
            pairs = zip(inputs, step.inputs, strict=True)
            inputs = [old if new is old else new.astype(old.dtype) for new, old in pairs]
        elif single and operation(step.outputs[0]) == "Cast":
            doubles[step.outputs[0]] = inputs[0].astype("float64")
            continue
        elif getattr(op, "dtype", None) == "float32":  # Such as a sum, which names its result's.
            op = copy(op)
            op.dtype = "float64"
        doubles.update(zip(step.outputs, op.make_node(*inputs).outputs, strict=True))
    return doubles.get(output, output)


def gradients(log_density: Node, variables: list[Node]) -> list[Node]:
    """Differentiate, and keep the unused branch of a switch out of the result, as compiling would.

    Otherwise a probability that rounds to 1, or a row with an exposure of 0, gives 0/0.
    """
    slopes = pt.grad(log_density, variables, disconnected_inputs="ignore")
    rules = [local_div_switch_sink, local_mul_switch_sink]
    sinks = EquilibriumGraphRewriter(rules, max_use_ratio=100)

    def zero_over_zero(node: Node, above: Node, *below: Node) -> Node | None:
        if operation(node) != "TrueDiv":
            return None
        return pt.switch(pt.eq(above, 0), 0, above / below[0]).astype(node.dtype)

    return rewritten(rewrite_graph(slopes, include=(), custom_rewrite=sinks), zero_over_zero)
