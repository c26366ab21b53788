"""Formulas of a model's inputs, held as data. Each *expression* gives one number for each row.

The PyMC and Bambi readers translate into these, and NumPy, SQL and ONNX each interpret them.
Nothing in an expression is evaluated as code: a function is a key of `FUNCTIONS`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from pmdepth.core.arrays import Array
from pmdepth.model.levels import MISSING, UNSEEN, Levels, as_level, spelt_number

#: How deeply an expression may be nested. Real terms stay below 10.
MAX_NESTING = 50

#: How many parts an expression may have when it is written out, with shared parts repeated.
MAX_PARTS = 100_000


class NotTranslatableError(ValueError):
    """A model's design cannot be written as expressions. The message names the term and why."""


class Function(NamedTuple):
    """A function's number of arguments (None for two or more), and its NumPy form."""

    arity: int | None
    compute: Callable[..., Any]


def _folded(function: np.ufunc) -> Function:
    """Extend a function of two arguments to two or more, applied from left to right."""
    return Function(None, lambda *arguments: reduce(function, arguments))


def _test(function: np.ufunc) -> Function:
    """Wrap a comparison or a logical function so that it gives 1.0 or 0.0."""
    return Function(function.nin, lambda *arguments: function(*arguments) * 1.0)


_OF_ONE = (
    "negative abs sign sqrt exp expm1 log log1p log2 log10 sin cos tan arcsin arccos arctan sinh "
    "cosh tanh arcsinh arccosh arctanh floor ceil trunc rint"
)
_TESTS = "less less_equal greater greater_equal equal not_equal logical_and logical_or logical_not"

#: The functions, by NumPy's names and with its meaning. A test gives 1 or 0.
FUNCTIONS: dict[str, Function] = {
    **{name: _folded(getattr(np, name)) for name in "add multiply minimum maximum".split()},
    **{name: Function(2, getattr(np, name)) for name in "subtract divide power mod".split()},
    **{name: Function(1, getattr(np, name)) for name in _OF_ONE.split()},
    **{name: _test(getattr(np, name)) for name in _TESTS.split()},
    "expit": Function(1, special.expit),
    "where": Function(3, lambda test, yes, no: np.where(test != 0, yes, no)),
}


@dataclass(frozen=True, eq=False)
class _Node:
    """What all expressions share: their size is checked as they are built."""

    nesting: int = field(init=False, repr=False, default=1)
    n_parts: int = field(init=False, repr=False, default=1)
    has_parameters: bool = field(init=False, repr=False, default=False)

    @property
    def children(self) -> tuple[Expression, ...]:
        return ()

    def __post_init__(self) -> None:
        nesting = 1 + max((child.nesting for child in self.children), default=0)
        n_parts = 1 + sum(child.n_parts for child in self.children)
        if nesting > MAX_NESTING or n_parts > MAX_PARTS:
            raise NotTranslatableError(
                f"an expression is nested more than {MAX_NESTING} deep, or has more than "
                f"{MAX_PARTS:,} parts"
            )
        varies = isinstance(self, Parameter) or any(x.has_parameters for x in self.children)
        vars(self).update(nesting=nesting, n_parts=n_parts, has_parameters=varies)


@dataclass(frozen=True, eq=False)
class Input(_Node):
    """A column of the rows that holds numbers."""

    name: str


@dataclass(frozen=True, eq=False)
class Constant(_Node):
    """One number for all rows."""

    value: float


@dataclass(frozen=True, eq=False)
class Apply(_Node):
    """One of `FUNCTIONS`, applied to other expressions."""

    function: str
    arguments: tuple[Expression, ...]

    @property
    def children(self) -> tuple[Expression, ...]:
        return self.arguments

    def __post_init__(self) -> None:
        if self.function not in FUNCTIONS:
            raise NotTranslatableError(f"there is no function {self.function!r}")
        arity, given = FUNCTIONS[self.function].arity, len(self.arguments)
        if given < 2 if arity is None else given != arity:
            raise NotTranslatableError(f"{self.function} cannot take {given} arguments")
        super().__post_init__()


