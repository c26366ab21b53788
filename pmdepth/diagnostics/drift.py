"""Tests of whether new rows, or their outcomes, differ from what a fit would expect."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from pmdepth.core.arrays import Array
from pmdepth.model.expressions import Input
from pmdepth.model.families import Family
from pmdepth.model.predictive import in_groups, sums_by_draw
from pmdepth.model.profiles import FEWEST_SUMMARISED, column_factors
from pmdepth.model.representative import Predictive, RowProfile
from pmdepth.model.scorer import Scorer
from pmdepth.model.terms import Term, Terms

#: The least rise in a share of the rows, and the least shift of an input in standard deviations,
#: that raise an alarm. Rows decided against the vote are rare, so a fifth of that rise suffices.
NOTABLE_RISE, NOTABLE_SHIFT = 0.05, 0.5

#: One extreme row can change a skewed column's standard deviation by this factor, so only a change
#: beyond it counts towards a shift. The factor is raised for a column with a longer tail.
USUAL_STRETCH = 2.0

#: The standard errors by which a share must rise for an alarm. An input's shift needs twice as
#: many, since several inputs are tested and their standard deviations are estimates too.
ALARM_ERRORS = 3.0

#: The significance level, after Bonferroni's correction, for each of: scores, levels and outcomes.
FALSE_ALARMS = 0.003

#: The least change that raises an alarm: the Kolmogorov distance between the distributions of a
#: score (a linear predictor), and the total variation distance between those of a factor's levels.
NOTABLE_SCORES, NOTABLE_LEVELS = 0.05, 0.1

#: The least gap between observed and expected outcomes that raises an alarm. It is a share of the
#: expected total (of the rarer outcome, for a class), or of the RMSE for a response of either sign.
NOTABLE_MISS = 0.1

#: Outcomes are compared in up to this many bins of the predicted mean, one for every so many rows.
OUTCOME_BANDS, ROWS_IN_A_BAND = 5, 20

#: The residuals of a response that has no mean are clipped at this multiple of their median size.
WINSORISED_AT = 2.0


class InputShift(NamedTuple):
    """How far an input has moved, and its design column that moved most, with both its means."""

    name: str
    shift: float
    column: str
    fit: float
    new: float


class Movement(NamedTuple):
    """A distance between two distributions, and their shares in the level or range ``part``."""

    name: str
    moved: float
    part: str
    fit: float
    new: float
    alarms: bool


class Outcomes(NamedTuple):
    """The mean outcome of some rows beside the expected one, and their gap in standard errors."""

    name: str
    part: str
    expected: float
    observed: float
    z_score: float
    alarms: bool


def score_movements(model: Scorer, fit: RowProfile, new: RowProfile) -> Iterator[Movement]:
    """Compare each linear predictor's distributions at its bins' edges, by Kolmogorov's test."""
    noise = np.sqrt(1 / fit.n_rows + 1 / new.n_rows)
    for at, edges in enumerate(fit.edges):
        if not edges:
            continue
        before, after = (1 - np.cumsum(x.bands[at])[:-1] / x.n_rows for x in (fit, new))
        worst = int(abs(after - before).argmax())
        gap = abs(after - before)[worst]
        chance = special.kolmogorov(gap / noise) * len(fit.edges)
        several = model.classes is not None and len(fit.edges) > 1
        name = f"score {np.asarray(model.classes)[at]}" if several else "score"
        alarms = gap > NOTABLE_SCORES and chance < FALSE_ALARMS
        yield Movement(name, gap, f"above {edges[worst]:.3g}", before[worst], after[worst], alarms)


