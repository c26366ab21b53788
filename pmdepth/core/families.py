"""Links and response families: from linear predictors to decisions, probabilities and means."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import special

from pmdepth.core.cloud import SHARE_TIE
from pmdepth.core.rows import Array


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

_BINARY = ("logit", "probit", "cloglog", "loglog")

#: The links of each family, the default first.
FAMILIES = {
    "bernoulli": _BINARY,
    "binomial": _BINARY,
    "categorical": ("softmax",),
    "ordinal": _BINARY,
    "gaussian": ("identity", "log"),
    "t": ("identity", "log"),
    "poisson": ("log",),
    "negativebinomial": ("log",),
    "gamma": ("log",),
}

_ALIASES = {"normal": "gaussian", "studentt": "t", "cumulative": "ordinal"}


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
        key = _ALIASES.get(key, key)
        if key not in FAMILIES:
            raise ValueError(f"Unknown family {name!r}. Choose from {', '.join(FAMILIES)}.")
        if link is not None and link not in FAMILIES[key]:
            raise ValueError(
                f"The {key} family has no link {link!r}. Choose from {', '.join(FAMILIES[key])}."
            )
        return cls(key, link or FAMILIES[key][0])

    @property
    def classifies(self) -> bool:
        """Whether the response is a class."""
        return self.link not in ("identity", "log")

    def n_classes(self, outputs: int) -> int:
        """Return the number of classes that so many outputs tell apart."""
        return outputs if self.link == "softmax" else outputs + 1

    def contrasts(self, outputs: int) -> Array:
        """Return the (predicates, outputs) matrix that turns outputs into predicates."""
        each = np.eye(outputs)
        if self.link != "softmax":
            return each
        return np.array(
            [each[late] - each[early] for early, late in combinations(range(outputs), 2)]
        )

    def cut(self, threshold: float) -> float:
        """Return the linear predictor at which the mean response equals ``threshold``."""
        if self.link == "softmax":
            if threshold != 0.5:
                raise ValueError(
                    f"A categorical model picks its likeliest class and has no threshold; got "
                    f"threshold={threshold!r}. Leave it out."
                )
            return 0.0
        with np.errstate(all="ignore"):
            cut = float(LINKS[self.link].forward(np.asarray(threshold, dtype=float)))
        if not np.isfinite(cut):
            allowed = {"identity": "finite", "log": "positive"}.get(self.link, "between 0 and 1")
            raise ValueError(f"threshold must be {allowed} for this link; got {threshold!r}.")
        return cut

    def decide(self, eta: Array, threshold: float) -> Array:
        """Return the position of the predicted class. A tie goes to the earlier class."""
        if self.link == "softmax":
            return eta.argmax(axis=-1)
        return (eta > self.cut(threshold)).sum(axis=-1)

    def mean(self, eta: Array) -> Array:
        """Return the inverse link of each output."""
        return LINKS[self.link].inverse(eta)

    def log_proba(self, eta: Array, temperature: float = 1.0) -> Array:
        """Return the log probability of each class, tempered about the point of even odds."""
        if self.link == "softmax":
            return special.log_softmax(eta / temperature, axis=-1)
        log_sides, even = LINKS[self.link].log_sides, self.cut(0.5)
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
        if self.link == "softmax":
            return proba.argmax(axis=-1)
        return (1 - np.cumsum(proba, axis=-1)[..., :-1] > threshold).sum(axis=-1)

    def elect(self, votes: Array) -> Array:
        """Return the position of the class that wins the votes on each row's predicates.

        For a softmax that is the class whose worst pairwise contest goes best.
        """
        if self.link != "softmax":
            return (votes > 0.5 + SHARE_TIE).sum(axis=-1)
        return _contests(votes).min(axis=-1).argmax(axis=-1)

    def outvoted(self, decided: Array, votes: Array) -> Array:
        """Return where a majority prefers another class to the one decided on."""
        if self.link == "softmax":
            support = _contests(votes)[np.arange(len(votes)), decided]
        else:
            support = np.where(np.arange(votes.shape[1]) < decided[:, None], votes, 1 - votes)
        return support.min(axis=-1) < 0.5 - SHARE_TIE


def _contests(votes: Array) -> Array:
    """Return (rows, classes, classes): the share that puts one class above another."""
    classes = round((1 + (1 + 8 * votes.shape[1]) ** 0.5) / 2)
    early, late = np.triu_indices(classes, 1)
    contests = np.ones((len(votes), classes, classes))
    contests[:, late, early], contests[:, early, late] = votes, 1 - votes
    return contests
