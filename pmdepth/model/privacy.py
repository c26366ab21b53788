"""Summarising a fit's rows for the saved file, so that no row's value can be worked out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from pmdepth.core.arrays import Array, dense
from pmdepth.model.designs import Design
from pmdepth.model.profiles import profile_of, profiled, scores
from pmdepth.model.representative import Part, Predictive, RowProfile
from pmdepth.model.scorer import Scorer

#: A statistic that is saved rests on at least this many rows.
FEWEST_SUMMARISED = 5

#: The most bands that a score is cut into, and the most rows that are used to place them.
SCORE_BANDS, ROWS_SAMPLED = 10, 1_000

#: Past this many rows or terms, averages are rounded without testing whether they expose a row.
MOST_SEARCHED_ROWS, MOST_SEARCHED_TERMS = 10_000, 100


def private_profile(predictive: Predictive, rows: Any, terms: Mapping[str, Array]) -> RowProfile:
    """Summarise a fit's rows. ``terms`` has the design columns of each term of `explain`.

    A column's moments are withheld if fewer than `FEWEST_SUMMARISED` rows differ from the rest. The
    others are rounded, since two columns may differ on one row alone. The largest spread belongs to
    one row, so it is rounded up to a power of the square root of 2.
    """
    model, n_rows = predictive.model, len(rows)
    sample = rows.take(np.arange(0, n_rows, n_rows // ROWS_SAMPLED + 1))
    profile = profile_of(predictive, rows, [_edges(x) for x in scores(model, sample).T])
    # If fewer than k rows differ from the rest, the median of any 2k - 1 is the rest's value.
    first = rows.take(np.arange(min(n_rows, 2 * FEWEST_SUMMARISED - 1)))
    usual = np.median(dense(profiled(model, first)), axis=0)
    unusual = np.sum(rows.in_blocks(partial(_count_unusual, model, usual)), axis=0)
    withheld = ((unusual > 0) & (unusual < FEWEST_SUMMARISED)) | (n_rows < FEWEST_SUMMARISED)
    withheld[list(model.dropped)] = True

    # The mean of an indicator or of a constant gives no row away, so it is not rounded.
    means, sds = profile.means, profile.sds
    exact = np.isclose(sds**2, means * (1 - means), atol=0) | (unusual == 0)
    scales = np.sqrt((sds**2 + (means - usual) ** 2) * n_rows / unusual.clip(min=1))
    with np.errstate(all="ignore"):
        means = np.where(exact, means, _rounded(means, scales, n_rows))
        sds = np.where(exact, sds, np.exp(_rounded(np.log(sds), 1.0, unusual.clip(min=16))))
    largest = profile.largest_spread and 2 ** (np.ceil(2 * np.log2(profile.largest_spread)) / 2)
    return profile._replace(
        means=np.where(withheld, np.nan, means),
        sds=np.where(withheld, np.nan, sds),
        largest_spread=float(largest),
        levels=list(map(_with_rare_levels_pooled, profile.levels)),
        parts=tuple(_parts(model, terms, rows, profile, exact, scales)),
        tails=_tails(model, sample, profile.sds, withheld | exact),
    )


def _rounded(means: Array, scales: Any, n_rows: Any) -> Array:
    """Round means so coarsely that their sums are off by several rows, each of size ``scales``."""
    steps = 2.0 ** np.ceil(np.log2(np.maximum(4 * scales / n_rows, 1e-300)))
    return np.round(means / steps) * steps + 0.0


def _edges(values: Array) -> list[float]:
    """Cut scores into bands of about equal size, at round numbers that are no row's score."""
    values = np.sort(values[np.isfinite(values)])
    if len(values) < 2 * FEWEST_SUMMARISED:
        return []
    step = 2.0 ** np.floor(np.log2((values.std() or 1.0) / 32))
    cuts = np.quantile(values, np.arange(1, SCORE_BANDS) / SCORE_BANDS)
    edges: list[float] = []
    passed = 0
    for edge in np.unique((np.floor(cuts / step) + 0.5) * step).tolist():
        below = int(values.searchsorted(edge))
        if min(below - passed, len(values) - below) >= FEWEST_SUMMARISED:
            edges, passed = [*edges, edge], below
    return edges


def _with_rare_levels_pooled(counts: Sequence[int]) -> list[int]:
    common = [count * (count >= FEWEST_SUMMARISED) for count in counts[:-1]]
    return [*common, sum(counts) - sum(common)]


def _tails(model: Scorer, sample: Design, sds: Array, skipped: Array) -> dict[str, float]:
    """Find the columns whose standard deviation is several times their typical deviation."""
    used = np.flatnonzero(~skipped)[:ROWS_SAMPLED]
    cells = dense(profiled(model, sample)[:, used])
    typical = abs(cells - np.median(cells, axis=0)).mean(axis=0)
    ratios = np.floor(sds[used] / np.maximum(typical, sds[used] / 32))
    return {str(at): ratio for at, ratio in zip(used, ratios.tolist(), strict=True) if ratio > 1}


def _parts(
    model: Scorer,
    terms: Mapping[str, Array],
    rows: Any,
    profile: RowProfile,
    exact: Array,
    scales: Array,
) -> Iterator[Part]:
    """Yield each term with its average. The averages are rounded if they could give a row away."""
    outputs, width = model.slopes.shape
    parts = [(name, columns, model.slopes[:, columns]) for name, columns in terms.items()]
    if model.columns.offset is None:
        parts.append((model.columns.offset_names[0], width + np.arange(outputs), np.eye(outputs)))
    secret = [(columns, slopes) for _, columns, slopes in parts if not exact[columns].all()]
    exposed = len(rows) > MOST_SEARCHED_ROWS or len(secret) > MOST_SEARCHED_TERMS
    if secret and not exposed:
        cells = profiled(model, rows.take(np.arange(len(rows))))
        exposed = _isolates_few_rows(np.hstack([cells[:, x] @ slopes.T for x, slopes in secret]))
    for name, columns, slopes in parts:
        mean = slopes @ profile.means[columns]
        if exposed and not exact[columns].all():
            # A term's columns are those of a basis or of levels, so a row fills few of them.
            mean = _rounded(mean, (abs(slopes) * scales[columns]).max(axis=1), len(rows))
        yield Part(name, tuple(columns[columns < width].tolist()), tuple(mean.tolist()))


def _isolates_few_rows(values: Array) -> bool:
    """Whether some linear combination of the columns is constant on all but a few rows.

    Its mean would give those rows away. They have high leverages, and the last of them has a
    leverage of 1 once the others are removed.
    """
    values = values - values.mean(axis=0)
    values = np.column_stack([np.ones(len(values)), values / abs(values).max(axis=0).clip(1e-300)])
    for _ in range(2 * FEWEST_SUMMARISED):
        leverages = (linalg.orth(values, rcond=1e-9) ** 2).sum(axis=1)
        if leverages.max() > 1 - 1e-9:
            return True
        values = np.delete(values, leverages.argmax(), axis=0)
    return False


def _count_unusual(model: Scorer, usual: Array, design: Design) -> Array:
    """Count the rows on which each profiled column does not have its usual value."""
    matrix = profiled(model, design)
    counts, others = np.asarray((matrix != 0).sum(axis=0)), np.flatnonzero(usual)
    counts[others] = (~np.isclose(dense(matrix[:, others]), usual[others], 1e-9, 0)).sum(axis=0)
    return counts
