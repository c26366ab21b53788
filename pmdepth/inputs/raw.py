"""Telling raw rows, which a model transforms, from the design columns that it makes of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.inputs.agreement import SINGLE_PRECISION
from pmdepth.inputs.designs import DESIGN_MARK, Design
from pmdepth.inputs.frames import find_columns, to_pandas
from pmdepth.inputs.labels import labels_of
from pmdepth.scoring.arrays import dense
from pmdepth.scoring.columns import Columns, RawForm
from pmdepth.scoring.messages import listed, warn


def is_design(X: Any) -> bool:
    """Whether a table, or a part of one, came from `PredicateMedian.design`."""
    return bool(getattr(X, "attrs", {}).get(DESIGN_MARK))


def same_rows(one: Design, other: Design) -> bool:
    """Whether two readings of some rows agree."""
    pairs = (dense(one.matrix), dense(other.matrix)), (one.offset, other.offset)
    return all(a.shape == b.shape and np.allclose(a, b, SINGLE_PRECISION, 0) for a, b in pairs)


def _labels(X: Any) -> set[str]:
    """Return whatever may be the names of the columns of X."""
    X = to_pandas(X)
    if isinstance(X, Mapping) or hasattr(X, "columns"):
        return set(map(str, getattr(X, "columns", X)))
    own = labels_of(X, max(getattr(X, "ndim", 1) - 1, 0))
    return set() if own is None else set(map(str, own))


def could_be_either(form: RawForm, X: Any, columns: Columns) -> bool:
    """Whether a table of design columns might instead be raw rows that give another design."""
    if not form.differs or is_design(X):
        return False
    return form.relation == "same names" or not set(columns.names) <= _labels(X)


def read_without_model(
    form: RawForm, read: Callable[[], Design], X: Any, columns: Columns, raw: bool | None
) -> Design:
    """Read design columns for a loaded fit, and say so if they may have been raw rows."""
    if raw and form.relation == "unknown":
        raise ValueError(
            "This file does not say whether its columns are the raw ones. Save the fit again, "
            "or pass design columns without raw=True."
        )
    needs = (
        f"A loaded fit takes the design columns {listed(columns.names)}, which the model "
        f"makes from {listed(form.inputs)}"
    )
    cure = "Make them with design() on the fit that was saved"
    given = _labels(X)
    has_columns = (find_columns(pd.Index(list(given)), columns.names) >= 0).all()
    plainly_raw = form.inputs and set(form.inputs) <= given and not has_columns
    if (raw and form.differs) or plainly_raw:
        raise ValueError(f"{needs}, and cannot score raw rows. {cure}.")
    design = read()
    if raw is None and could_be_either(form, X, columns):
        warn(
            f"{needs}. X was read as those, so if it holds raw rows the result is wrong. "
            f"{cure}, or pass raw=False if X holds design columns."
        )
    return design
