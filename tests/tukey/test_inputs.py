"""What `tukey_depth` and `tukey_median` take, return and refuse."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pmdepth as pmd
from pmdepth import progress


@pytest.fixture
def trace(rng):
    posterior = xr.Dataset(
        {
            "a": (("chain", "draw"), rng.exponential(size=(2, 30))),
            "b": (("chain", "draw", "k"), rng.normal(size=(2, 30, 2))),
        },
        coords={"k": ["u", "<v>"], "chain": [0, 1], "draw": range(30)},
    )
    stats = xr.Dataset({"ratio": -posterior["a"] / 3})
    return xr.DataTree.from_dict({"posterior": posterior, "sample_stats": stats})


def flat(trace):
    return np.dstack([trace.posterior["a"], trace.posterior["b"]])


def test_a_trace_gives_what_its_array_does_under_its_own_names(trace):
    before = trace.copy(deep=True)
    median = pmd.tukey_median(trace)
    np.testing.assert_array_equal(median.vector, pmd.tukey_median(flat(trace)).vector)
    assert median.coef["b"].sel(k="<v>") == median.vector[2]
    assert "exact" in repr(median) and "b[<v>]" in repr(median)
    assert "b[&lt;v&gt;]" in median._repr_html_()
    assert trace.identical(before)


@pytest.mark.parametrize(
    ("selection", "columns"),
    [
        ({"var_names": ["b", "a"]}, [1, 2, 0]),
        ({"var_names": "~a"}, [1, 2]),
        ({"var_names": "^a", "filter_vars": "regex"}, [0]),
        ({"coords": {"k": "<v>"}}, [0, 2]),
    ],
)
def test_selection(trace, selection, columns):
    expected = pmd.tukey_median(flat(trace)[..., columns]).vector
    np.testing.assert_array_equal(pmd.tukey_median(trace, **selection).vector, expected)


def test_every_form_of_a_point(trace):
    mean = trace.posterior.to_dataset().mean(["chain", "draw"])
    vector = flat(trace).mean(axis=(0, 1))
    series = pd.Series(vector, ["a", "b[u]", "b[<v>]"])[::-1]
    expected = pmd.tukey_depth(vector, flat(trace))
    assert type(expected) is float and expected > 0
    for point in (mean, mean.isel(k=[1, 0]), {"a": vector[0], "b": vector[1:]}, series):
        assert pmd.tukey_depth(point, trace) == expected
    assert pmd.tukey_depth(series.to_frame().T, trace).tolist() == [expected]


def test_many_points_keep_their_shape(trace):
    draws = flat(trace)[..., 1:]
    found = pmd.tukey_depth(trace, trace, var_names="b", details=True)
    assert (found.depth.shape, found.direction.shape) == ((2, 30), (2, 30, 2))
    np.testing.assert_array_equal(found.depth, pmd.tukey_depth(draws, draws))
    assert pmd.tukey_depth(np.empty((0, 2)), draws).shape == (0,)
    assert pmd.tukey_depth(2, [1, 2, 3, 4]) == 0.5
    assert pmd.tukey_depth([[2], [1]], [1, 2, 3, 4]).tolist() == [0.5, 0.25]


def test_a_table_has_a_variable_in_each_column(rng):
    table = pd.DataFrame(rng.exponential(size=(40, 3)), columns=["x", "y", "z"])
    median = pmd.tukey_median(table, var_names=["z", "x"])
    assert median.coef["x"] == pmd.tukey_median(table[["z", "x"]].to_numpy()).vector[1]
    shuffled = pmd.tukey_depth(table[["z", "x", "y"]], table)
    np.testing.assert_array_equal(shuffled, pmd.tukey_depth(table, table.to_numpy()))


def test_weights_by_name_and_of_zero(trace):
    named = pmd.tukey_median(trace, log_weights="ratio")
    given = pmd.tukey_median(flat(trace), log_weights=trace.sample_stats["ratio"].values)
    assert named.depth == given.depth != pmd.tukey_median(trace).depth
    one_chain = pmd.tukey_median(trace, log_weights=np.repeat([0, -np.inf], 30))
    np.testing.assert_array_equal(one_chain.vector, pmd.tukey_median(flat(trace)[0]).vector)


def test_a_fit_stands_for_its_draws_and_weights(trace, rng):
    X = rng.normal(size=(20, 2))
    fit = pmd.median(trace, X, coef="b", intercept="a", family="gaussian", log_weights="ratio")
    expected = pmd.tukey_median(trace, log_weights="ratio")
    np.testing.assert_array_equal(pmd.tukey_median(fit).vector, expected.vector)
    assert pmd.tukey_depth(fit, fit) <= min(fit.depth, expected.depth)


@pytest.mark.parametrize(
    ("shape", "method"),
    [
        ((20_000, 2), "exact"),
        ((1_000, 3), "exact"),
        ((1_001, 3), "refined"),
        ((100, 4), "exact"),
        ((101, 4), "refined"),
        ((10, 5), "refined"),
    ],
)
def test_the_default_method(rng, shape, method):
    found = pmd.tukey_depth(np.zeros(shape[1]), rng.normal(size=shape), details=True)
    assert (found.method, found.exact) == (method, method == "exact")


def test_the_result_is_frozen_and_owns_up(rng):
    median = pmd.tukey_median(rng.normal(size=(7, 9)))
    assert "approximate" in repr(median) and "simplex" in repr(median)
    assert median.depth == 1 / 7
    with pytest.raises(dataclasses.FrozenInstanceError):
        median.depth = 1
    with pytest.raises(ValueError, match="read-only"):
        median.vector[0] = 1


@pytest.mark.parametrize("shown", [True, False])
def test_a_long_run_shows_a_bar(rng, monkeypatch, capsys, shown):
    monkeypatch.setattr(progress, "PATIENCE", -1)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    draws = rng.exponential(size=(200, 5))
    pmd.tukey_median(draws, progressbar=shown)
    pmd.tukey_depth(draws[:3], draws, progressbar=shown)
    printed = capsys.readouterr().err
    assert ("Tukey median" in printed) == ("Tukey depth" in printed) == shown


SQUARE = [[0, 0], [0, 1], [1, 0], [1, 1]]


@pytest.mark.parametrize(
    ("points", "draws", "options", "error", "message"),
    [
        ([0, 0], [[0, 0], [1, np.nan]], {}, ValueError, "NaN at chain 0, draw 1, column 1"),
        ([[0, 0], [np.inf, 0]], SQUARE, {}, ValueError, "infinity at position 1"),
        ([0, 0, 0], SQUARE, {}, ValueError, "a draw has 2 values"),
        ({"x": 0}, SQUARE, {}, ValueError, "no value for 'coef'"),
        (pd.DataFrame({"y": [0]}), pd.DataFrame({"x": [0]}), {}, ValueError, "no column 'x'"),
        (0, pd.DataFrame({"x": [0], "draw": [0]}), {}, ValueError, "Drop chain, draw"),
        ([0, 0], np.empty((0, 2)), {}, ValueError, "0 draws"),
        ([0, 0], np.zeros((2, 2, 2, 2)), {}, ValueError, "expected"),
        ([0, 0], [["a", "b"]], {}, TypeError, "text"),
        (np.zeros(501), np.zeros((2, 501)), {}, ValueError, "limit for Tukey depth is 500"),
        (np.zeros(6), np.eye(6), {"method": "exact"}, ValueError, "5 dimensions"),
        ([0, 0], SQUARE, {"method": "fast"}, ValueError, "method must be"),
        ([0, 0], SQUARE, {"n_directions": 0}, ValueError, "from 1"),
        ([0, 0], SQUARE, {"n_directions": 1e3}, TypeError, "whole number"),
        ([0, 0], SQUARE, {"random_seed": "x"}, TypeError, "random_seed"),
        ([0, 0], SQUARE, {"var_names": "x"}, ValueError, "must pick from 'coef'"),
        ([0, 0], SQUARE, {"coords": {"chain": [0]}}, ValueError, "Select those first"),
        ([0, 0], SQUARE, {"log_weights": [0, 0]}, ValueError, "one value for each draw"),
    ],
)
def test_refusals(points, draws, options, error, message):
    with pytest.raises(error, match=message):
        pmd.tukey_depth(points, draws, **options)


def test_a_median_refuses_to_rank_more_than_fits_in_memory(rng):
    with pytest.raises(ValueError, match="limit of n_directions"):
        pmd.tukey_median(rng.normal(size=(4_000, 3)), method="random", n_directions=100_000)
