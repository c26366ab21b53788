"""Scoring raw rows with a live and a loaded fit, as ratios measured in one run."""

import logging
import tempfile
import warnings
from functools import partial
from pathlib import Path

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr
from common import peak_mib, report, seconds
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
from pmdepth.model import checks

FORMULA = "y ~ scale(age) + np.log(income) + bs(tenure, df=5) + plan + (1|branch)"
PRIORS = {"common": bmb.Prior("Normal", mu=0, sigma=1)}


def customers(n_rows, n_groups, seed):
    rng = np.random.default_rng(seed)
    branches = np.array([f"branch {at}" for at in range(n_groups)], dtype=object)
    columns = {
        "age": rng.normal(45, 12, n_rows),
        "income": rng.lognormal(10, 0.5, n_rows),
        "tenure": rng.uniform(0, 20, n_rows),
        "plan": rng.choice(["basic", "plus", "family", "business"], n_rows),
        "branch": branches[rng.permutation(n_rows) % n_groups],
        "y": rng.integers(0, 2, n_rows),
    }
    return pd.DataFrame(columns)


def live_and_loaded(trace, model):
    fit = pmd.median(trace, model=model, progressbar=False)
    with tempfile.TemporaryDirectory() as folder:
        fit.save(Path(folder, "median.json"))
        return {"live": fit, "loaded": pmd.load(Path(folder, "median.json"))}


def made_up_trace(model, n_draws):
    """Return random draws, since the cost of scoring does not depend on their values."""
    model.build()
    rng, built, draws = np.random.default_rng(0), model.backend.model, {}
    for name in (
        "Intercept",
        "scale(age)",
        "np.log(income)",
        "bs(tenure, df=5)",
        "plan",
        "1|branch",
    ):
        coords = {dim: list(built.coords[dim]) for dim in built.named_vars_to_dims.get(name, ())}
        values = rng.normal(0, 0.1, (4, n_draws // 4, *map(len, coords.values())))
        draws[name] = xr.DataArray(values, coords, ("chain", "draw", *coords))
    posterior = xr.Dataset(draws, {"chain": range(4), "draw": range(n_draws // 4)})
    return xr.DataTree.from_dict({"posterior": posterior})


def speed():
    """Time one row against Bambi with 4,000 draws, and a million against scikit-learn."""
    train, new = customers(1_000, 50, 0), customers(1_000_000, 50, 1)
    model = bmb.Model(FORMULA, train, family="bernoulli", priors=PRIORS)
    trace = made_up_trace(model, 4_000)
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
            report(f"one raw row as {form}, {kind}", ours / bambi, "x Bambi", most=0.01)
        ours = seconds(partial(fit.predict_proba, new))
        report(f"a million raw rows, {kind}", ours / sklearn, "x Pipeline", most=1)


def memory():
    """Compare the memory of scoring a million rows with 50 groups and with 10,000."""
    checks.MAX_COEFFICIENTS = 11_000  # That limit guards the search, which is not measured here.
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
    memory()
