"""Choosing the draws that ship with a median, and measuring how well they stand for the rest."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from pmdepth.core.arrays import Array, chunks
from pmdepth.core.blocks import own_threads
from pmdepth.core.draws import WeightedDraws, with_weight
from pmdepth.core.predicates import Predicates
from pmdepth.core.thinning import thin
from pmdepth.fit.problem import Problem
from pmdepth.messages import warn
from pmdepth.model.families import Family
from pmdepth.model.profiles import private_profile
from pmdepth.model.representative import Predictive, RepresentativeDraws
from pmdepth.model.scorer import Scorer

#: The draws that ship. They bring a probability within about 0.03 of the whole posterior's.
N_DRAWS = 250

#: The error past which the user is warned: in a probability, and in posterior standard deviations.
PROBABILITY_ERROR, SD_ERROR = 0.06, 0.25

#: The rows' outputs, and the random directions of the posterior, on which the choice is balanced.
#: The directions stand in for new rows, which may lie nearer their cut than any of the fit's do.
BALANCED_OUTPUTS, BALANCED_DIRECTIONS = 512, 512


@own_threads()
def choose_draws(problem: Problem, model: Scorer, size: int) -> RepresentativeDraws:
    """Choose up to ``size`` draws, and profile the fit's rows with them."""
    posterior, family, outputs = problem.posterior, model.family, problem.subset_outputs
    auxiliary = _auxiliary(problem)
    if len(posterior.draws) <= size:
        chosen, weights = np.arange(len(posterior.draws)), posterior.weights / posterior.total
    else:
        some = outputs.take_whole(
            np.arange(min(len(outputs), max(BALANCED_OUTPUTS, outputs.per_row)) // outputs.per_row)
        )
        features = partial(_features, posterior, auxiliary, family, some)
        chosen = np.sort(thin(posterior.weights, features, size))
        weights = np.full(size, 1 / size)
    error = _error(posterior, auxiliary, family, outputs, chosen, weights)
    if error > (PROBABILITY_ERROR if family.classifies else SD_ERROR):
        unit = "in a probability" if family.classifies else "posterior standard deviations"
        warn(
            f"The {len(chosen)} representative draws miss the whole posterior's predictive mean by "
            f"up to {error:.2g} {unit} on the fit's rows. Keep more of them, as with "
            f"fit.save(path, draws={4 * size}), and predict with the loaded fit."
        )
    vectors = np.ascontiguousarray(posterior.draws[chosen])
    kept = {name: values[chosen] for name, values in auxiliary.items()}
    draws = RepresentativeDraws(vectors, weights, error, None, kept, problem.data.bounds)
    decides = family.classifies or problem.predicates == "decision"
    profile = private_profile(Predictive(model, draws, decides), problem.data.design)
    return replace(draws, profile=profile)


def _auxiliary(problem: Problem) -> dict[str, Array]:
    """Return the parameters that the expected response needs, on the draws of positive weight."""
    data = problem.data
    if not data.family.knows_mean(data.auxiliary):
        return {}
    return {
        name: with_weight(np.asarray(data.auxiliary[name], float)[..., None], data.weights)[0][:, 0]
        for name in data.family.auxiliary
    }


def _responses(
    family: Family, outputs: Predicates, draws: Array, auxiliary: Mapping[str, Array]
) -> Array:
    """Return the (draws, rows x classes) probabilities, or expected responses; 0 for none."""
    eta = outputs.by_row(draws @ outputs.matrix.T + outputs.offset)
    each = family.expected(eta, {name: x[:, None, None] for name, x in auxiliary.items()})
    each = each.clip(-1e150, 1e150)
    each[:, np.isnan(each).any(axis=0)] = 0
    return (each[..., 1:] if each.shape[-1] == 2 else each).reshape(len(draws), -1)


def _features(
    posterior: WeightedDraws,
    auxiliary: Mapping[str, Array],
    family: Family,
    outputs: Predicates,
    which: Array,
) -> Array:
    """Return what the chosen draws should average rightly: predictions, and smoothed quantiles."""
    draws, rng = posterior.draws[which], np.random.default_rng(0)
    responses = _responses(
        family, outputs, draws, {name: x[which] for name, x in auxiliary.items()}
    )
    if not family.classifies:
        responses = _standardised(responses) / 4
    reach = np.where(posterior.reach > 0, posterior.reach, 1)
    scaled = ((draws - posterior.origin) / reach).clip(-1, 1)
    white = scaled @ np.linalg.pinv(posterior.basis / reach[:, None]).T
    along = _standardised(white @ rng.normal(size=(posterior.rank, BALANCED_DIRECTIONS)))
    steps = np.tanh(2 * (along - rng.normal(size=BALANCED_DIRECTIONS))) / 2
    # Each of the two kinds weighs about the same in all, however many rows there are.
    return np.hstack([responses * (BALANCED_DIRECTIONS / responses.shape[1]) ** 0.5, steps])


def _standardised(values: Array) -> Array:
    sd = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(
        sd > 1e-12 * np.abs(values).max(axis=0), sd, np.inf
    )


def _error(
    posterior: WeightedDraws,
    auxiliary: Mapping[str, Array],
    family: Family,
    outputs: Predicates,
    chosen: Array,
    weights: Array,
) -> float:
    """Return the worst miss of the predictive mean on the subset of the fit's rows."""
    shares, worst = posterior.weights / posterior.total, 0.0
    positions = np.arange(len(outputs) // outputs.per_row)
    for part in chunks(len(positions), outputs.per_row * len(shares)):
        each = _responses(family, outputs.take_whole(positions[part]), posterior.draws, auxiliary)
        mean = shares @ each
        misses = np.abs(weights @ each[chosen] - mean)
        if not family.classifies:
            misses /= np.sqrt(shares @ (each - mean) ** 2) + 1e-9 * np.abs(mean) + 1e-300
        worst = max(worst, float(misses.max()))
    return worst
