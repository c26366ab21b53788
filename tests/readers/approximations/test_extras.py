"""What pymc-extras returns. CI runs this file against its latest release as well."""

import os

import numpy as np
import pymc as pm
import pymc_extras as pmx
import pytest
from scipy import special, stats

import pmdepth as pmd

pytestmark = pytest.mark.filterwarnings("ignore:::pymc_extras", "ignore:::pytensor")

QUIET = {"random_seed": 1, "progressbar": False}
GRID = np.linspace(-10, 20, 30_001)
SHARES = special.softmax(-GRID * GRID / 18 - 6 * np.logaddexp(0, -GRID)).cumsum()


def skewed():
    """Six successes in six trials. `SHARES` is the distribution function of the log odds."""
    with pm.Model() as model:
        rows, seen = pm.Data("x", np.ones(6)), pm.Data("seen", np.ones(6, int))
        pm.Bernoulli("y", logit_p=pm.Normal("b", 0, 3) * rows, observed=seen)
    return model


def pathfinder(model, **options):
    quiet = {"display_summary": False} if pm.__version__.startswith("5") else {"parallel": False}
    sizes = {"num_paths": 2, "num_draws": 400, "num_draws_per_path": 200}
    return pmx.fit_pathfinder(model=model, **sizes, **options, **quiet, **QUIET)


def advi(model):
    try:
        from pymc_extras.inference.advi import fit_advi
    except ImportError:
        if os.environ.get("PMDEPTH_LATEST_EXTRAS"):
            raise
        pytest.skip("This release of pymc-extras has no fit_advi.")
    return fit_advi(model=model, n_steps=100, random_seed=0)


METHODS = {
    "advi": advi,
    "laplace": lambda model: pmx.fit_laplace(model=model, draws=1000, **QUIET),
    "dadvi": lambda model: pmx.inference.fit_dadvi(model=model, n_draws=50, **QUIET),
    "pathfinder": pathfinder,
    "pathfinder_psir": lambda model: pathfinder(model, importance_sampling="psir"),
    "pathfinder_raw": lambda model: pathfinder(model, importance_sampling=None),
}


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_each_method_is_taken_to_the_posterior_of_the_data_that_it_fitted(method):
    trace = METHODS[method](model := skewed())
    pm.set_data({"x": -np.ones(6), "seen": np.arange(6) % 2}, model=model)
    fit = pmd.median(trace, model=model)
    assert np.interp(fit.vector[0], GRID, SHARES) == pytest.approx(0.5, abs=0.04)
    assert fit.ess >= 400
    assert pmd.median(trace, model=model, approx=False).notes


@pytest.mark.slow
def test_pathfinder_is_not_weighted_twice():
    trace = pathfinder(model := skewed())
    for twice in ({"log_weights": np.zeros(400)}, {"approx": pm.MeanField(model=model)}):
        with pytest.raises(ValueError, match="count them twice"):
            pmd.median(trace, model=model, **twice)


RNG = np.random.default_rng(4)
X = RNG.normal(size=(40, 2))
Y = X @ [1, -1] + RNG.normal(size=40)


@pytest.fixture(scope="module")
def laplace():
    with pm.Model() as model:
        sigma, b = pm.HalfNormal("sigma"), pm.Normal("b", 0, 2, shape=2)
        pm.Normal("y", X @ b, sigma, observed=Y)
    return model, pmx.fit_laplace(model=model, draws=4000, random_seed=1, progressbar=False)


def test_a_laplace_trace_is_reweighted_unasked(laplace):
    model, trace = laplace
    fit = pmd.median(trace, model=model)
    sigma, b = trace.posterior["sigma"].values[0], trace.posterior["b"].values[0]
    prior = stats.halfnorm.logpdf(sigma) + np.log(sigma) + stats.norm.logpdf(b, 0, 2).sum(axis=1)
    log_p = prior + stats.norm.logpdf(Y, b @ X.T, sigma[:, None]).sum(axis=1)
    points = np.column_stack([np.log(sigma), b])
    own = stats.multivariate_normal(trace["fit"]["mean_vector"], trace["fit"]["covariance_matrix"])
    assert np.allclose(fit._problem.data.importance.log_ratios[0], log_p - own.logpdf(points))
    assert "Laplace" in repr(fit) and np.isfinite(fit.pareto_k)
    assert pmd.median(trace, model=model, log_weights=np.zeros(4000)).ess == pytest.approx(4000)
    assert pmd.median(trace.posterior, model=model).ess is None


def test_a_laplace_trace_that_is_not_reweighted_says_so(laplace):
    model, trace = laplace
    assert "not reweighted" in repr(pmd.median(trace, X, coef="b", family="gaussian"))
    partial = trace.copy()
    del partial.posterior["sigma"]
    with pytest.raises(ValueError, match=r"no draws of 'sigma'.*pass approx=False"):
        pmd.median(partial, model=model)
    assert "not reweighted" in repr(pmd.median(partial, model=model, approx=False))
