"""With hundreds of wide group effects, a few calibrated draws give the whole posterior's means."""

import io
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

import pmdepth as pmd
from tests.export.builders import reloaded

#: The last twenty groups have no rows.
GROUPS, DRAWS = 300, 2_000
KINDS = ["poisson", "slope", "crossed", "nested", "weighted", "zeros", "rare", "ordinal", "softmax"]


def rows_of(rng, count, groups=GROUPS, nested=False):
    x, t = rng.normal(size=count).clip(-2.5, 2.5), rng.uniform(0.5, 2, count)
    g = np.arange(count) % groups
    return pd.DataFrame(
        {"g": g, "h": g % 40 if nested else rng.integers(40, size=count), "x": x, "t": t}
    )


def skewed(rng, sd, *shape):
    """Independent effects with a long left tail, as a few counts give them."""
    return rng.normal(0, sd, shape) + sd * 1.9 * np.log(rng.gamma(4, 0.28, (DRAWS, *shape)))


@cache
def case(kind):
    """Return a fit, and a function for the exact (rows, classes) means of rows."""
    rng = np.random.default_rng(0)
    train = rows_of(rng, 840, GROUPS - 20)
    d = {"a": rng.normal(-4 * (kind == "rare"), 0.05, DRAWS), "b": rng.normal(0.3, 0.03, DRAWS)}
    d["u"], d["s"] = skewed(rng, 1.2, GROUPS), rng.normal(1.2, 0.03, DRAWS)
    if kind in ("slope", "zeros", "softmax"):
        d["v"] = skewed(rng, 0.3 if kind == "slope" else 1, GROUPS) + 0.1 * d["u"]
        d["r"] = rng.normal(0.3, 0.01, DRAWS)
    if kind in ("crossed", "nested"):
        d["w"] = skewed(rng, 0.3, 40)
    if kind == "nested":
        d["u"] -= d["w"][:, np.arange(GROUPS) % 40] / 2
        train = rows_of(rng, 900, nested=True)
    y = np.arange(len(train)) % (2 if kind == "rare" else 3)
    with pm.Model() as model:
        g, x = pm.Data("g", train.g), pm.Data("x", train.x)
        u = pm.Normal("u", 0, pm.HalfNormal("s"), shape=GROUPS)
        eta = pm.Normal("a") + pm.Normal("b") * x + u[g]
        v = pm.Normal("v", 0, pm.HalfNormal("r"), shape=GROUPS)[g] if "v" in d else None
        if kind == "slope":
            eta += v * x
        if "w" in d:
            eta += pm.Normal("w", 0, 0.3, shape=40)[pm.Data("h", train.h)]
        if kind == "rare":
            pm.Bernoulli("y", logit_p=eta, observed=y)
        elif kind == "ordinal":
            pm.OrderedLogistic("y", eta, np.array([2.0, 4]), observed=y, compute_p=False)
        elif kind == "softmax":
            pm.Categorical("y", logit_p=pm.math.stack([0 * x, eta, v], axis=1), observed=y)
        elif kind == "zeros":
            pm.ZeroInflatedPoisson("y", pm.math.sigmoid(v), pm.math.exp(eta), observed=y)
        else:
            pm.Poisson("y", pm.math.exp(eta) * pm.Data("t", train.t), observed=y)
    logs = rng.normal(0, 0.5, (1, DRAWS)) if kind == "weighted" else None
    trace = {name: values[None] for name, values in d.items()}
    fit = pmd.median(trace, model=model, log_weights=logs, progressbar=False)

    def exact(rows):
        x, v = rows.x.to_numpy(), d.get("v", d["u"])[:, rows.g]
        eta = d["a"][:, None] + d["b"][:, None] * x + d["u"][:, rows.g] + (kind == "slope") * v * x
        eta += d["w"][:, rows.h] if "w" in d else 0
        if kind == "rare":
            each = expit(eta)[..., None]
        elif kind == "ordinal":
            each = -np.diff(expit(eta[..., None] - [2, 4]), prepend=1, append=0)
        elif kind == "softmax":
            each = softmax(np.dstack([0 * eta, eta, v]), axis=2)
        else:
            each = (np.exp(eta) * (expit(v) if kind == "zeros" else rows.t.to_numpy()))[..., None]
        return np.average(each, axis=0, weights=None if logs is None else np.exp(logs[0]))

    return fit, exact


def means(model, rows, **options):
    table = model.predictive(rows, **options)
    return table[[x for x in table if "mean" in x]].to_numpy()


@pytest.mark.parametrize(
    "kind", [KINDS[1], *(pytest.param(x, marks=pytest.mark.slow) for x in KINDS if x != "slope")]
)
def test_few_draws_give_the_means_and_totals_of_new_rows_in_every_group(kind, rng, monkeypatch):
    if kind in ("crossed", "nested", "rare"):  # These are calibrated only with more groups.
        monkeypatch.setattr("pmdepth.fit.representative.MANY_NUMBERS", 10_000)
    fit, exact = case(kind)
    loaded, rows = reloaded(fit), rows_of(rng, 3_000, nested=kind == "nested")
    found, expected = means(loaded, rows), exact(rows)
    assert loaded.predictive(rows[:1]).attrs["draws"] <= 64
    assert_array_equal(found, means(fit, rows))
    assert_allclose(found, expected, rtol=0.1)
    assert_allclose(found.sum(axis=0), expected.sum(axis=0), rtol=0.005)
    totals = [pd.DataFrame(x).groupby(rows.g).sum() for x in (found, expected)]
    assert_allclose(*totals, rtol=0.02)


def test_an_unseen_group_has_the_mean_of_the_hierarchy():
    fit, _ = case("slope")
    x = np.array([-1.0, 0, 1])
    rows = pd.DataFrame({"g": 999, "x": x, "t": 1.0})
    found = means(reloaded(fit), rows, new_groups="population")[:, 0]
    assert_allclose(found, np.exp(0.3 * x + (1.2**2 + (0.3 * x) ** 2) / 2), rtol=0.04)


def test_intervals_rest_on_draws_that_were_not_moved():
    fit, _ = case("slope")
    scoring = reloaded(fit)._scoring
    kept, every = scoring.draws.vectors, fit._scoring.all_draws.vectors
    nearest = abs(kept[:, None, :3] - every[:, :3]).sum(axis=2).argmin(axis=1)
    assert len(kept) == 256
    assert_allclose(kept, every[nearest], atol=1e-5)


def test_a_loaded_model_saves_the_same_file():
    fit, _ = case("slope")
    fit.save(first := io.StringIO())
    reloaded(fit).save(second := io.StringIO())
    assert first.getvalue() == second.getvalue()
