"""Raw rows on their way through a model's terms: converted, checked, and scored in blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array, chunks
from pmdepth.core.blocks import in_threads
from pmdepth.messages import listed
from pmdepth.model.checks import as_numbers, coerced
from pmdepth.model.designs import Design
from pmdepth.model.expressions import Evaluation, Factor, NotTranslatableError
from pmdepth.model.levels import MISSING, UNSEEN
from pmdepth.model.terms import Terms
from pmdepth.readers.agreement import SINGLE_PRECISION
from pmdepth.readers.raw_table import read_raw_table

#: The bad rows that an error describes.
BAD_ROWS_SHOWN = 3

#: Rows times terms in a block: few enough to stay in the cache.
TERM_CELLS = 2**18


@dataclass(frozen=True, eq=False)
class RawRows:
    """Raw rows whose design is made one block at a time.

    Attributes
    ----------
    terms
    columns
        The raw columns, those of numbers as float64.
    codes
        For each factor whose source is a column, its values as given and their codes.
    index
    average_groups
        Whether an unseen group is scored as the average over the groups.
    coerce
        Whether a row that cannot be scored gets an offset of NaN, and is not refused.
    """

    terms: Terms
    columns: Mapping[str, Any]
    codes: Mapping[Factor, tuple[Any, Array]]
    index: pd.Index
    average_groups: bool
    coerce: bool

    @classmethod
    def of(
        cls, terms: Terms, X: Any, average_groups: bool = False, coerce: bool = False
    ) -> RawRows:
        """Read raw rows in any form."""
        columns, index = read_raw_table(terms, X)
        codes = {
            factor: (columns[factor.source], factor.rule.codes(columns[factor.source]))
            for factor in terms.factors
            if isinstance(factor.source, str)
        }
        columns |= {name: _numbers(name, columns[name], coerce) for name in terms.numbers}
        return cls(terms, columns, codes, index, average_groups, coerce)

    def __len__(self) -> int:
        return len(self.index)

    def rowwise(self, function: Callable[[Design], Any]) -> Array:
        """Return an array that has an entry for each row."""
        results = self.in_blocks(function)
        return results[0] if len(results) == 1 else np.concatenate(results)

    def in_blocks(self, function: Callable[[Design], Any]) -> list[Any]:
        """Return the function's result for the design of each block of the rows."""
        parts = list(chunks(len(self), len(self.terms.terms), TERM_CELLS))

        def score(at: int) -> tuple[Array, Any]:
            design, bad = self._design(parts[at])
            return bad + parts[at].start, function(design) if self.coerce or not len(bad) else None

        bad, results = zip(*in_threads(score, len(parts)), strict=True)
        if not self.coerce and any(map(len, bad)):
            raise self._refusal(np.concatenate(bad))
        return list(results)

    def _evaluation(self, part: slice) -> Evaluation:
        columns = {name: values[part] for name, values in self.columns.items()}
        return Evaluation(
            columns, {factor: codes[part] for factor, (_, codes) in self.codes.items()}
        )

    def _design(self, part: slice) -> tuple[Design, Array]:
        """Return a block's design, and the positions in it of the rows that cannot be scored."""
        index = self.index if part.stop - part.start >= len(self) else self.index[part]
        matrix, offset = self.terms.design(self._evaluation(part), len(index), self.average_groups)
        cells = matrix.data.reshape(len(index), -1)
        # A comparison or a bound can hide a missing number, so the inputs are checked as well.
        needed = [cells, offset, *(self.columns[x][part, None] for x in self.terms.numbers)]
        bad = np.zeros(len(index), dtype=bool)
        for finite in map(np.isfinite, needed):
            if not finite.all():
                bad |= ~finite.all(axis=1)
        for _, codes in self.codes.values():
            bad |= codes[part] == MISSING
        cells[bad], offset[bad] = 0, np.nan
        if self.terms.overlap:
            matrix.sum_duplicates()
        return Design(matrix, offset, index), np.flatnonzero(bad)

    def _refusal(self, bad: Array) -> ValueError:
        shown = [next(self._causes(at)) for at in islice(bad, BAD_ROWS_SHOWN)]
        others = len(bad) - len(shown)
        more = f" {others:,} more row{'s' * (others > 1)} cannot be scored." if others else ""
        cure = 'Drop or impute such rows, or pass errors="coerce" to leave them blank.'
        if any(factor.is_group for factor in self.terms.factors):
            cure += ' new_groups="population" scores an unseen group as the average over groups.'
        return ValueError(f"{' '.join(shown)}{more} {cure}")

    def _causes(self, at: int) -> Iterator[str]:
        """Yield sentences on why one row cannot be scored, the plainest cause first."""
        row, evaluation = f"row {listed(self.index[[at]])}", self._evaluation(slice(at, at + 1))
        for name in self.terms.inputs:
            value = self.columns[name][at]
            if pd.isna(value) or (name in self.terms.numbers and np.isinf(value)):
                held = "NaN" if pd.isna(value) else "infinity"
                yield f"X holds {held} at {row}, column {name!r}."
        with np.errstate(all="ignore"):
            unseen = [x for x in self.terms.factors if evaluation.codes(x)[0] == UNSEEN]
            for factor in sorted(unseen, key=lambda x: x.is_group and self.average_groups):
                source = factor.source
                value = (
                    self.codes[factor][0][at]
                    if isinstance(source, str)
                    else evaluation.value(source)[0]
                )
                yield (
                    f"{factor.name!r} is {listed([value])} at {row}, an unseen "
                    f"{'group' if factor.is_group else 'level'}; the model knows "
                    f"{listed(factor.labels or factor.levels, 5)}."
                )
            values = [(repr(term.name), evaluation.value(term.value)) for term in self.terms.terms]
            values += [("The offset", evaluation.value(offset)) for offset in self.terms.offsets]
        for name, value in values:
            if not np.isfinite(value).all():
                yield f"{name} holds {'NaN' if np.isnan(value).any() else 'infinity'} at {row}."
        yield f"The terms have no value at {row}."


