"""The test of the mean of some outcomes, which does not assume their distribution."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from pmdepth.core.arrays import Array
from pmdepth.diagnostics.findings import FALSE_ALERTS, Finding, chance_of_shares
from pmdepth.diagnostics.outcome_rows import Outcomes, in_chunks, is_count, is_positive
from pmdepth.model.families import Family
from pmdepth.model.representative import Predictive
from pmdepth.model.row_groups import RowLevels
from pmdepth.model.within_groups import FEWEST_GROUPS

#: The least gap between observed and expected outcomes that raises an alert: on all the rows, and
#: in one band, where no model fits exactly. It is a share of the expected total (of the rarer
#: outcome, for a class), or of the residuals' standard deviation for a response of either sign.
NOTABLE_MISS, NOTABLE_MISS_IN_A_BAND = 0.1, 0.25

#: A gap on all the rows that matters but raises no alert is in doubt if its p-value is below the
#: first of these, or if it exceeds the second, as a share of the same kind.
DOUBTFUL, GLARING_MISS = 0.05, 0.5

#: A rise in a total must not rest on this many outcomes, nor be hidden by their scatter.
CAPPED = 2


class Gap(NamedTuple):
    """The mean outcome of some rows beside the expected one, with its p-value."""

    finding: Finding
    chance: float
    #: Whether it should be checked again, if it raises no alert.
    is_doubtful: bool
    #: The column of the outcomes, and the band, from 1. Band 0 has all the rows.
    column: int
    band: int
    #: The number of rows or trials, and the variance that chance alone gives the gap in the means.
    cases: float
    variance: float


def gaps_of_means(
    predictive: Predictive,
    blocks: Sequence[RowLevels],
    rows: Outcomes,
    kept: Array,
    nonzero: float,
    n_bands: int,
) -> Iterator[Gap]:
    """Compare the totals of the ``kept`` rows, all together and in bands of the expected mean.

    ``nonzero`` is the expected share of the outcomes that are not zero, or 1 if it is not known.
    """
    kept = kept & (rows.trials > 0)
    if not kept.any():
        raise ValueError("y has no trials on any of these rows. Leave it out.")
    rows, family, classes = rows.take(kept), predictive.model.family, predictive.model.classes
    means = rows.expected / rows.trials[:, None]
    shown = range(means.shape[1])[-1 if means.shape[1] == 2 else 0 :]
    cuts = np.quantile(means, np.arange(1, n_bands) / n_bands, axis=0)
    bands = {at: np.unique(cuts[:, at]).searchsorted(means[:, at]) for at in shown}
    weights = predictive.draws.weights
    totals = np.zeros((means.shape[1], n_bands, len(weights)))
    for part, eta in in_chunks(predictive, [x.as_known(own_effects=True) for x in blocks], kept):
        responses = predictive.responses(eta)
        for at in shown:
            members = (bands[at][part] == np.arange(n_bands)[:, None]) * rows.trials[part]
            totals[at] += members @ responses[..., at]
    sds = rows.trials[:, None] * _sds_of_unseen(predictive, blocks, kept, means.shape[1])
    for at in shown:
        own = rows._replace(seen=rows.seen[:, at], expected=rows.expected[:, at])
        name = "outcome" if classes is None or len(shown) == 1 else f"outcome {classes[at]}"
        used = np.unique(bands[at]).tolist()
        parts = {name: used} | {f"{name}, band {k}": [x] for k, x in enumerate(used, 1) if used[1:]}
        plain, capped = (_Test.of(family, x, bands[at]) for x in (own, _capped(family, own)))
        for band, (label, which) in enumerate(parts.items()):
            inside, is_whole = np.isin(bands[at], which), band == 0
            some, total = own.take(inside), totals[at, which].sum(axis=0)
            expected, observed, count = some.expected.sum(), some.seen.sum(), some.trials.sum()
            posterior = float(weights @ (total - weights @ total) ** 2)
            posterior += _variance_of_unseen(some, sds[inside, at])
            test = capped if observed > expected else plain
            chance, dispersion, scatter = test.on(inside, posterior, nonzero)
            if (test.rows.seen[inside].sum() > expected) != (observed > expected):
                chance = 1.0
            # All the rows are one test, and the bands together are another.
            chance *= len(shown) * (1 if is_whole else len(used))
            gap, size = abs(observed - expected), _size(family, some, dispersion)
            matters = gap > size * (NOTABLE_MISS if is_whole else NOTABLE_MISS_IN_A_BAND)
            low, high = means[inside, at].min(), means[inside, at].max()
            about = f"{inside.sum():,} rows, {low:.3g} to {high:.3g}"
            alert = bool(matters and chance < FALSE_ALERTS)
            row = Finding(label, expected / count, observed / count, np.nan, np.nan, about, alert)
            doubt = gap > size * GLARING_MISS or (matters and chance < DOUBTFUL)
            variance = (scatter + posterior) / count**2
            yield Gap(row, chance, is_whole and doubt, at, band, count, variance)


class _Test(NamedTuple):
    """One column of outcomes, with the estimates of their scatter that all the bands share."""

    family: Family
    rows: Outcomes
    #: The means after `_fitted`, the dispersion, and its degrees of freedom for a rise and a fall.
    fitted: Array
    dispersion: float
    freedom: tuple[float, float]

    @classmethod
    def of(cls, family: Family, rows: Outcomes, bands: Array) -> "_Test":
        fitted, freedom = _fitted(family, rows, bands), max(len(bands) - len(np.unique(bands)), 1)
        if not is_positive(family):
            return cls(family, rows, fitted, _dispersion(family, rows, fitted), (freedom, freedom))
        # A band may have few outcomes that are not zero, and fitting it would hide their scatter.
        overall = _fitted(family, rows, 0 * bands)
        # Rows that happen to lack a long tail have both a low mean and a low variance.
        freedoms = freedom, min(freedom, _freedom(rows.seen - overall))
        return cls(family, rows, fitted, _dispersion(family, rows, overall), freedoms)

    def on(self, inside: Array, posterior: float, nonzero: float) -> tuple[float, float, float]:
        """Return the p-value, dispersion and variance of a total, given its posterior variance."""
        family, rows, fitted = self.family, self.rows.take(inside), self.fitted[inside]
        dispersion = max(self.dispersion, _dispersion(family, rows, fitted))
        scatter = _variance(family, rows, rows.expected, dispersion)
        # The likeness of a group's residuals is partly the uncertainty of its effect.
        scatter = max(scatter, scatter * _design_effect(rows, fitted) - posterior)
        freedom = self.freedom[int(rows.seen.sum() < rows.expected.sum())]
        return _chance(family, rows, scatter, posterior, freedom, nonzero), dispersion, scatter


def _capped(family: Family, rows: Outcomes) -> Outcomes:
    """Lower the `CAPPED` greatest residuals of a count or an amount to the next greatest."""
    if not is_positive(family) or len(rows.seen) <= 2 * CAPPED:
        return rows
    most = np.partition(rows.seen - rows.expected, -CAPPED - 1)[-CAPPED - 1]
    return rows._replace(seen=np.minimum(rows.seen, rows.expected + max(most, 0)))


def _sds_of_unseen(
    predictive: Predictive, blocks: Sequence[RowLevels], kept: Array, width: int
) -> Array:
    """Return the posterior standard deviation of each kept row's means, if its group is unseen."""
    unseen, weights = np.concatenate([x.unseen for x in blocks]), predictive.draws.weights
    sds, positions = np.zeros((kept.sum(), width)), np.flatnonzero(unseen[kept])
    for part, eta in in_chunks(predictive, [x.design for x in blocks], kept & unseen):
        responses = predictive.responses(eta)
        deviations = responses - (weights @ responses)[:, None]
        sds[positions[part]] = np.sqrt(weights @ deviations**2)
    return sds


