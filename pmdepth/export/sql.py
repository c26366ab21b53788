"""A linear model as a SELECT that scores the raw rows of a table."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from sqlglot import exp
from sqlglot.dialects import Dialects

from pmdepth.core.arrays import Array
from pmdepth.export.sql_functions import TINY, applied, polynomial
from pmdepth.export.sql_inputs import computed_codes, read_codes, read_number
from pmdepth.export.sql_query import INFINITE, Query, Sql, balanced
from pmdepth.messages import listed
from pmdepth.model.expressions import (
    Apply,
    Constant,
    Evaluation,
    Expression,
    Factor,
    Input,
    Lookup,
    Polynomial,
    apply,
    walk,
)
from pmdepth.model.scorer import Scorer
from pmdepth.model.terms import Term, Terms, averages_groups

#: The dialects of sqlglot, without its languages that are not SQL.
DIALECTS = sorted({x.value for x in Dialects} - {"", "dax", "prql", "tableau"})

#: How many terms are added in one step.
TERMS_IN_A_SUM = 50

#: How a database writes infinity, for a mean that overflows. In others such a mean is NULL.
_INFINITY = {
    "duckdb": exp.cast(exp.Literal.string("Infinity"), "DOUBLE"),
    "postgres": exp.cast(exp.Literal.string("Infinity"), "DOUBLE"),
    "sqlite": exp.Literal(this="9e999", is_string=False),
}


def to_sql(model: Scorer, table: str | Sequence[str], dialect: str, new_groups: str) -> str:
    """Return a query for the table's columns and the model's outputs. See `PredicateMedian`."""
    average_groups, terms = averages_groups(new_groups), model.exported_terms("SQL")
    dialect, n_outputs = _dialect_name(dialect), len(model.slopes)
    names = ["linear_predictor"]
    names = names if n_outputs == 1 else [f"linear_predictor_{at}" for at in range(n_outputs)]
    names += ["prediction", "probability"][: 1 + (_n_classes(model) == 2)]
    _require_distinct(terms.inputs, names, dialect)
    query = Query(_table_parts(table), dialect, terms.inputs)
    values = _Values(query, terms)
    etas = _linear_predictors(values, terms, model.slopes, average_groups)
    outputs = [*etas, *_responses(values, model, etas)]
    # Every output is NULL if one is, or if an input is, which a comparison could have hidden.
    zeros = [query.fill("0 * x", x=x) for x in (*etas, *query.required)]
    scored = query.step(balanced(exp.Add, zeros))
    formula = "CASE WHEN scored = 0 THEN x END"
    outputs = [query.fill(formula, scored=scored, x=x) for x in outputs]
    return query.select(dict(zip(names, outputs, strict=True)))


class _Values:
    """Translates expressions into a query's steps, each shared part once."""

    def __init__(self, query: Query, terms: Terms) -> None:
        self.query = query
        self._inputs = {x: read_number(query, x, x in terms.booleans) for x in terms.numbers}
        self._known: dict[Expression | Factor, Sql] = {}
        own_terms = {term.value.name for term in terms.terms if isinstance(term.value, Input)}
        query.required += [x for name, x in self._inputs.items() if name not in own_terms]
        if not terms.inputs:
            query.read(query.number(0))

    def standing_for(self, column: Sql) -> Expression:
        """Return an expression whose value is a column of the query."""
        self._known[expression := Input("")] = column
        return expression

    def column(self, expression: Expression) -> Sql:
        """Return the column that holds an expression's value."""
        value = self.value(expression)
        return self.query.step(self.query.number(value)) if isinstance(value, float) else value

    def value(self, expression: Expression) -> Sql | float:
        """Return an expression's column, or its number if it is constant."""
        if expression not in self._known:
            self._known[expression] = self._translate(expression)
        return self._known[expression]

    def codes(self, factor: Factor) -> Sql:
        """Return the column of the codes of a factor's levels."""
        if factor not in self._known:
            self._known[factor] = (
                read_codes(self.query, factor)
                if isinstance(factor.source, str)
                else computed_codes(self.query, factor, self.column(factor.source))
            )
        return self._known[factor]

    def lookup(self, position: Sql, numbers: Array) -> Sql:
        """Return the column of the number at each row's position, or NULL if there is none."""
        entries = [(exp.Literal.number(at), self.query.number(x)) for at, x in enumerate(numbers)]
        return self.query.lookup(position, entries)

    def _translate(self, expression: Expression) -> Sql | float:
        if isinstance(expression, Input):
            return self._inputs[expression.name]
        if isinstance(expression, Lookup):
            # The code of an unseen level is -1.
            position = self.query.step(self.codes(expression.factor) + 1)
            if isinstance(expression.factor.source, str):
                self.query.required.append(position)
            return self.lookup(position, np.append(expression.otherwise, expression.values))
        if all(isinstance(x, Constant | Apply | Polynomial) for x in walk(expression)):
            with np.errstate(all="ignore"):
                return float(Evaluation({}, {}).value(expression))
        if isinstance(expression, Polynomial):
            x = self.column(expression.argument)
            return polynomial(self.query, x, expression.starts, expression.coefficients)
        assert isinstance(expression, Apply)
        function, arguments = expression.function, expression.arguments
        if function != "where" and len(arguments) > 2:
            half = (len(arguments) + 1) // 2
            halves = arguments[:half], arguments[half:]
            arguments = tuple(Apply(function, x) if len(x) > 1 else x[0] for x in halves)
        return applied(self.query, function, [self.value(x) for x in arguments])


