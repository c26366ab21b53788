"""Ways in which PyMC users write, change and hand on their models."""

import copy
import json
import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import log_ndtr

import pmdepth as pmd
from tests.problems import prior_trace

COORDS = {"feature": ["u", "v", "w"], "group": list("abcd")}
_rng = np.random.default_rng(0)
X, x, Y = _rng.normal(size=(20, 3)), _rng.normal(size=20), _rng.normal(size=20)
G = np.arange(20) % 4


def normal(name, dims=None):
    return pm.Normal(name, 0, 0.5, dims=dims)


def gaussian(predictor, y=Y, coords=COORDS):
    with pm.Model(coords=coords) as model:
        pm.Normal("y", pm.Deterministic("mu", predictor()), 1, observed=y)
    return model


def fitted(model):
    return pmd.median(prior_trace(model), model=model)


def pymc_mean(fit, model, new):
    with model:
        pm.set_data(new)
        found = pm.sample_posterior_predictive(
            fit.to_posterior(), var_names=["mu"], progressbar=False
        )
    return found.posterior_predictive["mu"].values.ravel()


def scale_by_group():
    g = pm.Data("g", G)
    return normal("z", "group")[g] * pm.HalfNormal("s", dims="group")[g]


def scale_by_feature():
    z = normal("z", ("group", "feature"))[pm.Data("g", G)]
    return (z * pm.HalfNormal("s", dims="feature") * pm.Data("X", X)).sum(axis=1)


ORDINARY = {
    "z[g]*s[g]": (scale_by_group, Y, {"g": [3]}),
    "z[g]*s": (scale_by_feature, Y, {"g": [3, 0], "X": X[:2]}),
    "as many rows as features": (
        lambda: pm.Data("X", X[:3]) @ (normal("b", "feature") * np.array([1.0, 2, 3])),
        Y[:3],
        {"X": X[:5]},
    ),
    "lagged": (lambda: normal("b") * pm.Data("x", x)[:-1], Y[1:], {"x": x[:4]}),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_new_rows_agree_with_pymc(name):
    predictor, y, new = ORDINARY[name]
    model = gaussian(predictor, y)
    fit = fitted(model)
    assert_allclose(fit.predict(new), pymc_mean(fit, model, new))


def test_effects_of_different_groups_do_not_multiply():
    model = gaussian(lambda: normal("z", "group")[G] * normal("s", "group")[np.sort(G)])
    fit = fitted(model)
    assert not isinstance(fit, pmd.LinearModel)
    assert_allclose(fit.predict(), fit.coef["z"].values[G] * fit.coef["s"].values[np.sort(G)])


@pytest.mark.parametrize("size", [1, 5, 20])
def test_constant_rows_are_never_mixed_with_new_ones(size):
    fit = fitted(gaussian(lambda: normal("a") * pm.Data("x", x) + normal("b") * X[:, 0]))
    with pytest.raises(ValueError, match="as constants"):
        fit.predict({"x": x[:size]})


def test_a_coefficient_may_be_called_offset(tmp_path):
    fit = fitted(gaussian(lambda: normal("offset") * pm.Data("x", x)))
    fit.save(tmp_path / "fit.json")
    found = pmd.load(tmp_path / "fit.json").predict(pd.DataFrame({"offset": x}))
    assert_allclose(found, fit.vector[0] * x)


def test_an_offset_that_is_zero_in_training_is_still_asked_for():
    fit = fitted(gaussian(lambda: normal("b") * x + pt.log(pm.Data("exposure", np.ones(20)))))
    with pytest.raises(ValueError, match="offset for each row"):
        fit.on_design().predict(pd.DataFrame({"b": x}))


def test_a_fixed_intercept_goes_to_sklearn():
    fit = fitted(gaussian(lambda: normal("b") * x + 1.5))
    assert_allclose(fit.to_sklearn().predict(pd.DataFrame({"b": x})), fit.vector[0] * x + 1.5)


def features():
    return pm.Data("X", X, dims=("row", "feature"))


@pytest.mark.parametrize("columns", [COORDS["feature"], None])
def test_raw_columns_are_not_taken_for_the_design(columns):
    fit = fitted(gaussian(lambda: (features() - 3) / 2 @ normal("b", "feature")))
    raw = pd.DataFrame(X, columns=columns)
    for rows in (raw, {"X": raw}):
        assert_allclose(fit.predict(rows), (X - 3) / 2 @ fit.vector)
    assert_allclose(fit.on_design().predict(fit.design(raw)[:5]), (X[:5] - 3) / 2 @ fit.vector)


def test_a_table_that_reads_the_same_either_way_is_taken():
    fit = fitted(gaussian(lambda: features() @ normal("b", "feature")))
    table = pd.DataFrame(X, columns=COORDS["feature"]).assign(other=1).iloc[:, ::-1]
    assert_allclose(fit.predict(table), X @ fit.vector)


def test_a_trace_with_its_features_in_another_order():
    model = gaussian(lambda: features() @ normal("b", "feature"))
    trace = prior_trace(model)
    turned = {key: each.to_dataset() for key, each in trace.children.items()}
    for key in ("posterior", "constant_data"):
        turned[key] = turned[key].isel(feature=[2, 0, 1])
    fit = pmd.median(xr.DataTree.from_dict(turned), model=model)
    assert_allclose(fit.predict(), pmd.median(trace, model=model).predict())
    assert not fit.notes


def test_a_model_rebuilt_with_its_groups_coded_anew():
    def build(groups, codes):
        return gaussian(lambda: normal("a", "group")[pm.Data("g", codes)], Y, {"group": groups})

    with pytest.raises(ValueError, match="orders 'group' unlike the trace"):
        pmd.median(prior_trace(build(list("abcd"), G)), model=build(list("dcba"), 3 - G))


def test_new_labels_are_not_paired_with_old_rows():
    with pm.Model() as model:
        pm.Normal("y", normal("b") * x, 1, observed=pm.Data("labels", Y))
        posterior = prior_trace(model)["posterior"].to_dataset()
        pm.set_data({"labels": Y[::-1]})
    assert pmd.median(posterior, model=model)._problem.data.labelled is None


@pytest.mark.slow
def test_a_bare_shared_variable_may_have_changed():
    rows = pytensor.shared(x)
    model = gaussian(lambda: normal("b") * rows)
    trace = prior_trace(model)
    rows.set_value(x[:5])
    fit = pmd.median(trace, model=model)
    assert "set_data" in fit.notes[0]
    assert "changed shape" in fit._problem.data.model.find_map().note


def test_variables_added_after_sampling_leave_the_map_alone():
    model = gaussian(lambda: normal("b") * x)
    trace = prior_trace(model)
    with model:
        pm.Normal("forecast", 2 * model["b"], pm.HalfNormal("spread"))
    fit = pmd.median(trace, model=model)
    assert_allclose(pmd.summary(fit, round_to="none")["map"], x @ Y / (x @ x + 4))
    with pytest.raises(ValueError, match="no draws of 'spread', 'forecast'"):
        fit.to_posterior()


def test_binomial_trials_that_differ_by_column():
    trials, successes = np.array([5, 6, 7, 8]), np.arange(80).reshape(20, 4) % 5
    with pm.Model(coords=COORDS) as model:
        eta = pm.Data("x", x)[:, None] * normal("b") + normal("a", "group")
        pm.Binomial("y", trials, logit_p=eta, observed=successes)
    outcomes = fitted(model)._problem.data.labelled.outcomes
    assert_allclose(outcomes[:, 0], (trials - successes).ravel())


def test_single_precision():
    with pytensor.config.change_flags(floatX="float32"):
        with pm.Model(coords=COORDS) as model:
            eta = (normal("z", "group") * pm.HalfNormal("s"))[pm.Data("g", G)] - 6
            mu = pm.Deterministic("mu", pt.exp(eta))
            pm.NegativeBinomial("y", mu=mu, alpha=pm.Gamma("alpha", 50, 1), observed=G)
        fit, new = fitted(model), {"g": [1, 2]}
        assert_allclose(fit.predict(new), pymc_mean(fit, model, new), rtol=1e-4)


def test_a_loaded_fit_with_dates_is_a_point(tmp_path):
    days = {"day": pd.date_range("2020", periods=4)}
    fit = fitted(gaussian(lambda: normal("a", "day")[G], Y, days))
    fit.save(tmp_path / "fit.json")
    assert_allclose(fit._problem.data.read_point(pmd.load(tmp_path / "fit.json")), fit.vector)
    assert pmd.depth(fit, point=pmd.load(tmp_path / "fit.json")) == fit.depth


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda fit: pickle.loads(pickle.dumps(fit))])
def test_a_fit_can_be_copied(clone):
    fit = fitted(gaussian(lambda: normal("b") * pm.Data("x", x)))
    assert_allclose(clone(fit).predict({"x": [2.0]}), 2 * fit.vector)


