"""The single importance step, with weights worked out from ADVI fits."""

import tracemalloc

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats
from sklearn.datasets import load_breast_cancer

import pmdepth as pmd
from tests.readers.approximations.fits import gaussian

UNTRUSTED = "ignore:The result cannot be trusted"

RNG = np.random.default_rng(4)
X = RNG.normal(size=(40, 2))
Y = X @ [1, -1] + RNG.normal(size=40)


def importance(fit):
    return fit._problem.data.importance


def regression(rows=X, response=Y, total_size=None):
    with pm.Model(coords={"feature": ["u", "v"]}) as model:
        sigma, b = pm.HalfNormal("sigma"), pm.Normal("b", 0, 2, dims="feature")
        pm.Normal("y", rows @ b, sigma, observed=response, total_size=total_size)
    return model


def regression_log_density(posterior):
    """The log density of (log sigma, b), and those points."""
    sigma, b = posterior["sigma"].values[0], posterior["b"].values[0]
    prior = stats.halfnorm.logpdf(sigma) + np.log(sigma) + stats.norm.logpdf(b, 0, 2).sum(axis=1)
    likelihood = stats.norm.logpdf(Y, b @ X.T, sigma[:, None]).sum(axis=1)
    return prior + likelihood, np.column_stack([np.log(sigma), b])


MEAN, FACTOR = [0, 1, -1], np.array([[0.2, 0, 0], [0.02, 0.25, 0], [0, 0.1, 0.25]])


@pytest.fixture(scope="module")
def advi():
    approx = gaussian(regression(), MEAN, FACTOR)
    return approx, approx.sample(1000, random_seed=0)


def test_the_jacobian_is_included():
    # The posterior is Gamma(4, 3). Without the Jacobian it would be Gamma(3, 3), of mean 1.
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1)
        pm.Poisson("y", rate, observed=[1, 1])
    approx = gaussian(model, [-0.2], [0.9])
    trace = approx.sample(4000, random_seed=0)
    fit = pmd.median(trace, [[1.0]], coef="rate", family="gaussian", approx=approx)
    assert fit.vector[0] == pytest.approx(stats.gamma.median(4, scale=1 / 3), abs=0.04)
    assert pmd.summary(fit)["mean"].item() == pytest.approx(4 / 3, abs=0.04)
    assert "mean-field ADVI" in repr(fit) and np.isfinite(fit.pareto_k)


@pytest.mark.parametrize("minibatch", [False, True])
@pytest.mark.slow
def test_the_ratios_are_those_of_both_densities_on_all_the_data(minibatch):
    model = regression(*pm.Minibatch(X, Y, batch_size=5), 40) if minibatch else regression()
    approx = gaussian(model, MEAN, FACTOR)
    trace = approx.sample(1000, random_seed=0)
    log_p, points = regression_log_density(trace.posterior)
    expected = log_p - stats.multivariate_normal(MEAN, FACTOR @ FACTOR.T).logpdf(points)
    for way in ({}, {"model": regression()}, {"X": X, "coef": "b", "family": "gaussian"}):
        fit = pmd.median(trace, approx=approx, smooth=False, **way)
        assert np.allclose(importance(fit).log_ratios[0], expected, rtol=0, atol=1e-5)
    assert importance(fit).kl is None


def test_a_model_that_holds_only_one_batch_is_refused():
    approx = gaussian(regression(X[:5], Y[:5], total_size=40), MEAN, FACTOR)
    with pytest.raises(ValueError, match=r"total_size 40\b.* 5\b"):
        pmd.median(approx.sample(100, random_seed=0), approx=approx)


def test_draws_are_matched_to_the_model_by_label_and_may_be_thinned(advi):
    approx, trace = advi
    whole = importance(pmd.median(trace, approx=approx, smooth=False)).log_ratios
    changed = trace.posterior.isel(feature=[1, 0], draw=slice(None, None, 2))
    thinned = pmd.median(changed, approx=approx, smooth=False)
    assert np.allclose(importance(thinned).log_ratios, whole[:, ::2])


def test_missing_responses_are_integrated_out():
    with pytest.warns(pm.exceptions.ImputationWarning):
        model = regression(np.vstack([X, [1, 1]]), np.append(Y, np.nan))
    factor = np.pad(FACTOR, (0, 1)) + np.outer([0, 0, 0, 1], [0.1, 0.3, 0.3, 1])
    approx = gaussian(model, [*MEAN, 0], factor)
    trace = approx.sample(1000, random_seed=0)
    log_p, points = regression_log_density(trace.posterior)
    expected = log_p - stats.multivariate_normal(MEAN, FACTOR @ FACTOR.T).logpdf(points)
    fit = pmd.median(trace, approx=approx, smooth=False)
    assert np.allclose(importance(fit).log_ratios[0], expected)
    assert "SMC" in repr(pmd.median(trace.posterior.isel(draw=slice(50)), approx=approx))


