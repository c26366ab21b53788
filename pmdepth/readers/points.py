"""Reading points: one value for each coefficient, in any of the forms that users have."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.checks import as_numbers, require_finite
from pmdepth.model.coefficients import SAMPLE_DIMS, Coefficients
from pmdepth.model.labels import align, as_index, is_default, labels_of, locate

_NAMES = "points", "the draws"
_FINITE = "A point must be finite."


def point_values(point: Any) -> Any:
    """Return the values by variable of a Tukey median or a trace, and all else as it is."""
    if isinstance(getattr(point, "coef", None), xr.Dataset):
        return point.coef
    return point["posterior"] if isinstance(point, Mapping) and "posterior" in point else point


def as_vector(names: Coefficients, point: Any, what: str) -> Array:
    """Read one point: a vector, a Series by label, or values by variable."""
    if isinstance(point, pd.Series | xr.DataArray):
        point = _keyed(names, point, what)
    if not isinstance(point, Mapping):
        vector = np.atleast_1d(as_numbers(point, what))
    elif all(name in point for name in names.dims):
        vector = np.concatenate([_flat(names, name, point[name], what) for name in names.dims])
    elif all(label in point for label in names.labels):
        vector = as_numbers([point[label] for label in names.labels], what)
    else:
        missing = listed(name for name in names.dims if name not in point)
        raise ValueError(f"{what} has no value for {missing}. Give one for each variable.")
    if vector.shape != (names.size,):
        raise ValueError(
            f"{what} has shape {vector.shape}, but the model has {names.size} coefficients: "
            f"{listed(names.labels)}. Pass them in that order, or a dict by variable."
        )
    require_finite(vector, what, [("coefficient", names.labels)], _FINITE)
    return vector.copy()


def as_vectors(names: Coefficients, points: Any, columns: pd.Index | None = None) -> Array:
    """Read one point or many, and put the coefficients on the last axis.

    ``columns`` are the labels of a table of draws, where those are not the coefficients' names.
    """
    points = point_values(points)
    if isinstance(points, xr.DataTree):
        points = points.to_dataset()
    if isinstance(points, xr.DataArray) and list(names.dims) == [points.name]:
        points = points.to_dataset()

    if isinstance(points, xr.Dataset) and all(name in points for name in names.dims):
        values = _stacked(names, points)
    elif isinstance(points, pd.Series) and names.size > 1 and columns is not None:
        return as_vector(names, np.asarray(align(points, columns, *_NAMES)), "points")
    elif isinstance(points, Mapping) or (isinstance(points, pd.Series) and names.size > 1):
        return as_vector(names, points, "points")
    else:
        values = as_numbers(_last_axis_in_order(names, points, columns), "points")
    if names.size == 1 and not isinstance(points, xr.Dataset) and values.ndim < 2:
        values = values[..., None]
    if values.shape[-1:] != (names.size,):
        raise ValueError(
            f"points has shape {values.shape}, but a draw has {names.size} values: "
            f"{listed(names.labels)}. Put those on the last axis, or pass a dict by variable."
        )
    axes: list[tuple[str, Any]] = [("position", None)] * (values.ndim - 1)
    require_finite(values, "points", [*axes, ("coefficient", names.labels)], _FINITE)
    return values


def _last_axis_in_order(names: Coefficients, points: Any, columns: pd.Index | None) -> Any:
    """Match the last axis of a table or a DataArray by label, unless either side has none."""
    dims = [dim for each in names.dims.values() for dim in each]
    single = len(names.dims) == len(dims) == 1
    if isinstance(points, xr.DataArray) and single and dims[0] in points.dims:
        points = points.transpose(..., dims[0])
    axis = getattr(points, "ndim", 0) - 1
    if axis < 0 or (own := labels_of(points, axis)) is None or (not axis and names.size == 1):
        return points
    if (locate(own, names.labels) >= 0).all():
        return align(points, names.labels, *_NAMES, axis=axis, extra=True)
    if columns is not None:
        return align(points, columns, *_NAMES, axis=axis)
    if single:
        wanted = names.coords[dims[0]]
        return align(points, wanted, *_NAMES, axis=axis, extra=not is_default(wanted))
    if pd.api.types.is_integer_dtype(as_index(own)):
        return align(points, range(names.size), *_NAMES, axis=axis)
    missing = [label for label in names.labels if label not in own] or names.labels
    raise ValueError(f"points has no column {listed(missing)}. Name them as the draws are.")


def _stacked(names: Coefficients, points: xr.Dataset) -> Array:
    """Flatten the variables, and keep any dimensions that the coefficients lack."""
    points = points[list(names.dims)]
    leading = {str(dim): size for dim, size in points.sizes.items() if dim not in names.coords}
    for dim, index in names.coords.items():
        if dim not in points.dims or (order := locate(points.get_index(dim), index)).min() < 0:
            raise ValueError(f"points needs the dimension {dim!r}, with {listed(index)}.")
        points = points.isel({dim: order})
    flat = []
    for name, dims in names.dims.items():
        sizes: dict[Any, int] = {**leading, **dict(zip(dims, names.shape(name), strict=True))}
        values = as_numbers(points[name].variable.set_dims(sizes).values, "points")
        flat.append(values.reshape(*leading.values(), -1))
    return np.concatenate(flat, axis=-1)


def _keyed(names: Coefficients, point: pd.Series | xr.DataArray, what: str) -> Any:
    """Turn a labelled array into values by variable or by label, or else into a vector."""
    if isinstance(point, xr.DataArray):
        point = point.squeeze([dim for dim in SAMPLE_DIMS if point.sizes.get(dim) == 1])
    own, (name, *others) = labels_of(point), names.dims
    if point.ndim == 1 and own is not None and {*names.labels} <= {*own}:
        return dict(zip(own, np.asarray(point), strict=True))
    if not others and point.ndim == len(names.dims[name]):
        return {name: point}
    if point.ndim != 1 or own is None:
        return point
    if pd.api.types.is_integer_dtype(own):
        return align(point, range(names.size), what, "the coefficients")
    return dict(zip(own, np.asarray(point), strict=True))


def _in_order(names: Coefficients, name: str, value: Any, what: str) -> Any:
    """Give a labelled value the order of a variable's dimensions, and of their coordinates."""
    dims = names.dims[name]
    if isinstance(value, xr.DataArray):
        value = value.squeeze([dim for dim in SAMPLE_DIMS if value.sizes.get(dim) == 1])
    if value.ndim != len(dims):
        return value
    if isinstance(value, xr.DataArray) and set(value.dims) == set(dims):
        value = value.transpose(*dims)
    elif len(dims) == 2 and _axis_of(value, names.coords[dims[0]]) == 1:
        value = value.T
    for axis, dim in enumerate(dims):
        own, wanted = labels_of(value, axis), names.coords[dim]
        if own is None:
            continue
        # A value that is labelled by name is never matched by position.
        strict = not pd.api.types.is_integer_dtype(as_index(own))
        strict |= isinstance(value, xr.DataArray) and not is_default(own)
        if strict and len(missing := wanted[locate(own.unique(), wanted) < 0]):
            raise ValueError(
                f"{what} has no value of {name!r} for {listed(missing)}. Label it as fit.coef "
                "is, or pass a plain array to match by position."
            )
        of = f"the trace's {dim!r}"
        extra = not is_default(wanted)
        value = align(value, wanted, f"{name!r} in {what}", of, axis=axis, extra=extra)
    return value


def _axis_of(value: Any, wanted: pd.Index) -> int | None:
    """Return the first of a table's two axes that has all the wanted labels, if either does."""
    for axis in (0, 1):
        own = labels_of(value, axis)
        if own is not None and not is_default(own) and (locate(own, wanted) >= 0).all():
            return axis
    return None


def _flat(names: Coefficients, name: str, value: Any, what: str) -> Array:
    if isinstance(value, pd.Series | pd.DataFrame | xr.DataArray):
        value = _in_order(names, name, value, what)
    array = as_numbers(value, f"{name!r} in {what}")
    if array.squeeze().shape != np.empty(names.shape(name)).squeeze().shape:
        raise ValueError(
            f"{name!r} in {what} has shape {array.shape}, and {names.shape(name)} in the trace."
        )
    return array.ravel()


def outside(mode: Array, draws: Array) -> Array:
    """Mark the entries of a mode that lie outside the draws' range by over a tenth of its width."""
    leading = tuple(range(draws.ndim - np.ndim(mode)))
    low, high = draws.min(axis=leading), draws.max(axis=leading)
    # A mode on the edge of the support lies just beyond the draws.
    margin = (high - low) / 10 + 1e-6 * np.abs(high)
    return (mode < low - margin) | (mode > high + margin)
