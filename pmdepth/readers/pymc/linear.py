"""Prove from its graph that a predictor is linear, and find its coefficients.

Starting at the predictor, we follow the inputs of each affine operation. The nodes at which that
stops are the coefficients. A coefficient may be any function of the free variables, such as ``sigma
* z``, but may not depend on the rows' data. A numerical check of linearity would not do: it would
accept a neural network, with one "coefficient" for each row.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Constant, graph_inputs
from pytensor.graph.basic import equal_computations

from pmdepth.readers.pymc.graphs import (
    LINEAR_IN_FIRST,
    PRODUCTS,
    SUMS,
    Node,
    as_formula,
    computed_nodes,
    input_names,
    operation,
    rebuilt,
    valued_inputs,
)

#: The most characters of a term that an error message shows.
LONGEST_TERM = 60


class NotLinearError(ValueError):
    """The predictor is not linear in any coefficients that are free of the data."""


@dataclass(frozen=True)
class InputRoles:
    """Which inputs of a graph are free variables, and which are data.

    Attributes
    ----------
    random
        Names of the free variables.
    named
        Names of the Deterministics, which count as coefficients where they can.
    data
        Names of the arrays in `pm.Data`.
    row_shape
        A constant is taken for data when it has an axis as long as one of these.
    covariates
        Constants of other lengths that are known to be data.
    """

    random: Collection[str]
    named: Collection[str]
    data: Collection[str]
    row_shape: tuple[int, ...]
    covariates: frozenset[Node] = frozenset()

    def is_data(self, node: Node) -> bool:
        """Whether an input holds a value for each row."""
        if not isinstance(node, Constant):
            return node.name in self.data
        return self.spans_rows(node) or node in self.covariates

    def spans_rows(self, constant: Node) -> bool:
        """Whether a constant has an axis as long as one of the response's."""
        return any(size > 1 and size in self.row_shape for size in np.shape(constant.data))

    def mark(self, output: Node) -> tuple[set[Node], set[Node]]:
        """Return the nodes that depend on free variables, and those that depend on data."""
        inputs = list(graph_inputs([output]))
        random = {x for x in inputs if not isinstance(x, Constant) and x.name in self.random}
        data = {x for x in inputs if self.is_data(x)}
        for node in computed_nodes([output]):
            for marked in (random, data):
                if not marked.isdisjoint(valued_inputs(node)):
                    marked.add(node)
        return random, data


class LinearPredictor(NamedTuple):
    """A predictor rewritten as an affine function of its coefficients.

    Attributes
    ----------
    predictor
        It has an input ``placeholder_name(name)`` for each coefficient.
    coefficients
        Each coefficient's graph, in terms of the free variables.
    scaled
        The coefficients that data multiplies or indexes: none of them is an intercept.
    offset
        Whether some `pm.Data` is added without a coefficient, even if it was all zeros in training.
    """

    predictor: Node
    coefficients: dict[str, Node]
    scaled: frozenset[str]
    offset: bool


def placeholder_name(coefficient: str) -> str:
    """Return the name of the input that stands for a coefficient."""
    return f"coefficient({coefficient})"


def linearise(predictor: Node, roles: InputRoles) -> LinearPredictor:
    """Rewrite a predictor in terms of its coefficients, or say why it is not linear."""
    return _Lineariser(predictor, roles).run()


def is_affine(node: Node, random: set[Node]) -> bool:
    """Whether a node is an affine function of those of its inputs that are random."""
    name, inputs = operation(node), node.owner.inputs
    varying = [each for each in valued_inputs(node) if each in random]
    if name in PRODUCTS:
        return len(varying) == 1
    if name in SUMS:
        return len(varying) == sum(each in random for each in inputs[SUMS[name]])
    return name in LINEAR_IN_FIRST and varying == inputs[:1]


def not_linear_in(term: Node) -> NotLinearError:
    """Return the error that blames one term."""
    formulas = (as_formula(term, depth=depth) for depth in range(6, 0, -1))
    shown = next((x for x in formulas if len(x) <= LONGEST_TERM), None)
    where = f"the term {shown}" if shown else "a term"
    return NotLinearError(f"in {where}, free variables meet the data non-linearly")


