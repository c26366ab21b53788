"""`summary` against ArviZ."""

from functools import partial

import arviz_base
import arviz_stats
import numpy as np
import pandas as pd
import pytest

import pmdepth as pmd
from tests.diagnostics.builders import NAMED


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ci_prob": 0.5, "ci_kind": "hdi"},
        {"var_names": ["beta"], "coords": {"feature": ["w", "u"]}},
        {"var_names": "~alpha", "kind": "stats"},
        {"var_names": "^al", "filter_vars": "regex", "round_to": 2},
    ],
)
def test_summary_agrees_with_arviz(case, options):
    trace, _, X, _ = case
    options = {"round_to": "none"} | options
    ours = pmd.summary(trace, X[:, 1:], **NAMED, **options)
    theirs = arviz_stats.summary(trace, **options)
    pd.testing.assert_frame_equal(
        ours[theirs.columns],
        theirs,
        check_frame_type=False,
        check_column_type=False,
        check_index_type=False,
    )


def test_summary_follows_rcparams_and_rounds_only_for_display(case):
    trace, draws, X, _ = case
    fit = pmd.median(trace, X[:, 1:], map_point={"alpha": 1, "beta": [2, 3, 4]}, **NAMED)
    with arviz_base.rc_context({"stats.ci_prob": 0.8, "stats.ci_kind": "hdi"}):
        table = pmd.summary(fit)
    leading = ["predicate_median", "map", "mean", "marginal_median", "sd", "hdi80_lb"]
    assert list(table)[:6] == leading
    assert list(table.index) == ["alpha", "beta[u]", "beta[v]", "beta[w]"]
    np.testing.assert_array_equal(table["predicate_median"], fit.vector)
    np.testing.assert_array_equal(table["map"], [1, 2, 3, 4])
    np.testing.assert_array_equal(table["marginal_median"], np.median(draws, axis=0))
    assert f"{fit.vector[0]:.3g} " in repr(table)


def test_without_a_map_the_best_draw_keeps_its_own_name(case):
    trace, draws, X, _ = case
    table = pmd.summary(trace, X[:, 1:], **NAMED)
    assert "map" not in table
    assert "map_point=" in repr(table)
    best = trace["sample_stats"]["lp"].values.argmax()
    np.testing.assert_array_equal(table["best_draw"], draws[best])
    assert "best_draw" not in pmd.summary(draws, X, family="bernoulli")


def test_summary_of_one_chain_and_a_fixed_coefficient(case):
    _, draws, X, _ = case
    draws[:, 0] = 2
    table = pmd.summary(draws, X, family="gaussian")
    assert table.iloc[0][["predicate_median", "mean", "sd"]].tolist() == [2, 2, 0]


@pytest.mark.slow
def test_summary_can_add_the_tukey_median(case):
    _, draws, X, _ = case
    table = pmd.summary(draws[:, :2], X[:, :2], family="bernoulli", tukey=True)
    np.testing.assert_array_equal(table["tukey_median"], pmd.tukey_median(draws[:, :2]).vector)
    assert "approximate" not in repr(table)
    assert "approximate" in repr(pmd.summary(draws, X, family="bernoulli", tukey=True))


@pytest.mark.parametrize(
    "options",
    [
        {"var_names": "sigma"},
        {"var_names": ["sigma", "beta", "ratio"], "coords": {"feature": ["w", "u"]}},
        {"var_names": ["sig", "rat"], "filter_vars": "like"},
    ],
)
def test_summary_shows_any_variable_of_the_trace(case, options):
    trace, _, X, _ = case
    posterior = trace["posterior"].to_dataset()
    posterior = posterior.assign(sigma=np.exp(posterior["alpha"]), ratio=posterior["beta"] ** 2)
    ours = pmd.summary(posterior, X[:, 1:], **NAMED, **options)
    theirs = arviz_stats.summary(posterior, round_to="none", **options)
    assert sorted(ours.index) == sorted(theirs.index)
    np.testing.assert_allclose(ours.loc[theirs.index, theirs.columns], theirs)
    assert list(ours["predicate_median"].notna()) == list(ours.index.str.startswith("beta"))
    assert ours.loc["sigma", "marginal_median"] == posterior["sigma"].median()
    assert "nan" not in repr(ours).lower()


def test_kept_statistics_are_those_of_a_new_fit(rng):
    draws, X = rng.gamma(2, size=(2, 200, 3)), rng.normal(size=(5, 3))
    trace = {"a": draws[..., 0], "b": draws[..., 1:]}
    new = partial(pmd.median, trace, X[:, 1:], coef="b", intercept="a", family="gaussian")
    fit = new()
    for settings, options in [
        ({}, {}),
        ({}, {}),
        ({}, {"var_names": "a"}),
        ({}, {"ci_prob": 0.5}),
        ({}, {"ci_prob": 0.9999}),
        ({}, {"ci_kind": "hdi"}),
        ({}, {"kind": "stats"}),
        ({"stats.ci_prob": 0.6}, {"ci_prob": 0.5}),
        ({"stats.ci_kind": "hdi"}, {}),
    ]:
        with arviz_base.rc_context(settings):
            found = pmd.summary(fit, **options)
            pd.testing.assert_frame_equal(found, pmd.summary(new(), **options))
        found.iloc[:] = 0.0
