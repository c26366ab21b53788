"""A PyMC model that is not linear, whose new rows are scored by the formula that is shipped."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.model.computed import ComputedRows
from pmdepth.model.designs import Design
from pmdepth.model.expressions import NotTranslatableError
from pmdepth.model.fixed import may_be_whole
from pmdepth.model.formulas import FormulaPredictor
from pmdepth.model.predictor import AtDraws, KeptDraws, Predictor
from pmdepth.model.rows import RowOptions, RowsToScore
from pmdepth.model.table import is_lazy
from pmdepth.model.terms import Terms, averages_groups
from pmdepth.readers.model_data import PYTENSOR_LOCK
from pmdepth.readers.pymc.computed import GraphPredictor
from pmdepth.readers.pymc.designs import PredictorGraph
from pmdepth.readers.pymc.translation.formula import translate_formula


@dataclass(frozen=True, eq=False, kw_only=True)
class TranslatedGraph(GraphPredictor):
    """A graph of independent rows. The search runs the graph, and the formula reads the rows.

    The translation is made on first use. If it fails, the graph scores new rows too.
    """

    source: PredictorGraph
    #: The training rows, and a few draws, at which the formula must give the graph's values.
    training: Design
    check_draws: Array

    @cached_property
    def _formula(self) -> FormulaPredictor | str:
        """The formula, or why there is none."""
        try:
            with PYTENSOR_LOCK:
                checks = self.training, self.check_draws
                return translate_formula(self, self.source, self.gives_mean, *checks)
        except NotTranslatableError as reason:
            return str(reason)
        except Exception as error:  # A graph may hold any operation, a user's own too.
            return f"its predictor has no translation ({error!r})"

    @property
    def untranslated(self) -> str | None:
        return self._formula if isinstance(self._formula, str) else None

    @property
    def formula(self) -> FormulaPredictor | None:
        return None if isinstance(self._formula, str) else self._formula

    @property
    def terms(self) -> Terms | None:
        return None if self.formula is None else self.formula.terms

    def without_row_labels(self) -> Predictor:
        return self if isinstance(self._formula, str) else self._formula.without_row_labels()

    def numbers(self, design: Design, names: Collection[str] | None = None) -> dict[str, Array]:
        if isinstance(self._formula, str):
            return super().numbers(design, names)
        return self._formula.numbers(design, names)

    def values(self, design: Design, vectors: Array) -> Array:
        return self._scorer_of(design).values(design, vectors)

    def outputs(self, design: Design, vector: Array) -> Array:
        return self._scorer_of(design).outputs(design, vector)

    def at_draws(self, draws: KeptDraws) -> AtDraws:
        return partial(self._at_draws, draws)

    def _at_draws(self, draws: KeptDraws, design: Design) -> Iterator[Array]:
        return self._scorer_of(design).at_draws(draws)(design)

    def in_unseen_groups(self, design: Design) -> Array:
        return self._scorer_of(design).in_unseen_groups(design)

    def read_sample(self, X: Any, options: RowOptions) -> Design:
        """Let the formula read rows of which some are in unseen groups, which the graph lacks."""
        if averages_groups(options.new_groups):
            formula, rows = self._formula_for(X)
            if formula is not None and formula.terms.n_new_effects:
                design = formula.read_sample(rows, options)
                if formula.in_unseen_groups(design).any():
                    return design
        return super().read_sample(X, options)

    def read(self, X: Any, options: RowOptions) -> RowsToScore:
        formula, X = self._formula_for(X)
        return super().read(X, options) if formula is None else formula.read(X, options)

    def read_inputs(self, X: Any, options: RowOptions) -> tuple[Any, pd.Index | None, Any]:
        formula, X = self._formula_for(X)
        if formula is None:
            return super().read_inputs(X, options)
        rows, terms = formula.design(X, options, None), formula.terms
        blank = np.concatenate(rows.in_blocks(attrgetter("blank")))
        levels = {
            str(x.source): np.take(x.levels, y, mode="clip") for x, (_, y) in rows.codes.items()
        }
        columns = {**rows.columns, **levels}
        given = self.of_rows(self.data.values, np.zeros(len(rows), int))
        for name in self.inputs:
            # A blank row, and a column that the formula does not use, keep a training value.
            table = given[name].reshape(len(rows), -1).astype(np.result_type(given[name], float))
            for at, column in enumerate(terms.matrices.get(name, [name])):
                table[~blank, at] = columns[column][~blank] if column in columns else 0
            given[name] = _in_type_of(given[name], table.reshape(given[name].shape), name)
        return given | {"(given)": self.inputs}, rows.index, blank

    def _scorer_of(self, design: Design) -> Any:
        return super() if isinstance(design.table, ComputedRows) else self._formula

    def _formula_for(self, X: Any) -> tuple[FormulaPredictor | None, Any]:
        """Return the formula, unless X replaces data that it holds fixed, and the rows to read."""
        if isinstance(formula := self._formula, str):
            return None, X
        old = self.data.values
        whole = [x for x in formula.terms.fixed if may_be_whole(X, x) and not is_lazy(X[x])]
        whole = [x for x in whole if np.shape(X[x]) == old[x].shape]
        if not all(np.array_equal(X[x], old[x]) for x in whole):
            return None, X
        if whole and isinstance(X, Mapping):
            X = {name: values for name, values in X.items() if name not in whole}
        return formula, X


def _in_type_of(old: Array, new: Array, name: str) -> Array:
    """Return new values as the integers or booleans that the graph takes, if it takes such."""
    typed = new.astype(old.dtype) if old.dtype.kind in "biu" else new
    if (typed != new).any():
        raise ValueError(
            f"The model holds {name!r} as {old.dtype}, and these rows have other numbers. Give "
            "pm.Data floats, and fit again."
        )
    return typed
