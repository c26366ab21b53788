"""Checks on a Dask cluster, which `test_dask.py` runs as a program.

A cluster's scheduler and client run in threads of the process that starts it. Inside pytest a
warning in those threads is an exception, which can stop them and leave a test waiting. Their
sockets can also be collected as garbage during a later test, and the warning then fails that test.
"""

import os
import sys
import warnings
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

import pmdepth as pmd


def assert_same(lazy, local):
    assert lazy.depth == local.depth
    np.testing.assert_allclose(lazy.vector, local.vector, atol=1e-7)


def die_on_the_fourth_read(block, path):
    """Kill the worker once, after the search has left its state on the workers."""
    with open(path, "ab", buffering=0) as file:
        file.write(b".")
        if file.tell() == 4:
            os._exit(1)
    return block


def check_the_loss_of_a_worker(reads):
    from tests.problems import logistic

    draws, X, y = logistic(np.random.default_rng(20130), n_rows=3000)
    first = da.from_delayed(dask.delayed(die_on_the_fourth_read)(X[:500], reads), (500, 4), float)
    lazy = da.concatenate([first, da.from_array(X[500:], (1250, 4))])
    fit, local = (pmd.median(draws, x, family="bernoulli", y=y) for x in (lazy, X))
    assert Path(reads).stat().st_size > 4
    assert_same(fit, local)
    pd.testing.assert_frame_equal(pmd.compare(fit), pmd.compare(local), atol=1e-6)


def check_the_rows_of_models():
    # Each worker imports this file, and does not need PyMC.
    from tests.problems import prior_trace
    from tests.readers.bambi.models import fitted
    from tests.readers.pymc.models import PREDICTORS, build, rows

    model, new = build(PREDICTORS["b  "]), rows(900, 3)
    trace = prior_trace(model)
    lazy = {"X": da.from_array(new["X"], (400, 3)), "g": new["g"]}
    assert_same(*(pmd.median(trace, x, model=model) for x in (lazy, new)))

    model, trace, fit = fitted("y ~ scale(x) + (1|g)")
    assert_same(pmd.median(trace, dd.from_pandas(model.data, npartitions=3), model=model), fit)


if __name__ == "__main__":
    warnings.filterwarnings("error", module="__main__|pmdepth")
    warnings.filterwarnings("ignore", "No deep hypothesis")
    # The system picks every port. Even with no dashboard, the scheduler serves HTTP on one.
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, memory_limit=0, **addresses):
        check_the_rows_of_models()
        check_the_loss_of_a_worker(sys.argv[1])
