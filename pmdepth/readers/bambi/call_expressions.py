"""Write one call of a formula, such as ``scale(np.log(x))``, as expressions in the columns."""

import inspect
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulae import transforms
from formulae.terms.call_resolver import (
    LazyCall,
    LazyOperator,
    LazyVariable,
    get_function_from_module,
)
from scipy import special

from pmdepth.core.arrays import Array
from pmdepth.model.expressions import (
    FUNCTIONS,
    Constant,
    Expression,
    Factor,
    Input,
    Lookup,
    NotTranslatableError,
    Polynomial,
    apply,
    band,
)
from pmdepth.model.levels import LONG
from pmdepth.readers.bambi.formula import data_names
from pmdepth.readers.leaks import in_statistic


def spline_basis(transform: Any, argument: Expression) -> list[Expression]:
    """Return the columns of ``bs``. As in formulae, the outer pieces go on past the boundary."""
    knots, degree = np.asarray(transform._knots, dtype=float), transform._degree
    first, last = degree, len(knots) - degree - 2
    # An interval between tied knots holds no values, unless it is an outer one.
    every = range(first, last + 1)
    intervals = [at for at in every if at in (first, last) or knots[at] < knots[at + 1]]
    coefficients = np.zeros((last + 1, len(intervals), degree + 1))
    for piece, at in enumerate(intervals):
        coefficients[at - degree : at + 1, piece] = _splines_on(knots - knots[at], at, degree)
    starts = knots[intervals]
    if len(starts) > 1 and starts[0] == starts[1]:
        starts[0] -= max(1.0, abs(starts[0]))  # That piece is constant, so it may start anywhere.
    kept = coefficients if transform._intercept else coefficients[1:]
    return [Polynomial(argument, starts, each) for each in kept]


def polynomial_basis(transform: Any, argument: Expression) -> list[Expression]:
    """Return the columns of ``poly``, by the recurrence whose constants it learnt in training."""
    degree, alpha, norms = transform.degree, transform.alpha, transform.norms2
    if transform.raw:
        return [argument, *(apply("power", argument, power) for power in range(2, degree + 1))]
    # Powers of the distance from the mean lose no digits when the values lie far from zero.
    centre, rows = float(alpha[0]), np.eye(degree + 1)
    for at in range(1, degree + 1):
        rows[at] = _times_distance(rows[at - 1], alpha[at - 1] - centre)
        if at > 1:
            rows[at] -= norms[at - 1] / norms[at - 2] * rows[at - 2]
    return [
        Polynomial(argument, np.array([centre]), rows[[at], : at + 1] / np.sqrt(norms[at]))
        for at in range(1, degree + 1)
    ]


def _splines_on(knots: Array, at: int, degree: int) -> Array:
    """Return the coefficients of the B-splines that cover one interval (Cox and de Boor)."""
    splines = np.eye(1, degree + 1)
    for order in range(1, degree + 1):
        lower, splines = splines, np.zeros((order + 1, degree + 1))
        for place, spline in enumerate(lower):
            left, right = knots[at + place + 1 - order], knots[at + place + 1]
            if left < right:
                splines[place] -= _times_distance(spline, right) / (right - left)
                splines[place + 1] += _times_distance(spline, left) / (right - left)
    return splines


def _times_distance(coefficients: Array, point: float) -> Array:
    """Multiply a polynomial in x, whose last coefficient is 0, by x less the point."""
    return np.roll(coefficients, 1) - point * coefficients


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
    return band(x, bins, "left" if right else "right")


def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Expression:
    return band(v, a if sorter is None else np.asarray(a)[sorter], side)


def _cut(x: Expression, arguments: dict[str, Any], levels: pd.Index | None) -> Expression:
    """Translate ``pd.cut``, given its ``arguments`` on the training rows, by name.

    The result is the position of each row's label among ``levels``, or without those the label
    itself. It is NaN outside the bands. A number of bins keeps the edges that it had in training.
    """
    bins = pd.cut(**arguments | {"retbins": True})[1]
    if isinstance(bins, pd.IntervalIndex):
        edges = np.unique([bins.left, bins.right]).astype(float)
    else:
        edges = np.asarray(bins, dtype=float)
    # The label is constant between two edges, so pandas is asked for it at and just past each.
    edges = edges[np.isfinite(edges)]
    after = np.nextafter(edges, np.inf)
    probes = np.r_[np.finfo(float).min, np.column_stack([edges, after]).ravel()]
    labels = pd.cut(**arguments | {"x": probes, "bins": bins})
    inside = ~pd.isna(labels)
    values = np.zeros(len(probes))
    known = np.asarray(labels)[inside]
    values[inside] = known if levels is None else levels.get_indexer(pd.Index(known))
    tests = [apply(test, x, edge) for edge in edges for test in ("greater_equal", "greater")]

    def stepwise(heights: Array) -> Expression:
        steps = zip(np.diff(heights), tests, strict=True)
        return apply("add", heights[0], *(apply("multiply", y, step) for step, y in steps if step))

    if inside.all():
        return stepwise(values)
    return apply("where", stepwise(inside * 1.0), stepwise(values), np.nan)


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

