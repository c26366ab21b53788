"""Reweight in stages, from a Gaussian q to the posterior p.

This is sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006). Each of several independent runs
refits q to the posterior's gradients, and then raises the power t of q^(1 - t) p^t from 0 to 1. A
stage weights the particles, resamples them and moves them. At t = 1 the particles go on moving, and
their states are kept once the runs agree.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report, silent
from pmdepth.readers.approximations.gaussian import GaussianApproximation

#: Takes (points, size). Returns the posterior's log density at each, and its gradients.
LogPosterior: TypeAlias = Callable[[Array], tuple[Array, Array]]

#: Hamiltonian dynamics under a standard normal rotate position and momentum. After this angle the
#: position is independent of where it started.
QUARTER_TURN = math.pi / 2

#: The share of moves that the step size is tuned to have accepted.
ACCEPTANCE = 0.8

#: The most steps in one move. More would spend the budget on a step size that is still wrong.
MOST_STEPS = 64


class Particles(NamedTuple):
    """Points of shape (particles, size), with the posterior's log density and its gradients."""

    points: Array
    log_p: Array
    gradients: Array

    @classmethod
    def at(cls, points: Array, posterior: LogPosterior) -> Particles:
        """Evaluate the posterior. Where that overflows, the density is taken to be zero."""
        log_p, gradients = posterior(points)
        finite = np.isfinite(log_p) & np.isfinite(gradients).all(axis=1)
        gradients = np.where(finite[:, None], gradients, 0)
        return cls(points, np.where(finite, log_p, -np.inf), gradients)

    def take(self, which: Array) -> Particles:
        return Particles(*(field[which] for field in self))

    def log_ratios(self, start: GaussianApproximation) -> Array:
        """Return log p - log q."""
        return self.log_p - start.log_density(start.whiten(self.points))

    def tempered(self, start: GaussianApproximation, power: float) -> tuple[Array, Array]:
        """Return the log of q^(1 - power) p^power, and its gradients."""
        if power == 1:
            return self.log_p, self.gradients
        normals = start.whiten(self.points)
        return (
            power * self.log_p + (1 - power) * start.log_density(normals),
            power * self.gradients + (1 - power) * start.gradients(normals),
        )


@dataclass(eq=False)
class Mover:
    """Hamiltonian Monte Carlo on all the particles at once, preconditioned by a Gaussian.

    The motion under that Gaussian is a rotation, which is followed exactly, and only the rest of
    the gradient is integrated in steps (Shahbaba, Lan, Johnson and Neal, 2014). So a posterior that
    is nearly Gaussian takes one gradient a move.
    """

    posterior: LogPosterior
    rng: np.random.Generator
    #: The Gaussian q.
    start: GaussianApproximation
    #: The Gaussian that preconditions the moves.
    metric: GaussianApproximation
    #: The angles by which one step and a whole move rotate.
    step: float = QUARTER_TURN
    duration: float = QUARTER_TURN

    def precondition(self, particles: Particles, power: float) -> None:
        """Fit the metric to the particles, and make a move long enough to cross them."""
        gradients = particles.tempered(self.start, power)[1]
        self.metric = self.metric.matched(particles.points, gradients)
        normals = self.metric.whiten(particles.points)
        # The divisor is about the largest singular value that standard normals would have.
        widest = np.linalg.norm(normals - normals.mean(axis=0), 2) / np.sqrt(normals.shape).sum()
        self.duration = QUARTER_TURN * max(float(widest), 1)

    def tune(self, accepted: float) -> None:
        """Change the step size towards the wanted share of accepted moves."""
        self.step = min(self.step * math.exp(1.5 * (accepted - ACCEPTANCE)), QUARTER_TURN)

    def move(self, particles: Particles, power: float) -> tuple[Particles, float]:
        """Make one Metropolis-corrected move. Return the particles, and the share that moved."""

        def density_and_force(particles: Particles, position: Array) -> tuple[Array, Array]:
            # The force is the part of the whitened gradient that the rotation leaves out.
            log_density, gradients = particles.tempered(self.start, power)
            return log_density, self.metric.whiten_gradients(gradients) + position

        steps = min(max(round(self.duration / self.step), 1), MOST_STEPS)
        # Steps of unequal sizes avoid periodic paths, and the short ones enter narrow regions.
        angle = min(self.step, self.duration / steps)
        angles = angle * self.rng.uniform(0.5, 1.3, (len(particles.points), 1))
        cos, sin = np.cos(angles), np.sin(angles)
        position = self.metric.whiten(particles.points)
        momentum = self.rng.normal(size=position.shape)
        log_density, force = density_and_force(particles, position)
        before, proposed = log_density - np.square(momentum).sum(axis=1) / 2, particles
        for _ in range(steps):
            momentum = momentum + angles / 2 * force
            position, momentum = cos * position + sin * momentum, cos * momentum - sin * position
            proposed = Particles.at(self.metric.colour(position), self.posterior)
            log_density, force = density_and_force(proposed, position)
            momentum = momentum + angles / 2 * force
        after = log_density - np.square(momentum).sum(axis=1) / 2
        accepted = -self.rng.exponential(size=len(before)) < after - before
        both = Particles(*map(np.concatenate, zip(particles, proposed, strict=True)))
        return both.take(np.arange(len(before)) + len(before) * accepted), float(accepted.mean())


