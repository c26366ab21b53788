"""What a user gets from a poor approximation, against a regression's exact posterior."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pmdepth as pmd
from pmdepth.readers.approximations import stages
from tests.plots.builders import drawn
from tests.readers.approximations.fits import gaussian

RNG = np.random.default_rng(4)
X = RNG.normal(size=(30, 2)) + RNG.normal(size=(30, 1))
Y = X @ [1, -1] + 0.3 * RNG.normal(size=30)

# Under flat priors on b and log sigma, b is Student's t and the variance is inverse gamma.
BEST, (SQUARES,) = np.linalg.lstsq(X, Y)[:2]
SCALES = np.sqrt(np.diag(np.linalg.inv(X.T @ X)) * SQUARES / 28)
EXACT, VARIANCE = stats.t(28, BEST, SCALES), stats.invgamma(14, scale=SQUARES / 2)


def regression(rows=X, response=Y, total_size=None):
    with pm.Model(coords={"feature": ["u", "v"]}) as model:
        sigma = pm.LogNormal("sigma", 0, 100)
        b = pm.Deterministic("b", 2 * pm.Normal("half", 0, 100, shape=2), dims="feature")
        pm.Normal("y", rows @ b, sigma, observed=response, total_size=total_size)
    return model


def poor_fit(model):
    approx = gaussian(model, [0.5, 0, 0], [0.1, 0.1, 0.1])
    return approx, approx.sample(200, random_seed=0)


@pytest.fixture(scope="module")
def poor():
    return poor_fit(regression())


@pytest.fixture(scope="module")
def fit(poor):
    return pmd.median(poor[1], approx=poor[0])


def assert_exact(fit):
    draws = fit._problem.data.draws.reshape(-1, 2)
    assert stats.kstest(EXACT.cdf(draws), "uniform").statistic.max() < 0.05


def test_the_default_reaches_the_posterior_and_says_how(fit, poor):
    assert_exact(fit)
    assert fit.coef["b"].feature.values.tolist() == ["u", "v"]
    assert "mean-field ADVI" in repr(fit) and "SMC" in repr(fit)
    assert f"{fit._problem.data.importance.gradients:,} gradients" in repr(fit)
    assert "Pareto k" in repr(fit)
    assert fit.ess >= 1000 and np.isnan(fit.pareto_k)
    assert poor[1].posterior.sizes["draw"] == 200


def test_everything_follows_the_repaired_draws(fit, tmp_path):
    table = pmd.summary(fit, ci_prob=0.8)
    for column, level in {"eti80_lb": 0.1, "mean": 0.5, "eti80_ub": 0.9}.items():
        assert np.allclose(EXACT.cdf(table[column]), level, atol=0.04)
    forest = pmd.plot_forest(fit, ci_probs=(0.5, 0.8), backend="none")
    ends = drawn(forest, "twig", "posterior")["x"].reshape(2, 3)[:, :2].T
    assert np.allclose(EXACT.cdf(ends), [[0.1], [0.9]], atol=0.04)
    sigma = fit.to_posterior().posterior["sigma"].item()
    assert VARIANCE.cdf(sigma**2) == pytest.approx(0.5, abs=0.04)
    fit.save(tmp_path / "fit.json")
    saved = pmd.load(tmp_path / "fit.json").predictive(np.eye(2), ci_prob=0.8)
    assert np.allclose(EXACT.cdf(saved["eti80_ub"]), 0.9, atol=0.06)
    assert "do not rely" not in pmd.compare(fit).attrs["verdict"]


def test_a_likelihoods_other_parameters_follow_too(rng):
    rows, y = rng.normal(size=40), np.exp(2 * rng.normal(size=40))
    with pm.Model() as model:
        sigma = pm.LogNormal("sigma", 0, 100)
        pm.LogNormal("y", rows * pm.Normal("b", 0, 100), sigma, observed=y)
    approx = gaussian(model, [-2, 0], [0.1, 0.1])
    fit = pmd.median(approx.sample(100, random_seed=0), approx=approx)
    exact = stats.invgamma(39 / 2, scale=np.linalg.lstsq(rows[:, None], np.log(y))[1][0] / 2)
    assert stats.kstest(fit._problem.data.auxiliary["sigma"].ravel() ** 2, exact.cdf)[0] < 0.05


def test_held_out_depth_is_counted_on_other_runs(fit):
    draws = fit._problem.data.draws
    halves = draws[:2], draws[2:]
    depths = [
        pmd.depth(scored, X, family="gaussian", point=fitted.mean(axis=(0, 1)))
        for fitted, scored in (halves, halves[::-1])
    ]
    assert pmd.compare(fit).loc["mean", "depth_heldout"] == pytest.approx(np.mean(depths))


def test_a_step_that_loses_most_of_the_draws_is_not_kept_for_its_pareto_k():
    with pm.Model() as model:
        pm.Normal("y", np.ones(2) * pm.Normal("b", 0, 100), 2**0.5, observed=[0, 0])
    approx = gaussian(model, [1.3], [1])
    trace = approx.sample(4000, random_seed=0)
    step = pmd.median(trace, approx=approx, smooth=False)
    assert step.pareto_k < 0.7 and 400 < step.ess < 2000
    assert "SMC" in repr(pmd.median(trace, approx=approx))


def test_the_seed_decides_the_draws(fit, poor):
    approx, trace = poor
    same, other = (pmd.median(trace, approx=approx, random_seed=x).vector for x in (0, 1))
    assert np.array_equal(same, fit.vector) and not np.array_equal(other, fit.vector)
    with pytest.raises(TypeError, match="random_seed must be"):
        pmd.median(trace, approx=approx, random_seed="one")


def test_minibatches_are_repaired_on_all_the_rows():
    approx, trace = poor_fit(regression(*pm.Minibatch(X, Y, batch_size=5), 30))
    assert_exact(pmd.median(trace, approx=approx))


def test_a_design_may_stand_in_for_the_model(poor):
    assert_exact(pmd.median(poor[1], X, coef="b", family="gaussian", approx=poor[0]))


def test_unmarked_draws_are_repaired_on_request(poor):
    approx, trace = poor
    assert_exact(pmd.median(trace, model=approx.model, approx=True))
    with pytest.raises(ValueError, match="Pass the model with model="):
        pmd.median(trace, X, coef="b", family="gaussian", approx=True)


@pytest.mark.parametrize(
    "marks",
    [
        {"pathfinder": {"importance_sampling_method": "psis", "pareto_k": 0.4}},
        {"sample_stats": {"importance_sampling_method": "psir", "pareto_k": 1.4}},
        {"fit": {"elbo": ("step", [-3.0, -2.0])}},
    ],
)
def test_marked_approximations_are_repaired_unasked(poor, marks):
    model, posterior = poor[0].model, xr.Dataset(dict(poor[1].posterior.data_vars))
    trace = {"posterior": posterior} | {name: xr.Dataset(x) for name, x in marks.items()}
    assert_exact(pmd.median(trace, model=model))
    drawn = pmd.median(trace, model=model, approx=False)
    assert np.array_equal(drawn.vector, pmd.median(posterior, model=model).vector) and drawn.notes


def test_a_budget_that_runs_out_is_refused_with_a_cure(poor, monkeypatch):
    approx, trace = poor
    monkeypatch.setattr(stages, "MOST_GRADIENTS", 1000)
    with pytest.raises(ValueError, match=r"1,000.*NUTS.*approx="):
        pmd.median(trace, approx=approx)
    assert pmd.median(trace, model=approx.model).ess is None


def test_one_unreliable_step_can_be_insisted_on(poor):
    with pytest.warns(UserWarning, match="cannot be trusted.*Leave smooth= out"):
        fit = pmd.median(poor[1], approx=poor[0], smooth=False)
    assert fit.pareto_k > 0.7 and "SMC" not in repr(fit)


def test_unbiased_depth_needs_the_approximations_own_draws(fit, poor):
    with pytest.raises(ValueError, match="leaves none"):
        pmd.unbiased_depth(fit, point=BEST)
    with pytest.warns(UserWarning, match="cannot be trusted|ratios average"):
        assert pmd.unbiased_depth(poor[1], approx=poor[0], point=BEST)["depth"] < 1e-9


@pytest.mark.slow
def test_bambi_gets_its_own_intercept_and_group_effects():
    frame = pd.DataFrame({"x": X[:, 0] + 5, "y": Y, "g": list("abc") * 10})
    # A scale that is all but known leaves a Gaussian posterior.
    scale = bmb.Prior("LogNormal", mu=0, sigma=0.01)
    wide, effect = (bmb.Prior("Normal", mu=0, sigma=x) for x in (100, scale))
    priors = {"Intercept": wide, "x": wide, "1|g": effect, "sigma": 1.0}
    model = bmb.Model("y ~ x + (1 | g)", frame, priors=priors)
    approx = model.fit(inference_method="vi", n=5, random_seed=1, progressbar=False)
    fit = pmd.median(approx.sample(100, random_seed=0), model=model, approx=approx)
    assert "SMC" in repr(fit)
    design = np.column_stack([np.ones(30), frame["x"], pd.get_dummies(frame["g"])]).astype(float)
    covariance = np.linalg.inv(design.T @ design + np.diag([1e-4, 1e-4, 1, 1, 1]))
    table, sd = pmd.summary(fit, kind="stats"), np.sqrt(np.diag(covariance))
    assert np.allclose(table["mean"] / sd, covariance @ design.T @ Y / sd, atol=0.12)
    assert np.allclose(table["sd"], sd, rtol=0.08)
    assert fit.to_posterior().posterior["Intercept"].item() == pytest.approx(fit.vector[0])
