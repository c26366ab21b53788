"""Evaluate a model's log density and its gradient at many unconstrained points at once."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import Mode
from pytensor.graph import FunctionGraph, ancestors, graph_inputs, rewrite_graph, vectorize_graph

from pmdepth.core.arrays import Array, chunks
from pmdepth.core.blocks import Report, silent
from pmdepth.readers.pymc.density import Density, gradients
from pmdepth.readers.pymc.graphs import Evaluate, Node, evaluator, input_names

#: NumPy needs no compiling, and evaluates a batch of points at a time. Once one point takes arrays
#: longer than this, compiled code is so much quicker that it repays the compiling.
LONGEST_INTERPRETED = 2_000

#: The size of one array of a batch. A graph holds dozens of arrays, which should stay in the cache.
CACHED_CELLS = 2**15


#: Takes several values of each variable, and returns a row of results for each point.
_OfPoints: TypeAlias = Callable[[Mapping[str, Array]], Array]


@dataclass(frozen=True, eq=False)
class PointDensity:
    """The log density, Jacobian included, of points that join all the unconstrained variables."""

    density: Density
    #: A few values of each variable, along a first axis. They give the variables' order and shapes,
    #: and the points at which a vectorised graph is tested.
    examples: Mapping[str, Array]

    def values(self, points: Array, report: Report = silent) -> Array:
        """Return the log density of each of (points, size)."""
        return self._in_batches(self._value, points, report)[:, 0]

    def with_gradients(self, points: Array) -> tuple[Array, Array]:
        """Return the log density of each of (points, size), and its gradients in that shape."""
        found = self._in_batches(self._value_and_gradient, points, silent)
        return found[:, 0], found[:, 1:]

    def split(self, points: Array) -> dict[str, Array]:
        """Cut (points, size) into the values of each variable."""
        ends = np.cumsum([x[0].size for x in self.examples.values()])[:-1]
        parts = zip(self.examples.items(), np.split(points, ends, axis=1), strict=True)
        return {name: part.reshape(len(part), *like.shape[1:]) for (name, like), part in parts}

    def _in_batches(self, function: Callable[..., Array], points: Array, report: Report) -> Array:
        parts, found = list(chunks(len(points), self._longest_array, CACHED_CELLS)), []
        for done, part in enumerate(parts, 1):
            found.append(function(self.split(points[part])))
            report(done, len(parts))
        return np.concatenate(found).astype(float)

    @cached_property
    def _graph(self) -> Node:
        # With no compiler, constants are folded by NumPy and not each built as C.
        with pytensor.config.change_flags(cxx=""):
            return self.density.log_density(jacobian=True)

    @cached_property
    def _value(self) -> _OfPoints:
        return self._function([self._graph])

    @cached_property
    def _value_and_gradient(self) -> _OfPoints:
        variables = [self.density.graphs.inputs[name] for name in self.examples]
        with pytensor.config.change_flags(cxx=""):
            slopes = gradients(self._graph, variables)
        return self._function([self._graph, *slopes])

    @cached_property
    def _longest_array(self) -> int:
        """The size of the largest array that the graph works out anew for each point."""
        sizes = [
            x.size
            for x in ancestors([self._graph])
            if isinstance(x.type, pt.TensorType) and x.ndim
            if set(input_names([x])) & set(self.examples)
        ]
        first = {name: values[0] for name, values in self.examples.items()}
        return int(max(evaluator(sizes)({**self.density.data, **first}))) if sizes else 1

    def _function(self, outputs: list[Node]) -> _OfPoints:
        """Return a function that evaluates the outputs at several points.

        PyTensor cannot vectorise every graph, so the vectorised one is used only if it agrees with
        a loop over the examples.
        """
        if self._longest_array <= LONGEST_INTERPRETED:
            with suppress(ValueError, TypeError, IndexError, NotImplementedError, AssertionError):
                batched, looped = self._batched(outputs), self._looped(evaluator(outputs))
                if np.allclose(batched(self.examples), looped(self.examples), 1e-4, 1e-6, True):
                    return batched
        return self._looped(evaluator(outputs, mode=None))

    def _looped(self, evaluate: Evaluate) -> _OfPoints:
        def looped(some: Mapping[str, Array]) -> Array:
            points = (dict(zip(some, x, strict=True)) for x in zip(*some.values(), strict=True))
            found = (evaluate({**self.density.data, **point}) for point in points)
            return np.array([np.concatenate([x.ravel() for x in each]) for each in found])

        return looped

    def _batched(self, outputs: list[Node]) -> _OfPoints:
        replaced = {}
        for x in graph_inputs(outputs):
            if x.name in self.examples:
                shape = (None, *self.examples[x.name].shape[1:])
                replaced[x] = pt.TensorType(x.dtype, shape)(name=x.name)
            elif x.name in self.density.data:
                replaced[x] = pt.constant(np.asarray(self.density.data[x.name], x.dtype))
        with pytensor.config.change_flags(cxx="", on_opt_error="raise"):
            graph = FunctionGraph(outputs=vectorize_graph(outputs, replaced), clone=True)
            # Without ShapeOpt, the rewrites of PyTensor 2 can undo one another for minutes.
            rewrite_graph(graph, include=("ShapeOpt", "canonicalize", "stabilize", "specialize"))
            evaluate = evaluator(graph.outputs, Mode(linker="py", optimizer="merge"))
        shapes = [(), *(x.shape[1:] for x in self.examples.values())]

        def batched(some: Mapping[str, Array]) -> Array:
            count = len(next(iter(some.values())))
            # An output that is the same at every point comes back with no axis of points.
            outputs = zip(evaluate(some), shapes, strict=False)
            full = (np.broadcast_to(x, (count, *shape)) for x, shape in outputs)
            return np.hstack([x.reshape(count, x.size // count) for x in full])

        return batched
