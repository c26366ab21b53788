"""Tests of whether new rows differ from those of the fit: in their shares, or in an input."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from pmdepth.core.arrays import Array
from pmdepth.diagnostics.batch import Batch, shares_of_levels
from pmdepth.diagnostics.findings import FALSE_ALERTS, Finding, chance_of_shares
from pmdepth.model.expressions import Input
from pmdepth.model.profiles import BANDS, FEWEST_SUMMARISED, LEVELS, MOMENTS, PREDICTED
from pmdepth.model.representative import RowProfile
from pmdepth.model.row_groups import column_factors
from pmdepth.model.scorer import Scorer
from pmdepth.model.terms import Term, Terms
from pmdepth.model.within_groups import grouping_factors

#: A share has changed enough to matter if its odds are multiplied or divided by this.
NOTABLE_ODDS = 1.5

#: The least rise that matters in these shares. They rise a little on any rows that are new.
NOTABLE_RISES = {"contested": 0.05, "unfamiliar": 0.05, "against_vote": 0.01}

#: The least shift of an input that raises an alert, in the fit's standard deviations.
NOTABLE_SHIFT = 0.5

#: A shift is beyond chance if the means differ significantly, or if it is this many standard errors
#: of the fit's. The second shows a change of spread, such as that of other units.
SHIFT_ERRORS = 6.0

#: One extreme row can change a skewed column's standard deviation by this factor, so only a change
#: beyond it counts towards a shift. The factor is raised for a column with a longer tail.
USUAL_STRETCH = 2.0

#: Groups come and go, so their shares are compared only if the rows seem to be drawn one by one:
#: there are so many rows for each group, and the other groups' counts are not overdispersed.
ROWS_FOR_A_GROUP, MOST_DISPERSION = 10, 3.0

_MOST_HIDDEN = FEWEST_SUMMARISED - 1


class _Shares(NamedTuple):
    """The shares of the rows in some parts, such as the levels of a factor."""

    name: str
    parts: Sequence[str]
    #: The least and the most that each share of the fit can be. A file hides small counts.
    low: Array
    high: Array
    new: Array
    #: The variance of a share in the fit and in the batch, for each unit of one row's variance.
    noise: tuple[Array, Array]
    #: Whether the parts divide the rows. If not, each lies within the one before.
    divide: bool = True


def has_risen(name: str, batch: Batch) -> bool:
    """Tell whether a share is higher on the new rows, by more than chance and enough to matter."""
    if name not in NOTABLE_RISES or name not in batch.new.shares:
        return False
    # By chance alone, one new row in n + 1 is unfamiliar: less certain than all n rows of the fit.
    fit, new = max(batch.fit.shares[name], 1 / (batch.fit.n_rows + 1)), batch.new.shares[name]
    chance = chance_of_shares(fit, new, *batch.noise_of_shares(name, fit, new))
    return bool(new - fit > NOTABLE_RISES[name] and chance < FALSE_ALERTS)


def score_changes(model: Scorer, batch: Batch) -> list[Finding]:
    """Compare the shares above each edge of each score, and those of the predicted classes."""
    fit, new, tables = batch.fit, batch.new, []
    for at, edges in enumerate(fit.edges):
        if edges:
            before, after = (1 - np.cumsum(x.bands[at])[:-1] / x.n_rows for x in (fit, new))
            several = model.classes is not None and len(fit.edges) > 1
            name = f"score {np.asarray(model.classes)[at]}" if several else "score"
            noise = batch.noise_of_shares(BANDS.format(at), before, after)
            parts = [f"above {x:.3g}" for x in edges]
            tables.append(_Shares(name, parts, before, before, after, noise, False))
    if PREDICTED.format(0) in fit.shares.keys() & new.shares.keys():
        names = list(map(PREDICTED.format, range(model.family.n_classes(model.n_outputs))))
        before, after = (np.array([x.shares[name] for name in names]) for x in (fit, new))
        hidden = np.where(before == 0, min(_MOST_HIDDEN / fit.n_rows, 1), 0)
        low = (before - hidden.sum() * (before == before.max())).clip(min=0)
        each = np.hstack(list(map(batch.noise_of_shares, names, before, after)))
        sides = ["below the threshold", "above the threshold"]
        parts = sides if model.classes is None else [f"class {x}" for x in model.classes]
        tables.append(_Shares("predicted", parts, low, before + hidden, after, tuple(each)))
    return _changes(tables)


def level_changes(model: Scorer, batch: Batch) -> list[Finding]:
    """Compare the shares of each factor's levels, and of each column of 0 and 1."""
    tables = [*_factors(model, batch), *_indicators(model, batch)]
    return sorted(_changes(tables), key=lambda x: (not x.alert, -x.moved))


