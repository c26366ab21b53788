"""Answer questions about a PyMC model once it is read: its terms, points and the MAP."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.checks import as_numbers, require_finite
from pmdepth.model.designs import Design, is_usable_offset
from pmdepth.model.expressions import NotTranslatableError
from pmdepth.model.families import Family
from pmdepth.model.frames import MISSING_CURE
from pmdepth.model.terms import Terms
from pmdepth.readers.agreement import implied_mean, reproduces_mean
from pmdepth.readers.model import Cloudpickled, Optimum
from pmdepth.readers.pymc.batch import Frozen, freeze_statistics
from pmdepth.readers.pymc.data import TrainingData
from pmdepth.readers.pymc.density import Density
from pmdepth.readers.pymc.graphs import Evaluate, evaluator, input_names
from pmdepth.readers.pymc.likelihood import Likelihood
from pmdepth.readers.pymc.linear import InputRoles, LinearPredictor, placeholder_name
from pmdepth.readers.pymc.matrix import DesignReader
from pmdepth.readers.pymc.new_rows import GraphRows, transforms_rows
from pmdepth.readers.pymc.one_draw import one_draw
from pmdepth.readers.pymc.optimum import find_optimum
from pmdepth.readers.pymc.translation.flat_table import with_rows
from pmdepth.readers.pymc.translation.translate import translate
from pmdepth.readers.pymc.variables import variable_draws
from pmdepth.readers.traces import Trace


@dataclass(frozen=True, eq=False)
class GraphModel(Cloudpickled):
    """The `Model` of a PyMC model, as read from its graph.

    Attributes
    ----------
    check_draws
        A few draws, as free variables and as coefficients. Every design is checked on them.
    """

    likelihood: Likelihood
    family: Family
    linear: LinearPredictor
    roles: InputRoles
    reader: DesignReader
    data: TrainingData
    density: Density
    check_draws: list[tuple[dict[str, Array], Array]]

    @property
    def formula_terms(self) -> Mapping[str, str]:
        """None: a PyMC model has no formula."""
        return {}

    @property
    def labels_rows(self) -> bool:
        """Whether the model gives its rows coordinates. Its trace numbers them in any case."""
        return any(self.density.model.coords.get(dim) is not None for dim in self.data.row_dims)

    def terms(self) -> Terms | None:
        """Translate the design into terms, and check them on the training rows."""
        if isinstance(self._translation, str):
            raise NotTranslatableError(self._translation)
        return self._translation

    @property
    def row_reader(self) -> GraphRows | None:
        """Reads new values for the `pm.Data`, if any of them hold the rows."""
        names = self._row_data
        if not names and not (self._arrays and self._frozen_graphs.depends_on_place):
            names = self._arrays  # Such as a series that the model lags.
        read = self._design_at
        return GraphRows(self.linear, self.data, names, self._frozen_at, read) if names else None

    @cached_property
    def training_design(self) -> Design:
        """The design of the rows that the model was fitted to."""
        dims = self.likelihood.dims
        index = self.data.coords.get(dims[0]) if len(dims) == 1 else None
        design = self.read(self.data.values, self.roles.row_shape, index)
        values = {name: self.data.values[name] for name in self.data.dims}
        return design.with_table({x: y for x, y in values.items() if y.shape[:1] == (len(design),)})

    def recode(self, y: Any, design: Design, has_trials: bool, what: str) -> Any:
        """Return the response as it is: a PyMC model merges no classes."""
        return y

    def is_centred(self, values: Mapping[str, Any]) -> bool:
        """Return False: the coefficients are in terms of the model's own variables."""
        return False

    def read(
        self, values: Mapping[str, Any], shape: tuple[int, ...], index: pd.Index | None
    ) -> Design:
        """Return the design at given data, having checked it against the model's own mean."""
        matrix, offset = self.reader.read({**values, **self.check_draws[0][0]}, shape)
        index = (
            index if index is not None and len(index) == len(offset) else pd.RangeIndex(len(offset))
        )
        usable = is_usable_offset(offset, self.family.link_function.multiplicative)
        checked = np.where(usable, 0, offset) + matrix.sum(axis=1)[:, None]
        require_finite(checked, "The predictor", [("row", index)], MISSING_CURE)
        design = Design(matrix, offset, index)
        for variables, point in self.check_draws:
            actual = self._mean({**values, **variables})[0]
            if not self.likelihood.linked:
                outputs = actual if self.family.several_outputs else actual[..., None]
                actual = implied_mean(self.family, outputs)
            classes = actual.shape[-1:] if self.family.several_outputs else ()
            actual = np.broadcast_to(actual, (*shape, *classes))
            slopes = self.reader.layout.slopes(point)
            if not reproduces_mean(self.family, design, slopes, actual, handwritten=True):
                raise ValueError(
                    f"The mean of {self.likelihood.name!r} does not follow from the trace's "
                    f"{listed(self.linear.coefficients)} through a {self.family.link} "
                    "link. Either the link is clipped or changed for some of these rows, or the "
                    "trace's Deterministics are not this model's. Is this the trace of another "
                    "model?"
                )
        return design

    def trials(self, design: Design) -> Array | None:
        """Return the binomial trials of some rows, where their columns say what they are."""
        trials, columns = self.likelihood.trials, design.columns()
        if trials is None or not set(names := input_names([trials])) <= set(self.data.values):
            return None
        counts = evaluator([trials])(self.data.values)[0]
        if design.table is not self.training_design.table:
            new = {name: columns[name] for name in names if name in columns}
            if not new and counts.size > 1:
                return None
            counts = evaluator([trials])(self.data.updated(new)[0])[0]
        elif len(self.roles.row_shape) > 1 and self.likelihood.present is None:
            counts = np.broadcast_to(counts, self.roles.row_shape)
        return counts.ravel().astype(float)

    def coefficients(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Work out the coefficients from one value of each of the model's variables."""
        wanted = {key: x for key, x in self.linear.coefficients.items() if key not in values}
        needed = [name for name in input_names(wanted.values()) if name not in self.data.values]
        if missing := [name for name in needed if name not in values]:
            raise ValueError(
                f"The point has no value for {listed(missing)}. Give one for each of "
                f"{listed(self.linear.coefficients)}, or for the variables that they come from."
            )
        given = {
            name: as_numbers(values[name], repr(name)).reshape(
                self.density.posterior[name].shape[2:]
            )
            for name in needed
        }
        found = evaluator(list(wanted.values()))({**self.data.values, **given})
        return {**values, **dict(zip(wanted, found, strict=True))}

    def find_map(self, weights: Array | None = None) -> Optimum:
        """Maximise the posterior density, given the weighted medians of the priors' scales."""
        density = self.density
        found = find_optimum(density, weights, self.reader.probe.coefficients, self.coefficients)
        first = density.posterior.isel(chain=[0], draw=[0])
        values = {
            name: variable_draws(density.model, first, [name])[name][0, 0].copy(data=value)
            for name, value in found.variables.items()
            if name in first and np.isfinite(first[name]).all() and first[name].size == value.size
        }
        return found._replace(variables=values)

    def one_draw(self, vector: Array) -> Trace:
        """Return a value of every free variable, such that the coefficients are ``vector``.

        The data go along: without them PyMC redraws whatever has `pm.Data` in its prior.
        """
        posterior = one_draw(self.density, self.linear, self.reader.probe.coefficients, vector)
        data = {
            name: ([f"{name}_dim_{axis}" for axis in range(value.ndim)], value.copy())
            for name, value in self.data.values.items()
            if name in self.data.dims
        }
        return {"posterior": posterior, "constant_data": xr.Dataset(data)}

    @cached_property
    def _translation(self) -> Terms | str | None:
        """The terms, or why there are none; None if the rows are the design columns."""
        try:
            return self._translate()
        except NotTranslatableError as reason:
            return str(reason)
        except Exception as error:
            # A graph may hold any operation, a user's own too, and the model can still score rows.
            return f"the predictor of {self.likelihood.name!r} has no translation ({error!r})"

    def _translate(self) -> Terms | None:
        shape, design = self.roles.row_shape, self.training_design
        if self.row_reader is None:
            if transforms_rows(self.linear.predictor, self.roles, self.reader, design):
                raise NotTranslatableError("it transforms rows that are constants and not pm.Data")
            return None
        if math.prod(shape) != max(shape):
            raise NotTranslatableError(
                f"{self.likelihood.name!r} has shape {shape}, so that a row of its data has "
                "several predictions"
            )
        row_data = with_rows(self.data, self._row_data, max(shape))
        in_coefficients = input_names(self.linear.coefficients.values())
        if shared := [name for name in row_data if name in in_coefficients]:
            raise NotTranslatableError(f"the coefficients depend on {listed(shared)}")
        if not row_data:
            raise NotTranslatableError("none of its pm.Data has one value for each row")
        frozen = self._frozen_graphs
        if mixed := [name for name in row_data if name in frozen.batch_dependent]:
            raise NotTranslatableError(
                f"a row's predictor depends on the other rows of {listed(mixed)}"
            )
        used = {*input_names([self.linear.predictor]), *in_coefficients} - set(row_data)
        fixed = [name for name in self.data.dims if name in used]
        return translate(frozen, self.reader, self.data, row_data, fixed, design)

    @property
    def _arrays(self) -> tuple[str, ...]:
        """The `pm.Data` in the predictor that are not single numbers."""
        return tuple(x for x in input_names([self.linear.predictor]) if x in self.roles.data)

    @property
    def _row_data(self) -> tuple[str, ...]:
        """Those of them that have a value for each training row."""
        lengths = set(self.roles.row_shape)
        return tuple(x for x in self._arrays if lengths & set(self.data.values[x].shape))

    def _frozen_at(self) -> Frozen:
        return self._frozen_graphs

    def _design_at(self, values: Mapping[str, Any], index: pd.Index | None) -> Design:
        """Return the design of new data, with statistics fixed as in training."""
        shape = self._frozen._mean({**values, **self.check_draws[0][0]})[0].shape
        return self._frozen.read(
            values, shape[:-1] if self.family.several_outputs else shape, index
        )

    @cached_property
    def _frozen_graphs(self) -> Frozen:
        """The predictor and the mean, with statistics fixed as in training."""
        names, rng = self.reader.probe.coefficients, np.random.default_rng(0)
        placeholders = {
            placeholder_name(name): rng.uniform(1, 2, names.shape(name)) for name in names.dims
        }
        graphs = [self.linear.predictor, self.likelihood.mean]
        return freeze_statistics(graphs, self.data, self.check_draws[0][0] | placeholders)

    @cached_property
    def _frozen(self) -> GraphModel:
        """A copy with statistics fixed as in training."""
        probe, (predictor, mean) = self.reader.probe, self._frozen_graphs.outputs
        reader = replace(self.reader, probe=replace(probe, evaluate=evaluator([predictor])))
        return replace(self, likelihood=self.likelihood._replace(mean=mean), reader=reader)

    @cached_property
    def _mean(self) -> Evaluate:
        return evaluator([self.likelihood.mean])
