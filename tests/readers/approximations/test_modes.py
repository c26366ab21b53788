"""Posteriors of several modes, and funnels: the draws are right, or the result says otherwise."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytensor.compile.ops import wrap_py
from scipy import special, stats

import pmdepth as pmd
from pmdepth.readers.approximations.ascent import ascend
from pmdepth.readers.approximations.gaussian import GaussianApproximation
from pmdepth.readers.approximations.modes import find_modes
from pmdepth.readers.approximations.refit import ReweightingError
from pmdepth.readers.approximations.stages import MOST_GRADIENTS, Budget
from pmdepth.readers.approximations.strata import sample_modes
from tests.readers.approximations.fits import gaussian


def moved(shares, means, sds, drawn_shares, rng, budget=None):
    """Move draws of a Gaussian mixture's (mode, size) components from some shares to others."""

    def posterior(points):
        normals = (points[:, None] - means) / sds
        parts = np.log(shares) - (np.square(normals) / 2 + np.log(sds)).sum(axis=-1)
        slopes = -(special.softmax(parts, axis=1)[..., None] * normals / sds).sum(axis=1)
        return special.logsumexp(parts, axis=1), slopes

    which, budget = rng.choice(len(shares), 2000, p=drawn_shares), budget or Budget()
    draws = rng.normal(means[which], sds[which])
    modes = find_modes(budget.charging(posterior), draws, draws[:0], 256, rng)
    return sample_modes(posterior, modes, budget, rng)[0].states.points.reshape(-1, len(means.T))


def apart_in_one(centres, widths, size):
    means, sds = np.zeros((len(centres), size)), np.ones((len(centres), size))
    means[:, 0], sds[:, 0] = centres, widths
    return means, sds


@settings(max_examples=8)
@given(count=st.integers(2, 4), size=st.integers(1, 10), seed=st.integers(0, 999))
def test_modes_that_the_draws_hold_get_their_right_mass(count, size, seed):
    rng = np.random.default_rng(seed)
    shares, drawn = 0.03 + (1 - 0.03 * count) * rng.dirichlet(np.ones(count), 2)
    means, sds = apart_in_one(9.0 * np.arange(count), 10 ** rng.uniform(-1.5, 0, count), size)
    values = moved(shares, means, sds, drawn, rng)[:, 0]
    exact = stats.norm(means[:, 0], sds[:, 0])
    assert stats.kstest(values, lambda x: exact.cdf(x[:, None]) @ shares).statistic < 0.04


@pytest.mark.parametrize("size", [1, 6])
def test_a_missed_mode_is_added_if_it_is_lighter_and_refused_if_it_is_heavier(rng, size):
    means, sds = apart_in_one([0, 9], [0.5, 0.3], size)
    values = moved([0.7, 0.3], means, sds, [1, 0], rng)[:, 0]
    assert np.mean(values > 5) == pytest.approx(0.3, abs=0.02)
    with pytest.raises(ReweightingError, match="a mode that the draws miss"):
        moved([0.2, 0.8], means, sds, [1, 0], rng)


def test_a_higher_peak_of_no_mass_is_no_reason_to_refuse(rng):
    means, sds = np.array([[0.0] * 4, [6.0] * 4]), np.array([[1.0] * 4, [0.02] * 4])
    assert moved([1 - 1e-5, 1e-5], means, sds, [0.9, 0.1], rng).max() < 5.5


def test_too_many_modes_are_refused_early(rng):
    shares, (means, sds) = np.ones(12) / 12, apart_in_one(5.0 * np.arange(12), 0.3, 2)
    with pytest.raises(ReweightingError, match="did not agree"):
        moved(shares, means, sds, shares, rng, budget := Budget())
    assert budget.spent < MOST_GRADIENTS / 10


def test_every_ascent_reaches_a_badly_scaled_peak(rng):
    scales = np.geomspace(0.01, 10, 4)

    def posterior(points):
        logs = (points - 3) / scales
        return -np.logaddexp(logs, -logs).sum(axis=1), -np.tanh(logs) / scales

    metric = GaussianApproximation(np.zeros(4), np.ones(4))
    with np.errstate(all="ignore"):
        ends = ascend(posterior, metric, rng.normal(0, 5, (20, 4)), 300)
    assert np.abs((ends.points - 3) / scales).max() < 1.5
    assert np.median(np.abs((ends.points - 3) / scales)) < 0.02


def two_clusters(near_zero, near_six):
    y = np.r_[np.linspace(-0.4, 0.4, near_zero), np.linspace(5.6, 6.4, near_six)]
    with pm.Model() as model:
        pm.StudentT("y", nu=2, mu=np.ones(len(y)) * pm.Normal("b", 0, 10), sigma=0.3, observed=y)
    return model


