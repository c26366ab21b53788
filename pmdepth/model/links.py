"""Link functions: between a linear predictor and a mean or a probability."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from pmdepth.core.arrays import Array
from pmdepth.model.expressions import Expression, Polynomial, apply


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
    expression
        The inverse as an expression of the linear predictor, which the exports translate. The
        softmax has none, since it joins several outputs.
    decreasing
        Whether the mean falls as the predictor rises. Such a link has a pole at zero.
    """

    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    log_sides: Callable[[Array], tuple[Array, Array]] | None = None
    means: str = "between 0 and 1"
    additive: bool = False
    multiplicative: bool = False
    mirror: str | None = None
    expression: Callable[[Expression], Expression] | None = None
    decreasing: bool = False


def _cloglog_sides(eta: Array) -> tuple[Array, Array]:
    rate = np.exp(eta.clip(-700, 700))
    return -rate, np.log(-np.expm1(-rate))


def _normal_cdf(eta: Expression) -> Expression:
    """Return the normal distribution function, to a relative 1e-11, without an error function.

    A tail's area is exp(-z**2 / 2) times a smooth function of 1 / (4 + z), which is interpolated.
    """
    far = 40.0  # The area beyond this is zero in double precision.
    start = 1 / (4 + far)
    ratio = np.polynomial.Chebyshev.interpolate(
        lambda t: special.erfcx((1 / (t + start) - 4) / np.sqrt(2)) / 2, 16, (0, 1 / 4 - start)
    )
    powers = ratio.convert(kind=np.polynomial.Polynomial).coef
    z = apply("minimum", apply("abs", eta), far)
    smooth = Polynomial(apply("divide", 1, apply("add", z, 4)), np.array([start]), powers[None])
    tail = apply("multiply", apply("exp", apply("multiply", z, z, -0.5)), smooth)
    return apply("where", apply("less", eta, 0), tail, apply("subtract", 1, tail))


def _minus_exp(eta: Expression) -> Expression:
    return apply("negative", apply("exp", eta))


def _softplus(eta: Expression) -> Expression:
    rest = apply("log1p", apply("exp", apply("negative", apply("abs", eta))))
    return apply("add", apply("maximum", eta, 0), rest)


def _power(exponent: float) -> Callable[[Array], Array]:
    """Return a power that is infinite at its pole, and NaN where it has no value."""

    def power(values: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.power(values, exponent)

    return power


LINKS = {
    "identity": Link(
        lambda mean: mean,
        lambda eta: eta,
        means="finite",
        additive=True,
        expression=lambda eta: eta,
    ),
    "log": Link(
        np.log,
        np.exp,
        means="positive",
        multiplicative=True,
        expression=lambda eta: apply("exp", eta),
    ),
    "softplus": Link(
        lambda mean: mean + np.log(-np.expm1(-mean)),
        lambda eta: np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta))),
        means="positive",
        expression=_softplus,
    ),
    "inverse": Link(
        _power(-1.0),
        _power(-1.0),
        means="other than zero",
        expression=lambda eta: apply("divide", 1, eta),
        decreasing=True,
    ),
    "inverse_squared": Link(
        _power(-2.0),
        _power(-0.5),
        means="positive",
        expression=lambda eta: apply("divide", 1, apply("sqrt", eta)),
        decreasing=True,
    ),
    "softmax": Link(np.log, lambda eta: special.softmax(eta, axis=-1)),
    "logit": Link(
        special.logit,
        special.expit,
        lambda eta: (special.log_expit(-eta), special.log_expit(eta)),
        expression=lambda eta: apply("expit", eta),
    ),
    "probit": Link(
        special.ndtri,
        special.ndtr,
        lambda eta: (special.log_ndtr(-eta), special.log_ndtr(eta)),
        expression=_normal_cdf,
    ),
    "cloglog": Link(
        lambda p: np.log(-np.log1p(-p)),
        lambda eta: -np.expm1(-np.exp(eta.clip(max=700))),
        _cloglog_sides,
        mirror="loglog",
        expression=lambda eta: apply("negative", apply("expm1", _minus_exp(eta))),
    ),
    "loglog": Link(
        lambda p: -np.log(-np.log(p)),
        lambda eta: np.exp(-np.exp(-eta.clip(min=-700))),
        lambda eta: _cloglog_sides(-eta)[::-1],
        mirror="cloglog",
        expression=lambda eta: apply("exp", _minus_exp(apply("negative", eta))),
    ),
}
