"""From log importance ratios, in any form, to weights and their diagnostics."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pmdepth.adapters.approximations import markers, smoothing
from pmdepth.adapters.checks import as_numbers, listed, require_finite, warn
from pmdepth.adapters.traces import SAMPLE_DIMS, Trace
from pmdepth.core.rows import Array


@dataclass(frozen=True, eq=False)
class Importance:
    """How the draws are weighted, and how far that can be trusted.

    Attributes
    ----------
    weights : (chain, draw)
        They sum to 1. None where the draws are used as they are.
    notes
        What was done, and what to be wary of.
    pareto_k
        NaN where the ratios are too few or too tied to have a tail.
    ess
        Kish's effective sample size, which takes the draws to be independent.
    log_ratios : (chain, draw)
        log p - log q as given, neither smoothed nor normalised.
    kl
        KL(q || prior), where both are Gaussian. It is of the approximation q, not of the
        reweighted draws.
    """

    weights: Array | None = None
    notes: tuple[str, ...] = ()
    pareto_k: float | None = None
    ess: float | None = None
    log_ratios: Array | None = None
    kl: float | None = None


def read_weights(
    log_weights: Any, trace: Trace, shape: tuple[int, ...], smooth: bool = True
) -> Importance:
    """Read ``log_weights``, which may be None, for draws of shape (chain, draw).

    ``trace`` is empty where the draws came as an array.
    """
    if log_weights is None:
        return _unweighted(trace)
    require_not_resampled(trace, "log_weights")
    return weigh(_log_ratios(log_weights, trace, tuple(shape)), smooth, "by log_weights")


def require_not_resampled(trace: Trace, argument: str) -> None:
    """Refuse to weight draws that Pathfinder has resampled."""
    if (found := markers.pathfinder(trace)) and found.resampled:
        raise ValueError(
            "Pathfinder has already resampled these draws by their importance weights, so "
            f"{argument}= would count them twice. Leave it out. To apply weights of another "
            "kind, pass the posterior group alone."
        )


def weigh(log_ratios: Array, smooth: bool, source: str) -> Importance:
    """Turn (chain, draw) log ratios into weights, warning if they cannot be trusted."""
    if not isinstance(smooth, bool | np.bool_):
        raise TypeError(f"smooth must be True or False; got {smooth!r}.")
    possible = log_ratios > -np.inf
    if not possible.any():
        raise ValueError(
            "Every log weight is minus infinity, so no draw has any weight. Check that they are "
            "log p - log q, and that the draws lie where the posterior does."
        )
    raw = log_ratios[possible] - log_ratios.max()
    smoothed, k = smoothing.pareto_smooth(raw)
    used = smoothed if smooth else raw
    weights = np.zeros(log_ratios.shape)
    weights[possible] = np.exp(used - used.max()) if raw.min() < -smoothing.LOG_TIE else 1
    weights /= weights.sum()
    ess = float(1 / np.square(weights).sum())

    done = "Pareto-smoothed" if smooth and math.isfinite(k) else "not smoothed"
    tail = "no Pareto k (too few distinct weights)" if math.isnan(k) else f"Pareto k {k:.2f}"
    notes = [
        f"Draws reweighted {source}, {done}: {tail}, effective sample size {ess:,.0f} of "
        f"{weights.size:,}."
    ]
    if doubt := smoothing.distrust(k, len(raw)) or _too_few(ess, weights.size):
        if log_ratios.flat[0] == 0 and weights.flat[0] > 0.5:
            doubt += " If these come from CmdStan's ADVI, drop the first row: it is no draw."
        warn(doubt)
        notes.append(doubt)
    return Importance(weights, tuple(notes), k, ess, log_ratios)


def _too_few(ess: float, n_draws: int) -> str | None:
    if ess >= min(smoothing.FEWEST_EFFECTIVE, n_draws / 10):
        return None
    return (
        f"The result cannot be trusted: the weights leave an effective sample size of {ess:.0f} "
        f"from {n_draws:,} draws. {smoothing.BETTER_FIT}"
    )


def _unweighted(trace: Trace) -> Importance:
    """Say so where the trace is known to be approximate."""
    if markers.is_laplace(trace):
        note = "Laplace draws, not reweighted: that takes the model, or log_weights."
        return Importance(notes=(note,))
    found = markers.pathfinder(trace)
    if found is None:
        return Importance()
    if not found.resampled:
        note = (
            "Pathfinder draws, neither resampled nor reweighted. Fit with "
            "importance_sampling='psis' to correct them."
        )
        return Importance(notes=(note,))
    tail = "" if math.isnan(found.pareto_k) else f" (its Pareto k {found.pareto_k:.2f})"
    notes = [f"Pathfinder has already resampled these draws{tail}, so they are not weighted again."]
    # Its k is of a pool of proposals, which is at least as large as the sample kept.
    if found.pareto_k > smoothing.HIGHEST_K:
        notes.append(
            f"The result cannot be trusted: Pathfinder's Pareto k is {found.pareto_k:.2f}, above "
            f"{smoothing.HIGHEST_K}. Run more paths, or check it against NUTS."
        )
        warn(notes[-1])
    return Importance(notes=tuple(notes), pareto_k=found.pareto_k)


def _log_ratios(given: Any, trace: Trace, shape: tuple[int, ...]) -> Array:
    """Return a (chain, draw) copy of the user's log weights."""
    if isinstance(given, str):
        given = _named(given, trace)
    if isinstance(given, xr.DataArray):
        given = _aligned(given, trace.get("posterior"))
    values = as_numbers(given, "log_weights")
    if np.asarray(given).dtype == bool:
        raise TypeError("log_weights holds booleans. To drop draws, give them minus infinity.")
    if values.shape not in (shape, (math.prod(shape),)):
        raise ValueError(
            f"log_weights has shape {values.shape}, and needs one value for each draw: shape "
            f"{shape} for (chain, draw), or {(math.prod(shape),)} with the chains end to end."
        )
    values = values.reshape(shape).copy()
    require_finite(
        np.where(values == -np.inf, 0, values),
        "log_weights",
        [(dim, None) for dim in SAMPLE_DIMS],
        "Each must be a number, or minus infinity for a draw of no weight.",
    )
    return values


