"""Models that are not linear, in files and exports, against their formulas in plain NumPy."""

import io
import json
import pickle
import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import pmdepth as pmd
from pmdepth.model.expressions import Evaluation, Input
from pmdepth.readers.pymc.translation.cells import elementwise
from tests.export.engines import check
from tests.export.test_functions import EXTREME
from tests.nonlinear.curves import CASES, GROUP, SAMPLES, TABLE, N, X, Y, observe, trace_of

UNSHIPPED = {"carry_over": "depend on each other", "constant_rows": r"pm\.Data"}
SHIPPED = sorted(CASES.keys() - UNSHIPPED.keys())
RNG = np.random.default_rng(1)
NEW = {"x": RNG.uniform(0.1, 7, 12), "g": np.arange(12) % 4, "table": RNG.normal(size=(12, 2))}
FLAT = pd.DataFrame({"x": NEW["x"], "g": NEW["g"]})
FLAT[["table[0]", "table[1]"]] = NEW["table"]
SITES = ["north", "south", "east", "west"]


def reloaded(fit, **options):
    fit.save(file := io.BytesIO(), **options)
    return pmd.load(io.BytesIO(file.getvalue()))


def fitted(build, coords=None):
    """Fit ``build()``, a predictor or None, to draws that are near 1 and positive."""
    with pm.Model(coords=coords) as model:
        if (mean := build()) is not None:
            observe(mean)
    shapes = {x.name: tuple(x.shape.eval()) for x in model.free_RVs}
    draws = {x: np.exp(RNG.normal(0, 0.1, (*SAMPLES, *shape))) for x, shape in shapes.items()}
    trace = trace_of(draws)
    for name, dims in model.named_vars_to_dims.items():
        if name in trace:
            trace[name] = ("chain", "draw", *dims), draws[name]
    return pmd.median(trace.assign_coords(coords), model=model)


@pytest.fixture(scope="module", params=SHIPPED)
def shipped(request):
    case = CASES[request.param]()
    return case, case.fit()


def test_a_loaded_model_gives_the_curve_and_the_live_numbers(shipped):
    case, fit = shipped
    loaded = reloaded(fit)
    expected = case.at(fit.coef, NEW)
    expected = np.log(expected) if fit.link == "log" else expected
    for rows in (NEW, FLAT, FLAT.to_dict("records"), dd.from_pandas(FLAT, 2)):
        for model in (fit, loaded, reloaded(loaded)):
            assert_allclose(np.asarray(model.linear_predictor(rows)), expected, atol=1e-12)
    pd.testing.assert_frame_equal(loaded.predictive(FLAT), fit.predictive(FLAT))
    assert str(pmd.monitor(loaded, FLAT)) == str(pmd.monitor(fit, FLAT))
    assert loaded.coef.identical(fit.coef) and loaded.depth == fit.depth
    assert_array_equal(fit.to_sklearn().predict(FLAT), fit.predict(FLAT))


def test_the_kept_draws_are_the_posteriors_own():
    case = CASES["ridge"]()
    table, each = reloaded(case.fit()).predictive(FLAT), case.each(NEW)
    assert (abs(table["mean"] - each.mean(axis=0)) < 0.1 * each.std(axis=0)).all()


def test_averages_are_accurate_where_the_fit_had_no_rows():
    """Ten parameters matter only beyond the fit's rows, which so cannot balance their draws."""
    knots, new = np.arange(6, 8.5, 0.25), np.linspace(6, 8.7, 40)
    with pm.Model() as model:
        x = pm.Data("x", X)
        bumps = pt.maximum(0.25 - abs(x[:, None] - knots - 0.25), 0) @ pm.Normal("late", shape=10)
        observe(pt.tanh(pm.Normal("b") * x) + bumps**2)
    rng = np.random.default_rng(0)
    draws = {"b": rng.normal(1, 0.01, (4, 500)), "late": rng.normal(0, 9, (4, 500, 10))}
    fit = reloaded(pmd.median(trace_of(draws), model=model))
    bumps = draws["late"] @ np.maximum(0.25 - abs(new[:, None] - knots - 0.25), 0).T
    each = np.tanh(draws["b"][..., None] * new) + bumps**2
    misses = fit.predictive({"x": new})["mean"] - each.mean(axis=(0, 1))
    assert (abs(misses) < 0.1 * each.std(axis=(0, 1))).all()


