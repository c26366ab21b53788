"""Summarising a set of rows under the representative draws, and comparing two such summaries."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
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


def input_shifts(model: Scorer, fit: RowProfile, new: RowProfile) -> list[InputShift]:
    """Return the shift of each raw input, in the fit's standard deviations, the largest first.

    An input is judged by the terms that use the fewest other inputs.
    """
    if not len(fit.means):
        return []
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
    for term in (*terms.terms, *offsets):
        columns = np.unique(term.columns)
        if len(columns) == 1:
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
        zeros = np.zeros(width + len(model.slopes))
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
    matrix = design.matrix
    if matrix.shape[1] > width:
        assert model.terms is not None
        counts["unseen_group"] = int(np.count_nonzero(abs(matrix[:, width:]).sum(axis=1)))
        matrix = matrix[:, :width]
    means = matrix.sum(axis=0) / len(design)
    if isinstance(matrix, np.ndarray):
        squares = ((matrix - means) ** 2).sum(axis=0)
    else:
        stored = np.bincount(matrix.indices, (matrix.data - means[matrix.indices]) ** 2, width)
        squares = stored + (len(design) - np.bincount(matrix.indices, minlength=width)) * means**2
    means = np.append(means, design.offset.mean(axis=0))
    squares = np.append(squares, design.offset.var(axis=0) * len(design))
    return _Sums(len(design), counts, means, squares, float(spread.max()))