def level_movements(model: Scorer, fit: RowProfile, new: RowProfile) -> list[Movement]:
    """Compare the shares of each factor's levels, and of each column of 0 and 1, by chi-square."""
    tables = [
        (factor.name, [*(factor.labels or factor.levels), "other"], np.array(counts, float))
        for factor, *counts in zip(column_factors(model), fit.levels, new.levels, strict=False)
    ]
    for at, name in _summarised_terms(model, fit)[0].copied_inputs.items():
        binary = (np.isclose(x.sds[at] ** 2, x.means[at] * (1 - x.means[at])) for x in (fit, new))
        if fit.sds[at] > 0 and all(binary):
            counts = [x.n_rows * np.array([x.means[at], 1 - x.means[at]]) for x in (fit, new)]
            tables.append((name, [1, 0], np.array(counts).round()))
    found = [_movement(*each, len(tables)) for each in tables]
    return sorted(found, key=lambda x: (not x.alarms, -x.moved))


def _movement(name: str, labels: Sequence[Any], counts: Array, n_tests: int) -> Movement:
    """Compare the (2, levels) counts of the fit's rows and of the new ones."""
    sizes = counts.sum(axis=1, keepdims=True)
    shown, stuck = int(np.diff(counts / sizes, axis=0).argmax()), np.count_nonzero(counts[1]) == 1
    # The fit's rare levels were pooled into its last count, which is here spread evenly over them.
    # Neighbouring levels are then merged into cells that expect about ten rows of the smaller set.
    shares, rare = counts / sizes, np.append(counts[0, :-1] == 0, False)
    pooled = min(counts[0, -1], (FEWEST_SUMMARISED - 1) * rare.sum()) / sizes[0, 0]
    shares[0, rare], shares[0, -1] = pooled / max(rare.sum(), 1), shares[0, -1] - pooled
    both = (shares * sizes).sum(axis=0) / sizes.sum()
    middles = np.floor((np.cumsum(both) - both / 2) * sizes.min() / 10)
    cells = np.unique(middles, return_inverse=True)[1]
    first, second, both = (np.bincount(cells, x) for x in (*shares, both))
    statistic = ((first - second) ** 2 / both.clip(min=1e-300)).sum() / (1 / sizes).sum()
    chance = special.chdtrc(max(len(both) - 1, 1), statistic) * n_tests
    moved = float(abs(first - second).sum() / 2)
    alarms = chance < FALSE_ALARMS and (moved > NOTABLE_LEVELS or stuck)
    before, after = counts[:, shown] / sizes[:, 0]
    return Movement(name, moved, f"level {labels[shown]}", before, after, bool(alarms))


