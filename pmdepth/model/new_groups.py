"""The effects that each draw gives a group that the model has not seen.

A model has one *new effect* for each number that varies by group, such as an intercept or a slope.
Every unseen group shares them where rows are described one by one. Where rows are summed or
ranked, each unseen label has effects of its own; see `told_apart`.
"""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.designs import Design, InputRows
from pmdepth.model.expressions import Constant, Factor
from pmdepth.model.levels import UNSEEN
from pmdepth.model.terms import Terms

#: Pairs of this many fixed permutations give the labels millions of different orders of the draws.
ORDERS = 64

#: The probabilities at which each draw keeps the quantiles of a new effect.
KNOTS = special.ndtr(np.linspace(-2.8, 2.8, 9))


class GroupEffects(NamedTuple):
    """The effects that vary over one set of groups, such as the shops' intercepts and slopes."""

    factors: tuple[Factor, ...]
    #: Their positions among all the new effects.
    positions: Array
    #: Of shape (effects, groups): each known group's design column or parameter, and its multiple.
    columns: Array
    weights: Array
    #: How many of the effects come from the first term.
    n_leading: int

    @property
    def seed(self) -> int:
        return zlib.crc32(repr([factor.name for factor in self.factors]).encode())

    def of_known_groups(self, slopes: Array) -> Array:
        """Return the (..., effects, groups) values that (..., columns) slopes give the groups."""
        return slopes[..., self.columns] * self.weights


def groupings(terms: Terms) -> list[GroupEffects]:
    """Gather the effects of `Terms.group_effects` that vary over the same groups."""
    found, start = defaultdict(list), 0
    for factors, columns, weights in terms.group_effects:
        key = tuple((x.name, len(x.levels)) for x in factors)
        found[key].append((factors, start + np.arange(len(columns)), columns, weights))
        start += len(columns)
    parts = (zip(*each, strict=True) for each in found.values())
    return [
        GroupEffects(factors[0], np.hstack(at), np.vstack(columns), np.vstack(weights), len(at[0]))
        for factors, at, columns, weights in parts
    ]


