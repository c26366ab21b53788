"""Python, each database and ONNX match a value with the same level, whatever its type."""

import datetime as dt
import os
import re
import unicodedata
import uuid
from decimal import Decimal
from functools import cache
from operator import add

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from pmdepth.model.expressions import Factor, Lookup
from tests.export.builders import ONE, X, formula_fit, grid, model_of, reloaded
from tests.export.engines import OnnxRuntime, check

WORDS = ["north", "South", "south", "Île", "ÉTÉ", "Ярославль", "ΟΔΟΣ", "a b", "it's", "x\\", "日本"]
NUMERALS = ["001", "1", "002", "1.1", "1.10", "10", "-3", "1e3", "n/a", "9" * 22, "0" + "7" * 18]
START = dt.datetime(2024, 2, 27)

#: For each kind of level, how to draw some. The last two stay unseen.
KINDS = {
    "words": lambda rng: rng.permutation(WORDS)[:8].tolist(),
    "numerals": lambda rng: rng.permutation(NUMERALS)[:9].tolist(),
    "integers": lambda rng: [1, *(rng.choice(90, 20, replace=False) * 2 - 30).tolist()],
    "identifiers": lambda rng: (rng.integers(2**24, 2**31 - 9) + rng.permutation(6)).tolist(),
    "long": lambda rng: [
        7,
        -(2**60) - 1,
        *(rng.integers(2**53, 2**62) + rng.permutation(5)).tolist(),
    ],
    "fractions": lambda rng: [0.1, 0.3, 0.1 + 0.2, 2.0, *rng.normal(size=4).round(9).tolist()],
    "booleans": lambda rng: [False, True, 2, 3],
    "days": lambda rng: [START + dt.timedelta(x) for x in rng.permutation(6).tolist()],
    "times": lambda rng: [
        START + dt.timedelta(hours=x, milliseconds=250 * (x % 3))
        for x in rng.permutation(90)[:5].tolist()
    ],
}

#: Each type of column, as DuckDB, SQLite, PostgreSQL and MySQL spell it, where they have it.
TYPES = {
    "text": ["TEXT COLLATE NOCASE", "TEXT COLLATE NOCASE", "TEXT", "VARCHAR(60)"],
    "char": [None, None, "CHAR(60)", "CHAR(60)"],
    "enum": ["ENUM", None, "ENUM", "ENUM"],
    "text domain": [None, None, "DOMAIN TEXT", None],
    "integer": ["INTEGER"] * 4,
    "bigint": ["BIGINT"] * 4,
    "bigint domain": [None, None, "DOMAIN BIGINT", None],
    "decimal": ["DECIMAL(32, 9)", None, "DECIMAL(32, 9)", "DECIMAL(32, 9)"],
    "real": ["REAL", None, "REAL", "FLOAT"],
    "double": ["DOUBLE PRECISION"] * 4,
    "boolean": ["BOOLEAN"] * 4,
    "date": ["DATE", None, "DATE", "DATE"],
    "timestamp": ["TIMESTAMP", None, "TIMESTAMP", "DATETIME(6)"],
    "timestamptz": ["TIMESTAMPTZ", None, "TIMESTAMPTZ", None],
}


def spellings(value):
    """Yield texts that are this value, or that nearly are."""
    text = str(value)
    yield from (text, text.upper(), text.lower(), f" {text}", f"{text} ", f"0{text}", f"{text}.0")
    if isinstance(value, dt.datetime):
        east, west = (dt.timezone(dt.timedelta(hours=x)) for x in (5.5, -8))
        utc = value.replace(tzinfo=dt.UTC)
        yield from (str(value.date()), value.isoformat(timespec="minutes"), f"{value.isoformat()}Z")
        yield from (utc.astimezone(east).isoformat(), str(utc.astimezone(west))[:-3])
        yield from (value.isoformat(timespec="microseconds") + "000", f"{value.date()} 25:00")


