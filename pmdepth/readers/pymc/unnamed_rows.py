"""Whether a model that holds its rows as constants, and not in `pm.Data`, uses them unchanged.

If it does, its design columns are what it was given, and new rows can come in that form.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from pytensor.graph import Constant, graph_inputs
from pytensor.graph.traversal import toposort

from pmdepth.core.arrays import Array, dense
from pmdepth.model.designs import Design
from pmdepth.readers.pymc.graphs import Node
from pmdepth.readers.pymc.linear import InputRoles
from pmdepth.readers.pymc.matrix import DesignReader
from pmdepth.readers.pymc.operations import PRODUCTS, REARRANGING, operation, valued_inputs

#: The training rows on which the design is compared with the constants.
N_COMPARED = 256


def transforms_rows(
    predictor: Node, roles: InputRoles, reader: DesignReader, design: Design
) -> bool:
    """Whether some design column is neither a column of a constant nor that of a group's effect."""
    constants = [
        x for x in graph_inputs([predictor]) if isinstance(x, Constant) and roles.is_data(x)
    ]
    if _multiplies_a_function_of(constants, predictor):
        return True
    which = np.flatnonzero(np.isfinite(design.offset[:, 0]))
    which = which[:: len(which) // N_COMPARED + 1]
    made = dense(design.matrix[which])[:, int(reader.constant) :].astype(np.float32)
    given = [
        x[which].astype(np.float32) for c in constants for x in _by_row(c.data, roles.row_shape)
    ]
    if len(given) == 1 and given[0].shape == made.shape:
        return not np.array_equal(given[0], made)
    columns = np.hstack([np.empty((len(which), 0), np.float32), *given])
    whole = {column.tobytes() for column in columns.T + 0}
    parts = reader.probe.coefficients.slices.values()
    alone = {part.start for part in parts if part.stop - part.start == 1}
    for column, source in zip(made.T + 0, reader.columns, strict=True):
        if column.tobytes() in whole:
            continue
        # An indexed coefficient has 1, or a covariate, on the rows of its group and 0 on others.
        own = column != 0
        of_a_group = (column[own] == 1).all() or (columns[own] == column[own, None]).all(0).any()
        if source.coefficient in alone or not of_a_group:
            return True
    return False


def _multiplies_a_function_of(constants: list[Node], predictor: Node) -> bool:
    """Whether a coefficient multiplies a function such as ``abs(x)``, even one that equals x."""
    random = {x for x in graph_inputs([predictor]) if not isinstance(x, Constant)}
    plain, changed = set(constants), set[Node]()
    for node in (each for step in toposort([predictor]) for each in step.outputs):
        inputs = valued_inputs(node)
        if not random.isdisjoint(inputs):
            random.add(node)
            if operation(node) in PRODUCTS and not changed.isdisjoint(inputs):
                return True
        elif not changed.isdisjoint(inputs):
            changed.add(node)
        elif not plain.isdisjoint(inputs):
            (plain if operation(node) in REARRANGING | {"Cast", "Join"} else changed).add(node)
    return False


def _by_row(data: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """Yield a constant as (rows, columns), in each way that its axes fit the rows' shape."""
    data, n_rows = dense(data) if isinstance(data, np.ndarray) else data.toarray(), math.prod(shape)
    if data.shape[: len(shape)] == shape:
        yield data.reshape(n_rows, -1)
        return
    for axis, length in enumerate(shape):
        if length in data.shape:
            table = np.moveaxis(data, data.shape.index(length), 0).reshape(length, -1)
            yield table[np.indices(shape)[axis].ravel()]
