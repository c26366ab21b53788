"""The search by a scikit-learn classifier, or by the user's own oracle."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from scipy.special import ndtr
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import pmdepth as pmd
from tests.votes.builders import both, curved, recount, vote_problems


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


@given(vote_problems(2, 12))
def test_an_oracle_and_a_finite_set_equal_enumeration(problem):
    shares, X, aside = problem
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
