"""`rank`, against every permutation and against ranks that SciPy counts."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import pmdepth as pmd
from pmdepth.core.orders import agreements, deepest_order, ranks_in_draws
from tests.model.term_models import design_of, fitted, raw_rows, reloaded
from tests.readers.bambi import models

pytestmark = pytest.mark.filterwarnings("ignore:No useful depth", "ignore:The draws span only")


def shares(values, weights=None):
    """At [i, j], the share of (draws, rows) values in which row i is at least row j."""
    return np.average(values[:, :, None] >= values[:, None], axis=0, weights=weights)


def depth(above, order):
    return above[np.ix_(order, order)][np.triu_indices(len(order), 1)].min()


def greatest_depth(above):
    return max(depth(above, order) for order in permutations(range(len(above))))


def check(table, values, weights=None):
    above, ranks = shares(values, weights), table["rank"].to_numpy(int)
    assert table.attrs["depth"] == pytest.approx(depth(above, ranks.argsort()))
    assert table.attrs["depth"] == pytest.approx(greatest_depth(above))
    by_mean = np.argsort(-np.average(values, axis=0, weights=weights))
    assert table.attrs["depth_mean"] == pytest.approx(depth(above, by_mean))
    assert_allclose(
        table["agreement"], np.where(ranks[:, None] < ranks, above, above.T).min(axis=1)
    )


def skewed(rng, n_rows=6, n_draws=300):
    skews = rng.choice([-1, 1], n_rows) * rng.uniform(0.5, 3, n_rows)
    return rng.normal(0, 0.2, n_rows) + skews * (rng.exponential(size=(n_draws, n_rows)) - 0.7)


@given(st.integers(0, 10**6), st.integers(2, 5), st.integers(1, 12), st.booleans())
def test_no_permutation_is_deeper_whatever_the_ties(seed, n_rows, n_draws, weighted):
    rng = np.random.default_rng(seed)
    values = rng.choice([-np.inf, 0, 1, 2, np.inf], (n_draws, n_rows))
    weights = rng.uniform(0.1, 1, n_draws) if weighted else np.ones(n_draws)
    first, last = ranks_in_draws(values.T)
    assert_array_equal(first.T, stats.rankdata(-values, "min", axis=1))
    assert_array_equal(last.T, stats.rankdata(-values, "max", axis=1))
    above = shares(values, weights)
    assert_allclose(found := agreements(first, weights), above)
    order = deepest_order(found, rng.permutation(n_rows))
    assert depth(above, order) == pytest.approx(greatest_depth(above))
    assert_array_equal(deepest_order(found, order), order)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_league_table_of_skewed_effects(rng, weighted):
    draws, rows = skewed(rng), pd.DataFrame(np.eye(6), index=list("fedcba"))
    logs = rng.normal(0, 0.5, 300) * weighted
    options = {"log_weights": logs, "smooth": False} if weighted else {}
    fit = pmd.median(draws, rows, family="gaussian", **options)
    table, weights = pmd.rank(fit, top=2, ci_prob=0.81), special.softmax(logs)
    check(table, draws, weights)
    assert table.index.equals(rows.index) and sorted(table["rank"]) == [1, 2, 3, 4, 5, 6]
    ranks = stats.rankdata(-draws, axis=1)
    assert_allclose(table["p_top"], weights @ (ranks <= 2))
    for end, share in ((table["eti81_lb"], 0.095), (table["eti81_ub"], 0.905)):
        assert (weights @ (ranks < end.values) < share).all()
        assert (weights @ (ranks <= end.values) >= share).all()
    pd.testing.assert_frame_equal(pmd.rank(fit, rows[::-1], 2, ci_prob=0.81)[::-1], table[:])


def test_equal_rows_share_a_rank_and_a_chance(rng):
    X, draws = rng.normal(size=(4, 37)), rng.normal(size=37) + rng.normal(size=(100, 37))
    which = rng.permutation(np.arange(301) % 4)
    fit = pmd.median(draws, X, family="gaussian")
    table, alone = pmd.rank(fit, X[which], top=100), pmd.rank(fit)
    assert_array_equal(table["rank"], stats.rankdata(alone["rank"].values[which], "min"))
    assert (table.groupby(which).nunique() == 1).all(axis=None)
    assert table["p_top"].sum() == pytest.approx(100)
    assert table.attrs["depth"] == alone.attrs["depth"]
    assert pmd.rank(fit, X[[0, 0]])["rank"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("family", "link", "shift", "response"),
    [
        ("gamma", "inverse", 30, np.reciprocal),
        ("wald", "inverse_squared", 30, lambda x: x**-0.5),
        ("poisson", "log", 0, np.exp),
        ("bernoulli", "logit", 0, special.expit),
        ("cauchy", "identity", 1e9, np.array),
    ],
)
def test_rows_are_ranked_by_their_response(rng, family, link, shift, response):
    draws = skewed(rng, n_draws=200) + shift
    check(pmd.rank(pmd.median(draws, np.eye(6), family=family, link=link)), response(draws))


def test_probabilities_that_round_to_one_keep_their_order(rng):
    fit = pmd.median(rng.normal(1, 0.1, (50, 1)), [[50.0], [70.0], [60.0]], family="bernoulli")
    assert pmd.rank(fit)["rank"].tolist() == [3, 1, 2]


def test_values_far_below_their_rows_usual_size_are_no_tie():
    values = np.array([[1, 2, 3, 4, 1e-30], [2, 3, 4, 5, 2e-30]])
    assert ranks_in_draws(values)[0].tolist() == [[2] * 5, [1] * 5]


def test_a_curve(rng):
    def peak(b, X):
        return np.exp(-((X["x"].to_numpy() - b[..., :1]) ** 2)) * b[..., 1:]

    draws, rows = rng.gamma(2, size=(120, 2)), pd.DataFrame({"x": np.linspace(0, 4, 5)})
    check(pmd.rank(pmd.median(draws, rows, predictor=peak, family="gaussian")), peak(draws, rows))


def test_ordered_classes_and_a_share_of_zeros_that_differs_by_row():
    rows = models.NEW[:5]
    model, trace, fit = models.fitted("grade ~ 0 + x + z", family="cumulative")
    check(pmd.rank(fit, rows), models.their_mean(model, trace, rows) @ np.arange(4))
    formula = models.bmb.Formula("count ~ x", "psi ~ I(5 * z)")
    model, trace, fit = models.fitted(formula, family="zero_inflated_poisson")
    mu, psi = (models.their_mean(model, trace, rows, name) for name in ("mu", "psi"))
    check(pmd.rank(fit, rows), mu * psi)


@pytest.mark.filterwarnings("ignore:300 draws are too few")
def test_a_loaded_model_new_groups_and_blank_rows(rng, tmp_path):
    rows = raw_rows(rng)
    fit, draws = fitted(rng, rows, "poisson")
    X, offset = design_of(rows[:6])
    check(live := pmd.rank(fit, rows[:6]), np.exp(draws @ X.T + offset))
    loaded = pmd.rank(reloaded(fit, tmp_path, draws=300), rows[:6])
    assert (live.attrs["draws"], loaded.attrs["draws"]) == (600, 300)
    assert loaded.attrs["depth"] == pytest.approx(live.attrs["depth"], abs=0.05)
    with pytest.raises(ValueError, match="needs draws"):
        pmd.rank(reloaded(fit, tmp_path, draws=0), rows)

    untidy = pd.concat([rows[6:7].assign(site="west"), rows[:6]])
    with pytest.raises(ValueError, match="unseen group"):
        pmd.rank(fit, untidy)
    assert sorted(pmd.rank(fit, untidy, new_groups="population")["rank"]) == list(range(1, 8))
    blanked = pmd.rank(fit, untidy, errors="coerce")
    assert blanked.iloc[0].isna().all() and "nan" not in repr(blanked)
    assert_array_equal(blanked[1:].astype(float), live)


def test_an_offset_counts_and_no_exposure_comes_last(rng):
    fit = pmd.median(rng.normal(size=(50, 1)), [[1.0]], family="poisson", offset=[0.0])
    table = pmd.rank(fit, np.ones((4, 1)), offset=[-np.inf, 1, 2, -np.inf])
    assert table["rank"].tolist() == [3, 2, 1, 3] and table.attrs["depth"] == 1


def test_bad_input_is_refused(rng):
    fit = pmd.median(rng.normal(3, 0.1, (50, 1)), [[1.0], [2.0]], family="poisson", link="identity")
    for arguments, cause in [
        ({"rows": [[1.0]]}, "two rows"),
        ({"rows": [[1.0], [np.nan]], "errors": "coerce"}, "two rows"),
        ({"rows": np.ones((5001, 1))}, "5,000"),
        ({"rows": [[1.0], [-1.0]]}, "no valid value"),
        *(({"top": top}, "top must") for top in (0, 3, 1.5, True)),
        ({"ci_prob": 0.999}, "too few"),
    ]:
        with pytest.raises(ValueError, match=cause):
            pmd.rank(fit, **arguments)
    with pytest.raises(ValueError, match="no order"):
        pmd.rank(pmd.median(rng.normal(size=(50, 2, 3)), np.eye(2), family="categorical"))
    with pytest.raises(TypeError, match="fit must"):
        pmd.rank(np.eye(2))
