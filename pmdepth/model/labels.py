"""Matching two labelled things: rows with a response, columns with coefficients, and so on.

Everything goes through `match`, which applies these rules in order.

1. If either side has no labels, as a plain array has none, they are paired by position.
2. If the labels are the same in another order, they are paired by label. A label's type does not
   count, so 2020, 2020.0 and "2020" are one label, and so are a date and its ISO text.
3. If one side has only the default labels 0, 1, 2, ..., they are paired by position.
4. Otherwise position would be a guess, and the input is refused.
"""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.messages import listed

#: An index, or any sequence of labels.
Labels: TypeAlias = Any

#: This key in ``attrs`` marks a frame made from a table without row labels, such as Polars'.
UNLABELLED = "pmdepth.unlabelled"

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d($|[T ]\d)")
#: The dimensions that ArviZ names, and numbers, when it is given a plain array.
_INVENTED = re.compile(r".+_dim_\d+")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def match(
    given: Labels,
    wanted: Labels,
    what: str,
    of: str = "the rows of X",
    *,
    extra: bool = False,
    strict: bool = False,
) -> Array | None:
    """Return the position in ``given`` of each wanted label, or None to pair them by position.

    Either side is None if it has no labels. Errors call the two sides ``what`` and ``of``. With
    ``extra``, ``given`` may have labels that are not wanted. With ``strict``, 0, 1, 2, ... are
    labels like any others. If the result is None, the caller must still compare the lengths.
    """
    if given is None or wanted is None:
        return None
    given, wanted = as_index(given), as_index(wanted)
    if given.equals(wanted) or (len(given) != len(wanted) and not extra):
        return None
    found = locate(given, wanted)
    if (found >= 0).all() and (extra or wanted.is_unique):
        return None if np.array_equal(found, np.arange(len(given))) else found
    if not strict and (is_default(given) or is_default(wanted)):
        return None
    ours, theirs = (wanted, given) if _alike(given, wanted) else (_keys(wanted), _keys(given))
    if ours.equals(theirs):
        return None
    if len(absent := wanted[~ours.isin(theirs)]):
        cause = f"it has no {listed(absent.unique(), 3)} among its labels {listed(given, 3)}"
    else:
        repeats = given[theirs.duplicated()].append(wanted[wanted.duplicated()]).unique()
        cause = f"the order differs and the label {listed(repeats, 1)} is repeated"
    raise ValueError(
        f"{what} is not labelled like {of}: {cause}. Give both the same distinct labels, or pass "
        "a plain array (.to_numpy()) to match by position."
    )


def match_columns(given: pd.Index, wanted: pd.Index, what: str, of: str) -> Array | None:
    """Apply `match` to a table's columns, of which some may be spare.

    Columns numbered from 0 or 1 are paired by position, unless all wanted labels are present.
    """
    if (is_counting(given) or is_counting(wanted)) and (locate(given, wanted) < 0).any():
        return None
    return match(given, wanted, what, of, extra=not is_default(wanted))


def align(
    values: Any,
    wanted: Labels,
    what: str,
    of: str = "the rows of X",
    *,
    axis: int = 0,
    **options: bool,
) -> Any:
    """Put one axis of a Series, DataFrame or DataArray in the wanted order, by `match`."""
    order = match(labels_of(values, axis), wanted, what, of, **options)
    if order is None:
        return values
    if isinstance(values, xr.DataArray):
        return values.isel({values.dims[axis]: order})
    return values.take(order, axis=axis)


def align_together(arrays: Mapping[Any, Any]) -> tuple[dict[Any, Any], pd.Index | None]:
    """Put arrays that describe the same rows in one order, and return the labels of those rows.

    The order is that of the first labelled array. Unlabelled arrays cannot follow a change of
    order, so they are refused beside labelled ones that disagree.
    """
    labels = {name: own for name, x in arrays.items() if (own := labels_of(x)) is not None}
    if not labels:
        return dict(arrays), None
    first, index = next(iter(labels.items()))
    aligned = {name: align(x, index, repr(name), repr(first)) for name, x in arrays.items()}
    moved = [name for name in labels if aligned[name] is not arrays[name]]
    bare = [name for name, x in arrays.items() if name not in labels and np.size(x) > 1]
    require_one_order(first, moved, bare)
    return aligned, index


