"""Naming a predictor with predictor=, and the calls that refusals recommend."""

import re

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import pmdepth as pmd
from tests.readers.pymc.forms import (
    CLASS,
    COUNT,
    REAL,
    TRAIN,
    N,
    at_draws,
    built,
    checked,
    data,
    free,
    line,
    positive,
)
from tests.readers.pymc.models import our_predictor

pytestmark = pytest.mark.filterwarnings(
    "ignore:The depth", "ignore::pymc.exceptions.ImputationWarning"
)


def two_predictors():
    mean, spread = pm.Deterministic("mu", line()), pm.Deterministic("log_sd", line("c", "d"))
    pm.Normal("y", mean, pm.Deterministic("sd", pt.exp(spread)), observed=REAL)
    return mean, spread


@pytest.mark.parametrize(
    ("key", "which", "reading"),
    [
        (None, 0, "gaussian identity"),
        ("mu", 0, "gaussian identity"),
        ("b", 0, "gaussian identity"),
        ("log_sd", 1, "generic log"),
        ("sd", 1, "generic log"),
        ("d", 1, "generic log"),
    ],
)
def test_a_name_picks_one_of_two_predictors(key, which, reading, tmp_path):
    model, predictors, trace = built(two_predictors)
    fit = checked(model, predictors[which], trace, tmp_path, predictor=key)
    assert f"{fit.family} {fit.link}" == reading
    assert (fit._problem.data.labelled is None) == bool(which)


def test_a_variable_picks_the_zero_part(tmp_path):
    def write():
        pm.ZeroInflatedPoisson(
            "y", pt.sigmoid(eta := line("c", "d")), pt.exp(line()), observed=COUNT
        )
        return eta

    model, eta, trace = built(write)
    assert checked(model, eta, trace, tmp_path, predictor=eta).link == "logit"
    assert list(pmd.median(trace, model=model).coef) == ["a", "b"]
    assert list(pmd.summary(trace, model=model, predictor=eta, map_point=[0, 0]).index) == [
        "c",
        "d",
    ]


def test_an_ordinal_predictor_keeps_its_cutpoints():
    def write():
        cuts = free("c") + np.array([0.0, 1.0])
        pm.OrderedLogistic("y", eta := free("b") * data("x"), cuts, observed=CLASS)
        return eta

    model, eta, trace = built(write)
    assert pmd.median(trace, model=model, predictor=eta).family == "ordinal"


def test_a_potential_takes_the_users_family(tmp_path):
    def write():
        pm.Potential("y", -pt.softplus(-np.sign(REAL) * (eta := line() - 1)).sum())
        return eta

    model, eta, trace = built(write)
    with pytest.raises(ValueError, match="predictor=eta"):
        pmd.median(trace, model=model)
    fit = checked(model, eta, trace, tmp_path, predictor=eta, family="bernoulli", y=REAL > 0)
    assert_allclose(fit.predict(), fit.linear_predictor() > 0)


@pytest.mark.parametrize(
    "density",
    [
        lambda: -((REAL - free("a") - free("b") * data("x")) ** 2),
        lambda: -((REAL - free("a") * data("x") / (positive("k") + data("x"))) ** 2),
        lambda: -((REAL - free("a") * pt.exp(free("b") * data("x"))) ** 2),
        lambda: -((REAL - pt.tanh(data("X") @ free("w", (3, 2))) @ free("v", 2)) ** 2),
    ],
)
def test_a_part_of_a_potential_is_not_taken_for_its_predictor(density):
    model, _, trace = built(lambda: pm.Potential("y", density()))
    with pytest.raises(ValueError, match="predictor="):
        pmd.median(trace, model=model)


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, "Deterministics are 'mu', 'log_sd', 'sd'", {"predictor": "eta"}),
        (TypeError, "got ndarray", {"predictor": REAL}),
        (ValueError, "no free variable", {"predictor": "x"}),
        (ValueError, "Leave family=", {"predictor": "mu", "family": "poisson"}),
    ],
)
def test_bad_predictors(error, message, options):
    model, _, trace = built(two_predictors)
    with pytest.raises(error, match=message):
        pmd.median(trace, model=model, **options)


def recommended(model, trace, X=None, **options):
    """Run each call that the refusal of a model gives."""
    with pytest.raises(ValueError, match=r"pmd\.median") as refusal:
        pmd.median(trace, model=model, **options)
    message = str(refusal.value)
    assert not re.search(r"RV|inline|another model", message)
    calls = re.findall(r"pmd\.median\w*\(.*?\)(?=;|\.$|\. )", message)
    return [eval(x, {"pmd": pmd, "pm": pm, "idata": trace, "model": model, "X": X}) for x in calls]


