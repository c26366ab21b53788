"""`guarantees`: each of the theory's bounds for one fit, with what it assumes."""

import math
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from pmdepth.core import bounds, decisions
from pmdepth.core.arrays import Array
from pmdepth.core.depth import (
    LowestDepths,
    count_set_aside,
    merged_min,
    require_delta,
    trimmed_depths,
)
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.predicates import Predicates, Predictions
from pmdepth.diagnostics.arguments import describe_rows, read_fit_and_test_rows, require_share
from pmdepth.diagnostics.classes import DrawClassifiers, class_depths
from pmdepth.diagnostics.sample_size import SampleSizes
from pmdepth.diagnostics.scores import posterior_predictive
from pmdepth.diagnostics.table import table
from pmdepth.fit.cautions import DEEP, cautions, slow_mixing
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import PredicateMedian, full_median, path_of, posterior_of
from pmdepth.messages import warn
from pmdepth.model.checks import as_numbers
from pmdepth.model.designs import Design
from pmdepth.progress import with_progress
from pmdepth.readers.model_data import LabelledRows


class Divergence(NamedTuple):
    """A KL divergence from the prior, and the problem that holds the draws it applies to."""

    kl: float
    source: Literal["given", "estimated", "exact"]
    problem: Problem


def divergence(problem: Problem, kl: float | None, prior: Any) -> Divergence | None:
    """Return the KL divergence from ``kl``, else ``prior``, else the approximation, or None."""
    if kl is not None:
        return Divergence(float(kl), "given", problem)
    if prior is not None:
        posterior = problem.posterior
        mean, root = _read_prior(prior, len(posterior.mean))
        # Draws confined to a subspace have no density, and so are infinitely far from the prior.
        estimate = math.inf
        if posterior.rank == len(mean):
            covariance = np.cov(posterior.draws.T, aweights=posterior.weights, ddof=0)
            estimate = bounds.gaussian_kl(posterior.mean, np.atleast_2d(covariance), mean, root)
        return Divergence(estimate, "estimated", problem)
    importance = problem.data.importance
    exact = None if importance is None else importance.kl
    if exact is None:
        return None
    # It is the divergence of the approximation itself, whose draws carry no weights.
    return Divergence(exact, "exact", replace(problem, data=replace(problem.data, weights=None)))


def _read_prior(prior: Any, size: int) -> tuple[Array, Array]:
    """Return a Gaussian prior's mean, and the Cholesky factor of its covariance."""
    form = (
        "prior must be a pair (mean, scale) for a Gaussian, in the order of summary's rows: the "
        f"mean one number or {size}, the scale one sd, {size} sds or a {size} x {size} covariance"
    )
    if not isinstance(prior, tuple | list) or len(prior) != 2:
        raise TypeError(f"{form}; got {type(prior).__name__}.")
    mean, scale = (as_numbers(part, "prior") for part in prior)
    if mean.shape not in ((), (size,)) or scale.shape not in ((), (size,), (size, size)):
        raise ValueError(f"{form}; got shapes {mean.shape} and {scale.shape}.")
    if not (np.isfinite(mean).all() and np.isfinite(scale).all()):
        raise ValueError("prior holds NaN or infinity. A flat prior gives no PAC-Bayes bound.")
    if scale.ndim < 2 and (scale > 0).all():
        return np.broadcast_to(mean, size), np.diag(np.broadcast_to(scale, size))
    if scale.ndim == 2 and np.allclose(scale, scale.T) and np.linalg.eigvalsh(scale)[0] > 0:
        return np.broadcast_to(mean, size), np.linalg.cholesky(scale)
    raise ValueError("The prior's sds must be positive, or its covariance positive definite.")


