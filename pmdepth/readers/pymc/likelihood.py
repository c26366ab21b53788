"""Describe a random variable of a model by its family, its mean and its response."""

import inspect
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph import ancestors, graph_inputs
from pytensor.graph.basic import equal_computations
from pytensor.tensor.random.type import RandomType

from pmdepth.core.arrays import Array
from pmdepth.model.families import Family
from pmdepth.model.registry import FAMILIES, GENERIC, HURDLE, ZERO_INFLATED
from pmdepth.readers.pymc.graphs import (
    SHAPE_ERRORS,
    Node,
    behind,
    computed_nodes,
    constant_value,
    evaluator,
    input_names,
    observed_entries,
    operation,
    rebuilt,
    rewritten,
    substituted,
    unpadded,
    value_of,
)
from pmdepth.readers.pymc.source import Source


class Distribution(NamedTuple):
    """A distribution, with any bounds or added zeros. Its graphs are the model's own."""

    #: The name of PyMC's random variable, if it has one.
    kind: str | None
    #: For a mixture, these include the parameters of its components.
    parameters: list[Node]
    bounds: Literal["censored", "truncated"] | None = None
    #: Whether the distribution is zero-inflated or a hurdle.
    zeros: str | None = None
    #: If so, the probability of the part that is not the added zero.
    psi: Node | None = None

    @property
    def with_psi(self) -> list[Node]:
        return self.parameters + ([] if self.psi is None else [self.psi])


def distribution_of(variable: Node) -> Distribution:
    """Describe a random variable, inside any censoring, truncation, added zeros or CustomDist."""
    node = variable.owner
    op = getattr(node.op, "core_op", node.op)
    classes = {each.__name__ for each in type(op).__mro__}
    if isinstance(op, MinibatchRandomVariable):
        return distribution_of(node.inputs[0])
    if hasattr(op, "base_rv_op"):
        outputs = op.base_rv_op.make_node(*node.inputs[:-2]).outputs
        base = next(x for x in outputs if not isinstance(x.type, RandomType))
        return distribution_of(base)._replace(bounds="truncated")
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
    return Distribution(None, [*others, *(x for part in parts for x in part.with_psi)])


def _weight(weights: Node, at: int) -> Node:
    """Return one of a mixture's two weights, as it was before PyMC stacked them."""
    if operation(weights) == "Join":
        part = weights.owner.inputs[at - 2]
        last_axis_added = (*range(part.ndim - 1), "x")
        if operation(part) == "DimShuffle" and part.owner.op.new_order == last_axis_added:
            return part.owner.inputs[0]
    return weights[..., at]


def _parameters(variable: Node) -> list[Node]:
    node = variable.owner
    if hasattr(variable.type, "dims"):
        return [_aligned(x, variable.type.dims) for x in node.inputs if hasattr(x.type, "dims")]
    try:
        return list(node.op.dist_params(node))
    except (AttributeError, TypeError, ValueError):  # It has no signature to tell them apart.
        return [x for x in node.inputs if hasattr(x.type, "dtype")]


def _is_random(node: Node) -> bool:
    return node.owner is not None and hasattr(node.owner.op, "ndim_supp")


def _is_component(node: Node) -> bool:
    """Whether a parameter is a distribution from ``.dist()``. A model's variables have names."""
    return _is_random(node) and node.name is None


def _aligned(parameter: Node, dims: tuple[str, ...]) -> Node:
    """Give a `pymc.dims` parameter its variable's order of dimensions, with any classes last."""
    if not (own := parameter.type.dims):
        return parameter
    return parameter.expand_dims([dim for dim in dims if dim not in own]).transpose(*dims, ...)


class Likelihood(NamedTuple):
    """The distribution that a linear predictor enters, as graphs copied out of the model."""

    #: The name of the random variable or the Potential, as in the trace's observed data.
    name: str
    #: Each family and link that it may turn out to have, in order of preference.
    families: tuple[Family, ...]
    #: The inverse link of the predictor, with any classes along a last axis.
    mean: Node
    response: Node | None = None
    trials: Node | None = None
    #: Which rows have a response; None if all do.
    present: Array | None = None
    dims: tuple[str, ...] = ()
    #: The distribution's parameters by name, for the expected response.
    auxiliary: Mapping[str, Node] = {}
    bounds: Literal["censored", "truncated"] | None = None
    #: False if ``mean`` is the predictor itself, whatever the link of the only family.
    linked: bool = True
    #: What the user should know about the choice of this predictor.
    note: str | None = None

    @property
    def several_outputs(self) -> bool:
        return self.families[0].several_outputs

    @property
    def scored(self) -> bool:
        """Whether predictions can be compared with the response."""
        return self.linked and self.bounds is None and self.families[0].name != GENERIC


