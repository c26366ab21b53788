"""Turning a model's inputs into its design a block at a time, and saying why a row is refused."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array, chunks
from pmdepth.core.blocks import in_threads
from pmdepth.messages import listed
from pmdepth.model.checks import as_numbers, coerced
from pmdepth.model.designs import Design, is_usable_offset
from pmdepth.model.expressions import Evaluation, Factor
from pmdepth.model.levels import LONG_IN_SINGLE, MISSING, UNSEEN
from pmdepth.model.table import read_columns
from pmdepth.model.terms import Terms

#: How many refused rows an error describes.
BAD_ROWS_SHOWN = 3

#: A block has this many rows times terms, which is few enough to stay in the cache.
TERM_CELLS = 2**18


@dataclass(frozen=True, eq=False)
class InputRows:
    """A table of a model's inputs, whose design is made one block of rows at a time."""

    terms: Terms
    #: The inputs. Those that must be numbers are float64.
    columns: Mapping[str, Any]
    #: For each factor that is a column: the column's name, and the code of each of its values.
    codes: Mapping[Factor, tuple[str, Array]]
    index: pd.Index
    #: Whether an unseen group is scored as the average over the groups.
    average_groups: bool
    #: Whether a row that cannot be scored is left blank, and is not refused.
    coerce: bool
    log_link: bool

    @classmethod
    def of(
        cls,
        terms: Terms,
        X: Any,
        average_groups: bool = False,
        coerce: bool = False,
        log_link: bool = False,
    ) -> InputRows:
        columns, index = read_columns(terms, X)
        codes = {x: _codes(x, columns) for x in terms.factors if isinstance(x.source, str)}
        columns |= {name: _numbers(name, columns[name], coerce) for name in terms.numbers}
        return cls(terms, columns, codes, index, average_groups, coerce, log_link)

    def __len__(self) -> int:
        return len(self.index)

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
        return Evaluation(columns, {x: codes[part] for x, (_, codes) in self.codes.items()})

    def _design(self, part: slice) -> tuple[Design, Array]:
        """Return a block's design, and the positions in it of the rows that cannot be scored."""
        index = self.index if part.stop - part.start >= len(self) else self.index[part]
        evaluation = self._evaluation(part)
        matrix, offset = self.terms.design(evaluation, len(index), self.average_groups)
        cells = matrix.data.reshape(len(index), -1)
        # A comparison or a bound can hide a missing number, so the inputs are checked as well.
        needed = [cells, *(self.columns[x][part, None] for x in self.terms.finite_inputs)]
        bad = ~is_usable_offset(offset, self.log_link).all(axis=1)
        for finite in map(np.isfinite, needed):
            if not finite.all():
                bad |= ~finite.all(axis=1)
        for _, codes in self.codes.values():
            bad |= codes[part] == MISSING
        cells[bad], offset[bad] = 0, np.nan
        if self.terms.overlap:
            matrix.sum_duplicates()
        return Design(matrix, offset, index).with_table(evaluation.columns), np.flatnonzero(bad)

    def _refusal(self, bad: Array) -> ValueError:
        with np.errstate(all="ignore"):
            shown = [next(self._causes(at)) for at in islice(bad, BAD_ROWS_SHOWN)]
            averaged = replace(self, average_groups=True)
            averaging_helps = any(
                not len(averaged._design(slice(at, at + 1))[1]) for at in bad[:BAD_ROWS_SHOWN]
            )
        if averaging_helps and self.terms.own_effects:
            return ValueError(
                f"{listed(self.terms.own_effects)} gives each training row an effect of its own, "
                'which says nothing of a new row. Pass new_groups="population" to use the average '
                "of those effects."
            )
        if others := len(bad) - len(shown):
            shown.append(f"{others:,} more row{'s' * (others > 1)} cannot be scored.")
        shown.append('Mend or drop such rows, or pass errors="coerce" to leave them blank.')
        if averaging_helps:
            shown.append('new_groups="population" scores an unseen group as the average one.')
        return ValueError(" ".join(shown))

    def _causes(self, at: int) -> Iterator[str]:
        """Yield sentences on why one row cannot be scored, the plainest cause first."""
        row, evaluation = f"row {listed(self.index[[at]])}", self._evaluation(slice(at, at + 1))
        for name in (*self.terms.numbers, *(name for name, _ in self.codes.values())):
            value = self.columns[name][at]
            if pd.isna(value) or (name in self.terms.finite_inputs and np.isinf(value)):
                held = "NaN" if pd.isna(value) else "infinity"
                yield f"X holds {held} at {row}, column {name!r}."
        for factor, (name, codes) in self.codes.items():
            if codes[at] == MISSING:
                yield self._nearly_a_level(factor, name, at, row)
        unseen = [x for x in self.terms.factors if evaluation.codes(x)[0] == UNSEEN]
        for factor in sorted(unseen, key=lambda x: x.is_group and self.average_groups):
            if isinstance(factor.source, str):
                name = self.codes[factor][0]
                value = self.columns[name][at]
            else:
                name, value = factor.name, np.ravel(evaluation.value(factor.source))[0]
            holds_codes = factor.codes_only and name != factor.dimension
            yield (
                f"{name!r} is {listed([value])} at {row}, an unseen "
                f"{'group' if factor.is_group else 'level'}; the model knows "
                f"{listed(factor.levels if holds_codes else factor.labels or factor.levels, 5)}."
            )
        values = [(repr(term.name), evaluation.value(term.value)) for term in self.terms.terms]
        values += [("The offset", evaluation.value(offset)) for offset in self.terms.offsets]
        for name, value in values:
            if not np.isfinite(value).all():
                yield f"{name} holds {'NaN' if np.isnan(value).any() else 'infinity'} at {row}."
        yield f"The terms have no value at {row}."

    def _nearly_a_level(self, factor: Factor, name: str, at: int, row: str) -> str:
        """Say why a value that is neither absent nor a new level has no code."""
        value = self.columns[name][at]
        held = f"{name!r} is {listed([value])} at {row}"
        if factor.columns[name].code(value) != MISSING:
            return f"{held}, where {listed(factor.columns)} name different groups."
        if factor.codes_only and name != factor.dimension:
            return f"{held}. It holds codes; the labels go in a column {factor.dimension!r}."
        if isinstance(value, float | np.floating) and abs(float(value)) >= LONG_IN_SINGLE:
            return f"{held}, a float too coarse to tell levels apart. Pass integers or text."
        return (
            f"{held}, which is empty, or is one of {listed(factor.labels or factor.levels, 5)} in "
            "another case, spacing or spelling. Write it exactly as in training."
        )


def _codes(factor: Factor, columns: Mapping[str, Any]) -> tuple[str, Array]:
    """Return the name and the codes of a factor's column. Two that disagree give `MISSING`."""
    name, *others = (name for name in factor.columns if name in columns)
    codes = factor.columns[name].codes(columns[name])
    for other in (factor.columns[x].codes(columns[x]) for x in others):
        codes = np.where((codes >= 0) & (other >= 0) & (codes != other), MISSING, codes)
    return name, codes


def _numbers(name: str, values: Any, coerce: bool) -> Array:
    if not isinstance(values, np.ndarray):
        numeric = values.dtype.kind in "biuf"
        values = values.to_numpy(float if numeric else object, na_value=np.nan)
    if values.dtype.kind in "OU" and coerce:
        values = coerced(values)
    elif values.dtype == object:
        values = np.where(pd.isna(values), np.nan, values)
    return as_numbers(values, f"The column {name!r} of X")
