"""How the numbers that ship do on test rows: calibration, ranking, coverage and cost.

Whether they miss is decided by the tests of `monitor`, which allow for groups of rows.
"""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pmdepth.core.arrays import Array
from pmdepth.diagnostics.findings import FALSE_ALERTS
from pmdepth.diagnostics.outcome_means import Gap
from pmdepth.model.base import Model, scoring_of
from pmdepth.model.intervals import names_of_ends, read_ci_prob
from pmdepth.readers.model_data import LabelledRows

#: Rows are sorted by prediction into at most so many bands, of about so many rows or more.
CALIBRATION_BANDS = 10, 30

#: The probability of the range that chance gives a share, and of the interval of an AUC.
CONFIDENCE = 0.95

#: An interval misses only if its coverage is short by this much. No model is exact, so with enough
#: rows every difference is beyond chance.
COVERAGE_MISSED = 0.05


def outcomes_of(labelled: LabelledRows) -> Array:
    """Return the outcomes with a row for each of the user's rows, which is NaN if that is blank."""
    design = labelled.design
    known = np.concatenate(design.map(lambda _, outcomes: outcomes, labelled.outcomes))
    blank = np.concatenate((design.whole or design).in_blocks(attrgetter("blank")))
    outcomes = np.full((len(blank), known.shape[1]), np.nan)
    outcomes[~blank] = known
    return outcomes


def calibration(gaps: Sequence[Gap], of_classes: bool) -> pd.DataFrame:
    """Return the ``predicted`` and ``observed`` means of each ``band`` of each ``column``.

    Band 0 has all the rows. A share also has the ``low`` and ``high`` ends that chance gives.
    """
    table = pd.DataFrame(gaps, columns=Gap._fields)
    means = [(x.fit, x.new, x.alert) for x in table["finding"]]
    table = table.join(pd.DataFrame(means, columns=["predicted", "observed", "missed"]))
    if of_classes and gaps:
        shares = table["predicted"].clip(0, 1)
        sizes = np.fmin(shares * (1 - shares) / table["variance"], table["cases"])
        table["low"], table["high"] = _by_chance(shares, sizes)
    return table


def _by_chance(share: Any, size: Any) -> Array:
    """Return the range of an observed share, among an effective number of independent cases."""
    size = np.maximum(np.round(size), 1)
    return np.array([x / size for x in stats.binom.interval(CONFIDENCE, size, share)])


def class_scores(probabilities: Array, counts: Array) -> pd.DataFrame:
    """Set (rows, classes) probabilities against the count of each class that was seen.

    Of two classes only the second is described. The ``auc`` is against the other classes, and has
    ``low`` and ``high`` ends. Rows that are blank are left out.
    """
    used = ~np.isnan(probabilities[:, 0] + counts[:, 0])
    probabilities, counts = probabilities[used], counts[used]
    trials, classes = counts.sum(axis=1), {}
    for at in range(counts.shape[1] == 2, counts.shape[1]):
        p, seen = probabilities[:, at], counts[:, at]
        classes[at] = {
            "cases": seen.sum(),
            "predicted": p @ trials / trials.sum(),
            "observed": seen.sum() / trials.sum(),
            "brier": (seen @ (1 - p) ** 2 + (trials - seen) @ p**2) / trials.sum(),
            **_auc(p, seen, trials - seen),
        }
    return pd.DataFrame(classes).T


def _auc(p: Array, positives: Array, negatives: Array) -> dict[str, float]:
    """Return the area under the ROC curve, with DeLong's approximate interval. A tie counts half.

    This is SciPy's Mann-Whitney statistic, extended to rows that stand for several trials.
    """
    codes = np.unique(p, return_inverse=True)[1]
    ones, zeros = np.bincount(codes, positives), np.bincount(codes, negatives)
    if not ones.sum() or not zeros.sum():
        return dict.fromkeys(("auc", "low", "high"), np.nan)
    # At each probability: the share of the negatives below it, and of the positives above it.
    below = (np.cumsum(zeros) - zeros / 2) / zeros.sum()
    above = 1 - (np.cumsum(ones) - ones / 2) / ones.sum()
    auc, variance = ones @ below / ones.sum(), 0.0
    for counts, shares in ((ones, below), (zeros, above)):
        size = counts.sum()
        squares = float(counts @ (shares - auc) ** 2)
        variance += squares / (size * (size - 1)) if size > 1 else np.nan
    # A perfect ranking has no scatter from which to estimate an error.
    low, high = np.clip(stats.norm.interval(CONFIDENCE, auc, variance**0.5 or np.nan), 0, 1)
    return {"auc": auc, "low": low, "high": high}


def regression_scores(
    fit: Model, X: Any, y: Array, options: Mapping[str, Any], added_noise: float | None
) -> tuple[dict[str, float], pd.DataFrame]:
    """Return the errors of `predictive` on the rows X, and the coverage of its intervals.

    ``options`` say how to read rows. ``added_noise`` is that of `OutcomeTests`, or None if the
    model has no intervals.
    """
    intervals, table, errors = {}, None, {}
    levels = sorted({0.5, read_ci_prob(None)})
    for level in levels:
        if added_noise is None or level > scoring_of(fit).all_draws.widest_interval:
            break
        table = fit.predictive(X, level, kind="response", **options)
        low, high = table[names_of_ends(level)].to_numpy(float).T
        if (used := ~np.isnan(y + low)).any():
            observed = ((low <= y) & (y <= high))[used].mean()
            size = max(round(1 / (1 / used.sum() + added_noise)), 1)
            chance = stats.binom.cdf(round(observed * size), size, level) * len(levels)
            intervals[level] = dict(zip(("low", "high"), _by_chance(level, size), strict=True)) | {
                "observed": observed,
                "width": np.median((high - low)[used]),
                "missed": chance < FALSE_ALERTS and observed < level - COVERAGE_MISSED,
            }
    table = fit.predictive(X, **options) if table is None else table
    if "mean" in table and (used := ~np.isnan(y + table["mean"].to_numpy(float))).any():
        mean, seen = table["mean"].to_numpy(float)[used], y[used]
        errors = {"predicted": mean.mean(), "observed": seen.mean()}
        errors |= {"rmse": np.mean((seen - mean) ** 2) ** 0.5, "sd": seen.std()}
    columns = ["observed", "low", "high", "width", "missed"]
    return errors, pd.DataFrame.from_dict(intervals, orient="index").reindex(columns=columns)


def decision_counts(probabilities: Array, counts: Array, costs: Array) -> Array:
    """Return the (true class, decided class) number of cases, for the decisions of `decide`."""
    used = ~np.isnan(probabilities[:, 0] + counts[:, 0])
    decided = (probabilities[used] @ costs).argmin(axis=1)
    return np.array([np.bincount(decided, x, len(costs)) for x in counts[used].T])
