"""Decide where the draws' importance weights come from."""

from __future__ import annotations

from typing import Any

from pmdepth.readers.approximations.fitted import is_variational
from pmdepth.readers.approximations.markers import is_laplace
from pmdepth.readers.model_data import ModelData
from pmdepth.readers.traces import Trace, is_trace
from pmdepth.readers.weights import ImportanceWeights, read_weights


def require_approximation(approx: Any, data: Any, model: Any, log_weights: Any) -> None:
    """Check ``approx`` against the other arguments, before any slow work."""
    if is_variational(data):
        raise TypeError(
            "The first argument is an approximation, not draws. Pass approx.sample(4000), and the "
            "approximation itself as approx=."
        )
    if approx is None:
        return
    if not is_variational(approx):
        raise TypeError(
            f"approx must be the result of pm.fit; got {type(approx).__name__}. A Laplace trace "
            "needs only model=, and other approximations go in through log_weights=."
        )
    if log_weights is not None:
        raise ValueError("approx= works out the log weights. Pass it or log_weights=, not both.")
    if not is_trace(data):
        raise TypeError(
            "approx= needs draws of all the model's variables, by name. Pass what approx.sample "
            f"returned; got {type(data).__name__}."
        )
    # Bambi's PyMC model has centred predictors, so its intercept is not the user's.
    if model is None and "__obs__" in approx.model.coords:
        raise ValueError("This approximation is of a Bambi model. Pass that model with model=.")


def read_importance(
    model_data: ModelData,
    trace: Trace,
    log_weights: Any,
    approx: Any,
    smooth: bool,
    progressbar: bool,
) -> ImportanceWeights:
    """Weight by what the user passed, or else by a Laplace approximation that the trace holds."""
    laplace = log_weights is None and model_data.model is not None and is_laplace(trace)
    if approx is None and not laplace:
        return read_weights(log_weights, trace, model_data.draws.shape[:2], smooth)
    from pmdepth.readers.approximations import reweight

    if approx is None:
        return reweight.reweight_laplace(trace, model_data.model, smooth, progressbar)
    return reweight.reweight_variational(approx, trace, model_data.model, smooth, progressbar)
