"""The elementwise functions that a formula may call, each with its form as an expression."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from formulae import transforms
from scipy import special

from pmdepth.model.expressions import FUNCTIONS, Expression, NotTranslatableError, apply

Builder = Callable[..., Expression]


def builder_of(function: Any) -> Builder:
    """Return what writes a function's value, given its arguments as expressions or numbers."""
    if isinstance(function, np.vectorize):
        function = function.pyfunc
    for known, builder in _BUILDERS.items():
        if known is function:
            return builder
    raise NotTranslatableError("a function has no translation")


def _unchanged(x: Any) -> Expression:
    return apply("add", x, 0)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    bounds = [("maximum", a_min), ("maximum", min), ("minimum", a_max), ("minimum", max)]
    for function, bound in bounds:
        a = a if bound is None else apply(function, a, bound)
    return a


def _round(a: Any, decimals: int = 0) -> Expression:
    there, back = ("multiply", "divide") if decimals >= 0 else ("divide", "multiply")
    unit = 10.0 ** abs(decimals)
    return apply(back, apply("rint", apply(there, a, unit)), unit)


def _floor_divide(a: Any, b: Any) -> Expression:
    return apply("rint", apply("divide", apply("subtract", a, apply("mod", a, b)), b))


def _logaddexp(a: Any, b: Any) -> Expression:
    gap = apply("negative", apply("abs", apply("subtract", a, b)))
    return apply("add", apply("maximum", a, b), apply("log1p", apply("exp", gap)))


def _digitize(x: Any, bins: Any, right: bool = False) -> Expression:
    if (np.diff(bins) < 0).any():
        raise NotTranslatableError("the bins are not in rising order")
    return apply("add", 0, *(apply("greater" if right else "greater_equal", x, at) for at in bins))


def _square(x: Any) -> Expression:
    return apply("multiply", x, x)


_OTHER_NAMES: dict[str, tuple[Any, ...]] = {
    "add": (operator.add,),
    "subtract": (operator.sub,),
    "multiply": (operator.mul,),
    "divide": (operator.truediv,),
    "power": (operator.pow, np.float_power, math.pow),
    "negative": (operator.neg,),
    "equal": (operator.eq,),
    "not_equal": (operator.ne,),
    "less": (operator.lt,),
    "less_equal": (operator.le,),
    "greater": (operator.gt,),
    "greater_equal": (operator.ge,),
    "abs": (abs, np.fabs, math.fabs),
    "trunc": (np.fix,),
    "expit": (special.expit,),
    "log1p": (special.log1p,),
    "expm1": (special.expm1,),
}

_BUILDERS: dict[Any, Builder] = {
    **{
        function: partial(apply, name)
        for name in FUNCTIONS
        for function in (
            getattr(np, name, None),
            getattr(math, name.replace("arc", "a"), None),
            *_OTHER_NAMES.get(name, ()),
        )
        if function is not None
    },
    **dict.fromkeys([transforms.I, operator.pos, np.positive, np.float64], _unchanged),
    **dict.fromkeys([np.asarray, np.array], _unchanged),
    **dict.fromkeys([np.round, np.around], _round),
    **dict.fromkeys([np.deg2rad, np.radians], lambda x: apply("multiply", x, np.pi / 180)),
    **dict.fromkeys([np.rad2deg, np.degrees], lambda x: apply("multiply", x, 180 / np.pi)),
    np.clip: _clip,
    np.square: _square,
    np.floor_divide: _floor_divide,
    np.logaddexp: _logaddexp,
    np.digitize: _digitize,
    np.exp2: partial(apply, "power", 2),
    np.reciprocal: partial(apply, "divide", 1),
    np.cbrt: lambda x: apply("multiply", apply("sign", x), apply("power", apply("abs", x), 1 / 3)),
    np.hypot: lambda a, b: apply("sqrt", apply("add", _square(a), _square(b))),
    np.heaviside: lambda x, at_zero: apply(
        "where", apply("equal", x, 0), at_zero, apply("maximum", apply("sign", x), 0)
    ),
    np.logical_xor: lambda a, b: apply(
        "not_equal", apply("logical_not", a), apply("logical_not", b)
    ),
    special.logit: lambda p: apply("log", apply("divide", p, apply("subtract", 1, p))),
}
