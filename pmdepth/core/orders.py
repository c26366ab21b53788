"""The order of some rows that agrees with the most draws on its worst pair.

The predicates are the pairs of rows ("is this one's value above that one's?"), and the hypotheses
are all the orders. A level of depth forces each pair that too few draws would put the other way
round, and is reachable if those pairs form no cycle. So the search is Algorithm 2 of Gilad-Bachrach
and Burges (2013), with a topological sort to find the hypothesis that reaches a level.
"""

from bisect import bisect_left

import numpy as np

from pmdepth.core.arrays import Array, chunks, count_true, resampled, weighted_median
from pmdepth.core.blocks import Report, in_threads, silent
from pmdepth.core.draws import FEW_DRAWS

#: Two values are equal if they differ by less than this share of their rows' typical deviation,
#: since a matrix product may round two copies of one row differently.
TIE_OF_DEVIATION = 1e-11

#: That tolerance is kept between these shares of the values' own size.
LEAST_TIE, GREATEST_TIE = 1e-15, 1e-7


def ranks_in_draws(values: Array) -> tuple[Array, Array]:
    """Return the first and last place that each row shares in each draw. The highest value is 1.

    ``values`` is (rows, draws). The two places differ only where a draw gives rows equal values.
    """
    n_rows, n_draws = values.shape
    few = np.nan_to_num(values[:, resampled(np.ones(n_draws), FEW_DRAWS)].T, posinf=0, neginf=0)
    deviations = TIE_OF_DEVIATION * weighted_median(abs(few - weighted_median(few, None)), None)
    places = np.arange(1, n_rows + 1, dtype=np.min_scalar_type(n_rows + 1))
    first, last = np.empty((2, n_rows, n_draws), places.dtype)
    for part in chunks(n_draws, n_rows):
        some = np.nan_to_num(values[:, part].T) / -2  # Halves cannot overflow in a difference.
        order = some.argsort(axis=1)
        ordered = np.take_along_axis(some, order, axis=1)
        ties = deviations[order].clip(LEAST_TIE * abs(ordered), GREATEST_TIE * abs(ordered))
        apart = np.ones((len(some), n_rows + 1), bool)
        apart[:, 1:-1] = np.diff(ordered, axis=1) > np.minimum(ties[:, 1:], ties[:, :-1])
        starts = np.maximum.accumulate(np.where(apart[:, :-1], places, 0), axis=1)
        ends = np.minimum.accumulate(np.where(apart[:, 1:], places, n_rows)[:, ::-1], axis=1)
        np.put_along_axis(first[:, part].T, order, starts, axis=1)
        np.put_along_axis(last[:, part].T, order, ends[:, ::-1], axis=1)
    return first, last


def agreements(ranks: Array, weights: Array, report: Report = silent) -> Array:
    """Return, at [i, j], the share of the draws that rank row i at least as high as row j."""
    n_rows, uniform = len(ranks), weights.min() == weights.max()
    shares, found = weights / weights.sum(), np.ones((n_rows, n_rows))

    def share(chosen: Array) -> Array:
        return count_true(chosen) / len(shares) if uniform else np.einsum("ij,j->i", chosen, shares)

    def count(row: int) -> None:
        for part in chunks(row, len(shares)):
            earlier = ranks[:row][part]
            found[row, :row][part] = share(ranks[row] <= earlier)
            found[:row, row][part] = share(ranks[row] >= earlier)

    in_threads(count, n_rows, report)
    return found


def worst_pairs(agreement: Array, order: Array) -> Array:
    """Return, for each row, the least agreement with an order on any pair that the row is in."""
    places = order.argsort()
    ordered = np.where(places[:, None] < places, agreement, 1.0)
    return np.minimum(ordered.min(axis=0), ordered.min(axis=1))


def deepest_order(agreement: Array, preferred: Array) -> Array:
    """Return the rows, highest first, in an order of the greatest depth.

    There are usually many. Each place goes to the earliest row of ``preferred`` that can take it,
    so that order itself is returned if none is deeper.
    """
    agreement = agreement[np.ix_(preferred, preferred)]
    least = worst_pairs(agreement, np.arange(len(agreement))).min()
    ceiling = np.maximum(agreement, agreement.T).min()
    levels = np.unique(agreement[(least <= agreement) & (agreement <= ceiling)])
    too_high = bisect_left(levels, True, key=lambda x: _order_at(agreement, x) is None)
    return preferred[_order_at(agreement, levels[too_high - 1])]


def _order_at(agreement: Array, level: float) -> Array | None:
    """Return the first order that reaches a level, or None if the pairs it forces form a cycle."""
    must_precede = np.ascontiguousarray((agreement < level).T)
    waits_for, order = must_precede.sum(axis=0), np.empty(len(agreement), int)
    for place in range(len(order)):
        order[place] = row = waits_for.argmin()
        if waits_for[row]:
            return None
        waits_for -= must_precede[row]
        waits_for[row] = len(order)
    return order
