"""Simulating, for each draw, the effects that the model's hierarchy gives an unseen group."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from pmdepth.core.arrays import Array
from pmdepth.core.draws import with_weight
from pmdepth.model.expressions import Apply, Input, Parameter, walk
from pmdepth.model.new_groups import GroupEffects, NewEffects, groupings
from pmdepth.model.representative import RepresentativeDraws
from pmdepth.model.scorer import Scorer
from pmdepth.model.terms import Terms
from pmdepth.readers.model_data import ModelData

#: Each draw simulates at least this many new groups. One is kept, with the moments of them all.
SIMULATED_GROUPS = 64

#: Effects sum to zero if their mean varies by less than this share of their standard deviation.
ZERO_SUM = 1e-5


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
        repeats = 2 * -(-SIMULATED_GROUPS // (2 * hierarchy.n_groups))
        simulated = _summarised(hierarchy.simulated(repeats), data.draws[..., 0].size, each.seed)
        found = found or NewEffects.borrowed(
            terms, slopes(draws.vectors), slopes(draws.mean[None])[0], True
        )
        for target, x in zip((found.values, found.centres, found.sds), simulated, strict=True):
            kept = with_weight(x, data.weights)[0]
            target[..., each.positions] = kept.reshape(len(kept), outputs, -1)
        if model.dropped:
            # The effects of a small model make up for its dropped terms, and so do the new ones.
            moved = slopes(draws.vectors - with_weight(data.draws, data.weights)[0])
            for target in (found.values, found.centres):
                target[..., each.positions] += each.of_known_groups(moved).mean(axis=-1)
    return found and replace(found, mean=np.tensordot(draws.weights, found.values, 1))


def _share_in_effects(
    grouping: GroupEffects, to_slopes: sparse.sparray, outputs: int
) -> sparse.csr_array:
    """Return the (outputs x effects x groups, coefficients) matrix of the known groups' effects."""
    starts = np.arange(outputs) * (to_slopes.shape[0] // outputs)
    picked = sparse.csr_array(to_slopes)[np.add.outer(starts, grouping.columns).ravel()]
    return sparse.diags_array(np.tile(grouping.weights.ravel(), outputs)).tocsr() @ picked


def _scaled_parameters(terms: Terms) -> list[int]:
    """Return a position of each parameter by group that a formula multiplies by a common scale."""
    found = []
    for part in walk(*terms.offsets):
        if isinstance(part, Apply) and part.function == "multiply":
            by_row = (
                any(isinstance(y, Input) or getattr(y, "factor", None) for y in walk(x))
                for x in part.arguments
                if x.has_parameters
            )
            if not all(by_row):
                found += [
                    int(x.positions.max()) for x in part.arguments if isinstance(x, Parameter)
                ]
    return found


def _summarised(simulated: Iterable[Array], n_draws: int, seed: int) -> list[Array]:
    """Return a value, a mean and an sd of each effect in each draw, from its simulated groups.

    Each draw keeps the group of another rank, so that the draws cover the distribution evenly.
    """
    rng = np.random.default_rng(seed)
    ranks, start, parts = (rng.permutation(n_draws) + 0.5) / n_draws, 0, []
    for effects in simulated:
        effects = np.moveaxis(_beyond_the_sample(effects), 1, 2)
        pooled = effects.reshape(*effects.shape[:2], -1)
        halves = pooled.reshape(*pooled.shape[:2], 2, -1).mean(axis=-1)
        sds = pooled.std(axis=-1, ddof=1)
        order = pooled[:, np.argmax(sds[0] > 0)].argsort(axis=-1)
        every = np.arange(len(pooled))
        chosen = order[every, (ranks[start + every] * order.shape[1]).astype(int)]
        parts.append((pooled[every, :, chosen], halves.mean(axis=-1), sds, np.diff(halves)[..., 0]))
        start += len(pooled)
    values, centres, sds, gaps = map(np.concatenate, zip(*parts, strict=True))
    # The error of a simulated mean would widen a total over very many groups. So the means are
    # shrunk until they vary as much as the true ones.
    middle, variances = centres.mean(axis=0), centres.var(axis=0)
    true = (variances - (gaps**2).mean(axis=0) / 4).clip(min=0)
    shrinkage = np.sqrt(true / np.where(variances > 0, variances, 1))
    return [values, middle + shrinkage * (centres - middle), sds]


def _beyond_the_sample(effects: Array) -> Array:
    """Turn (draws, repeats, effects, groups) effects that sum to zero into those of a new group.

    Such effects are measured from the mean of the known groups. A new group is not among those, so
    it varies more, and all new groups share the error of that mean.
    """
    count, means = effects.shape[-1], effects.mean(axis=-1, keepdims=True)
    is_centred = np.ptp(means, axis=1, keepdims=True) < ZERO_SUM * effects.std(
        (1, 3), keepdims=True
    )
    if count < 2 or not is_centred.any():
        return effects
    deviations = (effects - means) * np.sqrt(count / (count - 1))
    shared = deviations[:, :1, :, :1] / np.sqrt(count)
    return np.where(is_centred, means + shared + deviations, effects)
