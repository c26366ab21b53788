"""The arithmetic of cells, which are the entries of a predictor's arrays for one symbolic row."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from pmdepth.core.arrays import Array
from pmdepth.model.expressions import (
    FUNCTIONS,
    Apply,
    Constant,
    Expression,
    Factor,
    Input,
    Lookup,
    apply,
    walk,
)
from pmdepth.model.families import LINKS


class UnsupportedError(Exception):
    """An operation has no translation. The message follows the name of the term."""


@dataclass(frozen=True, eq=False)
class Choice:
    """A coefficient that the row's groups choose, as in ``effect[group]``.

    The arrays give its position and a weight for each combination of the factors' levels.
    """

    factors: tuple[Factor, ...]
    coefficients: Array
    weights: Array


#: A number or an expression. In a linear predictor it involves no coefficient.
Known: TypeAlias = float | Expression

#: What multiplies each coefficient, by its position or its `Choice`. The offset's key is None.
Linear: TypeAlias = dict[int | Choice | None, Known]
Cell: TypeAlias = Known | Linear


def parts(cell: Cell) -> Linear:
    """Return what multiplies each coefficient in a cell, and its offset under None."""
    return cell if isinstance(cell, dict) else {None: cell}


def as_expression(value: Known) -> Expression:
    return Constant(value) if isinstance(value, float) else value


def has_parameters(cell: Cell) -> bool:
    """Whether a cell is a formula of the parameters, as those of a curve are."""
    return not isinstance(cell, float | dict) and cell.has_parameters


def inputs_of(cell: Cell) -> list[Input]:
    """Return the columns whose numbers a cell uses."""
    values = (x for x in parts(cell).values() if not isinstance(x, float))
    return [x for value in values for x in walk(value) if isinstance(x, Input)]


def call(function: str, *arguments: Any) -> Known:
    """Apply one of `FUNCTIONS`. A function of numbers and one group's tables is computed now."""
    factors = {x.factor if isinstance(x, Lookup) else None for x in arguments if not is_number(x)}
    if None in factors or len(factors) > 1:
        return apply(function, *arguments)
    values = (x if is_number(x) else x.values for x in arguments)
    result = FUNCTIONS[function].compute(*values)
    return Lookup(factor, result) if (factor := next(iter(factors), None)) else float(result)


def is_number(cell: Any) -> bool:
    """Whether a cell is the same for all rows and free of the coefficients."""
    return isinstance(cell, float)


def total(cells: Iterable[Cell]) -> Cell:
    summands: dict[Any, list[Known]] = {}
    for cell in cells:
        for key, value in parts(cell).items():
            summands.setdefault(key, []).append(value)
    summed = {key: x[0] if len(x) == 1 else _sum(x) for key, x in summands.items()}
    return summed if summed.keys() - {None} else summed.get(None, 0.0)


def times(first: Cell, second: Cell) -> Cell:
    """Multiply two cells, of which at most one has coefficients."""
    if isinstance(second, dict):
        first, second = second, first
    if isinstance(second, dict):
        raise UnsupportedError("multiplies coefficients by one another")
    if isinstance(first, dict):
        return 0.0 if second == 0 else {key: _product(x, second) for key, x in first.items()}
    return _product(first, second)


def written(value: Known, depth: int = 3) -> str:
    """Write an expression as a short formula, for the name of a term."""
    if isinstance(value, Input):
        return value.name
    if isinstance(value, Lookup):
        return f"data[{value.factor.name}]"
    if isinstance(value, float | Constant):
        return f"{getattr(value, 'value', value):g}"
    if not isinstance(value, Apply) or not depth:
        return "..."
    shown = [written(x, depth - 1) for x in value.arguments[:4]]
    shown += ["..."] * (len(value.arguments) > 4)
    if value.function == "negative":
        return f"(-{shown[0]})"
    if value.function not in _SIGNS:
        return f"{value.function}({', '.join(shown)})"
    joined = _SIGNS[value.function].join(shown)
    return joined if value.function == "multiply" else f"({joined})"


def _sum(values: list[Known]) -> Known:
    if all(map(is_number, values)):
        return sum(values)  # type: ignore[arg-type]
    # Nested sums become one, so that a sum of many terms is not a deep expression.
    flat = (x.arguments if isinstance(x, Apply) and x.function == "add" else [x] for x in values)
    return call("add", *(x.value if isinstance(x, Constant) else x for each in flat for x in each))


def _product(first: Known, second: Known) -> Known:
    if isinstance(first, float) and isinstance(second, float):
        return first * second
    if isinstance(first, Apply) and first.function == "negative" and second == -1:
        return first.arguments[0]
    if second == -1:
        return call("negative", first)
    return second if first == 1 else first if second == 1 else call("multiply", first, second)


def _each_part(function: Callable[..., Known], *cells: Cell) -> Cell:
    """Apply a function that is linear in the cells to what multiplies each coefficient."""
    if not any(isinstance(cell, dict) for cell in cells):
        return function(*cells)
    sums = [parts(cell) for cell in cells]
    keys = dict.fromkeys(key for each in sums for key in each)
    return {key: function(*(each.get(key, 0.0) for each in sums)) for key in keys}


