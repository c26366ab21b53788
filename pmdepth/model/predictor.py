"""`Predictor`: the one interface through which parameters and rows become values.

Depth, the tables, the plots, the averages over draws and the monitor ask a predictor for values,
and for nothing else. A new kind of predictor implements the abstract members. It may override the
others, which are built on those alone, where it has a quicker way.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array, Matrix, chunks
from pmdepth.core.computed import ComputedPredicates
from pmdepth.core.predicates import Predicates
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.dask import LazyDesign, in_partitions
from pmdepth.model.designs import Design, InputRows
from pmdepth.model.families import Family
from pmdepth.model.new_groups import NewEffects
from pmdepth.model.outcomes import by_class
from pmdepth.model.rows import NO_ROW_SCORED, RowOptions, RowsToScore, of_each_row
from pmdepth.model.saved_terms import require_no_leak
from pmdepth.model.table import as_table, copied_columns, has_lazy_rows
from pmdepth.model.terms import Terms

#: About this many values are computed at once: for a block of the search, and for predictions.
BLOCK_VALUES, PREDICTED_VALUES = 2**23, 2**20


class KeptDraws(Protocol):
    """What a predictor is told of some draws. `RepresentativeDraws` describes each member."""

    @property
    def vectors(self) -> Array: ...
    @property
    def weights(self) -> Array: ...
    @property
    def mean(self) -> Array: ...
    @property
    def adjusted(self) -> bool: ...
    @property
    def recentred(self) -> bool: ...
    @property
    def new_groups(self) -> NewEffects | None: ...


#: Yields the (rows, draws, outputs) values of consecutive rows.
AtDraws: TypeAlias = Callable[[Design], Iterator[Array]]


def new_effects(draws: KeptDraws, terms: Terms, slopes: Array, mean: Array) -> NewEffects:
    """Return the draws' own effects for an unseen group, or else ones that they borrow."""
    return draws.new_groups or NewEffects.borrowed(terms, slopes, mean, draws.adjusted)


