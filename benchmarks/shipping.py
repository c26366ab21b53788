"""Scoring rows in Python, DuckDB and ONNX Runtime, as ratios measured in one run."""

import io
import logging
import tempfile
import warnings
from functools import partial
from pathlib import Path

import bambi as bmb
import duckdb
import numpy as np
import onnxruntime
import pandas as pd
import xarray as xr
from common import peak_mib, report, seconds, standard_problem
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    SplineTransformer,
    StandardScaler,
)

import pmdepth as pmd
from pmdepth.model.base import scoring_of

FORMULA = "y ~ scale(age) + np.log(income) + bs(tenure, df=5) + plan + (1|branch)"
PRIORS = {"common": bmb.Prior("Normal", mu=0, sigma=1)}
TERMS = "Intercept", "scale(age)", "np.log(income)", "bs(tenure, df=5)", "plan", "1|branch"
GROUP_SD = 0.5

#: ONNX Runtime holds a number for each row and draw, so it is given this many rows at a time.
BATCH = 2_000


def customers(n_rows, n_groups, seed):
    rng = np.random.default_rng(seed)
    branches = np.array([f"branch {at}" for at in range(n_groups)], dtype=object)
    columns = {
        "age": rng.normal(45, 12, n_rows),
        "income": rng.lognormal(10, 0.5, n_rows),
        "tenure": rng.uniform(0, 20, n_rows),
        "plan": rng.choice(["basic", "plus", "family", "business"], n_rows),
        "branch": branches[rng.permutation(n_rows) % n_groups],
    }
    rows = pd.DataFrame(columns)
    effects = rng.normal(0, GROUP_SD, n_groups)[pd.factorize(rows.branch)[0]]
    eta = (rows.age - 45) / 20 - np.log(rows.income / 2e4) + np.sin(rows.tenure / 4) + effects
    return rows.assign(y=(rng.random(n_rows) < expit(eta - (rows.plan == "plus"))).astype(int))


def live_and_loaded(trace, model):
    fit = pmd.median(trace, model=model, progressbar=False)
    with tempfile.TemporaryDirectory() as folder:
        fit.save(Path(folder, "median.json"))
        return {"live": fit, "loaded": pmd.load(Path(folder, "median.json"))}


