"""The saved file, scikit-learn, and the posterior of one draw."""

import datetime as dt
import json
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.special import expit, logit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import pmdepth as pmd
from tests.problems import logistic, prior_trace
from tests.readers.pymc.models import (
    NEW,
    PREDICTORS,
    TRAIN,
    Y,
    build,
    class_model,
    count_model,
    exposed,
    normal,
)

VERSION_1 = Path(__file__).parents[1] / "saved" / "version_1.json"


def named_fit(rng, **options):
    draws, X, _ = logistic(rng)
    frame = pd.DataFrame(X[:, 1:], columns=["âge", "<dose>", "mass"])
    trace = {"alpha": draws[..., 0], "beta": draws[..., 1:]}
    options = {"family": "bernoulli"} | options
    return pmd.median(trace, frame, coef="beta", intercept="alpha", **options), frame


def model_fit(model, new):
    return pmd.median(prior_trace(model), model=model), new


FITS = {
    "named": lambda rng: named_fit(rng, threshold=0.3, link="cloglog", classes=["no", "yes"]),
    "booleans": lambda rng: named_fit(rng, classes=[False, True], offset=0.25),
    "groups": lambda rng: model_fit(build(PREDICTORS["a s*z"]), NEW),
    "exposure": lambda rng: model_fit(count_model("rates", "poisson"), exposed(NEW)),
    "softmax": lambda rng: model_fit(class_model("softmax"), {"X": NEW["X"]}),
    "ordinal": lambda rng: model_fit(class_model("ordered probit"), {"X": NEW["X"]}),
}


@pytest.mark.parametrize("name", FITS)
@pytest.mark.slow
def test_a_loaded_fit_predicts_the_same_bits(rng, tmp_path, name):
    fit, new = FITS[name](rng)
    fit.save(tmp_path / "median.json")
    loaded, columns = pmd.load(tmp_path / "median.json"), fit.design(new)
    assert [path.name for path in tmp_path.iterdir()] == ["median.json"]
    for method in ["predict", "linear_predictor"] + ["predict_proba"] * (fit.classes is not None):
        expected = getattr(fit, method)(new)
        np.testing.assert_array_equal(getattr(loaded, method)(new), expected)
        on_design = getattr(loaded.on_design(), method)
        same = (
            partial(np.testing.assert_allclose, rtol=1e-14)
            if "proba" in method
            else assert_array_equal
        )
        same(on_design(columns.iloc[:, ::-1]), expected)
        same(on_design(columns.iloc[3]), expected[3:4])
    xr.testing.assert_identical(loaded.coef, fit.coef)
    for fact in ("depth", "threshold", "family", "link", "predicates", "notes"):
        assert getattr(loaded, fact) == getattr(fit, fact)
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == (tmp_path / "median.json").read_bytes()


def test_storage_does_not_change_the_bits(rng):
    X = sparse.random_array((500, 80), density=0.04, rng=rng)
    fit = pmd.median(rng.normal(size=(200, 80)), X, family="gaussian")
    for form in (X.toarray(), np.asfortranarray(X.toarray()), X.tocsc()):
        np.testing.assert_array_equal(fit.predict(form), fit.predict())


def test_the_file_of_version_1():
    fit = pmd.load(VERSION_1)
    X = pd.DataFrame({"dose": [0.0, 1.0, -2.0], "age": [1.0, -1.0, 0.5]})
    eta = 0.5 + 2 * X["age"] - 1.25 * X["dose"]
    np.testing.assert_array_equal(fit.linear_predictor(X), eta)
    np.testing.assert_allclose(fit.predict_proba(X)[:, 1], expit(eta / 1.5))
    assert fit.predict(X).tolist() == ["yes", "no", "yes"]
    assert (fit.depth, fit.threshold, fit.coef["beta"].sel(feature="dose")) == (0.51, 0.3, -1.25)


def test_the_file_of_version_2(tmp_path):
    path = VERSION_1.with_name("version_2.json")
    fit, rows = pmd.load(path), pd.DataFrame({"clinic": ["south", "north"], "dose": [1.0, 9.0]})
    design = np.column_stack([np.ones(2), np.log(rows["dose"]), [0, 1], [1, 0]])
    assert fit.vector == pytest.approx([-2.016695, 1.982563, 0.440825, -0.559175], abs=1e-6)
    assert fit.linear_predictor(rows) == pytest.approx(design @ fit.vector)
    assert fit.predict(rows).tolist() == ["no", "yes"]
    draws = np.array([[-2, 2, 0.5, -0.5], [-1.5, 1, 0.75, -0.25], [-2.5, 2.75, 0, -1]])
    each = 1 / (1 + np.exp(-design @ draws.T))
    assert fit.predictive(rows)["mean"].values == pytest.approx(each.mean(axis=1))
    fit.save(tmp_path / "again.json")
    pd.testing.assert_frame_equal(
        pmd.load(tmp_path / "again.json").predictive(rows), fit.predictive(rows), check_exact=True
    )


