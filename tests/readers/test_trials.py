"""Where a model of counts says that its trials come from, live and in a saved file."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pmdepth as pmd
from pmdepth.model.base import scoring_of
from tests.model.term_models import reloaded
from tests.readers.bambi import models

N = np.array([5, 7, 9, 6])


def check(fit, expected, folder):
    for model in (fit, fit.estimator("mean"), reloaded(fit, folder)):
        assert scoring_of(model).trial_terms == expected


@pytest.mark.parametrize(
    ("response", "family", "expected"),
    [
        ("p(count, n)", "binomial", ("n",)),
        ("p(count, 10)", "beta_binomial", (10,)),
        ("p(count, count + n + 1)", "binomial", ("count", "n", 1)),
        ("p(count, 2 * n)", "binomial", ()),
        ("c(count, n, site)", "multinomial", ("count", "n", "site")),
        ("count", "poisson", ()),
    ],
)
def test_bambi(response, family, expected, tmp_path):
    check(models.fitted(f"{response} ~ x", family=family)[2], expected, tmp_path)


@pytest.mark.parametrize(
    ("trials", "expected"),
    [
        (lambda: pm.Data("n", N), ("n",)),
        (lambda: pm.Data("n", N) + 1, ("n", 1)),
        (lambda: 10, (10,)),
        (lambda: N, ()),
        (lambda: pm.Data("n", N)[::-1], ()),
    ],
)
def test_pymc(trials, expected, rng, tmp_path):
    with pm.Model() as model:
        eta = pm.Normal("b") * pm.Data("x", np.arange(4.0))
        pm.Binomial("y", trials(), logit_p=eta, observed=[1, 2, 3, 4])
    trace = xr.Dataset({"b": (("chain", "draw"), rng.normal(1, 0.1, (1, 30)))})
    check(pmd.median(trace, model=model), expected, tmp_path)
