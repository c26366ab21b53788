"""What is particular to the query: its types, its names, its length and its plan."""

import datetime as dt
import re
import sqlite3
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import sqlglot

import pmdepth as pmd
from pmdepth.model.expressions import Factor, Input, Polynomial, apply
from tests.export.builders import OF_THE_MEDIAN, ONE, X, Y, grid, model_of
from tests.export.engines import Database, check

AWKWARD = ["it's", 'a "b"', "x'); DROP TABLE t; --", "back\\", "\\'", "50%s", "*/ `?` {x}", "é\n:a"]


def test_integers_booleans_and_decimals(database):
    parts = apply("divide", X, Y), apply("multiply", X, X, 1e-30), Input("flag"), Input("price")
    rows = grid(x=[7, -3, 2**62], y=[2, 0], flag=[True, False], price=[0.25])
    model = model_of(*parts, (ONE, Factor("f", "flag", (False, True))))
    result = check(database, model, rows, types={"y": "SMALLINT", "price": "DECIMAL(6, 2)"})
    assert result["prediction"].count() == 6
    check(database, model, rows.astype({"flag": int}), types={"price": "REAL"})


def test_text_among_numbers_is_null(database):
    rows = grid(x=["1.5", " 2 ", "-1E2", "", "n/a", "3 kg", "1e999", "NaN", None])
    result = check(database, model_of(X), rows)
    assert result["prediction"].notna().tolist() == [True] * 3 + [False] * 6
    # In its strict mode, MySQL turns a warning into an error where the result is stored.
    query = model_of(X, (ONE, Factor("x", "x", (1.5, 2)))).to_sql("t", database.dialect)
    database.cursor.execute(f"CREATE TEMPORARY TABLE scores AS {query}")
    database.cursor.execute("DROP TABLE scores")
    dates = database.score(model_of(X), grid(x=["2024-01-01"]), types={"x": "DATE"})
    assert dates["prediction"].isna().all()


def test_an_absent_column_is_an_error_in_sqlite():
    database = Database("sqlite", connection := sqlite3.connect(":memory:"))
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        database.score(model_of(Y), grid(x=[1.0]))
    connection.close()


def test_a_model_without_inputs(database):
    model = model_of(ONE, n_draws=3)
    found = database.score(model, grid(x=[1, 1]))
    assert found["prediction"].tolist() == [model.vector[0]] * 2
    assert found["expected"].tolist() == pytest.approx([model.vector[0]] * 2, abs=0.5)


def test_names_and_levels_stay_text(database, rng):
    names = [x for x in AWKWARD if "%" not in x or database.dialect != "mysql"]
    factor = Factor("g", "pmd_0", (*AWKWARD, ""), True)
    fields = {"family": "categorical", "classes": AWKWARD[1:4], "outputs": 3, "n_draws": 3}
    model = model_of(*map(Input, names), (ONE, factor), **fields)
    rows = pd.DataFrame(rng.normal(size=(9, len(names))), columns=names)
    rows["pmd_0"], rows["pmd_1"] = [*AWKWARD, ""], 1
    for table in ('t"; DROP TABLE t; --', "pmd_xstep1"):
        result = check(database, model, rows, table=table, new_groups="population")
        assert result["prediction"].notna().all()


def test_a_table_in_a_schema(database):
    schema = {"postgres": "pg_temp", "mysql": None}.get(database.dialect, "temp")
    schema = schema or database.fetch("SELECT DATABASE()").iloc[0, 0]
    for table, name in ((f"{schema}.t", "t"), ((schema, "a.b"), "a.b")):
        database.create(grid(x=[0.0]), name)
        found = database.fetch(model_of(X).to_sql(table, database.dialect))
        assert found["prediction"].tolist() == [0]


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ([False, True], [False, True]),
        ([-1, 2**60 + 1], [-1, 2**60 + 1]),
        ([-0.1, 2.0], [-0.1, 2.0]),
        ([dt.date(2020, 1, 1), dt.date(2021, 1, 1)], ["2020-01-01", "2021-01-01"]),
        (np.array([1, "many"], dtype=object), ["1", "many"]),
    ],
)
def test_classes_keep_their_type_or_become_text(database, classes, expected):
    rows = grid(x=[-9.0, 9])
    fit = pmd.median([[1.0], [2], [3]], rows, family="bernoulli", classes=classes)
    found = database.score(fit, rows, outputs=["prediction"])["prediction"].tolist()
    assert found == expected and not isinstance(found[0], Decimal)


@pytest.mark.parametrize(
    ("terms", "arguments", "message"),
    [
        ([X, Input("X")], {}, "cannot tell 'x', 'X' apart"),
        ([Input("Prediction")], {}, "cannot tell 'Prediction', 'prediction' apart"),
        ([Input("a\0")], {}, "cannot be quoted"),
        ([X], {"table": "a..b"}, "table must be"),
        ([X], {"dialect": "spark"}, "Choose from duckdb, sqlite, postgres, mysql"),
        ([Input(f"x{at}") for at in range(1001)], {"dialect": "sqlite"}, "sqlite allows 2,000"),
    ],
)
def test_refusals(terms, arguments, message):
    with pytest.raises(ValueError, match=message):
        model_of(*terms).to_sql(**{"table": "t"} | arguments)


