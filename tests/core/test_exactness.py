"""The median against brute force and an independent linear program."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit

import pmdepth as pmd
from pmdepth.core import decisions, subset, values
from pmdepth.core.blocks import LocalBlocks
from pmdepth.core.linear_draws import LinearDraws
from pmdepth.core.predicates import LinearPredicates
from pmdepth.core.search import deepest, highest_level
from tests import reference
from tests.problems import SHAPES, cloud, problems

thresholds = st.sampled_from([0.5, 0.1, 0.73])


@given(problems(most_rows=6), thresholds)
def test_decision_median_equals_enumeration(problem, threshold):
    fit = pmd.median(*problem, family="bernoulli", threshold=threshold)
    best = reference.best_decision_depth_by_enumeration(*problem, logit(threshold))
    assert reference.is_deepest(fit, best, *problem, cut=logit(threshold))


@given(problems(), thresholds)
def test_decision_median_equals_linear_program(problem, threshold):
    fit = pmd.median(*problem, family="bernoulli", threshold=threshold)
    best = reference.best_decision_depth(*problem, logit(threshold))
    assert reference.is_deepest(fit, best, *problem, cut=logit(threshold))
    assert fit.depth == pytest.approx(
        reference.decision_depths(*problem, fit.vector, logit(threshold)).min()
    )


@given(problems())
def test_value_median_equals_linear_program(problem):
    fit = pmd.median(*problem, family="gaussian")
    assert reference.is_deepest(fit, reference.best_value_depth(*problem), *problem)
    assert fit.depth == pytest.approx(reference.value_depths(*problem, fit.vector).min())


@given(problems(), st.integers(0, 11))
def test_depth_of_any_point_equals_the_definition(problem, at):
    draws = problem[0]
    for point in (draws[at], np.median(draws, axis=0) + 0.123):
        decided = pmd.depth(*problem, family="bernoulli", point=point, pointwise=True)
        np.testing.assert_allclose(decided, reference.decision_depths(*problem, point))
        valued = pmd.depth(*problem, family="gaussian", point=point, pointwise=True)
        np.testing.assert_allclose(valued, reference.value_depths(*problem, point, 1e-8))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
def test_rows_outside_the_first_working_set_are_honoured(rng, monkeypatch, shape, family):
    monkeypatch.setattr(subset, "SUBSET_SIZE", 1)
    monkeypatch.setattr("pmdepth.model.linear_predictor.BLOCK_CELLS", 1000)
    draws, X = cloud(rng, shape, 61, 4), rng.normal(size=(1500, 4))
    fit = pmd.median(draws, X, family=family)
    best = reference.best_value_depth if family == "gaussian" else reference.best_decision_depth
    assert reference.is_deepest(fit, best(draws, X), draws, X)
    assert fit.depth == pmd.depth(fit)


@given(problems(), st.floats(0.01, 1), st.sampled_from([decisions, values]), st.booleans())
def test_a_screen_never_clears_a_shallow_value(problem, level, kind, weighted):
    draws, X = problem
    rng = np.random.default_rng(0)
    cloud = LinearDraws.of(draws, rng.random(len(draws)) if weighted else None)
    rows = LinearPredicates(X, rng.normal(size=len(X)).round())
    band, tally = kind.screen(cloud, rows, level, rows.at(draws[0])), kind.tally(cloud, rows)
    ends = np.where(np.isfinite(band), band, rows.at(cloud.mean))
    for tried in (rows.at(cloud.mean), *map(rows.at, draws[:8]), *ends):
        assert (tally.depth(tried)[band.holds(tried)] >= level - 1e-9).all()


def test_the_search_uses_the_oracle_that_it_is_given(rng):
    draws, X = cloud(rng, "skewed", 50, 3), rng.normal(size=(30, 3))
    rows = LinearPredicates(X, np.zeros(30))

    def among_the_draws(working):
        return lambda band: next((x for x in draws if band.holds(working.at(x)).all()), None)

    blocks = LocalBlocks([lambda: rows])
    found = deepest(LinearDraws.of(draws), blocks, decisions, among_the_draws, rows.take(slice(2)))
    assert found.depth == max(reference.decision_depths(draws, X, x).min() for x in draws)


def test_an_oracle_that_never_answers_is_an_error():
    with pytest.raises(RuntimeError, match="no hypothesis"):
        highest_level(np.array([0.5]), lambda level: None)


@pytest.mark.parametrize(("delta", "aside"), [(0, 0), (0.29, 29), (0.295, 29), (0.999, 99)])
def test_delta_sets_aside_the_floor(delta, aside):
    draws = np.column_stack([np.arange(200.0), np.ones(200)])
    X = np.column_stack([np.ones(100), -np.arange(100) - 0.5])
    got = pmd.depth(draws, X, family="bernoulli", point=[-1, 1], delta=delta)
    assert got == (aside + 1) / 200
