"""The table of `LinearModel.predictive`, for each row or for totals, and the labels of `decide`."""

from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pmdepth.core.arrays import Array
from pmdepth.messages import warn
from pmdepth.model.designs import Design
from pmdepth.model.representative import Predictive
from pmdepth.model.rows import NO_ROW_SCORED, RowsToScore
from pmdepth.model.scorer import Scorer

#: ArviZ's default, for an installation that only scores and has no ArviZ.
CI_PROB = 0.89

#: About this many totals of new observations are simulated, or fewer if that would take more than
#: so many observations. Each draw is used at least once.
SIMULATED_TOTALS, SIMULATED_OBSERVATIONS = 8_000, 2**23


def read_ci_prob(ci_prob: float | None) -> float:
    """Check the probability of an interval. None stands for the value in ArviZ's rcParams."""
    if ci_prob is None and find_spec("arviz_base") is not None:
        from arviz_base import rcParams

        return float(rcParams["stats.ci_prob"])
    if ci_prob is not None and not (isinstance(ci_prob, Real) and 0 < float(ci_prob) < 1):
        raise ValueError(f"ci_prob must lie between 0 and 1, both excluded; got {ci_prob!r}.")
    return CI_PROB if ci_prob is None else float(ci_prob)


def table_of_rows(
    predictive: Predictive, rows: RowsToScore, ci_prob: float, observed: bool, coerce: bool
) -> pd.DataFrame:
    """Return the mean, the interval, the vote and ``unfamiliar``, under the rows' own index.

    The interval is that of a new observation if ``observed``, and otherwise that of the mean.
    """
    blocks = rows.in_blocks(partial(_of_rows, predictive, ci_prob, observed))
    cells, unfamiliar = map(np.concatenate, zip(*blocks, strict=True))
    table = _table(predictive, cells, rows.index, ci_prob, observed)
    last = "unfamiliar" if table.columns.nlevels == 1 else ("unfamiliar", "")
    table[last] = pd.array(unfamiliar, dtype="boolean") if coerce else unfamiliar > 0
    if (outside := np.isnan(cells[:, 0, 0]) & ~np.isnan(unfamiliar)).any():
        warn(
            f"On {outside.sum():,} rows some draws give no valid mean under the "
            f"{predictive.model.family.link} link, so predictive is NaN there. A log link gives "
            "one on every row."
        )
    return table


