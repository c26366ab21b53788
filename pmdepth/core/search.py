"""The search for the deepest hypothesis."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from pmdepth.core.arrays import Array, row_chunks
from pmdepth.core.blocks import Blocks, Report
from pmdepth.core.depth import Reached, trimmed_depths
from pmdepth.core.draws import SHARE_TIE, WeightedDraws
from pmdepth.core.kinds import Band, DrawCounts, PredicateKind
from pmdepth.core.predicates import Predicates, ScoredPredicates, stack
from pmdepth.core.subset import sampled_predicates

H = TypeVar("H")

#: An oracle takes predicates, and returns a function from their bands to a point in them, or None.
Oracle: TypeAlias = Callable[[Predicates], Callable[[Band], Array | None]]

#: The limit on predicates times draws that one pass adds to the working set, to bound its memory.
BATCH_CELLS = 2**24

#: Up to this many predicates are counted exactly, which is quicker than `PredicateKind.screen`.
_FEW = 16

#: The most levels that are sorted to choose the next one to try.
_SAMPLED_LEVELS = 2**14


class Solution(NamedTuple):
    """A point, and its depth as counted from the point itself."""

    point: Array
    depth: float
    exact: bool = True  # Whether no point of the class is deeper, by proof.
    set_aside: tuple[Any, ...] = ()  # The labels of the rows that the depth leaves out.
    notes: tuple[str, ...] = ()
    reached: Reached | None = None  # What the search has learnt of each row, if anything.


def highest_level(levels: Array, consistent: Callable[[float], H | None]) -> tuple[float, H]:
    """Bisect for the highest level at which a hypothesis is found (Algorithm 2, step 4).

    ``consistent`` returns a hypothesis that reaches a level, or None. ``levels`` holds the depths
    that can occur, and each distinct one is tried at most once. Every hypothesis reaches level 0.
    """
    levels = np.append(levels, 0).round(14)
    best = None
    probe = levels.max()  # After rows are added the last level often still holds.
    while True:
        found = consistent(float(probe))
        if found is not None:
            best = float(probe), found
        levels = levels[levels < probe if found is None else levels > probe]
        if not len(levels):
            break
        # Weighted draws give millions of levels, so the next to try is the median of a sample.
        sample = np.unique(levels[:: len(levels) // _SAMPLED_LEVELS + 1])
        probe = sample[(len(sample) - 1) // 2]
    if best is None:
        raise RuntimeError("The oracle found no hypothesis, even with no row to agree with.")
    return best


def bisect(levels: Array, consistent: Callable[[float], H | None], report: Report) -> H:
    """Return the hypothesis of `highest_level`, and report each step of the bisection."""
    asked, most = count(), len(levels).bit_length() + 1

    def ask(level: float) -> H | None:
        report(min(next(asked), most - 1), most)
        return consistent(level)

    best = highest_level(levels, ask)[1]
    report(most, most)
    return best


def deepest(
    posterior: WeightedDraws,
    blocks: Blocks[Predicates],
    kind: PredicateKind,
    oracle: Oracle,
    start: Predicates,
) -> Solution:
    """Return the deepest point on all the rows that the oracle can find."""
    return Search(posterior, blocks, kind, start).deepest(oracle)


def among(points: Array) -> Oracle:
    """Return the oracle whose hypotheses are these points. It gives the first that will do."""

    def oracle(predicates: Predicates) -> Callable[[Band], Array | None]:
        values = predicates.at_each(points).T

        def find(band: Band) -> Array | None:
            return next(iter(points[band.holds(values).all(axis=1)]), None)

        return find

    return oracle


class Search:
    """The search on a working set of predicates, which begins as ``start`` and only grows.

    A depth on the working set bounds that on all the rows from above.
    """

    def __init__(
        self,
        posterior: WeightedDraws,
        blocks: Blocks[Predicates],
        kind: PredicateKind,
        start: Predicates,
    ) -> None:
        self._posterior, self._blocks, self._kind = posterior, blocks, kind
        rank = posterior.n_directions
        affordable = max(BATCH_CELLS // len(posterior.draws), rank + 8)
        # Rows end up constraining few group effects, so the batch grows slowly with their number.
        batch = 4 * rank + 64 if rank == posterior.rank else 512 + posterior.rank // 12
        self._least_batch, self._largest_batch = batch, affordable
        self._predicates: list[Predicates] = []
        self._counts: list[DrawCounts] = []
        self._add(sampled_predicates(posterior, start).take(slice(affordable)))

    def deepest(self, oracle: Oracle) -> Solution:
        """Return the deepest point on all the rows that the oracle can find.

        The oracle's best point on the working set is checked in a pass over all the rows. Either it
        reaches its level everywhere, which proves it deepest, or the shallowest predicates join.
        """
        posterior, kind, blocks = self._posterior, self._kind, self._blocks
        level, point, known = 1.0, posterior.origin, None
        while True:
            level, point = self._solve(oracle, self.depth_at_most(point), level)
            batch = self._batch()
            of_block = partial(_missed_in_block, posterior, kind, point, level, batch)
            known, missed = blocks.scan(of_block, known, partial(_shallowest, batch))
            if not len(added := _shallowest(batch, missed).predicates):
                break
            self._add(added)

        # The point reaches `level` everywhere, so recount only if no working predicate is at it.
        if (depth := self.depth_at_most(point)) > level + SHARE_TIE:
            depth = trimmed_depths(posterior, blocks.at(point[None]), kind, 0)[0]
        return Solution(point, float(depth), reached=Reached(level, known))

    def may_reach(self, oracle: Oracle, level: float) -> bool:
        """Tell whether the oracle reaches a level on the working set, as it must on all rows."""
        if level > 1 or ((band := self._band(level)).lower > band.upper).any():
            return False
        return oracle(stack(self._predicates))(band) is not None

    def is_ceiling(self, depth: float) -> bool:
        """Tell whether some predicate of the working set has no value that is deeper than this."""
        return not self.may_reach(lambda _: lambda band: band.lower, depth + 3 * SHARE_TIE)

    def depth_at_most(self, point: Array) -> float:
        """Return a point's depth on the working set."""
        pairs = zip(self._predicates, self._counts, strict=True)
        return min(counts.depth(rows.at(point)).min(initial=1) for rows, counts in pairs)

    def _batch(self) -> int:
        """Return the most predicates that a pass may add.

        Among group effects it grows with the working set, so that passes stay few if most of the
        effects do turn out to be constrained.
        """
        in_groups = self._posterior.n_directions != self._posterior.rank
        half = sum(map(len, self._predicates)) // 2 if in_groups else 0
        return min(max(self._least_batch, half), self._largest_batch)

    def _add(self, predicates: Predicates) -> None:
        self._predicates.append(predicates)
        self._counts.append(self._kind.tally(self._posterior, predicates))

    def _band(self, level: float) -> Band:
        return Band(*np.concatenate([counts.band(level) for counts in self._counts], axis=1))

    def _solve(self, oracle: Oracle, likely: float, at_most: float) -> tuple[float, Array]:
        """Return the highest level and its point. The levels from ``likely`` up are tried first."""
        predicates = stack(self._predicates)
        find = oracle(predicates)
        slack = np.concatenate([counts.slack for counts in self._counts])
        inset = np.concatenate([counts.inset for counts in self._counts])

        def consistent(level: float, inside: bool = False) -> Array | None:
            band = self._band(level).narrowed(inset) if inside else self._band(level)
            point = None if (band.lower > band.upper).any() else find(band)
            # A pass over all rows allows the full slack, so it never adds these predicates again.
            holds = point is not None and band.widened(slack / 2).holds(predicates.at(point)).all()
            return point if holds else None

        for least in (likely - SHARE_TIE, 0):
            every = (counts.levels(least, at_most) for counts in self._counts)
            levels = [each[(least <= each) & (each < at_most)] for each in every]
            level, point = highest_level(np.concatenate([*levels, [at_most]]), consistent)
            if level >= least:
                break
        # The nearest point is on the boundary of the deepest set. Prefer one in its interior.
        within = consistent(level, inside=True) if inset.any() else None
        return level, point if within is None else within


