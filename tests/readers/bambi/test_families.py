"""Each of Bambi's families against its own predictions and its posterior predictive."""

import re

import bambi as bmb
import numpy as np
import pymc as pm
import pytest
from bambi.defaults.families import BUILTIN_FAMILIES
from scipy import special

import pmdepth as pmd
from tests.readers.bambi import models
from tests.readers.bambi.models import their_mean
from tests.reference import plug_in

pytestmark = pytest.mark.filterwarnings("ignore:The intercept is omitted in ordinal families")

TRAIN, NEW = (
    rows.assign(
        share=special.expit(rows.z),
        hit=rows.flag.astype(int),
        status=np.where(rows.flag, "right", "none"),
        third=rows.n - 3,
    )
    for rows in (models.TRAIN, models.NEW)
)
RESPONSES = {
    "bernoulli": "hit",
    "beta": "share",
    "vonmises": "share",
    "categorical": "kind",
    **dict.fromkeys(["cumulative", "sratio"], "grade"),
    **dict.fromkeys(["binomial", "beta_binomial", "zero_inflated_binomial"], "p(count, n)"),
    **dict.fromkeys(["multinomial", "dirichlet_multinomial"], "c(n, count, third)"),
}


def response_of(family):
    return RESPONSES.get(family, "count" if re.search("poisson|negative", family) else "y")


def fitted(formula, **options):
    """The intercept keeps an inverse link away from its pole, and psi is a probability."""
    model = bmb.Model(formula, TRAIN, **options)
    trace = models.trace_of(model)
    if model.family.link[model.family.likelihood.parent].name.startswith("inverse"):
        trace["posterior"]["Intercept"] = trace["posterior"]["Intercept"] + 4
    if "psi" in trace["posterior"]:
        trace["posterior"]["psi"] = trace["posterior"]["psi"] / 3
    if "nu" in trace["posterior"]:  # A Student t then has a mean.
        trace["posterior"]["nu"] = trace["posterior"]["nu"] + 1
    return model, trace, pmd.median(trace, model=model)


def compared(model, trace, fit, *test, **options):
    """A given MAP saves the search for one."""
    return pmd.compare(trace, *test, model=model, map_point=fit.vector, **options)


def at_the_median(model, fit, name=None):
    return their_mean(model, fit.to_posterior(), NEW, name)[0]


@pytest.mark.parametrize("family", sorted(set(BUILTIN_FAMILIES) - {"sratio"}))
def test_a_built_in_family_predicts_as_bambi_does(family):
    model, _, fit = fitted(f"{response_of(family)} ~ z + c", family=family)
    theirs = at_the_median(model, fit)
    if fit.classes is None:
        np.testing.assert_allclose(fit.predict(NEW), theirs)
    else:
        ours = plug_in(fit, NEW)
        if theirs.ndim == 1:
            np.testing.assert_allclose(ours[:, 1], theirs)
        else:
            np.testing.assert_allclose(ours, theirs / theirs.sum(axis=1, keepdims=True))
    assert fit.family.replace("_", "") == family.replace("_", "").replace("cumulative", "ordinal")
    if family == "vonmises":
        with pytest.raises(ValueError, match="expected response is not known"):
            fit.predictive(NEW)
    else:
        assert fit.predictive(NEW).attrs["describes"].endswith(("response", "probability"))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["zero_inflated_negativebinomial", "asymmetriclaplace"])
def test_predictive_is_the_mean_of_the_posterior_predictive(family):
    model, trace, fit = fitted(f"{response_of(family)} ~ z", family=family)
    name, copies = response_of(family), 250
    many = NEW.iloc[np.repeat([0, 1], copies)].reset_index(drop=True)
    drawn = model.predict(trace, "response", many, inplace=False, random_seed=0)
    drawn = drawn["posterior_predictive"][name].values.reshape(-1, 2, copies)
    error = drawn.std(axis=(0, 2)) / np.sqrt(drawn.size / 2)
    found = fit.predictive(NEW.iloc[:2])["mean"]
    assert (np.abs(found - drawn.mean(axis=(0, 2))) < 5 * error).all()


@pytest.mark.parametrize(
    ("formula", "options", "sigma"),
    [
        (["y ~ z"], {"priors": {"sigma": 0.5}}, lambda posterior: 0.5),
        (["y ~ z", "sigma ~ 1"], {}, lambda posterior: np.exp(posterior["sigma_Intercept"])),
    ],
)
def test_a_sigma_that_is_fixed_or_has_only_an_intercept(formula, options, sigma):
    model, trace, fit = fitted(bmb.Formula(*formula), family="hurdle_lognormal", **options)
    variance = np.reshape(np.array(sigma(trace["posterior"])), (-1, 1)) ** 2
    psi = trace["posterior"]["psi"].values.reshape(-1, 1)
    expected = (psi * np.exp(their_mean(model, trace, NEW) + variance / 2)).mean(axis=0)
    np.testing.assert_allclose(fit.predictive(NEW)["mean"], expected)


