"""`compare` is not worked out twice, and never gives the result of other arguments."""

import gc
import weakref

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import pmdepth as pmd
from pmdepth.diagnostics import scores, uncertainty


def step(parameters, X):
    return parameters[0] * X[:, 0] + (X[:, 1] > parameters[1])


@pytest.mark.parametrize("kind", ["linear", "curve", "dask"])
def test_changed_arguments_get_the_table_of_a_new_fit(rng, kind):
    draws, rows = rng.normal([1, -0.5], 0.4, (2, 60, 2)), rng.normal(size=(30, 2))
    X, y, point = rng.normal(size=(40, 2)), rng.integers(0, 2, 40), np.array([1.0, 0.0])
    options = {"family": "bernoulli"} | ({"predictor": step} if kind == "curve" else {})
    fit = pmd.median(given := draws.copy(), own := rows.copy(), **options)
    given[:], own[:] = 0, 0

    def table(fit):
        test = da.from_array(X, (25, 2), name=False) if kind == "dask" else X
        return pmd.compare(fit, test, y, {"old": point})

    tables = [table(fit)]
    for array, value in [(X[:20], 2.0), (y[:20], 1), (point, -1.0)]:
        array[:] = value
        tables.append(table(fit))
        expected = table(pmd.median(draws, rows, **options))
        pd.testing.assert_frame_equal(tables[-1], expected)
        assert tables[-1].attrs == expected.attrs and not tables[-1].equals(tables[-2])
    tables[-1].iloc[:] = 0
    pd.testing.assert_frame_equal(table(fit), expected)
    pd.testing.assert_frame_equal(pmd.compare(fit), pmd.compare(pmd.median(draws, rows, **options)))


def test_a_second_call_counts_nothing_again_and_the_fit_can_be_freed(rng, monkeypatch):
    X, y = rng.normal(size=(30, 2)), rng.integers(0, 2, 30)
    fit = pmd.median(rng.normal(size=(2, 60, 2)), X, family="bernoulli", y=y)
    table = pmd.compare(fit, -X, y)
    monkeypatch.delattr(uncertainty, "monte_carlo_error")
    monkeypatch.delattr(scores, "model_scores")
    pd.testing.assert_frame_equal(pmd.compare(fit.estimator("mean"), -X, y.copy()), table)
    drawn = pmd.plot_compare(fit, backend="none").get_viz("depth", "artist", name="mean")
    assert drawn["x"] == table.loc["mean", "depth"]
    reference = weakref.ref(fit)
    del fit
    gc.collect()
    assert reference() is None
