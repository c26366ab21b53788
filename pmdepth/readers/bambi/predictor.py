"""Answer questions about a Bambi model that was read: its terms, points and the MAP."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.core.layout import Layout
from pmdepth.messages import listed
from pmdepth.model.coefficients import SAMPLE_DIMS, Coefficients
from pmdepth.model.designs import Design
from pmdepth.model.table import per_row
from pmdepth.model.terms import Terms
from pmdepth.readers.agreement import reproduces_mean, same_values
from pmdepth.readers.bambi.backend import INTERFACE_ATTR, ROW_DIM, Backend
from pmdepth.readers.bambi.formula import Formula
from pmdepth.readers.bambi.response import Response, Target
from pmdepth.readers.bambi.translate import translate
from pmdepth.readers.model_data import Cloudpickled, Optimum
from pmdepth.readers.points import as_vector
from pmdepth.readers.pymc.density import Density
from pmdepth.readers.pymc.graphs import GraphCopier, value_of
from pmdepth.readers.pymc.optimum import find_optimum
from pmdepth.readers.traces import Trace


class TrainingMean(NamedTuple):
    """Compares our reading of the target parameter with the model's, on the training rows."""

    target: Target
    layout: Layout
    design: Design

    def follows(self, vector: Array, actual: Array | xr.DataArray) -> bool:
        """Whether coefficients give these means: one a row, or a probability for each class."""
        if isinstance(actual, xr.DataArray):
            actual = actual.transpose(ROW_DIM, ..., missing_dims="ignore").values
        target, slopes = self.target, self.layout.slopes(vector)
        if target.inverse_link is not None:
            eta = self.design.matrix @ slopes[0] + self.design.offset[:, 0]
            if target.thresholds is not None:
                # At a threshold of 0, this is the probability of stopping at the first class.
                eta, actual = -eta, actual[:, 0]
            return eta.shape == actual.shape and same_values(target.inverse_link(eta), actual)
        if target.family.definition.counts_classes:  # A Dirichlet has concentrations, not shares.
            actual = actual / actual.sum(axis=-1, keepdims=True)
        return reproduces_mean(target.family, self.design, slopes, actual)

    def completed(self, backend: Backend, draw: xr.Dataset) -> xr.Dataset:
        """Add thresholds of 0 to a draw of the coefficients, if they are not among those."""
        if (name := self.target.thresholds) is None:
            return draw
        (dim,) = backend.dims(name)
        levels = list(backend.model.coords[dim])
        return draw.assign({name: xr.DataArray(np.zeros(len(levels)), {dim: levels})})

    def in_graph(self, backend: Backend, draw: xr.Dataset) -> Array:
        """Return the PyMC model's means, given one draw of the coefficients in Bambi's trace."""
        centred = backend.move_intercepts(self.completed(backend, draw), 1)
        values = {str(x): centred[x].transpose(*backend.dims(str(x))).values for x in centred}
        (node,) = GraphCopier(backend.model, list(values)).copy([backend.model[self.target.name]])
        mean = value_of(node, backend.data | values)
        if self.target.family.ordered:  # The graph holds cumulative probabilities under this name.
            mean = np.diff(mean, axis=-1, prepend=0, append=1)
        return np.broadcast_to(mean, (len(self.design), *mean.shape[1:]))


