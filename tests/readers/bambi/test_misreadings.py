"""Bambi models that are easy to misread: structured priors, statistics of the rows, pickles."""

import pickle
import threading
from functools import partialmethod

import bambi as bmb
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pymc.backends.ndarray import NDArray
from scipy.special import expit

import pmdepth as pmd
from pmdepth.readers.bambi.backend import Backend
from pmdepth.readers.pymc.optimum import maximise
from pmdepth.readers.traces import as_trace
from tests.problems import prior_trace
from tests.reference import plug_in

pytestmark = pytest.mark.filterwarnings("ignore:The intercept is omitted", "ignore:The MAP")


def rows(size, seed):
    rng = np.random.default_rng(seed)
    numbers = {name: rng.normal(2 + seed, 1, size) for name in "xzy"}
    codes = np.arange(size)
    return pd.DataFrame(numbers).assign(g=np.array(list("abcd"))[codes % 4], k=codes % 3, n=5)


TRAIN, NEW = rows(36, 0), rows(9, 1)


def traces(model):
    """Prior draws as the PyMC model has them, and as Bambi would return them."""
    model.build()
    inner = prior_trace(model.backend.model)["posterior"].to_dataset().drop_dims("__obs__")
    # Without a sampler's mark, these would be taken for a Laplace fit and reweighted.
    inner.attrs["sampling_time"] = 1.0
    own = model.backend._clean_results(as_trace({"posterior": inner.copy(deep=True)}), True, False)
    return inner, own


def fitted(formula, **options):
    model = bmb.Model(formula, TRAIN, **options)
    return pmd.median(traces(model)[1], model=model)


def test_the_trace_does_not_go_with_the_centred_pymc_model():
    model = bmb.Model("y ~ x + g", TRAIN)
    _, trace = traces(model)
    with pytest.raises(ValueError, match="Pass the Bambi model itself"):
        pmd.median(trace, model=model.backend.model)


def test_the_trace_goes_with_a_pymc_model_that_is_not_centred():
    model = bmb.Model("y ~ x + z", TRAIN, center_predictors=False)
    _, trace = traces(model)
    fits = [pmd.median(trace, model=each) for each in (model, model.backend.model)]
    assert_allclose(fits[0].predict(), fits[1].predict(), atol=1e-6)


def named_scale(name, dims=None):
    return pm.Deterministic(name, pm.math.exp(pm.Normal(f"{name}_log", 0, 0.3)))


def unnamed_scale(name, dims=None):
    return pm.math.exp(pm.Normal(f"{name}_log", 0, 0.3)) * pm.HalfNormal(f"{name}_size")


def walk(name, dims=None):
    return pm.GaussianRandomWalk(name, init_dist=pm.Normal.dist(), dims=dims)


def group_prior(scale):
    return {"1|g": bmb.Prior("Normal", mu=0, sigma=bmb.Prior("Scale", dist=scale))}


PRIORS = {
    "horseshoe": ("x + z", {"x": bmb.Prior("Horseshoe")}),
    "horseshoe of levels": ("x + g", {"g": bmb.Prior("Horseshoe")}),
    "horseshoe intercept": ("x", {"Intercept": bmb.Prior("Horseshoe")}),
    "named scale": ("x + (1|g)", group_prior(named_scale)),
    "unnamed scale": ("x + (1|g)", group_prior(unnamed_scale)),
    "random walk": ("x + g", {"g": bmb.Prior("Walk", dist=walk)}),
}


@pytest.mark.parametrize("name", PRIORS)
@pytest.mark.slow
def test_structured_priors(name):
    terms, priors = PRIORS[name]
    model = bmb.Model(f"y ~ {terms}", TRAIN, priors=priors)
    inner, trace = traces(model)
    for key, draws in Backend.of(model).to_backend(trace["posterior"]).items():
        assert_allclose(draws, inner[key], atol=1e-8)
    fit = pmd.median(trace, model=model)
    theirs = model.predict(fit.to_posterior(), data=NEW, inplace=False)["posterior"]["mu"]
    assert_allclose(fit.predict(NEW), theirs.squeeze())

    # The MAP's coefficients give the means that the PyMC model has at its own optimum.
    predictor = fit._problem.data.model
    point, built = maximise(predictor.density, None)[0], model.backend.model
    means = built["mu"].eval({built[key]: x for key, x in point.items()}, on_unused_input="ignore")
    found = predictor.find_map(None).vector
    assert_allclose(found[0] + fit.design().to_numpy() @ found[1:], means, atol=1e-8)


