"""The Monte Carlo error of a depth, and the depth on held-out draws."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pmdepth as pmd
from pmdepth.core import decisions, values
from pmdepth.core.blocks import LocalBlocks
from pmdepth.core.depth import majorities, rows_against_vote, summarise_depths, trimmed_depths
from pmdepth.core.linear_draws import LinearDraws
from pmdepth.core.predicates import LinearPredicates
from pmdepth.diagnostics import uncertainty
from pmdepth.fit.options import read_problem
from tests import reference
from tests.diagnostics.builders import REFERENCE, chains, weighted
from tests.problems import logistic, problems


def counted(problem, points):
    """The depths of points and their errors, without the rest of the table."""
    aside = int(problem.delta * len(problem.data.design))
    found = summarise_depths(
        problem.posterior, problem.blocks().at(points), problem.kind, aside, 256
    )
    noise = uncertainty.monte_carlo_error(problem)
    errors = noise.size_of(
        uncertainty.replicate_errors(problem, noise, list(map(problem.scorer_at, points)), found)
    )
    return found.depths[:-1], errors[:-1]


@given(problems(), st.integers(1, 4), st.floats(0, 0.9), st.booleans())
@pytest.mark.slow
def test_a_screened_pass_in_blocks_equals_the_definition(problem, n_blocks, delta, weigh):
    draws, X = problem
    rng = np.random.default_rng(len(X))
    draws = draws + 2 * rng.normal(size=X.shape[1])
    repeats = rng.integers(1, 4, len(draws)) if weigh else np.ones(len(draws), int)
    cloud, spelt = LinearDraws.of(draws, repeats * 1.0), np.repeat(draws, repeats, axis=0)
    parts = [x for x in np.array_split(X, n_blocks) if len(x)]
    blocks = LocalBlocks([lambda x=x: LinearPredicates(x, np.zeros(len(x))) for x in parts])
    points, aside = (
        cloud.mean + rng.normal(size=(2, X.shape[1])) * [[0.1], [2]],
        int(delta * len(X)),
    )
    for kind, depths in ((values, reference.value_depths), (decisions, reference.decision_depths)):
        each = np.array([depths(spelt, X, point) for point in points])
        found = summarise_depths(cloud, blocks.at(points), kind, aside, 50)
        assert found.depths[:2] == pytest.approx(np.sort(each)[:, aside])
        assert trimmed_depths(cloud, blocks.at(points), kind, aside) == pytest.approx(
            found.depths[:2]
        )
        assert each[0, found.shallowest[0][0]] == pytest.approx(each[0].min())
    votes = (X @ spelt.T > 0).mean(axis=1)
    assert found.depths[2] == pytest.approx(np.sort(np.maximum(votes, 1 - votes))[aside])
    assert found.differs[:2].tolist() == (each < 0.5).sum(axis=1).tolist()
    assert rows_against_vote(cloud, blocks.at(points)).tolist() == found.differs[:2].tolist()
    leaning = majorities(cloud, LinearPredicates(X, np.zeros(len(X))))[:, 0] - 0.5
    assert (np.sign(leaning.round(9)) == np.sign(votes - 0.5)).all()


@pytest.mark.parametrize("rho", [0.0, 0.9])
def test_the_error_of_one_row_is_that_of_a_share(rng, rho):
    # The signs of an AR(1) chain have the autocorrelation 2 arcsin(rho ** lag) / pi.
    time = 1 + 4 / np.pi * np.arcsin(rho ** np.arange(1, 500)).sum()
    table = pmd.compare(chains(rng, 1, rho, (4, 5000)), [[1.0]], family="bernoulli")
    assert table["depth_mcse"].dropna().values == pytest.approx(0.5 * (time / 2e4) ** 0.5, rel=0.15)


def test_the_error_allows_for_weights(rng):
    weights = rng.exponential(size=(4, 2000)) ** 2 * (rng.random((4, 2000)) < 0.5)
    problem = read_problem(chains(rng, 1, shape=weights.shape), [[1.0]], family="bernoulli")
    expected = 0.5 * np.linalg.norm(weights) / weights.sum()
    assert counted(weighted(problem, weights), np.ones((1, 1)))[1] == pytest.approx(expected, 0.15)


@pytest.mark.parametrize(
    "family, n_rows, rho, tilt, delta",
    [
        ("bernoulli", 10, 0.0, 0.0, 0.0),
        ("bernoulli", 600, 0.0, 0.0, 0.0),
        ("bernoulli", 300, 0.8, 0.0, 0.0),
        ("bernoulli", 300, 0.0, 0.5, 0.0),
        ("bernoulli", 300, 0.0, 0.0, 0.1),
        ("gaussian", 60, 0.5, 0.0, 0.0),
    ],
)
@pytest.mark.slow
def test_two_errors_cover_the_true_depth(rng, family, n_rows, rho, tilt, delta):
    """The true mean has many rows nearly tied, so the bias of their minimum rules its error."""
    X, mean = rng.normal(size=(n_rows, 3)), np.array([1.0, -1.0, 0.5])
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    misses, errors = [], []
    for _ in range(40):
        draws = mean + chains(rng, 3, rho) + tilt
        problem = read_problem(draws, X, family=family, delta=delta)
        if tilt:
            problem = weighted(problem, np.exp(-tilt * draws.sum(axis=2)))
        points = np.array([mean, mean + 0.3, problem.solve().point])
        if family == "bernoulli":
            true = stats.norm.cdf(np.sign(points @ X.T) * (X @ mean))
        else:
            true = stats.norm.cdf(-np.abs((points - mean) @ X.T))
        depths, error = counted(problem, points)
        misses.append(depths - np.sort(true)[:, int(delta * n_rows)])
        errors.append(error)
    # A coverage of 90% falls below 30 runs in 40 about once in 700.
    assert ((np.abs(misses) <= 2 * np.array(errors)).mean(axis=0) >= 0.75).all()
    ratio = np.mean(errors, axis=0) / np.sqrt(np.mean(np.square(misses), axis=0))
    assert (ratio > 0.7).all()
    assert (ratio < [1.6, 1.6, 3.5]).all()


def test_a_depth_that_is_a_quantile_of_many_rows_has_the_error_of_a_share(rng):
    X = np.linspace(0.01, 1, 3000)[:, None]
    problem = read_problem(chains(rng, 1), X, family="bernoulli", offset=0.3, delta=0.4)
    (depth,), (error,) = counted(problem, np.ones((1, 1)))
    assert error == pytest.approx((depth * (1 - depth) / 1000) ** 0.5, rel=0.3)


@pytest.mark.parametrize("family", REFERENCE)
def test_heldout_depth_by_hand(rng, family):
    draws, X, _ = logistic(rng)
    fixed = draws.mean(axis=(0, 1)) + 0.05
    table = pmd.compare(draws, X, family=family, map_point=fixed)
    halves = draws[:, :100].reshape(-1, 4), draws[:, 100:].reshape(-1, 4)
    for name, estimate in {
        "predicate_median": lambda half: pmd.median(half, X, family=family).vector,
        "mean": lambda half: half.mean(axis=0),
        "marginal_median": lambda half: np.median(half, axis=0),
        "map": lambda half: fixed,
    }.items():
        ways = [REFERENCE[family](b, X, estimate(a)).min() for a, b in (halves, halves[::-1])]
        assert table.loc[name, "depth_heldout"] == pytest.approx(np.mean(ways))


def test_heldout_depth_under_weights_equals_that_of_repeated_draws(rng):
    draws, X, _ = logistic(rng)
    counts = np.tile(np.arange(200) % 4, (2, 1))
    with np.errstate(divide="ignore"):
        ours = pmd.compare(draws, X, family="bernoulli", log_weights=np.log(counts), smooth=False)
    spelt = pmd.compare(np.repeat(draws, counts[0], axis=1), X, family="bernoulli")
    for column in ("depth", "depth_heldout"):
        assert ours[column].values == pytest.approx(spelt[column].values, nan_ok=True)


def test_few_draws_leave_blanks(rng):
    table = pmd.compare(rng.normal(size=(2, 5, 1)), [[1.0]], family="bernoulli")
    assert table[["depth_mcse", "depth_heldout"]].isna().all(axis=None)
    assert "too few" in table.attrs["verdict"]


@pytest.mark.parametrize("shape", [(1, 400), (400, 1), (100, 4), (3, 133)])
def test_any_layout_of_chains_gets_an_error(rng, shape):
    table = pmd.compare(chains(rng, 1, shape=shape), [[1.0]], family="bernoulli")
    assert table.loc["mean", "depth_mcse"] == pytest.approx(0.025, rel=0.3)
    assert table.loc["mean", "depth_heldout"] == pytest.approx(0.5, abs=0.08)
