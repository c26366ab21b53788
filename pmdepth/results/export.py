"""A rule as a fitted scikit-learn estimator."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.rows import Array
from pmdepth.results.rule import Rule


def to_sklearn(rule: Rule) -> Any:
    """Return an estimator of scikit-learn's own classes that predicts as the rule does."""
    from sklearn.linear_model import GammaRegressor, LinearRegression, PoissonRegressor

    family, columns = rule.family, rule.columns
    if family.name == "ordinal" or family.link not in ("logit", "softmax", "identity", "log"):
        raise ValueError(
            f"scikit-learn has no {family.name} model with a {family.link} link. Ship the fit "
            "with fit.save and pmd.load."
        )
    if columns.offset is None:
        raise ValueError(
            "scikit-learn's models take no offset for each row. Ship the fit with fit.save and "
            "pmd.load."
        )
    if not columns.names:
        raise ValueError("scikit-learn needs a column, and this model is an intercept alone.")
    slopes = rule.slopes[:, int(columns.constant) :]
    intercept = np.array(columns.offset) + (rule.slopes[:, 0] if columns.constant else 0)
    if rule.classes is not None:
        return _classifier(rule, rule.classes, slopes, intercept)
    by_family = GammaRegressor if family.name == "gamma" else PoissonRegressor
    model = (by_family if family.link == "log" else LinearRegression)()
    model.fit(_blank(rule, 2), [1, 1])
    model.coef_, model.intercept_ = slopes[0].copy(), float(intercept[0])
    return model


def _classifier(rule: Rule, classes: Array, slopes: Array, intercept: Array) -> Any:
    from sklearn.frozen import FrozenEstimator
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import FixedThresholdClassifier

    if len(slopes) == 2:
        slopes, intercept = np.diff(slopes, axis=0), np.diff(intercept)
    # scikit-learn sorts its classes, and its metrics rely on that.
    order = np.argsort(classes)
    if len(slopes) > 1:
        slopes, intercept = slopes[order], intercept[order]
    sign = -1 if len(slopes) == 1 and order[0] else 1
    model = LogisticRegression().fit(_blank(rule, len(classes)), classes)
    model.coef_ = sign * slopes / rule.temperature
    model.intercept_ = sign * intercept / rule.temperature
    if rule.threshold == 0.5:
        return model
    cut = rule.family.cut(rule.threshold) / rule.temperature
    wrapper = FixedThresholdClassifier(
        FrozenEstimator(model),
        threshold=float(np.nextafter(cut, np.inf)),
        pos_label=classes[1].item() if isinstance(classes[1], np.generic) else classes[1],
        response_method="decision_function",
    )
    return wrapper.fit(_blank(rule, 2), classes)


def _blank(rule: Rule, n_rows: int) -> Any:
    """Return rows of zeros. Fitting to them sets up the columns, classes and private state."""
    zeros = np.zeros((n_rows, len(rule.columns.names)))
    return pd.DataFrame(zeros, columns=list(rule.columns.names)) if rule.columns.by_name else zeros
