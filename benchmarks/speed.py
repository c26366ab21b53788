"""Time and memory of the in-memory path, as ratios measured in one run.

Name cases to run only those.
"""

import argparse
import io
import resource
import warnings
from functools import cache

import numpy as np
from common import peak_mib, product_seconds, report, seconds, skewed_problem, standard_problem
from scipy.optimize import linprog
from tukey import cloud

import pmdepth as pmd


def as_printed(draws, X):
    """Algorithm 2 as the paper gives it, with HiGHS for its oracle. Return the depth."""
    draws = draws.reshape(-1, X.shape[1])
    positive = np.concatenate([(part @ draws.T > 0).mean(axis=1) for part in np.split(X, 20)])
    minority = np.minimum(positive, 1 - positive)
    order = np.argsort(-minority)
    signed = (X * np.where(positive >= 0.5, 1, -1)[:, None])[order]
    low, high = -1, len(X) - 1
    while high - low > 1:
        middle = (low + high) // 2
        rest = signed[middle:]
        found = linprog(np.zeros(X.shape[1]), -rest, -np.ones(len(rest)), bounds=(None, None))
        low, high = (low, middle) if found.status == 0 else (middle, high)
    return minority[order][high - 1] if high else 1 - minority.max()


def median(draws, X, family="bernoulli", **kwargs):
    return pmd.median(draws, X, family=family, progressbar=False, **kwargs)


def timed(what, call, repeats=2):
    """Print a call's seconds, by which two versions can be compared, and return them."""
    report(f"  {what}", taken := seconds(call, repeats), "s")
    return taken


@cache
def standard():
    """Return 200,000 rows with their draws and labels, and the seconds of one product."""
    draws, X = standard_problem()
    y = np.random.default_rng(0).random(len(X)) < median(draws, X).predict_proba()[:, 1]
    report("product of 200,000 x 50 rows and 4,000 draws", unit := product_seconds(draws, X), "s")
    return draws, X, y, unit


def decision():
    draws, X, _, product = standard()
    taken = timed("decisions", lambda: median(draws, X), 5)
    report("decision median", taken / product, "x product", most=0.3)
    report("  its memory beyond the inputs", peak_mib(lambda: median(draws, X)), "MiB", most=400)


def value():
    draws, X, _, product = standard()
    taken = timed("values", lambda: median(draws, X, "gaussian"))
    report("value median", taken / product, "x product", most=4)


def compare():
    draws, X, y, product = standard()
    pmd.compare(median(draws, X[:100]))  # Imports are not timed.
    for name, family in FAMILIES.items():
        taken = timed(name, lambda f=family: pmd.compare(median(draws, X, f, y=y)), 1)
        report(f"{name} median and all of compare", taken / product, "x product", most=5)


def after_compare():
    draws, X, y, _ = standard()
    test = X[:20_000], y[:20_000]
    pmd.report(median(draws, X[:100]), io.StringIO(), X[:100], y[:100])  # Imports are not timed.
    for name, family in FAMILIES.items():
        fit = median(draws, X, family)
        first = timed(f"{name} compare", lambda f=fit: pmd.compare(f, *test), 1)
        taken = seconds(lambda f=fit: pmd.plot_compare(f, backend="matplotlib"), 1)
        report("plot_compare after it", taken / first, "x compare", most=0.2)
        fit.save(io.StringIO())
        taken = seconds(lambda f=fit: pmd.report(f, io.StringIO(), *test), 1)
        report("report after it and save", taken / first, "x compare", most=0.2)


def weights():
    draws, X = skewed_problem()
    given = np.random.default_rng(0).normal(0, 0.5, draws.shape[:2])
    for name, family in FAMILIES.items():
        plain = timed("without weights", lambda f=family: median(draws, X, f))
        weighted = timed("with them", lambda f=family: median(draws, X, f, log_weights=given))
        report(f"{name} median with weights", weighted / plain, "x without", most=1.4)


def wide():
    narrow, problem = skewed_problem(), skewed_problem(size=500)
    usual = timed("50 coefficients", lambda: median(*narrow, "gaussian"))
    peaks = []
    taken = timed("500", lambda: peaks.append(peak_mib(lambda: median(*problem, "gaussian"))), 1)
    report("value median with 500 coefficients", taken / usual, "x with 50", most=20)
    report("  its memory beyond the inputs", peaks[0], "MiB", most=600)


def classes():
    few, many = (skewed_problem(2_000, 10, classes=count) for count in (3, 30))
    usual = timed("3 classes", lambda: median(*few, "categorical"))
    taken = timed("30", lambda: median(*many, "categorical"), 1)
    report("30 classes, 2,000 rows and 10 columns", taken / usual, "x with 3", most=25)


def delta_draws():
    few, many = skewed_problem(), skewed_problem(n_draws=40_000)
    usual = timed("4,000 draws", lambda: median(*few, delta=0.01))
    taken = timed("40,000", lambda: median(*many, delta=0.01), 1)
    report("delta=0.01 with ten times the draws", taken / usual, "x time", most=11)


def delta_values():
    problem, fits = skewed_problem(), []
    usual = timed("no delta", lambda: median(*problem, "gaussian"))
    taken = timed("delta", lambda: fits.append(median(*problem, "gaussian", delta=0.01)), 1)
    report("delta=0.01 on values", taken / usual, "x no delta", most=5)
    print(f"  depth {fits[0].depth:.5f}, {'exact' if fits[0].exact else 'not certified'}")


def contested():
    problem, fits = skewed_problem(), []
    usual = timed("the median", lambda: fits.append(median(*problem, "gaussian")))
    taken = timed("contested", lambda: pmd.contested(fits[0]))
    report("contested on a regression", taken / usual, "x its median", most=1)


def tukey():
    fits, taken = [], []
    for size in (10, 50):
        draws = cloud(size, skewed=True)
        call = lambda x=draws: fits.append(pmd.tukey_median(x, progressbar=False))  # noqa: E731
        taken.append(timed(f"{size} dimensions", call))
        print(f"  depth {fits[-1].depth:.5f}")
    report("Tukey median in 50 dimensions", taken[1] / taken[0], "x in 10", most=1.8)


def printed():
    (draws, X), depths = standard_problem(20_000), []
    taken = seconds(lambda: depths.append(as_printed(draws, X)), 1)
    assert np.isclose(depths[0], median(draws, X).depth)
    ratio = taken / seconds(lambda: median(draws, X))
    report("Algorithm 2 as printed, on 20,000 rows", ratio, "x ours", least=50)


def limit_decisions(family="bernoulli"):
    draws, X = skewed_problem(2_000, 5_000, 6_000)
    timed("5,000 coefficients, 6,000 draws, 2,000 rows", lambda: median(draws, X, family), 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    report("  peak memory of the process", peak, "GiB")


def limit_values():
    limit_decisions("gaussian")


FAMILIES = {"decision": "bernoulli", "value": "gaussian"}
USUAL = [
    decision,
    value,
    compare,
    after_compare,
    weights,
    wide,
    classes,
    delta_draws,
    delta_values,
    contested,
    tukey,
    printed,
]
#: The last two take minutes, and run only by name.
CASES = {case.__name__: case for case in [*USUAL, limit_decisions, limit_values]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {' '.join(CASES)}")
    given = parser.parse_args()
    if unknown := set(given.names) - set(CASES):
        parser.error(f"no case is named {' or '.join(unknown)}")
    warnings.simplefilter("ignore", UserWarning)
    for name in given.names or [case.__name__ for case in USUAL]:
        CASES[name]()


if __name__ == "__main__":
    main()
