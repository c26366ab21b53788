"""The median stays near the centre in every direction, and is the deepest point there."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, sparse

import pmdepth as pmd
from pmdepth.core import nearest
from tests import reference

pytestmark = pytest.mark.filterwarnings("ignore:Chains? .* differently")
seeds = st.integers(0, 2**32)
DESIGNS = ["polynomial", "seasonal", "bumps", "copies"]


def ill_conditioned(rng, kind, n_rows=120):
    """A design with directions that its rows barely see, and a root of a posterior covariance."""
    t, size = np.sort(rng.uniform(0, 1, n_rows)), rng.integers(6, 13)
    if kind == "polynomial":
        X = t[:, None] ** np.arange(size)
    elif kind == "seasonal":
        X = np.cos(t[:, None] * (np.arange(1, size + 1) // 2) + np.pi / 2 * (np.arange(size) % 2))
    elif kind == "bumps":
        X = np.exp(-((t[:, None] - np.linspace(-1, 2, size)) ** 2))
    else:
        X = np.tile(rng.normal(size=(n_rows, 2)), size // 2)
        X += 10.0 ** -rng.integers(3, 7) * rng.normal(size=X.shape)
    return X, np.linalg.cholesky(np.linalg.inv(X.T @ X + np.eye(X.shape[1])))


def distance(draws, point, weights=None):
    """The Mahalanobis distance from the mean, which is the most that any prediction is off."""
    draws = draws.reshape(-1, len(point))
    gap = point - np.average(draws, axis=0, weights=weights)
    return np.sqrt(gap @ np.linalg.solve(np.cov(draws.T, aweights=weights, ddof=0), gap))


@settings(max_examples=settings().max_examples // 2)
@given(
    seeds,
    st.sampled_from(DESIGNS),
    st.sampled_from(["gaussian", "bernoulli"]),
    st.sampled_from(["plain", "weights", "delta", "correlated"]),
)
@pytest.mark.slow
def test_a_gaussian_posterior_s_median_is_near_its_mean(seed, kind, family, variant):
    rng = np.random.default_rng(seed)
    X, root = ill_conditioned(rng, kind)
    white, options, weights = rng.normal(size=(2, 500, len(root))), {}, None
    if variant == "correlated":
        white = signal.lfilter([0.6], [1, -0.8], white, axis=1)
    elif variant == "weights":
        weights = rng.uniform(0.2, 1, 1000)
        options = {"log_weights": np.log(weights).reshape(2, -1), "smooth": False}
    elif variant == "delta":
        options = {"delta": 0.05}
    draws = (white + 0.05 * rng.normal(size=len(root))) @ root.T
    fit = pmd.median(draws, X, family=family, **options)
    # The centre is itself an estimate, up to about 0.2 from the mean of so few draws.
    assert distance(draws, fit.vector, weights) < 0.75
    mean = np.average(draws.reshape(1000, -1), axis=0, weights=weights)
    assert fit.depth == pytest.approx(pmd.depth(fit))
    assert fit.depth >= pmd.depth(fit, point=mean) - 1e-9


@pytest.mark.parametrize("kind", DESIGNS)
def test_no_point_within_the_radius_is_deeper(rng, kind):
    X, root = ill_conditioned(rng, kind, 30)
    draws = rng.normal(size=(301, len(root))) @ root.T
    fit = pmd.median(draws, X, family="gaussian")
    centre, next_level = fit._problem.oracle.centre, fit.depth + 1 / 301
    assert fit.exact and not fit.notes
    assert reference.distance_to_level(draws, X, "value", centre, fit.depth) <= 0.5
    assert reference.distance_to_level(draws, X, "value", centre, next_level) > 0.5


def test_small_skewed_groups_that_the_centre_s_rows_miss_are_still_at_their_medians(rng):
    draws = np.c_[rng.normal(size=(2000, 2)), rng.exponential(size=(2000, 30))]
    X = np.vstack([np.eye(32)[2:], np.pad(rng.normal(size=(20_000, 2)), [(0, 0), (0, 30)])])
    fit = pmd.median(draws, X, family="gaussian")
    assert fit.depth == pmd.median(draws[:, :2], X[30:, :2], family="gaussian").depth
    assert not fit.notes


def test_the_search_goes_further_for_a_real_gain(rng, monkeypatch):
    """The medians of thirty exponential effects are 1.7 from their means, taken for the centre."""
    draws, X = rng.exponential(size=(2000, 30)), np.eye(30)
    monkeypatch.setattr("pmdepth.fit.linear.centre", lambda posterior, _: posterior.mean)
    fit = pmd.median(draws, X, family="gaussian")
    assert reference.value_depths(draws, X, draws.mean(axis=0)).min() < 0.37
    assert fit.depth == 0.5
    assert 1 < distance(draws, fit.vector) < 2.3
    assert "up to 2 posterior standard deviations" in fit.notes[0]


@pytest.mark.parametrize("delta", [0, 0.1])
def test_the_mean_is_taken_where_it_is_deeper_than_all_near_the_centre(rng, monkeypatch, delta):
    draws, X = rng.normal(size=(400, 2)), rng.normal(size=(20, 2))
    monkeypatch.setattr("pmdepth.fit.linear.centre", lambda *_: np.array([5.0, 5.0]))
    fit = pmd.median(draws, X, family="gaussian", delta=delta)
    np.testing.assert_allclose(fit.vector, draws.mean(axis=0), atol=1e-12)
    depths = np.sort(reference.value_depths(draws, X, fit.vector))
    assert fit.depth == pytest.approx(depths[len(fit.set_aside)])
    assert len(fit.set_aside) == 20 * delta


@pytest.mark.parametrize("kind", DESIGNS)
def test_many_group_effects_beside_columns_that_the_rows_barely_tell_apart(rng, monkeypatch, kind):
    monkeypatch.setattr("pmdepth.fit.linear.MOST_DENSE", 20)
    X, root = ill_conditioned(rng, kind, 240)
    common, effects = rng.normal(size=(1000, len(root))) @ root.T, rng.normal(0, 0.1, (1000, 60))
    rows = sparse.csr_array(np.hstack([X, np.eye(60)[np.arange(240) % 60]]))
    fit = pmd.median(np.hstack([common, effects]), rows, family="gaussian")
    assert fit._problem.posterior.residuals is not None
    assert distance(common, fit.vector[: len(root)]) < 0.7
    assert np.abs(fit.vector[len(root) :]).max() < 0.07
    assert fit.depth > 0.47


def test_the_medians_of_the_halves_stay_inside_too(rng):
    """A far point would be shallow on the other half's draws, and on any new row."""
    X, root = ill_conditioned(rng, "seasonal")
    table = pmd.compare(rng.normal(size=(2, 1000, len(root))) @ root.T, X, family="gaussian")
    heldout = table["depth_heldout"]
    assert heldout["predicate_median"] > heldout["mean"] - 0.03


