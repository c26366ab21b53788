"""Recognise new values of `pm.Data`, and refuse those that the model would use wrongly."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph import Constant, graph_inputs
from pytensor.graph.traversal import toposort

from pmdepth.messages import listed
from pmdepth.model.designs import DESIGN_MARK
from pmdepth.model.frames import to_pandas
from pmdepth.readers.pymc.data import TrainingData
from pmdepth.readers.pymc.graphs import evaluator, input_names
from pmdepth.readers.pymc.linear import InputRoles, LinearPredictor
from pmdepth.readers.pymc.operations import operation


@dataclass(frozen=True, eq=False)
class NewRows:
    """The checks on new rows for one predictor, given its training data."""

    linear: LinearPredictor
    roles: InputRoles
    data: TrainingData

    def row_data(self) -> list[str]:
        """Name the `pm.Data` in the predictor that have a value for each training row."""
        names = [x for x in input_names([self.linear.predictor]) if x in self.roles.data]
        return [x for x in names if set(self.data.values[x].shape) & set(self.roles.row_shape)]

    def as_data(self, X: Any) -> Mapping[Any, Any] | None:
        """Return X as values of `pm.Data` by name; None if X is design columns."""
        X, row_data = to_pandas(X), self.row_data()
        if isinstance(X, pd.DataFrame) and X.attrs.get(DESIGN_MARK):
            return None
        if isinstance(X, pd.DataFrame | xr.Dataset) and row_data and set(row_data) <= set(X):
            return {name: X[name] for name in X if name in self.data.dims}
        if isinstance(X, Mapping):
            return X
        if isinstance(X, pd.DataFrame) and len(row_data) == 1 and self.data.fits(row_data[0], X):
            return {row_data[0]: X}
        if row_data and not isinstance(X, pd.DataFrame):
            raise TypeError(
                f"New rows for this model are a dict of its pm.Data, as for pm.set_data: "
                f"{{{row_data[0]!r}: ...}}; got {type(X).__name__}."
            )
        return None

    def require_all_rows(self, new: Mapping[Any, Any]) -> None:
        """Refuse new data that would be mixed with rows, or coefficients, from training."""
        row_data = self.row_data()
        if set(new) <= set(self.data.dims) and (missing := [x for x in row_data if x not in new]):
            raise ValueError(f"New rows need {listed(missing)} too: the predictor uses it.")
        if fixed := set(new) & set(input_names(self.linear.coefficients.values())):
            raise ValueError(f"The coefficients depend on {listed(fixed)}, so it cannot change.")

    def require_independent_rows(
        self, batch_dependent: frozenset[str], values: Mapping[str, Any]
    ) -> None:
        """Refuse new values of data through which one row's predictor depends on other rows."""
        if changed := [
            x for x in batch_dependent if not np.array_equal(values[x], self.data.values[x])
        ]:
            raise ValueError(
                f"A row's predictor depends on the other rows of {listed(sorted(changed))}, as "
                "with a running sum or a rank, so it cannot be worked out for new ones. Compute "
                "that term outside the model and put it in pm.Data, or pass design columns like "
                "those of fit.design()."
            )

    def require_no_constant_rows(self) -> None:
        """Refuse a predictor that may hold training rows as constants.

        The caller skips this if the model has accepted another number of rows, which shows that no
        constant has a value for each row.
        """
        inputs = graph_inputs([self.linear.predictor])
        held = any(isinstance(x, Constant) and self.roles.spans_rows(x) for x in inputs)
        if held or not self.row_data():
            raise ValueError(
                "The predictor holds its training rows as constants, so new data cannot replace "
                "them. Put them in pm.Data, or pass design columns like those of fit.design()."
            )

    def require_known_groups(self, values: Mapping[str, Any]) -> None:
        """Refuse a group that has no coefficient. NumPy would read -1 as the last group."""
        for step in toposort([self.linear.predictor]):
            if not operation(step.outputs[0]).startswith("AdvancedSubtensor"):
                continue
            for index in step.inputs[1:]:
                names = set(input_names([index]))
                if names and names <= set(self.roles.data) and "int" in getattr(index, "dtype", ""):
                    codes = evaluator([index])(values)[0]
                    if codes.min() < 0 <= evaluator([index])(self.data.values)[0].min():
                        raise ValueError(
                            f"{listed(names)} holds {codes.min()} at row {codes.argmin()}, which "
                            "is no group of the model. Drop the rows of unseen groups."
                        )
