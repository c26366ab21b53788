"""The numbers that the tables and plots give for a median from votes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

import numpy as np

from pmdepth.core import losses
from pmdepth.core.arrays import Array
from pmdepth.core.chains import Chains
from pmdepth.core.depth import insensitive
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.kinds import DepthCounts
from pmdepth.core.noise import PROBES
from pmdepth.votes.shares import VoteShares


class PluralityCounts(DepthCounts):
    """Depths counted from class shares. Of two classes, ``votes`` holds only the second's."""

    @classmethod
    def of(cls, votes: VoteShares, decisions: Iterable[Array]) -> PluralityCounts:
        """Count each hypothesis, given by its decision on each row."""
        depths = np.array([votes.depths(decided) for decided in decisions])
        shares = votes.shares[:, 1:] if len(votes.classes) == 2 else votes.shares
        return cls(depths, votes.ceiling, shares)

    @property
    def differs(self) -> Array:
        """Where each hypothesis passes over a class with more votes, be that a majority or not."""
        return self.depths < self.ceiling - SHARE_TIE


def agreement(
    votes: VoteShares, decided: Mapping[str, Array], delta: float
) -> dict[str, dict[str, float]]:
    """Return the depth, the rows against the vote and the excess risk of each named hypothesis."""
    counted = PluralityCounts.of(votes, decided.values())
    behind = counted.ceiling - counted.depths
    columns = {
        "depth": insensitive(counted.depths, delta),
        "differs": (behind > SHARE_TIE).sum(axis=1),
        "excess_risk": behind.mean(axis=1),
    }
    return {name: dict(zip(decided, values, strict=True)) for name, values in columns.items()}


def beside_median(
    votes: VoteShares, decided: Mapping[str, Array], depths: Array
) -> dict[str, Array]:
    """Return the extra columns that the verdict needs. The median comes first."""
    decisions, draws = np.array(list(decided.values())), _effective_draws(votes)
    unlike = (decisions != decisions[0]).sum(axis=1)
    errors = np.sqrt(np.maximum(depths * (1 - depths), 1 / draws) / draws)
    return {
        "rows_unlike": unlike,
        "depth_mcse": errors,
        "lead_error": np.hypot(errors, errors[0]),
        # On a row that two rules decide differently, the gap between their shares has a variance
        # of at most 1 over the draws. The other rows cancel.
        "tie_break_error": unlike / len(votes.index) / np.sqrt(draws),
    }


def _effective_draws(votes: VoteShares) -> float:
    """Return the least effective sample size of the closest votes. Bare shares count as exact."""
    from arviz_stats.base import array_stats

    if votes.predictions is None:
        return np.inf
    closest = np.argsort(votes.ceiling, kind="stable")[:PROBES]
    chains = Chains.of(votes.predictions[..., closest] == votes.leading[closest], votes.weights)
    sizes = array_stats.ess(np.moveaxis(chains.draws, -1, 0).astype(float), method="mean")
    return chains.size * float(np.nanmin([1, *(sizes / chains.weights.size)]))


def error_rates(decided: Mapping[str, Array], outcomes: Array) -> dict[str, float]:
    """Return the share of the outcomes that each named hypothesis gets wrong."""
    total = float(outcomes.sum())
    return {name: losses.errors(each, outcomes) / total for name, each in decided.items()}


def risk_bounds(members: int, rows: int, confidence: float) -> tuple[float, float]:
    """Bound the risk of a member that makes no error on independent rows (Antos, 2018).

    The first bound holds with the given confidence. The second is on the expected risk, and also
    needs some member to have no risk at all.
    """
    likely, expected = math.log(members / (1 - confidence)), 1 + math.log(members)
    return min(likely / rows, 1.0), min(expected / rows, 1.0)
