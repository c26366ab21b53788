"""Converting input to numbers and checking it, and the limits on the size of a posterior."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.messages import listed

#: Room for 100,000 group effects and the rest of their model.
MAX_COEFFICIENTS = 101_000
MAX_DRAWS = 1_000_000
MAX_CLASSES = 50
#: Tukey depth decomposes matrices of this order, and no feasible sample has deep points beyond it.
MAX_TUKEY_VALUES = 500
#: Draws times coefficients, and draws times the rows that the search ranks: 2 GiB of doubles.
MAX_CELLS = 2**28


def unmasked(values: Any) -> Any:
    """Put NaN in the masked places of an array, or of a list of arrays. Leave all else alone."""
    if isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values)):
        return [unmasked(part) for part in values]
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if not np.ma.is_masked(values):
        return values.data
    return np.ma.filled(values.astype(float if values.dtype.kind in "biuf" else object), np.nan)


def as_numbers(values: Any, what: str) -> Array:
    """Return real numbers as float64, without a copy where none is needed."""
    try:
        array = np.asarray(unmasked(values))
    except ValueError as error:
        raise ValueError(f"{what} is ragged: its rows must all have one length.") from error
    text = array.dtype == object and any(isinstance(cell, str | bytes) for cell in array.flat)
    if text or array.dtype.kind not in "biufO":
        held = "text" if text or array.dtype.kind in "SU" else f"{array.dtype} values"
        raise TypeError(f"{what} holds {held}, not real numbers. Encode it as the model saw it.")
    try:
        return array.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{what} must hold numbers; got {type(values).__name__}.") from error


def coerced(values: Any) -> Array:
    """Return a column as float64. Text such as "1.5" is parsed, and other text becomes NaN."""
    numbers = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce")
    return numbers.to_numpy(float, na_value=np.nan)


def require_finite(array: Array, what: str, axes: Sequence[tuple[str, Any]], cure: str) -> None:
    """Refuse NaN and infinity. ``axes`` has each axis's name and labels, to say where it is."""
    if np.isfinite(array).all():
        return
    place = np.argwhere(~np.isfinite(array))[0]
    where = ", ".join(
        f"{axis} {at if labels is None else listed([labels[at]])}"
        for (axis, labels), at in zip(axes, place, strict=False)
    )
    value = "NaN" if np.isnan(array[tuple(place)]) else "infinity"
    raise ValueError(f"{what} holds {value}{where and ' at '}{where}. {cure}")


def require_size(n_draws: int, n_coefficients: int) -> None:
    """Refuse a posterior that is empty, or larger than the search can hold."""
    if not n_draws or not n_coefficients:
        raise ValueError(
            f"The posterior has {n_draws} draws of {n_coefficients} coefficients; it needs some "
            "of each."
        )
    if n_coefficients > MAX_COEFFICIENTS:
        raise ValueError(
            f"The model has {n_coefficients:,} coefficients and the limit is "
            f"{MAX_COEFFICIENTS:,}. Fix the least important at their means, as an offset."
        )
    most = min(MAX_DRAWS, MAX_CELLS // n_coefficients)
    if n_draws > most:
        raise ValueError(
            f"The posterior has {n_draws:,} draws and the limit for this model is {most:,}. "
            "Thin it, as with idata.sel(draw=slice(None, None, 10))."
        )


def read_seed(random_seed: Any) -> np.random.Generator:
    """Return the generator of a seed. None gives one that differs at each call."""
    try:
        return np.random.default_rng(random_seed)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"random_seed must be a whole number from 0, a Generator or None; got {random_seed!r}."
        ) from error


def read_count(count: Any, name: str, least: int) -> int:
    if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {count!r}.")
    return int(count)