#: The independent runs, the particles of each, and the states that are kept of each particle.
RUNS, PARTICLES, STATES = 4, 125, 8

#: The most gradients that all the runs together may take.
MOST_GRADIENTS = 2_000_000

#: Each stage raises the power t as far as it can while the effective sample size of the weights
#: stays at least this share of the particles.
KEPT_SHARE = 0.5

#: The moves after each resampling.
MOVES = 2

#: Particles are slow to fill a long tail, which would bias their first states. So they make further
#: moves after the last stage, unless as many moves are accepted as on a nearly Gaussian posterior.
SETTLING_MOVES, NEARLY_GAUSSIAN = 12, 0.9

#: The most times that q is refitted, and the shares of a full refit that are tried in turn.
MOST_REFITS, REFIT_POWERS = 30, (1, 1 / 4, 1 / 16, 1 / 256)

#: If the log density varies among the draws of q by more than this, as when a count model's rates
#: are far too high, its gradients say little about the posterior's shape. The refits then start
#: from a mode, with q's spread times the best of these factors.
DISTANT, NARROWINGS = 10_000, (1, 0.1, 0.01)

#: The runs agree if no R-hat is above this (Vehtari et al., 2021).
HIGHEST_R_HAT = 1.01

#: This many effective draws leave a vote uncertain by 0.016. They are twice as many as the
#: particles, so they also show that a particle's states depend little on where it started.
FEWEST_EFFECTIVE_STATES = 2 * RUNS * PARTICLES


class StagesError(ValueError):
    """The stages did not reach the posterior, for the reason given."""


class Staged(NamedTuple):
    """Draws of the posterior, and how they were reached."""

    #: Of shape (run, draw, size). A particle's states are consecutive, and so are particles that
    #: share an ancestor, so their dependence shows as autocorrelation, as in a Markov chain.
    points: Array
    #: The most stages that a run took.
    stages: int
    #: The number of points at which the gradient was evaluated.
    gradients: int
    #: The worst R-hat and bulk ESS, over the coordinates and the log density.
    r_hat: float
    ess: float


@dataclass(eq=False)
class _Budgeted:
    """The log posterior, with a count of its gradients that stops at the budget."""

    posterior: LogPosterior
    spent: int = 0
    shortfall: str = "the stages had not reached the posterior"

    def __call__(self, points: Array) -> tuple[Array, Array]:
        self.require(len(points))
        self.spent += len(points)
        return self.posterior(points)

    def require(self, gradients: int) -> None:
        if self.spent + gradients > MOST_GRADIENTS:
            raise StagesError(
                f"after {self.spent:,} gradients {self.shortfall}, and going on would exceed the "
                f"budget of {MOST_GRADIENTS:,}"
            )


class _Start(NamedTuple):
    """A Gaussian q that a run might start from, draws of it, and log p - log q at each."""

    gaussian: GaussianApproximation
    particles: Particles
    log_ratios: Array

    @property
    def possible(self) -> Particles:
        """The draws at which the posterior density is positive. Too few raise `StagesError`."""
        kept = np.flatnonzero(self.log_ratios > -np.inf)
        if len(kept) < PARTICLES / 10:
            raise StagesError("the posterior's density is zero at nearly all of the draws")
        return self.particles.take(kept)

    @property
    def nearness(self) -> float:
        """The evidence lower bound, with the lowest tenth of the log ratios winsorised.

        Otherwise one draw of no density would make every Gaussian equally bad.
        """
        floor = np.quantile(self.log_ratios, 0.1, method="lower")
        return float(np.maximum(self.log_ratios, floor).mean())


def in_stages(
    posterior: LogPosterior,
    start: GaussianApproximation,
    rng: np.random.Generator,
    report: Report = silent,
) -> Staged:
    """Return draws of the posterior on which independent runs agree, or raise `StagesError`."""
    budgeted, movers, runs, stages = _Budgeted(posterior), [], [], 0
    # A step that diverges overflows, and is then rejected.
    with np.errstate(all="ignore"):
        for done, seed in enumerate(rng.integers(2**63, size=RUNS), 1):
            own = np.random.default_rng(seed)
            gaussian, particles = _refit(budgeted, start, own)
            movers.append(Mover(budgeted, own, gaussian, gaussian))
            particles, count = _temper(movers[-1], particles)
            runs.append(particles)
            stages = max(stages, count)
            report(done, RUNS)
        spacing = 1
        while True:
            before, states = budgeted.spent, []
            for at, mover in enumerate(movers):
                runs[at], kept = _keep_states(mover, runs[at], spacing)
                states.append(kept)
                report(at + 1, RUNS)
            r_hat, ess = _agreement(states)
            if r_hat <= HIGHEST_R_HAT and ess >= FEWEST_EFFECTIVE_STATES:
                points = np.array([x.points for x in states])
                return Staged(points, stages, budgeted.spent, r_hat, ess)
            budgeted.shortfall = (
                f"its {RUNS} independent runs did not agree closely enough (R-hat {r_hat:.3f}, at "
                f"most {HIGHEST_R_HAT} wanted; effective sample size {ess:,.0f}, at least "
                f"{FEWEST_EFFECTIVE_STATES:,} wanted)"
            )
            budgeted.require(2 * (budgeted.spent - before))
            spacing *= 2


