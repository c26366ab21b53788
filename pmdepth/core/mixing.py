"""Finding the predicates on which the chains move most slowly.

An effective sample size for every row would cost far more than the median. But a predicate is
linear in the coefficients, so the means of long stretches of draws show how slowly each one
moves, at a few dozen products a row. Only the slowest then need a real estimate.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from pmdepth.core.blocks import Blocks
from pmdepth.core.chains import STRETCHES, Chains
from pmdepth.core.cloud import Cloud
from pmdepth.core.rows import Array, Rows, stack

#: The predicates whose effective sample size is measured.
SLOWEST = 12

#: A decision this many standard deviations from its cut is unanimous however slowly it moves.
SETTLED = 4.0


class _Scored(NamedTuple):
    rows: Rows
    scores: Array


def slowest_predicates(cloud: Cloud, chains: Chains, blocks: Blocks, decisions: bool) -> Rows:
    """Return the slowest predicates of all the rows. Of decisions, those in doubt come first."""
    kernel = partial(_scored, cloud, stretch_sums(cloud, chains), decisions)
    found = _slowest(blocks.map(kernel, _slowest))
    in_doubt = found.scores >= 0
    return found.rows.take(in_doubt) if in_doubt.any() else found.rows


def stretch_sums(cloud: Cloud, chains: Chains) -> Array:
    """Return the (stretches, coefficients) weighted sums of the deviations from the origin."""
    deviations = (chains.draws - cloud.origin).clip(-cloud.reach, cloud.reach)
    weighted = np.moveaxis(deviations, -1, 0) * chains.weights
    return chains.batch_sums(weighted, STRETCHES).reshape(len(cloud.origin), -1).T


def _scored(cloud: Cloud, sums: Array, decisions: bool, rows: Rows) -> _Scored:
    spread = cloud.spread(rows)
    varying = np.flatnonzero(~spread.constant)
    between = np.linalg.norm(rows.take(varying).matrix @ sums.T, axis=1) / spread.sd[varying]
    distance = np.abs(spread.mean[varying]) / spread.sd[varying]
    scores = np.where(decisions & (distance > SETTLED), -distance, between)
    # Rows that differ only by a factor are one series, and would crowd out the others.
    _, distinct = np.unique(-scores.astype(np.float32), return_index=True)
    kept = distinct[:SLOWEST]
    return _Scored(stack([rows.take(varying[kept])]), scores[kept])


def _slowest(parts: list[_Scored]) -> _Scored:
    scores = np.concatenate([part.scores for part in parts])
    kept = np.unique(-scores.astype(np.float32), return_index=True)[1][:SLOWEST]
    return _Scored(stack([part.rows for part in parts]).take(kept), scores[kept])
