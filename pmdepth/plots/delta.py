"""`plot_delta`: how each estimator's depth rises as its worst rows are set aside."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.kinds import DepthCounts
from pmdepth.diagnostics.depth import RowDepths
from pmdepth.plots.arguments import PlotCollection, Visuals, documented, read_arguments
from pmdepth.plots.canvas import Canvas, LegendEntry
from pmdepth.plots.style import DARK_GREY, PALE_GREY, Style
from pmdepth.progress import with_progress

VISUALS = ("depth", "marker", "ceiling", "delta", "xlabel", "ylabel", "legend")

#: The most steps in a curve, which is more than a figure has pixels across.
MAX_STEPS = 1_000


@documented(VISUALS)
@with_progress("Plotting")
def plot_delta(
    fit: Any,
    X: Any = None,
    *,
    points: Mapping[str, Any] | None = None,
    max_delta: float | None = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each estimator's depth against delta, the share of its worst rows that is set aside.

    A curve that soon meets the ceiling, the depth of the majority vote, has a low depth on a few
    rows only. The estimators are fixed: the median is that of the fit's own ``delta`` throughout.
    Past 1,000 steps a curve is drawn at 1,000 evenly spaced deltas, and is exact at those.
    ``fit`` may also be a result of :func:`median_from_votes`.

    Parameters
    ----------
    $fit
    $points
    max_delta : float, optional
        Where the axis ends. By default, a little past where all curves meet the ceiling, and at
        0.5 if they do not.
    $appearance

    Examples
    --------
    >>> import numpy as np, pmdepth as pmd
    >>> draws = np.array([[1.0, 1.0], [2.0, 1.0], [3.0, 1.0], [-100.0, 1.0]])
    >>> pc = pmd.plot_delta(draws, np.eye(2), family="bernoulli", max_delta=1, backend="none")
    >>> curve = pc.get_viz("depth", "artist", name="mean")
    >>> curve["x"].tolist(), curve["y"].tolist()
    ([0.0, 0.5, 0.5, 1.0], [0.25, 0.25, 1.0, 1.0])
    """
    appearance, kwargs = read_arguments(
        backend, visuals, VISUALS, pc_kwargs, plot_collection=plot_collection
    )
    if max_delta is not None and not (isinstance(max_delta, Real) and 0 < max_delta <= 1):
        raise ValueError(f"max_delta is a share of the rows, in (0, 1]; got {max_delta!r}.")
    names, counted, index, delta, _ = RowDepths.of(fit, points, {"X": X, **kwargs})
    edges, curves = _curves(counted, delta, max_delta)
    styles = appearance.styles(names)

    canvas = Canvas.blank(appearance, (860, 440))
    (plot,) = canvas.plots
    x, steps = np.repeat(edges, 2)[1:-1], np.repeat(curves, 2, axis=1)
    wide = Style(PALE_GREY, width=7)
    canvas.line("ceiling", "vote", plot, x, steps[-1], wide)
    for at, name in reversed(list(enumerate(names))):
        canvas.line("depth", name, plot, x, steps[at], styles[name])
        # Curves often coincide, so their markers are staggered.
        marked = (np.arange(3) + (at + 0.5) / len(names)) / 3 * edges[-1]
        heights = curves[at, np.searchsorted(edges, marked, side="right") - 1]
        canvas.scatter("marker", name, plot, marked, heights, styles[name])
    entries = [LegendEntry(name, style, "marker", "depth") for name, style in styles.items()]
    entries.append(LegendEntry("ceiling", wide, line="ceiling"))
    if 0 < delta <= edges[-1]:
        style = Style(DARK_GREY, linestyle="dotted", width=1)
        canvas.line("delta", "fit", plot, [delta, delta], [curves.min(), curves.max()], style)
        entries.append(LegendEntry(f"the fit's delta, {delta:g}", style, line="delta"))
    canvas.describe(
        plot,
        xlabel=f"Delta: the share of the {len(index):,} rows that is set aside",
        ylabel="Depth on the other rows",
    )
    return canvas.finish(entries)


def _curves(counted: DepthCounts, delta: float, max_delta: float | None) -> tuple[Array, Array]:
    """Return the deltas at which the steps begin and end, and the (estimators, steps) depths.

    The last row of depths is that of the majority vote.
    """
    ranked = np.sort(np.vstack([counted.depths, counted.ceiling]), axis=1)
    n_rows = ranked.shape[1]
    if max_delta is None:
        short = np.flatnonzero((ranked < ranked[-1] - SHARE_TIE).any(axis=0))
        reach = max(1.5 * (short.max(initial=0) + 1), 10) / n_rows
        max_delta = min(max(min(reach, 0.5), 1.5 * delta), 1)
    last = np.searchsorted(np.arange(n_rows) / n_rows, max_delta) - 1
    counts = np.linspace(0, last, min(last + 1, MAX_STEPS)).round().astype(int)
    return np.append(counts / n_rows, max_delta), ranked[:, counts]
