"""The SQL export, run in DuckDB, SQLite and PostgreSQL against the scores that NumPy gives."""

import datetime as dt
import itertools
import sqlite3
from dataclasses import replace
from types import SimpleNamespace

import duckdb
import numpy as np
import pandas as pd
import pytest
import sqlglot
import xarray as xr
from sqlglot import exp

import pmdepth as pmd
from pmdepth.export.sql import DIALECTS, to_sql
from pmdepth.model.expressions import (
    FUNCTIONS,
    Apply,
    Constant,
    Factor,
    Input,
    Lookup,
    Polynomial,
    apply,
)
from pmdepth.model.families import Family
from pmdepth.model.input_rows import InputRows
from pmdepth.model.registry import FAMILIES
from pmdepth.model.scorer import Scorer
from pmdepth.model.terms import Term, Terms

X, Y, ONE = Input("x"), Input("y"), Constant(1.0)
TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "O": "TEXT"}
AWKWARD = ["it's", 'a "b"', "x'); DROP TABLE t; --", "back\\", "\\'", "50%s", "/* ? */", "é\n:a"]


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


class Database:
    def __init__(self, dialect, connection):
        self.dialect, self.connection = dialect, connection

    def run(self, sql, rows, table="t", types=None):
        """Put the rows in a temporary table, and return the query's result."""
        types = {x: TYPES[rows[x].dtype.kind] for x in rows} | (types or {})
        columns = ", ".join(f"{quoted(name)} {types[name]}" for name in rows)
        execute, name = self.connection.execute, quoted(table)
        execute(f"CREATE TEMPORARY TABLE {name} ({columns})")
        try:
            records = rows.astype(object).where(rows.notna() | (rows.dtypes == "float64"), None)
            if self.dialect == "duckdb":
                arrays = {f"c{at}": records[x].to_numpy() for at, x in enumerate(rows)}
                self.connection.register("given", pd.DataFrame(arrays, dtype=object).map(as_text))
                execute(f"INSERT INTO {name} SELECT * FROM given")
            elif self.dialect == "sqlite":
                marks = ", ".join("?" * rows.shape[1])
                insert = f"INSERT INTO {name} VALUES ({marks})"
                self.connection.executemany(insert, records.to_numpy().tolist())
            else:
                with self.connection.cursor().copy(f"COPY {name} FROM STDIN") as copy:
                    for record in records.to_numpy().tolist():
                        copy.write_row(record)
            cursor = execute(sql)
            return pd.DataFrame(cursor.fetchall(), columns=[x[0] for x in cursor.description])
        finally:
            execute(f"DROP TABLE {name}")

    def check(self, model, rows, new_groups="error", table="t", types=None):
        """Require the outputs of Python, and NULL for the rows that it leaves blank."""
        result = self.run(to_sql(model, table, self.dialect, new_groups), rows, table, types)
        with np.errstate(all="ignore"):
            raw = InputRows.of(model.terms, rows, new_groups == "population", coerce=True)
            eta = raw.rowwise(model.outputs)
            good = np.isfinite(eta).all(axis=1)
            names = [f"linear_predictor_{at}" for at in range(eta.shape[1])]
            expected = dict(zip(names if names[1:] else ["linear_predictor"], eta.T, strict=True))
            expected["prediction"] = raw.rowwise(model.predict)
            if model.classes is not None and len(model.classes) == 2:
                expected["probability"] = raw.rowwise(lambda x: model.predict_proba(x, True))[:, 1]
        assert list(result) == [*rows, *expected]
        for name, values in expected.items():
            known = good & ~pd.isna(values)  # A link may have no inverse at a finite predictor.
            wrong = result[name].isna().to_numpy() == known
            got, values = result[name][known].to_numpy(), values[known]
            if values.dtype.kind == "f":
                wrong[known] |= ~np.isclose(got.astype(float), values, rtol=1e-9, atol=1e-11)
            else:
                wrong[known] |= got != values
            assert not wrong.any(), f"{name}\n{result[wrong].head()}\n{eta[wrong][:5]}"
        return result


def as_text(value):
    """DuckDB reads a NaN of pandas as NULL, but casts the text "nan" to NaN."""
    return None if value is None else str(value)


