"""Check that our design matrix reproduces Bambi's predicted means."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.core.layout import Layout
from pmdepth.model.designs import Design
from pmdepth.model.families import Family
from pmdepth.readers.agreement import reproduces_mean, same_values
from pmdepth.readers.bambi.backend import ROW_DIM, Backend
from pmdepth.readers.pymc.graphs import GraphCopier, evaluator


@dataclass(frozen=True, eq=False)
class TrainingMean:
    """The likelihood's mean on the training rows, called ``name`` in the model.

    ``inverse_link`` and ``thresholds`` are those of `Target`.
    """

    name: str
    family: Family
    layout: Layout
    design: Design
    inverse_link: Callable[[Array], Array] | None = None
    thresholds: str | None = None

    def follows(self, vector: Array, actual: Array | xr.DataArray) -> bool:
        """Whether coefficients give these means: one a row, or a probability for each class."""
        if isinstance(actual, xr.DataArray):
            actual = actual.transpose(ROW_DIM, ..., missing_dims="ignore").values
        slopes = self.layout.slopes(vector)
        if self.inverse_link is not None:
            eta = self.design.matrix @ slopes[0] + self.design.offset[:, 0]
            if self.thresholds is not None:
                # At a threshold of 0, this is the probability of stopping at the first class.
                eta, actual = -eta, actual[:, 0]
            return eta.shape == actual.shape and same_values(self.inverse_link(eta), actual)
        if self.family.definition.counts_classes:  # A Dirichlet has concentrations, not shares.
            actual = actual / actual.sum(axis=-1, keepdims=True)
        return reproduces_mean(self.family, self.design, slopes, actual)

    def completed(self, backend: Backend, draw: xr.Dataset) -> xr.Dataset:
        """Add thresholds of 0 to a draw of the coefficients, if they are not among those."""
        if self.thresholds is None:
            return draw
        (dim,) = backend.dims(self.thresholds)
        levels = list(backend.model.coords[dim])
        return draw.assign({self.thresholds: xr.DataArray(np.zeros(len(levels)), {dim: levels})})

    def in_graph(self, backend: Backend, draw: xr.Dataset) -> Array:
        """Return the PyMC model's means, given one draw of the coefficients in Bambi's trace."""
        centred = backend.move_intercepts(self.completed(backend, draw), 1)
        values = {str(x): centred[x].transpose(*backend.dims(str(x))).values for x in centred}
        node = GraphCopier(backend.model, list(values)).copy([backend.model[self.name]])
        mean = evaluator(node)(backend.data | values)[0]
        if self.family.ordered:
            # The graph holds cumulative probabilities under this name.
            mean = np.diff(mean, axis=-1, prepend=0, append=1)
        rows = len(self.design)
        return np.broadcast_to(mean, (rows, *mean.shape[1:])) if mean.shape[:1] != (rows,) else mean
