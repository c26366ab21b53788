"""Find the link and the linear predictor from which a likelihood's mean is computed.

A link can be written in many ways, so it is recognised numerically. Each node that the mean depends
on is replaced in turn by trial values, and the resulting mean is compared with each inverse link of
those values.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import ancestors
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import toposort

from pmdepth.core.arrays import Array
from pmdepth.model.families import Family
from pmdepth.readers.agreement import FORMULA_PRECISION, implied_mean, link_tolerance
from pmdepth.readers.pymc.graphs import (
    REARRANGING,
    Node,
    as_formula,
    computed_nodes,
    dependents,
    evaluator,
    input_names,
    operation,
    rebuilt,
    substituted,
    unpadded,
    value_of,
    valued_inputs,
)
from pmdepth.readers.pymc.likelihood import Likelihood
from pmdepth.readers.pymc.linear import (
    InputRoles,
    LinearGraph,
    NotLinearError,
    linearise,
    multiplied_out,
)

#: The most nodes that are tried as the linear predictor. OrderedProbit needs about a hundred.
MOST_TRIED_NODES = 300

#: A reading must hold at means of these sizes too, or it would drop a cap or a floor that the
#: trial values do not reach.
FAR_MEANS = 10.0 ** np.array([-3, 2, 4, 6, 8])

_CHOICES = frozenset({"Switch", "Clip", "Maximum", "Minimum", "ScalarMaximum", "ScalarMinimum"})


def find_predictor(
    mean: Node, families: Sequence[Family], roles: InputRoles, values: Mapping[str, Any]
) -> tuple[Family, LinearGraph]:
    """Return the family with its link, and the predictor. ``values`` holds a draw and the data.

    A predictor that is linear as it was written is preferred to one that takes algebra to find, and
    a family's usual links to its others.
    """
    search, written, reasons = _Search(mean, families, roles, values), [], []
    for found, predictor in search.as_written():
        try:
            return found, linearise(predictor, roles)
        except NotLinearError:
            written.append((found, predictor))
    # The first failure is reported, and it says more about a link's argument than about the mean.
    written.sort(key=lambda each: each[0].link_function.additive)
    for readings in (written, search.rewritten()):
        for found, predictor in readings:
            try:
                return found, expanded(predictor, roles, values)
            except NotLinearError as reason:
                reasons.append(reason)
    if written:
        raise reasons[0]
    links = ", ".join(dict.fromkeys(family.link for family in families))
    raise NotLinearError(f"its mean, {as_formula(mean)}, follows none of the links {links}")


def behind_link(
    likelihood: Likelihood, roles: InputRoles, values: Mapping[str, Any]
) -> tuple[Family, Node, bool]:
    """Return a family and a graph, and whether that is the mean and not yet the predictor.

    The predictor is the argument of the mean's link, as ``eta`` is in ``sigmoid(eta)``. A mean that
    is written with no link is its own predictor, if the family has the identity link.
    """
    mean, families = likelihood.mean, likelihood.families
    if not likelihood.linked:
        return families[0], mean, False
    readings = _Search(mean, families, roles, values).as_written()
    # A softmax ignores a shift, such as PyMC makes, and the innermost reading is without one.
    if found := next(reversed(list(readings)) if families[0].unordered else readings, None):
        return *found, False
    plain = next((x for x in families if x.link_function.additive), None)
    return plain or families[0], mean, plain is None


def link_between(
    predictor: Node, result: Node, families: Sequence[Family], values: Mapping[str, Any]
) -> Family | None:
    """Return the family whose inverse link turns one node into the other, if any does."""
    shape = value_of(predictor, values).shape
    trial = _try(result, predictor, shape, False, values)
    return next((each for each in families if trial.follows(each)), None)


class _Trial(NamedTuple):
    """Trial values of a node, and the means that result from them."""

    node: Node
    values: Array
    means: Array
    #: The mean at any value of the node.
    evaluate: Callable[[Array], Array]
    #: Whether the mean may depend on the parameters and the data through this node alone.
    alone: bool = True

    def follows(self, family: Family, sign: int = 1) -> bool:
        """Whether the mean is the inverse link of the node, or with ``sign=-1`` of its negative."""
        if not self.alone or not _follows(family, sign * self.values, self.means):
            return False
        if family.classifies or family.several_outputs:
            return True
        means = np.r_[FAR_MEANS, -FAR_MEANS] if family.link_function.additive else FAR_MEANS[1:]
        with np.errstate(all="ignore"):
            return self.gives(sign * family.link_function.forward(means), means)

    def gives(self, values: Array, means: Any) -> bool:
        """Whether each value of the node gives its mean, or else none, as after an overflow."""
        with np.errstate(all="ignore"):
            for value, expected in zip(values, means, strict=True):
                found = self.evaluate(np.full(self.values.shape[1:], value))
                if np.isfinite(found[~np.isclose(found, expected, FORMULA_PRECISION, 0)]).any():
                    return False
        return True


class _Search:
    """Lists candidate pairs of a family and a predictor whose inverse link gives the mean."""

    def __init__(
        self, mean: Node, families: Sequence[Family], roles: InputRoles, values: Mapping[str, Any]
    ) -> None:
        self.top, self.families, self.roles, self.values = mean, families, roles, values
        self.by_class = families[0].several_outputs
        self.random, self.data = roles.mark(mean)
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
        """Yield predictors that take algebra to find, and lastly the mean itself."""
        for found in self.families:
            if found.link_function.multiplicative:
                for trial in self._equal_to_mean[::-1]:
                    if (logged := _log_of_factors(trial.node, self.roles)) is not None:
                        yield found, self._moved(logged)
            for trial in self.tried:
                adjusted = self._scaled if found.ordered else self._shifted
                yield from ((found, self._moved(x)) for x in adjusted(trial, found))
        for found in (x for x in self.families if x.link_function.additive):
            same = (x for x in self._equal_to_mean[::-1] if x.gives(-FAR_MEANS, -FAR_MEANS))
            yield from ((found, self._moved(x.node)) for x in same)

    def _trials(self) -> Iterator[_Trial]:
        """Yield a `_Trial` for each random node that has a predictor's shape, outermost first."""
        mean = self.mean
        nodes = [*reversed(computed_nodes([mean])), *(x for x in self.random if x.owner is None)]
        nodes = [x for x in nodes if x in self.random and x.ndim == mean.ndim]
        nodes = [x for x in nodes if "float" in x.dtype][:MOST_TRIED_NODES]
        shape, *shapes = (np.shape(x) for x in evaluator([mean, *nodes])(self.values))
        for node, own in zip(nodes, shapes, strict=True):
            if own == shape or (self.by_class and own == (*shape[:-1], shape[-1] - 1)):
                trial = _try(mean, node, own, own != shape, self.values)
                yield trial._replace(alone=self._others_may_cancel(node))

    def _others_may_cancel(self, node: Node) -> bool:
        """Whether every input that reaches the mean around a node does so twice, and smoothly.

        So does the scale in a gamma's ``alpha / beta``. A term that enters once does not cancel,
        although it may be zero on all the training rows.
        """
        after, entries = dependents([self.mean], [node]), Counter[str]()
        for step in after - {node}:
            if self.families[0].definition.counts_classes and operation(step) == "Mul":
                continue  # A Dirichlet's concentration cancels when its shares are normalised.
            others = [x for x in valued_inputs(step) if x not in after]
            others = [x for x in others if x in self.random or x in self.data]
            if others and operation(step) in _CHOICES:
                return False
            entries.update(name for x in others for name in input_names([x]))
        return 1 not in entries.values()

    def _direct(self, trial: _Trial, families: list[Family]) -> Iterator[tuple[Family, Node]]:
        """Yield the node, its negative or its log, under each link that gives the mean from it."""
        for found in families:
            for sign in (1, -1):
                if trial.follows(found, sign):
                    yield found, self._moved(trial.node if sign > 0 else -trial.node)
        # The mean may be this very node, and a product such as ``exposure * exp(eta)``.
        for found in (x for x in families if x.link_function.multiplicative and _is_mean(trial)):
            if (logged := _log_of_product(trial.node, self.random, self.data)) is not None:
                yield found, self._moved(logged)

    def _shifted(self, trial: _Trial, family: Family) -> Iterator[Node]:
        """Yield the node plus the term by which the link of the mean differs from it, if any."""
        if family.link not in ("log", "logit"):
            return
        for sign in (1, -1):
            with np.errstate(all="ignore"):
                rest = family.link_function.forward(trial.means) - sign * trial.values
                if not (np.abs(rest - rest[0]) < FORMULA_PRECISION).all():
                    continue
            far = FAR_MEANS[1:3]
            if family.link == "log" and not trial.gives(
                sign * 2 * np.log(far), (x**2 * np.exp(rest[0]) for x in far)
            ):
                continue
            at_zero = substituted(self.mean, {trial.node: pt.zeros((1,) * trial.node.ndim)})
            if family.link == "log":
                logged = _log_of_factors(at_zero, self.roles)
            else:
                logged = pt.log(at_zero / (1 - at_zero))
            if logged is not None:
                yield logged + trial.node if sign > 0 else logged - trial.node

    def _scaled(self, trial: _Trial, family: Family) -> Iterator[Node]:
        """Yield the node divided by the scale of an ordinal model's latent response."""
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
        nodes = [unpadded(x) for step in toposort([self.mean]) for x in step.inputs if x in apart]
        nodes = [x for x in dict.fromkeys(nodes) if getattr(x, "ndim", 9) <= scale.ndim]
        nodes = [x for x in nodes if trial.node not in set(ancestors([x]))]
        nodes.sort(key=lambda x: x not in self.random)
        for node, value in zip(nodes, evaluator(nodes)(self.values), strict=True):
            if value.shape in ((), scale.shape) and np.allclose(value, scale, FORMULA_PRECISION, 0):
                yield trial.node / (node[..., None] if node.ndim else node)

    @cached_property
    def _equal_to_mean(self) -> list[_Trial]:
        return [trial for trial in self.tried if _is_mean(trial)]

    def _moved(self, predictor: Node) -> Node:
        """Apply to a predictor the masks and reshapings that were taken off the mean."""
        for move in reversed(self.moves):
            predictor = rebuilt(move, [predictor, *move.inputs[1:]])[0]
        return predictor


