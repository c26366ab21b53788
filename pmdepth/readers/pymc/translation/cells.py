"""The entries of arrays in a predictor, as numbers or expressions. One row stands for all."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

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


class UnsupportedError(Exception):
    """An operation has no translation. The message follows the name of the term."""


@dataclass(frozen=True, eq=False)
class Choice:
    """The position of a coefficient, and a weight, for each combination of the factors' levels."""

    factors: tuple[Factor, ...]
    coefficients: Array
    weights: Array


#: What is known of a row without the coefficients.
Known: TypeAlias = float | Expression

#: What multiplies each coefficient, by its position or its `Choice`. The offset's key is None.
Linear: TypeAlias = dict[int | Choice | None, Known]
Cell: TypeAlias = Known | Linear


def parts(cell: Cell) -> Linear:
    """Return any cell as a sum over coefficients."""
    return cell if isinstance(cell, dict) else {None: cell}


def inputs_of(cell: Cell) -> list[Input]:
    """Return the columns whose numbers a cell uses."""
    values = (x for x in parts(cell).values() if not isinstance(x, float))
    return [x for value in values for x in walk(value) if isinstance(x, Input)]


def call(function: str, *arguments: Any) -> Known:
    """Apply one of `FUNCTIONS`. A function of one group's constants is itself such a constant."""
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
    """Add up cells."""
    summands: dict[Any, list[Known]] = {}
    for cell in cells:
        for key, value in parts(cell).items():
            summands.setdefault(key, []).append(value)
    summed = {
        key: values[0] if len(values) == 1 else _sum(values) for key, values in summands.items()
    }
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
    shown = [written(x, depth - 1) for x in value.arguments[:4]] + ["..."] * (
        len(value.arguments) > 4
    )
    if value.function == "negative":
        return f"(-{shown[0]})"
    if value.function not in _SIGNS:
        return f"{value.function}({', '.join(shown)})"
    joined = _SIGNS[value.function].join(shown)
    return joined if value.function == "multiply" else f"({joined})"


def _sum(values: list[Known]) -> Known:
    if all(map(is_number, values)):
        return sum(values)  # type: ignore[arg-type]
    # Spreading out the sums among the summands keeps a long one flat, however it was bracketed.
    flat = (x.arguments if isinstance(x, Apply) and x.function == "add" else [x] for x in values)
    return call("add", *(_unwrapped(x) for each in flat for x in each))


def _unwrapped(value: Known) -> Known:
    return value.value if isinstance(value, Constant) else value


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
    """Return a PyTensor operation as a function of cells, given its first and last dtypes."""
    if name == "cast":
        if result == "bool":
            return lambda x: call("not_equal", x, 0.0)
        return partial(call, "trunc") if "float" in given and "int" in result else lambda x: x
    known = _OF_NUMBERS | (_OF_BOOLEANS if result == "bool" else {})
    if name not in known:
        raise UnsupportedError(f"uses the function {name}, which has no translation")
    return known[name]


#: The number of rows wherever the graph asks for a shape. It is a prime larger than any real
#: length, so an axis of this length can only be that of the rows.
ROWS = 2**31 - 1

#: How many multiples of coefficients one array may hold.
MAX_SIZE = 1_000_000

MIXES_ROWS = "combines, picks or reorders rows, so that a row's value depends on other rows"
CONSTANT_ROWS = "holds its training rows as constants and not in pm.Data"
TOO_LARGE = f"has more than {MAX_SIZE:,} parts when it is written out"