def test_exports_give_pythons_numbers(shipped, engine):
    fit = reloaded(shipped[1])
    rows = pd.concat([FLAT, FLAT[:3].assign(x=[np.nan, 90, 1], g=[0, 1, 9])], ignore_index=True)
    rows.loc[len(rows) - 1, "table[0]"] = np.inf
    rows["top"] = np.nan  # One model holds this fixed, so ONNX takes it as an input.
    costs = None if fit.classes is None else 1 - np.tri(len(fit.classes)) * np.eye(len(fit.classes))
    means = ["expected"] if costs is None else ["probability", "decision"]
    outputs = ["linear_predictor", "prediction", *means, "unfamiliar"]
    assert check(engine, fit, rows, outputs=outputs, costs=costs)[:12].notna().all(axis=None)


def test_another_estimator_ships(engine):
    case = CASES["ridge"]()
    mean = case.fit().estimator("mean")
    expected = case.at({name: x.mean() for name, x in case.draws.items()}, NEW)
    assert_allclose(check(engine, mean, FLAT)["prediction"].astype(float), expected)


CURVES = {
    "power": lambda x, a, b, m: a / (1 + (x / b) ** (a + b)),
    "turned": lambda x, a, b, m: a / (1 + (b / x) ** (a + b)),
    "falling": lambda x, a, b, m: a / (1 + x ** (-b)),
    "logarithm": lambda x, a, b, m: a / (1 + m.exp(b * (m.log(x) - m.log(a)))),
    "rising": lambda x, a, b, m: a / (1 + m.exp(-b * (m.log(x) - m.log(a)))),
    "saturating": lambda x, a, b, m: a / (1 + b / x),
    "weibull": lambda x, a, b, m: a * m.exp(-m.exp(b * m.log(x / a))),
    "logistic": lambda x, a, b, m: a / (1 + m.exp(b * (a - x))),
    "gompertz": lambda x, a, b, m: m.exp(-m.exp(a - b * x)),
    "cancelling": lambda x, a, b, m: m.tanh(a * m.log(x) - b**2 * m.log(x)) + m.sqrt(b),
    "capped": lambda x, a, b, m: m.minimum(a / x, b) * a,
    "unbounded": lambda x, a, b, m: m.maximum(a / x, b) * a,
    "growth": lambda x, a, b, m: a * m.exp(-b * x**2) / (m.exp(a) + m.sqrt(b)) + m.log(a + b),
    "threshold": lambda x, a, b, m: a * m.sqrt(x + 1 - b / 2),
}


@pytest.fixture(scope="module", params=CURVES)
def curve(request):
    formula = CURVES[request.param]
    return formula, fitted(lambda: formula(pm.Data("x", X), pm.Normal("a"), pm.Normal("b"), pt))


def test_a_row_is_undefined_in_the_same_way_everywhere(curve, engine):
    formula, fit = curve
    rows = pd.DataFrame({"x": [0, -0.49, -0.51, -3, -400, -1e4, 1e4, 1e-9, np.inf, np.nan, 2]})
    with np.errstate(all="ignore"):
        expected = formula(rows["x"].to_numpy(), float(fit.coef["a"]), float(fit.coef["b"]), np)
    expected[~np.isfinite(expected + rows["x"])] = np.nan
    assert_allclose(fit.predict(rows, errors="coerce"), expected, atol=1e-15)
    check(engine, fit, rows, outputs=["prediction", "expected", "unfamiliar"])
    extreme = pd.DataFrame({"x": [1.1e-100, 9e99, -9e99, *EXTREME]})
    engine.score(fit, extreme)  # No row makes a query fail.
    for at in np.flatnonzero(np.isnan(expected)):
        with pytest.raises(ValueError, match=f"row {at}"):
            fit.predict(rows.loc[[at, 10]])


def test_no_decision_is_made_where_some_draws_have_no_value(engine):
    def build():
        eta = pm.Normal("a") * pt.log(pm.Data("x", X) + 1 - pm.Normal("b") / 2)
        pm.Bernoulli("y", logit_p=eta, observed=Y > 0)

    fit, rows = fitted(build), pd.DataFrame({"x": [-0.46, 2]})
    costs = {"false_negative": 2, "false_positive": 1}
    assert_array_equal(fit.predict(rows), [0, 1])
    assert_array_equal(fit.decide(rows, costs, errors="coerce"), [np.nan, 1])
    with pytest.raises(ValueError, match="no value"):
        fit.decide(rows, costs)
    with pytest.warns(UserWarning, match="NaN"):
        assert fit.predictive(rows).iloc[0, :4].isna().all()
    check(engine, fit, rows, costs=costs)


