"""Reading the costs of decisions into a matrix, truth by decision."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.checks import as_numbers, require_finite
from pmdepth.model.families import Family
from pmdepth.model.labels import align

_ERRORS = ("false_negative", "false_positive")
_CORRECT = ("true_negative", "true_positive")


def read_costs(costs: Any, family: Family, classes: Array | None) -> Array:
    """Return the cost of each (true class, decided class), in the order of the classes."""
    if classes is None:
        raise ValueError(
            f"Costs price a wrong class, and a {family.name} model has no classes. Use predictive "
            "for its mean and interval."
        )
    if isinstance(costs, Mapping | pd.Series):
        matrix = _by_kind_of_error(dict(costs), family, len(classes))
    else:
        matrix = as_numbers(_in_order(costs, classes), "costs")
    if matrix.shape != (len(classes),) * 2:
        raise ValueError(
            f"costs has shape {matrix.shape}. It needs a row for each true class and a column for "
            f"each decision, in the order {listed(classes)}. Two classes, or ordered ones, may "
            'have a dict instead, such as {"false_negative": 4, "false_positive": 1}.'
        )
    require_finite(matrix, "costs", [("truth", classes), ("decision", classes)], "Give a number.")
    return matrix


def _in_order(costs: Any, classes: Array) -> Any:
    """Put a labelled matrix in the order of the classes, unless only one of its axes has them."""
    if isinstance(costs, xr.DataArray) and costs.ndim == 2:
        costs = costs.to_pandas()
    if not hasattr(costs, "columns"):
        return costs
    own = list(map(str, classes))
    axes = [list(map(str, x)) for x in (getattr(costs, "index", ()), costs.columns)]
    labelled = [labels for labels in axes if sorted(labels) == sorted(own)]
    if len(labelled) == 1 and labelled[0] != own:
        raise ValueError(
            f"One axis of costs is in the order {listed(labelled[0])}, and the other is not "
            f"labelled with the classes. Label both, or put both in the order {listed(classes)}."
        )
    for axis in range(2 * isinstance(costs, pd.DataFrame)):
        costs = align(costs, pd.Index(classes), "costs", "the classes", axis=axis)
    return costs


def _by_kind_of_error(costs: Mapping[Any, Any], family: Family, n_classes: int) -> Array:
    """Price two classes. Ordered classes pay an error's cost for each class that they are off."""
    if n_classes > 2 and not family.ordered:
        raise ValueError(
            f"With {n_classes} unordered classes no error is a false positive. Pass costs as a "
            "matrix, with a row for each true class and a column for each decision."
        )
    allowed = _ERRORS + _CORRECT * (n_classes == 2)
    if not set(_ERRORS) <= set(costs) <= set(allowed):
        raise ValueError(
            f"costs has the keys {listed(costs)}. It needs {listed(_ERRORS)}, and may have only "
            f"{listed(allowed)}."
        )
    if any(map(np.ndim, costs.values())):
        raise ValueError(
            "Each cost must be one number. Where costs differ between rows, weigh them with the "
            "mean of predictive."
        )
    too_low, too_high, *correct = as_numbers([costs.get(x, 0) for x in _ERRORS + _CORRECT], "costs")
    if too_low < correct[1] or too_high < correct[0]:
        raise ValueError(
            "With these costs an error is cheaper than the right decision. Give a loss as a "
            "positive number and a gain as a negative one."
        )
    below = np.subtract.outer(np.arange(n_classes), np.arange(n_classes))
    matrix = np.where(below > 0, too_low * below, -too_high * below)
    return matrix + np.diag(correct) if n_classes == 2 else matrix
