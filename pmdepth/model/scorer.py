"""One vector of coefficients as a model that predicts. This is what gets saved and exported."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array, Matrix
from pmdepth.core.layout import linear_predictor
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.columns import Columns
from pmdepth.model.expressions import Constant, Input
from pmdepth.model.families import Family
from pmdepth.model.terms import Terms

#: The cure for a model that cannot read rows, or cannot take its way of reading them along.
ON_DESIGN = "fit.on_design() is the same model on design columns, like those of fit.design()."


class RowReader(Protocol):
    """A live model that works out the design of rows for which it has no terms."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the data that it reads, and of the columns of any matrix among them."""

    def design(self, X: Any) -> Any:
        """Return the `Design` of a table."""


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
    """Coefficients, and how they turn rows into predictions.

    Attributes
    ----------
    vector, coefficients, columns, family, classes, threshold
    temperature
        What gives probabilities without draws, by dividing the linear predictor. Only a rule that
        was fitted to votes has one, and a file of format version 1 or 2.
    terms
        How rows become design columns. None if they are those columns, or if that is not known.
    untranslated
        Why there are no terms though rows are not design columns, or why some terms call Python.
    through_model
        Reads the rows that the terms cannot.
    kept_terms, dropped
        The terms of a small model, and the positions of the design columns that it does not use.
    parameters
        In a joined model, the link of each parameter whose predictor is one of the last outputs.
    """

    vector: Array
    coefficients: Coefficients
    columns: Columns
    family: Family
    classes: Array | None
    threshold: float
    temperature: float | None = None
    terms: Terms | None = None
    untranslated: str | None = None
    through_model: RowReader | None = None
    kept_terms: tuple[str, ...] | None = None
    dropped: tuple[int, ...] = ()
    parameters: Mapping[str, Family] = field(default_factory=dict)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the columns that are read in place of design columns."""
        if self.terms is not None:
            return self.terms.inputs
        return () if self.through_model is None else self.through_model.inputs

    def on_design(self) -> Scorer:
        """Return the model that reads design columns. One that is not an input lacks its name."""
        return self._on_design

    def without_row_labels(self) -> Scorer:
        """Return the model with numbers for the labels of any effects of single training rows."""
        if self.terms is None or not self.terms.own_effects:
            return self
        names, old = self.coefficients, self.columns
        own = [x for x in self.terms.terms if x.name in self.terms.own_effects]
        places = np.concatenate([x.columns.ravel() for x in own])
        sizes = {
            len(x.levels) for term in own for x in term.factors if isinstance(x.source, Constant)
        }
        used = np.isin(old.layout.columns, places)
        dims = {
            dim for x, part in names.slices.items() if used[part].any() for dim in names.dims[x]
        }
        numbered = {x: pd.RangeIndex(len(names.coords[x]), name=x) for x in dims}
        numbered = {x: index for x, index in numbered.items() if len(index) in sizes}
        names = replace(names, coords={**names.coords, **numbered})
        labels = dict(
            zip(old.layout.columns[used], np.array(names.labels)[used].tolist(), strict=True)
        )
        columns = tuple(labels.get(at, x) for at, x in enumerate(old.names, old.constant))
        plain = {
            x: replace(x, labels=()) for x in self.terms.factors if isinstance(x.source, Constant)
        }
        terms = (
            replace(x, factors=tuple(plain.get(y, y) for y in x.factors)) for x in self.terms.terms
        )
        return replace(
            self,
            coefficients=names,
            columns=replace(old, names=columns),
            terms=replace(self.terms, terms=tuple(terms)),
        )

    @cached_property
    def with_own_inputs(self) -> Scorer:
        """The same model, without the inputs that only the dropped columns use."""
        if not self.dropped:
            return self
        full, terms = self.columns, self.terms
        unused = frozenset(full.names[at - full.constant] for at in self.dropped)
        own = replace(self, columns=replace(full, unused=unused))
        if terms is None:
            return own
        terms = replace(terms, terms=tuple(x for x in terms.terms if not x.is_within(self.dropped)))
        return replace(
            own, terms=terms, untranslated=own.untranslated if terms.python_calls else None
        )

    @cached_property
    def _on_design(self) -> Scorer:
        old, taken = self.columns, set(self.inputs)
        copied: dict[int, str] = {}
        offsets: list[str] = []
        if self.terms is not None:
            taken.update(self.terms.matrices, *(x.columns for x in self.terms.factors))
            copied = self.terms.copied_inputs
            offsets = [x.name for x in self.terms.offsets if isinstance(x, Input)]

        def renamed(name: str, is_input: bool) -> str:
            return f"design({name})" if name in taken and not is_input else name

        names = {x: renamed(x, copied.get(at) == x) for at, x in enumerate(old.names, old.constant)}
        columns = replace(
            old,
            names=tuple(names[x] for x in old.names),
            offset_names=tuple(renamed(x, x in offsets) for x in old.offset_names),
            unused=frozenset(names[x] for x in old.unused),
        )
        return replace(self, columns=columns, terms=None, untranslated=None, through_model=None)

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
                f"This model cannot be written as {target}, because {self.untranslated}. Make that "
                f"term a column of the data, and fit again. Or ship another form: {ON_DESIGN}"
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

    def probabilities(self, design: DesignRows) -> Array:
        """Return the probability of each class under these coefficients alone."""
        return np.exp(self.family.log_proba(self.outputs(design), self.temperature or 1.0))
