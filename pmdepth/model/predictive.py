"""The table of `LinearModel.predictive`, for each row or for totals, and the labels of `decide`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from pmdepth.core.arrays import Array
from pmdepth.messages import warn
from pmdepth.model.amounts import blocks_with
from pmdepth.model.checks import MAX_CELLS
from pmdepth.model.designs import Design
from pmdepth.model.distributions import Observations
from pmdepth.model.intervals import names_of_ends, tails_of
from pmdepth.model.new_groups import ByLabel
from pmdepth.model.representative import Predictive
from pmdepth.model.rows import NO_ROW_SCORED, RowsToScore, with_blanks
from pmdepth.model.scorer import Scorer

#: About this many totals of new observations or of unseen groups are simulated, or fewer if that
#: would take more than so many observations. Each draw is used at least once.
SIMULATED_TOTALS, SIMULATED_OBSERVATIONS = 8_000, 2**23

#: Gives (rows, classes or values, statistics) cells from some rows' predictors and any trials.
Statistics: TypeAlias = Callable[[Array, Array | None], Array]


class Interval(NamedTuple):
    """An equal-tailed interval to work out."""

    ci_prob: float
    #: Whether it is that of a new observation, and not that of the mean.
    observed: bool
    #: The draws that give its ends. For a wide interval they are more than give the mean.
    source: Predictive
    #: Whether even those are too few, so that the table leaves the ends blank.
    is_blank: bool = False


def table_of_rows(
    predictive: Predictive,
    rows: RowsToScore,
    interval: Interval,
    coerce: bool,
    trials: Array | None = None,
) -> pd.DataFrame:
    """Return the mean, the interval, the vote and ``unfamiliar``, under the rows' own index."""
    ends = partial(_ends, interval)
    cells, unfamiliar = of_all_rows(predictive, interval.source, ends, rows, trials, True)
    table = _table(predictive, cells, rows.index, interval)
    return with_unfamiliar(table, predictive.model, cells, unfamiliar, coerce)


def of_all_rows(
    predictive: Predictive,
    source: Predictive,
    statistics: Statistics,
    rows: RowsToScore,
    trials: Array | None,
    with_averages: bool = False,
) -> tuple[Array, Array]:
    """Return the cells of a table, and whether each row is unfamiliar. Both are NaN if it is blank.

    The cells are the ``statistics`` of the draws of ``source``. ``with_averages`` puts the mean
    before them, and any vote after them.
    """
    of_block = partial(_of_rows, predictive, source, statistics, with_averages)
    if trials is None:
        blocks = rows.in_blocks(of_block)
    else:
        blocks = [of_block(design, trials[part]) for design, part in blocks_with(rows, trials)]
    cells, unfamiliar = map(np.concatenate, zip(*blocks, strict=True))
    return cells, unfamiliar


def with_unfamiliar(
    table: pd.DataFrame, model: Scorer, cells: Array, unfamiliar: Array, coerce: bool
) -> pd.DataFrame:
    """Add the last column to a table of rows, and warn of those that have no figures."""
    last = "unfamiliar" if table.columns.nlevels == 1 else ("unfamiliar", "")
    table[last] = pd.array(unfamiliar, dtype="boolean") if coerce else unfamiliar > 0
    if (outside := np.isnan(cells[:, 0, 0]) & ~np.isnan(unfamiliar)).any():
        warn(f"On {outside.sum():,} rows some draws give {_why_no_mean(model)}")
    return table


def _why_no_mean(model: Scorer) -> str:
    if not model.is_linear:
        return "the predictor no value, so predictive is NaN there."
    return (
        f"no valid mean under the {model.family.link} link, so predictive is NaN there. A log link "
        "gives one on every row."
    )


