"""What must make no difference, and degenerate input that must simply work."""

import numpy as np
import pytest

import pmdepth as pmd
from tests import reference
from tests.problems import logistic

pytestmark = pytest.mark.parametrize("family", ["bernoulli", "gaussian"])


@pytest.fixture
def problem(rng):
    draws, X, _ = logistic(rng, n_rows=2500)
    return draws.reshape(-1, 4), X


def assert_same(fit, other, back=lambda vector: vector):
    assert other.depth == fit.depth
    np.testing.assert_allclose(back(other.vector), fit.vector, atol=1e-7)


def test_repeated_calls_give_the_same_bits(problem, family):
    first, second = (pmd.median(*problem, family=family) for _ in range(2))
    np.testing.assert_array_equal(first.vector, second.vector)


def test_order_and_duplicates(problem, family, rng):
    draws, X = problem
    shuffled = rng.permutation(np.vstack([X, X[:700]]))
    other = pmd.median(rng.permutation(np.vstack([draws, draws])), shuffled, family=family)
    assert_same(pmd.median(draws, X, family=family), other)


def test_units(problem, family):
    (draws, X), units = problem, np.array([1, 1e-6, 1e6, 3.7])
    other = pmd.median(draws / units, X * units, family=family)
    assert_same(pmd.median(draws, X, family=family), other, lambda vector: vector * units)


def test_origin_and_rotation(problem, family, rng):
    (draws, X), change = problem, np.eye(4)
    change[1:, 1:], change[0, 1:] = rng.normal(size=(3, 3)), [2000, 0, -50]
    other = pmd.median(draws @ np.linalg.inv(change).T, X @ change, family=family)
    assert_same(pmd.median(draws, X, family=family), other, lambda vector: change @ vector)


def test_single_precision(problem, family):
    single = [each.astype(np.float32) for each in problem]
    fit = pmd.median(*single, family=family)
    assert fit.vector.dtype == np.float64
    assert_same(fit, pmd.median(*(each.astype(float) for each in single), family=family))


def test_zero_rows_and_redundant_columns(problem, family, rng):
    draws, X = problem
    share = rng.normal(size=(len(draws), 1))
    split = np.hstack([draws[:, :3], draws[:, 3:] - share, share, rng.normal(size=share.shape)])
    wide = np.vstack([np.column_stack([X, X[:, 3], np.zeros(len(X))]), np.zeros(6)])
    assert pmd.median(split, wide, family=family).depth == pmd.median(*problem, family=family).depth


def test_fixed_and_zero_sum_coefficients_stay_so(family, rng):
    effects = rng.exponential(size=(300, 4))
    draws = np.column_stack([np.full(300, 0.1), effects - effects.mean(axis=1, keepdims=True)])
    X = np.vstack([rng.normal(size=(80, 5)), [0, 1, 1, 1, 1], [1, 0, 0, 0, 0], [3, 2, 2, 2, 2]])
    fit = pmd.median(draws, X, family=family)
    assert fit.vector[0] == 0.1
    assert abs(fit.vector[1:].sum()) < 1e-14
    assert pmd.depth(fit, pointwise=True).tolist()[-3:] == [1, 1, 1]
    assert fit.depth == pmd.median(draws, X[:80], family=family).depth


def test_more_coefficients_than_rows(family, rng):
    draws, X = rng.exponential(size=(201, 30)) - 0.9, rng.normal(size=(5, 30))
    table = pmd.compare(draws, X, family=family)
    assert table.loc["predicate_median", "depth"] == table.loc["vote", "depth"] > 0.5


def test_too_few_draws_warn(family, rng):
    with pytest.warns(UserWarning, match="span only 4 of the 10|No deep") as caught:
        fit = pmd.median(rng.normal(size=(5, 10)), rng.normal(size=(20, 10)), family=family)
    assert "span only 4 of the 10" in str(caught[0].message)
    assert str(caught[0].message) in fit.notes
    assert caught[0].filename == __file__


def test_one_draw_is_its_own_median(family):
    with pytest.warns(UserWarning, match="one draw"):
        fit = pmd.median([[1.5, -2]], [[1, 1], [1, 0]], family=family)
    assert (fit.vector.tolist(), fit.depth) == ([1.5, -2], 1)


def test_exactly_tied_votes(family, rng):
    half = rng.normal(size=(50, 3))
    table = pmd.compare(np.vstack([half, -half]), rng.normal(size=(40, 3)), family=family)
    assert table.loc["predicate_median", "depth"] == table.loc["vote", "depth"] == 0.5
    assert not table.get("differs", np.zeros(1)).any()


def test_spike_at_zero(family, rng):
    draws = rng.normal(size=(400, 3)) * (rng.random((400, 1)) < 0.4) + [0.2, 0, 0]
    X = np.column_stack([np.ones(60), rng.normal(size=(60, 2))])
    fit = pmd.median(draws, X, family=family)
    counted = reference.value_depths if family == "gaussian" else reference.decision_depths
    assert fit.depth == pytest.approx(counted(draws, X, np.array([0.2, 0, 0])).min())
    assert fit.depth > 0.7


def test_perfect_separation_and_unanimous_votes(family, rng):
    draws = np.abs(rng.standard_cauchy(size=(300, 1))) * 1e3 + 50
    X = np.linspace(-2, 2, 20)[:, None]
    fit = pmd.median(draws, X, family=family, predicates="decision", threshold=0.5)
    assert fit.depth == 1
    if family == "bernoulli":
        np.testing.assert_allclose(fit.predict_proba()[:, 1], X[:, 0] > 0, atol=0.01)
