"""Find the MAP: the point that maximises a model's posterior density."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import graph_inputs, rewrite_graph
from pytensor.graph.rewriting.basic import EquilibriumGraphRewriter
from pytensor.tensor.rewriting.math import local_div_switch_sink, local_mul_switch_sink
from scipy.optimize import minimize

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.coefficients import Coefficients
from pmdepth.readers.model import Optimum
from pmdepth.readers.points import as_vector
from pmdepth.readers.pymc.density import Density, NoDensityError
from pmdepth.readers.pymc.graphs import (
    INTERPRETED,
    Node,
    evaluator,
)

#: Past this many rows, compiling the density takes less time than interpreting it.
MOST_INTERPRETED_ROWS = 10_000

#: The search has converged if the log density changes by less than this per posterior standard
#: deviation.
CONVERGED_SLOPE = 1e-2


def find_optimum(
    density: Density,
    names: Coefficients,
    coefficients: Callable[[Mapping[str, Any]], Mapping[str, Any]],
) -> Optimum:
    """Return the MAP as a vector of ``names``, or the reason why the model gives none."""
    try:
        point, flag = maximise(density)
    except (NoDensityError, NotImplementedError) as reason:
        return Optimum(None, f"The model gives no MAP: {reason}.")
    return Optimum(as_vector(names, coefficients(point), "The MAP"), flag)


def maximise(density: Density) -> tuple[dict[str, Array], str | None]:
    """Return the free variables at the MAP, and what is wrong with it, if anything.

    As in `pm.find_MAP` the Jacobian is left out. The search starts at the draws' medians and
    moves in units of their spread, so it needs few steps and no tuning.
    """
    if density.lost:
        raise NoDensityError(f"{listed(sorted(density.lost))} has changed since sampling")
    if not density.rows_fit_response:
        raise NoDensityError("its data have changed shape since sampling")
    if discrete := [x.name for x in density.variables if "float" not in x.dtype]:
        raise NoDensityError(f"{listed(discrete)} is discrete, so the density has no gradient")
    # With no compiler, constants are folded by NumPy and not each built as C.
    with pytensor.config.change_flags(cxx=""):
        draws = density.unconstrained()
        log_density = density.log_density(jacobian=False)
        free = [x for x in graph_inputs([log_density]) if x.name in draws]
        slopes = _guard_zero_branches(pt.grad(log_density, free, disconnected_inputs="ignore"))
    evaluate = evaluator(
        [log_density, *slopes], INTERPRETED if density.n_rows <= MOST_INTERPRETED_ROWS else None
    )
    names = [x.name for x in free]
    flat = np.hstack([draws[name].reshape(len(draws[name]), -1) for name in names])
    flat = flat[np.isfinite(flat).all(axis=1)]
    if not len(flat):
        raise NoDensityError("no draw lies inside the support of the model's priors")
    ends = np.cumsum([draws[name][0].size for name in names])[:-1]
    middle = {name: np.median(values, axis=0) for name, values in draws.items()}
    start, metric = np.median(flat, axis=0), _covariance_root(flat)

    def place(step: Array) -> dict[str, Array]:
        parts = zip(names, np.split(start + metric @ step, ends), strict=True)
        return middle | {name: part.reshape(middle[name].shape) for name, part in parts}

    def descent(step: Array) -> tuple[float, Array]:
        value, *slope = evaluate({**density.data, **place(step)})
        gradient = metric.T @ np.concatenate([np.ravel(x) for x in slope])
        if not np.isfinite(value) or not np.isfinite(gradient).all():
            return 1e100, np.zeros_like(step)
        return -float(value), -gradient

    options = {"maxiter": 500, "ftol": 1e-14, "gtol": 1e-7}
    best = minimize(descent, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
    if best.fun >= 1e100:
        raise NoDensityError("the log density is not finite at the centre of the draws")
    point = place(best.x)
    backward = density.graphs.copy(density.model.replace_rvs_by_values(density.variables))
    values = evaluator(backward)({**density.data, **point})
    found = {x.name: value for x, value in zip(density.variables, values, strict=True)}
    return found, _map_warning(density, draws, point, float(np.abs(best.jac).max()))


def _map_warning(
    density: Density, draws: dict[str, Array], point: dict[str, Array], slope: float
) -> str | None:
    """Return a warning if the MAP lies outside the draws or the search did not converge."""
    outside = [
        x.name
        for x, name in zip(density.variables, draws, strict=True)
        if np.any((point[name] < draws[name].min(axis=0)) | (point[name] > draws[name].max(axis=0)))
    ]
    if outside:
        return (
            f"The MAP collapsed: its {listed(outside)} lies outside the range of the draws, "
            "as is common in hierarchical models. Do not use it."
        )
    if slope > CONVERGED_SLOPE:
        return (
            f"The MAP did not converge: the log density still rises by {slope:.2g} per "
            "posterior standard deviation. Pass a better one with map_point=."
        )
    return None


def _guard_zero_branches(slopes: list[Node]) -> list[Node]:
    """Keep the unused branch of a switch out of the gradient, as compiling would.

    Otherwise a probability that rounds to 1 gives 0/0.
    """
    sinks = EquilibriumGraphRewriter(
        [local_div_switch_sink, local_mul_switch_sink], max_use_ratio=100
    )
    return rewrite_graph(slopes, include=(), custom_rewrite=sinks)


def _covariance_root(flat: Array) -> Array:
    """Return a square root of the draws' covariance, shrunk a little towards its diagonal."""
    sd = flat.std(axis=0)
    sd[sd == 0] = 1
    white = (flat - flat.mean(axis=0)) / sd
    shrink = 1e-6 if len(flat) > 4 * len(sd) else 0.5
    return sd[:, None] * np.linalg.cholesky(white.T @ white / len(flat) + shrink * np.eye(len(sd)))
