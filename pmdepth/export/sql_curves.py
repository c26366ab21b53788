"""The arithmetic of a curve's query, which has short names and only the guards that can act.

The parameters are known when the query is written. Each value therefore carries the ends of its
range, which show that a logarithm's argument is positive, say, or that a power cannot overflow.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from pmdepth.export.sql_functions import (
    BOUND,
    CANCELLATION,
    SAFE,
    Arithmetic,
    Operand,
    SqlNumber,
    decades_of,
)
from pmdepth.export.sql_query import Query
from pmdepth.model.computed import SATURATED_PREDICTOR
from pmdepth.model.expressions import FUNCTIONS

_ANY = (-math.inf, math.inf)

#: Functions that SQL has, and that are safe wherever their result is of a moderate size.
_PLAIN = {"exp": "EXP", "log": "LN", "sqrt": "SQRT", "power": "POWER"}

_WORDS = {
    **{"add": "sum", "subtract": "difference", "negative": "minus", "multiply": "product"},
    **{"divide": "ratio", "where": "choice", "minimum": "min", "maximum": "max"},
}


class CurveArithmetic(Arithmetic):
    """Gives the values of `Arithmetic` in fewer steps."""

    def __init__(self, query: Query, inputs: Sequence[str]) -> None:
        super().__init__(query)
        self._inputs = set(inputs)
        #: What ends the name of a step.
        self.suffix = ""
        #: For the formula of an "exp" or a "log", that function and its argument.
        self._calls: dict[str, tuple[str, str]] = {}

    def apply(self, function: str, values: Sequence[Operand]) -> SqlNumber:
        ends = _range_of(function, [_ends(x) for x in values])
        result = self._with_fewer_guards(function, values, ends)
        if result is None:
            result = super().apply(function, values)
            if function in ("exp", "log"):
                self._calls[result.sql] = function, self.named(values[0]).sql
        decades = min(result.decades, decades_of(ends)) if _is_moderate(ends) else result.decades
        subjects = [x.subject for x in values if isinstance(x, SqlNumber) and x.subject]
        subject = min(subjects, key=lambda x: x not in self._inputs, default="")
        name = f"{_WORDS.get(function, function)} {subject[:16]}{self.suffix}"
        result = SqlNumber(result.sql, decades, name, ends, subject)
        # A guarded power is long, and a curve often has the same one twice.
        return self.named(result) if function == "power" and "CASE" in result.sql else result

    def link(self, name: str, mean: Operand) -> SqlNumber:
        """Return the "log" or the "logit" of a mean, which stops at `SATURATED_PREDICTOR`."""
        x, most = self.named(mean, f"mean{self.suffix}").sql, f"{SATURATED_PREDICTOR:.0f}e0"
        cases = f"WHEN {x} > 0 AND {x} < {self._dialect.infinity} THEN LN({x})"
        if name == "logit":
            cases = f"WHEN {x} = 1 THEN {most} WHEN {x} > 0 AND {x} < 1 THEN LN({x}) - LN(1 - {x})"
        formula = self._dialect.as_double(f"CASE WHEN {x} = 0 THEN -{most} {cases} END")
        return SqlNumber(formula, 2 * CANCELLATION, f"{name} mean{self.suffix}")

    def limited(self, x: Operand, decades: float = BOUND, name: str = "") -> SqlNumber:
        if not isinstance(x, SqlNumber):
            return super().limited(x, decades, name)
        bound = self._bounded_call(x, decades, "") or super().limited(x, decades, name)
        ends = x.ends if decades >= BOUND else _ANY
        return bound._replace(name=name or x.name, ends=ends, subject=x.subject)

    def cut_off(self, x: Operand, decades: float, finite_too: bool) -> SqlNumber:
        x = self.number(x)
        if x.decades <= decades:
            return x
        large, (function, argument) = f"1e{decades:.0f}", self._calls.get(x.sql, ("", ""))
        if function == "log":
            result = self._bounded_call(x, decades, f" WHEN {argument} = 0 THEN -{large}")
        elif finite_too:
            result = self._bounded_call(x, decades, f" WHEN {argument} > 0 THEN {large}")
        else:
            result = None
        result = result or super().cut_off(x, decades, finite_too)
        ends = (0.0, math.inf) if x.ends[0] >= 0 else _ANY
        return self.named(result._replace(name=x.name, ends=ends, subject=x.subject))

    def _bounded_call(self, x: SqlNumber, decades: float, beyond: str) -> SqlNumber | None:
        """Bound an exponential or a logarithm in one step, by testing its argument."""
        if x.sql not in self._calls or x.decades <= decades or decades <= CANCELLATION:
            return None
        function, a = self._calls[x.sql]
        if function == "log":
            cases = f"WHEN {a} > 0 AND {a} < {self._dialect.infinity} THEN LN({a})"
            decades = decades if beyond else CANCELLATION + 1
        else:
            sizes = BOUND if beyond else decades, decades
            low, high = (f"{size * math.log(10):.9f}" for size in sizes)
            cases = f"WHEN {a} < -{low} THEN 0e0 WHEN {a} < {high} THEN EXP({a})"
        return SqlNumber(self._dialect.as_double(f"CASE {cases}{beyond} END"), decades)

    def _with_fewer_guards(
        self, function: str, values: Sequence[Operand], ends: tuple[float, float]
    ) -> SqlNumber | None:
        """Return a function's formula if the ranges make its usual guards needless."""
        if function == "power" and values[1] in (2.0, 3.0):
            return None
        has_limits = all(np.isfinite(_ends(x)).all() for x in values)
        is_safe = _is_moderate(_ends(values[0])) if function == "log" else _is_moderate(ends)
        if function in _PLAIN and has_limits and is_safe and np.isfinite(ends).all():
            arguments = ", ".join(self._operand(x).sql for x in values)
            return SqlNumber(
                f"{_PLAIN[function]}({arguments})", CANCELLATION + 1 if function == "log" else BOUND
            )
        if function == "power":
            low, high = _ends(values[1])
            if 0 < low <= high <= SAFE / BOUND:
                a, b = map(self.bounded, values)
                test = f"{a.sql} >= 0"
                if math.floor(high) >= low:  # The exponent may be a whole number.
                    test += f" OR {b.sql} = FLOOR({b.sql})"
                formula = f"CASE WHEN {test} THEN POWER({a.sql}, {b.sql}) END"
                size = a.decades * high
                return SqlNumber(
                    self._dialect.as_double(formula), size if size <= BOUND else math.inf
                )
        return None

    def _may_be_null(self, formula: str) -> bool:
        return not formula.lstrip("(-")[0].isdigit()

    def _may_be_zero(self, x: Operand) -> bool:
        low, high = _ends(x)
        return low <= 0 <= high


