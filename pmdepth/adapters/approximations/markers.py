"""What a trace says of the approximation that made it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pmdepth.adapters.traces import Trace


class Pathfinder(NamedTuple):
    """Whether Pathfinder resampled its draws, and the Pareto k that it found, or NaN."""

    resampled: bool
    pareto_k: float


def pathfinder(trace: Trace) -> Pathfinder | None:
    """Recognise a Pathfinder trace from pymc-extras, or one that CmdStan has resampled."""
    for name in ("pathfinder", "sample_stats"):
        group = trace.get(name)
        if group is not None and "importance_sampling_method" in group:
            method = str(group["importance_sampling_method"].item())
            k = float(group["pareto_k"].item()) if "pareto_k" in group else math.nan
            return Pathfinder(method.lower() != "none", k)
        # CmdStan leaves no marker, but it resamples with replacement.
        if group is not None and "lp_approx" in group:
            densities = group["lp_approx"].values
            if len(np.unique(densities)) < 0.9 * densities.size:
                return Pathfinder(True, math.nan)
    return None


def is_laplace(trace: Trace) -> bool:
    """Recognise a Laplace trace from pymc-extras. Its `find_MAP` leaves only a single draw."""
    return (
        "fit" in trace
        and {"mean_vector", "covariance_matrix"} <= set(trace["fit"].data_vars)
        and trace["posterior"].sizes["draw"] > 1
    )
