"""Our design against Bambi's own predictions, draw by draw and on new rows."""

import bambi as bmb
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special

import pmdepth as pmd
from pmdepth.readers.bambi.backend import Backend
from tests.readers.bambi.models import (
    NEW,
    TRAIN,
    backend_draws,
    fitted,
    rows,
    their_mean,
    trace_of,
)
from tests.readers.pymc.models import our_predictor
from tests.reference import plug_in

pytestmark = pytest.mark.filterwarnings("ignore:The intercept is omitted in ordinal families")


TERMS = [
    "1",
    "x + z + flag",
    "0 + x + c",
    "x * c + b:z",
    "c * b",
    "scale(x) + center(z) + np.log(hours) + I(x * z)",
    "bs(x, df=5) + poly(z, 2):b",
    "C(site) + S(c) + T(g, 'r') + size",
    "x + offset(np.log(hours))",
    "x + (1|g)",
    "x + (x|g) + (1|site)",
    "(c|g) + (0 + b|size)",
    "0 + (0 + bs(z, df=4)|b) + (1|c:g)",
    "(scale(x):b|C(site))",
]


@pytest.mark.parametrize("terms", TERMS)
def test_terms(terms):
    model, trace, fit = fitted(f"y ~ {terms}")
    for data in (None, NEW):
        np.testing.assert_allclose(
            our_predictor(fit, data), their_mean(model, trace, data), atol=1e-12
        )
    whole = fit.linear_predictor(NEW)
    np.testing.assert_array_equal(fit.on_design().linear_predictor(fit.design(NEW)), whole)
    np.testing.assert_array_equal(fit.linear_predictor(NEW.iloc[[4]]), whole[[4]])
    for name, values in fit.coef.items():
        xr.testing.assert_equal(values * 0, trace["posterior"][name].mean(["chain", "draw"]) * 0)


def cloglog(p):
    return np.log(-np.log1p(-p))


def lower_classes(p):
    return p.cumsum(axis=-1)[..., :-1]


# Each family's response, and the way back from Bambi's mean to a linear predictor.
FAMILIES = [
    ("bernoulli", "logit", "answer[yes]", special.logit),
    ("bernoulli", "probit", "answer", special.ndtri),
    ("bernoulli", "cloglog", "flag", cloglog),
    ("binomial", "logit", "p(count, n)", special.logit),
    ("gaussian", "log", "y", np.log),
    ("t", "identity", "y", lambda mean: mean),
    ("poisson", "log", "count", np.log),
    ("negativebinomial", "log", "count", np.log),
    ("gamma", "log", "y", np.log),
    ("categorical", "softmax", "kind", lambda p: np.log(p / p[..., :1])),
    ("cumulative", "logit", "grade", lambda p: -special.logit(lower_classes(p))),
    ("cumulative", "probit", "grade", lambda p: -special.ndtri(lower_classes(p))),
    ("cumulative", "cloglog", "grade", lambda p: -cloglog(lower_classes(p))),
]


@pytest.mark.parametrize(
    ("family", "link", "response", "back"), FAMILIES, ids=lambda x: str(x)[:12]
)
def test_families(family, link, response, back, tmp_path):
    offset = " + offset(np.log(hours))" if link == "log" else ""
    model, trace, fit = fitted(f"{response} ~ z + c + (z|g){offset}", family=family, link=link)
    theirs = their_mean(model, trace, NEW)
    np.testing.assert_allclose(
        our_predictor(fit, NEW), back(theirs), atol=1e-4 * (link == "cloglog") + 1e-9
    )

    (shipped,) = their_mean(model, fit.to_posterior(), NEW)
    if fit.classes is None:
        np.testing.assert_allclose(fit.predict(NEW), shipped)
    else:
        proba = plug_in(fit, NEW)
        np.testing.assert_allclose(proba if shipped.ndim > 1 else proba[:, 1], shipped, atol=1e-12)

    fit.save(tmp_path / "median.json")
    loaded = pmd.load(tmp_path / "median.json")
    np.testing.assert_array_equal(loaded.on_design().predict(fit.design(NEW)), fit.predict(NEW))
    np.testing.assert_array_equal(loaded.predict(NEW), fit.predict(NEW))


@pytest.mark.parametrize(
    "options", [{"center_predictors": False}, {"noncentered": False}], ids=lambda x: next(iter(x))
)
def test_parametrisations(options):
    model, trace, fit = fitted("y ~ x + c + (1|g)", **options)
    np.testing.assert_allclose(our_predictor(fit, NEW), their_mean(model, trace, NEW))


def test_aliases_name_the_coefficients_and_not_the_columns():
    model = bmb.Model("y ~ scale(x) + c + (1|g)", TRAIN)
    aliases = {"Intercept": "a", "scale(x)": "x", "c": "shift", "1|g": "u", "mu": "m", "y": "out"}
    model.set_alias({**aliases, "sigma": "spread"})
    trace = trace_of(model)
    fit = pmd.median(trace, model=model)
    assert list(fit.coef) == ["a", "x", "shift", "u"]
    assert list(fit.design())[:4] == ["scale(x)", "c[b]", "c[c]", "1|g[p]"]
    np.testing.assert_allclose(our_predictor(fit, NEW), their_mean(model, trace, NEW, "m"))
    np.testing.assert_allclose(fit.predict(NEW), their_mean(model, fit.to_posterior(), NEW, "m")[0])


