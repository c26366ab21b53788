"""What the rest of the package may ask of a PyMC or Bambi model."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from threading import Lock
from typing import Any, NamedTuple, Protocol

from pmdepth.core.arrays import Array
from pmdepth.model.designs import Design
from pmdepth.model.scorer import RowReader
from pmdepth.model.terms import Terms
from pmdepth.readers.traces import Trace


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

    def terms(self) -> Terms | None:
        """Translate the design into terms; None if the model's rows are its design columns.

        Raises `NotTranslatableError`, whose message follows "because", if there is no translation.
        """

    @property
    def row_reader(self) -> RowReader | None:
        """The model's own reader for the rows that its terms cannot read, if it has one."""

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
