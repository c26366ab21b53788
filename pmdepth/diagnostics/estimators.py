"""The point estimates that every table and plot sets side by side."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from pmdepth.core.arrays import Array
from pmdepth.core.draws import WeightedDraws
from pmdepth.fit.hypotheses import Hypothesis
from pmdepth.fit.problem import Problem, marginal_median
from pmdepth.fit.result import FittedModel, median_points
from pmdepth.messages import listed
from pmdepth.model.base import scoring_of
from pmdepth.readers.other_models import OtherModel, model_of

RESERVED_NAMES = "predicate_median map best_draw mean marginal_median vote posterior".split()


class Estimators(NamedTuple):
    """Vectors of coefficients by name, and what the user should know about them."""

    points: dict[str, Array]
    notes: list[str]


def estimators(
    problem: Problem,
    fit: FittedModel,
    more: Mapping[str, Any] | None = None,
    with_full_median: bool = False,
) -> Estimators:
    """Return the median, the MAP or the best draw, the mean, the marginal median, and ``more``.

    With ``with_full_median``, a fit with ``max_terms`` also has ``full_median``.
    """
    points = median_points(fit)
    if not with_full_median:
        points.pop("full_median", None)
    given = named_points(more, [*RESERVED_NAMES, *points, *problem.estimators()])
    extra = {name: problem.data.read_point(point, _called(name)) for name, point in given.items()}
    others = _other_estimators(problem)
    return Estimators(points | others.points | extra, [*problem.data.notes, *others.notes])


def hypotheses(
    problem: Problem,
    fit: FittedModel,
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
    return {"mean": posterior.mean, "marginal_median": marginal_median(posterior)}


def refitted(problem: Problem, fit: FittedModel, names: Container[str]) -> dict[str, Array]:
    """Return those of the named estimators that come from the draws, for a fit to other draws."""
    # The MAP comes from the model, and not from the draws.
    finders = {x: find for x, find in problem.estimators().items() if x in names and x != "map"}
    found = {name: find() for name, find in finders.items()}
    return median_points(fit) | {name: x for name, x in found.items() if not isinstance(x, str)}


def _other_estimators(problem: Problem) -> Estimators:
    """Return those besides the median. The best draw is shown only in place of a missing MAP."""
    found = {name: find() for name, find in problem.estimators().items()}
    if not isinstance(note := found["map"], str):
        del found["best_draw"]
        note = problem.data.optimum.note or ""
    elif not isinstance(found["best_draw"], str):
        note += " best_draw is the draw of highest density, which can lie far from the MAP."
    points = {name: x for name, x in found.items() if not isinstance(x, str)}
    return Estimators(points, [note] if note else [])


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
