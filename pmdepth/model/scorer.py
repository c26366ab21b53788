"""One vector of coefficients as a model that predicts. This is what gets saved and exported."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.layout import linear_predictor
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.columns import Columns
from pmdepth.model.designs import Design
from pmdepth.model.expressions import Input
from pmdepth.model.families import Family
from pmdepth.model.saved_terms import require_no_leak
from pmdepth.model.table import ON_DESIGN
from pmdepth.model.terms import Terms


class RowReader(Protocol):
    """A PyMC model that computes the design of new rows from its graph, where terms cannot."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the data that it reads, and of the columns of any matrix among them."""

    def replaces_fixed(self, X: Any) -> bool:
        """Whether X is a dict with a whole new value for some data that the terms hold fixed."""

    def without_unchanged(self, X: Any) -> Any:
        """Drop from a dict the fixed data that it only repeats."""

    def design(self, X: Any) -> Design: ...


@dataclass(frozen=True, eq=False)
class Scorer:
    """A vector of coefficients, and all that is needed to predict rows with it."""

    vector: Array
    coefficients: Coefficients
    columns: Columns
    family: Family
    classes: Array | None
    threshold: float
    #: Without draws, probabilities come from the linear predictor divided by this. Only a rule that
    #: was fitted to votes has one, and a file of format version 1 or 2.
    temperature: float | None = None
    #: How rows become design columns. None if they are those columns, or if that is not known.
    terms: Terms | None = None
    #: Why the model cannot be saved or exported, as a clause that follows "because": it could not
    #: be translated into terms, or some of its terms need Python. None if it can be.
    untranslated: str | None = None
    #: The PyMC model's own reader, for the rows that the terms cannot read.
    through_model: RowReader | None = None
    #: For a ``max_terms`` fit: the terms that it kept, and the design columns that it does not use.
    kept_terms: tuple[str, ...] | None = None
    dropped: tuple[int, ...] = ()
    #: After `joint.joined`, the link of each other parameter that has an output of its own.
    parameters: Mapping[str, Family] = field(default_factory=dict)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that rows must have; empty if the rows are design columns."""
        if self.terms is not None:
            return self.terms.inputs
        return () if self.through_model is None else self.through_model.inputs

    def on_design(self) -> Scorer:
        """Return the same model reading design columns in place of inputs.

        A column that has an input's name but is not a copy of it is renamed ``design(name)``.
        """
        return self._on_design

    def without_row_labels(self) -> Scorer:
        """Return the model with numbers for the labels of single training rows, to be shipped."""
        labels, names, terms = self.columns.row_labels, self.coefficients, self.terms
        if not labels.dims:
            return self
        if terms is not None:
            each = ((x, labels.withheld(x, names)) for x in terms.factors)
            terms = terms.with_factors({old: new for old, new in each if new is not old})
        return replace(self, coefficients=labels.numbered(names), terms=terms)

    @cached_property
    def with_own_inputs(self) -> Scorer:
        """The same model, without the inputs that only a small model's dropped terms use."""
        if not self.dropped:
            return self
        full, terms = self.columns, self.terms
        unused = frozenset(full.names[at - full.constant] for at in self.dropped)
        own = replace(self, columns=replace(full, unused=unused))
        if terms is None:
            return own
        terms = terms.without_columns(self.dropped)
        untranslated = self.untranslated if terms.python_calls else None
        return replace(own, terms=terms, untranslated=untranslated)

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

    @cached_property
    def slopes_with_averages(self) -> Array:
        """`slopes`, followed by the mean over groups of each group effect, for unseen groups."""
        return self.slopes if self.terms is None else self.terms.with_averages(self.slopes)

    @property
    def n_outputs(self) -> int:
        """The number of linear predictors, not counting those of other `parameters`."""
        return len(self.slopes) - len(self.parameters)

    def outputs(self, design: Design) -> Array:
        """Return the (rows, outputs) linear predictor."""
        averaged = design.matrix.shape[1] > self.slopes.shape[1]
        slopes = self.slopes_with_averages if averaged else self.slopes
        return linear_predictor(design.matrix, design.offset, slopes)

    def exported_terms(self, target: str) -> Terms:
        """Return the terms to write as ``target``, unless they need Python or give a row away."""
        if self.untranslated is not None:
            raise ValueError(
                f"This model cannot be written as {target}, because {self.untranslated}. Make that "
                f"term a column of the data, and fit again. Or ship another form: {ON_DESIGN}"
            )
        terms = self.without_row_labels().terms or Terms.of_columns(self.columns)
        require_no_leak(terms, f"written as {target}")
        return terms

    def linear_predictor(self, design: Design) -> Array:
        """Return the linear predictor, without an axis of outputs if there is only one."""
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
