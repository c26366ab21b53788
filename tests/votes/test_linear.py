"""The search among linear rules, against brute force."""

from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given
from scipy import sparse
from scipy.special import softmax

import pmdepth as pmd
from pmdepth.core.trimming import conflicts, search
from tests.votes.builders import brute_force, curved, recount, vote_problems


@given(vote_problems(2, 8))
@pytest.mark.slow
def test_two_classes_equal_brute_force(problem):
    shares, X, aside = problem
    fit = pmd.median_from_votes(shares[:, 1], X, delta=aside / len(X))
    assert fit.exact
    assert fit.depth == pytest.approx(recount(fit, shares, X))
    assert fit.depth == pytest.approx(brute_force(shares, X, aside))


@given(vote_problems(3, 5))
@pytest.mark.slow
def test_class_shares_equal_brute_force(problem):
    shares, X, aside = problem
    fit = pmd.median_from_votes(shares, X, delta=aside / len(X))
    assert fit.exact
    assert fit.depth == pytest.approx(recount(fit, shares, X))
    assert fit.depth == pytest.approx(brute_force(shares, X, aside))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("branches", "rows"), [(conflicts.BRANCHES, 20), (0, 9)])
@pytest.mark.slow
def test_each_exact_method_alone_finds_the_best_intervals(monkeypatch, seed, branches, rows):
    """On a line, a linear rule gives each class one interval: all of those can be tried."""
    monkeypatch.setattr(search, "minimise_misses", lambda constraints, allowance, start: start)
    monkeypatch.setattr(conflicts, "IDLE_EXCHANGES", 0)
    monkeypatch.setattr(conflicts, "TRIES", 1)
    monkeypatch.setattr(conflicts, "BRANCHES", branches)
    shares, aside = np.random.default_rng(seed).dirichlet(np.ones(3), rows), seed % 3
    at = np.arange(rows)
    best = max(
        np.sort(shares[at, np.select([at < low, at < high], order[:2], order[2])])[aside]
        for order in permutations(range(3))
        for low, high in product(range(rows + 1), repeat=2)
    )
    fit = pmd.median_from_votes(shares, at, intercept=True, delta=aside / rows)
    assert fit.exact and fit.depth == pytest.approx(best)


def test_large_class_shares_are_not_certified(rng, monkeypatch):
    monkeypatch.setattr(conflicts, "SOLVES", 100)
    X = rng.normal(size=(700, 4))
    shares = softmax(np.sin(X @ rng.normal(size=(4, 5))), axis=1)
    fit = pmd.median_from_votes(shares, X, intercept=True)
    assert not fit.exact and "not certified" in repr(fit)
    assert fit.depth == pytest.approx(recount(fit, shares, X))


@pytest.mark.parametrize("case", ["wells", "cancer", "cancer_separated"])
def test_a_linear_posterior_s_votes_give_its_depth_and_a_good_rule(shared, case):
    with np.load(shared / "cases" / f"{case}.npz") as file:
        draws, X, X_test, votes = (
            file[name].astype(float) for name in ("draws", "X", "X_test", "test_votes")
        )
    fit = pmd.median_from_votes(draws @ X.T > 0, X)
    assert fit.exact and fit.depth == pytest.approx(pmd.median(draws, X, family="bernoulli").depth)
    assert np.mean(fit.predict(X_test) != (votes > 0.5)) < 0.03


def test_delta_rescues_a_class_that_cannot_follow(rng):
    votes, X = curved(rng, 150)
    plain, fit = (pmd.median_from_votes(votes, X, intercept=True, delta=x) for x in (0, 0.1))
    plain_depths = np.sort(np.where(plain.predict(), votes, 1 - votes))
    assert plain.depth < 0.1 and fit.depth > max(0.4, plain_depths[15])
    depths = np.where(fit.predict(), votes, 1 - votes)
    np.testing.assert_allclose(depths[list(fit.set_aside)], np.sort(depths)[:15])


def test_units_order_storage_and_redundant_columns_change_nothing(rng):
    votes, X = curved(rng, 80, 3)
    new = rng.normal(size=(200, 3))
    fit = pmd.median_from_votes(votes, X, intercept=True)
    moved = pmd.median_from_votes(
        votes[::-1], X[::-1] * [1e-8, 1, 1e8] + [0, 1e4, 0], intercept=True
    )
    assert (moved.predict(new * [1e-8, 1, 1e8] + [0, 1e4, 0]) == fit.predict(new)).all()
    stored = pmd.median_from_votes(votes, sparse.csr_matrix(X), intercept=True)
    np.testing.assert_allclose(stored.vector, fit.vector)
    redundant = np.column_stack([X, np.ones(80), X[:, 0] + 2, np.zeros(80)])
    assert pmd.median_from_votes(votes, redundant).depth == fit.depth
    assert "origin" in repr(pmd.median_from_votes(votes, X)) and "origin" not in repr(fit)


@pytest.mark.parametrize("share", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("options", [{"intercept": True}, {"hypotheses": "kernel"}])
def test_one_vote_on_every_row(rng, share, options):
    fit = pmd.median_from_votes(np.full(20, share), rng.normal(size=(20, 2)), **options)
    assert fit.exact and fit.depth == max(share, 1 - share)
