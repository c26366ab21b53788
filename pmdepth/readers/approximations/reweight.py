"""Take approximate draws to the posterior: in one importance step, or else by SMC."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from pymc.pytensorf import find_rng_nodes
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph import ancestors, clone_replace
from pytensor.tensor.random.basic import MvNormalRV, NormalRV

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import own_threads
from pmdepth.messages import counted, listed
from pmdepth.model.coefficients import SAMPLE_DIMS
from pmdepth.progress import progress
from pmdepth.readers.approximations.evaluation import PointDensity, joined
from pmdepth.readers.approximations.gaussian import GaussianApproximation, are_standard_normal
from pmdepth.readers.approximations.modes import Mode, find_modes
from pmdepth.readers.approximations.refit import ReweightingError
from pmdepth.readers.approximations.stages import RUNS, Budget
from pmdepth.readers.approximations.strata import sample_modes
from pmdepth.readers.pymc.density import Density, NoDensityError
from pmdepth.readers.pymc.graphs import SHAPE_ERRORS, evaluator, whole_model
from pmdepth.readers.pymc.source import lost_data, training_data, variable_draws
from pmdepth.readers.traces import Trace
from pmdepth.readers.weights import ImportanceWeights, weigh

#: The search for modes has as many starts as this many cells of work allow, within these limits.
WORK_OF_STARTS, FEWEST_STARTS, MOST_STARTS = 1_000_000, 24, 256

#: Smaller steps have been tried on any divergences. So a smaller share of them than a sampler is
#: allowed shows a funnel, and is a reason to doubt the draws.
STRAY_DIVERGENCES = 0.0025
NARROW_PART = "the moves may have missed a narrow part of the posterior"
OTHER_FORM = (
    "A hierarchy may need its other form: non-centred if each group has few data, and centred "
    "(in Bambi, noncentered=False) if each has many."
)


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


def _prior_draws(target: PointDensity, count: int, rng: np.random.Generator) -> Array:
    """Return (count, size) unconstrained draws of the prior; none if it cannot be drawn from."""
    density, nothing = target.density, joined(target.examples)[:0]
    # Drawing advances a variable's generator, so the model's own are replaced.
    generators = {x: pytensor.shared(x.get_value()) for x in find_rng_nodes(density.variables)}
    try:
        with pytensor.config.change_flags(cxx=""), np.errstate(all="ignore"):
            variables = clone_replace(density.variables, generators)
            values = pm.draw(variables, count, random_seed=rng, mode="FAST_COMPILE")
        names = (x.name for x in density.variables)
        points = joined(density.unconstrained(dict(zip(names, values, strict=True))))
        return np.vstack([nothing, points[np.isfinite(points).all(axis=1)]])
    except (NotImplementedError, *SHAPE_ERRORS):
        return nothing


@dataclass(frozen=True, eq=False)
class ApproximateDraws:
    """An approximation's draws on the unconstrained scale, and the posterior to reweight to."""

    #: The approximation's name, as in "mean-field ADVI".
    source: str
    target: PointDensity
    #: Of shape (draws, size). A draw that rounding has put on the edge of its support is infinite.
    points: Array
    progressbar: bool
    budget: Budget = field(default_factory=Budget)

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
        points = joined(draws)
        if not len(inside := np.flatnonzero(np.isfinite(points).all(axis=1))):
            raise NoDensityError("no draw lies inside the support of the model's priors")
        examples = {name: values[inside[:3]] for name, values in draws.items()}
        try:
            target = PointDensity(density, examples)
            target.values(points[inside[:1]])
        except SHAPE_ERRORS as error:
            raise ValueError(
                "The model's data do not fit one another or the draws, so it has no density. If "
                "pm.set_data has changed them, put the training data back and take the draws again."
            ) from error
        return cls(source, target, points, progressbar)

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
    def modes(self, rng: np.random.Generator) -> list[Mode]:
        """Return the posterior's modes; raise `ReweightingError` if the draws miss the heaviest."""
        target, draws = self.target, self.points[np.isfinite(self.points).all(axis=1)]
        count = min(max(WORK_OF_STARTS // sum(target.array_sizes), FEWEST_STARTS), MOST_STARTS)
        with progress("Looking for other modes", self.progressbar):
            posterior = target.with_gradients if target.has_gradients else target.with_differences
            of_prior = _prior_draws(target, count // 4, rng)
            return find_modes(self.budget.charging(posterior), draws, of_prior, count, rng)

    @own_threads()
    def by_smc(
        self,
        modes: list[Mode],
        step: ImportanceWeights | None,
        derived: xr.Dataset,
        rng: np.random.Generator,
    ) -> tuple[ImportanceWeights, xr.Dataset]:
        """Return an account of sequential Monte Carlo, and new draws with a chain for each run.

        ``step`` is the single step that fell short, if one was tried. The new draws are of the
        free variables, and of the Deterministics whose old draws are in ``derived``.
        """
        if not self.target.has_gradients:
            raise ReweightingError("the model has no gradient")
        with progress("Sequential Monte Carlo", self.progressbar) as report:
            posterior = self.target.with_gradients
            staged, shares = sample_modes(posterior, modes, self.budget, rng, report)
        count, divergences = staged.diverged.size, int(staged.diverged.sum())
        note = (
            f"Draws moved from {self.source} to the posterior by sequential Monte Carlo (SMC): "
            f"{RUNS} independent runs of at most {counted(staged.stages, 'tempering step')} took "
            f"{self.budget.spent:,} gradients, and agree (R-hat {staged.r_hat:.3f}, effective "
            f"sample size {staged.ess:,.0f} of {count:,} new draws)."
        )
        if len(shares) > 1:
            masses = ", ".join(f"{x:.1%}" for x in shares)
            note += f" The search found {len(shares)} modes, whose shares are {masses}."
        elif step is not None:
            note += (
                f" One importance step was not enough: Pareto k {step.pareto_k:.2f}, effective "
                f"sample size {step.ess:,.0f} of {len(self.points):,}."
            )
        if divergences:
            note += (
                f" The moves to {divergences:,} of the draws diverged, so a narrow part of the "
                f"posterior may be missing. {OTHER_FORM}"
            )
        account = ImportanceWeights(
            notes=(note,),
            pareto_k=math.nan,
            ess=staged.ess,
            doubt=NARROW_PART if divergences > STRAY_DIVERGENCES * count else None,
            gradients=self.budget.spent,
            divergences=divergences,
        )
        return account, self._labelled(staged.states.points, derived)

    def cure(self) -> str:
        """Say what to do after a `ReweightingError`. NUTS is no cure where the moves diverge."""
        if (share := self.budget.diverged) > STRAY_DIVERGENCES:
            return f"The moves to {share:.1%} of the draws diverged. {OTHER_FORM} Fit such a model"
        return "Sample with NUTS"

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
