"""Reading log importance ratios, and turning them into weights and their diagnostics."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.messages import listed, warn
from pmdepth.model.checks import as_numbers, require_finite
from pmdepth.model.coefficients import SAMPLE_DIMS
from pmdepth.model.labels import align, labels_of
from pmdepth.readers.approximations import markers, smoothing
from pmdepth.readers.traces import STACKED, Trace


@dataclass(frozen=True, eq=False)
class ImportanceWeights:
    """How the draws are weighted, and how far that can be trusted."""

    #: Of shape (chain, draw), with a sum of 1. None if the draws are used as they are.
    weights: Array | None = None
    notes: tuple[str, ...] = ()
    #: NaN if the ratios are too few or too tied to have a tail.
    pareto_k: float | None = None
    #: Kish's effective sample size, which takes the draws to be independent.
    ess: float | None = None
    #: The (chain, draw) log p - log q as given, neither smoothed nor normalised.
    log_ratios: Array | None = None
    #: KL(q || prior) of the approximation q before reweighting, if both are Gaussian.
    kl: float | None = None
    #: Why the weights or the new draws are unreliable, if they are.
    doubt: str | None = None
    #: The cost of sequential Monte Carlo, if it was run. It leaves new draws of equal weight,
    #: from an independent run for each chain, and ``ess`` is then that of those draws.
    gradients: int | None = None
    #: The number of those draws whose moves diverged.
    divergences: int | None = None


def read_weights(
    log_weights: Any, trace: Trace, shape: tuple[int, ...], smooth: bool = True
) -> ImportanceWeights:
    """Read ``log_weights``, which may be None, for draws of shape (chain, draw).

    ``trace`` is empty if the draws came as an array. Unreliable weights are refused, since without
    a model the draws cannot be repaired.
    """
    if log_weights is None:
        return _unweighted(trace)
    require_not_resampled(trace, "log_weights")
    log_ratios = _log_ratios(log_weights, trace, tuple(shape))
    found = weigh(log_ratios, smooth, "by log_weights")
    if found.doubt is None:
        return found
    cure = smoothing.cure(found.pareto_k or 0, log_ratios.size)
    if log_ratios.flat[0] == 0 and found.weights is not None and found.weights.flat[0] > 0.5:
        cure += " If these come from CmdStan's ADVI, drop the first row: it is no draw."
    if not smooth:
        return insisted(found, cure)
    raise ValueError(
        f"These log_weights are unreliable, and would make the result worse: {found.doubt}. {cure} "
        "Draws from PyMC can be moved by SMC: pass pmd.median approx= in place of the "
        "weights. Or leave log_weights= out, to use the draws as they are. For weights that are "
        "exact, such as counts, pass smooth=False."
    )


def insisted(found: ImportanceWeights, cure: str) -> ImportanceWeights:
    """Return the weights, with a warning and a note if they are unreliable.

    This is for ``smooth=False``, which keeps such weights. ``cure`` is the warning's advice.
    """
    if found.doubt is None:
        return found
    warning = (
        f"The result cannot be trusted: {found.doubt}. {cure} The unweighted fit may be better "
        "than this one."
    )
    warn(warning)
    return replace(found, notes=(*found.notes, warning))


def require_not_resampled(trace: Trace, argument: str) -> None:
    """Refuse to weight draws that Pathfinder has resampled."""
    if (found := markers.pathfinder(trace)) and found.resampled:
        raise ValueError(
            "Pathfinder has already resampled these draws by their importance weights, so "
            f"{argument}= would count them twice. Leave it out. To apply weights of another "
            "kind, pass the posterior group alone."
        )


def weigh(log_ratios: Array, smooth: bool, source: str) -> ImportanceWeights:
    """Turn (chain, draw) log ratios into weights, and say if they are unreliable."""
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
    note = (
        f"Draws reweighted {source}, {done}: {tail}, effective sample size {ess:,.0f} of "
        f"{weights.size:,}."
    )
    doubt = smoothing.distrust(k, ess, len(raw), weights.size)
    return ImportanceWeights(weights, (note,), k, ess, log_ratios, doubt=doubt)


def _unweighted(trace: Trace) -> ImportanceWeights:
    """Describe draws that are used as they are, and refuse those that are known to be poor."""
    found = markers.pathfinder(trace)
    if found is not None and found.resampled and found.pareto_k > smoothing.HIGHEST_K:
        raise ValueError(
            f"Pathfinder's Pareto k is {found.pareto_k:.2f}, above {smoothing.HIGHEST_K}, so its "
            "draws do not stand for the posterior. Given model=, pmd.median moves them by "
            "SMC. Or sample with NUTS. To use the draws as they are, pass the posterior group "
            "alone."
        )
    if found is not None and found.corrected:
        tail = "" if math.isnan(found.pareto_k) else f" (its Pareto k {found.pareto_k:.2f})"
        note = (
            f"Pathfinder has already resampled these draws{tail}, so they are not weighted again."
        )
        return ImportanceWeights(notes=(note,), pareto_k=found.pareto_k)
    if found is not None and found.resampled:
        note = (
            "Approximate draws from Pathfinder, not reweighted: it resampled them without "
            "replacement, which corrects them in part or not at all. Reweighting takes the model."
        )
        return ImportanceWeights(notes=(note,))
    return as_drawn(markers.approximation(trace))


def as_drawn(source: str | None) -> ImportanceWeights:
    """Leave draws unweighted, with a note if they come from the approximation ``source``."""
    note = (
        f"Approximate draws from {source}, not reweighted: the result is the median of the "
        "approximation. Reweighting takes the model, or log_weights=."
    )
    return ImportanceWeights(notes=() if source is None else (note,))


def _log_ratios(given: Any, trace: Trace, shape: tuple[int, ...]) -> Array:
    """Return a (chain, draw) copy of the user's log weights."""
    if isinstance(given, str):
        given = _named(given, trace)
    if isinstance(given, xr.DataArray | pd.Series | pd.DataFrame):
        given = _aligned(given, trace, shape)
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
    """Find the trace's variable that ``log_weights`` names, outside its prior and warmup."""
    if not trace:
        raise ValueError(
            f"log_weights={name!r} names a variable of a trace, but the draws are an array. Pass "
            "the values themselves."
        )
    first = [group for group in ("posterior", "sample_stats") if group in trace]
    others = [x for x in trace if x not in first and "prior" not in x and "warmup" not in x]
    variables = [x for group in (*first, *others) for x in trace[group].data_vars.values()]
    for variable in variables:
        if variable.name == name:
            return variable
    known = [x.name for x in variables if set(x.dims) == set(SAMPLE_DIMS)]
    raise ValueError(
        f"The trace has no variable {name!r} for log_weights. Those with one value a draw are: "
        f"{listed(known) or 'none'}."
    )


