"""The search for the deepest hypothesis, and the robust centre that it stays nearest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Blocks, Report, in_threads
from pmdepth.core.draws import SHARE_TIE, WeightedDraws
from pmdepth.core.kinds import Band, DrawCounts, PredicateKind
from pmdepth.core.predicates import Predicates, stack
from pmdepth.core.products import row_chunks
from pmdepth.core.subset import thinned
from pmdepth.core.values import SortedValues

#: A ridge penalty towards the mean, relative to the rows' weight in an average direction. It
#: fixes the directions that no row sees, and stops nearly collinear columns from magnifying noise.
CENTRE_RIDGE = 1e-2


def centre(posterior: WeightedDraws, predicates: Predicates) -> Array:
    """Return the least-squares fit to each predicate's median, weighted by its quartiles.

    Unlike the mean it survives a stuck chain, and unlike marginal medians a rotation.
    """
    if posterior.residuals is not None:  # No subset of the rows has every group.
        return posterior.origin + posterior.residuals.middle
    predicates = thinned(posterior, predicates)
    moments = posterior.spread(predicates)
    varying = np.flatnonzero(~moments.constant)
    if not len(varying):
        return posterior.origin
    matrix, sd = predicates.matrix[varying], moments.sd[varying]
    parts = list(row_chunks(len(varying), len(posterior.draws)))

    def middle(at: int) -> Array:
        ordered = SortedValues.of(matrix[parts[at]] @ posterior.draws.T, posterior.weights)
        lower, upper = ordered.band(0.25)
        return np.array([ordered.median(), upper - lower])

    median, width = np.concatenate(in_threads(middle, len(parts)), axis=1)
    width = np.where(width > 1e-6 * sd + moments.rounding[varying], width, sd)
    design = matrix @ posterior.basis / width[:, None]
    ridge = CENTRE_RIDGE * (design**2).sum() / min(design.shape)
    # The ridge bounds the condition of the normal equations, so they lose nothing.
    normal = design.T @ design + ridge * np.eye(posterior.rank)
    target = (median - matrix @ posterior.origin) / width
    return posterior.origin + posterior.basis @ np.linalg.solve(normal, design.T @ target)


Hypothesis = TypeVar("Hypothesis")

#: Predicates times draws that join the working set at a time. Counts of values store that many.
BATCH_CELLS = 2**24

#: So few predicates are counted exactly in less time than it takes to screen them.
_FEW = 16

#: The most levels that are sorted to choose the next one to try.
_SAMPLED_LEVELS = 2**14


class Oracle(Protocol):
    """Finds a hypothesis that reaches a level, or tells that there is none."""

    def __call__(self, predicates: Predicates) -> Callable[[Band], Array | None]:
        """Return a function that finds coefficients inside a band on ``predicates``, or None."""


class DeepestPoint(NamedTuple):
    """A deepest point, and its depth as counted from the point itself."""

    point: Array
    depth: float


def highest_level(
    levels: Array, consistent: Callable[[float], Hypothesis | None]
) -> tuple[float, Hypothesis]:
    """Bisect for the highest level at which the oracle finds a hypothesis (Algorithm 2, step 4).

    Rows with equal votes bind at the same level, so the search runs over distinct levels. At
    level 0 nothing is asked of a hypothesis, and the oracle must find one.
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
        # Weighted draws give millions of levels, and the middle of a sample halves them as well.
        sample = np.unique(levels[:: len(levels) // _SAMPLED_LEVELS + 1])
        probe = sample[(len(sample) - 1) // 2]
    if best is None:
        raise RuntimeError("The oracle found no hypothesis, even with no row to agree with.")
    return best


def deepest(
    posterior: WeightedDraws, blocks: Blocks, kind: PredicateKind, oracle: Oracle, start: Predicates
) -> DeepestPoint:
    """Return the deepest point on all the rows that the oracle can find.

    The search is solved on a working set of predicates, which begins as ``start``. Its level
    bounds the depth from above. A pass over all the rows then either finds that the point
    reaches that level everywhere, which proves it deepest, or adds the shallowest predicates.
    """
    rank = posterior.basis.shape[1]
    affordable = max(BATCH_CELLS // len(posterior.draws), rank + 8)
    start = thinned(posterior, start).take(slice(affordable))
    # Few group effects are bound by any row, and those by few.
    batch = min(
        4 * rank + 64 if posterior.residuals is None else 512 + posterior.rank // 12, affordable
    )
    working = _WorkingSet([start], [kind.tally(posterior, start)])
    level, point, known = 1.0, posterior.origin, None
    while True:
        level, point = working.solve(oracle, working.depth(point), level)
        kernel = partial(_missed_in_block, posterior, kind, point, level, batch)
        known, found = blocks.scan(kernel, known, partial(_shallowest, batch))
        worst = _shallowest(batch, found).predicates
        if not len(worst):
            break
        working = _WorkingSet(
            [*working.predicates, worst], [*working.counts, kind.tally(posterior, worst)]
        )

    # The last pass held the point to `level` on every row, so a row at `level` is the minimum.
    depth = working.depth(point)
    if depth > level + SHARE_TIE:
        depth = min(
            blocks.map(lambda predicates: kind.depths(posterior, predicates, point[None]).min())
        )
    return DeepestPoint(point, float(depth))


@dataclass(frozen=True)
class _WorkingSet:
    """The predicates that the oracle is given so far, and their counts, in batches."""

    predicates: Sequence[Predicates]
    counts: Sequence[DrawCounts]

    def solve(self, oracle: Oracle, likely: float, at_most: float) -> tuple[float, Array]:
        """Return the highest level and its point. The levels from ``likely`` up are tried first."""
        predicates = stack(self.predicates)
        find = oracle(predicates)
        slack = np.concatenate([counts.slack for counts in self.counts])

        inset = np.concatenate([counts.inset for counts in self.counts])

        def consistent(level: float, inside: bool = False) -> Array | None:
            band = Band(*np.concatenate([counts.band(level) for counts in self.counts], axis=1))
            band = band.narrowed(inset) if inside else band
            point = None if (band.lower > band.upper).any() else find(band)
            # Stricter than a pass over all rows, which therefore never returns these again.
            holds = point is not None and band.widened(slack / 2).holds(predicates.at(point)).all()
            return point if holds else None

        for least in (likely - SHARE_TIE, 0):
            every = (counts.levels(least, at_most) for counts in self.counts)
            levels = [each[(least <= each) & (each < at_most)] for each in every]
            level, point = highest_level(np.concatenate([*levels, [at_most]]), consistent)
            if level >= least:
                break
        # The nearest point lies on the edge of the deepest set. Step inside, if there is an inside.
        within = consistent(level, inside=True) if inset.any() else None
        return level, point if within is None else within

    def depth(self, point: Array) -> float:
        pairs = zip(self.predicates, self.counts, strict=True)
        return min(
            counts.depth(predicates.at(point)).min(initial=1) for predicates, counts in pairs
        )


class _Missed(NamedTuple):
    """Predicates on which a point misses the level, and its depths on them."""

    predicates: Predicates
    depths: Array


def _shallowest(limit: int, found: list[_Missed]) -> _Missed:
    depths = np.concatenate([each.depths for each in found])
    kept = np.argsort(depths, kind="stable")[:limit]
    return _Missed(stack([each.predicates for each in found]).take(kept), depths[kept])


def _missed_in_block(
    posterior: WeightedDraws,
    kind: PredicateKind,
    point: Array,
    level: float,
    limit: int,
    predicates: Predicates,
    known: Band | None,
) -> tuple[Band, _Missed]:
    """Return some of the predicates of a block on which the point misses ``level``, if any.

    ``known`` holds values known to reach an earlier level. Levels only fall, so those still
    do, and only predicates whose value has left them are looked at again.
    """
    values = predicates.at(point)
    if known is None:
        known = kind.screen(posterior, predicates, level, values)
    else:
        known = Band(*np.array(known))
        suspect = np.flatnonzero(~known.holds(values))
        if len(suspect) > _FEW:
            band = kind.screen(posterior, predicates.take(suspect), level, values[suspect])
            known.lower[suspect], known.upper[suspect] = band

    # Count the farthest first, and stop at enough: the rest can wait for a better point.
    suspect = np.flatnonzero(~known.holds(values))
    beyond = np.maximum(known.lower - values, values - known.upper)[suspect]
    suspect = suspect[np.argsort(-beyond, kind="stable")]
    missed, depths = suspect[:0], np.empty(0)
    for part in row_chunks(len(suspect), len(posterior.draws)):
        which = suspect[part]
        counts = kind.tally(posterior, predicates.take(which))
        band = counts.band(level).widened(counts.slack)
        known.lower[which], known.upper[which] = band
        short = ~band.holds(values[which])
        missed = np.append(missed, which[short])
        depths = np.append(depths, counts.depth(values[which])[short])
        if len(missed) >= min(limit / 2, len(predicates) / 8):
            break
    return known, _Missed(predicates.take(missed), depths)


def bisect(
    levels: Array, consistent: Callable[[float], Hypothesis | None], report: Report
) -> Hypothesis:
    """Return the hypothesis of `highest_level`, reporting each question to the oracle."""
    asked, most = count(), len(levels).bit_length() + 1

    def ask(level: float) -> Hypothesis | None:
        report(min(next(asked), most - 1), most)
        return consistent(level)

    best = highest_level(levels, ask)[1]
    report(most, most)
    return best
