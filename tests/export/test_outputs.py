"""Each output of SQL and of ONNX is the number that Python gives."""

import numpy as np
import pandas as pd
import pytest

import pmdepth as pmd
from pmdepth.model.expressions import Constant, Factor, Input, Lookup, apply
from tests.export.builders import OF_THE_MEDIAN, ONE, X, Y, formula_fit, grid, model_of, reloaded
from tests.export.engines import OnnxRuntime, check
from tests.readers.bambi import models

COSTS = {"false_negative": 4, "false_positive": 1}
KIND, SHOP = Factor("kind", "kind", ("a", "b")), Factor("shop", "shop", (3, 5, 8), True)
TERMS = ONE, X, (ONE, KIND), (ONE, SHOP), (X, KIND, SHOP)
ROWS = grid(x=[-9, -0.6, 0.2, 8, np.nan], kind=["a", "b", "c"], shop=[3, 8, 9])


@pytest.mark.parametrize("new_groups", ["error", "population"])
@pytest.mark.parametrize(
    ("family", "fields", "costs", "means"),
    [
        ("bernoulli", {"classes": ["no", "sí"]}, COSTS, ["probability"]),
        ("bernoulli", {"classes": [0, 1], "link": "probit"}, COSTS, ["probability"]),
        ("categorical", {"classes": [0, 1], "outputs": 2}, COSTS, ["probability"]),
        (
            "categorical",
            {"classes": list("zab"), "outputs": 3},
            [[0, 1, 5], [2, 0, 1], [1, 3, 0]],
            ["probability_z", "probability_a", "probability_b"],
        ),
        ("poisson", {}, None, ["expected"]),
        ("lognormal", {"auxiliary": {"sigma": [0.2, 0.4] * 6}}, None, ["expected"]),
        (
            "hurdle_negativebinomial",
            {"auxiliary": {"alpha": [2, 3] * 6, "psi": [0.5, 0.6, 0.9] * 4}},
            None,
            ["expected"],
        ),
        ("gamma", {"link": "identity"}, None, ["expected"]),
    ],
)
def test_good_and_bad_rows(engine, family, fields, costs, means, new_groups):
    model = model_of(*TERMS, family=family, offset=apply("multiply", X, 0.1), n_draws=12, **fields)
    result = check(engine, model, ROWS, new_groups=new_groups, costs=costs)
    names = [x for x in result if not x.startswith("linear_predictor")]
    assert names == ["prediction", *means, *["decision"] * (costs is not None)]
    assert result["prediction"].count() == (16 if new_groups == "error" else 24)
    assert result[names[-1]].nunique() > 1
    if family != "gamma":
        outputs = ["unfamiliar", means[0].partition("_")[0]]
        result = check(engine, model, ROWS, new_groups=new_groups, outputs=outputs)
        assert list(result) == ["unfamiliar", *means]
        assert result["unfamiliar"].nunique() == 2


@pytest.mark.parametrize("link", ["logit", "cloglog"])
@pytest.mark.parametrize("cuts", [[0.3], [-1, 0, 1.5]])
def test_ordered_classes(engine, rng, link, cuts):
    import arviz_base

    draws = {"b": rng.normal(1, 0.1, (1, 40, 1)), "c": rng.normal(cuts, 0.1, (1, 40, len(cuts)))}
    rows = grid(x=[*np.linspace(-6, 6, 20), -1e4, 1e4])
    named = {"coef": "b", "cutpoints": "c", "family": "ordinal", "link": link}
    fit = pmd.median(arviz_base.from_dict({"posterior": draws}), rows[:20], **named)
    assert check(engine, fit, rows, costs=COSTS)["decision"].nunique() == len(cuts) + 1


@pytest.mark.parametrize(("family", "outputs"), [("bernoulli", 1), ("categorical", 3)])
def test_without_draws_the_probability_has_the_temperature(engine, family, outputs):
    classes = list("abc")[: max(outputs, 2)]
    model = model_of(X, ONE, family=family, classes=classes, outputs=outputs)
    rows = grid(x=[-50, -1, 0.3, 50, np.nan])
    odds = np.exp(model.linear_predictor(rows, errors="coerce").reshape(5, -1) / 1.7)
    expected = odds / (odds.sum(axis=1, keepdims=True) + (outputs == 1))
    found = engine.score(model, rows, outputs=["probability"])
    np.testing.assert_allclose(found.to_numpy(float), expected, rtol=1e-9)


