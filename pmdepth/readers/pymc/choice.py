"""Choose the predictor to read: the model's only one, or the one that the user names.

The "users" of a predictor are the random variables or Potentials that it enters. Their "roots" are
the copied graphs of their parameters or log densities, in which the predictor is looked for. A node
is "mixed" if it depends on both free variables and data.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph import Constant, Variable, ancestors, graph_inputs
from pytensor.graph.basic import equal_computations

from pmdepth.messages import listed
from pmdepth.model.families import Family
from pmdepth.model.registry import GENERIC
from pmdepth.readers.pymc.coefficients import from_votes
from pmdepth.readers.pymc.graphs import (
    REARRANGING,
    Node,
    as_formula,
    behind,
    computed_nodes,
    operation,
    value_of,
    valued_inputs,
)
from pmdepth.readers.pymc.likelihood import (
    Likelihood,
    distribution_of,
    families_named,
    read_variable,
    whole_name,
)
from pmdepth.readers.pymc.linear import InputRoles, NotLinearError, is_affine
from pmdepth.readers.pymc.links import behind_link, expanded, find_predictor, link_between
from pmdepth.readers.pymc.source import Source


def choose(
    source: Source, observed: str | None, predictor: Any, family: Family | None
) -> Likelihood:
    """Return the likelihood of the chosen predictor. ``family`` is the user's ``family=``."""
    model = source.model
    variables = {whole_name(model, x.name): x for x in model.observed_RVs}
    if isinstance(predictor, str) and predictor in variables and observed in (None, predictor):
        observed, predictor = predictor, None
    if observed not in (None, *variables) or (len(variables) > 1 and observed is None is predictor):
        if not variables:
            raise ValueError("The model has no observed variable. Leave observed= out.")
        raise ValueError(
            f"The model observes {listed(variables)}. Name the one to predict with observed="
            f"{'' if observed is None else f', not {observed!r}'}: "
            f"pmd.median(idata, model=model, observed={next(iter(variables))!r})."
        )
    users = [*variables.values(), *model.potentials] if observed is None else [variables[observed]]
    if predictor is not None:
        found = _named(source, predictor, users)
    elif variables:
        found = _of_variable(source, users[0])
    elif users:
        found = _only_candidate(source, users)
    else:
        raise ValueError(
            "The model has no observed variable and no Potential to take a predictor from. Pass "
            "the model that was sampled, or name its linear predictor with predictor=."
        )
    return found if family is None else _as_family(source, found, family)


def _of_variable(source: Source, variable: Node) -> Likelihood:
    """Return a variable's likelihood, with the graph to search for a predictor as its ``mean``.

    That is the mean of a known family, or else the one parameter that varies by row.
    """
    likelihood, parameters = read_variable(source, variable)
    if likelihood.mean is not None and likelihood.families[0].zeros is None:
        return likelihood
    response = [] if likelihood.response is None else [likelihood.response]
    roles = _wide_roles(source, [*parameters, *response])
    marks = [[x in marked for marked in roles.mark(x)] for x in parameters]
    by_row = [x for x, mark in zip(parameters, marks, strict=True) if all(mark)]
    if likelihood.mean is not None:
        in_zeros_alone = len(by_row) == 1 and by_row[0] is likelihood.auxiliary["psi"]
        return _only_candidate(source, [variable]) if in_zeros_alone else likelihood
    kind = distribution_of(variable).kind
    vectors = [x for x in by_row if x.ndim <= variable.ndim]
    if kind is not None and not by_row:
        vectors = [x for x, mark in zip(parameters, marks, strict=True) if mark[0]]
    # A distribution's matrices, such as a covariance, are not predictors. A mixture's may be.
    if len(vectors) == 1 and (kind is not None or len(by_row) == 1):
        driven = behind(vectors[0], ["Second"])  # "Second" broadcasts it against another parameter.
        note = f"The predictor is that of {_called(driven)}, a parameter of {variable.name!r}."
        return likelihood._replace(mean=driven, note=note)
    if kind is not None and by_row and not vectors:
        raise ValueError(
            f"{variable.name!r} has no linear predictor: the rows enter only through a matrix, as "
            f"in a Gaussian process. {from_votes(source, likelihood)}"
        )
    return _only_candidate(source, [variable])