def column_of(kind, values):
    """Return the values that a column of this type can hold, as Python would be given them."""
    kind = kind.removesuffix(" domain")
    if kind in ("text", "char", "enum"):
        texts = [x for value in values for x in spellings(value)] + ["", "NaN", "2024-02-30", "new"]
        return [x for x in dict.fromkeys(texts) if kind == "text" or x == x.rstrip(" ")]
    if kind in ("date", "timestamp", "timestamptz"):
        times = [x for x in values if isinstance(x, dt.datetime)]
        zone = dt.UTC if kind == "timestamptz" else None
        return [x.date() if kind == "date" else x.replace(tzinfo=zone) for x in times]
    texts = [str(+x) if isinstance(x, bool) else str(x) for x in values]
    numbers = [Decimal(x) for x in texts if re.fullmatch(r"[-+]?\d+(\.\d+)?(e3|e-0\d)?", x)]
    if kind in ("integer", "bigint"):
        limit = 2 ** (31 if kind == "integer" else 63)
        return [int(x) for x in numbers if x == int(x) and abs(x) < limit]
    if kind == "boolean":
        return [True, False] * bool(numbers)
    convert = {"decimal": lambda x: Decimal(f"{x:.9f}"), "real": np.float32, "double": float}[kind]
    return list(map(convert, numbers))


def declared(database, kind, values):
    """Return the type as the database spells it, after creating it if need be."""
    dialect, name = database.dialect, f"pg_temp.own_{uuid.uuid4().hex}"
    spelt = TYPES[kind][["duckdb", "sqlite", "postgres", "mysql"].index(dialect)]
    if spelt == "ENUM":
        escaped = (x.replace("\\", "\\\\") if dialect == "mysql" else x for x in values)
        spelt = "ENUM (" + ", ".join("'" + x.replace("'", "''") + "'" for x in escaped) + ")"
        spelt += " COLLATE utf8mb4_bin" * (dialect == "mysql")
    if dialect == "postgres" and spelt.startswith(("ENUM", "DOMAIN")):
        what = "TYPE" if spelt.startswith("ENUM") else "DOMAIN"
        database.cursor.execute(f"CREATE {what} {name} AS {spelt.removeprefix('DOMAIN')}")
        return name
    return spelt


@cache
def fitted(kind):
    """Return random values, and a live and a loaded fit whose groups are all but the last two."""
    rng = np.random.default_rng([int(os.environ.get("PMDEPTH_SEED", 0)), len(kind)])
    values = KINDS[kind](rng)
    rows = pd.DataFrame({"g": pd.Series(values[:-2]).repeat(5).to_numpy()})
    fit = formula_fit("y ~ (1 | C(g))", rows.assign(y=rng.normal(size=len(rows))))
    return values, fit, reloaded(fit)


def in_python(kind, column, new_groups):
    _, *fits = fitted(kind)
    rows = pd.DataFrame({"g": pd.Series(column, dtype=object)})
    if isinstance(column[0], np.float32):
        rows = rows.astype(np.float32)
    live, loaded = (x.linear_predictor(rows, new_groups=new_groups, errors="coerce") for x in fits)
    np.testing.assert_array_equal(live, loaded)
    return pd.Series(loaded, map(repr, column))


@pytest.mark.slow
@pytest.mark.parametrize("new_groups", ["error", "population"])
@pytest.mark.parametrize("kind", KINDS)
def test_random_levels_in_every_type_of_column(database, kind, new_groups):
    values, _, fit = fitted(kind)
    query = fit.to_sql("t", database.dialect, new_groups=new_groups, outputs=["linear_predictor"])
    scored = set()
    for name in TYPES:
        column = column_of(name, values)
        if not column or not (spelt := declared(database, name, column)):
            continue
        stored = [float(x) if isinstance(x, np.float32) else x for x in column]
        database.create(pd.DataFrame({"g": [*stored, None]}, dtype=object), types={"g": spelt})
        found = database.fetch(query)["linear_predictor"].to_numpy(float)
        expected = in_python(kind, [*column, None], new_groups)
        wrong = ~np.isclose(found, expected, rtol=1e-9, equal_nan=True)
        assert not wrong.any(), f"{name}\n{expected[wrong]}\n{found[wrong]}"
        scored |= set(expected.dropna())
    assert len(scored) >= len(values) - 2


@pytest.mark.slow
@pytest.mark.parametrize("new_groups", ["error", "population"])
@pytest.mark.parametrize("kind", KINDS)
def test_random_levels_in_onnx(kind, new_groups):
    values, _, fit = fitted(kind)
    session = OnnxRuntime().session(fit, new_groups=new_groups, outputs=["linear_predictor"])
    is_text = isinstance(values[0], str | dt.datetime)
    tensor, names, dtype = "tensor(double)", ["double", "real"], float
    if is_text:
        tensor, names, dtype = "tensor(string)", ["text"], object
    elif kind == "long":
        tensor, names, dtype = "tensor(int64)", ["bigint"], int
    assert session.get_inputs()[0].type == tensor
    for name in names:
        column = column_of(name, values)
        (found,) = session.run(None, {"g": np.array(column, dtype)})
        given = [float(x) for x in column] if name == "real" else column
        expected = in_python(kind, given, new_groups)
        wrong = ~np.isclose(found, expected, rtol=1e-9, equal_nan=True)
        if is_text:
            # ONNX misses a careless case or space, and is blank on a spelling that it cannot read.
            exact = set(map(str, values))
            folded = {x.lower() for x in exact}
            careless = [
                x != x.strip(" ") or (x.lower() in folded and x not in exact) for x in column
            ]
            wrong &= ~np.array(careless)
            unread = [x.endswith(("+05:30", "-08", ".0")) or x[:1] == "0" for x in column]
            wrong &= ~(np.isnan(found) & unread & (kind != "words"))
        assert not wrong.any(), f"{name}\n{expected[wrong]}\n{found[wrong]}"


