"""The design columns of a model: one for each thing that a coefficient multiplies."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmdepth.core.layout import Layout
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.expressions import Factor
from pmdepth.model.levels import Levels


class RowLabels(NamedTuple):
    """The coordinates of the coefficients that name single training rows, and are not shipped."""

    #: Each such dimension, with the positions of those of its coordinates.
    dims: tuple[tuple[str, tuple[int, ...]], ...] = ()
    #: The same, with the odd group of one row too. Scoring needs its label, but a report does not.
    in_reports: tuple[tuple[str, tuple[int, ...]], ...] = ()

    def numbered(self, names: Coefficients) -> Coefficients:
        """Replace these coordinates by 0, 1, 2, or by "#0", "#2" if their dimension has others."""
        coords = dict(names.coords)
        for dim, places in self.dims:
            hidden = set(places)
            own = [f"#{at}" if at in hidden else x for at, x in enumerate(coords[dim])]
            coords[dim] = pd.Index(range(len(own)) if len(hidden) == len(own) else own, name=dim)
        return replace(names, coords=coords)

    def withheld(self, factor: Factor, names: Coefficients) -> Factor:
        """Replace a factor's labels among these coordinates by others, which no row will have."""
        own = factor.labels or factor.levels
        for dim, places in self.dims:
            coords = names.coords[dim]
            # A reference level has no coordinate, and is withheld too.
            if len(own) - len(coords) not in (0, 1):
                continue
            rule = Levels.of((x, at) for at, x in enumerate(own))
            codes = rule.codes(coords.to_numpy(object))
            if (codes >= 0).all():
                shown = np.isin(np.arange(len(own)), np.delete(codes, places))
                new = tuple(x if shown[at] else _placeholder(x, at) for at, x in enumerate(own))
                return replace(factor, labels=new) if factor.labels else replace(factor, levels=new)
        return factor


def _placeholder(label: Any, position: int) -> str | float:
    """Return text for text and a number for a number, so inputs keep their type."""
    return f"(withheld {position})" if isinstance(label, str) else -0.5 - position


@dataclass(frozen=True, eq=False)
class Columns:
    """The names of the design columns, and how a table of them is read."""

    #: The names of the design columns, except the constant column, which has none.
    names: tuple[str, ...]
    #: Whether a table with named columns must use these names. If not, it may go by position.
    by_name: bool
    #: Whether a column of ones goes in front, for a named intercept or cutpoints.
    constant: bool
    layout: Layout
    #: The offset of each output, if all rows share it. None if each row has its own.
    offset: tuple[float, ...] | None
    #: The columns of a table that hold the offset, if it has them.
    offset_names: tuple[str, ...] = ()
    #: The dimension that ran over the columns, if the rows came as a DataArray.
    dims: tuple[str, ...] = ()
    #: The columns that a small model does not use. They may be absent, and are read as zeros.
    unused: frozenset[str] = frozenset()
    #: The labels of single training rows. `names` has numbers in their place.
    row_labels: RowLabels = RowLabels()  # noqa: RUF009

    def __post_init__(self) -> None:
        if self.offset is None and not self.offset_names:
            vars(self).update(offset_names=offset_labels(self.names, self.layout.outputs))

    @property
    def width(self) -> int:
        """The number of columns, with the constant one."""
        return self.constant + len(self.names)

    @cached_property
    def needed(self) -> tuple[str, ...]:
        """The names that a table must have."""
        return tuple(name for name in self.names if name not in self.unused)


def offset_labels(names: Collection[str], outputs: int) -> tuple[str, ...]:
    """Name an offset's columns so that they differ from the design columns ``names``."""
    labels = ["offset"] if outputs == 1 else [f"offset[{at}]" for at in range(outputs)]
    while set(labels) & set(names):
        labels = [f"_{label}" for label in labels]
    return tuple(labels)
