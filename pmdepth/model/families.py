"""Links and families, which turn a linear predictor into a prediction."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.distributions import DISTRIBUTIONS
from pmdepth.model.expressions import FUNCTIONS, Expression, Polynomial, apply
from pmdepth.model.registry import FAMILIES, GENERIC, HURDLE, MEAN, ZERO_INFLATED, Definition

#: Draws lie on one side of a link's pole if the mean of their signs is this near to 1 or -1.
POLE_TIE = 1e-12


OR_BY_ROW = " or as a linear predictor of named data"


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
    """Return `Link.log_sides` for a link whose distribution is symmetric about zero."""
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


@dataclass(frozen=True)
class Family:
    """A response family with its link.

    ``name`` is a key of `FAMILIES`, which may follow "zero_inflated_" or "hurdle_". The predictor
    then describes the part that is not the added zeros.

    A row has one linear predictor for each *output*. A ``categorical`` model has an output for each
    class. An ``ordinal`` one has one for each cutpoint: the predictor less the cutpoint, whose
    inverse link is the probability of a higher class. Other families have one output.
    """

    name: str
    link: str

    @classmethod
    def named(cls, name: str, link: str | None = None) -> Self:
        """Look up a family and a link as the user spells them."""
        given = str(name).lower().replace("_", "").replace("-", "")
        found = [
            prefix + own
            for own, each in FAMILIES.items()
            for prefix in _prefixes(each)
            if given in [(prefix + x).replace("_", "") for x in (own, *each.aliases)]
        ]
        if not found:
            raise ValueError(
                f"Unknown family {name!r}. Choose from {', '.join(FAMILIES)}. The name of a "
                f"family of numbers may follow {ZERO_INFLATED}_ or {HURDLE}_."
            )
        links = cls(found[0], "").definition.all_links
        if link is not None and link not in links:
            raise ValueError(
                f"The {found[0]} family has no link {link!r}. Choose from {', '.join(links)}."
            )
        return cls(found[0], link or links[0])

    @property
    def zeros(self) -> str | None:
        """How zeros are added to the family: `ZERO_INFLATED`, `HURDLE`, or None."""
        return next((x for x in (ZERO_INFLATED, HURDLE) if self.name.startswith(x)), None)

    @property
    def classifies(self) -> bool:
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
        return LINKS[self.link]

    @property
    def definition(self) -> Definition:
        return FAMILIES[self.without_zeros]

    @property
    def without_zeros(self) -> str:
        return self.name.removeprefix(f"{self.zeros}_")

    @property
    def predicts_mean(self) -> bool:
        """Whether the inverse link is the expected response, or the probability of a class."""
        return self.definition.location == MEAN and self.zeros is None

    @property
    def location(self) -> str:
        """What the inverse link of the predictor is, in words."""
        location = self.definition.location
        return location if self.zeros is None else f"{location} without the zero part"

    @property
    def auxiliary(self) -> tuple[str, ...]:
        """The names of the other parameters on which the expected response depends."""
        formulas = self.definition.mean, self.definition.nonzero if self.zeros == HURDLE else None
        needs = [name for each in formulas if each is not None for name in each.needs]
        return (*needs, *["psi"] * (self.zeros is not None))

    @property
    def all_parameters(self) -> tuple[str, ...]:
        """The names of the other parameters on which a new observation depends."""
        needs = DISTRIBUTIONS[self.without_zeros][0] if self.without_zeros in DISTRIBUTIONS else ()
        return tuple(dict.fromkeys([*self.auxiliary, *needs]))

    def knows_mean(self, auxiliary: Collection[str]) -> bool:
        """Whether the expected response follows from the predictor and these parameters."""
        has_formula = self.definition.location == MEAN or self.definition.mean is not None
        return has_formula and set(self.auxiliary) <= set(auxiliary)

    def has_mean(self, auxiliary: Mapping[str, Array]) -> bool:
        """Whether these draws of the other parameters all leave tails light enough for a mean.

        A parameter that is not among them differs between rows, and so may leave a row without.
        """
        name = self.definition.tail_index
        return name is None or bool(np.min(auxiliary.get(name, 0)) > 1)

    @property
    def why_no_mean(self) -> str:
        """Why `has_mean` is false, as a clause that follows "because"."""
        return (
            f"a {self.name} response has no mean unless {self.definition.tail_index} exceeds 1, "
            "and this model does not keep it above 1 in every draw and on every row"
        )

    def why_unknown(
        self, known: Collection[str], bounds: str | None, observed: bool = False
    ) -> str | None:
        """Say why the mean, or a new response if ``observed``, does not follow from ``known``."""
        needs = self.all_parameters if observed else self.auxiliary
        if bounds == "truncated":
            return "its response is truncated, which moves its mean"
        if self.name == GENERIC:
            return "its linear predictor does not drive the mean of a family that pmdepth knows"
        if missing := [name for name in needs if name not in known]:
            form = f"one number for all rows{OR_BY_ROW}"
            return f"that also needs {listed(missing)} from model=, as {form}"
        if observed and self.without_zeros not in DISTRIBUTIONS:
            return f"pmdepth does not keep what a {self.name} distribution needs"
        return None if observed or self.knows_mean(known) else f"a {self.name} response has no mean"

    def response_mean(
        self, location: Any, auxiliary: Mapping[str, Array], f: Callable[..., Any] | None = None
    ) -> Any:
        """Return the expected response, or the inverse link itself if `knows_mean` is false.

        It is NaN where the link gives a location that the family cannot have. ``f(name,
        *arguments)`` applies one of `FUNCTIONS`, by default in NumPy.
        """
        f = f or (lambda name, *arguments: FUNCTIONS[name].compute(*arguments))
        if self.definition.positive and self.link in ("identity", "inverse"):
            location = f("where", f("greater_equal", location, 0.0), location, np.nan)
        if not self.knows_mean(auxiliary):
            return location
        mean, formula, nonzero = location, self.definition.mean, self.definition.nonzero
        if formula is not None:
            mean = formula.compute(f, location, *map(auxiliary.get, formula.needs))
        if nonzero is not None and self.zeros == HURDLE:
            share = nonzero.compute(f, location, *map(auxiliary.get, nonzero.needs))
            mean = f("divide", mean, share)
        return mean if self.zeros is None else f("multiply", mean, auxiliary["psi"])

    def n_classes(self, outputs: int) -> int:
        return outputs if self.unordered else outputs + 1

    def contrasts(self, outputs: int) -> Array:
        """Return the matrix that turns a row's outputs into the quantities its predicates test.

        For unordered classes these are the differences of all pairs, and otherwise the outputs.
        """
        each = np.eye(outputs)
        if not self.unordered:
            return each
        return np.array([late - early for early, late in combinations(each, 2)])

    def cut(self, threshold: float) -> float:
        """Return the linear predictor whose inverse link is ``threshold``; 0 for a softmax."""
        if self.unordered:
            if threshold != 0.5:
                raise ValueError(
                    f"A categorical model picks its likeliest class and has no threshold; got "
                    f"threshold={threshold!r}. Leave it out."
                )
            return 0.0
        if self.link_function.decreasing:
            raise ValueError(
                f"Under the {self.link} link the mean has a pole, so whether it exceeds a "
                "threshold is not a linear decision. Leave out predicates='decision' and "
                "threshold=, which compares the means at every threshold, or fit with a log link."
            )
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

    def inverse_link(self, eta: Array) -> Array:
        """Return the location, which is the expected response only if `predicts_mean`."""
        return self.link_function.inverse(eta)

    def of_each_class(self, means: Array) -> Array:
        """Turn the probabilities of lying above each cutpoint into those of each class.

        The means of a softmax or of a regression are returned as they are.
        """
        if not self.classifies or self.unordered:
            return means
        between = means[..., :-1] - means[..., 1:]
        return np.concatenate([1 - means[..., :1], between, means[..., -1:]], axis=-1)

    def log_proba(self, eta: Array, temperature: float = 1.0) -> Array:
        """Return the log probability of each class. A temperature above 1 evens them out."""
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
        """Return the position of the class that `decide` would pick at these probabilities."""
        if self.unordered:
            return proba.argmax(axis=-1)
        return (1 - np.cumsum(proba, axis=-1)[..., :-1] > threshold).sum(axis=-1)


def _prefixes(definition: Definition) -> tuple[str, ...]:
    """Return the prefixes that a family's name may have, the empty one first."""
    if definition.response == "number":
        return "", f"{ZERO_INFLATED}_", f"{HURDLE}_"
    return ("", f"{ZERO_INFLATED}_") if definition.has_trials else ("",)
