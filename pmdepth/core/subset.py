"""A pseudo-random subset of the rows, of bounded size.

The choice of rows depends on neither the order of rows and draws, nor the units, nor the blocks.
Each row gets a hash of its predicates' values at one point, and the smallest hashes are kept.
"""

from functools import partial

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Blocks, LocalBlocks
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.predicates import Predicates, stack

#: The number of predicates in the subset, unless there are so many coefficients as to need more.
SUBSET_SIZE = 1024

#: The subset has at least so many of the user's rows, however many predicates each has.
FEWEST_ROWS = 64

#: `sampled_predicates` leaves up to this many times the subset's usual size as they are.
EXCESS = 4


def subset(posterior: WeightedDraws, blocks: Blocks[Predicates]) -> Predicates:
    """Pick a pseudo-random sample of distinct data rows, each with all its predicates."""
    reference = posterior.reference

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
    if len(predicates) <= EXCESS * subset_size(posterior):
        return predicates
    return subset(posterior, LocalBlocks([partial(predicates.take, slice(None))]))


def subset_size(posterior: WeightedDraws) -> int:
    """Return the number of predicates in the subset, if the rows have so many."""
    return max(SUBSET_SIZE, 3 * posterior.n_directions)


def _smallest_keys(
    posterior: WeightedDraws, predicates: Predicates, keys: Array
) -> tuple[Predicates, Array]:
    """Return the distinct rows that have the smallest keys, and those keys."""
    size = max(subset_size(posterior) // predicates.per_row, FEWEST_ROWS)
    looked_at = size
    while True:
        last = min(looked_at, len(keys)) - 1
        near = np.flatnonzero(keys <= np.partition(keys, last)[last])
        taken = predicates.take_rows(near)
        mixed = taken.by_row(posterior.fingerprints(taken))
        fingerprints = np.einsum("ij,j->i", mixed, np.sqrt(np.arange(predicates.per_row) + 1))
        distinct = np.unique(fingerprints, return_index=True)[1]
        if len(distinct) >= size or len(near) == len(keys):
            kept = distinct[np.argsort(keys[near[distinct]], kind="stable")[:size]]
            return taken.take_rows(kept), keys[near[kept]]
        looked_at *= 4
