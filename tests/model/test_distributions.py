"""The quantiles of a mixture over draws, against the distribution functions of SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from pmdepth.core.count_sums import ERROR_OF_SUMS, summed_quantiles
from pmdepth.model.distributions import DISTRIBUTIONS, Observations
from pmdepth.model.registry import FAMILIES

SHARES = np.array([0.001, 0.055, 0.5, 0.945, 0.999])
CONTINUOUS = [x for x in DISTRIBUTIONS if FAMILIES[x].response == "number"]
CONTINUOUS = [x for x in CONTINUOUS if x not in ("poisson", "negativebinomial")]


def mixture_of_counts(seed, shape, zeros):
    """Return observations, weights, and the mixture's distribution function at (rows, n) values."""
    rng = np.random.default_rng(seed)
    centres, spread = rng.uniform(-4, 11, (6, 1)), rng.choice([0, 0.05, 1, 3])
    mu, weights = np.exp(rng.normal(centres, spread, (6, 12))), rng.dirichlet(np.ones(12))
    alpha = (shape or 1) * rng.lognormal(0, rng.choice([0, 0.5]), (rng.choice([1, 6]), 12))
    psi = rng.uniform(0.5, 1, mu.shape) if zeros else np.ones(mu.shape)
    own = stats.nbinom(alpha, alpha / (alpha + mu)) if shape else stats.poisson(mu)

    def cdf(y):
        above = psi * own.sf(y.T[..., None]) / (own.sf(0) if zeros == "hurdle" else 1)
        return np.where(y < 0, 0, 1 - (above @ weights).T)

    name, others = "negativebinomial" if shape else "poisson", {"alpha": alpha, "psi": psi}
    return Observations.of(name, mu, others, zeros == "hurdle"), weights, cdf


COUNTS = (
    st.integers(0, 10**6),
    st.sampled_from([None, 0.05, 0.5, 2, 5, 30, 1e3, 1e9]),
    st.sampled_from([None, "added", "hurdle"]),
)


@given(*COUNTS)
def test_the_quantile_of_a_count_is_the_least_that_reaches_the_share(seed, shape, zeros):
    observations, weights, cdf = mixture_of_counts(seed, shape, zeros)
    found = observations.quantiles(SHARES, weights)
    assert_array_equal(found, found.round())
    assert (cdf(found - 1) < SHARES + 1e-14).all() and (cdf(found) >= SHARES - 1e-14).all()


@given(*COUNTS)
def test_the_sums_are_right_or_give_up_at_a_share_that_a_count_barely_reaches(seed, shape, zeros):
    observations, weights, cdf = mixture_of_counts(seed, shape, zeros)
    edges = cdf(observations.quantiles([0.3, 0.9], weights))[0]
    shares = np.add.outer(edges, [-ERROR_OF_SUMS / 10, ERROR_OF_SUMS / 10]).ravel()
    with np.errstate(all="ignore"):
        counts, at_zero = observations._as_counts()
        found = summed_quantiles(counts, at_zero @ weights, weights, shares)
    assert not ((cdf(found - 1) >= shares) | (cdf(found) < shares)).any()


@pytest.mark.parametrize("spread", [0.05, 3, 8])
@pytest.mark.parametrize("name", CONTINUOUS)
def test_the_quantile_of_a_continuous_family_has_its_share_below_it(rng, name, spread):
    spread = min(spread, 3) if name == "wald" else spread  # Beyond it SciPy's function fails.
    eta, weights = rng.normal(1, spread, (4, 9)), rng.dirichlet(np.ones(9))
    location = np.exp(eta) if FAMILIES[name].positive else eta + 1e3 * (name == "gaussian")
    location = special.expit(eta / (1 + spread)) if name == "beta" else location
    needs, known_as, arguments = DISTRIBUTIONS[name]
    others = {x: rng.uniform(2, 4, 9) for x in needs}
    own = getattr(stats, known_as)(*arguments(location, *others.values()))
    for psi in (1.0, 0.8):
        observations = Observations.of(name, location, others | {"psi": psi}, psi < 1)
        ends = observations.quantiles(SHARES, weights).T[..., None]
        with np.errstate(all="ignore"):
            below = (psi * own.cdf(ends) + (1 - psi) * (ends > 0)) @ weights
        atom = (1 - psi) * (ends[..., 0] == 0)
        assert (below < SHARES[:, None] + 1e-7).all() and (
            below + atom > SHARES[:, None] - 1e-7
        ).all()
        assert_allclose(observations.cdf(0.4) + observations.sf(0.4), 1)


@pytest.mark.parametrize("name", ["poisson", "negativebinomial", "exponential"])
def test_extreme_and_impossible_means_leave_the_other_rows_alone(name):
    mu = np.array(
        [[3, 3], [np.nan, 3], [-1, 3], [-9, 3], [1e18, 1e18], [1e-300, 1e-300], [3, 1e200]]
    )
    observations = Observations.of(name, mu, {"alpha": np.array(2.0)}, False)
    found = observations.quantiles([0.3], np.array([0.5, 0.5]))[:, 0]
    alone = observations.distribution(*(x[0, 0] for x in observations.arguments))
    assert_allclose(found[[0, 6]], alone.ppf([0.3, 0.6]))
    assert np.isnan(found[1:4]).all() and 1e17 < found[4] < 1.1e18 and found[5] < 1e-299
