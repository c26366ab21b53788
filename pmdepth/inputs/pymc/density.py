"""A model's log density on its training data, and the point that maximises it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import graph_inputs, rewrite_graph
from pytensor.graph.rewriting.basic import EquilibriumGraphRewriter
from pytensor.tensor.rewriting.math import local_div_switch_sink, local_mul_switch_sink
from scipy.optimize import minimize

from pmdepth.inputs.model_data import Optimum
from pmdepth.inputs.points import as_vector
from pmdepth.inputs.pymc.graphs import (
    INTERPRETED,
    Graphs,
    Node,
    batch_evaluator,
    evaluator,
)
from pmdepth.inputs.traces import select
from pmdepth.scoring.arrays import Array
from pmdepth.scoring.coefficients import Coefficients
from pmdepth.scoring.messages import listed

#: Past this many rows, compiling the density takes less time than interpreting it.
MOST_INTERPRETED_ROWS = 10_000

#: The slope of the log density, per posterior standard deviation, that counts as level.
LEVEL = 1e-2


class NoDensityError(ValueError):
    """The density cannot be maximised, for the reason given."""


@dataclass(frozen=True, eq=False)
class Density:
    """The joint density of a model, with its data as they were in training.

    Missing responses are integrated out, and so are the ``unsampled`` variables, such as those
    added to make forecasts, unless something else depends on them. The ``lost`` data have
    changed since sampling, and the trace has no copy of them.
    """

    model: pm.Model
    data: Mapping[str, Any]
    posterior: xr.Dataset
    n_rows: int
    rows_fit_response: bool = True
    unsampled: frozenset[str] = frozenset()
    lost: frozenset[str] = frozenset()

    @cached_property
    def graphs(self) -> Graphs:
        """The source of copies of the model's graphs."""
        return Graphs(self.model)

    @cached_property
    def variables(self) -> list[Node]:
        """The free variables that the density is a function of."""
        model = self.model
        sampled = [x for x in model.free_RVs if not (is_imputed(x) or x.name in self.unsampled)]
        used = set(pytensor.graph.ancestors(sampled + model.observed_RVs + model.potentials))
        return [x for x in model.free_RVs if x in used]

    def log_density(self, jacobian: bool) -> Node:
        """Return the log density as a function of the unconstrained variables."""
        terms = [*self.variables, *self.model.observed_RVs, *self.model.potentials]
        return rewrite_pregrad(self.graphs.copy([self.model.logp(terms, jacobian=jacobian)])[0])

    def unconstrained(self) -> dict[str, Array]:
        """Return the draws, chains joined, on the scale and under the names that samplers use."""
        names = [x.name for x in self.variables]
        if missing := [name for name in names if name not in self.posterior]:
            raise NoDensityError(f"the trace has no draws of {listed(missing)}")
        chosen = select(self.posterior, names)
        draws = {name: chosen[name].values.reshape(-1, *chosen[name].shape[2:]) for name in names}
        transforms = [self.model.rvs_to_transforms[x] for x in self.variables]
        forward = [
            x if transform is None else transform.forward(x, *x.owner.inputs)
            for x, transform in zip(self.variables, transforms, strict=True)
        ]
        values = batch_evaluator(self.graphs.copy(forward), draws)({**self.data, **draws})
        keys = [self.model.rvs_to_values[x].name for x in self.variables]
        return dict(zip(keys, values, strict=True))

    def optimum(
        self, names: Coefficients, coefficients: Callable[[Mapping[str, Any]], Mapping[str, Any]]
    ) -> Optimum:
        """Return the MAP as a vector of ``names``, or the reason why the model gives none."""
        try:
            point, flag = self.maximise()
        except (NoDensityError, NotImplementedError) as reason:
            return Optimum(None, f"The model gives no MAP: {reason}.")
        return Optimum(as_vector(names, coefficients(point), "The MAP"), flag)

    def maximise(self) -> tuple[dict[str, Array], str | None]:
        """Return the free variables at the MAP, and what is wrong with it, if anything.

        As in `pm.find_MAP` the Jacobian is left out. The search starts at the draws' medians and
        moves in units of their spread, so it needs few steps and no tuning.
        """
        if self.lost:
            raise NoDensityError(f"{listed(sorted(self.lost))} has changed since sampling")
        if not self.rows_fit_response:
            raise NoDensityError("its data have changed shape since sampling")
        if discrete := [x.name for x in self.variables if "float" not in x.dtype]:
            raise NoDensityError(f"{listed(discrete)} is discrete, so the density has no gradient")
        # With no compiler, constants are folded by NumPy and not each built as C.
        with pytensor.config.change_flags(cxx=""):
            draws = self.unconstrained()
            density = self.log_density(jacobian=False)
            free = [x for x in graph_inputs([density]) if x.name in draws]
            slopes = _without_dead_branches(pt.grad(density, free, disconnected_inputs="ignore"))
        evaluate = evaluator(
            [density, *slopes], INTERPRETED if self.n_rows <= MOST_INTERPRETED_ROWS else None
        )
        names = [x.name for x in free]
        flat = np.hstack([draws[name].reshape(len(draws[name]), -1) for name in names])
        flat = flat[np.isfinite(flat).all(axis=1)]
        if not len(flat):
            raise NoDensityError("no draw lies inside the support of the model's priors")
        ends = np.cumsum([draws[name][0].size for name in names])[:-1]
        middle = {name: np.median(values, axis=0) for name, values in draws.items()}
        start, metric = np.median(flat, axis=0), _metric(flat)

        def place(step: Array) -> dict[str, Array]:
            parts = zip(names, np.split(start + metric @ step, ends), strict=True)
            return middle | {name: part.reshape(middle[name].shape) for name, part in parts}

        def descent(step: Array) -> tuple[float, Array]:
            value, *slope = evaluate({**self.data, **place(step)})
            gradient = metric.T @ np.concatenate([np.ravel(x) for x in slope])
            if not np.isfinite(value) or not np.isfinite(gradient).all():
                return 1e100, np.zeros_like(step)
            return -float(value), -gradient

        options = {"maxiter": 500, "ftol": 1e-14, "gtol": 1e-7}
        best = minimize(descent, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
        if best.fun >= 1e100:
            raise NoDensityError("the log density is not finite at the centre of the draws")
        point = place(best.x)
        backward = self.graphs.copy(self.model.replace_rvs_by_values(self.variables))
        values = evaluator(backward)({**self.data, **point})
        found = {x.name: value for x, value in zip(self.variables, values, strict=True)}
        return found, self._flag(draws, point, float(np.abs(best.jac).max()))

    def _flag(self, draws: dict[str, Array], point: dict[str, Array], slope: float) -> str | None:
        outside = [
            x.name
            for x, name in zip(self.variables, draws, strict=True)
            if np.any(
                (point[name] < draws[name].min(axis=0)) | (point[name] > draws[name].max(axis=0))
            )
        ]
        if outside:
            return (
                f"The MAP collapsed: its {listed(outside)} lies outside the range of the draws, "
                "as is common in hierarchical models. Do not use it."
            )
        if slope > LEVEL:
            return (
                f"The MAP did not converge: the log density still rises by {slope:.2g} per "
                "posterior standard deviation. Pass a better one with map_point=."
            )
        return None


def is_imputed(variable: Node) -> bool:
    """Whether PyMC made a free variable for the missing values of an observed one."""
    return variable.name.endswith("_unobserved")


def _without_dead_branches(slopes: list[Node]) -> list[Node]:
    """Keep zeros at zero, as compiling would: a probability that rounds to 1 must not give 0/0."""
    sinks = EquilibriumGraphRewriter(
        [local_div_switch_sink, local_mul_switch_sink], max_use_ratio=100
    )
    return rewrite_graph(slopes, include=(), custom_rewrite=sinks)


def _metric(flat: Array) -> Array:
    """Return a square root of the draws' covariance, shrunk a little towards its diagonal."""
    sd = flat.std(axis=0)
    sd[sd == 0] = 1
    white = (flat - flat.mean(axis=0)) / sd
    shrink = 1e-6 if len(flat) > 4 * len(sd) else 0.5
    return sd[:, None] * np.linalg.cholesky(white.T @ white / len(flat) + shrink * np.eye(len(sd)))
