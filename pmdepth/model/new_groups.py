"""The effects that each draw gives a group that the model has not seen.

A model has one *new effect* for each number that varies by group, such as an intercept or a slope.
Every unseen group shares them where rows are described one by one. Where rows are summed or
ranked, each unseen label has effects of its own; see `ByLabel`.
"""

from __future__ import annotations

import zlib
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.model.designs import Design, InputRows
from pmdepth.model.expressions import Constant, Factor
from pmdepth.model.terms import Terms

#: Pairs of this many fixed permutations give the labels millions of different orders of the draws.
ORDERS = 64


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
    """The effects of an unseen group in each draw. Each array is (draws, outputs, effects)."""

    values: Array
    #: The mean and standard deviation of the distribution that each value was drawn from.
    centres: Array
    sds: Array
    #: The (outputs, effects) mean of the values over the whole posterior.
    mean: Array

    def take(self, which: Array | slice) -> NewEffects:
        return NewEffects(self.values[which], self.centres[which], self.sds[which], self.mean)

    def part(self, outputs: Any, effects: Any) -> NewEffects:
        """Select some outputs and some effects."""
        each = self.values, self.centres, self.sds, self.mean
        return NewEffects(*(x[..., outputs, :][..., effects] for x in each))

    @classmethod
    def borrowed(cls, terms: Terms, slopes: Array, mean: Array, in_order: bool) -> NewEffects:
        """Give each draw the effects of one known group, from (draws, outputs, columns) slopes.

        The groups are picked at even steps. ``in_order`` sorts them by their ``mean`` first, so
        that a few draws cover their range.
        """
        average = terms.averaged(mean)
        values, centres, sds = np.empty((3, len(slopes), *average.shape))
        for each in groupings(terms):
            known, at = each.of_known_groups(slopes), each.positions
            order = np.random.default_rng(each.seed).permutation(len(slopes))
            chosen = ((order + 0.5) * known.shape[-1] / len(slopes)).astype(int)
            if in_order:
                leading = each.of_known_groups(mean[-1])[: each.n_leading].sum(axis=0)
                chosen = leading.argsort(kind="stable")[chosen]
            values[..., at] = known[np.arange(len(slopes)), ..., chosen]
            centres[..., at], sds[..., at] = known.mean(axis=-1), known.std(axis=-1)
        return cls(values, centres, sds, average)

    @cached_property
    def scores(self) -> Array:
        """The values, standardised within each draw, and then over the draws."""
        scores = (self.values - self.centres) / np.where(self.sds > 0, self.sds, np.inf)
        scores = scores - scores.mean(axis=0)
        return scores / np.where(scores.any(axis=0), scores.std(axis=0), 1)


class ByLabel:
    """Gives each unseen label effects of its own, the same on all its rows and in all blocks.

    A draw keeps its own mean and standard deviation, and takes the standardised value of another
    draw. That is right for a family of locations and scales, such as the normal. For any other
    family it keeps those two moments.
    """

    def __init__(self, seed: int = 0) -> None:
        self._seed, self._rng = seed, np.random.default_rng(seed)

    def keys(self, terms: Terms, design: Design) -> Array:
        """Return a (rows, groupings) hash of each row's labels."""
        rows = InputRows.of(terms, terms.without_fixed(design.inputs()), True, True)
        keys = []
        for each in groupings(terms):
            if any(isinstance(x.source, Constant) for x in each.factors):
                # Each row is a group of its own.
                keys.append(self._rng.integers(2**63, size=len(design), dtype=np.uint64))
            else:
                labels = dict(enumerate(x for y in each.factors for x in rows.labels(y)))
                keys.append(pd.util.hash_pandas_object(pd.DataFrame(labels), index=False))
        return np.column_stack(keys)

    def effects(self, terms: Terms, new: NewEffects, keys: Array) -> Array:
        """Return the (rows, draws, outputs, effects) effects of the rows that have these keys."""
        found, count = np.empty((len(keys), *new.values.shape)), len(new.values)
        for each, key in zip(groupings(terms), (keys >> 1).astype(np.int64).T, strict=True):
            # A label's order of the draws is made of two fixed orders, with a rotation between.
            orders = _orders(each.seed, self._seed, count)
            first, second, turn = np.unravel_index(
                key % (ORDERS * orders.size), (ORDERS,) * 2 + (count,)
            )
            others = orders[first[:, None], (orders[second] + turn[:, None]) % count]
            centres, sds, scores = (
                x[..., each.positions] for x in (new.centres, new.sds, new.scores)
            )
            found[..., each.positions] = centres + sds * scores[others]
        return found


@lru_cache(maxsize=8)
def _orders(grouping: int, seed: int, count: int) -> Array:
    """Return `ORDERS` permutations of so many draws."""
    rng = np.random.default_rng([grouping, seed])
    return rng.permuted(np.tile(np.arange(count), (ORDERS, 1)), axis=1)
