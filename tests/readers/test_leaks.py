"""Nothing that ships holds a table of training rows, one row's value, or one row's label."""

import io
import json
import re

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import pmdepth as pmd
from pmdepth.model.expressions import Constant, Input, apply
from pmdepth.model.terms import Term, Terms
from pmdepth.readers.leaks import with_leaks_marked
from tests.export.builders import reloaded
from tests.problems import prior_trace
from tests.readers.bambi.models import fitted

pytestmark = pytest.mark.filterwarnings("ignore:The draws span only")

N, RNG = 41, np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "x": RNG.normal(50, 9, N),
        "payout": np.r_[83217.5, np.zeros(N - 1)],
        "even": np.r_[41000.0, np.zeros(N - 1)],
        "wild": np.r_[83217.5, RNG.normal(size=N - 1)],
        "skewed": RNG.lognormal(0, 1.5, N),
        "day": np.arange(N) / 7,
        "flag": np.arange(N) == 3,
        "patient": [f"patient-{at}" for at in RNG.permutation(N)],
        "visit": [f"patient-{max(at, 4)}" for at in range(N)],
        "number": 77000 + 3 * RNG.permutation(N),
        "born": pd.date_range("1950-03-01", periods=N),
        "y": RNG.normal(size=N),
        "price": np.r_[RNG.uniform(1, 8, N - 1).round(2), 8.96],
        "score": np.r_[RNG.uniform(1, 40, N - 1).round(1), 70],
        "dose": np.r_[np.zeros(N - 3), 10, 20, 50],
        "month": [202000 + at // 12 * 100 + at % 12 + 1 for at in range(11, N + 11)],
        "weekday": [x.toordinal() for x in pd.bdate_range("2020-01-03", periods=N)],
        "second": 1.6e9 + 3600 + 86400 * np.delete(np.arange(N + 3), [20, 21, 22]),
        "irregular": 737425 + np.arange(N) ** 2,
        "mixed": [f"patient-{at}" if at < 15 else f"ward {at % 3}" for at in range(N)],
        "county": [f"alone-{at}" if at < 2 else f"county {at % 6}" for at in range(N)],
    }
)
TABLE = RNG.normal(50, 9, (60, 2))


def pymc_fit(predictor, **coords):
    with pm.Model(coords=coords) as model:
        pm.Normal("y", pm.Normal("a") + predictor(), observed=ROWS.y.to_numpy())
    return pmd.median(prior_trace(model), model=model)


def data(name):
    return pm.Data(name, ROWS[name].to_numpy(float))


def index(values=None):
    return pm.Data("at", np.arange(N) if values is None else values)


def slope(value):
    return pm.Normal("b") * value


def hsgp(name):
    process = pm.gp.HSGP(m=[4], c=1.5, cov_func=pm.gp.cov.ExpQuad(1, ls=9.0))
    return process.prior_linearized(data(name)[:, None])[0] @ pm.Normal("b", shape=4)


def basis(function, knots):
    return function(data("x")[:, None] - knots) @ pm.Normal("b", shape=len(knots))


def shipped(fit, folder):
    """Yield functions that return the bytes of each form that ships."""

    def saved():
        fit.save(file := io.BytesIO())
        return file.getvalue()

    def onnx():
        fit.to_onnx(folder / "fit.onnx", new_groups="population")
        return (folder / "fit.onnx").read_bytes()

    yield from (saved, onnx, lambda: fit.to_sql("t", new_groups="population").encode())


def refused(fit, folder):
    for form in (*shipped(fit, folder), fit.to_sklearn):
        with pytest.raises(ValueError, match="giving training rows away"):
            form()
    assert not list(folder.iterdir())
    np.testing.assert_allclose(reloaded(fit.on_design()).predict(fit.design()), fit.predict())


