"""Reading the response, and the costs of deciding it wrongly."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.checks import MAX_CLASSES, as_numbers, require_finite, unmasked
from pmdepth.model.families import Family
from pmdepth.model.labels import align, labels_of, locate
from pmdepth.model.table import per_row

_CURE = "Drop that row."


def require_few_classes(count: int) -> None:
    if count > MAX_CLASSES:
        raise ValueError(
            f"The response has {count} classes and the limit is {MAX_CLASSES}. Merge the rare ones."
        )


def read_classes(given: Sequence[Any] | None, count: int) -> Array:
    """Return the classes' labels: 0, 1, ... unless they are named."""
    require_few_classes(count)
    labels = list(range(count) if given is None else given)
    mixed = len({isinstance(label, str) for label in labels}) > 1
    classes = np.asarray(labels, dtype=object if mixed else None)
    if classes.shape != (count,) or len(set(classes.tolist())) != count:
        raise ValueError(
            f"The model has {count} classes, so it needs {count} distinct labels; got "
            f"{listed(classes)}."
        )
    return classes


def class_positions(values: Any, classes: Array) -> Array:
    """Return the position of each label among the classes, or -1.

    If the classes are not numbers and no label names one, a number is taken as a position.
    """
    values = np.asarray(unmasked(values))
    codes, distinct = pd.factorize(values.ravel())
    known, distinct = (x.astype(int) if x.dtype == bool else x for x in (classes, distinct))
    if pd.api.types.infer_dtype(distinct) == "boolean" and known.dtype.kind in "iuf":
        distinct = distinct.astype(int)
    found = locate(known, distinct)
    if known.dtype.kind not in "iuf" and distinct.dtype.kind in "iuf" and (found < 0).all():
        found = locate(range(len(known)), distinct)
    return np.append(found, -1)[codes].reshape(values.shape)


def by_class(offset: Any, classes: Array | None) -> Any:
    """Put the columns of a table, of offsets or counts, in class order if they name the classes."""
    if classes is None or not isinstance(offset, pd.DataFrame | xr.DataArray) or offset.ndim != 2:
        return offset
    for table in (offset, offset.T):
        own = labels_of(table, 1)
        if own is not None and len(own) == len(classes) and (locate(own, classes) >= 0).any():
            return align(table, classes, "offset", "the classes", axis=1)
    return offset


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

    if (blank := pd.isna(values)).any():
        raise ValueError(f"{what} holds NaN at row {listed(index[blank][:1])}. {_CURE}")
    seen = class_positions(values, classes)[:, None] == np.arange(len(classes))
    if (unknown := ~seen.any(axis=1)).any():
        raise ValueError(
            f"{what} holds {listed(values[unknown][:1])} at row {listed(index[unknown][:1])}, but "
            f"the classes are {listed(classes)}. Name them in the model's order with classes=, or "
            "pass binomial counts as the two columns successes and trials."
        )
    return seen.astype(float)


def read_class_counts(y: Any, index: pd.Index, classes: Array, what: str = "y") -> Array:
    """Return a multinomial response: a column of counts for each class, or one label a row."""
    if np.ndim(y) < 2:
        return read_outcomes(y, index, classes, None, what)
    counts = as_numbers(per_row(by_class(y, classes), index, what), what)
    if counts.shape[1:] != (len(classes),) or not (np.isfinite(counts) & (counts >= 0)).all():
        raise ValueError(
            f"{what} must hold a count of 0 or more for each of {listed(classes)} on every row; "
            f"it has shape {counts.shape}."
        )
    return counts.copy()


def _counts(successes: Array, trials: Array, index: pd.Index, what: str) -> Array:
    """Return the two columns failures and successes, and refuse a negative count."""
    counts = np.column_stack([trials - successes, successes])
    if (wrong := ~(counts >= 0).all(axis=1)).any():
        raise ValueError(
            f"{what} has {successes[wrong][0]:g} successes in {trials[wrong][0]:g} trials at row "
            f"{listed(index[wrong][:1])}. Successes must lie between 0 and the trials."
        )
    return counts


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
    """Put a labelled matrix of costs in the order of the classes. Both axes need the labels."""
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
    """Make the matrix from a dict. Ordered classes pay for each class that a decision is off."""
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


def count_errors(decided: Array, outcomes: Array) -> float:
    """Count the outcomes, given as (rows, classes), that are not of the class decided."""
    return float(outcomes.sum() - outcomes[np.arange(len(decided)), decided].sum())
