"""Reading and checking the arguments that several tables and plots share."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from pmdepth.fit.median import ROW_OPTIONS, as_fit, as_problem
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import FittedModel, PredicateMedian
from pmdepth.model.designs import Design
from pmdepth.model.rows import RowOptions
from pmdepth.readers.model_data import LabelledRows


def row_options(arguments: Mapping[str, Any], offset: Any = None) -> RowOptions:
    """Pick the options for reading rows out of a table's other keyword arguments."""
    return RowOptions(offset, **{x: arguments[x] for x in ROW_OPTIONS if x in arguments})


def read_problem_and_rows(fit: Any, X: Any, arguments: dict[str, Any]) -> tuple[Problem, Design]:
    """Return the problem, and the rows to count depth on: ``X``, or else a result's own."""
    other_rows = isinstance(fit, FittedModel) and X is not None
    problem = as_problem(fit, arguments | ({"offset": None} if other_rows else {"X": X}))
    options = row_options(arguments, arguments.get("offset"))
    return problem, problem.data.design_of(X, options) if other_rows else problem.data.design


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
    arguments: dict[str, Any],
) -> tuple[PredicateMedian, Problem, Design | None, LabelledRows | None]:
    """Return the fit, its problem, the test rows or None, and the rows to score on or None.

    The rows to score on are the test rows if ``y_test`` is given, and otherwise the fit's rows with
    a response. Given draws with no model and no ``X``, the median is found on the test rows.
    """
    given = {name for name, value in arguments.items() if value is not None}
    without_model = "family" in given and not given & {"model", "predictor"}
    if without_model and "X" not in given and not isinstance(fit, FittedModel):
        if "offset" in given and offset_test is not None:
            raise ValueError("offset and offset_test both describe X_test here. Pass only one.")
        of_test = {"X": X_test, "y": y_test, "offset": offset_test}
        arguments = arguments | {name: x for name, x in of_test.items() if x is not None}
        X_test = y_test = offset_test = None
    if X_test is None and (y_test is not None or offset_test is not None):
        raise ValueError("y_test and offset_test describe the rows X_test. Pass those too.")
    fit, problem = as_fit(fit, arguments)
    options = row_options(arguments, offset_test)
    model_data = problem.data
    test = None if X_test is None else model_data.design_of(X_test, options)
    if test is None or y_test is None:
        return fit, problem, test, model_data.labelled
    return fit, problem, test, model_data.label(test, y_test, X_test, "y_test")


def describe_rows(problem: Problem, labelled: LabelledRows) -> str:
    own = labelled is problem.data.labelled
    where = "rows whose response came with the fit" if own else "test rows"
    return f"{len(labelled.design):,} {where}"
