"""The model's own posterior density at many draws, and its prior where that is Gaussian."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph import FunctionGraph, ancestors
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.scalar.math import Softplus
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.basic import MvNormalRV, NormalRV

from pmdepth.core.arrays import Array, chunks
from pmdepth.core.blocks import Report, silent
from pmdepth.messages import listed
from pmdepth.readers.pymc.density import Density
from pmdepth.readers.pymc.graphs import (
    Node,
    batch_evaluator,
    evaluator,
    input_names,
    whole_model,
)
from pmdepth.readers.pymc.training import lost_data, training_data
from pmdepth.readers.traces import Trace


def density_of(model: pm.Model, trace: Trace) -> Density:
    """Return the density of any model on all its data, whether or not it is linear."""
    model = whole_model(model)
    data = training_data(model, trace)
    lost = lost_data(model, trace, data)
    return Density(model, data.values, trace["posterior"], n_rows=0, lost=lost)


def require_all_data(density: Density) -> None:
    """Refuse a likelihood that is scaled up from some of the rows, or whose data are gone."""
    if density.lost:
        raise ValueError(
            f"{listed(sorted(density.lost))} has changed since the fit, and the weights need the "
            "training data. Put them back with pm.set_data."
        )
    for x in density.model.observed_RVs:
        if not isinstance(x.owner.op, MinibatchRandomVariable):
            continue
        totals = {axis: n for axis, n in enumerate(x.owner.inputs[1:]) if hasattr(n, "dtype")}
        wanted = density.graphs.copy([density.model.rvs_to_values[x], *totals.values()])
        response, *sizes = evaluator(wanted)(density.data)
        for axis, size in zip(totals, sizes, strict=True):
            if response.shape[axis] != size:
                raise ValueError(
                    f"{x.name!r} has total_size {int(size):,} but the model holds "
                    f"{response.shape[axis]:,} of its rows, and the weights need all the data. "
                    "Pass as model= the same model built on every row."
                )


def log_densities(density: Density, draws: Mapping[str, Array], report: Report = silent) -> Array:
    """Return the log density, Jacobian included, at each of the unconstrained draws.

    The graph runs on as many draws at a time as keep its largest array of bounded size.
    """
    # With no compiler, constants are folded by NumPy and not each built as C.
    with pytensor.config.change_flags(cxx=""):
        graph = _for_numpy(density.log_density(jacobian=True))
        evaluate = _evaluator(graph, draws, density.data)
        first = {name: values[0] for name, values in draws.items()}
        result = np.empty(len(next(iter(draws.values()))))
        parts = list(chunks(len(result), _largest_array(graph, draws, {**density.data, **first})))
        for done, part in enumerate(parts, 1):
            result[part] = evaluate({name: values[part] for name, values in draws.items()})
            report(done, len(parts))
    return result


def gaussian_prior(
    density: Density, draws: Mapping[str, Array]
) -> list[tuple[str, Array, Array]] | None:
    """Return the prior for `GaussianApproximation.kl`; None unless it is a fixed Gaussian."""
    model, blocks = density.model, []
    # A potential may be part of the prior.
    if model.potentials:
        return None
    for x in density.variables:
        op = x.owner.op
        if not isinstance(op, NormalRV | MvNormalRV) or model.rvs_to_transforms[x] is not None:
            return None
        parameters = list(op.dist_params(x.owner))
        if set(ancestors(parameters)) & set(model.basic_RVs):
            return None
        mean, spread = evaluator(density.graphs.copy(parameters))(density.data)
        shape = draws[x.name].shape[1:]
        if isinstance(op, NormalRV):
            width, factors = 1, np.broadcast_to(spread, shape)
        else:
            width = shape[-1]
            factors = np.broadcast_to(np.linalg.cholesky(spread), (*shape, width))
        means = np.broadcast_to(mean, shape).reshape(-1, width)
        blocks.append((x.name, means, factors.reshape(-1, width, width).astype(float)))
    return blocks


def _evaluator(
    graph: Node, draws: Mapping[str, Array], data: Mapping[str, Any]
) -> Callable[[Mapping[str, Array]], Array]:
    """Return the graph as a function of several draws.

    PyTensor cannot vectorise every graph, that of a zero-sum prior among them, so the vectorised
    one is used only if it agrees with a loop on the first few draws.
    """
    single = evaluator([graph])

    def looped(some: Mapping[str, Array]) -> Array:
        points = (dict(zip(some, each, strict=True)) for each in zip(*some.values(), strict=True))
        return np.array([single({**data, **point})[0] for point in points])

    few = {name: values[:3] for name, values in draws.items()}
    with suppress(ValueError, TypeError, IndexError, NotImplementedError):
        batched = batch_evaluator([graph], draws)
        if np.allclose(batched({**data, **few})[0], looped(few), equal_nan=True):
            return lambda some: batched({**data, **some})[0]
    return looped


def _for_numpy(graph: Node) -> Node:
    """Rewrite softplus, which PyTensor would otherwise interpret one entry at a time."""
    whole = FunctionGraph(outputs=[graph], clone=True)
    in2out(_spell_out_softplus).rewrite(whole)
    return whole.outputs[0]


@node_rewriter([Elemwise])
def _spell_out_softplus(_: FunctionGraph, step: Node) -> list[Node] | None:
    if not isinstance(step.op.scalar_op, Softplus):
        return None
    x = step.inputs[0].astype(step.outputs[0].dtype)
    return [pt.maximum(x, 0) + pt.log1p(pt.exp(-pt.abs(x)))]


def _largest_array(graph: Node, draws: Mapping[str, Array], values: Mapping[str, Array]) -> int:
    """Return the size of the largest array that the graph works out anew for each draw."""
    steps = [
        x
        for x in ancestors([graph])
        if isinstance(x.type, pt.TensorType) and x.ndim and set(input_names([x])) & set(draws)
    ]
    return int(max(evaluator([x.size for x in steps])(values), default=1)) if steps else 1
