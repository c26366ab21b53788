"""`plot_forest`: a forest plot of credible intervals, with the estimators marked."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.diagnostics.arguments import require_interval
from pmdepth.fit.median import as_fit
from pmdepth.plots.arguments import Appearance, PlotCollection, Visuals, documented, read_arguments
from pmdepth.plots.backends import CHARACTER_WIDTH
from pmdepth.plots.canvas import Canvas, LegendEntry
from pmdepth.plots.labels import labelled
from pmdepth.plots.marginals import Marginals, marginals, marginals_on
from pmdepth.plots.places import GivenFigure, Place
from pmdepth.plots.style import GREY, PALE_GREY, Style
from pmdepth.progress import with_progress

VISUALS = ("trunk", "twig", "estimate", "xlabel", "legend")

MAX_FOREST_ROWS = 500

#: Sorted by size, coefficients start a new axis where one is over this many times the one before.
SIZE_GAP = 3.0
MAX_AXES = 4


@documented(VISUALS)
@with_progress("Plotting")
def plot_forest(
    fit: Any,
    X: Any = None,
    *,
    points: Mapping[str, Any] | None = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: Literal["like", "regex"] | None = None,
    coords: Mapping[str, Any] | None = None,
    combined: bool = True,
    ci_probs: tuple[float, float] | None = None,
    ci_kind: Literal["eti", "hdi"] | None = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each coefficient's credible intervals, with the estimators on them.

    Coefficients of very different sizes, such as an intercept and its slopes, get separate axes.
    Draws with importance weights are pooled over chains and resampled by the weights, at evenly
    spaced quantiles. A figure holds up to 500 coefficients.

    As in :func:`summary`, ``var_names`` may name other variables of the trace, such as a scale. An
    estimator that gives one no value is not drawn there.

    ``plot_collection`` may also be a result of ``arviz_plots.plot_forest``. On either, only the
    estimators are drawn: by default, on every row whose variable the fit or its trace has.

    Parameters
    ----------
    $fit
    $points
    combined : bool, default True
        Pool the chains. False draws intervals for each, which shows one that is stuck.
    var_names, filter_vars, coords, ci_probs, ci_kind
        As in ``arviz_plots.plot_forest``.
    $appearance

    Examples
    --------
    >>> import numpy as np, pmdepth as pmd
    >>> draws = np.array([[1.0], [2.0], [3.0], [4.0], [100.0]])
    >>> pc = pmd.plot_forest(draws, [[1.0]], family="gaussian", backend="none")
    >>> pc.get_viz("estimate", "artist", name="mean")["x"]
    array([22.])
    """
    from arviz_base import rcParams
    from arviz_stats.base import array_stats

    appearance, kwargs = read_arguments(
        backend, visuals, VISUALS, pc_kwargs, plot_collection=plot_collection, labeller=labeller
    )
    if ci_probs is None:
        outer = rcParams["stats.ci_prob"]
        ci_probs = (0.5 if outer > 0.5 else outer / 2, outer)
    if np.shape(ci_probs) != (2,) or ci_probs[0] > ci_probs[1]:
        raise ValueError(f"ci_probs must be two probabilities, the lesser first; got {ci_probs!r}.")
    require_interval(ci_kind, *ci_probs)
    given, selection = GivenFigure.of(appearance, "forest"), (var_names, filter_vars, coords)
    fit, problem = as_fit(fit, {"X": X, **kwargs})
    if given is not None:
        shown, places = marginals_on(given, fit, problem, points, selection)
        plots = {id(place.plot): place.plot for place in places}
        canvas = Canvas(given.pc, list(plots.values()), appearance)
        return canvas.finish(_mark(canvas, appearance, shown, places, 9 * len(shown.points) + 10))
    shown = marginals(fit, problem, points, selection, MAX_FOREST_ROWS)
    labels = [labelled(entry, appearance.labeller) for entry in shown.entries]

    draws = np.moveaxis(shown.draws(), -1, 0)
    draws = draws.reshape(len(draws), 1, -1) if combined else draws
    interval = getattr(array_stats, ci_kind or rcParams["stats.ci_kind"])
    inner, outer = (interval(draws, prob, axis=-1) for prob in ci_probs)
    panels = _by_size(np.abs(outer).max(axis=(1, 2)))
    # Estimators often coincide, so each has a height of its own within a row.
    row_height = 9 * max(len(shown.points), draws.shape[1]) + 10
    ratios = [row_height * len(rows) + 20 for rows in panels]
    width = CHARACTER_WIDTH * max(map(len, labels)) + 800
    size = (width, sum(ratios) + 30 * len(ratios) + 90)
    canvas = Canvas.blank(appearance, size, len(panels), height_ratios=ratios, sharex=False)
    trunk = Style(PALE_GREY, width=7) if draws.shape[1] == 1 else Style(GREY, width=3)
    twig = Style(GREY, width=1)
    for at, (plot, rows) in enumerate(zip(canvas.plots, panels, strict=True)):
        heights, suffix = -np.arange(len(rows)), f", axis {at + 1}" if at else ""
        y = np.repeat(heights[:, None] + _offsets(draws.shape[1], row_height), 3)
        for visual, ends, style in (("twig", outer, twig), ("trunk", inner, trunk)):
            x = np.pad(ends[rows].reshape(-1, 2), [(0, 0), (0, 1)], constant_values=np.nan)
            canvas.line(visual, f"posterior{suffix}", plot, x.ravel(), y, style)
        canvas.name_rows(plot, heights, [labels[row] for row in rows])
        canvas.limit(plot, y=(heights[-1] - 0.7, 0.7))
        for row, height in zip(rows, heights, strict=True):
            canvas.drawing.places[shown.entries[row].key] = at, float(height)
    canvas.describe(canvas.plots[-1], xlabel=f"Credible intervals of the {shown.note}")
    found = (canvas.drawing.places[entry.key] for entry in shown.entries)
    places = [Place(canvas.plots[at], height) for at, height in found]
    entries = _mark(canvas, appearance, shown, places, row_height)
    entries.append(LegendEntry(f"{100 * ci_probs[0]:g}% interval", trunk, line="trunk"))
    entries.append(LegendEntry(f"{100 * ci_probs[1]:g}% interval", twig, line="twig"))
    return canvas.finish(entries)