def _ends(x: Operand) -> tuple[float, float]:
    """Return the ends of a value's range, given that a guard may round a tiny number to zero."""
    low, high = x.ends if isinstance(x, SqlNumber) else (x, x) if math.isfinite(x) else _ANY
    tiny = 10.0 ** (1 - BOUND)
    return 0.0 if 0 < low < tiny else low, 0.0 if -tiny < high < 0 else high


def _is_moderate(ends: tuple[float, float]) -> bool:
    """Whether a range is far from zero and from infinity."""
    return (ends[0] > 0 or ends[1] < 0) and decades_of(ends) < BOUND - 1


def _range_of(function: str, ranges: list[tuple[float, float]]) -> tuple[float, float]:
    """Return ends between which a function's values lie, from those of its arguments."""
    if function in ("add", "multiply") and len(ranges) > 2:
        for following in ranges[1:]:
            ranges = [_range_of(function, [ranges[0], following])]
        return ranges[0]
    if function == "divide":
        is_monotone = ranges[1][0] > 0 or ranges[1][1] < 0
    elif function in ("log", "sqrt", "power"):
        is_monotone = ranges[0][0] > 0
    else:
        is_monotone = function in ("add", "subtract", "negative", "multiply", "exp", "expit")
    if not is_monotone:
        return _ANY
    with np.errstate(all="ignore"):
        corners = FUNCTIONS[function].compute(*np.array(list(product(*ranges)), float).T)
    if np.isnan(corners).any():
        return _ANY
    # A database's functions may round otherwise than NumPy's.
    low, high = float(corners.min()), float(corners.max())
    low, high = low * (1 - math.copysign(1e-12, low)), high * (1 + math.copysign(1e-12, high))
    return _ends(SqlNumber("", ends=(low, high)))
