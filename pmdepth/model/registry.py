"""The table of response families: which parameter the predictor gives, and the family's mean."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special


class LocationFormula(NamedTuple):
    """A function of a family's *location*, which is the inverse link, and its other parameters."""

    #: The names of the other parameters, as in PyMC.
    needs: tuple[str, ...]
    #: Takes ``f``, the location and those parameters. All its arithmetic goes through ``f(name,
    #: *arguments)``, which applies one of `FUNCTIONS`, so that NumPy, SQL and ONNX share it.
    compute: Callable[..., Any]
    #: The formula as the manual writes it.
    text: str
    #: Whether the other parameters may vary by row. They may not if the exports lack a function.
    by_row: bool = True


class Definition(NamedTuple):
    """One family's links, names and mean. Its SciPy form is in `distributions.DISTRIBUTIONS`."""

    response: Literal["number", "binary", "ordered", "unordered"]
    #: Its usual links, the default first.
    links: tuple[str, ...]
    #: The name of PyMC's random variable, as in ``pm.Normal.dist().owner.op.name``.
    pymc: str | None = None
    #: Gives the location from that variable's parameters. The arguments' names are those that a
    #: `LocationFormula` uses.
    pymc_mean: Callable[..., Any] | None = None
    #: The name of Bambi's class for the family.
    bambi: str | None = None
    aliases: tuple[str, ...] = ()
    #: Whether each row counts successes in a number of trials, which is PyMC's first parameter.
    has_trials: bool = False
    #: The estimator of scikit-learn that stands for it under a log link.
    sklearn: str = "PoissonRegressor"
    other_links: tuple[str, ...] = ()
    #: What the inverse link of the predictor is, in words.
    location: str = "the mean"
    #: The expected response, if the location is something else and there is a formula.
    mean: LocationFormula | None = None
    #: The probability of a count above zero, by which a hurdle model divides. None if that is 1.
    nonzero: LocationFormula | None = None
    #: Whether the location must be positive.
    positive: bool = False
    #: Whether the location has the units of the response, and can be drawn beside it.
    on_response_scale: bool = True
    #: Whether a row of the response holds a count for each class.
    counts_classes: bool = False
    #: The parameter, if any, that must exceed 1 for the response to have a mean.
    tail_index: str | None = None

    @property
    def all_links(self) -> tuple[str, ...]:
        """The usual links, and then the others."""
        return tuple(dict.fromkeys(self.links + self.other_links))


MEAN = Definition._field_defaults["location"]

#: The family of a linear predictor whose likelihood is unknown, or that gives another parameter.
GENERIC = "generic"

#: The prefixes that add zeros to a family. ``psi`` is the probability of the family's own part.
ZERO_INFLATED, HURDLE = "zero_inflated", "hurdle"

_OF_PROBABILITY = ("logit", "probit", "cloglog", "loglog")
_OF_NUMBER = ("identity", "log", "softplus", "inverse")


# Each of these defines a kind of family, and takes `Definition`'s arguments from ``pymc`` on.
_binary = partial(Definition, "binary", _OF_PROBABILITY)
_ordered = partial(Definition, "ordered", _OF_PROBABILITY)
_softmax = partial(Definition, "unordered", ("softmax",))
_real = partial(Definition, "number", ("identity", "log"), other_links=_OF_NUMBER)
_count = partial(Definition, "number", ("log",), other_links=_OF_NUMBER, positive=True)
_positive = partial(_count, sklearn="GammaRegressor")


def _asymmetric_laplace_mean(f: Callable[..., Any], mu: Any, b: Any, kappa: Any) -> Any:
    return f("add", mu, f("divide", f("subtract", f("divide", 1.0, kappa), kappa), b))


def _skew_normal_mean(f: Callable[..., Any], mu: Any, sigma: Any, alpha: Any) -> Any:
    return f("add", mu, f("multiply", sigma, f("sin", f("arctan", alpha)), (2 / np.pi) ** 0.5))


def _negative_binomial_nonzero(f: Callable[..., Any], mu: Any, alpha: Any) -> Any:
    log_of_zero = f("multiply", f("log1p", f("divide", mu, alpha)), f("negative", alpha))
    return f("negative", f("expm1", log_of_zero))


