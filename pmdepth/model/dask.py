"""Rows that Dask holds, which are read and counted on the user's scheduler.

Each pass over the rows reads every partition again, with the same functions as rows in memory. The
state that one pass hands to the next stays on the workers, and Dask rebuilds it if one is lost.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, compress, pairwise
from operator import attrgetter, itemgetter, methodcaller
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array, chunks
from pmdepth.core.blocks import FAN_IN, B, Blocks, Merge, Report, Scan, silent
from pmdepth.model.checks import unmasked
from pmdepth.model.designs import Design
from pmdepth.model.labels import is_default, labels_of, match, require_one_order
from pmdepth.model.table import NO_ROWS, Frame, RowTable, as_table, has_row_labels, is_lazy

T = TypeVar("T")
Delayed: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class LazyDesign:
    """A design in Dask partitions, none of them empty.

    It shares the methods of `Design` that pass over rows, but has no `matrix`, `offset` or `blank`.
    """

    #: A task for each partition, which gives its `Design`.
    parts: Sequence[Delayed]
    #: The position of each partition's first row, and then the number of rows.
    starts: Array
    #: The table that has the labels of the rows; None if they have none.
    source: Any = None
    #: If blank rows were left out: the design that has them, and which of its parts remain.
    whole: LazyDesign | None = None
    kept: Sequence[int] = ()

    def __len__(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def index(self) -> pd.Index:
        """The labels of all the rows, fetched for results that have an entry a row."""
        first, *rest = compute_each(attrgetter("index"), self.parts)
        return first.append(rest)

    def take(self, which: Array) -> Design:
        """Fetch a few rows by position."""
        pieces, order = self._pick(self.parts, Design.take, which)
        return Design.joined(pieces).take(order)

    def select(self, which: Array) -> LazyDesign:
        """Select rows by their positions, in rising order, and leave them on the workers."""
        ends, task = np.searchsorted(which, self.starts), as_task(Design.take)
        each = zip(self.parts, self.starts, pairwise(ends), strict=False)
        parts = [task(part, which[a:b] - start) for part, start, (a, b) in each if a < b]
        return LazyDesign(parts, np.unique(ends))

    def without_blanks(self) -> LazyDesign:
        parts = list(map(as_task(Design.without_blanks), self.parts))
        sizes = compute_each(len, parts)
        kept = np.flatnonzero(sizes).tolist()
        return LazyDesign([parts[at] for at in kept], _starts(sizes), self.source, self, kept)

    def changed(self, function: Callable[[Design], Design]) -> LazyDesign:
        return replace(self, parts=list(map(as_task(function), self.parts)))

    def blocks(self, to_rows: Callable[[Design], B], size: int, report: Report) -> Blocks[B]:
        return _LazyBlocks(self.parts, to_rows, size, report)

    def rowwise(self, function: Callable[[Any], Array], like: Array) -> Any:
        """Return a Dask array of the function's result for each row, of the type of ``like``."""
        import dask.array as da

        each = zip(map(as_task(function), self.parts), np.diff(self.starts).tolist(), strict=True)
        arrays = [da.from_delayed(x, (size, *like.shape[1:]), like.dtype) for x, size in each]
        return da.concatenate(arrays)

    def in_blocks(self, function: Callable[[Design], T]) -> list[T]:
        return list(chain(*compute_each(methodcaller("in_blocks", function), self.parts)))

    def read_per_row(self, read: Callable[[Any, pd.Index], Array], values: Any, what: str) -> Any:
        """Apply `Design.read_per_row` to each partition, and leave the results on the workers."""
        pieces = _aligned(values, (self.whole or self).starts, self.source, what)
        pieces = [pieces[at] for at in self.kept] if self.whole else pieces
        task = as_task(partial(_read_per_row, read, what))
        return _LazyValues(list(map(task, self.parts, pieces)), self)

    def map(self, function: Callable[[Design, Array], T], outcomes: Any) -> list[T]:
        return compute_each(function, self.parts, outcomes.parts)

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
class _LazyValues:
    """An array with an entry for each row of a lazy design, in the same partitions."""

    parts: Sequence[Delayed]
    design: LazyDesign

    def __getitem__(self, which: Array) -> Array:
        pieces, order = self.design._pick(self.parts, partial(np.take, axis=0), which)
        return np.concatenate(pieces)[order]


