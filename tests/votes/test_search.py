"""`median_from_votes` in each class of hypotheses, against brute force."""

import pickle
from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import ndtr, softmax
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import pmdepth as pmd
from pmdepth.core.trimming import conflicts, search
from pmdepth.votes import linear


def realisable(X, labels, classes):
    """Whether some linear scores put each row's label strictly first."""
    each = np.eye(classes)
    gaps = [
        np.outer(row, each[rival] - each[label]).ravel()
        for row, label in zip(X, labels, strict=True)
        for rival in range(classes)
        if rival != label and (row.any() or label)
    ]
    if not gaps:
        return True
    return linprog(np.zeros(len(gaps[0])), gaps, -np.ones(len(gaps)), bounds=(None, None)).success


def brute_force(shares, X, aside=0):
    """Try every labelling of the rows, the deepest first."""
    labellings = np.array(list(product(range(shares.shape[1]), repeat=len(X))))
    depths = np.sort(shares[np.arange(len(X)), labellings], axis=1)[:, aside]
    order = np.argsort(-depths)
    return next(depths[at] for at in order if realisable(X, labellings[at], shares.shape[1]))


def recount(fit, shares, X):
    return np.sort(shares[np.arange(len(shares)), fit.predict(X)])[len(fit.set_aside)]


def both(positive):
    return np.column_stack([1 - positive, positive])


def curved(rng, rows, size=2):
    X = rng.normal(size=(rows, size))
    return ndtr(2 * X[:, 0] + X[:, 1] ** 2 - 1).round(3), X


