"""Simulating, for each draw, the effects that the model's hierarchy gives an unseen group."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from pmdepth.core.arrays import Array
from pmdepth.core.draws import with_weight
from pmdepth.model.expressions import Apply, Expression, Input, Parameter, walk
from pmdepth.model.new_groups import GroupEffects, NewEffects, groupings, quantiles_of
from pmdepth.model.representative import RepresentativeDraws
from pmdepth.model.scorer import Scorer
from pmdepth.model.terms import Terms
from pmdepth.readers.model_data import ModelData

#: The fewest groups that a draw simulates to pick its value from, and to take its quantiles from.
GROUPS_FOR_VALUES, GROUPS_FOR_QUANTILES = 64, 512


def simulated_effects(
    parts: Sequence[ModelData], model: Scorer, draws: RepresentativeDraws
) -> NewEffects | None:
    """Return the new effects of a whole posterior's draws, or None if no effect has a hierarchy.

    ``parts`` are the main predictor and those of the other parameters, which ``model`` joins.
    """
    data = parts[0]
    if data.model is None or (terms := model.terms) is None or not terms.n_new_effects:
        return None
    from pmdepth.readers.pymc.hierarchy import Hierarchy

    graphs = [graph for x in parts if x.model for graph in x.model.coefficient_graphs]
    names = [name for x in parts for name in x.coefficients.dims]
    sizes = [y.stop - y.start for x in parts for y in x.coefficients.slices.values()]
    owners = np.repeat(np.arange(len(sizes)), sizes)
    scaled = {names[owners[at]] for at in _scaled_parameters(terms)}
    to_slopes = (
        model.linear.columns.layout.matrix if model.is_linear else sparse.eye_array(sum(sizes))
    )
    outputs = model.linear.columns.layout.outputs if model.is_linear else 1

    def slopes(vectors: Array) -> Array:
        return (to_slopes @ vectors.T).T.reshape(len(vectors), outputs, -1)

    found = None
    for each in groupings(terms):
        share = _share_in_effects(each, to_slopes, outputs)
        used = np.unique(owners[share.indices])
        own, shares = [graphs[at] for at in used], [share[:, owners == at] for at in used]
        hierarchy = Hierarchy(data.model.density, own, shares, each.columns.shape[1], scaled)
        if not len(used) or not hierarchy.redrawn:
            continue
        simulated = _simulated(hierarchy, data.draws[..., 0].size, each.seed)
        found = found or NewEffects.borrowed(
            terms, slopes(draws.vectors), slopes(draws.mean[None])[0], True
        )
        # The effects of a small model make up for its dropped terms, and so do the new ones.
        moved = np.zeros((1, 1, 1))
        if model.dropped:
            changes = slopes(draws.vectors - with_weight(data.draws, data.weights)[0])
            moved = each.of_known_groups(changes).mean(axis=-1)
        shape = -1, outputs, len(each.positions)
        values, quantiles = (with_weight(x.reshape(len(x), -1), data.weights)[0] for x in simulated)
        found.values[..., each.positions] = values.reshape(shape) + moved
        found.quantiles[..., each.positions] = (
            quantiles.reshape(len(values), *shape) + moved[:, None]
        )
    return found and replace(found, mean=np.tensordot(draws.weights, found.values, 1))


def _share_in_effects(
    grouping: GroupEffects, to_slopes: sparse.sparray, outputs: int
) -> sparse.csr_array:
    """Return the (outputs x effects x groups, coefficients) matrix of the known groups' effects."""
    starts = np.arange(outputs) * (to_slopes.shape[0] // outputs)
    picked = sparse.csr_array(to_slopes)[np.add.outer(starts, grouping.columns).ravel()]
    return sparse.diags_array(np.tile(grouping.weights.ravel(), outputs)).tocsr() @ picked


def _scaled_parameters(terms: Terms) -> list[int]:
    """Return a position of each parameter that is multiplied or divided by a common scale."""

    def is_common(x: Expression) -> bool:
        by_row = any(isinstance(y, Input) or getattr(y, "factor", None) for y in walk(x))
        return x.has_parameters and not by_row

    def within(x: Expression) -> list[int]:
        if isinstance(x, Apply) and x.function in ("add", "subtract", "multiply", "divide"):
            return [at for y in x.arguments for at in within(y)]
        return [int(x.positions.max())] if isinstance(x, Parameter) else []

    parts = (x for x in walk(*terms.offsets) if isinstance(x, Apply))
    products = (x for x in parts if x.function in ("multiply", "divide"))
    return [at for x in products if any(map(is_common, x.arguments)) for at in within(x)]


def _simulated(hierarchy: Any, n_draws: int, seed: int) -> tuple[Array, Array]:
    """Return each draw's (effects,) value and its (knots, effects) quantiles, from a `Hierarchy`.

    Each draw keeps the group of another rank, so that the values cover the distribution evenly. The
    quantiles of all draws come from the same random numbers, so that only their hyperparameters
    tell them apart: any other noise would widen a total over very many groups.
    """
    count, rng = hierarchy.n_groups, np.random.default_rng(seed)
    ranks, values, shared = (rng.permutation(n_draws) + 0.5) / n_draws, [], []
    # Effects that sum to zero are measured from the mean of the known groups. A new group is not
    # among those, so it varies more, and all new groups share the error of that mean.
    widening = hierarchy.centred * (np.sqrt(count / max(count - 1, 1)) - 1)

    def pooled(effects: Array) -> Array:
        effects = np.moveaxis(effects, 1, 2).reshape(len(effects), effects.shape[2], -1)
        return effects + widening[:, None] * (effects - effects.mean(axis=-1, keepdims=True))

    for effects in map(pooled, hierarchy.simulated(-(-GROUPS_FOR_VALUES // count))):
        own, ranks = np.split(ranks, [len(effects)])
        order, every = effects[:, effects[0].std(axis=1).argmax()].argsort(), np.arange(len(own))
        values.append(effects[every, :, order[every, (own * order.shape[1]).astype(int)]])
        shared.append(hierarchy.centred * (effects[..., 0] - effects.mean(axis=-1)) / count**0.5)
    common = hierarchy.simulated(-(-GROUPS_FOR_QUANTILES // count), in_common=True)
    quantiles, error = np.concatenate([quantiles_of(pooled(x)) for x in common]), np.vstack(shared)
    return np.vstack(values) + error, quantiles + error[:, None]
