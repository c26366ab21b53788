"""A linear model as a fitted scikit-learn estimator."""

from __future__ import annotations

import io
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from sklearn import linear_model
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.utils.multiclass import type_of_target

from pmdepth.core.arrays import Array, chunks
from pmdepth.export.sklearn_rows import MedianClassifier, MedianRegressor
from pmdepth.messages import listed
from pmdepth.model.linear_model import LinearModel
from pmdepth.model.rows import RowOptions
from pmdepth.model.saved import read_saved
from pmdepth.model.scorer import Scorer

#: Log odds by which each class trails the one before, relative to the intercepts. It outweighs
#: rounding, so that a tie goes to the earlier class in whatever order scikit-learn keeps them.
TIE_MARGIN = 2.0**-42

#: scikit-learn holds the probabilities of all the classifiers of an average in memory at once.
AVERAGED_AT_ONCE = 64


def to_sklearn(fit: LinearModel, options: RowOptions) -> Any:
    """Return an estimator that takes the same rows as the model, and predicts as it does."""
    model = fit._own_inputs
    if model.terms is None and model.untranslated is None:
        return _on_design(fit, model)
    model.exported_terms("an estimator")
    if model.classes is not None and len({isinstance(x, str) for x in model.classes}) > 1:
        raise _unfit_classes(model.classes)
    # The estimator gets the model as its file holds it, and so without the fit's rows.
    fit.save(file := io.BytesIO(), draws=0 if model.classes is None else None)
    shipped = read_saved(io.BytesIO(file.getvalue()), LinearModel._decode)
    kind = MedianRegressor if model.classes is None else MedianClassifier
    return kind(shipped, options.new_groups)


def _on_design(fit: LinearModel, model: Scorer) -> Any:
    """Return an estimator of scikit-learn's own classes. An offset is its last feature."""
    family = model.family
    links = ("logit", "softmax") if family.classifies else ("identity", "log")
    if family.ordered or family.link not in links or (family.classifies and family.zeros):
        raise ValueError(
            f"scikit-learn has no {family.name} model with the {family.link} link. Ship the fit "
            "with fit.save and pmd.load."
        )
    if not _features(model):
        raise ValueError("scikit-learn needs a column, and this model is an intercept alone.")
    if model.classes is not None:
        return _classifier(fit, model, model.classes)
    estimator = family.definition.sklearn if family.link == "log" else "LinearRegression"
    exported = getattr(linear_model, estimator)().fit(_blank(model, 2), [1, 1])
    slopes, intercept = _slopes_and_intercept(model, model.slopes)
    exported.coef_, exported.intercept_ = slopes[0].copy(), float(intercept[0])
    return exported


def _slopes_and_intercept(model: Scorer, slopes: Array) -> tuple[Array, Array]:
    """Split the (outputs, columns) slopes of a design into those of the features, and the rest."""
    columns = model.columns
    intercept = np.array(columns.offset or 0.0) + slopes[:, 0] * columns.constant
    slopes = slopes[:, int(columns.constant) :]
    if columns.offset is None:
        shared = len(columns.offset_names) == 1
        slopes = np.hstack([slopes, np.ones((len(slopes), 1)) if shared else np.eye(len(slopes))])
    return slopes, intercept


def _classifier(fit: LinearModel, model: Scorer, classes: Array) -> Any:
    """Return a logistic regression with the median's labels, and the draws' probabilities."""
    refusal, temperature = _unfit_classes(classes), 1.0
    # scikit-learn sorts its classes, and its metrics rely on that.
    try:
        order = np.argsort(classes)
    except TypeError as error:
        raise refusal from error
    # It is fitted to codes, because scikit-learn takes labels such as 0.5 for a regression's.
    blank, codes = _blank(model, len(classes)), np.arange(len(classes))
    template = LogisticRegression().fit(blank, codes)

    def logistic(slopes: Array, temperature: float = 1.0) -> LogisticRegression:
        slopes, intercept = _slopes_and_intercept(model, slopes)
        if len(slopes) == 2:
            slopes, intercept = np.diff(slopes, axis=0), np.diff(intercept)
        slopes, intercept = slopes / temperature, intercept / temperature
        later = np.arange(len(classes))[-len(slopes) :]
        intercept = intercept - later * TIE_MARGIN * (1 + np.abs(intercept).max())
        if len(slopes) > 1:
            slopes, intercept = slopes[order], intercept[order]
        sign, own = -1 if len(slopes) == 1 and order[0] else 1, copy(template)
        own.coef_, own.intercept_ = sign * slopes, sign * intercept
        return own

    if fit._is_tempered:
        exported = logistic(model.slopes, temperature := model.temperature or 1.0)
    else:
        exported, draws = logistic(model.slopes), fit._predictive.averaged.draws
        each = [logistic(slopes) for slopes in draws.slopes(model.columns.layout, None)]
        exported.predict_proba = _average(each, draws.weights).predict_proba
    estimator = exported
    if model.threshold != 0.5:
        # With other labels the threshold would be applied to the wrong class.
        if type_of_target(classes) != "binary":
            raise refusal
        estimator = FixedThresholdClassifier(
            FrozenEstimator(exported),
            threshold=float(model.family.cut(model.threshold) / temperature),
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


def _average(classifiers: list[Any], weights: Array) -> VotingClassifier:
    """Return a classifier whose probabilities are the weighted average of the others'."""
    if len(classifiers) > AVERAGED_AT_ONCE:
        parts = list(chunks(len(classifiers), 1, AVERAGED_AT_ONCE))
        averages = [_average(classifiers[part], weights[part]) for part in parts]
        return _average(averages, np.array([weights[part].sum() for part in parts]))
    named = [(str(at), each) for at, each in enumerate(classifiers)]
    average = VotingClassifier(named, voting="soft", weights=weights.tolist())
    average.estimators_ = classifiers
    return average


def _unfit_classes(classes: Array) -> ValueError:
    return ValueError(
        f"scikit-learn cannot have {listed(classes)} as the classes of this model. Name them "
        "with classes= as text or whole numbers, or ship the fit with fit.save and pmd.load."
    )


def _features(model: Scorer) -> list[str]:
    columns = model.columns
    return [*columns.names, *(columns.offset_names if columns.offset is None else ())]


def _blank(model: Scorer, n_rows: int) -> Any:
    """Return rows of zeros. Fitting to them sets up the columns, classes and private state."""
    zeros = np.zeros((n_rows, len(_features(model))))
    return pd.DataFrame(zeros, columns=_features(model)) if model.columns.by_name else zeros
