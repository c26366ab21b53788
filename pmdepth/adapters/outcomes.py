"""Reading the response, which only the scores in tables need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.adapters.checks import MAX_CLASSES, as_numbers, listed, require_finite
from pmdepth.adapters.frames import per_row
from pmdepth.core.rows import Array

_CURE = "Drop that row."


def read_classes(given: Sequence[Any] | None, count: int) -> Array:
    """Return the classes' labels: 0, 1, ... unless they are named."""
    if count > MAX_CLASSES:
        raise ValueError(
            f"The response has {count} classes and the limit is {MAX_CLASSES}. Merge the rare ones."
        )
    classes = np.arange(count) if given is None else np.asarray(list(given))
    if classes.shape != (count,) or len(set(classes.tolist())) != count:
        raise ValueError(
            f"The model has {count} classes, so it needs {count} distinct labels; got "
            f"{listed(classes)}."
        )
    return classes


def read_outcomes(
    y: Any, index: pd.Index, classes: Array | None, trials: Array | None = None, what: str = "y"
) -> Array:
    """Return a (rows, classes) count of each class seen, or a (rows, 1) continuous response.

    A binomial response is given as successes with ``trials``, or as the two columns successes
    and trials.
    """
    values = per_row(y, index, what)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if classes is not None and len(classes) == 2 and values.shape[1:] == (2,):
        values, trials = values[:, 0], as_numbers(values[:, 1], what)
    if values.ndim != 1:
        raise ValueError(f"{what} has shape {values.shape}; expected one value a row.")
    if classes is None or trials is not None:
        numbers = as_numbers(values, what)
        require_finite(numbers, what, [("row", index)], _CURE)
        return numbers[:, None].copy() if trials is None else _counts(numbers, trials, index, what)

    if (blank := pd.isna(values) | np.ma.getmaskarray(values)).any():
        raise ValueError(f"{what} holds NaN at row {listed(index[blank][:1])}. {_CURE}")
    seen = values.astype(object)[:, None] == classes.astype(object)
    if classes.dtype.kind in "OU" and values.dtype.kind in "biuf" and not seen.any():
        seen = values[:, None] == np.arange(len(classes))
    if (unknown := ~seen.any(axis=1)).any():
        raise ValueError(
            f"{what} holds {listed(values[unknown][:1])} at row {listed(index[unknown][:1])}, but "
            f"the classes are {listed(classes)}. Name them in the model's order with classes=, or "
            "pass binomial counts as the two columns successes and trials."
        )
    return seen.astype(float)


def _counts(successes: Array, trials: Array, index: pd.Index, what: str) -> Array:
    counts = np.column_stack([trials - successes, successes])
    if (wrong := ~(counts >= 0).all(axis=1)).any():
        raise ValueError(
            f"{what} has {successes[wrong][0]:g} successes in {trials[wrong][0]:g} trials at row "
            f"{listed(index[wrong][:1])}. Successes must lie between 0 and the trials."
        )
    return counts