def _factors(model: Scorer, batch: Batch) -> Iterator[_Shares]:
    fit, new = batch.fit, batch.new
    grouping = {name for x in grouping_factors(model) for name in x.columns}
    each = zip(column_factors(model), fit.levels, new.levels, strict=False)
    for at, (factor, *counts) in enumerate(each):
        before, after = np.array(counts, float)
        parts = [f"level {x}" for x in (*(factor.labels or factor.levels), "other")]
        # The last count of the fit includes those of its rare levels, which are given as zero.
        low = np.append(before[:-1], 0) / fit.n_rows
        high = np.where(before == 0, min(_MOST_HIDDEN, before[-1]), before) / fit.n_rows
        if grouping.isdisjoint(factor.columns):
            noise = batch.noise_of_shares(LEVELS.format(at), high, after / new.n_rows)
            yield _Shares(factor.name, parts, low, high, after / new.n_rows, noise)
        elif (known := after[:-1].sum()) >= ROWS_FOR_A_GROUP * len(factor.levels):
            dispersion = _dispersion_of_others(shares_of_levels(counts[0]), after[:-1])
            dispersion = (dispersion / (1 + known / fit.n_rows)).clip(min=1)
            if (dispersion < MOST_DISPERSION).any():
                dispersion[dispersion >= MOST_DISPERSION] = known * fit.n_rows
                noise = dispersion / fit.n_rows, dispersion / known
                yield _Shares(factor.name, parts, low[:-1], high[:-1], after[:-1] / known, noise)


def _dispersion_of_others(shares: Array, counts: Array) -> Array:
    """For each level, return Pearson's dispersion of the counts of the other levels."""
    terms, others = counts**2 / shares, counts.sum() - counts
    pearson = (terms.sum() - terms) * (1 - shares) / others.clip(min=1) - others
    return pearson / max(len(counts) - 2, 1)


def _indicators(model: Scorer, batch: Batch) -> Iterator[_Shares]:
    fit, new = batch.fit, batch.new
    before, after = (np.isclose(x.sds**2, x.means * (1 - x.means)) for x in (fit, new))
    noises = np.array(_noise_of_columns(batch))
    for at, name in _summarised_terms(model, fit)[0].copied_inputs.items():
        low = high = fit.means[at]
        if not after[at]:
            continue
        if np.isnan(low):  # It is withheld, since few of the fit's rows had the rarer value.
            hidden = min(_MOST_HIDDEN / fit.n_rows, 1)
            low, high = (0, hidden) if new.means[at] < 0.5 else (1 - hidden, 1)
        elif not (before[at] and fit.sds[at] > 0):
            continue
        shares = [low, 1 - high], [high, 1 - low], [new.means[at], 1 - new.means[at]]
        low, high, seen = np.clip(shares, 0, 1)
        yield _Shares(name, ["level 1", "level 0"], low, high, seen, tuple(noises[:, at]))


