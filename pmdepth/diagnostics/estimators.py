"""The point estimates that every table and plot sets side by side."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.values import SortedValues
from pmdepth.fit.hypotheses import Hypothesis
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import PredicateMedian
from pmdepth.messages import listed
from pmdepth.model.base import scoring_of
from pmdepth.readers.model_data import ModelData
from pmdepth.readers.other_models import OtherModel, model_of

RESERVED_NAMES = "predicate_median map best_draw mean marginal_median vote posterior".split()


class Estimators(NamedTuple):
    """Vectors of coefficients by name, and what the user should know about them."""

    points: dict[str, Array]
    notes: list[str]


def estimators(
    problem: Problem,
    fit: PredicateMedian,
    more: Mapping[str, Any] | None = None,
    with_full_median: bool = False,
) -> Estimators:
    """Return the median, the MAP or the best draw, the mean, the marginal median, and ``more``.

    With ``with_full_median``, a fit with ``max_terms`` also has ``full_median``.
    """
    points = {"predicate_median": fit.vector}
    if with_full_median and fit._path is not None:
        points["full_median"] = fit._path.full.point
    given = named_points(more, [*RESERVED_NAMES, *points])
    extra = {name: problem.data.read_point(point, _called(name)) for name, point in given.items()}
    mode = _mode(problem)
    points |= mode.points | averages(problem.posterior) | extra
    return Estimators(points, [*problem.data.notes, *mode.notes])


def hypotheses(
    problem: Problem,
    fit: PredicateMedian,
    more: Mapping[str, Any] | None,
    new_groups: str,
    with_full_median: bool = False,
) -> tuple[dict[str, Hypothesis], list[str]]:
    """Return `estimators` as models. A fitted model in ``more`` scores rows by its own terms."""
    points, notes = estimators(problem, fit, None, with_full_median)
    given = named_points(more, [*RESERVED_NAMES, *points])
    models: dict[str, Hypothesis] = {name: problem.scorer_at(x) for name, x in points.items()}
    return models | {x: hypothesis(problem, given[x], new_groups, x) for x in given}, notes


def hypothesis(problem: Problem, point: Any, new_groups: str, name: str = "point") -> Hypothesis:
    """Read one of the user's points: values of the coefficients, or a fitted model."""
    data, model = problem.data, model_of(point)
    if model is None or data.is_source_of(model):
        return problem.scorer_at(data.read_point(point, _called(name)))
    decides = model.classes is not None or model.predicates == "decision"
    return OtherModel(
        data.predictor,
        scoring_of(model).scorer,
        _called(name),
        data.new_groups if new_groups == "error" else new_groups,
        None if decides and problem.predicates == "decision" else problem.threshold,
    )


def _called(name: str) -> str:
    return name if name == "point" else f"The point {name!r}"


def averages(posterior: WeightedDraws) -> dict[str, Array]:
    """Return the mean and the marginal median of the draws, by name."""
    return {
        "mean": posterior.mean,
        "marginal_median": SortedValues.of(posterior.draws.T, posterior.weights).median(),
    }


def refitted(problem: Problem, fit: PredicateMedian, names: Container[str]) -> dict[str, Array]:
    """Return those of the named estimators that come from the draws, for a fit to other draws."""
    again = {"predicate_median": fit.vector, **averages(problem.posterior)}
    if fit._path is not None:
        again["full_median"] = fit._path.full.point
    if "best_draw" in names:
        again["best_draw"] = _best_draw(problem.data)
    return again


def _best_draw(data: ModelData) -> Array:
    assert data.log_density is not None
    return data.draws[np.unravel_index(data.log_density.argmax(), data.log_density.shape)]


def _mode(problem: Problem) -> Estimators:
    vector, note, _ = problem.data.optimum
    if vector is not None:
        return Estimators({"map": vector}, [note] if note else [])
    note = f"{note} Pass a MAP of your own with map_point=."
    if problem.data.log_density is None:
        return Estimators({}, [note])
    note += " best_draw is the draw of highest density, which can lie far from the MAP."
    return Estimators({"best_draw": _best_draw(problem.data)}, [note])


def named_points(points: Any, reserved: Container[str]) -> Mapping[str, Any]:
    """Return the user's points by name, none of which may be reserved."""
    if points is None:
        return {}
    if not isinstance(points, Mapping):
        raise TypeError(f"points must be a dict of name: point; got {type(points).__name__}.")
    if None in points:
        raise TypeError("A point needs a name other than None.")
    if taken := [name for name in points if name in reserved]:
        raise ValueError(f"The names {listed(taken)} are taken. Rename those points.")
    return points
