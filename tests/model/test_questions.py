"""Weighted totals, counts out of trials and chances, against Bambi, PyMC and sums by hand."""

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats

import pmdepth as pmd
from tests.model.term_models import reloaded
from tests.readers.bambi import models
from tests.readers.bambi.models import NEW, TRAIN

ENDS, FIGURES = [0.1, 0.9], ["mean", "eti80_lb", "eti80_ub"]


def figures(draws):
    """The mean and the 80% interval over the first axis, on a last axis."""
    return np.stack([draws.mean(axis=0), *np.quantile(draws, ENDS, axis=0)], axis=-1)


def trace_of(**draws):
    return xr.Dataset({name: (("chain", "draw"), x[None]) for name, x in draws.items()})


def both_arms(rows, column, treated, control):
    arms = {treated: 1 / len(rows), control: -1 / len(rows)}
    return pd.concat([rows.assign(**{column: x}, w=w) for x, w in arms.items()])


@pytest.mark.parametrize(("response", "family"), [("count", "poisson"), ("flag", "bernoulli")])
def test_an_average_effect_is_that_of_bambi_s_interpret(response, family):
    model, trace, fit = models.fitted(f"{response} ~ b * x + c", family=family)
    observed = {response: ("__obs__", TRAIN[response].to_numpy(int))}
    trace["observed_data"] = xr.Dataset(observed, {"__obs__": range(48)})
    rows = both_arms(TRAIN, "b", "v", "u")
    for by, total in (("all", True), ("c", "c")):
        options = {"average_by": by, "prob": 0.8, "use_hdi": False}
        if models.bmb.__version__ < "0.18" and by == "all":
            options["average_by"] = True
        theirs = models.bmb.interpret.comparisons(model, trace, {"b": ["u", "v"]}, **options)
        theirs = getattr(theirs, "summary", theirs)
        ours = fit.predictive(rows, 0.8, total=total, weights=rows["w"] * len(theirs))
        assert_allclose(ours["mean"], theirs["estimate"], rtol=1e-5)
    # Bambi averages the ends of the rows' intervals, so its interval is compared on one row.
    one = {"x": [1.5], "c": ["b"]}
    theirs = models.bmb.interpret.comparisons(
        model, trace, {"b": ["u", "v"]}, one, prob=0.8, use_hdi=False
    )
    ours = fit.predictive(both_arms(pd.DataFrame(one), "b", "v", "u"), 0.8, total=True, weights="w")
    assert_allclose(ours[FIGURES], getattr(theirs, "summary", theirs).iloc[:, -3:], rtol=1e-5)
    effect = models.their_mean(model, trace, rows.reset_index()) @ rows["w"].to_numpy()
    assert_allclose(fit.predictive(rows, 0.8, total=True, weights="w")[FIGURES], [figures(effect)])


def test_a_small_contrast_of_large_totals_is_accurate(rng, tmp_path):
    rows = pd.DataFrame({"one": 1.0, "x": rng.normal(size=50), "treated": np.arange(50) % 2})
    draws = rng.normal([5, 0.3, 0.002], [0.1, 0.05, 0.01], (2000, 3))
    draws[:, 2] -= 0.03 * (draws[:, 0] - 5)
    fit, both = pmd.median(draws, rows, family="poisson"), both_arms(rows, "treated", 1, 0)
    effect = np.exp(draws @ both[rows.columns].T.to_numpy()) @ both["w"].to_numpy()
    live, loaded = (
        x.predictive(both, 0.8, total=True, weights="w")[FIGURES].to_numpy()[0]
        for x in (fit, reloaded(fit, tmp_path))
    )
    assert_allclose(live, figures(effect))
    assert abs(loaded[0] - effect.mean()) < 0.005 * effect.std()
    # An end from 256 draws has a standard error of 0.11 standard deviations.
    assert_allclose(loaded, live, atol=0.33 * effect.std())


def test_weights_in_any_form_and_by_group(rng):
    rows = pd.DataFrame({"a": 1.0, "x": rng.normal(size=8)}, index=rng.permutation(8) + 10)
    draws = rng.normal(0, 0.3, (60, 2, 3))
    fit = pmd.median(draws, rows, family="categorical")
    each = special.softmax(rows.to_numpy() @ draws, axis=2)
    rows = rows.assign(w=rng.integers(-5, 9, 8), g=np.arange(8) % 2)
    w, expected = rows["w"], []
    for g in (0, 1):
        expected.append(figures(np.einsum("drc,r->dc", each, w * (rows["g"] == g))).ravel())
    for X, weights in [
        *((rows, x) for x in ("w", w[::-1], w.tolist(), w.astype("Int64"), w.to_frame())),
        (rows.to_dict("list"), w),
        (pl.from_pandas(rows), pl.from_pandas(w)),
        (rows.to_dict("records"), "w"),
    ]:
        table = fit.predictive(X, 0.8, total="g", weights=weights)
        assert_allclose(table.iloc[:, :9], expected, atol=1e-6)
    assert fit.predictive(total=True, weights=1 / 8)[2]["mean"].item() == pytest.approx(
        each[..., 2].mean()
    )
    blanked = fit.predictive(rows, total=True, weights=[None, *w[1:]], errors="coerce")
    pd.testing.assert_frame_equal(blanked, fit.predictive(rows[1:], total=True, weights="w"))


