"""Prove from its graph that a predictor is linear, and find its coefficients.

Starting at the predictor, `linearise` follows the inputs of each affine operation. The nodes at
which that stops are the coefficients. A coefficient may be any function of the free variables, such
as ``s*z``, but may not depend on the rows' data. A numerical check of linearity would not do: it
would accept a neural network, with one "coefficient" for each row.

Some predictors are linear only once `multiplied_out` has expanded their products. For example, ``b
* (x - c)`` becomes ``b*x - (b*c)``, which is linear in ``b`` and ``b*c``.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Constant, graph_inputs
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise

from pmdepth.core.arrays import Array
from pmdepth.readers.pymc.graphs import (
    LINEAR_IN_FIRST,
    PRODUCTS,
    REARRANGING,
    SUMS,
    Node,
    as_formula,
    behind,
    computed_nodes,
    constant_value,
    dependents,
    evaluator,
    input_names,
    operation,
    rebuilt,
    substituted,
    value_of,
    valued_inputs,
)

#: The most characters of a term that an error message shows.
LONGEST_TERM = 60


class NotLinearError(ValueError):
    """The predictor is not linear in any coefficients that are free of the data."""


@dataclass(frozen=True)
class InputRoles:
    """Which inputs of a graph are free variables, and which are data."""

    #: The names of the free variables.
    random: Collection[str]
    #: The names of the Deterministics. One that uses no data is a coefficient as a whole.
    named: Collection[str]
    #: The names of the arrays in `pm.Data`.
    data: Collection[str]
    #: The shape of the response. A constant is data if it has an axis of one of these lengths.
    row_shape: tuple[int, ...]
    #: Constants of other lengths that are known to be data.
    covariates: frozenset[Node] = frozenset()

    def is_data(self, node: Node) -> bool:
        """Whether an input holds a value for each row."""
        if not isinstance(node, Constant):
            return node.name in self.data
        spans_rows = any(size > 1 and size in self.row_shape for size in np.shape(node.data))
        return spans_rows or node in self.covariates

    def mark(self, output: Node) -> tuple[set[Node], set[Node]]:
        """Return the nodes that depend on free variables, and those that depend on data."""
        inputs = list(graph_inputs([output]))
        random = {x for x in inputs if not isinstance(x, Constant) and x.name in self.random}
        return dependents([output], random), dependents([output], filter(self.is_data, inputs))


class LinearGraph(NamedTuple):
    """A predictor rewritten as an affine function of its coefficients."""

    #: This graph has an input ``placeholder_name(name)`` for each coefficient.
    predictor: Node
    #: Each coefficient's graph, in terms of the free variables.
    coefficients: dict[str, Node]
    #: The coefficients that data multiply or index. None of them is an intercept.
    scaled: frozenset[str]
    #: Whether some `pm.Data` is added without a coefficient, even if it was all zeros in training.
    offset: bool

    def placeholder_values(self, values: Mapping[str, Any]) -> dict[str, Array]:
        """Work out the predictor's inputs for the coefficients, from the free variables."""
        found = evaluator(list(self.coefficients.values()))(values)
        return dict(zip(map(placeholder_name, self.coefficients), found, strict=True))


def placeholder_name(coefficient: str) -> str:
    """Return the name of the input that stands for a coefficient."""
    return f"coefficient({coefficient})"


def linearise(predictor: Node, roles: InputRoles) -> LinearGraph:
    """Rewrite a predictor in terms of its coefficients, or raise `NotLinearError`."""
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


def _not_linear_in(term: Node) -> NotLinearError:
    formulas = (as_formula(term, depth=depth) for depth in range(6, 0, -1))
    shown = next((x for x in formulas if len(x) <= LONGEST_TERM), None)
    where = f"the term {shown}" if shown else "a term"
    return NotLinearError(f"in {where}, free variables meet the data non-linearly")


def _is_lookup(node: Node, group: Node, random: set[Node], data: set[Node]) -> bool:
    """Whether a node is ``table[group]``, for a known vector ``group`` and a table with no data."""
    if not operation(node).startswith("AdvancedSubtensor") or getattr(group, "ndim", 0) != 1:
        return False
    table = node.owner.inputs[0]
    return table not in data and group not in random and equal_computations([node], [table[group]])


