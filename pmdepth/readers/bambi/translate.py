"""Translate a formula into `Terms`, which score rows without Bambi or formulae."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulae.terms.call_resolver import LazyVariable

from pmdepth.core.arrays import Array
from pmdepth.model.checks import coerced
from pmdepth.model.designs import Design
from pmdepth.model.expressions import (
    Constant,
    Expression,
    Factor,
    NotTranslatableError,
    PythonCall,
    apply,
)
from pmdepth.model.terms import Term, Terms
from pmdepth.readers.agreement import require_same_design, same_values
from pmdepth.readers.bambi.call_expressions import CallTranslator
from pmdepth.readers.bambi.formula import Formula, FormulaFactor, FormulaTerm, data_names
from pmdepth.readers.bambi.hsgp import Waves
from pmdepth.readers.leaks import with_leaks_marked

#: Some adjacent design columns: the terms that fill them, and how many columns there are.
Block = tuple[list[Term], int]


#: This many training rows, evenly spread, are added to every batch that Python evaluates a call on.
#: If their values change, the call depends on the other rows of its batch.
N_CHECK_ROWS = 8

#: A call is first tested on this many of the lowest, and of the highest, training rows alone.
N_EXTREMES = 25


def translate(
    formula: Formula, rows: pd.DataFrame, design: Design, response: Array | None
) -> Terms:
    """Return a formula's terms, checked against the design of its raw training rows."""
    translator = _Translator(rows, formula.required_rows)
    terms = [Term("Intercept", Constant(1.0), np.array(0))] * formula.constant
    width, offsets, offset_leak = len(terms), list[Expression](), None
    for term in formula.terms:
        own, n_columns = translator.block(term)
        reasons = (CallTranslator(rows, x.namespace).leak(x.call) for x in term.factors)
        leak = next((f"the term {term.name!r} {x}" for x in reasons if x), None)
        if term.variable is None:
            offsets, offset_leak = offsets + [x.value for x in own], offset_leak or leak
        else:
            terms += [
                replace(x, name=term.name, columns=np.array(x.columns + width), leak=leak)
                for x in own
            ]
            width += n_columns
    offset = apply("add", 0, *offsets)
    translated = Terms(
        tuple(terms), (offset,) * design.offset.shape[1], width, offset_leak=offset_leak
    )
    require_same_design(translated, rows, design)
    return with_leaks_marked(translated, rows, looks_up_data=False, response=response)


