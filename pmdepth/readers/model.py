"""What the rest of the package may ask of a PyMC or Bambi model, and reading rows through one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from threading import Lock
from typing import Any, NamedTuple, Protocol, TypeAlias

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.columns import Columns, RawForm
from pmdepth.model.dask.designs import Reader
from pmdepth.model.designs import Design, read_design
from pmdepth.model.terms import Terms
from pmdepth.readers.raw import is_design
from pmdepth.readers.traces import Trace

#: A PyTensor function may run in only one thread at a time.
PYTENSOR_LOCK = Lock()

#: Takes rows and the user's offset. Returns their design, or None if they are design columns.
RawReader: TypeAlias = Callable[[Any, Any], Design | None]


class Optimum(NamedTuple):
    """A MAP, or None where there is none to find; and what the user should know about it."""

    vector: Array | None
    flag: str | None = None


class Model(Protocol):
    """What a PyMC or Bambi model adds to its draws. It holds its data as they were when read."""

    @property
    def density(self) -> Any:
        """The `Density` of the PyMC model, by which approximate draws are reweighted."""

    @property
    def labels_rows(self) -> bool:
        """Whether the training rows have labels, by which a response can be matched to them."""

    @property
    def formula_terms(self) -> Mapping[str, str]:
        """The formula's name for each variable that holds a term's coefficients, if it has one."""

    def raw_form(self, columns: Columns) -> RawForm:
        """Say which raw variables the design columns are made from, and whether they differ."""

    def terms(self, columns: Columns) -> Terms | None:
        """Translate the design into terms, checked on the training rows; None if it has no inputs.

        Raises `NotTranslatableError`, whose message follows "because", if there is no translation.
        """

    def raw_reader(self, columns: Columns, form: RawForm, raw: bool) -> RawReader:
        """Return a reader of raw rows that can be pickled. ``raw`` says that rows must be raw."""

    def trials(self, X: Any) -> Array | None:
        """Return the binomial trials of new rows, where the model says what they are."""

    def recode(self, y: Any, design: Design, X: Any, what: str) -> Any:
        """Return the user's response to the rows X in terms of the model's classes."""

    def is_centred(self, values: Mapping[str, Any]) -> bool:
        """Whether a point's intercept is for centred predictors, and so is not the coefficient."""

    def coefficients(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Work out the coefficients from one value of each of the model's variables."""

    def find_map(self) -> Optimum:
        """Maximise the posterior density."""

    def one_draw(self, vector: Array) -> Trace:
        """Return a trace of one draw, of every variable, whose coefficients are ``vector``.

        Raises a ValueError where no values of the variables give those coefficients.
        """


def row_reader(model: Model, columns: Columns, form: RawForm, raw: bool) -> Reader:
    """Return a reader that takes raw rows through the model, and design columns as they are."""
    return partial(_read_either, model.raw_reader(columns, form, raw), columns, form, raw)


def _read_either(
    read_raw: RawReader, columns: Columns, form: RawForm, raw: bool, X: Any, offset: Any
) -> Design:
    if raw and form.differs and is_design(X):
        raise ValueError("X came from fit.design, so it is not raw. Leave raw=True out.")
    with PYTENSOR_LOCK:
        design = read_raw(X, offset)
    if design is None and raw and form.differs:
        raise ValueError(f"Raw rows need {listed(form.inputs)}. Add them to X.")
    if design is None:
        return read_design(columns, X, offset)
    if offset is not None:
        raise ValueError("The model works out the offset of these rows. Leave offset= out.")
    return design
