"""Turning a table into a design matrix, whether it holds design columns or a model's inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, islice
from operator import attrgetter
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix, chunks, dense, stored_width
from pmdepth.core.blocks import BLOCK_CELLS, B, Blocks, LocalBlocks, Report, in_threads
from pmdepth.messages import counted, listed
from pmdepth.model.checks import as_numbers, coerced, require_finite
from pmdepth.model.columns import Columns
from pmdepth.model.expressions import Evaluation, Factor
from pmdepth.model.fixed import CHANGE_CURE, differs, passed_values
from pmdepth.model.levels import LONG_IN_SINGLE, MISSING, SPACES, UNSEEN, as_texts, instant
from pmdepth.model.table import Frame, RowTable, cure_for, per_row, read_columns
from pmdepth.model.terms import Terms

T = TypeVar("T")

#: How many refused rows an error describes.
BAD_ROWS_SHOWN = 3

NO_NEW_GROUPS = "The model has data for each group, and so cannot score one that lacks them."

#: The number of rows times the number of terms in one block, chosen to fit the CPU cache.
TERM_CELLS = 2**18


@dataclass(frozen=True, eq=False)
class Design:
    """The user's rows as a predictor reads them. It is a copy, so later changes do not matter."""

    #: Of shape (rows, columns). The constant column, if there is one, comes first. A predictor that
    #: is not linear has no columns, and an offset of zeros.
    matrix: Matrix
    #: Of shape (rows, outputs). It is NaN on a blank row.
    offset: Array
    index: pd.Index
    #: The columns that the rows were read from, and each row's position in them.
    table: Mapping[str, Any] | None = None
    positions: Array | None = None
    #: If blank rows were left out of this design, the design that has them.
    whole: Design | None = None
    #: After `with_blanks_as_zeros`, a mask of the rows that were blank.
    zeroed: Array | None = None
    #: If `matrix` has unseen groups as the average of the others, the rows' extra columns.
    unseen: Array | None = None
    #: After `new_groups.told_apart`, the (rows, groupings) number of each row's unseen group.
    group_numbers: Array | None = None

    @classmethod
    def of_inputs(
        cls, table: Mapping[str, Any], index: pd.Index, outputs: int, blank: Array | None = None
    ) -> Design:
        """Return the design of a predictor that is not linear, from an array for each input."""
        offset = np.zeros((len(index), outputs))
        if blank is not None:
            offset[blank] = np.nan
        return cls(np.empty((len(index), 0)), offset, index, table, np.arange(len(index)))

    @classmethod
    def joined(cls, pieces: Sequence[Design]) -> Design:
        """Concatenate designs, with a dense matrix and one table."""
        matrix = np.concatenate([dense(piece.matrix) for piece in pieces])
        offset = np.concatenate([piece.offset for piece in pieces])
        index = pieces[0].index.append([piece.index for piece in pieces[1:]])
        tables = [piece.inputs() for piece in pieces]
        table = {name: np.concatenate([x[name] for x in tables]) for name in tables[0]}
        unseen = None if pieces[0].unseen is None else np.concatenate([x.unseen for x in pieces])
        return cls(matrix, offset, index, unseen=unseen).with_table(table)

    @property
    def blank(self) -> Array:
        """A mask of the rows that cannot be scored, which exist only with ``errors="coerce"``."""
        return np.isnan(self.offset[:, 0])

    def __len__(self) -> int:
        return len(self.index)

    def take(self, which: Array | slice) -> Design:
        optional = self.positions, self.zeroed, self.unseen, self.group_numbers
        at, *others = (None if x is None else x[which] for x in optional)
        parts = self.matrix[which], self.offset[which], self.index[which]
        return Design(*parts, self.table, at, None, *others)

    def with_table(self, table: Mapping[str, Any]) -> Design:
        """Keep the columns that these rows were read from."""
        return replace(self, table=table, positions=np.arange(len(self)) if table else None)

    def inputs(self) -> dict[str, Any]:
        """Return these rows' input columns by name, from `table`."""
        return RowTable({name: x[self.positions] for name, x in (self.table or {}).items()})

    def without_blanks(self) -> Design:
        """Drop the blank rows. If there were any, the result keeps this design as `whole`."""
        return replace(self.take(~self.blank), whole=self) if self.blank.any() else self

    def with_blanks_as_zeros(self) -> Design:
        """Let blank rows be scored like any others. The caller must discard their results."""
        if not (blank := self.blank).any():
            return self
        return replace(self, offset=np.where(blank[:, None], 0, self.offset), zeroed=blank)

    def changed(self, function: Callable[[Design], Design]) -> Design:
        """Return ``function(self)``. A `LazyDesign` applies the function to each partition."""
        return function(self)

    def select(self, which: Array) -> Design:
        """Do as `take` does. Only in a `LazyDesign` do they differ: `take` fetches the rows."""
        return self.take(which)

    def blocks(self, to_rows: Callable[[Design], B], size: int, report: Report) -> Blocks[B]:
        """Return the rows' predicates, in blocks of ``size`` rows."""
        parts = chunks(len(self), 1, size)
        return LocalBlocks([lambda part=part: to_rows(self.take(part)) for part in parts], report)

    def in_blocks(self, function: Callable[[Design], T]) -> list[T]:
        """Return the function's result for each block of the rows."""
        return self._in_threads(lambda part: function(self.take(part)))

    def read_per_row(self, read: Callable[[Any, pd.Index], Array], values: Any, what: str) -> Array:
        """Return ``read(values, index)`` for values given per row, such as the response.

        If blank rows were dropped from this design, their values are dropped first.
        """
        if self.whole is not None:
            values = per_row(values, self.whole.index, what)[~self.whole.blank]
        return read(values, self.index)

    def map(self, function: Callable[[Design, Array], T], outcomes: Array) -> list[T]:
        """Return the function's result for each block of the rows, with the block's outcomes."""
        return self._in_threads(lambda part: function(self.take(part), outcomes[part]))

    def _in_threads(self, function: Callable[[slice], T]) -> list[T]:
        parts = list(chunks(len(self), stored_width(self.matrix), BLOCK_CELLS))
        return in_threads(lambda at: function(parts[at]), len(parts))


