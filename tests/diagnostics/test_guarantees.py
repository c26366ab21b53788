"""`guarantees` and `sample_size` against the theorems worked by hand, and by simulation."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.special import expit

import pmdepth as pmd
from pmdepth.core import bounds
from pmdepth.readers.weights import ImportanceWeights
from tests.diagnostics.builders import chains
from tests.problems import logistic, problems

KAPPAS = [2.0**power for power in range(-8, 4)]


def catoni(gibbs, kl, rows, failure):
    return min(
        (k * gibbs + (kl + math.log(12 / failure)) / rows) / (1 - math.exp(-k)) for k in KAPPAS
    )


def growth(dimension, size):
    return sum(math.comb(size, chosen) for chosen in range(dimension + 1))


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(problems(), st.floats(0, 0.5))
@pytest.mark.slow
def test_the_certain_bounds_always_hold(problem, delta):
    draws, X = problem
    fit = pmd.median(draws, X, family="bernoulli", y=X.sum(axis=1) > 0.3)
    table = pmd.guarantees(fit, delta=delta).loc[["error", "error_delta", "error_of_mean"]]
    table = table[table["status"] != "assumption fails"]
    assert (table["observed"] <= table["bound"] + 1e-12).all()
    risks = pmd.risk(fit)
    assert not (risks["excess_risk"] > risks["plugin_bound"] + 1e-12).any()
    assert (risks["risk"] >= risks.loc["bayes", "risk"] - 1e-12).all()


def test_theorems_4_and_9_by_hand():
    # With slopes -2 ... 7 the rows get 7, 9 and 8 votes of 10, and only the second is in truth 0.
    draws, offset = np.arange(-2.0, 8)[:, None], [-0.5, 1.5, 0.5]
    fit = pmd.median(draws, np.ones((3, 1)), family="bernoulli", offset=offset, y=[1, 0, 1])
    table, gibbs = pmd.guarantees(fit, delta=0.34), (0.3 + 0.9 + 0.2) / 3
    expected = [gibbs / 0.7, gibbs / 0.8 + 0.34, math.e * gibbs]
    assert table["bound"][:3].tolist() == pytest.approx(expected)
    assert table["observed"][:3].tolist() == pytest.approx([1 / 3] * 3)
    assert table["status"][:4].tolist() == [
        *["no better than chance"] * 2,
        "vacuous",
        "unavailable",
    ]
    assert table.loc["breakdown", "bound"] == pytest.approx((0.7 - 0.1) / 2)


def test_a_row_that_no_hypothesis_can_change_is_left_out_of_theorem_9():
    table = pmd.guarantees(np.arange(-2.5, 7)[:, None], [[1.0], [0.0]], family="bernoulli")
    assert table.loc["breakdown", "bound"] == pytest.approx((0.7 - 0.3) / 2)


def test_moving_less_than_the_breakdown_bound_cannot_force_a_hypothesis(rng):
    for _ in range(10):
        draws, X = 1 + 0.7 * rng.normal(size=(200, 2)), rng.normal(size=(20, 2))
        bound = pmd.guarantees(draws, X, family="bernoulli").loc["breakdown", "bound"]
        assert bound > 0.2
        for moved, forced in ((math.ceil(200 * bound) - 1, False), (110, True)):
            draws[:moved] = -50
            fit = pmd.median(draws, X, family="bernoulli")
            assert (fit.predict() == (X.sum(axis=1) < 0)).all() == forced


def test_a_shallow_mean_voids_its_bounds():
    draws = [[1.0], [2.0], [3.0], [-100.0]]
    table = pmd.guarantees(draws, [[1.0]], [1], family="bernoulli", kl=0)
    assert set(table.loc[["error_of_mean", "pac_bayes_of_mean"], "status"]) == {"assumption fails"}


def test_theorems_5_14_17_and_19_by_hand(rng):
    draws, X = 3 + 0.2 * chains(rng, 2), rng.normal(size=(3000, 2))
    y = X.sum(axis=1) > 0
    fit = pmd.median(draws, X, family="bernoulli", y=y)
    table = pmd.guarantees(fit, kl=6.0, prob=0.9)
    bound, n = table["bound"], table.attrs["effective_draws"]
    assert 700 < n <= 1000.001
    assert 2 * 3000 * math.exp(-2 * n * bound["depth_error"] ** 2) == pytest.approx(0.05)
    assert growth(2, 6000) * 2 ** (1 - bound["rows_missed"] * 1500) == pytest.approx(0.05)
    assert bound["median_shortfall"] == 2 * bound["depth_error"]

    def gibbs(failure):
        counted = ((draws @ X.T > 0) != y).mean() + math.sqrt(math.log(2 / failure) / (2 * n))
        return catoni(counted, 6, 3000, failure)

    depth = fit.depth - math.sqrt(math.log(6000 / 0.025) / (2 * n))
    missed = math.log2(2 * 6001 * growth(2, 6000) / 0.025) / 1500
    assert bound["pac_bayes"] == pytest.approx(gibbs(0.025) / depth + missed)
    assert bound["pac_bayes_of_mean"] == pytest.approx(math.e * gibbs(0.05))
    assert (table["status"] == "informative").all()


def test_autocorrelation_costs_draws(rng):
    table = pmd.guarantees(chains(rng, 2, 0.9, (4, 2000)), np.eye(2), family="gaussian")
    assert table.attrs["effective_draws"] == pytest.approx(8000 / 13.2, rel=0.3)
    assert table.index.tolist() == ["breakdown", "depth_error", "rows_missed", "median_shortfall"]


@pytest.mark.slow
def test_the_probable_bounds_hold_as_often_as_they_claim(rng):
    """Rows lie on a circle and the posterior is Gaussian, so true depths and errors are known."""
    angles = np.linspace(0, 2 * np.pi, 4000, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    truth, held = expit(40 * circle[:, 0]), []
    for _ in range(25):
        seen, sample = rng.integers(4000, size=(2, 1500))
        y = rng.random(1500) < truth[seen]
        mean = 30 * (2 * y - 1) @ circle[seen] / 1500
        draws = mean + rng.normal(size=(1000, 2))
        fit = pmd.median(draws, circle[sample], family="bernoulli")
        kl = np.log(100) - 1 + (2 + mean @ mean) / 200
        table = pmd.guarantees(fit, circle[seen], y, kl=kl, prob=0.8)
        assert (table["status"] == "informative").all()
        bound = table["bound"]
        depths = stats.norm.cdf(np.sign(circle @ fit.vector) * (circle @ mean))
        insensitive = np.quantile(depths, bound["rows_missed"])
        ours, means = (np.abs((circle @ x > 0) - truth).mean() for x in (fit.vector, mean))
        held.append(
            [
                ours <= bound["pac_bayes"],
                means <= bound["pac_bayes_of_mean"],
                abs(fit.depth - depths[sample].min()) <= bound["depth_error"],
                insensitive >= fit.depth - bound["depth_error"],
                insensitive >= 0.5 - bound["median_shortfall"],
            ]
        )
    assert (np.mean(held, axis=0) >= 0.8).all()


def test_the_kl_of_a_gaussian_equals_its_integral():
    posterior, prior = stats.norm(1, 0.5), stats.norm(-1, 2)
    expected = integrate.quad(
        lambda x: posterior.pdf(x) * (posterior.logpdf(x) - prior.logpdf(x)), -9, 9
    )[0]
    turn = np.array([[2.0, 1.0], [0.0, 3.0]])
    root = np.linalg.cholesky(4 * turn @ turn.T)
    found = bounds.gaussian_kl(turn @ [1, 1], 0.25 * turn @ turn.T, turn @ [-1, -1], root)
    assert found == pytest.approx(2 * expected)


def test_each_source_of_the_kl_is_marked(rng):
    draws, X = 3 + 0.2 * chains(rng, 2), rng.normal(size=(300, 2))
    fit = pmd.median(draws, X, family="bernoulli", y=X.sum(axis=1) > 0)
    flat = draws.reshape(-1, 2)
    covariance = np.cov(flat.T, bias=True) / 25
    kl = (np.trace(covariance) + (flat.mean(0) ** 2).sum() / 25 - 2) / 2
    kl -= np.linalg.slogdet(covariance)[1] / 2
    given = pmd.guarantees(fit, kl=kl).loc["pac_bayes"]
    assert given["assumes"].endswith("KL given")
    for prior in ((0, 5), ([0, 0], [5, 5]), (0, 25 * np.eye(2))):
        estimated = pmd.guarantees(fit, prior=prior).loc["pac_bayes"]
        assert estimated["bound"] == pytest.approx(given["bound"])
        assert estimated["assumes"].endswith("KL estimated")

    # An approximation's divergence goes with its own draws, whatever their weights.
    weights = np.exp(5 * draws[..., 0])
    record = replace(
        fit._problem.data, weights=weights, importance=ImportanceWeights(weights, kl=kl)
    )
    scoring = replace(fit._scoring, problem=replace(fit._problem, data=record))
    exact = pmd.guarantees(replace(fit, _scoring=scoring))
    assert exact.loc["pac_bayes", "bound"] == pytest.approx(given["bound"])
    assert exact.loc["pac_bayes", "assumes"].endswith("KL exact")


def test_a_fit_with_delta_forgoes_the_theorems_of_the_plain_median(rng):
    draws, X, y = logistic(rng, n_rows=40)
    table = pmd.guarantees(pmd.median(draws, X, family="bernoulli", y=y, delta=0.1))
    assert set(table.loc[["breakdown", "median_shortfall"], "status"]) == {"unavailable"}
    assert "worst 10%" in " ".join(table.attrs["notes"])


def test_sample_size_is_the_least_that_meets_the_theorems(rng):
    fit = pmd.median(chains(rng, 3, 0.5), np.eye(3), family="bernoulli")
    table = pmd.sample_size(fit, accuracy=0.04, delta=0.1, prob=0.9)
    for column, error in (("for_depth", 0.04), ("for_median", 0.02)):
        rows, effective, draws = table[column].tolist()
        nets = [growth(3, 2 * u) * 2 ** (1 - 0.1 * u / 2) for u in (rows, rows - 1)]
        tails = [2 * rows * math.exp(-2 * n * error**2) for n in (effective, effective - 1)]
        assert nets[0] <= 0.05 < nets[1]
        assert tails[0] <= 0.05 < tails[1]
        assert draws / effective == pytest.approx(1000 / table.loc["effective_draws", "have"], 0.01)
    assert table.loc["effective_draws", "have"] < 600


def test_bad_arguments(rng):
    draws, X, _ = logistic(rng, n_rows=20)
    fit, line = (pmd.median(draws, X, family=family) for family in ("bernoulli", "gaussian"))
    for message, call in {
        "has no classes. pmd.compare": lambda: pmd.risk(line),
        "are taken": lambda: pmd.risk(fit, points={"gibbs": fit}),
        "Leave them out": lambda: pmd.guarantees(line, kl=1),
        "prob must lie": lambda: pmd.guarantees(fit, prob=95),
        "delta is the share": lambda: pmd.guarantees(fit, delta=1),
        "kl must be": lambda: pmd.guarantees(fit, kl=np.nan),
        "not both": lambda: pmd.guarantees(fit, kl=1, prior=(0, 1)),
        "must be a pair": lambda: pmd.guarantees(fit, prior=2.5),
        "got shapes": lambda: pmd.guarantees(fit, prior=(0, [1, 2])),
        "must be positive": lambda: pmd.guarantees(fit, prior=(0, -1)),
        "flat prior": lambda: pmd.guarantees(fit, prior=(0, np.inf)),
        "accuracy must lie": lambda: pmd.sample_size(fit, accuracy=0),
        "1e-6 or more": lambda: pmd.sample_size(fit, delta=1e-300),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_too_few_rows_promise_nothing_of_new_ones(rng):
    table = pmd.guarantees(rng.normal(size=(200, 2)), np.eye(2), family="bernoulli")
    notes = dict(note.split(": ", 1) for note in table.attrs["notes"] if ": " in note)
    assert table.loc["rows_missed", "bound"] > 1
    assert "too few" in notes["rows_missed"]
    assert "says nothing" in notes["median_shortfall"]


def test_the_notes_say_which_rows_each_bound_uses(rng):
    draws, X = rng.normal(1, 0.5, size=(200, 2)), rng.normal(size=(50, 2))
    fit = pmd.median(draws, X[:30], family="bernoulli", y=X[:30, 0] > 0)
    notes = " ".join(pmd.guarantees(fit, X[30:], kl=1.0).attrs["notes"])
    assert "Errors are on the 20 rows" in notes and "PAC-Bayes bounds use the 30 rows" in notes
