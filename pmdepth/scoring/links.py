"""Link functions: between a linear predictor and a mean or a probability."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from pmdepth.scoring.arrays import Array


class Link(NamedTuple):
    """A link and its inverse. For a probability, also its log and its complement's, kept exact."""

    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    log_sides: Callable[[Array], tuple[Array, Array]] | None = None


def _cloglog_sides(eta: Array) -> tuple[Array, Array]:
    rate = np.exp(eta.clip(-700, 700))
    return -rate, np.log(-np.expm1(-rate))


LINKS = {
    "identity": Link(lambda mean: mean, lambda eta: eta),
    "log": Link(np.log, np.exp),
    "logit": Link(
        special.logit, special.expit, lambda eta: (special.log_expit(-eta), special.log_expit(eta))
    ),
    "probit": Link(
        special.ndtri, special.ndtr, lambda eta: (special.log_ndtr(-eta), special.log_ndtr(eta))
    ),
    "cloglog": Link(
        lambda p: np.log(-np.log1p(-p)),
        lambda eta: -np.expm1(-np.exp(eta.clip(max=700))),
        _cloglog_sides,
    ),
    "loglog": Link(
        lambda p: -np.log(-np.log(p)),
        lambda eta: np.exp(-np.exp(-eta.clip(min=-700))),
        lambda eta: _cloglog_sides(-eta)[::-1],
    ),
}
