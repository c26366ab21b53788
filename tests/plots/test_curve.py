"""`plot_curve`, and `plot_boundary` of models that are not linear, against plain NumPy."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from arviz_base.labels import MapLabeller
from scipy import special

import pmdepth as pmd
from tests.nonlinear.curves import CASES, GROUP, SAMPLES, TABLE, N, X, Y, trace_of
from tests.plots.builders import drawn, of_kind
from tests.readers.bambi.models import TRAIN, fitted

RNG = np.random.default_rng(1)
DRAWS = {"top": RNG.normal([1, 2, 3, 4], 0.1, (*SAMPLES, 4)), "rate": RNG.gamma(9, 0.05, SAMPLES)}


def plotted(fit, *feature, **options):
    return pmd.plot_curve(fit, *feature, backend="none", **options)


def title(pc):
    return of_kind(pc, 0, "title")[0]["string"].replace("\n", " ")


def of_function(function, rows, **options):
    options = {"predictor": function, "family": "gaussian", "y": Y, **options}
    return pmd.median(trace_of(DRAWS), rows, **options)


def saturating(p, group, x):
    return p["top"][group] * np.tanh(p["rate"] * x)


@pytest.mark.parametrize(
    ("name", "feature", "at", "rows", "inverse"),
    [
        ("ridge", None, None, lambda x: {"x": x}, None),
        ("groups", None, None, lambda x: {"x": x, "g": 1}, None),
        ("groups", "x", {"g": 4}, lambda x: {"x": x, "g": 4}, None),
        ("groups", "g", {"x": 2.5}, lambda g: {"x": 2.5, "g": g.astype(int)}, None),
        ("change_point", "x", None, lambda x: {"x": x}, None),
        ("standardised", 0, None, lambda x: {"x": x}, None),
        (
            "flipped_network",
            "table[1]",
            {"table[0]": 0.3},
            lambda x: {"table": np.column_stack([np.full(len(x), 0.3), x])},
            special.expit,
        ),
    ],
)
def test_the_curves_and_the_band_are_those_of_the_model(name, feature, at, rows, inverse):
    case, inverse = CASES[name](), inverse or np.asarray
    fit = case.fit(map_point={x: y[0, 0] for x, y in case.draws.items()})
    pc = plotted(fit, feature, at=at, ci_prob=0.8)
    band = drawn(pc, "band", "posterior")
    each = inverse(case.each(rows := rows(band["x"])))
    for estimator in ("predicate_median", "mean", "deepest_draw"):
        wanted = inverse(case.at(fit.estimator(estimator).coef, rows))
        assert drawn(pc, "curve", estimator)["y"] == pytest.approx(wanted)
    assert drawn(pc, "posterior_median", "posterior")["y"] == pytest.approx(np.median(each, axis=0))
    ordered = np.sort(each, axis=0)
    assert band["y_bottom"] == pytest.approx(ordered[39])
    assert band["y_top"] == pytest.approx(ordered[360])


def test_the_band_is_weighted():
    weights = RNG.uniform(0.1, 3, SAMPLES) * DRAWS["rate"] ** 4
    options = {"log_weights": np.log(weights), "smooth": False}
    fit = of_function(lambda p, x: np.tanh(p["rate"] * x), X, **options)
    line = drawn(plotted(fit), "posterior_median", "posterior")
    rate = np.quantile(DRAWS["rate"], 0.5, weights=weights, method="inverted_cdf")
    assert line["y"] == pytest.approx(np.tanh(rate * line["x"]))


LABELS = pd.Categorical.from_codes(GROUP, list("dcba"))
FORMS = {
    "frame": (
        pd.DataFrame({"spare": np.where(GROUP, Y, np.nan), "x": X, "g": GROUP}, 5 * np.arange(N)),
        lambda p, d: saturating(p, d["g"].to_numpy(), d["x"]),
        ("x", {"g": 2}),
    ),
    "categories": (
        pd.DataFrame({"g": LABELS, "x": X}),
        lambda p, d: saturating(p, d["g"].cat.codes.to_numpy(), d["x"].to_numpy()),
        ("x", {"g": "b"}),
    ),
    "text": (
        {"g": np.array(list("dcba"))[GROUP], "x": X},
        lambda p, d: saturating(p, ["dcba".index(x) for x in d["g"]], d["x"]),
        ("x", {"g": "b"}),
    ),
    "numbered columns": (
        pd.DataFrame({0: GROUP, 1: X}),
        lambda p, d: saturating(p, d[0].to_numpy(), d[1].to_numpy()),
        (1, {0: 2}),
    ),
    "matrix": (
        np.column_stack([GROUP, X]),
        lambda p, d: saturating(p, d[:, 0].astype(int), d[:, 1]),
        ("X[1]", {"X[0]": 2}),
    ),
    "settings": (
        {"g": GROUP, "x": X, "scale": 2.0, "order": np.arange(4)},
        lambda p, d: saturating(p, d["order"][d["g"]], d["x"] * d["scale"] / 2),
        ("x", {"g": 2}),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_function_is_drawn_from_rows_of_any_form(form):
    rows, function, (feature, at) = FORMS[form]
    fit = of_function(function, rows)
    coef = {name: np.asarray(x) for name, x in fit.coef.items()}
    for pc in (plotted(fit, feature, at=at), plotted(fit, at=at)):
        curve = drawn(pc, "curve", "predicate_median")
        assert curve["x"][[0, -1]] == pytest.approx([X.min(), X.max()])
        assert curve["y"] == pytest.approx(saturating(coef, 2, curve["x"]))
        assert drawn(pc, "rows", "observed")["y"] == pytest.approx(Y)
        assert drawn(pc, "rows", "in this group")["x"] == pytest.approx(X[GROUP == 2])
        assert "spare" not in title(pc)
    assert drawn(plotted(fit), "curve", "mean")["x"][-1] == pytest.approx(X.max())


def test_a_covariate_of_the_groups_is_held_at_the_groups_own_value():
    rows = {"g": GROUP, "dose": np.array([0.5, 1.5, 2.5, 9.5])[GROUP], "x": X}
    fit = of_function(lambda p, d: d["dose"] * saturating(p, d["g"], d["x"]), rows)
    coef = {name: np.asarray(x) for name, x in fit.coef.items()}
    for at, dose in [({"g": 3}, 9.5), ({"g": 3, "dose": 2}, 2)]:
        curve = drawn(pc := plotted(fit, "x", at=at), "curve", "predicate_median")
        assert curve["y"] == pytest.approx(dose * saturating(coef, 3, curve["x"]))
        assert str(dose) in title(pc)


def test_a_series_is_one_input():
    fit = of_function(lambda p, x: saturating(p, 0, x.to_numpy()), pd.Series(X, name="dose"))
    curve = drawn(plotted(fit), "curve", "predicate_median")
    assert curve["y"] == pytest.approx(fit.predict(curve["x"]))


def test_new_rows_keep_the_fits_categories_and_settings():
    rows, function, _ = FORMS["categories"]
    fit = of_function(function, rows)
    new = rows[2:4].astype({"g": str}).astype({"g": "category"})
    assert fit.predict(new) == pytest.approx(fit.predict()[2:4])
    with pytest.raises(ValueError, match="holds 'e'"):
        fit.predict(new.assign(g="e"))
    fit = of_function(FORMS["settings"][1], FORMS["settings"][0])
    new = {"g": GROUP[:2], "x": [X[0], np.nan]}
    assert fit.predict(new, errors="coerce") == pytest.approx(
        [fit.predict()[0], np.nan], nan_ok=True
    )


def test_a_curve_has_a_gap_where_the_model_has_no_value():
    x = np.where(GROUP % 2, X + 1, -X - 1)
    fit = of_function(lambda p, x: p["rate"] * np.sqrt(x**2 - 1), x)
    pc = plotted(fit)
    curve, band = drawn(pc, "curve", "mean"), drawn(pc, "band", "posterior")
    assert (gap := np.abs(curve["x"]) < 1).any()
    assert (np.isnan(curve["y"]) == gap).all() and (np.isnan(band["y_top"]) == gap).all()


@pytest.mark.parametrize(
    ("name", "feature", "x"),
    [("carry_over", "x", X), ("carry_over", "Row", range(N)), ("constant_rows", None, range(N))],
)
def test_rows_that_cannot_be_varied_are_drawn_as_they_are(name, feature, x):
    case = CASES[name]()
    fit = case.fit(y=Y, map_point={x: y[0, 0] for x, y in case.draws.items()})
    pc = plotted(fit, feature)
    curve = drawn(pc, "curve", "predicate_median")
    assert curve["x"] == pytest.approx(list(x)) and curve["y"] == pytest.approx(case.at(fit.coef))
    assert drawn(pc, "rows", "observed")["x"] == pytest.approx(list(x))
    assert drawn(pc, "posterior_median", "posterior")["y"] == pytest.approx(
        np.median(case.each(), axis=0)
    )


def test_rows_that_depend_on_each_other_are_not_varied():
    fit = of_function(lambda p, d: np.cumsum(d["spend"] * p["rate"]), {"spend": Y, "week": X})
    assert drawn(plotted(fit), "curve", "mean")["x"] == pytest.approx(X)
    for options in ({"feature": "spend"}, {"feature": "week", "at": {"Row": 3}}):
        with pytest.raises(ValueError, match="depend on each other"):
            plotted(fit, **options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"feature": "dose"}, ValueError, "no feature 'dose'"),
        ({"feature": ["x", "g"]}, TypeError, "one input"),
        ({"feature": "x", "at": {"x": 1}}, ValueError, "not in at"),
        ({"at": {"g": 9}}, ValueError, "'g' is 9"),
        ({"at": {"g": 0.5}}, ValueError, "'g' is 0.5"),
    ],
)
def test_bad_choices_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        plotted(CASES["groups"]().fit(), **options)


def test_a_linear_model_marks_the_rows_of_its_level():
    fit = fitted("y ~ I(x**2) + c + (1|g)")[2]
    pc = plotted(fit, "x", at={"c": "b", "g": "r"})
    curve = drawn(pc, "curve", "predicate_median")
    assert curve["y"] == pytest.approx(
        fit.predict(pd.DataFrame({"x": curve["x"], "c": "b", "g": "r"}))
    )
    own = TRAIN.query("c == 'b' and g == 'r'")
    assert drawn(pc, "rows", "in this group")["x"] == pytest.approx(own["x"].to_numpy())


def test_the_boundary_and_the_vote_of_a_network():
    with pm.Model(coords={"feature": ["age", "dose"]}) as model:
        table = pm.Data("table", TABLE, dims=("row", "feature"))
        hidden = pm.math.tanh(table @ pm.Normal("w", shape=(2, 2)))
        pm.Bernoulli("y", logit_p=hidden @ pm.Normal("v", shape=2), observed=Y > 0)
    case = CASES["flipped_network"]()._replace(model=model)
    fit = case.fit(map_point={x: y[0, 0] for x, y in case.draws.items()})
    pc = pmd.plot_boundary(fit, features=["dose", "age"], backend="none")
    line, image = drawn(pc, "boundary", "predicate_median"), drawn(pc, "vote", "share")
    on_line = np.column_stack([line["y"], line["x"]])[np.isfinite(line["x"])]
    assert len(on_line) > 100
    assert case.at(fit.coef, {"table": on_line}) == pytest.approx(0, abs=1e-3)
    cells = RNG.integers(size := len(image["codes"]), size=(500, 2))
    places = image["ends"][:, 0] + (cells + 0.5) / size * np.ptp(image["ends"], axis=1)
    votes = (case.each({"table": places[:, ::-1]}) > 0).mean(axis=0)
    wanted = np.digitize(np.maximum(votes, 1 - votes).round(9), [0.6, 0.75, 0.9, 0.99])
    assert len(set(wanted)) > 3
    np.testing.assert_array_equal(image["codes"][cells[:, 1], cells[:, 0]], wanted)


def test_a_second_group_is_drawn_on_the_first():
    fit = of_function(FORMS["frame"][1], FORMS["frame"][0])
    pc = plotted(fit, "x", at={"g": 0}, labeller=MapLabeller(var_name_map={"x": "Dose"}))
    assert pmd.plot_curve(fit, "x", at={"g": 3}, plot_collection=pc) is pc
    first, second = (drawn(pc, "curve", name)["y"] for name in ("mean", "mean (2)"))
    assert second / first == pytest.approx(
        DRAWS["top"][..., 3].mean() / DRAWS["top"][..., 0].mean()
    )
    assert [x["string"] for x in of_kind(pc, 0, "xlabel")] == ["Dose"]
    with pytest.raises(ValueError, match="does not fit"):
        pmd.plot_curve(fit, "g", plot_collection=pc)


def test_each_class_has_a_panel():
    case = CASES["softmax_network"]()
    fit = case.fit(map_point={x: y[0, 0] for x, y in case.draws.items()})
    curve = drawn(plotted(fit, 0), "curve", "predicate_median, 2")
    rows = np.column_stack([curve["x"], np.full(len(curve["x"]), TABLE[:, 1].mean())])
    assert curve["y"] == pytest.approx(special.softmax(case.at(fit.coef, {"table": rows}), 1)[:, 2])
