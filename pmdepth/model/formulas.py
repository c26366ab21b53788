"""`FormulaPredictor`: a predictor that is not linear, written as expressions of its parameters."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from pmdepth.core.arrays import Array, chunks
from pmdepth.model.columns import RowLabels
from pmdepth.model.designs import Design, InputRows
from pmdepth.model.expressions import Evaluation, Factor
from pmdepth.model.levels import UNSEEN
from pmdepth.model.new_groups import NewEffects
from pmdepth.model.predictor import AtDraws, KeptDraws, Predictor, new_effects
from pmdepth.model.rows import RowOptions
from pmdepth.model.terms import Terms, averages_groups

#: The values of one part of a formula that are computed at once, and those of all its parts.
PART_CELLS, FORMULA_CELLS = 2**16, 2**22

_POSITIONS = np.arange(PART_CELLS)

NO_OFFSET = "The predictor works out any offset itself. Leave offset= out."


class FormulaTable(dict[str, Any]):
    """The `Design.table` of a block of rows: its inputs, and what reading them has worked out."""

    #: The code of each row's level, for each factor that is a column.
    codes: Mapping[Factor, Array]
    #: The vector at which the rows were checked, their positions, and their values there.
    checked: tuple[Array, Array, Array]


@dataclass(frozen=True, eq=False)
class FormulaRows(InputRows):
    """A table of inputs. A row can be scored if the formula has a finite value on it."""

    #: The parameters at which that is checked.
    vector: Array = field(default_factory=lambda: np.empty(0))

    @property
    def _block_rows(self) -> int:
        return _cells_at_once(self.terms)

    def evaluation(self, part: slice = slice(None)) -> Evaluation:
        return super().evaluation(part).at(self.vector)

    def _design(self, part: slice) -> tuple[Design, Array]:
        index, evaluation = self._index(part), self.evaluation(part)
        values = np.empty((len(index), len(self.terms.offsets)))
        with np.errstate(all="ignore"):
            for at, formula in enumerate(self.terms.offsets):
                values[:, at] = evaluation.value(formula)
            bad = self._bad_inputs(evaluation, part, ~np.isfinite(values).all(axis=1))
            for factor in self.terms.factors:
                takes_new = self.average_groups and factor in self.terms.new_groups_in
                bad |= evaluation.codes(factor) < (UNSEEN if takes_new else 0)
        table = FormulaTable(evaluation.columns)
        table.codes = {x: codes[part] for x, (_, codes) in self.codes.items()}
        positions, blanks = _POSITIONS[: len(index)], np.flatnonzero(bad)
        offset = np.zeros(values.shape) if len(blanks) else np.broadcast_to(0.0, values.shape)
        if len(blanks):
            values[blanks], offset[blanks] = 0, np.nan
        table.checked = self.vector, positions, values
        return Design(np.empty((len(index), 0)), offset, index, table, positions), blanks

    def _undefined(self, evaluation: Evaluation, row: str) -> Iterator[str]:
        yield (
            f"The predictor is NaN or infinite at {row}, as it is where a negative number is under "
            "a power or a logarithm."
        )


@dataclass(frozen=True, eq=False)
class FormulaPredictor(Predictor):
    """Needs neither PyMC nor any code of the user's, and so can be saved and exported."""

    #: Terms without design columns, whose offsets are the formulas of the outputs.
    formulas: Terms
    #: The vector at which rows are checked, unless the options of the rows have another.
    example: Array
    row_labels: RowLabels = field(default_factory=RowLabels)
    #: Within `at_draws`, the function that gives some rows their (rows, draws, effects) effects in
    #: unseen groups. Otherwise those are the averages over the known groups.
    new_effects: Callable[[Design], Array] | None = None

    @property
    def terms(self) -> Terms:
        return self.formulas

    @property
    def formula(self) -> FormulaPredictor:
        return self

    @property
    def n_outputs(self) -> int:
        return len(self.formulas.offsets) - len(self.parameters)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.formulas.inputs

    @property
    def untranslated(self) -> None:
        return None

    def without_row_labels(self) -> FormulaPredictor:
        labels, names = self.row_labels, self.coefficients
        formulas = self.formulas.without_labels(labels, names)
        return replace(self, coefficients=labels.numbered(names), formulas=formulas)

    def design(self, X: Any, options: RowOptions, offset: Any) -> FormulaRows:
        if offset is not None:
            raise ValueError(NO_OFFSET)
        vector = self.example if options.vector is None else options.vector
        rows = FormulaRows.of(self.formulas, X, averages_groups(options.new_groups), options.coerce)
        return replace(rows, vector=vector)

    def outputs(self, design: Design, vector: Array) -> Array:
        if isinstance(table := design.table, FormulaTable):
            checked, positions, values = table.checked
            if checked is vector and positions is design.positions:
                return values
        return super().outputs(design, vector)

    def values(self, design: Design, vectors: Array) -> Array:
        columns, codes = self._read_again(design)
        values = np.empty((len(design), len(vectors), len(self.formulas.offsets)))
        places, effects = {}, np.empty(0)
        if self.new_effects and self._are_unseen(columns, codes).any():
            places, effects = self.formulas.group_parameters, self.new_effects(design)
        for rows in chunks(len(design), len(vectors), _cells_at_once(self.formulas)):
            own = Evaluation(*({k: x[rows] for k, x in each.items()} for each in (columns, codes)))
            evaluation = own.at(vectors, {x: effects[rows, :, at].T for x, at in places.items()})
            with np.errstate(all="ignore"):
                for at, formula in enumerate(self.formulas.offsets):
                    values[rows, :, at].T[...] = evaluation.value(formula)
        return values

    def at_draws(self, draws: KeptDraws) -> AtDraws:
        if not self.formulas.n_new_effects:
            return super().at_draws(draws)
        new = new_effects(draws, self.formulas, draws.vectors[:, None], draws.mean[None])
        with_new = replace(self, new_effects=partial(self._effects_of_rows, new))
        return partial(with_new._in_chunks, draws.vectors)

    def _effects_of_rows(self, new: NewEffects, rows: Design) -> Array:
        if rows.group_numbers is None:
            return np.broadcast_to(new.values[:, 0], (len(rows), *new.values[:, 0].shape))
        return new.of_groups(self.terms, rows.group_numbers)[:, :, 0]

    def in_unseen_groups(self, design: Design) -> Array:
        if not self.formulas.n_new_effects:
            return super().in_unseen_groups(design)
        return np.broadcast_to(self._are_unseen(*self._read_again(design)), len(design))

    def _are_unseen(self, columns: Mapping[Any, Array], codes: Mapping[Any, Array]) -> Array:
        evaluation = Evaluation(columns, codes)
        return np.any([evaluation.codes(x) == UNSEEN for x in self.formulas.new_groups_in], axis=0)

    def numbers(self, design: Design, names: Collection[str] | None = None) -> dict[str, Array]:
        own = [x for x in self.formulas.numbers if names is None or x in names]
        columns = self._read_again(design)[0] if own else {}
        return {name: columns[name] for name in own}

    def _read_again(self, design: Design) -> tuple[dict[Any, Array], dict[Any, Array]]:
        """Return the numbers and the codes of some rows, whichever predictor has read them."""
        table, at, terms = design.table, design.positions, self.formulas
        if isinstance(table, FormulaTable):
            numbers = {name: table[name][at] for name in terms.numbers}
            return numbers, {factor: codes[at] for factor, codes in table.codes.items()}
        rows = InputRows.of(terms, terms.without_fixed(design.inputs()), coerce=True)
        numbers = {name: rows.columns[name] for name in terms.numbers}
        return numbers, {factor: codes for factor, (_, codes) in rows.codes.items()}


def _cells_at_once(terms: Terms) -> int:
    return min(PART_CELLS, max(FORMULA_CELLS // terms.n_parts, 2**10))
