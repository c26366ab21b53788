"""A fit that is given as a point brings its coefficients, and none of its other settings."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from pmdepth.inputs.labels import locate
from pmdepth.scoring.messages import listed, warn

if TYPE_CHECKING:
    from pmdepth.inputs.model_data import ModelData


def warn_if_unlike(point: Any, model_data: ModelData, what: str) -> None:
    """Warn where a fit's coefficients, read as the record reads them, predict unlike the fit."""
    if model_data.threshold is not None:
        warn_of_threshold(point, model_data.threshold, what)
    rule = _rule(point)
    if rule is None:
        return
    own, columns = rule.columns, model_data.columns
    if rule.family.link != model_data.family.link:
        theirs, ours = (
            f"a {x.name} family with a {x.link} link" for x in (rule.family, model_data.family)
        )
        _tell(what, theirs, ours)
    if _reordered(rule.classes, model_data.classes) and not _follows(
        rule.classes, rule, model_data
    ):
        _tell(what, _classes(rule.classes), _classes(model_data.classes))
    if (
        _reordered(own.names, columns.names)
        and rule.coefficients.labels == model_data.coefficients.labels
    ):
        _tell(what, f"the columns {listed(own.names)}", f"the columns {listed(columns.names)}")
    if own.offset != columns.offset:
        _tell(what, _offset(own.offset), _offset(columns.offset))


def warn_of_threshold(point: Any, threshold: float, what: str) -> None:
    """Warn if a point is a fit that decides at another threshold."""
    rule = _rule(point)
    if rule is None or rule.threshold == threshold:
        return
    if rule.family.classifies or getattr(point, "predicates", None) == "decision":
        cure = f"Pass threshold={rule.threshold:g} with the draws to score its own decisions."
        _tell(what, f"threshold {rule.threshold:g}", f"threshold {threshold:g}", cure)


def _rule(point: Any) -> Any:
    return getattr(getattr(point, "hypothesis", point), "_linear_model", None)


def _reordered(theirs: Any, ours: Any) -> bool:
    """Whether a label that both sides have is in different places."""
    if theirs is None or ours is None:
        return False
    found = locate(theirs, ours)
    return bool(((found >= 0) & (found != np.arange(len(found)))).any())


def _follows(classes: Any, rule: Any, model_data: ModelData) -> bool:
    """Whether the classes are coordinates on both sides, and so move with the coefficients."""
    return any(
        list(index) == list(classes)
        and list(model_data.coefficients.coords.get(dim, ()))
        == np.asarray(model_data.classes).tolist()
        for dim, index in rule.coefficients.coords.items()
    )


def _classes(classes: Any) -> str:
    return f"the classes {listed(classes)}"


def _offset(offset: tuple[float, ...] | None) -> str:
    return "an offset for each row" if offset is None else f"the offset {listed(offset)}"


def _tell(what: str, theirs: str, ours: str, cure: str = "Give both the same settings.") -> None:
    warn(
        f"{what} is a fit with {theirs}, but only its coefficients are used, with {ours}. The "
        f"result is not that of the fit's own predictions. {cure}"
    )