@dataclass(frozen=True, eq=False)
class Symbolic:
    """An object array of cells. Its axis ``row``, if it has one, has length 1 for all the rows."""

    cells: Array
    row: int | None = None

    @classmethod
    def of(cls, value: Any) -> Symbolic:
        """Return an array of numbers as cells."""
        if isinstance(value, Symbolic):
            return value
        require_small(np.size(value))
        return cls(np.asarray(value, float).astype(object))

    def shape(self, n_rows: int = ROWS) -> tuple[int, ...]:
        """Return the shape that the array has with some number of rows."""
        return tuple(n_rows if at == self.row else n for at, n in enumerate(self.cells.shape))

    def size(self) -> int:
        """Count the multiples of coefficients, and the other cells."""
        return sum(len(cell) if isinstance(cell, dict) else 1 for cell in self.cells.flat)

    def transposed(self, order: Sequence[Any]) -> Symbolic:
        """Reorder the axes. An "x" adds one, and one that is left out must have length 1."""
        if self.row is not None and self.row not in order:
            raise UnsupportedError(MIXES_ROWS)
        kept = [axis for axis in order if axis != "x"]
        dropped = [axis for axis in range(self.cells.ndim) if axis not in kept]
        shape = [1 if axis == "x" else self.cells.shape[axis] for axis in order]
        row = None if self.row is None else list(order).index(self.row)
        return Symbolic(self.cells.transpose(kept + dropped).reshape(shape), row)

    def padded(self, ndim: int) -> Symbolic:
        """Add leading axes of length 1."""
        return self.transposed(["x"] * (ndim - self.cells.ndim) + list(range(self.cells.ndim)))

    def reshaped(self, shape: Sequence[int]) -> Symbolic:
        """Reshape the array. Its rows must keep an axis to themselves."""
        size = math.prod(self.shape())
        shape = [size // -math.prod(shape) if n == -1 else n for n in shape]
        if self.row is None:
            return Symbolic(self.cells.reshape(shape))
        row = shape.index(ROWS) if ROWS in shape else None
        if row is None or math.prod(shape[:row]) != math.prod(self.cells.shape[: self.row]):
            raise UnsupportedError("makes several rows of each row of its data")
        return Symbolic(self.cells.reshape([1 if n == ROWS else n for n in shape]), row)


def require_small(size: int) -> None:
    """Refuse an array that would take long to write out."""
    if size > MAX_SIZE:
        raise UnsupportedError(TOO_LARGE)


def filled(shape: Sequence[int], cells: Sequence[Any]) -> Array:
    """Return an object array of the given cells."""
    return np.fromiter(cells, object, len(cells)).reshape(shape)


def zeros(shape: Sequence[int]) -> Symbolic:
    """Return zeros of a shape in which `ROWS` is the number of rows."""
    rows = [at for at, n in enumerate(shape) if n == ROWS]
    if len(rows) > 1:
        raise UnsupportedError(MIXES_ROWS)
    own = [1 if n == ROWS else n for n in shape]
    return Symbolic(Symbolic.of(np.broadcast_to(0.0, own)).cells, rows[0] if rows else None)


def mapped(function: Callable[..., Cell], *arrays: Symbolic) -> Symbolic:
    """Apply a function of cells to arrays that broadcast together."""
    ndim = max(x.cells.ndim for x in arrays)
    arrays = tuple(x.padded(ndim) for x in arrays)
    row = _shared_row(arrays)
    together = np.broadcast_shapes(*(x.cells.shape for x in arrays))
    require_small(max(x.size() * math.prod(together) // max(x.cells.size, 1) for x in arrays))
    spread = (np.broadcast_to(x.cells, together).flat for x in arrays)
    return Symbolic(filled(together, list(map(function, *spread))), row)


def broadcast(array: Symbolic, shape: Sequence[int]) -> Symbolic:
    """Repeat an array to fill a shape in which `ROWS` is the number of rows."""
    return mapped(lambda cell, _: cell, array, zeros(shape))


def reduced(function: Callable[[Any], Cell], array: Symbolic, axes: Sequence[int]) -> Symbolic:
    """Replace the cells along some axes by a function of them all."""
    if array.row in axes:
        raise UnsupportedError(MIXES_ROWS)
    kept = [axis for axis in range(array.cells.ndim) if axis not in axes]
    moved = array.transposed([*kept, *axes])
    shape = moved.cells.shape[: len(kept)]
    lines = moved.cells.reshape(math.prod(shape), -1)
    return Symbolic(filled(shape, [function(line) for line in lines]), moved.row)


def accumulated(function: Callable[..., Cell], array: Symbolic, axis: int) -> Symbolic:
    """Return running sums or products along an axis."""
    if axis == array.row:
        raise UnsupportedError(MIXES_ROWS)
    require_small(array.size() * array.cells.shape[axis] // 2)
    return Symbolic(np.frompyfunc(function, 2, 1).accumulate(array.cells, axis), array.row)


def matrix_product(left: Symbolic, right: Symbolic) -> Symbolic:
    """Return ``left @ right``."""
    n_left, n_right = left.cells.ndim, right.cells.ndim
    if n_right > 1:
        left = left.transposed([*range(n_left), "x"])
        if n_left > 1:
            right = right.transposed([*range(n_right - 2), "x", n_right - 2, n_right - 1])
    products = mapped(times, left, right)
    return reduced(total, products, [products.cells.ndim - 1 - (n_right > 1)])


def joined(arrays: Sequence[Symbolic], axis: int) -> Symbolic:
    """Concatenate arrays."""
    row = _shared_row(arrays)
    if row == axis % arrays[0].cells.ndim:
        raise UnsupportedError(MIXES_ROWS)
    return Symbolic(np.concatenate([x.cells for x in arrays], axis), row)


def _shared_row(arrays: Sequence[Symbolic]) -> int | None:
    rows = {x.row for x in arrays if x.row is not None}
    if len(rows) > 1:
        raise UnsupportedError(MIXES_ROWS)
    row = next(iter(rows), None)
    if row is not None and any(x.cells.shape[row] != 1 for x in arrays):
        raise UnsupportedError(CONSTANT_ROWS)
    return row
