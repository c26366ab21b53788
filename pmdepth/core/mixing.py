"""Finding the predicates on which the chains move most slowly.

An effective sample size for every row would cost far more than the median. But a predicate is
linear in the coefficients, so the means of long stretches of draws show how slowly each one
moves, at a few dozen products a row. Only the slowest then need a real estimate.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Blocks
from pmdepth.core.chains import STRETCHES, Chains
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.predicates import Predicates, stack

#: The predicates whose effective sample size is measured.
SLOWEST = 12

#: A decision this many standard deviations from its cut is unanimous however slowly it moves.
SETTLED = 4.0


class _Scored(NamedTuple):
    predicates: Predicates
    scores: Array


def slowest_predicates(
    posterior: WeightedDraws, chains: Chains, blocks: Blocks, decisions: bool
) -> Predicates:
    """Return the slowest predicates of all the rows. Of decisions, those in doubt come first."""
    kernel = partial(_scored, posterior, stretch_sums(posterior, chains), decisions)
    found = _slowest(blocks.map(kernel, _slowest))
    in_doubt = found.scores >= 0
    return found.predicates.take(in_doubt) if in_doubt.any() else found.predicates


def stretch_sums(posterior: WeightedDraws, chains: Chains) -> Array:
    """Return the (stretches, coefficients) weighted sums of the deviations from the origin."""
    deviations = (chains.draws - posterior.origin).clip(-posterior.reach, posterior.reach)
    weighted = np.moveaxis(deviations, -1, 0) * chains.weights
    return chains.batch_sums(weighted, STRETCHES).reshape(len(posterior.origin), -1).T


def _scored(
    posterior: WeightedDraws, sums: Array, decisions: bool, predicates: Predicates
) -> _Scored:
    moments = posterior.spread(predicates)
    varying = np.flatnonzero(~moments.constant)
    between = np.linalg.norm(predicates.take(varying).matrix @ sums.T, axis=1) / moments.sd[varying]
    distance = np.abs(moments.mean[varying]) / moments.sd[varying]
    scores = np.where(decisions & (distance > SETTLED), -distance, between)
    # Rows that differ only by a factor are one series, and would crowd out the others.
    _, distinct = np.unique(-scores.astype(np.float32), return_index=True)
    kept = distinct[:SLOWEST]
    return _Scored(stack([predicates.take(varying[kept])]), scores[kept])


def _slowest(parts: list[_Scored]) -> _Scored:
    scores = np.concatenate([part.scores for part in parts])
    kept = np.unique(-scores.astype(np.float32), return_index=True)[1][:SLOWEST]
    return _Scored(stack([part.predicates for part in parts]).take(kept), scores[kept])
