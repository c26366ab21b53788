"""Ordering the draws so that the first few of them stand for all."""

from __future__ import annotations

import numpy as np

from pmdepth.core.arrays import Array

#: The length of the shortest prefix that is balanced.
SHORTEST_PREFIX = 16

#: How often each pair is decided. In the first sweep, the early pairs ignore the later ones.
SWEEPS = 3


def prefix_lengths(n_draws: int) -> list[int]:
    """Return the lengths of the balanced prefixes that leave some draws out, the shortest first."""
    lengths = SHORTEST_PREFIX << np.arange(n_draws.bit_length())
    return lengths[lengths < n_draws].tolist()


def balanced_order(features: Array) -> Array:
    """Order equally weighted draws so that the first 16, 32, 64 and so on have the mean of all.

    ``features`` is (draws, features), with means of 0. The draws are paired, and of each pair the
    one goes first that keeps the first half's sum nearest zero. That half is then halved in turn.
    This follows Dwivedi and Mackey, *Kernel Thinning* (2021), with explicit features.
    """
    order = np.random.default_rng(0).permutation(len(features))
    before = len(order)
    for length in reversed(prefix_lengths(len(order))):
        # Each draw that is to leave the prefix is paired with one that is to stay.
        stays, leaves = order[: before - length], order[length:before]
        differences = features[leaves] - features[stays]
        halves = np.einsum("ij,ij->i", differences, differences) / 2
        total = features[order[:length]].sum(axis=0)
        for at in list(range(len(leaves))) * SWEEPS:
            if total @ differences[at] + halves[at] < 0:
                total += differences[at]
                differences[at] *= -1
                stays[at], leaves[at] = leaves[at], stays[at]
        before = length
    return order
