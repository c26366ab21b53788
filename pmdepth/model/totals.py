"""The table of `predictive` with ``total``: weighted sums over rows, taken within each draw."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from pmdepth.core.arrays import Array
from pmdepth.model.amounts import blocks_with
from pmdepth.model.checks import MAX_CELLS
from pmdepth.model.designs import Design
from pmdepth.model.new_groups import drawn_again
from pmdepth.model.predictive import Interval, ends_of, labelled, observations_of, shown_classes
from pmdepth.model.representative import Predictive
from pmdepth.model.rows import NO_ROW_SCORED, RowsToScore

#: About this many totals of new observations or of unseen groups are simulated, or fewer if that
#: would take more than so many observations. Each draw is used at least once.
SIMULATED_TOTALS, SIMULATED_OBSERVATIONS = 8_000, 2**23


def table_of_totals(
    predictive: Predictive,
    rows: RowsToScore,
    groups: pd.Series,
    interval: Interval,
    weights: Array | None,
    trials: Array | None,
) -> pd.DataFrame:
    """Return the mean and the interval of each group's weighted sum, and its number of rows."""
    codes, labels = pd.factorize(groups, sort=groups.dtype != object, use_na_sentinel=False)
    ci_prob, observed, source, _ = interval
    weights = np.ones(len(rows)) if weights is None else weights
    amounts, shares = weights if trials is None else weights * trials, source.draws.weights
    blocks, parts = zip(*blocks_with(rows, amounts), strict=True)
    apart, repeats = source.told_apart(blocks, codes), 1
    if observed or apart[0].group_numbers is not None:
        repeats += min(SIMULATED_TOTALS, SIMULATED_OBSERVATIONS // len(rows)) // len(shares)
    width = predictive.n_classes if predictive.n_classes > 2 else 1
    if len(labels) > (most := MAX_CELLS // (repeats * len(shares) * width)):
        raise ValueError(
            f"There are {len(labels):,} totals, and the limit with {len(shares):,} draws is "
            f"{most:,}. Pass the rows of fewer groups at a time."
        )
    means, sizes = np.zeros((len(labels), width)), np.zeros(len(labels), int)
    totals = np.zeros((len(labels), repeats, len(shares), width))
    rng = np.random.default_rng(0)
    for design, numbered, part in zip(blocks, apart, parts, strict=True):
        if not len(kept := np.flatnonzero(~design.blank)):
            continue
        design, numbered, at = design.take(kept), numbered.take(kept), part.start + kept
        np.add.at(sizes, codes[at], 1)
        _add_rows(means, codes[at], amounts[at], predictive.mean(design)[:, shown_classes(source)])
        for repeat in range(repeats):
            for own, values in _by_draw(interval, drawn_again(numbered, repeat), at, trials, rng):
                _add_rows(
                    totals[:, repeat], codes[own], (weights if observed else amounts)[own], values
                )
    if not sizes.any():
        raise ValueError(NO_ROW_SCORED)
    ends = ends_of(
        totals.reshape(len(labels), -1, width), np.tile(shares, repeats), ci_prob, observed
    )
    index = pd.Index(labels, name=groups.name)
    table = labelled(predictive, np.dstack([means, *ends]), index, interval)
    table["rows" if table.columns.nlevels == 1 else ("rows", "")] = sizes
    if trials is not None and not observed:
        table.attrs["describes"] = "the expected count"
    return table


def _by_draw(
    interval: Interval,
    design: Design,
    positions: Array,
    trials: Array | None,
    rng: np.random.Generator,
) -> Iterator[tuple[Array, Array]]:
    """Yield a few rows' positions, with their (rows, draws, classes) means or new observations."""
    source = interval.source
    for eta in source.predictors(design):
        own, positions = np.split(positions, [len(eta)])
        if interval.observed:
            each = observations_of(source, eta, None if trials is None else trials[own])
            yield own, np.dstack([x.sample(rng) for x in each])
        else:
            yield own, source.responses(eta)[..., shown_classes(source)]


def _add_rows(sums: Array, codes: Array, weights: Array, values: Array) -> None:
    """Add each row of ``values``, times its weight, to the row of ``sums`` that its code names."""
    present, within = np.unique(codes, return_inverse=True)
    members = sparse.csc_array((weights, within, np.arange(len(codes) + 1)))
    sums[present] += (members @ values.reshape(len(codes), -1)).reshape(-1, *values.shape[1:])
