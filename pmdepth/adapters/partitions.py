"""Cutting Dask collections, and what goes with their rows, into the same partitions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.adapters.frames import is_lazy, upright
from pmdepth.adapters.tasks import Delayed, as_task, compute
from pmdepth.core.rows import Array


def split_table(X: Any, names: Sequence[str]) -> tuple[list[Delayed], Array]:
    """Return the partitions of a table that are not empty, and where each starts."""
    if hasattr(X, "columns"):
        pieces = X.to_delayed()
        sizes = np.array(compute(list(map(as_task(len), pieces))))
        return [x for x, size in zip(pieces, sizes, strict=True) if size], _starts(sizes)
    if X.ndim != 2:
        raise ValueError(f"X must be a table of rows and columns; got shape {X.shape}.")
    labelled = upright(X, len(names), names) if isinstance(X, xr.DataArray) else None
    array = _as_array(X if labelled is None else labelled)
    starts = _starts(array.chunks[0])
    pieces = aligned(array, starts, "X")
    if labelled is None:
        return pieces, starts
    rows, columns = map(labelled.get_index, labelled.dims)
    task = as_task(pd.DataFrame)
    ends = pairwise(starts)
    return [task(x, rows[a:b], columns) for x, (a, b) in zip(pieces, ends, strict=True)], starts


def split_mapping(X: Mapping[str, Any]) -> tuple[list[Delayed], Array]:
    """Cut arrays by name at the same rows. Those of another length go whole to each partition."""
    starts = _starts(_as_array(next(x for x in X.values() if is_lazy(x))).chunks[0])
    count = len(starts) - 1
    cut = [
        aligned(x, starts, repr(name))
        if is_lazy(x) or np.shape(x)[:1] == (starts[-1],)
        else [x] * count
        for name, x in X.items()
    ]
    task = as_task(partial(_by_name, list(X)))
    return [task(*values) for values in zip(*cut, strict=True)], starts


def aligned(values: Any, starts: Array, what: str) -> list[Delayed]:
    """Cut values, lazy or not, at the given rows. A table keeps the names of its columns."""
    array = _as_array(values)
    if array.shape[:1] != (starts[-1],):
        raise ValueError(f"{what} has shape {array.shape}, but there are {starts[-1]:,} rows.")
    whole = (tuple(np.diff(starts).tolist()), *[-1] * (array.ndim - 1))
    pieces = array.rechunk(whole).to_delayed().ravel().tolist()
    if not hasattr(values, "columns"):
        return pieces
    return list(map(as_task(partial(pd.DataFrame, columns=values.columns)), pieces))


def _by_name(names: list[str], *values: Any) -> dict[str, Any]:
    return dict(zip(names, values, strict=True))


def _as_array(values: Any) -> Any:
    import dask.array as da

    if hasattr(values, "to_dask_array"):
        return values.to_dask_array(lengths=True)
    if not is_lazy(values):
        return da.from_array(np.array(values), chunks=-1)
    array = values.data if isinstance(values, xr.DataArray) else values
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _starts(sizes: Any) -> Array:
    return np.unique(np.cumsum([0, *sizes]))
