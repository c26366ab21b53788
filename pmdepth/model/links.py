"""Link functions, which turn a mean or a probability into a linear predictor and back."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from pmdepth.core.arrays import Array
from pmdepth.model.expressions import Expression, Polynomial, apply


class Link(NamedTuple):
    """A link function and its inverse."""

    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    #: The inverse as an expression, for the exports. The softmax joins outputs, and has none.
    expression: Callable[[Expression], Expression] | None = None
    #: Gives log(1 - p) and log(p) from the predictor, without losing digits in the tails.
    log_sides: Callable[[Array], tuple[Array, Array]] | None = None
    #: The values that a mean can take, in the words of an error message.
    means: str = "between 0 and 1"
    #: Whether the mean is the sum of the terms, and whether it is a product over the terms.
    additive: bool = False
    multiplicative: bool = False
    #: The link that 1 - p follows when p follows this one, unless that is the same link.
    mirror: str | None = None
    #: Whether the mean falls as the predictor rises. Such a link has a pole at zero.
    decreasing: bool = False


def _sides(log_cdf: Callable[[Array], Array]) -> Callable[[Array], tuple[Array, Array]]:
    return lambda eta: (log_cdf(-eta), log_cdf(eta))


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
    """Return a power that is infinite at its pole and NaN where it has no value, silently."""
    return np.errstate(divide="ignore", invalid="ignore")(lambda x: np.power(x, exponent))


LINKS = {
    "identity": Link(lambda x: x, lambda x: x, lambda x: x, means="finite", additive=True),
    "log": Link(np.log, np.exp, partial(apply, "exp"), means="positive", multiplicative=True),
    "softplus": Link(
        lambda mean: mean + np.log(-np.expm1(-mean)),
        lambda eta: np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta))),
        _softplus,
        means="positive",
    ),
    "inverse": Link(
        _power(-1.0),
        _power(-1.0),
        partial(apply, "divide", 1),
        means="other than zero",
        decreasing=True,
    ),
    "inverse_squared": Link(
        _power(-2.0),
        _power(-0.5),
        lambda eta: apply("divide", 1, apply("sqrt", eta)),
        means="positive",
        decreasing=True,
    ),
    "softmax": Link(np.log, partial(special.softmax, axis=-1)),
    "logit": Link(special.logit, special.expit, partial(apply, "expit"), _sides(special.log_expit)),
    "probit": Link(special.ndtri, special.ndtr, _normal_cdf, _sides(special.log_ndtr)),
    "cloglog": Link(
        lambda p: np.log(-np.log1p(-p)),
        lambda eta: -np.expm1(-np.exp(eta.clip(max=700))),
        lambda eta: apply("negative", apply("expm1", _minus_exp(eta))),
        _cloglog_sides,
        mirror="loglog",
    ),
    "loglog": Link(
        lambda p: -np.log(-np.log(p)),
        lambda eta: np.exp(-np.exp(-eta.clip(min=-700))),
        lambda eta: apply("exp", _minus_exp(apply("negative", eta))),
        lambda eta: _cloglog_sides(-eta)[::-1],
        mirror="cloglog",
    ),
}