@pytest.fixture(scope="module", params=["duckdb", "sqlite", "postgres"])
def database(request):
    if request.param == "postgres":
        yield Database("postgres", request.getfixturevalue("postgres"))
        return
    connection = (duckdb if request.param == "duckdb" else sqlite3).connect(":memory:")
    yield Database(request.param, connection)
    connection.close()


def model_of(*specs, family="gaussian", link=None, classes=None, outputs=1, offset=0.0, **more):
    """Return a model with random slopes. Each term is a value, or a value and its factors."""
    terms, width = [], 0
    for spec in specs:
        value, *factors = spec if isinstance(spec, tuple) else (spec,)
        shape = [len(factor.levels) for factor in factors]
        columns = width + np.arange(int(np.prod(shape))).reshape(shape)
        terms.append(Term("term", value, np.asarray(columns), tuple(factors)))
        width += columns.size
    offset = Constant(offset) if isinstance(offset, float) else offset
    slopes = np.random.default_rng(0).uniform(0.5, 1, (outputs, width)) * (-1) ** np.arange(width)
    return Scorer(
        slopes,
        None,
        SimpleNamespace(layout=SimpleNamespace(slopes=lambda vector: vector)),
        Family.named(family, link),
        None if classes is None else np.array(classes),
        threshold=0.3,
        temperature=1.7,
        terms=Terms(tuple(terms), (offset,) * outputs, width, **more),
    )


def grid(**values):
    return pd.DataFrame(itertools.product(*values.values()), columns=list(values))


ORDINARY = [-1000, -3, -2.5, -1, -0.5, -1e-7, 0, 0.1, 0.5, 1, 1.5, 2, 8, 30, 709, 1000]
EXTREME = [1e-200, -1e-200, 1e200, -1e200, 1e305, np.nan, np.inf, -np.inf]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_function_follows_numpy(database, function):
    arity = FUNCTIONS[function].arity or 2
    numbers = ORDINARY + (EXTREME[-3:] if function == "mod" else EXTREME)
    # The arguments are numbers of every size, both infinities and NaN.
    rows = grid(x=[*numbers, 11, -11, 12], y=[*numbers, 11, -11, 12] if arity > 1 else [0.0])
    arguments = []
    for value in (X, Y, X)[:arity]:
        special = value
        for mark, meaning in ((11, np.inf), (-11, -np.inf), (12, np.nan)):
            special = apply("where", apply("equal", value, mark), meaning, special)
        arguments.append(special)
    value = Apply(function, tuple(arguments))
    finite = apply("where", apply("less", apply("abs", value), np.inf), value, 7.0)
    signs = apply("equal", value, np.inf), apply("equal", value, -np.inf)
    database.check(model_of(apply("arcsinh", finite), *signs), rows)


@pytest.mark.parametrize("function", ["add", "subtract", "multiply", "divide", "power", "mod"])
def test_constants_on_either_side(database, function):
    rows = grid(x=ORDINARY + EXTREME[-3:])
    for constant in (0.0, -2.0, 0.1, np.inf):
        for arguments in ((X, Constant(constant)), (Constant(constant), X)):
            database.check(model_of(Apply(function, arguments)), rows)


def test_a_remainder_out_of_range_is_null_even_inside_a_comparison(database):
    model = model_of(apply("less", apply("mod", X, 7), 3))
    result = database.run(to_sql(model, "t", database.dialect, "error"), grid(x=[1e15, 1e30]))
    assert result["prediction"].isna().tolist() == [False, True]


@pytest.mark.slow
def test_random_expressions(database, rng):
    # Functions with jumps or poles would magnify a last digit, so they take plain inputs only.
    smooth = "add subtract multiply minimum maximum negative abs arctan tanh expit arcsinh".split()

    def expression(depth):
        if depth == 0:
            name = rng.choice(list(FUNCTIONS))
            leaves = [X, Y, Constant(float(rng.integers(-2, 4)))]
            return Apply(name, tuple(rng.choice(leaves, FUNCTIONS[name].arity or 3)))
        name = rng.choice([*smooth, "where"] if depth == 1 else smooth)
        return Apply(name, tuple(expression(depth - 1) for _ in range(FUNCTIONS[name].arity or 3)))

    rows = grid(x=[-2, 0, 1, 3], y=[-1.5, 0, 0.25, 2, np.nan])
    scored = 0
    for _ in range(15):
        result = database.check(model_of(expression(2), X, offset=expression(1)), rows)
        scored += result["prediction"].notna().sum()
    assert scored


