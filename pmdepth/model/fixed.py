"""Values that rows bring for data that a model holds at their training values.

They may repeat the training values, or be missing. Any other value is refused, and never ignored.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.checks import coerced
from pmdepth.model.expressions import Lookup
from pmdepth.model.labels import align
from pmdepth.model.table import RowTable, as_table, given_names
from pmdepth.model.terms import Terms

#: The relative difference up to which a value is the training value: that of single precision.
SAME_VALUE = 2e-7

CHANGE_CURE = (
    "To use new values, pass a dict with the whole pm.Data to the live fit, or give the model a "
    "pm.Data with a value for each row."
)


def passed_values(terms: Terms, X: Any, index: pd.Index) -> dict[str, Array]:
    """Return those columns of the rows X that `Terms.held` has values for, by `as_passed`.

    In a dict, an entry with a value for each group is the whole `pm.Data`. Raises a ValueError if
    such an entry was changed, or if X has fixed data that cannot be compared row by row.
    """
    if not terms.fixed or not isinstance(X, Mapping | pd.DataFrame | pd.Series):
        return {}
    given, passed = given_names(X), {}
    for name in dict.fromkeys([*terms.fixed, *(x.column for x in terms.held)]):
        if name not in given or name in terms.inputs or name in terms.matrices:
            continue
        values, own = as_table(X[given[name]]), [x.value for x in terms.held if x.column == name]
        tables = [x.values for x in own if isinstance(x, Lookup)]
        whole = [x for x in tables if np.shape(values) == x.shape and may_be_whole(X, name)]
        if whole and not differs(as_passed(values), whole[0]).any():
            continue
        if whole or not own or np.shape(values) not in ((), (len(index),), (len(index), 1)):
            raise ValueError(refusal([name]))
        values = align(values, index, repr(name)) if isinstance(X, Mapping) else values
        passed[name] = np.broadcast_to(as_passed(values), len(index))
    return passed


def may_be_whole(X: Any, name: str) -> bool:
    """Whether X has an entry that may be a whole `pm.Data`, as in a dict, and not a column."""
    return name in X.whole if isinstance(X, RowTable) else isinstance(X, Mapping) and name in X


def as_passed(values: Any) -> Array:
    """Return values as a vector of floats: NaN if missing, and infinity if they are no number."""
    cells = np.ravel(values)
    if cells.dtype.kind in "biuf":
        return cells.astype(float)
    numbers = coerced(cells.astype(object))
    return np.where(np.isnan(numbers) & ~pd.isna(cells), np.inf, numbers)


def differs(passed: Array, held: Any) -> Array:
    """Mark the values that are present and are not the held ones, which are NaN where unknown."""
    return ~np.isnan(passed) & ~(abs(passed - held) <= SAME_VALUE * abs(held))


def refusal(names: Any) -> str:
    """Say that new values for some fixed data cannot be used."""
    return (
        f"The model holds {listed(names)} at the training values, so new ones would be ignored. "
        f"Leave them out of X. {CHANGE_CURE}"
    )
