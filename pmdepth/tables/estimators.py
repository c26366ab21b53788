"""The point estimates that every table and plot sets side by side."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pmdepth.adapters.checks import warn
from pmdepth.adapters.record import Record
from pmdepth.core.cloud import Cloud
from pmdepth.core.quantiles import Ranked
from pmdepth.core.rows import Array
from pmdepth.results.problem import Problem
from pmdepth.tables.arguments import read_points

RESERVED = ("predicate_median", "map", "best_draw", "mean", "marginal_median", "vote", "posterior")


class Estimators(NamedTuple):
    """Vectors of coefficients by name, and what the user should know about them."""

    points: dict[str, Array]
    notes: list[str]


def estimators(
    problem: Problem, median: Array, more: Mapping[str, Any] | None = None
) -> Estimators:
    """Return the median, the MAP or its stand-in, the mean, the marginal median, and ``more``."""
    extra = {
        name: problem.record.read_point(point, f"The point {name!r}")
        for name, point in read_points(more, RESERVED).items()
    }
    mode = _mode(problem)
    points = {"predicate_median": median, **mode.points, **averages(problem.cloud), **extra}
    return Estimators(points, [*problem.record.notes, *mode.notes])


def averages(cloud: Cloud) -> dict[str, Array]:
    """Return the estimators that need nothing but the draws."""
    return {"mean": cloud.mean, "marginal_median": Ranked.of(cloud.draws.T, cloud.weights).median()}


def refitted(problem: Problem, median: Array, points: Mapping[str, Array]) -> dict[str, Array]:
    """Return ``points`` with those that come from draws taken from this problem's instead."""
    again = {**points, "predicate_median": median, **averages(problem.cloud)}
    if "best_draw" in points:
        again["best_draw"] = _best_draw(problem.record)
    return again


def map_is_flagged(problem: Problem) -> bool:
    """Tell whether the MAP that the model gave has collapsed, or its search did not converge."""
    record = problem.record
    if record.map_point is not None or record.model is None:
        return False
    return record.model.find_map().flag is not None


def _best_draw(record: Record) -> Array:
    assert record.log_density is not None
    return record.draws[np.unravel_index(record.log_density.argmax(), record.log_density.shape)]


def _mode(problem: Problem) -> Estimators:
    record = problem.record
    if record.map_point is not None:
        return Estimators({"map": record.map_point}, [])
    note = "There is no MAP without the model. Pass model=, or one of your own with map_point=."
    if record.model is not None:
        vector, flag = record.model.find_map()
        if vector is not None:
            if flag:
                warn(flag)
            return Estimators({"map": vector}, [flag] if flag else [])
        note = f"{flag} Pass one of your own with map_point=."
    if record.log_density is None:
        return Estimators({}, [note])
    note += " best_draw is the draw of highest density, which can lie far from the MAP."
    return Estimators({"best_draw": _best_draw(record)}, [note])
