"""The functions of an expression as SQL formulas that follow NumPy and never raise an error.

NULL stands for NaN, and ``inf`` for infinity, though it is a finite number. PostgreSQL raises an
error on any overflow or underflow, even of a product, so every formula tests its arguments first.
Only a CASE fixes the order of such tests. The arguments are ``a``, ``b`` and ``c``. A number with
a point or an exponent is of double precision. exp() overflows above 709.78, and is 0 below -744.
"""

from __future__ import annotations

import numpy as np
from sqlglot import exp

from pmdepth.core.arrays import Array
from pmdepth.export.sql_query import INFINITE, Query, Sql

#: A product that would be smaller than this is taken as zero.
TINY = 1e-307


def _logarithm(otherwise: str) -> str:
    return f"CASE WHEN a >= inf THEN a WHEN a = 0 THEN -inf WHEN a > 0 THEN {otherwise} END"


def _logarithm_to(base: float) -> str:
    """Return a logarithm that is exact at powers of the base, as floor(log10(x)) needs."""
    ratio = f"LN(a) / LN({base})"
    whole = f"FLOOR({ratio} + 0.5)"
    return _logarithm(
        f"CASE WHEN a < 1e-300 OR a > 1e300 THEN {ratio} "
        f"WHEN POWER({base}, {whole}) = a THEN {whole} ELSE {ratio} END"
    )


def _test(condition: str, holds: float = 1.0) -> str:
    return f"CASE WHEN {condition} THEN {holds} ELSE {1 - holds} END"


_ADD = """CASE WHEN ABS(a) < 8e307 AND ABS(b) < 8e307 THEN a + b
    WHEN ABS(a) >= inf THEN CASE WHEN b <> -a THEN a END
    WHEN ABS(b) >= inf THEN b + 0 * a
    WHEN SIGN(a) = SIGN(b) AND ABS(a) >= inf - ABS(b) THEN SIGN(a) * inf ELSE a + b END"""

