"""One vector of parameters as a model that predicts. This is what gets saved and exported."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.model.designs import Design
from pmdepth.model.families import Family
from pmdepth.model.linear_predictor import LinearPredictor, require_linear
from pmdepth.model.predictor import Predictor
from pmdepth.model.slopes import VectorSlopes
from pmdepth.model.terms import Terms


@dataclass(frozen=True, eq=False)
class Scorer:
    """A predictor at one vector of its parameters, and the threshold at which it decides."""

    predictor: Predictor
    vector: Array
    threshold: float
    #: If there is one, probabilities come from the linear predictor divided by it, and not from
    #: draws. A rule that was fitted to votes has one.
    temperature: float | None = None

    @property
    def family(self) -> Family:
        return self.predictor.family

    @property
    def classes(self) -> Array | None:
        return self.predictor.classes

    @property
    def n_outputs(self) -> int:
        return self.predictor.n_outputs

    def outputs(self, design: Design) -> Array:
        """Return the (rows, outputs) values of the predictor."""
        return self._outputs(design)

    @cached_property
    def _outputs(self) -> Callable[[Design], Array]:
        return self.predictor.at(self.vector)

    def linear_predictor(self, design: Design) -> Array:
        """Return `outputs`, without an axis of outputs if there is only one."""
        eta = self.outputs(design)
        return eta[:, 0] if eta.shape[1] == 1 else eta

    def predict(self, design: Design) -> Array:
        """Return each row's label, or for a regression the inverse link of its predictor."""
        eta = self.outputs(design)
        if self.classes is None:
            return self.family.inverse_link(eta[:, 0])
        return self.classes[self.family.decide(eta, self.threshold)]

    def probabilities(self, design: Design) -> Array:
        """Return the probability of each class under these coefficients alone."""
        return np.exp(self.family.log_proba(self.outputs(design), self.temperature or 1.0))

    @property
    def is_linear(self) -> bool:
        return isinstance(self.predictor, LinearPredictor)

    @property
    def terms(self) -> Terms | None:
        return self.predictor.terms

    @property
    def dropped(self) -> tuple[int, ...]:
        """The design columns that a small model does not use."""
        return self.linear.dropped if self.is_linear else ()

    @property
    def linear(self) -> LinearPredictor:
        """The predictor, for code that needs a design. One that is not linear is refused."""
        return require_linear(self.predictor)

    @property
    def slopes(self) -> Array:
        """The (outputs, columns) matrix of a linear predictor's coefficients."""
        return self._slopes.own

    @property
    def slopes_with_averages(self) -> Array:
        """`slopes`, followed by the mean over groups of each group effect, for unseen groups."""
        return self._slopes.with_averages

    @cached_property
    def _slopes(self) -> VectorSlopes:
        return self.linear.at(self.vector)
