"""Sample a posterior of several modes one mode at a time, and give each its mass.

Particles do not cross a deep valley, so moving them cannot correct the shares of the modes. The
density is therefore split into parts that sum to it. The part of a mode is the posterior times the
chance that a point came from that mode's Gaussian. Each part is sampled on its own, and its mass is
estimated by bridge sampling (Meng and Wong, 1996).
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, log_softmax, softmax

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report, silent
from pmdepth.readers.approximations.gaussian import GaussianApproximation
from pmdepth.readers.approximations.modes import Mode
from pmdepth.readers.approximations.moves import LogPosterior, Particles
from pmdepth.readers.approximations.refit import ReweightingError
from pmdepth.readers.approximations.stages import RUNS, Budget, Staged, in_stages

#: With more modes than this, the search is unlikely to have found them all. The runs then start in
#: different ones, and agree only if the particles do cross between them.
MOST_STRATA = 8

#: The largest standard error of a mode's share. It is that of a vote of 1,000 independent draws.
SHARE_ERROR = 0.016


def sample_modes(
    posterior: LogPosterior,
    modes: Sequence[Mode],
    budget: Budget,
    rng: np.random.Generator,
    report: Report = silent,
) -> tuple[Staged, Array]:
    """Return draws of the posterior, and the shares of the parts that were sampled separately."""
    if not 1 < len(modes) <= MOST_STRATA:
        starts = [modes[at].gaussian for at in np.linspace(0, len(modes) - 1, RUNS, dtype=int)]
        return in_stages(posterior, starts, budget, rng, report), np.ones(1)
    parts, log_masses = [], []
    for at, mode in enumerate(modes):
        part = partial(_part, posterior, modes, at)
        parts.append(in_stages(part, [mode.gaussian], budget, rng, report))
        with np.errstate(all="ignore"):
            log_masses.append(_log_masses(budget.charging(part), parts[-1].states, rng))
    shares = softmax(log_masses, axis=0)
    if not (error := shares.std(axis=1, ddof=1).max() / RUNS**0.5) <= SHARE_ERROR:
        raise ReweightingError(
            f"the posterior has {len(modes)} modes, and the runs do not agree on their shares "
            f"(standard error {error:.3f}, at most {SHARE_ERROR} wanted)"
        )
    return _mixed(parts, shares, rng), shares.mean(axis=1)


def _part(
    posterior: LogPosterior, modes: Sequence[Mode], which: int, points: Array
) -> tuple[Array, Array]:
    """Return the log density of one mode's part of the posterior, and its gradients."""
    log_p, gradients = posterior(points)
    heights, slopes = [], []
    for gaussian, log_mass, _ in modes:
        normals = gaussian.whiten(points)
        heights.append(log_mass + gaussian.log_density(normals))
        slopes.append(gaussian.gradients(normals))
    log_chances = log_softmax(heights, axis=0)
    average = np.einsum("mp,mpc->pc", np.exp(log_chances), slopes)
    return log_p + log_chances[which], gradients + slopes[which] - average


def _log_masses(density: LogPosterior, states: Particles, rng: np.random.Generator) -> list[float]:
    """Estimate the log of a density's integral from each run's draws of it.

    The bridge is to a Gaussian that is fitted to the other runs, since its own would bias it.
    """
    found = []
    for run in range(RUNS):
        own, others = states.take(run), np.concatenate(np.delete(states.points, run, axis=0))
        gaussian = GaussianApproximation.of_draws(others)
        drawn = Particles.at(gaussian.colour(rng.normal(size=own.points.shape)), density)
        ratios = own.log_ratios(gaussian), drawn.log_ratios(gaussian)
        finite = np.concatenate([x[np.isfinite(x)] for x in ratios])
        found.append(brentq(_imbalance, finite.min() - 50, finite.max() + 50, ratios, maxiter=999))
    return found


def _imbalance(log_mass: float, at_own: Array, at_gaussians: Array) -> float:
    """Return what is zero at the optimal bridge's estimate, given log p - log q at each's draws."""
    return float(expit(log_mass - at_own).sum() - expit(at_gaussians - log_mass).sum())


def _mixed(parts: Sequence[Staged], shares: Array, rng: np.random.Generator) -> Staged:
    """Fill each run from the parts, in a random order and in its own (part, run) shares."""
    count = parts[0].diverged.shape[1]
    levels = (np.arange(count) + 0.5) / count
    chosen = [rng.permutation(np.searchsorted(np.cumsum(x), levels)) for x in shares.T]
    places = np.array(chosen), np.arange(RUNS)[:, None], np.arange(count)
    states, diverged, stages, r_hats, sizes = zip(*parts, strict=True)
    fields = (np.array(field)[places] for field in zip(*states, strict=True))
    return Staged(
        Particles(*fields), np.array(diverged)[places], max(stages), max(r_hats), min(sizes)
    )
