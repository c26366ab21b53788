"""How the numbers that ship do on test rows: calibration, ranking, coverage and cost."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from pmdepth.core.arrays import Array
from pmdepth.model.base import Model, scoring_of
from pmdepth.model.intervals import names_of_ends, read_ci_prob
from pmdepth.readers.model_data import LabelledRows

#: Rows are sorted by probability into at most so many bands, of about so many rows or more.
CALIBRATION_BANDS, FEWEST_CALIBRATED = 10, 30

#: The confidence level of the interval of an observed share, or of an AUC.
CONFIDENCE = 0.95

#: A miss counts only if chance would give it this rarely, among all the bands or the intervals.
CHANCE_OF_A_MISS = 0.01

#: It must also be large: by this factor in a band's odds, or by this much in an interval's
#: coverage. No model is exact, so with enough rows every difference is beyond chance.
ODDS_MISSED, COVERAGE_MISSED = 1.25, 0.05


class ClassResults(NamedTuple):
    """The results of a classifier. A case is a row, or one of its trials."""

    n_rows: int
    #: For each class, its ``cases``, its ``predicted`` and ``observed`` shares, its ``brier``
    #: score, and its ``auc`` against the other classes, with ``low`` and ``high`` ends.
    classes: pd.DataFrame
    #: For each band of a ``class``: its ``cases``, the ``predicted`` and ``observed`` shares, the
    #: latter's ``low`` and ``high`` ends, and whether the prediction ``missed``.
    bands: pd.DataFrame

    @property
    def missed(self) -> bool:
        return bool(self.bands["missed"].any())


class RegressionResults(NamedTuple):
    """The results of a regression."""

    n_rows: int
    #: For each interval's probability, the share of outcomes ``observed`` inside, its ``low`` and
    #: ``high`` ends, the median ``width``, and whether it ``missed``. Empty without intervals.
    intervals: pd.DataFrame
    #: The ``predicted`` and ``observed`` averages, the ``rmse``, and the outcomes' ``sd``. Empty
    #: if the expected response is not known.
    errors: dict[str, float]

    @property
    def missed(self) -> bool:
        return bool(len(self.intervals) and self.intervals["missed"].any())


def outcomes_of(labelled: LabelledRows) -> Array:
    """Return the outcomes with a row for each of the user's rows, which is NaN if that is blank."""
    design = labelled.design
    known = np.concatenate(design.map(lambda _, outcomes: outcomes, labelled.outcomes))
    blank = np.concatenate((design.whole or design).in_blocks(attrgetter("blank")))
    outcomes = np.full((len(blank), known.shape[1]), np.nan)
    outcomes[~blank] = known
    return outcomes


def class_results(probabilities: Array, counts: Array) -> ClassResults:
    """Set (rows, classes) probabilities against the count of each class that was seen.

    Of two classes only the second is described. Rows that are blank or have no trials are left out.
    """
    used = (counts.sum(axis=1) > 0) & ~np.isnan(probabilities[:, 0])
    probabilities, counts = probabilities[used], counts[used]
    trials, classes, bands = counts.sum(axis=1), {}, []
    for at in range(counts.shape[1] == 2, counts.shape[1]):
        p, seen = probabilities[:, at], counts[:, at]
        classes[at] = {
            "cases": seen.sum(),
            "predicted": p @ trials / trials.sum(),
            "observed": seen.sum() / trials.sum(),
            "brier": (seen @ (1 - p) ** 2 + (trials - seen) @ p**2) / trials.sum(),
            **_auc(p, seen, trials - seen),
        }
        bands += [{"class": at, **band} for band in _bands(p, seen, trials)]
    table = pd.DataFrame(bands)
    odds = (
        table["observed"] * (1 - table["predicted"]),
        table["predicted"] * (1 - table["observed"]),
    )
    is_large = np.maximum(*odds) > ODDS_MISSED * np.minimum(*odds)
    table["missed"] = is_large & (table.pop("p_value") < CHANCE_OF_A_MISS / len(table))
    return ClassResults(len(trials), pd.DataFrame(classes).T, table)


def _bands(p: Array, seen: Array, trials: Array) -> list[dict[str, float]]:
    """Cut the rows at quantiles of their probabilities, so that equal ones stay together."""
    count = int(np.clip(len(p) // FEWEST_CALIBRATED, 1, CALIBRATION_BANDS))
    cuts = np.quantile(p, np.arange(1, count) / count)
    rows = pd.DataFrame({"seen": seen, "cases": trials, "expected": p * trials})
    bands = []
    for hits, cases, expected in rows.groupby(np.searchsorted(cuts, p)).sum().to_numpy():
        share = _observed_share(hits, cases, predicted := float(np.clip(expected / cases, 0, 1)))
        bands.append({"cases": cases, "predicted": predicted, **share})
    return bands


def _observed_share(hits: float, cases: float, predicted: float) -> dict[str, float]:
    """Return a share with Wilson's interval, and the exact p-value of the predicted share."""
    test = stats.binomtest(round(hits), max(round(cases), 1), predicted)
    low, high = test.proportion_ci(CONFIDENCE, "wilson")
    return {"observed": hits / cases, "low": low, "high": high, "p_value": test.pvalue}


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


def regression_results(
    fit: Model, X: Any, outcomes: Array, options: Mapping[str, Any]
) -> RegressionResults:
    """Set `predictive` on the rows X against their outcomes. ``options`` say how to read rows."""
    y, scoring = outcomes[:, 0], scoring_of(fit)
    intervals, table, errors = {}, None, {}
    levels = sorted({0.5, read_ci_prob(None)}) if _is_known(fit, "of_response") else []
    for level in (x for x in levels if x <= scoring.all_draws.widest_interval):
        table = fit.predictive(X, level, kind="response", **options)
        low, high = table[names_of_ends(level)].to_numpy(float).T
        if (used := ~np.isnan(y + low)).any():
            hits, cases = ((low <= y) & (y <= high)).sum(), used.sum()
            share = _observed_share(hits, cases, level)
            is_rare = share.pop("p_value") < CHANCE_OF_A_MISS / len(levels)
            intervals[level] = share | {
                "width": np.median((high - low)[used]),
                "missed": is_rare and share["observed"] < level - COVERAGE_MISSED,
            }
    if table is None and _is_known(fit, "of_mean"):
        table = fit.predictive(X, **options)
    if table is not None and "mean" in table:
        mean = table["mean"].to_numpy(float)
        if (used := ~np.isnan(y + mean)).any():
            mean, seen = mean[used], y[used]
            rmse = np.mean((seen - mean) ** 2) ** 0.5
            errors = {"predicted": mean.mean(), "observed": seen.mean(), "rmse": rmse}
            errors["sd"] = seen.std()
    frame = pd.DataFrame.from_dict(intervals, orient="index")
    return RegressionResults(int((~np.isnan(y)).sum()), frame, errors)


def _is_known(fit: Model, predictive: str) -> bool:
    """Whether the model's `Scoring` has this kind of prediction, which it otherwise refuses."""
    try:
        getattr(scoring_of(fit), predictive)
    except ValueError:
        return False
    return True


def decision_counts(probabilities: Array, counts: Array, costs: Array) -> Array:
    """Return the (true class, decided class) number of cases, for the decisions of `decide`."""
    used = ~np.isnan(probabilities[:, 0] + counts[:, 0])
    decided = (probabilities[used] @ costs).argmin(axis=1)
    return np.array([np.bincount(decided, x, len(costs)) for x in counts[used].T])
