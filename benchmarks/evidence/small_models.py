"""Is `max_terms` a good way to choose few terms? Writes docs/evidence/small-models.md."""

import logging
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from posteriors import clean_splits
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import pmdepth as pmd

SIZES = (2, 4, 6, 8)
WANTED_DEPTH = 0.25


def fitted(X, proba, **options):
    """Fit a logistic model to probabilities, and return its intercept and slopes."""
    learner = LogisticRegression(**{"C": 1e6, "solver": "newton-cholesky"} | options)
    learner.fit(np.vstack([X, X]), np.repeat([1, 0], len(X)), np.append(proba, 1 - proba))
    return np.append(learner.intercept_, learner.coef_)


def projected(rows, proba, columns):
    point = np.zeros(rows.shape[1])
    point[[0, *columns]] = fitted(rows[:, columns], proba)
    return point


def log_loss(proba, truth):
    proba = proba.clip(1e-12, 1 - 1e-12)
    return -np.mean(truth * np.log(proba) + (1 - truth) * np.log1p(-proba))


def forward_projection(rows, proba):
    """Add, at each step, the column that brings the fit closest to the posterior predictive."""
    chosen, points = [], {}
    for size in range(1, max(SIZES) + 1):
        others = [at for at in range(1, rows.shape[1]) if at not in chosen]
        fits = {at: projected(rows, proba, [*chosen, at]) for at in others}
        chosen.append(min(fits, key=lambda at: log_loss(expit(rows @ fits[at]), proba)))
        points[size] = fits[chosen[-1]]
    return points


def lasso(rows, proba):
    """Take the least penalised L1 fit to the posterior predictive that has at most each size."""
    options = {"l1_ratio": 1, "solver": "liblinear", "intercept_scaling": 100, "random_state": 0}
    path = [fitted(rows[:, 1:], proba, C=C, **options) for C in np.logspace(-3, 1.5, 150)]
    return {size: [x for x in path if np.count_nonzero(x[1:]) <= size][-1] for size in SIZES}


def one_split(split):
    draws, rows, new = split.draws.reshape(-1, split.rows.shape[1]), split.rows, split.X_test
    proba = expit(rows @ draws.T).mean(axis=1)
    vote, new_vote = ((X @ draws.T > 0).mean(axis=1) for X in (rows, new))
    forward, penalised = forward_projection(rows, proba), lasso(rows, proba)
    for size in SIZES:
        fit = pmd.median(draws, rows, family="bernoulli", max_terms=size, progressbar=False)
        points = {
            "`max_terms`": fit.vector,
            "Forward projection": forward[size],
            "L1 penalty": penalised[size],
        }
        for method, point in points.items():
            own = fit.predict_proba(new)[:, 1] if method == "`max_terms`" else expit(new @ point)
            yield {
                "size": size,
                "method": method,
                "depth": np.where(rows @ point > 0, vote, 1 - vote).min(),
                "against": np.mean(np.where(new @ point > 0, new_vote, 1 - new_vote) < 0.5),
                "loss": log_loss(own, split.y_test),
            }


def write_up(runs):
    lines = [
        f"| Terms | Method | Depth | Reaches {WANTED_DEPTH} | Against the vote | Log loss |",
        "|---" * 6 + "|",
    ]
    for (size, method), own in runs.groupby(["size", "method"], sort=False):
        ours = runs[(runs["size"] == size) & (runs["method"] == runs["method"].iloc[0])]
        cells = [f"{own['depth'].mean():.3f}", f"{(own['depth'] >= WANTED_DEPTH).mean():.0%}"]
        for column, form in (("against", ".2%"), ("loss", ".3f")):
            gap = own[column].to_numpy() - ours[column].to_numpy()
            error = f" ± {gap.std(ddof=1) / len(gap) ** 0.5:{form}}" if gap.any() else ""
            cells.append(f"{own[column].mean():{form}}{error}")
        lines.append(f"| {size} | {method} | {' | '.join(cells)} |")
    lines += [
        "",
        f"Each cell is the mean over {len(own)} posteriors. After ± is the standard error of the "
        "paired difference from `max_terms`.",
    ]
    path = Path(__file__).parents[2] / "docs" / "evidence" / "small-models.md"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def main(splits):
    warnings.simplefilter("ignore")  # Two terms seldom have a useful depth, and the fit says so.
    logging.disable(logging.INFO)
    write_up(pd.DataFrame([run for split in splits for run in one_split(split)]))


if __name__ == "__main__":
    main(clean_splits())