FORMULAS = {
    "add": _ADD,
    "subtract": _ADD.replace("b", "(-b)"),
    "multiply": """CASE
        WHEN ABS(a) BETWEEN 1e-150 AND 1e150 AND ABS(b) BETWEEN 1e-150 AND 1e150 THEN a * b
        WHEN a = 0 OR b = 0 THEN CASE WHEN ABS(a) < inf AND ABS(b) < inf THEN 0.0 END
        WHEN ABS(a) >= inf OR ABS(b) >= inf OR LN(ABS(a)) + LN(ABS(b)) > 709.78
            THEN SIGN(a) * SIGN(b) * inf
        WHEN LN(ABS(a)) + LN(ABS(b)) < -744 THEN 0.0 ELSE a * b END""",
    "divide": """CASE WHEN b = 0 THEN CASE WHEN a <> 0 THEN SIGN(a) * inf END
        WHEN ABS(b) >= inf THEN CASE WHEN ABS(a) < inf THEN 0.0 END
        WHEN a = 0 THEN 0 * b
        WHEN ABS(a) >= inf OR LN(ABS(a)) - LN(ABS(b)) > 709.78 THEN SIGN(a) * SIGN(b) * inf
        WHEN LN(ABS(a)) - LN(ABS(b)) < -744 THEN 0.0 ELSE a / b END""",
    "power": """CASE WHEN b = 0 OR a = 1 THEN 1.0 WHEN a IS NULL OR b IS NULL THEN NULL
        WHEN a = 0 THEN CASE WHEN b > 0 THEN 0.0 ELSE inf END
        WHEN a < 0 AND a > -inf AND b <> FLOOR(b) THEN NULL
        ELSE CASE WHEN a > 0 OR ABS(b) < 1 THEN 1.0
            WHEN b - 1 = 2 * FLOOR(b * 0.5) AND ABS(b) < 9e15 THEN -1.0 ELSE 1.0 END
        * CASE WHEN a = -1 THEN 1.0
            WHEN ABS(a) >= inf OR ABS(b) > 1e300
                THEN CASE WHEN SIGN(ABS(a) - 1) = SIGN(b) THEN inf ELSE 0.0 END
            WHEN ABS(b) < 1e-200 THEN 1.0
            WHEN b * LN(ABS(a)) > 709.78 THEN inf WHEN b * LN(ABS(a)) < -744 THEN 0.0
            ELSE POWER(ABS(a), b) END END""",
    "minimum": "CASE WHEN a < b THEN a WHEN a >= b THEN b END",
    "maximum": "CASE WHEN a > b THEN a WHEN a <= b THEN b END",
    "negative": "-(a)",
    "abs": "ABS(a)",
    "sign": "SIGN(a) * 1.0",
    "sqrt": "CASE WHEN a >= inf THEN a WHEN a >= 0 THEN SQRT(a) END",
    "exp": "CASE WHEN a > 709.78 THEN inf WHEN a < -744 THEN 0.0 ELSE EXP(a) END",
    "expm1": """CASE WHEN a > 709.78 THEN inf WHEN a < -40 THEN -1.0 WHEN ABS(a) < 1e-17 THEN a
        WHEN ABS(a) < 1e-4 THEN a * (1 + a * (0.5 + a / 6.0)) ELSE EXP(a) - 1 END""",
    "log": _logarithm("LN(a)"),
    "log2": _logarithm_to(2.0),
    "log10": _logarithm_to(10.0),
    "log1p": """CASE WHEN a >= inf OR ABS(a) < 1e-17 THEN a WHEN a = -1 THEN -inf
        WHEN ABS(a) < 1e-4 THEN a * (1 - a * (0.5 - a / 3.0)) WHEN a > -1 THEN LN(1 + a) END""",
    "sin": "CASE WHEN ABS(a) < inf THEN SIN(a) END",
    "cos": "CASE WHEN ABS(a) < inf THEN COS(a) END",
    "tan": "CASE WHEN ABS(a) < inf THEN TAN(a) END",
    "arcsin": "CASE WHEN ABS(a) <= 1 THEN ASIN(a) END",
    "arccos": "CASE WHEN ABS(a) <= 1 THEN ACOS(a) END",
    "arctan": "ATAN(a)",
    "sinh": """CASE WHEN ABS(a) > 709.78 THEN SIGN(a) * inf WHEN ABS(a) < 1e-5 THEN a
        ELSE (EXP(a) - EXP(-a)) * 0.5 END""",
    "cosh": "CASE WHEN ABS(a) > 709.78 THEN inf ELSE (EXP(a) + EXP(-a)) * 0.5 END",
    "tanh": """CASE WHEN ABS(a) > 20 THEN SIGN(a) * 1.0 WHEN ABS(a) < 1e-5 THEN a
        ELSE (EXP(2 * a) - 1) / (EXP(2 * a) + 1) END""",
    "arcsinh": """CASE WHEN ABS(a) >= inf OR ABS(a) < 1e-5 THEN a
        WHEN ABS(a) > 1e9 THEN SIGN(a) * (LN(ABS(a)) + LN(2.0))
        ELSE SIGN(a) * LN(ABS(a) + SQRT(a * a + 1)) END""",
    "arccosh": """CASE WHEN a >= inf THEN a WHEN a > 1e9 THEN LN(a) + LN(2.0)
        WHEN a >= 1 THEN LN(a + SQRT((a - 1) * (a + 1))) END""",
    "arctanh": """CASE WHEN ABS(a) < 1e-5 THEN a WHEN ABS(a) = 1 THEN a * inf
        WHEN ABS(a) < 1 THEN 0.5 * LN((1 + a) / (1 - a)) END""",
    "floor": "CASE WHEN ABS(a) < 9e15 THEN FLOOR(a) ELSE a END",
    "ceil": "CASE WHEN ABS(a) < 9e15 THEN -FLOOR(-a) ELSE a END",
    "trunc": "CASE WHEN ABS(a) < 9e15 THEN SIGN(a) * FLOOR(ABS(a)) ELSE a END",
    "rint": """CASE WHEN ABS(a) > 9e15 THEN a WHEN a - FLOOR(a) < 0.5 THEN FLOOR(a)
        WHEN a - FLOOR(a) > 0.5 THEN FLOOR(a) + 1 ELSE 2 * FLOOR(a * 0.5 + 0.5) END""",
    "expit": """CASE WHEN a > 40 THEN 1.0 WHEN a < -709.78 THEN 0.0
        ELSE 1.0 / (1 + EXP(-a)) END""",
    "less": _test("a < b"),
    "less_equal": _test("a <= b"),
    "greater": _test("a > b"),
    "greater_equal": _test("a >= b"),
    "equal": _test("a = b"),
    "not_equal": _test("a = b", 0.0),
    "logical_and": _test("a = 0 OR b = 0", 0.0),
    "logical_or": _test("a = 0 AND b = 0", 0.0),
    "logical_not": _test("a = 0"),
    "where": "CASE WHEN a = 0 THEN c ELSE b END",
}


