"""Reading and checking the arguments that several tables and plots share."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.diagnostics.estimators import beside_models
from pmdepth.fit.median import OF_ANY_ROWS, as_fit, as_problem
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import PredicateMedian
from pmdepth.model.checks import as_numbers
from pmdepth.model.designs import Design
from pmdepth.model.rows import RowOptions
from pmdepth.readers.model_data import LabelledRows


def row_options(arguments: Mapping[str, Any], offset: Any = None) -> RowOptions:
    """Pick the options for reading rows out of a table's other keyword arguments."""
    return RowOptions(offset, **{x: arguments[x] for x in OF_ANY_ROWS if x in arguments})


def read_problem_and_rows(
    fit: Any, X: Any, points: Mapping[str, Any] | None, arguments: dict[str, Any]
) -> tuple[Problem, Design]:
    """Return the problem, beside any models among the points, and the rows to count on.

    Those are ``X``, or else a result's own.
    """
    other_rows = isinstance(fit, PredicateMedian) and X is not None
    problem = as_problem(fit, arguments | ({"offset": None} if other_rows else {"X": X}))
    options = row_options(arguments, arguments.get("offset"))
    problem = beside_models(problem, points, options.new_groups)
    return problem, problem.data.read_rows(X, options) if other_rows else problem.data.design


def require_share(value: Any, name: str) -> None:
    """Refuse anything but a number strictly between 0 and 1."""
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number between 0 and 1; got {value!r}.")
    if not 0 < float(value) < 1:
        raise ValueError(f"{name} must lie between 0 and 1, both excluded; got {value!r}.")


def require_interval(ci_kind: str | None, *ci_probs: float | None) -> None:
    """Refuse a credible interval that ArviZ does not have."""
    if ci_kind not in (None, "eti", "hdi"):
        raise ValueError(f"ci_kind must be 'eti' or 'hdi'; got {ci_kind!r}.")
    for probability in ci_probs:
        if probability is not None:
            require_share(probability, "ci_prob" if len(ci_probs) == 1 else "Each of ci_probs")


def read_fit_and_test_rows(
    fit: Any,
    X_test: Any,
    y_test: Any,
    offset_test: Any,
    points: Mapping[str, Any] | None,
    arguments: dict[str, Any],
) -> tuple[PredicateMedian, Problem, Design | None, LabelledRows | None]:
    """Return the result, its problem, any test rows, and the rows to score on.

    Those are the test rows if they have a response, or else the fit's rows that have one. Given
    draws with no model and no ``X``, the median is found on the test rows.
    """
    if (
        not isinstance(fit, PredicateMedian)
        and "family" in arguments
        and arguments.get("X") is None
    ):
        arguments = arguments | {"X": X_test, "y": arguments.get("y") if y_test is None else y_test}
        X_test = y_test = None
    if X_test is None and (y_test is not None or offset_test is not None):
        raise ValueError("y_test and offset_test describe the rows X_test. Pass those too.")
    fit, problem = as_fit(fit, arguments)
    options = row_options(arguments, offset_test)
    problem = beside_models(problem, points, options.new_groups)
    model_data = problem.data
    test = None if X_test is None else model_data.read_rows(X_test, options)
    if test is None or y_test is None:
        return fit, problem, test, model_data.labelled
    return fit, problem, test, model_data.label(test, y_test, X_test, "y_test")


def describe_rows(problem: Problem, labelled: LabelledRows) -> str:
    """Say which rows these are, and how many."""
    own = labelled is problem.data.labelled
    where = "rows whose response came with the fit" if own else "test rows"
    return f"{len(labelled.design):,} {where}"


def require_kl(kl: Any, prior: Any) -> None:
    """Refuse a KL divergence that is not a number of 0 or more, or that comes with a prior."""
    if kl is not None and prior is not None:
        raise ValueError("Pass kl= or prior=, not both: the prior only serves to estimate the KL.")
    if kl is not None and (not isinstance(kl, Real) or not float(kl) >= 0):
        raise ValueError(f"kl must be a number of nats, 0 or more; got {kl!r}.")


def read_prior(prior: Any, size: int) -> tuple[Array, Array]:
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