class _Lineariser:
    """Rebuilds a predictor with a placeholder input in place of each coefficient."""

    def __init__(self, predictor: Node, roles: InputRoles) -> None:
        self.top = predictor
        self.roles = roles
        self.random, self.data = roles.mark(predictor)
        self.coefficients: dict[str, Node] = {}
        self.placeholders: dict[str, Node] = {}
        self.scaled: set[str] = set()
        self.offset = False

    def run(self) -> LinearPredictor:
        if self.top not in self.random:
            raise NotLinearError("it depends on no free variable")
        # A predictor may sum a thousand terms, which is too deep for recursion, so we loop twice.
        order = computed_nodes([self.top])
        order = [*graph_inputs([self.top]), *order]
        wanted = {self.top}
        for node in reversed(order):
            if node in wanted and self._affine(node):
                wanted.update(self._random_inputs(node))
        done: dict[Node, Node] = {}
        for node in order:
            if node in wanted:
                done[node] = self._rewrite(node, done)
        return LinearPredictor(
            done[self.top], self.coefficients, frozenset(self.scaled), self.offset
        )

    def _random_inputs(self, node: Node) -> list[Node]:
        return [each for each in valued_inputs(node) if each in self.random]

    def _affine(self, node: Node) -> bool:
        """Whether a node is an affine function of its random inputs, and so is no coefficient."""
        if node.owner is None or (node.name in self.roles.named and node not in self.data):
            return False
        return is_affine(node, self.random)

    def _rewrite(self, node: Node, done: dict[Node, Node]) -> Node:
        """Return a node in terms of placeholders, given those of its inputs in ``done``."""
        if self._affine(node):
            return self._through(node, done)
        if node not in self.data:
            return self._placeholder(node)
        if operation(node) == "Mul":
            return self._product(node)
        raise not_linear_in(node)

    def _through(self, node: Node, done: dict[Node, Node]) -> Node:
        """Apply an affine operation to its rewritten inputs, and note any offset or covariate."""
        valued = valued_inputs(node)
        inputs = [done.get(x, x) if x in valued else x for x in node.owner.inputs]
        result = rebuilt(node.owner, inputs)[node.index]
        terms = node.owner.inputs[SUMS.get(operation(node), slice(0))]
        self.offset |= bool(
            input_names([x for x in terms if x in self.data and x not in self.random])
        )
        if operation(node) not in ("Add", "Sub", "Join", "Alloc") and any(
            x in self.data and x not in self.random for x in valued
        ):
            self._note_scaled(result)
        return result

    def _note_scaled(self, node: Node) -> None:
        inputs = set(graph_inputs([node]))
        self.scaled.update(
            name for name, placeholder in self.placeholders.items() if placeholder in inputs
        )

    def _product(self, node: Node) -> Node:
        """Regroup ``x*z*s`` as ``x*(z*s)``, and ``z[group]*s[group]`` as ``(z*s)[group]``."""
        factors, pending = [], [node]
        while pending:
            factor = pending.pop()
            if operation(factor) == "Mul" and factor in self.random and factor in self.data:
                pending.extend(reversed(factor.owner.inputs))
            else:
                factors.append(factor)
        fixed = [x for x in factors if x not in self.random]
        free = [x for x in factors if x in self.random and x not in self.data]
        mixed = [x for x in factors if x in self.random and x in self.data]
        if not mixed:
            result = self._placeholder(reduce(mul, free))
        elif len(mixed) == 1 and all(all(x.type.broadcastable) for x in free):
            result = self._times(mixed[0], reduce(mul, free).squeeze(), node)
        elif self._same_groups(mixed) and all(x.type.broadcastable[0] for x in free):
            tables, group = [x.owner.inputs[0] for x in mixed], mixed[0].owner.inputs[-1]
            result = self._placeholder(reduce(mul, tables + free))[group]
        else:
            raise not_linear_in(node)
        result = reduce(mul, fixed, result)
        self._note_scaled(result)
        return result

    def _same_groups(self, factors: list[Node]) -> bool:
        """Whether each factor is ``table[group]``, with one ``group`` and no data in the tables."""
        group = factors[0].owner.inputs[-1]
        return group not in self.random and all(
            operation(x).startswith("AdvancedSubtensor")
            and getattr(group, "ndim", 0) == 1
            and x.owner.inputs[0] not in self.data
            and equal_computations([x], [x.owner.inputs[0][group]])
            for x in factors
        )

    def _times(self, node: Node, scale: Node, product: Node) -> Node:
        """Move a random scale onto the coefficient: ``(X @ z) * s`` becomes ``X @ (z * s)``."""
        if self._affine(node) and operation(node) not in SUMS:
            inner = self._random_inputs(node)[0]
            return self._through(node, {inner: self._times(inner, scale, product)})
        if node in self.data:
            raise not_linear_in(product)
        return self._placeholder(node * scale)

    def _placeholder(self, node: Node) -> Node:
        """Record a node, less its broadcast axes, as a coefficient; return its placeholder."""
        spare = [] if node.name else np.flatnonzero(node.type.broadcastable).tolist()
        coefficient = node.squeeze(spare) if spare else node
        name = as_formula(node)
        while name in self.coefficients and not equal_computations(
            [coefficient], [self.coefficients[name]]
        ):
            name += "'"
        if name not in self.placeholders:
            self.coefficients[name] = coefficient
            self.placeholders[name] = pt.TensorType("float64", coefficient.type.shape)(
                name=placeholder_name(name)
            )
        return pt.expand_dims(self.placeholders[name], spare) if spare else self.placeholders[name]