def _named(name: str, trace: Trace) -> xr.DataArray:
    if not trace:
        raise ValueError(
            f"log_weights={name!r} names a variable of a trace, but the draws are an array. Pass "
            "the values themselves."
        )
    first = [group for group in ("posterior", "sample_stats") if group in trace]
    others = [x for x in trace if x not in first and "prior" not in x and "warmup" not in x]
    for group in (*first, *others):
        if name in trace[group].data_vars:
            return trace[group][name]
    known = [
        key
        for group in (*first, *others)
        for key, x in trace[group].data_vars.items()
        if set(x.dims) == set(SAMPLE_DIMS)
    ]
    raise ValueError(
        f"The trace has no variable {name!r} for log_weights. Those with one value a draw are: "
        f"{listed(known) or 'none'}."
    )


def _aligned(given: xr.DataArray, posterior: xr.Dataset | None) -> Array:
    """Put labelled values in the order of the draws, which may have been thinned since."""
    labelled = posterior is not None and "draw" in posterior.indexes
    if labelled and given.ndim == 1 and set(SAMPLE_DIMS) <= set(given.xindexes):
        given = given.unstack()
    if set(given.dims) - set(SAMPLE_DIMS):
        return given.values
    given = given.transpose(*SAMPLE_DIMS, missing_dims="ignore")
    for dim in map(str, given.dims):
        if posterior is None or dim not in given.indexes or dim not in posterior.indexes:
            continue
        have, need = given.indexes[dim], posterior.indexes[dim]
        if have.equals(need):
            continue
        if not have.is_unique or not need.isin(have).all():
            raise ValueError(
                f"log_weights is not labelled like the posterior: its {dim} has {listed(have, 3)} "
                f"and the posterior's {listed(need, 3)}. Pass .values to match by position."
            )
        given = given.sel({dim: need})
    return given.values
