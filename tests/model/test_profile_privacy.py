"""No statistic in a saved file gives one row's value, exactly or nearly."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import pmdepth as pmd


def saved(rng, X, **options):
    fit = pmd.median(rng.normal(1, 0.1, (300, X.shape[1])), X, **{"family": "gaussian"} | options)
    fit.save(file := io.StringIO())
    content = json.loads(file.getvalue())
    parts = {
        x["name"]: x["mean"][0] / fit.vector[x["columns"][0]] for x in content["profile"]["parts"]
    }
    return content, content["profile"], parts


def test_a_row_that_dwarfs_the_rest_follows_from_no_statistic(rng):
    rest, found = rng.uniform(0, 9, 999), []
    for payout in np.linspace(70_000, 80_000, 5):
        _, profile, parts = saved(rng, pd.DataFrame({"x": np.append(rest, payout)}))
        found.append([profile["means"][0], profile["sds"][0], parts["x"], *profile["ranges"]["x"]])
    assert np.allclose(found, found[0])


def test_a_column_that_is_an_indicator_on_all_rows_but_one_is_not_taken_for_one(rng):
    x = np.append(np.arange(199_999) % 2, 0.8731)
    _, profile, parts = saved(rng, pd.DataFrame({"x": x}))
    assert not np.isclose(np.array([profile["means"][0], parts["x"]]) * len(x) % 1, 0.8731).any()


def test_an_exact_indicator_does_not_isolate_a_row_of_another_column(rng):
    flag = np.arange(200) % 2.0
    _, profile, parts = saved(rng, pd.DataFrame({"flag": flag, "x": np.append(2.137, flag[1:])}))
    assert profile["means"][0] == 0.5
    assert abs(200 * (parts["x"] - 0.5) - 2.137) > 0.1


@pytest.mark.parametrize("n_rows", [1, 3])
def test_a_fit_on_very_few_rows_keeps_nothing_of_them(rng, n_rows):
    rows, offset = np.full((n_rows, 1), 9.137), 4.321 + np.arange(n_rows)
    fit = pmd.median(rng.normal(size=(50, 1)), rows, offset=offset, family="gaussian")
    fit.save(file := io.StringIO())
    profile = json.loads(file.getvalue())["profile"]
    assert not any(profile["means"]) and not profile["ranges"]
    assert profile["parts"] and not any(x["mean"][0] for x in profile["parts"])


def test_a_column_with_few_unusual_rows_has_no_range(rng):
    X = pd.DataFrame({"low": np.arange(50) < 4, "both": np.pad([-7.0, -3, 2, 5], (0, 46))})
    assert not saved(rng, X.astype(float))[1]["ranges"]


def test_the_error_on_the_worst_row_has_two_digits(rng):
    error = saved(rng, rng.normal(size=(30, 2)), family="bernoulli")[0]["draws_error"]
    assert error == float(f"{error:.1e}") > 0


def test_a_class_that_is_predicted_for_few_rows_is_not_counted(rng):
    for count, share in [(0, 0), (1, 0), (4, 0), (5, 0.05)]:
        X = pd.DataFrame({"x": np.where(np.arange(100) < count, 1.0, -1)})
        shares = saved(rng, X, family="bernoulli")[1]["shares"]
        assert (shares["predicted_0"], shares["predicted_1"]) == (1 - share, share)
