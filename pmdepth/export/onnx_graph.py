"""Building an ONNX graph in float64 from expressions.

ONNX Runtime has several functions only in single precision, so those are written in terms of the
ones that it has in double.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from pmdepth.messages import optional
from pmdepth.model.expressions import (
    Apply,
    Constant,
    Expression,
    Factor,
    Input,
    Lookup,
    Polynomial,
)
from pmdepth.model.levels import MISSING, UNSEEN

_OPERATORS = {
    **{name: name.capitalize() for name in "abs sign sqrt exp log sin cos floor ceil".split()},
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "negative": "Neg",
    "rint": "Round",
}

_COMPARISONS = {
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "equal": "Equal",
}


class Tensor:
    """A named value of a graph, on which arithmetic adds nodes."""

    def __init__(self, graph: OnnxGraph, name: str) -> None:
        self.graph, self.name = graph, name

    def __add__(self, other: Any) -> Tensor:
        return self.graph.node("Add", self, other)

    def __sub__(self, other: Any) -> Tensor:
        return self.graph.node("Sub", self, other)

    def __mul__(self, other: Any) -> Tensor:
        return self.graph.node("Mul", self, other)

    def __truediv__(self, other: Any) -> Tensor:
        return self.graph.node("Div", self, other)

    def __neg__(self) -> Tensor:
        return self.graph.node("Neg", self)


class OnnxGraph:
    """Collects nodes and constants. The names of its own values begin with ``prefix``."""

    def __init__(self, prefix: str) -> None:
        self.onnx = optional("onnx", "onnx")
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        #: The tensor of each `Input`, and the codes of each factor whose source is a column.
        self.inputs: dict[str, Tensor] = {}
        self.codes: dict[Factor, Tensor] = {}
        self._prefix, self._known = prefix, dict[Expression, Tensor]()

    def node(
        self, operator: str, *inputs: Any, name: str | None = None, **attributes: Any
    ) -> Tensor:
        """Add a node. An input that is not a tensor becomes a constant."""
        name = name or f"{self._prefix}{len(self.nodes)}_{len(self.constants)}"
        given = [self._tensor(x).name for x in inputs]
        self.nodes.append(self.onnx.helper.make_node(operator, given, [name], **attributes))
        return Tensor(self, name)

    def cast(self, tensor: Tensor, dtype: Any) -> Tensor:
        """Convert a tensor to a NumPy type."""
        to = self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.node("Cast", tensor, to=to)

    def where(self, test: Tensor, yes: Any, no: Any) -> Tensor:
        """Choose between two values by a Boolean tensor."""
        return self.node("Where", test, yes, no)

    def position(self, tensor: Tensor, keys: Any, values: Any) -> Tensor:
        """Return the value for each entry's key, or `UNSEEN`. The keys are all text or numbers."""
        table: dict[str, Any] = {"values_int64s": list(map(int, values)), "default_int64": UNSEEN}
        if isinstance(keys[0], str):
            table["keys_strings"] = list(keys)
        else:
            table["keys_tensor"] = self.onnx.numpy_helper.from_array(np.array(keys, dtype=float))
        return self.node("LabelEncoder", tensor, domain="ai.onnx.ml", **table)

    def codes_of_numbers(self, tensor: Tensor, keys: Any, values: Any) -> Tensor:
        """Return the codes of a numeric factor. Adding zero turns -0.0 into 0.0."""
        finite = self.node("Equal", tensor - tensor, 0.0)
        return self.where(finite, self.position(tensor + 0.0, keys, values), MISSING)

    def codes_of(self, factor: Factor) -> Tensor:
        """Return the code of each row's level, or `UNSEEN` or `MISSING`."""
        if factor not in self.codes:
            assert not isinstance(factor.source, str)
            source = self.value(factor.source)
            self.codes[factor] = self.codes_of_numbers(
                source, factor.levels, range(len(factor.levels))
            )
        return self.codes[factor]

    def value(self, expression: Expression, inputs: Mapping[str, Tensor] | None = None) -> Tensor:
        """Add the nodes of an expression. ``inputs`` stand in for the graph's own."""
        if isinstance(expression, Input):
            return (inputs or self.inputs)[expression.name]
        if expression not in self._known:
            parts = [self.value(child, inputs) for child in expression.children]
            self._known[expression] = self._compute(expression, parts)
        return self._known[expression]

    def _compute(self, expression: Expression, parts: list[Tensor]) -> Tensor:
        if isinstance(expression, Constant):
            return self._tensor(float(expression.value))
        if isinstance(expression, Lookup):
            values = np.append(expression.values, [np.nan, expression.otherwise])
            return self.node("Gather", values, self.codes_of(expression.factor))
        if isinstance(expression, Polynomial):
            return self._polynomial(expression, parts[0])
        assert isinstance(expression, Apply)
        return self.apply(expression.function, *parts)

    def apply(self, name: str, *arguments: Any) -> Tensor:
        """Add the nodes of one of `FUNCTIONS`, whose arguments are tensors or constants."""
        parts = [self._tensor(x) for x in arguments]
        if name in _COMPARISONS:
            return self.cast(self.node(_COMPARISONS[name], *parts), float)
        if name in _OPERATORS and len(parts) == 1:
            return self.node(_OPERATORS[name], *parts)
        if name in _OPERATORS:
            return reduce(lambda x, y: self.node(_OPERATORS[name], x, y), parts)
        return _WRITTEN_OUT[name](self, *parts)

    def _polynomial(self, polynomial: Polynomial, argument: Tensor) -> Tensor:
        last_axis = np.array([-1])
        beside = self.node("Unsqueeze", argument, last_axis)
        passed = self.cast(
            self.node("GreaterOrEqual", beside, np.append(polynomial.starts[1:], np.nan)), int
        )
        piece = self.node("ReduceSum", passed, last_axis, keepdims=0)
        distance = argument - self.node("Gather", polynomial.starts, piece)
        highest, *lower = (self.node("Gather", x, piece) for x in polynomial.coefficients.T[::-1])
        return reduce(lambda total, coefficient: total * distance + coefficient, lower, highest)

    def _tensor(self, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value
        name = f"{self._prefix}constant_{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(value), name))
        return Tensor(self, name)


def _is_true(g: OnnxGraph, x: Tensor) -> Tensor:
    return g.node("Not", g.node("Equal", x, 0.0))


def _extreme(operator: str) -> Callable[..., Tensor]:
    """Return a minimum or a maximum that, like NumPy's, is NaN if any argument is."""

    def pick(g: OnnxGraph, *parts: Tensor) -> Tensor:
        def of_two(x: Tensor, y: Tensor) -> Tensor:
            return g.where(g.node("Or", g.node(operator, x, y), g.node("IsNaN", x)), x, y)

        return reduce(of_two, parts)

    return pick


def _log1p(g: OnnxGraph, x: Tensor) -> Tensor:
    # The rounding of 1 + x cancels in this ratio.
    rounded = x + 1.0
    return g.where(g.node("Equal", rounded, 1.0), x, g.node("Log", rounded) * (x / (rounded - 1.0)))


def _expm1(g: OnnxGraph, x: Tensor) -> Tensor:
    series = x * (x * (x / 6.0 + 0.5) + 1.0)
    return g.where(g.node("Less", g.node("Abs", x), 1e-4), series, g.node("Exp", x) - 1.0)


def _angle(g: OnnxGraph, sine: Any, cosine: Tensor) -> Tensor:
    """Return the arctangent of a ratio, by one Newton step from that in single precision."""
    rough = g.cast(g.node("Atan", g.cast(g.node("Div", sine, cosine), np.float32)), float)
    s, c = g.node("Sin", rough), g.node("Cos", rough)
    return rough + (c * sine - s * cosine) / (c * cosine + s * sine)


def _arcsin(g: OnnxGraph, x: Tensor) -> Tensor:
    return _angle(g, x, g.node("Sqrt", (-x + 1.0) * (x + 1.0)))


def _arcsinh(g: OnnxGraph, x: Tensor) -> Tensor:
    size = g.node("Abs", x)
    return g.node("Sign", x) * _log1p(g, size + x * x / (g.node("Sqrt", x * x + 1.0) + 1.0))


def _tanh(g: OnnxGraph, x: Tensor) -> Tensor:
    less_one = _expm1(g, g.node("Abs", x) * -2.0)
    return -g.node("Sign", x) * less_one / (less_one + 2.0)


def _mod(g: OnnxGraph, x: Tensor, y: Tensor) -> Tensor:
    remainder = g.node("Mod", x, y, fmod=1)
    return g.where(g.node("Less", remainder * g.node("Sign", y), 0.0), remainder + y, remainder)


_WRITTEN_OUT: dict[str, Callable[..., Tensor]] = {
    "minimum": _extreme("Less"),
    "maximum": _extreme("Greater"),
    "mod": _mod,
    "trunc": lambda g, x: g.node("Sign", x) * g.node("Floor", g.node("Abs", x)),
    "expm1": _expm1,
    "log1p": _log1p,
    "log2": lambda g, x: g.node("Log", x) / np.log(2),
    "log10": lambda g, x: g.node("Log", x) / np.log(10),
    "tan": lambda g, x: g.node("Sin", x) / g.node("Cos", x),
    "arcsin": _arcsin,
    "arccos": lambda g, x: -_arcsin(g, x) + np.pi / 2,
    "arctan": lambda g, x: _angle(g, x, g.value(Constant(1.0))),
    "sinh": lambda g, x: (_expm1(g, x) - _expm1(g, -x)) / 2.0,
    "cosh": lambda g, x: (g.node("Exp", x) + g.node("Exp", -x)) / 2.0,
    "tanh": _tanh,
    "arcsinh": _arcsinh,
    "arccosh": lambda g, x: g.node("Log", x + g.node("Sqrt", x - 1.0) * g.node("Sqrt", x + 1.0)),
    "arctanh": lambda g, x: (_log1p(g, x) - _log1p(g, -x)) / 2.0,
    "expit": lambda g, x: g.node("Div", 1.0, g.node("Exp", -x) + 1.0),
    "not_equal": lambda g, x, y: g.cast(g.node("Not", g.node("Equal", x, y)), float),
    "logical_and": lambda g, x, y: g.cast(g.node("And", _is_true(g, x), _is_true(g, y)), float),
    "logical_or": lambda g, x, y: g.cast(g.node("Or", _is_true(g, x), _is_true(g, y)), float),
    "logical_not": lambda g, x: g.cast(g.node("Equal", x, 0.0), float),
    "where": lambda g, test, yes, no: g.where(_is_true(g, test), yes, no),
}
