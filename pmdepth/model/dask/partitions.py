"""Cutting Dask collections, and what goes with their rows, into the same partitions."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report, silent
from pmdepth.model.checks import unmasked
from pmdepth.model.frames import as_table, has_row_labels, is_lazy
from pmdepth.model.labels import is_default, labels_of, match, require_one_order

T = TypeVar("T")
Delayed: TypeAlias = Any


def as_task(function: Callable[..., Any]) -> Callable[..., Delayed]:
    """Make tasks of a function, which is sent once however many of them there are."""
    import dask

    sent = dask.delayed([function], traverse=False)
    return lambda *arguments: dask.delayed(_call)(sent, *arguments)


def _call(sent: list[Callable[..., T]], *arguments: Any) -> T:
    return sent[0](*arguments)


def compute(tasks: list[Delayed]) -> list[Any]:
    """Run tasks and fetch their results."""
    import dask

    return list(dask.compute(*tasks))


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


class Partitions(NamedTuple):
    """Rows in pieces, none of them empty.

    Attributes
    ----------
    pieces
    starts
        The position of each piece's first row, and then the number of rows.
    source
        What holds the labels of the rows; None if they have none.
    """

    pieces: list[Delayed]
    starts: Array
    source: Any


def split_table(X: Any) -> Partitions:
    """Return the partitions of a table."""
    source = X if has_row_labels(X) else None
    if hasattr(X, "columns"):
        pieces = X.to_delayed()
        sizes = np.array(compute(list(map(as_task(len), pieces))))
        kept = [x for x, size in zip(pieces, sizes, strict=True) if size]
        return Partitions(kept, _starts(sizes), source)
    if X.ndim != 2:
        raise ValueError(f"X must be a table of rows and columns; got shape {X.shape}.")
    array = _as_array(X)
    starts = _starts(array.chunks[0])
    pieces = _cut(array, starts, "X", None)
    if isinstance(X, xr.DataArray):
        rows, columns = map(X.get_index, X.dims)
        task, ends = as_task(pd.DataFrame), pairwise(starts)
        pieces = [task(x, rows[a:b], columns) for x, (a, b) in zip(pieces, ends, strict=True)]
    return Partitions(pieces, starts, source)


def split_mapping(X: Mapping[str, Any]) -> Partitions:
    """Cut arrays by name at the same rows. Those of another length go whole to each partition."""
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
    task = as_task(partial(_by_name, list(X)))
    return Partitions([task(*x) for x in zip(*cut.values(), strict=True)], starts, source)


def aligned(values: Any, starts: Array, source: Any, what: str) -> list[Delayed]:
    """Cut values, lazy or not, into an array for each partition, in the order of its rows."""
    return _cut(_as_array(values), starts, what, _order(values, source, what, "the rows of X"))


def _cut(array: Any, starts: Array, what: str, order: Array | None) -> list[Delayed]:
    if array.shape[:1] != (starts[-1],):
        raise ValueError(f"{what} has shape {array.shape}, but there are {starts[-1]:,} rows.")
    whole = (tuple(np.diff(starts).tolist()), *[-1] * (array.ndim - 1))
    array = array if order is None else array[order]
    return list(array.rechunk(whole).to_delayed().ravel())


def _order(values: Any, source: Any, what: str, of: str) -> Array | None:
    """Match the labels of two sets of rows. They stay on the workers if they agree there."""
    if source is None or not has_row_labels(values):
        return None
    if labels_of(values) is None and labels_of(source) is None:
        ours, theirs = _indexes(values), _indexes(source)
        equal = as_task(pd.Index.equals)
        if len(ours) == len(theirs) and all(compute(list(map(equal, ours, theirs)))):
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


def _by_name(names: list[str], *values: Any) -> dict[str, Any]:
    return dict(zip(names, values, strict=True))


def _as_array(values: Any) -> Any:
    import dask.array as da

    if hasattr(values, "to_dask_array"):
        return values.to_dask_array(lengths=True)
    if not is_lazy(values):
        return da.from_array(np.array(unmasked(as_table(values))), chunks=-1)
    array = values.data if isinstance(values, xr.DataArray) else values
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _starts(sizes: Any) -> Array:
    return np.unique(np.cumsum([0, *sizes]))
