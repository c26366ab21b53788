"""A sampler's statistics: its divergences, and the log density of each draw.

PyMC's own sampler, BlackJAX, nutpie and Stan write the log density. NumPyro has the potential
energy, which is minus the log density. PyMC and some of ArviZ's converters file that under ``lp``
as it is, and others change its sign, so the sign is decided from the values themselves.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.model.coefficients import SAMPLE_DIMS
from pmdepth.readers.traces import Trace

#: A rank correlation settles the sign if it is this large, and this many standard errors from 0.
CLEAR, STANDARD_ERRORS = 0.3, 4


def read_log_density(trace: Trace, draws: Array) -> Array | None:
    """Return the log density of each of these very draws; None if it or its sign is not known."""
    values = _statistic(trace, "lp", draws)
    values = _statistic(trace, "logp", draws) if values is None else values
    if values is None:
        return None
    # The Hamiltonian energy is the kinetic energy less the log density.
    energy = _statistic(trace, "energy", draws)
    if energy is not None and (sign := _direction(values, -energy)):
        return sign * values
    sign = _direction(values, -_distances(draws))
    if any(group.attrs.get("inference_library") == "numpyro" for group in trace.values()):
        return sign * values if sign else None
    return None if sign < 0 else values


def count_divergences(trace: Trace, draws: Array) -> int | None:
    """Return how many of these very draws ended in a divergence; None if the trace does not say."""
    diverging = _statistic(trace, "diverging", draws)
    return None if diverging is None else int(np.count_nonzero(diverging))


def _statistic(trace: Trace, name: str, draws: Array) -> Array | None:
    stats = trace.get("sample_stats")
    if stats is None or name not in stats or set(stats[name].dims) != set(SAMPLE_DIMS):
        return None
    places = {dim: trace["posterior"][dim] for dim in SAMPLE_DIMS if dim in stats.indexes}
    values = stats[name].reindex(places).transpose(*SAMPLE_DIMS)
    whole = values.shape == draws.shape[:2] and values.notnull().all()
    return values.values.copy() if whole else None


def _distances(draws: Array) -> Array:
    """Return each draw's squared distance from the medians, in interquartile ranges."""
    low, middle, high = np.quantile(draws, [0.25, 0.5, 0.75], axis=(0, 1))
    return np.square((draws - middle) / np.where(high > low, high - low, np.inf)).sum(axis=-1)


def _direction(first: Array, second: Array) -> int:
    """Return 1 if two statistics clearly rise together, -1 if one clearly falls, and else 0."""
    correlation = pd.DataFrame({0: first.ravel(), 1: second.ravel()}).corr("spearman").iloc[0, 1]
    clear = abs(correlation) >= max(CLEAR, STANDARD_ERRORS / np.sqrt(first.size))
    return int(np.sign(correlation)) if clear else 0