def _subtract(first: Cell, second: Cell) -> Cell:
    is_sum = isinstance(first, Apply) and first.function in ("add", "subtract")
    if is_sum or isinstance(first, dict) or isinstance(second, dict):
        return total([first, times(second, -1.0)])
    return call("subtract", first, second)


def _switch(test: Known, yes: Cell, no: Cell) -> Cell:
    if is_number(test):
        return yes if test else no
    return _each_part(partial(call, "where", test), yes, no)


def _softplus(x: Known) -> Known:
    tail = call("log1p", call("exp", call("negative", call("abs", x))))
    return call("add", call("maximum", x, 0.0), tail)


def _erfc(x: Known) -> Known:
    """Return twice the normal distribution function at -sqrt(2) x, with the constants gathered."""
    if isinstance(x, float | Lookup):
        values = special.erfc(x if isinstance(x, float) else x.values)
        return float(values) if isinstance(x, float) else Lookup(x.factor, values)
    scale, normal_cdf = -np.sqrt(2), LINKS["probit"].expression
    assert normal_cdf is not None
    match x:
        case Apply("divide", (top, Constant(bottom))):
            x, scale = top, scale / bottom
    if isinstance(x, Apply) and x.function == "negative":
        x, scale = x.arguments[0], -scale
    return apply("multiply", 2.0, normal_cdf(apply("multiply", x, scale)))


def _erf(x: Known) -> Known:
    """Return 1 - erfc(x), or near zero, where that difference loses digits, its Taylor series."""
    square = call("multiply", x, x)
    series = call("add", 1.0, call("divide", square, -3.0))
    near = call("multiply", x, series, 2 / math.sqrt(math.pi))
    return call("where", call("less", square, 1e-6), near, call("subtract", 1.0, _erfc(x)))


def _round_away_from_zero(x: Known) -> Known:
    return times(call("sign", x), call("floor", call("add", call("abs", x), 0.5)))  # type: ignore[return-value]


_SIGNS = {
    **{"add": " + ", "subtract": " - ", "multiply": "*", "divide": "/", "power": "^"},
    **{"less": " < ", "less_equal": " <= ", "greater": " > ", "greater_equal": " >= "},
    **{"equal": " == ", "not_equal": " != "},
}

_RENAMED = {
    **{"pow": "power", "sigmoid": "expit", "roundhalftoeven": "rint"},
    **{"scalarmaximum": "maximum", "scalarminimum": "minimum"},
    **{"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"},
    **{"eq": "equal", "neq": "not_equal"},
}

#: PyTensor's elementwise operations, by their names in lower case.
_OF_NUMBERS: dict[str, Callable[..., Cell]] = {
    **{name: partial(call, name) for name in FUNCTIONS},
    **{name: partial(call, own) for name, own in _RENAMED.items()},
    "add": lambda *cells: total(cells),
    "sub": _subtract,
    "mul": lambda *cells: reduce(times, cells),
    "neg": lambda x: times(x, -1.0),
    "truediv": lambda x, y: _each_part(lambda part: call("divide", part, y), x),
    "intdiv": lambda x, y: call("rint", call("divide", _subtract(x, call("mod", x, y)), y)),
    "reciprocal": partial(call, "divide", 1.0),
    "sqr": lambda x: call("power", x, 2.0),
    "exp2": partial(call, "power", 2.0),
    "deg2rad": partial(times, np.pi / 180),
    "rad2deg": partial(times, 180 / np.pi),
    "softplus": _softplus,
    "erf": _erf,
    "erfc": _erfc,
    "isinf": lambda x: call("equal", call("abs", x), math.inf),
    "isnan": lambda x: call("not_equal", x, x),
    "log1mexp": lambda x: call("log", call("negative", call("expm1", x))),
    "roundhalfawayfromzero": _round_away_from_zero,
    "clip": lambda x, low, high: call("minimum", call("maximum", x, low), high),
    "switch": _switch,
    "second": lambda _, x: x,
    "identity": lambda x: x,
}

#: Operations that mean something else, or only have a translation, when they give booleans.
_OF_BOOLEANS: dict[str, Callable[..., Cell]] = {
    **dict.fromkeys(["add", "or"], lambda *cells: reduce(partial(call, "logical_or"), cells)),
    "and": lambda *cells: reduce(partial(call, "logical_and"), cells),
    "xor": partial(call, "not_equal"),
    "invert": partial(call, "logical_not"),
}


def elementwise(name: str, given: str, result: str) -> Callable[..., Cell]:
    """Return a PyTensor operation as a function of cells, given its input's and result's dtypes."""
    if name == "cast":
        if result == "bool":
            return lambda x: call("not_equal", x, 0.0)
        return partial(call, "trunc") if "float" in given and "int" in result else lambda x: x
    known = _OF_NUMBERS | (_OF_BOOLEANS if result == "bool" else {})
    if name not in known:
        raise UnsupportedError(f"uses the function {name}, which has no translation")
    return known[name]


#: How many multiples of coefficients one array may hold.
MAX_SIZE = 1_000_000


def require_small(size: int) -> None:
    """Refuse an array that would take long to write out."""
    if size > MAX_SIZE:
        raise UnsupportedError(f"has more than {MAX_SIZE:,} parts when it is written out")