def beside_draws(log_weights: Any, draws: Any) -> Any:
    """Put log weights in the order of the rows of a table of draws."""
    if not isinstance(draws, pd.DataFrame) or np.ndim(log_weights) != 1:
        return log_weights
    return align(log_weights, draws.index, "log_weights", "the draws")


def _aligned(given: Any, trace: Trace, shape: tuple[int, ...]) -> Any:
    """Put labelled values in the order of the draws, which may have been thinned since."""
    # xarray always numbers its draws, whereas pandas' default index says nothing of them.
    strict = isinstance(given, xr.DataArray)
    if strict:
        given = given.transpose(*SAMPLE_DIMS, ..., missing_dims="ignore")
    elif given.ndim == 2 and (given.index.name, given.columns.name) == SAMPLE_DIMS[::-1]:
        given = given.T
    indexes = trace["posterior"].indexes if trace else {}
    stacked = trace[STACKED].indexes["sample"] if STACKED in trace else None
    names = "log_weights", "the posterior"
    if given.ndim == 2 and stacked is None:
        for axis, dim in enumerate(SAMPLE_DIMS):
            given = align(given, indexes.get(dim), *names, axis=axis, extra=True, strict=strict)
        return given
    if given.ndim == 2 and labels_of(given, 1) is not None:
        given = given.to_series() if strict else given.stack()
    if given.ndim != 1 or (own := labels_of(given)) is None:
        return given
    if stacked is not None:
        return align(given, stacked, *names, extra=True)
    if "draw" not in indexes:
        return given
    if own.nlevels > 1:
        levels = [indexes.get("chain", range(shape[0])), indexes["draw"]]
        wanted = pd.MultiIndex.from_product(levels, names=SAMPLE_DIMS)
        return align(given, wanted, *names, extra=True)
    if shape[0] == 1:
        numbered = own.name == "draw"
        return align(given, indexes["draw"], *names, extra=numbered, strict=strict and numbered)
    return align(given, range(math.prod(shape)), *names)
