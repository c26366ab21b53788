"""Removing a mask from a likelihood's mean, as in ``eta[~censored]``, to reach all the rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import ancestors, graph_inputs
from pytensor.graph.traversal import toposort

from pmdepth.core.arrays import Array
from pmdepth.readers.pymc.batch import SHAPE_ERRORS
from pmdepth.readers.pymc.graphs import Node, evaluator, input_names, operation, rebuilt
from pmdepth.readers.pymc.likelihood import Likelihood
from pmdepth.readers.pymc.source import Source


def unmasked(source: Source, likelihood: Likelihood) -> Likelihood:
    """Return the likelihood of all the rows, of which those behind the mask have a response.

    It is returned as it is unless one mask picks the rows of everything that goes into the mean.
    """
    steps = list(toposort([likelihood.mean]))
    indexed = [
        x.outputs[0] for x in steps if operation(x.outputs[0]).startswith("AdvancedSubtensor")
    ]
    if likelihood.present is not None or not indexed:
        return likelihood
    values = source.values([likelihood.mean])
    try:
        (masked,) = evaluator([likelihood.mean])(values)
        masks = {node: _mask(source, node, values, masked.shape[:1]) for node in indexed}
        present = next(
            (x for node, x in masks.items() if x is not None and _picks_rows(source, node)), None
        )
        if present is None:
            return likelihood
        done: dict[Node, Node] = {}
        for step in steps:
            inputs = [done.get(x, x) for x in step.inputs]
            if np.array_equal(np.asarray(masks.get(step.outputs[0])), present):
                done[step.outputs[0]] = inputs[0]
            elif any(x in done for x in step.inputs):
                done.update(zip(step.outputs, rebuilt(step, inputs), strict=True))
        mean = done[likelihood.mean]
        if np.allclose(evaluator([mean])(values)[0][present], masked):
            return likelihood._replace(mean=mean, present=present, dims=())
    except SHAPE_ERRORS:
        pass
    return likelihood


def _mask(
    source: Source, node: Node, values: Mapping[str, Any], count: tuple[int, ...]
) -> Array | None:
    """Return the rows that an index keeps, if it keeps ``count`` of them in their order."""
    array, *index = node.owner.inputs
    if source.free_names(index):
        return None
    (shape,) = evaluator([array.shape])(values)
    n_axes = array.ndim - node.ndim + 1
    if n_axes > 1 and not _is_boolean(node):
        return None
    rows = np.arange(np.prod(shape[:n_axes])).reshape(*shape[:n_axes], *[1] * (node.ndim - 1))
    numbered = pt.broadcast_to(pt.constant(rows), tuple(shape))
    (picked,) = evaluator(rebuilt(node.owner, [numbered, *index]))(values)
    if picked.shape != (*count, *shape[n_axes:]):
        return None
    kept = picked.reshape(len(picked), -1)[:, 0]
    in_order = (np.diff(kept) > 0).all() and (len(kept) < rows.size or _is_boolean(node))
    return np.isin(rows, kept).reshape(shape[:n_axes]) if in_order else None


def _is_boolean(node: Node) -> bool:
    """Whether an index is a Boolean array, which PyTensor may have turned into positions."""
    index = node.owner.inputs[1:]
    direct = any(getattr(x, "dtype", "") == "bool" for x in index)
    return direct or any(operation(x) == "Nonzero" for x in ancestors(index))


def _picks_rows(source: Source, node: Node) -> bool:
    """Whether an index picks among rows of data, and not among the effects of groups."""
    array = node.owner.inputs[0]
    constants = (np.size(getattr(x, "data", 0)) > 1 for x in graph_inputs([array]))
    has_data = any(constants) or any(x in source.data.dims for x in input_names([array]))
    return _is_boolean(node) or (has_data and not input_names(node.owner.inputs[1:]))
