"""Counts, classes and the less plain ways to write a PyMC model."""

import numpy as np
import pymc as pm
import pymc.dims as dims
import pytensor.tensor as pt
import pytest

import pmdepth as pmd
from tests.problems import prior_trace
from tests.readers.pymc.models import (
    CLASSES,
    COORDS,
    MEANS,
    NEW,
    POSITIVE,
    SEVERAL,
    THREE,
    TRAIN,
    Y,
    class_model,
    count_model,
    exposed,
    full,
    normal,
    our_predictor,
    their_values,
)


@pytest.mark.parametrize("family", POSITIVE)
@pytest.mark.parametrize("mean", MEANS)
@pytest.mark.slow
def test_log_links(mean, family):
    model = count_model(mean, family)
    trace = prior_trace(model)
    fit = pmd.median(trace, model=model)
    assert (fit.family, fit.link, fit.predicates) == (family.strip(), "log", "value")
    theirs = their_values(model, trace, "mu", exposed(NEW))
    np.testing.assert_allclose(np.exp(our_predictor(fit, exposed(NEW))), theirs)
    np.testing.assert_allclose(
        fit.predict(exposed(NEW)), np.exp(fit.linear_predictor(exposed(NEW)))
    )


def test_a_negative_exposure_is_refused():
    model = count_model("exposure", "poisson")
    new = exposed(NEW) | {"exposure": np.arange(11.0) - 1}
    with pytest.raises(ValueError, match=r"offset holds NaN at row 0"):
        pmd.median(prior_trace(model), new, model=model)


@pytest.mark.parametrize("mean", [pt.cosh, lambda eta: 1 + pt.exp(eta)])
def test_counts_without_a_known_link_are_not_read_as_linear(mean):
    with pm.Model() as model:
        pm.Poisson("y", mean(normal("b") * TRAIN["x"]), observed=Y)
    fit = pmd.median(prior_trace(model), model=model)
    assert not isinstance(fit, pmd.LinearModel)
    np.testing.assert_allclose(fit.predict(), mean(fit.vector * TRAIN["x"]).eval())


@pytest.mark.parametrize("name", SEVERAL)
@pytest.mark.slow
def test_several_classes(name):
    model, new = class_model(name), {"X": NEW["X"]}
    trace = prior_trace(model)
    fit = pmd.median(trace, model=model)
    assert fit.link == SEVERAL[name][0]
    ours = np.exp(fit._scorer.family.log_proba(our_predictor(fit, new)))
    np.testing.assert_allclose(ours, their_values(model, trace, "y_probs", new), atol=1e-9)
    np.testing.assert_array_equal(fit.design(new), NEW["X"])
    assert fit.classes.tolist() == (CLASSES if name in ("softmax", "by hand") else [0, 1, 2])


def test_a_softmax_over_the_rows_is_not_read_as_linear():
    with pm.Model(coords=COORDS | {"kind": CLASSES}) as model:
        p = pm.math.softmax(full(TRAIN["X"]), axis=0)
        pm.Categorical("y", p / p.sum(axis=1, keepdims=True), observed=THREE)
    assert not isinstance(pmd.median(prior_trace(model), model=model), pmd.LinearModel)


def test_dims_module():
    with pm.Model(coords=COORDS | {"row": range(25)}) as model:
        X = dims.Data("X", TRAIN["X"].T, dims=("feature", "row"))
        g = dims.Data("g", TRAIN["g"], dims="row")
        effect = dims.Normal("z", dims="group") * dims.HalfNormal("s")
        beta = dims.Deterministic("beta", 2 * dims.Normal("raw", dims="feature"))
        mu = dims.Deterministic("mu", dims.Normal("a") + X.dot(beta) + effect.isel(group=g))
        dims.Normal("y", mu, 1, observed=dims.as_xtensor(Y * 1.0, dims=("row",)), dims="row")
    trace = prior_trace(model)
    fit = pmd.median(trace, model=model)
    assert list(fit.coef) == ["a", "z*s", "beta"]
    np.testing.assert_allclose(our_predictor(fit, None), trace["posterior"]["mu"][0])
    new = {"X": TRAIN["X"][:5].T, "g": TRAIN["g"][:5]}
    np.testing.assert_allclose(fit.predict(new), fit.predict()[:5])
    assert fit._problem.data.model.find_map().vector is not None