def _mark(
    canvas: Canvas, appearance: Appearance, shown: Marginals, places: list[Place], row_height: int
) -> list[LegendEntry]:
    """Mark each estimator's values on their rows, and return the entries of the legend."""
    styles, heights = appearance.styles(shown.points), np.array([x.height for x in places])
    offsets = _offsets(len(styles), row_height)
    for at, plot in enumerate(canvas.plots):
        here, suffix = np.array([x.plot is plot for x in places]), f", axis {at + 1}" if at else ""
        for offset, (name, style) in zip(offsets, styles.items(), strict=True):
            if (rows := here & ~np.isnan(shown.points[name])).any():
                x, y = shown.points[name][rows], heights[rows] + offset
                small = style._replace(size=0.8 * style.size)
                canvas.scatter("estimate", f"{name}{suffix}", plot, x, y, small)
    return [LegendEntry(name, style, "estimate") for name, style in styles.items()]


def _offsets(count: int, row_height: int) -> Array:
    """Return vertical offsets within a row, eight pixels apart, as fractions of its height."""
    return ((count - 1) / 2 - np.arange(count)) * 8 / row_height


def _by_size(sizes: Array) -> list[Array]:
    """Split the coefficients at the widest ratios in size, and return each group's positions."""
    rising = np.unique(sizes[sizes > 0])
    gaps = rising[1:] / rising[:-1]
    widest = np.argsort(-gaps)[: MAX_AXES - 1]
    axis = np.searchsorted(np.sort(rising[widest[gaps[widest] > SIZE_GAP]]), sizes)
    return [np.flatnonzero(axis == each) for each in dict.fromkeys(axis)]