@pytest.mark.filterwarnings(UNTRUSTED)
@pytest.mark.slow
def test_a_zero_sum_prior_has_the_models_own_density():
    with pm.Model() as model:
        effect = pm.ZeroSumNormal("effect", pm.HalfNormal("scale"), shape=3)
        pm.Normal("y", effect[np.arange(40) % 3], observed=Y)
    approx = gaussian(model, [0, 0, 0], [0.5, 0.5, 0.5])
    fit = pmd.median(approx.sample(20, random_seed=0), approx=approx, smooth=False)
    points, log_p = (
        approx.sample(20, random_seed=0, return_inferencedata=False),
        model.compile_logp(),
    )
    for point, log_ratio in zip(points.points(), importance(fit).log_ratios[0], strict=True):
        values = {x.name: point[x.name] for x in model.value_vars}
        log_q = stats.norm.logpdf(np.hstack(list(values.values())), 0, 0.5).sum()
        assert log_ratio == pytest.approx(log_p(values) - log_q)


@pytest.mark.filterwarnings(UNTRUSTED)
@pytest.mark.parametrize("factor", [FACTOR, np.diag(FACTOR)], ids=["full-rank", "mean-field"])
def test_the_divergence_from_a_gaussian_prior_is_exact(factor):
    covariance = np.array([[2, 0.5], [0.5, 1]])
    with pm.Model() as model:
        a, b = pm.Normal("a", 1, 3), pm.MvNormal("b", [0.5, 0], covariance)
        pm.Normal("y", a + X @ b, 1, observed=Y)
    approx = gaussian(model, MEAN, factor)
    fit = pmd.median(approx.sample(100, random_seed=0), approx=approx, smooth=False)
    own = np.diag(factor**2) if factor.ndim == 1 else factor @ factor.T
    prior = np.pad(covariance, (1, 0)) + np.diag([9, 0, 0])
    gap, ratio = np.subtract(MEAN, [1, 0.5, 0]), np.linalg.solve(prior, own)
    twice = np.trace(ratio) - np.log(np.linalg.det(ratio)) + gap @ np.linalg.solve(prior, gap) - 3
    assert importance(fit).kl == pytest.approx(twice / 2)


@pytest.mark.parametrize(
    ("mean", "factor"),
    [([0, 1.1, -1], FACTOR), (MEAN, 1.3 * FACTOR), (MEAN, np.linalg.norm(FACTOR, axis=1))],
    ids=["shifted", "wider", "uncorrelated"],
)
def test_draws_of_another_approximation_are_refused(advi, mean, factor):
    with pytest.raises(ValueError, match="The draws do not follow"):
        pmd.median(advi[1], approx=gaussian(advi[0].model, mean, factor))


def test_a_particle_approximation_has_no_density_and_so_goes_in_stages(advi):
    particles = pm.Empirical(size=20, model=advi[0].model, random_seed=0)
    assert "SMC" in repr(pmd.median(particles.sample(50, random_seed=0), approx=particles))


def test_misuse_of_approx_is_refused(advi):
    approx, trace = advi
    plain = {"X": X, "family": "gaussian"}
    with pm.Model() as other:
        pm.Normal("y", X @ pm.Normal("c", shape=2), observed=Y)
    for data, arguments, error, message in [
        (approx, {}, TypeError, r"approx.sample\(4000\)"),
        (trace, {"approx": trace}, TypeError, "result of pm.fit"),
        (trace, {"approx": approx, "log_weights": "lp"}, ValueError, "not both"),
        (np.ones((9, 2)), {"approx": approx, **plain}, TypeError, "by name"),
        (trace.posterior["b"], {"approx": approx, **plain}, ValueError, "no draws of 'sigma'"),
        (trace, {"approx": pm.MeanField(model=other), "model": approx.model}, ValueError, "cover"),
    ]:
        with pytest.raises(error, match=message):
            pmd.median(data, **arguments)


