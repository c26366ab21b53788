"""`rank`: the order of greatest depth of some rows, and how sure each rank is."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.core.orders import agreements, deepest_order, ranks_in_draws, worst_pairs
from pmdepth.diagnostics.table import table
from pmdepth.fit.result import FittedModel
from pmdepth.messages import counted, listed
from pmdepth.model.base import Model, scoring_of
from pmdepth.model.checks import read_count
from pmdepth.model.designs import Design
from pmdepth.model.intervals import names_of_ends, tails_of
from pmdepth.model.representative import Predictive
from pmdepth.model.rows import ErrorHandling, NewGroups, RowOptions
from pmdepth.model.scoring import Scoring
from pmdepth.progress import progress, with_progress

#: Every pair of rows is compared under every draw, and each row's rank in each draw is kept.
MOST_RANKED_ROWS, MOST_RANKS = 5_000, 40_000_000


@with_progress("Ranking")
def rank(
    fit: Model,
    rows: Any = None,
    top: int | None = None,
    *,
    ci_prob: float | None = None,
    offset: Any = None,
    new_groups: NewGroups = "error",
    errors: ErrorHandling = "raise",
) -> pd.DataFrame:
    """Put rows in the order that agrees with the most draws on its worst pair.

    A draw agrees on a pair if it gives the higher row an expected response at least as large. The
    search is exact: no order is deeper. Of the deepest orders, each place goes to the row of best
    mean rank that can take it. Rows that are equal under every draw share a rank, as in 1, 1, 3.

    Parameters
    ----------
    fit : PredicateMedian or LinearModel
        A result of :func:`median` uses all its draws, and a loaded model those that were saved.
        Two classes are ranked by the second's probability, and ordered ones by the expected class.
        If the expected response is not known, the rows are ranked by what ``predict`` describes.
    rows : optional
        From 2 to 5,000 rows, as for ``predict``. By default those of the fit.
    top : int, optional
        Add each row's chance of being among the first ``top``.
    ci_prob : float, optional
        The probability of the equal-tailed interval of a rank. By default ArviZ's, which is 0.89.
    offset, new_groups, errors
        As for ``predict``. A blank row has no rank, and takes no place.

    Returns
    -------
    pandas.DataFrame
        Under the rows' own order and index: the ``rank``, where 1 is the highest; the ends of its
        interval, such as ``eti89_lb`` and ``eti89_ub``; the ``agreement`` on the row's worst pair;
        and with ``top``, the chance ``p_top``. Rows that tie in a draw share that chance evenly.
        ``attrs["depth"]`` is the least agreement, ``attrs["depth_mean"]`` that of the order by the
        posterior mean, and ``attrs["draws"]`` the number of draws.

    Raises
    ------
    ValueError
        For three or more unordered classes, and past 5,000 rows or 40 million rows x draws.

    Examples
    --------
    One wild draw gives the first row the higher mean, but four draws in five put it second.

    >>> import pmdepth as pmd
    >>> draws = [[1.0, 2.0], [2.0, 3.0], [0.0, 1.0], [1.0, 3.0], [50.0, 2.0]]
    >>> fit = pmd.median(draws, [[1, 0], [0, 1]], family="gaussian")
    >>> league = pmd.rank(fit, ci_prob=0.5)
    >>> league["rank"].tolist(), league.attrs["depth"], league.attrs["depth_mean"]
    ([2, 1], 0.8, 0.2)
    """
    if not isinstance(fit, Model):
        raise TypeError(
            f"fit must be a result of pmd.median or pmd.load; got {type(fit).__name__}."
        )
    top = None if top is None else read_count(top, "top", 1)
    scoring = scoring_of(fit)
    predictive, compared = _what_to_compare(scoring)
    interval, weights = scoring.interval(predictive, ci_prob, False), predictive.draws.weights
    options = RowOptions(offset, new_groups, errors)
    design, coerce = scoring.read(predictive.model.predictor, rows, options)
    _require_size(len(design), len(weights), top)
    apart = predictive.told_apart(design.in_blocks(replace), np.zeros(len(design), int))
    blocks = [_values(predictive, x) for x in apart]
    values, means = map(np.concatenate, zip(*blocks, strict=True))
    ranked = ~np.isnan(values).any(axis=1)
    if not (coerce or ranked.all()):
        raise ValueError(
            f"Some draws give no valid value on rows such as {listed(design.index[~ranked][:3])}. "
            'Drop such rows, or pass errors="coerce" to leave them blank.'
        )
    _require_size(int(ranked.sum()), len(weights), top)

    first, last = ranks_in_draws(values if ranked.all() else values[ranked])
    ranks, agreement, depth_mean = _deepest(first, last, weights, means[ranked])
    tails, names = tails_of(interval.ci_prob), names_of_ends(interval.ci_prob)
    ends = np.quantile(first, tails, axis=1, weights=weights, method="inverted_cdf").astype(int)
    columns = {"rank": ranks, **dict(zip(names, ends, strict=True)), "agreement": agreement}
    if interval.is_blank:
        columns |= dict.fromkeys(names, np.full(len(ranks), np.nan))
    if top is not None:
        columns["p_top"] = (((top + 1.0 - first) / (last - first + 1)).clip(0, 1) @ weights).round(
            14
        )
    frame = pd.DataFrame(columns, np.flatnonzero(ranked))
    if coerce:
        frame = frame.astype(dict.fromkeys(["rank", *names], "Int64")).reindex(range(len(ranked)))

    depth = float(agreement.min())
    draws = counted(len(weights), "draw" if isinstance(fit, FittedModel) else "saved draw")
    notes = [
        f"Rank 1 has the highest {compared}. On its worst pair of rows this order agrees with "
        f"{depth:.1%} of {draws}, and the order by the "
        f"posterior mean with {depth_mean:.1%}."
    ]
    formats = dict.fromkeys(["rank", *names], ".0f") | {"agreement": ".4f", "p_top": ".3f"}
    result = table(frame.set_axis(design.index), notes, formats)
    result.attrs.update(depth=depth, depth_mean=depth_mean, draws=len(weights))
    return result


def _what_to_compare(scoring: Scoring) -> tuple[Predictive, str]:
    """Return the predictions of all the draws that there are, and what they are in words."""
    family, own = scoring.scorer.family, scoring.predictive
    if family.unordered and own.n_classes > 2:
        raise ValueError(
            f"A row of this model has {own.n_classes} probabilities, of classes that have no "
            "order, so the rows have none either. Fit a model of one class against the rest, or "
            "sort by one class's mean in predictive()."
        )
    compared = f"value of {family.location}"
    with suppress(ValueError):  # The expected response may not be known.
        own = scoring.of_mean
        compared = "expected response" if own.draws.has_mean else "location"
    if family.classifies:
        assert own.model.classes is not None
        second = f"probability of the class {listed(own.model.classes[-1:])}"
        compared = "expected class" if own.n_classes > 2 else second
    return scoring.with_all_draws(own), compared


def _require_size(n_rows: int, n_draws: int, top: int | None) -> None:
    if n_rows < 2:
        raise ValueError(f"An order needs two rows or more that can be scored; got {n_rows}.")
    if top is not None and top > n_rows:
        raise ValueError(f"top must be at most the number of rows, {n_rows:,}; got {top}.")
    if n_rows > (most := min(MOST_RANKED_ROWS, MOST_RANKS // n_draws)):
        raise ValueError(
            f"There are {n_rows:,} rows to rank, and the limit with {n_draws:,} draws is {most:,}. "
            "Pass fewer as rows=, such as one for each group, or the highest in predictive()."
        )


@np.errstate(all="ignore")
def _values(predictive: Predictive, design: Design) -> tuple[Array, Array]:
    """Return (rows, draws) values in the order of the expected responses, and the mean of those.

    Where the predictor alone gives that order it is used, since probabilities near 1 round to 1.
    A value is NaN on a blank row, and where the draw gives no valid response.
    """
    family, values, means = predictive.model.family, [], []
    for eta in predictive.predictors(design.with_blanks_as_zeros()):
        each = predictive.responses(eta)
        each = each @ np.arange(each.shape[2]) if family.classifies else each[..., 0]
        means.append(each @ predictive.draws.weights)
        if eta.shape[2] == 1 and not family.link_function.decreasing:
            each = np.where(np.isnan(each), np.nan, eta[..., 0])
        values.append(each)
    return np.where(design.blank[:, None], np.nan, np.concatenate(values)), np.concatenate(means)


def _deepest(first: Array, last: Array, weights: Array, means: Array) -> tuple[Array, Array, float]:
    """Return each row's rank and least agreement, and the depth of the order by the ``means``.

    Rows that tie in every draw are ordered as one.
    """
    kinds = pd.factorize(np.array([x.tobytes() for x in first], object))[0]
    distinct, copies = np.unique(kinds, return_index=True, return_counts=True)[1:]
    with progress("Pairs of rows", True) as report:
        agreement = agreements(first[distinct], weights, report)
    mean_ranks = (np.einsum("ij,j->i", first, weights) + np.einsum("ij,j->i", last, weights)) / 2
    order = deepest_order(agreement, np.lexsort((-means[distinct], mean_ranks[distinct].round(9))))
    ranks = (1 + copies[order].cumsum() - copies[order])[order.argsort()]
    by_mean = worst_pairs(agreement, np.argsort(-means[distinct], kind="stable"))
    return ranks[kinds], worst_pairs(agreement, order)[kinds], float(by_mean.min())
