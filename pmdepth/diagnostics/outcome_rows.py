"""The outcomes that `monitor` is given, beside the means that the model expects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.model.designs import Design
from pmdepth.model.families import Family
from pmdepth.model.labels import without_labels
from pmdepth.model.outcomes import read_class_counts, read_outcomes
from pmdepth.model.representative import Predictive
from pmdepth.model.row_groups import RowLevels
from pmdepth.model.rows import NO_ROW_SCORED
from pmdepth.model.scoring import Scoring
from pmdepth.model.table import as_table, has_row_labels


class Outcomes(NamedTuple):
    """The rows that were scored. Only a model of classes has several columns, and trials."""

    #: The (rows, columns) outcomes, and their posterior means.
    seen: Array
    expected: Array
    trials: Array
    #: For each factor of groups: the rows' codes, of which those of known groups are negative, and
    #: the number of known groups.
    groups: list[tuple[Array, int]]

    def take(self, which: Array) -> "Outcomes":
        groups = [(codes[which], n_known) for codes, n_known in self.groups]
        return Outcomes(self.seen[which], self.expected[which], self.trials[which], groups)


def read_y(scoring: Scoring, X: Any, y: Any, index: Any) -> Array:
    """Return the (rows, columns) outcomes of the rows X, which have this index."""
    classes = scoring.scorer.classes
    y = y if X is None or has_row_labels(as_table(X)) else without_labels(y)
    if scoring.scorer.family.definition.counts_classes and classes is not None:
        return read_class_counts(y, index, classes)
    return read_outcomes(y, index, classes)


def beside_means(
    predictive: Predictive, rows: Any, seen: Array
) -> tuple[list[RowLevels], Outcomes]:
    """Return the blocks of the rows that can be scored, and their outcomes."""
    model = predictive.model
    if predictive.draws.bounds:
        raise ValueError(
            f"The response is {predictive.draws.bounds}, so its outcomes cannot be set beside the "
            "model's means. Leave y out."
        )
    designs, scored = without_blanks(rows)
    means, seen = np.concatenate(list(map(predictive.mean, designs))), seen[scored]
    if not np.isfinite(means).all():
        raise ValueError(
            "The model gives some of these rows no mean, which fit.predictive shows as NaN. Drop "
            "them, or leave y out."
        )
    trials = seen.sum(axis=1) if model.family.classifies else np.ones(len(seen))
    blocks, groups = [RowLevels(model, x) for x in designs], []
    for factor in blocks[0].groups:
        numbers = np.concatenate([x.groups[factor] for x in blocks])
        numbers, codes = np.unique(numbers, return_inverse=True)
        groups.append((codes - (numbers < len(factor.levels)).sum(), len(factor.levels)))
    return blocks, Outcomes(seen, trials[:, None] * means, trials, groups)


def without_blanks(rows: Any) -> tuple[list[Design], Array]:
    """Return the blocks without their blank rows, and a mask of the rows that are left."""
    blocks = rows.in_blocks(replace)
    if not (scored := ~np.concatenate([x.blank for x in blocks])).any():
        raise ValueError(NO_ROW_SCORED)
    return [x.take(~x.blank) if x.blank.any() else x for x in blocks if not x.blank.all()], scored


def in_chunks(
    predictive: Predictive, designs: Sequence[Design], marked: Array
) -> Iterator[tuple[slice, Array]]:
    """Yield the draws' predictors on the marked rows, with their positions among those rows."""
    start, masks = 0, np.split(marked, np.cumsum([len(x) for x in designs]))
    for design, own in zip(designs, masks, strict=False):
        if own.any():
            for eta in predictive.predictors(design if own.all() else design.take(own)):
                yield slice(start, start + len(eta)), eta
                start += len(eta)


def is_positive(family: Family) -> bool:
    """Tell whether the response is a count or an amount, whose variance grows with its mean."""
    return family.definition.positive or not family.definition.on_response_scale


def is_count(family: Family) -> bool:
    return family.definition.nonzero is not None