@pytest.mark.filterwarnings(UNTRUSTED)
def test_the_density_never_holds_draws_times_rows(rng):
    rows = rng.normal(size=(6000, 2))
    with pm.Model() as model:
        pm.Normal("y", rows @ pm.Normal("b", shape=2), observed=rng.normal(size=6000))
    approx = gaussian(model, [0, 0], [0.02, 0.02])
    trace = approx.sample(4000, random_seed=0)
    pmd.median(trace.posterior.isel(draw=slice(50)), approx=approx, smooth=False)
    tracemalloc.start()
    pmd.median(trace, rows[:5], coef="b", family="gaussian", approx=approx, smooth=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 6000 * 8 / 4


@pytest.mark.slow
def test_reweighting_halves_the_error_of_an_unfinished_fit_to_real_data(rng):
    data = load_breast_cancer()
    rows, labels = stats.zscore(data.data[::4, [1, 4, 8]]), data.target[::4]
    with pm.Model() as model:
        b = pm.Normal("b", 0, pm.HalfNormal("scale", 2), shape=3)
        pm.Bernoulli("y", logit_p=rows @ b, observed=labels)
        steps = {
            "n": 400,
            "obj_optimizer": pm.adagrad_window(learning_rate=0.02),
            "progressbar": False,
        }
        approx = pm.fit(method="fullrank_advi", random_seed=1, **steps)

    def log_density(points):
        scale, b = np.exp(points[:, :1]), points[:, 1:]
        prior = -np.square(b / scale).sum(axis=1) / 2 - 2 * points[:, 0] - scale[:, 0] ** 2 / 8
        return prior + special.log_expit((2 * labels - 1) * (b @ rows.T)).sum(axis=1)

    # The last states of many Metropolis chains are independent draws of the exact posterior.
    exact = np.tile([0.0, -1, -1, -1], (2000, 1))
    current = log_density(exact)
    for _ in range(200):
        proposed = exact + rng.normal(0, 0.25, exact.shape)
        density = log_density(proposed)
        accepted = np.log(rng.random(2000)) < density - current
        exact[accepted], current[accepted] = proposed[accepted], density[accepted]

    trace, point = approx.sample(4000, random_seed=0), exact[:, 1:].mean(axis=0)
    votes = ((rows @ exact[:, 1:].T > 0) == (rows @ point > 0)[:, None]).mean(axis=1)
    plain, repaired = (
        np.abs(pmd.depth(trace, model=model, approx=x, point=point, pointwise=True) - votes).max()
        for x in (None, approx)
    )
    assert repaired < min(plain / 2, 0.06)


FRAME = pd.DataFrame({"x": X[:, 0] + 5, "y": Y, "g": list("abcd") * 10})


@pytest.mark.slow
def test_bambi_draws_are_reweighted_to_the_exact_posterior_of_its_own_intercept():
    wide = bmb.Prior("Normal", mu=0, sigma=100)
    model = bmb.Model("y ~ x", FRAME, priors={"Intercept": wide, "x": wide, "sigma": 1.0})
    steps = {"n": 60, "obj_optimizer": pm.adam(learning_rate=0.02), "progressbar": False}
    approx = model.fit(inference_method="vi", random_seed=1, **steps)
    trace = approx.sample(4000, random_seed=0)
    table = pmd.summary(trace, model=model, approx=approx)
    design = np.column_stack([np.ones(40), FRAME["x"]])
    sd = np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    assert np.allclose(table["mean"] / sd, np.linalg.lstsq(design, Y)[0] / sd, atol=0.2)
    assert np.allclose(table["sd"], sd, rtol=0.15)
    with pytest.raises(ValueError, match=r"Bambi model\. Pass that model"):
        pmd.median(trace, approx=approx)


@pytest.mark.filterwarnings(UNTRUSTED)
@pytest.mark.slow
def test_bambi_group_effects_have_the_density_of_the_backend():
    model = bmb.Model("y ~ x + (1 | g)", FRAME)
    approx = model.fit(inference_method="vi", n=5, random_seed=1, progressbar=False)
    trace, backend = approx.sample(30, random_seed=0), model.backend.model
    fit = pmd.median(trace, model=model, approx=approx, smooth=False)
    own = stats.norm(approx.mean.eval(), approx.std.eval())
    log_density = backend.compile_logp()
    for draw in (0, 29):
        point = {}
        for x in backend.free_RVs:
            value, name = trace.posterior[x.name].values[0, draw], backend.rvs_to_values[x].name
            point[name] = np.log(value) if name.endswith("_log__") else value
        log_q = own.logpdf(np.hstack([point[name] for name in approx.ordering])).sum()
        assert importance(fit).log_ratios[0, draw] == pytest.approx(log_density(point) - log_q)
