"""The bounds of Gilad-Bachrach and Burges (2013), as functions of plain numbers."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from pmdepth.core.arrays import Array

#: The values of Theorem 5's kappa that are tried. It must be fixed before the data are seen, so
#: the probability of failure is divided among them (a union bound).
KAPPAS = 2.0 ** np.arange(-8, 4)


def from_gibbs(gibbs: float, depth: float, delta: float = 0.0) -> float:
    """Bound a hypothesis's error, given its depth and the error of a random draw (Theorem 4)."""
    return gibbs / depth + delta if depth > 0 else math.inf


def pac_bayes(gibbs: float, kl: float, n_rows: int, failure: float) -> float:
    """Bound a random draw's error on new rows, given its error on ``n_rows`` (Theorem 5)."""
    complexity = (kl + math.log(len(KAPPAS) / failure)) / n_rows
    return float(np.min((KAPPAS * gibbs + complexity) / -np.expm1(-KAPPAS)))


def breakdown(depth: float, rarest: float) -> float:
    """Bound the breakdown point, given the least share on either side of any vote (Theorem 9)."""
    return max(depth - rarest, 0) / 2


def share_error(n_draws: float, n_shares: int, failure: float) -> float:
    """Bound the errors of ``n_shares`` proportions at confidence 1 - ``failure`` (Hoeffding)."""
    return math.sqrt(math.log(2 * n_shares / failure) / (2 * n_draws))


def draws_needed(error: float, n_shares: int, failure: float) -> int:
    """Return the number of draws at which `share_error` falls to ``error``."""
    return math.ceil(math.log(2 * n_shares / failure) / (2 * error**2))


@dataclass(frozen=True)
class RowSampleBound:
    """How well a sample of rows stands for all rows (Theorems 16 and 17).

    ``dimension`` is the VC dimension of the hypotheses, and ``cuts`` the number of halfspaces that
    determine agreement on one row. The growth function counts ``cuts`` points for each row.
    """

    dimension: int
    cuts: int = 1

    def missed(self, n_rows: int, failure: float) -> float:
        """Bound the share of all rows on which a hypothesis is shallower than on the sample."""
        bits = _log_growth(self.dimension, 2 * n_rows * self.cuts) + math.log(2 / failure)
        return max(2 * bits / math.log(2), 8) / n_rows

    def rows_needed(self, delta: float, failure: float) -> int:
        """Return the fewest rows at which `missed` is at most ``delta``."""
        low, high = 0, 1
        while self.missed(high, failure) > delta:
            low, high = high, 2 * high
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.missed(middle, failure) > delta else (low, middle)
        return high


def gaussian_kl(mean: Array, covariance: Array, prior_mean: Array, prior_root: Array) -> float:
    """Return KL(Gaussian || Gaussian prior). ``prior_root`` is the prior's Cholesky factor."""
    white = np.linalg.solve(prior_root, np.linalg.solve(prior_root, covariance).T)
    shift = np.linalg.solve(prior_root, mean - prior_mean)
    return float(np.trace(white) + shift @ shift - len(mean) - np.linalg.slogdet(white)[1]) / 2


def _log_growth(dimension: int, size: int) -> float:
    """Return the log of Sauer's bound on the ways to label ``size`` points."""
    chosen = np.arange(1, min(dimension, size) + 1)
    log_binomials = np.cumsum(np.log((float(size) - chosen + 1) / chosen))
    return float(special.logsumexp(np.append(0, log_binomials)))
