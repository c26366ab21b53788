"""Rows that Dask holds. They are read, checked and counted on the user's scheduler.

A partition is read anew in each pass and runs through the same functions as rows in memory. What a
pass leaves for the next stays on the workers, and Dask can rebuild it if one of them is lost.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from operator import attrgetter, itemgetter, methodcaller
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array, chunks, dense
from pmdepth.core.blocks import FAN_IN, Blocks, Merge, Report, Scan, stateless
from pmdepth.core.predicates import Predicates
from pmdepth.model.dask.partitions import (
    Delayed,
    aligned,
    as_task,
    compute,
    persist,
    split_mapping,
    split_table,
)
from pmdepth.model.designs import Design
from pmdepth.model.frames import Frame, is_lazy

T = TypeVar("T")
Reader: TypeAlias = Callable[[Any, Any], Any]


@dataclass(frozen=True, eq=False)
class LazyDesign:
    """A design in partitions, with the methods of `Design`.

    Attributes
    ----------
    parts
        Each gives a `Design`.
    starts
        The position of each one's first row, and then the number of rows.
    source
        What holds the user's labels of the rows; None if they have none.
    whole, kept
        If blank rows were left out, the design that has them, and which of its parts remain.
    """

    parts: Sequence[Delayed]
    starts: Array
    source: Any = None
    whole: LazyDesign | None = None
    kept: Sequence[int] = ()

    def __len__(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def index(self) -> pd.Index:
        """The labels of all the rows, fetched for results that have an entry a row."""
        first, *rest = compute([as_task(attrgetter("index"))(part) for part in self.parts])
        return first.append(rest)

    def take(self, which: Array) -> Design:
        """Fetch a few rows by position."""
        pieces, order = self._pick(self.parts, Design.take, which)
        matrix = np.concatenate([dense(piece.matrix) for piece in pieces])
        offset = np.concatenate([piece.offset for piece in pieces])
        index = pieces[0].index.append([piece.index for piece in pieces[1:]])
        tables = [piece.columns() for piece in pieces]
        table = {name: np.concatenate([x[name] for x in tables]) for name in tables[0]}
        return Design(matrix, offset, index).with_table(table).take(order)

    def select(self, which: Array) -> LazyDesign:
        """Select rows by their positions, in rising order, and leave them where they are."""
        ends, task = np.searchsorted(which, self.starts), as_task(Design.take)
        parts = [
            task(part, which[first:last] - start)
            for part, start, first, last in zip(
                self.parts, self.starts, ends, ends[1:], strict=False
            )
            if first < last
        ]
        return LazyDesign(parts, np.unique(ends))

    def without_blanks(self) -> LazyDesign:
        """Leave out the rows that cannot be scored, which takes one pass to count."""
        parts = list(map(as_task(Design.without_blanks), self.parts))
        sizes = compute(list(map(as_task(len), parts)))
        kept = np.flatnonzero(sizes).tolist()
        starts = np.unique(np.cumsum([0, *sizes]))
        return LazyDesign([parts[at] for at in kept], starts, self.source, self, kept)

    def changed(self, function: Callable[[Design], Design]) -> LazyDesign:
        """Apply a function that keeps the rows to each partition."""
        return replace(self, parts=list(map(as_task(function), self.parts)))

    def blocks(self, to_rows: Callable[[Design], Predicates], size: int, report: Report) -> Blocks:
        """Return the rows' predicates, in blocks of at most ``size`` rows."""
        return _LazyBlocks(self.parts, to_rows, size, report)

    def rowwise(self, function: Callable[[Design], Array], like: Array) -> Any:
        """Return a Dask array that has an entry for each row, of the type and shape of ``like``."""
        import dask.array as da

        task = as_task(methodcaller("rowwise", function))
        return da.concatenate(
            [
                da.from_delayed(task(part), (size, *like.shape[1:]), dtype=like.dtype)
                for part, size in zip(self.parts, np.diff(self.starts).tolist(), strict=True)
            ]
        )

    def in_blocks(self, function: Callable[[Design], T]) -> list[T]:
        """Compute the function's result for each block of each partition."""
        task = as_task(methodcaller("in_blocks", function))
        return list(chain(*compute([task(part) for part in self.parts])))

    def beside(self, read: Callable[[Any, pd.Index], Array], values: Any, what: str) -> Any:
        """Read what the user gave for each of these rows, partition by partition."""
        pieces = aligned(values, (self.whole or self).starts, self.source, what)
        pieces = [pieces[at] for at in self.kept] if self.whole else pieces
        task = as_task(partial(_read_beside, read, what))
        return _Beside([task(*pair) for pair in zip(self.parts, pieces, strict=True)], self)

    def map(self, function: Callable[[Design, Array], T], outcomes: Any) -> list[T]:
        """Return the function's result for each partition, with the partition's outcomes."""
        task = as_task(function)
        return compute([task(*pair) for pair in zip(self.parts, outcomes.parts, strict=True)])

    def _pick(
        self, parts: Sequence[Delayed], take: Callable[[Any, Array], T], which: Array
    ) -> tuple[list[T], Array]:
        """Fetch rows from each partition, with the permutation that restores their order."""
        which = np.asarray(which, dtype=int)
        homes, task = np.searchsorted(self.starts, which, side="right") - 1, as_task(take)
        wanted = np.unique(homes) if len(which) else [0]
        tasks = [task(parts[home], which[homes == home] - self.starts[home]) for home in wanted]
        return compute(tasks), np.argsort(np.argsort(homes, kind="stable"))


