"""Find the link and the linear predictor from which a likelihood's mean is computed.

A link can be written in many ways, so it is recognised numerically. Each node that the mean depends
on is replaced in turn by trial values, and the resulting mean is compared with each inverse link of
those values.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import graph_replace
from pytensor.graph.traversal import toposort

from pmdepth.inputs.agreement import implied_mean, link_tolerance
from pmdepth.inputs.pymc.graphs import Node, evaluator, rebuilt
from pmdepth.inputs.pymc.linear import InputRoles, LinearPredictor, NotLinearError, linearise
from pmdepth.inputs.pymc.operations import REARRANGING, as_formula, operation
from pmdepth.scoring.arrays import Array
from pmdepth.scoring.families import Family

#: The most nodes that are tried as the linear predictor. OrderedProbit needs about a hundred.
MOST_TRIED_NODES = 300


_TRIAL = "trial()"


def find_predictor(
    mean: Node, families: Sequence[Family], roles: InputRoles, values: Mapping[str, Any]
) -> tuple[Family, LinearPredictor]:
    """Return the family with its link, and the predictor. ``values`` holds a draw and the data."""
    reasons = []
    for found, predictor in _predictors(mean, families, roles, values):
        try:
            return found, linearise(predictor, roles)
        except NotLinearError as reason:
            reasons.append(reason)
    if reasons:
        raise reasons[0]
    links = ", ".join(family.link for family in families)
    raise NotLinearError(f"its mean, {as_formula(mean)}, follows none of the links {links}")


def _predictors(
    mean: Node, families: Sequence[Family], roles: InputRoles, values: Mapping[str, Any]
) -> Iterator[tuple[Family, Node]]:
    """Yield the ways to read the mean as an inverse link of a node, outermost first."""
    random, data = roles.mark(mean)
    by_class = families[0].several_outputs
    yield from ((family, mean) for family in families if family.link_function.additive)
    if not by_class and operation(mean) in REARRANGING:
        inner, *rest = mean.owner.inputs
        for found, predictor in _predictors(inner, families, roles, values):
            yield found, rebuilt(mean.owner, [predictor, *rest])[0]
        return

    curved = [family for family in families if not family.link_function.additive]
    nodes = [x for step in reversed(list(toposort([mean]))) for x in step.outputs]
    nodes += [x for x in random if x.owner is None]
    nodes = [x for x in nodes if x in random and x.ndim == mean.ndim and "float" in x.dtype]
    nodes = nodes[:MOST_TRIED_NODES]
    shape, *shapes = (np.shape(x) for x in evaluator([mean, *nodes])(values))
    for node, own in zip(nodes, shapes, strict=True):
        if own != shape and (not by_class or own != (*shape[:-1], shape[-1] - 1)):
            continue
        trial = node.type(name=_TRIAL)
        cut = trial if node is mean else graph_replace(mean, {node: trial}, strict=False)
        evaluate = evaluator([cut])
        trials = _trials(own, increasing=own != shape)
        means = np.array([evaluate({**values, _TRIAL: each})[0] for each in trials])
        for found in curved:
            outputs = trials if by_class else trials[..., None]
            for sign in (1, -1):
                with np.errstate(all="ignore"):
                    expected = implied_mean(found, sign * outputs)
                if expected.shape == means.shape and _agrees_somewhere(found, expected, means):
                    yield found, node if sign > 0 else -node
        # The mean may be this very node, and a product such as ``exposure * exp(eta)``.
        positive = trials > 0
        for found in (family for family in families if family.link_function.multiplicative):
            logged = _log(node, random, data)
            if logged is not None and _agrees(found, trials[positive], means[positive]):
                yield found, logged


def _agrees(family: Family, expected: Array, actual: Array) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.all(np.abs(actual - expected) <= link_tolerance(family, expected)))


def _trials(shape: tuple[int, ...], increasing: bool) -> Array:
    """Return trial predictors. For an ordinal model, half increase and half decrease."""
    count = 2 * max(2, 32 // max(int(np.prod(shape)), 1))
    trials = np.random.default_rng(0).uniform(-1, 1, (count, *shape))
    trials *= np.resize([2, 2, 8, 8], count).reshape(-1, *[1] * len(shape))
    if increasing:
        trials.sort(axis=-1)
        trials[::2] *= -1
    return trials


def _agrees_somewhere(family: Family, expected: Array, means: Array) -> bool:
    """Whether the means follow the link, on those trials that are valid for the family."""
    if not family.ordered:
        return _agrees(family, expected, means)
    # Only the trials whose order suits the sign describe an ordinal response.
    valid = np.isclose(expected.sum(axis=-1), 1).reshape(len(expected), -1).all(axis=1)
    return bool(valid.any()) and _agrees(family, expected[valid], means[valid])


def _log(node: Node, random: set[Node], data: set[Node]) -> Node | None:
    """Take the log of a product such as ``exposure * rate[group] * exp(eta)``, factor by factor."""
    name = operation(node)
    if node not in random:
        return pt.log(node.astype("float64"))
    if name == "Exp":
        return node.owner.inputs[0]
    if name not in REARRANGING | {"Mul", "TrueDiv"}:
        return None if node in data else pt.log(node)
    inputs = node.owner.inputs
    logs = [_log(x, random, data) for x in (inputs[:1] if name in REARRANGING else inputs)]
    parts = [x for x in logs if x is not None]
    if len(parts) < len(logs):
        return None
    if name in REARRANGING:
        return rebuilt(node.owner, [*parts, *inputs[1:]])[0]
    return reduce(add, parts) if name == "Mul" else parts[0] - parts[1]