def test_a_level_in_another_zone_matches_in_utc_and_in_its_own(engine):
    days = pd.date_range("2024-01-01", periods=2, tz="Europe/Paris")
    model = model_of((ONE, Factor("g", "g", tuple(days), True)))
    rows = grid(g=["2024-01-02T00:00:00+01:00", "2023-12-31 23:00", "2024-01-01"])
    assert check(engine, model, rows, new_groups="population")["prediction"].nunique() == 3


def test_a_compared_value_in_another_case_is_blank(database):
    is_yes = Lookup(Factor("g", "g", ("yes",)), np.array([1.0]), otherwise=0.0)
    result = check(database, model_of(is_yes), grid(g=["yes", "no", "Yes", "yes "]))
    assert result["prediction"].notna().tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    ("dialect", "settings"),
    [
        ("postgres", ["SET TimeZone = 'Asia/Kolkata'", "SET DateStyle = 'German'"]),
        ("duckdb", ["SET TimeZone = 'America/St_Johns'"]),
    ],
    ids=["postgres", "duckdb"],
)
def test_a_session_s_settings_do_not_move_an_instant(request, dialect, settings):
    import duckdb

    from tests.export.engines import Database

    connection = duckdb.connect() if dialect == "duckdb" else request.getfixturevalue("postgres")
    database, days = Database(dialect, connection), pd.date_range("2024-01-01", periods=2)
    model = model_of((ONE, Factor("g", "g", tuple(days))))
    database.create(grid(g=days.tz_localize("UTC")), types={"g": "TIMESTAMPTZ"})
    database.cursor.execute("BEGIN")
    try:
        for setting in settings:
            database.cursor.execute(setting)
        found = database.fetch(f"SELECT prediction FROM ({model.to_sql('t', dialect)}) AS scored")
    finally:
        database.cursor.execute("ROLLBACK")
    assert found["prediction"].tolist() == model.vector.tolist()


SMALL = st.integers(-3, 3)
LETTERS = st.text("aAbéÉßσΣςİı \\'\"%_*/.-+eE019\n", max_size=4)
INTEGERS = SMALL | st.builds(add, st.sampled_from([2**24, 2**53, -(2**62)]), SMALL)
FRACTIONS = st.floats(-1e7, 1e7).map(lambda x: round(x, 9)) | st.sampled_from([0.1, 0.5, 1.1])
TIMES = st.builds(lambda x: START + dt.timedelta(hours=12 * x), st.integers(-4, 9))
AS_TEXT = st.builds(str.format, st.sampled_from(["{}", "0{}", "{}0", "+{}"]), SMALL | FRACTIONS)


@pytest.mark.slow
@settings(max_examples=20, suppress_health_check=list(HealthCheck))
@given(data=st.data(), new_groups=st.sampled_from(["error", "population"]))
def test_any_levels_in_any_type_of_column(engine, data, new_groups):
    kinds = [LETTERS, INTEGERS, FRACTIONS, TIMES, AS_TEXT, LETTERS | AS_TEXT | TIMES.map(str)]
    values = data.draw(st.lists(data.draw(st.sampled_from(kinds)), min_size=2, unique=True))
    model = model_of((ONE, Factor("g", "g", tuple(values[::2]), True)))
    options = {"new_groups": new_groups, "outputs": ["linear_predictor"]}
    if engine.dialect == "onnx":
        # ONNX has one type for a column, and may be blank on text that is not exactly a level.
        rows = pd.DataFrame({"g": pd.Series(values, dtype=object)})
        is_text = isinstance(values[0], str)
        refused = np.isnan(model.linear_predictor(rows, new_groups=new_groups, errors="coerce"))
        rows = rows[~(refused & is_text) | (rows.index == 0)]
        check(engine, model, rows, may_be_blank=is_text & (rows.index % 2 == 1), **options)
        return
    name = data.draw(st.sampled_from([x for x in TYPES if x != "enum" and column_of(x, values)]))
    assume(spelt := declared(engine, name, column := column_of(name, values)))
    rows = pd.DataFrame({"g": column}, dtype=np.float32 if name == "real" else object)
    check(engine, model, rows, types={"g": spelt}, **options)