def test_each_part_of_a_zero_inflated_model(tmp_path):
    formula = bmb.Formula("count ~ x", "psi ~ z + (1|g)")
    model, trace, fit = fitted(formula, family="zero_inflated_poisson")
    truth = (their_mean(model, trace, NEW) * their_mean(model, trace, NEW, "psi")).mean(axis=0)
    fit.save(tmp_path / "fit.json")
    for each in (fit, pmd.load(tmp_path / "fit.json")):
        np.testing.assert_allclose(each.predictive(NEW)["mean"], truth, rtol=1e-6)
        np.testing.assert_array_equal(each.predict(NEW[["x"]]), fit.predict(NEW))
        with pytest.raises(ValueError, match="also needs 'psi'"):
            each.on_design().predictive(fit.design(NEW))

    zeros = pmd.median(trace, model=model, predictor="psi")
    assert (zeros.family, zeros.link) == ("generic", "logit")
    np.testing.assert_allclose(zeros.predict(NEW), at_the_median(model, zeros, "psi"))
    with pytest.raises(ValueError, match="does not drive the mean"):
        zeros.predictive(NEW)
    assert "rmse" not in compared(model, trace, zeros, NEW, NEW["count"], predictor="psi")


@pytest.mark.parametrize(
    ("predictor", "cause"), [("sigma", "no formula of its own"), ("tau", "not the name")]
)
def test_the_call_that_a_refusal_gives_works(predictor, cause):
    model, trace, fit = fitted("y ~ x")
    with pytest.raises(ValueError, match=cause) as refusal:
        pmd.median(trace, model=model, predictor=predictor)
    call = re.search(r"pmd\.median\(.*\)", str(refusal.value))[0]
    advised = eval(call, {"pmd": pmd, "idata": trace, "model": model})
    np.testing.assert_array_equal(advised.vector, fit.vector)


@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_a_stopping_ratio_model_gives_its_linear_predictor(link):
    model, _, fit = fitted("grade ~ z + c", family="sratio", link=link)
    first = fit.to_posterior()["posterior"]["threshold"].values[0, 0, 0]
    stops = model.family.link["p"].linkinv(first - fit.predict(NEW))
    np.testing.assert_allclose(stops, at_the_median(model, fit)[:, 0])
    assert "without the thresholds" in fit.notes[0]


def test_a_family_and_a_link_of_the_users_own():
    link = bmb.Link("sinh", np.arcsinh, np.sinh, pm.math.sinh)
    likelihood = bmb.Likelihood("Gumbel", ["mu", "beta"], "mu")
    family = bmb.Family("mine", likelihood, {"mu": link, "beta": "log"})
    priors = {"beta": bmb.Prior("HalfNormal", sigma=1)}
    model, _, fit = fitted("y ~ z + c", family=family, priors=priors)
    np.testing.assert_allclose(np.sinh(fit.predict(NEW)), at_the_median(model, fit))


@pytest.mark.parametrize(
    ("response", "family", "word"),
    [
        ("censored(y, status)", "weibull", "censored"),
        ("truncated(y, 0.01)", "gaussian", "truncated"),
        ("constrained(y, 0.01)", "gaussian", "truncated"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")  # Bambi scales priors by an infinite bound.
def test_a_bounded_response_is_not_scored(response, family, word):
    model, trace, fit = fitted(f"{response} ~ z", family=family)
    table = compared(model, trace, fit)
    assert "rmse" not in table
    assert "rmse" not in table and any(word in note for note in table.attrs["notes"])
    if word == "truncated":
        with pytest.raises(ValueError, match="truncated, which moves its mean"):
            fit.predictive(NEW)
        return
    predictive = fit.predictive(NEW)
    assert predictive.attrs["describes"].endswith("had it not been censored")
    np.testing.assert_allclose(predictive["mean"], their_mean(model, trace, NEW).mean(axis=0))


@pytest.mark.parametrize("family", ["multinomial", "dirichlet_multinomial"])
@pytest.mark.parametrize("classes", [["n", "count"], ["n", "count", "third"]])
def test_counts_of_classes_are_scored_by_name(family, classes):
    model, trace, fit = fitted(f"c({', '.join(classes)}) ~ z + (1|g)", family=family)
    assert list(fit.classes) == classes
    shares = at_the_median(model, fit)
    shares, counts = shares / shares.sum(axis=1, keepdims=True), NEW[classes].to_numpy()
    table = compared(model, trace, fit, NEW, NEW[classes[::-1]])
    expected = -(counts * np.log(shares)).sum() / counts.sum()
    assert table.loc["predicate_median", "log_loss"] == pytest.approx(expected)
