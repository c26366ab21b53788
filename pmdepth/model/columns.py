"""The design columns that a model takes, and how they relate to the user's raw rows."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pmdepth.core.layout import Layout


@dataclass(frozen=True, eq=False)
class Columns:
    """The columns that users pass.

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


Relation = Literal["same", "other names", "same names", "unknown"]


@dataclass(frozen=True)
class RawForm:
    """How a model's raw rows relate to its design columns.

    Attributes
    ----------
    inputs
        The variables of a formula, or the `pm.Data` that have a value for each row.
    relation
        "same" if the design columns are the raw ones. Otherwise "same names" if a raw table can
        have all their names, and "other names" if not. A file of version 1 gives "unknown".
    """

    inputs: tuple[str, ...] = ()
    relation: Relation = "same"

    @property
    def differs(self) -> bool:
        """Whether raw rows are known not to be design columns."""
        return self.relation in ("other names", "same names")