def test_an_ordinal_model_of_thresholds_alone():
    data = TRAIN.assign(k=pd.Categorical(TRAIN.k, ordered=True))
    model = bmb.Model("k ~ 1", data, family="cumulative")
    model.build()
    dims = model.backend.model.named_vars_to_dims["threshold"]
    draws = np.random.default_rng(0).normal([-1, 1], 0.1, (1, 50, 2))
    coords = {dims[0]: list(model.backend.model.coords[dims[0]])}
    fit = pmd.median(
        xr.Dataset({"threshold": (("chain", "draw", *dims), draws)}, coords), model=model
    )
    thresholds = fit.to_posterior()["posterior"]["threshold"].values.ravel()
    assert_allclose(plug_in(fit)[0].cumsum()[:2], expit(thresholds))


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(x - np.mean(x))", NEW.x - TRAIN.x.mean()),
        ("I(x * np.max(np.abs(x * z)))", NEW.x * (TRAIN.x * TRAIN.z).abs().max()),
        ("I(1.0 * (x > np.median(x)))", NEW.x > TRAIN.x.median()),
        ("np.minimum(x, np.quantile(x, q=0.9))", NEW.x.clip(upper=TRAIN.x.quantile(0.9))),
        ("I(x * np.size(x))", NEW.x * 36),
    ],
)
def test_a_statistic_of_the_rows_keeps_its_training_value(term, expected):
    fit = fitted(f"y ~ {term}")
    for new in (NEW, dd.from_pandas(NEW, npartitions=3)):
        assert_allclose(fit.predict(new), fit.vector[0] + fit.vector[1] * expected)


@pytest.mark.parametrize(
    "function",
    [
        np.cumsum,
        lambda x: x - x.mean(),
        lambda x: x / x.max(),
        lambda x: 1.0 * (x > x.median()),
        lambda x: x.rank(),
    ],
)
@pytest.mark.slow
def test_a_function_of_the_other_rows_is_refused_on_new_ones(function):
    fit = fitted("y ~ f(x)", extra_namespace={"f": function})
    for new in (NEW, TRAIN[:1]):
        with pytest.raises(ValueError, match="depends on the other rows"):
            fit.predict(new)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ bs(x, df=4) + scale(z):g + (x|g)", "gaussian"),
        ("y ~ squared(x) + np.log(n + z) + poly(z, 2) + C(k)", "gaussian"),
        ("p(k, n) ~ I(x - np.mean(x))", "binomial"),
    ],
)
@pytest.mark.slow
def test_a_fit_pickles(formula, family):
    namespace = {"squared": lambda x: np.square(x), "unpicklable": threading.Lock()}
    fit = fitted(formula, family=family, extra_namespace=namespace)
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(fit))))
    assert_array_equal(copy.linear_predictor(TRAIN[::-2]), fit.linear_predictor(TRAIN[::-2]))
    pd.testing.assert_frame_equal(pmd.summary(copy), pmd.summary(fit))
    assert copy.to_posterior()["posterior"].equals(fit.to_posterior()["posterior"])


def test_levels_are_matched_whatever_their_order_and_type():
    model = bmb.Model("y ~ x + (1|k)", TRAIN)
    posterior = traces(model)[1]["posterior"]
    posterior = posterior.to_dataset() if hasattr(posterior, "to_dataset") else posterior
    numbers = posterior.assign_coords(k__factor_dim=[0, 1, 2]).isel(k__factor_dim=[2, 0, 1])
    assert_array_equal(*(pmd.median(each, model=model).vector for each in (posterior, numbers)))


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.slow
def test_laplace_draws_are_reweighted_and_sampled_ones_are_not(monkeypatch, rng):
    # Bambi 0.17 leaves out an argument that late releases of PyMC 5 require.
    monkeypatch.setattr(NDArray, "record", partialmethod(NDArray.record, in_warmup=False))
    # Its Laplace fit takes no seed.
    monkeypatch.setattr(np.random, "multivariate_normal", rng.multivariate_normal)
    model = bmb.Model("y ~ x", TRAIN)
    laplace = model.fit(inference_method="laplace", draws=50)
    assert "Laplace" in pmd.median(laplace, model=model).notes[0]
    options = {"chains": 1, "random_seed": 0, "compute_convergence_checks": False}
    sampled = model.fit(draws=20, tune=20, progressbar=False, **options)
    for trace in (sampled, sampled["posterior"]):
        assert not pmd.median(trace, model=model).notes
