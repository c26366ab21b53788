"""Reading and checking the arguments that several tables and plots share."""

from __future__ import annotations

from collections.abc import Container, Mapping
from numbers import Real
from typing import Any

from pmdepth.fit.median import as_problem
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import PredicateMedian
from pmdepth.inputs.designs import Design
from pmdepth.scoring.messages import listed


def read_counting(fit: Any, X: Any, arguments: dict[str, Any]) -> tuple[Problem, Design]:
    """Return the problem and the rows to count on: ``X``, or else a result's own."""
    if not isinstance(fit, PredicateMedian):
        problem = as_problem(fit, {"X": X, **arguments})
    elif X is None:
        problem = as_problem(fit, arguments)
    else:
        problem = as_problem(fit, arguments | {"offset": None})
        return problem, problem.data.read_rows(X, arguments.get("offset"))
    return problem, problem.data.design


def read_points(points: Any, reserved: Container[str]) -> Mapping[str, Any]:
    """Return the user's points by name, none of which may be reserved."""
    if points is None:
        return {}
    if not isinstance(points, Mapping):
        raise TypeError(f"points must be a dict of name: point; got {type(points).__name__}.")
    if taken := [name for name in points if name in reserved]:
        raise ValueError(f"The names {listed(taken)} are taken. Give those points others.")
    return points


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
