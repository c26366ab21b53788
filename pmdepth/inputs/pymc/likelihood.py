"""Choose the observed variable, and read its family, mean and response."""

from __future__ import annotations

from typing import NamedTuple

import pymc as pm
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph import graph_inputs
from pytensor.graph.basic import equal_computations
from pytensor.tensor.random.type import RandomType

from pmdepth.inputs.pymc.graphs import GraphCopier, Node
from pmdepth.inputs.pymc.operations import operation
from pmdepth.scoring.arrays import Array
from pmdepth.scoring.families import Family
from pmdepth.scoring.messages import listed
from pmdepth.scoring.registry import FAMILIES

PASS_THE_DESIGN = (
    "If the model is linear in coefficients that the trace holds, pass its design instead of the "
    "model: pmd.median(idata, X, coef=..., family=...)."
)


class Likelihood(NamedTuple):
    """One observed variable, as graphs in terms of `GraphCopier.inputs`.

    Attributes
    ----------
    name
        Its name in the trace's observed data.
    families
        Each family and link that it may turn out to have, in order of preference.
    mean
        The mean response, or the class probabilities along a last axis.
    response
        The observed values.
    trials
        None unless binomial.
    present
        Which rows have a response; None if all do.
    dims
    """

    name: str
    families: tuple[Family, ...]
    mean: Node
    response: Node
    trials: Node | None
    present: Array | None
    dims: tuple[str, ...]

    @property
    def several_outputs(self) -> bool:
        """Whether ``mean`` has a last axis of classes."""
        return self.families[0].several_outputs


def read_likelihood(model: pm.Model, graphs: GraphCopier, observed: str | None) -> Likelihood:
    """Describe the observed variable called ``observed``, or the only one."""
    variable = _choose(model, observed)
    node = variable.owner
    node = node.inputs[0].owner if isinstance(node.op, MinibatchRandomVariable) else node
    kind = getattr(getattr(node.op, "core_op", node.op), "name", None)
    readable = {name: each for name, each in FAMILIES.items() if each.pymc}
    families = tuple(
        Family(name, link)
        for name, each in readable.items()
        if each.pymc == kind
        for link in each.links
    )
    if not families:
        *known, last = (str(each.pymc_classes or each.pymc) for each in readable.values())
        raise ValueError(
            f"The likelihood of {variable.name!r} is {kind or node.op}; the supported ones are "
            f"{', '.join(known)} and {last}. {PASS_THE_DESIGN}"
        )
    parameters = node.op.dist_params(node) if hasattr(node.op, "dist_params") else []
    if hasattr(variable.type, "dims"):
        parameters = [
            _aligned(x, variable.type.dims) for x in node.inputs if hasattr(x.type, "dims")
        ]
    response, *parameters = graphs.copy([model.rvs_to_values[variable], *parameters])

    whole = whole_name(model, variable.name)
    present = None
    if whole != variable.name:
        present = model[whole].owner.inputs[0].owner.inputs[-1].data
        parameters = [
            x.owner.inputs[0] if operation(x) == "AdvancedSubtensor" else x for x in parameters
        ]
    if any(isinstance(x.type, RandomType) for x in graph_inputs(parameters)):
        raise ValueError(
            f"{variable.name!r} depends on a random variable that is not the model's, so the trace "
            "has no draws of it. It belongs to another model, or was made with .dist(). Define it "
            "by name in this model, and sample again."
        )
    definition = families[0].definition
    assert definition.pymc_mean is not None
    return Likelihood(
        variable.name,
        families,
        _simplified(definition.pymc_mean(*parameters), parameters),
        response,
        parameters[0] if definition.has_trials else None,
        present,
        tuple(model.named_vars_to_dims.get(whole, ())),
    )


def observed_in_root(model: pm.Model, observed: str | None) -> str | None:
    """Return the name that the outermost model has for a nested model's observed variable."""
    own = [whole_name(model, variable.name) for variable in model.observed_RVs]
    if observed is None:
        return own[0] if len(own) == 1 else None
    return model.name_for(observed) if model.name_for(observed) in own else observed


def whole_name(model: pm.Model, name: str) -> str:
    """Return the user's name for a variable, which PyMC splits when some values are missing."""
    stem = name.removesuffix("_observed")
    return stem if {stem, f"{stem}_unobserved"} <= set(model.named_vars) else name


def _simplified(mean: Node, parameters: list[Node]) -> Node:
    """Replace a mean of the form ``n * (1 - p) / p`` by the ``mu`` from which PyMC computed ``p``.

    Where ``mu`` is small, ``1 - p`` has no digits left. PyMC 5 writes ``p`` as ``n / (mu + n)``,
    and PyMC 6 as ``sigmoid(log(n) - log(mu))``.
    """
    if operation(mean) != "TrueDiv" or len(parameters) != 2:
        return mean
    n, p = parameters
    if not equal_computations([mean], [n * (1 - p) / p]):
        return mean
    parts: list[Node] = []
    if operation(p) == "TrueDiv" and operation(total := p.owner.inputs[1]) == "Add":
        parts = [*total.owner.inputs, p.owner.inputs[0]] if len(total.owner.inputs) == 2 else []
    elif operation(p) == "Sigmoid" and operation(odds := p.owner.inputs[0]) == "Sub":
        logs = [_unpadded(x) for x in reversed(odds.owner.inputs)]
        parts = [x.owner.inputs[0] for x in logs] if set(map(operation, logs)) == {"Log"} else []
    sizes = [_unpadded(x) for x in parts[1:]]
    if sizes and all(equal_computations([x], [_unpadded(n)]) for x in sizes):
        return parts[0]
    return mean


def _unpadded(node: Node) -> Node:
    """Drop the axes that broadcasting put in front."""
    padded = operation(node) == "DimShuffle" and node.owner.op.is_left_expand_dims
    return _unpadded(node.owner.inputs[0]) if padded else node


def _choose(model: pm.Model, observed: str | None) -> Node:
    """Return the observed variable of this name, or the only one."""
    variables = {whole_name(model, variable.name): variable for variable in model.observed_RVs}
    if not variables:
        raise ValueError(
            "The model has no observed variable to take a predictor from; a likelihood in a "
            f"Potential cannot be read. {PASS_THE_DESIGN}"
        )
    if observed is None and len(variables) == 1:
        return next(iter(variables.values()))
    if observed not in variables:
        raise ValueError(
            f"The model observes {listed(variables)}. Name the one to predict with observed="
            f"{'' if observed is None else f', not {observed!r}'}."
        )
    return variables[observed]


def _aligned(parameter: Node, dims: tuple[str, ...]) -> Node:
    """Order a `pymc.dims` parameter like its variable, with any classes last."""
    own = parameter.type.dims
    parameter = parameter.expand_dims([dim for dim in dims if dim not in own]) if own else parameter
    return parameter.transpose(*dims, ...) if own else parameter
