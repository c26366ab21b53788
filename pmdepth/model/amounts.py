"""Reading what `predictive` needs of each row beside its inputs: its group, weight and trials."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.checks import as_numbers, coerced
from pmdepth.model.designs import Design
from pmdepth.model.rows import RowsToScore
from pmdepth.model.table import as_table, given_names, has_row_labels, per_row, without_labels


@dataclass(frozen=True, eq=False)
class Amounts:
    """Reads values that go with some rows. A number is NaN only on a row to be left blank."""

    rows: RowsToScore
    #: The table that the rows came from, and whether its rows have labels of their own.
    table: Any
    is_labelled: bool
    coerce: bool

    @classmethod
    def of(cls, X: Any, rows: RowsToScore, coerce: bool) -> "Amounts":
        """X is None for a fit's own rows."""
        if X is None:
            return cls(rows, rows.inputs() if isinstance(rows, Design) else {}, True, coerce)
        return cls(rows, table := as_table(X), has_row_labels(table), coerce)

    def groups(self, total: Any) -> pd.Series:
        """Return the group of each row, for the argument ``total``."""
        if total is True:
            return pd.Series("total", index=range(len(self.rows)))
        groups = pd.Series(self._column(total, "total must be True, or"), name=total)
        return groups if groups.hasnans else groups.infer_objects()

    def weights(self, weights: Any) -> Array:
        """Return the weight of each row, for the argument ``weights``."""
        if isinstance(weights, str):
            values = self._column(weights, "weights must hold a number for each row, or")
        else:
            values = self._per_row(
                weights if self.is_labelled else without_labels(weights), "weights"
            )
        numbers = self._numbers(values, "weights")
        return self._checked(numbers, np.isfinite(numbers), "weights must be finite numbers")

    def trials(self, terms: Sequence[str | float], own: Array | None, whole: bool) -> Array | None:
        """Return the sum of these columns and numbers, or else the trials of a fit's ``own`` rows.

        The result is None if there are neither. With ``whole``, fractions are refused.
        """
        if not terms or not {x for x in terms if isinstance(x, str)} <= set(
            given_names(self.table)
        ):
            return own
        trials = np.zeros(len(self.rows))
        for x in terms:
            trials += self._numbers(self._column(x, ""), repr(x)) if isinstance(x, str) else x
        valid = np.isfinite(trials) & (trials >= 0) & ((trials == trials.round()) | (not whole))
        rule = f"The trials {listed(terms)} must be {'whole ' * whole}numbers from 0 up"
        return self._checked(trials, valid, rule)

    def _column(self, name: Any, rule: str) -> Array:
        if not isinstance(name, str) or name not in (names := given_names(self.table)):
            raise ValueError(
                f"{rule} name one of the columns {listed(given_names(self.table))}; got {name!r}."
            )
        return self._per_row(self.table[names[name]], repr(name))

    def _per_row(self, values: Any, what: str) -> Array:
        values = [values] * len(self.rows) if pd.api.types.is_scalar(values) else values
        return per_row(values, self.rows.index, what)

    def _numbers(self, values: Array, what: str) -> Array:
        if values.shape[1:] not in ((), (1,)):
            raise ValueError(f"{what} has shape {values.shape}; expected one number a row.")
        values = values.ravel()
        if values.dtype.kind in "OU":
            values = (
                coerced(values)
                if self.coerce
                else np.where(pd.isna(values), np.nan, values.astype(object))
            )
        return as_numbers(values, what)

    def _checked(self, numbers: Array, valid: Array, rule: str) -> Array:
        wrong = ~valid & ~self.rows.blank if isinstance(self.rows, Design) else ~valid
        if wrong.any() and not self.coerce:
            raise ValueError(
                f"{rule}; got {numbers[wrong][0]:g} at row {listed(self.rows.index[wrong][:1])}. "
                'Mend or drop such rows, or pass errors="coerce" to leave them out.'
            )
        return np.where(valid, numbers, np.nan)


def blocks_with(rows: RowsToScore, numbers: Array) -> Iterator[tuple[Design, slice]]:
    """Yield each block of the rows with its positions. A row whose number is NaN becomes blank."""
    start = 0
    for design in rows.in_blocks(replace):
        part = slice(start, start := start + len(design))
        offset = np.where(np.isnan(numbers[part, None]), np.nan, design.offset)
        yield replace(design, offset=offset), part