def require_same_design(terms: Terms, X: Any, design: Design) -> None:
    """Refuse a translation that does not give the model's own design on the raw rows X."""
    try:
        blocks = RawRows.of(terms, X).in_blocks(lambda block: block)
    except ValueError as error:
        raise NotTranslatableError(
            f"its translation fails on the training rows ({error})"
        ) from error
    if sum(map(len, blocks)) != len(design) or terms.width != design.matrix.shape[1]:
        raise NotTranslatableError("its rows are not those of its inputs")
    scale, start = _largest(design.matrix), 0
    for block in blocks:
        own = design.take(slice(start, start := start + len(block)))
        wrong = np.flatnonzero(_largest(block.matrix - own.matrix) > SINGLE_PRECISION * scale)
        names = [repr(term.name) for term in terms.terms if np.isin(term.columns, wrong).any()]
        if (_largest(block.offset - own.offset) > SINGLE_PRECISION * _largest(design.offset)).any():
            names.append("the offset")
        if names or len(wrong):
            what = next(iter(names), "a term")
            raise NotTranslatableError(f"the translation of {what} does not reproduce the model")


def _largest(matrix: Any) -> Array:
    largest = abs(matrix).max(axis=0)
    return np.ravel(largest if isinstance(largest, np.ndarray) else largest.toarray())


def _numbers(name: str, values: Any, coerce: bool) -> Array:
    if not isinstance(values, np.ndarray):
        numeric = values.dtype.kind in "biuf"
        values = values.to_numpy(float if numeric else object, na_value=np.nan)
    if values.dtype.kind in "OU" and coerce:
        values = coerced(values)
    elif values.dtype == object:
        values = np.where(pd.isna(values), np.nan, values)
    return as_numbers(values, f"The column {name!r} of X")
