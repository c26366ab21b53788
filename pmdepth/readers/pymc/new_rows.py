"""The design of new rows, worked out by the model's own graph where that has no translation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.traversal import toposort

from pmdepth.messages import listed
from pmdepth.model.designs import Design
from pmdepth.model.scorer import ON_DESIGN
from pmdepth.model.table import given_names
from pmdepth.readers.model import PYTENSOR_LOCK
from pmdepth.readers.pickling import Cloudpickled
from pmdepth.readers.pymc.batch import SHAPE_ERRORS, Frozen
from pmdepth.readers.pymc.data import TrainingData
from pmdepth.readers.pymc.graphs import evaluator, input_names
from pmdepth.readers.pymc.linear import LinearPredictor
from pmdepth.readers.pymc.operations import operation


@dataclass(frozen=True, eq=False)
class GraphRows(Cloudpickled):
    """The `RowReader` of a PyMC model.

    Attributes
    ----------
    linear, data
    names
        The `pm.Data` that hold the rows.
    frozen
        Gives the graphs in which statistics of the rows keep their training values.
    read
        Gives the design from the values of all the data, and the labels of the rows.
    """

    linear: LinearPredictor
    data: TrainingData
    names: tuple[str, ...]
    frozen: Callable[[], Frozen]
    read: Callable[[Mapping[str, Any], pd.Index | None], Design]

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The names of the data that hold the rows, and of their labelled columns."""
        return (*self.names, *(str(x) for name in self.names for x in self.data.columns(name)))

    def design(self, X: Any) -> Design:
        """Return the design of a dict of `pm.Data`, or of a table with their columns."""
        new = self._by_name(X)
        if missing := [x for x in self.names if x not in new]:
            raise ValueError(f"New rows need {listed(missing)} too: the predictor uses it.")
        with PYTENSOR_LOCK:
            if fixed := set(new) & set(input_names(self.linear.coefficients.values())):
                raise ValueError(
                    f"The coefficients depend on {listed(fixed)}, so it cannot change."
                )
            values, index = self.data.updated(new)
            self._require_independent_rows(values)
            self._require_known_groups(values)
            try:
                evaluator([self.linear.predictor])(self.frozen().others | values)
            except SHAPE_ERRORS as error:
                shapes = ", ".join(f"{name!r} {values[name].shape}" for name in new)
                raise ValueError(
                    f"The model cannot use data of these shapes: {shapes}. All need the same rows, "
                    f"the columns of training, and known groups. ({str(error).splitlines()[0]})"
                ) from error
            design = self.read(values, index)
        if isinstance(X, pd.DataFrame) and len(design) % len(X):
            raise ValueError(
                f"The model makes {len(design):,} predictions from these {len(X):,} rows, so they "
                f"cannot be paired. To have them as they come, pass a dict of {listed(self.names)}."
            )
        return design

    def _by_name(self, X: Any) -> dict[str, Any]:
        """Split a table among `pm.Data`: a column for a vector, the labelled ones for a matrix."""
        given = given_names(X) if isinstance(X, Mapping | pd.DataFrame) else {}
        new = {name: X[given[name]] for name in self.data.dims if name in given}
        if not new and len(self.names) == 1 and not isinstance(X, Mapping):
            return {self.names[0]: X}
        if isinstance(X, pd.DataFrame):
            new |= {x: X for x in self.names if x not in new and self.data.fits(x, X)}
        return new

    def _require_independent_rows(self, values: Mapping[str, Any]) -> None:
        """Refuse new data if a row's predictor depends on the other rows, or on its place."""
        frozen = self.frozen()
        mixing = sorted(frozen.batch_dependent)
        if changed := [x for x in mixing if not np.array_equal(values[x], self.data.values[x])]:
            raise ValueError(
                f"A row's predictor depends on the other rows of {listed(changed)}, as with a "
                "running sum or a rank, so it cannot be worked out for new ones. Compute that term "
                f"outside the model and put it in pm.Data. {ON_DESIGN}"
            )
        if frozen.depends_on_place:
            raise ValueError(
                "The predictor holds its training rows as constants, or gives each an effect of "
                f"its own, so new data cannot replace them. Put them all in pm.Data. {ON_DESIGN}"
            )

    def _require_known_groups(self, values: Mapping[str, Any]) -> None:
        """Refuse a negative code, which NumPy would count from the last group."""
        for step in toposort([self.linear.predictor]):
            if not operation(step.outputs[0]).startswith("AdvancedSubtensor"):
                continue
            for index in step.inputs[1:]:
                names = set(input_names([index]))
                if names and names <= set(self.data.dims) and "int" in getattr(index, "dtype", ""):
                    codes = evaluator([index])(values)[0]
                    if codes.min() < 0 <= evaluator([index])(self.data.values)[0].min():
                        raise ValueError(
                            f"{listed(names)} holds {codes.min()} at row {codes.argmin()}, which "
                            "is no group of the model. Drop the rows of unseen groups."
                        )
