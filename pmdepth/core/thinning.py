"""Choosing a few draws whose averages match those of all the draws.

The draws are paired, and of each pair the one is kept that holds the running difference from the
other half nearest zero. Such halving is repeated, and then single draws are exchanged while that
helps. This follows Dwivedi and Mackey, *Kernel Thinning* (2021), with explicit features.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pmdepth.core.arrays import Array

#: The most draws to choose among. More would add less than the choice itself loses.
MOST_CANDIDATES = 8_192


def thin(weights: Array, features: Callable[[Array], Array], size: int) -> Array:
    """Return the positions of ``size`` draws that stand, with equal weights, for the weighted ones.

    ``features`` gives the (draws, features) values to match, for the draws at some positions. A
    draw of great weight may be chosen more than once.
    """
    halvings = int(np.ceil(np.log2(max(len(weights) / size, 1))))
    halvings = min(halvings, max(int(np.log2(MOST_CANDIDATES / size)), 0))
    candidates, kept = np.unique(_resampled(weights, size << halvings), return_inverse=True)
    values = features(candidates).astype(np.float32)
    # If every draw is a candidate, the target is the exact mean and not the resample's.
    shares = (
        weights[candidates]
        if len(weights) <= size << halvings and weights.min() == weights.max()
        else np.bincount(kept)
    )
    values -= (shares / shares.sum()).astype(np.float32) @ values
    kept = np.random.default_rng(0).permutation(kept)
    for _ in range(halvings):
        kept = _halved(values, kept)
    return candidates[_exchanged(values, kept)]


def _resampled(weights: Array, count: int) -> Array:
    """Resample systematically, which repeats or leaves out no more draws than it must."""
    ends = np.cumsum(weights)
    return ends.searchsorted((np.arange(count) + 0.5) * ends[-1] / count)


def _halved(values: Array, kept: Array) -> Array:
    """Keep one draw of each pair, so that the centred features' sum stays as small as it can."""
    first, second = kept[::2], kept[1::2]
    imbalance, chosen = values[kept].sum(axis=0), first.copy()
    for at, difference in enumerate(values[first] - values[second]):
        if imbalance @ difference > 0:
            chosen[at], difference = second[at], -difference
        imbalance += difference
    return chosen


def _exchanged(values: Array, kept: Array) -> Array:
    """Replace each kept draw in turn by the candidate that makes the features' sum smallest."""
    kept, lengths = kept.copy(), np.einsum("ij,ij->i", values, values)
    products = values[kept] @ values.T
    with_sum = products.sum(axis=0)
    for at, own in enumerate(products):
        best = np.argmin(lengths + 2 * (with_sum - own))
        if best != kept[at]:
            kept[at] = best
            with_sum += values @ values[best] - own
    return kept