class _Lineariser:
    """Rebuilds a predictor with a placeholder input in place of each coefficient."""

    def __init__(self, predictor: Node, roles: InputRoles) -> None:
        self.top, self.roles = predictor, roles
        self.random, self.data = roles.mark(predictor)
        self.coefficients: dict[str, Node] = {}
        self.placeholders: dict[str, Node] = {}
        self.scaled: set[str] = set()
        self.offset = False

    def run(self) -> LinearGraph:
        if self.top not in self.random:
            raise NotLinearError("it depends on no free variable")
        # A predictor may sum a thousand terms, which is too deep for recursion, so we loop twice.
        order = [*graph_inputs([self.top]), *computed_nodes([self.top])]
        wanted = {self.top}
        for node in reversed(order):
            if node in wanted and self._affine(node):
                wanted.update(self._random_inputs(node))
        done: dict[Node, Node] = {}
        for node in order:
            if node in wanted:
                done[node] = self._rewrite(node, done)
        scaled = frozenset(self.scaled)
        return LinearGraph(done[self.top], self.coefficients, scaled, self.offset)

    def _random_inputs(self, node: Node) -> list[Node]:
        return [each for each in valued_inputs(node) if each in self.random]

    def _affine(self, node: Node) -> bool:
        """Whether a node is affine in its random inputs, so that coefficients lie behind it."""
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
        raise _not_linear_in(node)

    def _through(self, node: Node, done: dict[Node, Node]) -> Node:
        """Apply an affine operation to its rewritten inputs, and note any offset or covariate."""
        valued = valued_inputs(node)
        inputs = [done.get(x, x) if x in valued else x for x in node.owner.inputs]
        result = rebuilt(node.owner, inputs)[node.index]
        known = [x for x in valued if x in self.data and x not in self.random]
        terms = node.owner.inputs[SUMS.get(operation(node), slice(0))]
        self.offset |= bool(input_names(x for x in terms if x in known))
        if known and operation(node) not in ("Add", "Sub", "Join", "Alloc"):
            self._note_scaled(result)
        return result

    def _note_scaled(self, node: Node) -> None:
        inputs = set(graph_inputs([node]))
        self.scaled.update(name for name, x in self.placeholders.items() if x in inputs)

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
            raise _not_linear_in(node)
        result = reduce(mul, fixed, result)
        self._note_scaled(result)
        return result

    def _same_groups(self, factors: list[Node]) -> bool:
        group = factors[0].owner.inputs[-1]
        return all(_is_lookup(x, group, self.random, self.data) for x in factors)

    def _times(self, node: Node, scale: Node, product: Node) -> Node:
        """Move a random scale onto the coefficient: ``(X @ z) * s`` becomes ``X @ (z * s)``."""
        if self._affine(node) and operation(node) not in SUMS:
            inner = self._random_inputs(node)[0]
            return self._through(node, {inner: self._times(inner, scale, product)})
        if node in self.data:
            raise _not_linear_in(product)
        return self._placeholder(node * scale)

    def _placeholder(self, node: Node) -> Node:
        """Record a node, less its broadcast axes, as a coefficient; return its placeholder."""
        spare = [] if node.name else np.flatnonzero(node.type.broadcastable).tolist()
        coefficient = node.squeeze(spare) if spare else node
        name = as_formula(node)
        while not equal_computations([coefficient], [self.coefficients.get(name, coefficient)]):
            name += "'"
        if name not in self.placeholders:
            kind = pt.TensorType("float64", coefficient.type.shape)
            self.coefficients[name] = coefficient
            self.placeholders[name] = kind(name=placeholder_name(name))
        return pt.expand_dims(self.placeholders[name], spare) if spare else self.placeholders[name]


#: The most coefficients that the smaller factor of a product may have. The larger factor's graph is
#: copied once for each of them.
MAX_FACTOR_SIZE = 50


