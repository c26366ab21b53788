"""Find the MAP: the mode of a model's posterior, given the scales of its priors.

The joint mode of a hierarchy is no estimate: it collapses in the centred form, and is another point
in the non-centred one. With the scales and correlations held at their medians, both forms have the
same mode. In the centred form, a scale is a parameter of another variable's prior, and not its
location. In the non-centred form it multiplies that other variable.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph import Constant, ancestors, graph_inputs
from scipy import sparse
from scipy.optimize import minimize

from pmdepth.core.arrays import Array, resampled, weighted_median
from pmdepth.core.modes import mode_of
from pmdepth.messages import listed
from pmdepth.model.coefficients import Coefficients
from pmdepth.readers.model_data import Optimum
from pmdepth.readers.points import as_vector, outside
from pmdepth.readers.pymc.density import Density, NoDensityError, gradients
from pmdepth.readers.pymc.graphs import (
    LINEAR_IN_FIRST,
    PRODUCTS,
    SUMS,
    Node,
    computed_nodes,
    constant_value,
    dependents,
    evaluator,
    input_names,
    operation,
    rewritten,
    valued_inputs,
)

#: In a product, the factor of highest rank is the effect, and the others are its scales. In the
#: horseshoe's ``tau * local * z``, tau is OTHER, local is POSITIVE_ARRAY and z is REAL. A whole
#: linear predictor is PREDICTOR, so that a likelihood's scale that divides it is not held fixed.
OTHER, POSITIVE_ARRAY, REAL, PREDICTOR = range(4)


#: Operations that divide their second input by their first.
LINEAR_SYSTEMS = ("Solve", "SolveTriangular", "CholeskySolve")


class Scales(NamedTuple):
    """The names of the free variables that set the spread of others."""

    held: list[str]
    #: Those of them whose size alone is the scale, as in ``abs(s)``.
    unsigned: set[str]
    #: Others that multiply or divide some function of an array, and so may be scales.
    possible: set[str]


def prior_scales(density: Density, draws: Mapping[str, Array], n_rows: int | None = None) -> Scales:
    """Find the scales of a model's priors. The draws tell which bounded variables change sign.

    ``n_rows`` is given if the predictor is not linear. It may then multiply an effect by a function
    of the rows, as in ``tanh(X @ w) @ v``, and such a factor is no scale.
    """
    model, copy = density.model, density.graphs.copy
    values = {model.rvs_to_values[x].name: x for x in density.variables}
    ranks, found = {x.name: _rank(density, x, draws.get(x.name)) for x in density.variables}, set()
    priors = model.logp(density.variables, jacobian=False, sum=False)
    for name, prior in zip(values, copy(priors), strict=True):
        found |= {values[x].name for x in _spread_of(name, prior, set(values))}
    distributions = density.variables + model.observed_RVs
    parameters = [x for each in distributions for x in each.owner.inputs if hasattr(x, "dtype")]
    outputs = copy(parameters + model.potentials)
    inputs = {x: getattr(x, "data", density.data.get(x.name)) for x in graph_inputs(outputs)}
    rows = (x for x, value in inputs.items() if n_rows in getattr(value, "shape", ()))
    multipliers, real = _multipliers(outputs, ranks, dependents(outputs, rows))
    found |= multipliers
    sources, possible = _sources(outputs[: len(parameters)], set(ranks)), set[str]()
    effects = {name for name in ranks if ranks[name] > OTHER and model[name].ndim} - found
    for node in sources:
        if operation(node) in PRODUCTS | {"TrueDiv", *LINEAR_SYSTEMS}:
            for effect in (x for x in valued_inputs(node) if sources[x] & effects):
                possible.update(*(sources[x] - sources[effect] for x in valued_inputs(node)))
    unsigned = real | {x.name for x in map(_squared, ancestors(outputs)) if x is not None}
    return Scales([name for name in ranks if name in found], unsigned & found, possible - found)


def _rank(density: Density, variable: Node, draws: Array | None) -> int:
    """Classify a free variable as `REAL`, `POSITIVE_ARRAY` or `OTHER`, mainly by its transform."""
    transform = getattr(density.model.rvs_to_transforms[variable], "name", None)
    both_signs = draws is not None and draws.min(initial=0) < 0 < draws.max(initial=0)
    signed_array = both_signs and variable.ndim and "LKJ" not in operation(variable)
    if transform in (None, "zerosum") or signed_array:
        return REAL
    return POSITIVE_ARRAY if transform in ("log", "interval") and variable.ndim else OTHER


def _sources(outputs: Sequence[Node], names: set[str]) -> dict[Node, frozenset[str]]:
    """Return, for each node of a graph, those of the named inputs that its values depend on."""
    sources = {x: frozenset({x.name} & names) for x in ancestors(outputs) if x.owner is None}
    for node in computed_nodes(outputs):
        sources[node] = frozenset().union(*(sources[x] for x in valued_inputs(node)))
    return sources


def _spread_of(value: str, log_prior: Node, names: set[str]) -> set[str]:
    """Return the variables in a log prior, except a location, which it subtracts from the value."""
    sources = _sources([log_prior], names)
    found, wanted = set[str](), {log_prior}
    for node in reversed(sources):
        if node not in wanted:
            continue
        parts = [sources[x] for x in valued_inputs(node)]
        if node.owner is None:
            found |= sources[node]
        elif not (operation(node) == "Sub" and parts[0] == {value} and value not in parts[1]):
            wanted.update(valued_inputs(node))
    return found - {value}


def _multipliers(
    outputs: Sequence[Node], ranks: dict[str, int], by_row: set[Node]
) -> tuple[set[str], set[str]]:
    """Name the scales: the variables that multiply or divide a linear function of an effect.

    Return all the scales, and those of them that multiply a real effect directly. Such a variable
    may have either sign, and only its absolute value is the scale.

    Take ``a + (s * z)[group]``, where ``z`` is a normal vector and ``s`` is half-normal. The result
    is ``({"s"}, {"s"})``. With ``exp(t)`` in place of ``s`` it is ``({"t"}, set())``.
    """
    sources = _sources(outputs, set(ranks))
    rank: dict[Node, int] = {}
    found, real = set[str](), set[str]()
    arrays = {x.name for x in sources if x.owner is None and sources[x] and x.ndim}
    for node in filter(sources.get, sources):
        name, inputs = operation(node), valued_inputs(node)
        name, inputs = ("TrueDiv", inputs[::-1]) if name in LINEAR_SYSTEMS else (name, inputs)
        random = [x for x in inputs if sources[x]]
        rank[node] = OTHER if name else ranks[node.name]
        if name in PRODUCTS or (name == "TrueDiv" and rank.get(inputs[0], OTHER) >= REAL):
            # Of two real factors, a single number scales an array.
            order = {x: (rank[x], rank[x] == REAL and bool(sources[x] & arrays)) for x in random}
            if name != "TrueDiv":
                random.sort(key=order.__getitem__, reverse=True)
            effect, *factors = random
            if name == "TrueDiv" or all(order[x] < order[effect] for x in factors):
                rank[node] = rank[effect]
            # One slope times a vector of shares, as in a monotonic effect, is no hierarchy.
            if all(effect.type.broadcastable):
                factors = [x for x in factors if all(x.type.broadcastable)]
            if not by_row.isdisjoint(factors):
                rank[node] = OTHER
                continue
            scales = set().union(*(sources[x] for x in factors))
            # Nor is a positive baseline times the exponential of a regression.
            positive = rank[node] == POSITIVE_ARRAY and all(ranks[x] < REAL for x in scales)
            found |= scales if rank[node] == REAL or positive else set()
            real |= {x.name for x in map(_origin, factors) if x is not None and rank[node] == REAL}
        elif name in LINEAR_IN_FIRST and (name != "TrueDiv" or random == inputs[:1]):
            rank[node] = rank.get(inputs[0], OTHER)
        elif name in SUMS:
            offset = any(not sources[x] and constant_value(x) is None for x in inputs)
            several = len({sources[x] for x in random}) > 1 and not sources[node] & found
            lowest, highest = min(rank[x] for x in random), max(rank[x] for x in random)
            if name in ("Add", "Sub") and (offset or (several and not _is_effects(node))):
                lowest, highest = lowest if lowest >= REAL else OTHER, PREDICTOR
            rank[node] = highest if lowest >= REAL else lowest
    return found, real


def _is_effects(node: Node) -> bool:
    """Whether a node is made of array variables and single numbers alone, and so has no rows."""
    if operation(node) in ("Add", "Sub", "Mul", "TrueDiv", "Neg"):
        return all(_is_effects(x) for x in valued_inputs(node) if constant_value(x) is None)
    return not operation(node) and not isinstance(node, Constant) and node.ndim > 0


def _squared(node: Node) -> Node | None:
    """Return the input of which a node takes the absolute value or the square, if there is one."""
    name, inputs = operation(node), valued_inputs(node)
    power = name == "Pow" and constant_value(inputs[1]) in (2, -2)
    if not (power or name in ("Abs", "Sqr") or (name == "Mul" and len(set(inputs)) == 1)):
        return None
    return _origin(inputs[0])


def _origin(node: Node) -> Node | None:
    """Return the input that a node only indexes or multiplies by a number, if there is one."""
    name, inputs = operation(node), valued_inputs(node)
    varying = [x for x in inputs if constant_value(x) is None]
    if name in ("Mul", "TrueDiv"):
        return _origin(varying[0]) if len(varying) == 1 else None
    if name in LINEAR_IN_FIRST:
        return _origin(inputs[0])
    return None if name else node


#: The search has converged if the log density changes by less than this per posterior standard
#: deviation.
CONVERGED_SLOPE = 1e-2


#: A gradient cannot find a corner, such as a Laplace density has. So corners are rounded, over
#: each of these numbers of posterior standard deviations in turn.
ROUNDINGS = (1e-1, 1e-2, 1e-3, 1e-4)


#: The draws from which the spread at a corner is taken.
_FEW_DRAWS = 8

#: Where there may be several modes, the search starts from the likeliest of so many draws.
_STARTING_DRAWS = 32


def find_optimum(
    density: Density,
    weights: Array | None,
    names: Coefficients,
    coefficients: Callable[[Mapping[str, Any]], Mapping[str, Any]],
    n_rows: int | None = None,
) -> Optimum:
    """Return the MAP as a vector of ``names``, or the reason why the model gives none.

    ``n_rows`` is given if the predictor is not linear. The search then starts from a draw, since
    the medians may lie between modes.
    """
    try:
        # With no compiler, constants are folded by NumPy and not each built as C. Nor need
        # each node of these graphs record the lines that made it.
        with pytensor.config.change_flags(cxx="", traceback__limit=0):
            point, held = maximise(density, weights, n_rows)
    except (NoDensityError, NotImplementedError) as reason:
        return Optimum(None, f"The model gives no MAP: {reason}.")
    medians = "their posterior medians" if len(held) > 1 else "its posterior median"
    note = f"map is the mode with {listed(held)} held at {medians}." if held else None
    return Optimum(as_vector(names, coefficients(point), "The MAP"), note, point)


def maximise(
    density: Density, weights: Array | None, n_rows: int | None = None
) -> tuple[dict[str, Array], list[str]]:
    """Return the free variables and Deterministics at the MAP, and the names of those held.

    As in `pm.find_MAP` the Jacobian is left out.
    """
    if density.lost:
        raise NoDensityError(f"{listed(sorted(density.lost))} has changed since sampling")
    if not density.rows_fit_response:
        raise NoDensityError("its data have changed shape since sampling")
    if discrete := [x.name for x in density.variables if "float" not in x.dtype]:
        raise NoDensityError(f"{listed(discrete)} is discrete, so the density has no gradient")
    model, draws = density.model, density.draws()
    found = prior_scales(density, draws, n_rows)
    scales = [model[name] for name in found.held]
    middle = {name: np.median(values, axis=0) for name, values in draws.items()}
    middle |= {x.name: _posterior_median(x, draws[x.name], weights) for x in scales}
    for name in found.unsigned:
        if "LKJ" not in operation(model[name]):
            size = _posterior_median(model[name], np.abs(draws[name]), weights)
            middle[name] = np.copysign(size, middle[name])
    at_middle = density.unconstrained({name: value[None] for name, value in middle.items()})
    held = {model.rvs_to_values[x].name: at_middle[model.rvs_to_values[x].name][0] for x in scales}
    log_density = density.log_density(jacobian=False)
    point = _ascend(
        log_density, density.unconstrained(draws), {**density.data, **held}, n_rows is None
    )
    wanted = density.variables + model.deterministics
    graphs = zip(wanted, density.graphs.copy(model.replace_rvs_by_values(wanted)), strict=True)
    known = {x.name: graph for x, graph in graphs if set(input_names([graph])) <= set(point)}
    values = dict(zip(known, evaluator(list(known.values()))(point), strict=True))
    if far := [x for x in sorted(found.possible) if outside(values[x], draws[x]).any()]:
        raise NoDensityError(f"at the joint mode {listed(far)} lies outside the draws")
    return values, found.held


def _posterior_median(variable: Node, draws: Array, weights: Array | None) -> Array:
    """Return each entry's median, or the Cholesky factor of the median scales and correlations."""
    median = partial(weighted_median, weights=None if weights is None else weights.ravel())
    if "LKJCholeskyCov" not in operation(variable):
        return median(draws)
    size = int(np.sqrt(2 * draws.shape[-1]))
    lower, roots = (..., *np.tril_indices(size)), np.zeros((*draws.shape[:-1], size, size))
    roots[lower] = draws
    sd = np.linalg.norm(roots, axis=-1, keepdims=True)
    variances, axes = np.linalg.eigh(median(roots / sd @ (roots / sd).mT))
    # The medians of three or more correlations need not form a positive definite matrix.
    correlation = axes * variances.clip(min=1e-6)[..., None, :] @ axes.mT
    return (median(sd) * np.linalg.cholesky(correlation))[lower]


