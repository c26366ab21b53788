"""Take approximate draws to the posterior: in one importance step, or else in stages."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pymc as pm
import xarray as xr
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph import ancestors
from pytensor.tensor.random.basic import MvNormalRV, NormalRV

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import own_threads
from pmdepth.messages import counted, listed
from pmdepth.model.coefficients import SAMPLE_DIMS
from pmdepth.progress import progress
from pmdepth.readers.approximations.evaluation import PointDensity
from pmdepth.readers.approximations.gaussian import GaussianApproximation, are_standard_normal
from pmdepth.readers.approximations.stages import RUNS, StagesError, in_stages
from pmdepth.readers.pymc.density import Density, NoDensityError
from pmdepth.readers.pymc.graphs import evaluator, whole_model
from pmdepth.readers.pymc.source import lost_data, training_data, variable_draws
from pmdepth.readers.traces import Trace
from pmdepth.readers.weights import ImportanceWeights, weigh


def density_of(model: pm.Model, trace: Trace) -> Density:
    """Return the density of any model on all its data, whether or not it is linear."""
    model = whole_model(model)
    data = training_data(model, trace)
    lost = lost_data(model, trace, data)
    return Density(model, data.values, trace["posterior"], lost=lost)


def _require_all_data(density: Density) -> None:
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


def _gaussian_prior(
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


@dataclass(frozen=True, eq=False)
class ApproximateDraws:
    """An approximation's draws on the unconstrained scale, and the posterior to reweight to."""

    #: The approximation's name, as in "mean-field ADVI".
    source: str
    target: PointDensity
    #: Of shape (draws, size). A draw that rounding has put on the edge of its support is infinite.
    points: Array
    progressbar: bool

    @classmethod
    def of(cls, source: str, density: Density, progressbar: bool) -> Self:
        """Match the density's draws to the model by their labels, and transform them."""
        _require_all_data(density)
        if discrete := [x.name for x in density.variables if "float" not in x.dtype]:
            raise NoDensityError(f"{discrete[0]!r} is discrete")
        names = [x.name for x in density.variables if x.name in density.posterior]
        posterior = variable_draws(density.model, density.posterior, names)
        density = replace(density, posterior=posterior)
        draws = density.unconstrained()
        points = np.hstack([x.reshape(len(x), -1) for x in draws.values()]).astype(float)
        if not len(inside := np.flatnonzero(np.isfinite(points).all(axis=1))):
            raise NoDensityError("no draw lies inside the support of the model's priors")
        examples = {name: values[inside[:3]] for name, values in draws.items()}
        return cls(source, PointDensity(density, examples), points, progressbar)

    def one_step(self, gaussian: GaussianApproximation, smooth: bool) -> ImportanceWeights | None:
        """Weight each draw by p / q; return None if the draws do not follow the Gaussian q."""
        density, examples = self.target.density, self.target.examples
        gaussian = gaussian.marginal({name: values[0].size for name, values in examples.items()})
        inside = np.isfinite(self.points).all(axis=1)
        normals = gaussian.whiten(self.points[inside])
        if inside.mean() < 0.5 or not are_standard_normal(normals):
            return None
        with progress("Importance weights", self.progressbar) as report:
            log_p = self.target.values(self.points[inside], report)
        log_ratios = np.full(len(self.points), np.nan)
        log_ratios[inside] = log_p - gaussian.log_density(normals)
        lost = ~(log_ratios < np.inf)
        log_ratios[lost] = -np.inf

        shape = [density.posterior.sizes[dim] for dim in SAMPLE_DIMS]
        found = weigh(log_ratios.reshape(shape), smooth, f"from {self.source} to the posterior")
        overflow = f"The density overflows at {lost.sum():,} draws, which were given no weight."
        notes = (*found.notes, overflow) if lost.any() else found.notes
        prior = _gaussian_prior(density, examples)
        return replace(found, notes=notes, kl=None if prior is None else gaussian.kl(prior))

    @own_threads()
    def in_stages(
        self, step: ImportanceWeights | None, derived: xr.Dataset, rng: np.random.Generator
    ) -> tuple[ImportanceWeights, xr.Dataset]:
        """Return an account of the stages, and new draws with a chain for each run.

        ``step`` is the single step that fell short, if one was tried. The new draws are of the
        free variables, and of the Deterministics whose old draws are in ``derived``.
        """
        start = GaussianApproximation.of_draws(self.points[np.isfinite(self.points).all(axis=1)])
        try:
            with progress("Reweighting in stages", self.progressbar) as report:
                staged = in_stages(self.target.with_gradients, start, rng, report)
        except NotImplementedError as reason:
            raise StagesError(f"the model has no gradient ({reason})") from None
        note = (
            f"Draws reweighted from {self.source} to the posterior in stages: {RUNS} independent "
            f"runs of at most {counted(staged.stages, 'stage')} took "
            f"{staged.gradients:,} gradients, and agree (R-hat {staged.r_hat:.3f}, effective "
            f"sample size {staged.ess:,.0f} of {staged.points[..., 0].size:,} new draws)."
        )
        if step is not None:
            note += (
                f" One importance step was not enough: Pareto k {step.pareto_k:.2f}, effective "
                f"sample size {step.ess:,.0f} of {len(self.points):,}."
            )
        account = ImportanceWeights(None, (note,), math.nan, staged.ess, gradients=staged.gradients)
        return account, self._labelled(staged.points, derived)

    def _labelled(self, points: Array, derived: xr.Dataset) -> xr.Dataset:
        """Turn (run, draw, size) points into a posterior with the labels of the old draws."""
        density, shape = self.target.density, points.shape[:2]
        old: dict[Any, xr.DataArray] = dict(density.posterior.data_vars)
        old |= variable_draws(density.model, derived, list(map(str, derived))).data_vars
        values = density.constrained(self.target.split(np.concatenate(points)), list(old))
        coords: dict[Any, Array] = dict(zip(SAMPLE_DIMS, map(np.arange, shape), strict=True))
        variables = {}
        for name, like in old.items():
            coords |= {dim: like[dim].values for dim in like.dims[2:] if dim in like.coords}
            variables[name] = like.dims, values[name].reshape(*shape, *like.shape[2:])
        return xr.Dataset(variables, coords)