def test_a_difference_of_new_observations_has_the_noise_of_both():
    model, trace, fit = models.fitted("y ~ x")
    mu, sigma = models.their_mean(model, trace, NEW[:2]), trace["posterior"]["sigma"].values.ravel()
    table = fit.predictive(NEW[:2], 0.8, kind="response", total=True, weights=[2, -1])
    below = stats.norm.cdf(table[FIGURES[1:]].T, mu @ [2, -1], 5**0.5 * sigma).mean(axis=1)
    assert_allclose(below, ENDS, atol=0.015)


COUNTS = {
    "binomial": lambda n, p, s: (pm.Binomial, {"n": n, "p": p}),
    "beta": lambda n, p, s: (pm.BetaBinomial, {"n": n, "alpha": p * s, "beta": (1 - p) * s}),
    "zeros": lambda n, p, s: (pm.ZeroInflatedBinomial, {"psi": 0.7, "n": n, "p": p}),
}


@pytest.mark.parametrize("name", COUNTS)
def test_counts_out_of_trials_follow_pymc_s_own_simulation(name, rng, tmp_path):
    b, s = rng.normal([0.8, 6], [0.2, 0.5], (40, 2)).T
    with pm.Model() as model:
        p = pm.math.sigmoid(pm.Normal("b") * pm.Data("x", [-1.0, 0.0, 1.0]))
        kind, arguments = COUNTS[name](pm.Data("n", [4, 5, 6]), p, pm.HalfNormal("s"))
        kind("y", **arguments, observed=[1, 2, 3])
    live = pmd.median(trace_of(b=b, s=s), model=model)
    own = live.predictive()["mean"] @ [4, 5, 6]
    assert live.predictive(total=True)["mean"].item() == pytest.approx(own)
    rows = {"x": np.array([-2, 0.5, 1, 1]), "n": np.array([30, 200, 1, 0])}
    b, s = (np.tile(x, 500)[:, None] for x in (b, s))
    kind, arguments = COUNTS[name](rows["n"], special.expit(b * rows["x"]), s)
    seen = pm.draw(kind.dist(**arguments, size=(len(b), 4)), random_seed=1)
    for fit in (live, reloaded(live, tmp_path)):
        for total, values in ((False, seen), (True, seen.sum(axis=1, keepdims=True))):
            table = fit.predictive(rows, 0.8, kind="response", total=total)
            assert_allclose(table["mean"], values.mean(axis=0), rtol=0.03)
            for end, share in zip(table[FIGURES[1:]].T.to_numpy(), ENDS, strict=True):
                assert ((values < end).mean(axis=0) < share + 0.015).all()
                assert ((values <= end).mean(axis=0) > share - 0.015).all()
        chances = fit.predictive(rows, kind="response", above=[-1, 0, 5.5, 120, 200])
        expected = (seen[..., None] > [-1, 0, 5.5, 120, 200]).mean(axis=0)
        assert_allclose(chances.xs("mean", axis=1, level=1), expected, atol=0.015)


@pytest.mark.parametrize("family", ["binomial", "beta_binomial"])
def test_a_binomial_total_takes_its_trials_from_the_rows(family, tmp_path):
    model, trace, live = models.fitted("p(count, n) ~ x + (1|g)", family=family)
    p, n = models.their_mean(model, trace, NEW), NEW["n"].to_numpy()
    cells = NEW[["x", "g", "n", "hours"]]
    for fit in (live, reloaded(live, tmp_path)):
        for rows, weights, amounts in [
            (cells, None, n),
            (cells, "hours", n * cells["hours"]),
            (cells.drop(columns="n"), "hours", cells["hours"]),
        ]:
            table = fit.predictive(rows, 0.8, total=True, weights=weights)
            assert_allclose(table[FIGURES], [figures(p @ np.asarray(amounts))], rtol=1e-6)
    untidy = cells.assign(n=[np.nan, *n[1:]])
    table = live.predictive(untidy, kind="response", errors="coerce")
    assert table["mean"].isna().tolist() == [True] + [False] * 12
    assert live.predictive(untidy, total=True, errors="coerce")["rows"].item() == 12
    for rows, options, cause in [
        (cells.drop(columns="n"), {}, "Add 'n'"),
        (cells.drop(columns="n"), {"kind": "response", "weights": 1}, "Add 'n'"),
        (cells, {"weights": n / n.sum()}, "twice"),
        (untidy, {}, "row 0"),
        (cells.assign(n=-1), {}, "from 0"),
        (cells.assign(n=1.5), {"kind": "response"}, "whole"),
    ]:
        with pytest.raises(ValueError, match=cause):
            live.predictive(rows, total=True, **options)


