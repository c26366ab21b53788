"""Exact Tukey depths and medians, against published counts and brute force."""

import json

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import pmdepth as pmd
from tests import tukey_reference as reference
from tests.problems import SHAPES, cloud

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
def test_median_is_as_deep_as_linear_programming_allows(lattice):
    draws, weights = lattice
    median = pmd.tukey_median(draws, **weighted(weights))
    count = reference.greatest_count(draws, weights)
    assert median.depth * weights.sum() == pytest.approx(count)
    planes = reference.normals(draws)
    planes = planes / np.linalg.norm(planes, axis=1, keepdims=True)
    assert (weights @ ((draws - median.vector) @ planes.T >= -1e-6)).min() == count


@given(st.integers(0, 2**32), st.sampled_from(SHAPES), st.integers(1, 3))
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
