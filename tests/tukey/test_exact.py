"""Exact Tukey depths and medians, against published counts and brute force."""

import json
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import pmdepth as pmd
from tests.problems import SHAPES, cloud
from tests.tukey import reference

RESCALED = {
    "as written": lambda x: x,
    "whole numbers": lambda x: np.rint(1000 * x),
    "tiny": lambda x: x * 2.0**-33,
    "uneven": lambda x: x * 2.0 ** (20 * (-1) ** np.arange(x.shape[1])),
    "extreme": lambda x: x * 10.0 ** (200 * (-1) ** np.arange(x.shape[1])),
    "far from zero": lambda x: x + 1e6,
    "redundant": lambda x: np.column_stack([x, x[:, 0] - 3 * x[:, 1], np.full(len(x), 0.3)]),
}


@st.composite
def lattices(draw):
    """Whole-number draws of full rank, full of ties and repeats, and whole-number weights."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    size, reach = draw(st.integers(2, 4)), draw(st.sampled_from([1, 2, 4, 50]))
    draws = rng.integers(-reach, reach + 1, (draw(st.integers(size + 1, 34 - 5 * size)), size))
    assume(np.linalg.matrix_rank(draws - draws[0]) == size)
    return draws, rng.integers(1, draw(st.sampled_from([2, 5])), len(draws))


def weighted(weights):
    return {"log_weights": np.log(weights), "smooth": False}


@pytest.mark.parametrize("rescale", RESCALED.values(), ids=RESCALED)
@pytest.mark.parametrize("name", ["faithful", "starsCYG", "trees", "stackloss"])
@pytest.mark.slow
def test_published_counts_and_maxima(shared, name, rescale):
    known = json.loads((shared / "tukey" / f"{name}.json").read_text())
    draws = rescale(np.loadtxt(shared / "tukey" / f"{name}.csv", delimiter=",", skiprows=1))
    depths = pmd.tukey_depth(draws, draws)
    np.testing.assert_array_equal(depths, np.array(known["depth_counts"]) / len(draws))
    median = pmd.tukey_median(draws)
    assert median.exact
    assert median.depth == known["max_depth_count"] / len(draws)
    assert pmd.tukey_depth(median, draws) == median.depth


@pytest.mark.filterwarnings("ignore:The result cannot be trusted")
@given(lattices())
def test_depth_and_witness_match_brute_force(lattice):
    draws, weights = lattice
    draws = 2 * draws
    points = np.vstack([draws[:4], (draws[:4] + draws[-4:]) // 2, 0 * draws[0], 3 * draws[0]])
    found = pmd.tukey_depth(points, draws, details=True, **weighted(weights))
    counts = reference.counts(points, draws, weights)
    np.testing.assert_allclose(found.depth * weights.sum(), counts, atol=1e-9)
    inside = np.einsum("pnd,pd->pn", draws - points[:, None], found.direction) >= 0
    np.testing.assert_array_equal(inside @ weights, counts)


@pytest.mark.filterwarnings("ignore:The result cannot be trusted")
@given(lattices())
@pytest.mark.slow
def test_median_is_as_deep_as_linear_programming_allows(lattice):
    draws, weights = lattice
    median = pmd.tukey_median(draws, **weighted(weights))
    count = reference.greatest_count(draws, weights)
    assert median.depth * weights.sum() == pytest.approx(count)
    planes = reference.normals(draws)
    planes = planes / np.linalg.norm(planes, axis=1, keepdims=True)
    assert (weights @ ((draws - median.vector) @ planes.T >= -1e-6)).min() == count


@given(st.integers(0, 2**32), st.sampled_from(SHAPES), st.integers(1, 3))
@pytest.mark.slow
def test_median_follows_an_affine_map(seed, shape, size):
    rng = np.random.default_rng(seed)
    draws = cloud(rng, shape, 40, size)
    matrix = np.linalg.qr(rng.normal(size=(size, size))).Q * 10 ** rng.uniform(-5, 5, size)
    shift = rng.normal(size=size) @ matrix
    before, after = pmd.tukey_median(draws), pmd.tukey_median(draws @ matrix + shift)
    assert before.depth == after.depth
    back = (after.vector - shift) @ np.linalg.inv(matrix)
    assert pmd.tukey_depth(back, draws) == before.depth
    if shape != "cauchy":  # Wild draws are pulled in by coefficient, which moves the centre.
        np.testing.assert_allclose(back, before.vector, atol=1e-4)


def test_median_of_many_draws_keeps_its_depth_without_any_tolerance(rng):
    draws = cloud(rng, "skewed", 4_000, 2)
    median = pmd.tukey_median(draws)
    angles = np.sort(np.arctan2(*(draws - median.vector).T))
    ahead = np.searchsorted(np.append(angles, angles + 2 * np.pi), angles + np.pi, "right")
    assert median.exact
    assert median.depth == (ahead - np.arange(1, 4_001)).min() / 4_000
    nearby = median.vector + 0.01 * rng.normal(size=(200, 2))
    assert pmd.tukey_depth(nearby, draws).max() <= median.depth


@pytest.mark.parametrize("n_draws", [1, 2, 7, 100])
def test_one_dimension_is_the_ordinary_median(rng, n_draws):
    draws = rng.exponential(size=n_draws).round(1)
    assert pmd.tukey_median(draws).vector == np.median(draws)
    points = np.append(draws, [-1, 0.55, 99])
    sides = (draws <= points[:, None]).mean(axis=1), (draws >= points[:, None]).mean(axis=1)
    np.testing.assert_array_equal(pmd.tukey_depth(points, draws), np.minimum(*sides))


@pytest.mark.parametrize("distance", [1e3, 1e9, 1e15])
def test_a_stuck_chain_moves_the_median_no_farther_for_being_far(rng, distance):
    draws = rng.normal(size=(4, 100, 2))
    draws[0] += distance
    median = pmd.tukey_median(draws)
    assert np.abs(median.vector).max() < 1
    assert 0.3 < median.depth < 0.5


def in_plane(point, draws, weights):
    """Count a depth in exact arithmetic, for a point that is in line with no two draws."""
    x, y = np.vectorize(lambda value: int(Fraction(value) * 2**120), otypes=[object])(
        np.vstack([point, draws]).T
    )
    x, y = x[1:] - x[0], y[1:] - y[0]
    apart = (x != 0) | (y != 0)
    turns = (np.outer(x, y) - np.outer(y, x))[apart]
    least = min(((turns > 0) @ weights).min(), ((turns < 0) @ weights).min())
    return (least + weights[~apart].sum()) / weights.sum()


#: How far each of 12 equal groups of draws is moved, in units of the distance.
MOVES = {
    "one chain of four": [1] * 3 + [0] * 9,
    "one chain of two": [1] * 6 + [0] * 6,
    "two chains of three, either way": [1] * 4 + [0] * 4 + [-1] * 4,
}


@pytest.mark.parametrize("distance", [1e6, 1e9, 1e12])
@pytest.mark.parametrize("direction", [[1, 0], [1, -0.7]])
@pytest.mark.parametrize("moves", MOVES.values(), ids=MOVES)
def test_depths_stay_exact_among_far_chains(rng, moves, direction, distance):
    draws = rng.exponential(size=(120, 2)) + distance * np.outer(np.repeat(moves, 10), direction)
    points, ones = rng.exponential(size=(5, 2)), np.ones(120)
    depths = [in_plane(point, draws, ones) for point in points]
    np.testing.assert_array_equal(pmd.tukey_depth(points, draws), depths)
    median = pmd.tukey_median(draws)
    assert median.exact and median.depth >= max(depths)
    # The deepest set may be a line or a point, where the median ties with a draw on a boundary.
    assert round(120 * (median.depth - in_plane(median.vector, draws, ones))) in (0, 1)


@pytest.mark.filterwarnings("ignore:The result cannot be trusted")
def test_far_draws_of_little_weight_do_not_set_the_scale(rng):
    draws, weights = rng.exponential(size=(120, 2)), np.repeat([1.0, 2.0**-20], [30, 90])
    draws[30:] += 1e12
    median = pmd.tukey_median(draws, **weighted(weights))
    assert median.depth == pytest.approx(pmd.tukey_median(draws[:30]).depth, abs=1e-5)
    points = rng.exponential(size=(5, 2))
    depths = [in_plane(point, draws, weights) for point in points]
    np.testing.assert_allclose(pmd.tukey_depth(points, draws, **weighted(weights)), depths)


def test_a_wild_draw_across_a_narrow_ridge_does_not_set_its_width(rng):
    draws, points = rng.exponential(size=(120, 2)), rng.uniform(0.5, 1, (5, 2))
    draws[0, 1], ridge = 1e20, np.array([[1, 1], [0, 1e-9]])
    draws, points = draws @ ridge, points @ ridge
    depths = [in_plane(point, draws, np.ones(120)) for point in points]
    np.testing.assert_array_equal(pmd.tukey_depth(points, draws), depths)


@pytest.mark.parametrize(("size", "n_draws"), [(1, 4_000), (2, 4_000), (3, 100), (4, 25)])
def test_a_wild_draw_counts_as_one_draw(rng, size, n_draws):
    draws, points = rng.exponential(size=(n_draws, size)), rng.uniform(0.5, 1, (3, size))
    before = np.append(pmd.tukey_depth(points, draws), pmd.tukey_median(draws).depth)
    for distance in (1e9, 1e12, 1e100):
        draws[0] = distance * rng.normal(size=size)
        median = pmd.tukey_median(draws)
        after = np.append(pmd.tukey_depth(points, draws), median.depth)
        assert median.exact
        assert np.abs(after - before).max() < 1.001 / n_draws


def test_a_point_off_the_span_has_no_depth_and_a_witness(rng):
    draws = rng.normal(size=(50, 3)) * [1e-8, 1, 1e8]
    draws = np.column_stack([draws, draws[:, 0] * 1e8 + draws[:, 1], np.zeros(50)])
    points = draws.mean(axis=0) + np.array(
        [[0, 0, 0, 0, 0], [0, 0, 0, 1e-4, 0], [0, 0, 0, 0, 1e-30]]
    )
    found = pmd.tukey_depth(points, draws, details=True)
    assert found.exact
    assert found.depth[0] == pmd.tukey_depth(points[0, :3], draws[:, :3]) > 0
    for point, direction, depth in zip(
        points[1:], found.direction[1:], found.depth[1:], strict=True
    ):
        assert depth == 0
        assert ((draws - point) @ direction < 0).all()


def test_identical_draws_and_far_points():
    draws = np.full((5, 3), 0.1)
    median = pmd.tukey_median(draws)
    assert (median.vector == 0.1).all() and median.depth == 1
    assert pmd.tukey_depth([0.1, 0.1, 0.2], draws) == 0
    assert pmd.tukey_depth([1e200, 0], [[0, 0], [0, 1], [1, 0]]) == 0
