"""Rows in Dask give what the same rows in memory do."""

import subprocess
import sys
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pmdepth as pmd
from tests.problems import logistic
from tests.readers.cluster import assert_same

NAMES = ["one", "u", "v", "w"]
FORMS = {
    "array": lambda X: da.from_array(X, chunks=(700, 2)),
    "unknown chunks": lambda X: (x := da.from_array(X, chunks=(700, 4)))[x[:, 0] > 0],
    "frame": lambda X: dd.from_pandas(pd.DataFrame(X, columns=NAMES), npartitions=5),
    "empty partition": lambda X: dd.from_pandas(
        pd.DataFrame(np.vstack([0 * X, X]), columns=NAMES), npartitions=5
    ).query("one > 0"),
    "xarray": lambda X: xr.DataArray(X.T, dims=("name", "row"), coords={"name": NAMES}).chunk(
        row=900
    ),
}


@pytest.fixture
def problem(rng):
    return logistic(rng, n_rows=3000)


@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_every_form(problem, monkeypatch, form, family):
    monkeypatch.setattr("pmdepth.model.dask.FAN_IN", 3)  # So that results are merged in two rounds.
    draws, X, y = problem
    local = pmd.median(draws, X, family=family)
    fit = pmd.median(draws, FORMS[form](X), family=family)
    assert_same(fit, local)
    assert isinstance(fit.predict(), da.Array)
    np.testing.assert_array_equal(local.predict(FORMS[form](X)).compute(), local.predict())
    assert pmd.depth(fit, point=draws[0, 0], delta=0.1) == pmd.depth(
        local, point=draws[0, 0], delta=0.1
    )
    np.testing.assert_array_equal(
        *(pmd.depth(x, point=draws[0, 0], pointwise=True) for x in (fit, local))
    )
    tables = pmd.compare(fit, FORMS[form](X), da.from_array(y, 1100)), pmd.compare(local, X, y)
    pd.testing.assert_frame_equal(*tables, atol=1e-6)


def test_offsets_classes_and_a_loaded_fit(problem, rng, tmp_path):
    draws, X, _ = problem
    offset = rng.normal(size=len(X))
    fit = pmd.median(draws, FORMS["frame"](X), family="poisson", offset=da.from_array(offset, 999))
    assert_same(fit, pmd.median(draws, X, family="poisson", offset=offset))

    draws = rng.exponential(size=(100, 4, 3))
    fit, local = (pmd.median(draws, x, family="categorical") for x in (FORMS["array"](X), X))
    assert_same(fit, local)
    fit.save(tmp_path / "m.json")
    proba = pmd.load(tmp_path / "m.json").predict_proba(FORMS["array"](X))
    np.testing.assert_array_equal(proba.compute(), fit.predict_proba(X))


def test_a_bad_cell_is_named_by_its_row_in_the_whole(problem):
    draws, X, y = problem
    with pytest.raises(ValueError, match="3,000 rows"):
        pmd.median(draws, FORMS["array"](X), family="bernoulli", y=y[:5])
    X[2500, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 2500, column 3"):
        pmd.median(draws, FORMS["array"](X), family="bernoulli")


@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
def test_rows_are_set_aside_as_in_memory(problem, monkeypatch, family):
    monkeypatch.setattr("pmdepth.core.trimming.search.SAMPLE_ROWS", 100)
    monkeypatch.setattr("pmdepth.core.trimming.conflicts.SOLVES", 20)
    draws, X = problem[0], pd.DataFrame(problem[1][:900], np.arange(900) + 7, NAMES)
    lazy, local = (
        pmd.median(draws, rows, family=family, delta=0.02)
        for rows in (dd.from_pandas(X, npartitions=3), X)
    )
    assert_same(lazy, local)
    assert lazy.set_aside == local.set_aside
    assert len(lazy.set_aside) == 18


def test_a_boundary_is_drawn_as_in_memory(problem):
    draws, X, y = problem
    offset = np.linspace(0, 1, len(X))
    lazy, local = (
        pmd.plot_boundary(draws, rows, family="bernoulli", y=y, offset=offset, backend="none")
        for rows in (FORMS["array"](X), X)
    )
    for visual, name in [("boundary", "mean"), ("rows", "class 1")]:
        ours, theirs = (pc.viz[visual]["artist"].sel(name=name).item() for pc in (lazy, local))
        for axis in "xy":
            np.testing.assert_allclose(ours[axis], theirs[axis])


def test_an_interrupt_leaves_all_in_working_order(problem, monkeypatch):
    from threadpoolctl import threadpool_info

    def interrupt(*_):
        raise KeyboardInterrupt

    draws, X, _ = problem
    monkeypatch.setattr("pmdepth.model.linear_predictor.BLOCK_CELLS", 400)
    expected, threads = pmd.median(draws, X, family="bernoulli"), threadpool_info()
    for form in (X, FORMS["array"](X)):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("pmdepth.core.decisions.screen", interrupt)
            pmd.median(draws, form, family="bernoulli")
        assert threadpool_info() == threads
        assert_same(pmd.median(draws, form, family="bernoulli"), expected)


@pytest.mark.slow
def test_a_cluster_reads_the_rows_of_models_and_survives_the_loss_of_a_worker(tmp_path):
    command = [sys.executable, "-m", "tests.readers.cluster", tmp_path / "reads"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=300)
