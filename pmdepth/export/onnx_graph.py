"""Building an ONNX graph in float64.

ONNX Runtime has several functions only in single precision, so those are written in terms of the
ones that it has in double. Cosine is among them before its version 1.29.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from pmdepth.messages import optional
from pmdepth.model.expressions import Polynomial

#: The most numbers that a model may hold. An ONNX file cannot pass 2 GiB.
MOST_ONNX_NUMBERS = 100_000_000

_OPERATORS = {
    **{name: name.capitalize() for name in "abs sign sqrt exp log sin floor ceil".split()},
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
        self._prefix, self._n_numbers = prefix, 0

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

    def apply(self, name: str, *arguments: Any) -> Tensor:
        """Add the nodes of a function, whose arguments are tensors or constants."""
        parts = [self._tensor(x) for x in arguments]
        if name in _COMPARISONS:
            return self.cast(self.node(_COMPARISONS[name], *parts), float)
        if name in _OPERATORS and len(parts) == 1:
            return self.node(_OPERATORS[name], *parts)
        if name in _OPERATORS:
            return reduce(lambda x, y: self.node(_OPERATORS[name], x, y), parts)
        return _WRITTEN_OUT[name](self, *parts)

    def is_finite(self, tensor: Tensor) -> Tensor:
        """Return a Boolean tensor that is false for NaN and for infinity."""
        return self.node("Less", self.node("Abs", tensor), np.inf)

    def polynomial(self, polynomial: Polynomial, argument: Any) -> Tensor:
        """Add the nodes of a piecewise polynomial."""
        argument, last_axis = self._tensor(argument), np.array([-1])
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
        self._n_numbers += np.size(value)
        if self._n_numbers > MOST_ONNX_NUMBERS:
            raise ValueError(
                f"The model would hold more than {MOST_ONNX_NUMBERS:,} numbers, which is the limit "
                'for ONNX. Pass outputs=["linear_predictor", "prediction"], which need no draws.'
            )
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


def _cos(g: OnnxGraph, x: Tensor) -> Tensor:
    sine = g.node("Sin", x / 2.0)
    return sine * sine * -2.0 + 1.0


def _angle(g: OnnxGraph, sine: Any, cosine: Tensor) -> Tensor:
    """Return the arctangent of a ratio, by one Newton step from that in single precision."""
    rough = g.cast(g.node("Atan", g.cast(g.node("Div", sine, cosine), np.float32)), float)
    s, c = g.node("Sin", rough), _cos(g, rough)
    return rough + (c * sine - s * cosine) / (c * cosine + s * sine)


def _arcsin(g: OnnxGraph, x: Tensor) -> Tensor:
    return _angle(g, x, g.node("Sqrt", (-x + 1.0) * (x + 1.0)))


_WRITTEN_OUT: dict[str, Callable[..., Tensor]] = {
    "minimum": _extreme("Less"),
    "maximum": _extreme("Greater"),
    "remainder": lambda g, x, y: g.node("Mod", x, y, fmod=1),
    "expm1": _expm1,
    "log1p": _log1p,
    "cos": _cos,
    "tan": lambda g, x: g.node("Sin", x) / _cos(g, x),
    "arcsin": _arcsin,
    "arccos": lambda g, x: -_arcsin(g, x) + np.pi / 2,
    "arctan": lambda g, x: _angle(g, x, g.node("Identity", 1.0)),
    "expit": lambda g, x: g.node("Div", 1.0, g.node("Exp", -x) + 1.0),
    "not_equal": lambda g, x, y: g.cast(g.node("Not", g.node("Equal", x, y)), float),
    "logical_and": lambda g, x, y: g.cast(g.node("And", _is_true(g, x), _is_true(g, y)), float),
    "logical_or": lambda g, x, y: g.cast(g.node("Or", _is_true(g, x), _is_true(g, y)), float),
    "logical_not": lambda g, x: g.cast(g.node("Equal", x, 0.0), float),
    "where": lambda g, test, yes, no: g.where(_is_true(g, test), yes, no),
}
