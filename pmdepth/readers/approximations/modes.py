"""Look for the posterior's modes, from the given draws and from dispersed starts.

An ascent from each start ends at a peak. Where there are several, a Gaussian is fitted at each, and
its evidence lower bound stands for the logarithm of that mode's mass. Height alone would mislead:
the neck of a funnel is higher than any other point, and holds next to no mass.
"""

import math
from typing import NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.readers.approximations.ascent import ascend
from pmdepth.readers.approximations.gaussian import GaussianApproximation
from pmdepth.readers.approximations.moves import LogPosterior, Particles
from pmdepth.readers.approximations.refit import ReweightingError, refit

#: The most gradients of one ascent, and the most peaks at which a Gaussian is fitted.
MOST_ASCENT_STEPS, MOST_PEAKS = 100, 16

#: Two points are in different modes if the log density on the line between them falls this far
#: below both. It never does under a log-concave posterior.
DIP = 0.1

#: Where on that line the density is looked at. A narrow mode has its valley close beside it.
FRACTIONS = (1 - np.cos(np.linspace(0, np.pi, 17))) / 2

#: Ascents that end within this many standard deviations of each other have found the same peak.
SAME_PEAK = 0.2

#: A mode whose log mass is this far below the largest changes no vote by more than 0.007.
NEGLIGIBLE_MODE = 5.0

#: Estimates of two equal log masses, as of mirror images, can differ by this much.
EQUAL = 0.3


class Mode(NamedTuple):
    """A Gaussian at one mode, a lower bound on its log mass, and whether given draws are in it."""

    gaussian: GaussianApproximation
    log_mass: float
    held: bool


def find_modes(
    posterior: LogPosterior, draws: Array, of_prior: Array, count: int, rng: np.random.Generator
) -> list[Mode]:
    """Return the modes that have any mass to speak of, the heaviest first.

    About ``count`` ascents start from the (draws, size) given draws, from points dispersed around
    them, and from the draws ``of_prior``. If the given draws miss a mode of more mass than they
    hold, others may be missed too, and `ReweightingError` is raised.
    """
    with np.errstate(all="ignore"):
        fitted = refit(posterior, GaussianApproximation.of_draws(draws), rng)
        metric, modes = fitted.gaussian, [Mode(fitted.gaussian, fitted.nearness, True)]
        inner = _spread_out(draws, count // 4, rng)
        inner = inner[Particles.at(inner, posterior).log_p > -np.inf]
        outer = np.vstack([_dispersed(draws, metric, count * 3 // 4, rng), of_prior])
        ends = ascend(posterior, metric, np.vstack([inner, outer]), MOST_ASCENT_STEPS)
        order = np.argsort(-ends.log_p)
        peaks = _distinct(posterior, metric, ends.points[order], order < len(inner))
        if len(peaks) <= 1:
            return modes
        for at, held in sorted(peaks.items(), key=lambda peak: not peak[1])[:MOST_PEAKS]:
            fitted = refit(posterior, _at_peak(posterior, metric, ends.points[order[at]], rng), rng)
            modes.append(Mode(fitted.gaussian, fitted.nearness, held))
        modes.sort(key=lambda mode: -mode.log_mass)
        means = np.array([mode.gaussian.mean for mode in modes])
        kept = _distinct(posterior, metric, means, np.array([mode.held for mode in modes]))
    modes = [modes[at]._replace(held=held) for at, held in kept.items()]
    excess = modes[0].log_mass - np.logaddexp.reduce([x.log_mass for x in modes if x.held])
    if excess > EQUAL:
        times = f"about {math.exp(excess):,.1f}" if excess < math.log(1000) else "over 1,000"
        raise ReweightingError(
            f"the posterior has a mode that the draws miss, with {times} times the mass of what "
            "they cover"
        )
    return [mode for mode in modes if mode.log_mass >= modes[0].log_mass - NEGLIGIBLE_MODE]


def _spread_out(draws: Array, count: int, rng: np.random.Generator) -> Array:
    """Choose draws: half at random, and each other as far as can be from those before it.

    Distance is the largest gap in any one coordinate, so that a few draws which stand apart in one
    coordinate of many are chosen.
    """
    draws = draws[rng.permutation(len(draws))[:4000]]
    standard = (draws / np.maximum(draws.std(axis=0), 1e-12)).astype(np.float32)
    chosen, gaps = [0], np.full(len(draws), np.inf)
    for _ in range(count // 2):
        gaps = np.minimum(gaps, np.abs(standard - standard[chosen[-1]]).max(axis=1))
        chosen.append(int(gaps.argmax()))
    return draws[np.union1d(chosen, np.arange(min(count // 2, len(draws))))]


def _dispersed(
    draws: Array, metric: GaussianApproximation, count: int, rng: np.random.Generator
) -> Array:
    """Return points 3 to 300 standard deviations from the draws, and points around zero.

    They come in opposite pairs. Each pair leaves a random share of the coordinates as they are.
    """
    shape = count // 4, draws.shape[1]
    centres = draws[rng.integers(len(draws), size=shape[0])]
    far = (metric.colour(rng.normal(size=shape)) - metric.mean).T * np.geomspace(3, 300, shape[0])
    plain = rng.normal(size=shape).T * np.geomspace(1, 10, shape[0])
    chances = rng.random(shape)
    moved = chances <= np.maximum(rng.random(shape[0]), chances.min(axis=1))[:, None]
    others = centres + far.T, centres - far.T, plain.T, -plain.T
    return np.vstack([np.where(moved, x, centres) for x in others])


def _distinct(
    posterior: LogPosterior, metric: GaussianApproximation, points: Array, held: Array
) -> dict[int, bool]:
    """Group points by mode. Map the first of each group to whether any in it is ``held``."""
    groups: dict[int, bool] = {}
    left = np.arange(len(points))
    while len(left):
        first = points[left[0]]
        gaps = np.linalg.norm(metric.whiten(points[left]) - metric.whiten(first[None]), axis=1)
        apart = gaps > SAME_PEAK
        # Further peaks are not examined, and telling them apart would cost their number squared.
        if apart.any() and len(groups) < MOST_PEAKS:
            lines = first + FRACTIONS[:, None, None] * (points[left[apart]] - first)
            heights = Particles.at(np.concatenate(lines), posterior).log_p.reshape(len(lines), -1)
            apart[apart] = heights.min(axis=0) < heights[[0, -1]].min(axis=0) - DIP
        groups[int(left[0])] = bool(held[left[~apart]].any())
        left = left[apart]
    return groups


def _at_peak(
    posterior: LogPosterior, metric: GaussianApproximation, peak: Array, rng: np.random.Generator
) -> GaussianApproximation:
    """Centre the metric on a peak, and scale it until its draws have the height of a Gaussian's.

    The log density at a Gaussian's draws is lower than at its peak by half the dimension.
    """
    factors = np.geomspace(1e-4, 1e3, 15)
    offsets = metric.colour(rng.normal(size=(7, len(peak)))) - metric.mean
    points = np.vstack([peak, *(peak + factor * offsets for factor in factors)])
    heights = Particles.at(points, posterior).log_p
    falls = heights[0] - np.median(heights[1:].reshape(len(factors), -1), axis=1)
    within = np.logical_and.accumulate(falls < len(peak))
    return GaussianApproximation(peak, metric.scale * factors[max(within.sum() - 1, 0)])
