"""Sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006), from a Gaussian q to a posterior p.

Each of several independent runs starts from a Gaussian of its own, refits it to the posterior's
gradients, and then raises the power t of q^(1 - t) p^t from 0 to 1. A stage weights the particles,
resamples them and moves them. At t = 1 the particles go on moving, and their states are kept once
the runs agree.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report, silent
from pmdepth.readers.approximations.gaussian import GaussianApproximation
from pmdepth.readers.approximations.moves import LogPosterior, Mover, Particles
from pmdepth.readers.approximations.refit import (
    KEPT_SHARE,
    PARTICLES,
    ReweightingError,
    effective_share,
    refit,
)

#: The independent runs, and the states that are kept of each particle.
RUNS, STATES = 4, 8

#: The most gradients that one reweighting may take.
MOST_GRADIENTS = 2_000_000

#: The moves after each resampling.
MOVES = 2

#: Particles are slow to fill a long tail, which would bias their first states. So they make further
#: moves after the last stage, unless as many moves are accepted as on a nearly Gaussian posterior.
SETTLING_MOVES, NEARLY_GAUSSIAN = 12, 0.9

#: The runs agree if no R-hat is above this (Vehtari et al., 2021).
HIGHEST_R_HAT = 1.01

#: This many effective draws leave a vote uncertain by 0.016. They are twice as many as the
#: particles, so they also show that a particle's states depend little on where it started.
FEWEST_EFFECTIVE_STATES = 2 * RUNS * PARTICLES

#: R-hat and the effective sample size are noisy. A shortfall by this factor is beyond that noise.
CLEAR_SHORTFALL = 5

#: Up to this share of diverged states may be stray ones, and the most attempts to be rid of them.
FEW_DIVERGENCES, MOST_RETRIES = 0.01, 4


class Staged(NamedTuple):
    """Draws of the posterior, and how they were reached."""

    #: With fields of shape (run, draw, ...). A particle's states are consecutive, and so are
    #: particles that share an ancestor, so their dependence shows as autocorrelation.
    states: Particles
    #: Of shape (run, draw): whether the move that led to each state diverged.
    diverged: Array
    #: The most stages that a run took.
    stages: int
    #: The worst R-hat and bulk ESS, over the coordinates and the log density.
    r_hat: float
    ess: float


@dataclass(eq=False)
class Budget:
    """A count of gradients, which stops the work at `MOST_GRADIENTS`."""

    spent: int = 0
    shortfall: str = "the particles had not reached the posterior"
    #: The share of the states that diverged, when the runs last failed to agree.
    diverged: float = 0.0

    def charging(self, posterior: LogPosterior) -> LogPosterior:
        """Return the same log posterior, with each point counted."""

        def counted(points: Array) -> tuple[Array, Array]:
            self.require(len(points))
            self.spent += len(points)
            return posterior(points)

        return counted

    def require(self, gradients: float) -> None:
        if self.spent + gradients > MOST_GRADIENTS:
            raise ReweightingError(
                f"after {self.spent:,} gradients {self.shortfall}, and going on would exceed the "
                f"budget of {MOST_GRADIENTS:,}"
            )


def in_stages(
    posterior: LogPosterior,
    starts: Sequence[GaussianApproximation],
    budget: Budget,
    rng: np.random.Generator,
    report: Report = silent,
) -> Staged:
    """Return draws of the posterior on which independent runs agree, or raise `ReweightingError`.

    The runs take the ``starts`` in turn, each with its centre moved to one of its own draws.
    """
    posterior, movers, runs, stages = budget.charging(posterior), [], [], 0
    # A step that diverges overflows, and is then rejected.
    with np.errstate(all="ignore"):
        for at, seed in enumerate(rng.integers(2**63, size=RUNS)):
            own, start = np.random.default_rng(seed), starts[at % len(starts)]
            drawn = start.colour(own.normal(size=(PARTICLES // 10, len(start.mean))))
            possible = drawn[Particles.at(drawn, posterior).log_p > -np.inf]
            centre = possible[0] if len(possible) else start.mean
            fitted = refit(posterior, GaussianApproximation(centre, start.scale), own)
            movers.append(Mover(posterior, own, fitted.gaussian, fitted.gaussian))
            particles, count = _temper(movers[-1], fitted.particles)
            runs.append(particles)
            stages = max(stages, count)
            report(at + 1, RUNS)

        def attempt(spacing: int) -> _Attempt:
            before, kept, diverged = budget.spent, [], []
            for at, mover in enumerate(movers):
                runs[at], states, flags = _keep_states(mover, runs[at], spacing)
                kept.append(states)
                diverged.append(flags)
                report(at + 1, RUNS)
            states = Particles(*map(np.array, zip(*kept, strict=True)))
            staged = Staged(states, np.array(diverged), stages, *_agreement(states))
            return _Attempt(staged, spacing, budget.spent - before)

        return _with_fewer_divergences(_until_agreed(attempt, budget), attempt, movers, budget)


class _Attempt(NamedTuple):
    """States that were kept after every ``spacing`` moves, and their cost in gradients."""

    staged: Staged
    spacing: int
    cost: int

    @property
    def shortfall(self) -> float:
        """The factor by which the runs fall short of agreeing. It is at most 1 if they do."""
        apart = (self.staged.r_hat**2 - 1) / (HIGHEST_R_HAT**2 - 1)
        return float(np.maximum(apart, FEWEST_EFFECTIVE_STATES / self.staged.ess))


def _until_agreed(attempt: Callable[[int], _Attempt], budget: Budget) -> _Attempt:
    """Double the moves until the runs agree, or cannot be expected to within the budget."""
    last, needs = attempt(1), []
    while not last.shortfall <= 1:
        budget.shortfall = (
            f"its {RUNS} independent runs did not agree closely enough (R-hat "
            f"{last.staged.r_hat:.3f}, at most {HIGHEST_R_HAT} wanted; effective sample size "
            f"{last.staged.ess:,.0f}, at least {FEWEST_EFFECTIVE_STATES:,} wanted)"
        )
        budget.diverged = float(last.staged.diverged.mean())
        needs.append(last.shortfall)
        budget.require(last.cost * _further_cost(needs))
        last = attempt(2 * last.spacing)
    return last


def _with_fewer_divergences(
    last: _Attempt, attempt: Callable[[int], _Attempt], movers: list[Mover], budget: Budget
) -> Staged:
    """Draw the states again with smaller steps, as one would raise NUTS's ``target_accept``.

    That cures divergences in a steep tail. In a funnel's neck it only lets the particles go a
    little further in, so many divergences that fall only in proportion are reported as they were.
    """
    best = last.staged
    for _ in range(MOST_RETRIES):
        if not best.diverged.any() or 3 * last.cost > (MOST_GRADIENTS - budget.spent) / 2:
            break
        agreed = last.shortfall <= 1
        for mover in movers if agreed else ():
            mover.halve_steps()
        last = attempt(last.spacing if agreed else 2 * last.spacing)
        before, now = best.diverged.mean(), last.staged.diverged.mean()
        if before > FEW_DIVERGENCES and now > before / 4:
            break
        if last.shortfall <= 1:
            best = last.staged
    return best


def _further_cost(needs: list[float]) -> float:
    """Return the least that agreement can be expected to cost, in multiples of the last attempt.

    ``needs`` holds the factor by which each attempt fell short. Each made twice the moves of
    the one before, which halves that factor if the particles mix, and not if they are stuck.
    The rate is taken from the last three. Nothing is made of the first attempt, whose moves may be
    badly tuned, or of a shortfall that is within noise.
    """
    if len(needs) < 2 or not needs[-1] >= CLEAR_SHORTFALL:
        return 2.2  # Tuning can lengthen the moves a little.
    gain = min(max(math.sqrt(needs[-3] / needs[-1]), 1.1), 2) if len(needs) > 2 else 2
    return 2 * 2 ** min(math.log(needs[-1], gain), 64) - 2


def _temper(mover: Mover, particles: Particles) -> tuple[Particles, int]:
    """Take draws of q to the posterior. Return them, and the number of stages."""
    power, stages = 0.0, 0
    while power < 1:
        log_ratios = particles.log_ratios(mover.start)
        possible, rise = log_ratios[log_ratios > -np.inf], 1 - power
        while effective_share(rise * possible) < KEPT_SHARE:
            rise *= 0.9
        power, stages = 1.0 if rise == 1 - power else power + rise, stages + 1
        # Systematic resampling keeps the particles in order, so copies stay side by side.
        levels = (np.arange(PARTICLES) + mover.rng.random()) / PARTICLES
        shares = np.cumsum(softmax(rise * log_ratios))
        particles = particles.take(np.searchsorted(shares, levels * shares[-1], side="right"))
        particles, accepted = _mix(mover, particles, power, MOVES)
    if accepted < NEARLY_GAUSSIAN:
        particles, _ = _mix(mover, particles, 1, SETTLING_MOVES)
    return particles, stages


def _mix(mover: Mover, particles: Particles, power: float, moves: int) -> tuple[Particles, float]:
    """Move the particles and tune the moves. Return them, and the least share that moved."""
    least = 1.0
    for _ in range(moves):
        mover.precondition(particles, power)
        particles, accepted, _ = mover.move(particles, power)
        mover.tune(accepted)
        least = min(least, accepted)
    return particles, least


def _keep_states(
    mover: Mover, particles: Particles, spacing: int
) -> tuple[Particles, Particles, Array]:
    """Move the particles on, and keep a state of each after every ``spacing`` moves.

    Return the particles as they end, all the states, and whether a move diverged on the way to each
    state. The moves are tuned only afterwards, for a further attempt, so that they leave the
    posterior exactly as it is.
    """
    kept, accepted, diverged = [], [], np.zeros((PARTICLES, STATES), bool)
    for state in range(STATES):
        for _ in range(spacing):
            particles, share, flags = mover.move(particles, 1)
            accepted.append(share)
            diverged[:, state] |= flags
        kept.append(particles)
    by_particle = np.arange(STATES * PARTICLES).reshape(STATES, PARTICLES).T.ravel()
    states = Particles(*map(np.concatenate, zip(*kept, strict=True))).take(by_particle)
    mover.precondition(states, 1)
    mover.tune(float(np.mean(accepted)))
    return particles, states, diverged.ravel()


def _agreement(states: Particles) -> tuple[float, float]:
    """Return the highest R-hat and the lowest bulk ESS of the coordinates and the log density."""
    from arviz_stats.base import array_stats

    series = np.moveaxis(np.dstack([states.points, states.log_p]), -1, 0)
    return float(np.max(array_stats.rhat(series))), float(np.min(array_stats.ess(series)))
