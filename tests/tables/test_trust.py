"""Error bars, held-out depths, the verdict, the warnings and the contested rows."""

from dataclasses import replace

import arviz_base
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.signal import lfilter

import pmdepth as pmd
from pmdepth.core import decisions, values
from pmdepth.core.blocks import LocalBlocks
from pmdepth.core.depth import majorities, rows_against_vote, summarise_depths, trimmed_depths
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.predicates import Predicates
from pmdepth.fit.cautions import cautions, disagreeing_chains
from pmdepth.fit.problem import Problem
from pmdepth.tables import uncertainty
from tests import reference
from tests.problems import logistic, problems

REFERENCE = {"bernoulli": reference.decision_depths, "gaussian": reference.value_depths}


def chains(rng, size, rho=0.0, shape=(4, 250)):
    """Stationary AR(1) chains whose draws are standard normal."""
    noise = rng.normal(size=(*shape, size))
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], noise, axis=1)


def weighted(problem, weights):
    return replace(problem, data=replace(problem.data, weights=weights))


def counted(problem, points):
    """The depths of points and their errors, without the rest of the table."""
    aside = int(problem.delta * len(problem.data.design))
    found = summarise_depths(problem.posterior, problem.blocks(), problem.kind, points, aside, 256)
    noise = uncertainty.noise_of(problem)
    errors = noise.size_of(uncertainty.replicate_errors(problem, noise, points, found))
    return found.depths[:-1], errors[:-1]


@given(problems(), st.integers(1, 4), st.floats(0, 0.9), st.booleans())
def test_a_screened_pass_in_blocks_equals_the_definition(problem, n_blocks, delta, weigh):
    draws, X = problem
    rng = np.random.default_rng(len(X))
    draws = draws + 2 * rng.normal(size=X.shape[1])
    repeats = rng.integers(1, 4, len(draws)) if weigh else np.ones(len(draws), int)
    cloud, spelt = WeightedDraws.of(draws, repeats * 1.0), np.repeat(draws, repeats, axis=0)
    parts = [x for x in np.array_split(X, n_blocks) if len(x)]
    blocks = LocalBlocks([lambda x=x: Predicates(x, np.zeros(len(x))) for x in parts])
    points, aside = (
        cloud.mean + rng.normal(size=(2, X.shape[1])) * [[0.1], [2]],
        int(delta * len(X)),
    )
    for kind, depths in ((values, reference.value_depths), (decisions, reference.decision_depths)):
        each = np.array([depths(spelt, X, point) for point in points])
        found = summarise_depths(cloud, blocks, kind, points, aside, 50)
        assert found.depths[:2] == pytest.approx(np.sort(each)[:, aside])
        assert trimmed_depths(cloud, blocks, kind, points, aside) == pytest.approx(found.depths[:2])
        assert each[0, found.shallowest[0][0]] == pytest.approx(each[0].min())
    votes = (X @ spelt.T > 0).mean(axis=1)
    assert found.depths[2] == pytest.approx(np.sort(np.maximum(votes, 1 - votes))[aside])
    assert found.differs[:2].tolist() == (each < 0.5).sum(axis=1).tolist()
    assert rows_against_vote(cloud, blocks, points).tolist() == found.differs[:2].tolist()
    leaning = majorities(cloud, Predicates(X, np.zeros(len(X))))[:, 0] - 0.5
    assert (np.sign(leaning.round(9)) == np.sign(votes - 0.5)).all()


@pytest.mark.parametrize("rho", [0.0, 0.9])
def test_the_error_of_one_row_is_that_of_a_share(rng, rho):
    # The signs of an AR(1) chain have the autocorrelation 2 arcsin(rho ** lag) / pi.
    time = 1 + 4 / np.pi * np.arcsin(rho ** np.arange(1, 500)).sum()
    table = pmd.compare(chains(rng, 1, rho, (4, 5000)), [[1.0]], family="bernoulli")
    assert table["depth_mcse"].dropna().values == pytest.approx(0.5 * (time / 2e4) ** 0.5, rel=0.15)


def test_the_error_allows_for_weights(rng):
    weights = rng.exponential(size=(4, 2000)) ** 2 * (rng.random((4, 2000)) < 0.5)
    problem = Problem.of(chains(rng, 1, shape=weights.shape), [[1.0]], family="bernoulli")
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
def test_two_errors_cover_the_true_depth(rng, family, n_rows, rho, tilt, delta):
    """The true mean has many rows nearly tied, so the bias of their minimum rules its error."""
    X, mean = rng.normal(size=(n_rows, 3)), np.array([1.0, -1.0, 0.5])
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    misses, errors = [], []
    for _ in range(40):
        draws = mean + chains(rng, 3, rho) + tilt
        problem = Problem.of(draws, X, family=family, delta=delta)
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
    problem = Problem.of(chains(rng, 1), X, family="bernoulli", offset=0.3, delta=0.4)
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


