"""The median stays exact with outlying draws and nearly parallel rows, and lies inside its set."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import pmdepth as pmd
from pmdepth.core import nearest as solver
from tests import reference

pytestmark = pytest.mark.filterwarnings("ignore:Chains? .* differently")
seeds = st.integers(0, 2**32)


def plain_depth(family, draws, X, point, offset=0.0):
    """The depth by its definition, with no tolerance at all."""
    if family == "bernoulli":
        return reference.decision_depths(draws, X, point, -offset).min()
    gaps = X @ (draws - point).T
    return np.minimum((gaps >= 0).mean(axis=1), (gaps <= 0).mean(axis=1)).min()


@given(
    seeds,
    st.sampled_from(["bernoulli", "gaussian"]),
    st.sampled_from([1, 3, 100, 180]),
    st.sampled_from([1e7, 1e9, 1e12, 1e16, 1e100]),
    st.sampled_from([0.0, 1e5]),
)
@pytest.mark.slow
def test_how_far_out_some_draws_lie_changes_no_depth(seed, family, count, far, shift):
    """Far enough out, draws vote the same way at any distance. A shift makes a narrow ridge."""
    rng = np.random.default_rng(seed)
    draws, X = rng.gamma(2, size=(400, 3)) * [1, -1, 0.5], rng.normal(size=(40, 3))
    X[:, 0], direction = 1, np.array([1.0, 0, 0]) if seed % 2 else rng.normal(size=3)
    near, distant = draws.copy(), draws.copy()
    near[:count] += 1e3 * direction
    distant[:count] += far * direction
    X = X[np.abs(X @ direction) > 0.05]
    if family == "bernoulli":
        best = reference.best_decision_depth(near, X, -0.3)
    else:
        best = reference.best_value_depth(near, X)
    change = np.array([[1, shift, 0], [0, 1, 0], [0, 0, 1]])
    fit = pmd.median(distant @ np.linalg.inv(change).T, X @ change, family=family, offset=0.3)
    assert fit.depth == pytest.approx(plain_depth(family, distant, X, change @ fit.vector, 0.3))
    # Among very many outliers the deepest point may lie between the two groups, and the search
    # doubles its radius twice only for a gain of four standard errors.
    assert fit.depth == pytest.approx(best, abs=1e-9 if count < 100 else 2 * 400**-0.5)


def test_the_mean_still_includes_an_outlier(rng):
    draws = rng.normal(size=(400, 2))
    draws[7] = 1e12
    table = pmd.summary(draws, np.eye(2), family="gaussian", kind="stats")
    assert table["mean"].values == pytest.approx(draws.mean(axis=0))
    assert table["predicate_median"].values == pytest.approx(np.median(draws, axis=0), abs=0.02)


@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
def test_an_outlier_leaves_tables_weights_and_delta_right(rng, family):
    draws, X = rng.gamma(2, size=(600, 3)) - 1.5, rng.normal(size=(3000, 3))
    draws[5], counts = -1e14, rng.integers(1, 3, 600)
    fit = pmd.median(draws, X, family=family, log_weights=np.log(counts), smooth=False)
    spelt, table = np.repeat(draws, counts, axis=0), pmd.compare(fit)
    assert fit.depth == pytest.approx(plain_depth(family, spelt, X, fit.vector))
    assert fit.depth > 0.4
    expected = plain_depth(family, spelt, X, np.median(spelt, axis=0))
    assert table.loc["marginal_median", "depth"] == pytest.approx(expected, abs=1 / 600)
    trimmed = pmd.median(draws, X[:40], family=family, delta=0.1)
    assert trimmed.depth >= pmd.median(draws, X[:40], family=family).depth > 0.4


@given(seeds, st.integers(3, 7))
def test_nearly_parallel_rows_reach_the_linear_programs_depth(seed, digits):
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 6)
    draws = rng.gamma(3, size=(rng.choice([61, 100]), size))
    X = np.repeat(rng.normal(size=(rng.integers(1, size + 1), size)), 6, axis=0)
    X += 10.0**-digits * rng.normal(size=X.shape)
    fit = pmd.median(draws, X, family="gaussian")
    best = reference.best_value_depth(draws, X)
    assert fit.depth > best or reference.is_deepest(fit, best, draws, X)
    assert fit.depth <= reference.value_depths(draws, X, fit.vector, 2e-8).min() + 1e-9


@given(seeds, st.sampled_from([0.0, 0.1]))
@pytest.mark.slow
def test_a_value_median_needs_no_tolerance_where_its_set_has_an_inside(seed, delta):
    rng = np.random.default_rng(seed)
    draws, X = rng.gamma(3, size=(200, 3)), rng.normal(size=(15, 3))
    fit = pmd.median(draws, X, family="gaussian", delta=delta)
    kept = np.delete(X, list(fit.set_aside), axis=0)
    assert plain_depth("gaussian", draws, kept, fit.vector) == pytest.approx(fit.depth)


@given(seeds, st.sampled_from([1, -1, -2, -4]))
def test_no_flag_of_the_first_solver_is_taken_on_trust(seed, status):
    rng = np.random.default_rng(seed)
    directions = rng.normal(size=(rng.integers(2, 60), 4))
    lower = directions @ rng.normal(size=4) - rng.normal(1.5, 1, len(directions))
    lower[0], upper = 0.5, np.where(rng.random(len(lower)) < 0.3, np.abs(lower) + 4, np.inf)
    expected = solver.shortest_step(directions, lower, upper)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("daqp.solve", lambda *_, **__: (np.zeros(4), 0, status, {}))
        step, conflict, _ = solver.step_or_conflict(directions, lower, upper)
    checked = conflict if step is None else slice(None)
    matrix = np.vstack([-directions[checked], directions[checked]])
    ends = np.append(-lower[checked], upper[checked].clip(max=1e9))
    feasible = linprog(np.zeros(4), matrix, ends, bounds=(None, None)).status == 0
    assert feasible == (step is not None) == (expected is not None)
    if feasible:
        np.testing.assert_allclose(step, expected, atol=1e-7)
