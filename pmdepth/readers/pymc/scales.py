"""Find the free scales and correlations of a model's priors, and their posterior medians.

In the centred form of a hierarchy such a variable is a parameter of another variable's prior, and
not its location. In the non-centred form it multiplies that other variable.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from pytensor.graph import ancestors
from pytensor.graph.traversal import toposort

from pmdepth.core.arrays import Array
from pmdepth.readers.pymc.density import Density
from pmdepth.readers.pymc.graphs import Node
from pmdepth.readers.pymc.operations import (
    LINEAR_IN_FIRST,
    PRODUCTS,
    SUMS,
    constant_value,
    operation,
    valued_inputs,
)

#: Of the factors of a product, the one of highest rank is the effect, and the others scale it. In
#: ``tau * local * z`` the ranks are the first three. A whole linear predictor is no effect, though
#: a likelihood may divide it by a scale, and it scales nothing.
OTHER, POSITIVE_ARRAY, REAL, PREDICTOR = range(4)


def prior_scales(density: Density) -> list[Node]:
    """Return the free variables that set the spread of others."""
    model, copy = density.model, density.graphs.copy
    values = {model.rvs_to_values[x].name: x for x in density.variables}
    ranks, found = {x.name: _rank(density, x) for x in density.variables}, set()
    priors = model.logp(density.variables, jacobian=False, sum=False)
    for name, prior in zip(values, copy(priors), strict=True):
        found |= {values[x].name for x in _spread_of(name, prior, set(values))}
    distributions = density.variables + model.observed_RVs
    parameters = [x for each in distributions for x in each.owner.inputs if hasattr(x, "dtype")]
    found |= _multipliers(copy(parameters + model.potentials), ranks)
    return [x for x in density.variables if x.name in found]


def posterior_median(variable: Node, draws: Array, weights: Array | None) -> Array:
    """Return each entry's median, or the Cholesky factor of the median scales and correlations."""

    def median(values: Array) -> Array:
        if weights is None:
            return np.median(values, axis=0)
        return np.quantile(values, 0.5, axis=0, weights=weights.ravel(), method="inverted_cdf")

    if "LKJCholeskyCov" not in operation(variable):
        return median(draws)
    size = int(np.sqrt(2 * draws.shape[-1]))
    lower, roots = (..., *np.tril_indices(size)), np.zeros((*draws.shape[:-1], size, size))
    roots[lower] = draws
    sd = np.linalg.norm(roots, axis=-1, keepdims=True)
    variances, axes = np.linalg.eigh(median(roots / sd @ (roots / sd).mT))
    # The medians of three or more correlations need not form a positive definite matrix.
    correlation = axes * variances.clip(min=1e-6)[..., None, :] @ axes.mT
    return (median(sd) * np.linalg.cholesky(correlation))[lower]


def _rank(density: Density, variable: Node) -> int:
    transform = getattr(density.model.rvs_to_transforms[variable], "name", None)
    if transform in (None, "zerosum"):
        return REAL
    return POSITIVE_ARRAY if transform == "log" and variable.ndim else OTHER


def _sources(outputs: Sequence[Node], names: set[str]) -> dict[Node, frozenset[str]]:
    """Return, for each node of a graph, those of the named inputs that its values depend on."""
    sources = {x: frozenset({x.name} & names) for x in ancestors(outputs) if x.owner is None}
    for node in (x for step in toposort(outputs) for x in step.outputs):
        sources[node] = frozenset().union(*(sources[x] for x in valued_inputs(node)))
    return sources


def _spread_of(value: str, log_prior: Node, names: set[str]) -> set[str]:
    """Return the variables that enter a log prior other than by being subtracted from its value."""
    sources = _sources([log_prior], names)
    found, wanted = set[str](), {log_prior}
    for node in reversed(sources):
        if node not in wanted:
            continue
        parts = [sources[x] for x in valued_inputs(node)]
        if node.owner is None:
            found |= sources[node]
        elif not (operation(node) == "Sub" and parts[0] == {value} and value not in parts[1]):
            wanted.update(valued_inputs(node))
    return found - {value}


def _multipliers(outputs: Sequence[Node], ranks: dict[str, int]) -> set[str]:
    """Return the variables that multiply or divide a linear function of an effect."""
    sources = _sources(outputs, set(ranks))
    rank: dict[Node, int] = {}
    found: set[str] = set()
    for node in filter(sources.get, sources):
        name, inputs = operation(node), valued_inputs(node)
        random = [x for x in inputs if sources[x]]
        rank[node] = OTHER if name else ranks[node.name]
        if name in PRODUCTS or (name == "TrueDiv" and rank.get(inputs[0], OTHER) >= REAL):
            effect, *factors = (
                random if name == "TrueDiv" else sorted(random, key=lambda x: -rank[x])
            )
            if name == "TrueDiv" or all(rank[x] < rank[effect] for x in factors):
                rank[node] = rank[effect]
            # One slope times a vector of shares, as in a monotonic effect, is no hierarchy.
            if all(effect.type.broadcastable):
                factors = [x for x in factors if all(x.type.broadcastable)]
            scales = set().union(*(sources[x] for x in factors))
            # Nor is a positive baseline times the exponential of a regression.
            positive = rank[node] == POSITIVE_ARRAY and all(ranks[x] < REAL for x in scales)
            found |= scales if rank[node] == REAL or positive else set()
        elif name in LINEAR_IN_FIRST and (name != "TrueDiv" or random == inputs[:1]):
            rank[node] = rank.get(inputs[0], OTHER)
        elif name in SUMS:
            offset = any(not sources[x] and constant_value(x) is None for x in inputs)
            several = len({sources[x] for x in random}) > 1 and not sources[node] & found
            lowest, highest = min(rank[x] for x in random), max(rank[x] for x in random)
            if name in ("Add", "Sub") and (offset or several):
                lowest, highest = lowest if lowest >= REAL else OTHER, PREDICTOR
            rank[node] = highest if lowest >= REAL else lowest
    return found
