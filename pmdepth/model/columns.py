"""The design columns of a model: one for each thing that a coefficient multiplies."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from pmdepth.core.layout import Layout


@dataclass(frozen=True, eq=False)
class Columns:
    """The design columns.

    Attributes
    ----------
    names
        The label of each, without the constant column.
    by_name
        Whether a table with named columns must have these names. Otherwise its columns are
        taken in order, unless they happen to have these names.
    constant
        Whether a column of ones goes in front, for a named intercept or cutpoints.
    layout
    offset
        The offset of every row, an output each; None if each row must bring its own.
    offset_names
        The columns of a table that hold the offset, if it has them.
    dims
        The dimension that ran over the columns, if the rows came as a DataArray.
    unused
        The names that a small model has no use for. They may be absent, and are read as zeros.
    """

    names: tuple[str, ...]
    by_name: bool
    constant: bool
    layout: Layout
    offset: tuple[float, ...] | None
    offset_names: tuple[str, ...] = ()
    dims: tuple[str, ...] = ()
    unused: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if self.offset is None and not self.offset_names:
            vars(self).update(offset_names=offset_labels(self.names, self.layout.outputs))

    @cached_property
    def needed(self) -> tuple[str, ...]:
        """The names that a table must have."""
        return tuple(name for name in self.names if name not in self.unused)


def offset_labels(names: Collection[str], outputs: int) -> tuple[str, ...]:
    """Name the columns of an offset unlike any of the design's, one of which may be "offset"."""
    labels = ["offset"] if outputs == 1 else [f"offset[{at}]" for at in range(outputs)]
    while set(labels) & set(names):
        labels = [f"_{label}" for label in labels]
    return tuple(labels)
