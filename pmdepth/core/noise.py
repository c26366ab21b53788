"""The Monte Carlo error of a depth, which is a minimum over many correlated shares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.chains import Chains
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.kinds import PredicateKind
from pmdepth.core.predicates import Predicates

#: The number of runs of consecutive draws that the bootstrap reweights.
BATCHES = 128
#: The number of bootstrap replicates. They leave the error itself uncertain by about 3%.
REPLICATES = 512
#: The effective sample size is measured on so many rows near the depth, and so many slow ones.
PROBES = 8
#: Each chain is cut into so many stretches to find the rows that mix most slowly.
SLOW_STRETCHES = 4
#: A row has a share for each predicate and side. Only its lowest few can become the minimum.
SHARES_A_ROW = 4
#: Noise spreads out rows that are in truth tied, and the minimum of tied rows is the most biased.
#: So each row is moved this many standard errors towards the depth before noise is added.
SHRINKAGE = 1.0


@dataclass(frozen=True, eq=False)
class MonteCarloError:
    """The Monte Carlo error of the shares that are counted from one set of draws."""

    posterior: WeightedDraws
    chains: Chains
    kind: PredicateKind
    #: Gives the effective sample size of the mean of each series in (series, chain, draw).
    ess: Callable[[Array], Array]
    #: Leave out the differences between chains, which are not noise if they have not mixed.
    within_chains: bool = False

    def replicate_errors(
        self, predicates: Predicates, point: Array | None, aside: int = 0
    ) -> Array:
        """Return simulated errors of a point's depth, or with None of the vote's.

        This is a multiplier bootstrap on batches of draws, scaled to the effective sample size.
        It takes the minimum over ``predicates`` anew each time, and so includes that minimum's
        bias. Every call reweights the batches alike, so the errors of two points are paired.
        """
        batches = max(BATCHES // len(self.chains.draws), 2)
        found = []
        for part in predicates.row_chunks(self.chains.weights.size):
            agree = self._agreeing(predicates.take_whole(part), point)
            sums = self.chains.batch_sums(self._influence(agree), batches)
            found.append((self._share(agree), sums))
        shares, sums = (np.concatenate(field) for field in zip(*found, strict=True))
        gaps = shares - np.sort(shares[:, 0])[aside]
        sums = sums.reshape(*shares.shape, -1) * self._scales(predicates, point, gaps, sums)
        shrunk = np.abs(gaps) - SHRINKAGE * np.linalg.norm(sums, axis=2)
        gaps = np.sign(gaps) * np.maximum(shrunk, 0)
        multipliers = np.random.default_rng(0).normal(size=(sums.shape[2], REPLICATES))
        return np.sort((gaps[..., None] + sums @ multipliers).min(axis=1), axis=0)[aside]

    def size_of(self, errors: Array) -> Array:
        """Return the root mean square of simulated errors, which lie along the last axis."""
        # A unanimous vote shows no noise, but cannot rule out a minority rarer than one draw.
        return np.maximum(np.sqrt(np.mean(errors**2, axis=-1)), 1 / self.chains.size)

    def effective_draws(self, predicates: Predicates) -> float:
        """Return the least effective sample size of a vote on a predicate's side of its mean."""
        if not len(predicates):
            return self.chains.size
        means = predicates.at(self.posterior.origin)
        agree = self.chains.project(predicates) > means[:, None, None]
        share, variance = self._share(agree), self._variance(agree)
        sizes = (share * (1 - share))[variance > 0] / variance[variance > 0]
        return float(sizes.min(initial=self.chains.size))

    def _scales(
        self, predicates: Predicates, point: Array | None, gaps: Array, sums: Array
    ) -> Array:
        """Return the factor for each row that gives its batch sums the variance implied by the ESS.

        Batches that are shorter than the autocorrelation time understate the noise. The rows whose
        depths have the smallest ``gaps`` give a common factor, and the slowest rows get their own.
        """
        batched = np.square(sums[:, 0]).sum(axis=(1, 2))
        stretched = np.square(self.chains.batch_sums(sums[:, 0], SLOW_STRETCHES)).sum(axis=(1, 2))
        near = np.argsort(np.abs(gaps[:, 0]), kind="stable")[:PROBES]
        slow = np.argsort(-stretched, kind="stable")[:PROBES]
        measured = predicates.take_whole(np.append(near, slow))
        of_near, of_slow = np.split(self._variance(self._agreeing(measured, point)[:, 0]), 2)
        common = of_near.sum() / batched[near].sum() if batched[near].any() else 1.0
        scales = np.full(len(batched), common)
        scales[slow] = np.maximum(of_slow / np.where(batched[slow] > 0, batched[slow], 1), common)
        return np.sqrt(scales)[:, None, None]

    def _agreeing(self, predicates: Predicates, point: Array | None) -> Array:
        """Mark the draws in each row's lowest few shares, as (rows, shares, chain, draw)."""
        values = self.chains.project(predicates).reshape(len(predicates), -1)
        own = None if point is None else predicates.at(point)
        moments = self.posterior.spread(predicates)
        agree = self.kind.agreeing(values, self.chains.weights.ravel(), moments, own)
        agree = agree.reshape(predicates.n_rows, -1, *self.chains.weights.shape)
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
        """Return the variance of each share, given which (series, chain, draw) agree."""
        influence = self._influence(agree) * agree[0].size
        return (influence**2).mean(axis=(1, 2)) / self.ess(influence)
