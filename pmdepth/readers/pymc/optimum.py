"""Find the MAP: the mode of a model's posterior, given the scales of its priors.

The joint mode of a hierarchy is no estimate: it collapses in the centred form, and is another point
in the non-centred one. With the scales and correlations held, both forms have one mode.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph import ancestors, graph_inputs
from scipy import sparse
from scipy.optimize import minimize

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.coefficients import Coefficients
from pmdepth.readers.model import Optimum
from pmdepth.readers.points import as_vector
from pmdepth.readers.pymc.density import Density, NoDensityError, gradients
from pmdepth.readers.pymc.graphs import Node, evaluator, input_names, rewritten
from pmdepth.readers.pymc.operations import operation
from pmdepth.readers.pymc.scales import posterior_median, prior_scales

#: The search has converged if the log density changes by less than this per posterior standard
#: deviation.
CONVERGED_SLOPE = 1e-2

#: A gradient cannot find a corner, such as a Laplace density has. So corners are rounded, over
#: each of these numbers of posterior standard deviations in turn.
ROUNDINGS = (1e-1, 1e-2, 1e-3, 1e-4)

#: The draws from which the spread at a corner is taken.
_FEW_DRAWS = 8


def find_optimum(
    density: Density,
    weights: Array | None,
    names: Coefficients,
    coefficients: Callable[[Mapping[str, Any]], Mapping[str, Any]],
) -> Optimum:
    """Return the MAP as a vector of ``names``, or the reason why the model gives none."""
    try:
        # With no compiler, constants are folded by NumPy and not each built as C.
        with pytensor.config.change_flags(cxx=""):
            point, held = maximise(density, weights)
    except (NoDensityError, NotImplementedError) as reason:
        return Optimum(None, f"The model gives no MAP: {reason}.")
    medians = "their posterior medians" if len(held) > 1 else "its posterior median"
    note = f"map is the mode with {listed(held)} held at {medians}." if held else None
    return Optimum(as_vector(names, coefficients(point), "The MAP"), note, point)


def maximise(density: Density, weights: Array | None) -> tuple[dict[str, Array], list[str]]:
    """Return the free variables and Deterministics at the MAP, and the names of those held.

    As in `pm.find_MAP` the Jacobian is left out.
    """
    if density.lost:
        raise NoDensityError(f"{listed(sorted(density.lost))} has changed since sampling")
    if not density.rows_fit_response:
        raise NoDensityError("its data have changed shape since sampling")
    if discrete := [x.name for x in density.variables if "float" not in x.dtype]:
        raise NoDensityError(f"{listed(discrete)} is discrete, so the density has no gradient")
    model, draws, scales = density.model, density.draws(), prior_scales(density)
    middle = {name: np.median(values, axis=0) for name, values in draws.items()}
    middle |= {x.name: posterior_median(x, draws[x.name], weights) for x in scales}
    at_middle = density.unconstrained({name: value[None] for name, value in middle.items()})
    held = {model.rvs_to_values[x].name: at_middle[model.rvs_to_values[x].name][0] for x in scales}
    point = _ascend(
        density.log_density(jacobian=False), density.unconstrained(draws), {**density.data, **held}
    )
    wanted = density.variables + model.deterministics
    graphs = zip(wanted, density.graphs.copy(model.replace_rvs_by_values(wanted)), strict=True)
    known = {x.name: graph for x, graph in graphs if set(input_names([graph])) <= set(point)}
    values = evaluator(list(known.values()))(point)
    return dict(zip(known, values, strict=True)), [x.name for x in scales]


def _ascend(log_density: Node, draws: dict[str, Array], fixed: dict[str, Any]) -> dict[str, Any]:
    """Maximise over the inputs that have draws and are not fixed, and return all the inputs.

    The search starts at the draws' medians and moves in units of their spread, so it needs few
    steps and no tuning.
    """
    middle = {name: np.median(values, axis=0) for name, values in draws.items()} | fixed
    log_density, roundings = _with_round_corners(log_density, draws, fixed)
    free = [x for x in graph_inputs([log_density]) if x.name in draws and x.name not in fixed]
    if not free:
        return middle
    differentiable = rewritten([log_density], _with_differences)[0]
    evaluate = evaluator([log_density, *gradients(differentiable, free)])
    names = [x.name for x in free]
    flat = np.hstack([draws[name].reshape(len(draws[name]), -1) for name in names])
    flat = flat[np.isfinite(flat).all(axis=1)]
    if not len(flat):
        raise NoDensityError("no draw lies inside the support of the model's priors")
    ends = np.cumsum([draws[name][0].size for name in names])[:-1]
    start, metric = np.median(flat, axis=0), _covariance_root(flat)

    def place(step: Array) -> dict[str, Array]:
        parts = zip(names, np.split(start + metric @ step, ends), strict=True)
        return middle | {name: part.reshape(middle[name].shape) for name, part in parts}

    def descent(step: Array, rounding: float) -> tuple[float, Array]:
        value, *slope = evaluate({**place(step), "(rounding)": rounding})
        with np.errstate(all="ignore"):
            gradient = metric.T @ np.concatenate([np.ravel(x) for x in slope])
        if not np.isfinite(value) or not np.isfinite(gradient).all():
            return 1e100, np.zeros_like(step)
        return -float(value), -gradient

    step, options = np.zeros(len(start)), {"maxiter": 2_000, "ftol": 1e-15, "gtol": 1e-6}
    for rounding in roundings:
        best = minimize(descent, step, (rounding,), "L-BFGS-B", jac=True, options=options)
        step = best.x
    if best.fun >= 1e100:
        raise NoDensityError("the log density is not finite at the centre of the draws")
    if (slope := np.abs(best.jac).max()) > CONVERGED_SLOPE:
        raise NoDensityError(
            f"the search did not converge, as the log density still rises by {slope:.2g} per "
            "posterior standard deviation"
        )
    return place(step)


def _with_round_corners(
    log_density: Node, draws: dict[str, Array], fixed: dict[str, Any]
) -> tuple[Node, tuple[float, ...]]:
    """Smooth each absolute value and sign, by the input ``(rounding)``, and list its values."""
    corners = [x for x in ancestors([log_density]) if operation(x) in ("Abs", "Sign")]
    corners = [x for x in corners if set(input_names([x])) - set(fixed)]
    if not corners:
        return log_density, (0.0,)
    evaluate, size = (
        evaluator([x.owner.inputs[0] for x in corners]),
        len(next(iter(draws.values()))),
    )
    some = np.linspace(0, size - 1, _FEW_DRAWS).astype(int)
    seen = [evaluate({name: x[at] for name, x in draws.items()} | fixed) for at in some]
    spreads = dict(zip(corners, (np.std(x, axis=0) for x in zip(*seen, strict=True)), strict=True))
    rounding = pt.dscalar("(rounding)")

    def smooth(node: Node, x: Node, *_: Node) -> Node | None:
        if node not in spreads:
            return None
        length = pt.sqrt(x * x + pt.square(rounding * spreads[node] + 1e-100))
        return (length if operation(node) == "Abs" else x / length).astype(node.dtype)

    return rewritten([log_density], smooth)[0], ROUNDINGS


def _with_differences(node: Node, *inputs: Node) -> Node | None:
    """Give an incomplete gamma or beta function the slope of a central difference in its shapes.

    The exact slope is a series, which the interpreter would sum for one row at a time.
    """
    if operation(node) not in ("GammaInc", "GammaIncC", "BetaInc"):
        return None
    function, (*shapes, x) = node.owner.op, inputs
    held = [disconnected_grad(shape).astype("float64") for shape in shapes]
    result = function(*held, x)
    for at, shape in enumerate(shapes):
        moved = ([*held[:at], held[at] * (1 + h), *held[at + 1 :]] for h in (1e-5, -1e-5))
        up, down = (function(*each, x) for each in moved)
        result += (shape - held[at]) * disconnected_grad((up - down) / (2e-5 * held[at]))
    return result.astype(node.dtype)


def _covariance_root(flat: Array) -> Any:
    """Return a square root of the draws' covariance, or of its diagonal if they are few for it."""
    sd = flat.std(axis=0)
    sd[sd == 0] = 1
    if len(flat) <= 4 * len(sd):
        return sparse.diags_array(sd)
    white = (flat - flat.mean(axis=0)) / sd
    return sd[:, None] * np.linalg.cholesky(white.T @ white / len(flat) + 1e-6 * np.eye(len(sd)))
