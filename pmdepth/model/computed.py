"""A predictor that is not linear: a computation that the live fit runs for its values."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from threading import Lock
from typing import Any, Self

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array, chunks
from pmdepth.messages import counted, listed
from pmdepth.model.designs import Design
from pmdepth.model.formulas import NO_OFFSET
from pmdepth.model.predictor import Predictor
from pmdepth.model.rows import NO_ROW_SCORED, RowOptions, RowsToScore
from pmdepth.model.table import copied_columns, is_lazy

#: The most parameters. The search solves a dense least-squares problem in all of them.
MAX_PARAMETERS = 3_000

#: The values that are computed at once: few enough that the steps between them stay in the cache.
COMPUTED_CELLS = 2**16

#: A table keeps its values under all the draws if they are no more than this.
KEPT_VALUES = 2**23

#: Rows that depend on each other are computed together, so their values under all the draws are
#: always kept. They may be no more than this, which is 512 MiB.
MAX_JOINT_VALUES = 2**26

#: A table keeps the values at so many sets of points: the draws, and each half of them.
KEPT_SETS = 3

#: Fewer points than this are trials of the search, whose values are not asked for again.
FEWEST_KEPT_POINTS = 16

#: How far rounding may move a row's value when it comes with other rows, relative to the largest.
OTHER_ROWS_TIE = 1e-9

#: A predictor beyond this gives a probability of 0 or 1, or a mean of 0, under any link.
SATURATED_PREDICTOR = 1e3

#: Neither PyTensor's functions nor a user's are sure to be safe in two threads at once.
_LOCK = Lock()


class ComputedRows(dict[str, Any]):
    """The `Design.table` of such a predictor: its inputs that have a value for each row.

    ``given`` has all the inputs, in the form that the computation takes.
    """

    def __init__(self, columns: Mapping[str, Any], given: Any, size: int) -> None:
        super().__init__(columns)
        self.given, self.size = given, size
        #: Sets of points, each with its (rows, outputs, points) values. The latest is last.
        self.kept: list[tuple[Array, Array]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self), self.given, self.size)


@dataclass(frozen=True, eq=False)
class ComputedPredictor(Predictor):
    """Evaluates a computation on some of a table's rows, and at many points, in bounded memory."""

    #: The number of values of a row.
    width: int
    #: Whether a row's value is the same whichever rows come with it.
    by_row: bool
    #: A draw, at which rows are checked as they are read.
    example: Array

    @abstractmethod
    def compute(self, given: Any, vectors: Array) -> Array:
        """Return the (points, rows, outputs) values on the inputs ``given``."""

    @abstractmethod
    def of_rows(self, given: Any, positions: Array) -> Any:
        """Return the inputs of some of the rows."""

    @abstractmethod
    def read_inputs(self, X: Any, options: RowOptions) -> tuple[Any, pd.Index | None, Any]:
        """Return new rows as inputs, their labels if any, and a mask of those to leave blank."""

    @abstractmethod
    def columns_of(self, given: Any, size: int) -> dict[str, Any]:
        """Return those of the inputs that have a value for each row, by name."""

    @property
    def n_outputs(self) -> int:
        return self.width

    def read(self, X: Any, options: RowOptions) -> RowsToScore:
        # Rows that depend on each other cannot be scored a partition at a time.
        return super().read(X if self.by_row else _in_memory(X), options)

    def read_sample(self, X: Any, options: RowOptions) -> Design:
        return super().read_sample(_in_memory(X), options)

    def whole_design(self, X: Any, options: RowOptions, offset: Any) -> Design:
        design = self.design(X, options, offset)
        table = design.table
        assert isinstance(table, ComputedRows)
        table.update(copied_columns(X, design.index, without=table))
        return design

    def block_rows(self, design: Design, n_draws: int) -> int:
        return super().block_rows(design, n_draws) if self.by_row else len(design)

    def design(self, X: Any, options: RowOptions, offset: Any) -> Design:
        if offset is not None:
            raise ValueError(NO_OFFSET)
        if options.coerce and not self.by_row:
            raise ValueError(
                'This model\'s rows depend on each other, so errors="coerce" cannot leave one '
                "blank. Mend the rows, and leave errors= out."
            )
        return self.design_of_inputs(*self.read_inputs(X, options), options)

    def design_of_inputs(
        self, given: Any, index: pd.Index | None, blank: Array | bool, options: RowOptions
    ) -> Design:
        """Return the design of some inputs. A row without a value is refused, or left blank."""
        vector = self.example if options.vector is None else options.vector
        with _LOCK:
            (values,) = self.compute(given, vector[None])
        size = len(values)
        index = index if index is not None and len(index) == size else pd.RangeIndex(size)
        blank = blank | ~np.isfinite(values).all(axis=1)
        if blank.any() and not options.coerce:
            raise ValueError(
                f"The predictor is NaN or infinite on {counted(int(blank.sum()))}, such as "
                f"{listed(index[blank][:3])}, as with a missing input or a negative number under "
                'a power. Mend or drop such rows, or pass errors="coerce" to leave them blank.'
            )
        table = ComputedRows(self.columns_of(given, size), given, size)
        return Design.of_inputs(table, index, self.n_outputs, blank)

    def values(self, design: Design, vectors: Array) -> Array:
        table, positions = design.table, design.positions
        assert isinstance(table, ComputedRows) and positions is not None
        with _LOCK:
            return self._values(table, positions, vectors).swapaxes(1, 2)

    def tested_on(self, given: Any) -> Self:
        """Set ``by_row``, by whether rows keep their values when others are left out or added."""
        (whole,) = self.compute(given, self.example[None])
        order = np.random.default_rng(0).permutation(len(whole))[: len(whole) // 2 + 1]
        slack = OTHER_ROWS_TIE * np.abs(whole[np.isfinite(whole)]).max(initial=0)

        def keeps_values(some: Array) -> bool:
            (found,) = self.compute(self.of_rows(given, some), self.example[None])
            same_shape = found.shape == whole[some].shape
            return same_shape and np.allclose(found, whole[some], 0, slack, equal_nan=True)

        try:
            by_row = all(map(keeps_values, (order, order[:1], order[:2].repeat(3))))
        except Exception:  # The computation may fail in any way on a number of rows it never had.
            by_row = False
        return replace(self, by_row=by_row)

    def sample_of(
        self, given: Any, index: pd.Index | None, draws: Array, coerce: bool = False
    ) -> Design:
        """Return the design of a fit's rows. Refuse draws that leave a row without a value.

        Of many rows only some are tried at all the draws. The first pass refuses any others.
        """
        options = RowOptions(errors="coerce" if coerce else "raise")
        whole = design = self.design_of_inputs(given, index, False, options).without_blanks()
        if not len(design):
            raise ValueError(NO_ROW_SCORED)
        if not self.by_row and len(design) * self.n_outputs * len(draws) > MAX_JOINT_VALUES:
            raise ValueError(
                f"The predictor's {len(design):,} rows depend on each other, so their values under "
                f"all {len(draws):,} draws are held at once, and the limit is "
                f"{MAX_JOINT_VALUES:,}. Thin the draws: idata.sel(draw=slice(None, None, 4))."
            )
        if self.by_row and len(design) * self.n_outputs * len(draws) > KEPT_VALUES:
            design = design.take(slice(None, None, len(design) // 64 + 1))
        values = self.values(design, draws)
        if not (finite := np.isfinite(values).all(axis=2)).all():
            rows = design.index[~finite.all(axis=1)]
            raise ValueError(
                f"The predictor is NaN or infinite under {(~finite.all(axis=0)).sum():,} of the "
                f"{len(draws):,} draws, on rows such as {listed(rows[:3])}. Depth needs a value "
                "under every draw: mend the model, or drop those rows or draws."
            )
        if np.ptp(draws, axis=0).any() and design is whole and (values == values[:, :1]).all():
            raise ValueError(
                "The predictor has the same values under every draw, so it depends on no "
                "parameter. Name or write one that does."
            )
        return whole

    def _values(self, table: ComputedRows, positions: Array, vectors: Array) -> Array:
        """Return (rows, outputs, points) values, from those that are kept where possible."""
        for at, (points, values) in enumerate(table.kept):
            if points.__array_interface__ == vectors.__array_interface__:
                table.kept.append(table.kept.pop(at))
                return values[positions]
        cells, many = table.size * self.n_outputs * len(vectors), len(vectors) >= FEWEST_KEPT_POINTS
        if self.by_row and not (many and cells <= KEPT_VALUES and 8 * len(positions) > table.size):
            whole = np.array_equal(positions, np.arange(table.size))
            given = table.given if whole else self.of_rows(table.given, positions)
            return self._at_points(given, len(positions), vectors)
        values = self._at_points(table.given, table.size, vectors)
        if many:
            # Larger sets are dearer to compute again, so the smallest gives way.
            table.kept[:] = sorted(table.kept, key=lambda x: len(x[0]))[1 - KEPT_SETS :]
            table.kept.append((vectors, values))
        return values[positions]

    def _at_points(self, given: Any, size: int, vectors: Array) -> Array:
        values = np.empty((size, self.n_outputs, len(vectors)))
        for part in chunks(len(vectors), 1, max(COMPUTED_CELLS // (size * self.n_outputs + 1), 8)):
            values[..., part] = np.moveaxis(self.compute(given, vectors[part]), 0, 2)
        return values


def _in_memory(X: Any) -> Any:
    """Fetch rows that Dask holds."""
    if isinstance(X, Mapping):
        return {name: _in_memory(x) for name, x in X.items()}
    return X.compute() if is_lazy(X) else X


def require_few_parameters(size: int) -> None:
    """Refuse a predictor that is not linear, and has too many parameters for the search."""
    if size > MAX_PARAMETERS:
        raise ValueError(
            f"The predictor is not linear and uses {size:,} parameters. The limit for such a model "
            f"is {MAX_PARAMETERS:,}. pmd.median_from_votes fits a small rule to any posterior's "
            "predictions."
        )