def table_of_totals(
    predictive: Predictive, rows: RowsToScore, groups: pd.Series, ci_prob: float, observed: bool
) -> pd.DataFrame:
    """Return the mean and the interval of a sum over each group of rows, and its number of rows."""
    definition = predictive.model.family.definition
    if definition.has_trials or definition.counts_classes:
        raise ValueError(
            "A total of counts needs each row's trials, which the model does not keep. Multiply "
            "the mean of predictive() by the trials, and add that up."
        )
    codes, labels = pd.factorize(groups, sort=groups.dtype != object, use_na_sentinel=False)
    blocks, weights = rows.in_blocks(lambda block: block), predictive.draws.weights
    _require_known_groups(predictive.model, blocks, codes, groups.name)
    repeats = min(SIMULATED_TOTALS, SIMULATED_OBSERVATIONS // len(rows)) // len(weights) + 1
    repeats, rng = (repeats, np.random.default_rng(0)) if observed else (1, None)
    means = sizes = totals = 0
    for design, members in in_groups(blocks, codes, len(labels)):
        means, sizes = means + members @ predictive.mean(design), sizes + members.sum(axis=1)
        each = [sums_by_draw(predictive, design, members, rng) for _ in range(repeats)]
        totals = totals + np.concatenate(each, axis=1)
    if not np.any(sizes):
        raise ValueError(NO_ROW_SCORED)
    ends = _quantiles(totals, np.tile(weights, repeats), ci_prob, observed)
    cells = np.stack([means, *ends], axis=2)[:, _shown(predictive)]
    table = _table(predictive, cells, pd.Index(labels, name=groups.name), ci_prob, observed)
    table["rows" if table.columns.nlevels == 1 else ("rows", "")] = np.asarray(sizes, int)
    return table


def _require_known_groups(model: Scorer, blocks: Sequence[Design], codes: Array, name: Any) -> None:
    """Refuse a total over several rows of unseen groups, unless the totals are by group.

    A draw gives all unseen groups the same effect, which would make such an interval too wide.
    """
    width = model.slopes.shape[1]
    unseen = np.concatenate([abs(x.matrix[:, width:]).sum(axis=1) > 0 for x in blocks])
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


def least_cost_labels(predictive: Predictive, design: Design, costs: Array) -> Array:
    """Return each row's label of least expected cost. ``costs`` is (true, decided class)."""
    assert predictive.model.classes is not None
    return predictive.model.classes[predictive.decisions(design, costs)]


def _of_rows(
    predictive: Predictive, ci_prob: float, observed: bool, design: Design
) -> tuple[Array, Array]:
    """Return the (rows, classes, statistics) cells of a block, and whether a row is unfamiliar."""
    blank, shown, weights = design.blank, _shown(predictive), predictive.draws.weights
    design, blocks, flags = design.with_blanks_as_zeros(), [], []
    for eta in predictive.predictors(design):
        if observed:
            each = predictive.observations(eta)[shown]
            ends = [np.stack([x.quantile(q, weights) for x in each], 1) for q in _tails(ci_prob)]
        else:
            ends = list(_quantiles(predictive.responses(eta)[..., shown], weights, ci_prob, False))
        votes = [predictive.votes(eta)[:, shown]] if predictive.decides else []
        blocks.append(np.stack([*ends, *votes], axis=2))
        flags.append(predictive.unfamiliar(predictive.spread(eta)))
    cells = np.dstack([predictive.mean(design)[:, shown], np.concatenate(blocks)])
    cells[blank] = np.nan
    return cells, np.where(blank, np.nan, np.concatenate(flags))


def _table(
    predictive: Predictive, cells: Array, index: pd.Index, ci_prob: float, observed: bool
) -> pd.DataFrame:
    """Label (rows, classes, statistics) cells. A response that has no mean gets no such column."""
    model, draws, percent = predictive.model, predictive.averaged.draws, int(ci_prob * 100 + 1e-9)
    names = ["mean", f"eti{percent}_lb", f"eti{percent}_ub", "vote"][: cells.shape[2]]
    columns = pd.Index(names)
    if model.classes is not None and predictive.n_classes > 2:
        columns = pd.MultiIndex.from_product([pd.Index(model.classes, dtype=object), names])
    table = pd.DataFrame(cells.reshape(len(cells), -1), index=index, columns=columns)
    what = "the probability" if model.family.classifies else "the expected response"
    what = "a new observation" if observed else what
    what += f", had it not been {draws.bounds}" if draws.bounds else ""
    table.attrs.update(describes=what, draws=len(draws.weights), draws_error=draws.error)
    return table if model.family.knows_mean(draws.known) else table.drop(columns="mean")


def _shown(predictive: Predictive) -> slice:
    """Return the classes that a table describes: of two, only the second."""
    return slice(-1, None) if predictive.n_classes == 2 else slice(None)


def _tails(ci_prob: float) -> list[float]:
    return [(1 - ci_prob) / 2, (1 + ci_prob) / 2]


def _quantiles(values: Any, weights: Array, ci_prob: float, observed: bool) -> Array:
    """Return an interval's ends over axis 1, the draws.

    They are interpolated only for means under equal weights, so a count stays a whole number.
    """
    if weights.min() == weights.max() and not observed:
        return np.quantile(values, _tails(ci_prob), axis=1)
    return np.quantile(values, _tails(ci_prob), axis=1, weights=weights, method="inverted_cdf")
