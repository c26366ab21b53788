"""Tukey depth and the Tukey median on 4,000 correlated, badly scaled draws.

The comparison with ddalpha needs R and that package (r-cran-ddalpha in Debian). With the
argument "seeds", only the spread over seeds is measured.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import report
from scipy.spatial.distance import pdist

import pmdepth as pmd

#: By dimension, the gain in depth over the mean that is asked for on skewed draws.
GAINS = {3: 0.102, 5: 0.086, 10: 0.056, 20: 0.042, 50: -0.003}
#: The gain differs by a few thousandths from cloud to cloud.
CLOUDS = 4
SEEDS = range(2, 8)
LONG_SEARCH = {"n_directions": 30_000, "random_seed": 1, "progressbar": False}

DDALPHA = """
suppressMessages(library(ddalpha))
given <- commandArgs(TRUE)
points <- as.matrix(read.table(given[1])); draws <- as.matrix(read.table(given[2]))
count <- as.integer(given[3])
time <- system.time(depths <- if (count == 0) depth.halfspace(points, draws, exact = TRUE)
                    else depth.halfspace(points, draws, num.directions = count, seed = 1))
cat(time[["user.self"]] + time[["sys.self"]], format(depths, digits = 15))
"""


def cloud(size, skewed, n_draws=4_000, seed=0):
    """Mix Gaussian sources, or exponential and lognormal ones, into columns of uneven scale."""
    rng = np.random.default_rng(seed)
    sources = rng.normal(size=(n_draws, size))
    if skewed:
        sources = np.exp(sources)
        sources[:, ::2] = rng.exponential(size=sources[:, ::2].shape)
    return sources @ rng.normal(size=(size, size)) * 10 ** rng.uniform(-3, 3, size)


def timed(function, *args, **kwargs):
    """Return the result and the seconds of processor time."""
    start = time.process_time()
    return function(*args, progressbar=False, **kwargs), time.process_time() - start


def inner_points(draws, count):
    """Return points from the mean to half of the way to a draw."""
    mean = draws.mean(axis=0)
    return mean + np.linspace(0, 0.5, count)[:, None] * (draws[:count] - mean)


def has_ddalpha():
    probe = ["Rscript", "-e", "library(ddalpha)"]
    return shutil.which("Rscript") and not subprocess.run(probe, capture_output=True).returncode


def ddalpha(points, draws, n_directions=0):
    """Return ddalpha's depths, exact for no directions, and its seconds of processor time."""
    with tempfile.TemporaryDirectory() as folder:
        script, *tables = (Path(folder) / name for name in ("depth.R", "points", "draws"))
        script.write_text(DDALPHA)
        for table, values in zip(tables, (points, draws), strict=True):
            np.savetxt(table, values)
        command = ["Rscript", script, *tables, str(n_directions)]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seconds, *depths = map(float, printed.split())
    return np.array(depths), seconds


def scored(draws):
    """Return the median's claimed depth, its and the mean's by a long search, and its seconds."""
    found, seconds = timed(pmd.tukey_median, draws)
    median, mean = pmd.tukey_depth([found.vector, draws.mean(axis=0)], draws, **LONG_SEARCH)
    return found.depth, median, mean, seconds


def medians():
    for skewed in (True, False):
        for size, gain in GAINS.items():
            clouds = (cloud(size, skewed, seed=seed) for seed in range(CLOUDS))
            claimed, median, mean, seconds = np.transpose([scored(draws) for draws in clouds])
            print(
                f"{'Skewed' if skewed else 'Gaussian'}, {size} dimensions, {CLOUDS} clouds: depth "
                f"of the median {median.mean():.4f}, of the mean {mean.mean():.4f}"
            )
            if skewed:
                report("  gain over the mean, on average", (median - mean).mean(), "", least=gain)
            report("  gain over the mean, at worst", (median - mean).min(), "", least=-0.005)
            report("  error of the claimed depth, at worst", abs(claimed - median).max(), "", 0.015)
            report("  time, on average", seconds.mean(), "s")
    for size, n_draws in [(2, 4_000), (3, 1_000), (4, 100)]:
        _, seconds = timed(pmd.tukey_median, cloud(size, True, n_draws), method="exact")
        report(f"Exact median of {n_draws:,} draws in {size} dimensions", seconds, "s")