def _named(source: Source, predictor: Any, users: list[Node]) -> Likelihood:
    """Read ``predictor=``: a Deterministic, a Potential, a free variable or any PyTensor graph."""
    model = source.model
    if isinstance(predictor, str) and predictor not in model.named_vars:
        names = [x.name for x in model.deterministics]
        raise ValueError(
            f"The model has no variable {predictor!r} for predictor=. Its Deterministics are "
            f"{listed(names) or 'none'}. Pass such a name, or the PyTensor variable itself."
        )
    if not isinstance(predictor, str | Variable):
        raise TypeError(
            "predictor= must be the name of a Deterministic, or a PyTensor variable; got "
            f"{type(predictor).__name__}."
        )
    name = predictor if isinstance(predictor, str) else predictor.name
    node = model[name] if name in model.named_vars else predictor
    if node in model.potentials:
        return _only_candidate(source, [node])
    if node in model.free_RVs:
        if _has_regression(source, node):
            return of_latent(source, node)
        return _with_coefficient(source, node, users)

    users = [x for x in users if node in set(ancestors([x], blockers=model.free_RVs))]
    latent = [x for x in model.free_RVs if node in set(ancestors(x.owner.inputs, model.free_RVs))]
    own, *roots = source.copied([node, *_graphs(source, users or latent)], "predictor=")
    if not source.free_names([own]):
        raise ValueError("predictor= depends on no free variable of the model. Name another.")
    return _of_node(source, own, roots, users or latent)


def of_latent(source: Source, variable: Node) -> Likelihood:
    """Return the likelihood of a latent variable, whose prior is a regression."""
    note = (
        f"The predictor is that of the latent {variable.name!r}. Predictions are on its scale, "
        "and are not scored against the observed response."
    )
    return _of_variable(source, variable)._replace(note=note)


def _with_coefficient(source: Source, variable: Node, users: list[Node]) -> Likelihood:
    """Return the likelihood of the only predictor that has a given free variable in it."""
    found: list[tuple[Node, list[Node], list[Node]]] = []
    for densities in (False, True):
        own = [x for x in users if _is_density(source, x) == densities]
        roots = _roots(source, own)
        found = found or [
            (x, roots, own)
            for x in _candidates(source, roots, densities)[0]
            if variable.name in source.free_names([x])
        ]
    if len(found) != 1:
        raise ValueError(
            f"{variable.name!r} is a coefficient of {len(found)} linear predictors, so it does not "
            "say which one to read. Pass the predictor itself, as a PyTensor variable or as the "
            "name of a Deterministic."
        )
    return _of_node(source, *found[0])


def _of_node(source: Source, node: Node, roots: list[Node], users: list[Node]) -> Likelihood:
    """Return the likelihood among ``users`` that has ``node`` as its predictor or its mean.

    If there is none, return a likelihood of the generic family for that node.
    """
    value, values = source.value(node), source.values([node])
    for user in (x for x in users if x not in source.model.potentials):
        likelihood = read_variable(source, user)[0]
        if likelihood.mean is not None and _is_predictor_of(source, likelihood, value):
            return of_latent(source, user) if likelihood.response is None else likelihood
    name = whole_name(source.model, users[0].name) if users else as_formula(node)
    dims = tuple(source.model.named_vars_to_dims.get(node.name or name, ()))
    families, roles = families_named(GENERIC), source.roles([node], value.shape)
    note = f"The predictor is {_called(node)}."
    found = Likelihood(name, families, node, dims=dims, note=note)
    try:
        link = find_predictor(node, families, roles, values)[0].link
    except NotLinearError:
        return found._replace(linked=False)
    if link != "identity":
        return found._replace(note=f"The predictor is the {link} of {_called(node)}.")
    return found._replace(families=_outer_link(source, node, roots)[:1], linked=False)


