"""The draws, the rows and the response, in the one form to which every input is reduced."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from threading import Lock
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.base import Model, scoring_of
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.columns import Columns, RowLabels
from pmdepth.model.dask import LazyDesign
from pmdepth.model.designs import Design
from pmdepth.model.expressions import NotTranslatableError
from pmdepth.model.families import Family
from pmdepth.model.labels import is_default, without_labels
from pmdepth.model.linear_predictor import LinearPredictor, require_linear
from pmdepth.model.outcomes import by_class, read_class_counts, read_outcomes
from pmdepth.model.predictor import Predictor
from pmdepth.model.registry import GENERIC
from pmdepth.model.rows import RowOptions
from pmdepth.model.table import has_row_labels
from pmdepth.model.terms import Terms
from pmdepth.model.translation import LazyTranslation, RowReader, Translation
from pmdepth.readers.leaks import row_labels_by_values
from pmdepth.readers.other_models import OtherModel, model_of
from pmdepth.readers.points import as_vector, outside, point_values
from pmdepth.readers.traces import Trace
from pmdepth.readers.weights import ImportanceWeights


class Cloudpickled:
    """A mixin that pickles its attributes with cloudpickle, as PyMC does its own models."""

    def __getstate__(self) -> bytes:
        import cloudpickle  # An installation that only scores does not have it.

        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))


#: A PyTensor function may run in only one thread at a time.
PYTENSOR_LOCK = Lock()


class Optimum(NamedTuple):
    """A MAP's coefficients (None if there is no MAP), a note on it, and each variable's value."""

    vector: Array | None
    note: str | None = None
    variables: Mapping[str, Any] = {}


class SampledModel(Protocol):
    """What a PyMC or Bambi model adds to its draws. It holds its data as they were when read."""

    @property
    def density(self) -> Any:
        """The `Density` of the PyMC model, by which approximate draws are reweighted."""

    @property
    def coefficient_graphs(self) -> list[Any]:
        """The graph of each variable of the coefficients, in terms of the free variables."""

    @property
    def labels_rows(self) -> bool:
        """Whether the training rows have labels, by which a response can be matched to them."""

    @property
    def trial_terms(self) -> tuple[str | float, ...]:
        """The columns and numbers whose sum is a row's trials; empty if there is no such sum."""

    def trials(self, design: Design) -> Array | None:
        """Return the binomial trials of some rows, if their columns give them."""

    def recode(self, y: Any, design: Design, has_trials: bool, what: str) -> Any:
        """Return the user's response to some rows, in terms of the model's classes."""

    def is_centred(self, values: Mapping[str, Any]) -> bool:
        """Whether a point's intercept is for centred predictors, and so is not the coefficient."""

    def coefficients(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Work out the coefficients from one value of each of the model's variables."""

    def find_map(self, weights: Array | None = None) -> Optimum:
        """Maximise the posterior density, with the priors' scales at their weighted medians."""

    def one_draw(self, vector: Array) -> Trace:
        """Return a trace of one draw, of every variable, whose coefficients are ``vector``.

        Raises a ValueError where no values of the variables give those coefficients.
        """


class TranslatableModel(Protocol):
    """What a PyMC or Bambi model adds to a linear predictor."""

    def terms(self) -> Terms | None:
        """Translate the design into terms; None if the model's rows are its design columns.

        Raises `NotTranslatableError`, whose message follows "because", if there is no translation.
        """

    @property
    def row_reader(self) -> RowReader | None:
        """The model's own reader for the rows that its terms cannot read, if it has one."""


def translation_of(model: TranslatableModel) -> LazyTranslation:
    """Return the ways in which a model reads rows. Its terms are translated on first use."""
    return LazyTranslation(partial(_translate, model))


def _translate(model: TranslatableModel) -> Translation:
    reader = model.row_reader
    try:
        with PYTENSOR_LOCK:
            terms = model.terms()
    except NotTranslatableError as reason:
        return Translation(None, str(reason), reader)
    if terms is None:
        return Translation()
    names = dict.fromkeys(call.name for call in terms.python_calls)
    needs_python = f"only Python can work out {listed(names)}" if names else None
    return Translation(terms, needs_python, reader if terms.fixed else None)


class LabelledRows(NamedTuple):
    """Rows with their response, as `read_outcomes` gives it."""

    design: Design
    outcomes: Array

    def take(self, which: Array) -> LabelledRows:
        return LabelledRows(self.design.take(which), self.outcomes[which])


@dataclass(frozen=True, eq=False)
class ModelData:
    """A posterior over a predictor's parameters, and the rows on which they are compared."""

    #: Of shape (chain, draw, coefficient).
    draws: Array
    predictor: Predictor
    #: The rows. If Dask holds them this is a `LazyDesign`, which has no `matrix`.
    design: Design
    #: Rows with a known response. They need not be those of ``design``.
    labelled: LabelledRows | None = None
    model: SampledModel | None = None
    #: Of shape (chain, draw); None for equal weights.
    weights: Array | None = None
    #: A MAP that the user passed.
    map_point: Array | None = None
    #: The sampler's log density of each draw, and its count of divergences, if the trace has them.
    log_density: Array | None = None
    divergences: int | None = None
    #: What the user should know about how the input was read.
    notes: tuple[str, ...] = ()
    #: The weights' diagnostics; None unless the draws were reweighted or resampled.
    importance: ImportanceWeights | None = None
    #: The (chain, draw) values of those of `Family.all_parameters` that are the same on all rows.
    auxiliary: Mapping[str, Array] = field(default_factory=dict)
    #: The family's other parameters that have linear predictors, each read as a model of its own.
    parameters: Mapping[str, ModelData] = field(default_factory=dict)
    #: If the response has bounds, the family ignores them, and only ``y=`` gives labelled rows.
    bounds: Literal["censored", "truncated"] | None = None
    #: How unseen groups among the rows were read. Another model must read them likewise.
    new_groups: str = "error"
    #: A formula's name for each variable that holds a term's coefficients.
    formula_terms: Mapping[str, str] = field(default_factory=dict)
    #: The draws of all the trace's variables, if there was a trace.
    posterior: xr.Dataset | None = None
    #: The name of the response, if the model or the user gave it one.
    outcome: str | None = None
    #: The rows that a model which is not linear was sampled on, if ``design`` has others.
    training: Design | None = None

    @property
    def coefficients(self) -> Coefficients:
        return self.predictor.coefficients

    @property
    def family(self) -> Family:
        return self.predictor.family

    @property
    def classes(self) -> Array | None:
        return self.predictor.classes

    @property
    def n_outputs(self) -> int:
        """The number of values that the predictor gives each row."""
        return self.predictor.n_outputs

    @property
    def linear(self) -> LinearPredictor:
        """The predictor, for code that needs a design. One that is not linear is refused."""
        return require_linear(self.predictor)

    @property
    def columns(self) -> Columns:
        """The design columns of a linear predictor."""
        return self.linear.columns

    @cached_property
    def row_labels(self) -> RowLabels:
        """The coordinates of the coefficients that name single training rows."""
        if isinstance(self.predictor, LinearPredictor):
            return self.columns.row_labels
        if (formula := self.predictor.formula) is not None:
            return formula.row_labels
        rows = self.design if self.training is None else self.training
        draws = np.concatenate(self.draws)
        return row_labels_by_values(
            self.predictor, rows, draws, are_training=self.model is not None
        )

    @cached_property
    def shown_labels(self) -> list[str]:
        """The coefficients' labels, with a number for any that names a single training row."""
        return RowLabels(self.row_labels.in_reports).numbered(self.coefficients).labels

    def with_classes(self, classes: Array) -> ModelData:
        return replace(self, predictor=replace(self.predictor, classes=classes))

    @cached_property
    def optimum(self) -> Optimum:
        """The user's MAP, or else the model's, unless that lies outside the draws."""
        if self.map_point is not None:
            return Optimum(self.map_point)
        if self.model is None:
            return Optimum(None, "There is no MAP without the model, which model= takes.")
        with PYTENSOR_LOCK:
            found = self.model.find_map(self.weights)
        if found.vector is None:
            return found
        if len(far := np.flatnonzero(outside(found.vector, self.draws))):
            labels = listed(self.shown_labels[at] for at in far)
            return Optimum(None, f"The MAP is left out: its {labels} lies outside the draws.")
        return found

    def with_parameters(self, read: Callable[[str], ModelData]) -> ModelData:
        """Add the family's other parameters, such as sigma, that have linear predictors.

        ``read(name)`` reads one as a model of its own. One that raises a ValueError is left out.
        """
        formula, found = self.family.definition.mean, {}
        for name in self.family.all_parameters if formula is None or formula.by_row else ():
            if name not in self.auxiliary:
                with suppress(ValueError):
                    found[name] = read(name)
        return replace(self, parameters=found)

    @property
    def family_notes(self) -> tuple[str, ...]:
        """A note on what the median predicts, if that is not the expected response."""
        family = self.family
        if family.predicts_mean or family.name == GENERIC:
            return ()
        reason = family.why_unknown([*self.auxiliary, *self.parameters], self.bounds)
        mean = f"is not known, because {reason}" if reason else "is the mean of predictive"
        return (f"The median describes {family.location}. The expected response {mean}.",)

    def design_of(self, X: Any, options: RowOptions) -> Design:
        """Return the whole design of new rows X."""
        return self.predictor.read_sample(X, options)

    def label(self, design: Design, y: Any, X: Any, what: str = "y") -> LabelledRows:
        """Pair the design that was read from ``X`` with the user's response."""
        lazy, whole = isinstance(design, LazyDesign), design.whole or design
        trials = None if self.model is None or lazy else self.model.trials(design)
        if not lazy and is_default(whole.index):
            # Rows without labels of their own are paired with the response by position.
            if X is None:
                labelled = self.model is None or self.model.labels_rows
            else:
                labelled = has_row_labels(self.predictor.table(X))
            y = y if labelled else without_labels(y)
        if self.model is not None:
            y = self.model.recode(y, whole, trials is not None, what)
        read = partial(read_outcomes, classes=self.classes, trials=trials, what=what)
        if self.family.definition.counts_classes and self.classes is not None:
            y = by_class(y, self.classes)
            read = partial(read_class_counts, classes=self.classes, what=what)
        return LabelledRows(design, design.read_per_row(read, y, what))

    def read_point(self, point: Any, what: str = "point") -> Array:
        """Return the coefficients of a point: a vector, values by variable, or a fitted model."""
        if (other := model_of(point)) is not None:
            start = np.zeros(self.coefficients.size)
            scorer = scoring_of(other).scorer
            if scorer.predictor.coefficients.labels == self.coefficients.labels:
                start = np.array(other.vector)
            if self.is_source_of(other):
                return start
            rival = OtherModel(self.predictor, scorer, what, self.new_groups)
            return rival.coefficients(self.design, start)
        point = point_values(point)
        if self.model is not None and isinstance(point, Mapping):
            names = self.coefficients
            complete = set(point) >= set(names.dims) or set(point) >= set(names.labels)
            if not complete or self.model.is_centred(point):
                point = self.model.coefficients(point)
        return as_vector(self.coefficients, point, what)

    def is_source_of(self, model: Model) -> bool:
        """Whether a model was fitted to this same object."""
        return scoring_of(model).source is self