@dataclass(frozen=True)
class _LazyBlocks(Blocks[B]):
    """The `Blocks` of a lazy design. Each partition is cut into blocks of ``size`` rows."""

    parts: Sequence[Delayed]
    to_rows: Callable[[Design], B]
    size: int
    report: Report

    def scan(
        self, function: Scan[B, T], state: Any, merge: Merge[T] | None = None
    ) -> tuple[Any, list[T]]:
        task = as_task(partial(_scan_partition, function, merge, self.to_rows, self.size))
        done = persist(list(map(task, self.parts, state or [None] * len(self.parts))), self.report)
        results = list(map(as_task(itemgetter(1)), done))
        while merge is not None and len(results) > 1:
            join = as_task(partial(_merge_lists, merge))
            results = [join(*results[group]) for group in chunks(len(results), 1, FAN_IN)]
        return list(map(as_task(itemgetter(0)), done)), list(chain(*compute(results)))


def in_partitions(read: Callable[..., Any], X: Any, offset: Any) -> LazyDesign:
    """Split rows that Dask holds. Each partition is read, in memory, by ``read(X, offset)``."""
    pieces, starts, source = _split_mapping(X) if isinstance(X, Mapping) else _split_table(X)
    if not starts[-1]:
        raise ValueError(NO_ROWS)
    shared = offset is None or isinstance(offset, str) or np.ndim(offset) == 0
    offsets = [offset] * len(pieces) if shared else _aligned(offset, starts, source, "offset")
    parts = list(map(as_task(partial(_read_partition, read)), pieces, offsets, starts.tolist()))
    return LazyDesign(parts, starts, source)


def _read_partition(read: Callable[..., Any], piece: Any, offset: Any, start: int) -> Design:
    """Read one partition. Rows with no labels of their own are numbered as in the whole."""
    if isinstance(piece, np.ndarray):
        frame = Frame.of(piece, piece.shape[1])
        piece = replace(frame, index=frame.index + start)
    design = read(piece, offset)
    if isinstance(piece, dict):
        return replace(design, index=pd.RangeIndex(len(design)) + start)
    return design


def _read_per_row(read: Callable[..., Array], what: str, design: Design, values: Any) -> Array:
    return design.read_per_row(read, values, what)


