"""PyMC models that are easy to misread: each is read rightly, or refused with the cause."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pymc.model.transform.optimization import freeze_dims_and_data

import pmdepth as pmd
from tests.problems import prior_trace

_rng = np.random.default_rng(0)
x, Y, NEW = _rng.normal(2, 1, 24), _rng.normal(size=24), _rng.normal(4, 2, 24)
G = np.arange(24) % 4


def normal(name, **options):
    return pm.Normal(name, 0, 0.5, **options)


def gaussian(predictor, response=lambda: Y):
    with pm.Model() as model:
        pm.Normal("y", predictor(), 1, observed=response())
    return model


def line(covariate):
    return normal("a") + normal("b") * covariate


def fitted(model):
    return pmd.median(prior_trace(model), model=model)


def rmse(fit):
    return pmd.compare(fit).loc["predicate_median", "rmse"]


@pytest.mark.parametrize("observed", [None, "y", "part::y"])
def test_a_nested_model_uses_the_variables_of_its_parent(observed):
    with pm.Model() as root:
        level, covariate = normal("level"), pm.Data("x", x)
        pm.Normal("other", level, 1, observed=Y[:5])
        with pm.Model("part") as part:
            pm.Normal("y", level + normal("b") * covariate, 1, observed=Y)
    fit = pmd.median(prior_trace(root), model=part, observed=observed)
    assert list(fit.coef) == ["level", "part::b"]
    assert_allclose(fit.predict({"x": NEW}), fit.vector[0] + fit.vector[1] * NEW)


@pytest.mark.parametrize("stray", [pm.Normal.dist, lambda: gaussian(lambda: normal("c"))["c"]])
def test_a_random_variable_that_is_not_the_models_is_refused(stray):
    foreign = stray()
    model = gaussian(lambda: foreign + normal("b") * x)
    with pytest.raises(ValueError, match="random variable that is not the model's"):
        pmd.median({"b": np.linspace(-1, 1, 20)[None]}, model=model)


RESPONSES = {
    "log": lambda y: pt.log(y) if isinstance(y, pt.TensorVariable) else np.log(y),
    "negated": lambda y: -y,
    "scaled": lambda y: y / 100,
    "standardised": lambda y: (y - y.mean()) / y.std(),
    "reversed": lambda y: y[::-1],
}


@pytest.mark.parametrize("name", RESPONSES)
def test_scores_are_against_what_the_likelihood_observes(name):
    transform, cost = RESPONSES[name], np.exp(Y)
    model = gaussian(lambda: line(x), lambda: transform(pm.Data("cost", cost)))
    trace = prior_trace(model)
    fit = pmd.median(trace, model=model)
    expected = np.sqrt(np.mean((fit.predict() - transform(cost)) ** 2))
    assert rmse(fit) == pytest.approx(expected)
    assert any("on that scale" in note for note in fit.notes) == (name != "reversed")
    design = np.c_[np.ones(24), x]
    ridge = np.linalg.solve(design.T @ design + 4 * np.eye(2), design.T @ transform(cost))
    assert_allclose(pmd.summary(fit, round_to="none")["map"], ridge, atol=1e-5)

    pm.set_data({"cost": NEW**2}, model=model)
    later = pmd.median(trace, model=model)
    assert rmse(later) == pytest.approx(expected)
    table = pmd.summary(later, round_to="none")
    assert "map" not in table or np.allclose(table["map"], ridge, atol=1e-5)


@pytest.mark.parametrize(
    "freeze",
    [
        freeze_dims_and_data,
        lambda model: freeze_dims_and_data(model, data=["x"], dims=[]),
        lambda model: pm.do(model, {"x": x}),
        lambda model: pm.do(model, {"x": x}, make_interventions_shared=False),
        lambda model: pm.do(model, {"x": NEW}, make_interventions_shared=False),
    ],
)
def test_frozen_data_are_read_as_any_other(freeze):
    with pm.Model(coords={"row": range(24), "group": list("abcd")}) as model:
        eta = normal("a", dims="group")[pm.Data("g", G, dims="row")]
        eta += normal("b") * pm.Data("x", x, dims="row")
        pm.Normal("y", eta, 1, observed=pm.Data("seen", Y, dims="row"), dims="row")
    trace = prior_trace(model)
    fit, frozen = pmd.median(trace, model=model), pmd.median(trace, model=freeze(model))
    assert_allclose(pmd.compare(frozen), pmd.compare(fit), atol=1e-6)
    new = {"x": NEW[:5], "g": G[:5]}
    assert_allclose(frozen.predict(new), fit.predict(new))


def test_data_replaced_by_an_expression():
    model = gaussian(lambda: line(pm.Data("x", x)) + 0 * pm.Data("z", NEW))
    fit = pmd.median(prior_trace(model), model=pm.do(model, {"x": 2 * model["z"]}))
    assert_allclose(fit.predict({"z": x[:3]}), fit.vector[0] + fit.vector[1] * 2 * x[:3])


SELECTIONS = {
    "mask": lambda mean: mean[x > 2],
    "slice": lambda mean: mean[3:20],
    "index": lambda mean: mean[np.array([7, 2, 9, 20, 11])],
    "repeated": lambda mean: mean[np.arange(50) % 24],
    "reshaped": lambda mean: mean.reshape((4, 6))[:, 1:].ravel(),
}


@pytest.mark.parametrize("wrap", [pm.Data, lambda name, value: value])
@pytest.mark.parametrize("name", SELECTIONS)
def test_fitted_values_are_not_coefficients(name, wrap):
    pick = SELECTIONS[name]
    fit = fitted(
        gaussian(lambda: pick(pm.Deterministic("mean", line(wrap("x", x)))), lambda: pick(Y))
    )
    assert list(fit.coef) == ["a", "b"]
    assert_allclose(
        fit.predict(), fit.vector[0] + fit.vector[1] * (x if name == "mask" else pick(x))
    )


def test_masked_fitted_values_with_an_effect_of_each_row():
    def predictor():
        return pm.Deterministic("mean", line(x) + normal("e", shape=24))[x > 2]

    assert set(fitted(gaussian(predictor, lambda: Y[x > 2])).coef) == {"a", "b", "e"}


def test_masked_fitted_values_of_more_coefficients_than_rows():
    X = np.random.default_rng(1).normal(size=(24, 30))
    mask = x > 2
    model = gaussian(
        lambda: pm.Deterministic("m", X @ normal("b", shape=30))[mask], lambda: Y[mask]
    )
    fit = fitted(model)
    assert_allclose(fit.predict(), X @ fit.coef["b"].values)


def test_masked_values_that_are_not_linear_are_not_taken_for_coefficients():
    model = gaussian(lambda: pt.tanh(line(x))[x > 2], lambda: Y[x > 2])
    fit = fitted(model)
    assert_allclose(fit.predict(), np.tanh(fit.coef["a"].item() + fit.coef["b"].item() * x))


@pytest.mark.parametrize(
    "predictor",
    [
        lambda: pm.Deterministic("c", line(NEW[:4]) + normal("z", shape=4))[G],
        lambda: pm.Normal("c", line(NEW[:4]))[G],
        lambda: np.vander(x, 5) @ pm.Deterministic("c", normal("b") * 0.5 ** np.arange(5)),
        lambda: pm.Normal("c", np.zeros(24), pm.HalfNormal("s")),
    ],
)
def test_coefficients_with_a_structure_of_their_own_stay_coefficients(predictor):
    assert list(fitted(gaussian(predictor)).coef) == ["c"]


def measured():
    actual = normal("f", shape=24)
    pm.Normal("reading", actual, 0.1, observed=x)
    return line(actual)


@pytest.mark.parametrize(
    ("predictor", "rows"),
    [
        (lambda: pm.Normal("f", line(x)), slice(None)),
        (lambda: pm.Normal("f", line(pytensor.shared(x))), slice(None)),
        (lambda: pm.Normal("f", line(x))[x > 2], x > 2),
        (lambda: pm.Normal("f", line(pm.Data("x", x)))[:9], slice(9)),
    ],
)
def test_a_latent_response_is_read_by_its_own_regression(predictor, rows):
    fit = fitted(gaussian(predictor, lambda: Y[rows]))
    assert list(fit.coef) == ["a", "b"]
    assert_allclose(fit.predict(), fit.vector[0] + fit.vector[1] * x)
    assert any("latent 'f'" in note for note in fit.notes)


@pytest.mark.parametrize(
    ("predictor", "rows"),
    [
        (lambda: pm.Normal("f", pt.tanh(line(x))), slice(None)),
        (lambda: line(pm.Normal("f", x, 0.1)), slice(None)),
        (measured, slice(None)),
    ],
)
def test_latent_values_of_the_rows_are_refused(predictor, rows):
    model = gaussian(predictor, lambda: Y[rows])
    with pytest.raises(ValueError, match="'f' is a latent variable with one value a row"):
        pmd.median(prior_trace(model, 5), model=model, observed="y")


# Each term takes its rows and the rows that its statistics come from.
STATISTICS = {
    "standardised": lambda new, old: (new - old.mean()) / old.std(),
    "range": lambda new, old: (new - old.min()) / (old.max() - old.min()),
    "share": lambda new, old: new / old.sum(),
    "count": lambda new, old: new / old.shape[0],
    "root of count": lambda new, old: new * old.shape[0] ** 0.5,
    "first": lambda new, old: new - old[0],
    "above": lambda new, old: new > old[old > 2].mean(),
    "shape": lambda new, old: new.reshape((new.shape[0], 1))[:, 0] - old.mean(),
}


@pytest.mark.parametrize("name", STATISTICS)
def test_a_statistic_of_the_rows_keeps_its_training_value(name):
    term = STATISTICS[name]
    fit = fitted(gaussian(lambda: line(term(data := pm.Data("x", x), data))))
    for new in (NEW, NEW[:5], NEW[:1], x[:5]):
        assert_allclose(fit.predict({"x": new}), fit.vector[0] + fit.vector[1] * term(new, x))
    assert_array_equal(pickle.loads(pickle.dumps(fit)).predict({"x": NEW}), fit.predict({"x": NEW}))


def test_statistics_of_columns_groups_and_fitted_values():
    X, new = np.c_[x, Y], np.c_[NEW, x][:7]
    with pm.Model(coords={"row": range(24)}) as model:
        data, g = pm.Data("X", X, dims=("row", "feature")), pm.Data("g", G, dims="row")
        eta = (data - data.mean(axis=0)) @ normal("a", shape=2)
        eta += normal("b") * data.mean(axis=1) / model.dim_lengths["row"]
        eta += normal("c") * pt.zeros(4)[g].inc(data[:, 0])[g]
        trend = normal("d") * data[:, 1] ** 2
        pm.Normal("y", eta + trend - trend.mean(), 1, observed=Y)
    fit = fitted(model)
    totals, squares = np.bincount(G, x)[G[:7]], new[:, 1] ** 2 - np.mean(Y**2)
    design = np.c_[new - X.mean(axis=0), new.mean(axis=1) / 24, totals, squares]
    assert_allclose(fit.predict({"X": new, "g": G[:7]}), design @ fit.vector)


def test_partitions_do_not_use_their_own_statistics():
    fit = fitted(gaussian(lambda: line((data := pm.Data("x", x)) - data.mean())))
    rows = dd.from_pandas(pd.DataFrame({"x": NEW}), npartitions=3)
    assert_allclose(fit.predict(rows), fit.vector[0] + fit.vector[1] * (NEW - x.mean()))


@pytest.mark.parametrize(
    ("term", "size"),
    [
        (pt.cumsum, 24),
        (pt.sort, 24),
        (lambda data: data.argsort().argsort(), 24),
        (lambda data: data + pt.arange(data.shape[0]), 24),
        (lambda data: data - data[::-1], 24),
        (lambda data: data[1:] - data[:-1], 23),
    ],
)
def test_rows_that_depend_on_each_other_are_refused_when_new(term, size):
    fit = fitted(gaussian(lambda: line(term(pm.Data("x", x))), lambda: Y[:size]))
    with pytest.raises(ValueError, match="depends on the other rows of 'x'"):
        fit.predict({"x": NEW[:9]})


def test_a_statistic_of_data_that_the_rows_look_up_is_not_recomputed():
    def predictor():
        by_group = pm.Data("u", NEW[:4])
        return line(by_group - by_group.mean())[pm.Data("g", G)]

    fit = fitted(gaussian(predictor))
    assert_allclose(fit.predict({"g": G[:3]}), fit.predict()[:3])
    with pytest.raises(ValueError, match="depends on the other rows of 'u'"):
        fit.predict({"g": G[:3], "u": x[:4]})


def test_the_labels_of_a_trace_are_matched_whatever_their_type():
    with pm.Model(coords={"year": [2019, 2020, 2021, 2022]}) as model:
        pm.Normal("y", normal("a", dims="year")[G], 1, observed=Y)
    posterior = prior_trace(model)["posterior"].to_dataset()
    text = posterior.assign_coords(year=posterior.year.astype(str)).isel(year=[2, 0, 3, 1])
    assert_array_equal(*(pmd.median(each, model=model).predict() for each in (posterior, text)))
    with pytest.raises(ValueError, match="trace of another model"):
        pmd.median(posterior.assign_coords(year=posterior.year + 1), model=model)