@dataclass(frozen=True, eq=False)
class _Translator:
    """Translates one term after another, and gives those on one variable the same factor."""

    rows: pd.DataFrame
    required_rows: set[int]
    factors: dict[Any, Factor] = field(default_factory=dict)

    def block(self, term: FormulaTerm) -> Block:
        """Return the product of a term's factors, in which the last one varies fastest."""
        if term.waves is not None:
            return self._waves(term.waves, term.factors)
        one: Block = [Term("", Constant(1.0), np.array(0))], 1
        return reduce(_product, map(self._block, term.factors), one)

    def _waves(self, waves: Waves, parts: Sequence[FormulaFactor]) -> Block:
        """Return a term for each wave of each level, which is zero on the other levels."""
        inputs = [x for part in parts if part.levels is None for x in self._numbers(part)]
        by, count = (
            tuple(self._factor(x) for x in parts if x.levels is not None),
            len(waves.heights),
        )
        terms = []
        for level, marks in enumerate(np.eye(count)):
            for at, value in enumerate(waves.of_level(level, inputs)):
                columns = np.full((count,) * len(by), at * count + level)
                terms.append(Term("", value, columns, by, marks if by else None))
        return terms, len(terms)

    def _block(self, part: FormulaFactor) -> Block:
        """Return the terms of one factor: one if each level fills one column, else one a column."""
        if part.levels is None:
            values = self._numbers(part)
            return [Term("", x, np.array(at)) for at, x in enumerate(values)], len(values)
        factors, one, contrasts = (self._factor(part),), Constant(1.0), part.contrasts
        if contrasts is None:
            return [Term("", one, np.arange(len(part.levels)), factors)], len(part.levels)
        used, width = contrasts != 0, contrasts.shape[1]
        if width and used.sum(axis=1).max() == 1:
            return [Term("", one, used.argmax(axis=1), factors, contrasts.sum(axis=1))], width
        columns = [np.full(len(contrasts), at) for at in range(width)]
        return [Term("", one, x, factors, contrasts[:, x[0]]) for x in columns], width

    def _numbers(self, part: FormulaFactor) -> list[Expression]:
        try:
            return CallTranslator(self.rows, part.namespace).columns(_node(part))
        except NotTranslatableError:
            return self._python_calls(part)

    def _factor(self, part: FormulaFactor) -> Factor:
        assert part.levels is not None
        levels, is_group = tuple(part.levels.tolist()), part.contrasts is None
        try:
            source = CallTranslator(self.rows, part.namespace).source(_node(part))
        except NotTranslatableError:
            codes = tuple(range(len(levels)))
            factor = Factor(part.name, self._codes(part, part.levels), codes, is_group, levels)
        else:
            if isinstance(source, str):
                factor = Factor(source, source, levels, is_group)
            else:
                factor = Factor(part.name, source, tuple(map(float, levels)), is_group)
        return self.factors.setdefault((factor.name, levels, is_group), factor)

    def _codes(self, part: FormulaFactor, levels: pd.Index) -> Expression:
        try:
            return CallTranslator(self.rows, part.namespace).codes(part.call, levels)
        except NotTranslatableError:
            return self._python_calls(part)[0]

    def _python_calls(self, part: FormulaFactor) -> list[Expression]:
        """Leave a factor for Python to work out, unless a row's value depends on the other rows."""
        rows = self.rows[data_names(_node(part), self.rows)]
        spread = np.linspace(0, len(rows) - 1, N_CHECK_ROWS).astype(int)
        check_rows = rows.iloc[sorted({*spread, *self.required_rows})]
        try:
            expected = part.numbers(check_rows)
            by_row = len(expected) == len(check_rows) and self._same_on_extremes(part, rows)
        except ValueError:
            by_row = False
        if not by_row:
            raise NotTranslatableError(
                f"{part.name!r} depends on the other rows, or on values from outside the data frame"
            )
        columns = (_Column(part, at, check_rows, x) for at, x in enumerate(expected.T))
        return [PythonCall(part.name, tuple(check_rows), column) for column in columns]

    def _same_on_extremes(self, part: FormulaFactor, rows: pd.DataFrame) -> bool:
        """Whether the lowest or highest rows of a column keep their values when they come alone."""
        whole, count = part.numbers(rows), min(N_EXTREMES, len(rows) // 3 + 1)
        for name in rows:
            order = pd.factorize(rows[name], sort=True)[0].argsort(kind="stable")
            for end in (order[:count], order[::-1][:count]):
                chosen = [*end, *self.required_rows]
                with suppress(ValueError):  # New rows that fail so get the call's own error.
                    found = part.numbers(rows.iloc[chosen])
                    if found.shape != whole[chosen].shape or not same_values(found, whole[chosen]):
                        return False
        return True


@dataclass(frozen=True, eq=False)
class _Column:
    """One column of a factor that only Python can work out, or the codes of its levels."""

    part: FormulaFactor
    position: int
    check_rows: pd.DataFrame
    expected: Array

    def __call__(self, columns: Mapping[str, Array]) -> Array:
        old = self.check_rows
        table = pd.DataFrame({name: _like(old[name], columns[name]) for name in old})
        complete = table.notna().all(axis=1).to_numpy()
        result = np.full(len(table), np.nan)
        if count := int(complete.sum()):
            rows = pd.DataFrame({name: _joined(table[name][complete], old[name]) for name in old})
            values = self.part.numbers(rows)[:, self.position]
            if not same_values(values[count:], self.expected):
                raise ValueError(
                    f"{self.part.name!r} does not give the training rows the values that they had, "
                    "so it cannot be trusted on new ones. That happens when a term depends on the "
                    "other rows: use scale() or center(), which remember the training data, or "
                    "make the term a column of the data."
                )
            result[complete] = values[:count]
        return result


def _like(training: pd.Series, values: Any) -> Any:
    """Return a column in which text counts as missing if training had numbers there."""
    is_text = pd.api.types.is_numeric_dtype(training) and values.dtype.kind not in "biuf"
    return coerced(np.asarray(values, dtype=object)) if is_text else values


def _joined(new: pd.Series, old: pd.Series) -> Any:
    """Return a column of new rows, in the type that it had in training, and then the old rows."""
    if isinstance(old.dtype, pd.CategoricalDtype):
        values = np.concatenate([new.to_numpy(dtype=object), old.to_numpy(dtype=object)])
        codes = old.dtype.categories.get_indexer(pd.Index(values))
        # An unseen level stays as it is, for the term that meets it to refuse.
        return values if (codes < 0).any() else pd.Categorical.from_codes(codes, dtype=old.dtype)
    if not pd.api.types.is_numeric_dtype(old):
        return pd.concat([new, old]).array
    # A column of integers came as floats if it had a missing value.
    if old.dtype.kind in "biu" and new.dtype.kind == "f" and (new % 1 == 0).all():
        new = new.astype(bool if old.dtype.kind == "b" and new.isin([0, 1]).all() else np.int64)
    return np.concatenate([new.to_numpy(), old.to_numpy()])


def _node(part: FormulaFactor) -> Any:
    return LazyVariable(part.name) if part.call is None else part.call


def _product(slow: Block, fast: Block) -> Block:
    """Return the interaction of two blocks, in whose columns the second varies fastest."""
    terms = []
    for a, b in itertools.product(slow[0], fast[0]):
        columns = np.array(np.add.outer(a.columns * fast[1], b.columns))
        unweighted = a.weights is None and b.weights is None
        weights = None if unweighted else np.multiply.outer(_weights(a), _weights(b))
        value = apply("multiply", a.value, b.value)
        terms.append(Term("", value, columns, (*a.factors, *b.factors), weights))
    return terms, slow[1] * fast[1]


def _weights(term: Term) -> Array:
    return np.ones(term.columns.shape) if term.weights is None else term.weights