class ErrorRates(NamedTuple):
    """Error rates on some rows, each row counting once, and the depths on the same rows.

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
    def of(cls, problem: Problem, median: Array, rows: LabelledRows, delta: float) -> Self:
        """Score the median, the mean and the draws against counts or probabilities of classes."""
        size = len(rows.design)
        aside, points = count_set_aside(delta, size), np.array([median, problem.posterior.mean])
        of_block = partial(_errors, DrawClassifiers.of(problem), points, aside)
        sums, median_low, mean_low = zip(*rows.design.map(of_block, rows.outcomes), strict=True)
        gibbs, of_median, of_mean = (np.sum(sums, axis=0) / size).tolist()
        depths = merged_min(median_low, 0), merged_min(median_low, aside), merged_min(mean_low, 0)
        return cls(size, gibbs, of_median, of_mean, *depths)


def _errors(
    classifiers: DrawClassifiers, points: Array, aside: int, design: Design, outcomes: Array
) -> tuple[Array, LowestDepths, LowestDepths]:
    """Return a block's summed errors (Gibbs, median, mean), and the two points' lowest depths."""
    predicates, decoder = classifiers.predicates(design), classifiers.decoder()
    shares = decoder.shares(classifiers.posterior, predicates)
    decided = decoder.decide(classifiers.posterior, Predictions.at(points, predicates))
    trials = outcomes.sum(axis=1, keepdims=True)
    wrong = (trials - outcomes) / np.where(trials > 0, trials, 1)
    sums = np.append((shares * wrong).sum(), np.take_along_axis(wrong.T, decided, 0).sum(axis=1))
    median, mean = np.take_along_axis(shares.T, decided, axis=0)
    return sums, LowestDepths.of(median, aside), LowestDepths.of(mean, 0)


def _smallest_side(problem: Problem) -> float:
    """Return the smallest minority share of any predicate that hypotheses can differ on."""
    # It is 0 for values, which can lie beyond all draws, and if the subset has a unanimous vote.
    if problem.predicates == "value" or not _smallest_side_of_block(
        problem.posterior, problem.subset
    ):
        return 0.0
    return min(problem.blocks().map(partial(_smallest_side_of_block, problem.posterior)))


def _smallest_side_of_block(posterior: WeightedDraws, predicates: Predicates) -> float:
    votes = decisions.tally(posterior, predicates)
    sides: Array = np.minimum(votes.positive, 1 - votes.positive)
    return float(sides[votes.margin > 0].min(initial=1))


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


_CERTAIN = "nothing: these rows, these draws"


def _against_gibbs(errors: ErrorRates, delta: float, n_classes: int) -> dict[str, Guarantee]:
    """Return Theorem 4 for the median, with and without delta, and for the mean."""

    def of_median(claim: str, depth: float, given_up: float) -> Guarantee:
        bound = bounds.from_gibbs(errors.gibbs, depth, given_up)
        return _with_status("4", _CERTAIN, claim, bound, errors.median, n_classes)

    plain = (
        f"the median's error is at most the Gibbs error, {errors.gibbs:.4f}, over its depth "
        f"there, {errors.depth:.4f}."
    )
    trimmed = (
        f"the same with the worst {100 * delta:g}% of the rows given up, which leaves a depth of "
        f"{errors.insensitive_depth:.4f}."
    )
    claim = "the mean's error is at most e times the Gibbs error."
    of_mean = _of_mean("4, 6", "log-concave posterior", claim, errors.gibbs, errors, n_classes)
    return {
        "error": of_median(plain, errors.depth, 0),
        "error_delta": of_median(trimmed, errors.insensitive_depth, delta),
        "error_of_mean": of_mean,
    }


def _pac_bayes(
    known: Divergence | None,
    median: Array,
    labelled: LabelledRows | None,
    prob: float,
    n_classes: int,
) -> dict[str, Guarantee]:
    """Return Theorem 5 for the median and Conclusion 1 for the mean: bounds on new rows' error.

    The chance of failure is shared equally by all that is estimated: the Gibbs error on the
    labelled rows, that on new rows, and for the median also its depth and the rows where it fails.
    """
    assumes = "iid rows, fixed prior"
    if known is None or labelled is None:
        needs = {"a response (y= or y_test=)": labelled, "kl= or prior=": known}
        why = f"it needs {', and '.join(name for name, x in needs.items() if x is None)}."
        return {
            "pac_bayes": Guarantee("5, 14", assumes, why),
            "pac_bayes_of_mean": Guarantee("Conclusion 1", f"{assumes}, log-concave", why),
        }
    kl, source, problem = known
    errors, sizes = ErrorRates.of(problem, median, labelled, 0), SampleSizes.of(problem)

    def gibbs(failure: float) -> float:
        counted = errors.gibbs + bounds.share_error(sizes.draws, 1, failure)
        return bounds.pac_bayes(counted, kl, errors.size, failure)

    failure, assumes = (1 - prob) / 4, f"{assumes}, KL {source}"
    decoder = DrawClassifiers.of(problem).decoder(problem.predicates)
    depth = class_depths(problem.posterior, problem.blocks().at(median[None]), decoder, 0)[0]
    depth -= sizes._replace(per_row=1 if n_classes == 2 else n_classes).share_error(failure)
    # Theorem 14 covers every level of depth at once. On a sample of twice these rows, the levels
    # split the rows in at most one way for each row, and one more.
    missed = sizes.missed(failure / (2 * sizes.rows + 1))
    bound = bounds.from_gibbs(gibbs(failure), depth, missed)
    claim = (
        f"the median's error on new rows is at most the Gibbs error's bound, {gibbs(failure):.4g}, "
        f"over a depth of at least {max(depth, 0):.4f}, plus the {min(missed, 1):.1%} of rows "
        f"where that depth may fail. {_KL_SOURCES[source].format(kl)}"
    )
    of_median = _with_status("5, 14", assumes, claim, bound, errors.median, n_classes)
    claim = "the mean's error on new rows is at most e times the Gibbs error's bound."
    assumes += ", log-concave"
    of_mean = _of_mean("Conclusion 1", assumes, claim, gibbs(2 * failure), errors, n_classes)
    return {"pac_bayes": of_median, "pac_bayes_of_mean": of_mean}


def _of_mean(
    theorem: str, assumes: str, claim: str, gibbs: float, errors: ErrorRates, n_classes: int
) -> Guarantee:
    """Bound the mean's error by e times ``gibbs``, assuming a depth of 1/e or more (Theorem 6)."""
    if n_classes > 2:
        return Guarantee(theorem, assumes, "a mean is sure to be deep only with two classes.")
    judged = _with_status(theorem, assumes, claim, bounds.from_gibbs(gibbs, DEEP), errors.mean, 2)
    if errors.mean_depth >= DEEP:
        return judged
    claim += f" But its depth is {errors.mean_depth:.4f}, below the 1/e that this rests on."
    return judged._replace(claim=claim, status="assumption fails")