@dataclass(frozen=True, eq=False)
class Polynomial(_Node):
    """A piecewise polynomial, such as one function of a spline basis."""

    argument: Expression
    #: Where each piece starts, in rising order. The first piece also covers all before it.
    starts: Array
    #: Of shape (pieces, degree + 1). Entry [i, k] multiplies (argument - starts[i]) ** k.
    coefficients: Array

    @property
    def children(self) -> tuple[Expression, ...]:
        return (self.argument,)


@dataclass(frozen=True, eq=False)
class Factor:
    """A categorical input."""

    name: str
    #: The name of the column that holds its values, or an expression that gives numbers.
    source: str | Expression
    levels: tuple[Any, ...]
    #: Whether its levels are groups, so that an unseen one may be scored as their average.
    is_group: bool = False
    #: Other names for the levels: the coordinates of a PyMC dimension, whose levels are 0, 1, ...
    labels: tuple[Any, ...] = ()
    #: The name of a column that may hold the labels, in place of ``source``.
    dimension: str | None = None
    #: Whether ``source`` must hold codes and never labels, since some labels look like numbers.
    codes_only: bool = False

    def __post_init__(self) -> None:
        vars(self).update({x: tuple(map(as_level, vars(self)[x])) for x in ("levels", "labels")})

    @cached_property
    def rule(self) -> Levels:
        """The rule that gives each value of ``source`` its code."""
        levels = [(x, code) for code, x in enumerate(self.levels)]
        labels = [(x, code) for code, x in enumerate(self.labels) if isinstance(self.source, str)]
        if self.codes_only:
            # A label among the codes is a mistake, and must not pass for a new group.
            labels = [
                (x, MISSING) for x, code in labels if spelt_number(str(x)) != self.levels[code]
            ]
        return Levels.of(labels + levels)

    @cached_property
    def columns(self) -> dict[str, Levels]:
        """{Name of an input column that may hold this factor: its rule}. Exports read the first."""
        own = {self.source: self.rule} if isinstance(self.source, str) else {}
        if self.dimension is None:
            return own
        labelled = {self.dimension: Levels.of((x, code) for code, x in enumerate(self.labels))}
        return labelled | own if self.codes_only else own | labelled


@dataclass(frozen=True, eq=False)
class Lookup(_Node):
    """A number for each level of a factor. It is NaN for a missing value.

    Any other value gives ``otherwise``, which is finite in a comparison such as ``c == "a"``.
    """

    factor: Factor
    values: Array
    otherwise: float = np.nan

    @property
    def children(self) -> tuple[Expression, ...]:
        return () if isinstance(self.factor.source, str) else (self.factor.source,)


@dataclass(frozen=True, eq=False)
class Parameter(_Node):
    """An entry of the vector of parameters: the same for all rows, or one for each level."""

    #: Its position in the vector, or with a factor the position for each level.
    positions: Array
    factor: Factor | None = None

    @property
    def children(self) -> tuple[Expression, ...]:
        if self.factor is None or isinstance(self.factor.source, str):
            return ()
        return (self.factor.source,)


@dataclass(frozen=True, eq=False)
class PythonCall(_Node):
    """A part of a model that only Python can work out, such as a user's function.

    ``function`` takes a dict of the columns ``inputs``. It gives NaN where a row has no value.
    """

    name: str
    inputs: tuple[str, ...]
    function: Callable[[Mapping[str, Array]], Array]


Expression: TypeAlias = Input | Constant | Apply | Polynomial | Lookup | Parameter | PythonCall


def apply(function: str, *arguments: Expression | float) -> Expression:
    """Apply a function, working out constants and dropping a factor of 1 or a summand of 0."""
    parts = [x if isinstance(x, _Node) else Constant(float(x)) for x in arguments]
    if function in ("add", "multiply"):
        neutral = float(function == "multiply")
        # A long sum stays flat, and is still added from left to right.
        if isinstance(first := parts[0], Apply) and first.function == function:
            parts = [*first.arguments, *parts[1:]]
        kept = [x for x in parts if not (isinstance(x, Constant) and x.value == neutral)]
        if len(kept) < 2:
            return kept[0] if kept else Constant(neutral)
        parts = kept
    applied = Apply(function, tuple(parts))
    if all(isinstance(x, Constant) for x in parts):
        with np.errstate(all="ignore"):
            return Constant(float(Evaluation({}, {}).value(applied)))
    return applied


