"""Approximate Tukey depths and medians, against exact ones and closed forms.

The search amplifies rounding, so another processor is like another seed. A comment gives the mean
and standard deviation over 16 seeds or more of each figure that is held to a tolerance.
"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pmdepth as pmd
from pmdepth.tukey import whitening
from pmdepth.tukey.median import median_vector
from tests.problems import SHAPES, cloud


def skewed(rng, n_draws, size):
    """Exponential sources, and the badly scaled matrix that mixes them."""
    mixing = rng.normal(size=(size, size)) * 10 ** rng.uniform(-4, 4, size)
    return rng.exponential(size=(n_draws, size)), mixing


@pytest.mark.parametrize("method", ["refined", "random"])
@given(st.integers(0, 2**32), st.sampled_from(SHAPES), st.integers(2, 3))
@pytest.mark.slow
def test_an_approximate_depth_is_a_witnessed_upper_bound(method, seed, shape, size):
    draws = cloud(np.random.default_rng(seed), shape, 40, size)
    points = np.vstack([draws[0], draws.mean(axis=0), np.median(draws, axis=0)])
    found = pmd.tukey_depth(points, draws, method=method, n_directions=50, details=True)
    assert (found.depth >= pmd.tukey_depth(points, draws, method="exact")).all()
    along = np.einsum("pnd,pd->pn", draws - points[:, None], found.direction)
    np.testing.assert_array_equal((along >= -1e-9).mean(axis=1), found.depth)


@pytest.mark.parametrize("weighted", [False, True])
def test_refinement_comes_close_to_the_exact_depth(rng, weighted):
    sources, mixing = skewed(rng, 500, 3)
    draws = sources @ mixing
    points = (draws[:20] + draws.mean(axis=0)) / 2
    options = {"log_weights": -0.5 * sources[:, 0]} if weighted else {}
    exact, refined = (
        pmd.tukey_depth(points, draws, method=method, **options) for method in ("exact", "refined")
    )
    assert 0 <= (refined - exact).mean() < 0.0015  # 0.0003 +- 0.0003


def test_refinement_finds_the_sources_that_sampling_misses(rng):
    sources, mixing = skewed(rng, 2_000, 12)
    point = np.append(2.0, np.full(11, 0.9))
    known = (sources[:, 0] >= 2).mean()
    refined, sampled = (
        pmd.tukey_depth(point @ mixing, sources @ mixing, method=x) for x in ("refined", "random")
    )
    assert known - refined >= 0  # 0.022 +- 0.004
    assert sampled - refined > 0.005  # 0.044 +- 0.011


@pytest.mark.parametrize("weighted", [False, True])
def test_refined_median_comes_close_to_the_exact_one(rng, weighted):
    sources, mixing = skewed(rng, 500, 3)
    draws = sources @ mixing
    options = {"log_weights": -0.5 * sources[:, 0]} if weighted else {}
    best = pmd.tukey_median(draws, **options)
    found = pmd.tukey_median(draws, method="refined", **options)
    assert (best.method, found.method, found.exact) == ("exact", "refined", False)
    assert pmd.tukey_depth(found, draws, **options) == found.depth
    assert best.depth - found.depth <= 0.005  # 0.0013 +- 0.001


@pytest.mark.slow
def test_refined_median_beats_the_mean_and_the_plain_algorithm(rng):
    sources, mixing = skewed(rng, 2_000, 8)
    draws = sources @ mixing
    found, plain = (pmd.tukey_median(draws, method=method) for method in ("refined", "random"))
    points = [found.vector, plain.vector, draws.mean(axis=0)]
    longer = pmd.tukey_depth(points, draws, n_directions=10_000, random_seed=1)
    assert longer[0] - longer[1] > 0  # 0.017 +- 0.006
    assert longer[0] - longer[2] > 0.02  # 0.033 +- 0.004
    assert np.abs(longer[:2] - [found.depth, plain.depth]).max() < 0.003  # 0.0003 +- 0.0003
    assert ((draws - found.vector) @ found.direction >= 0).mean() == found.depth


def test_a_symmetric_posterior_loses_nothing_to_the_mean(rng):
    draws = rng.normal(size=(1_000, 15))
    points = [pmd.tukey_median(draws).vector, draws.mean(axis=0)]
    median, mean = pmd.tukey_depth(points, draws, n_directions=10_000, random_seed=1)
    assert median - mean >= -0.005  # 0.003 +- 0.003, skewed upwards: the least was -0.001


def test_weights_move_the_median_to_the_target(rng):
    draws = rng.normal(size=(4, 1_000, 5))
    target = np.array([0.5, -0.5, 0, 0, 0])
    found = pmd.tukey_median(draws, log_weights=draws @ target)
    np.testing.assert_allclose(found.vector, target, atol=0.1)  # 0.03 +- 0.01
    assert "Pareto k" in repr(found)


def test_the_median_lands_on_a_spike(rng):
    draws = (1 + rng.exponential(size=(1_000, 6))) * (rng.random((1_000, 1)) < 0.4)
    found = pmd.tukey_median(draws)
    assert (found.vector == 0).all()
    assert found.depth == (draws[:, 0] == 0).mean()


@pytest.mark.slow
def test_a_long_trace_is_searched_on_a_sample_and_scored_on_all(rng, monkeypatch):
    monkeypatch.setattr(whitening, "MOST_DRAWS", 1_000)
    draws = rng.exponential(size=(1_501, 3))
    options = {"log_weights": -draws[:, 0], "smooth": False}
    found = pmd.tukey_median(draws, **options)
    points = [found.vector, np.average(draws, axis=0, weights=np.exp(-draws[:, 0]))]
    median, mean = pmd.tukey_depth(points, draws, method="exact", **options)
    assert found.depth == median
    assert not found.exact and "at most" not in repr(found)
    assert median - mean > 0.02  # 0.059 +- 0.006


@pytest.mark.slow
def test_the_seed_and_not_the_units_decides_the_answer(rng):
    draws = rng.exponential(size=(300, 5))
    units = 2.0 ** np.array([20, -20, -33, 0, 20])
    first = pmd.tukey_median(draws)
    np.testing.assert_array_equal(pmd.tukey_median(draws * units).vector, first.vector * units)
    np.testing.assert_array_equal(median_vector(draws[None]), first.vector)
    assert (pmd.tukey_median(draws, random_seed=1).vector != first.vector).any()


def test_a_depth_does_not_depend_on_the_other_points(rng):
    draws = rng.exponential(size=(300, 5))
    points = (draws[:3] + 3) / 4
    alone = [pmd.tukey_depth(point, draws) for point in points]
    np.testing.assert_array_equal(pmd.tukey_depth(points, draws), alone)