LINKED = {link: name for name, family in FAMILIES.items() for link in family.all_links}
LINKED |= dict.fromkeys(FAMILIES["bernoulli"].links, "bernoulli")


@pytest.mark.parametrize("link", LINKED)
def test_every_link_at_extreme_predictors(database, link):
    family = Family(LINKED[link], link)
    classes = ["no", "yes"] if family.classifies else None
    model = model_of(
        X, family=family.name, link=link, classes=classes, outputs=1 + family.unordered
    )
    sizes = np.r_[np.linspace(0.01, 15, 60), 40, 700, 900, 1e4, 1e18, 1e300, 1e-300]
    database.check(model, grid(x=[*sizes, *-sizes, 0, np.nan, np.inf]))


@pytest.mark.parametrize("family", ["categorical", "ordinal"])
def test_several_outputs(database, rng, family):
    classes = list("abcd")[: 3 + (family == "ordinal")]
    model = model_of(X, Y, family=family, classes=classes, outputs=3)
    rows = pd.DataFrame(np.r_[rng.normal(size=(200, 2)), [[0, 0], [np.nan, 0]]], columns=["x", "y"])
    assert database.check(model, rows)["prediction"].nunique() >= 3


def test_integers_booleans_and_decimals(database):
    flag = Input("flag")
    parts = apply("divide", X, Y), apply("multiply", X, X, 1e-30), flag, Input("price")
    rows = grid(x=[7, -3, 2**62], y=[2, 0], flag=[True, False], price=[0.25])
    model = model_of(*parts, (ONE, Factor("f", "flag", (False, True))), booleans=("flag",))
    database.check(model, rows, types={"y": "SMALLINT", "price": "DECIMAL(6, 2)"})
    database.check(model, rows.astype({"flag": int}))


def test_text_among_numbers_is_null_in_sqlite():
    database = Database("sqlite", sqlite3.connect(":memory:"))
    result = database.check(model_of(X), grid(x=["1.5", "", "n/a", "3 kg", None]))
    assert result["prediction"].notna().tolist() == [True, False, False, False, False]
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        database.run(to_sql(model_of(Y), "t", "sqlite", "error"), grid(x=[1.0]))
    database.connection.close()


def test_piecewise_polynomials(database, rng):
    coefficients = rng.normal(size=(4, 4)) * [
        [1, 1, 1, 1],
        [0, 0, 0, 1],
        [0, 0, 0, 0],
        [1, 1, 0, 0],
    ]
    spline = Polynomial(X, np.array([-1.0, 0, 1, 2]), coefficients)
    database.check(model_of(spline), grid(x=ORDINARY + EXTREME))


@pytest.mark.parametrize("new_groups", ["error", "population"])
@pytest.mark.parametrize("n_groups", [3, 60])
def test_levels_and_groups(database, new_groups, n_groups):
    kind = Factor("kind", "kind", ("a", "A", "nan"))
    labels = tuple(f"g{at}" for at in range(n_groups))
    group = Factor("g", "g", tuple(range(n_groups)), True, labels)
    year = Factor("year", apply("floor", X), (0, 1), True)
    by_kind = Lookup(kind, np.array([1.0, 2, 4]))
    model = model_of(ONE, (X, kind), (by_kind, group), (X, kind, group, year))
    kinds, xs = ["a", "A", "nan", "b", None], [0.5, 1.5, 2.5, np.nan]
    for groups in (["g2", "g0", "new", None], [2, 0, 99], [2.0, 0.5, np.nan]):
        result = database.check(model, grid(kind=kinds, g=groups, x=xs), new_groups)
        assert 0 < result["prediction"].count() < len(result)


