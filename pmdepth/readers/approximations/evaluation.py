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
from pytensor.graph import graph_replace

from pmdepth.core.arrays import Array, chunks
from pmdepth.core.blocks import Report, silent
from pmdepth.readers.approximations.batching import count_loops, vectorised
from pmdepth.readers.pymc.density import Density, gradients
from pmdepth.readers.pymc.graphs import (
    SHAPE_ERRORS,
    Node,
    dependents,
    evaluator,
    free_inputs,
)

#: NumPy needs no compiling, and evaluates a batch of points at a time. Once one point takes arrays
#: longer than this, compiled code is so much quicker that it repays the compiling.
LONGEST_INTERPRETED = 2_000

#: The work of a point is the number of cells in its arrays. One turn of a Python loop takes as long
#: as this many, and so does one call of compiled code.
WORK_OF_A_CALL = 2_000

#: Compiling takes seconds, as this much work does. It is put off until as much has been done.
WORK_OF_COMPILING = 500_000_000

#: The size of one array of a batch. A graph holds dozens of arrays, which should stay in the cache.
CACHED_CELLS = 2**15

#: Takes (points, size), and returns a row of results for each point.
_OfPoints: TypeAlias = Callable[[Array], Array]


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

    def with_differences(self, points: Array) -> tuple[Array, Array]:
        """Stand in for `with_gradients` by central differences, for a model that has none."""
        steps = 1e-6 * np.eye(points.shape[1])
        rises = [self.values(points + step) - self.values(points - step) for step in steps]
        return self.values(points), np.column_stack(rises) / 2e-6

    @property
    def has_gradients(self) -> bool:
        try:
            return bool(self._value_and_gradient.outputs)
        except (NotImplementedError, pytensor.gradient.NullTypeGradError):
            return False

    def split(self, points: Array) -> dict[str, Array]:
        """Cut (points, size) into the values of each variable."""
        ends = np.cumsum([x[0].size for x in self.examples.values()])[:-1]
        parts = zip(self.examples.items(), np.split(points, ends, axis=1), strict=True)
        return {name: part.reshape(len(part), *like.shape[1:]) for (name, like), part in parts}

    @cached_property
    def array_sizes(self) -> list[int]:
        """The size of each array that the log density works out anew for each point."""
        varying = dependents([self._graph], self._variables)
        arrays = [x for x in varying if isinstance(x.type, pt.TensorType) and x.ndim]
        first = {name: values[0] for name, values in self.examples.items()}
        sizes = evaluator([x.size for x in arrays])({**self.density.data, **first})
        return [1, *map(int, sizes)]

    def _in_batches(self, function: _OfPoints, points: Array, report: Report) -> Array:
        parts, found = list(chunks(len(points), max(self.array_sizes), CACHED_CELLS)), []
        for done, part in enumerate(parts, 1):
            found.append(function(points[part]))
            report(done, len(parts))
        return np.concatenate(found).astype(float, copy=False)

    @cached_property
    def _graph(self) -> Node:
        # With no compiler, constants are folded by NumPy and not each built as C.
        with pytensor.config.change_flags(cxx=""):
            return self.density.log_density(jacobian=True)

    @cached_property
    def _variables(self) -> list[Node]:
        inputs = self.density.graphs.inputs | {x.name: x for x in free_inputs([self._graph])}
        return [inputs[name] for name in self.examples]

    @cached_property
    def _value(self) -> "_Function":
        return _Function(self, [self._graph])

    @cached_property
    def _value_and_gradient(self) -> "_Function":
        with pytensor.config.change_flags(cxx=""):
            return _Function(self, [self._graph, *gradients(self._graph, self._variables)])


class _Function:
    """Evaluates graphs at points: by NumPy in batches, until compiling them is worth its time."""

    def __init__(self, target: PointDensity, outputs: list[Node]) -> None:
        self.target, self.outputs = target, outputs
        self._work, self._done = sum(target.array_sizes), 0
        self._batched: _OfPoints | None = None
        if max(target.array_sizes) <= LONGEST_INTERPRETED:
            with suppress(*SHAPE_ERRORS, NotImplementedError):
                self._batched = self._vectorise()

    def __call__(self, points: Array) -> Array:
        self._done += self._work * len(points)
        repaid = self._work > WORK_OF_A_CALL and self._done > WORK_OF_COMPILING
        if self._batched is not None and not repaid:
            return self._batched(points)
        with np.errstate(all="ignore"):
            return np.array([self._compiled(x) for x in np.ascontiguousarray(points, float)])

    @property
    def _data(self) -> dict[Node, Node]:
        data = self.target.density.data
        inputs = (x for x in free_inputs(self.outputs) if x.name not in self.target.examples)
        return {x: pt.constant(np.asarray(data[x.name], x.dtype)) for x in inputs}

    @cached_property
    def _compiled(self) -> Callable[[Array], Array]:
        """One vector in and one out, with no checks, as PyMC's own sampler calls its function."""
        point, replaced, start = pt.dvector("point"), self._data, 0
        inputs = {x.name: x for x in free_inputs(self.outputs)}
        for name, values in self.target.examples.items():
            part = point[start : (start := start + values[0].size)].reshape(values.shape[1:])
            if name in inputs:
                replaced[inputs[name]] = part.astype(inputs[name].dtype)
        row = graph_replace(pt.concatenate([x.ravel() for x in self.outputs]), replaced)
        return pytensor.function([point], row, trust_input=True)

    def _vectorise(self) -> _OfPoints | None:
        """Return a function of batches; None if it does not agree with a loop over the examples.

        That is checked because PyTensor cannot vectorise every graph.
        """
        examples, replaced = self.target.examples, self._data
        for x in free_inputs(self.outputs):
            if x.name in examples:
                shape = (None, *examples[x.name].shape[1:])
                replaced[x] = pt.TensorType(x.dtype, shape)(name=x.name)
        graphs = vectorised(self.outputs, replaced)
        with pytensor.config.change_flags(cxx=""):
            evaluate = evaluator(graphs, Mode(linker="py", optimizer="merge"))
        self._work += WORK_OF_A_CALL * count_loops(graphs)
        shapes = [(), *(x.shape[1:] for x in examples.values())]

        def batched(points: Array) -> Array:
            # An output that is the same at every point comes back with no axis of points.
            outputs = zip(evaluate(self.target.split(points)), shapes, strict=False)
            full = (np.broadcast_to(x, (len(points), *shape)) for x, shape in outputs)
            return np.hstack([x.reshape(len(points), x.size // len(points)) for x in full])

        one, looped = evaluator(self.outputs), []
        for values in zip(*examples.values(), strict=True):
            found = one({**self.target.density.data, **dict(zip(examples, values, strict=True))})
            looped.append(np.concatenate([x.ravel() for x in found]))
        agrees = np.allclose(batched(joined(examples)), looped, 1e-4, 1e-6, True)
        return batched if agrees else None


def joined(values: Mapping[str, Array]) -> Array:
    """Lay several values of each variable side by side. `PointDensity.split` undoes it."""
    return np.hstack([x.reshape(len(x), -1) for x in values.values()]).astype(float)