def _try(
    mean: Node, node: Node, shape: tuple[int, ...], ordered: bool, values: Mapping[str, Any]
) -> _Trial:
    """Evaluate the mean with a node replaced by random values.

    If ``ordered``, the values are sorted along the last axis: rising in half of the trials and
    falling in the others, since cutpoints may enter with either sign.
    """
    count = 2 * max(2, 32 // max(math.prod(shape), 1))
    trials = np.random.default_rng(0).uniform(-1, 1, (count, *shape))
    trials *= np.resize([2, 2, 8, 8], count).reshape(-1, *[1] * len(shape))
    if ordered:
        trials.sort(axis=-1)
        trials[::2] *= -1
    function = evaluator([substituted(mean, {node: node.type(name="(trial)")})])

    def evaluate(trial: Array) -> Array:
        return function({**values, "(trial)": trial})[0]

    return _Trial(node, trials, np.array(list(map(evaluate, trials))), evaluate)


def _is_mean(trial: _Trial) -> bool:
    """Whether the mean equals the node wherever that is positive."""
    if not trial.alone or trial.values.shape != trial.means.shape:
        return False
    positive = trial.values > 0
    near = np.allclose(trial.means[positive], trial.values[positive], FORMULA_PRECISION, 0)
    return near and trial.gives(FAR_MEANS, FAR_MEANS)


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


_POWERS = {"Reciprocal": -1.0, "Sqr": 2.0, "Sqrt": 0.5}


def _log_of_product(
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
    logs = [_log_of_product(x, random, data, powers) for x in (inputs[:1] if of_first else inputs)]
    parts = [x for x in logs if x is not None]
    if len(parts) < len(logs):
        return None
    if name in REARRANGING:
        return rebuilt(node.owner, [*parts, *inputs[1:]])[0]
    if of_first:
        return parts[0] * (inputs[1] if name == "Pow" else _POWERS[name])
    return parts[0] - parts[1] if name == "TrueDiv" else reduce(add, parts)


def _log_of_factors(node: Node, roles: InputRoles) -> Node | None:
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
        if (logged := _log_of_product(factor, random, data, powers=True)) is None:
            return None
        terms.append(logged if sign > 0 else -logged)
    return reduce(add, terms) if terms else pt.zeros((1,) * node.ndim)


def expanded(predictor: Node, roles: InputRoles, values: Mapping[str, Any]) -> LinearGraph:
    """Linearise a predictor after expanding its products, and its logarithms of products."""
    random, data = roles.mark(predictor)
    logs = (x for x in random & data if operation(x) == "Log")
    sums = {x: _log_of_factors(x.owner.inputs[0], roles) for x in logs}
    predictor = substituted(predictor, {x: y for x, y in sums.items() if y is not None})
    return linearise(multiplied_out(predictor, roles, values), roles)
