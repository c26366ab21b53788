"""Find the link and the linear predictor from which a likelihood's mean is computed.

A link can be written in many ways, so it is recognised numerically. Each node that the mean depends
on is replaced in turn by trial values, and the resulting mean is compared with each inverse link of
those values.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import ancestors, graph_replace
from pytensor.graph.traversal import toposort

from pmdepth.core.arrays import Array
from pmdepth.model.families import Family
from pmdepth.readers.agreement import FORMULA_PRECISION, implied_mean, link_tolerance
from pmdepth.readers.pymc.graphs import (
    REARRANGING,
    Node,
    as_formula,
    evaluator,
    operation,
    rebuilt,
    substituted,
    unpadded,
)
from pmdepth.readers.pymc.linear import InputRoles, LinearPredictor, NotLinearError, linearise
from pmdepth.readers.pymc.products import log_of_factors, log_of_product, multiplied_out

#: The most nodes that are tried as the linear predictor. OrderedProbit needs about a hundred.
MOST_TRIED_NODES = 300

_TRIAL = "trial()"


def find_predictor(
    mean: Node, families: Sequence[Family], roles: InputRoles, values: Mapping[str, Any]
) -> tuple[Family, LinearPredictor]:
    """Return the family with its link, and the predictor. ``values`` holds a draw and the data.

    The plainest reading wins: a predictor as it was written under a usual link, and only then one
    that takes algebra to find.
    """
    search, reasons = _Search(mean, families, roles, values), []
    written = []
    for found, predictor in search.as_written():
        try:
            return found, linearise(predictor, roles)
        except NotLinearError:
            written.append((found, predictor))
    # Where the mean is a link of something, that is where a reader would look for the fault.
    written.sort(key=lambda each: each[0].link_function.additive)
    for readings in (written, search.rewritten()):
        for found, predictor in readings:
            try:
                return found, linearise(multiplied_out(predictor, roles, values), roles)
            except NotLinearError as reason:
                reasons.append(reason)
    if written:
        raise reasons[0]
    links = ", ".join(dict.fromkeys(family.link for family in families))
    raise NotLinearError(f"its mean, {as_formula(mean)}, follows none of the links {links}")


def link_between(
    predictor: Node, result: Node, families: Sequence[Family], values: Mapping[str, Any]
) -> Family | None:
    """Return the family whose inverse link turns one node into the other, if any does."""
    shape = evaluator([predictor])(values)[0].shape
    trial = _try(result, predictor, shape, False, values)
    return next((each for each in families if _follows(each, trial.values, trial.means)), None)


class _Trial(NamedTuple):
    """The means that come of putting trial values in place of a node."""

    node: Node
    values: Array
    means: Array


class _Search:
    """The ways to read a mean as an inverse link of some graph."""

    def __init__(
        self, mean: Node, families: Sequence[Family], roles: InputRoles, values: Mapping[str, Any]
    ) -> None:
        self.top, self.families, self.values = mean, families, values
        self.by_class = families[0].several_outputs
        self.random, self.data = roles.mark(mean)
        self.roles = roles
        # A link acts on each entry, so it is sought before any masking or reshaping of the mean.
        self.moves = []
        while not self.by_class and operation(mean) in REARRANGING:
            self.moves.append(mean.owner)
            mean = mean.owner.inputs[0]
        self.mean = mean
        self.tried: list[_Trial] = []

    def as_written(self) -> Iterator[tuple[Family, Node]]:
        """Yield the nodes of which the mean is an inverse link, outermost first."""
        if self.families[0].link_function.additive:
            yield self.families[0], self.top
        curved = [x for x in self.families if not x.link_function.additive]
        usual = [x for x in curved if x.link in x.definition.links]
        for trial in self._trials():
            self.tried.append(trial)
            yield from self._direct(trial, usual)
        for trial in self.tried:
            yield from self._direct(trial, [x for x in curved if x not in usual])

    def rewritten(self) -> Iterator[tuple[Family, Node]]:
        """Yield predictors that are no node of the graph, and the mean itself as a last resort."""
        for found in self.families:
            if found.link_function.multiplicative:
                for node in self._equal_to_mean[::-1]:
                    if (logged := log_of_factors(node, self.roles)) is not None:
                        yield found, self._moved(logged)
            for trial in self.tried:
                readings = (
                    self._scaled(trial, found) if found.ordered else self._shifted(trial, found)
                )
                yield from ((found, self._moved(x)) for x in readings)
        for found in (x for x in self.families if x.link_function.additive):
            yield from ((found, self._moved(x)) for x in self._equal_to_mean[::-1])

    def _trials(self) -> Iterator[_Trial]:
        mean = self.mean
        nodes = [x for step in reversed(list(toposort([mean]))) for x in step.outputs]
        nodes += [x for x in self.random if x.owner is None]
        nodes = [
            x for x in nodes if x in self.random and x.ndim == mean.ndim and "float" in x.dtype
        ]
        nodes = nodes[:MOST_TRIED_NODES]
        shape, *shapes = (np.shape(x) for x in evaluator([mean, *nodes])(self.values))
        for node, own in zip(nodes, shapes, strict=True):
            if own == shape or (self.by_class and own == (*shape[:-1], shape[-1] - 1)):
                yield _try(mean, node, own, own != shape, self.values)

    def _direct(self, trial: _Trial, families: list[Family]) -> Iterator[tuple[Family, Node]]:
        for found in families:
            for sign in (1, -1):
                if _follows(found, sign * trial.values, trial.means):
                    yield found, self._moved(trial.node if sign > 0 else -trial.node)
        # The mean may be this very node, and a product such as ``exposure * exp(eta)``.
        for found in (x for x in families if x.link_function.multiplicative and _is_mean(trial)):
            if (logged := log_of_product(trial.node, self.random, self.data)) is not None:
                yield found, self._moved(logged)

    def _shifted(self, trial: _Trial, family: Family) -> Iterator[Node]:
        """Yield a node plus the rest of the predictor, as for ``n * (1 - p) / p`` of a logit."""
        if family.link not in ("log", "logit"):
            return
        for sign in (1, -1):
            with np.errstate(all="ignore"):
                rest = family.link_function.forward(trial.means) - sign * trial.values
                if not (np.abs(rest - rest[0]) < FORMULA_PRECISION).all():
                    continue
            at_zero = substituted(self.mean, {trial.node: pt.zeros((1,) * trial.node.ndim)})
            if family.link == "log":
                logged = log_of_factors(at_zero, self.roles)
            else:
                logged = pt.log(at_zero / (1 - at_zero))
            if logged is not None:
                yield logged + trial.node if sign > 0 else logged - trial.node

    def _scaled(self, trial: _Trial, family: Family) -> Iterator[Node]:
        """Yield a node over the scale of an ordinal model's latent response."""
        if trial.values.shape == trial.means.shape:
            return
        with np.errstate(all="ignore"):
            ratios = trial.values[..., 0] / family.link_function.forward(1 - trial.means[..., 0])
            # The ratio has most digits where the first class is neither rare nor certain.
            best = np.nan_to_num(np.abs(trial.means[..., 0] - 0.5), nan=1).argmin(axis=0)
            scale = np.take_along_axis(ratios, best[None], axis=0)[0]
            if not _follows(family, trial.values / scale[..., None], trial.means):
                return
        apart = set(ancestors([self.mean], blockers=[trial.node]))
        nodes = [x for step in toposort([self.mean]) for x in step.inputs if x in apart]
        nodes = [
            x for x in dict.fromkeys(map(unpadded, nodes)) if getattr(x, "ndim", 9) <= scale.ndim
        ]
        nodes = [x for x in nodes if trial.node not in set(ancestors([x]))]
        nodes.sort(key=lambda x: x not in self.random)
        for node, value in zip(nodes, evaluator(nodes)(self.values), strict=True):
            if value.shape in ((), scale.shape) and np.allclose(value, scale, FORMULA_PRECISION, 0):
                yield trial.node / (node[..., None] if node.ndim else node)

    @cached_property
    def _equal_to_mean(self) -> list[Node]:
        return [trial.node for trial in self.tried if _is_mean(trial)]

    def _moved(self, predictor: Node) -> Node:
        """Rearrange a predictor as the mean is."""
        for move in reversed(self.moves):
            predictor = rebuilt(move, [predictor, *move.inputs[1:]])[0]
        return predictor