def with_blank_rows(table: Any, design: Any) -> Any:
    """Put an empty row into a table of results for each blank row that its design left out."""
    if design.whole is None:
        return table
    blank = np.concatenate(design.whole.in_blocks(attrgetter("blank")))
    numbered = table.set_axis(np.flatnonzero(~blank))
    return numbered.reindex(range(len(blank))).set_axis(design.whole.index)


def is_usable_offset(offset: Array, log_link: bool) -> Array:
    """Mark the finite offsets. Under the log link, minus infinity (no exposure) is usable too."""
    return offset < np.inf if log_link else np.isfinite(offset)


def read_design(
    columns: Columns,
    X: Any,
    offset: Any = None,
    coerce: bool | None = None,
    log_link: bool = False,
) -> Design:
    """Check and copy a table of design columns. With ``coerce``, bad rows are left blank."""
    frame = Frame.of(X, len(columns.names), columns.names)
    if columns.unused and frame.width < len(columns.names):
        frame = Frame.of(X, len(columns.needed), columns.needed)
    matrix = frame.numbers(_positions(columns, frame), columns.constant, coerce)
    offset = _offset(columns, frame, offset)
    usable = is_usable_offset(offset, log_link)
    if coerce:
        finite = np.isfinite(abs(matrix).sum(axis=1)) & usable.all(axis=1)
        offset = np.where(finite[:, None], offset, np.nan)
        cells = matrix if isinstance(matrix, np.ndarray) else matrix.data
        cells[~np.isfinite(cells)] = 0
    elif not usable.all():
        axes = [("row", frame.index)]
        require_finite(np.where(usable, 0, offset), "offset", axes, cure_for(coerce))
    return Design(_with_unused(columns, matrix) if columns.unused else matrix, offset, frame.index)