def test_a_comparison_with_a_level_accepts_any_other(database):
    is_a = Lookup(Factor("g", "g", ("a",)), np.array([1.0]), otherwise=0.0)
    for value in (is_a, apply("where", is_a, 2.0, 3.0)):
        result = database.check(model_of(value), grid(g=["a", "z", None]))
        assert result["prediction"].notna().tolist() == [True, True, False]


def test_levels_of_other_types(database):
    for levels, values in [
        ((0.1 + 0.2, 0.3, 2), [0.3, 0.1 + 0.2, 2.0, 5.0]),
        ((2**60, 2**60 + 1, 3), [2**60 + 1, 2**60, 2**60 + 2, 3]),
    ]:
        result = database.check(model_of((ONE, Factor("g", "g", levels))), grid(g=values))
        assert result["prediction"].nunique() == 3
    numerals = model_of((ONE, Factor("g", "g", (0, 1), True, ("1", "2"))))
    database.check(numerals, grid(g=["1", "2"]))
    database.check(numerals, grid(g=[0, 1]))
    days = model_of((ONE, Factor("g", "g", tuple(pd.date_range("2020-01-01", periods=2)))))
    sql = to_sql(days, "t", database.dialect, "error")
    result = database.run(sql, grid(g=["2020-01-02", "2020-01-01"]), types={"g": "DATE"})
    np.testing.assert_allclose(result["prediction"], days.slopes[0, ::-1])


@pytest.mark.slow
def test_ten_thousand_groups_keep_the_order_of_the_rows(database, rng):
    group = Factor("g", "g", tuple(f"g{at}" for at in range(10_000)), True)
    rows = pd.DataFrame({"id": range(20_000), "x": rng.normal(size=20_000)})
    rows["g"] = [f"g{at}" for at in rng.integers(11_000, size=len(rows))]
    result = database.check(model_of((X, group)), rows, "population")
    assert result["id"].tolist() == rows["id"].tolist()


@pytest.mark.slow
def test_thousands_of_terms(database, rng):
    rows = pd.DataFrame(rng.normal(size=(3, 700))).add_prefix("x")
    inputs = [Input(name) for name in rows]
    database.check(
        model_of(*inputs, *(apply(f, x) for f in ("abs", "negative") for x in inputs)), rows
    )


def test_deep_nesting_gives_a_query_of_proportionate_size(database):
    value = X
    for _ in range(24):
        value = apply("log1p", apply("sqrt", value))
    assert len(to_sql(model_of(value), "t", database.dialect, "error")) < 50_000
    database.check(model_of(value), grid(x=[-1, 0, 2.0]))


def test_a_model_without_inputs(database):
    sql = to_sql(model := model_of(ONE), "t", database.dialect, "error")
    np.testing.assert_allclose(
        database.run(sql, grid(x=[1, 1]))["prediction"], [*model.slopes[0]] * 2
    )


def awkward_model():
    factor = Factor("g", "pmd_0", (*AWKWARD, ""))
    return model_of(*map(Input, AWKWARD), (ONE, factor), family="bernoulli", classes=AWKWARD[2:4])


def test_names_and_levels_stay_text(database, rng):
    rows = pd.DataFrame(rng.normal(size=(9, len(AWKWARD))), columns=AWKWARD)
    rows["pmd_0"], rows["pmd_1"] = [*AWKWARD, ""], 1
    for table in ('t"; DROP TABLE t; --', "pmd_step0"):
        assert database.check(awkward_model(), rows, table=table)["prediction"].notna().all()


