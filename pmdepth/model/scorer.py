"""One vector of coefficients as a model that predicts. This is what gets saved and exported."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from pmdepth.core.arrays import Array, Matrix
from pmdepth.core.layout import linear_predictor
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.columns import Columns, RawForm
from pmdepth.model.families import Family
from pmdepth.model.terms import Terms


class DesignRows(Protocol):
    """Rows of design columns, any constant column first, with their (rows, outputs) offset."""

    @property
    def matrix(self) -> Matrix:
        """The (rows, columns) design."""

    @property
    def offset(self) -> Array:
        """The known part of each linear predictor."""


@dataclass(frozen=True, eq=False)
class Scorer:
    """Coefficients, and how they turn rows into predictions."""

    vector: Array
    coefficients: Coefficients
    columns: Columns
    family: Family
    classes: Array | None
    threshold: float
    temperature: float
    #: How raw rows relate to the design columns.
    raw_form: RawForm = RawForm()  # noqa: RUF009
    #: How raw rows become design columns. None if they are those columns, or if that is not known.
    terms: Terms | None = None
    #: Why a model that has raw rows has no terms, or has some that call Python.
    untranslated: str | None = None
    #: The terms of a small model, and the design columns that it does not use.
    kept_terms: tuple[str, ...] | None = None
    dropped: tuple[int, ...] = ()

    @cached_property
    def slopes(self) -> Array:
        """The (outputs, columns) matrix of the coefficients, any constant column first."""
        return self.columns.layout.slopes(self.vector)

    def outputs(self, design: DesignRows) -> Array:
        """Return the (rows, outputs) linear predictor."""
        averaged = design.matrix.shape[1] > self.slopes.shape[1]
        slopes = self._slopes_with_averages if averaged else self.slopes
        return linear_predictor(design.matrix, design.offset, slopes)

    def exported_terms(self, target: str) -> Terms:
        """Return the terms that an export starts from, or refuse if it would need Python."""
        if self.untranslated is not None:
            raise ValueError(
                f"This model cannot be written as {target}, because {self.untranslated}. Make "
                "that term a column of the data, and fit again."
            )
        return self.terms or Terms.of_columns(self.columns)

    @cached_property
    def _slopes_with_averages(self) -> Array:
        """The slopes, then those of the extra columns in which unseen groups have their cells."""
        assert self.terms is not None
        return self.terms.with_averages(self.slopes)

    def linear_predictor(self, design: DesignRows) -> Array:
        """Return the linear predictor, without an axis of outputs if there is only one."""
        eta = self.outputs(design)
        return eta[:, 0] if eta.shape[1] == 1 else eta

    def predict(self, design: DesignRows) -> Array:
        """Return each row's label, or its mean response."""
        eta = self.outputs(design)
        if self.classes is None:
            return self.family.mean(eta[:, 0])
        return self.classes[self.family.decide(eta, self.threshold)]

    def log_proba(self, design: DesignRows, calibrated: bool) -> Array:
        """Return the log probability of each class."""
        return self.family.log_proba(self.outputs(design), self.temperature if calibrated else 1.0)

    def predict_proba(self, design: DesignRows, calibrated: bool) -> Array:
        """Return the probability of each class."""
        return np.exp(self.log_proba(design, calibrated))
