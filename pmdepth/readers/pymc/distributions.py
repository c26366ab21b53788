"""Look through the wrappers of a random variable to the distribution that a predictor drives."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.tensor.random.type import RandomType

from pmdepth.model.registry import HURDLE, ZERO_INFLATED
from pmdepth.readers.pymc.graphs import Node, substituted
from pmdepth.readers.pymc.operations import constant_value, operation


class Distribution(NamedTuple):
    """A distribution, with what was wrapped around it. Its graphs are the model's own.

    Attributes
    ----------
    kind
        The name of PyMC's random variable, if it has one.
    parameters
        For a mixture, those of its components too.
    bounds
    zeros, psi
        How zeros are added, if they are, and the probability of the distribution's own part.
    """

    kind: str | None
    parameters: list[Node]
    bounds: Literal["censored", "truncated"] | None = None
    zeros: str | None = None
    psi: Node | None = None


def distribution_of(variable: Node) -> Distribution:
    """Describe a random variable, inside any censoring, truncation, added zeros or CustomDist."""
    node = variable.owner
    op = getattr(node.op, "core_op", node.op)
    classes = {each.__name__ for each in type(op).__mro__}
    if isinstance(op, MinibatchRandomVariable):
        return distribution_of(node.inputs[0])
    if hasattr(op, "base_rv_op"):
        base = op.base_rv_op.make_node(*node.inputs[:-2])
        return distribution_of(_drawn(base.outputs))._replace(bounds="truncated")
    if "CustomSymbolicDistRV" in classes and op.inline_logprob:
        inputs = dict(zip(op.inner_inputs, node.inputs, strict=True))
        if _is_random(inner := substituted(op.inner_outputs[variable.index], inputs)):
            return distribution_of(inner)

    parameters = _parameters(variable)
    if "CensoredRV" in classes:
        return distribution_of(parameters[0])._replace(bounds="censored")
    kind = None if any("Custom" in name for name in classes) else getattr(op, "name", None)
    if kind == "truncated_normal":
        return Distribution("normal", parameters[:2], "truncated")
    parts = [distribution_of(x) for x in parameters if _is_component(x)]
    if not parts or kind is not None:
        return Distribution(kind, parameters)
    zeros = [x.kind == "diracdelta" and constant_value(x.parameters[0]) == 0 for x in parts]
    if sorted(zeros) == [False, True] and parts[zeros.index(False)].zeros is None:
        own, psi = parts[zeros.index(False)], _weight(parameters[0], zeros.index(False))
        if "_HurdleRV" in classes:
            return own._replace(bounds=None, zeros=HURDLE, psi=psi)
        return own._replace(zeros=ZERO_INFLATED, psi=psi)
    others = [x for x in parameters if not _is_component(x)]
    return Distribution(None, [*others, *(x for part in parts for x in all_parameters(part))])


def _weight(weights: Node, at: int) -> Node:
    """Return one of a mixture's two weights, as it was before PyMC stacked them."""
    if operation(weights) == "Join":
        part = weights.owner.inputs[at - 2]
        if operation(part) == "DimShuffle" and part.owner.op.new_order == (
            *range(part.ndim - 1),
            "x",
        ):
            return part.owner.inputs[0]
    return weights[..., at]


def all_parameters(distribution: Distribution) -> list[Node]:
    """Return a distribution's parameters, with the probability of its own part."""
    return distribution.parameters + ([] if distribution.psi is None else [distribution.psi])


def _parameters(variable: Node) -> list[Node]:
    node = variable.owner
    if hasattr(variable.type, "dims"):
        return [_aligned(x, variable.type.dims) for x in node.inputs if hasattr(x.type, "dims")]
    try:
        return list(node.op.dist_params(node))
    except (AttributeError, TypeError, ValueError):  # It has no signature to tell them apart.
        return [x for x in node.inputs if hasattr(x.type, "dtype")]


def _drawn(outputs: list[Any]) -> Node:
    return next(x for x in outputs if not isinstance(x.type, RandomType))


def _is_random(node: Node) -> bool:
    return node.owner is not None and hasattr(node.owner.op, "ndim_supp")


def _is_component(node: Node) -> bool:
    """Whether a parameter is a distribution from ``.dist()``. A model's variables have names."""
    return _is_random(node) and node.name is None


def _aligned(parameter: Node, dims: tuple[str, ...]) -> Node:
    """Order a `pymc.dims` parameter like its variable, with any classes last."""
    own = parameter.type.dims
    parameter = parameter.expand_dims([dim for dim in dims if dim not in own]) if own else parameter
    return parameter.transpose(*dims, ...) if own else parameter