def logistic_model(X, y, **options):
    eta = normal("a") + X @ normal("b", "feature")
    pm.Bernoulli("y", logit_p=eta, observed=y, **options)


def same_tables(first, second):
    np.testing.assert_allclose(pmd.summary(first)["map"], pmd.summary(second)["map"], atol=1e-6)
    np.testing.assert_allclose(pmd.compare(first)["error"], pmd.compare(second)["error"])


@pytest.mark.parametrize(
    "wrap", [pm.Data, lambda name, value: value.astype("int32" if value.ndim == 1 else float)]
)
@pytest.mark.slow
def test_minibatches_stand_for_all_the_rows(wrap):
    with pm.Model(coords=COORDS) as whole:
        logistic_model(wrap("X", TRAIN["X"]), wrap("labels", Y))
    with pm.Model(coords=COORDS) as batched:
        batch = pm.Minibatch(wrap("X", TRAIN["X"]), wrap("labels", Y), batch_size=5)
        logistic_model(*batch, total_size=25)
    trace = prior_trace(whole, 200)
    fit, expected = (pmd.median(trace, model=model) for model in (batched, whole))
    np.testing.assert_array_equal(fit.linear_predictor(), expected.linear_predictor())
    same_tables(fit, expected)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning", "ignore:invalid value")
@pytest.mark.slow
def test_rows_without_a_response_vote_but_are_not_scored():
    present = np.arange(25) % 4 > 0
    with pm.Model(coords=COORDS) as model:
        logistic_model(TRAIN["X"], np.where(present, Y, np.nan))
    with pm.Model(coords=COORDS) as complete:
        logistic_model(TRAIN["X"][present], Y[present])
    trace = prior_trace(model, 200)
    fit = pmd.median(trace, model=model, observed="y")
    expected = pmd.median(trace["posterior"], TRAIN["X"], model=complete)
    np.testing.assert_allclose(fit.linear_predictor(), expected.linear_predictor())
    same_tables(fit, expected)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_an_imputed_covariate_is_refused():
    with pm.Model() as model:
        x = pm.Normal("x", observed=np.where(np.arange(25) % 4, TRAIN["x"], np.nan))
        pm.Normal("y", normal("b") * x, observed=Y)
    with pytest.raises(ValueError, match="imputed values"):
        pmd.median(prior_trace(model), model=model, observed="y")


def test_a_choice_among_observed_variables():
    with pm.Model(coords=COORDS) as model:
        logistic_model(TRAIN["X"], Y)
        pm.Normal("size", normal("c") * TRAIN["x"] + model["a"], observed=TRAIN["x"])
    trace = prior_trace(model)
    assert list(pmd.median(trace, model=model, observed="size").coef) == ["a", "c"]
    assert pmd.median(trace, model=model, observed="y").family == "bernoulli"
    for observed in (None, "z"):
        with pytest.raises(ValueError, match=r"observes 'y', 'size'.*observed="):
            pmd.median(trace, model=model, observed=observed)


def test_new_binomial_rows_bring_their_trials():
    with pm.Model() as model:
        eta = normal("b") * pm.Data("x", TRAIN["x"])
        pm.Binomial("y", pm.Data("n", Y + 2), logit_p=eta, observed=Y + 1)
    fit = pmd.median(prior_trace(model), model=model, map_point=[0])
    own = pmd.compare(fit)["log_loss"]
    given = pmd.compare(fit, {"x": TRAIN["x"], "n": Y + 2}, Y + 1)["log_loss"]
    np.testing.assert_allclose(own, given)
    assert own["map"] == pytest.approx(np.log(2))
    with pytest.raises(ValueError, match="successes and trials"):
        pmd.compare(fit, {"x": TRAIN["x"]}, Y + 1)