def _scan_partition(
    function: Scan[B, T],
    merge: Merge[T] | None,
    to_rows: Callable[[Design], B],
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


def as_task(function: Callable[..., Any]) -> Callable[..., Delayed]:
    """Return a function that makes a Dask task of each call. Dask sends ``function`` only once."""
    import dask

    sent = dask.delayed([function], traverse=False)
    return lambda *arguments: dask.delayed(_call)(sent, *arguments)


def _call(sent: list[Callable[..., T]], *arguments: Any) -> T:
    return sent[0](*arguments)


def compute(tasks: list[Delayed]) -> list[Any]:
    import dask

    return list(dask.compute(*tasks))


def compute_each(function: Callable[..., T], *arguments: Sequence[Delayed]) -> list[T]:
    """Apply a function to each partition on its worker, and fetch the results."""
    return compute(list(map(as_task(function), *arguments)))


def persist(tasks: list[Delayed], report: Report) -> list[Delayed]:
    """Run tasks and leave their results where they are, reporting each as it finishes."""
    import dask
    from dask.callbacks import Callback

    keys, finished = {task.key for task in tasks}, set()

    def note(key: Any, *_: Any) -> None:
        if key in keys:
            finished.add(key)
            report(len(finished), len(keys))

    with Callback(posttask=note):  # Only local schedulers call back.
        done = list(dask.persist(*tasks))
    distributed = sys.modules.get("distributed")
    if distributed and report is not silent and (futures := distributed.futures_of(done)):
        try:
            for future in distributed.as_completed(futures):
                note(future.key)
        except KeyboardInterrupt:
            futures[0].client.cancel(futures)
            raise
    return done


def _split_table(X: Any) -> tuple[list[Delayed], Array, Any]:
    """Return a table's partitions that have rows, with `LazyDesign.starts` and `source`."""
    source = X if has_row_labels(X) else None
    if hasattr(X, "columns"):
        pieces = X.to_delayed()
        sizes = compute_each(len, pieces)
        return list(compress(pieces, sizes)), _starts(sizes), source
    if X.ndim != 2:
        raise ValueError(f"X must be a table of rows and columns; got shape {X.shape}.")
    array = _as_array(X)
    starts = _starts(array.chunks[0])
    pieces = _cut(array, starts, "X", None)
    if isinstance(X, xr.DataArray):
        rows, columns = map(X.get_index, X.dims)
        task, ends = as_task(pd.DataFrame), pairwise(starts)
        pieces = [task(x, rows[a:b], columns) for x, (a, b) in zip(pieces, ends, strict=True)]
    return pieces, starts, source


def _split_mapping(X: Mapping[str, Any]) -> tuple[list[Delayed], Array, Any]:
    """Split a dict of arrays as `_split_table` does a table.

    An array whose length is not the number of rows goes whole to each partition.
    """
    starts = _starts(_as_array(next(x for x in X.values() if is_lazy(x))).chunks[0])
    rows = [name for name, x in X.items() if is_lazy(x) or np.shape(x)[:1] == (starts[-1],)]
    labelled = [name for name in rows if has_row_labels(X[name])]
    first, *others = labelled or rows[:1]
    source = X[first] if labelled else None
    orders = {name: _order(X[name], source, repr(name), repr(first)) for name in others}
    moved = [name for name, order in orders.items() if order is not None]
    require_one_order(first, moved, [name for name in rows if name not in labelled])

    cut = {name: [x] * (len(starts) - 1) for name, x in X.items()}
    for name in rows:
        x = X[name]
        cut[name] = _cut(_as_array(x), starts, repr(name), orders.get(name))
        if np.ndim(x) == 2 and (columns := getattr(x, "columns", labels_of(x, 1))) is not None:
            cut[name] = list(map(as_task(partial(pd.DataFrame, columns=columns)), cut[name]))
    task = as_task(partial(_by_name, list(X), X.keys() - set(rows)))
    return list(map(task, *cut.values())), starts, source


def _aligned(values: Any, starts: Array, source: Any, what: str) -> list[Delayed]:
    """Cut values, lazy or not, into an array for each partition, in the order of its rows."""
    return _cut(_as_array(values), starts, what, _order(values, source, what, "the rows of X"))


def _cut(array: Any, starts: Array, what: str, order: Array | None) -> list[Delayed]:
    """Reorder a Dask array's rows by ``order``, if any, and cut it at ``starts`` into tasks."""
    if array.shape[:1] != (starts[-1],):
        raise ValueError(f"{what} has shape {array.shape}, but there are {starts[-1]:,} rows.")
    whole = (tuple(np.diff(starts).tolist()), *[-1] * (array.ndim - 1))
    array = array if order is None else array[order]
    return list(array.rechunk(whole).to_delayed().ravel())


def _order(values: Any, source: Any, what: str, of: str) -> Array | None:
    """Return the order that lines ``values`` up with the rows of ``source``; None to keep it."""
    if source is None or not has_row_labels(values):
        return None
    if labels_of(values) is None and labels_of(source) is None:
        # Both are Dask frames. If their labels agree on the workers, none has to be fetched.
        ours, theirs = _indexes(values), _indexes(source)
        if len(ours) == len(theirs) and all(compute_each(pd.Index.equals, ours, theirs)):
            return None
    return match(_labels(values), _labels(source), what, of)


def _indexes(table: Any) -> list[Delayed]:
    return list(map(as_task(attrgetter("index")), table.to_delayed()))


def _labels(values: Any) -> pd.Index:
    """Fetch the rows' labels. Those that start from 0 in each partition only number the rows."""
    if (own := labels_of(values)) is not None:
        return own
    parts: Sequence[pd.Index] = compute(_indexes(values))
    if all(map(is_default, parts)):
        return pd.RangeIndex(sum(map(len, parts)))
    return parts[0].append(list(parts[1:]))


def _by_name(names: list[str], whole: set[str], *values: Any) -> RowTable:
    table = RowTable(zip(names, values, strict=True))
    table.whole = whole
    return table


def _as_array(values: Any) -> Any:
    import dask.array as da

    if hasattr(values, "to_dask_array"):
        return values.to_dask_array(lengths=True)
    if not is_lazy(values):
        return da.from_array(np.array(unmasked(as_table(values))), chunks=-1)
    array = values.data if isinstance(values, xr.DataArray) else values
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _starts(sizes: Any) -> Array:
    """Return the first row of each partition that has rows, and then the number of rows."""
    return np.unique(np.cumsum([0, *sizes]))
