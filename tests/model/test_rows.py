"""A loaded fit scores raw rows in every form, and deals with bad rows as it is told to."""

import json
import pickle
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import pmdepth as pmd
from pmdepth.model import saved
from pmdepth.model.expressions import MAX_NESTING
from tests.model.term_models import design_of, fitted, raw_rows, reloaded

FORMS = {
    "frame": lambda rows: rows.iloc[:, ::-1].assign(note="spare"),
    "categorical and nullable": lambda rows: rows.convert_dtypes().astype({"site": "category"}),
    "levels as text": lambda rows: rows.astype({"arm": str}),
    "polars": lambda rows: pl.from_pandas(rows),
    "lazy polars": lambda rows: pl.from_pandas(rows).lazy(),
    "pyarrow": lambda rows: pa.Table.from_pandas(rows, preserve_index=False),
    "lists": lambda rows: rows.to_dict("list"),
    "series in other orders": lambda rows: {**dict(rows.iloc[::-1]), "dose": rows["dose"]},
    "records": lambda rows: rows.to_dict("records"),
    "dask": lambda rows: dd.from_pandas(rows, npartitions=3, sort=False),
}


@pytest.fixture
def rows(rng):
    return raw_rows(rng)


@pytest.fixture
def loaded(rng, rows, tmp_path):
    return reloaded(fitted(rng, rows, classes=["no", "yes"])[0], tmp_path)


def predictor(fit, rows):
    X, offset = design_of(rows)
    return X @ fit.vector + offset


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_rows_gives_the_same_numbers(loaded, rows, form, monkeypatch):
    monkeypatch.setattr("pmdepth.model.designs.TERM_CELLS", 100)
    found = loaded.linear_predictor(FORMS[form](rows))
    assert hasattr(found, "compute") == (form == "dask")
    np.testing.assert_allclose(np.asarray(found), predictor(loaded, rows), atol=1e-13)


@pytest.mark.parametrize("form", FORMS)
def test_tables_and_plots_take_every_form_and_option(rng, rows, form):
    fit, y = fitted(rng, rows, n_draws=60)[0], np.arange(len(rows)) % 2
    new, options = spoilt(rows), {"new_groups": "population", "errors": "coerce"}
    kept = ~np.isnan(fit.predict(new, **options))
    given, clean = FORMS[form](new), new[kept].reset_index(drop=True)
    assert np.flatnonzero(~kept).tolist() == [1, 3, 4, 5, 6]
    for table in (pmd.compare, pmd.risk):
        expected = table(fit, clean, y[kept], new_groups="population")
        pd.testing.assert_frame_equal(table(fit, given, y, **options), expected)
    votes = pmd.contested(fit, given, **options)
    assert len(votes) == len(pmd.contested(fit, clean, new_groups="population"))
    assert pmd.monitor(fit, given, **options).loc["blank", "new"] == pytest.approx(5 / 60)
    assert len(fit.predictive(given, **options)) == len(new)


def test_one_record_and_design_columns_give_the_same_bits(loaded, rows):
    whole = loaded.linear_predictor(rows)
    assert loaded.linear_predictor(rows.iloc[3].to_dict()).tolist() == [whole[3]]
    assert loaded.linear_predictor(rows.iloc[3]).tolist() == [whole[3]]
    design = loaded.design(rows)
    np.testing.assert_allclose(design.iloc[:, :10], design_of(rows)[0])
    assert design.index.equals(rows.index)


def test_an_unseen_group_gets_the_average_of_the_groups(loaded, rows):
    each = [predictor(loaded, rows.assign(site=site)) for site in rows["site"].unique()]
    mixed = rows.assign(site=np.where(rows["arm"] == 1, "new", rows["site"]))
    expected = np.where(rows["arm"] == 1, np.mean(each, axis=0), predictor(loaded, rows))
    assert loaded.linear_predictor(mixed, new_groups="population") == pytest.approx(expected)
    design = loaded.design(mixed, new_groups="population").to_numpy()
    assert design[:, :10] @ loaded.vector == pytest.approx(expected - design_of(rows)[1])


def spoilt(rows):
    rows = rows.reset_index(drop=True).astype({"weeks": float})
    rows.loc[1, "dose"], rows.loc[2, "site"], rows.loc[3, "arm"] = np.nan, "new", 7
    rows.loc[4, "weeks"], rows.loc[5, "site"], rows.loc[6, "dose"] = 0, None, -1
    return rows


def test_bad_rows_are_listed_with_the_ways_to_keep_them(loaded, rows):
    with pytest.raises(ValueError) as caught:
        loaded.predict(spoilt(rows))
    for part in ("NaN at row 1, column 'dose'", "'new' at row 2, an unseen group", "7 at row 3"):
        assert part in str(caught.value)
    for part in ("3 more rows", 'errors="coerce"', 'new_groups="population"'):
        assert part in str(caught.value)
    with pytest.raises(
        ValueError, match=r"The offset holds infinity at row 4.*'log\(dose\)' holds NaN"
    ):
        loaded.predict(spoilt(rows).iloc[4:])