def table_of_totals(
    predictive: Predictive,
    rows: RowsToScore,
    groups: pd.Series,
    interval: Interval,
    weights: Array | None = None,
    trials: Array | None = None,
) -> pd.DataFrame:
    """Return the mean and the interval of each group's weighted sum, and its number of rows."""
    codes, labels = pd.factorize(groups, sort=groups.dtype != object, use_na_sentinel=False)
    ci_prob, observed, source, _ = interval
    weights = np.ones(len(rows)) if weights is None else weights
    amounts, shares = weights if trials is None else weights * trials, source.draws.weights
    repeats = min(SIMULATED_TOTALS, SIMULATED_OBSERVATIONS // len(rows)) // len(shares) + 1
    blocks, in_unseen_groups = (
        list(blocks_with(rows, amounts)),
        source.model.predictor.in_unseen_groups,
    )
    if not (observed or any(in_unseen_groups(x).any() for x, _ in blocks)):
        repeats = 1
    rng, shown, by_label = (
        np.random.default_rng(0),
        _shown(predictive),
        [*map(ByLabel, range(repeats))],
    )
    n_shown = (
        predictive.n_classes if shown.start is None and predictive.model.family.classifies else 1
    )
    if len(labels) > (most := MAX_CELLS // (repeats * len(shares) * n_shown)):
        raise ValueError(
            f"There are {len(labels):,} totals, and the limit with {len(shares):,} draws is "
            f"{most:,}. Pass the rows of fewer groups at a time."
        )
    means, sizes = np.zeros((len(labels), n_shown)), np.zeros(len(labels), int)
    totals = np.zeros((repeats, len(labels), len(shares), n_shown))
    for design, part in blocks:
        if not len(kept := np.flatnonzero(~design.blank)):
            continue
        design, at = design.take(kept), part.start + kept
        np.add.at(sizes, codes[at], 1)
        _add_rows(means, codes[at], amounts[at], predictive.mean(design)[:, shown])
        for sums, apart in zip(totals, by_label, strict=True):
            left = at
            for eta in source.predictors(design, apart):
                own, left = np.split(left, [len(eta)])
                if observed:
                    each = observations_of(source, eta, None if trials is None else trials[own])
                    values = np.dstack([x.sample(rng) for x in each])
                else:
                    values = source.responses(eta)[..., shown]
                _add_rows(sums, codes[own], (weights if observed else amounts)[own], values)
    if not sizes.any():
        raise ValueError(NO_ROW_SCORED)
    each_total = totals.swapaxes(0, 1).reshape(len(labels), -1, n_shown)
    cells = np.dstack([means, *ends_of(each_total, np.tile(shares, repeats), ci_prob, observed)])
    table = _table(predictive, cells, pd.Index(labels, name=groups.name), interval)
    table["rows" if table.columns.nlevels == 1 else ("rows", "")] = sizes
    if trials is not None and not observed:
        table.attrs["describes"] = "the expected count"
    return table


def _add_rows(sums: Array, codes: Array, weights: Array, values: Array) -> None:
    """Add each row of ``values``, times its weight, to the row of ``sums`` that its code names."""
    present, within = np.unique(codes, return_inverse=True)
    members = sparse.csc_array((weights, within, np.arange(len(codes) + 1)))
    sums[present] += (members @ values.reshape(len(codes), -1)).reshape(-1, *values.shape[1:])


def observations_of(source: Predictive, eta: Array, trials: Array | None) -> list[Observations]:
    """Return the distribution of a new observation, or of the count of each class that is shown."""
    each = source.observations(eta)[_shown(source)]
    return each if trials is None else [x.out_of(trials) for x in each]


def in_groups(
    blocks: Sequence[Design], codes: Array, n_groups: int, weights: Array | None = None
) -> Iterator[tuple[Design, Any]]:
    """Yield each block without its blank rows, and a (groups, rows) matrix that sums by group."""
    weights, start = np.ones(len(codes)) if weights is None else weights, 0
    for design in blocks:
        if len(kept := np.flatnonzero(~design.blank)):
            cells = weights[start + kept], (codes[start + kept], np.arange(len(kept)))
            yield design.take(kept), sparse.csc_array(cells, shape=(n_groups, len(kept)))
        start += len(design)


def sums_by_draw(
    predictive: Predictive, design: Design, members: Any, rng: np.random.Generator | None = None
) -> Array:
    """Sum the means by group, as (groups, draws, classes). With ``rng``, sum new observations."""
    sums, start = np.zeros(()), 0
    for eta in predictive.predictors(design):
        if rng is None:
            each = predictive.responses(eta)
        else:
            each = np.stack([x.sample(rng) for x in predictive.observations(eta)], axis=2)
        sums = sums + members[:, start : start + len(eta)] @ each.reshape(len(eta), -1)
        start += len(eta)
    return sums.reshape(len(sums), *each.shape[1:])


def least_cost_labels(predictive: Predictive, design: Design, costs: Array, coerce: bool) -> Array:
    """Return each row's label of least expected cost. ``costs`` is (true, decided class)."""
    assert predictive.model.classes is not None
    positions = predictive.decisions(design, costs, coerce)
    labels = predictive.model.classes[positions]
    return with_blanks(labels, positions < 0) if coerce else labels


def _of_rows(
    predictive: Predictive,
    source: Predictive,
    statistics: Statistics,
    with_averages: bool,
    design: Design,
    trials: Array | None = None,
) -> tuple[Array, Array]:
    """Return the results of `of_all_rows` for one block."""
    blank, shown, design = design.blank, _shown(predictive), design.with_blanks_as_zeros()
    found: list[Array] = []
    votes, spreads = [], []

    def describe(eta: Array) -> None:
        start = sum(map(len, found)) if trials is not None else 0
        found.append(statistics(eta, None if trials is None else trials[start : start + len(eta)]))

    for eta in predictive.predictors(design):
        if source is predictive:
            describe(eta)
        votes += [predictive.votes(eta)[:, shown]] if predictive.decides and with_averages else []
        spreads.append(predictive.spread(eta))
    for eta in () if source is predictive else source.predictors(design):
        describe(eta)
    cells = np.dstack([np.concatenate(x) for x in (found, votes) if x])
    if with_averages:
        means = predictive.mean(design)[:, shown]
        cells = np.dstack([means if trials is None else means * trials[:, None], cells])
    spread = np.concatenate(spreads)
    cells[blank | np.isnan(spread)] = np.nan
    return cells, np.where(blank, np.nan, predictive.unfamiliar(design, spread))


def _ends(interval: Interval, eta: Array, trials: Array | None) -> Array:
    """Return the (rows, classes, 2) ends of the interval, from its own draws' predictors."""
    ci_prob, observed, source, _ = interval
    shown, weights = _shown(source), source.draws.weights
    if not observed:
        return np.dstack([*ends_of(source.responses(eta)[..., shown], weights, ci_prob, False)])
    each = observations_of(source, eta, trials)
    return np.stack([x.quantiles(tails_of(ci_prob), weights) for x in each], axis=1)


def _table(
    predictive: Predictive, cells: Array, index: pd.Index, interval: Interval
) -> pd.DataFrame:
    """Label (rows, classes, statistics) cells.

    A family without a mean gets no such column. If only this posterior leaves it without one, the
    mean is blank, and the average of the inverse link is called the ``location``.
    """
    model, draws = predictive.model, predictive.averaged.draws
    names = ["mean", *names_of_ends(interval.ci_prob), "vote"][: cells.shape[2]]
    if interval.is_blank:
        cells[..., 1:3] = np.nan
    columns = pd.Index(names)
    if model.classes is not None and predictive.n_classes > 2:
        columns = pd.MultiIndex.from_product([pd.Index(model.classes, dtype=object), names])
    table = pd.DataFrame(cells.reshape(len(cells), -1), index=index, columns=columns)
    what = "the probability" if model.family.classifies else "the expected response"
    if not draws.has_mean:
        table.insert(1, "location", table["mean"].copy())
        table["mean"], what = np.nan, "the location"
        warn(f"The mean is NaN, because {model.family.why_no_mean}. Use the column 'location'.")
    what = described("a new observation" if interval.observed else what, predictive)
    table.attrs.update(describes=what, draws=len(draws.weights), draws_error=draws.error)
    return table if model.family.knows_mean(draws.known) else table.drop(columns="mean")


def described(what: str, predictive: Predictive) -> str:
    """Add to what a table describes that the bounds of the observed response are left out."""
    return f"{what}, had it not been {predictive.draws.bounds}" if predictive.draws.bounds else what


def _shown(predictive: Predictive) -> slice:
    """Return the classes that a table describes: of two, only the second."""
    return slice(-1, None) if predictive.n_classes == 2 else slice(None)


def ends_of(values: Any, weights: Array, ci_prob: float, observed: bool) -> Array:
    """Return an interval's ends over axis 1, the draws.

    They are interpolated only for means under equal weights, so a count stays a whole number.
    """
    if weights.min() == weights.max() and not observed:
        return np.quantile(values, tails_of(ci_prob), axis=1)
    return np.quantile(values, tails_of(ci_prob), axis=1, weights=weights, method="inverted_cdf")
