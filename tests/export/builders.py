"""Models for the tests of the exports: written by hand as terms, or fitted with Bambi."""

import hashlib
import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import pmdepth as pmd
from pmdepth.model.expressions import Constant, Input
from pmdepth.model.families import Family
from pmdepth.model.saved_terms import encode_terms
from pmdepth.model.terms import Term, Terms

X, Y, ONE, ZERO = Input("x"), Input("y"), Constant(1.0), Constant(0.0)
OF_THE_MEDIAN = ["linear_predictor", "prediction"]


def model_of(
    *specs, family="gaussian", link=None, classes=None, outputs=1, offset=ZERO, n_draws=0, **fields
):
    """Return a model with random slopes. Each term is a value, or a value and its factors.

    It is loaded from a file of format 2, which every release reads.
    """
    terms, width = [], 0
    for spec in specs:
        value, *factors = spec if isinstance(spec, tuple) else (spec,)
        shape = [len(factor.levels) for factor in factors]
        columns = width + np.arange(int(np.prod(shape))).reshape(shape)
        terms.append(Term(f"term {len(terms)}", value, np.asarray(columns), tuple(factors)))
        width += columns.size
    terms, rng = Terms(tuple(terms), (offset,) * outputs, width), np.random.default_rng(0)
    places = list(itertools.product(range(width), np.eye(outputs).tolist()))
    vector = rng.uniform(0.5, 1, len(places)) * (-1) ** np.arange(len(places))
    draws = rng.normal(vector, 0.2, (n_draws, len(places))).tolist()
    weights = rng.dirichlet(np.full(n_draws, 9)).tolist() if n_draws else []
    family = Family.named(family, link)
    content = json.loads((Path(__file__).parents[1] / "saved/version_2.json").read_text())
    content |= encode_terms(terms) | {
        "family": family.name,
        "link": family.link,
        "threshold": 0.5 if family.unordered else 0.3,
        "temperature": 1.7,
        "classes": classes,
        "class_type": None,
        "columns": [f"column {at}" for at in range(width)],
        "raw_inputs": list(terms.inputs),
        "offset": [0.0] * outputs,
        "coefficients": [
            {"label": f"b[{at}]", "value": vector[at], "column": column, "loadings": loadings}
            for at, (column, loadings) in enumerate(places)
        ],
        "variables": [{"name": "b", "dims": ["place"]}],
        "coords": {"place": list(range(len(places)))},
        "draws": [{"weight": w, "values": x} for w, x in zip(weights, draws, strict=True)] or None,
        **fields,
    }
    content["profile"] |= {"means": [0] * (width + 1), "sds": [1] * (width + 1)}
    content["profile"] |= {"largest_spread": 0.4}
    del content["sha256"]
    values = json.loads(json.dumps(content), parse_int=float)
    text = json.dumps(values, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    with tempfile.TemporaryDirectory() as folder:
        checksum = {"sha256": hashlib.sha256(text.encode()).hexdigest()}
        Path(folder, "fit.json").write_text(json.dumps(content | checksum))
        return pmd.load(Path(folder, "fit.json"))


def formula_fit(formula, rows, family="gaussian"):
    """Return the median of made-up normal draws for a Bambi model."""
    import bambi
    import pymc as pm

    priors = {"common": bambi.Prior("Normal", mu=0, sigma=1)}
    model = bambi.Model(formula, rows, family=family, priors=priors)
    model.build()
    prior = pm.sample_prior_predictive(40, model=model.backend.model, random_seed=0).prior
    rng = np.random.default_rng(0)
    draws = {
        name: x.copy(data=abs(rng.normal(rng.normal(size=x.shape[2:]), 0.1, x.shape)))
        for name, x in prior.data_vars.items()
    }
    return pmd.median(xr.Dataset(draws), model=model)


def reloaded(fit):
    with tempfile.TemporaryDirectory() as folder:
        fit.save(Path(folder, "fit.json"))
        return pmd.load(Path(folder, "fit.json"))


def grid(**values):
    return pd.DataFrame(itertools.product(*values.values()), columns=list(values))
