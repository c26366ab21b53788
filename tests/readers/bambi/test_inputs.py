"""What a Bambi user passes: labels, raw rows, and models that must be refused."""

import tracemalloc

import bambi as bmb
import formulae
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import pmdepth as pmd
from pmdepth.model.rows import RowOptions
from pmdepth.readers.read import InputOptions, read
from tests.readers.bambi.models import NEW, TRAIN, fitted, their_mean, trace_of
from tests.readers.pymc.models import our_predictor

# The draws are made up, so the MAP may lie outside them.
pytestmark = pytest.mark.filterwarnings("ignore:The intercept is omitted")


@pytest.fixture(scope="module")
def fit():
    return fitted("answer[yes] ~ np.log(hours) + x + c + (1|g)", family="bernoulli")[2]


@pytest.mark.parametrize(
    ("response", "column", "classes"),
    [
        ("answer", "answer", ["yes", "no"]),
        ("answer[yes]", "answer", ["no", "yes"]),
        ("flag", "flag", [False, True]),
        ("coded", "coded", [1, 0]),
        ("kind[bee]", "kind", ["not bee", "bee"]),
    ],
)
def test_binary_labels(response, column, classes):
    train, new = (each.assign(coded=pd.Categorical(each.flag * 1)) for each in (TRAIN, NEW))
    model, _, fit = fitted(f"{response} ~ x + z", train, family="bernoulli")
    assert fit.classes.tolist() == classes
    (success,) = their_mean(model, fit.to_posterior(), new)
    assert fit.predict(new).tolist() == [classes[int(p > 0.5)] for p in success]
    record = fit._problem.data
    np.testing.assert_array_equal(record.labelled.outcomes[:, 1], train[column] == classes[1])
    error = pmd.compare(fit, new, new[column]).loc["predicate_median", "error"]
    assert error == np.mean((success > 0.5) != (new[column] == classes[1]))


@pytest.mark.parametrize(
    ("family", "column", "classes"),
    [
        ("categorical", "kind", ["ant", "bee", "cat"]),
        ("categorical", "site", [4, 30, 100]),
        ("cumulative", "grade", ["low", "fair", "good", "top"]),
    ],
)
def test_class_labels(family, column, classes):
    _, _, fit = fitted(f"{column} ~ x", family=family, categorical="site")
    assert fit.classes.tolist() == classes
    seen = fit._problem.data.labelled.outcomes.argmax(axis=1)
    assert fit.classes[seen].tolist() == TRAIN[column].tolist()


@pytest.mark.parametrize(
    ("trials", "expected"), [("n", NEW.n), ("9", 9), ("count + n", NEW["count"] + NEW.n)]
)
def test_binomial_trials_come_with_the_rows(trials, expected):
    model, trace, _ = fitted(f"p(count, {trials}) ~ x", family="binomial")
    outcomes = pmd.median(trace, NEW, model=model, y=NEW["count"])._problem.data.labelled.outcomes
    np.testing.assert_array_equal(outcomes.T, [expected - NEW["count"], NEW["count"]])


def test_successes_without_trials_are_not_taken_for_labels():
    model, trace, _ = fitted("p(count, n) ~ x", family="binomial")
    with pytest.raises(ValueError, match="do not give the trials 'n'"):
        pmd.median(trace, NEW[["x"]], model=model, y=NEW.flag * 1)


