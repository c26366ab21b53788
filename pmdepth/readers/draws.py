"""Reading draws that come as an array, and picking variables and coordinates from any draws."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.checks import as_numbers, require_size
from pmdepth.model.coefficients import SAMPLE_DIMS


def read_array(
    draws: Any, dims: Sequence[str], require: Callable[[int, int], None] = require_size
) -> Array:
    """Return draws as float64 of shape (chain, draw, *dims). The axis of chains may be absent.

    ``require`` is given the numbers of draws and of values in each, before anything is copied.
    """
    draws = draws if hasattr(draws, "shape") else as_numbers(draws, "The array of draws")
    if len(draws.shape) not in (len(dims) + 1, len(dims) + 2):
        raise ValueError(
            f"The draws have shape {draws.shape}; expected (draw, {', '.join(dims)}) or "
            f"(chain, draw, {', '.join(dims)})."
        )
    shape = (1, *draws.shape)[-len(dims) - 2 :]
    require(math.prod(shape[:2]), math.prod(shape[2:]))
    return as_numbers(draws, "The array of draws").reshape(shape)


def choose(
    posterior: xr.Dataset,
    var_names: str | Sequence[str] | None,
    filter_vars: str | None,
    coords: Mapping[str, Any] | None,
) -> xr.Dataset:
    """Keep the variables and coordinates that ArviZ's selection arguments pick."""
    from arviz_base import extract

    if on_draws := [dim for dim in SAMPLE_DIMS if dim in (coords or {})]:
        raise ValueError(
            f"coords picks coefficients, not {listed(on_draws)}. Select those first, as with "
            "idata.sel(chain=[0, 1])."
        )
    # A single label keeps its dimension, and so its place in the coefficient's name.
    picks = {dim: [at] if np.isscalar(at) else at for dim, at in (coords or {}).items()}
    chosen = posterior
    try:
        if var_names is not None:
            chosen = extract(
                posterior,
                var_names=var_names if isinstance(var_names, str) else list(var_names),
                filter_vars=filter_vars,
                sample_dims=list(SAMPLE_DIMS),
                combined=False,
                keep_dataset=True,
            )
        chosen = chosen.sel(picks)
    except (KeyError, IndexError, ValueError) as error:
        raise ValueError(
            f"var_names and coords must pick from {listed(posterior.data_vars)} ({error})."
        ) from error
    if not chosen.data_vars:
        raise ValueError(f"var_names={var_names!r} picks no variable of the posterior.")
    return chosen
