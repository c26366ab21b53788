"""Find values of a model's free variables that give chosen coefficients."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import graph_inputs
from scipy.optimize import approx_fprime
from scipy.sparse.linalg import LinearOperator, lsqr

from pmdepth.core.arrays import Array
from pmdepth.core.predicates import MOST_DENSE
from pmdepth.messages import listed
from pmdepth.model.coefficients import SAMPLE_DIMS, Coefficients
from pmdepth.readers.pymc.density import Density
from pmdepth.readers.pymc.graphs import Node, evaluator, input_names, is_imputed
from pmdepth.readers.pymc.source import variable_draws

#: How closely, relative to their size, the coefficients must be met, and the step of the
#: finite differences. Both follow the precision that the model computes in.
REPRODUCED = {"float64": (1e-10, 1e-7), "float32": (1e-5, 1e-3)}


def one_draw(
    density: Density, graphs: Mapping[str, Node], names: Coefficients, vector: Array
) -> xr.Dataset:
    """Return a posterior of one draw of the free variables, whose coefficients are ``vector``.

    Free variables are needed because `pm.sample_posterior_predictive` ignores Deterministics.

    ``graphs`` has the graph of each coefficient. A free variable that is a coefficient
    takes its value. The others start from their medians. Then those with no bounds, such as the
    ``z`` of ``s*z``, move as little as will give the remaining coefficients.
    The bounded ones move only if that fails.
    """
    model, wanted = density.model, names.unpack(vector)
    free = [x.name for x in density.variables]
    drawn = [x.name for x in model.free_RVs if x.name in free or not is_imputed(x)]
    if missing := [name for name in drawn if name not in density.posterior]:
        raise ValueError(
            f"The trace has no draws of {listed(missing)}, which PyMC would silently draw from "
            "the prior. Sample again and keep every free variable."
        )
    draws = variable_draws(model, density.posterior, free)
    values = {
        name: wanted[name].values if name in wanted else _middle(draws[name], model[name].dtype)
        for name in free
    }
    derived = {name: x for name, x in graphs.items() if name not in values}
    if derived:
        goal = np.concatenate([wanted[name].values.ravel() for name in derived])
        flat = pt.concatenate([x.ravel() for x in derived.values()])
        parents = [x for x in input_names([flat]) if x in values and x not in wanted]
        real = [x for x in parents if "float" in model[x].dtype]
        unbounded = [x for x in real if model.rvs_to_transforms[model[x]] is None]
        # An indicator of 0 would force its coefficient to 0, so indicators are set to 1.
        values |= {x: draws[x].max(SAMPLE_DIMS).values for x in parents if x not in real}
        precision = "float32" if any(model[x].dtype == "float32" for x in real) else "float64"
        solve = partial(_solve, flat, goal, {**density.data, **values}, precision)
        moved = solve(unbounded) or solve(real)
        if not moved:
            raise ValueError(
                f"Found no values of {listed(input_names([flat]))} that give the median's "
                f"{listed(derived)}. Predict with fit.predict, or name the coefficients with "
                "pm.Deterministic and set them with pm.do."
            )
        values |= {name: moved[name] for name in parents}
    first = draws.isel(chain=[0], draw=[0]).assign_coords(chain=[0], draw=[0])
    return xr.Dataset(
        {x: first[x].copy(data=np.asarray(values[x], model[x].dtype)[None, None]) for x in free}
    )


def _middle(draws: xr.DataArray, dtype: str) -> Array:
    """Return a scalar's median, or the draw of an array that is nearest its marginal medians.

    An array's marginal medians might break a constraint, such as summing to one.
    """
    flat = draws.values.reshape(-1, *draws.shape[len(SAMPLE_DIMS) :])
    middle = np.quantile(flat, 0.5, axis=0, method="nearest" if "int" in dtype else "linear")
    if not middle.ndim:
        return middle
    return flat[np.abs(flat - middle).reshape(len(flat), -1).sum(axis=1).argmin()]


def _solve(
    graph: Node, goal: Array, start: dict[str, Any], precision: str, movable: list[str]
) -> dict[str, Any] | None:
    """Take Gauss-Newton steps of least length until the coefficients are met, or give up."""
    (tolerance, step), evaluate = REPRODUCED[precision], evaluator([graph])
    sizes = np.cumsum([np.size(start[name]) for name in movable])[:-1]
    flat = np.concatenate([np.empty(0), *(np.ravel(start[name]) for name in movable)])

    def placed(flat: Array) -> dict[str, Any]:
        parts = zip(movable, np.split(flat, sizes), strict=False)
        return start | {name: part.reshape(np.shape(start[name])) for name, part in parts}

    def missed(flat: Array) -> Array:
        return evaluate(placed(flat))[0] - goal

    for _ in range(30):
        miss = missed(flat)
        if (np.abs(miss) <= tolerance * (np.abs(goal) + 1e-3 * np.abs(goal).max())).all():
            return placed(flat)
        if not len(flat) or not np.isfinite(miss).all():
            break
        if len(flat) > MOST_DENSE:
            flat = flat - _least_step(graph, placed(flat), movable, miss)
            continue
        widths = step * (np.abs(flat) + 1e-3 * np.abs(flat).max()) + 1e-30
        slopes = approx_fprime(flat, missed, widths)
        flat = flat - np.linalg.lstsq(slopes.reshape(len(goal), -1), miss, rcond=None)[0]
    return None


def _least_step(graph: Node, values: dict[str, Any], movable: list[str], change: Array) -> Array:
    """Solve for the shortest step that changes a graph's value, without forming its Jacobian."""
    inputs = {x.name: x for x in graph_inputs([graph])}
    along, step = pt.dvector("(along)"), pt.dvector("(step)")
    slopes = pt.grad((graph * along).sum(), [inputs[name] for name in movable])
    back = pt.concatenate([x.ravel() for x in slopes])
    pull, push = evaluator([back]), evaluator([pt.grad((back * step).sum(), along)])
    size = sum(np.size(values[name]) for name in movable)

    def forward(x: Array) -> Array:
        return push({**values, "(along)": change, "(step)": x})[0]

    # LSQR needs fewer iterations when each equation is divided by its typical size.
    scale = np.std([forward(x) for x in np.random.default_rng(0).normal(size=(16, size))], axis=0)
    scale[scale == 0] = 1
    jacobian = LinearOperator(
        (len(change), size),
        lambda x: forward(x) / scale,
        lambda x: pull({**values, "(along)": x / scale})[0],
        dtype=float,
    )
    return lsqr(jacobian, change / scale, atol=1e-12, btol=1e-12, iter_lim=500)[0]