def test_the_file_of_version_1_can_be_saved_again(tmp_path):
    X = pd.DataFrame({"dose": [0.0, 1.0, -2.0], "age": [1.0, -1.0, 0.5]})
    eta = 0.5 + 2 * X["age"] - 1.25 * X["dose"]
    pmd.load(VERSION_1).save(tmp_path / "again.json")
    for old in (pmd.load(VERSION_1), pmd.load(tmp_path / "again.json")):
        np.testing.assert_array_equal(old.linear_predictor(X[["age", "dose"]].to_numpy()), eta)
        np.testing.assert_allclose(
            old.to_sklearn().predict_proba(X[["age", "dose"]])[:, 1], expit(eta / 1.5)
        )


DAYS = pd.to_datetime(["2021-01-01", "2020-06-01"])
CLASSES = {
    "timestamps": DAYS,
    "zoned": DAYS.tz_localize("Europe/Oslo"),
    "datetime64": DAYS.to_numpy(dtype="datetime64[ns]"),
    "dates": [dt.date(2021, 1, 1), dt.date(2020, 6, 1)],
    "periods": DAYS.to_period("M"),
    "durations": pd.to_timedelta([3, 1], unit="D"),
    "timedelta64": np.array([3, 1], dtype="timedelta64[h]"),
    "intervals": pd.IntervalIndex.from_breaks([-np.inf, 0.5, np.inf]),
    "booleans": [True, False],
    "halves": [0.5, 1.5],
    "single precision": np.float32([0.3, 0.1]),
    "whole floats": [2.0, 1.0],
    "mixed": [0, "some"],
    "unsorted": ["stay", "go"],
}


@pytest.mark.parametrize("name", CLASSES)
def test_classes_keep_their_type(rng, tmp_path, name):
    fit, frame = named_fit(rng, classes=CLASSES[name])
    assert list(fit.classes) == list(CLASSES[name])
    fit.save(tmp_path / "m.json")
    found, expected = pmd.load(tmp_path / "m.json").predict(frame), fit.predict()
    assert found.dtype == expected.dtype
    assert list(map(repr, found)) == list(map(repr, expected))
    assert pmd.compare(fit, frame, pd.Series(found))["error"].iloc[0] == 0


def test_classes_that_no_file_holds_are_refused(rng, tmp_path):
    fit, _ = named_fit(rng, classes=[frozenset("a"), frozenset("b")])
    with pytest.raises(ValueError, match="would not come back"):
        fit.save(tmp_path / "m.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", CLASSES)
def test_odd_classes_in_scikit_learn(rng, name):
    for threshold in (0.5, 0.3):
        fit, frame = named_fit(rng, classes=CLASSES[name], threshold=threshold)
        plain = name in ("booleans", "whole floats", "unsorted")
        try:
            estimator = fit.to_sklearn()
        except ValueError as error:
            assert "cannot have" in str(error)
            assert name == "mixed" or (threshold != 0.5 and not plain)
        else:
            assert list(estimator.predict(frame)) == list(fit.predict())


@pytest.mark.parametrize("classes", ["ab", "ba", "abc", "cab", "bca"])
def test_a_tie_goes_to_the_same_class_in_scikit_learn(rng, classes):
    binary = len(classes) == 2
    draws = rng.normal(size=(60, 2) if binary else (60, 2, 3)) + 1
    options = {"family": "bernoulli" if binary else "categorical", "classes": list(classes)}
    X, tie = rng.normal(size=(20, 2)), np.zeros((1, 2))
    assert pmd.median(draws, X, **options).to_sklearn().predict(tie) == classes[0]
    if binary:
        fit = pmd.median(draws, X, threshold=0.2, offset=logit(0.2), **options)
        assert fit.to_sklearn().predict(tie) == fit.predict(tie) == classes[0]


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_over_a_file_keeps_its_permissions(tmp_path, mode):
    (path := tmp_path / "m.json").write_text("old")
    path.chmod(mode)
    pmd.load(VERSION_1).save(path)
    assert path.stat().st_mode & 0o777 == mode


@pytest.mark.slow
def test_loading_imports_no_pymc():
    code = f"import sys, pmdepth; pmdepth.load({str(VERSION_1)!r}).predict([[1, 2]])"
    code += "; assert not {'pymc', 'pytensor', 'arviz', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_loaded_fit_has_no_draws():
    fit = pmd.load(VERSION_1)
    assert "depth 0.5100" in repr(fit)
    for table in (pmd.summary, pmd.compare, pmd.depth):
        with pytest.raises(ValueError, match="depth and tables need the posterior"):
            table(fit)
    with pytest.raises(ValueError, match="Pass the rows"):
        fit.predict()


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("2.0", "2").encode(),
        lambda text: json.dumps(json.loads(text), sort_keys=True).encode(),
    ],
)
def test_other_spellings_of_the_file_are_no_damage(tmp_path, resave):
    (tmp_path / "m.json").write_bytes(resave(VERSION_1.read_text()))
    np.testing.assert_array_equal(pmd.load(tmp_path / "m.json").vector, [0.5, 2, -1.25])


