"""Small models: their time against the plain median's, and their search against enumeration."""

import warnings
from unittest import mock

import numpy as np
from common import report, seconds, standard_problem

import pmdepth as pmd
from pmdepth.fit import small_terms as selection


def speed():
    draws, X = standard_problem(1_000, 61)
    for family in ("bernoulli", "gaussian"):

        def median(max_terms=None, family=family):
            return pmd.median(draws, X, family=family, max_terms=max_terms, progressbar=False)

        plain = seconds(median, 5)
        for size in (5, 10, 30, 55):
            ratio = seconds(lambda size=size: median(size), 1) / plain
            report(f"{family}, 1,000 rows: {size} of 60 terms", ratio, "x median", most=100)


def search_alone(n_problems=100):
    """Up to 12 terms every choice is tried. This measures the search that takes over beyond."""
    found = 0
    for seed in range(n_problems):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(60, 13)) @ (np.eye(13) + 0.3 * rng.normal(size=(13, 13)))
        X[:, 0] = 1
        draws = rng.normal(size=13) * 0.6 ** rng.permutation(13) + rng.normal(0, 0.1, (400, 13))
        options = {"family": "bernoulli", "max_terms": 2 + seed % 4, "progressbar": False}
        best = pmd.median(draws, X, **options)
        with mock.patch.object(selection, "MOST_ENUMERATED", 0):
            found += pmd.median(draws, X, **options).terms == best.terms
    report("12 terms: the search alone chooses as enumeration does", 100 * found / n_problems, "%")


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # Few terms have no useful depth here, and the fit says so.
    speed()
    search_alone()