@pytest.mark.parametrize("form", ["frame", "records", "dask"])
def test_bad_rows_are_left_blank_and_the_rest_scored(loaded, rows, form):
    X = FORMS[form](spoilt(rows))
    labels = np.asarray(loaded.predict(X, errors="coerce"))
    assert labels[1:7].tolist() == [None] * 6
    assert (labels[7:] == loaded.predict(rows)[7:]).all()
    proba = np.asarray(loaded.predict_proba(X, errors="coerce", new_groups="population"))
    assert np.flatnonzero(np.isnan(proba).all(axis=1)).tolist() == [1, 3, 4, 5, 6]


def test_text_among_numbers_is_refused_or_left_blank(loaded, rows):
    rows = rows.astype({"dose": object})
    rows.iloc[2, 0] = "n/a"
    with pytest.raises(TypeError, match="'dose' of X holds text"):
        loaded.predict(rows)
    assert np.flatnonzero(pd.isna(loaded.predict(rows, errors="coerce"))).tolist() == [2]


@pytest.mark.parametrize("form", [np.array, pd.DataFrame, sparse.csr_array])
def test_design_columns_may_be_left_blank_too(rng, form):
    X = rng.normal(size=(6, 2))
    fit = pmd.median(rng.normal(size=(50, 2)) + 2, X, family="bernoulli", offset=np.ones(6))
    expected, offset = fit.predict().astype(float), np.ones(6)
    X[1, 0], X[2, 1], offset[4], expected[[1, 2, 4]] = np.nan, np.inf, np.nan, np.nan
    np.testing.assert_array_equal(fit.predict(form(X), offset=offset, errors="coerce"), expected)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows.drop(columns="arm"), {}, "no column 'arm'"),
        (lambda rows: rows[:0], {}, "no rows"),
        (lambda rows: pd.concat([rows, rows["dose"]], axis=1), {}, "more than one column"),
        (lambda rows: rows.to_dict("list") | {"dose": [1, 2]}, {}, "same rows"),
        (lambda rows: rows, {"offset": 1.0}, "Leave offset= out"),
        (lambda rows: rows, {"errors": "ignore"}, "'raise' or 'coerce'"),
        (lambda rows: rows, {"new_groups": "zero"}, "'error' or 'population'"),
    ],
)
def test_malformed_input_is_refused(loaded, rows, change, options, message):
    with pytest.raises(ValueError, match=message):
        loaded.predict(change(rows), **options)


def nested(depth):
    return {"abs": [nested(depth - 1)]} if depth else {"input": "dose"}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (nested(MAX_NESTING), "nested more than"),
        ({"eval": [1.0]}, "no function 'eval'"),
        ("dose + 1", "neither a number nor"),
        ({"log": [1.0, 2.0]}, "cannot take 2"),
    ],
)
def test_a_file_can_hold_only_known_expressions(loaded, tmp_path, value, message):
    content = json.loads((tmp_path / "fit.json").read_text(encoding="utf-8"))
    del content["sha256"]
    content["terms"][1]["value"] = value
    (tmp_path / "fit.json").write_text(json.dumps(content | {"sha256": saved._digest(content)}))
    with pytest.raises(ValueError, match=message):
        pmd.load(tmp_path / "fit.json")


@pytest.mark.parametrize(
    ("family", "options"),
    [("bernoulli", {"threshold": 0.3}), ("categorical", {"classes": list("zab")}), ("poisson", {})],
)
def test_an_estimator_takes_the_same_rows(rng, rows, family, options):
    fit = fitted(rng, rows, family, **options)[0]
    new = rows.assign(site=np.where(rows["arm"] == 1, "new", rows["site"]))
    pipeline = pickle.loads(pickle.dumps(fit.to_sklearn(new_groups="population")))
    assert set(pipeline.feature_names_in_) == set(rows)
    expected = fit.predict(new, new_groups="population")
    assert pipeline.predict(new).tolist() == pytest.approx(expected.tolist())
    if family == "bernoulli":
        assert fit.to_sklearn().predict_proba(rows) == pytest.approx(fit.predict_proba(rows))
    with pytest.raises(ValueError, match="unseen group"):
        fit.to_sklearn().predict(new)


@pytest.mark.parametrize(
    ("module", "export"),
    [
        ("onnx", lambda fit: fit.to_onnx("never.onnx")),
        ("sqlglot", lambda fit: fit.to_sql("rows")),
        ("sklearn", lambda fit: fit.to_sklearn()),
    ],
)
def test_a_missing_library_says_how_to_install_it(loaded, monkeypatch, module, export):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=r'pip install "\.\[\w+\]"'):
        export(loaded)