def band(x: Expression, edges: Any, side: str = "left") -> Expression:
    """Return the number of rising edges below x, as ``np.searchsorted(edges, x, side)`` does."""
    edges = np.asarray(edges, dtype=float)
    if edges.ndim != 1 or not (edges[:-1] <= edges[1:]).all():
        raise NotTranslatableError("its edges are not numbers in rising order")
    test = {"left": "greater", "right": "greater_equal"}[side]
    return apply("add", 0, *(apply(test, x, edge) for edge in edges))


def walk(*expressions: Expression) -> Iterator[Expression]:
    """Yield some expressions and all their parts, from left to right, and a shared part once."""
    seen, waiting = set[Expression](), list(expressions[::-1])
    while waiting:
        if (expression := waiting.pop()) not in seen:
            seen.add(expression)
            waiting += expression.children[::-1]
            yield expression


class Evaluation:
    """Works out expressions with NumPy on one block of rows, each shared part only once.

    ``columns`` has the inputs, and ``codes`` the codes of the factors that are columns.
    """

    def __init__(self, columns: Mapping[str, Array], codes: Mapping[Factor, Array]) -> None:
        self.columns, self._codes = columns, dict(codes)
        self._known: dict[Any, Any] = {}
        self._vectors: Array = np.empty(0)
        self._new: Mapping[Parameter, Array] = {}

    def at(self, vectors: Array, new: Mapping[Parameter, Array] | None = None) -> Evaluation:
        """Give the parameters one vector, or several, which make the values (points, rows).

        ``new`` has their values in unseen groups, which by default are the known groups' average.
        """
        other = Evaluation(self.columns, self._codes)
        other._vectors, other._new = vectors, new or {}
        return other

    def value(self, expression: Expression) -> Any:
        """Return an expression's numbers; a single one if it is constant."""
        if isinstance(expression, Constant):
            return expression.value
        if isinstance(expression, Input):
            return self.columns[expression.name]
        if expression not in self._known:
            self._known[expression] = self._compute(expression)
        return self._known[expression]

    def codes(self, factor: Factor) -> Array:
        """Return the code of each row's level, or `UNSEEN` or `MISSING`."""
        if factor not in self._codes:
            assert not isinstance(factor.source, str)
            self._codes[factor] = factor.rule.codes(np.atleast_1d(self.value(factor.source)))
        return self._codes[factor]

    def _compute(self, expression: Apply | Polynomial | Lookup | Parameter | PythonCall) -> Any:
        if isinstance(expression, Apply):
            return FUNCTIONS[expression.function].compute(*map(self.value, expression.arguments))
        if isinstance(expression, Lookup):
            values = np.append(expression.values, [np.nan, expression.otherwise])
            return values[self.codes(expression.factor)]
        if isinstance(expression, Parameter):
            return self._parameter(expression)
        if isinstance(expression, PythonCall):
            return expression.function({name: self.columns[name] for name in expression.inputs})
        piece, distance = self._pieces(expression)
        total = expression.coefficients[:, -1].take(piece)
        for coefficients in expression.coefficients.T[-2::-1]:
            total = total * distance + coefficients.take(piece)
        return total

    def _parameter(self, parameter: Parameter) -> Any:
        vectors, positions = self._vectors, parameter.positions
        if parameter.factor is None:
            values = vectors[..., int(positions)]
            return values[:, None] if values.ndim else float(values)
        # The caller refuses the rows whose code is missing, or is unseen where that is not allowed.
        codes = self.codes(parameter.factor)
        values = vectors[..., positions.take(codes, mode="clip")]
        if not (unseen := codes == UNSEEN).any():
            return values
        if (new := self._new.get(parameter)) is None:
            new = vectors[..., positions].mean(axis=-1, keepdims=True)
        return np.where(unseen, new, values)

    def _pieces(self, polynomial: Polynomial) -> tuple[Array, Array]:
        """Return each row's piece and its distance from the start. A spline's basis shares them."""
        key = (polynomial.argument, polynomial.starts.tobytes())
        if key not in self._known:
            argument = self.value(polynomial.argument)
            piece = np.searchsorted(polynomial.starts[1:], argument, side="right")
            self._known[key] = piece, argument - polynomial.starts[piece]
        return self._known[key]
