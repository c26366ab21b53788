"""The design of a PyMC model at any values of its data, checked against its own mean."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.checks import require_finite
from pmdepth.model.designs import Design, is_usable_offset
from pmdepth.model.families import Family
from pmdepth.model.table import MISSING_CURE
from pmdepth.readers.agreement import implied_mean, reproduces_mean
from pmdepth.readers.model_data import Cloudpickled
from pmdepth.readers.pymc.batch import Frozen, freeze_statistics
from pmdepth.readers.pymc.density import Density
from pmdepth.readers.pymc.graphs import Evaluate, Node, evaluator
from pmdepth.readers.pymc.likelihood import Likelihood
from pmdepth.readers.pymc.linear import InputRoles, LinearGraph, placeholder_name
from pmdepth.readers.pymc.matrix import DesignReader
from pmdepth.readers.pymc.source import TrainingData


class PredictorGraph(NamedTuple):
    """A predictor's graph with its model and its data, as a translation needs them."""

    predictor: Node
    #: The same, with the statistics of the rows fixed.
    frozen: Frozen
    #: The graphs of those coefficients that are inputs of the predictor's.
    coefficients: tuple[Node, ...]
    model: Any
    likelihood: Likelihood
    data: TrainingData
    row_shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class GraphDesigns(Cloudpickled):
    """The parts of a PyMC model from which the design of any rows is worked out."""

    likelihood: Likelihood
    family: Family
    linear: LinearGraph
    roles: InputRoles
    reader: DesignReader
    data: TrainingData
    density: Density
    #: A few draws, as free variables and as coefficients. Every design is checked on them.
    check_draws: list[tuple[dict[str, Array], Array]]

    @cached_property
    def training_design(self) -> Design:
        dims = self.likelihood.dims
        index = self.data.coords.get(dims[0]) if len(dims) == 1 else None
        design = self.read(self.data.values, self.roles.row_shape, index)
        values = {name: self.data.values[name] for name in self.data.dims}
        return design.with_table({x: y for x, y in values.items() if y.shape[:1] == (len(design),)})

    def read(
        self, values: Mapping[str, Any], shape: tuple[int, ...], index: pd.Index | None
    ) -> Design:
        """Return the design at given data, having checked it against the model's own mean."""
        matrix, offset = self.reader.read({**values, **self.check_draws[0][0]}, shape)
        if index is None or len(index) != len(offset):
            index = pd.RangeIndex(len(offset))
        usable = is_usable_offset(offset, self.family.link_function.multiplicative)
        checked = np.where(usable, 0, offset) + matrix.sum(axis=1)[:, None]
        require_finite(checked, "The predictor", [("row", index)], MISSING_CURE)
        design = Design(matrix, offset, index)
        for variables, point in self.check_draws:
            actual = self.mean({**values, **variables})[0]
            if not self.likelihood.linked:
                outputs = actual if self.family.several_outputs else actual[..., None]
                actual = implied_mean(self.family, outputs)
            classes = actual.shape[-1:] if self.family.several_outputs else ()
            actual = np.broadcast_to(actual, (*shape, *classes))
            slopes = self.reader.layout.slopes(point)
            if not reproduces_mean(self.family, design, slopes, actual, handwritten=True):
                raise ValueError(
                    f"The mean of {self.likelihood.name!r} does not follow from the trace's "
                    f"{listed(self.linear.coefficients)} through a {self.family.link} link. Either "
                    "the link is clipped or changed for some of these rows, or the trace's "
                    "Deterministics are not this model's. Is this the trace of another model?"
                )
        return design

    @cached_property
    def mean(self) -> Evaluate:
        """A function that evaluates the likelihood's mean from the data and the free variables."""
        return evaluator([self.likelihood.mean])

    @property
    def graph(self) -> PredictorGraph:
        own = self.linear.predictor, self.frozen, tuple(self.linear.coefficients.values())
        model, shape = self.density.model, self.roles.row_shape
        return PredictorGraph(*own, model, self.likelihood, self.data, shape)

    @cached_property
    def frozen(self) -> Frozen:
        """The predictor and the mean, with statistics of the rows fixed as in training."""
        names, rng = self.reader.probe.coefficients, np.random.default_rng(0)
        placeholders = {placeholder_name(x): rng.uniform(1, 2, names.shape(x)) for x in names.dims}
        graphs = [self.linear.predictor, self.likelihood.mean]
        return freeze_statistics(graphs, self.data, self.check_draws[0][0] | placeholders)
