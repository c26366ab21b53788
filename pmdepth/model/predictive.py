"""The rows' table of `predictive`, what its other tables share, and the labels of `decide`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.messages import counted, warn
from pmdepth.model.amounts import blocks_with
from pmdepth.model.designs import Design
from pmdepth.model.distributions import Observations
from pmdepth.model.intervals import names_of_ends, tails_of
from pmdepth.model.representative import Predictive
from pmdepth.model.rows import RowsToScore, with_blanks
from pmdepth.model.scorer import Scorer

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
    table = labelled(predictive, cells, rows.index, interval)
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
        warn(f"On {counted(int(outside.sum()))} some draws give {_why_no_mean(model)}")
    return table


def _why_no_mean(model: Scorer) -> str:
    if not model.is_linear:
        return "the predictor no value, so predictive is NaN there."
    return (
        f"no valid mean under the {model.family.link} link, so predictive is NaN there. A log link "
        "gives one on every row."
    )


def observations_of(source: Predictive, eta: Array, trials: Array | None) -> list[Observations]:
    """Return the distribution of a new observation, or of the count of each class that is shown."""
    each = source.observations(eta)[shown_classes(source)]
    return each if trials is None else [x.out_of(trials) for x in each]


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
    blank, shown, design = design.blank, shown_classes(predictive), design.with_blanks_as_zeros()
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
    shown, weights = shown_classes(source), source.draws.weights
    if not observed:
        return np.dstack([*ends_of(source.responses(eta)[..., shown], weights, ci_prob, False)])
    each = observations_of(source, eta, trials)
    return np.stack([x.quantiles(tails_of(ci_prob), weights) for x in each], axis=1)


def labelled(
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


def shown_classes(predictive: Predictive) -> slice:
    """Return the classes that a table describes: of two, only the second."""
    return slice(-1, None) if predictive.n_classes == 2 else slice(None)


def ends_of(values: Any, weights: Array, ci_prob: float, observed: bool) -> Array:
    """Return an interval's ends over axis 1, the draws.

    They are interpolated only for means under equal weights, so a count stays a whole number.
    """
    if weights.min() == weights.max() and not observed:
        return np.quantile(values, tails_of(ci_prob), axis=1)
    return np.quantile(values, tails_of(ci_prob), axis=1, weights=weights, method="inverted_cdf")
