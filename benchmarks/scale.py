"""Ten million rows from Zarr on two workers of 1 GiB, and how time grows with rows and draws."""

import tempfile
import time
from functools import partial

import dask.array as da
from common import report, seconds, standard_problem
from distributed import Client

import pmdepth as pmd

ROWS = 10_000_000


def median_seconds(draws, X, repeats=1):
    # This process's own processor time would leave out that of the workers.
    median = partial(pmd.median, draws, X, family="bernoulli", progressbar=False)
    return seconds(median, repeats, time.perf_counter)


def growth():
    draws, X = standard_problem(n_rows=2_000_000, n_draws=40_000)
    few_draws, few_rows = draws[:, :1_000], X[:200_000]
    usual = median_seconds(few_draws, few_rows, 3)
    report("in memory, 10 x the rows", median_seconds(few_draws, X, 2) / usual, "x time", most=10)
    report(
        "in memory, 10 x the draws", median_seconds(draws, few_rows, 2) / usual, "x time", most=10
    )


def cluster():
    draws, _ = standard_problem(n_rows=1)
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        tempfile.TemporaryDirectory() as folder,
        Client(n_workers=2, memory_limit="1GiB", **options) as client,
    ):
        X = da.random.default_rng(0).standard_normal((ROWS, 50), chunks=(100_000, 50))
        X[:, 0] = 1
        X.to_zarr(folder, compressors=None)
        X, workers = da.from_zarr(folder), set(client.nthreads())
        tenth = median_seconds(draws, X[: ROWS // 10], 2)
        whole = median_seconds(draws, X)
        report("from Zarr, 10,000,000 x 50 rows and 4,000 draws", whole, "s")
        report("  against a tenth of the rows", whole / tenth, "x time", most=10)
        report("  peak memory of a worker", max(client.run(_peak_mib).values()), "MiB", most=1024)
        assert set(client.nthreads()) == workers, "a worker was restarted"


def _peak_mib():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


if __name__ == "__main__":
    cluster()
    growth()