def by_site():
    site, size = pm.Data("s", GROUP), pm.Data("size", [0, 1, 2.5, 1], dims="site")
    rate = pt.exp(pm.Normal("b") * size + pm.Normal("z", dims="site"))
    top = pt.concatenate([[2.0], pm.Normal("top", shape=3)])
    crossed = pm.Normal("c", shape=(4, 2))[site, pm.Data("h", GROUP // 2)]
    walk = pt.cumsum(pm.Normal("steps", dims="site"))[site]
    shares = pm.math.softmax(pm.Normal("w", shape=2))
    return top[site] * pt.tanh(pm.Data("x", X) / rate[site] / crossed) + walk**2 * shares[0]


def test_groups_are_read_by_their_labels(engine):
    fit = fitted(by_site, {"site": SITES})
    p, s, h = {name: x.values for name, x in fit.coef.items()}, NEW["g"], np.arange(12) % 2
    rate = np.exp(p["b"] * np.array([0, 1, 2.5, 1]) + p["z"])
    expected = np.r_[2, p["top"]][s] * np.tanh(NEW["x"] / rate[s] / p["c"][s, h])
    expected += p["steps"].cumsum()[s] ** 2 * special.softmax(p["w"])[0]
    rows = pd.DataFrame({"x": NEW["x"], "s": np.array(SITES, object)[s], "h": h}, dtype=object)
    rows = rows.astype({"x": float, "h": int})
    assert_allclose(reloaded(fit).predict(rows), expected)
    assert pmd.depth(fit, rows) == pmd.depth(fit, rows.assign(s=s))
    rows.loc[0, "s"], rows.loc[1, "h"] = "centre", 2
    result = check(engine, reloaded(fit), rows.assign(size=[np.nan] * 11 + [7.0]))
    assert np.flatnonzero(result["prediction"].isna()).tolist() == [0, 1, 11]
    with pytest.raises(ValueError, match="data for each group"):
        fit.predict(rows, new_groups="population")
    result = check(engine, fit, rows.assign(size=np.nan), new_groups="population")
    assert np.flatnonzero(result["prediction"].isna()).tolist() == [0, 1]


def test_a_matrix_takes_the_labels_of_its_weights():
    def build():
        hidden = pt.tanh(pm.Data("table", TABLE) @ pm.Normal("w", dims=("input", "unit")))
        return pt.tanh(hidden @ pm.Normal("u", shape=(8, 8))) @ pm.Normal("v", shape=8)

    fit = fitted(build, {"input": ["age", "dose"], "unit": range(8)})
    rows = pd.DataFrame(NEW["table"], columns=["age", "dose"])
    w, u, v = (fit.coef[name].values for name in "wuv")
    assert_allclose(
        reloaded(fit).predict(rows[["dose", "age"]]), np.tanh(np.tanh(rows @ w) @ u) @ v
    )
    fit.save(file := io.StringIO(), draws=0)
    assert file.getvalue().count('"tanh"') == 16


def test_the_query_shows_the_formula_and_each_parameter():
    fit = CASES["ridge"]().fit()
    query = fit.to_sql("t", outputs=["prediction"])
    assert "linear_predictor = limit * (1 - exp(-rate * x))" in query
    for name, value in fit.coef.items():
        (line,) = (x for x in query.splitlines() if x.endswith(f"AS pmd_{name},"))
        assert repr(float(value)) in line


SPECIAL = {
    "invprobit": (
        lambda x, a, b: a * pm.math.invprobit(b * x - a),
        lambda x, a, b: a * special.ndtr(b * x - a),
    ),
    "erf": (
        lambda x, a, b: pt.erf(b * x) / pt.erf(a),
        lambda x, a, b: special.erf(b * x) / special.erf(a),
    ),
    "erfc": (
        lambda x, a, b: pt.erfc(b * x) + a * pt.erfc(x),
        lambda x, a, b: special.erfc(b * x) + a * special.erfc(x),
    ),
    "logaddexp": (
        lambda x, a, b: pm.math.logaddexp(a, b * x),
        lambda x, a, b: np.logaddexp(a, b * x),
    ),
    "logsumexp": (
        lambda x, a, b: pm.math.logsumexp(pt.stack([a * x, b - x]), axis=0, keepdims=False),
        lambda x, a, b: np.logaddexp(a * x, b - x),
    ),
}


@pytest.fixture(scope="module", params=SPECIAL)
def special_curve(request):
    theirs, plain = SPECIAL[request.param]
    return plain, fitted(lambda: theirs(pm.Data("x", X), pm.Normal("a"), pm.Normal("b")))


def test_special_functions_ship(special_curve, engine):
    plain, fit = special_curve
    rows, loaded = (
        pd.DataFrame({"x": [-90, -6, -1, 0, 1e-9, 8e-4, 0.01, 0.7, 3, 90]}),
        reloaded(fit),
    )
    expected = plain(rows["x"], float(fit.coef["a"]), float(fit.coef["b"]))
    # PyMC's invprobit may hold the square root of 2 in single precision.
    assert_allclose(loaded.predict(rows), expected, rtol=1e-5, atol=1e-300)
    assert check(engine, loaded, rows).notna().all(axis=None)


def test_a_probit_of_the_log_dose_has_its_floor_at_zero(engine):
    def build():
        eta = pm.Normal("b") * (pt.log(pm.Data("x", X)) - pm.Normal("middle"))
        return pm.Normal("floor") + pm.math.invprobit(eta)

    fit = fitted(build)
    found = check(engine, fit, pd.DataFrame({"x": [0, 1.0, -1]}))
    assert found["prediction"][0] == pytest.approx(float(fit.coef["floor"]))


def test_the_error_function_keeps_its_digits():
    x = np.r_[0, np.geomspace(1e-12, 25, 400), -np.geomspace(1e-12, 25, 400)]
    for name in ("erf", "erfc"):
        formula = elementwise(name, "float64", "float64")(Input("x"))
        found = Evaluation({"x": x}, {}).value(formula)
        assert_allclose(found, getattr(special, name)(x), rtol=1e-8)
        assert_allclose(found, getattr(special, name)(x), rtol=0, atol=2e-11)


def test_a_probit_of_each_group_is_one_formula_that_names_its_column(engine):
    def build():
        share = pm.math.invprobit(pm.Normal("z", dims="site"))[pm.Data("g", GROUP)]
        return pt.tanh(share * pm.Data("x", X))

    fit = fitted(build, {"site": [3, 1, 2, 4]})
    rows = pd.DataFrame({"x": NEW["x"], "site": np.array([3, 1, 2, 4])[NEW["g"]]})
    expected = np.tanh(special.ndtr(fit.coef["z"].values)[NEW["g"]] * NEW["x"])
    assert_allclose(check(engine, fit, rows)["prediction"].astype(float), expected)
    header = fit.to_sql("t").partition("*/")[0]
    assert header.count("normal_cdf(z[site]") == 1 and "where" not in header


def test_a_probability_is_shown_and_worked_out_as_its_logit(engine):
    def build():
        p = 1 - pt.exp(-((pm.Data("x", X) / 9 / pm.Normal("a")) ** pm.Normal("b")))
        pm.Bernoulli("y", p=p * pt.minimum(pm.Normal("c") * 9, 1), observed=Y > 0)

    fit, rows = fitted(build), pd.DataFrame({"x": [0, 1e5, 1, 30, -1, np.nan]})
    found = check(engine, fit, rows, outputs=["linear_predictor", "probability"])
    assert found["linear_predictor"][:2].tolist() == [-1000, 1000]
    header = fit.to_sql("t").partition("*/")[0]
    assert "linear_predictor = logit(" in header and "1000" not in header


def test_a_query_has_short_names_and_no_guard_on_a_known_number():
    def build():
        x, (top, half, hill) = pm.Data("dose", X), map(pm.Normal, ["top", "half", "hill"])
        return top * x**hill / (half**hill + x**hill)

    query = fitted(build).to_sql("t", outputs=["prediction"])
    assert max(map(len, re.findall(r"pmd_\w+", query))) <= 24
    assert "POWER(pmd_half, pmd_hill)" in query and not re.search("pmd_(half|hill) [<>=] 0", query)
    assert query.count("AS (SELECT") <= 6


def test_names_stay_text(database):
    name = "a */ DROP TABLE t; -- '"
    fit = fitted(lambda: pt.tanh(pm.Normal(name.replace("/", "")) * pm.Data('x"\n*', X)))
    check(database, fit, pd.DataFrame({'x"\n*': NEW["x"]}))


def function_fit():
    draws = CASES["ridge"]().trace
    return pmd.median(draws, FLAT, predictor=lambda p, X: p["limit"] ** X["x"], family="gaussian")


def picked_by_a_parameter():
    late = (pm.Data("x", X) > pm.Normal("when")).astype(int)
    return pm.Normal("level", shape=2)[late]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        *((CASES[name]().fit, cause) for name, cause in UNSHIPPED.items()),
        (function_fit, "function"),
        (lambda: fitted(picked_by_a_parameter), "by a parameter"),
        (lambda: fitted(lambda: pt.gammaln(pm.Normal("b") * pm.Data("x", X))), "gammaln"),
    ],
)
def test_what_has_no_formula_is_refused_with_the_way_out(make, cause, tmp_path):
    fit = make()
    for ship in (fit.save, fit.to_onnx, lambda _: fit.to_sql("t"), lambda _: fit.to_sklearn()):
        with pytest.raises(ValueError, match=rf"{cause}.*fit\.coef"):
            ship(tmp_path / "model")
    assert not list(tmp_path.iterdir())
    assert np.isfinite(fit.predictive()["mean"]).all()


