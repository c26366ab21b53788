"""Rewriting a predictor so that it is plainly linear: logarithms of factors, and products of sums.

``b * (x - c)`` becomes ``b*x - (b*c)``, which is linear in the coefficients ``b`` and ``b*c``.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import graph_inputs
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise

from pmdepth.readers.pymc.graphs import (
    PRODUCTS,
    REARRANGING,
    SUMS,
    Node,
    as_formula,
    computed_nodes,
    constant_value,
    evaluator,
    operation,
    rebuilt,
    substituted,
    unpadded,
    valued_inputs,
)
from pmdepth.readers.pymc.linear import (
    InputRoles,
    NotLinearError,
    is_affine,
    linearise,
    not_linear_in,
    placeholder_name,
)

_POWERS = {"Reciprocal": -1.0, "Sqr": 2.0, "Sqrt": 0.5}


def log_of_product(
    node: Node, random: set[Node], data: set[Node], powers: bool = False
) -> Node | None:
    """Take the log of a product such as ``exposure * rate[group] * exp(eta)``; None if it is none.

    With ``powers``, factors such as ``x**b`` and ``10**eta`` are allowed too.
    """
    name = operation(node)
    if node not in random:
        return pt.log(node.astype("float64"))
    if name == "Exp":
        return node.owner.inputs[0]
    if name not in REARRANGING | {"Mul", "TrueDiv"} and node not in data:
        return pt.log(node)
    inputs = node.owner.inputs
    if powers and name == "Exp2":
        return inputs[0] * pt.log(2.0)
    outer = name == "Dot" and inputs[0].ndim == 2 and inputs[0].type.broadcastable[1]
    of_first = name in REARRANGING or (powers and name in ("Pow", *_POWERS))
    if not (of_first or name in ("Mul", "TrueDiv") or (powers and outer)):
        return None
    logs = [log_of_product(x, random, data, powers) for x in (inputs[:1] if of_first else inputs)]
    parts = [x for x in logs if x is not None]
    if len(parts) < len(logs):
        return None
    if name in REARRANGING:
        return rebuilt(node.owner, [*parts, *inputs[1:]])[0]
    if of_first:
        return parts[0] * (inputs[1] if name == "Pow" else _POWERS[name])
    return parts[0] - parts[1] if name == "TrueDiv" else reduce(add, parts)


def log_of_factors(node: Node, roles: InputRoles) -> Node | None:
    """Take the log of a product of powers, once equal factors above and below have cancelled."""
    random, data = roles.mark(node)
    kept: list[tuple[Node, int]] = []
    pending = [(node, 1)]
    while pending:
        factor, sign = pending.pop()
        name = operation(factor) if factor in random else ""
        signs = {"TrueDiv": (1, -1), "Reciprocal": (-1,)}.get(name)
        if name == "Mul" or signs or (name == "ViewOp" and factor in data):
            inputs = factor.owner.inputs
            pending += [(x, sign * (signs[at] if signs else 1)) for at, x in enumerate(inputs)]
            continue
        for at, (other, its_sign) in enumerate(kept):
            if its_sign != sign and equal_computations([unpadded(other)], [unpadded(factor)]):
                del kept[at]
                break
        else:
            kept.append((factor, sign))
    terms = []
    for factor, sign in reversed(kept):
        if (logged := log_of_product(factor, random, data, powers=True)) is None:
            return None
        terms.append(logged if sign > 0 else -logged)
    return reduce(add, terms) if terms else pt.zeros((1,) * node.ndim)


#: The most coefficients that the smaller factor of a product may have. Each copies the other's.
MAX_FACTOR_SIZE = 50


def multiplied_out(predictor: Node, roles: InputRoles, values: Mapping[str, Any]) -> Node:
    """Return an equal graph in which no product has data and several random factors."""
    random, data = roles.mark(predictor)
    logs = {
        x: log_of_factors(x.owner.inputs[0], roles) for x in random & data if operation(x) == "Log"
    }
    predictor = substituted(predictor, {x: y for x, y in logs.items() if y is not None})
    expander = _Expander(roles, values)
    done: dict[Node, Node] = {}
    for step in toposort([predictor]):
        inputs = [done.get(x, x) for x in step.inputs]
        same = all(new is old for new, old in zip(inputs, step.inputs, strict=True))
        for old, new in zip(
            step.outputs, step.outputs if same else rebuilt(step, inputs), strict=True
        ):
            done[old] = expander.linear(new, old)
    return done.get(predictor, predictor)


class _Expander:
    """Multiplies linear graphs, and keeps track of what each new node depends on."""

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
                return self._by_entry(
                    inputs[0], inputs[1], lambda *pair: rebuilt(node.owner, pair)[0]
                )
        except _TooManyError:
            raise NotLinearError(
                f"the product {as_formula(written)} would need a coefficient for each pair of "
                "its factors' entries, which is too many for the rows"
            ) from None
        raise not_linear_in(written)

    def _mixed(self, node: Node) -> bool:
        """Whether a node depends on both free variables and data. This also marks it."""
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
        return self.linear(1 / node, written) if self._as_table(node) else _refuse(written)

    def _multiply(self, first: Node, second: Node) -> Node:
        """Return the elementwise product of two linear graphs, as a linear graph."""
        product = first * second
        if not self._mixed(product) or not {first, second} <= self.random:
            return product
        orders = (first, second), (second, first)
        for one, other in orders:
            if other not in self.data and all(other.type.broadcastable):
                scaled = self._scaled(one, _scalar(other))
                return pt.atleast_Nd(scaled, n=product.ndim)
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
                inputs = [
                    done[x] if at in wanted[node] else x for at, x in enumerate(node.owner.inputs)
                ]
                done[node] = rebuilt(node.owner, inputs)[node.index]
            else:
                done[node] = (
                    node if constant_value(node) == 0 else _times(node, scale, node in self.random)
                )
        return done[top]

    def _linear_inputs(self, node: Node) -> list[int]:
        """Return the positions of the inputs that a scale passes to; none at a coefficient."""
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
        if name.startswith("AdvancedSubtensor"):
            table, group = inputs[0], inputs[-1]
            plain = table not in self.data and group not in self.random
            plain &= getattr(group, "ndim", 0) == 1
            return (table, group) if plain and equal_computations([node], [table[group]]) else None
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
        drawn = [evaluator(list(x.coefficients.values()))(self.values) for x in sides]
        sizes = [sum(x.size for x in each) for each in drawn]
        if min(sizes) > MAX_FACTOR_SIZE or math.prod(sizes) >= math.prod(self.roles.row_shape):
            raise _TooManyError
        at = int(sizes[1] < sizes[0])
        linear, other = sides[at], (second, first)[at]
        inputs = {x.name: x for x in graph_inputs([linear.predictor])}
        placeholders = [inputs[placeholder_name(name)] for name in linear.coefficients]
        zeros = {x: pt.zeros(y.shape) for x, y in zip(placeholders, drawn[at], strict=True)}
        known = substituted(linear.predictor, zeros)
        has_known = linear.offset or evaluator([known])(self.values)[0].any()
        pairs = [(known, other)] if has_known else []
        for x, node, value in zip(
            placeholders, linear.coefficients.values(), drawn[at], strict=True
        ):
            for index in np.ndindex(value.shape):
                unit = np.zeros(value.shape)
                unit[index] = 1
                column = substituted(linear.predictor, zeros | {x: pt.as_tensor(unit)})
                entry = node[index] if index else node
                pairs.append((column - known if has_known else column, self._scaled(other, entry)))
        return reduce(add, [product(*pair[:: -1 if at else 1]) for pair in pairs])


class _TooManyError(Exception):
    """A product has too many coefficients once it is multiplied out."""


def _times(node: Node, scale: Node, is_random: bool) -> Node:
    """Multiply by a scalar, in the form that gives the coefficient its plainest name."""
    inner = scale.owner.inputs[0] if operation(scale) == "DimShuffle" else scale
    divides = operation(inner) == "TrueDiv" and constant_value(inner.owner.inputs[0]) == 1
    if divides and is_random:
        return node / _scalar(inner.owner.inputs[1])
    return node * scale


def _scalar(node: Node) -> Node:
    """Drop the axes of a graph that has one entry."""
    while operation(node) == "DimShuffle":
        node = node.owner.inputs[0]
    return node.squeeze()


def _refuse(node: Node) -> Node:
    raise not_linear_in(node)
