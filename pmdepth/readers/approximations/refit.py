"""Fit a Gaussian to the part of the posterior that is near it, from the posterior's gradients."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pmdepth.core.arrays import Array
from pmdepth.readers.approximations.ascent import ascend
from pmdepth.readers.approximations.gaussian import GaussianApproximation
from pmdepth.readers.approximations.moves import LogPosterior, Particles

#: The draws of each Gaussian. They become the particles of a run.
PARTICLES = 125

#: Importance weights serve while their effective sample size is at least this share of the draws.
KEPT_SHARE = 0.5

#: The most times that q is refitted, and the shares of a full refit that are tried in turn.
MOST_REFITS, REFIT_POWERS = 30, (1, 1 / 4, 1 / 16, 1 / 256)

#: Refitting stops once a full refit raises the evidence lower bound by less than this.
LEAST_REFIT_GAIN = 0.5

#: If the log density varies among the draws of q by more than this, as when a count model's rates
#: are far too high, its gradients say little about the posterior's shape. The refits then start
#: from a mode, with q's spread times the best of these factors.
DISTANT, NARROWINGS = 10_000, (1, 0.1, 0.01)


class ReweightingError(ValueError):
    """The posterior was not reached, for the reason given."""


class Fitted(NamedTuple):
    """A Gaussian q, draws of it, and log p - log q at each."""

    gaussian: GaussianApproximation
    particles: Particles
    log_ratios: Array

    @property
    def possible(self) -> Particles:
        """The draws of positive posterior density. Too few raise `ReweightingError`."""
        kept = np.flatnonzero(self.log_ratios > -np.inf)
        if len(kept) < PARTICLES / 10:
            raise ReweightingError("the posterior's density is zero at nearly all of the draws")
        return self.particles.take(kept)

    @property
    def nearness(self) -> float:
        """The evidence lower bound, with the lowest tenth of the log ratios winsorised.

        Otherwise one draw of no density would make every Gaussian equally bad.
        """
        floor = np.quantile(self.log_ratios, 0.1, method="lower")
        return float(np.maximum(self.log_ratios, floor).mean())


def refit(
    posterior: LogPosterior, gaussian: GaussianApproximation, rng: np.random.Generator
) -> Fitted:
    """Refit a Gaussian to the gradients at its own draws, for as long as that brings it nearer.

    This saves most of the stages where the posterior is nearly Gaussian, as it is with many rows.
    """
    # The same normals serve every Gaussian, so that two of them differ by little noise.
    normals = rng.normal(size=(PARTICLES, len(gaussian.mean)))

    def drawn(trial: GaussianApproximation) -> Fitted:
        particles = Particles.at(trial.colour(normals), posterior)
        return Fitted(trial, particles, particles.log_ratios(trial))

    best = drawn(gaussian)
    if np.ptp(best.possible.log_p) > DISTANT:
        mode = ascend(posterior, gaussian, best.possible.points[:1], 2 * PARTICLES).points[0]
        trials = [drawn(GaussianApproximation(mode, gaussian.scale * x)) for x in NARROWINGS]
        best = max([best, *trials], key=lambda start: start.nearness)
    for _ in range(MOST_REFITS):
        possible = best.possible
        if effective_share(best.log_ratios) >= KEPT_SHARE:
            break
        for power in REFIT_POWERS:
            gradients = possible.tempered(best.gaussian, power)[1]
            trial = drawn(best.gaussian.matched(possible.points, gradients))
            if (gain := trial.nearness - best.nearness) > 0:
                best = trial
                break
        if not gain > LEAST_REFIT_GAIN * power:
            break
    return best


def effective_share(log_weights: Array) -> float:
    """Return Kish's effective sample size as a share of the number of weights."""
    return float(1 / np.square(softmax(log_weights)).sum() / len(log_weights))
