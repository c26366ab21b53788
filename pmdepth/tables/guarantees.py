"""`guarantees`: each of the theory's bounds for one fit, with what it assumes."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.depth import set_aside
from pmdepth.fit.cautions import cautions, slow_mixing
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import PredicateMedian
from pmdepth.fit.statistics.divergence import Divergence, divergence
from pmdepth.fit.statistics.guarantees import DepthBounds, ErrorRates
from pmdepth.fit.statistics.scores import posterior_predictive
from pmdepth.fit.statistics.sizes import SampleSizes
from pmdepth.messages import warn
from pmdepth.model.designs import Design
from pmdepth.readers.model_data import LabelledRows
from pmdepth.tables.arguments import (
    describe_rows,
    read_fit_and_test_rows,
    read_prior,
    require_kl,
    require_share,
)
from pmdepth.tables.error_bounds import Guarantee, against_gibbs, by_pac_bayes
from pmdepth.tables.table import table

#: The share of rows that ``error_delta`` counts as errors, unless the fit or the user gives one.
DEFAULT_DELTA = 0.05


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
        The rows on which errors are counted, as in :func:`compare`. With no response at all,
        Theorem 4 takes it to follow the posterior predictive, and there is no PAC-Bayes bound.
    delta : float, optional
        The share of rows that ``error_delta`` gives up. By default the fit's own, or else 0.05.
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

        - ``error``, ``error_delta``, ``error_of_mean``: the most error on the given rows.
        - ``pac_bayes``, ``pac_bayes_of_mean``: the most error on new rows.
        - ``breakdown``: the least change of the posterior that could force every hypothesis.
        - ``depth_error``: the most by which a depth on the fit's rows is miscounted.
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
    require_kl(kl, prior)
    set_aside(0 if delta is None else delta, 1)
    fit, problem, test, labelled = read_fit_and_test_rows(
        fit, X_test, y_test, offset_test, None, kwargs
    )
    model_data, sizes, notes = problem.data, SampleSizes.of(problem), list(problem.data.notes)
    rows: dict[str, Guarantee] = {}
    if model_data.classes is not None:
        delta = (problem.delta or DEFAULT_DELTA) if delta is None else delta
        judged, where = _judged_rows(problem, test, labelled)
        errors = ErrorRates.of(problem, fit.vector, judged, delta)
        rows |= against_gibbs(errors, delta, len(model_data.classes))
        gaussian = None if prior is None else read_prior(prior, len(problem.posterior.mean))
        rows |= _pac_bayes(
            divergence(problem, kl, gaussian), fit, labelled, prob, len(model_data.classes)
        )
        notes.append(f"Errors are on the {where}.")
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
    notes += cautions(problem, fit._full_depth) + slow
    frame = frame[["theorem", "bound", "observed", "status", "assumes"]]
    result = table(frame, notes)
    result.attrs["effective_draws"] = float(sizes.draws)
    return result


def _judged_rows(
    problem: Problem, test: Design | None, labelled: LabelledRows | None
) -> tuple[LabelledRows, str]:
    """Return the rows for Theorem 4, with their response or else its predictive distribution."""
    if labelled is not None and (test is None or labelled.design is test):
        return labelled, describe_rows(problem, labelled)
    design = problem.data.design if test is None else test
    which, proba = posterior_predictive(problem, design)
    some = f" picked at random from {len(design):,}" * (len(which) < len(design))
    where = f"{len(which):,} rows{some}, with the posterior predictive in place of a response"
    return LabelledRows(design.take(which), proba), where


def _pac_bayes(
    known: Divergence | None,
    fit: PredicateMedian,
    labelled: LabelledRows | None,
    prob: float,
    n_classes: int,
) -> dict[str, Guarantee]:
    if known is not None and labelled is not None:
        return by_pac_bayes(known, fit.vector, labelled, prob, n_classes)
    needs = ["a response (y= or y_test=)"] * (labelled is None) + ["kl= or prior="] * (
        known is None
    )
    why, assumes = f"it needs {', and '.join(needs)}.", "iid rows, fixed prior"
    return {
        "pac_bayes": Guarantee("5, 14", assumes, why),
        "pac_bayes_of_mean": Guarantee("Conclusion 1", f"{assumes}, log-concave", why),
    }


def _of_depth(
    problem: Problem, fit: PredicateMedian, sizes: SampleSizes, prob: float
) -> dict[str, Guarantee]:
    """Return the rows for Theorems 9, 14, 17 and 19."""
    depth, error, missed, most_short, breakdown = DepthBounds.of(problem, fit, sizes, prob)

    def row(theorem: str, assumes: str, claim: str, bound: float, informative: bool) -> Guarantee:
        return Guarantee(
            theorem, assumes, claim, bound, np.nan, "informative" if informative else "vacuous"
        )

    on_new_rows = (
        f"on all but {missed:.1%} of new rows, the median's true depth reaches "
        f"{max(depth - error, 0):.4f} or else the best that any hypothesis has on all rows."
    )
    shortfall = (
        f"with those rows set aside, the median is within {most_short:.4f} of the true depth of "
        "the deepest hypothesis in the span of the draws."
    )
    if missed >= 1:
        on_new_rows = (
            "the rows are too few to vouch for any new row. pmd.sample_size says how many do."
        )
        shortfall = "it holds only where rows_missed vouches for new rows, so it says nothing here."
    rows = {
        "breakdown": row(
            "9",
            "nothing: these rows, these draws",
            f"some hypothesis cannot be made the median without moving {breakdown:.1%} of the "
            "posterior or more. Less than that can change single predictions.",
            breakdown,
            breakdown > 0,
        ),
        "depth_error": row(
            "14",
            "iid draws",
            f"every hypothesis's depth on the fit's rows is within {error:.4f} of its true depth "
            "on them.",
            error,
            error < depth,
        ),
        "rows_missed": row(
            "17",
            "iid draws, iid rows",
            on_new_rows,
            missed,
            missed < 1 and error < depth,
        ),
        "median_shortfall": row(
            "19",
            "iid draws, iid rows",
            shortfall,
            most_short,
            missed < 1 and most_short < depth,
        ),
    }
    for name in ("breakdown", "median_shortfall") if problem.delta or fit._path else ():
        why = "the theorem is about the median with no rows set aside. Fit with delta=0."
        if fit._path:
            why = "the theorem is about the median with all terms. Fit without max_terms."
        rows[name] = Guarantee(rows[name].theorem, rows[name].assumes, why)
    return rows