def _variance_of_unseen(rows: Outcomes, sds: Array) -> float:
    """Return the variance that the effects of unseen groups add to a total.

    Each group's effect is its own. They all share the error in the mean of the known groups.
    """
    each = ((np.bincount(x[x >= 0], sds[x >= 0]), n_known) for x, n_known in rows.groups)
    return float(sum(x @ x + x.sum() ** 2 / n_known for x, n_known in each))


def _fitted(family: Family, rows: Outcomes, bands: Array) -> Array:
    """Move the means to each band's observed total, so that a change does not count as scatter."""
    seen, expected, trials = (np.bincount(bands, x)[bands] for x in rows[:3])
    if not (family.classifies or is_positive(family)):
        return rows.expected + (seen - expected) / trials
    fitted = rows.expected * seen / expected.clip(min=1e-300)
    if family.classifies:  # Rescale the rarer of the two, so that a share stays within 0 and 1.
        others = (rows.trials - rows.expected) * (trials - seen) / (trials - expected).clip(1e-300)
        return np.where(seen < expected, fitted, rows.trials - others)
    return fitted


def _dispersion(family: Family, rows: Outcomes, fitted: Array) -> float:
    """Estimate the parameter of `_variance` from the residuals."""
    least, unit = (_variance(family, rows, fitted, x) for x in (0, 1))
    if (family.classifies and rows.trials.max() == 1) or unit <= least:
        return 0.0
    return max(((rows.seen - fitted) ** 2).sum() - least, 0) / (unit - least)