def _is_predictor_of(source: Source, likelihood: Likelihood, value: Any) -> bool:
    """Whether values at the first draw are a likelihood's mean, or its linear predictor."""
    values, mean = source.values([likelihood.mean]), source.value(likelihood.mean)
    shape = mean.shape[:-1] if likelihood.several_outputs else mean.shape
    roles = source.roles([likelihood.mean], shape)
    try:
        family, linear = find_predictor(likelihood.mean, likelihood.families, roles, values)
        eta = value_of(linear.predictor, values | linear.placeholder_values(values))
    except NotLinearError:
        family, graph, _ = behind_link(likelihood, roles, values)
        eta = value_of(graph, values)
    if family.ordered and value.size * eta.shape[-1] == eta.size:
        # An ordinal model's predictor is written before the cutpoints, and before any scale.
        centred = [x.ravel() - x.mean() for x in (value, eta[..., 0])]
        given, ours = (x / (np.linalg.norm(x) or 1) for x in centred)
        return np.allclose(given, ours)
    return any(x.size == value.size and np.allclose(x.ravel(), value.ravel()) for x in (eta, mean))


def _only_candidate(source: Source, users: list[Node]) -> Likelihood:
    """Return the linear predictor in a likelihood of unknown form, if there is exactly one."""
    roots = _roots(source, users)
    found, complete = _candidates(source, roots, _is_density(source, users[0]))
    if len(found) == 1 and source.value(found[0]).squeeze().ndim == 1:
        family, plain = _outer_link(source, found[0], roots)
        # Beside a link, other free variables may meet the response, as a count meets a dispersion.
        if plain and (complete or not family.link_function.additive):
            return _of_node(source, found[0], roots, users)
    where = listed(whole_name(source.model, x.name) for x in users)
    keys = [_key(source, x, found) for x in found]
    if not found or None in keys:
        raise ValueError(
            f"Cannot tell what the linear predictor of {where} is. If there is one, such as "
            "eta = a + X @ b, pass that variable: pmd.median(idata, model=model, predictor=eta)."
        )
    calls = [
        f"for {_called(x)}, pmd.median(idata, model=model, predictor={key!r})"
        for x, key in zip(found, keys, strict=True)
    ]
    cause = "several linear predictors" if len(found) > 1 else "more to it than a linear predictor"
    raise ValueError(f"{where} has {cause}. Name the one to read: {'; '.join(calls)}.")


def _key(source: Source, node: Node, candidates: list[Node]) -> str | None:
    """Return a ``predictor=`` that picks one candidate: its name, or a coefficient of it alone."""
    others = source.free_names(x for x in candidates if x is not node)
    model = source.model
    own = [x for x in source.free_names([node]) if x not in others and model[x] in model.free_RVs]
    return node.name or next((x for x in own if not _has_regression(source, model[x])), None)


def _has_regression(source: Source, variable: Node) -> bool:
    """Whether the prior of a free variable holds a linear predictor."""
    return bool(_candidates(source, _roots(source, [variable]), False)[0])


def _as_family(source: Source, found: Likelihood, family: Family) -> Likelihood:
    """Apply the user's ``family=`` to a predictor whose family the model does not show."""
    own = found.families[0]
    if own.name != GENERIC:
        raise ValueError(
            f"The model already says that this is the predictor of a {own.name} response. Leave "
            "family= and link= out."
        )
    if family.several_outputs and source.value(found.mean).ndim != 2:
        raise ValueError(
            f"With family={family.name!r}, predictor= needs a column for each class, or for an "
            "ordinal response each cutpoint: eta[:, None] - cutpoints."
        )
    return found._replace(families=(family,), response=None, present=None)


def _is_density(source: Source, user: Node) -> bool:
    """Whether a predictor must be sought in a log density: a Potential's, or a CustomDist's own."""
    if user in source.model.potentials:
        return True
    if user not in source.model.observed_RVs or distribution_of(user).kind is not None:
        return False
    parameters = read_variable(source, user)[1]
    roles = _wide_roles(source, [*parameters, *source.graphs.copy([user])])
    return not any(all(x in marked for marked in roles.mark(x)) for x in parameters)


