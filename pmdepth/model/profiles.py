"""Summary statistics of rows, for `monitor` and for the saved file.

Those that are saved are rounded or withheld, so that no single row can be recovered from them.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from pmdepth.core.arrays import Array, Matrix, dense
from pmdepth.core.draws import SHARE_TIE
from pmdepth.model.designs import Design
from pmdepth.model.expressions import Factor
from pmdepth.model.ranges import private_ranges
from pmdepth.model.representative import Part, Predictive, RowProfile
from pmdepth.model.row_groups import RowLevels, column_factors
from pmdepth.model.scorer import Scorer
from pmdepth.model.within_groups import GroupSums, grouping_factors

#: A row is contested if its leading class has less than this share of the vote.
MAJORITY = 0.75

#: The median is against the vote on a row if another class leads its own by more than this share,
#: which exceeds the error of counting the vote from the representative draws.
CLEAR_LEAD = 0.1

#: A statistic that is saved rests on at least this many rows.
FEWEST_SUMMARISED = 5

#: The quantiles at which a score is cut into bands. The outer ones show a rise in rare scores.
SCORE_CUTS = (0.01, 0.03, *(x / 10 for x in range(1, 10)), 0.97, 0.99)

#: The most rows that are used to place those cuts.
ROWS_SAMPLED = 1_000

#: With a class's position, this names the share of the rows for which that class is predicted.
PREDICTED = "predicted_{}"

#: The keys in `GroupSums` of the columns that `RowProfile.means` describes, and with a position,
#: of a score's bands and a factor's levels. That of a share is its name.
MOMENTS, BANDS, LEVELS = "moments", "bands_{}", "levels_{}"

#: A correlation within groups is saved if it has this many degrees of freedom.
FEWEST_REPEATS = 30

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
    groups: dict[Factor, GroupSums]


def profile_of(
    predictive: Predictive, rows: Any, edges: Sequence[Sequence[float]]
) -> tuple[RowProfile, dict[Factor, GroupSums]]:
    """Summarise rows and their groups in one pass. ``edges`` cut each column of `scores`.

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
    groups = {x: GroupSums.joined([block.groups[x] for block in blocks]) for x in blocks[0].groups}
    return summary._replace(inputs=blocks[0].inputs), groups


def scores(model: Scorer, design: Design) -> Array:
    """Return the (rows, scores) values that are monitored: the predictor, or one for each class."""
    eta = model.outputs(design)
    return eta - eta.mean(axis=1, keepdims=True) if model.family.unordered else eta[:, :1]


def _sums(predictive: Predictive, edges: Sequence[Sequence[float]], design: Design) -> _Sums | None:
    model, design = predictive.model, design.take(~design.blank) if design.blank.any() else design
    if not len(design):
        return None
    levels = RowLevels(model, design)
    known = levels.as_known()
    marks, spread = _marks(predictive, levels, known)
    matrix, inputs = model.predictor.summarised(design)
    width = matrix.shape[1]
    means = matrix.sum(axis=0) / len(design)
    if isinstance(matrix, np.ndarray):
        squares = ((matrix - means) ** 2).sum(axis=0)
    else:
        stored = np.bincount(matrix.indices, (matrix.data - means[matrix.indices]) ** 2, width)
        squares = stored + (len(design) - np.bincount(matrix.indices, minlength=width)) * means**2
    each = zip(edges, scores(model, known).T, strict=False)
    bands = [(np.searchsorted(cuts, values), len(cuts) + 1) for cuts, values in each]
    tallies = [np.bincount(codes, minlength=size) for codes, size in (*bands, *levels.counted)]
    factors = grouping_factors(model) if levels.groups else []
    columns = {MOMENTS: matrix, **dict(_indicators(marks, bands, levels))} if factors else {}
    groups = {x: GroupSums.of(levels.groups[x], columns) for x in factors}
    counts = {name: int(marked.sum()) for name, marked in marks.items()}
    return _Sums(len(design), counts, means, squares, float(spread.max()), tallies, inputs, groups)


def _marks(
    predictive: Predictive, levels: RowLevels, known: Design
) -> tuple[dict[str, Array], Array]:
    """Return a mask of the rows for each name in `RowProfile.shares`, and the rows' spreads."""
    model, design, spreads, votes, marks = predictive.model, levels.design, [], [], {}
    for eta in predictive.predictors(design):
        spreads.append(predictive.spread(eta))
        votes += [predictive.votes(eta)] if predictive.decides else []
    spread = np.concatenate(spreads)
    if votes:
        shares = np.concatenate(votes)
        decided = model.family.decide(model.outputs(design), model.threshold)
        own = shares[np.arange(len(shares)), decided]
        marks["contested"] = shares.max(axis=1) < MAJORITY - SHARE_TIE
        marks["against_vote"] = shares.max(axis=1) - own > CLEAR_LEAD
        if known is not design:
            decided = model.family.decide(model.outputs(known), model.threshold)
        marks |= {PREDICTED.format(at): decided == at for at in range(predictive.n_classes)}
    marks["unfamiliar"] = np.zeros(len(design), bool)
    if predictive.draws.profile is not None:
        # Every row of an unseen group is uncertain, so only its inputs can show a change.
        marks["unfamiliar"] = predictive.unfamiliar(design, np.where(levels.unseen, 0, spread))
    marks["unseen_group"] = model.predictor.in_unseen_groups(design)
    return marks, spread


