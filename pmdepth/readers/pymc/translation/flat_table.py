"""Laying out a model's `pm.Data` as one flat table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import pandas as pd

from pmdepth.model.expressions import NotTranslatableError
from pmdepth.model.labels import is_counting
from pmdepth.readers.pymc.data import TrainingData


def with_rows(data: TrainingData, names: Sequence[str], n_rows: int) -> list[str]:
    """Return those of the named data that have a value for each row, and not for each group."""
    found = []
    for name in names:
        shape, dims = data.values[name].shape, data.dims[name] or [None] * data.values[name].ndim
        others = data.fixed_dims - data.row_dims
        axes = [at for at, n in enumerate(shape) if n == n_rows and dims[at] not in others]
        axes = [at for at in axes if dims[at] in data.row_dims] or axes
        if axes and (axes[0] or len(shape) > 2):
            raise NotTranslatableError(
                f"{name!r} has shape {shape}, and only a vector, or a matrix with the rows first, "
                "can be columns of a table"
            )
        found += [name] * bool(axes)
    return found


def matrix_columns(
    data: TrainingData, coords: Mapping[str, pd.Index]
) -> dict[str, tuple[str, ...]]:
    """Name the columns of some matrices by their coordinates, unlike any other column or datum."""
    labels = {x: tuple(map(str, own)) if has_names(own) else () for x, own in coords.items()}
    uses = Counter([*data.dims, *(label for own in labels.values() for label in own)])
    columns = {}
    for name, own in labels.items():
        plain = own and all(uses[label] == 1 for label in own)
        within = own or range(data.values[name].shape[1])
        columns[name] = own if plain else tuple(f"{name}[{label}]" for label in within)
    return columns


def has_names(coords: pd.Index) -> bool:
    """Whether coordinates are distinct, and do more than count."""
    return len(set(map(str, coords))) == len(coords) > 0 and not is_counting(coords)
