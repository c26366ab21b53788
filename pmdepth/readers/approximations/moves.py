"""Particles, and the Hamiltonian moves that leave their distribution as it is."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from pmdepth.core.arrays import Array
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

#: A move has diverged once its energy has risen by this much, as in Stan and PyMC.
DIVERGENT_ENERGY = 1000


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

    def take(self, which: Array | int) -> Particles:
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
    longest_step: float = QUARTER_TURN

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
        self.step = min(self.step * math.exp(1.5 * (accepted - ACCEPTANCE)), self.longest_step)

    def halve_steps(self) -> None:
        """Halve the step size, and keep tuning from raising it again."""
        self.step = self.longest_step = self.step / 2

    def move(self, particles: Particles, power: float) -> tuple[Particles, float, Array]:
        """Make one Metropolis-corrected move.

        Return the particles, the share of them that moved, and whether each one's move diverged.
        """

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
        diverged = np.zeros(len(before), bool)
        for _ in range(steps):
            momentum = momentum + angles / 2 * force
            position, momentum = cos * position + sin * momentum, cos * momentum - sin * position
            proposed = Particles.at(self.metric.colour(position), self.posterior)
            log_density, force = density_and_force(proposed, position)
            momentum = momentum + angles / 2 * force
            after = log_density - np.square(momentum).sum(axis=1) / 2
            diverged |= ~(before - after < DIVERGENT_ENERGY)
        accepted = -self.rng.exponential(size=len(before)) < after - before
        both = Particles(*map(np.concatenate, zip(particles, proposed, strict=True)))
        moved = both.take(np.arange(len(before)) + len(before) * accepted)
        return moved, float(accepted.mean()), diverged
