"""Weights that the user passes: what they do to depth and tables, and which are refused."""

import math

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pmdepth as pmd
from tests import reference
from tests.problems import logistic, problems

ONE_ROW = np.ones((1, 1))
UNTRUSTED = "ignore:The result cannot be trusted"


def log_of(counts):
    with np.errstate(divide="ignore"):
        return np.log(counts)


def centre(draws, log_weights, **options):
    return pmd.median(draws, ONE_ROW, family="gaussian", log_weights=log_weights, **options)


def trace_of(draws, **stats):
    coords = {"chain": range(draws.shape[0]), "draw": range(draws.shape[1])}
    groups = {
        "posterior": xr.Dataset({"b": (("chain", "draw", "column"), draws)}, coords),
        "sample_stats": xr.Dataset({k: (("chain", "draw"), x) for k, x in stats.items()}, coords),
    }
    return xr.DataTree.from_dict(groups)


@pytest.mark.filterwarnings(UNTRUSTED, "ignore:The draws span")
@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
@given(problem=problems(), seed=st.integers(0, 999))
def test_integer_weights_are_repeated_draws(family, problem, seed):
    (draws, X), rng = problem, np.random.default_rng(seed)
    counts = rng.integers(0, 5, len(draws))
    counts[:6] += 1
    repeated = np.repeat(draws, counts, axis=0)
    fit = pmd.median(draws, X, family=family, log_weights=log_of(counts), smooth=False)
    assert fit.depth == pytest.approx(pmd.median(repeated, X, family=family).depth, abs=1e-10)

    point = rng.normal(size=X.shape[1])
    count = reference.decision_depths if family == "bernoulli" else reference.value_depths
    assert np.allclose(pmd.depth(fit, point=point, pointwise=True), count(repeated, X, point))


def test_integer_weights_predict_and_score_as_repeated_draws(rng):
    draws, X, y = logistic(rng)
    draws = draws.reshape(-1, 4)
    counts = 1 + 5 * (draws[:, 1] > np.median(draws[:, 1]))
    fit = pmd.median(draws, X, y=y, family="bernoulli", log_weights=np.log(counts), smooth=False)
    repeated = pmd.median(np.repeat(draws, counts, axis=0), X, y=y, family="bernoulli")
    # Each averages over its own choice of the draws.
    assert np.allclose(fit.predict_proba(), repeated.predict_proba(), atol=0.01)
    columns = ["depth", "differs", "error", "log_loss"]
    assert np.allclose(*(pmd.compare(x)[columns] for x in (fit, repeated)), 1e-3, equal_nan=True)


@pytest.mark.parametrize("smooth", [True, False])
def test_weights_move_a_normal_the_right_way(rng, smooth):
    draws = rng.normal(size=(20_000, 1))
    log_weights = stats.norm.logpdf(draws[:, 0], 0.5) - stats.norm.logpdf(draws[:, 0])
    fit = centre(draws, log_weights + 1e4, smooth=smooth)
    assert fit.vector[0] == pytest.approx(0.5, abs=0.03)
    assert pmd.depth(fit, point=[0.0]) == pytest.approx(stats.norm.cdf(-0.5), abs=0.01)
    assert fit.ess == pytest.approx(20_000 * math.exp(-0.25), rel=0.02)
    assert ("Pareto-smoothed" if smooth else "not smoothed") in repr(fit)


def test_smoothing_tames_the_largest_weight_and_k_is_the_tails_shape(rng):
    draws = rng.normal(size=(20_000, 1))
    log_weights = np.log(stats.genpareto.rvs(0.4, size=20_000, random_state=rng))
    log_weights[log_weights.argmax()] += 2
    smoothed, raw = (centre(draws, log_weights, smooth=smooth) for smooth in (True, False))
    assert smoothed.pareto_k == raw.pareto_k == pytest.approx(0.4, abs=0.15)
    assert smoothed.ess > 2 * raw.ess


def test_every_form_of_weights_gives_one_result(rng):
    draws = rng.normal(size=(2, 400, 1))
    values = 0.3 * draws[..., 0]
    trace = trace_of(draws, ratio=values)
    labelled = trace["sample_stats"]["ratio"]
    expected = centre(draws, values).vector
    shuffled = labelled.isel(chain=[1, 0], draw=rng.permutation(400)).T
    stacked = labelled.stack(sample=["draw", "chain"])
    for form in ("ratio", values.ravel(), values.tolist(), labelled, shuffled, stacked):
        assert centre(trace, form).vector == expected
    assert (
        centre(trace["posterior"].to_dataset().assign(ratio=labelled), "ratio").vector == expected
    )
    thinned = trace.isel(draw=slice(None, None, 2))
    assert centre(thinned, labelled).vector == centre(draws[:, ::2], values[:, ::2]).vector
    assert np.array_equal(values, 0.3 * draws[..., 0])


@pytest.mark.parametrize("size", [5, 400])
def test_equal_weights_change_nothing(rng, size):
    draws = rng.normal(size=(size, 1))
    fit, plain = centre(draws, -7 + 1e-14 * rng.normal(size=size)), centre(draws, None)
    assert (fit.vector, fit.depth) == (plain.vector, plain.depth)
    assert fit.ess == pytest.approx(size) and math.isnan(fit.pareto_k)
    assert plain.ess is plain.pareto_k is None
    assert pmd.summary(fit).equals(pmd.summary(plain))


