"""Check that our design matrix reproduces Bambi's predicted means."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import xarray as xr

from pmdepth.inputs.agreement import reproduces_mean
from pmdepth.inputs.bambi.backend import ROW_DIM, Backend
from pmdepth.inputs.designs import Design
from pmdepth.inputs.pymc.graphs import GraphCopier, evaluator
from pmdepth.scoring.arrays import Array
from pmdepth.scoring.families import Family
from pmdepth.scoring.layout import Layout


@dataclass(frozen=True, eq=False)
class TrainingMean:
    """The likelihood's mean on the training rows, called ``name`` in the model."""

    name: str
    family: Family
    layout: Layout
    design: Design

    def follows(self, vector: Array, actual: Array | xr.DataArray) -> bool:
        """Whether coefficients give these means: one a row, or a probability for each class."""
        if isinstance(actual, xr.DataArray):
            actual = actual.transpose(ROW_DIM, ..., missing_dims="ignore").values
        return reproduces_mean(self.family, self.design, self.layout.slopes(vector), actual)

    def in_graph(self, backend: Backend, draw: xr.Dataset) -> Array:
        """Return the PyMC model's means, given one draw of the coefficients in Bambi's trace."""
        centred = backend.move_intercepts(draw, 1)
        values = {str(x): centred[x].transpose(*backend.dims(str(x))).values for x in centred}
        node = GraphCopier(backend.model, list(values)).copy([backend.model[self.name]])
        mean = evaluator(node)(backend.data | values)[0]
        if self.family.ordered:
            # The graph holds cumulative probabilities under this name.
            mean = np.diff(mean, axis=-1, prepend=0, append=1)
        rows = len(self.design)
        return np.broadcast_to(mean, (rows, *mean.shape[1:])) if mean.shape[:1] != (rows,) else mean
