"""From rows to predicates, and to the values that any hypothesis gives them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.predicates import Predicates, Predictions
from pmdepth.model.designs import Design
from pmdepth.model.predictor import Predictor
from pmdepth.model.scorer import Scorer


class Hypothesis(Protocol):
    """A model that the tables judge: a `Scorer` of the draws' own predictor, or an `OtherModel`."""

    @property
    def threshold(self) -> float:
        """The value of the inverse link above which it decides that a row is positive."""

    def outputs(self, design: Design) -> Array:
        """Return its (rows, outputs) predictor, on the scale of the draws' link."""


@dataclass(frozen=True, eq=False)
class RowPredicates:
    """The predicates that a problem asks of any rows. It holds no rows, so Dask can send it."""

    predictor: Predictor
    #: The threshold of decisions; None for values.
    threshold: float | None

    def __call__(self, design: Design) -> Predicates:
        matrix, offset, cut = design.matrix, design.offset, self.cut(self.threshold)
        if not (exposed := offset[:, :1] > -np.inf).all():
            # A row with zero exposure must not affect depth, so its predicate is made a constant.
            matrix, offset = matrix * exposed, np.where(exposed, offset, cut - 1)
            matrix = matrix if isinstance(matrix, np.ndarray) else matrix.tocsr()
            design = replace(design, matrix=matrix, offset=offset)
        return self.predictor.predicates(design, self.contrasts, cut)

    @property
    def contrasts(self) -> Array:
        """The matrix that turns a row's outputs into its predicates."""
        return self.predictor.family.contrasts(self.predictor.n_outputs)

    def cut(self, threshold: float | None) -> float:
        """Return what is subtracted from the outputs of a model with this threshold."""
        if self.threshold is None or threshold is None:
            return 0.0
        return self.predictor.family.cut(threshold)

    def predictions(self, hypotheses: Iterable[Hypothesis], design: Design) -> Predictions:
        """Return the rows' predicates, with the values that each hypothesis gives them."""
        predicates = self(design)
        values = [
            predicates.at(each.vector) if isinstance(each, Scorer) else self._values(each, design)
            for each in hypotheses
        ]
        return Predictions(predicates, np.reshape(values, (len(values), len(predicates))))

    def _values(self, other: Hypothesis, design: Design) -> Array:
        exposed = design.offset[:, :1] > -np.inf
        values = np.where(exposed, other.outputs(design), 0) @ self.contrasts.T
        return np.where(exposed, values - self.cut(other.threshold), -1).ravel()
