"""The search among given hypotheses."""

import numpy as np
import pytest

import pmdepth as pmd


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