@dataclass(frozen=True, eq=False)
class Predictor(ABC):
    """A function from a vector of parameters and a row to values on the scale of the link.

    It holds no vector. A subclass is a frozen dataclass too.
    """

    #: The names of the parameters.
    coefficients: Coefficients
    family: Family
    classes: Array | None
    #: After `joint.joined`, the link of each other parameter that has an output of its own.
    parameters: Mapping[str, Family] = field(default_factory=dict, kw_only=True)

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """The number of values of a row: one, or one for each unordered class or each cutpoint."""

    @property
    @abstractmethod
    def inputs(self) -> tuple[str, ...]:
        """The columns that rows must have."""

    @property
    @abstractmethod
    def untranslated(self) -> str | None:
        """Why it cannot be saved or exported, as a clause that follows "because"; else None."""

    @abstractmethod
    def design(self, X: Any, options: RowOptions, offset: Any) -> Design | InputRows:
        """Check and copy one table that is in memory; see `Design.of_inputs`.

        A row that cannot be scored is refused, or left blank if ``options.coerce``. ``offset`` is
        the user's argument, cut to the rows of this table.
        """

    @abstractmethod
    def values(self, design: Design, vectors: Array) -> Array:
        """Return the (rows, points, outputs) values at (points, parameters) vectors.

        The rows are those at ``design.positions`` in ``design.table``, and none of them is blank.
        Several threads may call this at once.
        """

    @property
    def terms(self) -> Terms | None:
        """The expressions that turn a flat table of inputs into values, if it has them."""
        return None

    @property
    def formula(self) -> Any:
        """The same as a `FormulaPredictor`, if it is not linear and has `terms`; otherwise None."""
        return None

    def without_row_labels(self) -> Predictor:
        """Return the predictor as it is shipped, with numbers for the labels of single rows."""
        return self

    def exported_terms(self, target: str) -> Terms:
        """Return the terms to write as ``target``, unless they need Python or give a row away."""
        self.require_translation(target)
        terms = self.without_row_labels()._written_out()
        require_no_leak(terms, f"written as {target}")
        return terms

    def _written_out(self) -> Terms:
        assert self.terms is not None
        return self.terms

    def require_translation(self, target: str | None = None) -> None:
        """Refuse to save a predictor that is `untranslated`, or to write it as ``target``."""
        if self.untranslated is not None:
            raise ValueError(
                f"This model cannot be {f'written as {target}' if target else 'saved'}, because "
                f"{self.untranslated}. Its parameters are in fit.coef."
            )

    # Values.

    def outputs(self, design: Design, vector: Array) -> Array:
        """Return the (rows, outputs) values at one vector."""
        return self._of_any_rows(design, vector[None])[:, 0]

    def at(self, vector: Array) -> Callable[[Design], Array]:
        """Return `outputs` as a function of the rows, for a vector that is used many times."""
        return partial(self.outputs, vector=vector)

    def at_draws(self, draws: KeptDraws) -> AtDraws:
        """Return the function that gives rows their values under these draws.

        The draws are used as they are. Shifting them would move a curve's draws off their ridge.
        """
        return partial(self._in_chunks, draws.vectors)

    def predicates(self, design: Design, contrasts: Array, cut: float = 0.0) -> Predicates:
        """Return ``contrasts @ outputs - cut`` on each row, as functions of the parameters.

        Predicates of any rows of one table can be joined.
        """
        assert design.positions is not None
        compute = partial(self._contrasted, design.table, contrasts)
        return ComputedPredicates.of(compute, design.positions, design.offset @ contrasts.T - cut)

    def block_rows(self, design: Design, n_draws: int) -> int:
        """Return how many rows make one block of predicates, in a pass over the rows."""
        per_row = max(len(self.family.contrasts(self.n_outputs)), self.n_outputs)
        return max(BLOCK_VALUES // (per_row * n_draws), 1)

    def without_reader(self) -> Predictor:
        """Return a predictor for designs that are already read, which is light enough to send."""
        return self

    def _of_any_rows(self, design: Design, vectors: Array) -> Array:
        """Return `values` plus the offset. A blank row gets its offset alone."""
        blank = design.blank if design.zeroed is None else design.zeroed
        if len(design) and not blank.any():
            values = self.values(design, vectors)
            return values + design.offset[:, None] if design.offset.any() else values
        values = np.repeat(design.offset[:, None], len(vectors), axis=1)
        if not blank.all():
            values[~blank] += self.values(design.take(~blank), vectors)
        return values

    def _in_chunks(self, vectors: Array, design: Design) -> Iterator[Array]:
        for part in chunks(len(design), len(vectors) * self.n_outputs, PREDICTED_VALUES):
            values = self._of_any_rows(design.take(part), vectors)
            yield np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values

    def _contrasted(self, table: Any, contrasts: Array, positions: Array, points: Array) -> Array:
        """Return the (rows, predicates of each, points) values of some rows of a table."""
        rows = Design.of_inputs(table, pd.RangeIndex(len(positions)), self.n_outputs)
        values = self.values(replace(rows, positions=positions), points).transpose(0, 2, 1)
        return values if np.array_equal(contrasts, np.eye(self.n_outputs)) else contrasts @ values

    # What the ranges of the inputs, the saved summary of the rows and the monitor describe.

    def numbers(self, design: Design, names: Collection[str] | None = None) -> dict[str, Array]:
        """Return the inputs that are numbers, or the named ones. A matrix gives each column."""
        table, found = design.table or {}, dict[str, Array]()
        for name in (x for x in self.inputs if x in table):
            with suppress(TypeError, ValueError):  # A column of labels is left out.
                each = np.asarray(table[name][design.positions], float).reshape(len(design), -1).T
                found |= {name if len(each) == 1 else f"{name}[{k}]": x for k, x in enumerate(each)}
        return {name: x for name, x in found.items() if names is None or name in names}

    def summarised(self, design: Design) -> tuple[Matrix, tuple[str, ...]]:
        """Return the columns whose moments the monitor follows, and the inputs that they are."""
        numbers = self.numbers(design)
        return np.column_stack([*numbers.values(), design.offset]), tuple(numbers)

    def in_unseen_groups(self, design: Design) -> Array:
        """Mark the rows of groups that the posterior has no effect for."""
        return np.zeros(len(design), bool)

    # Reading the user's rows.

    def read(self, X: Any, options: RowOptions) -> RowsToScore:
        """Return the rows X, ready for `score`."""
        reader, X = self.reader_of(X)
        return reader._in_tables(reader.design, X, options)

    def read_sample(self, X: Any, options: RowOptions) -> Design:
        """Return the whole design of X without blank rows, for a fit or a table to pass over."""
        reader, X = self.reader_of(X)
        design = self._as_sample(reader._in_tables(reader.whole_design, X, options))
        design = design.without_blanks() if options.coerce else design
        if not len(design):
            raise ValueError(NO_ROW_SCORED)
        return design

    def score(self, rows: RowsToScore, function: Callable[[Design], Array], coerce: bool) -> Array:
        """Return ``function(design)`` for all the rows, as a Dask array if Dask holds them.

        With ``coerce``, a row that cannot be scored gets NaN or None.
        """
        scored = partial(of_each_row, function, coerce)
        if isinstance(rows, LazyDesign):
            # The result for one row tells Dask the type and the shape of the others.
            return rows.rowwise(scored, scored(self._placeholder_row()))
        return scored(rows)

    def table(self, X: Any) -> Any:
        """Return the user's rows as a table whose first axis runs over the rows."""
        return as_table(X)

    def reader_of(self, X: Any) -> tuple[Predictor, Any]:
        """Return the predictor that reads X, and X as a `table`, before Dask splits it."""
        return self, self.table(X)

    def whole_design(self, X: Any, options: RowOptions, offset: Any) -> Design:
        """Return the design of a table, with its other columns too, which other models may read."""
        rows = self.design(X, options, offset)
        design = rows if isinstance(rows, Design) else Design.joined(rows.in_blocks(replace))
        table = dict(design.table or {})
        return replace(design, table=copied_columns(X, design.index, without=table) | table)

    def _in_tables(self, read: Callable[..., Any], X: Any, options: RowOptions) -> Any:
        """Apply ``read`` to the table X, or to each of its partitions if Dask holds it."""
        if (offset := options.offset) is not None:
            offset, options = by_class(offset, self.classes), replace(options, offset=None)
        if has_lazy_rows(X):
            return in_partitions(partial(_read_table, read, options), X, offset)
        return read(X, options, offset)

    def _as_sample(self, design: Any) -> Any:
        """Fetch rows that Dask holds, since only the predicates of one table can be joined."""
        return design.take(np.arange(len(design))) if isinstance(design, LazyDesign) else design

    def _placeholder_row(self) -> Design:
        """Return one row whose values are zeros."""
        width = self.n_outputs + len(self.parameters)
        row = Design.of_inputs({}, pd.RangeIndex(1), width, np.ones(1, bool))
        return row.with_blanks_as_zeros()


def _read_table(read: Callable[..., Any], options: RowOptions, X: Any, offset: Any) -> Any:
    return read(X, options, offset)