def _with_unused(columns: Columns, matrix: Matrix) -> Matrix:
    """Insert a column of zeros for each design column that a small model does not use."""
    used = [True] * columns.constant + [name not in columns.unused for name in columns.names]
    cells = sparse.csr_array(matrix)
    places = np.flatnonzero(used)[cells.indices]
    return sparse.csr_array((cells.data, places, cells.indptr), (cells.shape[0], len(used)))


def _positions(columns: Columns, frame: Frame) -> list[int]:
    """Find the design columns in a table: by name if it uses their names, and else by position."""
    if frame.names is not None and (columns.by_name or set(columns.names) & set(frame.names)):
        return frame.positions(columns.needed)
    labels = frame.names or [""] * frame.width
    positions = [at for at, name in enumerate(labels) if name not in columns.offset_names]
    if len(positions) == len(columns.names):
        return list(compress(positions, (name not in columns.unused for name in columns.names)))
    if len(positions) != len(columns.needed):
        hint = " The intercept has no column." if columns.constant else ""
        raise ValueError(
            f"X has {len(positions)} columns, but the coefficients need {len(columns.needed)}: "
            f"{listed(columns.needed)}.{hint}"
        )
    return positions


def _offset(columns: Columns, frame: Frame, given: Any) -> Array:
    """Take the (rows, outputs) offset from the argument, the table or the model, in that order."""
    shape, names = (len(frame.index), columns.layout.outputs), columns.offset_names
    if isinstance(given, str):
        given = frame.numbers(frame.positions([given]), coerce=True)
    elif given is None and names and set(names) <= set(frame.names or ()):
        given = frame.numbers(frame.positions(names), coerce=True)
    elif given is None and columns.offset is not None:
        return np.broadcast_to(columns.offset, shape)
    elif given is None:
        column = f", or a column {listed(names)}" if names else ""
        raise ValueError(f"This model has an offset for each row. Pass offset={column}.")
    if np.ndim(given):
        given = per_row(frame.pairable(given), frame.index, "offset")
    offset = as_numbers(given, "offset").reshape(-1, *np.shape(given)[1:] or [1]).copy()
    if offset.ndim != 2 or offset.shape[1] not in (1, shape[1]):
        raise ValueError(f"offset has shape {offset.shape}; expected one number a row.")
    return np.broadcast_to(offset, shape)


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
    #: Whether an offset may be minus infinity, as the log of an exposure of 0 is.
    log_link: bool
    #: The values that the rows bring for data that the model holds at their training values.
    passed: Mapping[str, Array]

    @classmethod
    def of(
        cls,
        terms: Terms,
        X: Any,
        average_groups: bool = False,
        coerce: bool = False,
        log_link: bool = False,
    ) -> Self:
        """Pick the inputs out of X, code the levels of its factors, and make numbers float64."""
        columns, index = read_columns(terms, X)
        codes = {x: _codes(x, columns) for x in terms.factors if isinstance(x.source, str)}
        columns |= {name: _numbers(name, columns[name], coerce) for name in terms.numbers}
        passed = passed_values(terms, X, index)
        return cls(terms, columns, codes, index, average_groups, coerce, log_link, passed)

    def __len__(self) -> int:
        return len(self.index)

    def in_blocks(self, function: Callable[[Design], Any]) -> list[Any]:
        """Return the function's result for the design of each block of the rows.

        Unless `coerce` is set, raises a ValueError if any row cannot be scored.
        """
        parts = list(chunks(len(self), 1, self._block_rows))

        def score(at: int) -> tuple[Array, Any]:
            design, bad = self._design(parts[at])
            return bad + parts[at].start, function(design) if self.coerce or not len(bad) else None

        bad, results = zip(*in_threads(score, len(parts)), strict=True)
        if not self.coerce and any(map(len, bad)):
            raise self._refusal(np.concatenate(bad))
        return list(results)

    def label_hashes(self, factors: Sequence[Factor]) -> Array:
        """Return a hash of each row's labels in some factors, the same in every block of rows."""
        labels = pd.DataFrame(dict(enumerate(x for y in factors for x in self._labels(y))))
        return pd.util.hash_pandas_object(labels, index=False).to_numpy()

    def _labels(self, factor: Factor) -> list[Array]:
        """Return one or more columns of text that tell a factor's levels apart, unseen ones too."""
        if isinstance(factor.source, str):
            return [as_texts(self.columns[self.codes[factor][0]])]
        if factor.labels:  # The source gives codes, and the same one to every unseen level.
            return [as_texts(self.columns[x]) for x in Terms((), (factor.source,), 0).inputs]
        return [as_texts(self.evaluation().value(factor.source))]

    @property
    def _block_rows(self) -> int:
        return TERM_CELLS // max(len(self.terms.terms), 1)

    def _index(self, part: slice) -> pd.Index:
        return self.index if part.stop - part.start >= len(self) else self.index[part]

    def evaluation(self, part: slice = slice(None)) -> Evaluation:
        """Return what works out expressions on some of the rows, by default on all."""
        columns = {name: values[part] for name, values in self.columns.items()}
        return Evaluation(columns, {x: codes[part] for x, (_, codes) in self.codes.items()})

    def _design(self, part: slice) -> tuple[Design, Array]:
        """Return a block's design, and the positions in it of the rows that cannot be scored."""
        index, evaluation = self._index(part), self.evaluation(part)
        matrix, offset = self.terms.design(evaluation, len(index), self.average_groups)
        cells = matrix.data.reshape(len(index), -1)
        bad = ~is_usable_offset(offset, self.log_link).all(axis=1)
        if not (finite := np.isfinite(cells)).all():
            bad |= ~finite.all(axis=1)
        bad = self._bad_inputs(evaluation, part, bad)
        cells[bad], offset[bad] = 0, np.nan
        if self.terms.overlap:
            matrix.sum_duplicates()
        return Design(matrix, offset, index).with_table(evaluation.columns), np.flatnonzero(bad)

    def _bad_inputs(self, evaluation: Evaluation, part: slice, bad: Array) -> Array:
        """Mark in ``bad`` the rows with an unusable input, which a comparison or bound can hide."""
        for name in self.terms.finite_inputs:
            bad |= ~np.isfinite(self.columns[name][part])
        for _, codes in self.codes.values():
            bad |= codes[part] == MISSING
        for _, changed in self._changes(evaluation, part):
            bad |= changed
        return bad

    def _changes(self, evaluation: Evaluation, part: slice) -> Iterator[tuple[str, Array]]:
        """Yield each `passed` column, with a mask of the rows that lack its training value."""
        for held in (x for x in self.terms.held if x.column in self.passed):
            yield held.column, differs(self.passed[held.column][part], evaluation.value(held.value))

    def _refusal(self, bad: Array) -> ValueError:
        """Return the error for the rows at positions ``bad``, with causes for the first few."""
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
            shown.append(f"{counted(others, 'more row')} cannot be scored.")
        shown.append('Mend or drop such rows, or pass errors="coerce" to leave them blank.')
        if averaging_helps:
            shown.append('new_groups="population" scores an unseen group as one more of its kind.')
        return ValueError(" ".join(shown))

    def _causes(self, at: int) -> Iterator[str]:
        """Yield sentences on why one row cannot be scored, the plainest cause first."""
        row, evaluation = f"row {listed(self.index[[at]])}", self.evaluation(slice(at, at + 1))
        for name in (*self.terms.numbers, *(name for name, _ in self.codes.values())):
            value = self.columns[name][at]
            if pd.isna(value) or (name in self.terms.finite_inputs and np.isinf(value)):
                held = "NaN" if pd.isna(value) else "infinity"
                yield f"X holds {held} at {row}, column {name!r}."
        for factor, (name, codes) in self.codes.items():
            if codes[at] == MISSING:
                yield self._nearly_a_level(factor, name, at, row)
        unseen = [x for x in self.terms.factors if evaluation.codes(x)[0] == UNSEEN]
        for name, changed in self._changes(evaluation, slice(at, at + 1)):
            if changed[0] and self.average_groups and unseen:
                yield (
                    f"An unseen group cannot bring its own {name!r}, as at {row}. To use it, give "
                    "the model a pm.Data with a value for each row. Without the column, the group "
                    "is taken to be like any of the known ones."
                )
            elif changed[0] and not unseen:
                yield (
                    f"The model holds {name!r} at the training values, and cannot use the value at "
                    f"{row}. Leave the column out to score with those. {CHANGE_CURE}"
                )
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
                + f" {NO_NEW_GROUPS}"
                * (factor.is_group and factor not in self.terms.new_groups_in)
            )
        yield from self._undefined(evaluation, row)

    def _undefined(self, evaluation: Evaluation, row: str) -> Iterator[str]:
        """Yield sentences on what has no value on a row whose inputs are in order."""
        values = [(repr(term.name), evaluation.value(term.value)) for term in self.terms.terms]
        values += [("The offset", evaluation.value(offset)) for offset in self.terms.offsets]
        for name, value in values:
            if not np.isfinite(value).all():
                yield f"{name} holds {'NaN' if np.isnan(value).any() else 'infinity'} at {row}."
        yield f"The terms have no value at {row}."

    def _nearly_a_level(self, factor: Factor, name: str, at: int, row: str) -> str:
        """Say why a value that is present has the code `MISSING`, as a misspelt level has."""
        value = self.columns[name][at]
        held = f"{name!r} is {listed([value])} at {row}"
        if factor.columns[name].code(value) != MISSING:
            return f"{held}, where {listed(factor.columns)} name different groups."
        if factor.codes_only and name != factor.dimension:
            return f"{held}. It holds codes; the labels go in a column {factor.dimension!r}."
        if factor.columns[name].instants and not instant(str(value).strip(SPACES)):
            return (
                f"{held}, which is no ISO date such as 2024-01-31, and the levels are dates. "
                "Convert the column with pd.to_datetime(..., format=...)."
            )
        if isinstance(value, float | np.floating) and abs(float(value)) >= LONG_IN_SINGLE:
            return f"{held}, a float too coarse to tell levels apart. Pass integers or text."
        return (
            f"{held}, which is empty, or is one of {listed(factor.labels or factor.levels, 5)} in "
            "another case, spacing, spelling or Unicode form. Write it exactly as in training."
        )


def _codes(factor: Factor, columns: Mapping[str, Any]) -> tuple[str, Array]:
    """Return the name of the column that holds a factor, and the code of each row's level.

    If its codes and its labels are both given, a row on which they disagree gets `MISSING`.
    """
    name, *others = (name for name in factor.columns if name in columns)
    codes = factor.columns[name].codes(columns[name])
    for other in (factor.columns[x].codes(columns[x]) for x in others):
        codes = np.where((codes >= 0) & (other >= 0) & (codes != other), MISSING, codes)
    return name, codes


def _numbers(name: str, values: Any, coerce: bool) -> Array:
    """Return an input as float64, NaN where missing. Text is parsed only if ``coerce``."""
    if not isinstance(values, np.ndarray):
        numeric = values.dtype.kind in "biuf"
        values = values.to_numpy(float if numeric else object, na_value=np.nan)
    if values.dtype.kind in "OU" and coerce:
        values = coerced(values)
    elif values.dtype == object:
        values = np.where(pd.isna(values), np.nan, values)
    return as_numbers(values, f"The column {name!r} of X")