@pytest.mark.parametrize("smooth", [True, False])
def test_one_step_with_sound_weights_in_a_minor_mode_is_refused(smooth):
    approx = gaussian(two_clusters(10, 11), [0.03], [0.12])
    with pytest.raises(ValueError, match="a mode that the draws miss"):
        pmd.median(approx.sample(1000, random_seed=0), approx=approx, smooth=smooth)


def test_one_step_is_kept_in_the_major_mode_and_not_in_one_of_two_alike():
    approx = gaussian(two_clusters(13, 10), [0.03], [0.12])
    assert pmd.median(approx.sample(1000, random_seed=0), approx=approx).pareto_k < 0.7
    approx = gaussian(two_clusters(10, 10), [0.03], [0.12])
    fit = pmd.median(approx.sample(1000, random_seed=0), approx=approx)
    # The prior favours the cluster at zero by exp(36 / 200).
    assert np.mean(fit._problem.data.draws < 3) == pytest.approx(special.expit(0.18), abs=0.02)


def test_the_priors_draws_lead_to_a_mode_that_no_ascent_would_find():
    with pm.Model() as model:
        b = pm.NormalMixture("b", w=[0.3, 0.7], mu=[0, 5000], sigma=[1, 0.01])
        pm.Normal("y", b * np.array([1e-7, 2e-7]), observed=np.zeros(2))
    approx = gaussian(model, [0], [1])
    with pytest.raises(ValueError, match="a mode that the draws miss"):
        pmd.median(approx.sample(1000, random_seed=0), approx=approx)


def test_a_model_with_no_gradient_can_still_take_one_step(rng):
    penalty = wrap_py([pt.dscalar], [pt.dscalar])(lambda b: np.asarray(-b * b / 2))
    with pm.Model() as model:
        pm.Potential("penalty", penalty(b := pm.Flat("b")))
        pm.Normal("y", b * np.ones(3), observed=np.ones(3))
    approx = gaussian(model, [0.7], [0.6])
    fit = pmd.median(approx.sample(1000, random_seed=0), approx=approx)
    assert fit.vector[0] == pytest.approx(0.75, abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("centred", [True, False])
def test_a_funnel_is_not_shipped_unless_it_is_non_centred(rng, centred):
    y, sd = np.array([[28, 8, -3, 7, -1, 1, 18, 12.0], [15, 10, 16, 11, 9, 11, 10, 18.0]])
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        effects = pm.Normal("z", *((mu, tau) if centred else (0, 1)), shape=8)
        pm.Normal("y", effects if centred else mu + tau * effects, sd, observed=y)
    draws = {name: rng.lognormal(size=(1, 500)) for name in ("mu", "tau")}
    fit = pmd.median(draws | {"z": rng.normal(size=(1, 500, 8))}, model=model, approx=True)
    attrs, divergences = pmd.compare(fit).attrs, fit._problem.data.divergences
    assert bool(attrs["ship"]) != centred
    assert ("diverge" in attrs["verdict"]) == ("diverge" in fit.notes[-1]) == centred
    assert ("reparam" in attrs["verdict"]) == centred and "NUTS" not in attrs["verdict"]
    assert divergences > 10 if centred else divergences == 0


@pytest.mark.slow
def test_few_large_groups_are_refused_with_the_form_that_gives_the_exact_posterior(rng):
    y, error = np.array([-2.0, 0, 1, 3]), 0.05

    def fitted(centred):
        with pm.Model() as model:
            mu, tau = pm.Normal("mu", 0, 6), pm.HalfNormal("tau", 6)
            effects = pm.Normal("z", 0, tau if centred else 1, shape=4)
            pm.Normal("y", mu + (effects if centred else tau * effects), error, observed=y)
        draws = {name: rng.lognormal(0, 0.1, (1, 500)) for name in ("mu", "tau")}
        return pmd.median(draws | {"z": rng.normal(y, 0.1, (1, 500, 4))}, model=model, approx=True)

    with pytest.raises(ValueError, match=r"diverged.*noncentered=False"):
        fitted(centred=False)
    grid = np.linspace(0.01, 30, 1000)
    covariances = 36 + np.eye(4) * (grid**2 + error**2)[:, None, None]
    squares = np.linalg.solve(covariances, y) @ y + grid**2 / 36
    shares = np.cumsum(np.exp(-squares / 2) / np.sqrt(np.linalg.det(covariances)))
    table = pmd.summary(fitted(centred=True), var_names=["tau"], ci_prob=0.8, round_to="none")
    ends = table[["eti80_lb", "eti80_ub"]].to_numpy()[0]
    assert np.interp(ends, grid, shares / shares[-1]) == pytest.approx([0.1, 0.9], abs=0.035)