@pytest.mark.parametrize(
    "part",
    [
        lambda: pm.Data("x", X) / X.max(),
        lambda: (x := pm.Data("x", X)) - x[0],
        lambda: pm.Data("age", X)[pm.Data("patient", np.arange(N))],
        lambda: pm.Data("x", X) * Y[0],
    ],
)
def test_a_curve_gives_no_training_row_away(part):
    fit = fitted(lambda: pt.tanh(pm.Normal("b") * part()))
    for ship in (reloaded, lambda x: x.to_sql("t")):
        with pytest.raises(ValueError, match="cannot be"):
            ship(fit)


@pytest.mark.parametrize("function", [pt.tanh, pt.gammaln])
def test_a_report_names_no_single_row(function, tmp_path):
    def build():
        own = pm.Normal("z", dims="patient")[pm.Data("p", np.arange(N))]
        return function(own * pm.Normal("b", dims="site")[pm.Data("s", GROUP)] * pm.Data("x", X))

    fit = fitted(build, {"patient": [f"name {at}" for at in range(N)], "site": SITES})
    pmd.report(fit, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "name 1" not in page and "b[north]" in page


@pytest.mark.parametrize("function", [pt.tanh, pt.gammaln, "linear", "python"])
def test_a_report_names_no_training_row_when_the_median_is_found_on_others(function):
    codes, coords = np.r_[0, 1, GROUP[2:] + 2], {"site": ["alone A", "alone B", *SITES]}
    with pm.Model(coords=coords) as model:
        effect = pm.Normal("b", dims="site")[pm.Data("s", codes)]
        x = pm.Data("x", X)
        mean = effect * pt.gammaln(x + 9) if isinstance(function, str) else function(effect * x + 9)
        pm.Normal("y", mean, observed=X)
    values = np.random.default_rng(0).normal(0, 0.1, (2, 100, len(coords["site"])))
    trace = xr.Dataset({"b": (("chain", "draw", "site"), values)}, coords)
    # Among the other rows, one of the two sites is absent and the other is common.
    rows = {"s": np.where(GROUP == 0, 1, GROUP + 2), "x": X}
    if function == "python":
        rows["s"] = GROUP + 2
        options = {"predictor": lambda p, X: p["b"][X["s"]] * X["x"], "family": "gaussian"}
    else:
        options = {"model": model}
    pmd.report(pmd.median(trace, rows, **options), page := io.StringIO())
    assert "alone A" not in page.getvalue() and "alone B" not in page.getvalue()
    assert f"b[{SITES[1]}]" in page.getvalue()


def test_the_labels_of_single_rows_are_withheld():
    def build():
        own = pm.Normal("z", dims="patient")[pm.Data("p", np.arange(N))]
        return pt.tanh(own * pm.Data("x", X))

    fit = fitted(build, {"patient": [f"name {at}" for at in range(N)]})
    fit.save(file := io.StringIO())
    shipped = [file.getvalue(), fit.to_sql("t"), str(pickle.dumps(fit.to_sklearn()))]
    assert not any("name 1" in text for text in shipped)
    assert json.loads(shipped[0])["coords"]["patient"] == list(range(N))