def test_forms_of_new_rows(fit):
    expected = fit.linear_predictor(NEW)
    columns = {name: NEW[name].tolist() for name in ("g", "c", "x", "hours")}
    polars = pl.DataFrame(columns).with_columns(pl.col("g").cast(pl.Categorical))
    reordered = NEW.assign(c=pd.Categorical(NEW.c, list("zcba")))
    for table in (polars, columns, NEW.convert_dtypes(), reordered):
        np.testing.assert_array_equal(fit.linear_predictor(table), expected)
    assert fit.linear_predictor(NEW.iloc[3]) == expected[3]
    assert fit.design(NEW).index.equals(NEW.index)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (NEW.drop(columns="hours"), "no column 'hours'"),
        (NEW.assign(x=NEW.x.mask(NEW.index == "row 2")), "NaN at row 'row 2', column 'x'"),
        (NEW.assign(g=NEW.g.mask(NEW.index == "row 5")), "NaN at row 'row 5', column 'g'"),
        (NEW.assign(hours=0.0), r"'np.log\(hours\)' holds infinity at row 'row 0'"),
        (NEW.assign(c="d"), "'c' is 'd' at row 'row 0', an unseen level; the model knows 'a'"),
        (NEW.assign(g=1), "'g' is 1 at row 'row 0', an unseen group; the model knows 'p'"),
        (NEW.assign(x="one"), "'x' of X holds text"),
        (pd.concat([NEW, NEW.x], axis=1), "more than one column named 'x'"),
        (NEW.iloc[:0], "no rows"),
        (np.ones((3, 8)), "Rows are a data frame"),
    ],
    ids=range(10),
)
def test_bad_rows(fit, table, message, monkeypatch):
    monkeypatch.setattr(formulae.config, "EVAL_UNSEEN_CATEGORIES", "silent")
    with pytest.raises((ValueError, TypeError), match=message):
        fit.predict(table)


def test_a_raw_column_called_offset_is_not_taken_for_the_offset():
    train, new = (each.rename(columns={"hours": "offset"}) for each in (TRAIN, NEW))
    model, trace, fit = fitted("count ~ x + offset(np.log(offset))", train, family="poisson")
    np.testing.assert_allclose(np.exp(our_predictor(fit, new)), their_mean(model, trace, new))
    np.testing.assert_array_equal(fit.on_design().predict(fit.design(new)), fit.predict(new))


def test_one_row_is_enough_for_calls_that_want_every_level():
    formula = "y ~ binary(c) + C(site, levels=order) + C(size)"
    model, trace, fit = fitted(formula, extra_namespace={"order": [100, 30, 4]})
    alone = np.hstack([our_predictor(fit, NEW.iloc[[at]]) for at in range(len(NEW))])
    np.testing.assert_allclose(alone, their_mean(model, trace, NEW))


def test_a_term_that_depends_on_its_batch_is_refused_on_new_rows():
    model, trace, fit = fitted("y ~ np.cumsum(x)")
    np.testing.assert_allclose(our_predictor(fit, None), their_mean(model, trace, None))
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit.predict(NEW)


def test_dropped_rows_leave_the_index_of_the_others():
    data = TRAIN.assign(x=TRAIN.x.mask(TRAIN.z > 0.5), unused=np.nan)
    model, trace, fit = fitted("y ~ x + (1|g)", data, dropna=True)
    assert fit.design().index.equals(TRAIN.index[TRAIN.z <= 0.5])
    np.testing.assert_allclose(our_predictor(fit, None), their_mean(model, trace, None))


def test_later_changes_leave_a_fit_alone():
    data, new = TRAIN[["y", "x", "z"]].copy(), NEW[["x", "z"]].copy()
    model, trace, fit = fitted("y ~ scale(x) + offset(z)", data)
    untouched, on_new = fitted("y ~ scale(x) + offset(z)")[2], pmd.median(trace, new, model=model)
    before = on_new.predict()
    data.loc[:, :], new.loc[:, :], model.data.loc[:, :] = 0.0, 0.0, 0.0
    trace["posterior"]["sigma"].values[:] = np.nan
    model.set_priors({"scale(x)": bmb.Prior("Normal", mu=9, sigma=0.01)})
    model.build()
    np.testing.assert_array_equal(on_new.predict(), before)
    np.testing.assert_array_equal(fit.predict(NEW), untouched.predict(NEW))
    pd.testing.assert_frame_equal(pmd.compare(fit), pmd.compare(untouched))