def seeds():
    """Measure how the approximate figures vary with the seed, and by how much they are too high.

    The reference is the exact depth in three dimensions, and elsewhere the least that was found.
    """
    for size, n_draws in [(3, 4_000), (5, 500), (5, 4_000), (10, 4_000), (50, 4_000)]:
        draws = cloud(size, True, n_draws)
        check = {"method": "exact", "progressbar": False} if size == 3 else LONG_SEARCH
        for weighted in (False, True):
            tilt = 0.5 * np.random.default_rng(0).normal(size=n_draws)
            options = {"log_weights": tilt, "smooth": False} if weighted else {}
            found = [timed(pmd.tukey_median, draws, random_seed=x, **options)[0] for x in SEEDS]
            vectors, claimed = np.array([x.vector for x in found]), [x.depth for x in found]
            least = np.minimum(pmd.tukey_depth(vectors, draws, **check, **options), claimed)
            single = [
                timed(pmd.tukey_depth, vectors, draws, random_seed=x, **options)[0] for x in SEEDS
            ]
            least = np.min([least, *single], axis=0)
            white = np.linalg.solve(np.linalg.cholesky(np.cov(draws.T)), vectors.T)
            kind = "weighted draws" if weighted else "draws"
            print(f"{n_draws:,} {kind} in {size} dimensions, {len(SEEDS)} seeds")
            report("  range of the median's depth", np.ptp(least), "")
            report("  excess of its claimed depth, at worst", (claimed - least).max(), "")
            report("  excess of tukey_depth at the medians, at worst", (single - least).max(), "")
            report("  distance between two medians, at worst", pdist(white.T).max(), "sd")


def approximate_depths(with_peer):
    for skewed in (True, False):
        draws = cloud(10, skewed)
        points = inner_points(draws, 30)
        runs = {
            method: timed(pmd.tukey_depth, points, draws, method=method)
            for method in ("refined", "random")
        }
        if with_peer:
            whiten = np.linalg.inv(np.linalg.qr(draws - draws.mean(axis=0), mode="r"))
            runs["ddalpha as shipped"] = ddalpha(points, draws, 1_000)
            runs["ddalpha, whitened, 100,000 directions"] = ddalpha(
                points @ whiten, draws @ whiten, 100_000
            )
        longest = pmd.tukey_depth(points, draws, **LONG_SEARCH)
        least = np.min([longest, *(depths for depths, _ in runs.values())], axis=0)
        kind = "Skewed" if skewed else "Gaussian"
        print(f"{kind}, 10 dimensions: mean excess over the least depth found, at 30 inner points")
        for name, (depths, seconds) in runs.items():
            most = 0.005 if name == "refined" else None
            report(f"  {name} ({seconds:.2f} s)", (depths - least).mean(), "", most)


def exact_depths(with_peer):
    for size, n_draws, count in [(2, 4_000, 500), (3, 1_000, 20), (4, 100, 20)]:
        draws = cloud(size, True, n_draws)
        points = inner_points(draws, count)
        depths, seconds = timed(pmd.tukey_depth, points, draws, method="exact")
        print(f"Exact depth among {n_draws:,} draws in {size} dimensions")
        report("  a point", 1_000 * seconds / count, "ms")
        if with_peer:
            theirs, seconds = ddalpha(points, draws)
            report("  a point with ddalpha", 1_000 * seconds / count, "ms")
            report("  counts that differ", (np.abs(theirs - depths) > 1e-6).sum(), f"of {count}")


if __name__ == "__main__":
    seeds()
    if sys.argv[1:] == ["seeds"]:
        sys.exit()
    with_peer = has_ddalpha()
    if not with_peer:
        print("Rscript or its package ddalpha is absent, so the comparison with it is skipped.")
    pmd.tukey_median([[0, 0], [0, 1], [1, 0]])  # Imports are not timed.
    medians()
    approximate_depths(with_peer)
    exact_depths(with_peer)
