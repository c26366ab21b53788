"""A linear model as a fitted scikit-learn estimator."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.messages import listed, optional, warn
from pmdepth.model.scorer import Scorer

#: Log odds by which each class trails the one before, relative to the intercepts. It outweighs
#: rounding, so that a tie goes to the earlier class in whatever order scikit-learn keeps them.
TIE_MARGIN = 2.0**-42


def to_sklearn(model: Scorer) -> Any:
    """Return an estimator of scikit-learn's own classes that predicts as the model does."""
    linear_model = optional("sklearn.linear_model", "sklearn")
    family, columns = model.family, model.columns
    links = ("logit", "softmax") if family.classifies else ("identity", "log")
    if family.ordered or family.link not in links:
        raise ValueError(
            f"scikit-learn has no {family.name} model with the {family.link} link. Ship the fit "
            "with fit.save and pmd.load."
        )
    if columns.offset is None:
        raise ValueError(
            "scikit-learn's models take no offset for each row. Ship the fit with fit.save and "
            "pmd.load."
        )
    if not columns.names:
        raise ValueError("scikit-learn needs a column, and this model is an intercept alone.")
    if model.raw_form.differs:
        warn(
            f"The estimator takes the design columns {listed(columns.names)}, which the model "
            f"makes from {listed(model.raw_form.inputs)}. It cannot tell raw rows from those, and "
            "would score them wrongly. Give it fit.design(rows)."
        )
    slopes = model.slopes[:, int(columns.constant) :]
    intercept = np.array(columns.offset) + (model.slopes[:, 0] if columns.constant else 0)
    if model.classes is not None:
        return _classifier(model, model.classes, slopes, intercept)
    estimator = family.definition.sklearn if family.link == "log" else "LinearRegression"
    exported = getattr(linear_model, estimator)()
    exported.fit(_blank(model, 2), [1, 1])
    exported.coef_, exported.intercept_ = slopes[0].copy(), float(intercept[0])
    return exported


def _classifier(model: Scorer, classes: Array, slopes: Array, intercept: Array) -> Any:
    from sklearn.frozen import FrozenEstimator
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import FixedThresholdClassifier
    from sklearn.utils.multiclass import type_of_target

    refusal = ValueError(
        f"scikit-learn cannot have {listed(classes)} as the classes of this model. Name them "
        "with classes= as text or whole numbers, or ship the fit with fit.save and pmd.load."
    )
    if len(slopes) == 2:
        slopes, intercept = np.diff(slopes, axis=0), np.diff(intercept)
    slopes, intercept = slopes / model.temperature, intercept / model.temperature
    later = np.arange(len(classes))[-len(slopes) :]
    intercept = intercept - later * TIE_MARGIN * (1 + np.abs(intercept).max())
    # scikit-learn sorts its classes, and its metrics rely on that.
    try:
        order = np.argsort(classes)
    except TypeError as error:
        raise refusal from error
    if len(slopes) > 1:
        slopes, intercept = slopes[order], intercept[order]
    sign = -1 if len(slopes) == 1 and order[0] else 1
    # It is fitted to codes, because scikit-learn takes labels such as 0.5 for a regression's.
    blank, codes = _blank(model, len(classes)), np.arange(len(classes))
    exported = estimator = LogisticRegression().fit(blank, codes)
    exported.coef_, exported.intercept_ = sign * slopes, sign * intercept
    if model.threshold != 0.5:
        # With other labels the threshold would be applied to the wrong class.
        if type_of_target(classes) != "binary":
            raise refusal
        estimator = FixedThresholdClassifier(
            FrozenEstimator(exported),
            threshold=float(model.family.cut(model.threshold) / model.temperature),
            response_method="decision_function",
        ).fit(blank, codes)
        plain = isinstance(classes[1], np.generic) and classes.dtype.kind not in "Mm"
        estimator.pos_label = classes[1].item() if plain else classes[1]
    exported.classes_ = classes[order]
    try:
        estimator.predict(blank)
    except (TypeError, ValueError) as error:
        raise refusal from error
    return estimator


def _blank(model: Scorer, n_rows: int) -> Any:
    """Return rows of zeros. Fitting to them sets up the columns, classes and private state."""
    zeros = np.zeros((n_rows, len(model.columns.names)))
    return (
        pd.DataFrame(zeros, columns=list(model.columns.names)) if model.columns.by_name else zeros
    )