def _graphs(source: Source, users: Sequence[Node]) -> list[Node]:
    """Return the model's own graphs of log densities, or else of random variables' parameters."""
    model, graphs = source.model, []
    for user in users:
        if user in model.potentials:
            graphs.append(user)
        elif _is_density(source, user):
            graphs.append(pm.logp(user, model.rvs_to_values[user], warn_rvs=False))
        else:
            graphs += distribution_of(user).with_psi
    return graphs


def _roots(source: Source, users: Sequence[Node]) -> list[Node]:
    graphs = _graphs(source, users)
    return source.copied(graphs, users[0].name) if graphs else []


def _called(node: Node) -> str:
    return repr(node.name) if node.name else as_formula(node)


def _wide_roles(source: Source, roots: Sequence[Node]) -> InputRoles:
    """Return roles for graphs whose number of rows is unknown, taking the longest axis for it."""
    inputs = graph_inputs(roots)
    arrays = [x.data if isinstance(x, Constant) else source.data.values.get(x.name) for x in inputs]
    longest = max((n for x in arrays if isinstance(x, np.ndarray) for n in x.shape), default=1)
    return source.roles(roots, (longest,))


def _candidates(source: Source, roots: Sequence[Node], densities: bool) -> tuple[list[Node], bool]:
    """Return the largest linear subgraphs with slopes, and whether nothing else is left over.

    The flag is False if a linear part was rejected, or if a free variable meets the data outside
    those parts. If the graphs are ``densities``, the response is among the data, so a linear part
    may be a residual or a product with the response. The predictor is then looked for inside it,
    and is left out if in doubt.
    """
    roles = _wide_roles(source, roots)
    marks = [roles.mark(x) for x in roots]
    random, data = (set().union(*(each[at] for each in marks)) for at in (0, 1))
    mixed, linear = random & data, random - data
    outermost, complete = [], True
    for node in (x for x in computed_nodes(roots) if x in mixed):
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
    return found, complete


def _outer_link(source: Source, predictor: Node, roots: Sequence[Node]) -> tuple[Family, bool]:
    """Return the link that graphs apply to a predictor, and whether they apply nothing else.

    The second result is False if they apply an unknown function, or multiply the result by a free
    variable.
    """
    alone = {predictor}
    steps = computed_nodes(roots)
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
    """Whether a node with linear inputs may extend a linear predictor.

    This is looser than `is_affine`: it accepts products that `multiplied_out` can expand. Scalars
    and concatenations are rejected.
    """
    name, inputs = operation(node), node.owner.inputs
    if name in ("Join", "MakeVector") or not node.ndim:
        return False
    if name == "TrueDiv":
        return inputs[1] not in mixed
    if name == "Mul":
        return sum(x in mixed and "Subtensor" not in operation(x) for x in inputs) <= 1
    return is_affine(node, random)


def _unmoved(node: Node, mixed: set[Node]) -> Node:
    """Return the mixed node that an unnamed node only indexes or reshapes."""
    while not node.name and operation(node) in REARRANGING and node.owner.inputs[0] in mixed:
        node = node.owner.inputs[0]
    return node


def _inside(part: Node, random: set[Node], mixed: set[Node], known: set[Node]) -> Node | None:
    """Return the predictor in a linear part of a density, or None if that is in doubt.

    The log density ``-((y - (a + b * x)) / 2) ** 2`` is linear as far as the square, and for
    that part this returns ``a + b * x``. For ``y - a - b * x`` it returns None, since no node of
    that graph is the predictor alone.

    ``random`` holds the nodes that depend on a free variable, and ``mixed`` those that depend on
    data too. ``known`` holds the linear parts that were found elsewhere in the density.
    """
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
        return bool(expanded(node, roles, source.values([node])).scaled)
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
