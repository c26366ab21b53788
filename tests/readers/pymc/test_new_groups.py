"""An unseen group's effects come from the model's hierarchy, live, loaded and in the tables."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import log_loss

import pmdepth as pmd
from tests.readers.pymc import hierarchies as forms
from tests.readers.pymc.hierarchies import FORMS, built, new_groups

NEW = {"new_groups": "population"}
X = np.array([-2.0, 0.0, 2.0])
ROWS = pd.DataFrame({"g": [100, 101, 102], "x": X})


def reloaded(fit):
    fit.save(file := io.StringIO())
    return pmd.load(io.StringIO(file.getvalue()))


def held(table, simulated):
    """The share of each row's simulated values that lies within its interval."""
    low, high = table.filter(like="eti").to_numpy().T[..., None]
    return ((low < simulated) & (simulated < high)).mean(axis=1)


def fitted(form, n, rng, observe=None, **options):
    model, trace, h = built(form, n, rng, observe)
    return pmd.median(trace, model=model, **options), h


def bernoulli(eta, y):
    pm.Bernoulli("y", logit_p=eta, observed=y)


def poisson(eta, y):
    pm.Poisson("y", pt.exp(eta / 2), observed=y)


@pytest.mark.parametrize("form", FORMS)
def test_intervals_hold_their_probability(form, rng):
    """With two or three groups, the number of groups is also that of other axes."""
    n = 3 if len(form.__name__) % 2 else 2 + len(form.__name__) % 5
    fit, h = fitted(form, n, rng)
    loaded, simulated = reloaded(fit), new_groups(form, n, h, X, rng)
    for probability in (0.89, 0.95):
        table = loaded.predictive(ROWS, probability, **NEW)
        pd.testing.assert_frame_equal(table, fit.predictive(ROWS, probability, **NEW))
        assert_allclose(held(table, simulated), probability, atol=0.03)
    assert (abs(table["mean"] - simulated.mean(axis=1)) < 0.1 * simulated.std(axis=1)).all()
    observed = simulated + rng.normal(0, 0.3, simulated.shape)
    assert_allclose(
        held(loaded.predictive(ROWS, kind="response", **NEW), observed), 0.89, atol=0.03
    )

    x = rng.normal(size=100)
    portfolio = pd.DataFrame({"g": 100 + np.arange(100), "x": x})
    totals = new_groups(form, n, h, x, rng, repeats=3).sum(axis=0)
    assert_allclose(
        held(loaded.predictive(portfolio, total=True, **NEW), totals[None]), 0.89, atol=0.03
    )


def test_a_total_follows_the_labels(rng):
    fit, h = fitted(forms.centred, 5, rng)
    labels = np.repeat(["u", "v", "w", "z"], 5)
    rows = pd.DataFrame({"g": labels, "x": 0.0, "half": np.repeat([0, 1], 10)})
    table = fit.predictive(rows, total=True, **NEW)
    simulated = 5 * new_groups(forms.centred, 5, h, np.zeros(4), rng)
    assert_allclose(held(table, simulated.sum(axis=0)[None]), 0.89, atol=0.03)
    halves = fit.predictive(rows, total="half", **NEW)
    assert_allclose(held(halves, simulated.reshape(2, 2, -1).sum(axis=1)), 0.89, atol=0.03)
    for same in (rows.sample(frac=1, random_state=0), dd.from_pandas(rows, npartitions=3)):
        pd.testing.assert_frame_equal(fit.predictive(same, total=True, **NEW), table)
    numbered = rows.assign(g=np.repeat([11, 12, 13, 14], 5))
    as_floats, as_texts = (
        fit.predictive(numbered.astype({"g": x}), total=True, **NEW) for x in (float, str)
    )
    pd.testing.assert_frame_equal(as_floats, as_texts)


def test_thousands_of_new_groups_beside_hundreds_of_known_ones(rng):
    """The total is then as uncertain as the mean of the hierarchy, which is known closely."""
    model, trace, _ = built(forms.centred, 400, rng, n_draws=600)
    trace["mu"][:], trace["s"][:] = rng.normal(1, 0.05, (2, 300)), 1.0
    rows = pd.DataFrame({"g": 1000 + np.arange(4000), "x": 0.0})
    table = pmd.median(trace, model=model).predictive(rows, total=True, **NEW)
    totals = rng.normal(4000 * trace["mu"].values.ravel(), 4000**0.5, (30, 600))
    assert_allclose(held(table, totals.reshape(1, -1)), 0.89, atol=0.03)


def test_unseen_groups_are_ranked_apart(rng):
    fit, _ = fitted(forms.centred, 5, rng)
    table = pmd.rank(fit, ROWS.assign(x=0.0), top=1, **NEW)
    assert_allclose(table.iloc[:, -1], 1 / 3, atol=0.05)


