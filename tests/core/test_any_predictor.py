"""Depth from values alone equals the definition, whatever the predictor."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pmdepth.core import decisions, depth, values
from pmdepth.core.blocks import LocalBlocks
from pmdepth.core.computed import ComputedPredicates
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.predicates import stack

CURVES = {
    "decay over many orders of magnitude": lambda x, a, b: a * np.exp(-np.exp(2 * b) * x),
    "with a point mass": lambda x, a, b: np.maximum(a + b * x, 0) - 0.5,
    "heavy tails": lambda x, a, b: a / b + x,
}


def curve_at(curve, x):
    def compute(rows, points):
        return curve(x[rows, None, None], *points.T)

    return ComputedPredicates.of(compute, np.arange(len(x)), np.zeros((len(x), 1)))


@given(st.integers(0, 2**32), st.sampled_from(list(CURVES)), st.booleans(), st.booleans())
def test_depths_and_their_bounds_follow_the_definition(seed, name, decides, weighted):
    rng = np.random.default_rng(seed)
    draws, x = rng.normal(size=(150, 2)), np.r_[0, rng.uniform(0, 4, 40)]
    weights = rng.random(150) if weighted else np.ones(150)
    posterior, kind = WeightedDraws.of(draws, weights), decisions if decides else values
    rows, points = curve_at(CURVES[name], x), np.array([draws[0], draws.mean(axis=0)])
    each, own = CURVES[name](x[:, None], *draws.T), CURVES[name](x, *points.T[..., None])[..., None]
    shares = weights / weights.sum()
    expected = np.minimum((each <= own) @ shares, (each >= own) @ shares)
    if decides:
        expected = ((each > 0) == (own > 0)) @ shares
    # A value below 1e-13 of its row's typical one is tied with zero, as rounding may make it.
    clear = (np.abs(each) > 1e-12 * np.median(np.abs(each), axis=1)[:, None]) | (each == 0)
    clear = clear.all(axis=1) | (not decides)
    blocks = LocalBlocks([lambda: rows.take(slice(20)), lambda: rows.take(slice(20, None))])
    counted = depth.row_depths(posterior, blocks.at(points), kind)
    assert counted[1, clear] == pytest.approx(expected[1, clear])
    assert (kind.lower_bounds(posterior, rows, own[..., 0]) <= counted + 1e-12).all()
    least = depth.trimmed_depths(posterior, blocks.at(points), kind, 3)
    assert least == pytest.approx(np.sort(counted)[:, 3])
    band = kind.screen(posterior, rows, 0.3, own[1, :, 0])
    assert (counted[1, band.holds(own[1, :, 0])] >= 0.3 - 1e-9).all()


def test_a_selection_of_predicates_has_their_values_and_evaluates_the_draws_once(rng):
    calls, draws = [], rng.normal(size=(50, 3))

    def compute(rows, points):
        calls.append(len(points))
        return rows[:, None, None] * points.T

    every = ComputedPredicates.of(compute, np.arange(8), np.ones((8, 3)))
    expected = (np.arange(8)[:, None, None] * draws.T).reshape(24, 50) + 1
    np.testing.assert_array_equal(every.at_each(draws), expected)
    np.testing.assert_array_equal(every.take([7, 2, 7]).at_each(draws), expected[[7, 2, 7]])
    assert calls == [50]
    both = stack([every.take_rows(np.array([5])), every.take_rows(np.array([1]))])
    np.testing.assert_array_equal(both.at(draws[0]), expected[[15, 16, 17, 3, 4, 5], 0])
