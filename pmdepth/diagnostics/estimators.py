"""The point estimates that every table and plot sets side by side."""

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.values import SortedValues
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import PredicateMedian
from pmdepth.messages import listed
from pmdepth.readers.model_data import ModelData
from pmdepth.readers.other_models import OtherModel, OtherModels, model_of

RESERVED_NAMES = "predicate_median map best_draw mean marginal_median vote posterior".split()


class Estimators(NamedTuple):
    """Vectors of coefficients by name, and what the user should know about them."""

    points: dict[str, Array]
    notes: list[str]


def estimators(
    problem: Problem, median: Array, more: Mapping[str, Any] | None = None
) -> Estimators:
    """Return the median, the MAP or the best draw, the mean, the marginal median, and ``more``."""
    extra = {
        name: read_point(problem, point, name)
        for name, point in named_points(more, RESERVED_NAMES).items()
    }
    mode = _mode(problem)
    points = {"predicate_median": median, **mode.points, **averages(problem.posterior), **extra}
    padded = {name: problem.padded(point) for name, point in points.items()}
    return Estimators(padded, [*problem.data.notes, *mode.notes])


def estimators_with_full_median(
    fit: PredicateMedian, problem: Problem, more: Mapping[str, Any] | None
) -> Estimators:
    """Return `estimators` for a fit, adding ``full_median`` if the fit has ``max_terms``."""
    named, notes = estimators(problem, fit.vector, more)
    if fit._path is None:
        return Estimators(named, notes)
    named_points(more, ["full_median"])
    first = {"predicate_median": fit.vector, "full_median": problem.padded(fit._path.full.point)}
    return Estimators(first | named, notes)


def beside_models(problem: Problem, points: Mapping[str, Any] | None, new_groups: str) -> Problem:
    """Add to a problem a design column for each fitted model among the points.

    The column holds that model's own linear predictor, so that it is scored through its own terms.
    """
    data = problem.data
    new_groups = data.new_groups if new_groups == "error" else new_groups
    models = {
        name: OtherModel(data.scorer, model._own_inputs, _called(name), new_groups)
        for name, point in named_points(points, ()).items()
        if (model := model_of(point)) is not None and not data.is_source_of(model)
    }
    if not models:
        return problem
    return replace(problem, data=data.with_models(OtherModels(data.scorer, models)))


def read_point(problem: Problem, point: Any, name: str = "point") -> Array:
    """Read one of the user's points as a vector of the problem's coefficients."""
    data, others = problem.data, problem.data.others
    if others is None or name not in others.models:
        return problem.padded((data.alone or data).read_point(point, _called(name)))
    shift, model = 0.0, model_of(point)
    assert model is not None
    if problem.predicates == "decision" and (
        model.classes is not None or model.predicates == "decision"
    ):
        shift = data.family.cut(problem.threshold) - data.family.cut(others.models[name].threshold)
    return others.vector(name, shift)


def _called(name: str) -> str:
    return name if name == "point" else f"The point {name!r}"


def averages(posterior: WeightedDraws) -> dict[str, Array]:
    """Return the mean and the marginal median of the draws, by name."""
    return {
        "mean": posterior.mean,
        "marginal_median": SortedValues.of(posterior.draws.T, posterior.weights).median(),
    }


def refitted(problem: Problem, median: Array, points: Mapping[str, Array]) -> dict[str, Array]:
    """Return ``points`` with this median, and this problem's averages and any best draw."""
    again = {**points, "predicate_median": median, **averages(problem.posterior)}
    if "best_draw" in points:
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