def test_minus_infinity_drops_a_draw(rng):
    draws = rng.normal(size=(2000, 1))
    kept, log_weights = draws[:, 0] > 0, -0.3 * draws[:, 0]
    fit = centre(draws, np.where(kept, log_weights, -np.inf))
    alone = centre(draws[kept], log_weights[kept])
    assert (*fit.vector, fit.pareto_k) == pytest.approx((*alone.vector, alone.pareto_k))


@pytest.mark.parametrize(
    ("log_weights", "error", "message"),
    [
        ([0, 0, np.nan, 0], ValueError, "NaN at chain 1, draw 0"),
        ([0, np.inf, 0, 0], ValueError, "infinity at chain 0, draw 1"),
        ([-np.inf] * 4, ValueError, "no draw has any weight"),
        ([0, 0, 0], ValueError, r"shape \(3,\).*\(2, 2\)"),
        (0.0, ValueError, "one value for each draw"),
        ([True] * 4, TypeError, "booleans"),
        (list("abcd"), TypeError, "holds text"),
        ("missing", ValueError, "no variable 'missing'.*'ratio'"),
        (xr.DataArray(np.zeros((2, 2)), {"chain": [0, 1], "draw": [5, 6]}), ValueError, "labelled"),
    ],
)
def test_bad_weights_are_refused(log_weights, error, message):
    with pytest.raises(error, match=message):
        centre(trace_of(np.arange(4.0).reshape(2, 2, 1), ratio=np.zeros((2, 2))), log_weights)


def test_a_name_needs_a_trace_and_smooth_is_a_flag():
    with pytest.raises(ValueError, match="the draws are an array"):
        centre([[0.0], [1.0]], "ratio")
    with pytest.raises(TypeError, match="True or False"):
        centre([[0.0], [1.0]], [0, 0], smooth="no")


def pareto_log_weights(shape, size):
    return np.log(stats.genpareto.ppf((np.arange(size) + 0.5) / size, shape))


@pytest.mark.parametrize(
    ("log_weights", "advice"),
    [
        (pareto_log_weights(1.2, 4000), "Pareto k is 1.*NUTS"),
        (pareto_log_weights(0.62, 100), "above the 0.50 allowed.*Take at least"),
        (-100 * np.arange(500.0), "Pareto k is inf"),
        (np.where(np.arange(500) < 3, 0, -np.inf), "effective sample size of 3 from 500"),
    ],
)
def test_unreliable_weights_are_refused_unless_insisted_on(rng, log_weights, advice):
    draws = rng.normal(size=(len(log_weights), 1))
    with pytest.raises(ValueError, match=f"unreliable.*{advice}.*smooth=False") as refusal:
        centre(draws, log_weights)
    assert "effective sample size of" in str(refusal.value)
    with pytest.warns(UserWarning, match=f"cannot be trusted.*{advice}"):
        fit = centre(draws, log_weights, smooth=False)
    for notes in (fit.notes, pmd.summary(fit).attrs["notes"], pmd.compare(fit).attrs["notes"]):
        assert any("cannot be trusted" in note for note in notes)


def test_a_heavy_tail_of_tiny_differences_is_no_reason_to_refuse(rng):
    fit = centre(rng.normal(size=(4000, 1)), 1e-6 * np.exp(pareto_log_weights(1.0, 4000)))
    assert fit.pareto_k > 0.7 and fit.ess > 3990


def test_more_draws_allow_a_higher_k(rng):
    assert 0.55 < centre(rng.normal(size=(4000, 1)), pareto_log_weights(0.62, 4000)).pareto_k < 0.7


def test_cmdstan_laplace_draws_move_towards_the_exact_posterior(shared):
    draws = pd.read_csv(shared / "traces/cmdstan/bernoulli-1-laplace.csv", comment="#")
    fit = centre(draws[["theta"]], draws["log_p__"] - draws["log_q__"])
    # Two successes in ten under a flat prior.
    exact, row = stats.beta(3, 9), pmd.summary(fit).iloc[0]
    assert abs(row["mean"] - exact.mean()) < min(3 * row["mcse_mean"], 0.02)
    assert abs(row["mean"] - exact.mean()) < abs(draws["theta"].mean() - exact.mean())


def test_the_first_row_of_cmdstan_advi_is_pointed_out(shared):
    draws = pd.read_csv(shared / "traces/cmdstan/bernoulli-1-variational.csv", comment="#")
    with pytest.warns(UserWarning, match="drop the first row"):
        centre(draws[["theta"]], draws["log_p__"] - draws["log_g__"], smooth=False)


def test_pathfinder_draws_that_cmdstan_resampled_are_not_weighted_twice(rng):
    draws = rng.choice(rng.normal(size=100), (1, 200))
    trace = trace_of(draws[..., None], lp_approx=-(draws**2) / 2)
    assert "already resampled" in repr(centre(trace, None))
    with pytest.raises(ValueError, match="count them twice"):
        centre(trace, "lp_approx")


def test_pathfinders_own_pareto_k_is_refused_if_bad_and_there_is_no_model(rng):
    trace = trace_of(rng.normal(size=(1, 200, 1)))
    trace["pathfinder"] = xr.Dataset({"importance_sampling_method": "psis", "pareto_k": 1.4})
    with pytest.raises(ValueError, match=r"Pareto k is 1\.40.*posterior group alone"):
        centre(trace, None)
    assert centre(trace["posterior"], None).pareto_k is None
    trace["pathfinder"]["pareto_k"] = 0.4
    assert "not reweighted" in repr(centre(trace, None)) and centre(trace, None).pareto_k is None
    trace["pathfinder"]["importance_sampling_method"] = "psir"
    assert centre(trace, None).pareto_k == 0.4