def test_one_draw_has_the_other_variables_at_their_medians():
    model, trace, fit = fitted(bmb.Formula("y ~ x + (1|g)", "sigma ~ z"), family="t")
    np.testing.assert_allclose(our_predictor(fit, NEW), their_mean(model, trace, NEW))
    draw = fit.to_posterior()
    assert set(draw["posterior"].data_vars) == set(trace["posterior"].data_vars)
    for name in ("nu", "sigma_Intercept", "sigma_z", "1|g_sigma"):
        assert draw["posterior"][name].item() == np.median(trace["posterior"][name])
    model.predict(draw, kind="response", data=NEW)
    assert draw["posterior_predictive"]["y"].shape == (1, 1, len(NEW))


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ offset(z) + offset(hours) + x", "gaussian"), ("grade ~ offset(z) + x", "cumulative")],
)
def test_offsets_that_bambis_predict_misreads(formula, family):
    """We follow the model that was sampled, and hand Bambi no draw that it would get wrong."""
    _, trace, fit = fitted(formula, family=family)
    slope = trace["posterior"]["x"].values.reshape(-1, 1)
    expected = slope * NEW.x.values + NEW.z.values
    if family == "gaussian":
        expected += NEW.hours.values + trace["posterior"]["Intercept"].values.reshape(-1, 1)
    else:
        expected = expected[..., None] - trace["posterior"]["threshold"].values.reshape(-1, 1, 3)
    np.testing.assert_allclose(our_predictor(fit, NEW), expected)
    np.testing.assert_array_equal(
        fit.on_design().linear_predictor(fit.design(NEW)), fit.linear_predictor(NEW)
    )
    with pytest.raises(ValueError, match="would not reproduce the median"):
        fit.to_posterior()


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x * c + b + bs(z, df=4) + (x + c|g)", "gaussian"),
        ("kind ~ x + c + (b|g)", "categorical"),
        (bmb.Formula("y ~ x", "sigma ~ hours + (1|g)"), "t"),
    ],
    ids=["terms", "classes", "two parameters"],
)
def test_conversion_agrees_with_bambis_and_can_be_undone(formula, family):
    model = bmb.Model(formula, TRAIN, family=family)
    draws, trace = backend_draws(model), trace_of(model)
    free = [x.name for x in model.backend.model.free_RVs]
    ours = Backend.of(model).from_backend(draws[free])
    assert set(ours) == set(trace["posterior"].data_vars)
    for name in ours:
        xr.testing.assert_allclose(ours[name], trace["posterior"][name])
    xr.testing.assert_allclose(Backend.of(model).to_backend(ours), draws[free])


def test_map_has_the_intercept_of_the_trace():
    """With flat priors the MAP is the least-squares fit, on the columns as they are."""
    flat = {"Intercept": bmb.Prior("Flat"), "common": bmb.Prior("Flat")}
    model, trace, fit = fitted("y ~ x + c", priors=flat)
    design = np.column_stack([np.ones(len(TRAIN)), TRAIN.x, TRAIN.c == "b", TRAIN.c == "c"])
    expected = np.linalg.lstsq(design, TRAIN.y)[0]
    np.testing.assert_allclose(fit._problem.data.model.find_map().vector, expected, atol=1e-5)

    centred = dict(zip(["Intercept", "x"], [TRAIN.y.mean(), expected[1]], strict=True))
    centred |= {"c": expected[2:], "sigma": 1.0, "mu": design @ expected}
    given = pmd.median(trace, model=model, map_point=centred)
    np.testing.assert_allclose(given._problem.data.map_point, expected)


@pytest.mark.slow
@pytest.mark.parametrize("noncentered", [True, False])
def test_map_of_group_effects_is_pymcs_given_their_scale(noncentered):
    model, trace, fit = fitted("kind ~ x + (1|g)", family="categorical", noncentered=noncentered)
    scale = trace["posterior"]["1|g_sigma"].median(["chain", "draw"]).values
    point = pm.find_MAP(model=pm.do(model.backend.model, {"1|g_sigma": scale}), progressbar=False)
    ours = fit._problem.data.coefficients.unpack(fit._problem.data.model.find_map().vector)
    np.testing.assert_allclose(fit._problem.data.model.find_map().variables["1|g_sigma"], scale)
    np.testing.assert_allclose(ours["1|g"].values.T, point["1|g"], atol=2e-3)
    np.testing.assert_allclose(
        ours["Intercept"], point["Intercept"] - TRAIN.x.mean() * point["x"], atol=2e-3
    )


def test_draws_of_the_pymc_model_are_converted_or_refused():
    model, _, fit = fitted("y ~ x + (1|g)")
    draws = backend_draws(model)
    with_means = pm.compute_deterministics(
        draws, model=model.backend.model, var_names=["mu"], progressbar=False
    )
    for posterior in (draws.assign(mu=with_means["mu"]), draws.drop_vars("1|g")):
        converted = pmd.median(posterior, model=model)
        np.testing.assert_allclose(converted.vector, fit.vector)
        assert "converted" in converted.notes[0]
    with pytest.raises(ValueError, match="whose intercept is centred"):
        pmd.median(draws.assign_attrs(inference_library="pymc"), model=model)


def test_means_that_bambi_stored_change_nothing():
    model, trace, fit = fitted("y ~ x + c")
    for data in (None, NEW, rows(len(TRAIN), 9)):
        again = pmd.median(model.predict(trace, data=data, inplace=False), model=model)
        np.testing.assert_array_equal(again.vector, fit.vector)
