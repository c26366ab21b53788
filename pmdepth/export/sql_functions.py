"""Arithmetic in SQL that never raises an error, and gives NumPy's number or NULL.

PostgreSQL aborts a query on any overflow or underflow, and MySQL on an overflow. One guard
prevents both: `Arithmetic.bounded` makes a number NULL beyond 1e100, and zero below 1e-100. Each
value carries a bound on its size, so that the guard is written only where it is needed.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pmdepth.core.arrays import Array
from pmdepth.export.sql_query import Query
from pmdepth.model.expressions import Polynomial

#: `Arithmetic.bounded` keeps numbers within 10**BOUND, and a product may reach 10**SAFE.
BOUND, SAFE = 100, 300

#: A sum that is not zero is at most this many powers of ten smaller than its parts.
CANCELLATION = 16

#: Databases limit the depth of a formula, so longer sums are grouped and longer formulas named.
_LONGEST_SUM, _LONGEST_OPERAND = 40, 200


class SqlNumber(NamedTuple):
    """A formula for a double."""

    sql: str
    #: Unless the value is zero or NULL, its size lies between 10**-decades and 10**decades.
    decades: float = math.inf
    #: What to call it if it becomes a step of the query.
    name: str = "value"
    #: The least and the greatest value that it can have. Only a curve's query keeps track of them.
    ends: tuple[float, float] = (-math.inf, math.inf)
    #: The input or the parameter that a curve's step is named after.
    subject: str = ""


Operand: TypeAlias = SqlNumber | float


def _test(condition: str) -> str:
    return f"CASE WHEN {condition} THEN 1e0 WHEN NOT ({condition}) THEN 0e0 END"


#: Functions of any double, infinite ones too. Each gives NULL if an argument that it uses is NULL.
_OF_ANY_SIZE = {
    "abs": "ABS({a})",
    "floor": "FLOOR({a})",
    "ceil": "CEIL({a})",
    "sqrt": "CASE WHEN {a} >= 0 AND {a} < {inf} THEN SQRT({a}) END",
    "log": "CASE WHEN {a} = 0 THEN -{inf} WHEN {a} > 0 AND {a} < {inf} THEN LN({a}) END",
    "exp": "CASE WHEN {a} > 709.19 THEN {inf} WHEN {a} < -708 THEN 0e0 ELSE EXP({a}) END",
    "expm1": "CASE WHEN {a} > 709.19 THEN {inf} WHEN {a} < -40 THEN -1e0 "
    "WHEN ABS({a}) < 1e-17 THEN {a} WHEN ABS({a}) < 1e-4 THEN {a} * (1 + {a} * (0.5 + {a} / 6)) "
    "ELSE EXP({a}) - 1 END",
    "where": "CASE WHEN {a} <> 0 THEN {b} WHEN {a} = 0 THEN {c} END",
}

#: The same, for functions whose results are bounded already.
_WITH_BOUNDED_RESULT = {
    "expit": "CASE WHEN {a} > 40 THEN 1e0 WHEN {a} < -230 THEN 0e0 ELSE 1 / (1 + EXP(-{a})) END",
    "sign": "CASE WHEN {a} > 0 THEN 1e0 WHEN {a} < 0 THEN -1e0 WHEN {a} = 0 THEN 0e0 END",
    "less": _test("{a} < {b}"),
    "less_equal": _test("{a} <= {b}"),
    "greater": _test("{a} > {b}"),
    "greater_equal": _test("{a} >= {b}"),
    "equal": _test("{a} = {b}"),
    "not_equal": _test("{a} <> {b}"),
    "logical_and": _test("{a} <> 0 AND {b} <> 0"),
    "logical_or": _test("{a} <> 0 OR {b} <> 0"),
    "logical_not": _test("{a} = 0"),
    "is_missing": _test("{a} IS NULL"),
}

#: Functions whose arguments must be bounded.
_OF_BOUNDED = {
    "log1p": "CASE WHEN ABS({a}) < 1e-4 THEN {a} * (1 - {a} * (0.5 - {a} / 3)) "
    "WHEN {a} > -1 THEN LN(1 + {a}) END",
    "power": "CASE WHEN {a} < 0 AND {b} <> FLOOR({b}) THEN NULL\n    "
    "WHEN {a} = 0 AND {b} < 0 THEN {inf} WHEN {a} = 0 THEN POWER({a}, {b})\n    "
    "WHEN {b} * LN(ABS({a})) < -700 THEN 0e0\n    "
    "WHEN {b} * LN(ABS({a})) < 700 THEN POWER({a}, {b})\n    "
    "WHEN {a} > 0 AND {b} * LN(ABS({a})) > 710 THEN {inf} END",
    "rint": "CASE WHEN {a} - FLOOR({a}) < 0.5 THEN FLOOR({a}) "
    "WHEN {a} - FLOOR({a}) > 0.5 THEN FLOOR({a}) + 1 ELSE 2 * FLOOR({a} / 2 + 0.5) END",
    "sin": "SIN({a})",
    "cos": "COS({a})",
    "tan": "TAN({a})",
    "arcsin": "CASE WHEN ABS({a}) <= 1 THEN ASIN({a}) END",
    "arccos": "CASE WHEN ABS({a}) <= 1 THEN ACOS({a}) END",
    "arctan": "ATAN({a})",
}


class Arithmetic:
    """Writes functions of numbers, and adds to a query the steps that they need."""

    def __init__(self, query: Query) -> None:
        self._query, self._dialect = query, query.dialect

    def number(self, x: Operand) -> SqlNumber:
        """Return a constant as a formula, and a formula as it is."""
        if isinstance(x, SqlNumber):
            return x
        literal = self._dialect.literal(x)
        return SqlNumber(f"({literal})" if x < 0 else literal, decades_of(x), "")

    def named(self, x: Operand, name: str = "") -> SqlNumber:
        """Make a formula a step of the query, so that other formulas can repeat it by name."""
        if not isinstance(x, SqlNumber):
            return self.number(x)
        name = name or x.name
        step = self._query.step(x.sql, name + " raw" * math.isinf(x.decades))
        return x._replace(sql=step, name=name)

    def bounded(self, x: Operand, decades: float = BOUND, name: str = "") -> SqlNumber:
        """Return a named value that is NULL beyond 10**decades, and zero below 10**-decades."""
        limited = self.limited(x, decades, name)
        is_constant = not isinstance(x, SqlNumber) and decades_of(x) <= decades
        return limited if is_constant else self.named(limited)

    def limited(self, x: Operand, decades: float = BOUND, name: str = "") -> SqlNumber:
        """Return the formula of `bounded`, without making it a step."""
        x = self.named(x, name)
        if x.decades <= decades:
            return x
        small, large = (f"ABS({x.sql}) < 1e{sign}{decades:.0f}" for sign in ("-", ""))
        formula = f"CASE WHEN {small} THEN 0e0 WHEN {large} THEN {x.sql} END"
        return SqlNumber(self._dialect.as_double(formula), decades, x.name)

    def cut_off(self, x: Operand, decades: float, finite_too: bool) -> SqlNumber:
        """Return a named value with 10**decades for infinity, and if asked for all beyond that."""
        x, large = self.named(x), f"1e{decades:.0f}"
        start = large if finite_too else self._dialect.infinity
        formula = (
            f"CASE WHEN ABS({x.sql}) < 1e-{BOUND} THEN 0e0 "
            f"WHEN ABS({x.sql}) < {large} THEN {x.sql}\n    "
            f"WHEN {x.sql} >= {start} THEN {large} WHEN {x.sql} <= -{start} THEN -{large} END"
        )
        return self.named(SqlNumber(self._dialect.as_double(formula), max(decades, BOUND), x.name))

    def apply(self, function: str, values: Sequence[Operand]) -> SqlNumber:
        """Apply a function to values, of which at least one is a formula."""
        name = "_".join([x.name for x in values if isinstance(x, SqlNumber)][:2])
        if function in ("add", "subtract", "negative"):
            return self._sum(function, values, name)
        if function in ("multiply", "divide"):
            return self._product(function, values, name)
        if function == "power" and values[1] in (2.0, 3.0):
            return self._product("multiply", [values[0]] * (2 if values[1] == 2.0 else 3), name)
        if function == "remainder":
            return self._remainder(*(self.bounded(x).sql for x in values))
        parts = [self.bounded(x) if function in _OF_BOUNDED else self.named(x) for x in values]
        decades = BOUND if function in _WITH_BOUNDED_RESULT else math.inf
        if function in ("abs", "where", "minimum", "maximum"):
            decades = max(x.decades for x in parts)
        if function in ("minimum", "maximum"):
            formula = self._extreme(function, [x.sql for x in parts])
        else:
            template = (_OF_ANY_SIZE | _WITH_BOUNDED_RESULT | _OF_BOUNDED)[function]
            arguments = dict(zip("abc", (x.sql for x in parts), strict=False))
            formula = template.format(inf=self._dialect.infinity, **arguments)
        return SqlNumber(self._dialect.as_double(formula), decades, f"{function}_{name}"[:40])

    def polynomial(self, polynomial: Polynomial, argument: Operand) -> SqlNumber:
        """Return a piecewise polynomial. Adjacent pieces of zero are merged."""
        coefficients = polynomial.coefficients
        coefficients = np.where(abs(coefficients) < 10.0**-BOUND, 0.0, coefficients)
        degree = max(coefficients.shape[1] - 1, 1)
        exact, x = self.named(argument), self.bounded(argument, min(BOUND, SAFE // 2 // degree))
        starts = polynomial.starts.tolist()
        pieces = [self._horner(x.sql, *each) for each in zip(starts, coefficients, strict=True)]
        ends = map(self._dialect.literal, [*starts[1:], math.inf])
        cases = [
            f"WHEN {exact.sql} < {end} THEN {piece}"
            for end, piece, following in zip(ends, pieces, [*pieces[1:], None], strict=True)
            if piece != following
        ]
        formula = self._dialect.as_double("CASE " + "\n    ".join(cases) + " END")
        decades = x.decades * degree + decades_of(coefficients) + CANCELLATION
        return SqlNumber(formula, decades, f"basis_{x.name}")

    def _horner(self, x: str, start: float, coefficients: Array) -> str:
        """Return a polynomial in x less its start, by Horner's rule."""
        distance = f"({x} - {self.number(start).sql})"
        used = np.trim_zeros(coefficients, "b").tolist() or [0.0]
        highest, *lower = (self.number(c).sql for c in reversed(used))
        return "(" * len(lower) + highest + "".join(f" * {distance} + {c})" for c in lower)

    def _operand(self, x: Operand) -> SqlNumber:
        """Return a value for use in a larger formula. A long one becomes a step."""
        x = self.number(x)
        return self.named(x) if len(x.sql) > _LONGEST_OPERAND else x

    def _sum(self, function: str, values: Sequence[Operand], name: str) -> SqlNumber:
        if function == "negative":
            x = self._operand(values[0])
            return x._replace(sql=f"(-({x.sql}))")
        parts = [self._operand(x) for x in values]
        parts = [self.bounded(x) if math.isinf(x.decades) else x for x in parts]
        formula = chained([x.sql for x in parts], " + " if function == "add" else " - ")
        return SqlNumber(f"({formula})", max(x.decades for x in parts) + CANCELLATION, name)

    def _product(self, function: str, values: Sequence[Operand], name: str) -> SqlNumber:
        product = self._operand(values[0])
        for value in values[1:]:
            a, b = self._operand(product), self._operand(value)
            if a.decades + b.decades > SAFE:
                a, b = (x if x.decades <= BOUND else self.bounded(x) for x in (a, b))
            if function == "divide" and self._may_be_zero(value):
                b = b._replace(sql=f"NULLIF({b.sql}, 0)")
            formula = f"({a.sql} {'*' if function == 'multiply' else '/'} {b.sql})"
            product = SqlNumber(formula, a.decades + b.decades, name)
        return product

    def _may_be_null(self, formula: str) -> bool:
        return True

    def _may_be_zero(self, x: Operand) -> bool:
        return not (isinstance(x, float) and abs(x) > 10.0**-BOUND)

    def _extreme(self, function: str, parts: list[str]) -> str:
        """Return a minimum or a maximum that, like NumPy's, has no value if a part has none."""
        names = ("MIN", "MAX") if self._dialect.name == "sqlite" else ("LEAST", "GREATEST")
        present = " AND ".join(f"{x} IS NOT NULL" for x in parts if self._may_be_null(x))
        return f"CASE WHEN {present} THEN {names[function == 'maximum']}({', '.join(parts)}) END"

    def _remainder(self, a: str, b: str) -> SqlNumber:
        """Return an exact remainder, which PostgreSQL has only for integers and decimals.

        The product of the divisor and the quotient is made exact by splitting both into halves of
        their digits (Dekker, "A floating-point technique for extending the available precision").
        """
        step = self._query.step
        b = step(self._dialect.as_double(b), "divisor")
        q = step(f"CASE WHEN ABS({a}) < 4e15 * ABS({b}) THEN FLOOR({a} / {b}) END", "quotient")
        qh, bh = (step(f"134217729e0 * {x} - (134217729e0 * {x} - {x})", "high") for x in (q, b))
        ql, bl = f"({q} - {qh})", f"({b} - {bh})"
        error = f"{qh} * {bh} - {q} * {b} + {qh} * {bl} + {ql} * {bh} + {ql} * {bl}"
        return SqlNumber(f"({a} - {q} * {b} - ({error}))", BOUND + CANCELLATION, "remainder")


def decades_of(numbers: ArrayLike) -> float:
    """Return the largest value of abs(log10(abs(x))) among the numbers that are not zero."""
    sizes = np.abs(np.atleast_1d(numbers))
    return float(abs(np.log10(sizes[sizes > 0])).max(initial=0.0))


def chained(parts: Sequence[str], operator: str) -> str:
    """Join formulas by an associative operator, in groups if they are many."""
    while len(parts) > _LONGEST_SUM:
        starts = range(0, len(parts), _LONGEST_SUM)
        parts = [f"({operator.join(parts[at : at + _LONGEST_SUM])})" for at in starts]
    return operator.join(parts)
