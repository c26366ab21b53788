"""Reading the draws and the points of `tukey_depth` and `tukey_median`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.fit.median import as_problem
from pmdepth.fit.result import PredicateMedian
from pmdepth.messages import listed
from pmdepth.model.checks import MAX_TUKEY_VALUES, as_numbers, require_finite, require_size
from pmdepth.model.coefficients import SAMPLE_DIMS, Coefficients
from pmdepth.readers.points import as_vectors
from pmdepth.readers.traces import flatten, is_trace, read_trace, select, size_of
from pmdepth.readers.weights import beside_draws, read_weights
from pmdepth.readers.without_model import choose, read_array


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
        return as_vectors(self.coefficients, points, self.columns)


def as_sample(
    data: Any,
    var_names: str | Sequence[str] | None,
    filter_vars: str | None,
    coords: Mapping[str, Any] | None,
    log_weights: Any,
    smooth: bool,
) -> Sample:
    """Read an array, a table, a trace or a fit, and keep what ArviZ's selection arguments pick."""
    if isinstance(data, PredicateMedian):
        own = as_problem(data, {"log_weights": log_weights}).data
        posterior = own.coefficients.unpack(own.draws, SAMPLE_DIMS)
        sample = as_sample(posterior, var_names, filter_vars, coords, None, True)
        return replace(sample, weights=own.weights, notes=own.notes)
    trace = read_trace(data) if is_trace(data) else {}
    picked = var_names is not None or bool(coords)
    posterior = trace["posterior"] if trace else _as_posterior(data, picked)
    chosen = choose(posterior, var_names, filter_vars, coords)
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


def _as_posterior(data: Any, picked: bool) -> xr.Dataset:
    """Make a posterior of an array, or of a table with a variable in each column.

    If only some values are ``picked``, the limit on their number applies once they have been.
    """

    def require(n_draws: int, n_values: int) -> None:
        _require_size(n_draws, 1 if picked else n_values)

    array = data if hasattr(data, "shape") else as_numbers(data, "The array of draws")
    if len(array.shape) == 1:
        require(len(array), 1)
        array = as_numbers(array, "The array of draws")[:, None]
    values = read_array(array, ["coefficient"], require)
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
