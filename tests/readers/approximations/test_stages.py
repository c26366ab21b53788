"""Sequential Monte Carlo, on densities whose distributions are known in closed form."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import special, stats

from pmdepth.readers.approximations import gaussian, stages
from pmdepth.readers.approximations.gaussian import GaussianApproximation
from pmdepth.readers.approximations.moves import Mover, Particles
from pmdepth.readers.approximations.refit import ReweightingError


def in_stages(posterior, start, rng, budget=None):
    return stages.in_stages(posterior, [start], budget or stages.Budget(), rng)


def standard(size):
    return GaussianApproximation(np.zeros(size), np.eye(size))


def mixed_log_gammas(shapes, mixing, shift):
    """The density of points whose ``(points - shift) @ mixing`` are logarithms of gamma draws."""

    def posterior(points):
        logs = (points - shift) @ mixing
        return (shapes * logs - np.exp(logs)).sum(axis=1), (shapes - np.exp(logs)) @ mixing.T

    return posterior


def worst_share_error(values, cdf):
    """The largest gap between the distribution of any column and the one that it should have."""
    levels = np.sort(cdf(values.reshape(-1, values.shape[-1])), axis=0)
    return np.abs(levels - np.linspace(0, 1, len(levels))[:, None]).max()


@settings(max_examples=8)
@given(size=st.integers(1, 12), seed=st.integers(0, 999))
@example(size=8, seed=92)  # The log density at the start is about -1e10.
def test_a_distant_skewed_and_badly_scaled_posterior_is_reached(size, seed):
    rng = np.random.default_rng(seed)
    shapes, shift = rng.uniform(1, 5, size), rng.normal(0, 2, size)
    mixing = np.linalg.qr(rng.normal(size=(size, size)))[0] * 10 ** rng.uniform(-2, 1, size)
    found = in_stages(mixed_log_gammas(shapes, mixing, shift), standard(size), rng)
    gammas = np.exp((found.states.points - shift) @ mixing)
    assert worst_share_error(gammas, stats.gamma(shapes).cdf) < 0.06


def test_the_error_of_a_vote_allows_for_shared_ancestors():
    from arviz_stats.base import array_stats

    posterior, scores = mixed_log_gammas(1, np.eye(2), 0), []
    for seed in range(30):
        found = in_stages(posterior, standard(2), np.random.default_rng(seed))
        votes = 1.0 * (np.moveaxis(found.states.points, -1, 0) > np.log(np.log(2)))
        scores.append((votes.mean(axis=(1, 2)) - 0.5) / array_stats.mcse(votes))
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.3


def test_a_diagonal_metric_serves_many_dimensions(rng, monkeypatch):
    monkeypatch.setattr(gaussian, "MOST_CORRELATED", 5)
    mixing = (np.eye(6) + 0.4) * np.logspace(-1, 1, 6)[:, None]
    start = GaussianApproximation.of_draws(rng.normal(size=(500, 6)))
    assert start.scale.ndim == 1
    found = in_stages(mixed_log_gammas(3, mixing, 0), start, rng)
    assert worst_share_error(np.exp(found.states.points @ mixing), stats.gamma(3).cdf) < 0.06


def test_a_gaussian_posterior_takes_one_stage_and_every_gradient_is_counted(rng):
    root, counts = 100 * (np.eye(20) + rng.normal(0, 0.1, (20, 20))), []

    def posterior(points):
        counts.append(len(points))
        normals = (points - 3) @ root
        return -np.square(normals).sum(axis=1) / 2, -normals @ root.T

    found = in_stages(posterior, standard(20), rng, budget := stages.Budget())
    assert found.stages == 1 and budget.spent == sum(counts) < 10_000
    assert worst_share_error((found.states.points - 3) @ root, stats.norm.cdf) < 0.05


def test_a_region_of_no_density_is_never_entered(rng):
    def posterior(points):
        return np.where(points[:, 0] > 0.5, -(points[:, 0] ** 2) / 2, np.nan), -points

    found = in_stages(posterior, standard(1), rng)
    assert found.states.points.min() > 0.5
    assert worst_share_error(found.states.points, stats.truncnorm(0.5, np.inf).cdf) < 0.05


@pytest.mark.parametrize("power", [0.3, 1])
def test_a_move_keeps_the_tempered_density_whatever_the_metric(rng, power):
    # Between N(0, 1) and N(2, 1/4), the tempered density is a Gaussian too.
    def posterior(points):
        return -2 * (points[:, 0] - 2) ** 2, -4 * (points - 2)

    precision = 1 + 3 * power
    exact = stats.norm(8 * power / precision, precision**-0.5)
    mover = Mover(posterior, rng, standard(1), GaussianApproximation(np.ones(1), np.ones(1)), 0.7)
    particles = first = Particles.at(exact.rvs((20_000, 1), rng), posterior)
    for _ in range(5):
        particles, accepted, _ = mover.move(particles, power)
    assert 0.5 < accepted < 0.99 and np.mean(particles.points == first.points) < 0.01
    assert worst_share_error(particles.points, exact.cdf) < 0.015


def test_particles_that_cannot_cross_between_modes_are_refused_early(rng):
    def posterior(points):
        parts = -50 * (points - [-2, 2]) ** 2
        slopes = special.softmax(parts, axis=1) * -100 * (points - [-2, 2])
        return special.logsumexp(parts, axis=1), slopes.sum(axis=1, keepdims=True)

    starts = [GaussianApproximation(np.array([x]), np.array([0.1])) for x in (-2.0, 2.0)]
    with pytest.raises(ReweightingError, match=r"runs did not agree.*R-hat"):
        stages.in_stages(posterior, starts, budget := stages.Budget(), rng)
    assert budget.spent < stages.MOST_GRADIENTS / 20


def test_runs_that_each_mix_well_must_also_agree(rng):
    points = rng.normal(size=(4, 1000, 2))
    runs = Particles(points, -(points[..., 0] ** 2), -points)
    assert stages._agreement(runs)[0] < stages.HIGHEST_R_HAT
    points[3, :, 1] += 0.5
    assert stages._agreement(runs)[0] > stages.HIGHEST_R_HAT


def test_a_start_with_no_density_is_refused(rng):
    with pytest.raises(ReweightingError, match="density is zero"):
        in_stages(lambda points: (np.full(len(points), -np.inf), points), standard(2), rng)


def test_draws_that_repeat_one_point_still_give_a_start(rng):
    start = GaussianApproximation.of_draws(np.tile([0.1, 7.0], (100, 1)))
    found = in_stages(mixed_log_gammas(2, np.eye(2), 0), start, rng)
    assert worst_share_error(np.exp(found.states.points), stats.gamma(2).cdf) < 0.05
