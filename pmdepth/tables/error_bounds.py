"""The rows of `guarantees` that bound a classifier's error, put into words."""

from __future__ import annotations

import math
from typing import NamedTuple

from pmdepth.core.arrays import Array
from pmdepth.fit.cautions import DEEP
from pmdepth.fit.statistics.divergence import Divergence
from pmdepth.fit.statistics.guarantees import ErrorRates, PacBayesBounds
from pmdepth.readers.model_data import LabelledRows

_KL_SOURCES = {
    "given": "The KL divergence is your {:.4g}.",
    "estimated": (
        "The KL divergence, {:.4g}, is estimated from the draws' mean and covariance. "
        "That is too low unless the posterior is Gaussian, so these bounds are estimates too."
    ),
    "exact": (
        "The KL divergence, {:.4g}, is exact for the Gaussian approximation, so the "
        "PAC-Bayes bounds count the approximation's draws without their importance weights."
    ),
}


class Guarantee(NamedTuple):
    """A row of `guarantees`. ``claim`` puts the bound into words, or says why there is none."""

    theorem: str
    assumes: str
    claim: str
    bound: float = math.nan
    observed: float = math.nan
    status: str = "unavailable"


def against_gibbs(errors: ErrorRates, delta: float, n_classes: int) -> dict[str, Guarantee]:
    """Return Theorem 4 for the median, with and without delta, and for the mean."""
    gibbs = f"the Gibbs error, {errors.gibbs:.4f},"
    rows = {
        "error": _with_status(
            "4",
            "nothing: these rows, these draws",
            f"the median's error is at most {gibbs} over its depth there, {errors.depth:.4f}.",
            errors.bound,
            errors.median,
            n_classes,
        ),
        "error_delta": _with_status(
            "4",
            "nothing: these rows, these draws",
            f"the same with the worst {100 * delta:g}% of the rows given up, which leaves a depth "
            f"of {errors.insensitive_depth:.4f}.",
            errors.insensitive_bound(delta),
            errors.median,
            n_classes,
        ),
    }
    claim = "the mean's error is at most e times the Gibbs error."
    assumes = "log-concave posterior"
    return rows | {
        "error_of_mean": _of_mean("4, 6", assumes, claim, errors.mean_bound, errors, n_classes)
    }


def by_pac_bayes(
    divergence: Divergence, median: Array, labelled: LabelledRows, prob: float, n_classes: int
) -> dict[str, Guarantee]:
    """Return Theorem 5 and Conclusion 1, which bound the error on new rows."""
    assumes = f"iid rows, fixed prior, KL {divergence.source}"
    errors, gibbs, depth, missed, bound, mean_bound = PacBayesBounds.of(
        divergence, median, labelled, prob, n_classes
    )
    claim = (
        f"the median's error on new rows is at most the Gibbs error's bound, {gibbs:.4g}, "
        f"over a depth of at least {max(depth, 0):.4f}, plus the {min(missed, 1):.1%} of rows "
        f"where that depth may fail. {_KL_SOURCES[divergence.source].format(divergence.kl)}"
    )
    of_mean = "the mean's error on new rows is at most e times the Gibbs error's bound."
    return {
        "pac_bayes": _with_status("5, 14", assumes, claim, bound, errors.median, n_classes),
        "pac_bayes_of_mean": _of_mean(
            "Conclusion 1",
            f"{assumes}, log-concave",
            of_mean,
            mean_bound,
            errors,
            n_classes,
        ),
    }


def _of_mean(
    theorem: str, assumes: str, claim: str, bound: float, errors: ErrorRates, n_classes: int
) -> Guarantee:
    if n_classes > 2:
        return Guarantee(theorem, assumes, "a mean is sure to be deep only with two classes.")
    judged = _with_status(theorem, assumes, claim, bound, errors.mean, 2)
    if errors.mean_depth >= DEEP:
        return judged
    claim += f" But its depth is {errors.mean_depth:.4f}, below the 1/e that this rests on."
    return judged._replace(claim=claim, status="assumption fails")


def _with_status(
    theorem: str, assumes: str, claim: str, bound: float, observed: float, n_classes: int
) -> Guarantee:
    status = "informative" if bound < 1 - 1 / n_classes else "no better than chance"
    return Guarantee(theorem, assumes, claim, bound, observed, status if bound < 1 else "vacuous")
