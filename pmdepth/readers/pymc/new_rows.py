"""New rows of a model that has no terms: read by its own graph, or else as design columns.

If it does, its design columns are what it was given, and new rows can come in that form.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph import Constant, graph_inputs
from pytensor.graph.traversal import toposort

from pmdepth.core.arrays import Array, dense
from pmdepth.messages import listed
from pmdepth.model.designs import Design
from pmdepth.model.scorer import ON_DESIGN
from pmdepth.model.table import given_names
from pmdepth.readers.model import PYTENSOR_LOCK, Cloudpickled
from pmdepth.readers.pymc.batch import SHAPE_ERRORS, Frozen
from pmdepth.readers.pymc.data import TrainingData
from pmdepth.readers.pymc.graphs import (
    PRODUCTS,
    REARRANGING,
    Node,
    computed_nodes,
    evaluator,
    input_names,
    operation,
    valued_inputs,
)
from pmdepth.readers.pymc.linear import InputRoles, LinearPredictor
from pmdepth.readers.pymc.matrix import DesignReader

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
    for node in computed_nodes([predictor]):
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


@dataclass(frozen=True, eq=False)
class GraphRows(Cloudpickled):
    """The `RowReader` of a PyMC model.

    Attributes
    ----------
    linear, data
    names
        The `pm.Data` that hold the rows.
    frozen
        Gives the graphs in which statistics of the rows keep their training values.
    read
        Gives the design from the values of all the data, and the labels of the rows.
    """

    linear: LinearPredictor
    data: TrainingData
    names: tuple[str, ...]
    frozen: Callable[[], Frozen]
    read: Callable[[Mapping[str, Any], pd.Index | None], Design]

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The names of the data that hold the rows, and of their labelled columns."""
        return (*self.names, *(str(x) for name in self.names for x in self.data.columns(name)))

    def design(self, X: Any) -> Design:
        """Return the design of a dict of `pm.Data`, or of a table with their columns."""
        new = self._by_name(X)
        if missing := [x for x in self.names if x not in new]:
            raise ValueError(f"New rows need {listed(missing)} too: the predictor uses it.")
        with PYTENSOR_LOCK:
            if fixed := set(new) & set(input_names(self.linear.coefficients.values())):
                raise ValueError(
                    f"The coefficients depend on {listed(fixed)}, so it cannot change."
                )
            values, index = self.data.updated(new)
            self._require_independent_rows(values)
            self._require_known_groups(values)
            try:
                evaluator([self.linear.predictor])(self.frozen().others | values)
            except SHAPE_ERRORS as error:
                shapes = ", ".join(f"{name!r} {values[name].shape}" for name in new)
                raise ValueError(
                    f"The model cannot use data of these shapes: {shapes}. All need the same rows, "
                    f"the columns of training, and known groups. ({str(error).splitlines()[0]})"
                ) from error
            design = self.read(values, index)
        if isinstance(X, pd.DataFrame) and len(design) % len(X):
            raise ValueError(
                f"The model makes {len(design):,} predictions from these {len(X):,} rows, so they "
                f"cannot be paired. To have them as they come, pass a dict of {listed(self.names)}."
            )
        return design

    def _by_name(self, X: Any) -> dict[str, Any]:
        """Split a table among `pm.Data`: a column for a vector, the labelled ones for a matrix."""
        given = given_names(X) if isinstance(X, Mapping | pd.DataFrame) else {}
        new = {name: X[given[name]] for name in self.data.dims if name in given}
        if not new and len(self.names) == 1 and not isinstance(X, Mapping):
            return {self.names[0]: X}
        if isinstance(X, pd.DataFrame):
            new |= {x: X for x in self.names if x not in new and self.data.fits(x, X)}
        return new

    def _require_independent_rows(self, values: Mapping[str, Any]) -> None:
        """Refuse new data if a row's predictor depends on the other rows, or on its place."""
        frozen = self.frozen()
        mixing = sorted(frozen.batch_dependent)
        if changed := [x for x in mixing if not np.array_equal(values[x], self.data.values[x])]:
            raise ValueError(
                f"A row's predictor depends on the other rows of {listed(changed)}, as with a "
                "running sum or a rank, so it cannot be worked out for new ones. Compute that term "
                f"outside the model and put it in pm.Data. {ON_DESIGN}"
            )
        if frozen.depends_on_place:
            raise ValueError(
                "The predictor holds its training rows as constants, or gives each an effect of "
                f"its own, so new data cannot replace them. Put them all in pm.Data. {ON_DESIGN}"
            )

    def _require_known_groups(self, values: Mapping[str, Any]) -> None:
        """Refuse a negative code, which NumPy would count from the last group."""
        for step in toposort([self.linear.predictor]):
            if not operation(step.outputs[0]).startswith("AdvancedSubtensor"):
                continue
            for index in step.inputs[1:]:
                names = set(input_names([index]))
                if names and names <= set(self.data.dims) and "int" in getattr(index, "dtype", ""):
                    codes = evaluator([index])(values)[0]
                    if codes.min() < 0 <= evaluator([index])(self.data.values)[0].min():
                        raise ValueError(
                            f"{listed(names)} holds {codes.min()} at row {codes.argmin()}, which "
                            "is no group of the model. Drop the rows of unseen groups."
                        )