def _variance(family: Family, rows: Outcomes, means: Array, dispersion: float) -> float:
    """Return the variance of a total of independent outcomes, as in a quasi-likelihood."""
    if family.classifies:
        return float((1 + dispersion) * means @ (1 - means / rows.trials))
    if is_positive(family):
        return float(is_count(family) * means.sum() + dispersion * means @ means)
    return dispersion * len(means)


def _freedom(residuals: Array) -> float:
    """Return Satterthwaite's degrees of freedom of their variance, which a long tail makes few."""
    squares = (residuals / (abs(residuals).max() or 1)) ** 2
    return float(
        2 * squares.mean() ** 2 * len(squares) / squares.var() if squares.var() else np.inf
    )


def _design_effect(rows: Outcomes, fitted: Array) -> float:
    """Return the factor by which the residuals' likeness within groups raises that variance."""
    residuals = rows.seen - fitted
    squares = residuals @ residuals or 1.0
    each = (np.bincount(x - x.min(), residuals) for x, size in rows.groups if size >= FEWEST_GROUPS)
    return 1 + sum(max(float(x @ x / squares) - 1, 0) for x in each)


def _size(family: Family, rows: Outcomes, dispersion: float) -> float:
    """Return the total that `NOTABLE_MISS` is a share of."""
    if family.classifies:
        return float(np.minimum(rows.expected, rows.trials - rows.expected).sum())
    return float(
        rows.expected.sum() if is_positive(family) else rows.trials.sum() * dispersion**0.5
    )


def _chance(
    family: Family, rows: Outcomes, scatter: float, posterior: float, freedom: float, nonzero: float
) -> float:
    """Return the p-value of the gap, from the variances of the observed and expected totals."""
    expected, observed, count = rows.expected.sum(), rows.seen.sum(), rows.trials.sum()
    if family.classifies:
        share = np.clip(expected / count, 1e-12, 1 - 1e-12)
        noises = np.divide([posterior, scatter], share * (1 - share) * count**2).clip(min=1e-12)
        return float(chance_of_shares(share, observed / count, *noises))
    gap, least = observed - expected, 0.0
    if is_positive(family) and gap > 0 < expected:
        # A total is skewed upwards, and its square root less so.
        gap = 2 * (np.sqrt(observed * expected) - expected)
    elif is_positive(family):
        # No fall is less likely than that every outcome is zero.
        least = (1 - nonzero) ** count
    error = max(np.sqrt(scatter + posterior), 1e-100)
    return float(max(2 * special.stdtr(freedom, -abs(gap) / error), least))
