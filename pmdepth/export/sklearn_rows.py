"""scikit-learn estimators that score rows through a model's terms, and so need pmdepth.

Users pickle them, so this module and the names of its classes must stay as they are. The model
inside is pickled as its saved file, which every later release reads.
"""

from __future__ import annotations

import io
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from pmdepth.core.arrays import Array
from pmdepth.model.linear_model import LinearModel
from pmdepth.model.saved import read_saved


class _Estimator(BaseEstimator):
    """What the classifier and the regressor share. Both are fitted from the start."""

    def __init__(self, model: LinearModel, new_groups: Any = "error") -> None:
        self.model, self.new_groups = model, new_groups

    @property
    def feature_names_in_(self) -> Array:
        """The columns that the model reads. An array must have them in this order."""
        scorer = self.model._own_inputs
        in_matrices = [x for own in scorer.terms.matrices.values() for x in own]  # type: ignore[union-attr]
        names = dict.fromkeys([*(x for x in in_matrices if x in scorer.inputs), *scorer.inputs])
        return np.array(list(names), dtype=object)

    @property
    def n_features_in_(self) -> int:
        """The number of those columns."""
        return len(self.feature_names_in_)

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Do nothing: the coefficients come from the posterior."""
        return self

    def predict(self, X: Any) -> Array:
        """Return what `LinearModel.predict` does."""
        return self.model.predict(self._named(X), new_groups=self.new_groups)

    def _named(self, X: Any) -> Any:
        bare = isinstance(X, np.ndarray) and X.shape[1:] == (self.n_features_in_,)
        return pd.DataFrame(X, columns=self.feature_names_in_) if bare else X

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{type(self).__name__}({self.model.family}, {self.n_features_in_} inputs)"

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        self.model.save(file := io.BytesIO())
        return {"file": file.getvalue(), "new_groups": self.new_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.model = read_saved(io.BytesIO(state["file"]), LinearModel._decode)
        self.new_groups = state["new_groups"]


class MedianRegressor(RegressorMixin, _Estimator):
    """A regression, as `LinearModel.to_sklearn` returns it."""


class MedianClassifier(ClassifierMixin, _Estimator):
    """A classifier, as `LinearModel.to_sklearn` returns it."""

    @property
    def classes_(self) -> Array:
        """The labels, sorted as scikit-learn's metrics expect."""
        return np.asarray(self.model.classes)[self._order]

    def predict_proba(self, X: Any) -> Array:
        """Return what `LinearModel.predict_proba` does, in the order of `classes_`."""
        return self.model.predict_proba(self._named(X), new_groups=self.new_groups)[:, self._order]

    @property
    def _order(self) -> Array:
        return np.argsort(np.asarray(self.model.classes))
