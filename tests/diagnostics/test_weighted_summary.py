"""`summary` under importance weights."""

import numpy as np
import pytest
from scipy import signal, stats

import pmdepth as pmd


def summarise(draws, log_weights, **options):
    arguments = {"family": "gaussian", "log_weights": log_weights, "smooth": False}
    return pmd.summary(draws, np.eye(draws.shape[-1]), **arguments, **options)


def test_statistics_are_those_of_the_target(rng):
    draws, target = rng.exponential(4, size=(4, 10_000, 1)), stats.gamma(3)
    log_weights = target.logpdf(draws[..., 0]) - stats.expon.logpdf(draws[..., 0], scale=4)
    row = summarise(draws, log_weights, ci_prob=0.8).iloc[0]
    expected = [target.mean(), target.median(), target.std(), *target.interval(0.8)]
    columns = ["mean", "marginal_median", "sd", "eti80_lb", "eti80_ub"]
    assert row[columns].tolist() == pytest.approx(expected, rel=0.02)

    row = summarise(draws, log_weights, ci_prob=0.8, ci_kind="hdi", kind="stats").iloc[0]
    ends = row[["hdi80_lb", "hdi80_ub"]].to_numpy()
    assert np.diff(target.cdf(ends)) == pytest.approx(0.8, abs=0.01)
    assert target.pdf(ends[0]) == pytest.approx(target.pdf(ends[1]), rel=0.25)


def test_the_hdi_is_the_shortest_interval_of_repeated_draws(rng):
    draws, counts = rng.gamma(2, size=(20, 1)), rng.integers(1, 6, 20)
    repeated = np.repeat(draws[:, 0], counts)
    pairs = [(a, b) for a in repeated for b in repeated]
    holding = [(a, b) for a, b in pairs if np.mean((a <= repeated) & (repeated <= b)) >= 0.7]
    row = summarise(draws, np.log(counts), ci_prob=0.7, ci_kind="hdi").iloc[0]
    assert (row["hdi70_lb"], row["hdi70_ub"]) == min(holding, key=lambda ends: ends[1] - ends[0])


@pytest.mark.parametrize("autocorrelation", [0, 0.8])
@pytest.mark.slow
def test_monte_carlo_errors_match_the_scatter_of_repeated_runs(rng, autocorrelation):
    noise = rng.normal(size=(1000, 2, 1000)) * np.sqrt(1 - autocorrelation**2)
    runs = signal.lfilter([1], [1, -autocorrelation], noise)
    tables = [summarise(x[..., None], 0.5 * x).iloc[0] for x in runs[:16]]
    shares = np.exp(0.5 * runs) / np.exp(0.5 * runs).sum(axis=(1, 2), keepdims=True)
    means = (shares * runs).sum(axis=(1, 2))
    sds = np.sqrt((shares * runs**2).sum(axis=(1, 2)) - means**2)
    assert np.mean([x["mcse_mean"] for x in tables]) == pytest.approx(means.std(), rel=0.25)
    assert np.mean([x["mcse_sd"] for x in tables]) == pytest.approx(sds.std(), rel=0.25)
    assert np.mean([x["ess_bulk"] for x in tables]) == pytest.approx(1 / means.var(), rel=0.4)


@pytest.mark.parametrize("autocorrelation", [-0.5, 0, 0.9])
@pytest.mark.parametrize(("ci_prob", "configured"), [(None, 0.89), (0.5, 0.89), (0.99, 0.6)])
def test_nearly_equal_weights_give_arvizs_diagnostics(rng, autocorrelation, ci_prob, configured):
    import arviz_base
    import arviz_stats

    draws = signal.lfilter([1], [1, -autocorrelation], rng.normal(size=(4, 252, 3)), axis=1)
    draws[..., 1], draws[..., 2] = np.exp(draws[..., 1] / 3), draws[..., 2].round()
    with arviz_base.rc_context({"stats.ci_prob": configured}):
        trace = arviz_base.from_dict({"posterior": {"coef": draws}})
        theirs = arviz_stats.summary(trace, ci_prob=ci_prob, round_to="none")
        ours = summarise(draws, 1e-8 * rng.normal(size=(4, 252)), ci_prob=ci_prob)
    np.testing.assert_allclose(ours["ess_tail"], theirs["ess_tail"], rtol=1e-4)
    np.testing.assert_allclose(ours["mcse_mean"], theirs["mcse_mean"], rtol=1e-4)
    np.testing.assert_allclose(ours["ess_bulk"], theirs["ess_bulk"], rtol=0.02)


@pytest.mark.filterwarnings("ignore:The result cannot be trusted")
def test_a_dominant_draw_and_a_fixed_coefficient_have_honest_diagnostics(rng):
    draws = np.column_stack([rng.normal(size=400), np.full(400, 0.3)])
    table = summarise(draws, 20.0 * (np.arange(400) == 7))
    assert list(table) == list(summarise(draws, None))
    assert (table[["ess_bulk", "ess_tail"]] < 1.01).all(axis=None)
    assert table.iloc[1][["mean", "sd", "eti89_lb"]].tolist() == [0.3, 0, 0.3]
    assert "sd" not in summarise(draws, draws[:, 0], kind="diagnostics")
