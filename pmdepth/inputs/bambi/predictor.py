"""A Bambi model's predictor, ready for new rows and new points."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.inputs.bambi.backend import MARK, Backend
from pmdepth.inputs.bambi.formula import Formula, as_table
from pmdepth.inputs.bambi.mean import Mean
from pmdepth.inputs.bambi.response import Response
from pmdepth.inputs.designs import Design
from pmdepth.inputs.frames import per_row
from pmdepth.inputs.model_data import LabelledRows, ModelData, Optimum
from pmdepth.inputs.pickling import Cloudpickled
from pmdepth.inputs.points import as_vector
from pmdepth.inputs.pymc.density import Density
from pmdepth.inputs.traces import Trace
from pmdepth.scoring.arrays import Array
from pmdepth.scoring.coefficients import SAMPLE_DIMS, Coefficients
from pmdepth.scoring.columns import Columns
from pmdepth.scoring.messages import listed


@dataclass(frozen=True, eq=False)
class Predictor(Cloudpickled):
    """The `Model` of a Bambi formula.

    Attributes
    ----------
    posterior
        In Bambi's parametrisation.
    parameter
        Bambi's own object for the mean. It serves only to check what Bambi would predict, and is
        not pickled, because it holds all the variables of the scope that the model was made in.
    """

    formula: Formula
    response: Response
    names: Coefficients
    columns: Columns
    mean: Mean
    backend: Backend
    posterior: xr.Dataset
    parameter: Any

    @property
    def design(self) -> Callable[[Any], Design | None]:
        """The reader of new rows. It leaves Bambi's objects behind, so Dask can send it away."""
        return partial(_design, self.formula, self.columns)

    def trials(self, X: Any) -> Array | None:
        """Return the binomial trials of the rows X, or of the training rows."""
        if self.response.trials is None or self.response.outcomes is None:
            return None
        if X is None:
            return self.response.outcomes.sum(axis=1)
        return self.response.trials.of(as_table(X))

    def coefficients(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Work out the coefficients from one value of each of the PyMC model's free variables."""
        free = [x.name for x in self.backend.model.free_RVs]
        if not set(free) <= set(values):
            return values
        point = self.backend.from_backend(self.backend.label(values, free))
        return {name: point[name] for name in self.names.dims}

    @cached_property
    def density(self) -> Density:
        """The density of the PyMC model, on draws of its own variables."""
        complete = all(name in self.posterior for name in self.backend.needed)
        # An incomplete trace cannot be converted. The density says what it lacks when it is used.
        draws = self.backend.to_backend(self.posterior) if complete else self.posterior
        return Density(self.backend.model, self.backend.data, draws, len(self.mean.design))

    def find_map(self) -> Optimum:
        """Maximise the posterior density. The answer is kept."""
        return self._optimum

    def one_draw(self, vector: Array) -> Trace:
        """Return a trace for Bambi's ``predict``, its other variables at their medians."""
        if self._departure:
            raise ValueError(
                f"Bambi's predict would not reproduce the median: it {self._departure}. That is so "
                "with several offsets, with an offset in an ordinal model, and after set_alias. "
                "Use fit.predict."
            )
        return {"posterior": self._as_draw(vector).assign_attrs({MARK: "bambi"})}

    def __getstate__(self) -> bytes:
        light = replace(self)
        vars(light).update(vars(self), parameter=None, _departure=self._departure)
        return Cloudpickled.__getstate__(light)

    def _as_draw(self, vector: Array) -> xr.Dataset:
        others = [name for name in self.backend.trace_names if name not in self.names.dims]
        draw = self.names.unpack(vector)
        if others:
            draw = draw.merge(self.backend.select(self.posterior, others).median(SAMPLE_DIMS))
        return draw.expand_dims(chain=[0], draw=[0]).copy(deep=True)

    @cached_property
    def _departure(self) -> str | None:
        """How Bambi's ``predict`` departs from the model that was sampled, if it does."""
        if not self.formula.terms and self.response.family.ordered:
            # Thresholds alone: there is no term to misread, and Bambi predicts from no such trace.
            return None
        held = self.backend.select(self.posterior, self.names.dims)
        vector = as_vector(self.names, held.mean(SAMPLE_DIMS), "The mean")
        draw = self.names.unpack(vector).expand_dims(chain=[0], draw=[0]).copy(deep=True)
        try:
            theirs = self.parameter.predict(SimpleNamespace(posterior=draw))
        except (ValueError, KeyError, IndexError) as error:
            return f"fails on it ({error})"
        agrees = self.mean.follows(vector, theirs.isel(chain=0, draw=0))
        return None if agrees else "disagrees with the model that was sampled"

    def is_centred(self, point: Mapping[str, Any]) -> bool:
        """Whether a point carries means that show its intercept to be the PyMC model's."""
        free = {x.name for x in self.backend.model.free_RVs}
        if not self.backend.means or not {self.mean.name, *free} <= set(point):
            return False
        if any(isinstance(point[name], xr.DataArray) for name in free):
            return False
        vector = as_vector(self.names, self.coefficients(point), "The point")
        return self.mean.follows(vector, np.asarray(point[self.mean.name]))

    @cached_property
    def _optimum(self) -> Optimum:
        return self.density.optimum(self.names, self.coefficients)


class FormulaData(ModelData):
    """A record that reads labels and points as a Bambi user has them."""

    model: Predictor

    def label(self, design: Design, y: Any, X: Any, what: str = "y") -> LabelledRows:
        """Pair rows with their response, in which several levels may count as failure."""
        response = self.model.response
        if response.trials and np.shape(y)[1:] != (2,) and self.model.trials(X) is None:
            raise ValueError(
                f"The rows do not give the trials {response.trials.factor.name!r}. Add "
                f"{listed(sorted(response.trials.variables))} to them, or pass {what} as the two "
                "columns successes and trials."
            )
        if response.pooled and response.classes is not None:
            values = per_row(y, design.index, what).astype(object)
            failed = pd.Index(values.ravel()).isin(response.pooled).reshape(values.shape)
            y = np.where(failed, response.classes[0], values) if failed.any() else y
        return super().label(design, y, X, what)

    def read_point(self, point: Any, what: str = "point") -> Array:
        """Read a hypothesis. `pm.find_MAP` on the PyMC model gives one with a centred intercept."""
        if isinstance(point, dict) and self.model.is_centred(point):
            point = self.model.coefficients(point)
        return super().read_point(point, what)


def _design(formula: Formula, columns: Columns, X: Any) -> Design | None:
    """Return the design of raw rows; None if X is design columns.

    A design column shares its name with a raw one only where the two hold the same numbers,
    so a table that serves as both means the same either way.
    """
    table, raw = as_table(X), set(formula.variables)
    given, wanted = set(table.columns), set(columns.names)
    if raw <= given or not (wanted <= given or given & (wanted - raw)):
        return formula.design(table)
    return None
