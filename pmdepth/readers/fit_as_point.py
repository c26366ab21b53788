"""A fit that is given as a point brings its coefficients, and none of its other settings."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from pmdepth.messages import listed, warn
from pmdepth.model.labels import locate

if TYPE_CHECKING:
    from pmdepth.readers.model_data import ModelData


def warn_if_unlike(point: Any, model_data: ModelData, what: str) -> None:
    """Warn where a fit's coefficients, used with these draws and rows, predict unlike the fit."""
    if model_data.threshold is not None:
        warn_of_threshold(point, model_data.threshold, what)
    model = _linear_model(point)
    if model is None:
        return
    own, columns = model.columns, model_data.columns
    if model.family.link != model_data.family.link:
        theirs, ours = (
            f"a {x.name} family with a {x.link} link" for x in (model.family, model_data.family)
        )
        _warn_of(what, theirs, ours)
    if _reordered(model.classes, model_data.classes) and not _follows(
        model.classes, model, model_data
    ):
        _warn_of(what, _classes(model.classes), _classes(model_data.classes))
    if (
        _reordered(own.names, columns.names)
        and model.coefficients.labels == model_data.coefficients.labels
    ):
        _warn_of(what, f"the columns {listed(own.names)}", f"the columns {listed(columns.names)}")
    if own.offset != columns.offset:
        _warn_of(what, _offset(own.offset), _offset(columns.offset))


def warn_of_threshold(point: Any, threshold: float, what: str) -> None:
    """Warn if a point is a fit that decides at another threshold."""
    model = _linear_model(point)
    if model is None or model.threshold == threshold:
        return
    if model.family.classifies or getattr(point, "predicates", None) == "decision":
        cure = f"Pass threshold={model.threshold:g} with the draws to score its own decisions."
        _warn_of(what, f"threshold {model.threshold:g}", f"threshold {threshold:g}", cure)


def _linear_model(point: Any) -> Any:
    return getattr(getattr(point, "hypothesis", point), "_scorer", None)


def _reordered(theirs: Any, ours: Any) -> bool:
    """Whether a label that both sides have is in different places."""
    if theirs is None or ours is None:
        return False
    found = locate(theirs, ours)
    return bool(((found >= 0) & (found != np.arange(len(found)))).any())


def _follows(classes: Any, model: Any, model_data: ModelData) -> bool:
    """Whether the classes are coordinates on both sides, and so move with the coefficients."""
    return any(
        list(index) == list(classes)
        and list(model_data.coefficients.coords.get(dim, ()))
        == np.asarray(model_data.classes).tolist()
        for dim, index in model.coefficients.coords.items()
    )


def _classes(classes: Any) -> str:
    return f"the classes {listed(classes)}"


def _offset(offset: tuple[float, ...] | None) -> str:
    return "an offset for each row" if offset is None else f"the offset {listed(offset)}"


def _warn_of(what: str, theirs: str, ours: str, cure: str = "Give both the same settings.") -> None:
    warn(
        f"{what} is a fit with {theirs}, but only its coefficients are used, with {ours}. The "
        f"result is not that of the fit's own predictions. {cure}"
    )
