"""Draw the effects of groups again from their priors, under each draw's hyperparameters.

No graph is resized for a new group. The known groups' own variables are drawn afresh, and each
fresh group is then a sample of a new one. So the parametrisation does not matter.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import ancestors, vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import random_generator_type
from scipy import sparse

from pmdepth.core.arrays import Array, chunks
from pmdepth.readers.model_data import PYTENSOR_LOCK
from pmdepth.readers.pymc.density import Density, in_double_precision
from pmdepth.readers.pymc.graphs import (
    Node,
    evaluator,
    free_inputs,
    input_names,
    operation,
    rebuilt,
    substituted,
    value_of,
)
from pmdepth.readers.pymc.source import joined_chains, variable_draws

#: About this many effects are simulated at once.
SIMULATED_CELLS = 2**21

#: A change below this share of the largest is rounding error.
UNCHANGED = 1e-3

#: The name of an input that is always 0. Its axes make every random variable be drawn many times.
_ZERO = "(zero)"


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """The effects of one set of groups, as functions of a model's free variables."""

    density: Density
    #: The graphs of some coefficients.
    graphs: Sequence[Node]
    #: For each of those, the (effects x groups, entries) matrix of its share in the effects.
    shares: Sequence[sparse.csr_array]
    n_groups: int
    #: The variables that a formula multiplies by a scale, as it does ``z`` in ``s * z[group]``.
    scaled: Collection[str] = ()

    @cached_property
    def redrawn(self) -> list[str]:
        """The variables that have a value for each group, and a hyperparameter."""
        own: list[str] = []
        for name in reversed(self._behind(self.graphs)):
            # The trace may lack a hyperparameter, and a flat or custom prior may fail in any way.
            with suppress(Exception):
                own = [name, *own] if self._is_own(name, own) else own
        each = [self._behind([x]) for x in self.graphs]
        pooled = [x for x in each if set(x) - set(own) or set(x) & set(self.scaled)]
        return [name for name in own if any(name in x for x in pooled)]

    @cached_property
    def centred(self) -> Array:
        """A mask of the effects whose fresh values always have the same mean over the groups."""
        effects = next(self._simulator(self.redrawn)(self._probe, 8))[0]
        changes = effects - effects[0]
        return abs(changes.sum(axis=2)).max(axis=0) < UNCHANGED * abs(changes).max(axis=(0, 2))

    def simulated(self, repeats: int, in_common: bool = False) -> Iterator[Array]:
        """Yield the (draws, repeats, effects, groups) fresh effects of consecutive draws.

        With ``in_common``, every draw uses the same random numbers.
        """
        return self._simulator(self.redrawn, in_common)(self._draws, repeats)

    def _is_own(self, name: str, later: list[str]) -> bool:
        """Whether each entry of a variable belongs to one group, and can be drawn by itself.

        ``later`` are those that were found so far. Its change may reach a group through them.
        """
        value, variable = self._probe[name][0], self.density.model[name]
        if value.size < max(self.n_groups - 1, 2):
            return False
        # The steps of a random walk are drawn together, so a group cannot have a step of its own.
        op = getattr(variable.owner.op, "core_op", variable.owner.op)
        together = 0 if "ZeroSum" in type(op).__name__ else getattr(op, "ndim_supp", 0)
        entries = value.shape[: value.ndim - together]
        count, simulate = int(np.prod(entries)), self._simulator(later)
        before, reached = next(simulate(self._probe, 1))[0, 0], False
        for at in {0, count // 2, count - 1}:
            moved, where = value.copy(), np.unravel_index(at, entries)
            old = value[where]
            moved[where] = 0.9 * old + 0.01 if value.dtype.kind == "f" else old == 0
            change = next(simulate(self._probe | {name: moved[None]}, 1))[0, 0] - before
            if not _is_of_one_group(change):
                return False
            reached |= change.any()
        # This raises an error if the variable cannot be drawn.
        return bool(reached and next(self._simulator([name, *later], True)(self._probe, 2)).size)

    def _simulator(self, redrawn: Sequence[str], in_common: bool = False) -> Any:
        """Return a function like `simulated`, of some draws, that draws these variables afresh."""
        fresh: dict[str, Node] = {}
        for name in redrawn:
            fresh[name] = _with_inputs(self._prior(name, in_common), fresh)
        outputs = [_with_inputs(in_double_precision(x), fresh) for x in self.graphs]
        batched = {
            x: pt.TensorType(x.dtype, (None, None if x.name == _ZERO else 1, *x.type.shape))(x.name)
            for x in free_inputs(outputs)
            if x.name in self._draws or x.name == _ZERO
        }
        generators = [x.name for x in free_inputs(outputs) if x.type == random_generator_type]
        with PYTENSOR_LOCK:
            evaluate = evaluator(vectorize_graph(outputs, batched))

        def simulate(draws: Mapping[str, Array], repeats: int) -> Iterator[Array]:
            size, count = self.shares[0].shape[0], len(next(iter(draws.values())))
            widest = max(size, *(x.shape[1] for x in self.shares))
            for part in chunks(count, repeats * widest, SIMULATED_CELLS):
                values = {name: x[part, None] for name, x in draws.items()}
                shape = len(next(iter(values.values()))), repeats
                seed = 0 if in_common else 1 + part.start
                values |= {x: np.random.default_rng([seed, *x.encode()]) for x in generators}
                with PYTENSOR_LOCK:
                    found = evaluate({**self.density.data, **values, _ZERO: np.zeros(shape, "i1")})
                effects = sum(
                    (x.reshape(-1, share.shape[1]) @ share.T).reshape(len(x), -1, size)
                    for x, share in zip(found, self.shares, strict=True)
                )
                yield np.broadcast_to(effects, (*shape, size)).reshape(*shape, -1, self.n_groups)

        return simulate

    def _prior(self, name: str, in_common: bool) -> Node:
        """Return a graph that draws a variable from its prior, given those that it depends on."""
        variable = self.density.model[name]
        again = rebuilt(variable.owner, variable.owner.inputs)[variable.index]
        (graph,) = self.density.graphs.copy([again])
        done: dict[Node, Node] = {}
        known = {**self.density.data, **{key: x[0] for key, x in self._probe.items()}}
        for at, step in enumerate(toposort([graph])):
            inputs = [done.get(x, x) for x in step.inputs]
            if operation(shape := step.outputs[0]) in ("Shape", "Shape_i"):
                # A size that is worked out from a parameter could not be vectorised.
                with PYTENSOR_LOCK:
                    done[shape] = pt.constant(value_of(shape, known), dtype=shape.dtype)
                continue
            if isinstance(step.op, RandomVariable):
                inputs[0] = random_generator_type(name=f"({name} {at})")
                inputs[2] = inputs[2] + pt.scalar(_ZERO, dtype="int8")
                op = copy(step.op)
                op.rng_fn = partial(_alike, op.rng_fn) if in_common else op.rng_fn
                done.update(zip(step.outputs, op.make_node(*inputs).outputs, strict=True))
            else:
                done.update(zip(step.outputs, rebuilt(step, inputs), strict=True))
        return done[graph]

    def _behind(self, graphs: Sequence[Node]) -> list[str]:
        """Name the free variables in some graphs or in their priors, in the model's order."""
        model, names = self.density.model, input_names(graphs)
        used = set(ancestors([model[x] for x in names if x in model.named_vars]))
        return [x.name for x in model.free_RVs if x in used]

    @cached_property
    def _draws(self) -> dict[str, Array]:
        density, used = self.density, [*self._behind(self.graphs), *input_names(self.graphs)]
        names = [name for name in dict.fromkeys(used) if name in density.posterior]
        return joined_chains(variable_draws(density.model, density.posterior, names))

    @cached_property
    def _probe(self) -> dict[str, Array]:
        """One draw. A whole number is at its greatest, so that no indicator hides an effect."""
        model, draws = self.density.model, self._draws.items()
        whole = {
            key: x.max(axis=0)[None].astype(int) for key, x in draws if "int" in model[key].dtype
        }
        return {key: x[:1] for key, x in draws} | whole


def _alike(draw: Any, rng: np.random.Generator, *arguments: Any) -> Array:
    """Call a variable's sampler once for each draw, each time from the same random state."""
    (*parameters, size), state, found = arguments, rng.bit_generator.state, []
    for at in range(max(map(len, parameters))):
        rng.bit_generator.state = state
        own = (x[at % len(x)] for x in parameters)
        found.append(draw(rng, *own, None if size is None else size[1:]))
    return np.array(found)


def _with_inputs(graph: Node, new: Mapping[str, Node]) -> Node:
    """Put other graphs in the place of the inputs that have their names."""
    return substituted(graph, {x: new[x.name] for x in free_inputs([graph]) if x.name in new})


def _is_of_one_group(change: Array) -> bool:
    """Whether an (effects, groups) change is confined to one group, but for centring the groups."""
    tie = UNCHANGED * abs(change).max()
    others = np.delete(change, abs(change).sum(axis=0).argmax(), axis=1)
    centred = (np.ptp(others, axis=1) <= tie).all() and (abs(change.mean(axis=1)) <= tie).all()
    return bool(centred or (abs(others) <= tie).all())
