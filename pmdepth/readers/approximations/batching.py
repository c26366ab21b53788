"""Turn a graph of one point into a graph of many, which NumPy evaluates without a Python loop."""

from collections.abc import Mapping
from typing import Any

import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import FunctionGraph, node_rewriter, rewrite_graph, vectorize_graph
from pytensor.graph.rewriting.basic import EquilibriumGraphRewriter
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Join, Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from pmdepth.readers.pymc.graphs import (
    Node,
    computed_nodes,
    constant_value,
    operation,
    rebuilt,
    rewritten,
)


def vectorised(outputs: list[Node], replaced: Mapping[Node, Node]) -> list[Node]:
    """Return simplified graphs of other inputs, which may have a further first axis."""
    with pytensor.config.change_flags(cxx="", on_opt_error="raise"):
        graph = FunctionGraph(outputs=vectorize_graph(outputs, dict(replaced)), clone=True)
        # Without ShapeOpt, the rewrites of PyTensor 2 can undo one another for minutes.
        rewrite_graph(graph, include=("ShapeOpt", "canonicalize", "stabilize", "specialize"))
        graph = FunctionGraph(outputs=graph.outputs, clone=True)
        EquilibriumGraphRewriter([_without_loop], max_use_ratio=100).rewrite(graph)
    return rewritten(graph.outputs, _with_known_shape)


def _with_known_shape(node: Node, *inputs: Node) -> Node | None:
    """Infer a result's shape anew. A rewrite can forget an axis of length 1, which broadcasts."""
    plain = isinstance(node.owner.op, Elemwise) and len(node.owner.outputs) == 1
    return node.owner.op(*inputs) if plain else None


def count_loops(outputs: list[Node]) -> int:
    """Count the results that are still worked out one point at a time, as a Cholesky factor is."""
    return sum(
        isinstance(x.owner.op, Blockwise) and operation(x) != "Dot" and x.type.shape[0] != 1
        for x in computed_nodes(outputs)
    )


@node_rewriter([Blockwise])
def _without_loop(_: FunctionGraph, step: Any) -> list[Node] | None:
    """Apply a composite operation, a join or a split to the whole batch.

    PyTensor would loop over the points. Mixtures, and the transforms of simplexes and of ordered or
    zero-sum vectors, are made of these.
    """
    core, inputs, batch = step.op.core_op, list(step.inputs), step.op.batch_ndim(step)
    axis = getattr(core, "axis", None)
    if isinstance(core, Join | Split) and axis is None:  # In PyTensor 2 the axis is an input.
        axis = constant_value(inputs.pop(0 if isinstance(core, Join) else 1))
    if isinstance(core, OpFromGraph):
        copies = {x: x.type() for x in core.inner_inputs}
        batched = dict(zip(copies.values(), inputs, strict=True))
        for inner in toposort(core.inner_outputs):
            made = rebuilt(inner, [copies.get(x, x) for x in inner.inputs])
            copies.update(zip(inner.outputs, made, strict=True))
        results = vectorize_graph([copies.get(x, x) for x in core.inner_outputs], batched)
    elif isinstance(core, Join) and axis is not None:
        lengths = pt.broadcast_shape(*(x[(..., *[slice(0)] * (x.ndim - batch))] for x in inputs))
        parts = [pt.broadcast_to(x, (*lengths[:batch], *tuple(x.shape)[batch:])) for x in inputs]
        results = [pt.concatenate(parts, _behind(axis, batch))]
    elif isinstance(core, Split) and axis is not None and all(inputs[1].broadcastable[:batch]):
        sizes = inputs[1][(0,) * batch]
        results = pt.split(inputs[0], sizes, n_splits=core.len_splits, axis=_behind(axis, batch))
    else:
        return None
    return [pt.atleast_Nd(x, n=old.ndim) for x, old in zip(results, step.outputs, strict=True)]


def _behind(axis: float, batch: int) -> int:
    """Return the number of an axis once ``batch`` further axes stand in front."""
    return int(axis) + batch * (axis >= 0)