def test_the_map_of_a_probit_whose_probabilities_round_to_one():
    dose, y = np.append(x, 40), np.append(Y + x > 0, True)
    with pm.Model() as model:
        pm.Bernoulli("y", pm.math.invprobit(normal("b") * dose), observed=y)
    fit = pmd.median({"b": np.linspace(0.3, 1.5, 41)[None]}, model=model)
    best = minimize_scalar(lambda b: 2 * b**2 - log_ndtr(np.where(y, b, -b) * dose).sum())
    assert_allclose(pmd.summary(fit, round_to="none")["map"], best.x, rtol=1e-5)


def test_integer_coordinates_are_names():
    years = [2021, 2019, 2020]
    model = gaussian(lambda: features() @ normal("b", "feature"), Y, {"feature": years})
    trace = prior_trace(model)
    table = pd.DataFrame(X, columns=years).sort_index(axis=1)
    plain = pmd.median(trace, table, coef="b", family="gaussian")
    assert_allclose(plain.predict(), X @ plain.vector)
    fit = pmd.median(trace, model=model)
    assert_allclose(fit.predict({"X": table}), X @ fit.vector)
    point = {"b": pd.Series(fit.vector, years).sort_index()}
    assert (fit._problem.data.read_point(point) == fit.vector).all()


def test_one_labelled_row_is_matched_by_name():
    table = pd.DataFrame(X, columns=COORDS["feature"])
    fit = pmd.median(np.random.default_rng(1).normal(size=(50, 3)), table, family="gaussian")
    row = table.iloc[0, ::-1]
    assert_allclose(fit.predict(xr.DataArray(row)), X[0] @ fit.vector)
    with pytest.raises(ValueError, match="no column 'u'"):
        fit.predict(row.rename({"u": "t"}))


def test_a_saved_file_whose_integers_became_floats(tmp_path):
    fit = fitted(gaussian(lambda: normal("a") + normal("b") * x))
    fit.save(path := tmp_path / "fit.json")
    path.write_text(json.dumps(json.loads(path.read_text(), parse_int=float)))
    assert (pmd.load(path).predict(fit.design()) == fit.predict()).all()