def _with_status(
    theorem: str, assumes: str, claim: str, bound: float, observed: float, n_classes: int
) -> Guarantee:
    status = "informative" if bound < 1 - 1 / n_classes else "no better than chance"
    return Guarantee(theorem, assumes, claim, bound, observed, status if bound < 1 else "vacuous")


#: The share of rows that ``error_delta`` counts as errors, unless the fit or the user gives one.
DEFAULT_DELTA = 0.05


@with_progress("Bounds")
def guarantees(
    fit: Any,
    X_test: Any = None,
    y_test: Any = None,
    *,
    offset_test: Any = None,
    delta: float | None = None,
    prob: float = 0.95,
    kl: float | None = None,
    prior: Any = None,
    **kwargs: Any,
) -> pd.DataFrame:
    """Work out the bounds of Gilad-Bachrach and Burges (2013), and say which are vacuous.

    Parameters
    ----------
    fit : PredicateMedian or trace
        A result of :func:`median`, or its first argument.
    X_test, y_test, offset_test : optional
        The rows on which errors are counted, as in :func:`compare`. If those have no response,
        Theorem 4 uses the posterior predictive instead. A PAC-Bayes bound needs a real response.
    delta : float, optional
        The share of rows that ``error_delta`` counts as errors. By default the fit's, or else 0.05.
    prob : float, default 0.95
        The probability with which each bound that is not certain holds.
    kl : float, optional
        The KL divergence of the posterior from a prior chosen before the labelled rows were
        seen, in nats. A fit to a Gaussian approximation with a Gaussian prior knows its own.
    prior : (mean, scale), optional
        Instead of ``kl``, a Gaussian prior on the coefficients, from which it is estimated. The
        scale is one standard deviation, one for each coefficient, or a covariance matrix.
    **kwargs
        With a trace, the other arguments of :func:`median`.

    Returns
    -------
    pandas.DataFrame
        The columns are the ``theorem``, its ``bound``, the ``observed`` error, the ``status`` and
        what it ``assumes``. The notes put each row into words. A regression has only the last four.

        - ``error``, ``error_delta``, ``error_of_mean``: bounds on the error rate on the given rows.
        - ``pac_bayes``, ``pac_bayes_of_mean``: bounds on the error rate on new rows.
        - ``breakdown``: a lower bound on the median's breakdown point, as a share of the posterior.
        - ``depth_error``: a bound on the Monte Carlo error of any depth on the fit's rows.
        - ``rows_missed``: the greatest share of new rows on which that depth may fail.
        - ``median_shortfall``: the most by which the median falls short of the deepest hypothesis.

    See Also
    --------
    sample_size : The draws and rows that a wanted accuracy takes.

    Examples
    --------
    >>> import pmdepth as pmd
    >>> draws = [[-1.0], [1.0], [2.0], [3.0], [4.0]]
    >>> table = pmd.guarantees(draws, [[1.0], [-1.0]], [1, 0], family="bernoulli")
    >>> table.loc[["error", "breakdown"], "bound"].round(2).to_dict()
    {'error': 0.25, 'breakdown': 0.3}
    >>> table.loc["rows_missed", "status"]
    'vacuous'
    """
    require_share(prob, "prob")
    if kl is not None and prior is not None:
        raise ValueError("Pass kl= or prior=, not both: the prior only serves to estimate the KL.")
    if kl is not None and (not isinstance(kl, Real) or not float(kl) >= 0):
        raise ValueError(f"kl must be a number of nats, 0 or more; got {kl!r}.")
    require_delta(0 if delta is None else delta)
    fit, problem, test, labelled = read_fit_and_test_rows(fit, X_test, y_test, offset_test, kwargs)
    model_data, sizes, notes = problem.data, SampleSizes.of(problem), list(problem.data.notes)
    rows: dict[str, Guarantee] = {}
    if model_data.classes is not None:
        delta = (problem.delta or DEFAULT_DELTA) if delta is None else delta
        scored, where = _scored_rows(fit, problem, test, labelled)
        errors = ErrorRates.of(problem, fit.vector, scored, delta)
        n_classes = len(model_data.classes)
        rows |= _against_gibbs(errors, delta, n_classes)
        known = divergence(problem, kl, prior)
        rows |= _pac_bayes(known, fit.vector, labelled, prob, n_classes)
        notes.append(f"Errors are on the {where}.")
        if known and labelled is not None and scored is not labelled:
            notes.append(f"The PAC-Bayes bounds use the {describe_rows(problem, labelled)}.")
    elif test is not None or kl is not None or prior is not None:
        raise ValueError(
            f"X_test, kl and prior serve the bounds on a classifier's error, and a "
            f"{model_data.family.name} model has no classes. Leave them out."
        )
    rows |= _of_depth(problem, fit, sizes, prob)

    frame = pd.DataFrame(list(rows.values()), index=list(rows))
    notes += [f"{name}: {row.claim}" for name, row in rows.items()]
    weighted = "" if model_data.weights is None else "weighted "
    notes.append(
        f"Each bound that assumes iid holds with probability {prob:g}, for the distribution that "
        f"the {weighted}draws come from. They count as {sizes.draws:,.0f} independent ones. It is "
        "approximate unless the draws are independent and the fit's rows unseen by the posterior."
    )
    for caution in (slow := slow_mixing(problem, sizes.draws)):
        warn(caution)
    notes += cautions(problem, full_median(fit).depth) + slow
    frame = frame[["theorem", "bound", "observed", "status", "assumes"]]
    result = table(frame, notes, {"bound": ".4f", "observed": ".4f"})
    result.attrs["effective_draws"] = float(sizes.draws)
    return result


