"""The guarantees on a classifier's error: against a random draw's, and by PAC-Bayes."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from pmdepth.core import bounds
from pmdepth.core.classes import class_depths
from pmdepth.core.depth import LowestDepths, merged_min, set_aside
from pmdepth.fit.cautions import DEEP
from pmdepth.fit.problem import Problem
from pmdepth.inputs.designs import Design
from pmdepth.inputs.model_data import LabelledRows
from pmdepth.scoring.arrays import Array
from pmdepth.tables.divergence import Divergence
from pmdepth.tables.sample_size import Sizes
from pmdepth.tables.scores import Voters


class Guarantee(NamedTuple):
    """A row of the table. A bound of NaN is unavailable, and ``claim`` then says why."""

    theorem: str
    assumes: str
    claim: str
    bound: float = math.nan
    observed: float = math.nan
    status: str = "unavailable"


class Errors(NamedTuple):
    """The errors on some rows, each row counting once, and the depths on the same rows.

    The depths are the least share of draws that predict the same class.
    """

    size: int
    gibbs: float
    median: float
    mean: float
    depth: float
    insensitive_depth: float
    mean_depth: float

    @classmethod
    def of(cls, problem: Problem, median: Array, rows: LabelledRows, delta: float) -> Errors:
        """Count the median, the mean and the draws against counts or probabilities of classes."""
        size = len(rows.design)
        aside, points = set_aside(delta, size), np.array([median, problem.posterior.mean])
        kernel = partial(_errors, Voters.of(problem), points, aside)
        sums, ours, means = zip(*rows.design.map(kernel, rows.outcomes), strict=True)
        gibbs, of_median, of_mean = (np.sum(sums, axis=0) / size).tolist()
        depths = merged_min(ours, 0), merged_min(ours, aside), merged_min(means, 0)
        return cls(size, gibbs, of_median, of_mean, *depths)


def against_gibbs(errors: Errors, delta: float, n_classes: int) -> dict[str, Guarantee]:
    """Return Theorem 4, plain, insensitive, and for the mean. They hold surely on these rows."""
    gibbs = f"the Gibbs error, {errors.gibbs:.4f},"
    rows = {
        "error": _judged(
            "4",
            "nothing: these rows, these draws",
            f"the median's error is at most {gibbs} over its depth there, {errors.depth:.4f}.",
            bounds.from_gibbs(errors.gibbs, errors.depth),
            errors.median,
            n_classes,
        ),
        "error_delta": _judged(
            "4",
            "nothing: these rows, these draws",
            f"the same with the worst {100 * delta:g}% of the rows given up, which leaves a depth "
            f"of {errors.insensitive_depth:.4f}.",
            bounds.from_gibbs(errors.gibbs, errors.insensitive_depth, delta),
            errors.median,
            n_classes,
        ),
    }
    claim = "the mean's error is at most e times the Gibbs error."
    assumes = "log-concave posterior"
    return rows | {
        "error_of_mean": _of_mean("4, 6", assumes, claim, errors.gibbs, errors, n_classes)
    }


def by_pac_bayes(
    divergence: Divergence, median: Array, labelled: LabelledRows, prob: float, n_classes: int
) -> dict[str, Guarantee]:
    """Return Theorem 5 and Conclusion 1, which bound the error on new rows.

    The chance of failure is shared equally by all that is estimated: the Gibbs error on the
    labelled rows, that on new rows, and for the median its shares and the reach of its sample.
    """
    problem, assumes = divergence.problem, f"iid rows, fixed prior, KL {divergence.source}"
    errors, sizes = Errors.of(problem, median, labelled, 0), Sizes.of(problem)

    def gibbs(failure: float) -> float:
        counted = errors.gibbs + bounds.share_error(sizes.draws, 1, failure)
        return bounds.pac_bayes(counted, divergence.kl, errors.size, failure)

    failure = (1 - prob) / 4
    decoder = Voters.of(problem).decoder(problem.predicates)
    depth = class_depths(problem.posterior, problem.blocks(), decoder, median[None], 0)[0]
    depth -= sizes._replace(per_row=1 if n_classes == 2 else n_classes).share_error(failure)
    # Theorem 14's class cuts the rows at any level of depth. Each way of deciding twice the
    # sample's rows gives at most one cut a row, and one more.
    missed = sizes.missed(failure / (2 * sizes.rows + 1))
    claim = (
        f"the median's error on new rows is at most the Gibbs error's bound, {gibbs(failure):.4g}, "
        f"over a depth of at least {max(depth, 0):.4f}, plus the {min(missed, 1):.1%} of rows "
        f"where that depth may fail. {divergence.words}"
    )
    bound = bounds.from_gibbs(gibbs(failure), depth, missed)
    of_mean = "the mean's error on new rows is at most e times the Gibbs error's bound."
    return {
        "pac_bayes": _judged("5, 14", assumes, claim, bound, errors.median, n_classes),
        "pac_bayes_of_mean": _of_mean(
            "Conclusion 1",
            f"{assumes}, log-concave",
            of_mean,
            gibbs(2 * failure),
            errors,
            n_classes,
        ),
    }


def _of_mean(
    theorem: str, assumes: str, claim: str, gibbs: float, errors: Errors, n_classes: int
) -> Guarantee:
    if n_classes > 2:
        return Guarantee(theorem, assumes, "a mean is sure to be deep only with two classes.")
    judged = _judged(theorem, assumes, claim, bounds.from_gibbs(gibbs, DEEP), errors.mean, 2)
    if errors.mean_depth >= DEEP:
        return judged
    claim += f" But its depth is {errors.mean_depth:.4f}, below the 1/e that this rests on."
    return judged._replace(claim=claim, status="assumption fails")


def _judged(
    theorem: str, assumes: str, claim: str, bound: float, observed: float, n_classes: int
) -> Guarantee:
    status = "informative" if bound < 1 - 1 / n_classes else "no better than chance"
    return Guarantee(theorem, assumes, claim, bound, observed, status if bound < 1 else "vacuous")


def _errors(
    voters: Voters, points: Array, aside: int, design: Design, outcomes: Array
) -> tuple[Array, LowestDepths, LowestDepths]:
    rows, decoder = voters.rows(design), voters.decoder()
    shares, decided = (
        decoder.shares(voters.posterior, rows),
        decoder.decide(voters.posterior, rows, points),
    )
    trials = outcomes.sum(axis=1, keepdims=True)
    wrong = (trials - outcomes) / np.where(trials > 0, trials, 1)
    sums = np.append((shares * wrong).sum(), np.take_along_axis(wrong.T, decided, 0).sum(axis=1))
    median, mean = np.take_along_axis(shares.T, decided, axis=0)
    return sums, LowestDepths.of(median, aside), LowestDepths.of(mean, 0)
