"""The centre that breaks ties among deepest points, and the subset of rows that it rests on."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from pmdepth.core.blocks import Blocks, in_threads
from pmdepth.core.cloud import Cloud
from pmdepth.core.quantiles import Ranked
from pmdepth.core.rows import Array, Rows, chunks, dense, stack

#: Predicates in the subset, unless the coefficients need more.
SUBSET_SIZE = 1024

#: The pull towards the mean, as a share of one row's pull towards its median. It settles the
#: directions that no row sees, and stops nearly parallel rows from magnifying noise.
RIDGE = 1e-3


class _Sample(NamedTuple):
    rows: Rows
    keys: Array
    fingerprints: Array

    def first(self, size: int) -> _Sample:
        """Keep the distinct rows with the smallest keys."""
        distinct = np.unique(self.fingerprints, return_index=True)[1]
        kept = distinct[np.argsort(self.keys[distinct], kind="stable")[:size]]
        return _Sample(self.rows.take_whole(kept), self.keys[kept], self.fingerprints[kept])


def subset(cloud: Cloud, blocks: Blocks) -> Rows:
    """Pick a bounded, as good as random, set of distinct users' rows.

    The choice depends on neither the order of rows and draws, nor the units, nor the blocks.
    """
    scale = np.where(cloud.reach > 0, cloud.reach, 1)[:, None]
    white = np.linalg.pinv(cloud.basis / scale) @ ((cloud.draws - cloud.mean).T / scale)
    skew = cloud.basis @ (white @ (cloud.weights * (white**2).sum(axis=0))) / cloud.total
    wanted = max(SUBSET_SIZE, 3 * cloud.rank)
    samples = blocks.map(partial(_sample, cloud, skew / max(cloud.rank, 1), wanted))
    merged = _Sample(
        stack([sample.rows for sample in samples]),
        np.concatenate([sample.keys for sample in samples]),
        np.concatenate([sample.fingerprints for sample in samples]),
    )
    return merged.first(_users_rows(wanted, merged.rows)).rows


def centre(cloud: Cloud, rows: Rows) -> Array:
    """Return the least-squares fit to each predicate's median, weighted by its quartiles.

    Unlike the mean it survives a stuck chain, and unlike marginal medians a rotation.
    """
    spread = cloud.spread(rows)
    varying = np.flatnonzero(~spread.constant)
    if not len(varying):
        return cloud.mean
    matrix, sd = dense(rows.matrix)[varying], spread.sd[varying]
    parts = list(chunks(len(matrix), len(cloud.draws)))

    def middle(at: int) -> Array:
        ranked = Ranked.of(matrix[parts[at]] @ cloud.draws.T, cloud.weights)
        lower, upper = ranked.band(0.25)
        return np.array([ranked.median(), upper - lower])

    median, width = np.concatenate(in_threads(middle, len(parts)), axis=1)
    width = np.where(width > 1e-6 * sd + spread.rounding[varying], width, sd)
    design = np.vstack([matrix @ cloud.basis / width[:, None], RIDGE**0.5 * np.eye(cloud.rank)])
    target = np.append((median - matrix @ cloud.mean) / width, np.zeros(cloud.rank))
    return cloud.mean + cloud.basis @ np.linalg.lstsq(design, target, rcond=None)[0]


def _users_rows(wanted: int, rows: Rows) -> int:
    return max(wanted // rows.per_row, 64)


def _sample(cloud: Cloud, skew: Array, wanted: int, rows: Rows) -> _Sample:
    spread = cloud.spread(rows)
    # The fractional part scrambles a score that units and order leave unchanged.
    score = (spread.mean + rows.matrix @ skew) / np.where(spread.constant, np.inf, spread.sd)
    keys = (rows.by_row(score).sum(axis=1) * 1000 * np.pi + 0.5**0.5) % 1
    # Not BLAS, whose rounding depends on a row's position: equal rows must match to the bit.
    mixer = np.sqrt(np.arange(2, len(cloud.mean) + 2)) * (cloud.reach + np.abs(cloud.mean))
    mixed = np.einsum("ij,j->i", dense(rows.matrix), mixer) + rows.offset
    fingerprints = np.einsum("ij,j->i", rows.by_row(mixed), np.sqrt(np.arange(rows.per_row) + 1))
    return _Sample(rows, keys, fingerprints).first(_users_rows(wanted, rows))
