"""Finding the link and the linear predictor behind a likelihood's mean.

A link can be written in many ways, so it is recognised by what it does. Each node under the mean
is fed trial values in turn, and the mean that results is held against each inverse link.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import graph_replace
from pytensor.graph.traversal import toposort

from pmdepth.inputs.pymc.graphs import Node, evaluator, rebuilt
from pmdepth.inputs.pymc.linear import Linear, NotLinearError, Roles, linearise
from pmdepth.inputs.pymc.operations import MOVING, operation, spelled
from pmdepth.scoring.arrays import Array
from pmdepth.scoring.families import FAMILIES, Family

#: How far under the mean a predictor is looked for. OrderedProbit needs about a hundred nodes.
MOST_CANDIDATES = 300

#: Probabilities this near 0 or 1 may have been clipped, which changes no decision.
CLIPPED = 2e-3

_TRIAL = "trial()"


def find_predictor(
    mean: Node, family: str, roles: Roles, values: Mapping[str, Any]
) -> tuple[Family, Linear]:
    """Return the family with its link, and the predictor. ``values`` has a draw and the data."""
    reasons = []
    for found, predictor in _predictors(mean, family, roles, values):
        try:
            return found, linearise(predictor, roles)
        except NotLinearError as reason:
            reasons.append(reason)
    links = FAMILIES[family].links + (FAMILIES["ordinal"].links if family == "categorical" else ())
    raise (
        reasons[0]
        if reasons
        else NotLinearError(
            f"its mean, {spelled(mean)}, follows none of the links {', '.join(links)}"
        )
    )


def response(family: Family, eta: Array) -> Array:
    """Return what a likelihood's mean should be, given outputs along a last axis."""
    if family.name in ("categorical", "ordinal"):
        return np.exp(family.log_proba(eta))
    return family.mean(eta[..., 0])


def agrees(family: Family, expected: Array, actual: Array, tolerance: Array | float = 0) -> bool:
    """Whether a likelihood's mean is what the link says, but for clipping and ``tolerance``."""
    if family.classifies:
        tolerance = tolerance + np.where(np.abs(expected - 0.5) > 0.5 - CLIPPED, CLIPPED, 1e-5)
    with np.errstate(all="ignore"):
        return bool(np.all(np.abs(actual - expected) <= tolerance + 1e-5 * np.abs(expected)))


def _predictors(
    mean: Node, family: str, roles: Roles, values: Mapping[str, Any]
) -> Iterator[tuple[Family, Node]]:
    """Yield the ways to read the mean as an inverse link of a node, outermost first."""
    random, data = roles.mark(mean)
    families = [Family(family, link) for link in FAMILIES[family].links]
    if family == "categorical":
        families += [Family("ordinal", link) for link in FAMILIES["ordinal"].links]
    if families[0].link == "identity":
        yield families.pop(0), mean
    if family != "categorical" and operation(mean) in MOVING:
        inner, *rest = mean.owner.inputs
        for found, predictor in _predictors(inner, family, roles, values):
            yield found, rebuilt(mean.owner, [predictor, *rest])[0]
        return

    nodes = [x for step in reversed(list(toposort([mean]))) for x in step.outputs]
    nodes += [x for x in random if x.owner is None]
    nodes = [x for x in nodes if x in random and x.ndim == mean.ndim and "float" in x.dtype]
    nodes = nodes[:MOST_CANDIDATES]
    shape, *shapes = (np.shape(x) for x in evaluator([mean, *nodes])(values))
    for node, own in zip(nodes, shapes, strict=True):
        if own != shape and (family != "categorical" or own != (*shape[:-1], shape[-1] - 1)):
            continue
        trial = node.type(name=_TRIAL)
        cut = trial if node is mean else graph_replace(mean, {node: trial}, strict=False)
        evaluate = evaluator([cut])
        trials = _trials(own, increasing=own != shape)
        means = np.array([evaluate({**values, _TRIAL: each})[0] for each in trials])
        for found in families:
            outputs = trials if family == "categorical" else trials[..., None]
            for sign in (1, -1):
                with np.errstate(all="ignore"):
                    expected = response(found, sign * outputs)
                if expected.shape == means.shape and _agrees_somewhere(found, expected, means):
                    yield found, node if sign > 0 else -node
        positive = trials > 0
        logged = _log(node, random, data) if families[0].link == "log" else None
        if logged is not None and agrees(families[0], trials[positive], means[positive]):
            yield families[0], logged


def _trials(shape: tuple[int, ...], increasing: bool) -> Array:
    """Return trial predictors. Those of an ordinal model are ordered, half of them each way."""
    count = 2 * max(2, 32 // max(int(np.prod(shape)), 1))
    trials = np.random.default_rng(0).uniform(-1, 1, (count, *shape))
    trials *= np.resize([2, 2, 8, 8], count).reshape(-1, *[1] * len(shape))
    if increasing:
        trials.sort(axis=-1)
        trials[::2] *= -1
    return trials


def _agrees_somewhere(family: Family, expected: Array, means: Array) -> bool:
    if not family.ordered:
        return agrees(family, expected, means)
    # Only the trials whose order suits the sign describe an ordinal response.
    valid = np.isclose(expected.sum(axis=-1), 1).reshape(len(expected), -1).all(axis=1)
    return bool(valid.any()) and agrees(family, expected[valid], means[valid])


def _log(node: Node, random: set[Node], data: set[Node]) -> Node | None:
    """Take the log of a product such as ``exposure * rate[group] * exp(eta)``, factor by factor."""
    name = operation(node)
    if node not in random:
        return pt.log(node.astype("float64"))
    if name == "Exp":
        return node.owner.inputs[0]
    if name not in MOVING | {"Mul", "TrueDiv"}:
        return None if node in data else pt.log(node)
    inputs = node.owner.inputs
    logs = [_log(x, random, data) for x in (inputs[:1] if name in MOVING else inputs)]
    parts = [x for x in logs if x is not None]
    if len(parts) < len(logs):
        return None
    if name in MOVING:
        return rebuilt(node.owner, [*parts, *inputs[1:]])[0]
    return reduce(add, parts) if name == "Mul" else parts[0] - parts[1]
