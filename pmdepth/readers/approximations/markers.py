"""Recognise from a trace which approximation made it."""

import math
from typing import NamedTuple

import numpy as np

from pmdepth.readers.traces import Trace

#: CmdStan's names for the log density of an approximation.
_LOG_Q = frozenset({"log_g", "log_q", "lp_approx"})


class Pathfinder(NamedTuple):
    """What Pathfinder did with its importance weights."""

    #: Whether it chose among its draws by their weights.
    resampled: bool
    #: Whether it did so with replacement. Without, as by default in pymc-extras, no draw can count
    #: for more than one, so the draws stay in part or in whole those of the approximation.
    corrected: bool
    #: NaN if it is not recorded.
    pareto_k: float


def pathfinder(trace: Trace) -> Pathfinder | None:
    """Recognise a Pathfinder trace from pymc-extras, or one that CmdStan has resampled."""
    for name in ("pathfinder", "sample_stats"):
        group = trace.get(name)
        if group is not None and "importance_sampling_method" in group:
            method = str(group["importance_sampling_method"].item()).lower()
            k = float(group["pareto_k"].item()) if "pareto_k" in group else math.nan
            return Pathfinder(method != "none", method == "psir", k)
        # CmdStan leaves no marker, but it resamples with replacement.
        if group is not None and "lp_approx" in group:
            densities = group["lp_approx"].values
            if len(np.unique(densities)) < 0.9 * densities.size:
                return Pathfinder(True, True, math.nan)
    return None


def approximation(trace: Trace) -> str | None:
    """Name the approximation that made a trace; None if it shows no sign of one."""
    if not trace:
        return None
    if is_laplace(trace):
        return "the Laplace approximation"
    if pathfinder(trace):
        return "Pathfinder"
    if "elbo" in trace.get("fit", ()):
        return "the ADVI of pymc-extras"
    posterior = trace["posterior"]
    if "optimizer_result" in trace and posterior.sizes["draw"] > 1:
        return "DADVI or another optimiser"
    names = {*trace.get("sample_stats", ()), *(x for x in posterior if str(x).endswith("__"))}
    if {str(name).removesuffix("__") for name in names} & _LOG_Q:
        return "CmdStan's ADVI, Laplace or Pathfinder"
    # Bambi does not name its method, but each sampler leaves its statistics and its running time.
    attrs = posterior.attrs
    makers = attrs.get("modeling_interface"), attrs.get("inference_library")
    sampled = trace.get("sample_stats") or "sampling_time" in attrs or posterior.sizes["chain"] > 1
    return "Bambi's Laplace fit" if makers == ("bambi", "pymc") and not sampled else None


def is_laplace(trace: Trace) -> bool:
    """Recognise a Laplace trace from pymc-extras. Its `find_MAP` leaves only a single draw."""
    has_gaussian = {"mean_vector", "covariance_matrix"} <= set(trace.get("fit", ()))
    return has_gaussian and trace["posterior"].sizes["draw"] > 1
