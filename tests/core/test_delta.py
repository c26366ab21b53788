"""`median(delta=)` against the plain search on every choice of rows, and other references."""

from contextlib import nullcontext
from itertools import combinations
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import Bounds, LinearConstraint, milp, nnls

import pmdepth as pmd
from pmdepth import progress
from pmdepth.core.trimming import conflicts, search
from tests import reference
from tests.problems import cloud, problems

BEST = {"bernoulli": reference.best_decision_depth, "gaussian": reference.best_value_depth}
COUNT = {"bernoulli": reference.decision_depths, "gaussian": reference.value_depths}


def choices(rows, aside):
    return [list(kept) for kept in combinations(range(rows), rows - aside)]


def two_camps(rng, rows, size=2, draws=21):
    """Draws on a circle about the origin, whose vote no single draw or line can follow."""
    angles = rng.uniform(0, 2 * np.pi, draws)
    around = np.column_stack([np.cos(angles), np.sin(angles), rng.normal(size=(draws, size - 2))])
    return around, rng.normal(size=(rows, size))


@settings(max_examples=settings().max_examples // 2)
@given(problems(most_rows=6, most_draws=14), st.integers(1, 2), st.sampled_from(list(BEST)))
def test_equals_brute_force(problem, aside, family):
    draws, X = problem
    aside = min(aside, len(X) - 1)
    fit = pmd.median(draws, X, family=family, delta=aside / len(X))
    best = max(BEST[family](draws, X[kept]) for kept in choices(len(X), aside))
    assert fit.exact
    assert reference.is_deepest(fit, best, draws, X, choices(len(X), aside))
    assert fit.depth == pytest.approx(np.sort(COUNT[family](draws, X, fit.vector))[aside])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", list(BEST))
def test_the_program_alone_reaches_the_optimum(monkeypatch, seed, family):
    monkeypatch.setattr(search, "minimise_misses", lambda demands, allowance, start: start)
    monkeypatch.setattr(conflicts, "IDLE_EXCHANGES", 0)
    draws, X = two_camps(np.random.default_rng(seed), 8, draws=11)
    fit = pmd.median(draws, X, family=family, delta=0.25)
    assert fit.exact
    assert fit.depth == pytest.approx(max(BEST[family](draws, X[x]) for x in choices(8, 2)))


@pytest.mark.parametrize("seed", range(3))
def test_a_big_m_program_agrees_on_forty_rows(seed):
    rng = np.random.default_rng(seed)
    draws, X = cloud(rng, "skewed", 50, 2), rng.normal(size=(40, 2))
    fit = pmd.median(draws, X, family="gaussian", delta=0.1)
    ordered = np.sort(X @ draws.T, axis=1)

    def fewest_missed(count):
        free, each = np.r_[np.full(2, -np.inf), np.zeros(40)], 50 * np.eye(40)
        bands = [
            LinearConstraint(np.hstack([X, each]), lb=ordered[:, count - 1]),
            LinearConstraint(np.hstack([X, -each]), ub=ordered[:, -count]),
        ]
        whole = np.isfinite(free).astype(int)
        return round(milp(whole, integrality=whole, bounds=Bounds(free), constraints=bands).fun)

    assert fit.exact
    assert fewest_missed(round(50 * fit.depth)) <= 4 < fewest_missed(round(50 * fit.depth) + 1)


@pytest.mark.parametrize("predicates", ["decision", "value"])
@pytest.mark.parametrize("kind", ["categorical", "ordinal", "weighted"])
def test_a_row_goes_with_all_its_predicates_and_weights_count(rng, kind, predicates):
    X, options = rng.normal(size=(7, 2)), {"family": kind, "predicates": predicates}
    if kind == "categorical":
        draws = cloud(rng, "skewed", 30, 6).reshape(30, 2, 3)
    elif kind == "ordinal":
        cuts = np.sort(rng.normal(size=(1, 30, 2)), axis=-1)
        slopes = cloud(rng, "skewed", 30, 2)[None]
        draws = xr.Dataset(
            {"b": (("chain", "draw", "j"), slopes), "c": (("chain", "draw", "k"), cuts)}
        )
        options |= {"coef": "b", "cutpoints": "c"}
    else:
        draws = two_camps(rng, 7, draws=60)[0]
        options |= {"family": "bernoulli", "log_weights": rng.random(60), "smooth": False}
    fit = pmd.median(draws, X, delta=0.3, **options)
    best = max(pmd.median(draws, X[kept], **options).depth for kept in choices(7, 2))
    assert fit.exact and len(fit.set_aside) == 2
    assert fit.depth == pytest.approx(best) == pmd.depth(fit)
    if kind == "ordinal":
        assert np.diff(fit.coef["c"]) > 0


def test_the_rows_set_aside_are_named_shallowest_first(rng):
    X = pd.DataFrame(rng.normal(size=(100, 2)), [f"case {at}" for at in range(100)], ["a", "b"])
    fit = pmd.median(cloud(rng, "skewed", 80, 2), X, family="bernoulli", delta=0.29)
    depths = pmd.depth(fit, pointwise=True)
    assert len(fit.set_aside) == 29
    assert depths[list(fit.set_aside)].tolist() == sorted(depths)[:29]
    assert depths.drop(list(fit.set_aside)).min() == fit.depth


def test_it_is_the_nearest_deepest_point_on_the_rows_kept(rng):
    draws, X = cloud(rng, "skewed", 400, 3), rng.normal(size=(60, 3))
    fit = pmd.median(draws, X, family="gaussian", delta=0.1)
    kept = np.delete(X, fit.set_aside, axis=0)
    ordered, count = np.sort(kept @ draws.T, axis=1), round(400 * fit.depth)
    at_lower = np.isclose(kept @ fit.vector, ordered[:, count - 1], atol=1e-7, rtol=0)
    at_upper = np.isclose(kept @ fit.vector, ordered[:, -count], atol=1e-7, rtol=0)
    # At the nearest point the pull of the centre is balanced by the bands that it touches.
    pull = np.linalg.solve(np.cov(draws.T), fit.vector - fit._problem.oracle.centre)
    assert np.linalg.norm(pull) > 0.01
    assert nnls(np.vstack([kept[at_lower], -kept[at_upper]]).T, pull)[1] < 1e-6


@pytest.mark.parametrize("sampled", [False, True])
def test_the_heuristic_says_so_beats_the_plain_median_and_repeats(rng, monkeypatch, sampled):
    monkeypatch.setattr(conflicts, "SOLVES", 60)
    monkeypatch.setattr(search, "SAMPLE_ROWS", 300 if sampled else 5000)
    draws, X = cloud(rng, "skewed", 500, 5), rng.normal(size=(600, 5))
    fit, again = (pmd.median(draws, X, family="gaussian", delta=0.1) for _ in range(2))
    assert not fit.exact
    assert "not certified" in fit.notes[-1] and "budget of 60 " in fit.notes[-1]
    assert ("sample of 300" in fit.notes[-1]) == sampled
    assert (
        fit.depth == pmd.depth(fit) > pmd.depth(pmd.median(draws, X, family="gaussian"), delta=0.1)
    )
    np.testing.assert_array_equal(fit.vector, again.vector)


def test_less_than_one_row_is_the_plain_median(rng):
    draws, X = two_camps(rng, 30)
    fit, plain = (pmd.median(draws, X, family="bernoulli", delta=delta) for delta in (0.03, 0))
    assert fit.exact and fit.set_aside == ()
    np.testing.assert_array_equal(fit.vector, plain.vector)


def test_a_real_posterior_reaches_the_vote(shared):
    with np.load(shared / "cases" / "cancer.npz") as case:
        draws, X = case["draws"].astype(float), case["X"].astype(float)
    votes = (X @ draws.reshape(-1, X.shape[1]).T > 0).mean(axis=1)
    fit = pmd.median(draws, X, family="bernoulli", delta=0.05)
    assert fit.exact
    assert fit.depth == pytest.approx(np.sort(np.maximum(votes, 1 - votes))[len(X) // 20])


@pytest.mark.parametrize("shown", [True, False])
def test_the_bar_follows_the_budget(rng, monkeypatch, shown):
    bar = MagicMock()
    monkeypatch.setattr(progress, "PATIENCE", -1)
    monkeypatch.setattr(progress, "_bar", lambda: nullcontext(bar))
    monkeypatch.setattr(conflicts, "SOLVES", 60)
    # An easy problem is proved at once, and spends none of the budget.
    for _ in range(20):
        bar.reset_mock()
        fit = pmd.median(*two_camps(rng, 200, 4), family="bernoulli", delta=0.1, progressbar=shown)
        if not fit.exact:
            break
    moves = [(call.kwargs["completed"], call.kwargs["total"]) for call in bar.update.call_args_list]
    spent = [done for done, total in moves if total == 60]
    assert len(spent) > 5 if shown else not moves
    assert spent == sorted(set(spent))
    assert all(0 <= done <= total for done, total in moves)
