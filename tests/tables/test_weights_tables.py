"""The summary under weights, the unbiased depth, and judging an approximation."""

import numpy as np
import pytest
from scipy import signal, stats

import pmdepth as pmd
from tests import reference

ONE_ROW = np.ones((1, 1))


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


def narrowed(rng, size):
    """Draws of N(0, 2), and their exact ratios to N(1, 1), which peak at 2 exp(1 / 6)."""
    draws = rng.normal(0, 2, (size, 1))
    return draws, stats.norm.logpdf(draws[:, 0], 1) - stats.norm.logpdf(draws[:, 0], 0, 2)


def test_the_unnormalised_estimate_is_unbiased_and_within_its_bound(rng):
    cap, truth, errors = 2 * np.exp(1 / 6), stats.norm.cdf(1), []
    for _ in range(300):
        draws, log_ratios = narrowed(rng, 20)
        found = pmd.unbiased_depth(
            draws, ONE_ROW, family="bernoulli", log_weights=log_ratios, point=[1.0], cap=cap
        )
        assert found["depth"] == pytest.approx(np.mean(np.exp(log_ratios) * (draws[:, 0] > 0)))
        errors.append(found["depth"] - truth)
    assert abs(np.mean(errors)) < 3 * stats.sem(errors)
    assert np.mean(np.abs(errors) > found["error_bound"]) < 0.05
    assert 2 * np.exp(-2 * 20 * found["error_bound"] ** 2 / cap**2) == pytest.approx(0.05)


def test_the_bound_on_the_least_depth_covers_both_sides_of_every_row(rng):
    draws, log_ratios = narrowed(rng, 1000)
    X = np.array([[1.0], [-2.0], [3.0]])
    fit = pmd.median(draws, X, family="gaussian", log_weights=log_ratios - 50)
    options = {"point": [0.2], "log_evidence": -50, "prob": 0.9}
    rows = pmd.unbiased_depth(fit, cap=3, pointwise=True, **options)
    least = pmd.unbiased_depth(fit, cap=3, **options)
    assert np.allclose(rows["depth"], np.mean(np.exp(log_ratios) * (draws[:, 0] <= 0.2)))
    assert least["depth"] == rows["depth"].min()
    for sides, bound in [(2, rows["error_bound"][0]), (6, least["error_bound"])]:
        assert sides * 2 * np.exp(-2 * 1000 * bound**2 / 9) == pytest.approx(0.1)
    assert np.isnan(pmd.unbiased_depth(fit, **options)["error_bound"])
    assert len(pmd.unbiased_depth(fit, X[:2], pointwise=True, **options)) == 2


def test_the_unbiased_depth_checks_its_assumptions(rng):
    draws, log_ratios = narrowed(rng, 1000)
    fit = pmd.median(draws, ONE_ROW, family="bernoulli", log_weights=log_ratios)
    for options, message in [
        ({"cap": 1.5}, "above cap=1.5"),
        ({"cap": 0.5}, "1 or more"),
        ({"prob": 95}, "between 0 and 1"),
        ({"log_evidence": np.nan}, "finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            pmd.unbiased_depth(fit, point=[1.0], **options)
    with pytest.warns(UserWarning, match="not 1.*log_evidence"):
        pmd.unbiased_depth(fit, point=[1.0], log_evidence=3)
    with pytest.raises(ValueError, match="no density ratios"):
        pmd.unbiased_depth(draws, ONE_ROW, family="bernoulli", point=[1.0])


def test_compare_judges_an_approximation_by_its_depth_under_reference_draws(rng):
    exact, X = rng.normal(size=(4000, 2)), rng.normal(size=(30, 2))
    shifted = rng.normal(0.6, 1.3, size=(4000, 2))
    log_weights = (stats.norm.logpdf(shifted) - stats.norm.logpdf(shifted, 0.6, 1.3)).sum(axis=1)
    plain = pmd.median(shifted, X, family="gaussian")
    repaired = pmd.median(shifted, X, family="gaussian", log_weights=log_weights)
    points = {"plain": plain, "repaired": repaired, "its mean": pmd.summary(repaired)["mean"]}
    depths = pmd.compare(pmd.median(exact, X, family="gaussian"), points=points)["depth"]
    assert depths["plain"] == pytest.approx(reference.value_depths(exact, X, plain.vector).min())
    assert depths["plain"] < 0.25 and min(depths["repaired"], depths["its mean"]) > 0.45
