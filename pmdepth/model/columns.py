"""The design columns of a model: one for each thing that a coefficient multiplies."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from pmdepth.core.layout import Layout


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