@pytest.mark.parametrize(
    ("observe", "mean"), [(bernoulli, expit), (poisson, lambda x: np.exp(x / 2))]
)
def test_means_are_over_the_hierarchy(observe, mean, rng):
    fit, h = fitted(forms.multivariate, 4, rng, observe)
    expected = mean(new_groups(forms.multivariate, 4, h, X / 2, rng)).mean(axis=1)
    assert_allclose(fit.predictive(ROWS.assign(x=X / 2), **NEW)["mean"], expected, rtol=0.06)


def test_a_known_group_beside_a_new_one(rng):
    def crossed(n, g, x):
        mu, s, t = forms.scales()
        other = pm.Data("h", np.arange(60) // 3 % n)
        return pm.Normal("a", mu, s, shape=n)[g] + pm.Normal("b", 0, t, shape=n)[other] * x

    model, trace, h = built(crossed, 3, rng)
    table = pmd.median(trace, model=model).predictive(
        {"g": [0, 9], "h": [9, 1], "x": [1, 1]}, **NEW
    )
    a, b = trace["a"].values[..., 0].ravel(), trace["b"].values[..., 1].ravel()
    z = rng.normal(size=(20, len(a)))
    simulated = np.array([a + h["t"] * z, h["mu"] + h["s"] * z + b]).reshape(2, -1)
    assert_allclose(held(table, simulated), 0.89, atol=0.03)


def test_weights_apply_to_the_hyperparameters(rng):
    model, trace, h = built(forms.centred, 4, rng)
    weights = np.where(h["s"] > 1.2, 0.0, -np.inf).reshape(2, -1)
    table = pmd.median(trace, model=model, log_weights=weights).predictive(ROWS, **NEW)
    wide = {name: x[h["s"] > 1.2] for name, x in h.items()}
    assert_allclose(held(table, new_groups(forms.centred, 4, wide, X, rng, 50)), 0.89, atol=0.04)


def test_a_scale_that_varies_by_group_too(rng):
    def observe(eta, y):
        spread = pm.Normal("c", -1, pm.modelcontext(None)["t"], shape=4)
        pm.Normal("y", eta / 10, pt.exp(spread[pm.modelcontext(None)["g"]]), observed=y)

    fit, h = fitted(forms.centred, 4, rng, observe)
    mean = new_groups(forms.centred, 4, h, X, rng) / 10
    observed = rng.normal(mean, np.exp(rng.normal(-1, np.tile(h["t"], 20))))
    table = reloaded(fit).predictive(ROWS, kind="response", **NEW)
    assert_allclose(held(table, observed), 0.89, atol=0.03)


def fixed(n, g, x):
    return pm.Normal("a", 0, 100, shape=n)[g] + pm.Normal("mu") * x


def walk(n, g, x):
    start = pm.Normal.dist(0, 100)
    return pm.GaussianRandomWalk("a", 0, pm.HalfNormal("s"), init_dist=start, shape=n)[g] + x


def by_potential(n, g, x):
    a, s = pm.Flat("a", shape=n), pm.HalfNormal("s")
    pm.Potential("prior", -((a / s) ** 2).sum())
    return (a * s)[g] + x


@pytest.mark.parametrize("form", [fixed, walk, by_potential, forms.centred])
def test_effects_with_no_hierarchy_to_draw_from_are_borrowed(form, rng):
    model, trace, _ = built(form, 4, rng)
    trace = trace.drop_vars(["mu", "s", "t"]) if form is forms.centred else trace
    fit, rows = pmd.median(trace, model=model), {"g": [0, 1, 2, 3, 9], "x": np.zeros(5)}
    table = fit.predictive(rows, **NEW).filter(like="eti")
    assert_allclose(table.iloc[4], table.iloc[:4].mean(), rtol=0.1)


@pytest.mark.parametrize("kind", ["centred", "non-centred", "curve"])
def test_a_new_groups_own_covariate_is_never_dropped(kind, rng):
    def with_soil(n, g, x):
        mu, s, _ = forms.scales()
        line = mu * pm.Data("soil", np.linspace(-2, 2, n))
        if kind == "centred":
            return pm.Normal("a", line, s, shape=n)[g] + x
        level = (line + s * pm.Normal("a", shape=n))[g] + x
        return pt.arcsinh(level) if kind == "curve" else level

    fit, _ = fitted(with_soil, 5, rng)
    for model in (fit, reloaded(fit)):
        for method in (model.predict, model.predictive):
            with pytest.raises(ValueError, match=r"soil|data for each group"):
                method(ROWS.assign(soil=2.0), **NEW)


@pytest.mark.parametrize("form", [forms.non_centred, forms.curve])
def test_the_tables_score_the_numbers_that_ship(form, rng):
    fit, h = fitted(form, 6, rng, bernoulli)
    rows = pd.DataFrame({"g": np.arange(60), "x": rng.normal(size=60)})
    y, costs = rng.integers(2, size=60), {"false_negative": 1, "false_positive": 2}
    p, decided = fit.predict_proba(rows, **NEW)[:, 1], fit.decide(rows, costs, **NEW)
    assert pmd.compare(fit, rows, y, **NEW).loc["posterior", "log_loss"] == pytest.approx(
        log_loss(y, p)
    )
    table = pmd.risk(fit, rows, y, costs=costs, **NEW)
    assert table.loc["decide", "observed_risk"] == pytest.approx(
        np.where(decided, 2 * (1 - y), y).mean()
    )
    assert table.loc["decide", "risk"] == pytest.approx(
        np.where(decided, 2 * (1 - p), p).mean(), rel=0.02
    )
    votes = (new_groups(form, 6, h, rows["x"][6:], rng, 2) > 0).mean(axis=1)
    gibbs = (votes * (1 - y[6:]) + (1 - votes) * y[6:]).mean()
    assert pmd.risk(fit, rows[6:], y[6:], **NEW).loc["gibbs", "observed_risk"] == pytest.approx(
        gibbs, abs=0.01
    )


@pytest.mark.parametrize("form", [forms.centred, forms.curve])
def test_a_fit_on_rows_of_unseen_groups_scores_them_as_new_rows(form, rng):
    rows = pd.DataFrame({"g": np.arange(12), "x": rng.normal(size=12)})
    fit, _ = fitted(form, 6, rng, X=rows, **NEW)
    for total in (False, True):
        pd.testing.assert_frame_equal(
            fit.predictive(total=total), fit.predictive(rows, total=total, **NEW)
        )


def test_a_small_model_keeps_the_hierarchy(rng):
    model, trace, h = built(forms.centred, 4, rng)
    trace["b"] -= 0.5
    fit = pmd.median(trace, X={"g": range(4), "x": np.full(4, 0.1)}, model=model, max_terms=1)
    assert fit.terms == ("a",)
    simulated = new_groups(forms.centred, 4, h, [0.0], rng)
    assert_allclose(held(fit.predictive({"g": [9]}, **NEW), simulated), 0.89, atol=0.03)


def test_a_total_keeps_effects_within_their_support(rng):
    def saturating(n, g, x):
        mu, s, _ = forms.scales()
        return 1 / (1 + pm.LogNormal("a", mu - 1, s, shape=n)[g] / (1 + x**2))

    fit, h = fitted(saturating, 4, rng)
    rows = pd.DataFrame({"g": 10 + np.arange(30), "x": 0.0})
    each = 1 / (1 + rng.lognormal(h["mu"] - 1, h["s"], (30, 5, len(h["s"]))))
    table = reloaded(fit).predictive(rows, total=True, **NEW)
    assert_allclose(held(table, each.sum(axis=0).reshape(1, -1)), 0.89, atol=0.03)
    alone = (fit.predictive(rows[:1], total=x, **NEW).iloc[0, :3] for x in (True, False))
    assert_allclose(*(x.astype(float) for x in alone))


def test_a_new_site_keeps_the_known_arm(rng):
    def by_arm(n, g, x):
        mu, s, _ = forms.scales()
        arm = pm.Data("arm", np.arange(60) // 30)
        return pm.Normal("a", pt.stack([mu, mu + 6]), s, shape=(n, 2))[g, arm] + x

    fit, h = fitted(by_arm, 5, rng)
    rows = {"g": [9, 9], "arm": [0, 1], "x": [0, 0]}
    effect = reloaded(fit).predictive(rows, total=True, weights=[-1, 1], **NEW)
    simulated = rng.normal(6, 2**0.5 * h["s"], (20, len(h["s"])))
    assert_allclose(held(effect, simulated.reshape(1, -1)), 0.89, atol=0.03)
    with pytest.raises(ValueError, match="'arm'"):
        fit.predict(rows | {"arm": [0, 2]}, **NEW)


def test_one_new_label_under_two_indices_is_refused_in_a_total(rng):
    def teams(n, g, x):
        skill = pm.Normal("a", 0, pm.HalfNormal("s"), shape=n)
        return skill[g] - skill[pm.Data("away", np.arange(60) // 15)] + x

    fit, _ = fitted(teams, 4, rng)
    legs = {"g": [9, 0], "away": [0, 9], "x": [0, 0]}
    assert np.isfinite(fit.predictive(legs, **NEW)["mean"]).all()
    with pytest.raises(ValueError, match="'away'"):
        fit.predictive(legs, total=True, **NEW)