def families_named(*names: str) -> tuple[Family, ...]:
    return tuple(Family(x, link) for x in names for link in Family(x, "").definition.all_links)


def read_variable(source: Source, variable: Node) -> tuple[Likelihood, list[Node]]:
    """Describe a random variable, and return all its parameters too.

    The mean of a distribution that is not in the registry is None.
    """
    model, distribution = source.model, distribution_of(variable)
    observed = [model.rvs_to_values[variable]] if variable in model.observed_RVs else []
    copies = source.copied([*observed, *distribution.with_psi], variable.name)
    parameters = copies[len(observed) :]

    whole = whole_name(model, variable.name)
    present = None
    if whole != variable.name:
        present = observed_entries(model[whole])
        parameters = [
            x.owner.inputs[0] if operation(x) == "AdvancedSubtensor" else x for x in parameters
        ]
    likelihood = Likelihood(
        variable.name,
        families_named(GENERIC),
        None,
        copies[0] if observed else None,
        present=present,
        dims=tuple(model.named_vars_to_dims.get(whole, ())),
        bounds=distribution.bounds,
    )
    own = parameters[: len(distribution.parameters)]
    if not (names := _family_names(distribution, own)):
        return likelihood, parameters
    definition = Family(names[0], "").definition
    assert definition.pymc_mean is not None
    if definition is FAMILIES["weibull"]:
        own = [own[0], _weibull_mean(*own)]
    keys = [*inspect.signature(definition.pymc_mean).parameters, "psi"]
    likelihood = likelihood._replace(
        families=families_named(*names),
        mean=_simplified(definition.pymc_mean(*own), own),
        trials=own[0] if definition.has_trials else None,
        auxiliary=dict(zip(keys, parameters, strict=False)),
    )
    return likelihood, parameters


def observed_in_root(model: pm.Model, observed: str | None) -> str | None:
    """Return the name that the outermost model has for a nested model's observed variable."""
    own = [whole_name(model, variable.name) for variable in model.observed_RVs]
    if observed is None:
        return own[0] if len(own) == 1 and model is not model.root else None
    return model.name_for(observed) if model.name_for(observed) in own else observed


def whole_name(model: pm.Model, name: str) -> str:
    """Return the user's name for a variable, which PyMC splits when some values are missing."""
    stem = name.removesuffix("_observed")
    return stem if {stem, f"{stem}_unobserved"} <= set(model.named_vars) else name


def _family_names(distribution: Distribution, parameters: list[Node]) -> list[str]:
    names = [x for x, each in FAMILIES.items() if each.pymc and each.pymc == distribution.kind]
    if distribution.kind == "multinomial":  # As from OrderedMultinomial.
        names.append("ordinal")
    if distribution.kind == "weibull":
        names = ["weibull_scale" if _weibull_mean(*parameters) is None else "weibull"]
    if distribution.zeros is None:
        return names
    try:
        return [Family.named(f"{distribution.zeros}_{name}").name for name in names]
    except ValueError:  # Zeros are added to a response of classes.
        return []


def _weibull_mean(shape: Node, scale: Node) -> Node | None:
    """Return the mean, if the scale is written as ``mean / gamma(1 + 1/shape)``."""
    scale = behind(scale, ["ViewOp"])
    if operation(scale) != "TrueDiv":
        return None
    mean, divisor = scale.owner.inputs
    shape = unpadded(shape)
    divisor = substituted(divisor, {shape: pt.full((1,) * shape.ndim, 3.0, "float64")})
    if input_names([divisor]):
        return None
    return mean if np.allclose(value_of(divisor, {}), math.gamma(1 + 1 / 3)) else None


