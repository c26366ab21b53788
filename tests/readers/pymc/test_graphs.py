"""Our design against PyMC's own predictor, draw by draw and on new rows."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.special import expit

import pmdepth as pmd
from tests.problems import prior_trace
from tests.readers.pymc.models import (
    COORDS,
    LIKELIHOODS,
    NEW,
    PREDICTORS,
    TRAIN,
    Y,
    build,
    constants,
    normal,
    our_predictor,
    rows,
    their_values,
)


@pytest.mark.parametrize("names", PREDICTORS, ids=str)
@pytest.mark.slow
def test_predictors(names):
    model = build(PREDICTORS[names])
    trace = prior_trace(model)
    fit = pmd.median(trace, model=model)
    assert names is None or list(fit.coef) == names.split()
    np.testing.assert_allclose(our_predictor(fit, None), trace["posterior"]["eta"][0], atol=1e-12)
    np.testing.assert_allclose(
        our_predictor(fit, NEW), their_values(model, trace, "eta", NEW), atol=1e-12
    )

    fixed = pmd.median(trace, model=build(PREDICTORS[names], wrap=constants))
    np.testing.assert_allclose(fixed.vector, fit.vector, atol=1e-9)
    design = fit.design(NEW).set_axis(fixed.design().columns, axis=1)
    np.testing.assert_array_equal(fixed.on_design().predict(design), fit.predict(NEW))


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_likelihoods(name):
    model = build(PREDICTORS["a b"], name)
    trace = prior_trace(model)
    with model:
        fit = pmd.median(trace, NEW)
    assert (fit.family, fit.link) == LIKELIHOODS[name][:2]
    np.testing.assert_allclose(
        our_predictor(fit, None), their_values(model, trace, "eta", NEW), atol=1e-12
    )


def test_a_link_applied_before_indexing():
    with pm.Model(coords=COORDS) as model:
        pm.Bernoulli("y", pt.sigmoid(normal("e", "group"))[TRAIN["g"]], observed=Y)
    fit = pmd.median(prior_trace(model), model=model)
    np.testing.assert_allclose(expit(fit.linear_predictor()), expit(fit.coef["e"][TRAIN["g"]]))
    assert fit.link == "logit"


@pytest.mark.slow
def test_a_sum_of_hundreds_of_terms():
    X = np.random.default_rng(0).normal(size=(25, 310))
    with pm.Model() as model:
        b = pm.Normal("b", shape=310)
        pm.Normal("y", sum(b[at] * X[:, at] for at in range(10, 310)), observed=Y)
    draws = np.random.default_rng(1).normal(size=(1, 400, 310))
    fit = pmd.median({"b": draws}, model=model)
    np.testing.assert_allclose(fit.predict(), X[:, 10:] @ fit.vector[10:], atol=1e-12)


def test_an_intercept_alone():
    with pm.Model() as model:
        pm.Normal("y", normal("a"), observed=Y)
    trace = prior_trace(model, 61)
    fit = pmd.median(trace, model=model)
    np.testing.assert_allclose(
        fit.predict(), np.full(25, trace["posterior"]["a"].median()), atol=1e-8
    )


NOT_LINEAR = {
    "network": lambda X, x, g: (
        pt.tanh(X @ normal("w", ("feature", "group"))) @ normal("v", "group")
    ),
    "random centre": lambda X, x, g: normal("b") * pt.abs(x - normal("c")),
    "power": lambda X, x, g: pt.abs(x) ** normal("b"),
    "change point": lambda X, x, g: pt.switch(x > normal("c"), normal("lo"), normal("hi")),
    "ratio": lambda X, x, g: normal("a") / (1 + pm.HalfNormal("k") * x**2),
    "latent rows": lambda X, x, g: normal("a") * x + pm.Normal("f", X @ normal("b", "feature")),
}


@pytest.mark.parametrize("wrap", [pm.Data, constants])
@pytest.mark.parametrize("name", NOT_LINEAR)
def test_other_predictors_are_not_read_as_linear(name, wrap):
    model = build(NOT_LINEAR[name], wrap=wrap)
    if name == "latent rows":
        with pytest.raises(ValueError, match="'f' is a latent"):
            pmd.median(prior_trace(model, 5), model=model)
    else:
        assert not isinstance(pmd.median(prior_trace(model, 5), model=model), pmd.LinearModel)


@pytest.mark.parametrize(
    "mean", [lambda e: 0.1 + 0.8 * pt.sigmoid(e), lambda e: 0.5 + pt.arctan(e) / np.pi]
)
def test_a_probability_with_no_known_link_is_read_by_its_logit(mean):
    with pm.Model() as model:
        pm.Bernoulli("y", mean(normal("b") * TRAIN["x"]), observed=Y)
    fit = pmd.median({"b": np.linspace(-1, 2, 21)[None]}, model=model, predicates="value")
    assert fit.vector == pytest.approx(0.5)
    np.testing.assert_allclose(fit.linear_predictor(), pm.math.logit(mean(0.5 * TRAIN["x"])).eval())


def test_a_model_without_a_likelihood_is_refused():
    with pm.Model() as model:
        normal("b")
    with pytest.raises(ValueError, match="no observed variable"):
        pmd.median({"b": np.linspace(-1, 1, 20)[None]}, model=model)


def test_traces_of_other_models_are_refused():
    model = build(PREDICTORS["a b"])
    trace = prior_trace(model)
    posterior = trace["posterior"].to_dataset()
    other_labels = trace.copy()
    other_labels["observed_data"] = 1 - trace["observed_data"].to_dataset()
    for other in (posterior.drop_vars("a"), posterior.isel(feature=[0, 1]), other_labels):
        with pytest.raises(ValueError, match=r"trace of another model|the model's trace"):
            pmd.median(other, model=model)


def test_a_trace_in_another_order_or_with_deterministics_only():
    model = build(PREDICTORS["a b"])
    posterior = prior_trace(model)["posterior"].to_dataset()
    turned = posterior.isel(feature=[2, 0, 1]).transpose("feature", ...)
    np.testing.assert_array_equal(*(pmd.median(x, model=model).vector for x in (posterior, turned)))

    model = build(PREDICTORS["beta"])
    trace = prior_trace(model)
    whole = pmd.median(trace, model=model)
    trace["posterior"] = trace["posterior"].to_dataset()[["beta"]]
    np.testing.assert_array_equal(pmd.median(trace, model=model).vector, whole.vector)
    assert "no draws of 'z', 's'" in repr(pmd.summary(trace, model=model))


def test_new_rows_are_matched_by_name_and_keep_their_index():
    model = build(PREDICTORS["a b"])
    trace = prior_trace(model)
    frame = pd.DataFrame(NEW["X"], columns=COORDS["feature"], index=list("abcdefghijk"))
    fit = pmd.median(trace, {"X": frame[["w", "u", "v"]]}, model=model)
    np.testing.assert_array_equal(fit.linear_predictor(), fit.linear_predictor({"X": NEW["X"]}))
    assert pmd.depth(fit, pointwise=True).index.equals(frame.index)


@pytest.mark.parametrize(
    ("message", "new"),
    [
        ("no column 'g'", {"X": NEW["X"]}),
        ("NaN at row 0, column 'u'", NEW | {"X": NEW["X"] * np.nan}),
        ("-1 at row 6, an unseen group", NEW | {"g": NEW["g"] - 1}),
        ("4 at row 4, an unseen group", NEW | {"g": NEW["g"] + 1}),
        ("the same rows", NEW | {"g": NEW["g"][:5]}),
        ("has 2 columns, but in training it had 3", NEW | {"X": NEW["X"][:, :2]}),
        ("1.5 at row 4, an unseen group", NEW | {"g": NEW["g"] / 2}),
        ("no rows", {"X": NEW["X"][:0], "g": NEW["g"][:0]}),
        ("with 'X', 'g'; got ndarray", NEW["X"]),
    ],
)
def test_bad_new_rows(message, new):
    model = build(PREDICTORS["b  "])
    with pytest.raises((ValueError, TypeError), match=message):
        pmd.median(prior_trace(model), new, model=model)


def test_new_data_are_never_mixed_with_constant_rows():
    model = build(lambda X, x, g: normal("a") * x + normal("b") * TRAIN["X"][:, 0])
    with pytest.raises(ValueError, match="as constants"):
        pmd.median(prior_trace(model), {"x": TRAIN["x"][::-1]}, model=model)


@pytest.mark.parametrize("size", [25, 1])
@pytest.mark.slow
def test_set_data_changes_nothing(size):
    model = build(PREDICTORS["a b"])
    trace = prior_trace(model)
    fit = pmd.median(trace, model=model)
    expected = pmd.compare(trace, model=model)
    pm.set_data(rows(size, 5), model=model)
    pd.testing.assert_frame_equal(pmd.compare(fit), expected)
    later = pmd.compare(trace, model=model)
    pd.testing.assert_frame_equal(later, expected)
    assert "changed after sampling" in repr(later)
    np.testing.assert_array_equal(model["X"].get_value(), rows(size, 5)["X"])
    assert "error" not in pmd.compare(trace["posterior"], model=model, map_point=fit.vector)