@pytest.mark.parametrize("n_rows", [1, 2])
@pytest.mark.parametrize("dtype", ["float32", "Float32"])
def test_a_float_too_coarse_for_the_levels_is_refused_even_alone(dtype, n_rows):
    fit = model_of(X, (ONE, Factor("g", "g", (2**24, 2**24 + 1))))
    rows = pd.DataFrame({"x": 1.0, "g": pd.array([2**24 + 1] * n_rows, dtype)})
    with pytest.raises(ValueError, match="too coarse"):
        fit.predict(rows)


@pytest.mark.parametrize("text", ["9999-12-31T23:59:59-05:00", "0001-01-01T00:00+05:00"])
def test_a_time_beyond_the_calendar_is_no_level(text):
    fit = model_of((ONE, Factor("g", "g", ("2024-01-01", "2024-01-02"))))
    found = fit.predict({"g": [text, "2024-01-02"]}, errors="coerce")
    assert np.isnan(found).tolist() == [True, False]


def test_a_table_of_levels_that_holds_infinity_can_be_saved():
    logs = Lookup(Factor("g", "g", ("a", "b", "c")), np.array([-np.inf, 0.5, np.nan]))
    fit = reloaded(model_of(X, family="poisson", offset=logs))
    found = fit.predict({"x": 0.0, "g": ["a", "b", "c"]}, errors="coerce")
    np.testing.assert_allclose(found, [0, np.exp(0.5), np.nan])


NO_DATES = ["2/15/2024", "15.02.2024", "2024/02/15", "15 Feb 2024", "20240215", "45337", "soon"]
NO_DATES += ["2024-15-02", "2024-2-15", "2023-02-29", "1900-02-29", "2024-04-31", "0000-01-01"]
NO_DATES += ["2024-02-16 24:00", "2024-02-16 10:60", "2024-02-16 10:00:61", "2024x02x16"]
NEW_DATES = ["2024-02-29", "2000-02-29", "2025-12-31", "2024-04-30T23:59:59", "2024-02-15 00:01"]


@pytest.mark.parametrize("has_codes", [False, True])
def test_only_an_iso_date_is_a_new_group_among_dates(engine, has_codes):
    days = tuple(pd.to_datetime(["2024-01-15", "2024-02-15"]))
    factor = Factor("g", "g", (0, 1), True, days) if has_codes else Factor("g", "g", days, True)
    model, rows = model_of((ONE, factor)), grid(g=[*NO_DATES, *NEW_DATES, "2024-02-15"])
    found = check(engine, model, rows, new_groups="population")["prediction"].to_numpy(float)
    expected = [np.nan] * len(NO_DATES) + [model.vector.mean()] * len(NEW_DATES) + [model.vector[1]]
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("value", [45337, 20240215.0, "2/15/2024"])
def test_a_date_as_a_spreadsheet_holds_it_is_refused(value):
    model = model_of((ONE, Factor("g", "g", ("2024-01-15", "2024-02-15"), True)))
    with pytest.raises(ValueError, match="no ISO date"):
        model.predict({"g": [value]}, new_groups="population")


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_a_level_in_another_unicode_form_is_no_new_group(engine, form):
    levels = [unicodedata.normalize(form, x) for x in ("Zürich", "서울", "ﬁord")]
    forms = {unicodedata.normalize(x, y) for x in ("NFC", "NFD", "NFKC") for y in levels}
    rows = grid(g=[*sorted(forms), "Genève"])
    model = model_of((ONE, Factor("g", "g", tuple(levels), True)))
    scored = check(engine, model, rows, new_groups="population")["prediction"].notna()
    assert set(rows.g[scored]) == {*levels, "Genève"}


def test_python_knows_any_compatible_form_of_a_level():
    model = model_of((ONE, Factor("g", "g", ("fiord", "New York", "Ångström", 12), True)))
    texts = ["ﬁord", "New\xa0York", "\u212bngstro\u0308m", "\uff11\uff12", "\uff11\uff13"]
    found = model.predict({"g": texts}, new_groups="population", errors="coerce")
    assert np.isnan(found).tolist() == [True, True, True, True, False]
