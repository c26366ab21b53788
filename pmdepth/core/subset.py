"""A pseudo-random subset of the rows, of bounded size, for the centre.

The choice depends on neither the order of rows and draws, nor the units, nor the blocks. Each row
gets a key from a score that all of those leave unchanged, and the smallest keys are kept.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Blocks, LocalBlocks
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.predicates import Predicates, stack

#: Predicates in the subset, unless the coefficients need more.
SUBSET_SIZE = 1024

#: The fewest users' rows in it, however many predicates each has.
FEWEST_ROWS = 64

#: Those rows may bring this many times the predicates that are needed before `thinned` drops some.
EXCESS = 4


class _Keyed(NamedTuple):
    predicates: Predicates
    keys: Array


def subset(posterior: WeightedDraws, blocks: Blocks) -> Predicates:
    """Pick distinct users' rows, each with all its predicates."""
    reference = _reference_point(posterior)
    largest = max(blocks.map(partial(_largest_score, reference))) or 1.0
    merge = partial(_merge, posterior)
    found = merge(blocks.map(partial(_sample, posterior, reference, largest), merge))
    return stack([found.predicates])


def thinned(posterior: WeightedDraws, predicates: Predicates) -> Predicates:
    """Pick single predicates from a subset whose rows have very many, as pairs of classes do."""
    if len(predicates) <= EXCESS * _size(posterior):
        return predicates
    return subset(posterior, LocalBlocks([partial(predicates.take, slice(None))]))


def _size(posterior: WeightedDraws) -> int:
    return max(SUBSET_SIZE, 3 * posterior.basis.shape[1])


def _reference_point(posterior: WeightedDraws) -> Array:
    """Return a point that moves with the draws under any affine map, and is seldom 0."""
    if posterior.residuals is not None:
        return posterior.origin + posterior.residuals.middle
    scale = np.where(posterior.reach > 0, posterior.reach, 1)[:, None]
    draws, weights = posterior.draws[~posterior.outlying], posterior.weights[~posterior.outlying]
    axes, triangle = np.linalg.qr(posterior.basis / scale)
    white = linalg.solve_triangular(triangle, axes.T @ ((draws - posterior.origin).T / scale))
    skew = white @ (weights * (white**2).sum(axis=0)) / posterior.total
    return posterior.origin + posterior.basis @ skew / max(posterior.rank, 1)


def _scores(reference: Array, predicates: Predicates) -> Array:
    return np.abs(predicates.by_row(predicates.at(reference))).sum(axis=1)


def _largest_score(reference: Array, predicates: Predicates) -> float:
    return float(_scores(reference, predicates).max())


def _sample(
    posterior: WeightedDraws, reference: Array, largest: float, predicates: Predicates
) -> _Keyed:
    # The fractional part of a large multiple scrambles the scores, yet rounding barely moves it.
    keys = 1000 * np.pi * np.log(np.maximum(_scores(reference, predicates) / largest, 1e-300)) + 0.5
    keyed = _Keyed(predicates, keys - np.floor(keys))
    return keyed if len(keys) <= FEWEST_ROWS else _first(posterior, keyed)


def _merge(posterior: WeightedDraws, samples: list[_Keyed]) -> _Keyed:
    predicates, keys = zip(*samples, strict=True)
    if all(isinstance(each.matrix, np.ndarray) for each in predicates):
        joined = stack(predicates)
    else:
        matrix = sparse.vstack([sparse.csr_array(each.matrix) for each in predicates], "csr")
        offset = np.concatenate([each.offset for each in predicates])
        joined = Predicates(matrix, offset, predicates[0].per_row)
    return _first(posterior, _Keyed(joined, np.concatenate(keys)))


def _first(posterior: WeightedDraws, keyed: _Keyed) -> _Keyed:
    """Keep the distinct rows with the smallest keys."""
    predicates, keys = keyed
    size = max(_size(posterior) // predicates.per_row, FEWEST_ROWS)
    multipliers = np.sqrt(np.arange(len(posterior.origin)) + 2) * (
        posterior.reach + np.abs(posterior.origin)
    )
    looked_at = size
    while True:
        last = min(looked_at, len(keys)) - 1
        near = np.flatnonzero(keys <= np.partition(keys, last)[last])
        taken = predicates.take_rows(near)
        # Not BLAS, whose rounding depends on a row's position: equal rows must match to the bit.
        if isinstance(taken.matrix, np.ndarray):
            mixed = taken.by_row(np.einsum("ij,j->i", taken.matrix, multipliers) + taken.offset)
        else:
            mixed = taken.by_row(taken.at(multipliers))
        fingerprints = np.einsum("ij,j->i", mixed, np.sqrt(np.arange(predicates.per_row) + 1))
        distinct = np.unique(fingerprints, return_index=True)[1]
        if len(distinct) >= size or len(near) == len(keys):
            kept = distinct[np.argsort(keys[near[distinct]], kind="stable")[:size]]
            return _Keyed(taken.take_rows(kept), keys[near[kept]])
        looked_at *= 4
