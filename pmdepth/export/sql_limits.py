"""Infinite parts of a formula whose value is finite, as that of ``1 / (1 + k / dose)`` is at 0.

`Arithmetic` turns an infinite summand or factor into NULL. Where a later function would make the
result finite again, a very large number takes the place of infinity instead. Only one part of a sum
or a product may be infinite, since two of them need not cancel.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from pmdepth.export.sql_curves import CurveArithmetic
from pmdepth.export.sql_functions import Operand
from pmdepth.export.translator import Translator
from pmdepth.model.expressions import Apply, Constant, Expression, Input, apply
from pmdepth.model.notation import saturated_link

#: The powers of ten of the number that stands for infinity, of the greatest result that is trusted
#: not to come from it, and of the size from which a denominator or an exponent counts as infinite.
INFINITE, FINITE, HUGE = 90, 60, 180

_LEVELLING = ("exp", "expm1", "expit", "tanh", "arctan")
_EXTREMES = ("minimum", "maximum")
_UNBOUNDED = ("exp", "expm1", "power", "log")
_PASSING_ON = ("add", "subtract", "negative", "abs", "multiply", "divide")


def _compares_sum_or_product(x: Expression, bound: Expression) -> bool:
    """Whether this is a test of a sign, as the normal distribution function has, on such a part."""
    is_zero = isinstance(bound, Constant) and bound.value == 0
    return is_zero and getattr(x, "function", "") in ("add", "subtract", "multiply", "divide")


class Limits:
    """Translates the operations that have a finite limit at infinity."""

    def __init__(self, translator: Translator, arithmetic: CurveArithmetic) -> None:
        self._value, self._apply = translator.value, translator.apply
        self._arithmetic = arithmetic
        self._has_inputs: Callable[[Expression], bool] = cache(
            lambda x: isinstance(x, Input) or any(map(self._has_inputs, x.children))
        )

    def applied(self, operation: Apply) -> Any:
        """Return the value of any operation."""
        name, parts = operation.function, operation.arguments
        if link := saturated_link(operation):
            return self._arithmetic.link(link[0], self._value(link[1]))
        if name == "divide":
            return self._apply(name, self._value(parts[0]), self._large(parts[1], True))
        if name in _LEVELLING:
            return self._apply(name, self._large(parts[0], True))
        if name == "less" and _compares_sum_or_product(*parts):
            return self._apply(name, self._large(parts[0], True), self._value(parts[1]))
        if name in _EXTREMES and any(map(self._may_be_infinite, parts)):
            return self._arithmetic.bounded(self._large(operation, True), FINITE)
        if name == "power" and self._divides_by_input(base := parts[0]):
            turned = apply("divide", *base.children[::-1])
            return self._value(apply("power", turned, apply("negative", parts[1])))
        return self._apply(name, *map(self._value, parts))

    def _divides_by_input(self, x: Expression) -> bool:
        is_quotient = isinstance(x, Apply) and x.function == "divide"
        return is_quotient and list(map(self._has_inputs, x.children)) == [False, True]

    def _may_be_infinite(self, x: Expression) -> bool:
        """Whether `_large` can carry an infinity that some row gives this expression."""
        if not isinstance(x, Apply) or not self._has_inputs(x) or saturated_link(x):
            return False
        if x.function in _UNBOUNDED or self._divides_by_input(x):
            return True
        parts = [y for y in x.arguments if self._has_inputs(y)]
        if x.function in ("multiply", "divide") and len(parts) > 1:
            return False  # Another factor may be zero on the same row.
        infinite = [y for y in parts if self._may_be_infinite(y)]
        positive = x.function == "add" and {getattr(y, "function", "") for y in infinite} == {"exp"}
        if x.function in _EXTREMES or positive:
            return bool(infinite)
        return x.function in _PASSING_ON and len(infinite) == 1

    def _large(self, x: Expression, unscaled: bool) -> Operand:
        """Return a value with a large number for infinity.

        If it is ``unscaled``, no factor can shrink it later, so a huge value may be cut off too.
        """
        if not self._may_be_infinite(x):
            return self._value(x)
        assert isinstance(x, Apply)
        if self._divides_by_input(x):
            top, bottom = map(self._value, x.arguments)
            limit = self._apply("divide", 10.0**INFINITE, self._apply("sign", top))
            return self._apply("where", self._apply("equal", bottom, 0.0), limit, self._value(x))
        if x.function in _UNBOUNDED:
            decades = HUGE if unscaled else INFINITE
            return self._arithmetic.cut_off(self._value(x), decades, unscaled)
        unscaled &= x.function not in ("multiply", "divide")
        return self._apply(x.function, *(self._large(y, unscaled) for y in x.arguments))