@dataclass(frozen=True, eq=False)
class _Beside:
    """An array with an entry for each row of a lazy design."""

    parts: Sequence[Delayed]
    design: LazyDesign

    def __getitem__(self, which: Array) -> Array:
        pieces, order = self.design._pick(self.parts, partial(np.take, axis=0), which)
        return np.concatenate(pieces)[order]


@dataclass(frozen=True)
class _LazyBlocks:
    parts: Sequence[Delayed]
    to_rows: Callable[[Design], Predicates]
    size: int
    report: Report

    def map(self, function: Callable[[Predicates], T], merge: Merge[T] | None = None) -> list[T]:
        return self.scan(partial(stateless, function), None, merge)[1]

    def scan(
        self, function: Scan[T], state: Any, merge: Merge[T] | None = None
    ) -> tuple[Any, list[T]]:
        task = as_task(partial(_scan_partition, function, merge, self.to_rows, self.size))
        pairs = zip(self.parts, state or [None] * len(self.parts), strict=True)
        done = persist([task(part, carried) for part, carried in pairs], self.report)
        results = list(map(as_task(itemgetter(1)), done))
        while merge is not None and len(results) > 1:
            join = as_task(partial(_merge_lists, merge))
            results = [join(*results[group]) for group in chunks(len(results), 1, FAN_IN)]
        return list(map(as_task(itemgetter(0)), done)), list(chain(*compute(results)))


def in_partitions(read: Reader, X: Any, offset: Any) -> Any:
    """Read rows at once, or if Dask holds them, plan to read each partition on its worker."""
    by_name = isinstance(X, Mapping) and any(map(is_lazy, X.values()))
    if not by_name and not is_lazy(X):
        return read(X, offset)
    pieces, starts, source = split_mapping(X) if by_name else split_table(X)
    if not starts[-1]:
        raise ValueError("X has no rows. Pass the rows to decide on; they need no labels.")
    shared = offset is None or isinstance(offset, str) or np.ndim(offset) == 0
    offsets = [offset] * len(pieces) if shared else aligned(offset, starts, source, "offset")
    task = as_task(partial(_read_partition, read))
    parts = [task(*each) for each in zip(pieces, offsets, starts.tolist(), strict=False)]
    return LazyDesign(parts, starts, source)


def _read_partition(read: Reader, piece: Any, offset: Any, start: int) -> Design:
    """Read one partition. Rows with no labels of their own are numbered as in the whole."""
    if isinstance(piece, np.ndarray):
        frame = Frame.of(piece, piece.shape[1])
        piece = replace(frame, index=frame.index + start)
    design = read(piece, offset)
    return (
        replace(design, index=pd.RangeIndex(len(design)) + start)
        if isinstance(piece, dict)
        else design
    )


def _read_beside(read: Callable[..., Array], what: str, design: Design, values: Any) -> Array:
    return design.beside(read, values, what)


def _scan_partition(
    function: Scan[T],
    merge: Merge[T] | None,
    to_rows: Callable[[Design], Predicates],
    size: int,
    design: Design,
    states: list[Any] | None,
) -> tuple[list[Any], list[T]]:
    done = [
        function(to_rows(design.take(part)), states and states[at])
        for at, part in enumerate(chunks(len(design), 1, size))
    ]
    results = [result for _, result in done]
    return [state for state, _ in done], results if merge is None else [merge(results)]


def _merge_lists(merge: Merge[T], *lists: list[T]) -> list[T]:
    return [merge(list(chain(*lists)))]