def _refit(
    posterior: LogPosterior, gaussian: GaussianApproximation, rng: np.random.Generator
) -> tuple[GaussianApproximation, Particles]:
    """Refit a Gaussian to the gradients at its own draws, for as long as that brings it nearer.

    This saves most of the stages where the posterior is nearly Gaussian, as it is with many rows.
    Return the best Gaussian, and draws of it.
    """
    # The same normals serve every Gaussian, so that two of them differ by little noise.
    normals = rng.normal(size=(PARTICLES, len(gaussian.mean)))

    def drawn(trial: GaussianApproximation) -> _Start:
        particles = Particles.at(trial.colour(normals), posterior)
        return _Start(trial, particles, particles.log_ratios(trial))

    best = drawn(gaussian)
    if np.ptp(best.possible.log_p) > DISTANT:
        mode = _mode(posterior, gaussian, best.possible.points[0])
        trials = [drawn(GaussianApproximation(mode, gaussian.scale * x)) for x in NARROWINGS]
        best = max([best, *trials], key=lambda start: start.nearness)
    for _ in range(MOST_REFITS):
        possible = best.possible
        if _effective_share(best.log_ratios) >= KEPT_SHARE:
            break
        for power in REFIT_POWERS:
            gradients = possible.tempered(best.gaussian, power)[1]
            trial = drawn(best.gaussian.matched(possible.points, gradients))
            if trial.nearness > best.nearness:
                best = trial
                break
        else:
            break
    return best.gaussian, best.particles


def _mode(posterior: LogPosterior, gaussian: GaussianApproximation, point: Array) -> Array:
    """Maximise the posterior from a point, in steps that are scaled by a Gaussian."""

    def loss(normals: Array) -> tuple[float, Array]:
        found = Particles.at(gaussian.colour(normals[None]), posterior)
        return -found.log_p[0], -gaussian.whiten_gradients(found.gradients)[0]

    first, options = gaussian.whiten(point[None])[0], {"maxfun": 2 * PARTICLES}
    return gaussian.colour(minimize(loss, first, jac=True, method="L-BFGS-B", options=options).x)


def _temper(mover: Mover, particles: Particles) -> tuple[Particles, int]:
    """Take draws of q to the posterior. Return them, and the number of stages."""
    power, stages = 0.0, 0
    while power < 1:
        log_ratios = particles.log_ratios(mover.start)
        possible, rise = log_ratios[log_ratios > -np.inf], 1 - power
        while _effective_share(rise * possible) < KEPT_SHARE:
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
        particles, accepted = mover.move(particles, power)
        mover.tune(accepted)
        least = min(least, accepted)
    return particles, least


def _effective_share(log_weights: Array) -> float:
    """Return Kish's effective sample size as a share of the number of weights."""
    return float(1 / np.square(softmax(log_weights)).sum() / len(log_weights))


def _keep_states(mover: Mover, particles: Particles, spacing: int) -> tuple[Particles, Particles]:
    """Move the particles on, and keep a state of each after every ``spacing`` moves.

    Return the particles as they end, and all the states. The moves are tuned only afterwards, for
    a further attempt, so that they leave the posterior exactly as it is.
    """
    kept, accepted = [], []
    for _ in range(STATES):
        for _ in range(spacing):
            particles, share = mover.move(particles, 1)
            accepted.append(share)
        kept.append(particles)
    by_particle = np.arange(STATES * PARTICLES).reshape(STATES, PARTICLES).T.ravel()
    states = Particles(*map(np.concatenate, zip(*kept, strict=True))).take(by_particle)
    mover.precondition(states, 1)
    mover.tune(float(np.mean(accepted)))
    return particles, states


def _agreement(runs: list[Particles]) -> tuple[float, float]:
    """Return the highest R-hat and the lowest bulk ESS of the coordinates and the log density."""
    from arviz_stats.base import array_stats

    series = np.stack([np.vstack([x.points.T, x.log_p]) for x in runs], axis=1)
    return float(np.max(array_stats.rhat(series))), float(np.min(array_stats.ess(series)))