def test_an_exposure_of_zero(engine):
    offset = apply("add", apply("log", Y), apply("negative", apply("log", Input("z"))), X)
    model = model_of(X, family="poisson", offset=offset, n_draws=4)
    rows = pd.DataFrame({"x": [9, 9, 9, np.nan, 9], "y": [2, 0, -1, 0, 0], "z": [1, 1, 1, 1, 0]})
    outputs = [*OF_THE_MEDIAN, "expected", "unfamiliar"]
    found = check(engine, model, rows, outputs=outputs).to_numpy(float)
    assert (found[0, 1:] > 0).all()
    assert found[1].tolist() == [-1e308 if engine.dialect == "mysql" else -np.inf, 0, 0, 0]
    assert np.isnan(found[2:]).all()
    assert check(engine, model_of(X, offset=offset), rows)["prediction"].count() == 1


@pytest.mark.parametrize(
    "offset",
    [
        Y,
        apply("log", apply("divide", Y, 365)),
        apply("multiply", apply("log", Y), 0.75),
        apply("divide", apply("add", apply("log", Y), X), 2),
        apply("subtract", 1, apply("multiply", -1, apply("log", Y))),
        apply("where", apply("greater", X, 0), apply("add", apply("log", Y), 1), 0),
    ],
)
def test_other_forms_of_an_exposure(engine, offset):
    model = model_of(X, family="poisson", offset=offset, n_draws=4)
    rows = grid(x=[-1, 1, np.nan], y=[2, 0, -1, np.nan, np.inf, -np.inf])
    # MySQL cannot store an infinity.
    check(engine, model, rows[rows["y"] != -np.inf] if engine.dialect == "mysql" else rows)


def test_a_column_that_is_the_log_of_no_exposure():
    assert model_of(X, family="poisson", offset=Y).predict({"x": 1, "y": -np.inf}) == 0


def test_an_offset_of_minus_infinity_beside_design_columns(engine, rng):
    rows = grid(x=[1.0, 2], offset=[0.5, -np.inf, np.inf, np.nan])
    fit = pmd.median(rng.normal(size=(40, 1)), rows[["x"]], family="poisson", offset=np.arange(8))
    rows = rows[rows["offset"] != -np.inf] if engine.dialect == "mysql" else rows
    assert check(engine, fit, rows)["expected"].count() == len(rows) - 4


def test_a_training_row_s_own_effect_gives_way_to_the_average(engine):
    own = Factor("row", Constant(-1.0), tuple(range(30)), True)
    model, rows = model_of(X, (ONE, own), family="poisson", n_draws=6), grid(x=[0, 1, np.nan])
    with pytest.raises(ValueError, match='new_groups="population"'):
        engine.score(model, rows)
    found = check(engine, model, rows, new_groups="population")["linear_predictor"]
    assert found[0] == pytest.approx(model.vector[1:].mean())
    assert str(model.vector[1]) not in model.to_sql("t", new_groups="population")


def test_a_comparison_with_a_level_accepts_any_other(engine):
    is_a = Lookup(Factor("g", "g", ("a",)), np.array([1.0]), otherwise=0.0)
    for value in (is_a, apply("where", is_a, 2.0, 3.0)):
        result = check(engine, model_of(value, n_draws=3), grid(g=["a", "z", None]))
        assert result["prediction"].notna().tolist() == [True, True, False]