def multiplied_out(predictor: Node, roles: InputRoles, values: Mapping[str, Any]) -> Node:
    """Return an equal graph in which no product has data and several random factors."""
    expander = _Expander(roles, values)
    done: dict[Node, Node] = {}
    for step in toposort([predictor]):
        inputs = [done.get(x, x) for x in step.inputs]
        results = step.outputs if inputs == step.inputs else rebuilt(step, inputs)
        for old, new in zip(step.outputs, results, strict=True):
            done[old] = expander.linear(new, old)
    return done.get(predictor, predictor)


class _Expander:
    """Expands products of linear graphs into sums that are linear in products of coefficients.

    ``random`` and ``data`` collect the nodes that depend on free variables and on data.
    """

    def __init__(self, roles: InputRoles, values: Mapping[str, Any]) -> None:
        self.roles, self.values = roles, values
        self.random: set[Node] = set()
        self.data: set[Node] = set()
        self.seen: set[Node] = set()

    def linear(self, node: Node, written: Node) -> Node:
        """Make a node linear, given that its inputs are. ``written`` is the user's form of it."""
        if not self._mixed(node) or is_affine(node, self.random):
            return node
        name, inputs = operation(node), node.owner.inputs
        try:
            if (found := self._as_table(node)) is not None:
                return found[0][found[1]]
            if name == "Mul":
                return reduce(self._multiply, inputs)
            if name == "TrueDiv":
                return self._multiply(inputs[0], self._reciprocal(inputs[1], written))
            if name == "Sqr" or (name == "Pow" and constant_value(inputs[1]) == 2):
                return self._multiply(inputs[0], inputs[0])
            if name in PRODUCTS:
                return self._by_entry(inputs[0], inputs[1], node.owner.op)
        except _TooManyError:
            raise NotLinearError(
                f"the product {as_formula(written)} would need a coefficient for each pair of "
                "its factors' entries, which is too many for the rows"
            ) from None
        raise _not_linear_in(written)

    def _mixed(self, node: Node) -> bool:
        """Whether a node depends on both free variables and data. The answers are recorded."""
        pending = [node]
        while pending:
            top = pending[-1]
            if unseen := [x for x in valued_inputs(top) if x not in self.seen]:
                pending += unseen
                continue
            self.seen.add(pending.pop())
            leaves = self.roles.mark(top) if top.owner is None else (set(), set())
            for marked, own in zip((self.random, self.data), leaves, strict=True):
                if own or not marked.isdisjoint(valued_inputs(top)):
                    marked.add(top)
        return node in self.random and node in self.data

    def _reciprocal(self, node: Node, written: Node) -> Node:
        if not self._mixed(node):
            return 1 / node
        if operation(node) == "Mul":
            return reduce(self._multiply, [self._reciprocal(x, written) for x in node.owner.inputs])
        if self._as_table(node) is None:
            raise _not_linear_in(written)
        return self.linear(1 / node, written)

    def _multiply(self, first: Node, second: Node) -> Node:
        """Return the elementwise product of two linear graphs, as a linear graph."""
        product = first * second
        if not self._mixed(product) or not {first, second} <= self.random:
            return product
        orders = (first, second), (second, first)
        for one, other in orders:
            if other not in self.data and all(other.type.broadcastable):
                return pt.atleast_Nd(self._scaled(one, _scalar(other)), n=product.ndim)
        if (found := self._as_table(product)) is not None:
            return found[0][found[1]]
        for one, other in orders:
            name = operation(one) if one in self.data else ""
            if name in ("Add", "Sub", "Neg", "ViewOp", "Mul", "TrueDiv"):
                inputs = [
                    self._multiply(x, other) if name in SUMS or x in self.random else x
                    for x in one.owner.inputs
                ]
                return rebuilt(one.owner, inputs)[0]
        if self._as_table(first) and self._as_table(second):
            raise _TooManyError
        return self._by_entry(first, second, mul)

    def _scaled(self, top: Node, scale: Node) -> Node:
        """Multiply each coefficient and each known term of a linear graph by a random scalar."""
        order = [*graph_inputs([top]), *computed_nodes([top])]
        wanted: dict[Node, list[int]] = {top: []}
        for node in reversed(order):
            if node in wanted:
                wanted[node] = self._linear_inputs(node)
                wanted.update({node.owner.inputs[at]: [] for at in wanted[node]})
        done: dict[Node, Node] = {}
        for node in (x for x in order if x in wanted):
            if wanted[node]:
                inputs = list(node.owner.inputs)
                for at in wanted[node]:
                    inputs[at] = done[inputs[at]]
                done[node] = rebuilt(node.owner, inputs)[node.index]
            elif constant_value(node) == 0:
                done[node] = node
            else:
                done[node] = _times(node, scale, node in self.random)
        return done[top]

    def _linear_inputs(self, node: Node) -> list[int]:
        """Return the positions of the inputs to scale in place of a node; none at a coefficient."""
        name = operation(node)
        moved = node in self.random and name in REARRANGING | {"Neg"} and not node.name
        if not (self._mixed(node) or moved):
            return []
        inputs = node.owner.inputs
        if name not in SUMS:
            return [next(at for at, x in enumerate(inputs) if x in self.random)]
        has_axis = name == "Join" and not hasattr(node.owner.op, "axis")
        return list(range(len(inputs)))[SUMS[name]][has_axis:]

    def _as_table(self, node: Node, depth: int = 12) -> tuple[Node, Node] | None:
        """Write a function of one grouping's effects as ``table[group]``, if it is one."""
        name = operation(node)
        if not self._mixed(node) or not depth:
            return None
        inputs = node.owner.inputs
        if _is_lookup(node, inputs[-1], self.random, self.data):
            return inputs[0], inputs[-1]
        keeps_rows = name == "DimShuffle" and node.owner.op.new_order[0] == 0
        if not (keeps_rows or name == "ViewOp" or isinstance(node.owner.op, Elemwise)):
            return None
        tables, groups = [], []
        for x in inputs:
            if x not in self.data and x.type.broadcastable[0]:
                tables.append(x)
            elif (found := self._as_table(x, depth - 1)) is not None:
                tables.append(found[0])
                groups.append(found[1])
            else:
                return None
        if not all(equal_computations([x], groups[:1]) for x in groups):
            return None
        return rebuilt(node.owner, tables)[0], groups[0]

    def _by_entry(self, first: Node, second: Node, product: Callable[[Node, Node], Node]) -> Node:
        """Write the smaller factor as a sum over its coefficients' entries, and multiply each."""
        sides = [linearise(x, self.roles) for x in (first, second)]
        drawn = [x.placeholder_values(self.values) for x in sides]
        sizes = [sum(x.size for x in each.values()) for each in drawn]
        if min(sizes) > MAX_FACTOR_SIZE or math.prod(sizes) >= math.prod(self.roles.row_shape):
            raise _TooManyError
        at = int(sizes[1] < sizes[0])
        linear, other = sides[at], (second, first)[at]
        inputs = {x.name: x for x in graph_inputs([linear.predictor])}
        shapes = {inputs[name]: value.shape for name, value in drawn[at].items()}
        zeros = {x: pt.zeros(shape) for x, shape in shapes.items()}
        known = substituted(linear.predictor, zeros)
        has_known = linear.offset or value_of(known, self.values).any()
        pairs = [(known, other)] if has_known else []
        for x, node in zip(shapes, linear.coefficients.values(), strict=True):
            for index in np.ndindex(shapes[x]):
                unit = np.zeros(shapes[x])
                unit[index] = 1
                column = substituted(linear.predictor, zeros | {x: pt.as_tensor(unit)})
                entry = node[index] if index else node
                pairs.append((column - known if has_known else column, self._scaled(other, entry)))
        return reduce(add, [product(*pair[:: -1 if at else 1]) for pair in pairs])


class _TooManyError(Exception):
    """A product has too many coefficients once it is multiplied out."""


def _times(node: Node, scale: Node, is_random: bool) -> Node:
    """Multiply by a scalar, writing ``b * (1/s)`` as ``b/s`` to shorten the coefficient's name."""
    inner = scale.owner.inputs[0] if operation(scale) == "DimShuffle" else scale
    divides = operation(inner) == "TrueDiv" and constant_value(inner.owner.inputs[0]) == 1
    if divides and is_random:
        return node / _scalar(inner.owner.inputs[1])
    return node * scale


def _scalar(node: Node) -> Node:
    return behind(node, ["DimShuffle"]).squeeze()