def _simplified(mean: Node, parameters: list[Node]) -> Node:
    """Replace a mean of the form ``n * (1 - p) / p`` by the ``mu`` from which PyMC computed ``p``.

    Where ``mu`` is small, ``1 - p`` has no digits left. PyMC 5 writes ``p`` as ``n / (mu + n)``,
    and PyMC 6 as ``sigmoid(log(n) - log(mu))``.
    """
    if operation(mean) != "TrueDiv" or len(parameters) != 2 or mean in parameters:
        return mean
    n, p = parameters
    if not equal_computations([mean], [n * (1 - p) / p]):
        return mean
    parts: list[Node] = []
    if operation(p) == "TrueDiv" and operation(total := p.owner.inputs[1]) == "Add":
        parts = [*total.owner.inputs, p.owner.inputs[0]] if len(total.owner.inputs) == 2 else []
    elif operation(p) == "Sigmoid" and operation(odds := p.owner.inputs[0]) == "Sub":
        logs = [unpadded(x) for x in reversed(odds.owner.inputs)]
        parts = [x.owner.inputs[0] for x in logs] if set(map(operation, logs)) == {"Log"} else []
    sizes = [unpadded(x) for x in parts[1:]]
    if sizes and all(equal_computations([x], [unpadded(n)]) for x in sizes):
        return parts[0]
    return mean


def with_all_rows(source: Source, likelihood: Likelihood) -> Likelihood:
    """Take a mask, as in ``eta[~censored]``, off a likelihood's mean, so that it has all the rows.

    The likelihood is unchanged unless one mask picks the rows of everything in the mean.
    """
    nodes = computed_nodes([likelihood.mean])
    indexed = [x for x in nodes if operation(x).startswith("AdvancedSubtensor")]
    if likelihood.present is not None or not indexed:
        return likelihood
    values = source.values([likelihood.mean])
    with suppress(*SHAPE_ERRORS):
        masked = value_of(likelihood.mean, values)
        masks = {node: _mask(source, node, values, masked.shape[:1]) for node in indexed}
        of_rows = (x for node, x in masks.items() if x is not None and _picks_rows(source, node))
        if (present := next(of_rows, None)) is not None:
            same = {node for node, x in masks.items() if np.array_equal(np.asarray(x), present)}
            (mean,) = rewritten([likelihood.mean], lambda node, x, *_: x if node in same else None)
            if np.allclose(value_of(mean, values)[present], masked):
                return likelihood._replace(mean=mean, present=present, dims=())
    return likelihood


def _mask(
    source: Source, node: Node, values: Mapping[str, Any], count: tuple[int, ...]
) -> Array | None:
    """Return the rows that an index keeps, if it keeps ``count`` of them in their order."""
    array, *index = node.owner.inputs
    if source.free_names(index):
        return None
    shape = value_of(array.shape, values)
    n_axes = array.ndim - node.ndim + 1
    if n_axes > 1 and not _is_boolean(node):
        return None
    rows = np.arange(np.prod(shape[:n_axes])).reshape(*shape[:n_axes], *[1] * (node.ndim - 1))
    numbered = pt.broadcast_to(pt.constant(rows), tuple(shape))
    (picked,) = evaluator(rebuilt(node.owner, [numbered, *index]))(values)
    if picked.shape != (*count, *shape[n_axes:]):
        return None
    kept = picked.reshape(len(picked), -1)[:, 0]
    in_order = (np.diff(kept) > 0).all() and (len(kept) < rows.size or _is_boolean(node))
    return np.isin(rows, kept).reshape(shape[:n_axes]) if in_order else None


def _is_boolean(node: Node) -> bool:
    """Whether an index is a Boolean array, which PyTensor may have turned into positions."""
    index = node.owner.inputs[1:]
    direct = any(getattr(x, "dtype", "") == "bool" for x in index)
    return direct or any(operation(x) == "Nonzero" for x in ancestors(index))


def _picks_rows(source: Source, node: Node) -> bool:
    """Whether an index picks among rows of data, and not among the effects of groups."""
    array = node.owner.inputs[0]
    constants = (np.size(getattr(x, "data", 0)) > 1 for x in graph_inputs([array]))
    has_data = any(constants) or any(x in source.data.dims for x in input_names([array]))
    return _is_boolean(node) or (has_data and not input_names(node.owner.inputs[1:]))
