"""Answer questions about a PyMC model once it is read: designs of new rows, points and the MAP."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.checks import as_numbers, require_finite
from pmdepth.model.columns import Columns, RawForm
from pmdepth.model.designs import Design
from pmdepth.model.expressions import NotTranslatableError
from pmdepth.model.families import Family
from pmdepth.model.frames import MISSING_CURE
from pmdepth.model.terms import Terms
from pmdepth.readers.agreement import implied_mean, reproduces_mean
from pmdepth.readers.model import Optimum, RawReader
from pmdepth.readers.pickling import Cloudpickled
from pmdepth.readers.pymc.batch import SHAPE_ERRORS, Frozen, freeze_statistics
from pmdepth.readers.pymc.data import TrainingData
from pmdepth.readers.pymc.density import Density
from pmdepth.readers.pymc.graphs import Evaluate, evaluator, input_names
from pmdepth.readers.pymc.likelihood import Likelihood
from pmdepth.readers.pymc.linear import InputRoles, LinearPredictor, placeholder_name
from pmdepth.readers.pymc.matrix import DesignReader
from pmdepth.readers.pymc.new_rows import NewRows
from pmdepth.readers.pymc.one_draw import one_draw
from pmdepth.readers.pymc.optimum import find_optimum
from pmdepth.readers.pymc.raw_tables import find_raw_form, read_raw
from pmdepth.readers.pymc.translation.arrays import CONSTANT_ROWS
from pmdepth.readers.pymc.translation.flat_table import with_rows
from pmdepth.readers.pymc.translation.translate import translate
from pmdepth.readers.raw_rows import require_same_design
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

    def terms(self, columns: Columns) -> Terms | None:
        """Translate the design into terms, and check them on the training rows."""
        if not (candidates := self._new_rows.row_data()):
            return None
        try:
            return self._translate(candidates)
        except NotTranslatableError:
            raise
        except Exception as error:
            # A graph may hold any operation, a user's own too, and the model can still score rows.
            raise NotTranslatableError(
                f"the predictor of {self.likelihood.name!r} has no translation ({error!r})"
            ) from error

    @cached_property
    def training_design(self) -> Design:
        """The design of the rows that the model was fitted to."""
        dims = self.likelihood.dims
        index = self.data.coords.get(dims[0]) if len(dims) == 1 else None
        return self.read(self.data.values, self.roles.row_shape, index)

    def raw_form(self, columns: Columns) -> RawForm:
        """Say which `pm.Data` the design columns are made from, and whether they differ."""
        return find_raw_form(self.data, self._new_rows.row_data(), self.design, columns)

    def raw_reader(self, columns: Columns, form: RawForm, raw: bool) -> RawReader:
        """Return a reader of new values for `pm.Data`, given as a dict or as a table."""
        return partial(read_raw, self.data, self.design, columns, form, raw)

    def recode(self, y: Any, design: Design, X: Any, what: str) -> Any:
        """Return the response as it is: a PyMC model merges no classes."""
        return y

    def is_centred(self, values: Mapping[str, Any]) -> bool:
        """Return False: the coefficients are in terms of the model's own variables."""
        return False

    def design(self, X: Any) -> Design | None:
        """Return the design of new values for `pm.Data`; None if X is design columns."""
        new = self._new_rows.as_data(X)
        if new is None:
            return None
        self._new_rows.require_all_rows(new)
        values, index = self.data.updated(new)
        self._new_rows.require_known_groups(values)
        frozen, batch_dependent = self._frozen
        try:
            shape = frozen.mean_at(values).shape
        except SHAPE_ERRORS as error:
            self._new_rows.require_no_constant_rows()
            if isinstance(error, IndexError):
                self.data.require_seen_groups(X, error)
            shapes = ", ".join(f"{name!r} {values[name].shape}" for name in new)
            raise ValueError(
                f"The model cannot use data of these shapes: {shapes}. All need the same rows, "
                f"and the columns of training. ({str(error).splitlines()[0]})"
            ) from error
        if shape == self._training_shape:
            self._new_rows.require_no_constant_rows()
        self._new_rows.require_independent_rows(batch_dependent, values)
        return frozen.read(values, shape[:-1] if self.family.several_outputs else shape, index)

    def read(
        self, values: Mapping[str, Any], shape: tuple[int, ...], index: pd.Index | None
    ) -> Design:
        """Return the design at given data, having checked it against the model's own mean."""
        matrix, offset = self.reader.read({**values, **self.check_draws[0][0]}, shape)
        index = (
            index if index is not None and len(index) == len(offset) else pd.RangeIndex(len(offset))
        )
        if self.family.link_function.multiplicative and np.isneginf(offset).any():
            row = listed(index[np.isneginf(offset).any(axis=1)][:1])
            raise ValueError(
                f"The mean of {self.likelihood.name!r} is 0 under every draw at row {row}, as with "
                "an exposure of 0, so its logarithm is not finite. Leave such rows out. In the "
                "model, index the mean and the response by exposure > 0, and pass idata.posterior."
            )
        require_finite(
            offset + matrix.sum(axis=1)[:, None], "The predictor", [("row", index)], MISSING_CURE
        )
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

    def mean_at(self, values: Mapping[str, Any]) -> Array:
        """Return the likelihood's mean under one draw."""
        return self._mean({**values, **self.check_draws[0][0]})[0]

    def trials(self, X: Any) -> Array | None:
        """Return the binomial trials of the rows X, or of the training rows."""
        trials, new = self.likelihood.trials, {} if X is None else self._new_rows.as_data(X)
        if trials is None or not set(input_names([trials])) <= set(self.data.values):
            return None
        values = self.data.updated(new or {})[0]
        counts = evaluator([trials])(values)[0]
        described = X is None or set(input_names([trials])) & set(new or ())
        if counts.size == 1:
            return counts.ravel().astype(float)
        if not described:
            return None
        shape = self.roles.row_shape if X is None else self.mean_at(values).shape
        if len(shape) > 1:
            counts = np.broadcast_to(counts, shape)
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

    def find_map(self) -> Optimum:
        """Maximise the posterior density. The result is cached."""
        return self._optimum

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

    def _translate(self, candidates: list[str]) -> Terms:
        shape = self.roles.row_shape
        if math.prod(shape) != max(shape):
            raise NotTranslatableError(
                f"{self.likelihood.name!r} has shape {shape}, so that a row of its data has "
                "several predictions"
            )
        row_data = with_rows(self.data, candidates, max(shape))
        in_coefficients = input_names(self.linear.coefficients.values())
        if shared := [name for name in row_data if name in in_coefficients]:
            raise NotTranslatableError(f"the coefficients depend on {listed(shared)}")
        if not row_data:
            raise NotTranslatableError(f"the predictor {CONSTANT_ROWS}")
        (predictor, _), batch_dependent = self._frozen_graphs
        if mixed := [name for name in row_data if name in batch_dependent]:
            raise NotTranslatableError(
                f"a row's predictor depends on the other rows of {listed(mixed)}"
            )
        used = {*input_names([self.linear.predictor]), *in_coefficients} - set(row_data)
        fixed = [name for name in self.data.dims if name in used]
        terms = translate(predictor, self.reader, self.data, row_data, fixed)
        if not terms.inputs:
            raise NotTranslatableError(f"the predictor uses only the length of {listed(row_data)}")
        rows = {name: self.data.values[name] for name in row_data}
        require_same_design(terms, rows, self.training_design)
        return terms

    @property
    def _new_rows(self) -> NewRows:
        return NewRows(self.linear, self.roles, self.data)

    @cached_property
    def _optimum(self) -> Optimum:
        return find_optimum(self.density, self.reader.probe.coefficients, self.coefficients)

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
    def _frozen(self) -> tuple[GraphModel, frozenset[str]]:
        """A copy with statistics fixed as in training, and the data that still mix rows."""
        probe, ((predictor, mean), batch_dependent) = self.reader.probe, self._frozen_graphs
        reader = replace(self.reader, probe=replace(probe, evaluate=evaluator([predictor])))
        frozen = replace(self, likelihood=self.likelihood._replace(mean=mean), reader=reader)
        return frozen, batch_dependent

    @cached_property
    def _training_shape(self) -> tuple[int, ...]:
        return self.mean_at(self.data.values).shape

    @cached_property
    def _mean(self) -> Evaluate:
        return evaluator([self.likelihood.mean])