def test_a_multinomial_total_of_each_class(rng):
    counts, x = rng.integers(1, 9, (5, 3)), rng.normal(size=5)
    with pm.Model() as model:
        eta = x[:, None] * pm.Normal("b", shape=3)
        pm.Multinomial("y", counts.sum(axis=1), pm.math.softmax(eta, axis=1), observed=counts)
    b = rng.normal(size=(50, 3))
    fit = pmd.median(xr.Dataset({"b": (("chain", "draw", "k"), b[None])}), model=model)
    p, n = special.softmax(x[:, None] * b[:, None], axis=2), counts.sum(axis=1)
    table = fit.predictive(None, 0.8, total=True)
    assert_allclose(table.iloc[0, :9], figures(n @ p).ravel(), rtol=1e-6)
    seen = rng.multinomial(n, np.tile(p, (200, 1, 1))).sum(axis=1)
    table = fit.predictive(None, 0.8, total=True, kind="response")
    assert_allclose(table.iloc[0, :9], figures(seen).ravel(), atol=1.01)


def test_a_survival_curve(tmp_path):
    data = TRAIN.assign(end=np.resize(["none", "right"], 48))
    model, trace, live = models.fitted("censored(y, end) ~ x", data, family="weibull")
    mu = models.their_mean(model, trace, NEW.assign(end="none"))
    alpha, times = trace["posterior"]["alpha"].values.reshape(-1, 1), [0, 0.5, 2, 300]
    for fit in (live, reloaded(live, tmp_path)):
        curve = fit.predictive(NEW, 0.8, kind="response", above=times)
        assert curve.index.equals(NEW.index)
        for time in times:
            surviving = np.exp(-((time / mu * special.gamma(1 + 1 / alpha)) ** alpha))
            assert_allclose(curve[time], figures(surviving), rtol=1e-3, atol=1e-200)
        alone = fit.predictive(NEW, 0.8, kind="response", above=2)
        assert list(alone) == [*FIGURES, "unfamiliar"]
        assert_allclose(alone[FIGURES], curve[2])


def test_the_chance_of_a_later_class():
    model, trace, fit = models.fitted("grade ~ 0 + x", family="cumulative")
    table = fit.predictive(NEW, 0.8, kind="response", above=["fair", "top"])
    expected = figures(models.their_mean(model, trace, NEW)[..., 2:].sum(axis=2))
    assert_allclose(table["fair"], expected, rtol=1e-5)
    assert not table["top"].any(axis=None)
    with pytest.raises(ValueError, match="among the classes"):
        fit.predictive(NEW, kind="response", above=2)


def test_bad_questions_are_refused(rng):
    rows = pd.DataFrame({"x": [1.0, 2.0, 3.0]}, index=[4, 5, 6])
    fit = pmd.median(rng.normal(1, 0.1, (30, 1)), rows, family="poisson")
    total, response = {"total": True}, {"kind": "response"}
    for options, cause in [
        ({"weights": "x"}, "total="),
        (total | {"weights": "w"}, "columns 'x'"),
        (total | {"weights": [1, 2]}, "3 rows"),
        (total | {"weights": np.ones((3, 2))}, "one number a row"),
        *((total | {"weights": [1, x, 2]}, "row 5") for x in (None, np.nan, np.inf, pd.NA)),
        (total | {"weights": list("123")}, "text"),
        (total | {"weights": pd.Series([1, 2, 3], [5, 6, 7])}, "weights"),
        ({"above": 1}, "kind="),
        (total | response | {"above": 1}, "total="),
        *((response | {"above": x}, "above") for x in ([], np.nan, [[1]], "soon", [1, None])),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            fit.predictive(rows, **options)
    with pytest.raises(ValueError, match="distribution is not known"):
        pmd.median(rng.normal(size=(30, 1)), rows, family="weibull").predictive(above=2, **response)
    with pytest.raises(ValueError, match="order"):
        many = pmd.median(rng.normal(size=(30, 1, 3)), rows, family="categorical")
        many.predictive(above=1, **response)
