"""The level of each row in each factor, with the unseen groups told apart by their labels."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.model.designs import Design, InputRows
from pmdepth.model.expressions import Constant, Evaluation, Factor
from pmdepth.model.formulas import FormulaTable
from pmdepth.model.levels import UNSEEN
from pmdepth.model.scorer import Scorer
from pmdepth.model.table import absent_inputs


def column_factors(model: Scorer) -> list[Factor]:
    """Return the factors whose levels are counted: those that are columns of the rows."""
    return [x for x in model.terms.factors if x.columns] if model.terms else []


def group_factors(model: Scorer) -> list[Factor]:
    """Return the factors whose levels are groups that several rows can share."""
    factors = model.terms.factors if model.terms else ()
    return [x for x in factors if x.is_group and not isinstance(x.source, Constant)]


@dataclass(frozen=True, eq=False)
class RowLevels:
    """The factors of a block of rows, none of which is blank."""

    model: Scorer
    design: Design

    @cached_property
    def _rows(self) -> InputRows | None:
        """The rows' inputs; None if there is no factor, or the design has not kept them."""
        terms = self.model.terms
        if terms is None or not any(x.columns or x.is_group for x in terms.factors):
            return None
        if absent_inputs(terms, table := self.design.inputs()):
            return None
        return InputRows.of(terms, terms.without_fixed(table), coerce=True)

    @cached_property
    def counted(self) -> list[tuple[Array, int]]:
        """For each of `column_factors`, the rows' codes and their number. The last is "other"."""
        if self._rows is None:
            return []
        sizes = {x: len(x.levels) + 1 for x in column_factors(self.model)}
        return [(self._rows.codes[x][1].clip(min=-1) % size, size) for x, size in sizes.items()]

    @cached_property
    def groups(self) -> dict[Factor, Array]:
        """For each of `group_factors`, a number for each row's group, the same in every block.

        That of a known group is its code. That of an unseen one is greater, and hashes its label.
        """
        if (rows := self._rows) is None:
            return {}
        evaluation = rows.evaluation()
        found = {}
        for factor in group_factors(self.model):
            found[factor] = codes = np.broadcast_to(evaluation.codes(factor), len(rows)).astype(int)
            if (unseen := codes == UNSEEN).any():
                hashes = rows.label_hashes([factor])[unseen] >> 2
                codes[unseen] = len(factor.levels) + hashes.astype(int)
        return found

    @cached_property
    def unseen(self) -> Array:
        """A mask of the rows that are in some unseen group."""
        each = [codes >= len(x.levels) for x, codes in self.groups.items()]
        return np.any([np.zeros(len(self.design), bool), *each], axis=0)

    def as_known(self, own_effects: bool = False) -> Design:
        """Return the design with each unseen group replaced by a known one, picked by its label.

        The scores of unseen groups all have the average effect, and so vary less than the fit's.
        Those of this design vary as the fit's do. With ``own_effects``, a row also takes the effect
        of a training row, if those have effects of their own.
        """
        terms = self.model.terms
        own_effects = own_effects and terms is not None and bool(terms.own_effects)
        if (rows := self._rows) is None or not (own_effects or self.unseen.any()):
            return self.design
        codes = {x: own for x, (_, own) in rows.codes.items()}
        by_row = (x for x in rows.terms.factors if own_effects and isinstance(x.source, Constant))
        numbers = self.groups | {x: np.arange(len(rows)) for x in by_row if x.is_group}
        codes |= {x: own % len(x.levels) for x, own in numbers.items()}
        if rows.terms.is_formula:
            table = FormulaTable(rows.columns)
            table.codes, table.checked = codes, (np.empty(0),) * 3
            return replace(self.design, table=table, positions=np.arange(len(rows)))
        matrix, _ = rows.terms.design(Evaluation(rows.columns, codes), len(rows), True)
        return replace(self.design, matrix=matrix)
