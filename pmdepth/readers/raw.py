"""Telling raw rows, which a model transforms, from the design columns that it makes of them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import dense
from pmdepth.model.columns import Columns, RawForm
from pmdepth.model.designs import DESIGN_MARK, Design
from pmdepth.model.frames import find_columns
from pmdepth.readers.agreement import SINGLE_PRECISION
from pmdepth.readers.raw_table import given_names


def is_design(X: Any) -> bool:
    """Whether a table, or a part of one, came from `PredicateMedian.design`."""
    return bool(getattr(X, "attrs", {}).get(DESIGN_MARK))


def same_rows(one: Design, other: Design) -> bool:
    """Whether two readings of some rows agree."""
    pairs = (dense(one.matrix), dense(other.matrix)), (one.offset, other.offset)
    return all(a.shape == b.shape and np.allclose(a, b, SINGLE_PRECISION, 0) for a, b in pairs)


def has_design_columns(X: Any, columns: Columns) -> bool:
    """Whether X has a column named after each of the design's that is needed."""
    given, names = given_names(X), columns.needed
    if given and given.keys() >= set(names):
        return True
    # A column may also go by its coordinate alone, as 2020 does for beta[2020].
    wanted = len(names) <= len(given) and any("[" in name for name in names)
    return wanted and bool((find_columns(pd.Index(list(given)), names) >= 0).all())


def could_be_either(form: RawForm, X: Any, columns: Columns) -> bool:
    """Whether a table of design columns might instead be raw rows that give another design."""
    if not form.differs or is_design(X):
        return False
    return form.relation == "same names" or not set(columns.needed) <= set(given_names(X))