def _linear_predictors(
    values: _Values, terms: Terms, slopes: Array, average_groups: bool
) -> list[Sql]:
    query, largest = values.query, INFINITE / (len(terms.terms) + 1)
    sums: list[list[Sql]] = [[] for _ in slopes]
    for start in range(0, len(terms.terms), TERMS_IN_A_SUM):
        some = terms.terms[start : start + TERMS_IN_A_SUM]
        products = [_products(values, term, slopes, average_groups, largest) for term in some]
        for own, parts in zip(sums, zip(*products, strict=True), strict=True):
            own.append(query.step(balanced(exp.Add, parts)))
        query.limit_width()
    for own, offset in zip(sums, terms.offsets, strict=True):
        if not isinstance(x := values.value(offset), float) or x:
            own.append(query.fill("CASE WHEN ABS(x) < large THEN x END", x=x, large=largest))
    return [query.step(balanced(exp.Add, own)) for own in sums]


def _products(
    values: _Values, term: Term, slopes: Array, average_groups: bool, largest: float
) -> list[Sql]:
    """Return a term's part of each output, or NULL where it is beyond ``largest``."""
    query, value = values.query, values.value(term.value)
    effects, averages = (x.reshape(len(slopes), -1) for x in term.effects(slopes))
    if term.n_groups and average_groups:
        effects = np.hstack([effects, averages])
    effects = np.where(abs(effects) < 1e-200, 0, effects)
    position = _position(values, term) if term.factors else None
    products = []
    for own in effects:
        if isinstance(value, float):
            own = own * value if math.isfinite(value) else own * np.nan
        effect = query.number(own[0]) if position is None else values.lookup(position, own)
        if not isinstance(value, float):
            effect = query.fill(
                "CASE WHEN ABS(x) < small THEN 0 * b WHEN ABS(x) < large THEN x * b END",
                x=value,
                b=effect,
                small=TINY / abs(own[own != 0]).min(initial=1),
                large=largest / abs(own).max(initial=1),
            )
        products.append(effect.copy())
    return products


def _position(values: _Values, term: Term) -> Sql:
    """Return each row's position among a term's effects, which its averages over groups follow."""
    query = values.query

    def combined(factors: Sequence[Factor]) -> Sql:
        position = exp.Literal.number(0)
        for at, factor in enumerate(factors):
            code, n = values.codes(factor), exp.Literal.number(len(factor.levels))
            position = query.fill("(p * n + code)", p=position, n=n, code=code) if at else code
        return position

    def seen(factors: Sequence[Factor], least: int = 0) -> list[Sql]:
        return [values.codes(factor) >= least for factor in factors]

    if len(term.factors) == 1 and not term.n_groups:
        return values.codes(term.factors[0])
    others = [factor for factor in term.factors if not factor.is_group]
    groups = term.factors[len(others) :]
    return query.step(
        query.fill(
            "CASE WHEN seen THEN own WHEN present THEN n + average END",
            seen=balanced(exp.And, seen(term.factors)),
            own=combined(term.factors),
            present=balanced(exp.And, seen(others) + seen(groups, least=-1)),
            n=exp.Literal.number(term.columns.size),
            average=combined(others),
        )
    )


