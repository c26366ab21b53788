"""The Monte Carlo error of a depth, which is a minimum over many correlated shares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pmdepth.core import decisions
from pmdepth.core.chains import Chains
from pmdepth.core.cloud import Cloud
from pmdepth.core.predicates import Predicates
from pmdepth.core.quantiles import Ranked
from pmdepth.core.rows import Array, Rows, chunks
from pmdepth.core.values import VALUE_TIE

#: Runs of draws that are reweighted to show how the rows' errors go together.
BATCHES = 128
#: Reweightings. They leave the error itself uncertain by about 3%.
REPLICATES = 512
#: Shares whose effective sample size is measured, of those nearest the depth.
PROBES = 8
#: A row has a share for each predicate and side. Only its lowest few can come to bind.
SHARES_A_ROW = 4
#: Noise spreads out rows that are in truth tied, and the minimum of tied rows is the most biased.
#: So each row is moved this many standard errors towards the depth before noise is added.
PULL = 1.0


@dataclass(frozen=True, eq=False)
class Noise:
    """How much the shares of one set of draws owe to chance.

    Attributes
    ----------
    cloud, chains, kind
    ess
        Gives the effective sample size of the mean of each of (series, chain, draw).
    within_chains
        Leave out the differences between chains, which are no noise if they have not mixed.
    """

    cloud: Cloud
    chains: Chains
    kind: Predicates
    ess: Callable[[Array], Array]
    within_chains: bool = False

    def depth_error(self, rows: Rows, point: Array | None, aside: int = 0) -> float:
        """Return the root mean square error of a point's depth, or with None the vote's.

        This is a multiplier bootstrap on batches of draws, scaled to the effective sample size.
        It takes the minimum over ``rows`` anew each time, and so includes that minimum's bias.
        """
        positions = np.arange(len(rows) // rows.per_row)
        batches = max(BATCHES // len(self.chains.draws), 2)
        found = []
        for part in chunks(len(positions), rows.per_row * self.chains.weights.size):
            agree = self._agreeing(rows.take_whole(positions[part]), point)
            sums = self.chains.batch_sums(self._influence(agree), batches)
            found.append((self._share(agree), sums.reshape(*agree.shape[:2], -1)))
        shares, sums = (np.concatenate(field) for field in zip(*found, strict=True))
        depth = np.sort(shares[:, 0])[aside]

        probes = np.argsort(np.abs(shares[:, 0] - depth), kind="stable")[:PROBES]
        variance = self._variance(self._agreeing(rows.take_whole(probes), point)[:, 0]).sum()
        if batched := (sums[probes, 0] ** 2).sum():
            sums *= np.sqrt(variance / batched)
        gaps = shares - depth
        gaps = np.sign(gaps) * np.maximum(np.abs(gaps) - PULL * np.linalg.norm(sums, axis=2), 0)
        multipliers = np.random.default_rng(0).normal(size=(sums.shape[2], REPLICATES))
        errors = np.sort((gaps[..., None] + sums @ multipliers).min(axis=1), axis=0)[aside]
        # A unanimous vote shows no noise, but cannot rule out a dissent rarer than one draw.
        return max(float(np.sqrt(np.mean(errors**2))), 1 / self.chains.size)

    def effective_draws(self, rows: Rows) -> float:
        """Return the fewest independent draws that an evenly split vote on a predicate is worth."""
        spread = self.cloud.spread(rows)
        size = self.chains.size
        for at in np.flatnonzero(~spread.constant)[: 4 * PROBES]:
            agree = self.chains.project(rows.take(np.array([at]))) > spread.mean[at]
            share, variance = self._share(agree)[0], self._variance(agree)[0]
            if variance > 0:
                size = min(size, share * (1 - share) / variance)
        return size

    def _agreeing(self, rows: Rows, point: Array | None) -> Array:
        """Return (rows, shares, chain, draw): who makes up each row's shares, the lowest first."""
        values, spread = self.chains.project(rows), self.cloud.spread(rows)
        if self.kind is decisions:
            positive = values > spread.rounding[:, None, None]
            side = (
                self._share(positive) > 0.5 if point is None else rows.at(point) > spread.rounding
            )
            agree = positive == side[:, None, None]
        else:
            if point is None:
                own = Ranked.of(values.reshape(len(rows), -1), self.chains.weights.ravel()).median()
            else:
                own = rows.at(point)
            values -= own[:, None, None]
            tie = (VALUE_TIE * spread.sd + 4 * spread.rounding)[:, None, None]
            agree = np.stack([values <= tie, values >= -tie], axis=1)
        agree = agree.reshape(len(rows) // rows.per_row, -1, *self.chains.weights.shape)
        lowest = np.argsort(self._share(agree), axis=1)[:, :SHARES_A_ROW]
        return agree[np.arange(len(agree))[:, None], lowest]

    def _share(self, agree: Array) -> Array:
        return agree.reshape(*agree.shape[:-2], -1) @ self.chains.weights.ravel()

    def _influence(self, agree: Array) -> Array:
        """Return what each draw adds to the error of a self-normalised share."""
        weights = self.chains.weights
        if self.within_chains:
            share = ((agree * weights).sum(axis=-1) / weights.sum(axis=1))[..., None]
        else:
            share = self._share(agree)[..., None, None]
        # Rounded so that a unanimous vote has no noise at all.
        return (agree - share.round(12)) * weights

    def _variance(self, agree: Array) -> Array:
        """Return the variance of each share of (series, chain, draw)."""
        influence = self._influence(agree) * agree[0].size
        return (influence**2).mean(axis=(1, 2)) / self.ess(influence)
