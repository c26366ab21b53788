"""What autocorrelation does to the votes: Monte Carlo error, slow mixing and chains that differ."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse, special

from pmdepth.core.arrays import Array, row_chunks
from pmdepth.core.blocks import Blocks, in_threads
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.kinds import PredicateKind
from pmdepth.core.predicates import Averages, Predicates, Predictions, ScoredPredicates, stack
from pmdepth.core.subset import sampled_predicates

#: Each chain is cut into this many segments, whose votes are compared to estimate autocorrelation.
#: With more they would be too short to show slow mixing, and with fewer the estimate too noisy.
STRETCHES = 8

#: Chains whose shares of the vote differ by less get no warning, even if that is significant.
NOTABLE = 0.1

#: The nominal chance of a false alarm. It is set low because the test rests on an estimated
#: autocorrelation, and because a stuck chain fails it by a wide margin anyway.
FALSE_ALARM = 1e-5


#: The number of predicates, the slowest to mix, whose effective sample size is measured.
SLOWEST = 12

#: A decision whose mean is this many standard deviations from its cut is treated as unanimous.
SETTLED = 4.0

#: The number of runs of consecutive draws that the bootstrap reweights.
BATCHES = 128
#: The number of bootstrap replicates. They leave the error itself uncertain by about 3%.
REPLICATES = 512
#: The effective sample size is measured on this many rows nearest the depth, and as many slow ones.
PROBES = 8
#: Each chain is cut into so many stretches to find the rows that mix most slowly.
SLOW_STRETCHES = 4
#: A row has a share of agreeing draws for each predicate and side. This many lowest are simulated.
SHARES_A_ROW = 4
#: Noise spreads out rows that are in truth tied, and the minimum of tied rows is the most biased.
#: So each row is moved this many standard errors towards the depth before noise is added.
SHRINKAGE = 1.0


@dataclass(frozen=True, eq=False)
class Chains:
    """The draws of each chain, in the order that they were sampled."""

    draws: Array  # (chain, draw, coefficient)
    weights: Array  # (chain, draw), with a sum of 1
    positions: Array  # The position of each chain among those that the user gave.

    @classmethod
    def of(cls, draws: Array, weights: Array | None) -> Self:
        """Leave out chains of no weight, and join chains too short to show autocorrelation."""
        weights = np.ones(draws.shape[:2]) if weights is None else weights
        if not (used := weights.any(axis=1)).all():
            draws, weights = draws[used], weights[used]
        if draws.shape[1] < STRETCHES:
            draws, weights = draws.reshape(1, -1, draws.shape[2]), weights.reshape(1, -1)
        return cls(draws, weights / weights.sum(), np.flatnonzero(used))

    @property
    def size(self) -> float:
        """Kish's effective sample size of the weights, which ignores autocorrelation."""
        return float(1 / (self.weights**2).sum())

    def project(self, predicates: Predicates) -> Array:
        """Return the (predicates, chain, draw) values of a few predicates."""
        values = predicates.at_each(self.draws.reshape(-1, self.draws.shape[2]))
        return values.reshape(len(predicates), *self.weights.shape)

    def stretches(self, posterior: WeightedDraws) -> Averages:
        """Return the averages over the `STRETCHES` segments of every chain."""
        deviations = (self.draws - posterior.origin).clip(-posterior.reach, posterior.reach)
        sums = self.batch_sums(np.moveaxis(deviations, -1, 0) * self.weights, STRETCHES)
        mass = self.batch_sums(self.weights, STRETCHES).ravel().clip(min=1e-300)
        ends = self.batch_sums(np.ones(self.weights.shape, int), STRETCHES).cumsum()
        cells = self.weights.ravel(), np.arange(self.weights.size), np.append(0, ends)
        weights = sparse.diags_array(1 / mass) @ sparse.csr_array(cells)
        points = posterior.origin + (sums.reshape(-1, len(mass)) / mass).T
        return Averages(self.draws.reshape(-1, self.draws.shape[2]), weights, points)

    def batch_sums(self, series: Array, batches: int) -> Array:
        """Cut the last axis into so many runs of consecutive draws, and sum each run."""
        length = series.shape[-1]
        starts = np.arange(min(batches, length)) * length // min(batches, length)
        return np.add.reduceat(series, starts, axis=-1)


class ChainDisagreement(NamedTuple):
    """Chains that vote unlike the rest, and the widest gap between their share and the rest's."""

    chains: list[int]
    others: list[int]
    gap: float


