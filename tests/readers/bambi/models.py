"""Rows for Bambi models, and traces that are made up without sampling."""

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr

import pmdepth as pmd
from pmdepth.readers.traces import as_trace

GRADES = pd.CategoricalDtype(["low", "fair", "good", "top"], ordered=True)


def rows(size, seed):
    rng = np.random.default_rng(seed)

    def levels(values):
        return rng.permutation(np.resize(list(values), size))

    columns = {
        "x": rng.normal(2, 1, size),
        "z": rng.uniform(-1, 1, size),
        "hours": rng.uniform(1, 3, size),
        "flag": levels([False, True]),
        "c": levels("abc"),
        "b": levels("uv"),
        "g": levels("pqrs"),
        "site": levels([30, 4, 100]),
        "size": pd.Categorical(levels("SML"), list("SML"), ordered=True),
        "y": rng.gamma(3, size=size),
        "count": rng.integers(0, 5, size),
        "n": rng.integers(5, 9, size),
        "answer": levels(["no", "yes"]),
        "kind": levels(["cat", "ant", "bee"]),
        "grade": pd.Categorical(levels(GRADES.categories), dtype=GRADES),
    }
    return pd.DataFrame(columns, index=[f"row {at}" for at in range(size)])


TRAIN, NEW = rows(48, 0), rows(13, 1)


def backend_draws(model, n_draws=80):
    """Draws of the PyMC model's variables, small enough that no link saturates."""
    model.build()
    built, rng, draws = model.backend.model, np.random.default_rng(5), {}
    for variable in built.free_RVs:
        dims = built.named_vars_to_dims.get(variable.name, ())
        values = rng.normal(0, 0.2, (2, n_draws // 2, *(len(built.coords[dim]) for dim in dims)))
        if built.rvs_to_transforms[variable] is not None:
            values = np.exp(values).cumsum(-1) - 2 if "thr" in variable.name else np.exp(values)
        coords = {dim: list(built.coords[dim]) for dim in dims}
        draws[variable.name] = xr.DataArray(values, coords, ("chain", "draw", *dims))
    draws = xr.Dataset(draws, {"chain": [0, 1], "draw": np.arange(n_draws // 2)})
    for name in [name for name in draws if name.endswith("_offset")]:
        effect = name.removesuffix("_offset")
        (scale,) = [x for x in draws if x in (f"{effect}_sigma", f"{effect}_spread")]
        draws[effect] = draws[name] * draws[scale]
    for name in [name for name in draws if name.endswith("_weights_raw")]:
        draws[name.removesuffix("_raw")] = draws[name] / 2
    return draws


def trace_of(model, n_draws=80):
    """Those draws after Bambi's own last step of sampling."""
    trace = as_trace({"posterior": backend_draws(model, n_draws)})
    return model.backend._clean_results(trace, omit_offsets=True, include_response_params=False)


def fitted(formula, data=TRAIN, **options):
    model = bmb.Model(formula, data, **options)
    trace = trace_of(model)
    return model, trace, pmd.median(trace, model=model)


def their_mean(model, trace, data, name=None):
    posterior = model.predict(trace, data=data, inplace=False)["posterior"]
    mean = posterior[name or model.family.likelihood.parent]
    mean = mean.transpose("chain", "draw", "__obs__", ...).values
    return mean.reshape(-1, *mean.shape[2:])