@pytest.mark.parametrize("new_groups", ["error", "population"])
@pytest.mark.parametrize("n_groups", [3, 150])
def test_several_factors_in_a_term(engine, new_groups, n_groups):
    kind = Factor("kind", "kind", ("a", "A", "nan"))
    labels = tuple(f"g{at}" for at in range(n_groups))
    group = Factor("g", "g", tuple(range(n_groups)), True, labels)
    year = Factor("year", apply("floor", X), (0, 1), True)
    by_kind, by_group = Lookup(kind, np.array([1.0, 2, 4])), Lookup(group, np.arange(n_groups) / 9)
    terms = ONE, (X, kind), (by_kind, group), (X, kind, group, year)
    kinds, xs = ["a", "A", "nan", "b", None], [0.5, 1.5, 2.5, np.nan]
    for more, groups in (([], ["g2", "g0", "new", None]), ([by_group], [2, 0, 999])):
        model, rows = model_of(*terms, *more, n_draws=3), grid(kind=kinds, g=groups, x=xs)
        assert 0 < check(engine, model, rows, new_groups=new_groups)["expected"].count() < len(rows)


@pytest.fixture(scope="module")
def customers():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"age": rng.integers(20, 70, 60), "income": rng.lognormal(size=60)})
    rows = rows.assign(shop=np.arange(60) % 3, plan=list("ab") * 30, y=rng.integers(2, size=60))
    formula = "y ~ bs(age, df=4) + scale(income) * plan + (np.log(income) | shop)"
    return formula_fit(formula, rows, "bernoulli"), rows


@pytest.mark.slow
def test_a_formula_and_its_saved_copy(engine, customers):
    fit, rows = customers
    for model in (fit, reloaded(fit)):
        assert check(engine, model, rows, costs=COSTS)["probability"].notna().all()


BINARY = {"family": "bernoulli", "classes": [0, 1]}


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({}, {"outputs": ["mean"]}, "outputs must list some of"),
        ({}, {"outputs": []}, "outputs must list some of"),
        ({"n_draws": 3}, {"outputs": ["probability"]}, "has no classes"),
        ({"n_draws": 3}, {"costs": COSTS}, "has no classes"),
        ({}, {"outputs": ["expected"]}, "needs draws"),
        ({}, {"outputs": ["unfamiliar"]}, "needs draws"),
        (BINARY, {"costs": COSTS}, "needs draws"),
        (BINARY, {"outputs": ["expected"]}, 'Ask for "probability"'),
        (BINARY | {"n_draws": 3}, {"outputs": ["decision"]}, "go together"),
        (BINARY | {"n_draws": 3}, {"outputs": ["prediction"], "costs": COSTS}, "go together"),
        ({"family": "lognormal", "n_draws": 3}, {"outputs": ["expected"]}, "is not known"),
        ({}, {"new_groups": "zero"}, "new_groups must be"),
    ],
)
def test_refusals(tmp_path, fields, options, message):
    model = model_of(X, **fields)
    with pytest.raises(ValueError, match=message):
        model.to_sql("t", **options)
    with pytest.raises(ValueError, match=message):
        model.to_onnx(tmp_path / "fit.onnx", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("fields", [{}, {"family": "lognormal", "n_draws": 3}])
def test_an_expected_response_that_is_not_known_is_left_out(fields):
    assert list(OnnxRuntime().score(model_of(X, **fields), grid(x=[1.0]))) == OF_THE_MEDIAN


@pytest.mark.parametrize(("response", "family"), [("count", "poisson"), ("kind", "categorical")])
def test_reasons_are_those_of_explain(database, response, family):
    formula = f"{response} ~ bs(z, df=4) + c + (x|g)"
    fit = models.fitted(
        formula + " + offset(np.log(hours))" * (family == "poisson"), family=family
    )[2]
    rows = models.rows(40, 3)[["x", "z", "c", "g", "hours"]].reset_index(drop=True)
    rows.loc[0, "g"], rows.loc[1, "x"], rows.loc[2, "hours"] = "new", np.nan, 0
    found = database.score(fit, rows, new_groups="population", reasons=3)
    expected = fit.explain(rows, 3, new_groups="population", errors="coerce")
    for at in "123":
        assert found[f"reason_{at}"].fillna("").tolist() == list(
            expected[f"reason_{at}"].fillna("")
        )
        parts = (x[f"part_{at}"].to_numpy(float).clip(-1e308) for x in (found, expected))
        np.testing.assert_allclose(*parts, rtol=1e-9)
    assert expected["reason_1"].nunique() > 2 and pd.isna(expected.loc[1, "reason_1"])