def applied(query: Query, function: str, arguments: list[Sql | float]) -> Sql:
    """Return the column of a function of columns and constants, of which one is a column."""
    if function in ("add", "multiply") and isinstance(arguments[0], float):
        arguments = arguments[::-1]
    a, b = arguments[0], arguments[-1]
    if function in ("add", "subtract") and isinstance(b, float) and abs(b) < 1e290:
        # Such a constant is lost in the rounding of `inf`, so the sum cannot overflow.
        return query.step(query.fill(f"a {'+' if function == 'add' else '-'} (b)", a=a, b=b))
    if function in ("multiply", "divide") and isinstance(b, float) and 1e-300 < abs(b) < 1e300:
        return query.step(_scaled(query, a, b, function == "divide"))
    if function in ("multiply", "divide", "power", "mod"):
        # PostgreSQL works out a part that holds only constants, even in a branch that no row takes.
        arguments = [query.step(query.number(x)) if isinstance(x, float) else x for x in arguments]
    if function == "mod":
        return _remainder(query, *arguments)
    return query.step(query.fill(FORMULAS[function], **dict(zip("abc", arguments, strict=False))))


def _scaled(query: Query, a: Sql, b: float, divides: bool) -> Sql:
    size = 1 / abs(b) if divides else abs(b)
    return query.fill(
        "CASE WHEN ABS(a) >= large THEN SIGN(a) * signed WHEN ABS(a) < small THEN 0.0 "
        f"ELSE a {'/' if divides else '*'} b END",
        a=a,
        b=b,
        large=INFINITE / max(size, 1),
        small=TINY / min(size, 1),
        signed=np.sign(b) * INFINITE,
    )


def _remainder(query: Query, a: Sql, b: Sql) -> Sql:
    """Return NumPy's exact remainder, which most databases have only for integers and decimals.

    The product of the divisor and the quotient is made exact by splitting both into halves of
    their digits (Dekker, "A floating-point technique for extending the available precision", 1971).
    """
    parts = {"a": a, "b": b}
    steps = {
        "q": """CASE WHEN ABS(b) BETWEEN 1e-100 AND 1e100 AND ABS(a) >= ABS(b)
            THEN CASE WHEN ABS(a) < 4e15 * ABS(b) THEN FLOOR(a / b) END END""",
        "d": "b + 0 * q",
        "qh": "134217729.0 * q - (134217729.0 * q - q)",
        "dh": "134217729.0 * d - (134217729.0 * d - d)",
        "r": """CASE WHEN ABS(a) < ABS(b) THEN a ELSE (a - q * d)
            - (qh * dh - q * d + qh * (d - dh) + (q - qh) * dh + (q - qh) * (d - dh)) END""",
    }
    for name, formula in steps.items():
        parts[name] = query.step(query.fill(formula, **parts))
    beyond = "CASE WHEN r IS NULL AND b <> 0 AND ABS(a) < inf THEN NULL ELSE 0.0 END"
    query.required.append(query.step(query.fill(beyond, **parts)))
    signed = """CASE WHEN SIGN(r) <> -SIGN(b) THEN r WHEN ABS(b) < inf THEN r + b
        ELSE b + 0 * r END"""
    return query.step(query.fill(signed, **parts))


def polynomial(query: Query, x: Sql, starts: Array, coefficients: Array) -> Sql:
    """Return the column of a piecewise polynomial."""
    pieces = [_piece(query, x, *piece) for piece in zip(starts, coefficients, strict=True)]
    ends = [query.fill("x < end_", x=x, end_=end) for end in starts[1:]]
    cases = [exp.If(this=end, true=piece) for end, piece in zip(ends, pieces, strict=False)]
    return query.step(exp.Case(ifs=cases, default=pieces[-1]) if cases else pieces[0])


def _piece(query: Query, x: Sql, start: float, coefficients: Array) -> Sql:
    """Return Horner's rule, within the distances at which no product overflows or underflows."""
    if len(coefficients) == 1:
        return query.number(coefficients[0])
    coefficients = np.where(abs(coefficients) < 1e-200, 0, coefficients)
    powers = np.flatnonzero(coefficients[1:]) + 1
    # NumPy multiplies an infinite argument by a leading zero, which gives NaN.
    undefined = "" if coefficients[-1] else "WHEN ABS(x) >= inf THEN NULL"
    if not len(powers):
        return query.fill("CASE WHEN ABS(x) < inf THEN c END", x=x, c=coefficients[0])
    degree, sizes = powers[-1], abs(coefficients[powers])
    horner = f"c{degree}"
    for power in range(degree - 1, -1, -1):
        horner = f"({horner} * (x - s) + c{power})"
    large = ((INFINITE / (degree + 1) / sizes.clip(min=1)) ** (1 / powers)).min()
    small = ((1e-280 / sizes.clip(max=1)) ** (1 / np.diff(powers, prepend=0))).max()
    return query.fill(
        f"CASE {undefined} WHEN ABS(x) >= large THEN {'SIGN(x) *' * (degree % 2)} signed "
        f"WHEN ABS(x - s) < small THEN c0 ELSE {horner} END",
        x=x,
        s=start,
        large=large,
        small=small,
        signed=np.sign(coefficients[degree]) * INFINITE,
        **{f"c{power}": value for power, value in enumerate(coefficients)},
    )