def system(rng, room, tiny):
    """Unit rows that a known step meets, most of them with exactly this much to spare."""
    matrix = rng.normal(size=(300, 60))
    matrix *= np.where(rng.random(matrix.shape) < tiny, 1e-10, 1)
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True)
    return matrix, matrix @ rng.normal(0, 3, 60) - room


@pytest.mark.parametrize("tiny", [0, 0.3])
@pytest.mark.parametrize("room", [1, 1e-6, 0])
def test_the_last_solver_finds_a_step_where_there_is_one(rng, room, tiny):
    for _ in range(2):
        matrix, floor = system(rng, room, tiny)
        assert (matrix @ nearest.any_feasible_step(matrix, floor) >= floor - 1e-9).all()


@pytest.mark.parametrize("tiny", [0, 0.3])
@pytest.mark.parametrize("room", [-1, -1e-6])
def test_the_last_solver_proves_that_there_is_none(rng, room, tiny):
    assert nearest.any_feasible_step(*system(rng, room, tiny)) is None


def test_a_failure_of_every_solver_is_an_error_and_no_proof(rng, monkeypatch):
    real = nearest.linprog

    def wrong(*arguments, **options):
        found = real(*arguments, **options)
        found.x[:] = 0
        return found

    monkeypatch.setattr(nearest, "linprog", wrong)
    with pytest.raises(RuntimeError, match="No solver"):
        nearest.any_feasible_step(*system(rng, 1, 0))


def test_the_last_solver_does_not_follow_directions_that_are_rounding_error(rng):
    matrix = np.c_[rng.normal(size=(100, 3)), 1e-13 * rng.random(100)]
    assert nearest.any_feasible_step(matrix, np.ones(100)) is None