def _responses(values: _Values, model: Scorer, etas: list[Sql]) -> list[Sql]:
    """Return the prediction and, for two classes, the probability of the second."""
    query, family = values.query, model.family
    inverse, eta = family.link_function.expression, values.standing_for(etas[-1])
    if model.classes is None:
        assert inverse is not None
        formula = "CASE WHEN ABS(x) < inf THEN x ELSE SIGN(x) * infinity END"
        infinity = _INFINITY.get(query.dialect, math.nan)
        return [query.fill(formula, x=values.column(inverse(eta)), infinity=infinity)]
    if family.unordered:
        # The first class that no later one exceeds is the first of the largest.
        *labels, last = _class_literals(query, model.classes)
        wins = [[x >= later for later in etas[at + 1 :]] for at, x in enumerate(etas[:-1])]
        cases = [
            exp.If(this=balanced(exp.And, x), true=y) for x, y in zip(wins, labels, strict=True)
        ]
        prediction = exp.Case(ifs=cases, default=last)
        gap = apply("subtract", eta, values.standing_for(etas[0]))
        probability = apply("expit", apply("divide", gap, model.temperature))
    else:
        cut, even = family.cut(model.threshold), family.cut(0.5)
        above = [query.fill("CASE WHEN x > cut THEN 1 ELSE 0 END", x=x, cut=cut) for x in etas]
        labels = _class_literals(query, model.classes)
        cases = [exp.If(this=exp.Literal.number(at), true=x) for at, x in enumerate(labels)]
        prediction = exp.Case(this=balanced(exp.Add, above), ifs=cases)
        tempered = apply("divide", apply("add", eta, -even), model.temperature)
        assert inverse is not None
        probability = inverse(apply("add", tempered, even))
    return [prediction, values.column(probability)] if _n_classes(model) == 2 else [prediction]


def _n_classes(model: Scorer) -> int:
    return 0 if model.classes is None else len(model.classes)


def _class_literals(query: Query, classes: Array) -> list[Sql]:
    """Return the classes as booleans, integers or doubles if all are such, and else as text."""
    labels = list(classes) if classes.dtype.kind in "Mm" else classes.tolist()
    if all(isinstance(x, bool) for x in labels):
        return [exp.Boolean(this=x) for x in labels]
    if all(type(x) is int for x in labels):
        return [exp.Literal.number(x) for x in labels]
    if all(type(x) in (int, float) and abs(x) < INFINITE and float(x) == x for x in labels):
        return [query.number(x) for x in labels]
    if len(set(map(str, labels))) < len(labels):
        raise ValueError(
            f"The classes {listed(labels)} are of several types and the same as text, so one SQL "
            "column cannot tell them apart. Name them with classes=."
        )
    return [query.text(str(x)) for x in labels]


def _dialect_name(dialect: str) -> str:
    name = "postgres" if str(dialect).lower() == "postgresql" else str(dialect).lower()
    if name not in DIALECTS:
        raise ValueError(f"Unknown dialect {dialect!r}. Choose from {', '.join(DIALECTS)}.")
    return name


def _table_parts(table: str | Sequence[str]) -> Sequence[str]:
    parts = table.split(".") if isinstance(table, str) else table
    if not isinstance(parts, list | tuple) or not all(isinstance(x, str) for x in parts):
        raise TypeError(f"table must be a name, or a tuple of its parts; got {table!r}.")
    if not 1 <= len(parts) <= 3 or not all(parts):
        raise ValueError(
            f"table must be 'name', 'schema.name' or 'catalog.schema.name'; got {table!r}. Pass "
            "a tuple of the parts if one of them holds a dot."
        )
    return parts


def _require_distinct(inputs: Sequence[str], outputs: Sequence[str], dialect: str) -> None:
    """Refuse names that the database takes for the same one."""
    names = [*inputs, *outputs]
    # PostgreSQL keeps a quoted name's case, but only its first 63 bytes.
    keys = [x.encode()[:63] if dialect == "postgres" else x.encode().lower() for x in names]
    counts = Counter(keys)
    if same := [name for name, key in zip(names, keys, strict=True) if counts[key] > 1]:
        raise ValueError(
            f"Among the inputs and the outputs, {dialect} cannot tell {listed(same)} apart. "
            "Rename the input, and fit again."
        )
