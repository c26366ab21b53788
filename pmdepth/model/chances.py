"""The table of `predictive` with ``above``: the chance that a new observation exceeds a value."""

from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.checks import MAX_CELLS, as_numbers
from pmdepth.model.intervals import names_of_ends
from pmdepth.model.predictive import (
    Interval,
    described,
    ends_of,
    observations_of,
    of_all_rows,
    with_unfamiliar,
)
from pmdepth.model.representative import Predictive
from pmdepth.model.rows import RowsToScore
from pmdepth.model.scorer import Scorer
from pmdepth.model.table import as_table


def read_above(above: Any, model: Scorer) -> pd.Index:
    """Return the distinct values of ``above``: numbers, or the labels of ordered classes."""
    if model.family.unordered:
        raise ValueError(
            "above= needs a response with an order, and these classes have none. Leave it out, "
            "for the probability of each."
        )
    values = np.asarray(as_table(above), object if _has_labels(model) else None)
    if values.ndim > 1 or not values.size or pd.isna(values).any():
        raise ValueError(f"above must be one value or a list, with none missing; got {above!r}.")
    if _has_labels(model):
        for value in values.flat:
            _classes_above(model, value)
    else:
        as_numbers(values, "above")
    return pd.Index(values.ravel().tolist(), name="above").unique()


def table_of_chances(
    predictive: Predictive,
    rows: RowsToScore,
    interval: Interval,
    coerce: bool,
    trials: Array | None,
    above: pd.Index,
    is_list: bool,
) -> pd.DataFrame:
    """Return the mean and the interval of each chance, with a block of columns for each value."""
    if len(rows) * len(above) > (most := MAX_CELLS // 8):
        raise ValueError(
            f"{len(rows):,} rows by {len(above):,} values of above are past the limit of {most:,}. "
            "Pass fewer of either. Each value applies to every row."
        )
    source = interval.source
    statistics = partial(_statistics, interval, above.to_numpy())
    cells, unfamiliar = of_all_rows(predictive, source, statistics, rows, trials)
    if interval.is_blank:
        cells[..., 1:] = np.nan
    names = ["mean", *names_of_ends(interval.ci_prob)]
    columns = pd.MultiIndex.from_product([above.astype(object), names]) if is_list else names
    table = pd.DataFrame(cells.reshape(len(cells), -1), index=rows.index, columns=columns)
    what = described(f"the chance of a new observation above {listed(above)}", source)
    table.attrs.update(describes=what, draws=len(source.draws.weights))
    return with_unfamiliar(table, predictive.model, cells, unfamiliar, coerce)


def _has_labels(model: Scorer) -> bool:
    """Whether an observation is one of the model's classes, and not a number."""
    return model.family.classifies and not model.family.definition.has_trials


def _classes_above(model: Scorer, value: Any) -> Array:
    """Mark the classes after a label. Classes that are rising numbers may be cut at any number."""
    classes = np.asarray(model.classes)
    if (
        isinstance(value, Real)
        and classes.dtype.kind in "biuf"
        and (classes[1:] > classes[:-1]).all()
    ):
        return classes > value
    if value not in (labels := list(classes)):
        raise ValueError(f"above must be among the classes {listed(classes)}; got {value!r}.")
    return np.arange(len(labels)) > labels.index(value)


def _statistics(interval: Interval, above: Array, eta: Array, trials: Array | None) -> Array:
    """Return the (rows, values, 3) mean and ends of each chance, over the interval's own draws."""
    source, weights, found = interval.source, interval.source.draws.weights, []
    if _has_labels(source.model):
        responses = source.responses(eta)
        chances = (responses @ _classes_above(source.model, x) for x in above)
    else:
        (observations,) = observations_of(source, eta, trials)
        chances = (observations.sf(float(x)) for x in above)
    for each in chances:
        mean = (each @ weights).clip(max=1)
        found.append(np.column_stack([mean, *ends_of(each, weights, interval.ci_prob, False)]))
    return np.stack(found, axis=1)