def chain_disagreement(
    posterior: WeightedDraws, chains: Chains, predicates: Predicates, about_mean: bool
) -> ChainDisagreement | None:
    """Find the chains whose votes differ from the others' by more than their own noise.

    A draw votes on whether each predicate is positive, or with ``about_mean`` above its mean. The
    most deviant chain is removed, repeatedly, until the remaining chains agree.
    """
    if len(chains.draws) < 2:
        return None
    positive = _votes_by_stretch(posterior, chains, predicates, about_mean)
    if not len(positive):
        return None
    total = chains.batch_sums(chains.weights, STRETCHES)
    mass, votes = total.sum(axis=1), positive.sum(axis=2)
    sizes = mass**2 / (chains.weights**2).sum(axis=1)
    sizes = sizes / _correlation_time(positive, total, chains.weights)[:, None]
    critical = special.chdtri(1, FALSE_ALARM / votes.size)

    agreeing, apart = list(range(len(mass))), []
    while len(agreeing) > 1:
        evidence = _evidence((votes / mass)[:, agreeing].clip(0, 1), sizes[:, agreeing])
        if evidence.max() <= critical:
            break
        # Of two chains that are as far from each other, the later one is set apart.
        score = np.where(evidence.max(axis=0) > critical, evidence.sum(axis=0), 0).astype("f4")
        apart.append(agreeing.pop(len(score) - 1 - int(score[::-1].argmax())))
    if not apart:
        return None
    rest = votes[:, agreeing].sum(axis=1) / mass[agreeing].sum()
    gap = np.abs((votes / mass)[:, apart] - rest[:, None]).max()
    labels = chains.positions
    return ChainDisagreement(labels[sorted(apart)].tolist(), labels[agreeing].tolist(), float(gap))


def effective_size(posterior: WeightedDraws, chains: Chains, predicates: Predicates) -> float:
    """Return a rough effective sample size of the predicates' values, from weights and mixing.

    The autocorrelation time is rounded down to a power of two, so that independent draws give the
    same result in any order.
    """
    positive = _votes_by_stretch(posterior, chains, predicates, True)
    if not len(positive) or chains.weights.shape[1] < STRETCHES**2:
        return chains.size
    total = chains.batch_sums(chains.weights, STRETCHES)
    time = np.median(_correlation_time(positive, total, chains.weights))
    return chains.size / 2 ** int(np.log2(time))


def _votes_by_stretch(
    posterior: WeightedDraws, chains: Chains, predicates: Predicates, about_mean: bool
) -> Array:
    """Return the weight that votes positive, as (predicates that vary, chain, stretch)."""
    predicates = sampled_predicates(posterior, predicates)
    moments = posterior.spread(predicates)
    if not len(varying := np.flatnonzero(~moments.constant)):
        return np.empty((0, len(chains.draws), STRETCHES))
    cut = moments.rounding + (moments.mean if about_mean else 0)
    predicates = predicates.shifted(-cut).take(varying)
    parts = list(row_chunks(len(predicates), chains.weights.size))

    def count(at: int) -> Array:
        votes = chains.project(predicates.take(parts[at])) > 0
        return chains.batch_sums(votes * chains.weights, STRETCHES)

    return np.concatenate(in_threads(count, len(parts)))


def _correlation_time(positive: Array, total: Array, weights: Array) -> Array:
    """Return the autocorrelation time of each predicate's votes, judged within chains.

    It is the ratio of the variance between a chain's segments to that within them. The estimate for
    one predicate is noisy, so it is never taken below the pooled estimate for all of them, or 1.
    """
    mass = total.sum(axis=1)
    shares = positive.sum(axis=2) / mass
    between = ((positive - shares[..., None] * total) ** 2).sum(axis=(1, 2))
    between *= STRETCHES / (STRETCHES - 1)
    within = positive * (1 - positive / np.where(total > 0, total, 1))
    within = within.sum(axis=2) @ ((weights**2).sum(axis=1) / mass)
    floor = (weights**2).max()
    typical = between.sum() / (within.sum() + floor)
    return np.maximum(between / (within + floor), max(typical, 1))


def _evidence(shares: Array, sizes: Array) -> Array:
    """Return each chain's likelihood-ratio statistic against the rest; 0 if the gap is small."""
    votes, all_sizes = shares * sizes, sizes.sum(axis=1, keepdims=True)
    pooled = (votes.sum(axis=1, keepdims=True) / all_sizes).clip(1e-12, 1 - 1e-12)
    rest_sizes = all_sizes - sizes
    rest = ((votes.sum(axis=1, keepdims=True) - votes) / rest_sizes).clip(0, 1)

    def divergence(share: Array) -> Array:
        return special.rel_entr(share, pooled) + special.rel_entr(1 - share, 1 - pooled)

    statistic = 2 * (sizes * divergence(shares) + rest_sizes * divergence(rest))
    return np.where(np.abs(shares - rest) > NOTABLE, statistic, 0)


