"""Running an export on a database or in ONNX Runtime, and comparing its outputs with Python's."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd

TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "O": "TEXT"}


class Database:
    def __init__(self, dialect, connection):
        self.dialect = dialect
        self.cursor = connection if dialect == "duckdb" else connection.cursor()

    def quoted(self, name):
        mark = "`" if self.dialect == "mysql" else '"'
        return mark + name.replace(mark, mark * 2) + mark

    def fetch(self, sql):
        self.cursor.execute(sql)
        names = [x[0] for x in self.cursor.description]
        return pd.DataFrame(list(self.cursor.fetchall()), columns=names, dtype=object)

    def create(self, rows, table="t", types=None):
        """Put the rows in a temporary table, after a column "id" that numbers them."""
        types = {x: TYPES.get(rows[x].dtype.kind) for x in rows} | (types or {})
        columns = "".join(f", {self.quoted(name)} {types[name]}" for name in rows)
        name = self.quoted(table)
        self.cursor.execute(f"DROP TABLE IF EXISTS {name}")
        self.cursor.execute(f"CREATE TEMPORARY TABLE {name} (id INTEGER PRIMARY KEY{columns})")
        if self.dialect == "mysql":  # It has neither NaN nor infinity.
            rows = rows.mask(rows.isin([np.inf, -np.inf]))
        has_nan = (rows.dtypes == "float64") & (self.dialect != "mysql")
        records = rows.astype(object).where(rows.notna() | has_nan, None).to_numpy().tolist()
        records = [[at, *record] for at, record in enumerate(records)]
        if self.dialect == "duckdb":
            # DuckDB reads a NaN of pandas as NULL, but casts the text "nan" to NaN.
            texts = [[x if x is None else str(x) for x in record] for record in records]
            self.cursor.register("given", pd.DataFrame(texts, dtype=object))
            self.cursor.execute(f"INSERT INTO {name} SELECT * FROM given")
        elif self.dialect == "postgres":
            with self.cursor.copy(f"COPY {name} FROM STDIN") as copy:
                for record in records:
                    copy.write_row(record)
        else:
            marks = ", ".join(["?" if self.dialect == "sqlite" else "%s"] * (1 + rows.shape[1]))
            self.cursor.executemany(f"INSERT INTO {name} VALUES ({marks})", records)

    def score(self, fit, rows, types=None, table="t", **options):
        """Return the outputs. The query must give each row once, in order, with its columns."""
        self.create(rows, table, types)
        result = self.fetch(fit.to_sql([table], self.dialect, **options))
        assert result["id"].tolist() == list(range(len(rows)))
        assert list(result)[1 : 1 + rows.shape[1]] == list(rows)
        return result.iloc[:, 1 + rows.shape[1] :]


class OnnxRuntime:
    dialect = "onnx"

    def session(self, fit, **options):
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        with tempfile.TemporaryDirectory() as folder:
            fit.to_onnx(Path(folder, "fit.onnx"), **options)
            return onnxruntime.InferenceSession(Path(folder, "fit.onnx"), settings)

    def score(self, fit, rows, types=None, **options):
        session, feed = self.session(fit, **options), {}
        for each in session.get_inputs():
            column = rows[each.name]
            if each.type == "tensor(string)":
                feed[each.name] = np.array(["" if pd.isna(x) else str(x) for x in column], object)
            else:
                feed[each.name] = column.to_numpy(float if "double" in each.type else np.int64)
        result = {}
        for each, values in zip(session.get_outputs(), session.run(None, feed), strict=True):
            result |= by_column(each.name, np.where(values == "", None, values))
        return pd.DataFrame(result)


def by_column(name, values):
    if values.ndim == 1:
        return {name: values}
    return {f"{name}_{at}": column for at, column in enumerate(values.T)}


def in_python(fit, rows, names, new_groups="error", costs=None):
    """Return what Python gives for these outputs of an export."""
    options, result = {"new_groups": new_groups, "errors": "coerce"}, {}
    with warnings.catch_warnings(action="ignore"):
        result |= by_column("linear_predictor", fit.linear_predictor(rows, **options))
        result["prediction"] = fit.predict(rows, **options)
        if costs is not None:
            result["decision"] = fit.decide(rows, costs, **options)
        if set(names) - set(result):
            table = fit.predictive(rows, **options)
            result["unfamiliar"] = table["unfamiliar"].astype(float)
            result["unfamiliar"][pd.isna(result["prediction"])] = np.nan
            if table.columns.nlevels == 1:
                result["probability"] = result["expected"] = table["mean"]
            else:
                result |= {f"probability_{x}": table[x]["mean"] for x in fit.classes}
    return {name: np.asarray(result[name]) for name in names}


def check(engine, fit, rows, types=None, may_be_blank=False, **options):
    """Require Python's outputs, and blanks where it has them or `may_be_blank` is true."""
    result = engine.score(fit, rows, types, **options)
    expected = in_python(
        fit, rows, list(result), options.get("new_groups", "error"), options.get("costs")
    )
    for name, values in expected.items():
        found, blank = result[name].to_numpy(), result[name].isna().to_numpy()
        wrong = (blank != pd.isna(values)) & ~(blank & may_be_blank)
        both = ~blank & ~pd.isna(values)
        if values.dtype.kind == "f":
            # In MySQL, 1e308 stands for infinity.
            pair = (x[both].astype(float).clip(-1e308, 1e308) for x in (found, values))
            wrong[both] = ~np.isclose(*pair, rtol=1e-9, atol=1e-11)
        else:
            wrong[both] = found[both] != values[both]
        shown = rows.assign(found=found, expected=values)[wrong]
        assert not wrong.any(), f"{name}, {types}, {options}\n{shown.head(8)}"
    return result
