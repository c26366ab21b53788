"""Find the linear predictors in graphs whose meaning is unknown, such as a Potential's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pytensor.graph import Constant, graph_inputs
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import toposort

from pmdepth.model.families import Family
from pmdepth.model.registry import GENERIC
from pmdepth.readers.pymc.graphs import Node
from pmdepth.readers.pymc.likelihood import families_named
from pmdepth.readers.pymc.linear import InputRoles, NotLinearError, is_affine, linearise
from pmdepth.readers.pymc.links import link_between
from pmdepth.readers.pymc.operations import REARRANGING, operation, valued_inputs
from pmdepth.readers.pymc.products import multiplied_out
from pmdepth.readers.pymc.source import Source


class Candidates(NamedTuple):
    """The linear predictors in some graphs.

    Attributes
    ----------
    predictors
    complete
        Whether free variables meet the data nowhere else.
    """

    predictors: list[Node]
    complete: bool


def wide_roles(source: Source, roots: Sequence[Node], shape: tuple[int, ...] = ()) -> InputRoles:
    """Return roles in which the longest axis of any array counts as one of rows too."""
    inputs = graph_inputs(roots)
    arrays = [x.data if isinstance(x, Constant) else source.data.values.get(x.name) for x in inputs]
    longest = max((n for x in arrays if isinstance(x, np.ndarray) for n in x.shape), default=1)
    return source.roles(roots, shape if longest in shape else (*shape, longest))


def find_candidates(source: Source, roots: Sequence[Node], densities: bool) -> Candidates:
    """Return the largest linear parts of graphs.

    In ``densities`` the response is among the data, so a linear part may be a residual or a product
    with the response. The predictor is then looked for inside it, and is left out if in doubt.
    """
    roles = wide_roles(source, roots)
    marks = [roles.mark(x) for x in roots]
    random, data = (set().union(*(each[at] for each in marks)) for at in (0, 1))
    mixed, linear = random & data, random - data
    outermost, complete = [], True
    for node in (x for step in toposort(roots) for x in step.outputs if x in mixed):
        inputs = [x for x in valued_inputs(node) if x in random]
        if linear.issuperset(inputs) and _keeps_linear(node, random, mixed):
            linear.add(node)
        else:
            outermost += [x for x in inputs if x in linear and x in mixed]
            complete &= not mixed.isdisjoint(inputs)
    outermost += [x for x in roots if x in linear and x in mixed]

    found: list[Node] = []
    known = {_unmoved(x, mixed) for x in outermost}
    for part in dict.fromkeys(outermost):
        node = _inside(part, random, mixed, known) if densities else _unmoved(part, mixed)
        if node is None or not _has_slopes(source, node, roles):
            complete = False
        elif not any(equal_computations([node], [x]) for x in found):
            found.append(node)
    return Candidates(found, complete)


def outer_link(source: Source, predictor: Node, roots: Sequence[Node]) -> tuple[Family, bool]:
    """Return the link through which graphs use a predictor, and whether they use it plainly.

    They do not if another function, or a free factor, comes between it and the data.
    """
    alone = {predictor}
    steps = [x for step in toposort(roots) for x in step.outputs]
    for node in steps:
        others = [x for x in valued_inputs(node) if x not in alone]
        joins = operation(node) in ("Join", "MakeVector")
        if not joins and len(others) < len(valued_inputs(node)) and all(map(_is_number, others)):
            alone.add(node)
    found, plain, last = Family(GENERIC, "identity"), True, predictor
    for node in (x for x in steps if x in alone and x is not predictor):
        if operation(node) not in REARRANGING and not _reaches(roots, predictor, node):
            link = link_between(predictor, node, families_named(GENERIC), source.values([node]))
            plain, last = link is not None, node
            found = found if link is None or link.link_function.additive else link
    for node in steps if last is not predictor else ():
        factor = operation(node) == "Mul" and last in node.owner.inputs
        if factor and not _reaches(roots, predictor, node):
            plain &= not source.free_names(x for x in node.owner.inputs if x is not last)
    return found, plain


def _keeps_linear(node: Node, random: set[Node], mixed: set[Node]) -> bool:
    """Whether a function of linear graphs is linear too, and has an entry for each row."""
    name, inputs = operation(node), node.owner.inputs
    if name in ("Join", "MakeVector") or not node.ndim:
        return False
    if name == "TrueDiv":
        return inputs[1] not in mixed
    if name == "Mul":
        return sum(x in mixed and "Subtensor" not in operation(x) for x in inputs) <= 1
    return is_affine(node, random)


def _unmoved(node: Node, mixed: set[Node]) -> Node:
    while not node.name and operation(node) in REARRANGING and node.owner.inputs[0] in mixed:
        node = node.owner.inputs[0]
    return node


def _inside(part: Node, random: set[Node], mixed: set[Node], known: set[Node]) -> Node | None:
    """Return the predictor in a linear part of a density, or None if that is in doubt."""
    node = whole = _unmoved(part, mixed)
    times_data = False
    while not node.name and len(inner := [x for x in valued_inputs(node) if x in mixed]) == 1:
        name, others = operation(node), [x for x in valued_inputs(node) if x is not inner[0]]
        if name == "Sub" and random.isdisjoint(others) and not all(map(_is_number, others)):
            return _unmoved(inner[0], mixed)
        if name not in ("Neg", "Mul", "TrueDiv"):
            break
        times_data |= any(x not in random and not _is_number(x) for x in others)
        node = _unmoved(inner[0], mixed)
        if node.name or node in known:
            return _inside(node, random, mixed, known)
    if node is not whole and (times_data or operation(whole) == "Neg"):
        return None
    return None if _subtracts_data(node, random) else whole


def _subtracts_data(node: Node, random: set[Node]) -> bool:
    """Whether a sum has a difference with data among its terms, as ``y - a - b*x`` has."""
    pending = [node]
    while pending:
        term = pending.pop()
        if not term.name and operation(term) in ("Add", "Sub"):
            known = [x for x in term.owner.inputs if x not in random and not _is_number(x)]
            if known and operation(term) == "Sub":
                return True
            pending += [x for x in term.owner.inputs if x in random]
    return False


def _has_slopes(source: Source, node: Node, roles: InputRoles) -> bool:
    """Whether a graph is linear, and data multiplies or indexes one of its coefficients."""
    try:
        return bool(linearise(multiplied_out(node, roles, source.values([node])), roles).scaled)
    except NotLinearError:
        return False


def _is_number(node: Node) -> bool:
    """Whether a graph is made of constant scalars alone."""
    return all(isinstance(x, Constant) and np.size(x.data) == 1 for x in graph_inputs([node]))


def _reaches(roots: Sequence[Node], target: Node, blocker: Node) -> bool:
    """Whether the values of some graphs depend on a node other than through the blocker."""
    seen, pending = {blocker}, list(roots)
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += valued_inputs(node)
    return target in seen
