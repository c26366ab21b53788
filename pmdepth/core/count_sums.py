"""Quantiles of mixtures of Poisson or negative binomial distributions, by adding up probabilities.

One probability takes about a hundredth of the time of a distribution function. The counts are cut
into ranges, each so short that the probabilities on it follow a polynomial. A few of them
then give the sum up to any count of the range, however many counts it holds.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from pmdepth.core.arrays import Array, chunks

#: The number of probabilities that are worked out in each range.
N_NODES = 16

#: A range is at most this many standard deviations long, and this many times its first count.
RANGE_IN_SDS, RANGE_IN_COUNTS = 4, 2

#: The sums err by less than this, plus `ROUNDING_OF_SUMS` times the count and the shape.
ERROR_OF_SUMS, ROUNDING_OF_SUMS = 1e-8, 1e-14

#: Counts this many standard deviations below the mean have a probability under 1e-10 in all.
NEGLIGIBLE_SDS = 7

#: Lower logarithms are raised to this, since an exponential that underflows is many times slower.
LEAST_LOG = -500

#: A row is given up after this many ranges, which cost as much as a search on the exact function.
RANGES_OF_A_ROW = 24


class Counts(NamedTuple):
    """A mixture on each row, in arrays of shape (rows, draws).

    Under one draw a count k above zero has the probability ``exp(log_scale + k * log_ratio)``,
    times ``gamma(k + shape) / gamma(shape) / k!``. A Poisson has ``1 / k!`` alone, and no shape.
    """

    log_scale: Array
    log_ratio: Array
    #: It has a single row if it is the same on all.
    shape: Array | None
    #: The mean of each draw's distribution, before any zeros are added or left out.
    mean: Array

    def probabilities(self, rows: Array, counts: Array, weights: Array) -> Array:
        """Return the (rows, counts) probabilities of the mixtures. A count need not be whole."""
        found, factors = np.empty((len(rows), len(counts))), None
        powers = np.column_stack([np.ones(len(counts)), counts])
        for part in chunks(len(rows), len(weights) * len(counts), 2**16):
            own = rows[part]
            if factors is None or (self.shape is not None and len(self.shape) > 1):
                factors = self._log_factors(own, counts)
            logs = powers @ np.stack([self.log_scale[own], self.log_ratio[own]]).reshape(2, -1)
            logs = logs.reshape(len(counts), len(own), -1)
            logs += factors
            if logs[[0, -1]].min() < LEAST_LOG:
                logs.clip(min=LEAST_LOG, out=logs)
            found[part] = (np.exp(logs, out=logs) @ weights).T
        return found

    def _log_factors(self, rows: Array, counts: Array) -> Array:
        factors = -special.gammaln(counts + 1)[:, None, None]
        if self.shape is None:
            return factors
        shape = self.shape[rows] if len(self.shape) > 1 else self.shape
        return factors + special.gammaln(counts[:, None, None] + shape) - special.gammaln(shape)


def summed_quantiles(counts: Counts, at_zero: Array, weights: Array, shares: Array) -> Array:
    """Return (rows, shares) quantiles. ``at_zero`` is each mixture's probability of zero.

    A quantile is NaN where it is out of reach, or the sums are too near its share to be sure of it.
    """
    shape, largest = np.inf, 0.0
    if counts.shape is not None:
        shape = largest = np.nanmax(counts.shape, initial=0)
    variances = counts.mean * (1 + counts.mean / (shape if counts.shape is None else counts.shape))
    lowest = np.floor((counts.mean - NEGLIGIBLE_SDS * np.sqrt(variances)).min(axis=1)).clip(min=1)
    summed, allowed = at_zero.copy(), np.where(lowest < 1 / ERROR_OF_SUMS, RANGES_OF_A_ROW, 0)
    # For each quantile: the first count and the length of its range, and the sums' polynomial.
    starts, lengths = np.full((2, len(summed), len(shares)), np.nan)
    polynomials, start = np.zeros((N_NODES + 1, *starts.shape)), 1.0
    while (unfinished := (summed < shares.max()) & (allowed > 0)).any():
        start = max(start, lowest[unfinished].min())
        sd = np.sqrt(start + start**2 / shape)
        length = max(np.floor(min(RANGE_IN_SDS * sd, RANGE_IN_COUNTS * start)), N_NODES)
        rows = np.flatnonzero(unfinished & (lowest < start + length))
        nodes, to_polynomial = _summation(length)
        polynomial = to_polynomial @ counts.probabilities(rows, start + nodes, weights).T
        polynomial[0] += summed[rows]
        total = polynomial.sum(axis=0)
        within, which = np.nonzero((summed[rows, None] < shares) & (shares <= total[:, None]))
        starts[rows[within], which], lengths[rows[within], which] = start, length
        polynomials[:, rows[within], which] = polynomial[:, within]
        summed[rows], allowed[rows], start = total, allowed[rows] - 1, start + length

    def excess(taken: Array) -> Array:
        return chebyshev.chebval(2 * taken / lengths - 1, polynomials, tensor=False) - shares

    too_few, enough = 0 * lengths, lengths
    while (enough - too_few > 1).any():
        reached = excess(middle := np.ceil((too_few + enough) / 2)) >= 0
        too_few, enough = np.where(reached, too_few, middle), np.where(reached, middle, enough)
    error = ERROR_OF_SUMS + ROUNDING_OF_SUMS * (starts + lengths + largest)
    is_sure = (excess(too_few) < -error) & (excess(enough) > error)
    return np.where(at_zero[:, None] >= shares, 0, np.where(is_sure, starts + too_few, np.nan))


def _summation(length: float) -> tuple[Array, Array]:
    """Return nodes among the counts 0 to ``length - 1``, and a matrix for the probabilities there.

    It gives the Chebyshev series in ``2 * n / length - 1`` of the sum of the first n probabilities.
    That series is 0 at n = 0, and rises from each node to the next count by the node's probability.
    """
    spaced = (chebyshev.chebpts1(N_NODES) + 1) * (length - 1) / 2
    nodes = np.arange(length) if length == N_NODES else spaced
    before, after, first = (
        chebyshev.chebvander(2 * n / length - 1, N_NODES) for n in (nodes, nodes + 1, 0)
    )
    return nodes, np.linalg.inv(np.vstack([after - before, first]))[:, :-1]
