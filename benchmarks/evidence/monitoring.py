"""How often does `monitor` raise an alert? Writes docs/evidence/monitoring.md.

Each run splits a data set at random, and fits Laplace's approximation to a regression on one part.
The other part is monitored as it is, and after each of some changes.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from posteriors import SCALE, tables
from scipy.special import expit

import pmdepth as pmd

#: The limits of the alerts were set with seeds below these.
SEEDS = range(1000, 1025)


def laplace_draws(X, y, rng):
    beta = np.zeros(X.shape[1])
    for _ in range(40):
        p = expit(X @ beta)
        precision = X.T * (p * (1 - p)) @ X + np.eye(len(beta)) / SCALE**2
        beta += np.linalg.solve(precision, X.T @ (y - p) - beta / SCALE**2) / 2
    return rng.multivariate_normal(beta, np.linalg.inv(precision), size=400)


def one_split(X, y, share, rng):
    X = np.column_stack([X, rng.random(len(X)) < 0.15])
    train, rest = np.split(rng.permutation(len(X)), [int(share * len(X))])
    fit = pmd.median(laplace_draws(X[train], y[train], rng), X[train], family="bernoulli")
    new, seen = X[rest], y[rest]
    towards = np.r_[0, np.sign(fit.vector[1:-1]), 0]
    stuck, flipped = new * np.r_[np.ones(X.shape[1] - 1), 0], rng.random(len(rest)) < 0.4
    cases = {
        "None": (new, None),
        "None, with outcomes": (new, seen),
        "Every input moves 0.25 standard deviations, raising the score": (new + towards / 4, None),
        "An indicator of 15% of the rows is stuck at 0": (stuck, None),
        "40% of the outcomes become positive": (new, np.maximum(seen, flipped)),
    }
    return {name: pmd.monitor(fit, *case).attrs["alert"] for name, case in cases.items()}


def main(seeds=SEEDS):
    warnings.simplefilter("ignore")
    runs = {
        (name, share, seed): one_split(X, y, share, np.random.default_rng([number, seed]))
        for number, (name, X, y) in enumerate(tables())
        for share in (0.5, 0.75)
        for seed in seeds
    }
    runs = pd.DataFrame(runs).T
    rates = pd.concat(
        [runs.groupby(level=0, sort=False).mean().T, runs.mean().rename("all")], axis=1
    )
    lines = [f"| Change | {' | '.join(rates)} |", "|---" * (rates.shape[1] + 1) + "|"]
    lines += [f"| {x} | {' | '.join(map('{:.1%}'.format, own))} |" for x, own in rates.iterrows()]
    lines += [
        "",
        f"Each cell is the share of the runs with an alert. There are {len(runs)} in all.",
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    path = Path(__file__).parents[2] / "docs" / "evidence" / "monitoring.md"
    path.write_text(main(), encoding="utf-8")
