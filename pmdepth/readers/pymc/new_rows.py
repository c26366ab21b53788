"""Read new rows of a PyMC model: by terms, by the model's own graph, or as design columns."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph import Constant, graph_inputs

from pmdepth.core.arrays import Array, dense
from pmdepth.messages import listed
from pmdepth.model.designs import Design
from pmdepth.model.expressions import NotTranslatableError
from pmdepth.model.fixed import as_passed, differs, may_be_whole, refusal
from pmdepth.model.labels import labels_of
from pmdepth.model.table import ON_DESIGN, RowTable, given_names, is_lazy
from pmdepth.model.terms import Terms
from pmdepth.readers.model_data import PYTENSOR_LOCK, Cloudpickled
from pmdepth.readers.pymc.designs import GraphDesigns
from pmdepth.readers.pymc.fixed import FixedColumn, fixed_columns, fixed_names
from pmdepth.readers.pymc.graphs import (
    PRODUCTS,
    REARRANGING,
    SHAPE_ERRORS,
    Node,
    computed_nodes,
    dependents,
    evaluator,
    free_inputs,
    input_names,
    operation,
    value_of,
    valued_inputs,
)
from pmdepth.readers.pymc.translation.translate import translate


@dataclass(frozen=True, eq=False)
class GraphRows(Cloudpickled):
    """The `RowReader` of a PyMC model, which puts new values in place of its `pm.Data`."""

    model: GraphDesigns

    @cached_property
    def arrays(self) -> tuple[str, ...]:
        """The names of the `pm.Data` in the predictor that are not single numbers."""
        model = self.model
        return tuple(x for x in input_names([model.linear.predictor]) if x in model.roles.data)

    @cached_property
    def by_row(self) -> tuple[str, ...]:
        """Those of the arrays that have a value for each training row."""
        lengths, values = set(self.model.roles.row_shape), self.model.data.values
        return tuple(x for x in self.arrays if lengths & set(values[x].shape))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The arrays that new rows must give: those by row, or else series that the model lags."""
        if self.by_row or not self.arrays or self.model.frozen.depends_on_place:
            return self.by_row
        return self.arrays

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The `names`, and the labels of the columns of those that are matrices."""
        columns = (str(x) for name in self.names for x in self.model.data.columns(name))
        return (*self.names, *columns)

    @cached_property
    def _frozen_model(self) -> GraphDesigns:
        model, (predictor, mean) = self.model, self.model.frozen.outputs
        probe = replace(model.reader.probe, evaluate=evaluator([predictor]))
        likelihood = model.likelihood._replace(mean=mean)
        return replace(model, likelihood=likelihood, reader=replace(model.reader, probe=probe))

    @cached_property
    def fixed(self) -> tuple[str, ...]:
        """The other data that a prediction depends on."""
        return fixed_names(self.model.graph, self.names)

    @cached_property
    def _fixed_columns(self) -> list[FixedColumn]:
        return list(fixed_columns(self.model.graph, self.names))

    def without_unchanged(self, X: Any) -> Any:
        whole = (x for x in self.fixed if may_be_whole(X, x))
        plain = (x for x in whole if not is_lazy(X[x]) and labels_of(X[x]) is None)
        same = [x for x in plain if np.array_equal(X[x], self.model.data.values[x])]
        return {name: x for name, x in X.items() if name not in same} if same else X

    def replaces_fixed(self, X: Any) -> bool:
        return any(self._is_whole(X, x) for x in self.fixed)

    def _is_whole(self, X: Any, name: str) -> bool:
        """Whether an entry for fixed data is the whole `pm.Data`, and not a column of the rows.

        One as long as the rows is whole if the data had that length, or if each row is its group.
        """
        old = self.model.data.values[name]
        if not may_be_whole(X, name) or is_lazy(X[name]) or np.ndim(X[name]) != old.ndim:
            return False
        rows = [X[x] for x in self.names if x in X and np.ndim(X[x])]
        if isinstance(X, RowTable) or not rows:  # It is a partition, or a single record.
            return bool(rows or old.ndim)
        if old.ndim != 1 or len(X[name]) == len(old) or all(len(x) != len(X[name]) for x in rows):
            return True
        return any(not is_lazy(x) and np.array_equal(x, np.arange(len(x))) for x in rows)

    def terms(self) -> Terms | None:
        """Translate the predictor into terms; None if the rows are the design columns."""
        if not self.names and _transforms_rows(self.model):
            raise NotTranslatableError("it transforms rows that are constants and not pm.Data")
        return translate(self.model, self.by_row) if self.names else None

    def design(self, X: Any) -> Design:
        """Return the design of a dict of `pm.Data`, or of a table with their columns."""
        new, model = self.model.data.by_name(X, self.names), self.model
        if missing := [x for x in self.names if x not in new]:
            raise ValueError(f"New rows need {listed(missing)} too: the predictor uses it.")
        columns = [x for x in self.fixed if x in new and not self._is_whole(X, x)]
        new = {name: x for name, x in new.items() if name not in columns}
        if fixed := set(new) & set(input_names(model.linear.coefficients.values())):
            raise ValueError(f"The coefficients depend on {listed(fixed)}, so it cannot change.")
        with PYTENSOR_LOCK:
            values, index = model.data.updated(new)
            self._require_no_ignored_value(X, new, values)
            self._require_independent_rows(values)
            self._require_known_groups(values)
            try:
                value_of(model.linear.predictor, model.frozen.others | values)
            except SHAPE_ERRORS as error:
                shapes = ", ".join(f"{name!r} {values[name].shape}" for name in new)
                raise ValueError(
                    f"The model cannot use data of these shapes: {shapes}. All need the same rows, "
                    f"the columns of training, and known groups. ({str(error).splitlines()[0]})"
                ) from error
            shape = self._frozen_model.mean(model.frozen.others | values)[0].shape
            shape = shape[:-1] if model.family.several_outputs else shape
            design = self._frozen_model.read(values, shape, index)
        if isinstance(X, pd.DataFrame) and len(design) % len(X):
            raise ValueError(
                f"The model makes {len(design):,} predictions from these {len(X):,} rows, so they "
                f"cannot be paired. To have them as they come, pass a dict of {listed(self.names)}."
            )
        return design

    def _require_no_ignored_value(
        self, X: Any, new: Mapping[str, Any], values: Mapping[str, Any]
    ) -> None:
        """Refuse new data that the predictor lacks, and a column of changed fixed data."""
        old, used = self.model.data.values, input_names([self.model.linear.predictor])
        unused = (x for x in self.fixed if x in new and x not in used)
        changed = [x for x in unused if not np.array_equal(values[x], old[x])]
        given = given_names(X).keys() - new.keys() if isinstance(X, Mapping | pd.DataFrame) else ()
        for name in set(given) & {*self.fixed, *(x.column for x in self._fixed_columns)}:
            passed = as_passed(X[given_names(X)[name]])
            held = [x.of_rows(values) for x in self._fixed_columns if x.column == name]
            fitting = all(1 in (np.size(x), len(passed)) or len(x) == len(passed) for x in held)
            if not held or not fitting or any(differs(passed, x).any() for x in held):
                changed += [name] * (name not in self.inputs)
        if changed:
            raise ValueError(refusal(changed))

    def _require_independent_rows(self, values: Mapping[str, Any]) -> None:
        frozen, old = self.model.frozen, self.model.data.values
        mixing = sorted(frozen.batch_dependent)
        if changed := [x for x in mixing if not np.array_equal(values[x], old[x])]:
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
        data, nodes = self.model.data, computed_nodes([self.model.linear.predictor])
        indexed = (x for x in nodes if operation(x).startswith("AdvancedSubtensor"))
        for index in (each for x in indexed for each in x.owner.inputs[1:]):
            names = set(input_names([index]))
            if names and names <= set(data.dims) and "int" in getattr(index, "dtype", ""):
                codes = value_of(index, values)
                if codes.min() < 0 <= value_of(index, data.values).min():
                    raise ValueError(
                        f"{listed(names)} holds {codes.min()} at row {codes.argmin()}, which is "
                        "no group of the model. Drop the rows of unseen groups."
                    )


#: The training rows on which the design is compared with the constants.
N_COMPARED = 256


def _transforms_rows(model: GraphDesigns) -> bool:
    """Whether a model whose rows are constants computes design columns from them.

    If it does not, each design column is a column of a constant or marks a group, and new rows can
    be given as design columns.
    """
    predictor, roles, reader = model.linear.predictor, model.roles, model.reader
    inputs, design = graph_inputs([predictor]), model.training_design
    constants = [x for x in inputs if isinstance(x, Constant) and roles.is_data(x)]
    if _multiplies_a_function_of(constants, predictor):
        return True
    which = np.flatnonzero(np.isfinite(design.offset[:, 0]))
    which = which[:: len(which) // N_COMPARED + 1]
    made = dense(design.matrix[which])[:, int(reader.constant) :].astype(np.float32)
    tables = (x for constant in constants for x in _by_row(constant.data, roles.row_shape))
    given = [x[which].astype(np.float32) for x in tables]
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
    random = dependents([predictor], free_inputs([predictor]))
    known = dependents([predictor], constants) - random
    functions = (x for x in known if operation(x) not in REARRANGING | {"", "Cast", "Join"})
    changed = dependents([predictor], functions) - random
    products = (x for x in random if operation(x) in PRODUCTS)
    return any(not changed.isdisjoint(valued_inputs(x)) for x in products)


def _by_row(data: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """Yield a constant as (rows, columns), in each way that its axes fit the rows' shape."""
    data, n_rows = dense(data), math.prod(shape)
    if data.shape[: len(shape)] == shape:
        yield data.reshape(n_rows, -1)
        return
    for axis, length in enumerate(shape):
        if length in data.shape:
            table = np.moveaxis(data, data.shape.index(length), 0).reshape(length, -1)
            yield table[np.indices(shape)[axis].ravel()]