def _ascend(
    log_density: Node, draws: dict[str, Array], fixed: dict[str, Any], one_mode: bool
) -> dict[str, Any]:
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
    start = np.median(flat, axis=0)

    def at(point: Array) -> dict[str, Array]:
        parts = zip(names, np.split(point, ends), strict=True)
        return middle | {name: part.reshape(middle[name].shape) for name, part in parts}

    if not one_mode:
        some = resampled(np.ones(len(flat)), _STARTING_DRAWS)
        heights = [evaluate({**at(x), "(rounding)": roundings[0]})[0] for x in flat[some]]
        best_draw = some[np.nan_to_num(heights, nan=-np.inf).argmax()]
        start, flat = flat[best_draw], flat[mode_of(flat, np.ones(len(flat)), best_draw)]
    metric = _covariance_root(flat)

    def place(step: Array) -> dict[str, Array]:
        return at(start + metric @ step)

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
    """Smooth each absolute value and sign over the input ``(rounding)``; also return its values."""
    corners = [x for x in ancestors([log_density]) if operation(x) in ("Abs", "Sign")]
    corners = [x for x in corners if set(input_names([x])) - set(fixed)]
    if not corners:
        return log_density, (0.0,)
    evaluate = evaluator([x.owner.inputs[0] for x in corners])
    some = np.linspace(0, len(next(iter(draws.values()))) - 1, _FEW_DRAWS).astype(int)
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
    """Differentiate an incomplete gamma or beta function numerically in its shape parameters.

    The exact derivative is a series, which the interpreter would sum for one row at a time.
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
    """Return a square root of the draws' covariance, or only their sds if the draws are few."""
    sd = flat.std(axis=0)
    sd[sd == 0] = 1
    if len(flat) <= 4 * len(sd):
        return sparse.diags_array(sd)
    white = (flat - flat.mean(axis=0)) / sd
    return sd[:, None] * np.linalg.cholesky(white.T @ white / len(flat) + 1e-6 * np.eye(len(sd)))