@pytest.mark.parametrize(
    ("message", "damage"),
    [
        ("damaged, or is not JSON", lambda text: text[:200]),
        ("damaged, or is not JSON", lambda text: ""),
        ("not a saved median", lambda text: "[1, 2]"),
        ("checksum does not match", lambda text: text.replace("-1.25", "-1.26")),
        ("damaged", lambda text: text.replace("-1.25", "NaN")),
        ("no field 'sha256'", lambda text: text.replace("sha256", "sum")),
        ("version 5.*Upgrade", lambda text: text.replace('"version": 1', '"version": 5')),
    ],
)
def test_damaged_and_later_files(tmp_path, message, damage):
    (tmp_path / "m.json").write_text(damage(VERSION_1.read_text()))
    with pytest.raises(ValueError, match=message):
        pmd.load(tmp_path / "m.json")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("no space")

    (tmp_path / "m.json").write_text("old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        pmd.load(VERSION_1).save(tmp_path / "m.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("classes", [[0, 1], ["stay", "go"]])
@pytest.mark.parametrize("threshold", [0.5, 0.2])
def test_a_classifier_in_a_pipeline(rng, threshold, classes):
    fit, frame = named_fit(rng, threshold=threshold, classes=classes)
    halve = FunctionTransformer(lambda X: X / 2).fit(frame)
    pipeline = make_pipeline(halve, fit.to_sklearn())
    np.testing.assert_array_equal(pipeline.predict(frame * 2), fit.predict())
    proba = fit.predict_proba()[:, np.argsort(classes)]
    np.testing.assert_allclose(pipeline.predict_proba(frame * 2), proba, atol=1e-12)
    assert pipeline.score(frame * 2, fit.predict()) == 1
    assert b"pmdepth" not in pickle.dumps(pipeline[-1])


def test_other_estimators(rng):
    fit, new = FITS["softmax"](rng)
    estimator = fit.on_design().to_sklearn()
    np.testing.assert_array_equal(estimator.predict(fit.design(new)), fit.predict(new))
    proba = fit.predict_proba(new)[:, np.argsort(fit.classes)]
    np.testing.assert_allclose(estimator.predict_proba(fit.design(new)), proba)
    fit, new = FITS["exposure"](rng)
    np.testing.assert_allclose(
        fit.on_design().to_sklearn().predict(fit.design(new)), fit.predict(new)
    )
    for family in ("gaussian", "poisson", "gamma"):
        fit, frame = named_fit(rng, family=family, offset=0.5)
        np.testing.assert_allclose(fit.to_sklearn().predict(frame), fit.predict())


@pytest.mark.parametrize("name", ["named", "ordinal"])
def test_what_scikit_learn_cannot_hold(rng, name):
    with pytest.raises(ValueError, match=r"scikit-learn.*pmd\.load"):
        FITS[name](rng)[0].on_design().to_sklearn()


def replayed(fit, model, name, new):
    with model:
        pm.set_data(new)
        replay = pm.sample_posterior_predictive(
            fit.to_posterior(), var_names=[name], progressbar=False
        )
    return replay["posterior_predictive"][name][0, 0]


@pytest.mark.parametrize("names", PREDICTORS, ids=str)
def test_one_draw_reproduces_the_predictor(names):
    model = build(PREDICTORS[names], "normal")
    fit = pmd.median(prior_trace(model), model=model)
    assert set(fit.to_posterior()["posterior"].data_vars) == {x.name for x in model.free_RVs}
    np.testing.assert_allclose(replayed(fit, model, "eta", NEW), fit.predict(NEW), atol=1e-8)


def test_one_draw_of_rates_and_of_a_prior_that_holds_data():
    model = count_model("rates", "negativebinomial")
    fit, new = model_fit(model, exposed(NEW))
    np.testing.assert_allclose(replayed(fit, model, "mu", new), fit.predict(new))
    model = build(lambda X, x, g: pm.Normal("b", 0, pm.Data("scale", 2.0)) * x, "normal")
    fit, new = model_fit(model, NEW)
    np.testing.assert_allclose(replayed(fit, model, "eta", new), fit.predict(new))


def test_one_draw_refuses_coefficients_that_no_variables_give():
    with pm.Model() as model:
        b = pm.Uniform("b", 0, 2)
        pm.Normal("y", b * TRAIN["x"] + pm.math.sin(3 * b) * TRAIN["X"][:, 0], observed=Y)
    with pytest.raises(ValueError, match="Found no values"):
        pmd.median(prior_trace(model), model=model).to_posterior()


def test_one_draw_refuses_a_trace_that_lacks_a_variable():
    with pm.Model() as model:
        pm.Normal("y", normal("b") * TRAIN["x"], pm.HalfNormal("sigma"), observed=Y)
    fit = pmd.median(prior_trace(model)["posterior"].to_dataset()[["b"]], model=model)
    with pytest.raises(ValueError, match=r"'sigma'.*from the prior"):
        fit.to_posterior()