@dataclass(frozen=True, eq=False)
class NewEffects:
    """The effects of an unseen group in each draw."""

    #: Of shape (draws, outputs, effects).
    values: Array
    #: The (draws, `KNOTS`, outputs, effects) quantiles of the distribution that each is from.
    quantiles: Array
    #: The (outputs, effects) mean of the values over the whole posterior.
    mean: Array

    def take(self, which: Array | slice) -> NewEffects:
        return NewEffects(self.values[which], self.quantiles[which], self.mean)

    def part(self, outputs: Any, effects: Any) -> NewEffects:
        """Select some outputs and some effects."""
        each = self.values, self.quantiles, self.mean
        return NewEffects(*(x[..., outputs, :][..., effects] for x in each))

    @classmethod
    def borrowed(cls, terms: Terms, slopes: Array, mean: Array, in_order: bool) -> NewEffects:
        """Give each draw the effects of one known group, from (draws, outputs, columns) slopes.

        The groups are picked at even steps. ``in_order`` sorts them by their ``mean`` first, so
        that a few draws cover their range.
        """
        average = terms.averaged(mean)
        values = np.empty((len(slopes), *average.shape))
        quantiles = np.empty((len(slopes), len(KNOTS), *average.shape))
        for each in groupings(terms):
            known, at = each.of_known_groups(slopes), each.positions
            order = np.random.default_rng(each.seed).permutation(len(slopes))
            chosen = ((order + 0.5) * known.shape[-1] / len(slopes)).astype(int)
            if in_order:
                leading = each.of_known_groups(mean[-1])[: each.n_leading].sum(axis=0)
                chosen = leading.argsort(kind="stable")[chosen]
            values[..., at] = known[np.arange(len(slopes)), ..., chosen]
            quantiles[..., at] = quantiles_of(known)
        return cls(values, quantiles, average)

    @property
    def medians(self) -> Array:
        return self.quantiles[:, len(KNOTS) // 2]

    def of_groups(self, terms: Terms, numbers: Array) -> Array:
        """Return the (rows, draws, outputs, effects) effects of the groups that `told_apart` gave.

        Group 0 has `values`. Any other takes in each draw the value of another draw, carried from
        that draw's quantiles to this one's. That is exact for a family of locations and scales,
        such as the normal. For any other it interpolates, and stays within the simulated range.
        """
        found, count = np.empty((len(numbers), *self.values.shape)), len(self.values)
        for each, own in zip(groupings(terms), numbers.T, strict=True):
            # A group's order of the draws is made of two fixed orders, with a rotation between.
            orders, shape = _orders(each.seed, count), (ORDERS, ORDERS, count)
            keys = (pd.util.hash_array(own) % np.uint64(np.prod(shape))).astype(np.int64)
            first, second, turn = np.unravel_index(keys, shape)
            others = orders[first[:, None], (orders[second] + turn[:, None]) % count]
            values, knots = self.values[..., each.positions], self.quantiles[..., each.positions]
            places = self._places[..., each.positions][others]
            below = places.clip(0, len(KNOTS) - 2).astype(int)
            draw, *rest = np.ix_(*map(np.arange, values.shape))
            low, high = knots[draw, below, *rest], knots[draw, below + 1, *rest]
            least, most = self._range[..., each.positions]
            carried = (low + (places - below) * (high - low)).clip(least, most)
            carried[own == 0] = values
            found[..., each.positions] = carried
        return found

    @cached_property
    def _places(self) -> Array:
        """Each value's position among its own draw's quantiles, as a fraction of an index."""
        values, knots = self.values[:, None], self.quantiles
        under, up_to = (knots < values).sum(axis=1), (knots <= values).sum(axis=1)
        below = (under - 1).clip(0, len(KNOTS) - 2)
        low, high = (np.take_along_axis(knots, x[:, None], 1)[:, 0] for x in (below, below + 1))
        between = below + (self.values - low) / np.where(high > low, high - low, np.inf)
        return np.where(up_to > under, (under + up_to - 1) / 2, between)

    @cached_property
    def _range(self) -> Array:
        every = np.concatenate([self.values, self.quantiles[:, 0], self.quantiles[:, -1]])
        return np.stack([every.min(axis=0), every.max(axis=0)])


def quantiles_of(effects: Array) -> Array:
    """Return the (draws, `KNOTS`, ...) quantiles of (draws, ..., groups) effects."""
    return np.moveaxis(np.sort(effects)[..., (KNOTS * effects.shape[-1]).astype(int)], -1, 1)


def told_apart(terms: Terms | None, blocks: Sequence[Design], sums: Array) -> list[Design]:
    """Give the unseen groups of each sum the numbers from 0 on, in `Design.group_numbers`.

    ``sums`` has a code for each row of the blocks. If no sum has two unseen groups of one kind,
    the blocks stay as they are.
    """
    if terms is None or not (kinds := groupings(terms)):
        return list(blocks)
    hashes, unseen = map(np.vstack, zip(*(_labels(terms, x) for x in blocks), strict=True))
    numbers, labels = np.zeros(hashes.shape, np.int64), []
    for at, (each, rows) in enumerate(zip(kinds, unseen.T, strict=True)):
        by_row = any(isinstance(x.source, Constant) for x in each.factors)
        own = np.flatnonzero(rows) if by_row else hashes[rows, at]
        ranks = pd.Series(own).groupby(sums[rows]).rank(method="dense")
        numbers[rows, at] = ranks.to_numpy(np.int64) - 1
        labels.append(pd.MultiIndex.from_arrays([sums[rows], own]))
    for (a, of_a), (b, of_b) in combinations(zip(kinds, labels, strict=True), 2):
        if of_a.isin(of_b).any() and np.isin(a.columns, b.columns).any():
            raise ValueError(
                f"One unseen group is in both {listed(x.name for x in a.factors + b.factors)}, "
                "which share their effects. Sum or rank the rows of each column separately."
            )
    if not numbers.any():
        return list(blocks)
    parts = np.split(numbers, np.cumsum([len(x) for x in blocks])[:-1])
    return [replace(x, group_numbers=own) for x, own in zip(blocks, parts, strict=True)]


def drawn_again(design: Design, repeat: int) -> Design:
    """Return rows whose unseen groups, after the first, have other effects for each ``repeat``."""
    if (numbers := design.group_numbers) is None:
        return design
    return replace(design, group_numbers=numbers + (numbers > 0) * (repeat << 40))


def _labels(terms: Terms, design: Design) -> tuple[Array, Array]:
    """Return a (rows, groupings) hash of the rows' labels, and a mask of those that are unseen."""
    rows = InputRows.of(terms, terms.without_fixed(design.inputs()), True, True)
    evaluation = rows.evaluation()
    hashes = np.zeros((len(design), len(kinds := groupings(terms))), np.uint64)
    unseen = np.zeros(hashes.shape, bool)
    for at, each in enumerate(kinds):
        for factor in each.factors:
            unseen[:, at] |= (evaluation.codes(factor) == UNSEEN) & ~design.blank
        if not any(isinstance(x.source, Constant) for x in each.factors):
            hashes[:, at] = rows.label_hashes(each.factors)
    return hashes, unseen


@lru_cache(maxsize=8)
def _orders(seed: int, count: int) -> Array:
    """Return `ORDERS` permutations of so many draws."""
    rng = np.random.default_rng(seed)
    return rng.permuted(np.tile(np.arange(count), (ORDERS, 1)), axis=1)
