"""Summarising a set of rows under the representative draws, and comparing two such summaries."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix, dense
from pmdepth.core.draws import SHARE_TIE
from pmdepth.model.designs import Design
from pmdepth.model.representative import Predictive, RowProfile
from pmdepth.model.scorer import Scorer
from pmdepth.model.terms import Term, Terms

#: A row is contested if its leading class has less than this share of the vote.
MAJORITY = 0.75

#: The median leaves the vote where another class leads its own by more than this. The margin is
#: above the error of a vote that is counted from the representative draws.
CLEAR_LEAD = 0.1


#: The least rise in a share, and the least shift of an input in standard deviations, that call for
#: action. For rows against the vote, which are rare, a fifth of that rise does.
NOTABLE_RISE, NOTABLE_SHIFT = 0.05, 0.5

#: One row in the tail of a skewed column can change its standard deviation by this factor, so only
#: what goes beyond it counts towards a shift.
USUAL_STRETCH = 2.0

#: The standard errors by which a share must rise. A shift needs twice as many, since it is the
#: largest of several and rests on a standard deviation too.
ALARM_ERRORS = 3.0


#: A statistic that is saved rests on at least this many rows.
FEWEST_SUMMARISED = 5

#: The rows on which one design column is looked for within another.
ROWS_SEARCHED = 1_000


class InputShift(NamedTuple):
    """How far an input has moved, and the design column that shows it best, with its two means."""

    name: str
    shift: float
    column: str
    fit: float
    new: float


class _Sums(NamedTuple):
    """One block's rows: how many were scored, counts by name, and the columns' moments."""

    n_rows: int
    counts: dict[str, int]
    means: Array
    squares: Array
    largest_spread: float


def profile_of(predictive: Predictive, rows: Any) -> RowProfile:
    """Summarise rows in one pass. Blank rows count only towards the share that is "blank"."""
    blocks = rows.in_blocks(partial(_sums, predictive))
    sizes = np.array([block.n_rows for block in blocks])
    if not (n_rows := int(sizes.sum())):
        raise ValueError("None of these rows can be scored. Predict them to see why.")
    means = np.array([block.means for block in blocks])
    mean = sizes @ means / n_rows
    squares = sum(block.squares for block in blocks) + sizes @ (means - mean) ** 2
    shares = {name: sum(x.counts[name] for x in blocks) / n_rows for name in blocks[0].counts}
    shares["blank"] = 1 - n_rows / len(rows)
    largest = max(block.largest_spread for block in blocks)
    return RowProfile(n_rows, shares, mean, np.sqrt(squares / n_rows), largest)


def private_profile(predictive: Predictive, rows: Any) -> RowProfile:
    """Summarise a fit's rows so that no row's value can be worked out from the summary.

    A column has no moments if fewer than `FEWEST_SUMMARISED` rows differ from the rest. Nor has a
    covariate within a level, since the parts and the whole would give away a small level between
    them. The largest spread belongs to one row, so it is rounded up to a power of the root of 2.
    """
    model, profile = predictive.model, profile_of(predictive, rows)
    # If all but a few rows have one value, that is the median of any few more than twice as many.
    first = rows.take(np.arange(min(len(rows), 2 * FEWEST_SUMMARISED - 1)))
    usual = np.median(dense(_profiled(model, first)), axis=0)
    unusual = np.sum(rows.in_blocks(partial(_count_unusual, model, usual)), axis=0)
    withheld = ((unusual > 0) & (unusual < FEWEST_SUMMARISED)) | (len(rows) < FEWEST_SUMMARISED)
    if model.terms is None:
        sample = rows.take(np.arange(0, len(rows), len(rows) // ROWS_SEARCHED + 1))
        withheld[_parts_of_other_columns(abs(dense(sample.matrix)))] = True
    for term in model.terms.slopes_by_level if model.terms else ():
        withheld[term.columns.ravel()] = True
    withheld[list(model.dropped)] = True
    means, sds = (np.where(withheld, np.nan, x) for x in (profile.means, profile.sds))
    largest = profile.largest_spread and 2 ** (np.ceil(2 * np.log2(profile.largest_spread)) / 2)
    return profile._replace(means=means, sds=sds, largest_spread=float(largest))


def input_shifts(model: Scorer, fit: RowProfile, new: RowProfile) -> list[InputShift]:
    """Return the shift of each raw input, in the fit's standard deviations, the largest first.

    An input is judged by the terms that use the fewest other inputs.
    """
    # A fit on design columns, or from a file of version 2, lacks the last moments.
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
    """Whether a share is higher on the new rows, by more than chance and by enough to matter."""
    if name not in new.shares:
        return False
    # By chance alone one new row in n + 1 is less certain than all n rows of the fit.
    expected = max(fit.shares[name], 1 / (fit.n_rows + 1))
    pooled = np.average([expected, new.shares[name]], weights=[fit.n_rows, new.n_rows])
    noise = np.sqrt(pooled * (1 - pooled) * (1 / fit.n_rows + 1 / new.n_rows))
    least = NOTABLE_RISE / 5 if name == "against_vote" else NOTABLE_RISE
    return bool(new.shares[name] - expected > max(ALARM_ERRORS * noise, least))


def has_moved(shift: InputShift, fit: RowProfile, new: RowProfile) -> bool:
    """Whether an input has shifted by more than chance, and by enough to matter."""
    noise = np.sqrt(1 / fit.n_rows + 1 / new.n_rows)
    return bool(shift.shift > max(NOTABLE_SHIFT, 2 * ALARM_ERRORS * noise))


def _term_shifts(
    model: Scorer, fit: RowProfile, new: RowProfile
) -> Iterator[tuple[tuple[str, ...], InputShift]]:
    terms = model.terms or Terms.of_columns(model.columns)
    names = ("intercept",) * model.columns.constant + model.columns.names
    # A column that was constant has moved infinitely far if it has moved at all.
    sds = np.maximum(fit.sds, 1e-9 * np.abs(fit.means) + 1e-300)
    with np.errstate(over="ignore"):
        moved, ratio = ((new.means - fit.means) / sds) ** 2, new.sds / sds
        stretched = np.maximum(ratio / USUAL_STRETCH - 1, 1 - ratio * USUAL_STRETCH).clip(0) ** 2
    # Nothing shrinks that was constant, and an indicator's spread only repeats its mean.
    stretched[(fit.sds < sds) & (ratio < 1)] = 0
    stretched[np.isclose(fit.sds**2, fit.means * (1 - fit.means)) & (new.sds <= 0.5)] = 0
    # The moments of the offsets follow those of the design columns.
    offsets = [Term("offset", x, np.array(len(names) + at)) for at, x in enumerate(terms.offsets)]
    names += ("offset",) * len(offsets)
    pooled = [
        Term(x.name, x.value, np.array(at)) for at, x in enumerate(_pooled_terms(model), len(names))
    ]
    names += tuple(term.name for term in pooled)
    for term in (*terms.terms, *offsets, *pooled):
        columns = np.unique(term.columns)
        if len(columns) == 1 and not np.isnan(fit.means[columns[0]]):
            square = float((moved + stretched)[columns[0]])
        elif len(columns := columns[fit.sds[columns] > 0]):
            # Among many levels some always move by chance, so the expected part is taken off.
            square = max(float(moved[columns].mean()) - 1 / fit.n_rows - 1 / new.n_rows, 0)
        else:
            continue
        at = columns[moved[columns].argmax()]
        inputs = Terms((term,), (), terms.width).inputs
        yield inputs, InputShift("", square**0.5, names[at], fit.means[at], new.means[at])


def _sums(predictive: Predictive, design: Design) -> _Sums:
    model, design = predictive.model, design.take(~design.blank) if design.blank.any() else design
    width = model.slopes.shape[1]
    counts = dict.fromkeys(["contested", "against_vote"] * predictive.decides, 0)
    counts |= {"unfamiliar": 0, "unseen_group": 0}
    if not len(design):
        zeros = np.zeros(width + len(model.slopes) + len(_pooled_terms(model)))
        return _Sums(0, counts, zeros, zeros, 0.0)
    spreads, votes = [], []
    for eta in predictive.predictors(design):
        spreads.append(predictive.spread(eta))
        votes += [predictive.votes(eta)] if predictive.decides else []
    spread = np.concatenate(spreads)
    if predictive.draws.profile is not None:
        counts["unfamiliar"] = int(predictive.unfamiliar(spread).sum())
    if votes:
        shares = np.concatenate(votes)
        own = shares[
            np.arange(len(shares)), model.family.decide(model.outputs(design), model.threshold)
        ]
        counts["contested"] = int((shares.max(axis=1) < MAJORITY - SHARE_TIE).sum())
        counts["against_vote"] = int((shares.max(axis=1) - own > CLEAR_LEAD).sum())
    counts["unseen_group"] = int(np.count_nonzero(abs(design.matrix[:, width:]).sum(axis=1)))
    matrix = _profiled(model, design)
    width = matrix.shape[1]
    means = matrix.sum(axis=0) / len(design)
    if isinstance(matrix, np.ndarray):
        squares = ((matrix - means) ** 2).sum(axis=0)
    else:
        stored = np.bincount(matrix.indices, (matrix.data - means[matrix.indices]) ** 2, width)
        squares = stored + (len(design) - np.bincount(matrix.indices, minlength=width)) * means**2
    return _Sums(len(design), counts, means, squares, float(spread.max()))


def _pooled_terms(model: Scorer) -> list[Term]:
    """Return the terms with a slope for every level, whose columns add up to the covariate."""
    return [x for x in model.terms.slopes_by_level if x.weights is None] if model.terms else []


def _profiled(model: Scorer, design: Design) -> Matrix:
    """Return the design columns, then the offsets, then the covariate of each pooled term."""
    matrix, width = design.matrix, model.slopes.shape[1]
    added = [np.where(np.isfinite(design.offset), design.offset, 0)]
    tables = {x: own for x, own, _ in model.terms.flat_tables} if model.terms else {}
    for term in _pooled_terms(model):
        added.append((matrix @ np.isin(np.arange(matrix.shape[1]), tables[term]))[:, None])
    if isinstance(matrix, np.ndarray):
        return np.hstack([matrix[:, :width], *added])
    return sparse.hstack([matrix[:, :width], sparse.csr_array(np.hstack(added))], format="csr")


def _count_unusual(model: Scorer, usual: Array, design: Design) -> Array:
    """Count the rows on which each profiled column does not have its usual value."""
    matrix = _profiled(model, design)
    counts, others = np.asarray((matrix != 0).sum(axis=0)), np.flatnonzero(usual)
    counts[others] = (~np.isclose(dense(matrix[:, others]), usual[others], 1e-9, 0)).sum(axis=0)
    return counts


def _parts_of_other_columns(matrix: Array) -> list[int]:
    """Find the covariates that equal another column on some rows, and are 0 on the rest."""
    found = []
    for at in np.flatnonzero((matrix == 0).any(axis=0)).tolist():
        rows = np.flatnonzero(matrix[:, at])
        if len(rows) and np.ptp(matrix[rows, at]):
            alike = np.flatnonzero(matrix[rows[0]] == matrix[rows[0], at])
            found += [at] * bool(
                (matrix[np.ix_(rows, alike)] == matrix[rows, at, None]).all(0).sum() > 1
            )
    return found
