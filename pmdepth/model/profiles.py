"""Summary statistics of rows, for `monitor` and for the saved file.

Those that are saved are rounded or withheld, so that no single row can be recovered from them.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from pmdepth.core.arrays import Array, Matrix, dense
from pmdepth.core.draws import SHARE_TIE
from pmdepth.model.designs import Design, InputRows
from pmdepth.model.expressions import Factor
from pmdepth.model.ranges import private_ranges
from pmdepth.model.representative import Part, Predictive, RowProfile
from pmdepth.model.scorer import Scorer
from pmdepth.model.table import absent_inputs

#: A row is contested if its leading class has less than this share of the vote.
MAJORITY = 0.75

#: The median is against the vote on a row if another class leads its own by more than this share,
#: which exceeds the error of counting the vote from the representative draws.
CLEAR_LEAD = 0.1

#: A statistic that is saved rests on at least this many rows.
FEWEST_SUMMARISED = 5

#: The most bands that a score is cut into, and the most rows that are used to place them.
SCORE_BANDS, ROWS_SAMPLED = 10, 1_000

#: Past this many rows, or terms and indicators, averages are rounded without a test of them.
MOST_SEARCHED_ROWS, MOST_SEARCHED_TERMS = 10_000, 100

#: A row with this leverage follows from some combination of the averages, to within a tenth.
EXPOSING_LEVERAGE = 0.99


class _Sums(NamedTuple):
    """The statistics of one block of rows.

    ``squares`` has each column's sum of squared deviations from the block's mean. ``tallies``
    counts the rows in each band of each score, and then at each level of each factor.
    """

    n_rows: int
    counts: dict[str, int]
    means: Array
    squares: Array
    largest_spread: float
    tallies: list[Array]
    inputs: tuple[str, ...]


def profile_of(predictive: Predictive, rows: Any, edges: Sequence[Sequence[float]]) -> RowProfile:
    """Summarise rows in one pass. ``edges`` has the bin edges for each column of `scores`.

    Blank rows count only towards the share that is "blank".
    """
    blocks = [x for x in rows.in_blocks(partial(_sums, predictive, edges)) if x is not None]
    sizes = np.array([block.n_rows for block in blocks])
    if not (n_rows := int(sizes.sum())):
        raise ValueError("None of these rows can be scored. Predict them to see why.")
    means = np.array([block.means for block in blocks])
    mean = sizes @ means / n_rows
    squares = sum(block.squares for block in blocks) + sizes @ (means - mean) ** 2
    shares = {name: sum(x.counts[name] for x in blocks) / n_rows for name in blocks[0].counts}
    shares["blank"] = 1 - n_rows / len(rows)
    largest = max(block.largest_spread for block in blocks)
    by_block = zip(*(block.tallies for block in blocks), strict=True)
    tallies = [np.sum(each, axis=0).tolist() for each in by_block]
    bands, levels, sds = tallies[: len(edges)], tallies[len(edges) :], np.sqrt(squares / n_rows)
    summary = RowProfile(n_rows, shares, mean, sds, largest, edges, bands, levels)
    return summary._replace(inputs=blocks[0].inputs)


def scores(model: Scorer, design: Design) -> Array:
    """Return the (rows, scores) values that are monitored: the predictor, or one for each class."""
    eta = model.outputs(design)
    return eta - eta.mean(axis=1, keepdims=True) if model.family.unordered else eta[:, :1]


def column_factors(model: Scorer) -> list[Factor]:
    """Return the factors whose levels are counted: those that are columns of the rows."""
    return [x for x in model.terms.factors if x.columns] if model.terms else []


def _sums(predictive: Predictive, edges: Sequence[Sequence[float]], design: Design) -> _Sums | None:
    model, design = predictive.model, design.take(~design.blank) if design.blank.any() else design
    counts = dict.fromkeys(["contested", "against_vote"] * predictive.decides, 0)
    counts |= {"unfamiliar": 0, "unseen_group": 0}
    if not len(design):
        return None
    spreads, votes = [], []
    for eta in predictive.predictors(design):
        spreads.append(predictive.spread(eta))
        votes += [predictive.votes(eta)] if predictive.decides else []
    spread = np.concatenate(spreads)
    if predictive.draws.profile is not None:
        counts["unfamiliar"] = int(predictive.unfamiliar(design, spread).sum())
    if votes:
        shares = np.concatenate(votes)
        decided = model.family.decide(model.outputs(design), model.threshold)
        own = shares[np.arange(len(shares)), decided]
        counts["contested"] = int((shares.max(axis=1) < MAJORITY - SHARE_TIE).sum())
        counts["against_vote"] = int((shares.max(axis=1) - own > CLEAR_LEAD).sum())
    counts["unseen_group"] = int(model.predictor.in_unseen_groups(design).sum())
    matrix, inputs = model.predictor.summarised(design)
    width = matrix.shape[1]
    means = matrix.sum(axis=0) / len(design)
    if isinstance(matrix, np.ndarray):
        squares = ((matrix - means) ** 2).sum(axis=0)
    else:
        stored = np.bincount(matrix.indices, (matrix.data - means[matrix.indices]) ** 2, width)
        squares = stored + (len(design) - np.bincount(matrix.indices, minlength=width)) * means**2
    tallies = [
        np.bincount(np.searchsorted(own, values), minlength=len(own) + 1)
        for own, values in zip(edges, scores(model, design).T, strict=False)
    ]
    tallies += _level_counts(model, design)
    return _Sums(len(design), counts, means, squares, float(spread.max()), tallies, inputs)


def _level_counts(model: Scorer, design: Design) -> list[Array]:
    """Count the rows at each level of each factor, and then at any other value."""
    table, factors = design.inputs(), column_factors(model)
    if model.terms is None or not factors or absent_inputs(model.terms, table):
        return []
    codes = InputRows.of(model.terms, model.terms.without_fixed(table), coerce=True).codes
    sizes = [len(x.levels) + 1 for x in factors]
    return [
        np.bincount(codes[x][1].clip(min=-1) % size, minlength=size)
        for x, size in zip(factors, sizes, strict=True)
    ]


def _summarised(model: Scorer, design: Design) -> Matrix:
    return model.predictor.summarised(design)[0]


def private_profile(predictive: Predictive, rows: Any, terms: Mapping[str, Array]) -> RowProfile:
    """Summarise a fit's rows. ``terms`` has the design columns of each term of `explain`.

    A column's moments are withheld if fewer than `FEWEST_SUMMARISED` rows differ from the rest. The
    others are rounded, since two columns may differ on one row alone, and more coarsely if one row
    makes up much of the variance. The largest spread belongs to one row, so it is rounded up to a
    power of the square root of 2.
    """
    model, n_rows = predictive.model, len(rows)
    sample = rows.take(np.arange(0, n_rows, n_rows // ROWS_SAMPLED + 1))
    profile = profile_of(predictive, rows, [_edges(x) for x in scores(model, sample).T])
    # If fewer than k rows differ from the rest, the median of any 2k - 1 is the rest's value.
    first = rows.take(np.arange(min(n_rows, 2 * FEWEST_SUMMARISED - 1)))
    usual = np.median(dense(_summarised(model, first)), axis=0)
    blocks = np.array(rows.in_blocks(partial(_unusual_rows, model, usual)))
    unusual, not_binary = blocks[:, :2].sum(axis=0)
    furthest = np.maximum(profile.means - blocks[:, 2], blocks[:, 3] - profile.means).max(axis=0)
    withheld = ((unusual > 0) & (unusual < FEWEST_SUMMARISED)) | (n_rows < FEWEST_SUMMARISED)
    withheld[list(model.dropped)] = True

    # The mean of an indicator or of a constant gives no row away, so it is not rounded.
    means, sds = profile.means, profile.sds
    exact = ((not_binary == 0) | (unusual == 0)) & (n_rows >= FEWEST_SUMMARISED)
    scales = np.sqrt((sds**2 + (means - usual) ** 2) * n_rows / unusual.clip(min=1))
    with np.errstate(all="ignore"):
        # This is the square of the furthest row's share of the variance.
        dominance = np.nan_to_num((furthest / sds) ** 2 / n_rows, posinf=0).clip(max=1) ** 2
        least = dominance * furthest if n_rows >= FEWEST_SUMMARISED else abs(means) + furthest
        scales, counts = np.maximum(scales, least), np.minimum(unusual.clip(min=16), 4 / dominance)
        means = np.where(exact, means, _rounded(means, scales, n_rows))
        sds = np.where(exact, sds, np.exp(_rounded(np.log(sds), 1.0, counts)))
    largest = profile.largest_spread and 2 ** (np.ceil(2 * np.log2(profile.largest_spread)) / 2)
    parts = _parts(model, terms, rows, profile, exact, withheld, scales) if model.is_linear else ()
    return profile._replace(
        means=np.where(withheld, np.nan, means),
        sds=np.where(withheld, np.nan, sds),
        largest_spread=float(largest),
        levels=list(map(_with_rare_levels_pooled, profile.levels)),
        parts=tuple(parts),
        tails=_tails(model, sample, profile.sds, withheld | exact),
        ranges=private_ranges(model, rows, FEWEST_SUMMARISED),
    )


def _rounded(means: Array, scales: Any, n_rows: Any) -> Array:
    """Round means to a power of two that is at least ``4 * scales / n_rows``.

    ``scales`` is the size of one row's value, so a step is at least four rows' share of the mean.
    """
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
    """Move each count below `FEWEST_SUMMARISED` into the last entry, that of all other values."""
    common = [count * (count >= FEWEST_SUMMARISED) for count in counts[:-1]]
    return [*common, sum(counts) - sum(common)]


def _tails(model: Scorer, sample: Design, sds: Array, skipped: Array) -> dict[str, float]:
    """Return {column position: ratio} for the long-tailed columns.

    The ratio is the standard deviation over the mean absolute deviation from the median, rounded
    down and at most 32. Columns with a ratio below 2 are left out.
    """
    used = np.flatnonzero(~skipped)[:ROWS_SAMPLED]
    cells = dense(_summarised(model, sample)[:, used])
    typical = abs(cells - np.median(cells, axis=0)).mean(axis=0)
    ratios = np.floor(sds[used] / np.maximum(typical, sds[used] / 32))
    return {str(at): ratio for at, ratio in zip(used, ratios.tolist(), strict=True) if ratio > 1}


def _parts(
    model: Scorer,
    terms: Mapping[str, Array],
    rows: Any,
    profile: RowProfile,
    exact: Array,
    withheld: Array,
    scales: Array,
) -> Iterator[Part]:
    """Yield each term with its average. The averages are rounded if they could give a row away."""
    outputs, width = model.slopes.shape
    parts = [(name, columns, model.slopes[:, columns]) for name, columns in terms.items()]
    if model.linear.columns.offset is None:
        parts.append(
            (model.linear.columns.offset_names[0], width + np.arange(outputs), np.eye(outputs))
        )
    # The exact means are saved too, so they can be taken out of the averages, or set against them.
    secret = [(x[~exact[x]], slopes[:, ~exact[x]]) for _, x, slopes in parts if not exact[x].all()]
    public = np.flatnonzero(exact & ~withheld & (profile.sds > 0))
    exposed = len(rows) > MOST_SEARCHED_ROWS or len(secret) + len(public) > MOST_SEARCHED_TERMS
    if secret and not exposed:
        cells = _summarised(model, rows.take(np.arange(len(rows))))
        values = [cells[:, x] @ slopes.T for x, slopes in secret]
        exposed = _isolates_few_rows(np.hstack([*values, dense(cells[:, public])]))
    for name, columns, slopes in parts:
        mean = slopes @ profile.means[columns]
        if exposed and not exact[columns].all():
            # A term's columns are those of a basis or of levels, so a row fills few of them.
            mean = _rounded(mean, (abs(slopes) * scales[columns]).max(axis=1), len(rows))
        yield Part(name, tuple(columns[columns < width].tolist()), tuple(mean.tolist()))


def _isolates_few_rows(values: Array) -> bool:
    """Whether some linear combination of the columns is nearly constant on all but a few rows.

    Its mean would give those rows away. They have high leverages, and the last of them has a
    leverage near 1 once the others are removed.
    """
    values = values - values.mean(axis=0)
    values = np.column_stack([np.ones(len(values)), values / abs(values).max(axis=0).clip(1e-300)])
    basis = linalg.orth(values, rcond=1e-9)
    for _ in range(2 * FEWEST_SUMMARISED):
        leverages = (basis**2).sum(axis=1)
        at, largest = leverages.argmax(), leverages.max()
        if largest > EXPOSING_LEVERAGE:
            return True
        # Without that row the basis is short in the row's direction, and is stretched back.
        row, basis[at] = basis[at].copy(), 0
        basis += np.outer(basis @ row, row) * ((1 - largest) ** -0.5 - 1) / largest
    return False


def _unusual_rows(model: Scorer, usual: Array, design: Design) -> list[Array]:
    """Return four numbers for each profiled column.

    They are the number of rows without its usual value, the number that are neither 0 nor 1, its
    least value and its greatest.
    """
    matrix = _summarised(model, design)
    counts, others = np.asarray((matrix != 0).sum(axis=0)), np.flatnonzero(usual)
    not_binary = counts - np.asarray((matrix == 1).sum(axis=0))
    counts[others] = (~np.isclose(dense(matrix[:, others]), usual[others], 1e-9, 0)).sum(axis=0)
    return [counts, not_binary, *(dense(x).ravel() for x in (matrix.min(0), matrix.max(0)))]
