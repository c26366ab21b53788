"""Reading draws that come with no design, and points to set among them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.inputs.checks import MAX_TUKEY_VALUES, as_numbers, require_finite, require_size
from pmdepth.inputs.labels import align, as_index, is_default, labels_of, locate
from pmdepth.inputs.points import as_vector
from pmdepth.inputs.traces import flatten, is_trace, read_trace, select, size_of
from pmdepth.inputs.weights import beside_draws, read_weights
from pmdepth.scoring.arrays import Array
from pmdepth.scoring.coefficients import SAMPLE_DIMS, Coefficients
from pmdepth.scoring.messages import listed

_NAMES = "points", "the draws"
_FINITE = "A point must be finite."


@dataclass(frozen=True, eq=False)
class Sample:
    """Draws of shape (chain, draw, coefficient), with (chain, draw) weights or None."""

    coefficients: Coefficients
    draws: Array
    weights: Array | None = None
    notes: tuple[str, ...] = ()
    #: The labels of a table of draws whose columns are not all named by text.
    columns: pd.Index | None = None

    def read_points(self, points: Any) -> Array:
        """Return one point or many, with the coefficients on the last axis."""
        names = self.coefficients
        if isinstance(getattr(points, "coef", None), xr.Dataset):
            points = points.coef
        if isinstance(points, Mapping) and "posterior" in points:
            points = points["posterior"]
        if isinstance(points, xr.DataTree):
            points = points.to_dataset()
        if isinstance(points, xr.DataArray) and list(names.dims) == [points.name]:
            points = points.to_dataset()

        if isinstance(points, xr.Dataset) and all(name in points for name in names.dims):
            values = self._stacked(points)
        elif isinstance(points, pd.Series) and names.size > 1 and self.columns is not None:
            return as_vector(names, np.asarray(align(points, self.columns, *_NAMES)), "points")
        elif isinstance(points, Mapping) or (isinstance(points, pd.Series) and names.size > 1):
            return as_vector(names, points, "points")
        else:
            values = as_numbers(self._in_order(points), "points")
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

    def _in_order(self, points: Any) -> Any:
        """Match the last axis of a table or a DataArray by label, unless either side has none."""
        names = self.coefficients
        dims = [dim for each in names.dims.values() for dim in each]
        single = len(names.dims) == len(dims) == 1
        if isinstance(points, xr.DataArray) and single and dims[0] in points.dims:
            points = points.transpose(..., dims[0])
        axis = getattr(points, "ndim", 0) - 1
        if axis < 0 or (own := labels_of(points, axis)) is None or (not axis and names.size == 1):
            return points
        if (locate(own, names.labels) >= 0).all():
            return align(points, names.labels, *_NAMES, axis=axis, extra=True)
        if self.columns is not None:
            return align(points, self.columns, *_NAMES, axis=axis)
        if single:
            wanted = names.coords[dims[0]]
            return align(points, wanted, *_NAMES, axis=axis, extra=not is_default(wanted))
        if pd.api.types.is_integer_dtype(as_index(own)):
            return align(points, range(names.size), *_NAMES, axis=axis)
        missing = [label for label in names.labels if label not in own] or names.labels
        raise ValueError(f"points has no column {listed(missing)}. Name them as the draws are.")

    def _stacked(self, points: xr.Dataset) -> Array:
        """Flatten the variables, and keep any dimensions that the coefficients lack."""
        names = self.coefficients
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


def read_sample(
    data: Any,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    coords: Mapping[str, Any] | None = None,
    log_weights: Any = None,
    smooth: bool = True,
) -> Sample:
    """Read an array, a table or a trace, and keep what ArviZ's selection arguments pick."""
    trace = read_trace(data) if is_trace(data) else {}
    if not trace and (shape := getattr(data, "shape", ())):
        n_draws, n_values = (math.prod(shape[:-1]), shape[-1]) if shape[1:] else (shape[0], 1)
        _require_size(n_draws, n_values if var_names is None and not coords else 1)
    posterior = trace["posterior"] if trace else _labelled(data)
    if on_draws := [dim for dim in SAMPLE_DIMS if dim in (coords or {})]:
        raise ValueError(
            f"coords picks coefficients, not {listed(on_draws)}. Select those first, as with "
            "idata.sel(chain=[0, 1])."
        )
    chosen = _chosen(posterior, var_names, filter_vars, coords)
    _require_size(*size_of(chosen, chosen.data_vars))
    coefficients, draws = flatten(select(chosen, list(map(str, chosen.data_vars))))
    importance = read_weights(beside_draws(log_weights, data), trace, draws.shape[:2], smooth)
    numbered = isinstance(data, pd.DataFrame) and not _is_named(data)
    columns = data.columns if numbered and data.shape[1] == coefficients.size else None
    return Sample(coefficients, draws, importance.weights, importance.notes, columns)


def _require_size(n_draws: int, n_values: int) -> None:
    if n_values > MAX_TUKEY_VALUES:
        raise ValueError(
            f"A draw has {n_values:,} values, and the limit for Tukey depth is "
            f"{MAX_TUKEY_VALUES}. Choose the parameters of interest with var_names."
        )
    require_size(n_draws, n_values)


def _labelled(data: Any) -> xr.Dataset:
    """Make a posterior of an array, or of a table with a variable in each column."""
    values = as_numbers(data, "The array of draws")
    if not 1 <= values.ndim <= 3:
        raise ValueError(
            f"The draws have shape {values.shape}; expected (draw,), (draw, coefficient) or "
            "(chain, draw, coefficient)."
        )
    values = values[:, None] if values.ndim == 1 else values
    values = values[None] if values.ndim == 2 else values
    if isinstance(data, pd.DataFrame) and _is_named(data):
        columns = {name: (SAMPLE_DIMS, values[..., at]) for at, name in enumerate(data.columns)}
        if len(columns) < data.shape[1] or set(columns) & set(SAMPLE_DIMS):
            raise ValueError(
                f"Each column of the draws must be a coefficient with a name of its own; got "
                f"{listed(data.columns)}. Drop chain, draw and any repeats."
            )
        return xr.Dataset(columns)
    axes = [(dim, None) for dim in (*SAMPLE_DIMS, "column")]
    require_finite(values, "The array of draws", axes, "Drop that draw.")
    return xr.Dataset({"coef": ((*SAMPLE_DIMS, "column"), values)})


def _is_named(table: pd.DataFrame) -> bool:
    return all(isinstance(name, str) for name in table.columns)


def _chosen(
    posterior: xr.Dataset,
    var_names: str | Sequence[str] | None,
    filter_vars: str | None,
    coords: Mapping[str, Any] | None,
) -> xr.Dataset:
    from arviz_base import extract

    # A single label keeps its dimension, and so its place in the coefficient's name.
    picks = {dim: [at] if np.isscalar(at) else at for dim, at in (coords or {}).items()}
    try:
        if var_names is not None:
            posterior = extract(
                posterior,
                var_names=var_names if isinstance(var_names, str) else list(var_names),
                filter_vars=filter_vars,
                sample_dims=list(SAMPLE_DIMS),
                combined=False,
                keep_dataset=True,
            )
        chosen = posterior.sel(picks)
    except (KeyError, IndexError, ValueError) as error:
        raise ValueError(
            f"var_names and coords must pick from {listed(posterior.data_vars)} ({error})."
        ) from error
    if not chosen.data_vars:
        raise ValueError(f"var_names={var_names!r} picks no variable of the posterior.")
    return chosen
