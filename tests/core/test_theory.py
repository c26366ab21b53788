"""The paper's example, axioms and theorems."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pmdepth as pmd
from tests.problems import problems


def depth(draws, X, point, **kwargs):
    return pmd.depth(draws, X, family="bernoulli", point=point, **kwargs)


def test_the_map_contradicts_the_median_everywhere():
    """Section 2.4.2 with a label noise of 1/3, so that posterior masses are 4 : 2 : 1."""
    size = 16
    pairs = [np.isin(np.arange(size), [at, at + 1]) * 2.0 - 1 for at in range(size - 1)]
    functions = np.array([np.ones(size), -np.ones(size), *pairs])
    right = (functions[:, [0, 2]] > 0).sum(axis=1)
    draws = np.repeat(functions, 2**right, axis=0)
    mode = functions[right.argmax()]

    fit = pmd.median(draws, np.eye(size), family="bernoulli", map_point=mode)
    assert (mode > 0).all()
    assert not fit.predict().any()
    table = pmd.compare(fit)
    assert table.loc["map", "differs"] == size
    assert table.loc["map", "depth"] == pytest.approx(5 / len(draws))
    assert fit.depth == pytest.approx(1 - 8 / len(draws))


@given(problems(), st.integers(0, 99))
def test_axiom_of_invariance(problem, seed):
    (draws, X), rng = problem, np.random.default_rng(seed)
    size = X.shape[1]
    symmetry = np.linalg.qr(rng.normal(size=(size, size)))[0] * rng.uniform(0.5, 2, size)
    point, back = rng.normal(size=size), np.linalg.inv(symmetry).T
    assert depth(draws @ back, X @ symmetry, point @ back) == depth(draws, X, point)


@given(problems(), st.integers(0, 99))
def test_axiom_of_symmetry(problem, seed):
    middle = np.random.default_rng(seed).normal(size=problem[1].shape[1])
    draws = middle + np.vstack([problem[0], -problem[0]])
    assert depth(draws, problem[1], middle) >= 0.5
    assert (
        depth(draws, problem[1], middle) == pmd.median(draws, problem[1], family="bernoulli").depth
    )


@given(problems(), st.integers(0, 11))
def test_axiom_of_monotonicity(problem, at):
    deepest = pmd.median(*problem, family="bernoulli").vector
    ray = [deepest + step * (problem[0][at] + 0.37 - deepest) for step in (0, 0.3, 1, 5)]
    depths = [depth(*problem, point) for point in ray]
    assert depths == sorted(depths, reverse=True)


@given(problems(), st.integers(0, 99))
def test_axiom_of_non_triviality(problem, seed):
    X = problem[1]
    point = np.random.default_rng(seed).normal(size=X.shape[1])
    fit = pmd.median(np.tile(point, (5, 1)), X, family="bernoulli")
    np.testing.assert_array_equal(fit.vector, point)
    assert fit.depth == 1
    assert pmd.depth(fit, point=-point) == (0 if X.any() else 1)


@given(problems(), st.integers(0, 99), st.sampled_from(["decision", "value"]))
def test_level_sets_are_convex(problem, seed, predicates):
    """Theorem 11, at delta = 0."""
    rng = np.random.default_rng(seed)
    corners = problem[0][:3] * 0.3 + rng.normal(0, 0.1, problem[0][:3].shape)
    inside = rng.dirichlet(np.ones(3)) @ corners
    least = min(depth(*problem, corner, predicates=predicates) for corner in corners)
    assert depth(*problem, inside, predicates=predicates) >= least


@pytest.mark.parametrize("size", [1, 3, 8])
def test_the_mean_of_a_log_concave_posterior_has_depth_one_over_e(rng, size):
    """Theorem 6. Independent exponentials attain the bound along each axis."""
    draws = rng.exponential(size=(40_000, size))
    X = np.vstack([np.eye(size), rng.normal(size=(200, size))])
    got = pmd.depth(draws, X, family="gaussian", point=np.ones(size))
    assert got == pytest.approx(1 / np.e, abs=0.01)