@dataclass(frozen=True, eq=False)
class FormulaModel(Cloudpickled):
    """A Bambi model after reading. The protocols in `model_data` describe its methods."""

    formula: Formula
    response: Response
    names: Coefficients
    mean: TrainingMean
    backend: Backend
    #: The draws, in Bambi's parametrisation.
    posterior: xr.Dataset
    #: Bambi's own object, which serves only to check what Bambi would predict. It is not pickled,
    #: because it holds all the variables of the scope that the model was made in.
    parameter: Any

    @property
    def formula_terms(self) -> Mapping[str, str]:
        return {term.variable: term.name for term in self.formula.terms if term.variable}

    @property
    def coefficient_graphs(self) -> list[Any]:
        return [self.backend.graph(name) for name in self.names.dims]

    @property
    def labels_rows(self) -> bool:
        return True

    @property
    def row_reader(self) -> None:
        """None, because the terms can work out any new row that the formula can."""

    def terms(self) -> Terms:
        return self._terms

    def recode(self, y: Any, design: Design, has_trials: bool, what: str) -> Any:
        """Merge the levels that a Bernoulli model counts as failure, and require any trials."""
        response = self.response
        if response.trials and np.shape(y)[1:] != (2,) and not has_trials:
            raise ValueError(
                f"The rows do not give the trials {response.trials.factor.name!r}. Add "
                f"{listed(sorted(response.trials.variables))} to them, or pass {what} as the two "
                "columns successes and trials."
            )
        if not response.pooled or response.classes is None:
            return y
        values = per_row(y, design.index, what).astype(object)
        failed = pd.Index(values.ravel()).isin(response.pooled).reshape(values.shape)
        return np.where(failed, response.classes[0], values) if failed.any() else y

    @property
    def trial_terms(self) -> tuple[str | float, ...]:
        return self.response.trial_terms

    def trials(self, design: Design) -> Array | None:
        if self.response.trials is None or self.response.outcomes is None:
            return None
        columns = {name: values for name, values in design.inputs().items() if values.ndim == 1}
        return self.response.trials.of(pd.DataFrame(columns, design.index))

    def coefficients(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        if not set(self.backend.free) <= set(values):
            return values
        point = self.backend.from_point(values)
        return {name: point[name] for name in self.names.dims}

    @cached_property
    def density(self) -> Density:
        """The density of the PyMC model, on draws of its own variables."""
        complete = all(name in self.posterior for name in self.backend.needed)
        # An incomplete trace cannot be converted. The density says what it lacks when it is used.
        draws = self.backend.to_backend(self.posterior) if complete else self.posterior
        return Density(self.backend.model, self.backend.data, draws)

    def find_map(self, weights: Array | None = None) -> Optimum:
        found = find_optimum(self.density, weights, self.names, self.coefficients)
        if found.vector is None:
            return found
        values = self.backend.from_point(found.variables)
        labelled = {str(name): x.squeeze(SAMPLE_DIMS) for name, x in values.items()}
        return found._replace(variables={**found.variables, **labelled})

    def one_draw(self, vector: Array) -> Trace:
        """Return a trace for Bambi's ``predict``, its other variables at their medians."""
        if self._predict_mismatch:
            raise ValueError(
                f"Bambi's predict would not reproduce the median: it {self._predict_mismatch}. "
                "That is so with several offsets, with an offset in an ordinal model, and after "
                "set_alias. Use fit.predict."
            )
        draw = self.names.unpack(vector)
        if others := [name for name in self.backend.trace_names if name not in self.names.dims]:
            draw = draw.merge(self.backend.select(self.posterior, others).median(SAMPLE_DIMS))
        draw = draw.expand_dims(chain=[0], draw=[0]).copy(deep=True)
        return {"posterior": draw.assign_attrs({INTERFACE_ATTR: "bambi"})}

    def __getstate__(self) -> bytes:
        light = replace(self)
        vars(light).update(vars(self), parameter=None, _predict_mismatch=self._predict_mismatch)
        return Cloudpickled.__getstate__(light)

    @cached_property
    def _predict_mismatch(self) -> str | None:
        """How Bambi's ``predict`` departs from the model that was sampled, if it does."""
        if not self.formula.terms and self.response.family.ordered:
            # With thresholds alone there is no term to check, and Bambi cannot predict at all.
            return None
        held = self.backend.select(self.posterior, self.names.dims)
        vector = as_vector(self.names, held.mean(SAMPLE_DIMS), "The mean")
        draw = self.mean.completed(self.backend, self.names.unpack(vector))
        draw = draw.expand_dims(chain=[0], draw=[0]).copy(deep=True)
        try:
            theirs = self.parameter.predict(SimpleNamespace(posterior=draw), hsgp_dict={})
        except (ValueError, KeyError, IndexError) as error:
            return f"fails on it ({error})"
        agrees = self.mean.follows(vector, theirs.isel(chain=0, draw=0))
        return None if agrees else "disagrees with the model that was sampled"

    def is_centred(self, point: Mapping[str, Any]) -> bool:
        """Whether a point has the PyMC model's centred intercept, as one from `pm.find_MAP` has.

        The means that come with such a point follow from it only once its intercept is moved.
        """
        free = self.backend.free
        if not self.backend.means or not {self.mean.target.name, *free} <= set(point):
            return False
        if any(isinstance(point[name], xr.DataArray) for name in free):
            return False
        vector = as_vector(self.names, self.coefficients(point), "The point")
        return self.mean.follows(vector, np.asarray(point[self.mean.target.name]))

    @cached_property
    def _terms(self) -> Terms:
        design = self.mean.design
        rows = {name: (design.table or {})[name] for name in self.formula.variables}
        return translate(
            self.formula, pd.DataFrame(rows, design.index), design, self.response.outcomes
        )