def trace_of(model, flat):
    """Return (draws, coefficients) as a trace of four chains."""
    model.build()
    built, draws = model.backend.model, {}
    for name in TERMS:
        coords = {dim: list(built.coords[dim]) for dim in built.named_vars_to_dims.get(name, ())}
        shape = tuple(map(len, coords.values()))
        values, flat = np.split(flat, [int(np.prod(shape))], axis=1)
        draws[name] = xr.DataArray(
            values.reshape(4, -1, *shape), coords, ("chain", "draw", *coords)
        )
    posterior = xr.Dataset(draws, {"chain": range(4), "draw": range(len(flat) // 4)})
    return xr.DataTree.from_dict({"posterior": posterior})


def made_up_trace(model, n_draws):
    """Return random draws, for work whose cost does not depend on their values."""
    size = 11 + model.data.branch.nunique()
    return trace_of(model, np.random.default_rng(0).normal(0, 0.1, (n_draws, size)))


def fitted(n_groups):
    """Return a model of 10,000 rows, and 4,000 draws of its posterior in Laplace's approximation.

    The spread of the posterior decides how many draws an average takes, so it must be realistic.
    """
    model = bmb.Model(FORMULA, customers(10_000, n_groups, 0), family="bernoulli", priors=PRIORS)
    design = pmd.median(made_up_trace(model, 40), model=model, progressbar=False).design()
    X, y = np.column_stack([np.ones(len(design)), design]), model.data.y.to_numpy()
    prior = np.r_[1e-4, np.ones(10), np.full(n_groups, GROUP_SD**-2)]
    mode = np.zeros(len(prior))
    for _ in range(8):
        p = expit(X @ mode)
        precision = (X.T * p * (1 - p)) @ X + np.diag(prior)
        mode += np.linalg.solve(precision, X.T @ (y - p) - prior * mode)
    draws = np.random.default_rng(0).multivariate_normal(mode, np.linalg.inv(precision), 4_000)
    return model, trace_of(model, draws)


def in_duckdb(fit, rows):
    """Return a call that gives the probabilities of rows that are in the database already."""
    database = duckdb.connect()
    database.from_df(rows).create("t")
    query = f"SELECT probability FROM ({fit.to_sql('t', outputs=['probability'])})"
    return lambda: database.sql(query).fetchnumpy()["probability"]


def in_onnx(fit, rows):
    with tempfile.TemporaryDirectory() as folder:
        fit.to_onnx(Path(folder, "median.onnx"), outputs=["probability"])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(Path(folder, "median.onnx"), options)
    columns = {x.name: rows[x.name].to_numpy() for x in session.get_inputs()}
    starts = range(0, len(rows), BATCH)
    batches = [{name: x[at : at + BATCH] for name, x in columns.items()} for at in starts]
    return lambda: np.concatenate([session.run(None, batch)[0] for batch in batches])


def speed():
    """Time one row against Bambi with 4,000 draws, and a million against scikit-learn."""
    model, trace = fitted(50)
    train, new = model.data, customers(1_000_000, 50, 1)
    steps = make_column_transformer(
        (StandardScaler(), ["age"]),
        (FunctionTransformer(np.log), ["income"]),
        (SplineTransformer(4, knots="quantile", include_bias=False), ["tenure"]),
        (OneHotEncoder(drop="first"), ["plan"]),
        (OneHotEncoder(), ["branch"]),
    )
    pipeline = make_pipeline(steps, LogisticRegression(max_iter=1_000)).fit(train, train.y)
    row = new.iloc[:1]
    bambi = seconds(lambda: model.predict(trace, data=row, inplace=False), 10)
    sklearn = seconds(lambda: pipeline.predict_proba(new))
    report("Bambi's predict, one row", 1e3 * bambi, "ms")
    report("scikit-learn's Pipeline, a million rows", sklearn, "s")
    for kind, fit in live_and_loaded(trace, model).items():
        for form, X in {"a frame": row, "a record": row.to_dict("records")[0]}.items():
            ours = seconds(partial(fit.predict, X), 2_000)
            report(f"one row as {form}, {kind}", ours / bambi, "x Bambi", most=0.01)
        ours = seconds(partial(fit.predict_proba, new))
        report(f"a million probabilities, {kind}", ours / sklearn, "x Pipeline", most=2)
    report("the draws that they average", len(scoring_of(fit).draws.averaged.weights), "")
    for name, prepare in {"DuckDB": in_duckdb, "ONNX Runtime": in_onnx}.items():
        call = prepare(fit, new)
        np.testing.assert_allclose(call(), fit.predict_proba(new)[:, 1], rtol=1e-9)
        report(f"a million probabilities, {name}", seconds(call, 2) / sklearn, "x Pipeline")


def sizes():
    """Report the size of each form of a model, with its default outputs."""
    model, trace = fitted(1_000)
    fits = {
        "50 coefficients": pmd.median(*standard_problem(2_000), family="bernoulli"),
        "1,000 groups": pmd.median(trace, model=model, progressbar=False),
    }
    for what, fit in fits.items():
        report(f"{what}, draws kept", len(scoring_of(fit).draws.weights), "")
        report(f"{what}, draws averaged", len(scoring_of(fit).draws.averaged.weights), "")
        with tempfile.TemporaryDirectory() as folder:
            fit.save(Path(folder, "median.json"))
            fit.to_onnx(Path(folder, "median.onnx"))
            Path(folder, "prediction.sql").write_text(fit.to_sql("t", outputs=["prediction"]))
            try:
                Path(folder, "median.sql").write_text(fit.to_sql("t"))
            except ValueError as refusal:
                print(f"{what}, median.sql: {refusal}")
            for path in sorted(Path(folder).iterdir()):
                report(f"{what}, {path.name}", path.stat().st_size / 1e3, "kB")


def counts():
    """Ship count models of 800 groups with three rows each, so that every effect is wide."""
    rng = np.random.default_rng(0)
    intercepts, slopes = rng.normal(0, [[1.5], [0.3]], (2, 800))
    train, new = (
        pd.DataFrame({"shop": np.arange(n) % 800, "x": rng.normal(size=n)}) for n in (2_400, 8_000)
    )
    mean = np.exp(intercepts[train.shop] + (0.3 + slopes[train.shop]) * train.x - 1)
    train["y"] = rng.poisson(mean * rng.gamma(4, 0.25, len(train)))
    for family, effects in {"poisson": "1", "negativebinomial": "x"}.items():
        model = bmb.Model(f"y ~ x + ({effects}|shop)", train, family=family)
        trace = model.fit(chains=4, cores=1, random_seed=0, progressbar=False)
        fit, what = pmd.median(trace, model=model, progressbar=False), f"{family}, ({effects}|shop)"
        fit.save(file := io.StringIO())
        query = fit.to_sql("new")
        draws = len(scoring_of(fit).draws.averaged.weights)
        report(f"{what}, draws averaged", draws / 4_000, "x all", most=0.016)
        report("  JSON", len(file.getvalue()) / 1e3, "kB")
        report("  SQL", len(query) / 1e3, "kB")
        found = duckdb.sql(query).df().expected.to_numpy()
        exact = model.predict(trace, data=new, inplace=False).posterior["mu"]
        exact = exact.mean(["chain", "draw"]).to_numpy()
        report("  worst error in a mean", abs(found / exact - 1).max(), "x Bambi's", most=0.2)
        report("  error in the total", abs(found.sum() / exact.sum() - 1), "x Bambi's", most=0.02)


def memory():
    """Compare the memory of scoring a million rows with 50 groups and with 10,000."""
    peaks = {}
    for n_groups in (50, 10_000):
        model = bmb.Model(
            FORMULA, customers(10_000, n_groups, 0), family="bernoulli", priors=PRIORS
        )
        new = customers(1_000_000, n_groups, 1)
        for kind, fit in live_and_loaded(made_up_trace(model, 40), model).items():
            peaks[kind, n_groups] = peak = peak_mib(partial(fit.predict, new))
            what = f"memory, a million rows of {n_groups:,} groups, {kind}"
            report(what, peak, "MiB", most=1.5 * peaks[kind, 50] if n_groups > 50 else None)


if __name__ == "__main__":
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore", FutureWarning)
    warnings.filterwarnings("ignore", "The draws span only")
    speed()
    sizes()
    counts()
    memory()