FAMILIES = {
    "bernoulli": _binary("bernoulli", lambda p: p, "Bernoulli"),
    "binomial": _binary("binomial", lambda trials, p: p, "Binomial", has_trials=True),
    "betabinomial": _binary(
        "beta_binomial",
        lambda trials, alpha, beta: alpha / (alpha + beta),
        "BetaBinomial",
        has_trials=True,
    ),
    "categorical": _softmax("categorical", lambda p: p, "Categorical"),
    "multinomial": _softmax("multinomial", lambda n, p: p, "Multinomial", counts_classes=True),
    # The expected shares are the softmax of the logarithms of the concentrations.
    "dirichlet_multinomial": _softmax(
        "dirichlet_multinomial",
        lambda n, a: a / a.sum(axis=-1, keepdims=True),
        "DirichletMultinomial",
        counts_classes=True,
    ),
    "ordinal": _ordered("categorical", lambda p: p, "Cumulative", aliases=("cumulative",)),
    "gaussian": _real("normal", lambda mu, sigma: mu, "Gaussian", aliases=("normal",)),
    "t": _real("t", lambda nu, mu, sigma: mu, "StudentT", aliases=("studentt",), tail_index="nu"),
    "laplace": _real("laplace", lambda mu, b: mu, "Laplace"),
    "logistic_errors": _real("logistic", lambda mu, s: mu),
    "cauchy": _real("cauchy", lambda alpha, beta: alpha, location="the median"),
    "asymmetriclaplace": _real(
        "asymmetriclaplace",
        lambda b, kappa, mu: mu,
        "AsymmetricLaplace",
        location="the quantile mu",
        mean=LocationFormula(
            ("b", "kappa"), _asymmetric_laplace_mean, "mu + (1/kappa - kappa) / b"
        ),
    ),
    "skewnormal": _real(
        "skewnormal",
        lambda mu, sigma, alpha: mu,
        location="the location mu",
        mean=LocationFormula(
            ("sigma", "alpha"),
            _skew_normal_mean,
            "mu + sigma * alpha * sqrt(2 / pi / (1 + alpha**2))",
        ),
    ),
    "exgaussian": _real(
        "exgaussian",
        lambda mu, sigma, nu: mu,
        "ExGaussian",
        location="the normal part's mean mu",
        mean=LocationFormula(("nu",), lambda f, mu, nu: f("add", mu, nu), "mu + nu"),
    ),
    "gumbel": _real(
        "gumbel",
        lambda mu, beta: mu,
        location="the mode mu",
        mean=LocationFormula(
            ("beta",),
            lambda f, mu, beta: f("add", mu, f("multiply", np.euler_gamma, beta)),
            "mu + 0.5772 * beta",
        ),
    ),
    "lognormal": _real(
        "lognormal",
        lambda mu, sigma: mu,
        "LogNormal",
        location="the logarithm's mean mu",
        on_response_scale=False,
        mean=LocationFormula(
            ("sigma",),
            lambda f, mu, sigma: f("exp", f("add", mu, f("multiply", sigma, sigma, 0.5))),
            "exp(mu + sigma**2 / 2)",
        ),
    ),
    "vonmises": Definition(
        "number",
        ("identity",),
        "vonmises",
        lambda mu, kappa: mu,
        "VonMises",
        location="the unwrapped mean direction",
    ),
    "beta": Definition(
        "number", _OF_PROBABILITY, "beta", lambda alpha, beta: alpha / (alpha + beta), "Beta"
    ),
    "poisson": _count(
        "poisson",
        lambda mu: mu,
        "Poisson",
        nonzero=LocationFormula(
            (), lambda f, mu: f("negative", f("expm1", f("negative", mu))), "1 - exp(-mu)"
        ),
    ),
    "negativebinomial": _count(
        "negative_binomial",
        lambda alpha, p: alpha * (1 - p) / p,
        "NegativeBinomial",
        other_links=(*_OF_NUMBER, "cloglog"),
        nonzero=LocationFormula(
            ("alpha",), _negative_binomial_nonzero, "1 - (1 + mu/alpha)**-alpha"
        ),
    ),
    "gamma": _positive("gamma", lambda alpha, scale: alpha * scale, "Gamma"),
    "exponential": _positive("exponential", lambda scale: scale, "Exponential"),
    "wald": _positive(
        "wald",
        lambda mu, lam, alpha: mu + alpha,
        "Wald",
        aliases=("inversegaussian",),
        other_links=(*_OF_NUMBER, "inverse_squared"),
    ),
    # In Bambi the predictor gives a Weibull's mean, and in most PyMC models its scale.
    "weibull": _positive("weibull", lambda alpha, mean: mean, "Weibull"),
    "weibull_scale": _positive(
        "weibull",
        lambda alpha, beta: beta,
        location="the scale beta",
        mean=LocationFormula(
            ("alpha",),
            lambda f, beta, alpha: f("multiply", beta, special.gamma(1 + 1 / alpha)),
            "beta * gamma(1 + 1/alpha)",
            by_row=False,
        ),
    ),
    GENERIC: Definition(
        "number",
        ("identity",),
        other_links=(*_OF_NUMBER, *_OF_PROBABILITY, "inverse_squared"),
        location="the inverse link of the predictor",
        on_response_scale=False,
    ),
}
