"""Time and memory of the in-memory path, as ratios measured in one run."""

import numpy as np
from common import peak_mib, product_seconds, report, seconds, standard_problem
from scipy.optimize import linprog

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


def main():
    draws, X = standard_problem()
    y = np.random.default_rng(0).random(len(X)) < median(draws, X).predict_proba()[:, 1]
    product = product_seconds(draws, X)
    report("product of 200,000 x 50 rows and 4,000 draws", product, "s")
    decision = seconds(lambda: median(draws, X), 5)
    report("decision median", decision / product, "x product", most=0.33)
    report("  its memory beyond the inputs", peak_mib(lambda: median(draws, X)), "MiB", most=400)
    value = seconds(lambda: median(draws, X, "gaussian"))
    report("value median", value / product, "x product", most=4)
    weights = np.random.default_rng(0).normal(0, 0.5, draws.shape[:2])
    for name, family, plain in [("decision", "bernoulli", decision), ("value", "gaussian", value)]:
        weighted = seconds(lambda family=family: median(draws, X, family, log_weights=weights))
        report(f"{name} median with weights", weighted / plain, "x without", most=1.5)
    whole = seconds(lambda: pmd.compare(median(draws, X, y=y)))
    report("decision median and all of compare", whole / product, "x product", most=6)
    whole = seconds(lambda: pmd.compare(median(draws, X, "gaussian", y=y)), 1)
    report("value median and all of compare", whole / product, "x product", most=6)

    few, depths = X[:20_000], []
    printed = seconds(lambda: depths.append(as_printed(draws, few)), 1)
    assert np.isclose(depths[0], median(draws, few).depth)
    ratio = printed / seconds(lambda: median(draws, few))
    report("Algorithm 2 as printed, on 20,000 rows", ratio, "x ours", least=50)


if __name__ == "__main__":
    main()