@pytest.mark.parametrize("family", REFERENCE)
@pytest.mark.parametrize("rho", [0.0, 0.8])
@pytest.mark.filterwarnings("ignore:The chains mix slowly")
def test_no_win_over_the_mean_of_a_gaussian(rng, family, rho):
    for size in (2, 4, 8):
        draws = rng.normal(size=size) + chains(rng, size, rho, (4, 500))
        table = pmd.compare(draws, rng.normal(size=(150, size)), family=family)
        assert "deeper" not in table.attrs["verdict"]
        assert "within noise" in table.attrs["verdict"]
        assert table.attrs["notes"][-1] == table.attrs["verdict"]


@pytest.mark.parametrize("family", REFERENCE)
def test_a_stuck_chain_is_named_and_the_median_wins(rng, family):
    draws, X = chains(rng, 3, 0.5) + 2, rng.normal(size=(100, 3))
    draws[2] = [-30, 20, 0]
    with pytest.warns(UserWarning, match="Chain 2 votes differently from chains 0, 1 and 3"):
        table = pmd.compare(draws, X, family=family)
    assert "median is deeper than the mean" in table.attrs["verdict"]
    assert "Chain 2" in repr(table)


def test_the_verdict_counts_the_rows_where_the_map_departs(rng):
    draws, X, mode = chains(rng, 2) + 2, rng.normal(size=(200, 2)), np.array([3.0, 1.0])
    rows = (reference.decision_depths(draws.reshape(-1, 2), X, mode) < 0.5).sum()
    verdict = pmd.compare(draws, X, family="bernoulli", map_point=mode).attrs["verdict"]
    assert "deeper than the MAP" in verdict
    assert f". The MAP departs from the posterior's vote on {rows} rows." in verdict


def test_the_median_wins_under_skew(rng):
    table = pmd.compare(rng.exponential(size=(4, 500, 1)), [[1.0]], family="gaussian")
    assert "median is as deep as the marginal median" in table.attrs["verdict"]
    assert "deeper than the mean" in table.attrs["verdict"]


@pytest.mark.parametrize("family", REFERENCE)
@pytest.mark.parametrize("rho, shape", [(0, (2, 30)), (0.9, (4, 300)), (0.98, (4, 1000))])
def test_healthy_chains_raise_no_alarm(rng, family, rho, shape):
    for run in range(10):
        problem = Problem.of(chains(rng, 4, rho, shape), rng.normal(size=(60, 4)), family=family)
        weights = np.exp(rng.normal(size=shape)) if run % 2 else None
        assert cautions(weighted(problem, weights), 0.5) == []


def test_which_chains_are_named(rng):
    draws, X = chains(rng, 2, 0.5, (5, 300)), rng.normal(size=(50, 2))
    draws[[1, 4]] += 1.5
    problem = Problem.of(draws, X, family="bernoulli")
    assert disagreeing_chains(problem)[:2] == ([1, 4], [0, 2, 3])
    assert cautions(problem, 0.5)[0].startswith("Chains 1 and 4 vote differently")
    unheard = np.ones((5, 300)) * [[1], [0], [1], [1], [1]]
    assert disagreeing_chains(weighted(problem, unheard))[:2] == ([4], [0, 2, 3])


def test_three_modes_leave_no_deep_hypothesis(rng):
    corners = np.array([[0.0, 10.0], [9.0, -5.0], [-9.0, -5.0]])
    draws = np.tile(corners, (100, 1)) + 0.1 * rng.normal(size=(300, 2))
    with pytest.warns(UserWarning, match="No deep hypothesis"):
        table = pmd.compare(draws, rng.normal(size=(100, 2)), family="gaussian")
    assert table.loc["predicate_median", "depth"] == pytest.approx(1 / 3)


def test_few_draws_leave_blanks(rng):
    table = pmd.compare(rng.normal(size=(2, 5, 1)), [[1.0]], family="bernoulli")
    assert table[["depth_mcse", "depth_heldout"]].isna().all(axis=None)
    assert "too few" in table.attrs["verdict"]


@pytest.mark.parametrize("shape", [(1, 400), (400, 1), (100, 4), (3, 133)])
def test_any_layout_of_chains_gets_an_error(rng, shape):
    table = pmd.compare(chains(rng, 1, shape=shape), [[1.0]], family="bernoulli")
    assert table.loc["mean", "depth_mcse"] == pytest.approx(0.025, rel=0.3)
    assert table.loc["mean", "depth_heldout"] == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("predicates", ["decision", "value"])
