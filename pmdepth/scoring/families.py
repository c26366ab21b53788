"""The registry of response families, and how each turns a linear predictor into a prediction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special

from pmdepth.scoring.arrays import Array
from pmdepth.scoring.links import LINKS, Link


class Definition(NamedTuple):
    """All that pmdepth knows of one family. A new likelihood needs only a new entry of `FAMILIES`.

    Attributes
    ----------
    response
        A "number", one of two classes ("binary"), or one of several "ordered" or "unordered" ones.
    links
        The links that it may have, the default first.
    pymc, pymc_mean
        The name of PyMC's random variable, as in ``pm.Normal.dist().owner.op.name``, and its mean
        in terms of that variable's parameters.
    bambi
        The name of Bambi's class for it.
    aliases
        Other names that users may give it.
    has_trials
        Whether each row counts successes in a number of trials, which is PyMC's first parameter.
    sklearn
        The estimator of scikit-learn that stands for it under a log link.
    pymc_classes
        What PyMC's users call it, for the list of supported likelihoods. By default, ``pymc``.
    """

    response: Literal["number", "binary", "ordered", "unordered"]
    links: tuple[str, ...]
    pymc: str | None = None
    pymc_mean: Callable[..., Any] | None = None
    bambi: str | None = None
    aliases: tuple[str, ...] = ()
    has_trials: bool = False
    sklearn: str = "PoissonRegressor"
    pymc_classes: str | None = None


_OF_PROBABILITY = ("logit", "probit", "cloglog", "loglog")

FAMILIES = {
    "bernoulli": Definition(
        "binary", _OF_PROBABILITY, "bernoulli", lambda p: p, "Bernoulli", pymc_classes="Bernoulli"
    ),
    "binomial": Definition(
        "binary",
        _OF_PROBABILITY,
        "binomial",
        lambda trials, p: p,
        "Binomial",
        has_trials=True,
        pymc_classes="Binomial",
    ),
    "categorical": Definition(
        "unordered",
        ("softmax",),
        "categorical",
        lambda p: p,
        "Categorical",
        pymc_classes="Categorical",
    ),
    "ordinal": Definition(
        "ordered",
        _OF_PROBABILITY,
        "categorical",
        lambda p: p,
        "Cumulative",
        aliases=("cumulative",),
        pymc_classes="OrderedLogistic, OrderedProbit",
    ),
    "gaussian": Definition(
        "number",
        ("identity", "log"),
        "normal",
        lambda mu, sigma: mu,
        "Gaussian",
        aliases=("normal",),
        pymc_classes="Normal",
    ),
    "t": Definition(
        "number",
        ("identity", "log"),
        "t",
        lambda nu, mu, sigma: mu,
        "StudentT",
        aliases=("studentt",),
        pymc_classes="StudentT",
    ),
    "poisson": Definition(
        "number", ("log",), "poisson", lambda mu: mu, "Poisson", pymc_classes="Poisson"
    ),
    "negativebinomial": Definition(
        "number",
        ("log",),
        "negative_binomial",
        lambda n, p: n * (1 - p) / p,
        "NegativeBinomial",
        pymc_classes="NegativeBinomial",
    ),
    "gamma": Definition(
        "number",
        ("log",),
        "gamma",
        lambda shape, scale: shape * scale,
        "Gamma",
        sklearn="GammaRegressor",
        pymc_classes="Gamma",
    ),
}


@dataclass(frozen=True)
class Family:
    """A response family with its link.

    Linear predictors have a last axis of outputs: one a class for ``categorical``, one a
    cutpoint for ``ordinal`` (the predictor less the cutpoint, whose inverse link is the
    probability of a higher class), and of length one otherwise.
    """

    name: str
    link: str

    @classmethod
    def named(cls, name: str, link: str | None = None) -> Family:
        """Look up a family by the user's words."""
        key = str(name).lower().replace("_", "")
        key = next((own for own, each in FAMILIES.items() if key in each.aliases), key)
        if key not in FAMILIES:
            raise ValueError(f"Unknown family {name!r}. Choose from {', '.join(FAMILIES)}.")
        if link is not None and link not in FAMILIES[key].links:
            links = ", ".join(FAMILIES[key].links)
            raise ValueError(f"The {key} family has no link {link!r}. Choose from {links}.")
        return cls(key, link or FAMILIES[key].links[0])

    @property
    def classifies(self) -> bool:
        """Whether the response is a class."""
        return self.definition.response != "number"

    @property
    def ordered(self) -> bool:
        """Whether the classes are ordered, so that there is an output for each cutpoint."""
        return self.definition.response == "ordered"

    @property
    def unordered(self) -> bool:
        """Whether the classes compete in a softmax, so that there is an output for each."""
        return self.definition.response == "unordered"

    @property
    def several_outputs(self) -> bool:
        """Whether a row has several linear predictors, and a probability for each class."""
        return self.ordered or self.unordered

    @property
    def link_function(self) -> Link:
        """The link's entry in the registry of links."""
        return LINKS[self.link]

    @property
    def definition(self) -> Definition:
        """The family's entry in the registry."""
        return FAMILIES[self.name]

    def n_classes(self, outputs: int) -> int:
        """Return the number of classes that so many outputs tell apart."""
        return outputs if self.unordered else outputs + 1

    def contrasts(self, outputs: int) -> Array:
        """Return the (predicates, outputs) matrix that turns outputs into predicates."""
        each = np.eye(outputs)
        if not self.unordered:
            return each
        return np.array(
            [each[late] - each[early] for early, late in combinations(range(outputs), 2)]
        )

    def cut(self, threshold: float) -> float:
        """Return the linear predictor at which the mean response equals ``threshold``."""
        if self.unordered:
            if threshold != 0.5:
                raise ValueError(
                    f"A categorical model picks its likeliest class and has no threshold; got "
                    f"threshold={threshold!r}. Leave it out."
                )
            return 0.0
        with np.errstate(all="ignore"):
            cut = float(self.link_function.forward(np.asarray(threshold, dtype=float)))
        if not np.isfinite(cut):
            allowed = self.link_function.means
            raise ValueError(f"threshold must be {allowed} for this link; got {threshold!r}.")
        return cut

    def decide(self, eta: Array, threshold: float) -> Array:
        """Return the position of the predicted class. A tie goes to the earlier class."""
        if self.unordered:
            return eta.argmax(axis=-1)
        return (eta > self.cut(threshold)).sum(axis=-1)

    def mean(self, eta: Array) -> Array:
        """Return the inverse link of each output."""
        return self.link_function.inverse(eta)

    def expected(self, eta: Array) -> Array:
        """Return the probability of each class, or the expected response, on a last axis."""
        means = self.mean(eta)
        if self.classifies and not self.unordered:
            return -np.diff(means, prepend=1, append=0)
        return means

    def log_proba(self, eta: Array, temperature: float = 1.0) -> Array:
        """Return the log probability of each class, tempered about the point of even odds."""
        if self.unordered:
            return special.log_softmax(eta / temperature, axis=-1)
        log_sides, even = self.link_function.log_sides, self.cut(0.5)
        assert log_sides is not None
        up_to, beyond = log_sides(even + (eta - even) / temperature)
        # A middle class lies between two cuts. The difference is taken in the nearer tail.
        low = up_to[..., 1:] < beyond[..., :-1]
        outer = np.where(low, up_to[..., 1:], beyond[..., :-1])
        inner = np.where(low, up_to[..., :-1], beyond[..., 1:])
        middle = outer + np.log(np.maximum(-np.expm1(np.minimum(inner - outer, 0)), 1e-300))
        return np.concatenate([up_to[..., :1], middle, beyond[..., -1:]], axis=-1)

    def decide_by_proba(self, proba: Array, threshold: float) -> Array:
        """Return the position of the class that the probabilities call for."""
        if self.unordered:
            return proba.argmax(axis=-1)
        return (1 - np.cumsum(proba, axis=-1)[..., :-1] > threshold).sum(axis=-1)
