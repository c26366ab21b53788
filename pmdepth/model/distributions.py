"""The distribution of a new observation under each draw, from SciPy, and its quantiles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from pmdepth.core.arrays import Array
from pmdepth.core.count_sums import Counts, summed_quantiles
from pmdepth.core.quantiles import (
    ABOVE_ZERO,
    REAL_LINE,
    UNIT_INTERVAL,
    WHOLE_NUMBERS,
    Support,
    searched_quantiles,
)

#: For each family: its other parameters, SciPy's name for it, and SciPy's arguments in terms of
#: the inverse link of the predictor and those parameters.
DISTRIBUTIONS: dict[str, tuple[tuple[str, ...], str, Callable[..., tuple[Any, ...]]]] = {
    **dict.fromkeys(["bernoulli", "categorical", "ordinal"], ((), "bernoulli", lambda p: (p,))),
    # These have one trial, until `Observations.out_of` gives them each row's own.
    **dict.fromkeys(["binomial", "multinomial"], ((), "binom", lambda p: (1, p))),
    "betabinomial": (("kappa",), "betabinom", lambda p, kappa: (1, p * kappa, (1 - p) * kappa)),
    "gaussian": (("sigma",), "norm", lambda mu, sigma: (mu, sigma)),
    "t": (("nu", "sigma"), "t", lambda mu, nu, sigma: (nu, mu, sigma)),
    "laplace": (("b",), "laplace", lambda mu, b: (mu, b)),
    "logistic_errors": (("s",), "logistic", lambda mu, s: (mu, s)),
    "cauchy": (("beta",), "cauchy", lambda alpha, beta: (alpha, beta)),
    "asymmetriclaplace": (("b", "kappa"), "laplace_asymmetric", lambda mu, b, k: (k, mu, 1 / b)),
    "skewnormal": (("sigma", "alpha"), "skewnorm", lambda mu, sigma, alpha: (alpha, mu, sigma)),
    "exgaussian": (("sigma", "nu"), "exponnorm", lambda mu, sigma, nu: (nu / sigma, mu, sigma)),
    "gumbel": (("beta",), "gumbel_r", lambda mu, beta: (mu, beta)),
    "lognormal": (("sigma",), "lognorm", lambda mu, sigma: (sigma, 0, np.exp(mu))),
    "beta": (("kappa",), "beta", lambda mu, kappa: (mu * kappa, (1 - mu) * kappa)),
    "poisson": ((), "poisson", lambda mu: (mu,)),
    "negativebinomial": (("alpha",), "nbinom", lambda mu, alpha: (alpha, alpha / (alpha + mu))),
    "gamma": (("alpha",), "gamma", lambda mu, alpha: (alpha, 0, mu / alpha)),
    "exponential": ((), "expon", lambda mu: (0, mu)),
    "wald": (("lam",), "invgauss", lambda mu, lam: (mu / lam, 0, lam)),
    "weibull": (("alpha",), "weibull_min", lambda mu, a: (a, 0, mu / special.gamma(1 + 1 / a))),
    "weibull_scale": (("alpha",), "weibull_min", lambda beta, alpha: (alpha, 0, beta)),
}


@dataclass(frozen=True, eq=False)
class Observations:
    """The distribution of a new observation on each of some rows, under each draw."""

    #: SciPy's distribution and its arguments, each of shape (rows, draws).
    distribution: Any
    arguments: list[Array]
    #: The probability that an observation comes from that distribution, and is not an added zero.
    psi: Array
    #: Whether the distribution's own zeros are left out. Only counts have any.
    hurdle: bool

    @classmethod
    def of(cls, name: str, location: Array, others: Mapping[str, Array], hurdle: bool) -> Any:
        """Look up a family's distribution. Each of ``others`` broadcasts against ``location``."""
        from scipy import stats

        needs, known_as, arguments = DISTRIBUTIONS[name]
        if known_as in ("binom", "betabinom"):  # A class's probability includes any added zeros.
            location = (location / np.maximum(others.get("psi", 1.0), 1e-300)).clip(max=1)
        with np.errstate(all="ignore"):
            given = arguments(location, *(others[x] for x in needs))
        *given_by_row, psi = np.broadcast_arrays(*given, others.get("psi", 1.0), location)[:-1]
        distribution = getattr(stats, known_as)
        return cls(distribution, given_by_row, psi, hurdle and hasattr(distribution, "pmf"))

    def take(self, rows: Array) -> Self:
        """Select rows by position."""
        return replace(self, arguments=[x[rows] for x in self.arguments], psi=self.psi[rows])

    def out_of(self, trials: Array) -> Self:
        """Return the distribution of the successes in each row's number of trials."""
        trials = np.broadcast_to(np.nan_to_num(trials).astype(int)[:, None], self.psi.shape)
        return replace(self, arguments=[trials, *self.arguments[1:]])

    def cdf(self, y: Array | float) -> Array:
        """Return the (rows, draws) probability of an observation of at most ``y``.

        ``y`` is one number, or a (rows, 1) column. Added zeros and hurdles are included.
        """
        return 1 - self.sf(y) if self.hurdle else self._side("cdf", y, y >= 0)

    def sf(self, y: Array | float) -> Array:
        """Return the probability of an observation above ``y``, which is 1 less `cdf`."""
        if not self.hurdle:
            return self._side("sf", y, y < 0)
        above, nonzero = (self.distribution.sf(x, *self.arguments) for x in (np.maximum(y, 0), 0))
        return np.where(y < 0, 1, self.psi * above / nonzero.clip(min=1e-300))

    @np.errstate(all="ignore")
    def _side(self, side: str, y: Array | float, holds_zero: Array | bool) -> Array:
        if self.distribution.name == "skewnorm":  # SciPy integrates each cell of a tail in Python.
            alpha, mu, sigma = self.arguments
            z, sign = (y - mu) / sigma, 1 if side == "cdf" else -1
            own = (special.ndtr(sign * z) - 2 * sign * special.owens_t(z, alpha)).clip(0, 1)
        elif self.distribution.name == "betabinom":  # SciPy sums each cell in Python.
            own = _beta_binomial_cdf(y, *self.arguments)
            own = own if side == "cdf" else 1 - own
        else:
            own = getattr(self.distribution, side)(y, *self.arguments)
        return own if (self.psi == 1).all() else self.psi * own + (1 - self.psi) * holds_zero

    def sample(self, rng: np.random.Generator) -> Array:
        """Draw an observation for each row and draw. It is NaN where a parameter is impossible."""
        valid = ~np.isnan(self.distribution.support(*self.arguments)[0])
        own, found = [x[valid] for x in self.arguments], np.full(self.psi.shape, np.nan)
        if self.hurdle:
            lowest = self.distribution.cdf(0, *own)
            found[valid] = self.distribution.ppf(rng.uniform(lowest, 1), *own).clip(min=1)
        else:
            found[valid] = self.distribution.rvs(*own, size=len(own[0]), random_state=rng)
        return found * (rng.random(found.shape) < self.psi)

    @np.errstate(all="ignore")
    def quantiles(self, shares: Sequence[float], weights: Array) -> Array:
        """Return the (rows, shares) quantiles of each row's mixture over the weighted draws."""
        tails, found = np.array(shares), np.full((len(self.psi), len(shares)), np.nan)
        if self.distribution.name in ("poisson", "nbinom"):
            counts, at_zero = self._as_counts()
            found = summed_quantiles(counts, at_zero @ weights, weights, tails)
        elif self.distribution.name == "bernoulli":
            return np.heaviside(tails - self.cdf(0)[:, None] @ weights, 0)
        elif self._counts or (self.psi < 1).any():
            under, up_to = (self.cdf(y)[:, None] @ weights for y in (-1e-300, 0))
            found[(under < tails) & (tails <= up_to)] = 0
        for at, share in enumerate(shares):
            if (left := np.isnan(found[:, at])).any():
                own = self if left.all() else self.take(left)
                found[left, at] = own._searched(share, weights)
        return found

    def _searched(self, share: float, weights: Array) -> Array:
        """Search for each row's quantile, from that of the distribution at the mean arguments."""

        def mixture(rows: Array, y: Array) -> Array:
            return (self if len(rows) == len(self.psi) else self.take(rows)).cdf(
                y[:, None]
            ) @ weights

        support, nearby = self._support, special.ndtr(special.ndtri(share) + np.c_[[0, -0.5, 0.5]])
        means = [x[:, 0] + (x - x[:, :1]) @ weights for x in self.arguments]  # Trials stay whole.
        if self.distribution.name == "betabinom":  # SciPy searches for each quantile in Python.
            typical = means[0] * special.betaincinv(*means[1:], nearby)
        else:
            typical = self.distribution.ppf(nearby, *means)
        guess, low, high = support.to_line(typical + np.c_[[0, 0, self._counts]])
        usable = np.isfinite(guess + low + high) & (low < high)
        guess, sd = np.where(usable, guess, 0), np.where(usable, high - low, 1)
        return searched_quantiles(mixture, share, support, guess, sd)

    def _as_counts(self) -> tuple[Counts, Array]:
        """Return a Poisson or negative binomial as `Counts`, and its probabilities of zero."""
        if self.distribution.name == "poisson":
            shape, mean = None, self.arguments[0]
            log_zero, log_ratio = -mean, np.log(mean)
        else:
            shape, p = self.arguments
            mean, log_zero, log_ratio = shape * (1 - p) / p, shape * np.log(p), np.log1p(-p)
            shape = shape[:1] if (shape == shape[0]).all() else shape
        nonzero = -np.expm1(np.where(mean >= 0, log_zero, np.nan))
        scale = self.psi / nonzero if self.hurdle else self.psi
        return Counts(log_zero + np.log(scale), log_ratio, shape, mean), 1 - scale * nonzero

    @property
    def _support(self) -> Support:
        if self._counts:
            return WHOLE_NUMBERS
        if self.distribution.a < 0:
            return REAL_LINE
        return UNIT_INTERVAL if self.distribution.b == 1 else ABOVE_ZERO

    @property
    def _counts(self) -> bool:
        """Whether the distribution is discrete."""
        return hasattr(self.distribution, "pmf")


def _beta_binomial_cdf(y: Array | float, trials: Array, a: Array, b: Array) -> Array:
    """Add up the probabilities of the counts to ``y``, each of which follows from the last."""
    logs, below = special.betaln(a, trials + b) - special.betaln(a, b), np.zeros(a.shape)
    for k in range(int(np.clip(np.max(y), -1, trials.max())) + 1):
        below += np.where(k <= y, np.exp(logs), 0)
        logs += np.log((trials - k) * (k + a) / ((k + 1) * (trials - k - 1 + b)))
    return np.where(y >= trials, 1, below.clip(max=1))
