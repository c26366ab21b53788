"""When does the median help? Writes docs/evidence/: every run, the tables and the figure."""

import logging
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from posteriors import Samplers, log_density, mode, separable, tables
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from write_up import write_up

import pmdepth as pmd

SIZES = (20, 50, 100)
SPLITS = 8
MOST_ROWS = 600


def rivals(draws, rows, signed, cauchy):
    """Return the estimators that `compare` does not make itself."""
    flat = draws.reshape(-1, rows.shape[1])
    predictive = expit(rows @ flat.T).mean(axis=1)
    student = LogisticRegression(C=1e4, fit_intercept=False, solver="newton-cholesky").fit(
        np.vstack([rows, rows]), np.repeat([1, 0], len(rows)), np.append(predictive, 1 - predictive)
    )
    return {
        "best draw": flat[log_density(flat, signed, cauchy).argmax()],
        "bayes_point": (flat / np.linalg.norm(flat, axis=1, keepdims=True)).mean(axis=0),
        "fit_to_predictive": student.coef_[0],
    }


def score(draws, reference, cauchy, signed, rows, X_test, y_test):
    """Score each estimator on test rows, and against the vote of draws that it has not seen."""
    fit = pmd.median(draws, rows, family="bernoulli", map_point=mode(signed, cauchy))
    more = rivals(draws, rows, signed, cauchy)
    table = pmd.compare(fit, X_test, y_test, more).drop("vote")
    points = pmd.summary(fit, kind="stats")[["predicate_median", "map", "mean", "marginal_median"]]
    decided = {name: X_test @ point > 0 for name, point in (dict(points) | more).items()}
    decided["posterior"] = expit(draws @ X_test.T).mean(axis=(0, 1)) > 0.5
    vote = (reference @ X_test.T > 0).mean(axis=(0, 1)) > 0.5
    table["against_vote"] = {name: np.mean(each != vote) for name, each in decided.items()}
    columns = ["against_vote", "error", "log_loss"]
    return pd.DataFrame(table[columns]).rename(index={"best draw": "best_draw"})


def one_split(samplers, X, y, size, rng):
    train, rest = np.split(rng.permutation(len(X)), [size])
    unlabelled, test = (half[:MOST_ROWS] for half in np.array_split(rest, 2))
    signed = X[train] * (2 * y[train] - 1)[:, None]
    data = signed, X[np.append(train, unlabelled)], X[test], y[test]

    draws, reference = samplers.exact(signed, False, int(rng.integers(2**31)))
    yield "clean", score(draws, reference, False, *data)
    away, stuck = rng.normal(size=X.shape[1]), draws.copy()
    stuck[0] += 50 * draws.std(axis=(0, 1)) * away / np.linalg.norm(away)
    yield "stuck chain", score(stuck, reference, False, *data)
    yield "ADVI", score(samplers.approximate(signed, rng), reference, False, *data)
    if separable(signed):
        heavy = samplers.exact(signed, True, int(rng.integers(2**31)))
        yield "Cauchy prior, separated", score(*heavy, True, *data)


def main():
    warnings.simplefilter("ignore")  # Stuck chains are warned about, as they should be.
    logging.disable(logging.INFO)
    runs = {}
    for number, (name, X, y) in enumerate(tables()):
        samplers = Samplers(X.shape[1])
        for size in SIZES:
            print(f"{name}, {size} training rows", flush=True)
            for split in range(SPLITS):
                rng = np.random.default_rng([number, size, split])
                for setting, table in one_split(samplers, X, y, size, rng):
                    runs[setting, name, size, split] = table
    frame = pd.concat(runs, names=["setting", "data", "size", "split", "estimator"]).reset_index()
    folder = Path(__file__).parents[2] / "docs" / "evidence"
    folder.mkdir(exist_ok=True)
    frame.to_csv(folder / "runs.csv.gz", index=False, float_format="%.5g")
    write_up(frame, folder)


if __name__ == "__main__":
    main()
