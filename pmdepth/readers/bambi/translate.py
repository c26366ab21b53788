"""Translating a formula into `Terms`, which score rows without Bambi or formulae."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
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
from pmdepth.readers.bambi.formula import Formula, batch_error, joined_rows
from pmdepth.readers.bambi.terms import FormulaFactor, FormulaTerm, data_names

#: Some adjacent design columns: the terms that fill them, and how many columns there are.
Block = tuple[list[Term], int]


def translate(formula: Formula, rows: pd.DataFrame, design: Design) -> Terms:
    """Return a formula's terms, checked against the design of its raw training rows."""
    if formula.batch_dependent:
        raise NotTranslatableError(f"{formula.batch_dependent[0]!r} depends on the other rows")
    translator = _Translator(rows, formula.check_rows)
    terms = [Term("Intercept", Constant(1.0), np.array(0))] * formula.constant
    width, offsets = len(terms), []
    for term in formula.terms:
        own, n_columns = translator.block(term)
        if term.variable is None:
            offsets += [x.value for x in own]
        else:
            terms += [replace(x, name=term.name, columns=np.array(x.columns + width)) for x in own]
            width += n_columns
    translated = Terms(tuple(terms), (apply("add", 0, *offsets),) * formula.outputs, width)
    if translated.python_calls:
        _require_rowwise(formula)
    booleans = [x for x in translated.inputs if pd.api.types.infer_dtype(rows[x]) == "boolean"]
    translated = replace(translated, booleans=tuple(booleans))
    require_same_design(translated, rows, design)
    return translated


@dataclass(frozen=True, eq=False)
class _Translator:
    """Translates one term after another, and gives those on one variable the same factor."""

    rows: pd.DataFrame
    check_rows: pd.DataFrame
    factors: dict[Any, Factor] = field(default_factory=dict)

    def block(self, term: FormulaTerm) -> Block:
        """Return the product of a term's factors, in which the last one varies fastest."""
        one: Block = [Term("", Constant(1.0), np.array(0))], 1
        return reduce(_product, map(self._block, (*term.factors, *term.groups)), one)

    def _block(self, part: FormulaFactor) -> Block:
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
            return list(self._python_calls(part))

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
            return next(self._python_calls(part))

    def _python_calls(self, part: FormulaFactor) -> Iterator[PythonCall]:
        check_rows = self.check_rows[data_names(_node(part), self.rows)]
        try:
            expected = _evaluate(part, check_rows)
        except ValueError as error:
            raise _not_rowwise(part.name) from error
        if len(expected) != len(check_rows):
            raise _not_rowwise(part.name)
        for at, column in enumerate(expected.T):
            yield PythonCall(part.name, tuple(check_rows), _Column(part, at, check_rows, column))


@dataclass(frozen=True, eq=False)
class _Column:
    """One column of a factor that only Python can work out, or the codes of its levels.

    As in `Formula.design`, some training rows follow each batch and must keep their values.
    """

    part: FormulaFactor
    position: int
    check_rows: pd.DataFrame
    expected: Array

    def __call__(self, columns: Mapping[str, Array]) -> Array:
        table = pd.DataFrame({x: _like(self.check_rows[x], columns[x]) for x in self.check_rows})
        whole = table.notna().all(axis=1).to_numpy()
        result = np.full(len(table), np.nan)
        if whole.any():
            # A column of integers came as floats if it had a missing value.
            table = table[whole].apply(lambda x: _integers_again(self.check_rows[x.name], x))
            values = _evaluate(self.part, joined_rows(table, self.check_rows))[:, self.position]
            if not same_values(values[len(table) :], self.expected):
                raise batch_error(self.part.name)
            result[whole] = values[: len(table)]
        return result


def _like(training: pd.Series, values: Any) -> Any:
    """Return a column in which text counts as missing if training had numbers there."""
    is_text = pd.api.types.is_numeric_dtype(training) and values.dtype.kind not in "biuf"
    return coerced(np.asarray(values, dtype=object)) if is_text else values


def _integers_again(training: pd.Series, values: pd.Series) -> pd.Series:
    if training.dtype.kind in "biu" and values.dtype.kind == "f" and (values % 1 == 0).all():
        is_boolean = training.dtype.kind == "b" and values.isin([0, 1]).all()
        return values.astype(bool if is_boolean else np.int64)
    return values


def _evaluate(part: FormulaFactor, rows: pd.DataFrame) -> Array:
    """Return a factor's numeric columns, or its codes as one column, -1 for an unseen level."""
    if part.levels is None:
        return part.columns(rows)
    return part.levels.get_indexer(pd.Index(np.asarray(part.values(rows))))[:, None] * 1.0


def _node(part: FormulaFactor) -> Any:
    return LazyVariable(part.name) if part.call is None else part.call


def _product(slow: Block, fast: Block) -> Block:
    terms = [
        Term(
            "",
            apply("multiply", a.value, b.value),
            np.array(np.add.outer(a.columns * fast[1], b.columns)),
            (*a.factors, *b.factors),
            None
            if a.weights is None and b.weights is None
            else np.multiply.outer(_weights(a), _weights(b)),
        )
        for a in slow[0]
        for b in fast[0]
    ]
    return terms, slow[1] * fast[1]


def _weights(term: Term) -> Array:
    return np.ones(term.columns.shape) if term.weights is None else term.weights


def _require_rowwise(formula: Formula) -> None:
    """Refuse a term that gives some training rows other values when they come alone."""
    for term, expected in zip(formula.terms, formula.expected, strict=True):
        try:
            found = term.columns(formula.check_rows)
        except ValueError as error:
            raise _not_rowwise(term.name) from error
        if found.shape != expected.shape or not same_values(found, expected):
            raise _not_rowwise(term.name)


def _not_rowwise(name: str) -> NotTranslatableError:
    return NotTranslatableError(
        f"{name!r} depends on the other rows, or on values from outside the data frame"
    )