def _changes(tables: Sequence[_Shares]) -> list[Finding]:
    """Test every share, with Bonferroni's correction, and return the clearest of each table."""
    found = []
    for name, parts, low, high, new, noise, divide in tables:
        fit = new.clip(low, high)
        n_tests = len(tables) * (1 if divide and len(new) == 2 else len(new))
        chances = chance_of_shares(fit, new, *noise) * n_tests
        odds = new * (1 - fit), fit * (1 - new)
        alerts = (chances < FALSE_ALERTS) & (np.maximum(*odds) > NOTABLE_ODDS * np.minimum(*odds))
        gaps = (new - fit if divide else abs(new - fit)).round(12)
        at = int(np.where(alerts | ~alerts.any(), gaps, -np.inf).argmax())
        moved = float(abs(gaps).sum() / 2 if divide else gaps.max())
        found.append(Finding(name, fit[at], new[at], moved, np.nan, parts[at], bool(alerts[at])))
    return found


def input_shifts(model: Scorer, batch: Batch) -> list[Finding]:
    """Return the shift of each input, in the fit's standard deviations, the clearest first.

    An input is judged by the terms that use the fewest other inputs.
    """
    found: dict[str, tuple[tuple[Any, ...], Finding]] = {}
    for inputs, shift in _term_shifts(model, batch):
        rank = -len(inputs), shift.alert, shift.shift
        for name in inputs:
            if name not in found or rank >= found[name][0]:
                found[name] = rank, shift._replace(name=name)
    return sorted((x for _, x in found.values()), key=lambda x: (not x.alert, -x.shift))


def _noise_of_columns(batch: Batch) -> tuple[Array, Array]:
    with np.errstate(over="ignore"):
        # Rounding leaves a constant column a trace of variance.
        after = np.where(batch.new.sds > 1e-9 * abs(batch.new.means), batch.new.sds, 0)
        return batch.noise(MOMENTS, batch.fit.sds**2, after**2)


def _summarised_terms(model: Scorer, fit: RowProfile) -> tuple[Terms, tuple[str, ...], list[Term]]:
    """Return the terms that fill the summarised columns, those columns' names, and pooled terms."""
    if not model.is_linear:
        each = tuple(Term(name, Input(name), np.array(at)) for at, name in enumerate(fit.inputs))
        return Terms(each, (), len(each)), tuple(fit.inputs), []
    columns = model.linear.columns
    names = ("intercept",) * columns.constant + columns.names
    return model.terms or Terms.of_columns(columns), names, model.linear.pooled_terms


def _term_shifts(model: Scorer, batch: Batch) -> Iterator[tuple[tuple[str, ...], Finding]]:
    fit, new, grouping = batch.fit, batch.new, set(grouping_factors(model))
    noise = np.add(*_noise_of_columns(batch))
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
    limit = -special.ndtri(FALSE_ALERTS / 2 / max(len(terms.terms) + len(offsets) + len(pooled), 1))
    for term in (*terms.terms, *offsets, *pooled):
        if grouping.intersection(term.factors):  # Its columns tell only which groups are here.
            continue
        columns = np.unique(term.columns)
        if len(columns) == 1 and not np.isnan(fit.means[columns[0]]):
            square = float((moved + stretched)[columns[0]])
        elif len(columns := columns[fit.sds[columns] > 0]):
            # Subtract the mean squared shift that sampling noise alone would give the columns.
            square = max(float((moved - noise)[columns].mean()), 0)
        else:
            continue
        at = columns[moved[columns].argmax()]
        inputs = Terms((term,), (), terms.width).inputs
        errors = square / noise[columns].mean()
        # The greater of the two standard deviations keeps the test of the means safe from a tail.
        differs = len(columns) == 1 and moved[at] ** 0.5 > limit * noise[at] ** 0.5 * max(
            ratio[at], 1
        )
        alert = bool(square > NOTABLE_SHIFT**2 and (differs or errors > SHIFT_ERRORS**2))
        means = fit.means[at], new.means[at]
        yield inputs, Finding("", *means, np.nan, square**0.5, names[at], alert)
