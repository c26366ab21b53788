"""`plot_votes`: the posterior's vote on each row, and where each estimator goes against it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.diagnostics.depth import RowDepths
from pmdepth.plots.arguments import PlotCollection, Visuals, documented, read_arguments
from pmdepth.plots.canvas import Canvas, LegendEntry
from pmdepth.plots.style import GREY, PALE_GREY, Style
from pmdepth.progress import with_progress

VISUALS = ("vote", "tie", "differs", "lane", "title", "xlabel", "ylabel", "legend")

#: Each axis is cut into this many cells. At most two dots are drawn in a cell, as more overlap.
AXIS_CELLS = 1_000
#: The rows are named on the axis if there are no more than this.
MAX_NAMED = 20


@documented(VISUALS)
@with_progress("Plotting")
def plot_votes(
    fit: Any,
    X: Any = None,
    *,
    points: Mapping[str, Any] | None = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the posterior's vote on each row, and the rows that each estimator decides against it.

    The upper plot has a dot for each row, in order of the share that votes positive. Under it each
    estimator has a line, with a marker at the vote of each row on which it opposes the majority:
    the farther from 0.5, the larger that majority. With more than two classes a row has several
    two-way votes, and the smallest of their majorities is drawn. For a median from votes, the
    share of the leading class is drawn instead.

    The title gives the threshold at which each draw votes. The vertical line is a tied vote, so it
    is at 0.5 whatever the threshold. Dots that others would hide are left out, but are counted.
    The fit's predicates must be decisions. It may also be a result of :func:`median_from_votes`.

    Parameters
    ----------
    $fit
    $points
    $appearance

    Examples
    --------
    >>> import numpy as np, pmdepth as pmd
    >>> draws = np.array([[1.0], [2.0], [3.0], [-100.0]])
    >>> pc = pmd.plot_votes(draws, [[1.0], [-1.0]], family="bernoulli", backend="none")
    >>> pc.get_viz("differs", "artist", name="mean")["x"]
    array([0.25, 0.75])
    """
    appearance, kwargs = read_arguments(
        backend, visuals, VISUALS, pc_kwargs, plot_collection=plot_collection
    )
    names, counted, index, _, threshold = RowDepths.of(fit, points, {"X": X, **kwargs})
    if counted.votes is None:
        raise ValueError(
            "This median compares values, so its rows have no vote. Use plot_delta, or pass "
            "predicates='decision' and a threshold to pmd.median."
        )
    binary = counted.votes.shape[1] == 1
    votes = counted.votes[:, 0] if binary else counted.ceiling
    order = np.argsort(votes, kind="stable")
    votes, differs, ranks = votes[order], counted.differs[:, order], np.arange(len(votes)) + 1
    styles, heights = appearance.styles(names), [300, 34 * len(names) + 20]

    size = (900, sum(heights) + 110)
    gap = {"vertical_spacing": 60 / size[1]} if appearance.backend == "plotly" else {}
    canvas = Canvas.blank(appearance, size, 2, sharex=True, height_ratios=heights, **gap)
    rows, lanes = canvas.plots
    counts = [f"{name}: {x:,}" for name, x in zip(names, differs.sum(axis=1), strict=True)]
    levels = canvas.rows(lanes, counts)
    tie, ends = Style(PALE_GREY, width=1.2), (levels.min() - 0.6, 0.6)
    canvas.line("tie", "rows", rows, [0.5, 0.5], [0.5, len(votes) + 0.5], tie)
    canvas.line("tie", "lanes", lanes, [0.5, 0.5], ends, tie)
    drawn = _visible(votes, ranks / len(votes))
    dot = Style(GREY, size=6 if len(votes) <= MAX_NAMED else 3)
    canvas.scatter("vote", "rows", rows, votes[drawn], ranks[drawn], dot)
    if len(votes) <= MAX_NAMED:
        canvas.name_rows(rows, ranks, list(index[order]))
    span = (0 if binary else min(votes[0], 0.5), 1)
    for y, name, against in zip(levels, names, differs, strict=True):
        canvas.line("lane", name, lanes, span, [y, y], tie._replace(width=0.6))
        x = votes[against][_visible(votes[against])]
        canvas.scatter("differs", name, lanes, x, np.full(len(x), y), styles[name])
    title = f"The posterior's vote on {len(votes):,} row{'s' * (len(votes) > 1)}"
    positive = "votes positive"
    if threshold is not None:
        title += f", at threshold {threshold:.12g}"
        positive += f", by predicting above {threshold:.12g}"
    canvas.require(lanes, "horizontal axis", "the positive vote" if binary else "the majority")
    canvas.describe(rows, title=title, ylabel="Rows, in order of vote")
    canvas.describe(
        lanes,
        title="Rows decided against the vote",
        xlabel=f"Share of the posterior that {positive}"
        if binary
        else "Share of the posterior that agrees with the row's vote",
    )
    entries = [LegendEntry("a row", dot, "vote"), LegendEntry("a tied vote", tie, line="tie")]
    entries += [LegendEntry(name, style, "differs") for name, style in styles.items()]
    return canvas.finish(entries)


def _visible(*shares: Array) -> Array:
    """Return the positions of the first and last point in each cell, given sorted coordinates."""
    cells = np.floor(np.array(shares) * AXIS_CELLS)
    moves = np.diff(cells, axis=1, prepend=-1, append=-1).any(axis=0)
    return np.flatnonzero(moves[:-1] | moves[1:])