@pytest.mark.parametrize(
    "observe",
    [
        lambda u, v: pm.Potential("y", pm.logp(pm.Normal.dist(u, pt.exp(v)), REAL)),
        lambda u, v: pm.NormalMixture("y", [0.5, 0.5], pt.stack([u, v], axis=1), 1, observed=REAL),
        lambda u, v: pm.Kumaraswamy("y", pt.exp(u), pt.exp(v), observed=np.full(N, 0.5)),
    ],
)
def test_several_predictors_are_listed_and_never_guessed(observe):
    def write():
        observe(*(both := (line(), line("c", "d"))))
        return both

    model, predictors, trace = built(write)
    fits = sorted(recommended(model, trace), key=lambda fit: list(fit.coef))
    for fit, predictor in zip(fits, predictors, strict=True):
        assert_allclose(our_predictor(fit, None), at_draws(model, predictor, trace))


@pytest.mark.parametrize(
    "covariate",
    [
        lambda: pm.Normal("u", observed=np.where(np.arange(N) % 9, REAL, np.nan)),
        lambda: pm.Normal("u", REAL, 0.1),
    ],
)
def test_the_call_for_a_latent_covariate_keeps_the_intercept(covariate):
    model, _, trace = built(
        lambda: pm.Poisson("y", pt.exp(line() + free("c") * covariate()), observed=COUNT)
    )
    X = np.c_[TRAIN["x"], REAL]
    (fit,) = recommended(model, trace, X, observed="y")
    a, b, c = (fit.coef[name].item() for name in "abc")
    assert_allclose(fit.predict(), np.exp(a + X @ [b, c]))


def test_rows_of_no_exposure_give_one_median_with_a_mask_or_without():
    exposure = np.outer(COUNT > 0, [1.0, 2.0])

    def write(rows):
        mean = exposure * pt.outer(pt.exp(free("b") * TRAIN["x"]), positive("base", 2))
        pm.Poisson("y", mean[rows], observed=(exposure > 1)[rows])
        return pt.log(mean[rows])

    model, _, trace = built(lambda: write(slice(None)))
    whole = pmd.median(trace, model=model)
    model, eta, _ = built(lambda: write(exposure > 0))
    fit = pmd.median(trace["posterior"], model=model)
    exposed = (exposure > 0).ravel()
    assert_allclose(our_predictor(fit, None)[:, exposed], at_draws(model, eta, trace))
    assert_allclose(whole.predict(), fit.predict())
    assert not whole.predict()[~exposed].any()


def test_a_gaussian_process_has_no_linear_predictor():
    def write():
        process = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, ls=positive("length")))
        process.marginal_likelihood("y", TRAIN["x"][:, None], REAL, sigma=positive("s"))

    model, _, trace = built(write)
    with pytest.raises(ValueError, match=r"Gaussian process.*median_from_votes"):
        pmd.median(trace, model=model)


def latent(mean):
    return pm.math.sigmoid(pm.Normal("f", pm.math.logit(mean), 0.01))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "observe",
    [
        lambda m: pm.Normal("y", 4 * m, 0.1, observed=REAL + 2),
        lambda m: pm.Bernoulli("y", m, observed=COUNT > 1),
    ],
)
def test_the_call_for_a_model_with_a_latent_value_a_row(observe):
    model, _, trace = built(
        lambda: observe(latent(data("x") ** 4 / (positive("k") + data("x") ** 4)))
    )
    posterior = trace["posterior"].to_dataset()
    posterior["f"][:] = 8 * np.log(TRAIN["x"])
    (fit,) = recommended(model, posterior, TRAIN["x"][:, None])
    assert fit.predict([[0.2], [2.0]]).tolist() == [0, 1]


def test_test_rows_do_not_replace_the_rows_of_a_model_with_a_given_family(rng):
    with pm.Model() as model:
        eta = pm.Data("rows", rng.normal(size=(30, 2))) @ pm.Normal("b", shape=2)
        pm.Potential("fit", -pm.math.log1pexp(-eta).sum())
    trace, options = {"b": rng.gamma(2, size=(2, 100, 2))}, {"model": model, "predictor": eta}
    new = {"rows": rng.normal(size=(5, 2))}
    expected = pmd.compare(pmd.median(trace, family="bernoulli", **options), new)
    assert pmd.compare(trace, new, family="bernoulli", **options).equals(expected)
