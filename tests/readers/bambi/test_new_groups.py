"""An unseen group of a Bambi model gets effects from the priors of its group-specific terms."""

import bambi as bmb
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import pmdepth as pmd
from tests.readers.bambi.models import NEW, TRAIN, trace_of

ROWS = NEW.assign(g="new").head(5)


def fitted(formula, **options):
    model = bmb.Model(formula, TRAIN, **options)
    trace = trace_of(model, 2_000)
    posterior = (
        trace["posterior"].to_dataset() if hasattr(trace, "children") else trace["posterior"]
    )
    draws = {name: x.values.reshape(2_000, *x.shape[2:]) for name, x in posterior.items()}
    return pmd.median(trace, model=model), draws


@pytest.mark.parametrize("noncentered", [True, False])
def test_varying_intercepts_and_slopes(noncentered, rng):
    fit, d = fitted("y ~ x + (1 + x + b | g)", noncentered=noncentered)
    x, v = ROWS["x"].to_numpy()[:, None, None], (ROWS["b"] == "v").to_numpy()[:, None, None]
    z = rng.normal(size=(3, 20, 2_000))
    mean = d["Intercept"] + d["1|g_sigma"] * z[0] + (d["x"] + d["x|g_sigma"] * z[1]) * x
    mean = (mean + v * d["b|g_sigma"].ravel() * z[2]).reshape(len(ROWS), -1)
    table = fit.predictive(ROWS, new_groups="population")
    low, high = table.filter(like="eti").to_numpy().T[..., None]
    assert_allclose(((low < mean) & (mean < high)).mean(axis=1), 0.89, atol=0.03)


def test_each_class_has_its_own_effect(rng):
    fit, d = fitted("kind ~ (1 | g)", family="categorical")
    sigma = d["1|g_sigma"].reshape(2_000, -1)
    eta = d["Intercept"] + sigma * rng.normal(size=(20, 2_000, 2))
    shares = softmax(np.concatenate([0 * eta[..., :1], eta], axis=2), axis=2).reshape(-1, 3)
    table = fit.predictive(ROWS.head(1), new_groups="population").iloc[0]
    low, high = (table.xs(end, level=1).to_numpy(float) for end in ("eti89_lb", "eti89_ub"))
    assert_allclose(((low < shares) & (shares < high)).mean(axis=0), 0.89, atol=0.03)
    assert_allclose(table.xs("mean", level=1).to_numpy(float), shares.mean(axis=0), atol=0.02)