def require_one_order(first: Any, moved: list[Any], bare: list[Any]) -> None:
    """Refuse unlabelled (``bare``) arrays if others were ``moved`` into the first one's order."""
    if moved and bare:
        raise ValueError(
            f"{listed(moved)} and {first!r} have their rows in different orders, and "
            f"{listed(bare)} has no labels to say which it follows. Put them all in one order."
        )


def without_labels(values: Any) -> Any:
    """Drop the labels of the rows, so that they are paired by position."""
    if isinstance(values, xr.DataArray):
        return values.values
    return values.reset_index(drop=True) if hasattr(values, "reset_index") else values


def labels_of(values: Any, axis: int = 0) -> pd.Index | None:
    """Return the labels along one axis, or None where there are only positions."""
    if isinstance(values, pd.Series | pd.DataFrame) and axis < values.ndim:
        return None if not axis and UNLABELLED in values.attrs else values.axes[axis]
    if isinstance(values, xr.DataArray) and axis < values.ndim:
        dim = values.dims[axis]
        index = values.indexes.get(dim)
        return None if index is None or is_invented(dim, index) else index
    return None


def is_invented(dim: Any, index: pd.Index) -> bool:
    """Whether ArviZ made up a dimension and its coordinates, which are then only positions."""
    return bool(_INVENTED.fullmatch(str(dim))) and is_default(index)


def locate(given: Labels, wanted: Labels) -> Array:
    """Return the position of each wanted label; -1 where it is absent or there more than once."""
    given, wanted = as_index(given), as_index(wanted)
    levels = list(wanted.names)
    if len(set(levels)) == given.nlevels > 1 and set(given.names) == set(levels) - {None}:
        given = given.reorder_levels(levels)
    # Labels of different types are compared as objects, or pandas would find 1.5 in (1, 2].
    alike = _alike(given, wanted)
    found = _find(given, wanted) if alike else _find(_objects(given), _objects(wanted))
    if alike or (found >= 0).all():
        return found
    return np.where(found >= 0, found, _find(_keys(given), _keys(wanted)))


def is_default(labels: Labels) -> bool:
    """Whether the labels are 0, 1, 2, ..., as pandas and ArviZ give to what has none."""
    index = as_index(labels)
    return pd.api.types.is_integer_dtype(index) and index.equals(pd.RangeIndex(len(index)))


def is_counting(labels: Labels) -> bool:
    """Whether the labels count from 0, or from 1 as those of R and Stan do."""
    index = as_index(labels)
    return is_default(index) or (pd.api.types.is_integer_dtype(index) and is_default(index - 1))


def as_index(labels: Any) -> pd.Index:
    """Return labels as an index of their own values, not of categories."""
    index = labels if isinstance(labels, pd.Index) else pd.Index(labels)
    if isinstance(index, pd.CategoricalIndex):
        return pd.Index(np.asarray(index), name=index.name)
    return index


def _alike(given: pd.Index, wanted: pd.Index) -> bool:
    """Whether both hold numbers or times of the same dtype, so that they compare directly."""
    return given.dtype == wanted.dtype and given.dtype.kind in "iufMm"


def _find(given: pd.Index, wanted: pd.Index) -> Array:
    """Do the work of `locate` for two indexes whose labels can be compared directly."""
    single = np.flatnonzero(~given.duplicated(keep=False))
    return np.append(single, -1)[given[single].get_indexer(wanted)]


def _objects(index: pd.Index) -> pd.Index:
    return pd.Index(index.to_numpy(dtype=object), dtype=object, tupleize_cols=False)


def _keys(index: pd.Index) -> pd.Index:
    # Single-precision numbers are spelled as they print, and not as the doubles they widen to.
    labels = index.to_numpy() if index.dtype == np.float32 else index
    return pd.Index([_key(label) for label in labels], dtype=object)


def _key(label: Any) -> str:
    """Write a label as text that does not depend on its type."""
    if isinstance(label, tuple):
        return repr([_key(part) for part in label])
    text = str(label)
    with suppress(ValueError, SyntaxError):
        if _NUMBER.fullmatch(text):
            number = int(text) if text.lstrip("+-").isdigit() else float(text)
            return str(int(number) if number % 1 == 0 else number)
        if _ISO_DATE.match(text):
            moment = pd.Timestamp(text)
            return (moment.tz_convert(None) if moment.tz else moment).isoformat()
        if text.startswith("(") and isinstance(parts := ast.literal_eval(text), tuple):
            return _key(parts)
    return text
