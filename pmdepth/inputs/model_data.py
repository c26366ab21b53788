"""The one record that every supported input is reduced to."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from threading import Lock
from typing import Any, NamedTuple, Protocol

import pandas as pd
import xarray as xr

from pmdepth.inputs.dask.designs import LazyDesign, Reader, read_rows
from pmdepth.inputs.designs import Design, read_design
from pmdepth.inputs.fit_as_point import warn_if_unlike, warn_of_threshold
from pmdepth.inputs.frames import has_row_labels, to_pandas, upright
from pmdepth.inputs.labels import is_default, without_labels
from pmdepth.inputs.outcomes import by_class, read_outcomes
from pmdepth.inputs.points import as_vector
from pmdepth.inputs.raw import could_be_either, is_design, same_rows
from pmdepth.inputs.traces import Trace
from pmdepth.inputs.weights import ImportanceWeights
from pmdepth.scoring.arrays import Array
from pmdepth.scoring.coefficients import Coefficients
from pmdepth.scoring.columns import Columns, RawForm
from pmdepth.scoring.families import Family
from pmdepth.scoring.messages import listed

# A PyTensor function may run in only one thread at a time.
_ONE_AT_A_TIME = Lock()


class Optimum(NamedTuple):
    """A MAP, or None where there is none to find; and what the user should know about it."""

    vector: Array | None
    flag: str | None = None


class LabelledRows(NamedTuple):
    """Rows with their response, as `read_outcomes` gives it."""

    design: Design
    outcomes: Array

    def take(self, which: Array) -> LabelledRows:
        """Select rows by position."""
        return LabelledRows(self.design.take(which), self.outcomes[which])


class Model(Protocol):
    """What a probabilistic program adds to its draws. It holds its data as they were when read."""

    def design(self, X: Any) -> Design | None:
        """Return the design of new rows in the model's own form; None if X is design columns."""

    def trials(self, X: Any) -> Array | None:
        """Return the binomial trials of new rows, where the model says what they are."""

    def coefficients(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Work out the coefficients from one value of each of the model's variables."""

    def find_map(self) -> Optimum:
        """Maximise the posterior density."""

    def one_draw(self, vector: Array) -> Trace:
        """Return a trace of one draw, of every variable, whose coefficients are ``vector``.

        Raises a ValueError where no values of the variables give those coefficients.
        """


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

    @cached_property
    def raw_form(self) -> RawForm:
        """How the model's raw rows relate to the design columns."""
        model: Any = self.model
        if model is None:
            return RawForm()
        if self._data is None:
            # A formula gives a column the name of a variable only if it holds that variable.
            inputs = tuple(model.formula.variables)
            same = set(self.columns.names) <= set(inputs)
            return RawForm(inputs, "same" if same else "other names")
        with _ONE_AT_A_TIME:
            return self._data.raw_form(model._row_data(), model.design, self.columns)

    @property
    def _data(self) -> Any:
        """The `pm.Data` of a PyMC model; None for any other."""
        return None if hasattr(self.model, "formula") else getattr(self.model, "data", None)

    def read_rows(self, X: Any, offset: Any = None, raw: bool | None = None) -> Design:
        """Read new rows, in the model's own form or as design columns, as ``raw`` may settle."""
        X = columns_last(X, self.columns, self.coefficients)
        read: Reader = partial(read_design, self.columns)
        if self.model is not None and raw is not False:
            plain = not raw and (isinstance(X, Mapping) or is_design(X))
            form = RawForm() if plain else self.raw_form
            read = _ModelReader(self.model.design, self.columns, self._data, form, bool(raw))
        return read_rows(read, X, by_class(offset, self.classes))

    def label(self, design: Design, y: Any, X: Any, what: str = "y") -> LabelledRows:
        """Pair the design that was read from ``X`` with the user's response."""
        lazy = isinstance(design, LazyDesign)
        trials = None if self.model is None or lazy else self.model.trials(X)
        if not lazy and is_default(design.index):
            # A formula's training rows have their table's index. PyMC's may have no labels.
            X = columns_last(X, self.columns, self.coefficients)
            model: Any = self.model
            trained = self._data is None or self._data.labels_rows(model.density.model)
            labelled = trained if X is None else has_row_labels(X)
            y = y if labelled else without_labels(y)
        read = partial(read_outcomes, classes=self.classes, trials=trials, what=what)
        return LabelledRows(design, design.beside(read, y, what))

    def read_point(self, point: Any, what: str = "point") -> Array:
        """Read a hypothesis: a vector, values by variable, or another result."""
        if isinstance(getattr(point, "coef", None), xr.Dataset):
            warn_if_unlike(point, self, what)
            point = point.coef
        if isinstance(point, Mapping) and "posterior" in point:
            point = point["posterior"]
        if self.model is not None and isinstance(point, Mapping):
            given = set(point)
            if not (given >= set(self.coefficients.dims) or given >= set(self.coefficients.labels)):
                point = self.model.coefficients(point)
        return as_vector(self.coefficients, point, what)

    def with_threshold(self, threshold: float, map_point: Any) -> ModelData:
        """Set the threshold, and say so if the MAP that was passed is a fit with another."""
        warn_of_threshold(map_point, threshold, "map_point")
        return replace(self, threshold=threshold)


def columns_last(X: Any, columns: Columns, coefficients: Coefficients) -> Any:
    """Turn a DataArray whose first dimension runs over the columns."""
    return upright(X, len(columns.names), columns.names, (*columns.dims, *coefficients.coords))


@dataclass(frozen=True, eq=False)
class _ModelReader:
    """Reads raw rows through a model, and design columns past it.

    ``data`` are a PyMC model's, and ``raw`` is whether the user said that the rows are raw.
    """

    design_of: Callable[[Any], Design | None]
    columns: Columns
    data: Any
    form: RawForm
    raw: bool

    def __call__(self, X: Any, offset: Any) -> Design:
        if self.raw and self.form.differs and is_design(X):
            raise ValueError("X came from fit.design, so it is not raw. Leave raw=True out.")
        if self.data is not None and self.form.inputs and not isinstance(X, Mapping):
            if self.raw:
                X = self.data.from_table(self.form.inputs, X)
            elif could_be_either(self.form, X, self.columns):
                self._require_one_reading(X, offset)
        design = self._through_model(X)
        if design is None and self.raw and self.form.differs:
            raise ValueError(f"Raw rows need {listed(self.form.inputs)}. Add them to X.")
        if design is None:
            return read_design(self.columns, X, offset)
        if offset is not None:
            raise ValueError("The model works out the offset of these rows. Leave offset= out.")
        return design

    def _through_model(self, X: Any) -> Design | None:
        try:
            with _ONE_AT_A_TIME:
                return self.design_of(X)
        except ValueError as error:
            if self.data is not None and isinstance(error.__cause__, IndexError):
                self.data.require_seen_groups(X, error.__cause__)
            raise

    def _require_one_reading(self, X: Any, offset: Any) -> None:
        if not isinstance(to_pandas(X), pd.DataFrame):
            return
        as_raw = None
        with suppress(ValueError, TypeError):
            as_columns = read_design(self.columns, X, offset)
            as_raw = self._through_model(self.data.from_table(self.form.inputs, X))
        if as_raw is not None and not same_rows(as_raw, as_columns):
            raise ValueError(
                f"X could be new {listed(self.form.inputs)} or design columns, and the model makes "
                f"those differ. Pass data as a dict, {{{self.form.inputs[0]!r}: ...}}, and design "
                "columns as fit.design returned them; or tell predict with raw=True or raw=False."
            )
