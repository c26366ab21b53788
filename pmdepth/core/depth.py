"""From the depth on each row to the depth of a hypothesis."""

from __future__ import annotations

import math
from functools import partial
from numbers import Real

import numpy as np

from pmdepth.core.blocks import Blocks
from pmdepth.core.cloud import Cloud
from pmdepth.core.predicates import Predicates
from pmdepth.core.rows import Array, Rows


def row_depths(cloud: Cloud, blocks: Blocks, kind: Predicates, points: Array) -> Array:
    """Return each point's depth on each user's row: the least over the row's predicates."""
    return np.concatenate(blocks.map(partial(_row_depths, cloud, kind, points)), axis=1)


def set_aside(delta: float, n_rows: int) -> int:
    """Return floor(delta x rows), reading 0.29 of 100 as 29 although their product is less."""
    if not isinstance(delta, Real):
        raise TypeError(f"delta must be a number, the share of rows to set aside; got {delta!r}.")
    if not 0 <= delta < 1:
        raise ValueError(f"delta is the share of rows to set aside, in [0, 1); got {delta!r}.")
    return min(math.floor(round(delta * n_rows, 6)), n_rows - 1)


def least_but(depths: Array, count: int) -> float:
    """Return the least of the rows' depths, the worst ``count`` of them set aside."""
    return float(np.partition(depths, count)[count])


def insensitive(depths: Array, delta: float) -> Array:
    """Return the least depth along the last axis, the worst rows set aside (Definition 3)."""
    count = set_aside(delta, depths.shape[-1])
    return np.partition(depths, count, axis=-1)[..., count]


def _row_depths(cloud: Cloud, kind: Predicates, points: Array, rows: Rows) -> Array:
    return rows.by_row(kind.depths(cloud, rows, points)).min(axis=-1)
