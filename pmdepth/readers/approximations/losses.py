"""Tell from the losses that `pm.fit` recorded whether a model still has the data that were fitted.

An approximation keeps no copy of its data, and `approx.sample` records whatever the model holds at
the time. But each step of the fit recorded log q - log p at one draw of q. On the same data, the
same quantity at new draws of q is distributed as it was in the last steps.
"""

from typing import Any

import numpy as np
from scipy.special import chdtrc

from pmdepth.core.arrays import Array

#: The last steps of a fit that has settled, and of one whose loss is still drifting.
SETTLED_STEPS, DRIFTING_STEPS = 400, 50

#: A fit has not settled if a test for a trend, or for autocorrelation up to this lag, has a p-value
#: below this. Large steps of the optimiser show as autocorrelation.
LAGS, UNSETTLED = 20, 0.05

#: The quartiles of the two samples may differ by this much in level, which is six standard errors.
LEVELS_APART = 0.22

#: The optimiser's last steps change the loss by up to this much, and rounding by this share of it.
JITTER, LOSS_ROUNDING = 2.5, 1e-5


def has_mutable_data(model: Any) -> bool:
    """Whether the model's density depends on a `pm.Data`, or on another shared array."""
    from pytensor.graph import graph_inputs
    from pytensor.tensor.sharedvar import TensorSharedVariable

    outputs = [*model.basic_RVs, *model.potentials, *model.rvs_to_values.values()]
    lengths = set(model.dim_lengths.values())
    return any(isinstance(x, TensorSharedVariable) for x in set(graph_inputs(outputs)) - lengths)


def other_losses(approx: Any, log_ratios: Array, integrated: bool) -> tuple[float, float] | None:
    """Return the median loss at the end of the fit and now, if they show other data; else None.

    ``log_ratios`` is log p - log q at draws of q. If some variables were ``integrated`` out of it,
    the loss is lower on the same data, and only a rise shows anything.
    """
    import pytensor

    from pmdepth.readers.pymc.graphs import INTERPRETED

    then, now = np.asarray(getattr(approx, "hist", ()), float), -log_ratios.ravel()
    then, now = then[np.isfinite(then)][-SETTLED_STEPS:], now[np.isfinite(now)]
    if min(len(then), len(now)) < DRIFTING_STEPS // 2:
        return None
    # With minibatches the loss is scaled down to one batch, and has the noise of the batches too.
    scale = float(pytensor.function([], approx.symbolic_normalizing_constant, mode=INTERPRETED)())
    then = then * scale
    if scale == 1 and min(len(then), len(now)) == SETTLED_STEPS and _is_settled(then):
        levels = np.array([0.25, 0.5, 0.75])
        low, high = np.quantile(then, [levels - LEVELS_APART, levels + LEVELS_APART])
    else:
        levels, then = np.array([0.5]), then[-DRIFTING_STEPS:]
        low, high = then.min(), then.max()
    found, slack = np.quantile(now, levels), JITTER + LOSS_ROUNDING * abs(np.median(then))
    changed = (found > high + slack).any() or (not integrated and (found < low - slack).any())
    return (float(np.median(then)), float(np.median(now))) if changed else None


def _is_settled(losses: Array) -> bool:
    """Whether the losses' ranks show neither a trend nor any autocorrelation."""
    steps = np.arange(len(losses)) - (len(losses) - 1) / 2
    ranks = steps[losses.argsort().argsort()]
    lagged = np.array([ranks[lag:] @ ranks[:-lag] for lag in range(1, LAGS + 1)])
    trend, serial = (len(losses) * np.square(x / (ranks @ ranks)) for x in (ranks @ steps, lagged))
    return bool(min(chdtrc(1, trend), chdtrc(LAGS, serial.sum())) > UNSETTLED)
