"""A bounded subset of the rows, as good as random, for the centre and the temperature.

The choice depends on neither the order of rows and draws, nor the units, nor the blocks. Each row
gets a key from a score that all of those leave unchanged, and the smallest keys are kept.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from pmdepth.core.blocks import Blocks
from pmdepth.core.cloud import Cloud
from pmdepth.core.rows import Array, Rows, stack

#: Predicates in the subset, unless the coefficients need more.
SUBSET_SIZE = 1024

#: The fewest users' rows in it, however many predicates each has.
FEWEST_ROWS = 64


class _Keyed(NamedTuple):
    rows: Rows
    keys: Array


def subset(cloud: Cloud, blocks: Blocks) -> Rows:
    """Pick distinct users' rows, each with all its predicates."""
    probe = _probe(cloud)
    largest = max(blocks.map(partial(_largest_score, probe))) or 1.0
    merge = partial(_merge, cloud)
    return merge(blocks.map(partial(_sample, cloud, probe, largest), merge)).rows


def _probe(cloud: Cloud) -> Array:
    """Return a point that moves with the draws under any affine map, and is seldom 0."""
    scale = np.where(cloud.reach > 0, cloud.reach, 1)[:, None]
    draws, weights = cloud.draws[~cloud.outlying], cloud.weights[~cloud.outlying]
    white = np.linalg.pinv(cloud.basis / scale) @ ((draws - cloud.origin).T / scale)
    skew = white @ (weights * (white**2).sum(axis=0)) / cloud.total
    return cloud.origin + cloud.basis @ skew / max(cloud.rank, 1)


def _scores(probe: Array, rows: Rows) -> Array:
    return np.abs(rows.by_row(rows.at(probe))).sum(axis=1)


def _largest_score(probe: Array, rows: Rows) -> float:
    return float(_scores(probe, rows).max())


def _sample(cloud: Cloud, probe: Array, largest: float, rows: Rows) -> _Keyed:
    # The fractional part of a large multiple scrambles the scores, yet rounding barely moves it.
    keys = 1000 * np.pi * np.log(np.maximum(_scores(probe, rows) / largest, 1e-300)) + 0.5
    return _first(cloud, _Keyed(rows, keys - np.floor(keys)))


def _merge(cloud: Cloud, samples: list[_Keyed]) -> _Keyed:
    rows, keys = zip(*samples, strict=True)
    return _first(cloud, _Keyed(stack(rows), np.concatenate(keys)))


def _first(cloud: Cloud, keyed: _Keyed) -> _Keyed:
    """Keep the distinct rows with the smallest keys."""
    rows, keys = keyed
    size = max(max(SUBSET_SIZE, 3 * cloud.rank) // rows.per_row, FEWEST_ROWS)
    mixer = np.sqrt(np.arange(len(cloud.origin)) + 2) * (cloud.reach + np.abs(cloud.origin))
    looked_at = size
    while True:
        last = min(looked_at, len(keys)) - 1
        near = np.flatnonzero(keys <= np.partition(keys, last)[last])
        taken = rows.take_whole(near)
        # Not BLAS, whose rounding depends on a row's position: equal rows must match to the bit.
        mixed = taken.by_row(np.einsum("ij,j->i", taken.matrix, mixer) + taken.offset)
        fingerprints = np.einsum("ij,j->i", mixed, np.sqrt(np.arange(rows.per_row) + 1))
        distinct = np.unique(fingerprints, return_index=True)[1]
        if len(distinct) >= size or len(near) == len(keys):
            kept = distinct[np.argsort(keys[near[distinct]], kind="stable")[:size]]
            return _Keyed(taken.take_whole(kept), keys[near[kept]])
        looked_at *= 4
