"""The draws, the rows and the response, in the one form to which every input is reduced."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.columns import Columns, RawForm
from pmdepth.model.dask.designs import LazyDesign, Reader, read_rows
from pmdepth.model.designs import Design, read_design
from pmdepth.model.expressions import NotTranslatableError
from pmdepth.model.families import Family
from pmdepth.model.frames import has_row_labels, upright
from pmdepth.model.labels import is_default, without_labels
from pmdepth.model.outcomes import by_class, read_class_counts, read_outcomes
from pmdepth.model.registry import GENERIC
from pmdepth.model.terms import Terms
from pmdepth.readers.fit_as_point import warn_if_unlike, warn_of_threshold
from pmdepth.readers.model import PYTENSOR_LOCK, Model, row_reader
from pmdepth.readers.points import as_vector, point_values
from pmdepth.readers.raw import is_design
from pmdepth.readers.weights import ImportanceWeights


class LabelledRows(NamedTuple):
    """Rows with their response, as `read_outcomes` gives it."""

    design: Design
    outcomes: Array

    def take(self, which: Array) -> LabelledRows:
        """Select rows by position."""
        return LabelledRows(self.design.take(which), self.outcomes[which])


@dataclass(frozen=True, eq=False)
class ModelData:
    """A posterior over linear hypotheses, and the rows on which they are compared.

    Attributes
    ----------
    draws : (chain, draw, coefficient)
    coefficients, columns, family
    classes
        The labels of a classifier's classes.
    design
        The sample of rows. If Dask holds them, a `LazyDesign` stands in, which has no `matrix`.
    labelled
        Rows with a known response. They need not be the sample.
    model
    weights : (chain, draw)
        None for equal weights.
    map_point
        A MAP that the user passed.
    log_density : (chain, draw)
        The sampler's log density, where the trace has it.
    notes
        What the user should know about how the input was read.
    importance
        The weights' diagnostics; None unless the draws were reweighted or resampled.
    threshold
        Where decisions are cut, once that is known and if any are made.
    auxiliary
        The (chain, draw) values of the parameters that `Family.auxiliary` names, such as "sigma"
        or "psi". One that varies by row, or is unknown, is left out.
    bounds
        Whether the observed response is censored or truncated. The family is then that of the
        response without bounds, and ``labelled`` is None unless the user gives a plain ``y``.
    """

    draws: Array
    coefficients: Coefficients
    columns: Columns
    family: Family
    classes: Array | None
    design: Design
    labelled: LabelledRows | None = None
    model: Model | None = None
    weights: Array | None = None
    map_point: Array | None = None
    log_density: Array | None = None
    notes: tuple[str, ...] = ()
    importance: ImportanceWeights | None = None
    threshold: float | None = None
    auxiliary: Mapping[str, Array] = field(default_factory=dict)
    bounds: Literal["censored", "truncated"] | None = None

    @cached_property
    def raw_form(self) -> RawForm:
        """How the model's raw rows relate to the design columns."""
        if self.model is None:
            return RawForm()
        with PYTENSOR_LOCK:
            return self.model.raw_form(self.columns)

    @cached_property
    def translation(self) -> tuple[Terms | None, str | None]:
        """The model's terms, if it has raw rows; and why any of them needs the model itself."""
        if self.model is None:
            return None, None
        try:
            with PYTENSOR_LOCK:
                terms = self.model.terms(self.columns)
        except NotTranslatableError as reason:
            return None, str(reason)
        if terms is None or not terms.python_calls:
            return terms, None
        names = dict.fromkeys(call.name for call in terms.python_calls)
        return terms, f"only Python can work out {listed(names)}"

    @property
    def family_notes(self) -> tuple[str, ...]:
        """Say what is predicted, unless that is the expected response or the family is unknown."""
        family = self.family
        if family.predicts_mean or family.name == GENERIC:
            return ()
        return (
            f"{'predict_proba' if family.classifies else 'predict'} gives {family.location}, and "
            f"predictive describes {family.describe_response(self.auxiliary, self.bounds)}.",
        )

    def read_rows(self, X: Any, offset: Any = None, raw: bool | None = None) -> Design:
        """Read new rows, raw or as design columns. ``raw`` says which, or with None is inferred."""
        X = columns_last(X, self.columns, self.coefficients)
        read: Reader = partial(read_design, self.columns)
        if self.model is not None and raw is not False:
            plain = not raw and (isinstance(X, Mapping) or is_design(X))
            form = RawForm() if plain else self.raw_form
            read = row_reader(self.model, self.columns, form, bool(raw))
        return read_rows(read, X, by_class(offset, self.classes))

    def label(self, design: Design, y: Any, X: Any, what: str = "y") -> LabelledRows:
        """Pair the design that was read from ``X`` with the user's response."""
        lazy = isinstance(design, LazyDesign)
        trials = None if self.model is None or lazy else self.model.trials(X)
        if not lazy and is_default(design.index):
            # Rows without labels of their own are paired with the response by position.
            if X is None:
                labelled = self.model is None or self.model.labels_rows
            else:
                labelled = has_row_labels(columns_last(X, self.columns, self.coefficients))
            y = y if labelled else without_labels(y)
        if self.model is not None:
            y = self.model.recode(y, design, X, what)
        read = partial(read_outcomes, classes=self.classes, trials=trials, what=what)
        if self.family.definition.counts_classes and self.classes is not None:
            read = partial(read_class_counts, classes=self.classes, what=what)
        return LabelledRows(design, design.beside(read, y, what))

    def read_point(self, point: Any, what: str = "point") -> Array:
        """Read a hypothesis: a vector, values by variable, or another result."""
        if isinstance(getattr(point, "coef", None), xr.Dataset):
            warn_if_unlike(point, self, what)
        point = self.coefficients.rekeyed(point_values(point))
        if self.model is not None and isinstance(point, Mapping):
            given = set(point)
            complete = given >= set(self.coefficients.dims) or given >= set(
                self.coefficients.labels
            )
            if not complete or self.model.is_centred(point):
                point = self.model.coefficients(point)
        return as_vector(self.coefficients, point, what)

    def with_threshold(self, threshold: float, map_point: Any) -> ModelData:
        """Set the threshold, and say so if the MAP that was passed is a fit with another."""
        warn_of_threshold(map_point, threshold, "map_point")
        return replace(self, threshold=threshold)


def columns_last(X: Any, columns: Columns, coefficients: Coefficients) -> Any:
    """Transpose a DataArray whose first dimension runs over the columns, and shorten formulas."""
    X = X if isinstance(X, list | tuple) else coefficients.rekeyed(X)
    return upright(X, len(columns.names), columns.names, (*columns.dims, *coefficients.coords))