def _scored_rows(
    fit: PredicateMedian, problem: Problem, test: Design | None, labelled: LabelledRows | None
) -> tuple[LabelledRows, str]:
    """Return the rows for Theorem 4, with their response or else its predictive distribution."""
    if labelled is not None and (test is None or labelled.design is test):
        return labelled, describe_rows(problem, labelled)
    design = problem.data.design if test is None else test
    which, proba = posterior_predictive(posterior_of(fit).whole, design)
    some = f" picked at random from {len(design):,}" * (len(which) < len(design))
    where = f"{len(which):,} rows{some}, with the posterior predictive in place of a response"
    return LabelledRows(design.take(which), proba), where


def _of_depth(
    problem: Problem, fit: PredicateMedian, sizes: SampleSizes, prob: float
) -> dict[str, Guarantee]:
    """Return the bounds of Theorems 9, 14, 17 and 19. Draws and rows each get half of 1 - prob."""
    error, missed = sizes.share_error((1 - prob) / 2), sizes.missed((1 - prob) / 2)
    depth, points = fit.depth, fit.vector[None]
    if problem.delta:
        depth = trimmed_depths(problem.posterior, problem.blocks().at(points), problem.kind, 0)[0]
    breakdown, both = bounds.breakdown(depth, _smallest_side(problem)), "iid draws, iid rows"

    def row(theorem: str, assumes: str, claim: str, bound: float, informative: bool) -> Guarantee:
        status = "informative" if informative else "vacuous"
        return Guarantee(theorem, assumes, claim, bound, np.nan, status)

    robust = (
        f"the breakdown point is at least {breakdown:.1%}: moving less of the posterior cannot "
        "make the median arbitrary, though it can change single predictions."
    )
    counted = (
        f"every hypothesis's depth on the fit's rows is within {error:.4f} of its true depth "
        "on them."
    )
    new_rows = (
        f"on all but {missed:.1%} of new rows, the median's true depth reaches "
        f"{max(depth - error, 0):.4f} or else the best that any hypothesis has on all rows."
    )
    shortfall = (
        f"with those rows set aside, the median is within {2 * error:.4f} of the true depth of "
        "the deepest hypothesis in the span of the draws."
    )
    if missed >= 1:
        new_rows = "the rows are too few for any bound. pmd.sample_size says how many it needs."
        shortfall = "it rests on rows_missed, and so says nothing here."
    rows = {
        "breakdown": row("9", _CERTAIN, robust, breakdown, breakdown > 0),
        "depth_error": row("14", "iid draws", counted, error, error < depth),
        "rows_missed": row("17", both, new_rows, missed, missed < 1 and error < depth),
        "median_shortfall": row("19", both, shortfall, 2 * error, missed < 1 and 2 * error < depth),
    }
    for name in ("breakdown", "median_shortfall") if problem.delta or path_of(fit) else ():
        why = "the theorem is about the median with no rows set aside. Fit with delta=0."
        if path_of(fit):
            why = "the theorem is about the median with all terms. Fit without max_terms."
        rows[name] = Guarantee(rows[name].theorem, rows[name].assumes, why)
    return rows
