"""Link functions: between a linear predictor and a mean or a probability."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from pmdepth.scoring.arrays import Array


class Link(NamedTuple):
    """All that pmdepth knows of one link function.

    Attributes
    ----------
    forward, inverse
        The link, and its inverse.
    log_sides
        For a probability p, returns log(1 - p) and log(p) without losing digits in the tails.
    means
        The values that a mean can take, in the words of an error message.
    additive
        Whether the mean is the linear predictor itself.
    multiplicative
        Whether the mean is a product with one factor for each term of the linear predictor.
    mirror
        The link that 1 - p follows when p follows this one, unless that is the same link.
    in_bambi
        Whether Bambi has a link of this name.
    """

    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    log_sides: Callable[[Array], tuple[Array, Array]] | None = None
    means: str = "between 0 and 1"
    additive: bool = False
    multiplicative: bool = False
    mirror: str | None = None
    in_bambi: bool = True


def _cloglog_sides(eta: Array) -> tuple[Array, Array]:
    rate = np.exp(eta.clip(-700, 700))
    return -rate, np.log(-np.expm1(-rate))


LINKS = {
    "identity": Link(lambda mean: mean, lambda eta: eta, means="finite", additive=True),
    "log": Link(np.log, np.exp, means="positive", multiplicative=True),
    "softmax": Link(np.log, lambda eta: special.softmax(eta, axis=-1)),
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
        mirror="loglog",
    ),
    "loglog": Link(
        lambda p: -np.log(-np.log(p)),
        lambda eta: np.exp(-np.exp(-eta.clip(min=-700))),
        lambda eta: _cloglog_sides(-eta)[::-1],
        mirror="cloglog",
        in_bambi=False,
    ),
}