def test_agreement_on_the_class_of_a_softmax(rng, predicates):
    draws = rng.normal(size=(3, 4)) + 0.5 * rng.normal(size=(2, 300, 3, 4))
    X = rng.normal(size=(80, 3))
    table = pmd.compare(draws, sparse.csr_array(X), family="categorical", predicates=predicates)
    flat = draws.reshape(-1, 3, 4)
    votes = (X @ flat).argmax(axis=2)
    agreeing = (votes == (X @ flat.mean(axis=0)).argmax(axis=1)).mean(axis=0)
    plurality = (votes[..., None] == np.arange(4)).mean(axis=0).max(axis=1)
    assert table.loc["mean", "depth_class"] == pytest.approx(agreeing.min())
    assert table.loc["vote", "depth_class"] == pytest.approx(plurality.min())
    assert table.loc["mean", "depth_mcse"] > 0.01


@pytest.mark.parametrize("predicates", ["decision", "value"])
def test_agreement_on_an_ordinal_class(rng, predicates):
    beta, X = 1 + 0.3 * chains(rng, 2), rng.normal(size=(60, 2))
    cuts = np.array([-1, 0, 1]) + 0.1 * chains(rng, 3)
    trace = arviz_base.from_dict({"posterior": {"b": beta, "c": cuts}})
    named = {"coef": "b", "cutpoints": "c", "family": "ordinal", "predicates": predicates}
    fit = pmd.median(trace, X, threshold=0.3, **named)
    votes = ((beta @ X.T)[..., None] - cuts[:, :, None] > np.log(0.3 / 0.7)).sum(axis=-1)
    agreeing = (votes == fit.predict()).mean(axis=(0, 1))
    assert pmd.compare(fit).loc["predicate_median", "depth_class"] == pytest.approx(agreeing.min())


def test_compare_honours_delta(rng):
    draws, X, _ = logistic(rng, n_rows=60)
    fit = pmd.median(draws, X, family="bernoulli", delta=0.1)
    table, flat = pmd.compare(fit), draws.reshape(-1, 4)
    assert table.loc["predicate_median", "depth"] == pytest.approx(fit.depth)
    expected = np.sort(reference.decision_depths(flat, X, flat.mean(axis=0)))[6]
    assert table.loc["mean", "depth"] == pytest.approx(expected)
    assert table.loc["predicate_median", "depth_heldout"] > 0.5
    unlike = (fit.predict() != (X @ flat.mean(axis=0) > 0)).sum()
    assert ("same decisions as the mean" in table.attrs["verdict"]) == (unlike == 0)
    assert "own worst 6 rows" in repr(table)
    assert set() < set(pmd.contested(fit).query("set_aside").index) <= set(fit.set_aside)


def test_blocks_do_not_change_the_tables(rng, monkeypatch):
    draws, X, y = logistic(rng)
    fit = pmd.median(draws, X, family="bernoulli", y=y)
    makers = (pmd.compare, pmd.contested, pmd.risk, pmd.guarantees)
    whole = [make(fit) for make in makers]
    for module in ("fit.problem", "inputs.designs"):
        monkeypatch.setattr(f"pmdepth.{module}.BLOCK_CELLS", 200, raising=False)
    assert len(fit._problem.blocks().map(len)) > 1
    for make, expected in zip(makers, whole, strict=True):
        pd.testing.assert_frame_equal(make(fit), expected)


def test_contested_rows_come_under_the_users_index(rng):
    draws, X, _ = logistic(rng)
    names = [f"<case {at}>" for at in range(len(X))]
    fit = pmd.median(draws, pd.DataFrame(X, index=names), family="bernoulli", classes=["n", "y"])
    table = pmd.contested(fit, majority=0.7)
    votes = pd.Series((X @ draws.reshape(-1, 4).T > 0).mean(axis=1), names)
    majority = np.maximum(votes, 1 - votes).round(9)
    ours = votes.where(fit.predict() == "y", 1 - votes).round(9)
    assert set(table.index[table["contested"]]) == set(majority.index[majority < 0.7])
    assert set(table.index[table["binds"]]) == set(ours.index[ours == ours.min()])
    assert table["predicate_median"].values == pytest.approx(ours[table.index].values)
    assert table["predicate_median"].is_monotonic_increasing
    assert (table["predicted"] == pd.Series(fit.predict(), names)[table.index]).all()
    assert "&lt;case" in table._repr_html_()
    few = pmd.contested(fit, majority=0.7, max_rows=3)
    assert few.index.tolist() == table.index[:3].tolist()
    assert f"Only 3 of {len(table)}" in few.attrs["notes"][-1]


def test_a_regression_lists_the_rows_that_bind(rng):
    draws, X, _ = logistic(rng)
    fit = pmd.median(draws, X, family="gaussian")
    depths = reference.value_depths(draws.reshape(-1, 4), X, fit.vector)
    assert sorted(pmd.contested(fit).index) == np.flatnonzero(depths == depths.min()).tolist()


@pytest.mark.parametrize(
    "options", [{"majority": 75}, {"majority": "most"}, {"max_rows": 0}, {"points": {"binds": [0]}}]
)
def test_contested_refuses_bad_options(options):
    with pytest.raises(ValueError, match=r"majority|max_rows|taken"):
        pmd.contested([[1.0], [2.0]], [[1.0]], family="bernoulli", **options)
