"""The predicates of any predictor, whose values are computed when they are needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.predicates import Predicates


@dataclass(frozen=True, eq=False)
class ComputedPredicates(Predicates):
    """Predicates that are given by a function of the rows' positions and of the parameters.

    The function is by far the greatest cost, so its last result for many points is kept. A pass
    over the rows then evaluates the draws once, however many questions it asks of them.
    """

    #: From the positions of some rows in one table, and from (points, parameters), this gives the
    #: (rows, predicates of each, points) values.
    compute: Callable[[Array, Array], Array]
    #: Each predicate's row in that table, and which of that row's predicates it is.
    rows: Array
    places: Array
    offset: Array
    per_row: int = 1
    #: Nothing, or the points and the values of the last evaluation at many points.
    kept: list[tuple[Array, Array]] = field(default_factory=list)

    @classmethod
    def of(cls, compute: Callable[[Array, Array], Array], rows: Array, offset: Array) -> Self:
        """Return all the predicates of some rows, given their (rows, predicates) offsets."""
        per_row = offset.shape[1]
        places = np.tile(np.arange(per_row), len(rows))
        return cls(compute, rows.repeat(per_row), places, offset.ravel(), per_row)

    def varying_part(self, points: Array) -> Array:
        for known, values in self.kept:
            if known is points:
                return values
        if not len(self) or not len(points):
            return np.empty((len(self), len(points)))
        distinct, back = np.unique(self.rows, return_inverse=True)
        values = self.compute(distinct, points)
        cells = back * values.shape[1] + self.places
        values = values.reshape(-1, len(points))
        values = values if np.array_equal(cells, np.arange(len(values))) else values[cells]
        if all(len(points) >= len(known) for known, _ in self.kept):
            self.kept[:] = [(points, values)]
        return values

    def take(self, which: Array | slice) -> Self:
        kept = [(points, values[which]) for points, values in self.kept]
        parts = self.rows[which], self.places[which], self.offset[which]
        return type(self)(self.compute, *parts, 1, kept)

    @classmethod
    def joined(cls, parts: Sequence[Self], keep_sparse: bool) -> Self:
        """Concatenate predicates whose rows are in one table."""
        if len(parts) == 1:
            return parts[0]
        each = zip(*((x.rows, x.places, x.offset) for x in parts), strict=True)
        rows, places, offset = map(np.concatenate, each)
        return cls(parts[0].compute, rows, places, offset, parts[0].per_row)
