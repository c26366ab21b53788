"""The Monte Carlo error of a depth, and the depth on held-out draws."""

import warnings
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report, own_threads
from pmdepth.core.chains import Chains, MonteCarloError, slowest_predicates
from pmdepth.core.depth import DepthSummary, count_set_aside, trimmed_depths
from pmdepth.diagnostics.estimators import refitted
from pmdepth.fit.hypotheses import Hypothesis
from pmdepth.fit.median import solve
from pmdepth.fit.problem import Problem

#: With fewer draws than this, after weighting, an error bar would itself be mostly noise.
MIN_DRAWS_FOR_MCSE = 20

#: The error of a depth is simulated on about this many of the shallowest predicates.
NEAR_BINDING = 256


def monte_carlo_error(problem: Problem, within_chains: bool = False) -> MonteCarloError | None:
    """Return the simulator of Monte Carlo errors, or None if the draws are too few for one."""
    if round(problem.chains.size, 6) < MIN_DRAWS_FOR_MCSE:
        return None
    return MonteCarloError(problem.posterior, problem.chains, problem.kind, _ess, within_chains)


def near_binding(problem: Problem) -> int:
    """Return the number of each point's shallowest rows that `replicate_errors` needs."""
    return max(NEAR_BINDING // problem.subset.per_row, 32)


def effective_draws(problem: Problem) -> float:
    """Return the least effective sample size of any predicate that could change a depth."""
    noise = monte_carlo_error(problem)
    if noise is None:
        return problem.chains.size
    decisions = problem.predicates == "decision"
    return noise.effective_draws(
        slowest_predicates(problem.posterior, noise.chains, problem.blocks(), decisions)
    )


def replicate_errors(
    problem: Problem, noise: MonteCarloError, models: Collection[Hypothesis], summary: DepthSummary
) -> Array:
    """Simulate the Monte Carlo error of each model's depth, and last that of the vote's.

    The result is (models + 1, replicates). All share the replicates, so two can be subtracted.
    """
    design, most = problem.data.design, near_binding(problem)
    aside, positions = count_set_aside(problem.delta, len(design)), summary.shallowest
    if aside > most // 2:
        # With many rows set aside the depth is a quantile, so a random sample of rows is used.
        sample = np.random.default_rng(0).choice(len(design), min(4 * most, len(design)), False)
        aside, positions = count_set_aside(problem.delta, len(sample)), [sample] * len(positions)
    return np.array(
        [
            noise.replicate_errors(
                problem.rows.predictions(own, design.take(np.sort(which))), aside
            )
            for own, which in zip([*([x] for x in models), []], positions, strict=True)
        ]
    )


@own_threads()
def heldout_depths(problem: Problem, models: dict[str, Hypothesis], report: Report) -> Array | None:
    """Return each model's depth on one half of every chain, when it is fitted to the other half.

    Both ways round are averaged. After sequential Monte Carlo, the halves are sets of independent
    runs. Models that do not come from the draws are not refitted. Too few draws give None.
    """
    halves = _halves(problem)
    if halves is None:
        return None
    aside, depths = count_set_aside(problem.delta, len(problem.data.design)), []
    # The user has been warned about all the draws. Warnings about half would mislead.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        found = [half.solve(report) for half in halves]
        fits = [solve(half, found=own) for half, own in zip(halves, found, strict=True)]
    for fitted, fit, scored, other in zip(halves, fits, halves[::-1], found[::-1], strict=True):
        again = models | {x: problem.scorer_at(y) for x, y in refitted(fitted, fit, models).items()}
        blocks = scored.predictions(again.values(), report)  # In the blocks of its own search.
        depths.append(trimmed_depths(scored.posterior, blocks, problem.kind, aside, other.reached))
    return np.mean(depths, axis=0)


def _halves(problem: Problem) -> tuple[Problem, Problem] | None:
    """Split the draws into two nearly independent halves, if each would be large enough."""
    model_data = problem.data
    chains, length = model_data.draws.shape[:2]
    # In sequential Monte Carlo the draws of one run share ancestors, so whole runs are split off.
    staged = model_data.importance is not None and model_data.importance.gradients is not None
    if length > 1 and not staged:
        parts = np.s_[:, : length // 2], np.s_[:, length // 2 :]
    else:
        parts = np.s_[: chains // 2, :], np.s_[chains // 2 :, :]
    halves = []
    for part in parts:
        draws = model_data.draws[part]
        weights = None if model_data.weights is None else model_data.weights[part]
        density = None if model_data.log_density is None else model_data.log_density[part]
        if not draws.size or (weights is not None and not weights.any()):
            return None
        if round(Chains.of(draws, weights).size, 6) < MIN_DRAWS_FOR_MCSE // 2:
            return None
        # The MAP is not found again for a half, so it needs no model.
        half = replace(model_data, draws=draws, weights=weights, log_density=density, model=None)
        halves.append(replace(problem, data=half, progressbar=False))
    return halves[0], halves[1]


def _ess(series: Array) -> Array:
    from arviz_stats.base import array_stats

    return np.asarray(array_stats.ess(series, method="mean"))
