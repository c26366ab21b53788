"""The intervals of new observations against those of their means, and the time of `rank`."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from common import report, seconds, skewed_problem

import pmdepth as pmd
from pmdepth.fit.median import solve
from pmdepth.fit.options import read_problem


def fitted(family, level, spread=0.03, alpha=2.0):
    """Return a fit of 4,000 draws. Its intercept's ``spread`` may be as wide as a new group's."""
    rng = np.random.default_rng(0)
    draws = rng.normal([level, 0.3, 0.2, -0.3, 0.1], [spread, *[0.03] * 4], (4, 1_000, 5))
    problem = read_problem(draws, rows(500), family=family, progressbar=False)
    typical = {"alpha": alpha, "sigma": 1, "nu": 5, "kappa": 10, "psi": 0.7}
    others = {name: x * rng.lognormal(0, 0.05, (4, 1_000)) for name, x in typical.items()}
    return solve(replace(problem, data=replace(problem.data, auxiliary=others)))


def rows(n_rows):
    return np.column_stack([np.ones(n_rows), np.random.default_rng(1).normal(size=(n_rows, 4))])


def against_means(what, fit, n_rows, most=None):
    means = partial(fit.predictive, rows(n_rows))
    ratio = seconds(partial(means, kind="response"), 2) / seconds(means)
    report(f"{what}, {n_rows:,} rows", ratio, "x the means", most=most)


def observations():
    for mean in (5, 100, 1_000):
        fit = fitted("negativebinomial", np.log(mean))
        against_means(f"negative binomial, means near {mean:,}", fit, 50_000, most=10)
    for mean in (5, 100):
        fit = fitted("negativebinomial", np.log(mean), spread=2)
        against_means(f"the same, new groups of sd 2, near {mean}", fit, 2_000, most=10)
    against_means("poisson, new groups of sd 2, near 5", fitted("poisson", 1.6, spread=2), 2_000)
    against_means("poisson, means near 1,000", fitted("poisson", np.log(1_000)), 5_000)
    others = "hurdle_negativebinomial", "gaussian", "lognormal", "weibull", "gamma", "t", "beta"
    for family in (*others, "skewnormal"):
        against_means(family, fitted(family, 1.0), 5_000)


def ranks():
    draws, X = skewed_problem(2_000)
    fit = pmd.median(draws, X, family="gaussian", progressbar=False)
    report("rank, 2,000 rows and 4,000 draws", seconds(partial(pmd.rank, fit), 1), "s", most=60)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "No useful depth")
    observations()
    ranks()
