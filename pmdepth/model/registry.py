"""The registry of response families: what each one's linear predictor drives, and its mean."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special


class LocationFormula(NamedTuple):
    """A function of a family's location, which is the inverse link, and of other parameters.

    Attributes
    ----------
    needs
        The names of the other parameters, which are PyMC's.
    compute
        Takes ``f``, the location, and a value for each of ``needs``. They are touched only through
        ``f(name, *arguments)``, which applies one of `expressions.FUNCTIONS`, so that NumPy and the
        exports share the formula.
    text
        The formula in the manual's words.
    by_row
        False if it needs a function that the exports lack, so that ``needs`` cannot vary by row.
    """

    needs: tuple[str, ...]
    compute: Callable[..., Any]
    text: str
    by_row: bool = True


class Definition(NamedTuple):
    """All that pmdepth knows of one family. A new likelihood needs only a new entry of `FAMILIES`.

    Attributes
    ----------
    response
        A "number", one of two classes ("binary"), or one of several "ordered" or "unordered" ones.
    links
        Its usual links, the default first.
    pymc, pymc_mean
        The name of PyMC's random variable, as in ``pm.Normal.dist().owner.op.name``, and its
        location in terms of that variable's parameters, under the names that formulas use.
    bambi
        The name of Bambi's class for it.
    aliases
        Other names that users may give it.
    has_trials
        Whether each row counts successes in a number of trials, which is PyMC's first parameter.
    sklearn
        The estimator of scikit-learn that stands for it under a log link.
    other_links
        The links that it may also have.
    location
        What the inverse link of the predictor is, in words. `MEAN` if it is the expected response.
    mean
        The expected response, if the location is something else and there is a formula.
    nonzero
        The probability of a count above zero, by which a hurdle model divides. None if that is 1.
    positive
        Whether the location must be positive.
    on_response_scale
        Whether the location has the units of the response, and can be drawn beside it.
    counts_classes
        Whether a row of the response holds a count for each class.
    """

    response: Literal["number", "binary", "ordered", "unordered"]
    links: tuple[str, ...]
    pymc: str | None = None
    pymc_mean: Callable[..., Any] | None = None
    bambi: str | None = None
    aliases: tuple[str, ...] = ()
    has_trials: bool = False
    sklearn: str = "PoissonRegressor"
    other_links: tuple[str, ...] = ()
    location: str = "the mean"
    mean: LocationFormula | None = None
    nonzero: LocationFormula | None = None
    positive: bool = False
    on_response_scale: bool = True
    counts_classes: bool = False

    @property
    def all_links(self) -> tuple[str, ...]:
        """The usual links, and then the others."""
        return tuple(dict.fromkeys(self.links + self.other_links))


MEAN = Definition._field_defaults["location"]

#: The family of a linear predictor whose likelihood is unknown, or that drives another parameter.
GENERIC = "generic"

#: The prefixes that add zeros to a family. ``psi`` is the probability of the family's own part.
ZERO_INFLATED, HURDLE = "zero_inflated", "hurdle"

_OF_PROBABILITY = ("logit", "probit", "cloglog", "loglog")
_OF_NUMBER = ("identity", "log", "softplus", "inverse")


def _real(bambi: str | None = None, **fields: Any) -> Definition:
    """Define a family whose location is any number."""
    return Definition("number", ("identity", "log"), bambi=bambi, other_links=_OF_NUMBER, **fields)


def _positive(bambi: str | None = None, **fields: Any) -> Definition:
    """Define a family whose location is a positive number."""
    fields = {"other_links": _OF_NUMBER, "sklearn": "GammaRegressor"} | fields
    return Definition("number", ("log",), bambi=bambi, positive=True, **fields)


def _shifted(needs: tuple[str, ...], shift: Callable[..., Any], text: str) -> LocationFormula:
    return LocationFormula(needs, lambda f, mu, *others: f("add", mu, shift(f, *others)), text)


def _one_less_exp(f: Callable[..., Any], power: Any) -> Any:
    return f("negative", f("expm1", power))


FAMILIES = {
    "bernoulli": Definition("binary", _OF_PROBABILITY, "bernoulli", lambda p: p, "Bernoulli"),
    "binomial": Definition(
        "binary", _OF_PROBABILITY, "binomial", lambda trials, p: p, "Binomial", has_trials=True
    ),
    "betabinomial": Definition(
        "binary",
        _OF_PROBABILITY,
        bambi="BetaBinomial",
        has_trials=True,
        pymc="beta_binomial",
        pymc_mean=lambda trials, alpha, beta: alpha / (alpha + beta),
    ),
    "categorical": Definition("unordered", ("softmax",), "categorical", lambda p: p, "Categorical"),
    "multinomial": Definition(
        "unordered",
        ("softmax",),
        bambi="Multinomial",
        counts_classes=True,
        pymc="multinomial",
        pymc_mean=lambda n, p: p,
    ),
    # The expected shares are the softmax of the logarithms of the concentrations.
    "dirichlet_multinomial": Definition(
        "unordered",
        ("softmax",),
        bambi="DirichletMultinomial",
        counts_classes=True,
        pymc="dirichlet_multinomial",
        pymc_mean=lambda n, a: a / a.sum(axis=-1, keepdims=True),
    ),
    "ordinal": Definition(
        "ordered",
        _OF_PROBABILITY,
        "categorical",
        lambda p: p,
        "Cumulative",
        aliases=("cumulative",),
    ),
    "gaussian": _real(
        "Gaussian", pymc="normal", pymc_mean=lambda mu, sigma: mu, aliases=("normal",)
    ),
    "t": _real("StudentT", pymc="t", pymc_mean=lambda nu, mu, sigma: mu, aliases=("studentt",)),
    "laplace": _real("Laplace", pymc="laplace", pymc_mean=lambda mu, b: mu),
    "logistic_errors": _real(pymc="logistic", pymc_mean=lambda mu, s: mu),
    "cauchy": _real(location="the median", pymc="cauchy", pymc_mean=lambda alpha, beta: alpha),
    "asymmetriclaplace": _real(
        "AsymmetricLaplace",
        location="the quantile mu",
        mean=_shifted(
            ("b", "kappa"),
            lambda f, b, kappa: f("divide", f("subtract", f("divide", 1.0, kappa), kappa), b),
            "mu + (1/kappa - kappa) / b",
        ),
        pymc="asymmetriclaplace",
        pymc_mean=lambda b, kappa, mu: mu,
    ),
    "skewnormal": _real(
        location="the location mu",
        mean=_shifted(
            ("sigma", "alpha"),
            lambda f, sigma, alpha: f(
                "multiply", sigma, f("sin", f("arctan", alpha)), (2 / np.pi) ** 0.5
            ),
            "mu + sigma * alpha * sqrt(2 / pi / (1 + alpha**2))",
        ),
        pymc="skewnormal",
        pymc_mean=lambda mu, sigma, alpha: mu,
    ),
    "exgaussian": _real(
        "ExGaussian",
        location="the normal part's mean mu",
        mean=_shifted(("nu",), lambda f, nu: nu, "mu + nu"),
        pymc="exgaussian",
        pymc_mean=lambda mu, sigma, nu: mu,
    ),
    "gumbel": _real(
        location="the mode mu",
        mean=_shifted(
            ("beta",), lambda f, beta: f("multiply", np.euler_gamma, beta), "mu + 0.5772 * beta"
        ),
        pymc="gumbel",
        pymc_mean=lambda mu, beta: mu,
    ),
    "lognormal": _real(
        "LogNormal",
        location="the logarithm's mean mu",
        on_response_scale=False,
        mean=LocationFormula(
            ("sigma",),
            lambda f, mu, sigma: f("exp", f("add", mu, f("multiply", sigma, sigma, 0.5))),
            "exp(mu + sigma**2 / 2)",
        ),
        pymc="lognormal",
        pymc_mean=lambda mu, sigma: mu,
    ),
    "vonmises": Definition(
        "number",
        ("identity",),
        bambi="VonMises",
        location="the unwrapped mean direction",
        pymc="vonmises",
        pymc_mean=lambda mu, kappa: mu,
    ),
    "beta": Definition(
        "number",
        _OF_PROBABILITY,
        bambi="Beta",
        pymc="beta",
        pymc_mean=lambda alpha, beta: alpha / (alpha + beta),
    ),
    "poisson": _positive(
        "Poisson",
        pymc="poisson",
        pymc_mean=lambda mu: mu,
        sklearn="PoissonRegressor",
        nonzero=LocationFormula(
            (), lambda f, mu: _one_less_exp(f, f("negative", mu)), "1 - exp(-mu)"
        ),
    ),
    "negativebinomial": _positive(
        "NegativeBinomial",
        pymc="negative_binomial",
        pymc_mean=lambda alpha, p: alpha * (1 - p) / p,
        sklearn="PoissonRegressor",
        other_links=(*_OF_NUMBER, "cloglog"),
        nonzero=LocationFormula(
            ("alpha",),
            lambda f, mu, alpha: _one_less_exp(
                f, f("multiply", f("log1p", f("divide", mu, alpha)), f("negative", alpha))
            ),
            "1 - (1 + mu/alpha)**-alpha",
        ),
    ),
    "gamma": _positive("Gamma", pymc="gamma", pymc_mean=lambda alpha, scale: alpha * scale),
    "exponential": _positive("Exponential", pymc="exponential", pymc_mean=lambda scale: scale),
    "wald": _positive(
        "Wald",
        aliases=("inversegaussian",),
        other_links=(*_OF_NUMBER, "inverse_squared"),
        pymc="wald",
        pymc_mean=lambda mu, lam, alpha: mu + alpha,
    ),
    # Bambi's predictor drives a Weibull's mean, and most PyMC models' its scale.
    "weibull": _positive("Weibull", pymc="weibull", pymc_mean=lambda alpha, mean: mean),
    "weibull_scale": _positive(
        location="the scale beta",
        mean=LocationFormula(
            ("alpha",),
            lambda f, beta, alpha: f("multiply", beta, special.gamma(1 + 1 / alpha)),
            "beta * gamma(1 + 1/alpha)",
            by_row=False,
        ),
        pymc="weibull",
        pymc_mean=lambda alpha, beta: beta,
    ),
    GENERIC: Definition(
        "number",
        ("identity",),
        other_links=(*_OF_NUMBER, *_OF_PROBABILITY, "inverse_squared"),
        location="the inverse link of the predictor",
        on_response_scale=False,
    ),
}
