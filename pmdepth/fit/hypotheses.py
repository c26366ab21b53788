"""From rows to predicates, and to the values that any hypothesis gives them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.layout import Layout
from pmdepth.core.predicates import Predicates, Predictions, predicates_of
from pmdepth.model.designs import Design
from pmdepth.model.families import Family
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

    layout: Layout
    family: Family
    #: The threshold of decisions; None for values.
    threshold: float | None

    def __call__(self, design: Design) -> Predicates:
        matrix, offset, cut = design.matrix, design.offset, self.cut(self.threshold)
        if not (exposed := offset[:, :1] > -np.inf).all():
            # A row with zero exposure must not affect depth, so its predicate is made a constant.
            matrix, offset = matrix * exposed, np.where(exposed, offset, cut - 1)
            matrix = matrix if isinstance(matrix, np.ndarray) else matrix.tocsr()
        return predicates_of(self.layout, matrix, offset, self.contrasts, cut)

    @property
    def contrasts(self) -> Array:
        """The matrix that turns a row's outputs into its predicates."""
        return self.family.contrasts(self.layout.outputs)

    def cut(self, threshold: float | None) -> float:
        """Return what is subtracted from the outputs of a model with this threshold."""
        return 0.0 if self.threshold is None or threshold is None else self.family.cut(threshold)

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
