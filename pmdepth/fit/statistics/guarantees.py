"""The bounds of Gilad-Bachrach and Burges (2013), worked out for one fit."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from pmdepth.core import bounds, decisions
from pmdepth.core.arrays import Array
from pmdepth.core.classes import class_depths
from pmdepth.core.depth import LowestDepths, merged_min, set_aside, trimmed_depths
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.predicates import Predicates
from pmdepth.fit.cautions import DEEP
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import PredicateMedian
from pmdepth.fit.statistics.divergence import Divergence
from pmdepth.fit.statistics.scores import DrawClassifiers
from pmdepth.fit.statistics.sizes import SampleSizes
from pmdepth.model.designs import Design
from pmdepth.readers.model_data import LabelledRows


class ErrorRates(NamedTuple):
    """The errors on some rows, each row counting once, and the depths on the same rows.

    ``gibbs`` is the error of a draw picked at random for each row. A depth here is the least
    share of the draws that predicts the same class; ``insensitive_depth`` sets some rows aside.
    """

    size: int
    gibbs: float
    median: float
    mean: float
    depth: float
    insensitive_depth: float
    mean_depth: float

    @classmethod
    def of(cls, problem: Problem, median: Array, rows: LabelledRows, delta: float) -> ErrorRates:
        """Score the median, the mean and the draws against counts or probabilities of classes."""
        size = len(rows.design)
        aside, points = set_aside(delta, size), np.array([median, problem.posterior.mean])
        of_block = partial(_errors, DrawClassifiers.of(problem), points, aside)
        sums, median_lowest, mean_lowest = zip(
            *rows.design.map(of_block, rows.outcomes), strict=True
        )
        gibbs, of_median, of_mean = (np.sum(sums, axis=0) / size).tolist()
        depths = (
            merged_min(median_lowest, 0),
            merged_min(median_lowest, aside),
            merged_min(mean_lowest, 0),
        )
        return cls(size, gibbs, of_median, of_mean, *depths)

    @property
    def bound(self) -> float:
        """Theorem 4's bound on the median's error."""
        return bounds.from_gibbs(self.gibbs, self.depth)

    def insensitive_bound(self, delta: float) -> float:
        """Return the same bound with the worst ``delta`` of the rows counted as errors."""
        return bounds.from_gibbs(self.gibbs, self.insensitive_depth, delta)

    @property
    def mean_bound(self) -> float:
        """The bound on the mean's error, which takes its depth to be 1/e or more (Theorem 6)."""
        return bounds.from_gibbs(self.gibbs, DEEP)


class PacBayesBounds(NamedTuple):
    """The bounds on the error on new rows: Theorem 5 for the median, Conclusion 1 for the mean.

    The median's ``bound`` is ``gibbs``, a bound on a random draw's error, over ``depth``, a lower
    bound on its true depth, plus ``missed``, the share of rows where that depth may not hold.
    """

    errors: ErrorRates
    gibbs: float
    depth: float
    missed: float
    bound: float
    mean_bound: float

    @classmethod
    def of(
        cls,
        divergence: Divergence,
        median: Array,
        labelled: LabelledRows,
        prob: float,
        n_classes: int,
    ) -> PacBayesBounds:
        """Work out bounds that hold with probability ``prob``.

        The chance of failure is shared equally by all that is estimated: the Gibbs error on the
        labelled rows, that on new rows, and for the median also ``depth`` and ``missed``.
        """
        problem = divergence.problem
        errors, sizes = ErrorRates.of(problem, median, labelled, 0), SampleSizes.of(problem)

        def gibbs(failure: float) -> float:
            counted = errors.gibbs + bounds.share_error(sizes.draws, 1, failure)
            return bounds.pac_bayes(counted, divergence.kl, errors.size, failure)

        failure = (1 - prob) / 4
        decoder = DrawClassifiers.of(problem).decoder(problem.predicates)
        depth = class_depths(problem.posterior, problem.blocks(), decoder, median[None], 0)[0]
        depth -= sizes._replace(per_row=1 if n_classes == 2 else n_classes).share_error(failure)
        # Theorem 14 covers every level of depth at once. On a sample of twice these rows, the
        # levels split the rows in at most one way for each row, and one more.
        missed = sizes.missed(failure / (2 * sizes.rows + 1))
        bound = bounds.from_gibbs(gibbs(failure), depth, missed)
        mean_bound = bounds.from_gibbs(gibbs(2 * failure), DEEP)
        return cls(errors, gibbs(failure), depth, missed, bound, mean_bound)


class DepthBounds(NamedTuple):
    """The bounds of Theorems 9, 14, 17 and 19.

    Attributes
    ----------
    depth
        The median's depth with no rows set aside.
    error
        The most by which any depth on the fit's rows is miscounted.
    missed
        The greatest share of new rows on which that depth may not hold.
    shortfall
        The most by which the median's true depth falls short of the greatest.
    breakdown
        The least share of the posterior that must move before any hypothesis can be the median.
    """

    depth: float
    error: float
    missed: float
    shortfall: float
    breakdown: float

    @classmethod
    def of(
        cls, problem: Problem, fit: PredicateMedian, sizes: SampleSizes, prob: float
    ) -> DepthBounds:
        """Work out the bounds. The draws and the rows share the chance of failure equally."""
        error, missed = sizes.share_error((1 - prob) / 2), sizes.missed((1 - prob) / 2)
        depth, points = fit.depth, fit.vector[None]
        if problem.delta:
            depth = trimmed_depths(problem.posterior, problem.blocks(), problem.kind, points, 0)[0]
        return cls(
            depth, error, missed, 2 * error, bounds.breakdown(depth, _smallest_side(problem))
        )


def _errors(
    classifiers: DrawClassifiers, points: Array, aside: int, design: Design, outcomes: Array
) -> tuple[Array, LowestDepths, LowestDepths]:
    predicates, decoder = classifiers.predicates(design), classifiers.decoder()
    shares, decided = (
        decoder.shares(classifiers.posterior, predicates),
        decoder.decide(classifiers.posterior, predicates, points),
    )
    trials = outcomes.sum(axis=1, keepdims=True)
    wrong = (trials - outcomes) / np.where(trials > 0, trials, 1)
    sums = np.append((shares * wrong).sum(), np.take_along_axis(wrong.T, decided, 0).sum(axis=1))
    median, mean = np.take_along_axis(shares.T, decided, axis=0)
    return sums, LowestDepths.of(median, aside), LowestDepths.of(mean, 0)


def _smallest_side(problem: Problem) -> float:
    """Return the least share on either side of a predicate that hypotheses can differ on."""
    # A value can lie beyond all the draws, and most samples have a row with a unanimous vote.
    if problem.predicates == "value" or not _smallest_side_of_block(
        problem.posterior, problem.subset
    ):
        return 0.0
    return min(problem.blocks().map(partial(_smallest_side_of_block, problem.posterior)))


def _smallest_side_of_block(posterior: WeightedDraws, predicates: Predicates) -> float:
    votes = decisions.tally(posterior, predicates)
    sides: Array = np.minimum(votes.positive, 1 - votes.positive)
    return float(sides[votes.margin > 0].min(initial=1))
