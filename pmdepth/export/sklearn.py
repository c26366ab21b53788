"""A model as a fitted scikit-learn estimator.

Users pickle `MedianClassifier` and `MedianRegressor`, so their names and this module's must stay.
They hold the model as its saved file, which every later release reads.
"""

import io
from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import linear_model
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.utils.multiclass import type_of_target

from pmdepth.core.arrays import Array, chunks
from pmdepth.messages import listed
from pmdepth.model.rows import RowOptions
from pmdepth.model.saved import read_saved
from pmdepth.model.scorer import Scorer
from pmdepth.model.scoring import Scoring
from pmdepth.model.slopes import slopes_of_draws
from pmdepth.model.terms import averages_groups

#: The intercept of class k is lowered by k times this, relative to the largest intercept. That
#: exceeds rounding error, so a tie goes to the earlier class however scikit-learn orders them.
TIE_MARGIN = 2.0**-42

#: scikit-learn holds the probabilities of all the classifiers of an average in memory at once.
AVERAGED_AT_ONCE = 64


class _Estimator(BaseEstimator):
    """What the classifier and the regressor share. Both are fitted from the start."""

    def __init__(self, file: bytes, new_groups: Any = "error") -> None:
        self.file, self.new_groups = file, new_groups

    @cached_property
    def _scoring(self) -> Scoring:
        return read_saved(io.BytesIO(self.file), Scoring.of_fields)

    def set_params(self, **params: Any) -> Self:
        self.__dict__.pop("_scoring", None)
        return super().set_params(**params)

    @property
    def feature_names_in_(self) -> Array:
        """The columns that the model reads. An array must have them in this order."""
        scorer = self._scoring.scorer.predictor
        in_matrices = [x for own in scorer.terms.matrices.values() for x in own]  # type: ignore[union-attr]
        names = dict.fromkeys([*(x for x in in_matrices if x in scorer.inputs), *scorer.inputs])
        return np.array(list(names), dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self.feature_names_in_)

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Do nothing: the coefficients come from the posterior."""
        return self

    def predict(self, X: Any) -> Array:
        return self._scoring.score(
            self._named(X), RowOptions(None, self.new_groups), Scorer.predict
        )

    def _named(self, X: Any) -> Any:
        """Give an array of the right width the names of the inputs. Leave anything else alone."""
        bare = isinstance(X, np.ndarray) and X.shape[1:] == (self.n_features_in_,)
        return pd.DataFrame(X, columns=self.feature_names_in_) if bare else X

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        family = self._scoring.scorer.family.name
        return f"{type(self).__name__}({family}, {self.n_features_in_} inputs)"

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        return {"file": self.file, "new_groups": self.new_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.file, self.new_groups = state["file"], state["new_groups"]


class MedianRegressor(RegressorMixin, _Estimator):
    """A regression, as `LinearModel.to_sklearn` returns it."""


class MedianClassifier(ClassifierMixin, _Estimator):
    """A classifier, as `LinearModel.to_sklearn` returns it."""

    @property
    def classes_(self) -> Array:
        """The labels, sorted as scikit-learn's metrics expect."""
        return np.asarray(self._scoring.scorer.classes)[self._order]

    def predict_proba(self, X: Any) -> Array:
        options = RowOptions(None, self.new_groups)
        return self._scoring.probabilities(self._named(X), options)[:, self._order]

    @property
    def _order(self) -> Array:
        return np.argsort(np.asarray(self._scoring.scorer.classes))


def to_sklearn(scoring: Scoring, save: Callable[..., None], new_groups: str) -> Any:
    """Return scikit-learn's own estimator for a model on design columns, and else a wrapper."""
    averages_groups(new_groups)
    model = scoring.scorer
    if model.terms is None:
        return _on_design(scoring, model)
    model.predictor.exported_terms("an estimator")
    if model.classes is not None and len({isinstance(x, str) for x in model.classes}) > 1:
        raise _unfit_classes(model.classes)
    # Saving the model keeps the fit's rows out of the estimator.
    save(file := io.BytesIO(), draws=0 if model.classes is None else None)
    kind = MedianRegressor if model.classes is None else MedianClassifier
    return kind(file.getvalue(), new_groups)


def _on_design(scoring: Scoring, model: Scorer) -> Any:
    """Return an estimator of scikit-learn's own classes. An offset by row is its last feature."""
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
        return _classifier(scoring, model, model.classes)
    estimator = family.definition.sklearn if family.link == "log" else "LinearRegression"
    exported = getattr(linear_model, estimator)().fit(_blank(model, 2), [1, 1])
    slopes, intercept = _slopes_and_intercept(model, model.slopes)
    exported.coef_, exported.intercept_ = slopes[0].copy(), float(intercept[0])
    return exported


def _slopes_and_intercept(model: Scorer, slopes: Array) -> tuple[Array, Array]:
    """Turn (outputs, columns) slopes into scikit-learn's ``coef_`` and ``intercept_``."""
    columns = model.linear.columns
    intercept = np.array(columns.offset or 0.0) + slopes[:, 0] * columns.constant
    slopes = slopes[:, int(columns.constant) :]
    if columns.offset is None:
        shared = len(columns.offset_names) == 1
        slopes = np.hstack([slopes, np.ones((len(slopes), 1)) if shared else np.eye(len(slopes))])
    return slopes, intercept


def _classifier(scoring: Scoring, model: Scorer, classes: Array) -> Any:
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

    if model.temperature is not None:
        exported = logistic(model.slopes, temperature := model.temperature)
    else:
        exported, draws = logistic(model.slopes), scoring.predictive.averaged.draws
        each = [
            logistic(slopes) for slopes in slopes_of_draws(draws, model.linear.columns.layout, None)
        ]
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
    """Return the error for labels that scikit-learn cannot use as classes."""
    return ValueError(
        f"scikit-learn cannot have {listed(classes)} as the classes of this model. Name them "
        "with classes= as text or whole numbers, or ship the fit with fit.save and pmd.load."
    )


def _features(model: Scorer) -> list[str]:
    columns = model.linear.columns
    return [*columns.names, *(columns.offset_names if columns.offset is None else ())]


def _blank(model: Scorer, n_rows: int) -> Any:
    """Return rows of zeros. Fitting to them sets an estimator's attributes, such as its features.

    The caller then overwrites the coefficients.
    """
    zeros = np.zeros((n_rows, len(_features(model))))
    return pd.DataFrame(zeros, columns=_features(model)) if model.linear.columns.by_name else zeros