def test_a_model_made_again_reads_a_saved_trace_and_stays_unbuilt(tmp_path):
    _, trace, fit = fitted("y ~ c + (x|g)")
    shuffled = trace["posterior"].isel(g__factor_dim=[2, 0, 3, 1])
    xr.DataTree.from_dict({"posterior": shuffled}).to_netcdf(
        tmp_path / "trace.nc", engine="h5netcdf"
    )
    model = bmb.Model("y ~ c + (x|g)", TRAIN)
    xr.testing.assert_equal(pmd.median(tmp_path / "trace.nc", model=model).coef, fit.coef)
    assert not model.built


def test_a_trace_of_the_coefficients_alone_has_a_median_and_no_map():
    model, trace, fit = fitted("y ~ x + (1|g)")
    partial = pmd.median(
        xr.Dataset({name: trace["posterior"][name] for name in fit.coef}), model=model
    )
    np.testing.assert_array_equal(partial.vector, fit.vector)
    assert "no draws of 'sigma'" in partial._problem.data.model.find_map().note
    with pytest.raises(ValueError, match="no variable 'sigma'"):
        partial.to_posterior()


def test_the_trace_of_another_model_is_refused():
    model, trace, _ = fitted("y ~ x + (1|g)")
    with pytest.raises(ValueError, match="no variable 'z'"):
        pmd.median(trace, model=bmb.Model("y ~ x + z", TRAIN))
    with pytest.raises(ValueError, match="'g__factor_dim' holds 'p', 'q', 'r', 's' in the trace"):
        pmd.median(trace, model=bmb.Model("y ~ x + (1|g)", TRAIN.assign(g=TRAIN.g.str.upper())))
    observed = xr.Dataset({"y": ("__obs__", TRAIN.y.values + 1)})
    with pytest.raises(ValueError, match="not fitted to this model's 'y'"):
        pmd.median({"posterior": trace["posterior"], "observed_data": observed}, model=model)
    with pytest.raises(ValueError, match="only response is 'y'"):
        pmd.median(trace, model=model, observed="x")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("kind ~ x + offset(z)", {"family": "categorical"}, "belongs to no class"),
    ],
)
def test_unsupported_models(formula, options, message):
    with pytest.raises(ValueError, match=message):
        pmd.median({"x": np.ones((1, 5))}, model=bmb.Model(formula, TRAIN, **options))


def test_a_model_whose_graph_differs_from_its_formula_is_refused():
    """With as many columns as free classes, Bambi's graph pairs the one with the other."""
    model = bmb.Model("kind ~ (c|g)", TRAIN, family="categorical")
    with pytest.raises(ValueError, match="does not follow from the terms"):
        pmd.median(trace_of(model), model=model)


@pytest.mark.parametrize("response", ["weighted(y, hours)", "censored(y, status)", "np.log(y)"])
def test_a_response_that_is_a_call_gets_a_note(response):
    data = TRAIN.assign(status=np.where(TRAIN.flag, "right", "none"))
    model, trace, fit = fitted(f"{response} ~ x", data)
    np.testing.assert_allclose(our_predictor(fit, NEW), their_mean(model, trace, NEW))
    assert response in fit.notes[0]


def test_group_effects_are_never_made_dense(rng):
    data = pd.DataFrame({"y": rng.normal(size=10_000), "g": np.arange(10_000) % 400})
    model = bmb.Model("y ~ (1|g)", data)
    trace = trace_of(model)
    tracemalloc.start()
    try:
        record = read(trace, data, InputOptions(model=model))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert record.design.matrix.shape == (10_000, 401)
    assert peak < 10_000 * 400 * 8 / 4


@pytest.mark.parametrize("form", [pl.DataFrame, dict])
def test_pooled_levels_are_paired_by_position_with_rows_that_have_no_labels(form):
    fit = fitted("kind[bee] ~ x + z", family="bernoulli")[2]
    shuffled = NEW.reset_index(drop=True).sample(frac=1, random_state=0)
    X, data = form({name: shuffled[name].to_numpy() for name in "xz"}), fit._problem.data
    labelled = data.label(data.design_of(X, RowOptions()), shuffled["kind"], X)
    np.testing.assert_array_equal(labelled.outcomes[:, 1], shuffled["kind"] == "bee")