def _shallowest(limit: int, parts: list[ScoredPredicates]) -> ScoredPredicates:
    joined = ScoredPredicates.joined(parts)
    return joined.take(np.argsort(joined.scores, kind="stable")[:limit])


def _missed_in_block(
    posterior: WeightedDraws,
    kind: PredicateKind,
    point: Array,
    level: float,
    limit: int,
    predicates: Predicates,
    known: Band | None,
) -> tuple[Band, ScoredPredicates]:
    """Return some of a block's predicates on which the point misses ``level``, with its depths.

    ``known`` holds intervals of values that reached an earlier level, and is returned up to date.
    Levels only fall, so a predicate is recounted only if its value has left its interval.
    """
    values = predicates.at(point)
    # Those that are screened are also those counted, since computed predicates keep their values.
    screened, places = predicates, np.arange(len(predicates))
    if known is None:
        known = kind.screen(posterior, predicates, level, values)
    else:
        known = Band(*np.array(known))
        suspect = np.flatnonzero(~known.holds(values))
        if len(suspect) > _FEW:
            screened, places[suspect] = predicates.take(suspect), np.arange(len(suspect))
            band = kind.screen(posterior, screened, level, values[suspect])
            known.lower[suspect], known.upper[suspect] = band

    # Count those farthest outside first. Stop once enough miss, as a later pass finds the rest.
    suspect = np.flatnonzero(~known.holds(values))
    beyond = np.maximum(known.lower - values, values - known.upper)[suspect]
    suspect = suspect[np.argsort(-beyond, kind="stable")]
    missed, depths = suspect[:0], np.empty(0)
    for part in row_chunks(len(suspect), len(posterior.draws)):
        which = suspect[part]
        counts = kind.tally(posterior, screened.take(places[which]))
        band = counts.band(level).widened(counts.slack)
        known.lower[which], known.upper[which] = band
        short = ~band.holds(values[which])
        missed = np.append(missed, which[short])
        depths = np.append(depths, counts.depth(values[which])[short])
        if len(missed) >= min(limit / 2, len(predicates) / 8):
            break
    return known, ScoredPredicates(predicates.take(missed), depths)
