"""The standard problem, and timing against one product of its rows and draws."""

import os
import time
import tracemalloc

import numpy as np
from scipy.special import expit

#: On one thread, processor time is what counts, and other work on the machine disturbs it less.
clock = time.process_time if os.environ.get("OPENBLAS_NUM_THREADS") == "1" else time.perf_counter


def standard_problem(n_rows=200_000, size=50, n_draws=4_000, seed=0):
    """Return draws from the Laplace posterior of a logistic fit to 2,000 rows, and new rows."""
    rng = np.random.default_rng(seed)
    train, X = (rng.normal(size=(count, size)) for count in (2_000, n_rows))
    train[:, 0] = X[:, 0] = 1
    y = rng.random(len(train)) < expit(train @ rng.normal(0, 0.3, size))
    mode = np.zeros(size)
    for _ in range(20):
        p = expit(train @ mode)
        precision = (train.T * p * (1 - p)) @ train + np.eye(size)
        mode += np.linalg.solve(precision, train.T @ (y - p) - mode)
    draws = rng.multivariate_normal(mode, np.linalg.inv(precision), n_draws)
    return draws.reshape(4, -1, size), X


def skewed_problem(n_rows=20_000, size=50, n_draws=4_000, classes=None):
    """Return draws that mix gamma variables, with a last axis of classes if any, and rows."""
    rng, width = np.random.default_rng(0), size * (classes or 1)
    mixing = np.eye(width) + rng.normal(0, 0.3 / width**0.5, (width, width))
    draws = rng.normal(0, 0.3, width)
    draws = draws + 0.06 * (rng.gamma(2, size=(n_draws, width)) - 2) / 2**0.5 @ mixing
    X = rng.normal(size=(n_rows, size))
    X[:, 0] = 1
    return draws.reshape(4, -1, size, classes) if classes else draws.reshape(4, -1, size), X


def seconds(call, repeats=3, clock=clock):
    """Return the shortest of a few runs."""
    times = []
    for _ in range(repeats):
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def peak_mib(call):
    """Return the most memory that the call's own arrays and objects held at once."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def product_seconds(draws, X):
    """Time the blocked product of rows and draws, at the block size that suits it best."""
    columns = np.ascontiguousarray(draws.reshape(-1, X.shape[1]).T)

    def product(step):
        out = np.empty((step, columns.shape[1]))
        for start in range(0, len(X), step):
            block = X[start : start + step]
            np.matmul(block, columns, out=out[: len(block)])

    return min(seconds(lambda step=step: product(step), 2) for step in (128, 512, 2048))


def report(what, value, unit, most=None, least=None):
    """Print a figure beside its target."""
    met = (most is None or value <= most) and (least is None or value >= least)
    target = f"at most {most:g}" if most else f"at least {least:g}" if least else ""
    verdict = target and f"{target}: {'met' if met else 'MISSED'}"
    print(f"{what:<58}{value:>9.3g} {unit:<12}{verdict}", flush=True)