LEAKING = {
    "first rows": lambda: pm.Data("X", TABLE)[index()] @ pm.Normal("b", shape=2),
    "constants": lambda: slope(pt.as_tensor(TABLE[:, 0])[index(RNG.permutation(60)[:N])]),
    "resampled": lambda: slope(pt.as_tensor(TABLE[:, 0])[index(RNG.integers(N, size=N))]),
    "fitted values": lambda: (TABLE @ pm.Normal("b", shape=2))[index()],
    "inside": lambda: slope(pt.tanh(data("day") / pt.as_tensor(TABLE[:, 0])[index()])),
    "offset": lambda: slope(data("x")) + pt.as_tensor(TABLE[:, 0])[index()],
    "indicator": lambda: slope(pt.as_tensor(1.0 * (TABLE[:, 0] > 50))[index()]),
    "group": lambda: pm.Normal("e", shape=3)[pt.as_tensor(RNG.integers(3, size=60))[index()]],
    "panel": lambda: slope(
        pt.as_tensor(TABLE.reshape(15, 8))[index(np.arange(N) // 8), pm.Data("t", np.arange(N) % 8)]
    ),
    "kernel": lambda: basis(lambda gap: pt.exp(-(gap**2)), ROWS.x.to_numpy()[:12]),
    "mean": lambda: slope((x := data("payout")) - x.mean()),
    "round mean": lambda: slope((x := data("even")) - x.mean()),
    "spread": lambda: slope((x := data("wild")) / x.std()),
    "another's mean": lambda: slope(data("x") - (x := data("payout")).mean()) + x,
    "maximum": lambda: slope((x := data("x")) / x.max()),
    "minimum, by hand": lambda: slope(data("x") - ROWS.x.min()),
    "first": lambda: slope((x := pt.log(data("x"))) - x[0]),
    "hsgp": lambda: hsgp("payout"),
    "two visits": lambda: slope(pm.Data("X", TABLE[:, 0])[index(np.arange(N) // 2)]),
    "four visits": lambda: slope(pm.Data("X", TABLE[:11, 0])[index(np.arange(N) // 4)]),
    "mostly unused": lambda: slope(pm.Data("X", TABLE[:, 0])[index(np.arange(N) // 10)]),
    "mostly single": lambda: slope(pm.Data("X", TABLE[:15, 0])[index(np.arange(N).clip(max=14))]),
    "a response": lambda: slope(data("x")) + ROWS.y[7],
    "scaled intercept": lambda: slope(data("x")) + pm.Normal("c") * ROWS.y.max(),
    "greatest response": lambda: slope(data("x") / ROWS.y.max()),
    "another's maximum": lambda: slope(data("day") / ROWS.x.max()) + data("x"),
    "price, by hand": lambda: slope(data("price") / ROWS.price.max()),
    "multiple, by hand": lambda: slope(data("x") / (1.1 * ROWS.x.max())),
    "round maximum": lambda: slope((x := data("score")) / x.max()),
    "function of a maximum": lambda: slope((x := data("x")) / pt.sqrt(x.max() + 3)),
    "inner row": lambda: slope((x := data("price")) - 3 * x[7]),
    "maxima": lambda: (
        ((X := pm.Data("X", ROWS[["day", "score"]].values)) / X.max(axis=0))
        @ pm.Normal("b", shape=2)
    ),
}


@pytest.mark.parametrize("name", LEAKING)
def test_a_pymc_model_that_would_give_rows_away_is_not_shipped(name, tmp_path):
    refused(pymc_fit(LEAKING[name]), tmp_path)


@pytest.mark.parametrize(
    "term",
    [
        *("scale(payout)", "center(even)", "standardize(np.log1p(payout))", "scale(wild)"),
        *("poly(wild, 2)", "bs(wild, df=4)", "I(x - np.max(x))", "I(x > np.median(x))"),
        *("I(score - np.max(score))", "I(x - np.log(np.max(x)))", "I(x * np.max(y))"),
        *("offset(center(payout))", "(0 + scale(payout)|flag)"),
    ],
)
def test_a_formula_that_would_give_a_row_away_is_not_shipped(term, tmp_path):
    refused(fitted(f"y ~ day + {term}", ROWS)[2], tmp_path)


ORDINARY = {
    "standardised": lambda: slope(((x := data("skewed")) - x.mean()) / x.std()),
    "hsgp": lambda: hsgp("x"),
    "hinges": lambda: basis(lambda gap: gap * (gap > 0), np.quantile(ROWS.x, [0, 0.25, 0.5, 0.95])),
    "trend": lambda: slope((x := data("day")) / x.max()),
    "round": lambda: slope(data("payout") / 1000),
    "round, as the maximum is": lambda: slope((x := data("dose")) / 100 + x / 50 + (x - 25) / 250),
    "a year": lambda: slope(data("dose") / 365.25),
    "change point": lambda: slope(data("month") >= 202103),
    "first month": lambda: slope(data("month") - 202012),
    "irregular dates": lambda: slope(data("irregular") >= 737525),
    "epoch": lambda: slope((data("weekday") - 737427) / 365.25),
    "weeks": lambda: slope((x := (data("weekday") - 737427) / 7) / x.max()),
    "seconds": lambda: slope((data("second") - ROWS.second[0]) / 86400),
    "standardised matrix": lambda: (
        (((X := pm.Data("X", ROWS[["x", "skewed"]].values)) - X.mean(axis=0)) / X.std(axis=0))
        @ pm.Normal("b", shape=2)
    ),
    "groups": lambda: slope(pt.as_tensor(TABLE[:12, 0])[index(np.minimum(np.arange(N), 11) // 2)]),
    "walk": lambda: pm.Normal("e", shape=N).cumsum()[index()],
    "unsampled groups": lambda: (slope(TABLE[:, 0]) + pm.Normal("e", shape=60))[
        index(np.arange(N) % 5)
    ],
    "reference": lambda: pt.concatenate([[0], pm.Normal("e", shape=N - 1)])[index()],
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_pymc_model_is_shipped(name):
    fit = pymc_fit(ORDINARY[name])
    rows = fit._data.design.inputs()
    np.testing.assert_allclose(reloaded(fit).predict(rows), fit.predict())


@pytest.mark.parametrize("seed", range(20))
def test_a_centre_is_refused_just_if_fewer_than_five_rows_decide_it(seed):
    rng, count = np.random.default_rng(seed), seed % 8 + 1
    x = np.full(rng.integers(20, 3000), rng.choice([0, 7.5]))
    x[rng.choice(len(x), count, replace=False)] += rng.uniform(1e3, 9e3, count).round(seed % 3)
    value = apply("subtract", Input("x"), x.mean())
    terms = Terms((Term("centred", value, np.array(0)),), (Constant(0.0),), 1)
    assert (with_leaks_marked(terms, {"x": x}, False).leak is not None) == (count < 5)


def test_an_ordinary_formula_is_shipped():
    terms = "bs(x, df=6) + poly(skewed, 2) + scale(day) + scale(flag) + payout + I(even > 0):x"
    terms += " + I(dose - 50) + I(price * np.std(price)) + I(weekday - np.min(weekday))"
    terms += " + bs(score, df=4, upper_bound=np.max(score))"
    fit = fitted(f"y ~ {terms}", ROWS)[2]
    np.testing.assert_allclose(reloaded(fit).predict(ROWS), fit.predict())


LABELLED = {
    "group": lambda: fitted("y ~ x + (1|patient)", ROWS)[2],
    "most groups": lambda: fitted("y ~ x + (1|mixed)", ROWS)[2],
    "number": lambda: fitted("y ~ x + (x|number)", ROWS)[2],
    "walk": lambda: pymc_fit(lambda: pm.Normal("e", dims="w").cumsum()[index()], w=ROWS.patient),
    "centred": lambda: pymc_fit(
        lambda: ((e := pm.Normal("e", dims="w")) - e.mean())[index()], w=ROWS.patient
    ),
    "date": lambda: fitted("y ~ x + (1|C(born))", ROWS)[2],
    "factor": lambda: fitted("y ~ patient", ROWS)[2],
    "index": lambda: pymc_fit(lambda: pm.Normal("e", dims="who")[index()], who=ROWS.patient),
    "own": lambda: pymc_fit(lambda: slope(data("x")) + pm.Normal("e", dims="w"), w=ROWS.patient),
    "constants": lambda: pymc_fit(
        lambda: slope(TABLE[:N, 0]) + pm.Normal("e", dims="w"), w=ROWS.patient
    ),
}


@pytest.mark.parametrize("name", LABELLED)
def test_no_form_names_a_single_row(name, tmp_path):
    fit = LABELLED[name]()
    for form in (*shipped(fit, tmp_path), *shipped(fit.on_design(), tmp_path)):
        assert not re.search(b"patient-|1950-0", form())
    fit.save(file := io.StringIO())
    numbers = []
    json.loads(file.getvalue(), parse_int=numbers.append)
    assert not any(str(x) in numbers or f'"{x}"' in file.getvalue() for x in ROWS.number)
    np.testing.assert_allclose(reloaded(fit.on_design()).predict(fit.design()), fit.predict())


def test_a_group_of_several_rows_keeps_its_label_and_a_single_row_becomes_unseen():
    fit = fitted("y ~ x + (1|visit)", ROWS)[2]
    found = reloaded(fit).predict(ROWS, errors="coerce")
    np.testing.assert_allclose(found, np.where(ROWS.index < 5, fit.predict(ROWS), np.nan))
    new, options = ROWS.assign(visit="new"), {"new_groups": "population"}
    np.testing.assert_allclose(reloaded(fit).predict(new, **options), fit.predict(new, **options))


@pytest.mark.parametrize("term", ["(1|county)", "county"])
def test_the_odd_group_of_one_row_is_scored_by_its_label_but_not_named_in_the_report(term):
    fit = fitted(f"y ~ x + {term}", ROWS)[2]
    np.testing.assert_allclose(reloaded(fit).predict(ROWS), fit.predict(ROWS))
    pmd.report(fit, page := io.StringIO())
    assert "alone-" not in page.getvalue()
    assert "county 3" in page.getvalue()


def test_covariates_of_single_rows_in_a_prior_stay_out_of_the_file():
    at = np.arange(N).clip(max=29)

    def predictor():
        return pm.Normal("e", slope(pm.Data("age", TABLE[:30, 0])), shape=30)[index(at)]

    pymc_fit(predictor).save(file := io.StringIO())
    assert not any(repr(x) in file.getvalue() for x in TABLE[:, 0].tolist())


def test_another_parameter_names_no_row():
    with pm.Model(coords={"w": ROWS.patient}) as model:
        sigma = pt.exp(pm.Normal("e", dims="w")[index()])
        pm.Normal("y", slope(data("x")), sigma, observed=ROWS.y.to_numpy())
    pmd.median(prior_trace(model), model=model).save(file := io.StringIO())
    assert json.loads(file.getvalue())["parameters"]
    assert "patient-" not in file.getvalue()


def test_a_model_that_cannot_be_saved_has_a_report():
    pmd.report(fitted("y ~ scale(payout)", ROWS)[2], page := io.StringIO())
    assert "scale(payout)" in page.getvalue()
    assert "SHA-256" not in page.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["group", "most groups", "factor", "index", "constants"])
def test_the_report_names_no_single_row(name):
    pmd.report(fit := LABELLED[name](), page := io.StringIO())
    assert "patient-13" in " ".join(pmd.summary(fit).index)
    assert "patient-" not in page.getvalue()
