"""The posterior that an approximation stands for: its density, and its prior if Gaussian."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pymc as pm
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph import ancestors
from pytensor.tensor.random.basic import MvNormalRV, NormalRV

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.readers.pymc.density import Density
from pmdepth.readers.pymc.graphs import evaluator, whole_model
from pmdepth.readers.pymc.training import lost_data, training_data
from pmdepth.readers.traces import Trace


def density_of(model: pm.Model, trace: Trace) -> Density:
    """Return the density of any model on all its data, whether or not it is linear."""
    model = whole_model(model)
    data = training_data(model, trace)
    lost = lost_data(model, trace, data)
    return Density(model, data.values, trace["posterior"], n_rows=0, lost=lost)


def require_all_data(density: Density) -> None:
    """Refuse a likelihood that is scaled up from some of the rows, or whose data are gone."""
    if density.lost:
        raise ValueError(
            f"{listed(sorted(density.lost))} has changed since the fit, and the weights need the "
            "training data. Put them back with pm.set_data."
        )
    for x in density.model.observed_RVs:
        if not isinstance(x.owner.op, MinibatchRandomVariable):
            continue
        totals = {axis: n for axis, n in enumerate(x.owner.inputs[1:]) if hasattr(n, "dtype")}
        wanted = density.graphs.copy([density.model.rvs_to_values[x], *totals.values()])
        response, *sizes = evaluator(wanted)(density.data)
        for axis, size in zip(totals, sizes, strict=True):
            if response.shape[axis] != size:
                raise ValueError(
                    f"{x.name!r} has total_size {int(size):,} but the model holds "
                    f"{response.shape[axis]:,} of its rows, and the weights need all the data. "
                    "Pass as model= the same model built on every row."
                )


def gaussian_prior(
    density: Density, draws: Mapping[str, Array]
) -> list[tuple[str, Array, Array]] | None:
    """Return the prior for `GaussianApproximation.kl`; None unless it is a fixed Gaussian."""
    model, blocks = density.model, []
    # A potential may be part of the prior.
    if model.potentials:
        return None
    for x in density.variables:
        op = x.owner.op
        if not isinstance(op, NormalRV | MvNormalRV) or model.rvs_to_transforms[x] is not None:
            return None
        parameters = list(op.dist_params(x.owner))
        if set(ancestors(parameters)) & set(model.basic_RVs):
            return None
        mean, spread = evaluator(density.graphs.copy(parameters))(density.data)
        shape = draws[x.name].shape[1:]
        if isinstance(op, NormalRV):
            width, factors = 1, np.broadcast_to(spread, shape)
        else:
            width = shape[-1]
            factors = np.broadcast_to(np.linalg.cholesky(spread), (*shape, width))
        means = np.broadcast_to(mean, shape).reshape(-1, width)
        blocks.append((x.name, means, factors.reshape(-1, width, width).astype(float)))
    return blocks