@pytest.mark.parametrize("dialect", ["duckdb", "sqlite", "postgres", "mysql"])
def test_a_small_model_fits_on_a_screen_and_the_draws_come_last(dialect):
    region = Factor("region", "region", ("east", "north", "south", "west"))
    fields = {"family": "bernoulli", "classes": ["no", "yes"], "n_draws": 50}
    model = model_of(ONE, *map(Input, "abcde"), (ONE, region), **fields)
    query = model.to_sql("t", dialect, outputs=["prediction"])
    assert len(query.splitlines()) < 40
    for name, slope in zip("abcde", model.vector[1:], strict=False):
        assert re.search(rf"{abs(slope)}(e0)? \* pmd_{name}\n", query)
    for level, effect in zip(region.levels, model.vector[6:], strict=True):
        assert re.search(rf"{effect}(e0)? /\* {level} \*/", query)
    assert str(model.vector[-1]) in "".join(model.to_sql("t", dialect).splitlines()[:40])


@pytest.mark.parametrize("dialect", ["duckdb", "postgres"])
def test_the_length_is_linear_in_levels_and_in_knots(dialect):
    def grouped(n):
        return [(X, Factor("g", "g", tuple(f"{at:04}x" for at in range(n)), True))]

    def spline(n):
        bands = [np.eye(n)[:, at : at + 4].sum(axis=1, keepdims=True) for at in range(n)]
        return [Polynomial(X, np.arange(n) + 1e3, band * [1.0, 2, 3, 4]) for band in bands]

    for terms, n in ((grouped, 200), (spline, 20)):
        models = model_of(*terms(n), n_draws=3), model_of(*terms(4 * n), n_draws=3)
        short, long = (len(x.to_sql("t", dialect, new_groups="population")) for x in models)
        assert long < 4.4 * short


def test_deep_nesting_gives_a_query_of_proportionate_size(database):
    value = X
    for _ in range(12):
        value = apply("log1p", apply("sqrt", value))
    assert len(model_of(value).to_sql("t", database.dialect)) < 20_000
    check(database, model_of(value), grid(x=[-1, 0, 2.0]))


def test_a_view_keeps_the_table_s_index(database):
    execute, dialect = database.cursor.execute, database.dialect
    group = Factor("g", "g", tuple(range(200)), True)
    model = model_of(X, (ONE, group), family="poisson", n_draws=4)
    database.create(grid(x=np.linspace(0, 1, 20), g=range(200)))
    # MySQL has no view of a temporary table.
    temporary = "TEMPORARY" * (dialect != "mysql")
    execute(f"CREATE {temporary} TABLE big (id INTEGER PRIMARY KEY, x DOUBLE PRECISION, g INTEGER)")
    execute("INSERT INTO big SELECT * FROM t")
    execute(f"CREATE {temporary} VIEW scored AS {model.to_sql('big', dialect)}")
    one_row = "SELECT * FROM scored WHERE id = 7"
    found = database.fetch(one_row)["expected"].tolist()
    explain = {"sqlite": "EXPLAIN QUERY PLAN", "mysql": "EXPLAIN FORMAT=TRADITIONAL"}
    plan = str(database.fetch(f"{explain.get(dialect, 'EXPLAIN')} {one_row}").to_numpy().tolist())
    execute("DROP VIEW scored")
    execute("DROP TABLE big")
    assert found == pytest.approx(model.predictive({"x": [0.0], "g": [7]})["mean"].tolist())
    by_key = {
        "duckdb": "Filters:",
        "sqlite": "SEARCH t USING INTEGER PRIMARY KEY",
        "postgres": "Index Scan using big_pkey",
        "mysql": "'const', 'PRIMARY'",
    }
    assert by_key[dialect] in plan


def test_the_manual_s_recipe_for_other_databases(database):
    model = model_of(apply("log", X), (ONE, Factor("g", "g", ("a", "b"))))
    rows = grid(x=[0.5, 0, -1, None], g=["a", "b", "new"])
    text = model.to_sql("t", dialect="duckdb", outputs=["prediction"])
    text = text.replace(' COLLATE "C"', "").replace("CAST('inf' AS DOUBLE)", "1e308")
    query = sqlglot.parse_one(text, read="duckdb")
    database.create(rows)
    transpiled = query.select("id", *query.selects[1:], append=False).sql(database.dialect)
    found = database.fetch(transpiled)["prediction"].to_numpy(float)
    np.testing.assert_allclose(found, model.predict(rows, errors="coerce"))


@pytest.mark.slow
def test_thousands_of_groups(database, rng):
    group = Factor("g", "g", tuple(f"g{at}" for at in range(3000)), True)
    rows = pd.DataFrame({"x": rng.normal(size=3000)})
    rows["g"] = [f"g{at}" for at in rng.integers(3300, size=len(rows))]
    check(database, model_of((X, group), n_draws=2), rows, new_groups="population")


@pytest.mark.slow
def test_hundreds_of_terms(database, rng):
    rows = pd.DataFrame(rng.normal(size=(3, 600))).add_prefix("x")
    inputs = [Input(name) for name in rows]
    check(
        database, model_of(*inputs, *(apply("negative", x) for x in inputs[:99]), n_draws=2), rows
    )


@pytest.mark.slow
def test_costs_between_fifty_classes(database):
    model = model_of(X, ONE, family="categorical", classes=list(range(50)), outputs=50, n_draws=2)
    check(database, model, grid(x=np.linspace(-3, 3, 8)), costs=1 - np.eye(50))


def test_past_the_limit_of_size_the_suggested_outputs_fit(monkeypatch):
    monkeypatch.setattr("pmdepth.export.sql_query.MOST_SQL_NUMBERS", 100)
    model = model_of(X, Y, n_draws=40)
    with pytest.raises(ValueError, match=r'100 numbers.*outputs=\["linear_predictor", "predic'):
        model.to_sql("t")
    assert "expected" not in model.to_sql("t", outputs=OF_THE_MEDIAN)
