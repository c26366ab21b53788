"""The distribution of a new observation under each draw, from SciPy, and its quantiles."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from pmdepth.core.arrays import Array

#: For each family: its other parameters, SciPy's name for it, and SciPy's arguments in terms of
#: the inverse link of the predictor and those parameters.
DISTRIBUTIONS: dict[str, tuple[tuple[str, ...], str, Callable[..., tuple[Any, ...]]]] = {
    **dict.fromkeys(["bernoulli", "categorical", "ordinal"], ((), "bernoulli", lambda p: (p,))),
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
    #: Whether the distribution's own zeros are left out.
    hurdle: bool

    @classmethod
    def of(cls, name: str, location: Array, others: Mapping[str, Array], hurdle: bool) -> Any:
        """Look up a family's distribution. Each of ``others`` broadcasts against ``location``."""
        from scipy import stats

        needs, known_as, arguments = DISTRIBUTIONS[name]
        with np.errstate(all="ignore"):
            given = arguments(location, *(others[x] for x in needs))
        *given_by_row, psi = np.broadcast_arrays(*given, others.get("psi", 1.0), location)[:-1]
        return cls(getattr(stats, known_as), given_by_row, psi, hurdle)

    def take(self, rows: Array) -> Self:
        """Select rows by position."""
        return replace(self, arguments=[x[rows] for x in self.arguments], psi=self.psi[rows])

    def cdf(self, y: Array | float) -> Array:
        """Return the (rows, draws) probability of an observation of at most ``y``.

        ``y`` is one number, or a (rows, 1) column. Added zeros and hurdles are included.
        """
        below = self.distribution.cdf(y, *self.arguments)
        if self.hurdle:
            zero = self.distribution.cdf(0, *self.arguments)
            below = (below - zero).clip(min=0) / (1 - zero).clip(min=1e-300)
        return self.psi * below + (1 - self.psi) * (y >= 0)

    def sample(self, rng: np.random.Generator) -> Array:
        """Draw an observation for each row and draw. It is NaN where a parameter is impossible."""
        valid = ~np.isnan(self.distribution.support(*self.arguments)[0])
        own, found = [x[valid] for x in self.arguments], np.full(self.psi.shape, np.nan)
        if self.hurdle and self._counts:
            lowest = self.distribution.cdf(0, *own)
            found[valid] = self.distribution.ppf(rng.uniform(lowest, 1), *own).clip(min=1)
        else:
            found[valid] = self.distribution.rvs(*own, size=len(own[0]), random_state=rng)
        return found * (rng.random(found.shape) < self.psi)

    def quantile(self, share: float, weights: Array) -> Array:
        """Return each row's quantile of the mixture over the draws, which have these weights."""
        from scipy.optimize import elementwise

        def excess(y: Array, rows: Array) -> Array:
            return self.take(rows.astype(int)).cdf(y[..., None]) @ weights - share

        rows = np.arange(len(self.psi))
        low, high = self.distribution.ppf([[0.02], [0.98]], *(x[:, 0] for x in self.arguments))
        with np.errstate(all="ignore"):
            ends = elementwise.bracket_root(excess, low, high + self._counts, args=(rows,)).bracket
            tolerances = {"xatol": 0.25 if self._counts else 1e-300, "xrtol": 1e-9}
            found = elementwise.find_root(excess, ends, args=(rows,), tolerances=tolerances).x
            is_zero = (excess(0.0 * rows - 1e-300, rows) < 0) & (excess(0.0 * rows, rows) >= 0)
        return np.where(is_zero, 0, np.rint(found) if self._counts else found)

    @property
    def _counts(self) -> bool:
        """Whether the distribution is discrete."""
        return hasattr(self.distribution, "pmf")