def slowest_predicates(
    posterior: WeightedDraws, chains: Chains, blocks: Blocks, decisions: bool
) -> Predicates:
    """Return the predicates, of all the rows, that mix most slowly.

    An effective sample size for every row would cost far more than the median. But a predicate's
    averages over long segments of a chain show its mixing, and if it is linear they take only a
    few dozen products a row. Unanimous decisions are returned only if there are no others.
    """
    averages = chains.stretches(posterior)
    mass = chains.batch_sums(chains.weights, STRETCHES).ravel()

    def of_block(predicates: Predicates) -> ScoredPredicates:
        moments = posterior.spread(predicates)
        varying = np.flatnonzero(~moments.constant)
        predicates, sd = predicates.take(varying), moments.sd[varying]
        gaps = predicates.averaged(averages) - moments.mean[varying, None]
        between = np.linalg.norm(gaps * mass, axis=1) / sd
        distance = np.abs(moments.mean[varying]) / sd
        scores = np.where(decisions & (distance > SETTLED), -distance, between)
        return ScoredPredicates(predicates, scores).take(_highest_distinct(scores))

    def merge(parts: list[ScoredPredicates]) -> ScoredPredicates:
        joined = ScoredPredicates.joined(parts)
        return joined.take(_highest_distinct(joined.scores))

    predicates, scores = merge(blocks.map(of_block, merge))
    return predicates.take(scores >= 0) if (scores >= 0).any() else predicates


def _highest_distinct(scores: Array) -> Array:
    # Rows that differ only by a factor have one score, and would crowd out the others.
    return np.unique(-scores.astype(np.float32), return_index=True)[1][:SLOWEST]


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

    def replicate_errors(self, block: Predictions, aside: int = 0) -> Array:
        """Return simulated errors of one hypothesis's depth, or with none of the vote's.

        This is a multiplier bootstrap on batches of draws, scaled to the effective sample size.
        It takes the minimum over the rows anew each time, and so includes that minimum's
        bias. Every call reweights the batches alike, so the errors of two depths are paired.
        """
        batches = max(BATCHES // len(self.chains.draws), 2)
        found = []
        for part in block.predicates.row_chunks(self.chains.weights.size):
            agree = self._agreeing(block.take_rows(part))
            sums = self.chains.batch_sums(self._influence(agree), batches)
            found.append((self._share(agree), sums))
        shares, sums = (np.concatenate(field) for field in zip(*found, strict=True))
        gaps = shares - np.sort(shares[:, 0])[aside]
        sums = sums.reshape(*shares.shape, -1) * self._scales(block, gaps, sums)
        shrunk = np.abs(gaps) - SHRINKAGE * np.linalg.norm(sums, axis=2)
        gaps = np.sign(gaps) * np.maximum(shrunk, 0)
        multipliers = np.random.default_rng(0).normal(size=(sums.shape[2], REPLICATES))
        return np.sort((gaps[..., None] + sums @ multipliers).min(axis=1), axis=0)[aside]

    def size_of(self, errors: Array) -> Array:
        """Return the root mean square of simulated errors, which lie along the last axis."""
        # A unanimous vote shows no noise, but cannot rule out a minority rarer than one draw.
        return np.maximum(np.sqrt(np.mean(errors**2, axis=-1)), 1 / self.chains.size)

    def effective_draws(self, predicates: Predicates) -> float:
        """Return the least ESS, over the predicates, of the indicator of exceeding the mean."""
        if not len(predicates):
            return self.chains.size
        means = self.posterior.spread(predicates).mean
        agree = self.chains.project(predicates) > means[:, None, None]
        share, variance = self._share(agree), self._variance(agree)
        sizes = (share * (1 - share))[variance > 0] / variance[variance > 0]
        return float(sizes.min(initial=self.chains.size))

    def _scales(self, block: Predictions, gaps: Array, sums: Array) -> Array:
        """Return the factor for each row that gives its batch sums the variance implied by the ESS.

        Batches that are shorter than the autocorrelation time understate the noise. The rows whose
        depths have the smallest ``gaps`` give a common factor, and the slowest rows get their own.
        """
        batched = np.square(sums[:, 0]).sum(axis=(1, 2))
        stretched = np.square(self.chains.batch_sums(sums[:, 0], SLOW_STRETCHES)).sum(axis=(1, 2))
        near = np.argsort(np.abs(gaps[:, 0]), kind="stable")[:PROBES]
        slow = np.argsort(-stretched, kind="stable")[:PROBES]
        measured = block.take_rows(np.append(near, slow))
        of_near, of_slow = np.split(self._variance(self._agreeing(measured)[:, 0]), 2)
        common = of_near.sum() / batched[near].sum() if batched[near].any() else 1.0
        scales = np.full(len(batched), common)
        scales[slow] = np.maximum(of_slow / np.where(batched[slow] > 0, batched[slow], 1), common)
        return np.sqrt(scales)[:, None, None]

    def _agreeing(self, block: Predictions) -> Array:
        """Mark the agreeing draws for each row's lowest shares, as (rows, shares, chain, draw)."""
        predicates, own = stack([block.predicates]), next(iter(block.values), None)
        values = self.chains.project(predicates).reshape(len(predicates), -1)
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