def outcome_checks(
    predictive: Predictive, rows: Any, outcomes: Array, plausible: Callable[[Array, float], bool]
) -> list[Outcomes]:
    """Compare outcomes with the posterior's means, on all the rows and in bins of the mean.

    The standard error of a gap combines the variance of the outcomes, as in a quasi-likelihood,
    with the posterior variance of their expected total. It is too small for a long tail, so a gap
    is no alarm if ``plausible(mask of rows, their total)`` says that the model can give that total.
    """
    family, classes = predictive.model.family, predictive.model.classes
    blocks = rows.in_blocks(replace)
    kept = ~np.concatenate([design.blank for design in blocks])
    scored = [design.take(~design.blank) for design in blocks if not design.blank.all()]
    means, outcomes = np.concatenate(list(map(predictive.mean, scored))), outcomes[kept]
    if not predictive.draws.has_mean:
        # The tails are symmetric, so outcomes with clipped residuals have the location as a mean.
        most = WINSORISED_AT * np.median(abs(outcomes - means))
        outcomes = outcomes.clip(means - most, means + most)
    trials = outcomes.sum(axis=1) if family.classifies else np.ones(len(means))
    n_bands = int(np.clip(len(means) // ROWS_IN_A_BAND, 1, OUTCOME_BANDS))
    shown = range(means.shape[1])[-1 if means.shape[1] == 2 else 0 :]
    limit = -special.ndtri(FALSE_ALARMS / 2 / len(shown) / (n_bands + 1))
    found: list[Outcomes] = []
    for at in shown:
        mean, seen = means[:, at], outcomes[:, at]
        codes = np.unique(np.quantile(mean, np.arange(1, n_bands) / n_bands)).searchsorted(mean)
        totals = sum(
            sums_by_draw(predictive, design, members)[..., at]
            for design, members in in_groups(scored, codes, n_bands, trials)
        )
        variances, sizes = _scatter(family, mean, seen, trials)
        name = "outcome" if classes is None or len(shown) == 1 else f"outcome {classes[at]}"
        bands = np.unique(codes).tolist()
        for band in [None, *bands[: len(bands) * (len(bands) > 1)]]:
            own = np.ones(len(codes), bool) if band is None else codes == band
            total = np.asarray(totals).sum(axis=0) if band is None else np.asarray(totals)[band]
            deviations = total - predictive.draws.weights @ total
            error = np.sqrt(variances[own].sum() + predictive.draws.weights @ deviations**2)
            expected, observed, count = trials[own] @ mean[own], seen[own].sum(), trials[own].sum()
            z_score = _standardised(observed, expected, error, family, count)
            notable = abs(observed - expected) > NOTABLE_MISS * sizes[own].sum()
            marked = np.zeros(len(kept), bool)
            marked[kept] = own
            alarms = abs(z_score) > limit and notable
            alarms = alarms and (any(x.alarms for x in found) or not plausible(marked, observed))
            found.append(
                Outcomes(
                    name if band is None else f"{name}, band {bands.index(band) + 1}",
                    f"{own.sum():,} rows, {mean[own].min():.3g} to {mean[own].max():.3g}",
                    expected / count,
                    observed / count,
                    z_score,
                    bool(alarms),
                )
            )
    return found


def _scatter(family: Family, mean: Array, seen: Array, trials: Array) -> tuple[Array, Array]:
    """Return each row's outcome variance, and the scale that `NOTABLE_MISS` is a share of."""
    squares = (seen - trials * mean) ** 2
    if family.classifies:
        variances, sizes = trials * mean * (1 - mean), trials * np.minimum(mean, 1 - mean)
        dispersion = 1 if trials.max() == 1 else max(squares.sum() / variances.sum(), 1)
        return dispersion * variances, sizes
    if not _is_positive(family):
        return np.maximum(squares, squares.mean()), np.full(len(mean), np.sqrt(squares.mean()))
    counts = mean * (family.definition.nonzero is not None)
    excess = max((squares - counts).sum(), 0) / (mean @ mean)
    return (counts + excess * mean**2 + squares) / 2, mean


def _is_positive(family: Family) -> bool:
    """Tell whether the response is a count or an amount, whose variance grows with its mean."""
    return family.definition.positive or not family.definition.on_response_scale


def _standardised(
    observed: float, expected: float, error: float, family: Family, count: float
) -> float:
    """Return a gap in standard errors. A skewed total is compared by its signed root deviance."""
    if family.classifies and expected > count / 2:
        return -_standardised(count - observed, count - expected, error, family, count)
    if not (family.classifies or _is_positive(family)) or observed < 0:
        return (observed - expected) / (error or 1e-300)
    deviance = 2 * special.kl_div(observed, expected) * expected
    return float(np.sign(observed - expected) * np.sqrt(deviance) / (error or 1e-300))


def input_shifts(model: Scorer, fit: RowProfile, new: RowProfile) -> list[InputShift]:
    """Return the shift of each input, in the fit's standard deviations, the largest first.

    An input is judged by the terms that use the fewest other inputs.
    """
    # A fit on design columns, or a version 2 file, has fewer means and sds. Pad them with NaN.
    means, sds = (np.append(x, np.full(len(new.means), np.nan))[: len(new.means)] for x in fit[2:4])
    fit = fit._replace(means=means, sds=sds)
    found: dict[str, tuple[int, InputShift]] = {}
    for inputs, shift in _term_shifts(model, fit, new):
        for name in inputs:
            others, best = found.get(name, (np.inf, shift))
            if (-len(inputs), shift.shift) >= (-others, best.shift):
                found[name] = len(inputs), shift._replace(name=name)
    return sorted((shift for _, shift in found.values()), key=lambda x: -x.shift)


def has_risen(name: str, fit: RowProfile, new: RowProfile) -> bool:
    """Tell whether a share is higher on the new rows, by more than chance and enough to matter."""
    if name not in new.shares:
        return False
    # By chance alone, one new row in n + 1 is unfamiliar: less certain than all n rows of the fit.
    expected = max(fit.shares[name], 1 / (fit.n_rows + 1))
    pooled = np.average([expected, new.shares[name]], weights=[fit.n_rows, new.n_rows])
    noise = np.sqrt(pooled * (1 - pooled) * (1 / fit.n_rows + 1 / new.n_rows))
    least = NOTABLE_RISE / 5 if name == "against_vote" else NOTABLE_RISE
    return bool(new.shares[name] - expected > max(ALARM_ERRORS * noise, least))


def has_moved(shift: InputShift, fit: RowProfile, new: RowProfile) -> bool:
    """Tell whether an input has shifted by more than chance, and by enough to matter."""
    noise = np.sqrt(1 / fit.n_rows + 1 / new.n_rows)
    return bool(shift.shift > max(NOTABLE_SHIFT, 2 * ALARM_ERRORS * noise))


def _summarised_terms(model: Scorer, fit: RowProfile) -> tuple[Terms, tuple[str, ...], list[Term]]:
    """Return the terms that fill the summarised columns, those columns' names, and pooled terms."""
    if not model.is_linear:
        each = tuple(Term(name, Input(name), np.array(at)) for at, name in enumerate(fit.inputs))
        return Terms(each, (), len(each)), tuple(fit.inputs), []
    columns = model.linear.columns
    names = ("intercept",) * columns.constant + columns.names
    return model.terms or Terms.of_columns(columns), names, model.linear.pooled_terms


def _term_shifts(
    model: Scorer, fit: RowProfile, new: RowProfile
) -> Iterator[tuple[tuple[str, ...], InputShift]]:
    terms, names, by_level = _summarised_terms(model, fit)
    # A column that was constant has moved infinitely far if it has moved at all.
    sds = np.maximum(fit.sds, 1e-9 * np.abs(fit.means) + 1e-300)
    usual = USUAL_STRETCH * np.array([fit.tails.get(str(at), 1) for at in range(len(sds))]) ** 1.5
    with np.errstate(over="ignore"):
        moved, ratio = ((new.means - fit.means) / sds) ** 2, new.sds / sds
        stretched = np.maximum(ratio / usual - 1, 1 - ratio * usual).clip(0) ** 2
    # Ignore the sd of a column that stays constant, and of an indicator, whose mean fixes its sd.
    stretched[(fit.sds < sds) & (ratio < 1)] = 0
    stretched[np.isclose(fit.sds**2, fit.means * (1 - fit.means)) & (new.sds <= 0.5)] = 0
    # The moments of the offsets follow those of the design columns.
    offsets = [Term("offset", x, np.array(len(names) + at)) for at, x in enumerate(terms.offsets)]
    names += ("offset",) * len(offsets)
    pooled = [Term(x.name, x.value, np.array(at)) for at, x in enumerate(by_level, len(names))]
    names += tuple(term.name for term in pooled)
    for term in (*terms.terms, *offsets, *pooled):
        columns = np.unique(term.columns)
        if len(columns) == 1 and not np.isnan(fit.means[columns[0]]):
            square = float((moved + stretched)[columns[0]])
        elif len(columns := columns[fit.sds[columns] > 0]):
            # Subtract the mean squared shift that sampling noise alone would give the columns.
            square = max(float(moved[columns].mean()) - 1 / fit.n_rows - 1 / new.n_rows, 0)
        else:
            continue
        at = columns[moved[columns].argmax()]
        inputs = Terms((term,), (), terms.width).inputs
        yield inputs, InputShift("", square**0.5, names[at], fit.means[at], new.means[at])
