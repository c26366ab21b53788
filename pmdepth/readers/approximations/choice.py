"""Decide whether draws are used as they are, weighted, or moved by sequential Monte Carlo."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from pmdepth.model.checks import read_seed
from pmdepth.readers.approximations import markers
from pmdepth.readers.approximations.gaussian import is_variational, read_laplace, read_variational
from pmdepth.readers.approximations.losses import has_mutable_data, other_losses
from pmdepth.readers.approximations.modes import EQUAL, Mode
from pmdepth.readers.approximations.refit import KEPT_SHARE, ReweightingError
from pmdepth.readers.model_data import ModelData
from pmdepth.readers.traces import Trace, is_trace
from pmdepth.readers.weights import (
    ImportanceWeights,
    as_drawn,
    insisted,
    read_weights,
    require_not_resampled,
)

if TYPE_CHECKING:
    from pmdepth.readers.approximations.reweight import ApproximateDraws

#: One step is kept if it leaves this many effective draws, so that a vote is uncertain by 0.025,
#: and as large a share of the draws as a stage does. Below that share, Pareto k often misses a
#: side of the posterior that no draw has reached, and a vote can be off by 0.15.
FEWEST_FOR_ONE_STEP = 400


@dataclass(frozen=True, kw_only=True)
class WeightOptions:
    """The options that say how to reweight the draws. `pmdepth.median` describes each."""

    log_weights: Any = None
    approx: Any = None
    smooth: bool = True
    random_seed: Any = 0
    progressbar: bool = True


def require_approximation(data: Any, model: Any, options: WeightOptions) -> None:
    """Check the options against the draws and the model, before any slow work."""
    approx = options.approx
    read_seed(options.random_seed)
    if is_variational(data):
        raise TypeError(
            "The first argument is an approximation, not draws. Pass approx.sample(4000), and the "
            "approximation itself as approx=."
        )
    if approx is None or approx is False:
        return
    if approx is not True and not is_variational(approx):
        raise TypeError(
            f"approx must be the result of pm.fit, True or False; got {type(approx).__name__}. A "
            "trace from Laplace, DADVI or Pathfinder needs only model=."
        )
    if options.log_weights is not None:
        raise ValueError("approx= works out the log weights. Pass it or log_weights=, not both.")
    if not is_trace(data):
        raise TypeError(
            "approx= needs draws of all the model's variables, by name. Pass what approx.sample "
            f"returned; got {type(data).__name__}."
        )
    # Bambi's PyMC model has centred predictors, so its intercept is not the user's.
    if model is None and approx is not True and "__obs__" in approx.model.coords:
        raise ValueError("This approximation is of a Bambi model. Pass that model with model=.")


def read_importance(
    found: ModelData, trace: Trace, log_weights: Any, options: WeightOptions
) -> tuple[ImportanceWeights, xr.Dataset | None]:
    """Return the draws' weights, and any new draws of the PyMC model that SMC made.

    ``log_weights`` is that of the options, in the order of the draws.
    """
    approx, source = options.approx, markers.approximation(trace)
    if log_weights is None and approx is False:
        return as_drawn(source), None
    if approx is True and found.model is None:
        raise ValueError("approx=True needs the posterior's density. Pass the model with model=.")
    recognised = source is not None and found.model is not None
    if log_weights is not None or (approx is None and not recognised):
        return read_weights(log_weights, trace, found.draws.shape[:2], options.smooth), None

    from pmdepth.readers.approximations.reweight import ApproximateDraws, density_of
    from pmdepth.readers.pymc.density import NoDensityError

    gaussian = None
    if is_variational(approx):
        require_not_resampled(trace, "approx")
        gaussian, source = read_variational(approx)
    source = source or "an approximation"
    opt_out = "pass approx=False" if recognised else "leave approx= out"
    try:
        density = density_of(approx.model, trace) if found.model is None else found.model.density
        draws = ApproximateDraws.of(source, density, options.progressbar)
    except NoDensityError as reason:
        raise ValueError(
            f"Reweighting needs the model's density at each draw, but {reason}. Pass the whole "
            f"trace of this model, or {opt_out} to use the draws as they are."
        ) from None

    step = _one_step(draws, gaussian, trace, options.smooth)
    if step is not None and gaussian is not None:
        _require_fitted_data(approx, draws, step, len(gaussian.mean))
    insist = "Leave smooth= out, to move the draws by sequential Monte Carlo."
    if step is not None and not options.smooth and step.doubt is not None:
        return insisted(step, insist), None
    rng = read_seed(options.random_seed)
    try:
        modes = draws.modes(rng)
        if step is not None and not _covers(step, modes):
            step = replace(step, doubt=step.doubt or "the draws miss a part of the posterior")
        if step is not None and not options.smooth:
            return insisted(step, insist), None
        enough = max(FEWEST_FOR_ONE_STEP, KEPT_SHARE * len(draws.points))
        if step is not None and step.doubt is None and (step.ess or 0) >= enough:
            return step, None
        names = [x.name for x in density.model.deterministics if x.name in found.coefficients.dims]
        derived = density.posterior[[name for name in names if name in density.posterior]]
        return draws.by_smc(modes, step, derived, rng)
    except ReweightingError as reason:
        raise ValueError(
            f"Reweighting from {source} failed: {reason}. {draws.cure()}, or {opt_out} to get "
            "the median of the approximation itself."
        ) from None


def _covers(step: ImportanceWeights, modes: list[Mode]) -> bool:
    """Whether the posterior has one mode, and the weights account for all the mass found in it."""
    log_ratios = np.asarray(step.log_ratios)
    log_mass = logsumexp(log_ratios) - np.log(log_ratios.size)
    return len(modes) == 1 and log_mass > modes[0].log_mass - EQUAL


def _require_fitted_data(
    approx: Any, draws: ApproximateDraws, step: ImportanceWeights, size: int
) -> None:
    """Refuse a density whose data are not those that `pm.fit` saw. It fitted ``size`` values."""
    if not has_mutable_data(approx.model):
        return
    log_ratios = np.asarray(step.log_ratios)
    if losses := other_losses(approx, log_ratios, integrated=size > draws.points.shape[1]):
        raise ValueError(
            "The data are not those that the approximation was fitted to: its loss was "
            f"{losses[0]:,.1f} at the end of the fit, and is {losses[1]:,.1f} on these. If "
            "pm.set_data has changed them, put the training data back and take the draws again. "
            "To move the draws to the posterior of these data, pass approx=True."
        )


def _one_step(
    draws: ApproximateDraws, gaussian: Any, trace: Trace, smooth: bool
) -> ImportanceWeights | None:
    """Weight by the Gaussian of `pm.fit`, or by one that the trace holds; None if there is none."""
    if gaussian is not None:
        if (step := draws.one_step(gaussian, smooth)) is None:
            raise ValueError(
                f"The draws do not follow {draws.source}, so its density cannot weight them. Pass "
                "draws taken from it after its last fit, as with approx.sample(4000), none picked "
                "by value."
            )
        return step
    if markers.is_laplace(trace):
        # SMC needs only the draws, and so can do without a Gaussian that is unusable.
        with suppress(ValueError):
            return draws.one_step(read_laplace(trace["fit"], list(draws.target.examples)), smooth)
    return None