def _try(
    mean: Node, node: Node, shape: tuple[int, ...], increasing: bool, values: Mapping[str, Any]
) -> _Trial:
    trial = node.type(name=_TRIAL)
    evaluate = evaluator(
        [trial if node is mean else graph_replace(mean, {node: trial}, strict=False)]
    )
    trials = _trial_values(shape, increasing)
    return _Trial(node, trials, np.array([evaluate({**values, _TRIAL: x})[0] for x in trials]))


def _trial_values(shape: tuple[int, ...], increasing: bool) -> Array:
    """Return trial predictors. For an ordinal model, half increase and half decrease."""
    count = 2 * max(2, 32 // max(int(np.prod(shape)), 1))
    trials = np.random.default_rng(0).uniform(-1, 1, (count, *shape))
    trials *= np.resize([2, 2, 8, 8], count).reshape(-1, *[1] * len(shape))
    if increasing:
        trials.sort(axis=-1)
        trials[::2] *= -1
    return trials


def _is_mean(trial: _Trial) -> bool:
    """Whether the mean equals the node wherever that is positive."""
    positive = trial.values > 0
    same_shape = trial.values.shape == trial.means.shape
    return same_shape and np.allclose(
        trial.means[positive], trial.values[positive], FORMULA_PRECISION, 0
    )


def _follows(family: Family, predictors: Array, means: Array) -> bool:
    """Whether the means follow the link, on those trials that are valid for the family."""
    with np.errstate(all="ignore"):
        outputs = predictors if family.several_outputs else predictors[..., None]
        expected = implied_mean(family, outputs)
        if expected.shape != means.shape:
            return False
        valid = ~np.isnan(expected)
        if family.ordered:  # Only the trials whose order suits the sign describe a response.
            valid = np.isclose(expected.sum(axis=-1), 1).reshape(len(expected), -1).all(axis=1)
        close = np.abs(means - expected) <= link_tolerance(family, expected)
    return bool(valid.any() and close[valid].all())
