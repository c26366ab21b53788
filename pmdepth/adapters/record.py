"""The one record that every supported input is reduced to."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any, NamedTuple, Protocol

import xarray as xr

from pmdepth.adapters.coefficients import Coefficients
from pmdepth.adapters.designs import Columns, Design
from pmdepth.adapters.lazy import LazyDesign, Reader, read_rows
from pmdepth.adapters.outcomes import read_outcomes
from pmdepth.adapters.traces import Trace
from pmdepth.adapters.weights import Importance
from pmdepth.core.families import Family
from pmdepth.core.rows import Array

# A PyTensor function may run in only one thread at a time.
_ONE_AT_A_TIME = Lock()


class Optimum(NamedTuple):
    """A MAP, or None where there is none to find; and what the user should know about it."""

    vector: Array | None
    flag: str | None = None


class Labelled(NamedTuple):
    """Rows with their response, as `read_outcomes` gives it."""

    design: Design
    outcomes: Array

    def take(self, which: Array) -> Labelled:
        """Select rows by position."""
        return Labelled(self.design.take(which), self.outcomes[which])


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
class Record:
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
    """

    draws: Array
    coefficients: Coefficients
    columns: Columns
    family: Family
    classes: Array | None
    design: Design
    labelled: Labelled | None = None
    model: Model | None = None
    weights: Array | None = None
    map_point: Array | None = None
    log_density: Array | None = None
    notes: tuple[str, ...] = ()
    importance: Importance | None = None

    def read_rows(self, X: Any, offset: Any = None) -> Design:
        """Read new rows, in the model's own form or as design columns."""
        read: Reader = self.columns.read
        if self.model is not None:
            read = partial(_through_model, self.model.design, self.columns)
        return read_rows(read, X, offset, self.columns.names)

    def label(self, design: Design, y: Any, X: Any, what: str = "y") -> Labelled:
        """Pair the design that was read from ``X`` with the user's response."""
        lazy = isinstance(design, LazyDesign)
        trials = None if self.model is None or lazy else self.model.trials(X)
        read = partial(read_outcomes, classes=self.classes, trials=trials, what=what)
        return Labelled(design, design.beside(read, y, what))

    def read_point(self, point: Any, what: str = "point") -> Array:
        """Read a hypothesis: a vector, values by variable, or another result."""
        if isinstance(getattr(point, "coef", None), xr.Dataset):
            point = point.coef
        if isinstance(point, Mapping) and "posterior" in point:
            point = point["posterior"]
        if self.model is not None and isinstance(point, Mapping):
            given = set(point)
            if not (given >= set(self.coefficients.dims) or given >= set(self.coefficients.labels)):
                point = self.model.coefficients(point)
        return self.coefficients.pack(point, what)


def _through_model(
    design_of: Callable[[Any], Design | None], columns: Columns, X: Any, offset: Any
) -> Design:
    with _ONE_AT_A_TIME:
        design = design_of(X)
    if design is None:
        return columns.read(X, offset)
    if offset is not None:
        raise ValueError("The model works out the offset of these rows. Leave offset= out.")
    return design
