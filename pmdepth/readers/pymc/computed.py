"""The predictor of a PyMC model that is not linear: the model's own graph, run at each point."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.checks import as_numbers, coerced
from pmdepth.model.computed import SATURATED_PREDICTOR, ComputedPredictor
from pmdepth.model.labels import align_together
from pmdepth.model.rows import RowOptions
from pmdepth.model.table import as_table, given_names
from pmdepth.readers.model_data import PYTENSOR_LOCK, Cloudpickled
from pmdepth.readers.pymc.graphs import (
    SHAPE_ERRORS,
    Evaluate,
    Node,
    batch_evaluator,
    computed_nodes,
    evaluator,
    input_names,
    length_name,
    operation,
    value_of,
)
from pmdepth.readers.pymc.source import TrainingData


@dataclass(frozen=True, eq=False)
class GraphPredictor(Cloudpickled, ComputedPredictor):
    """A graph of the free variables and the data. Its inputs are a dict of all those data."""

    graph: Node
    #: Whether the graph gives the mean, to which the link is still to be applied.
    gives_mean: bool
    data: TrainingData
    #: The axis of the rows in each input that has one. Some may be constants of the model.
    row_axes: Mapping[str, int]
    #: The other `pm.Data` that the parameters' priors depend on, which new rows cannot change.
    in_priors: frozenset[str]
    #: Why new rows cannot be scored, as a clause that follows "because"; None if they can.
    closed: str | None = None
    #: Where rows depend on each other: the graph with the rows' statistics left to vary.
    as_written: Node | None = None

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        arrays = [x for x in self._data_names if np.ndim(self.data.values[x])]
        return tuple([x for x in arrays if x in self.row_axes] or arrays)

    @property
    def untranslated(self) -> str | None:
        return self.closed or "its rows depend on each other, or each has several predictions"

    def compute(self, given: Any, vectors: Array) -> Array:
        values = self._evaluate(given | self.coefficients.split(vectors))[0].astype(
            float, copy=False
        )
        values = values.reshape(len(vectors), -1, self._columns)
        return self._linked(values) if self.gives_mean else self._finite(values)

    def of_rows(self, given: Any, positions: Array) -> Any:
        taken = {x: np.take(given[x], positions, axis) for x, axis in self.row_axes.items()}
        return given | taken | dict.fromkeys(self._lengths, len(positions))

    def columns_of(self, given: Any, size: int) -> dict[str, Any]:
        own = (x for x in self.data.dims if x in self.inputs or x in given.get("(given)", (x,)))
        return {x: given[x] for x in own if np.shape(given[x])[:1] == (size,)}

    def read_inputs(self, X: Any, options: RowOptions) -> tuple[Any, pd.Index | None, Any]:
        if self.closed is not None:
            raise ValueError(f"This model cannot score new rows, because {self.closed}.")
        new, blank = self._by_name(X), np.zeros(1, bool)
        if options.coerce:
            new, blank = self._with_missing_filled(new)
        given, index = self.data.updated(new)
        sizes = {x: np.shape(given[x])[self.row_axes.get(x, 0)] for x in self.inputs}
        if len({sizes[x] for x in self.inputs if x in self.row_axes}) > 1:
            raise ValueError(f"The inputs have different numbers of rows: {sizes}.")
        self._require_same_fixed_data(new, given)
        given = given | {"(given)": tuple(new)}
        with PYTENSOR_LOCK:
            given, blank = self._with_known_groups(given, blank, options.coerce)
            self._require_one_reading(given)
        return given, index, blank

    @cached_property
    def _data_names(self) -> list[str]:
        return [x for x in input_names([self.graph]) if x in self.data.dims]

    @cached_property
    def _lengths(self) -> list[str]:
        """The inputs that hold the length of a dimension of rows."""
        dims = (self.data.dims.get(x, ())[axis : axis + 1] for x, axis in self.row_axes.items())
        return [length_name(str(dim)) for each in dims for dim in each]

    @property
    def _columns(self) -> int:
        return self.width + (self.gives_mean and self.family.ordered)

    @cached_property
    def _evaluate(self) -> Evaluate:
        """A function that evaluates the graph at several points, which lie along a first axis."""
        names = list(self.coefficients.dims)
        if not any(isinstance(x.op, HasInnerGraph) for x in toposort([self.graph])):
            return batch_evaluator([self.graph], names)
        # A loop, such as a scan, is far too slow to interpret. It is compiled, for one point.
        one = evaluator([self.graph], mode=None)

        def each(values: Mapping[str, Any]) -> list[Array]:
            points = zip(*(values[name] for name in names), strict=True)
            found = (one({**values, **dict(zip(names, x, strict=True))})[0] for x in points)
            return [np.array([np.array(x) for x in found])]

        return each

    def _linked(self, means: Array) -> Array:
        """Return the predictor whose inverse link gives means, or probabilities of classes."""
        if self.family.ordered:
            means = (1 - means.cumsum(axis=2)[..., :-1]).clip(0, 1)
        with np.errstate(all="ignore"):
            if self.family.link == "logit":  # SciPy's takes as long as all the rest of a graph.
                odds = 1 - means
                return self._finite(np.log(np.divide(means, odds, out=odds), out=odds))
            return self._finite(self.family.link_function.forward(means))

    def _finite(self, values: Array) -> Array:
        """Replace the infinite predictor of a probability of 0 or 1, or of a mean of 0."""
        if not (self.family.classifies or self.family.link_function.multiplicative):
            return values
        most = SATURATED_PREDICTOR if self.family.classifies else np.inf
        return values.clip(-SATURATED_PREDICTOR, most)

    def _by_name(self, X: Any) -> dict[str, Any]:
        """Split new rows among the `pm.Data`, and give each the number of axes that it had."""
        old = self.data.values
        if isinstance(X, pd.Series) and set(self.inputs) <= set(X.index):
            X = X.to_dict()
        new = self.data.by_name(X, self.inputs)
        unnamed = isinstance(X, pd.DataFrame) and any(
            x is X and old[y].ndim < 2 for y, x in new.items()
        )
        if missing := [x for x in self.inputs if x not in new or unnamed]:
            raise ValueError(
                f"X has no column {listed(missing)}; it has {listed(given_names(X))}. The model "
                f"needs {listed(self.inputs)}."
            )
        size = max(len(new[x]) if np.ndim(new[x]) == old[x].ndim else 1 for x in self.inputs)
        for name, values in new.items():
            if name in self.inputs and np.ndim(values) == old[name].ndim - 1:
                single = old[name].shape[1:] == (1,) and np.ndim(values)
                shape = (-1, 1) if single else (size, *np.shape(values))
                new[name] = np.reshape(values, shape) if single else np.broadcast_to(values, shape)
            elif not old[name].ndim and np.ndim(values):
                if len(distinct := np.unique(values)) != 1:
                    raise ValueError(
                        f"{name!r} is one number for all rows; got {listed(distinct)}."
                    )
                new[name] = distinct[0]
        fixed = {*self._data_names, *self.in_priors} - set(self.inputs)
        if isinstance(X, pd.DataFrame) and (bad := [x for x in fixed & set(new) if old[x].ndim]):
            raise ValueError(
                f"{listed(bad)} has no value for each row, so it cannot be a column. Drop it, or "
                "pass a dict that has the whole array."
            )
        # Data that the predictor does not use, such as a response, may have missing values.
        spare = [x for x in new if x not in {*self.inputs, *fixed} and np.any(pd.isna(new[x]))]
        return {name: x for name, x in new.items() if name not in spare}

    def _with_missing_filled(self, new: dict[str, Any]) -> tuple[dict[str, Any], Array]:
        """Put the first training row in place of each row with a missing value, and mark those."""
        columns, index = align_together({name: as_table(new[name]) for name in self.inputs})
        blank, filled = np.zeros(1, bool), {}
        for name in columns:
            given = self.data.in_model_order(name, columns[name])
            cells = np.asarray(given)
            values = as_numbers(coerced(cells.ravel()), repr(name)).reshape(cells.shape).copy()
            missing = ~np.isfinite(values.reshape(len(values), -1)).all(axis=1)
            values[missing], blank = self.data.values[name][0], blank | missing
            filled[name] = (
                pd.Series(values, index) if values.ndim == 1 and index is not None else values
            )
        return new | filled, blank

    def _require_same_fixed_data(self, new: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        old = self.data.values
        if changed := [
            x for x in self.in_priors & set(new) if not np.array_equal(given[x], old[x])
        ]:
            raise ValueError(
                f"The priors of the parameters depend on {listed(changed)}, so it cannot change."
            )
        others = (x for x in self._data_names if x not in self.inputs)
        if changed := [x for x in others if given[x].shape != old[x].shape]:
            raise ValueError(
                f"{listed(changed)} has no value for each row, so it must keep its shape."
            )

    def _with_known_groups(
        self, given: dict[str, Any], blank: Array, coerce: bool
    ) -> tuple[dict[str, Any], Array]:
        """Refuse a code that indexes no group, or with ``coerce`` mark and replace its row."""
        for index, count in self._indexes:
            codes = value_of(index, given)
            if (unseen := (codes < 0) | (codes >= count)).any():
                if not coerce or codes.ndim != 1 or unseen.all():
                    raise ValueError(
                        f"{listed(input_names([index]))} holds {codes[unseen][0]}, and the model's "
                        f"groups are 0 to {count - 1}. A model that is not linear cannot score an "
                        "unseen group. Drop such rows."
                    )
                positions = np.where(unseen, unseen.argmin(), np.arange(len(codes)))
                given, blank = self.of_rows(given, positions), blank | unseen
        return given, blank

    @cached_property
    def _indexes(self) -> list[tuple[Node, int]]:
        """Each index that the rows give, with a number that its codes must stay below."""
        example = self.coefficients.split(self.example)
        values, found = {**self.data.values, **example}, []
        for node in computed_nodes([self.graph]):
            if not operation(node).startswith("AdvancedSubtensor"):
                continue
            array, *indexes = node.owner.inputs
            for index in (x for x in indexes if "int" in getattr(x, "dtype", "")):
                names, of_rows = set(input_names([index])), set(input_names([array]))
                if names and names <= set(self.inputs) and of_rows.isdisjoint(self.inputs):
                    codes, shape = value_of(index, values), value_of(array.shape, values)
                    if codes.min() >= 0:  # The indexed axis is taken to be the shortest that fits.
                        found.append((index, int(shape[shape > codes.max()].min())))
        return found

    def _require_one_reading(self, given: Mapping[str, Any]) -> None:
        """Refuse rows that the graph cannot use, or on which a statistic of the rows matters."""
        try:
            (values,) = self._evaluate({**given, **self.coefficients.split(self.example[None])})
        except SHAPE_ERRORS as error:
            shapes = ", ".join(f"{name!r} {given[name].shape}" for name in self.inputs)
            raise ValueError(
                f"The model cannot use data of these shapes: {shapes}. "
                f"({str(error).splitlines()[0]})"
            ) from error
        if self.as_written is not None:
            example = self.coefficients.split(self.example)
            if not np.allclose(value_of(self.as_written, {**given, **example}), values[0]):
                raise ValueError(
                    "The predictor uses a statistic of its rows, such as their largest or their "
                    "first value, and these rows change it. Compute it outside the model, and pass "
                    "it as a pm.Data of its own."
                )