def _indicators(
    marks: Mapping[str, Array], bands: Sequence[tuple[Array, int]], levels: RowLevels
) -> Iterator[tuple[str, Matrix]]:
    """Yield, by key, the columns of 0 and 1 whose means are the shares that a profile has."""
    for name, marked in marks.items():
        yield name, 1.0 * marked[:, None]
    for at, (codes, size) in enumerate(bands):
        yield BANDS.format(at), 1.0 * (codes[:, None] > np.arange(size - 1))
    for at, (codes, size) in enumerate(levels.counted):
        cells = np.ones(len(codes)), codes, np.arange(len(codes) + 1)
        yield LEVELS.format(at), sparse.csr_array(cells, (len(codes), size))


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
    profile, groups = profile_of(predictive, rows, [_edges(x) for x in scores(model, sample).T])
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
        shares=profile.shares | _with_rare_classes_hidden(profile, predictive),
        means=np.where(withheld, np.nan, means),
        sds=np.where(withheld, np.nan, sds),
        largest_spread=float(largest),
        levels=list(map(_with_rare_levels_pooled, profile.levels)),
        parts=tuple(parts),
        tails=_tails(model, sample, profile.sds, withheld | exact),
        ranges=private_ranges(model, rows, FEWEST_SUMMARISED),
        correlations=dict(_correlations(model, profile, groups, withheld)),
    )


def _rounded(means: Array, scales: Any, n_rows: Any) -> Array:
    """Round means to a power of two that is at least ``4 * scales / n_rows``.

    ``scales`` is the size of one row's value, so a step is at least four rows' share of the mean.
    """
    steps = 2.0 ** np.ceil(np.log2(np.maximum(4 * scales / n_rows, 1e-300)))
    return np.round(means / steps) * steps + 0.0


def _edges(values: Array) -> list[float]:
    """Cut scores into bands near `SCORE_CUTS`, at round numbers that are no row's score."""
    values = np.sort(values[np.isfinite(values)])
    if len(values) < 2 * FEWEST_SUMMARISED:
        return []
    step = 2.0 ** np.floor(np.log2((values.std() or 1.0) / 32))
    cuts = np.quantile(values, SCORE_CUTS)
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


def _with_rare_classes_hidden(profile: RowProfile, predictive: Predictive) -> dict[str, float]:
    """Count a class that is predicted for under `FEWEST_SUMMARISED` rows with the commonest."""
    if not predictive.decides:
        return {}
    names = [PREDICTED.format(at) for at in range(predictive.n_classes)]
    counts = np.rint([profile.shares[name] * profile.n_rows for name in names])
    kept = np.where(counts < FEWEST_SUMMARISED, 0, counts)
    kept[counts.argmax()] += profile.n_rows - kept.sum()
    shown = zip(names, (kept / profile.n_rows).tolist(), strict=True)
    return dict(shown) if profile.n_rows >= FEWEST_SUMMARISED else dict.fromkeys(names, 0.0)


def _correlations(
    model: Scorer, profile: RowProfile, groups: Mapping[Factor, GroupSums], withheld: Array
) -> Iterator[tuple[str, dict[str, dict[str, float]]]]:
    """Yield each factor's `GroupSums.correlations` below a half, by key and position.

    They are rounded up to a power of 2. Columns that stand for the groups are left out.
    """
    variances = {MOMENTS: np.where(withheld, 0, profile.sds**2)}
    for term in model.terms.terms if model.terms else ():
        if groups.keys() & set(term.factors):
            variances[MOMENTS][term.columns] = 0
    for at, (factor, counts) in enumerate(zip(column_factors(model), profile.levels, strict=False)):
        if factor not in groups:
            rarer = np.minimum(counts, profile.n_rows - np.array(counts))
            shares = np.where(rarer < FEWEST_SUMMARISED, 0, rarer / profile.n_rows)
            variances[LEVELS.format(at)] = shares * (1 - shares)
    for factor, own in groups.items():
        if own.freedom >= FEWEST_REPEATS:
            each = ((key, np.log2(own.correlations(key, x))) for key, x in variances.items())
            yield (
                factor.name,
                {
                    key: {str(at): 2.0 ** math.ceil(x[at]) for at in np.flatnonzero(x < -1)}
                    for key, x in each
                },
            )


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
