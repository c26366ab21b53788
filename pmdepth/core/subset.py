"""A pseudo-random subset of the rows, of bounded size, and the robust centre fitted on it.

The choice of rows depends on neither the order of rows and draws, nor the units, nor the blocks.
Each row gets a hash of its predicates' values at one point, and the smallest hashes are kept.
"""

from functools import partial

import numpy as np
from scipy import linalg, sparse

from pmdepth.core.arrays import Array, row_chunks
from pmdepth.core.blocks import Blocks, LocalBlocks, in_threads
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.predicates import Predicates, stack
from pmdepth.core.values import SortedValues

#: The number of predicates in the subset, unless there are so many coefficients as to need more.
SUBSET_SIZE = 1024

#: The subset has at least so many of the user's rows, however many predicates each has.
FEWEST_ROWS = 64

#: `sampled_predicates` leaves up to this many times the subset's usual size as they are.
EXCESS = 4

#: A ridge penalty towards the mean, relative to the mean eigenvalue of the normal equations. It
#: fixes the directions that no row identifies, and keeps collinear columns from magnifying noise.
CENTRE_RIDGE = 1e-2


def subset(posterior: WeightedDraws, blocks: Blocks) -> Predicates:
    """Pick a pseudo-random sample of distinct data rows, each with all its predicates."""
    reference = _reference_point(posterior)

    def scores(predicates: Predicates) -> Array:
        return np.abs(predicates.by_row(predicates.at(reference))).sum(axis=1)

    def sample(predicates: Predicates) -> tuple[Predicates, Array]:
        # The fractional part of a large multiple is a hash that rounding barely changes.
        keys = 1000 * np.pi * np.log(np.maximum(scores(predicates) / largest, 1e-300)) + 0.5
        keyed = predicates, keys - np.floor(keys)
        return keyed if len(keys) <= FEWEST_ROWS else _smallest_keys(posterior, *keyed)

    def merge(samples: list[tuple[Predicates, Array]]) -> tuple[Predicates, Array]:
        predicates, keys = zip(*samples, strict=True)
        return _smallest_keys(posterior, stack(predicates, keep_sparse=True), np.concatenate(keys))

    largest = max(blocks.map(lambda predicates: float(scores(predicates).max()))) or 1.0
    return stack([merge(blocks.map(sample, merge))[0]])


def sampled_predicates(posterior: WeightedDraws, predicates: Predicates) -> Predicates:
    """Sample individual predicates from a subset that has too many, as with many classes."""
    if len(predicates) <= EXCESS * _size(posterior):
        return predicates
    return subset(posterior, LocalBlocks([partial(predicates.take, slice(None))]))


def centre(posterior: WeightedDraws, predicates: Predicates) -> Array:
    """Return the least-squares fit to each predicate's median, scaled by its interquartile range.

    Unlike the mean it resists a stuck chain. Unlike marginal medians it is rotation equivariant.
    """
    if posterior.residuals is not None:  # No subset of the rows has every group.
        return posterior.origin + posterior.residuals.middle
    predicates = _with_unused_coefficients(posterior, sampled_predicates(posterior, predicates))
    moments = posterior.spread(predicates)
    varying = np.flatnonzero(~moments.constant)
    if not len(varying):
        return posterior.origin
    matrix, sd = predicates.matrix[varying], moments.sd[varying]
    parts = list(row_chunks(len(varying), len(posterior.draws)))

    def middle(at: int) -> Array:
        ordered = SortedValues.of(matrix[parts[at]] @ posterior.draws.T, posterior.weights)
        lower, upper = ordered.band(0.25)
        return np.array([ordered.median(), upper - lower])

    median, width = np.concatenate(in_threads(middle, len(parts)), axis=1)
    width = np.where(width > 1e-6 * sd + moments.rounding[varying], width, sd)
    design = matrix @ posterior.basis / width[:, None]
    ridge = CENTRE_RIDGE * (design**2).sum() / min(design.shape)
    # The ridge bounds the condition number, so solving the normal equations is accurate.
    normal = design.T @ design + ridge * np.eye(posterior.rank)
    target = (median - matrix @ posterior.origin) / width
    return posterior.origin + posterior.basis @ np.linalg.solve(normal, design.T @ target)


def _with_unused_coefficients(posterior: WeightedDraws, predicates: Predicates) -> Predicates:
    """Give each coefficient that a sample of the rows misses, as of a small group, its own row."""
    unused = np.flatnonzero(abs(predicates.matrix).sum(axis=0) == 0)
    if len(predicates) + predicates.per_row <= _size(posterior) or not len(unused):
        return predicates
    own = sparse.eye_array(len(posterior.origin), format="csr")[unused]
    return stack([predicates.take(slice(None)), Predicates(own, np.zeros(len(unused)))])


def _size(posterior: WeightedDraws) -> int:
    return max(SUBSET_SIZE, 3 * posterior.basis.shape[1])


def _reference_point(posterior: WeightedDraws) -> Array:
    """Return the point at which rows are scored: the mean, shifted by the draws' skewness.

    It is affine equivariant, and it is seldom 0 even where the mean is.
    """
    if posterior.residuals is not None:
        return posterior.origin + posterior.residuals.middle
    scale = np.where(posterior.reach > 0, posterior.reach, 1)[:, None]
    draws, weights = posterior.draws[~posterior.outlying], posterior.weights[~posterior.outlying]
    axes, triangle = np.linalg.qr(posterior.basis / scale)
    white = linalg.solve_triangular(triangle, axes.T @ ((draws - posterior.origin).T / scale))
    skew = white @ (weights * (white**2).sum(axis=0)) / posterior.total
    return posterior.origin + posterior.basis @ skew / max(posterior.rank, 1)


def _smallest_keys(
    posterior: WeightedDraws, predicates: Predicates, keys: Array
) -> tuple[Predicates, Array]:
    """Return the distinct rows that have the smallest keys, and those keys."""
    size = max(_size(posterior) // predicates.per_row, FEWEST_ROWS)
    scale = posterior.reach + np.abs(posterior.origin)
    multipliers = np.sqrt(np.arange(len(scale)) + 2) * scale
    looked_at = size
    while True:
        last = min(looked_at, len(keys)) - 1
        near = np.flatnonzero(keys <= np.partition(keys, last)[last])
        taken = predicates.take_rows(near)
        # Equal rows must match to the bit, so BLAS is avoided: its rounding depends on position.
        if isinstance(taken.matrix, np.ndarray):
            mixed = taken.by_row(np.einsum("ij,j->i", taken.matrix, multipliers) + taken.offset)
        else:
            mixed = taken.by_row(taken.at(multipliers))
        fingerprints = np.einsum("ij,j->i", mixed, np.sqrt(np.arange(predicates.per_row) + 1))
        distinct = np.unique(fingerprints, return_index=True)[1]
        if len(distinct) >= size or len(near) == len(keys):
            kept = distinct[np.argsort(keys[near[distinct]], kind="stable")[:size]]
            return taken.take_rows(kept), keys[near[kept]]
        looked_at *= 4
