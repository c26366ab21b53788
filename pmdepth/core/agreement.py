"""How several hypotheses, and the vote itself, stand with the posterior on each row."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from pmdepth.core import decisions
from pmdepth.core.blocks import Blocks
from pmdepth.core.cloud import SHARE_TIE, Cloud
from pmdepth.core.predicates import Predicates
from pmdepth.core.rows import Array, Rows


class Agreement(NamedTuple):
    """The outcome of one pass over the rows.

    Attributes
    ----------
    depths : (points, rows)
    ceiling : (rows,)
        The depth of the vote: no hypothesis of any class has more.
    votes : (rows, predicates of each), or None for values
        The share that votes positive.
    """

    depths: Array
    ceiling: Array
    votes: Array | None

    @property
    def differs(self) -> Array:
        """Where each point decides against a majority. A tied vote contradicts nobody."""
        return self.depths < 0.5 - SHARE_TIE


def agreement(cloud: Cloud, blocks: Blocks, kind: Predicates, points: Array) -> Agreement:
    """Count all the points in one pass."""
    parts = blocks.map(partial(block_agreement, cloud, kind, points))
    return Agreement(
        np.concatenate([part.depths for part in parts], axis=1),
        np.concatenate([part.ceiling for part in parts]),
        np.concatenate([part.votes for part in parts]) if kind is decisions else None,
    )


def block_agreement(cloud: Cloud, kind: Predicates, points: Array, rows: Rows) -> Agreement:
    """Count all the points on one block of rows."""
    if kind is decisions:
        votes = decisions.tally(cloud, rows)
        depths = np.array([votes.depth(rows.at(point)) for point in points])
        shares = rows.by_row(votes.positive)
        ceiling = np.maximum(votes.positive, 1 - votes.positive).round(14)
    else:
        depths, shares, ceiling = kind.depths(cloud, rows, points), None, kind.ceiling(cloud, rows)
    return Agreement(rows.by_row(depths).min(axis=-1), rows.by_row(ceiling).min(axis=-1), shares)
