"""The table of `LinearModel.predictive`, for each row or for totals, and the labels of `decide`."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pmdepth.core.arrays import Array
from pmdepth.messages import warn
from pmdepth.model.designs import Design
from pmdepth.model.intervals import names_of_ends, tails_of
from pmdepth.model.representative import Predictive
from pmdepth.model.rows import NO_ROW_SCORED, RowsToScore, with_blanks
from pmdepth.model.scorer import Scorer

#: About this many totals of new observations are simulated, or fewer if that would take more than
#: so many observations. Each draw is used at least once.
SIMULATED_TOTALS, SIMULATED_OBSERVATIONS = 8_000, 2**23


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
    predictive: Predictive, rows: RowsToScore, interval: Interval, coerce: bool
) -> pd.DataFrame:
    """Return the mean, the interval, the vote and ``unfamiliar``, under the rows' own index."""
    blocks = rows.in_blocks(partial(_of_rows, predictive, interval))
    cells, unfamiliar = map(np.concatenate, zip(*blocks, strict=True))
    table = _table(predictive, cells, rows.index, interval)
    last = "unfamiliar" if table.columns.nlevels == 1 else ("unfamiliar", "")
    table[last] = pd.array(unfamiliar, dtype="boolean") if coerce else unfamiliar > 0
    if (outside := np.isnan(cells[:, 0, 0]) & ~np.isnan(unfamiliar)).any():
        warn(f"On {outside.sum():,} rows some draws give {_why_no_mean(predictive.model)}")
    return table


def _why_no_mean(model: Scorer) -> str:
    if not model.is_linear:
        return "the predictor no value, so predictive is NaN there."
    return (
        f"no valid mean under the {model.family.link} link, so predictive is NaN there. A log link "
        "gives one on every row."
    )


def table_of_totals(
    predictive: Predictive, rows: RowsToScore, groups: pd.Series, interval: Interval
) -> pd.DataFrame:
    """Return the mean and the interval of a sum over each group of rows, and its number of rows."""
    definition = predictive.model.family.definition
    if definition.has_trials or definition.counts_classes:
        raise ValueError(
            "A total of counts needs each row's trials, which the model does not keep. Multiply "
            "the mean of predictive() by the trials, and add that up."
        )
    codes, labels = pd.factorize(groups, sort=groups.dtype != object, use_na_sentinel=False)
    ci_prob, observed, source, _ = interval
    blocks, weights = rows.in_blocks(lambda block: block), source.draws.weights
    _require_known_groups(predictive.model, blocks, codes, groups.name)
    repeats = min(SIMULATED_TOTALS, SIMULATED_OBSERVATIONS // len(rows)) // len(weights) + 1
    repeats, rng = (repeats, np.random.default_rng(0)) if observed else (1, None)
    means = sizes = totals = 0
    for design, members in in_groups(blocks, codes, len(labels)):
        means, sizes = means + members @ predictive.mean(design), sizes + members.sum(axis=1)
        each = [sums_by_draw(source, design, members, rng) for _ in range(repeats)]
        totals = totals + np.concatenate(each, axis=1)
    if not np.any(sizes):
        raise ValueError(NO_ROW_SCORED)
    ends = _quantiles(totals, np.tile(weights, repeats), ci_prob, observed)
    cells = np.stack([means, *ends], axis=2)[:, _shown(predictive)]
    table = _table(predictive, cells, pd.Index(labels, name=groups.name), interval)
    table["rows" if table.columns.nlevels == 1 else ("rows", "")] = np.asarray(sizes, int)
    return table


def _require_known_groups(model: Scorer, blocks: Sequence[Design], codes: Array, name: Any) -> None:
    """Refuse a total over several rows of unseen groups, unless the totals are by group.

    A draw gives all unseen groups the same effect, which would make such an interval too wide.
    """
    unseen = np.concatenate([model.predictor.in_unseen_groups(x) for x in blocks])
    factors = [x for x in model.terms.factors if x.is_group] if model.terms else []
    by_group = all(name in x.columns for x in factors)
    if np.bincount(codes[unseen]).max(initial=0) > 1 and not by_group:
        raise ValueError(
            "The interval of a total over several rows of unseen groups is not known. Total by the "
            "model's one column of groups, or add up the mean of predictive(), which is right."
        )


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


def _of_rows(predictive: Predictive, interval: Interval, design: Design) -> tuple[Array, Array]:
    """Return the (rows, classes, statistics) cells of a block, and whether a row is unfamiliar."""
    blank, shown, design = design.blank, _shown(predictive), design.with_blanks_as_zeros()
    ends, votes, spreads = [], [], []
    for eta in predictive.predictors(design):
        ends += [_ends(interval, eta)] if interval.source is predictive else []
        votes += [predictive.votes(eta)[:, shown]] if predictive.decides else []
        spreads.append(predictive.spread(eta))
    ends = ends or [_ends(interval, eta) for eta in interval.source.predictors(design)]
    others = [np.concatenate(x) for x in (ends, votes) if x]
    cells = np.dstack([predictive.mean(design)[:, shown], *others])
    spread = np.concatenate(spreads)
    cells[blank | np.isnan(spread)] = np.nan
    return cells, np.where(blank, np.nan, predictive.unfamiliar(design, spread))


def _ends(interval: Interval, eta: Array) -> Array:
    """Return the (rows, classes, 2) ends of the interval, from its own draws' predictors."""
    ci_prob, observed, source, _ = interval
    shown, weights = _shown(source), source.draws.weights
    if not observed:
        return np.dstack([*_quantiles(source.responses(eta)[..., shown], weights, ci_prob, False)])
    each = source.observations(eta)[shown]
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
    what = "a new observation" if interval.observed else what
    what += f", had it not been {draws.bounds}" if draws.bounds else ""
    table.attrs.update(describes=what, draws=len(draws.weights), draws_error=draws.error)
    return table if model.family.knows_mean(draws.known) else table.drop(columns="mean")


def _shown(predictive: Predictive) -> slice:
    """Return the classes that a table describes: of two, only the second."""
    return slice(-1, None) if predictive.n_classes == 2 else slice(None)


def _quantiles(values: Any, weights: Array, ci_prob: float, observed: bool) -> Array:
    """Return an interval's ends over axis 1, the draws.

    They are interpolated only for means under equal weights, so a count stays a whole number.
    """
    if weights.min() == weights.max() and not observed:
        return np.quantile(values, tails_of(ci_prob), axis=1)
    return np.quantile(values, tails_of(ci_prob), axis=1, weights=weights, method="inverted_cdf")
