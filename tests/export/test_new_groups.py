"""The exports give an unseen group the effects that were drawn from the hierarchy."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import pmdepth as pmd
from tests.export.engines import check
from tests.fit import test_many_groups
from tests.readers.pymc import hierarchies


@pytest.fixture(scope="module", params=[hierarchies.multivariate, hierarchies.curve])
def case(request):
    rng, form = np.random.default_rng(0), request.param
    model, trace, h = hierarchies.built(
        form, 4, rng, lambda eta, y: pm.Bernoulli("y", logit_p=eta, observed=y), 1_000
    )
    expected = expit(hierarchies.new_groups(form, 4, h, [-1.0, 2.0], rng)).mean(axis=1)
    return pmd.median(trace, model=model), expected


def test_unseen_groups(engine, case):
    fit, expected = case
    rows = pd.DataFrame({"g": [7, 8, 0, 3, np.nan], "x": [-1.0, 2, 1, 1, 1]})
    outputs = ["linear_predictor", "prediction", "probability", "unfamiliar"]
    result = check(engine, fit, rows, new_groups="population", outputs=outputs)
    assert_allclose(result["probability"][:2].astype(float), expected, atol=0.025)
    assert result["probability"].isna().tolist() == [False] * 4 + [True]
    assert check(engine, fit, rows)["probability"].isna().tolist() == [1, 1, 0, 0, 1]


@pytest.mark.parametrize("kind", ["slope", pytest.param("zeros", marks=pytest.mark.slow)])
def test_calibrated_draws_of_many_groups(engine, kind, rng):
    fit, exact = test_many_groups.case(kind)
    rows = test_many_groups.rows_of(rng, 40).assign(g=[*range(0, 304, 8), 998, 999])
    result = check(
        engine, fit, rows[["g", "x", "t"][: 2 + (kind == "slope")]], new_groups="population"
    )
    assert_allclose(result["expected"][:38].astype(float), exact(rows[:38])[:, 0], rtol=0.1)