#: For each Python function, what writes its value from expressions or numbers as its arguments.
_BUILDERS: dict[Any, Callable[..., Expression]] = {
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
    np.searchsorted: _searchsorted,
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


_BASES = {transforms.BSpline: spline_basis, transforms.Polynomial: polynomial_basis}
_ENCODERS = (transforms.C, transforms.S, transforms.T, transforms.I)

#: On True and False, pandas gives these operations their logical meaning.
_LOGICAL = {
    operator.add: "logical_or",
    np.add: "logical_or",
    operator.neg: "logical_not",
    np.invert: "logical_not",
    np.bitwise_and: "logical_and",
    np.bitwise_or: "logical_or",
}

#: The comparisons that test for given values, and so can also be made on labels.
_MATCHES = (operator.eq, operator.ne, np.equal, np.not_equal, np.isin, transforms.binary)


@dataclass(frozen=True, eq=False)
class CallTranslator:
    """Translates the nodes of formulae's syntax tree, or raises `NotTranslatableError`."""

    #: The training rows.
    rows: pd.DataFrame
    #: Where the call finds its functions and constants.
    namespace: Any

    def columns(self, node: Any) -> list[Expression]:
        """Return the columns of a numeric call."""
        if self._function(node) is transforms.offset:
            node = _first_argument(node)
        transform = getattr(node, "stateful_transform", None)
        if type(transform) in _BASES:
            return _BASES[type(transform)](transform, self._number(_first_argument(node)))
        return [self._number(node)]

    def source(self, node: Any) -> str | Expression:
        """Return the raw column, or the expression, that holds a categorical call's levels."""
        if isinstance(node, LazyVariable) and node.name in self.rows:
            return node.name
        if self._function(node) in _ENCODERS:
            return self.source(_first_argument(node))
        return self._number(node)

    def codes(self, node: Any, levels: pd.Index) -> Expression:
        """Return the position of the level that ``np.where`` or ``pd.cut`` chooses."""
        if not data_names(node, self.rows) and np.isscalar(level := self._value(node)):
            return Constant(float(levels.get_indexer([level])[0]))
        function = self._function(node)
        if function in _ENCODERS:
            return self.codes(_first_argument(node), levels)
        if function is pd.cut:
            return self._bands(node, levels)
        if function is not np.where:
            raise NotTranslatableError(f"{str(node)!r} has no translation")
        test, *choices = node.args
        return apply("where", self._number(test), *(self.codes(x, levels) for x in choices))

    def leak(self, node: Any) -> str | None:
        """Say whether a statistic that a call computes from the rows gives one of them away."""
        kind, pairs = type(getattr(node, "stateful_transform", None)), []
        if kind in (transforms.Center, transforms.Scale):
            pairs = [(node.stateful_transform.mean, self._value(_first_argument(node)))]
        pairs += [x for x in getattr(node, "statistics", ()) if x[1].shape == (len(self.rows),)]
        inner = [*getattr(node, "args", ()), *getattr(node, "kwargs", {}).values()]
        # A spline needs its knots and bounds, wherever they come from.
        inner = [_first_argument(node)] if kind in _BASES else inner
        return next(
            filter(None, [*(in_statistic(*x) for x in pairs), *map(self.leak, inner)]), None
        )

    def _number(self, node: Any) -> Expression:
        if not data_names(node, self.rows):
            value = np.asarray(self._value(node))
            if value.size != 1 or value.dtype.kind not in "biuf":
                raise NotTranslatableError("a constant is not one number")
            return Constant(float(value.item()))
        if isinstance(node, LazyVariable):
            if self._is_text(node):
                raise NotTranslatableError(f"{node.name!r} does not hold numbers")
            return Input(node.name)
        transform: Any = getattr(node, "stateful_transform", None)
        if type(transform) in (transforms.Center, transforms.Scale):
            centred = apply("subtract", self._number(_first_argument(node)), transform.mean)
            return apply("divide", centred, transform.std) if hasattr(transform, "std") else centred
        try:
            return self._applied(node)
        except (TypeError, ValueError) as error:
            raise NotTranslatableError(f"{str(node)!r} has no translation") from error

    def _applied(self, node: Any) -> Expression:
        function, keywords = self._function(node), getattr(node, "kwargs", {})
        if function is pd.cut and not isinstance(self._value(node).dtype, pd.CategoricalDtype):
            return self._bands(node, None)
        if function in (transforms.binary, np.isin) or any(map(self._is_text, node.args)):
            return self._comparison(node, function)
        arguments = [self._argument(x) for x in node.args]
        if function in _LOGICAL and pd.api.types.is_bool_dtype(self._value(node)):
            return apply(_LOGICAL[function], *arguments)
        if getattr(function, "__name__", "") == "searchsorted" and isinstance(
            edges := getattr(function, "__self__", None), np.ndarray | pd.Index | pd.Series
        ):
            function, arguments = np.searchsorted, [edges, *arguments]
        function = function.pyfunc if isinstance(function, np.vectorize) else function
        if function not in _BUILDERS:
            raise NotTranslatableError("a function has no translation")
        named = {key: self._argument(x) for key, x in keywords.items()}
        return _BUILDERS[function](*arguments, **named)

    def _bands(self, node: Any, levels: pd.Index | None) -> Expression:
        """Translate a call of ``pd.cut``."""
        given = inspect.signature(pd.cut).bind(*node.args, **node.kwargs).arguments
        if any(data_names(x, self.rows) for name, x in given.items() if name != "x"):
            raise NotTranslatableError("the bands come from the rows")
        values = {name: self._value(x) for name, x in given.items()}
        return _cut(self._number(given["x"]), values, levels)

    def _comparison(self, node: Any, function: Any) -> Expression:
        """Translate the comparison of one column, or one expression, with fixed values."""
        parts = [*node.args, *getattr(node, "kwargs", {}).values()]
        (compared,) = [x for x in parts if data_names(x, self.rows)]
        fixed = [self._value(x) for x in parts if x is not compared]
        if function is transforms.binary and all(x is None for x in fixed):
            fixed = [min(self._value(compared))]
        if function in _MATCHES:
            (named,) = fixed
            if function is np.isin and compared is not node.args[0]:
                raise NotTranslatableError("the values to match come from the rows")
            if function is not np.isin and np.ndim(named):
                raise NotTranslatableError("a constant is not one value")
            levels = tuple(dict.fromkeys(np.ravel(np.array(named, dtype=object)).tolist()))
            is_identifier = isinstance(compared, LazyVariable) and any(
                isinstance(x, int) and abs(x) >= LONG for x in levels
            )
            if not self._is_text(compared) and not is_identifier:
                number = self._number(compared)
                return apply("add", 0, *(apply("equal", number, level) for level in levels))
            otherwise = float(function in (operator.ne, np.not_equal))
            factor = Factor(compared.name, compared.name, levels)
            return Lookup(factor, np.full(len(levels), 1 - otherwise), otherwise=otherwise)
        dtype = self.rows[compared.name].dtype
        if not (isinstance(node, LazyOperator) and getattr(dtype, "ordered", False)):
            raise NotTranslatableError(f"{compared.name!r} has no ordered levels")
        each = pd.DataFrame({compared.name: pd.Categorical(dtype.categories, dtype=dtype)})
        factor = Factor(compared.name, compared.name, tuple(dtype.categories.tolist()))
        return Lookup(factor, np.asarray(node.eval(each, self.namespace), dtype=float))

    def _argument(self, node: Any) -> Any:
        """Return an expression, or the value itself of an argument that no row changes."""
        return self._number(node) if data_names(node, self.rows) else self._value(node)

    def _function(self, node: Any) -> Any:
        if isinstance(node, LazyCall):
            return get_function_from_module(node.callee, self.namespace)
        return node.op if isinstance(node, LazyOperator) else None

    def _is_text(self, node: Any) -> bool:
        is_column = isinstance(node, LazyVariable) and node.name in self.rows
        return is_column and not pd.api.types.is_numeric_dtype(self.rows[node.name])

    def _value(self, node: Any) -> Any:
        with np.errstate(all="ignore"):
            return node.eval(self.rows, self.namespace)


def _first_argument(node: Any) -> Any:
    return node.args[0] if node.args else node.kwargs.get("x", node.kwargs.get("data"))
