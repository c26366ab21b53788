"""Models that look linear on their training rows, and are not."""

import io

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import pmdepth as pmd
from tests.nonlinear.curves import GROUP, SAMPLES, N, X, trace_of

RNG = np.random.default_rng(2)
DRAWS = {x: RNG.normal(at, at / 20, SAMPLES) for x, at in {"a": 1, "b": 0.3, "c": 14}.items()}
NEW = {"x": np.array([0.0, 3, 20, 60, 900]), "flag": np.array([1.0, 0, 1, 0, 1])}

#: For each, the likelihood and its mean. No training row reaches a kink, or has the flag.
MEANS = {
    "floor": (pm.Normal, lambda m, x, a, b, **_: m.maximum(5 * a - b * x, 0)),
    "cap": (pm.Normal, lambda m, x, a, b, c, **_: m.minimum(a + b * x, c)),
    "high cap": (pm.Normal, lambda m, x, a, b, **_: m.clip(a + b * x, -1e3, 200)),
    "size": (pm.Normal, lambda m, x, a, b, **_: abs(5 * a - b * x)),
    "choice": (pm.Normal, lambda m, x, a, b, c, **_: m.where(a + b * x > c, c, a + b * x)),
    "hinge": (pm.Normal, lambda m, x, a, b, c, **_: a + b * x + m.where(x > c, b * (c - x), 0)),
    "flag": (pm.Normal, lambda m, x, a, b, c, flag: a + b * x + m.tanh(c * flag)),
    "factor": (pm.Normal, lambda m, x, a, b, c, flag: (a + b * x) * m.exp(flag / c)),
    "capped count": (pm.Poisson, lambda m, x, a, b, **_: m.minimum(m.exp(a + b * x), 10_000)),
    "capped rate": (pm.Poisson, lambda m, x, a, b, **_: m.exp(m.minimum(a + b * x, 10))),
    "behind a link": (pm.Poisson, lambda m, x, a, b, c, flag: m.exp(a - b * x + m.sin(c * flag))),
}


def fitted(likelihood, mean, x=X):
    with pm.Model() as model:
        data = {"x": pm.Data("x", x), "flag": pm.Data("flag", np.zeros(N))}
        likelihood("y", mean(pt, **data, **{x: pm.Normal(x) for x in DRAWS}), observed=GROUP % 2)
    return pmd.median(trace_of(DRAWS), model=model)


@pytest.mark.parametrize("name", MEANS)
def test_new_rows_get_the_models_own_mean(name):
    fit = fitted(*MEANS[name])
    draw = {x: y.item() for x, y in fit.to_posterior()["posterior"].items()}
    fit.save(file := io.BytesIO())
    for model in (fit, pmd.load(io.BytesIO(file.getvalue()))):
        assert_allclose(model.predict(NEW), MEANS[name][1](np, **NEW, **draw), atol=1e-12)


@pytest.mark.parametrize("likelihood", [pm.Normal, pm.Poisson])
def test_a_power_may_have_a_training_row_at_zero(likelihood):
    fit = fitted(likelihood, lambda m, x, a, b, **_: a * x**b, np.r_[0, X[1:]])
    expected = float(fit.coef["a"]) * NEW["x"] ** float(fit.coef["b"])
    assert_allclose(fit.predict(NEW), expected)
    assert_allclose(fit.predictive(NEW)["mean"][0], 0)


def test_probabilities_are_accurate_where_the_training_rows_show_no_parameter():
    rng, new = np.random.default_rng(3), {"x": np.full(60, 40.0), "g": np.arange(60) % 30}
    with pm.Model() as model:
        late = pt.minimum(pm.Data("x", X), pm.Normal("c"))
        eta = pm.Normal("a", shape=30)[pm.Data("g", GROUP)] * late / 10
        pm.Bernoulli("y", logit_p=eta, observed=GROUP % 2)
    a = rng.normal(1, np.r_[[0.05] * 4, [2] * 26], (4, 1000, 30))
    c = 8 + rng.lognormal(2, 1, (4, 1000))
    fit = pmd.median(trace_of({"a": a, "c": c}), model=model)
    expected = expit(a[..., new["g"]] * c[..., None].clip(max=40) / 10).mean(axis=(0, 1))
    assert_allclose(fit.predict_proba(new)[:, 1], expected, atol=0.03)