def test_a_table_in_a_schema(database):
    schema = "pg_temp" if database.dialect == "postgres" else "temp"
    for table, name in ((f"{schema}.t", "t"), ((schema, "a.b"), "a.b")):
        sql = to_sql(model_of(X), table, database.dialect, "error")
        assert database.run(sql, grid(x=[0.0]), name)["prediction"].tolist() == [0]


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ([False, True], [False, True]),
        ([-1, 2**40], [-1, 2**40]),
        ([0.1, 2.0], [0.1, 2.0]),
        ([dt.date(2020, 1, 1), dt.date(2021, 1, 1)], ["2020-01-01", "2021-01-01"]),
        (np.array([1, "many"], dtype=object), ["1", "many"]),
    ],
)
def test_classes_keep_their_type_or_become_text(database, classes, expected):
    sql = to_sql(model_of(X, family="bernoulli", classes=classes), "t", database.dialect, "error")
    assert database.run(sql, grid(x=[-9, 9]))["prediction"].tolist() == expected


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (model_of(X, Input("X")), {}, "cannot tell 'x', 'X' apart"),
        (model_of(Input("Prediction")), {}, "cannot tell 'Prediction', 'prediction' apart"),
        (model_of(Input("a\0")), {}, "cannot be quoted"),
        (model_of((ONE, Factor("g", "g", (dt.timedelta(1),)))), {}, "text or numbers"),
        (model_of(X, family="bernoulli", classes=np.array([1, "1"], object)), {}, "same as text"),
        (replace(model_of(X), untranslated="f(x) calls Python"), {}, "calls Python"),
        (model_of(X), {"table": "a..b"}, "table must be"),
        (model_of(X), {"dialect": "excel"}, "Unknown dialect"),
        (model_of(X), {"new_groups": "zero"}, "new_groups must be"),
    ],
)
def test_refusals(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        to_sql(model, **{"table": "t", "dialect": "duckdb", "new_groups": "error"} | arguments)


@pytest.mark.slow
@pytest.mark.parametrize("dialect", DIALECTS)
def test_other_dialects_parse_back(dialect):
    group = Factor(
        "g", "it's; --", tuple(range(60)), True, (*AWKWARD, *map("g{}".format, range(52)))
    )
    values = [Apply(name, (X,) * (x.arity or 2)) for name, x in FUNCTIONS.items()]
    model = model_of(*values, (X, group), family="bernoulli", link="probit", classes=[False, True])
    (tree,) = sqlglot.parse(to_sql(model, "s.t", dialect, "population"), read=dialect)
    assert tree.named_selects[-3:] == ["linear_predictor", "prediction", "probability"]
    assert set(AWKWARD) <= {x.name for x in tree.find_all(exp.Literal)}


def check_fit(database, fit, rows):
    result = database.run(fit.to_sql("t", database.dialect), rows)
    np.testing.assert_allclose(result["probability"], fit.predict_proba(rows)[:, 1], rtol=1e-9)
    assert result["prediction"].tolist() == fit.predict(rows).tolist()


@pytest.fixture(scope="module")
def customers():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"age": rng.integers(20, 70, 60), "income": rng.lognormal(size=60)})
    return rows.assign(shop=np.arange(60) % 3, plan=list("ab") * 30, y=rng.integers(2, size=60))


@pytest.fixture(scope="module", params=["plain", "pymc", "bambi"])
def fit(request, customers):
    if request.param == "plain":
        draws = np.random.default_rng(0).normal([0.02, -1], [0.005, 0.1], (200, 2))
        return pmd.median(draws, customers[["age", "income"]], family="bernoulli")
    import pymc as pm

    if request.param == "bambi":
        import bambi

        formula = "y ~ bs(age, df=4) + scale(income) * plan + (np.log(income) | shop)"
        priors = {"common": bambi.Prior("Normal", mu=1, sigma=0.2)}
        model = bambi.Model(formula, customers, family="bernoulli", priors=priors)
        model.build()
        trace = pm.sample_prior_predictive(100, model=model.backend.model, random_seed=0)
        return pmd.median(xr.Dataset(dict(trace.prior.data_vars)), model=model)
    with pm.Model() as model:
        effect = pm.Normal("effect", 1, 0.2, shape=3)[pm.Data("shop", customers["shop"])]
        slope = pm.Normal("slope", 2, 0.2) * pm.math.log(pm.Data("income", customers["income"]))
        pm.Bernoulli("y", logit_p=effect + slope, observed=customers["y"])
        trace = pm.sample_prior_predictive(100, random_seed=0)
    return pmd.median(xr.Dataset(dict(trace.prior.data_vars)), model=model)


@pytest.mark.slow
def test_fits_and_their_saved_copies(database, fit, customers, tmp_path):
    check_fit(database, fit, customers)
    fit.save(tmp_path / "fit.json")
    assert pmd.load(tmp_path / "fit.json").to_sql("t") == fit.to_sql("t")