@st.composite
def polls(draw, classes, most_rows):
    """Shares of twenty draws, and a design with repeated and zero rows or with a constant."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows = draw(st.integers(most_rows - 3, most_rows))
    X = rng.normal(size=(rows, draw(st.integers(1, 2))))
    X = X.round() if draw(st.booleans()) else X
    X = np.column_stack([np.ones(rows), X]) if draw(st.booleans()) or not X.any() else X
    shares = rng.multinomial(20, rng.dirichlet(np.ones(classes), rows)) / 20
    return shares, X, min(draw(st.integers(0, 2)), rows - 1)


@given(polls(2, 8))
def test_two_classes_equal_brute_force(poll):
    shares, X, aside = poll
    fit = pmd.median_from_votes(shares[:, 1], X, delta=aside / len(X))
    assert fit.exact
    assert fit.depth == pytest.approx(recount(fit, shares, X))
    assert fit.depth == pytest.approx(brute_force(shares, X, aside))


@given(polls(3, 5))
def test_class_shares_equal_brute_force(poll):
    shares, X, aside = poll
    fit = pmd.median_from_votes(shares, X, delta=aside / len(X))
    assert fit.exact
    assert fit.depth == pytest.approx(recount(fit, shares, X))
    assert fit.depth == pytest.approx(brute_force(shares, X, aside))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("branches", "rows"), [(conflicts.BRANCHES, 20), (0, 9)])
def test_each_exact_method_alone_finds_the_best_intervals(monkeypatch, seed, branches, rows):
    """On a line, a linear rule gives each class one interval: all of those can be tried."""
    monkeypatch.setattr(search, "anneal", lambda demands, allowance, start: start)
    monkeypatch.setattr(conflicts, "PATIENCE", 0)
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


@given(polls(2, 8))
def test_a_polynomial_kernel_equals_its_features(poll):
    shares, X, aside = poll
    features = np.column_stack([np.ones(len(X)), (X[:, None] * X[..., None]).reshape(len(X), -1)])
    options = {"hypotheses": "kernel", "kernel": lambda left, right: (left @ right.T) ** 2}
    fit = pmd.median_from_votes(shares[:, 1], X, delta=aside / len(X), **options)
    assert fit.depth == pytest.approx(brute_force(shares, features, aside))


def test_the_gaussian_kernel_follows_a_curved_vote_on_new_rows(rng):
    (votes, X), (new_votes, new) = curved(rng, 300), curved(rng, 1000)
    fit = pickle.loads(pickle.dumps(pmd.median_from_votes(votes, X, hypotheses="kernel")))
    assert fit.exact and fit.depth == pytest.approx(both(votes).max(axis=1).min())
    assert np.mean(fit.predict(new) != (new_votes > 0.5)) < 0.02


def test_a_kernel_cut_short_proves_nothing(rng, monkeypatch):
    monkeypatch.setattr(linear, "MAX_LANDMARKS", 3)
    fit = pmd.median_from_votes(rng.random(40), rng.normal(size=(40, 2)), hypotheses="kernel")
    assert not fit.exact and "on 3 of the rows" in fit.notes[0]


@pytest.mark.parametrize("delta", [0, 0.05])
@pytest.mark.parametrize(
    "learner",
    [DecisionTreeClassifier(max_depth=2), LogisticRegression(), KNeighborsClassifier(40)],
    ids=["tree", "logistic", "unweighted"],
)
def test_a_learner_is_recounted_and_not_certified(rng, learner, delta):
    votes, X = curved(rng, 200)
    fit = pmd.median_from_votes(votes, X, hypotheses=learner, delta=delta)
    assert not hasattr(learner, "classes_") and type(fit.hypothesis) is type(learner)
    assert not fit.exact and "not certified" in fit.notes[0]
    depths = both(votes)[np.arange(200), fit.hypothesis.predict(X)]
    assert fit.depth == pytest.approx(np.sort(depths)[int(200 * delta)])
    ordinary = np.where(clone(learner).fit(X, votes > 0.5).predict(X), votes, 1 - votes)
    assert fit.depth >= np.sort(ordinary)[int(200 * delta)] - 1e-12


def test_the_search_deepens_a_tree(rng):
    X = rng.normal(size=(400, 3))
    votes, tree = ndtr(2 * X[:, 0] + X[:, 1] ** 2 + X[:, 2]), DecisionTreeClassifier(max_depth=3)
    fit = pmd.median_from_votes(votes, X, hypotheses=tree, delta=0.02)
    ordinary = np.where(tree.fit(X, votes > 0.5).predict(X), votes, 1 - votes)
    assert fit.depth > np.sort(ordinary)[8] + 0.02


def test_a_pipeline_takes_text_and_a_learner_at_the_ceiling_is_exact():
    X = pd.DataFrame({"colour": ["red", "blue", "green"] * 4, "size": list("SL") * 6})
    shares = pd.DataFrame([[0.6, 0.4], [0.1, 0.9], [0.8, 0.2]] * 4, columns=["no", "yes"])
    learner = make_pipeline(OneHotEncoder(), DecisionTreeClassifier())
    fit = pmd.median_from_votes(shares, X, hypotheses=learner)
    assert fit.exact and fit.depth == 0.6
    assert fit.predict(X[["size", "colour"]][:2]).tolist() == ["no", "yes"]


class Stumps:
    """Every cut of the first column."""

    def __init__(self, exact=True):
        self.exact = exact

    @staticmethod
    def members(X):
        return [lambda X, cut=cut: X[:, 0] > cut for cut in [-np.inf, *X[:, 0]]]

    def consistent(self, X, allowed, misses):
        fits = (
            f for f in self.members(X) if (~np.where(f(X), allowed[1], allowed[0])).sum() <= misses
        )
        return next(fits, None)


@given(polls(2, 12))
def test_an_oracle_and_a_finite_set_equal_enumeration(poll):
    shares, X, aside = poll
    members = Stumps.members(X)
    best = max(np.sort(np.where(f(X), shares[:, 1], shares[:, 0]))[aside] for f in members)
    for hypotheses in (Stumps(), members):
        fit = pmd.median_from_votes(shares[:, 1], X, hypotheses=hypotheses, delta=aside / len(X))
        assert fit.exact and fit.depth == pytest.approx(best) == recount(fit, shares, X)


def test_an_oracle_that_proves_nothing_or_answers_wrongly_is_not_believed(rng):
    votes, X = curved(rng, 50)
    assert not pmd.median_from_votes(votes, X, hypotheses=Stumps(exact=False)).exact
    careless = Stumps()
    careless.consistent = lambda X, allowed, misses: lambda X: np.ones(len(X))
    fit = pmd.median_from_votes(votes, X, hypotheses=careless)
    assert not fit.exact and fit.depth == votes.min()
    careless.consistent = lambda X, allowed, misses: None
    with pytest.raises(ValueError, match="every row allowed every class"):
        pmd.median_from_votes(votes, X, hypotheses=careless)


def test_the_deepest_draw_and_the_draw_of_least_error(rng):
    draws, X = rng.normal(1, 1, size=(2, 30, 3)), rng.normal(size=(25, 3))
    said, y = (draws @ X.T > 0).reshape(60, 25), rng.integers(2, size=25)
    depths = [(said == own).mean(axis=0).min() for own in said]
    fit = pmd.median_from_votes(said, X, hypotheses="draws", y=y)
    assert fit.depth == pytest.approx(max(depths)) == depths[fit.hypothesis]
    assert fit.erm == (said != y).sum(axis=1).argmin()
    with pytest.raises(ValueError, match="known only by its predictions"):
        fit.predict(X)
    by_coefficients = pmd.median_from_votes(said, X, hypotheses=draws)
    np.testing.assert_array_equal(by_coefficients.hypothesis, draws.reshape(60, 3)[fit.hypothesis])
    np.testing.assert_array_equal(by_coefficients.predict(X), fit.predict())


def test_a_tie_between_members_is_reported():
    members = {"never": lambda X: X[:, 0] > 9, "always": lambda X: X[:, 0] > -9}
    fit = pmd.median_from_votes([0.2, 0.8, 0.8], [1, 2, 3], hypotheses=members)
    assert "member 'always', tied with 'never'" in fit.notes[0]
