"""Each way of saving work gives what the plain computation gives."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import OptimizeResult

import pmdepth as pmd
from pmdepth.core import decisions, depth, nearest, values
from pmdepth.core.arrays import count_true, products
from pmdepth.core.blocks import LocalBlocks
from pmdepth.core.linear_draws import LinearDraws
from pmdepth.core.predicates import LinearPredicates
from pmdepth.core.search import highest_level
from pmdepth.core.values import SortedValues
from pmdepth.fit.options import read_problem
from tests.problems import SHAPES, cloud


@pytest.mark.parametrize("kind", [decisions, values])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_counting_the_shallowest_rows_alone_loses_nothing(rng, shape, weighted, kind):
    draws = cloud(rng, shape, 101 + weighted, 3)
    draws[0] *= 1e9
    posterior = LinearDraws.of(draws, rng.random(len(draws)) if weighted else None)
    rows = LinearPredicates(rng.normal(size=(300, 3)).round(), np.zeros(300))
    blocks = LocalBlocks([lambda: rows.take(slice(200)), lambda: rows.take(slice(200, None))])
    points = np.array([np.median(draws, axis=0), draws[1], posterior.origin])
    counted = depth.count_rows(posterior, blocks.at(points), kind)
    every = np.vstack([counted.depths, counted.ceiling])
    assert (
        kind.lower_bounds(posterior, rows, rows.at_each(points).T) <= counted.depths + 1e-12
    ).all()
    for aside in (0, 7):
        expected = np.sort(every)[:, aside]
        summary = depth.summarise_depths(posterior, blocks.at(points), kind, aside, 10)
        assert summary.depths == pytest.approx(expected, abs=1e-12)
        for own, shallowest in zip(every, summary.shallowest, strict=True):
            assert own[shallowest] == pytest.approx(np.sort(own)[: len(shallowest)], abs=1e-12)
        trimmed = depth.trimmed_depths(posterior, blocks.at(points), kind, aside)
        ceiling = depth.trimmed_ceiling(posterior, blocks, kind, aside)
        assert [*trimmed, ceiling] == pytest.approx(expected, abs=1e-12)
        if kind is decisions:
            assert (summary.differs[:-1] == counted.differs.sum(axis=1)).all()


@pytest.mark.parametrize("weighted", [False, True])
def test_the_middle_of_the_draws_gives_the_same_bands(rng, weighted):
    weights = rng.random(60) if weighted else np.ones(60)
    whole = SortedValues.of(rng.normal(size=(9, 60)).round(1), weights)
    for least in (0, 0.01, 0.3, 0.49, 0.5):
        for level in np.linspace(least, 1 - least, 31):
            np.testing.assert_array_equal(whole.middle(least).band(level), whole.band(level))


def test_sparse_rows_in_groups_give_the_same_product(rng):
    patterns = rng.permuted(np.tile(np.arange(12) < 3, (5, 1)), axis=1)
    matrix = patterns[rng.integers(5, size=200)] * rng.normal(size=(200, 12))
    right, found = rng.normal(size=(12, 8000)), np.full((200, 8000), np.nan)
    for positions, product in products(sparse.csr_array(matrix), right):
        assert not isinstance(positions, slice)
        found[positions] = product
    np.testing.assert_allclose(found, matrix @ right, atol=1e-12)


def test_many_classes_are_as_deep_as_with_every_pair_stored_in_full(rng, monkeypatch):
    draws = rng.normal(size=(2, 16)) + 0.2 * rng.exponential(size=(2, 150, 2, 16))
    X = rng.normal(size=(70, 2))
    fit = pmd.median(draws, X, family="categorical")
    scores, own = X @ draws.reshape(-1, 2, 16), X @ fit.vector.reshape(2, 16)
    above = scores[..., None] > scores[..., None, :]
    assert fit.depth == pytest.approx((above == (own[..., None] > own[:, None])).mean(axis=0).min())
    monkeypatch.setattr("pmdepth.core.predicates.SPARSE", 0)
    monkeypatch.setattr("pmdepth.core.subset.EXCESS", 100)
    assert pmd.median(draws, X, family="categorical").depth == fit.depth


def test_a_series_of_steps_equals_steps_found_afresh(rng):
    directions = rng.normal(size=(400, 48))
    directions /= np.linalg.norm(directions, axis=1)[:, None]
    middles, series, possible = rng.normal(size=400), nearest.ShortestSteps(directions), []
    for width in (1, 3, 2.2, 1.3, 2, 5, 2.1, 0):
        lower, upper = middles - width, np.where(middles > 2, np.inf, middles + width)
        step, afresh = series(lower, upper), nearest.shortest_step(directions, lower, upper)
        possible.append(afresh is not None)
        assert step == pytest.approx(afresh, abs=1e-7) if possible[-1] else step is None
    assert 2 <= sum(possible) <= 6


@pytest.mark.parametrize("status", [1, 2, 4])
def test_a_solver_that_fails_or_runs_out_of_time_is_not_taken_for_a_proof(monkeypatch, status):
    def out_of_time(*_, options, **__):
        assert options["time_limit"] == nearest.TIME_LIMIT
        return OptimizeResult(status=status, x=None, success=False)

    monkeypatch.setattr(nearest, "linprog", out_of_time)
    with pytest.raises(RuntimeError, match="greatest depth is unknown"):
        nearest.any_feasible_step(np.eye(2), np.ones(2))


def test_the_highest_of_very_many_levels_is_found(rng):
    levels = rng.random(300_000).round(14)
    found, _ = highest_level(levels, lambda level: level <= 0.4 or None)
    assert found == levels[levels <= 0.4].max()


@pytest.mark.parametrize("dependent", [False, True])
def test_whitening_without_a_decomposition_gives_the_same_span(rng, monkeypatch, dependent):
    draws = cloud(rng, "skewed", 50, 6) * 10.0 ** np.arange(6)
    draws[:, 0] = 0.3
    if dependent:
        draws[:, 1] = draws[:, 2] - draws[:, 3]
    usual = LinearDraws.of(draws).basis
    monkeypatch.setattr("pmdepth.core.outliers.MANY_COEFFICIENTS", 1)
    basis = LinearDraws.of(draws).basis
    assert basis.shape == usual.shape == (6, 5 - dependent)
    assert (basis[1, 1:] == 0).all() != dependent
    np.testing.assert_allclose(basis @ basis.T, usual @ usual.T, rtol=1e-8)


@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_rows_that_a_search_has_settled_need_no_count(rng, monkeypatch, shape, weighted, family):
    """The points are near the median, far from it, and off a coefficient that the draws fix."""
    monkeypatch.setattr("pmdepth.model.linear_predictor.BLOCK_CELLS", 1_000)
    draws = np.column_stack([cloud(rng, shape, 300, 3), np.ones(300)])
    X = np.vstack([rng.normal(size=(900, 4)) * [1, 1, 1, 0], [0, 0, 0, 1]])
    logs = {"log_weights": rng.normal(0, 0.3, 300), "smooth": False} if weighted else {}
    problem = read_problem(draws, X, family=family, **logs)
    found = problem.solve()
    moves = rng.normal(size=(4, 4)) * draws.std(axis=0) * [[0], [0.01], [0.1], [3]]
    for point in found.point + np.vstack([moves, moves[2] - [0, 0, 0, 2]]):
        counted = problem.posterior, problem.blocks().at(point[None]), problem.kind, 0
        assert depth.trimmed_depths(*counted, found.reached) == depth.trimmed_depths(*counted)


@pytest.mark.parametrize("width", [1, 7, 8, 64, 100, 4_000, 70_000])
def test_counting_bits(rng, width):
    chosen = rng.random((5, width)) < np.linspace(0, 1, 5)[:, None]
    for each in (chosen, np.asfortranarray(chosen), chosen[::2], chosen[:0]):
        np.testing.assert_array_equal(count_true(each), each.sum(axis=1))
