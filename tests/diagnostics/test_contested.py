"""`contested`, on the fit's own rows and on new ones."""

import numpy as np
import pandas as pd
import pytest

import pmdepth as pmd
from tests import reference
from tests.problems import logistic, prior_trace

NAMES = ["one", "u", "v", "w"]


@pytest.fixture
def problem(rng):
    draws, X, _ = logistic(rng)
    frame = pd.DataFrame(X, [f"case {x}" for x in range(len(X))], NAMES)
    return draws, frame[:100], frame[100:]


def by_hand(draws, vector, X, offset=0.0):
    votes = ((X @ draws.reshape(-1, len(vector)).T).add(offset, axis=0) > 0).mean(axis=1)
    return votes.where(X @ vector + offset > 0, 1 - votes), np.maximum(votes, 1 - votes)


@pytest.mark.parametrize("delta", [0, 0.05])
def test_new_rows_are_counted_and_bind_the_depth_on_themselves(problem, delta):
    draws, X, new = problem
    fit = pmd.median(draws, X, family="bernoulli", delta=delta)
    table = pmd.contested(fit, new[NAMES[::-1]])
    shares, majority = by_hand(draws, fit.vector, new)
    depth = np.sort(shares)[int(delta * 200)]
    np.testing.assert_allclose(table["predicate_median"], shares[table.index])
    np.testing.assert_allclose(table["vote"], majority[table.index])
    np.testing.assert_array_equal(table["predicted"], (new @ fit.vector > 0)[table.index])
    assert set(table.query("contested").index) == set(new.index[majority < 0.75])
    assert set(table.query("binds").index) == set(new.index[np.isclose(shares, depth)])
    if delta:
        assert set(table.query("set_aside").index) == set(new.index[shares < depth - 1e-9])
    counted, own = table.attrs["notes"][-2:]
    assert counted.startswith("Of 200 rows") and f"{depth:.4f}" in counted
    assert f"{fit.depth:.4f}" in own


@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
def test_the_fits_own_rows_given_again_list_the_same(problem, family):
    draws, X, _ = problem
    fit = pmd.median(draws, X, family=family, delta=0.03)
    pd.testing.assert_frame_equal(pmd.contested(fit, X), pmd.contested(fit))


def test_new_rows_take_their_own_offset(problem, rng):
    draws, X, new = problem
    fit = pmd.median(draws, X, family="bernoulli", offset=rng.normal(size=100))
    offset = rng.normal(size=200)
    table = pmd.contested(fit, new, offset=offset)
    shares, _ = by_hand(draws, fit.vector, new, offset)
    np.testing.assert_allclose(table["predicate_median"], shares[table.index])
    with pytest.raises(ValueError, match="offset"):
        pmd.contested(fit, new)
    with pytest.raises(TypeError, match="'threshold' cannot be given"):
        pmd.contested(fit, new, offset=offset, threshold=0.3)


@pytest.mark.slow
def test_new_rows_may_be_in_dask(problem):
    import dask.dataframe as dd

    draws, X, new = problem
    fit, new = pmd.median(draws, X, family="bernoulli", delta=0.02), new.set_axis(range(7, 207))
    lazy, local = pmd.contested(fit, dd.from_pandas(new, npartitions=3)), pmd.contested(fit, new)
    pd.testing.assert_frame_equal(lazy, local)
    assert lazy.attrs["notes"] == local.attrs["notes"]


@pytest.mark.slow
def test_new_rows_may_be_a_models_data_or_its_design(rng):
    import pymc as pm

    with pm.Model() as model:
        x = pm.Data("x", rng.normal(size=20))
        eta = pm.Normal("a", 1) + pm.Normal("b", 1) * x**2
        pm.Bernoulli("y", logit_p=eta, observed=rng.integers(0, 2, 20), shape=x.shape)
    trace, new = prior_trace(model), {"x": rng.normal(size=7)}
    fit = pmd.median(trace, model=model)
    table = pmd.contested(fit, new, majority=1)
    a, b = (trace["posterior"][name].values.reshape(-1, 1) for name in "ab")
    votes = (a + b * new["x"] ** 2 > 0).mean(axis=0)
    np.testing.assert_allclose(table["vote"].sort_index(), np.maximum(votes, 1 - votes))
    pd.testing.assert_frame_equal(
        pmd.contested(fit.on_design(), fit.design(new), majority=1), table
    )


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
