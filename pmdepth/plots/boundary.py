"""`plot_boundary`: the estimators' boundaries or fitted lines, drawn over the posterior's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from pmdepth.core.arrays import Array
from pmdepth.core.draws import SHARE_TIE
from pmdepth.diagnostics.arguments import require_interval
from pmdepth.diagnostics.estimators import estimators
from pmdepth.fit.median import as_fit
from pmdepth.messages import joined
from pmdepth.plots.arguments import Appearance, PlotCollection, Visuals, documented, read_arguments
from pmdepth.plots.backends import figure_pixels
from pmdepth.plots.canvas import Canvas, LegendEntry
from pmdepth.plots.curve import DOT, draw_curves
from pmdepth.plots.curve import VISUALS as CURVE_VISUALS
from pmdepth.plots.slices import Slice, class_name
from pmdepth.plots.style import DARK_GREY, Style
from pmdepth.progress import with_progress

VISUALS = ["vote", "boundary", "region", *CURVE_VISUALS]

#: The number of cells along each side of the shading.
SHADING_CELLS = 300
#: In pixels: the (width, height) that the margins and legend take, the (width, height) of an
#: empty label, and the width that each character adds to a label.
FRAME, LABEL_ROOM, LETTER_ROOM = (300, 150), (30, 44), 11

# The shares of the vote at which the shading changes, and its colours from contested to sure.
_LEVELS = (0.6, 0.75, 0.9, 0.99)
_SHADES = ("#b4b4b4", "#c9c9c9", "#dedede", "#f0f0f0", "#ffffff")
# Rows are grey, to leave colour to the estimators, so their classes differ in marker.
_CLASSES = [
    Style(DARK_GREY, marker, size=3.5, hollow=hollow)
    for marker in ("circle", "up", "square", "down", "diamond")
    for hollow in (True, False)
]


@documented(VISUALS)
@with_progress("Plotting")
def plot_boundary(
    fit: Any,
    X: Any = None,
    *,
    features: str | int | Sequence[str | int] | None = None,
    at: Mapping[Any, Any] | None = None,
    points: Mapping[str, Any] | None = None,
    ci_prob: float | None = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the estimators' decision boundaries or fitted curves, over the posterior's uncertainty.

    For a classifier and two features, the shading is the share of the posterior that prefers the
    leading class to its closest competitor. For one feature, this is :func:`plot_curve`.

    The plot is a slice: the other features are held fixed, and the title says where. The dots are
    the rows with a known response, or else those of the fit, and at most 600 of them. They have
    other features of their own, so a dot's side of a line need not be its prediction.

    Parameters
    ----------
    $fit
    features : str, int or sequence of them, optional
        Numeric inputs of the model, by name or position: one for a regression, one or two for a
        classifier. Every term that uses them is recomputed, so a square or an interaction is drawn
        as a curve. By default, those with the largest effect on the predictor. For
        design columns, pass ``fit.on_design()`` as the fit.
    at : dict, optional
        Values for other inputs, in place of their means or commonest levels on the fit's rows.
    $points
    ci_prob : float, optional
        The probability of the equal-tailed band. By default, the one in ArviZ's ``rcParams``.
    $appearance

    Examples
    --------
    >>> import numpy as np, pmdepth as pmd
    >>> draws = np.array([[1.0], [2.0], [3.0], [4.0], [100.0]])
    >>> pc = pmd.plot_boundary(draws, [[1.0], [2.0]], family="gaussian", backend="none")
    >>> line = pc.get_viz("curve", "artist", name="mean")
    >>> np.allclose(line["y"], 22 * line["x"])
    True
    """
    appearance, kwargs = read_arguments(
        backend, visuals, VISUALS, pc_kwargs, plot_collection=plot_collection, labeller=labeller
    )
    require_interval(None, ci_prob)
    fit, problem = as_fit(fit, {"X": X, **kwargs})
    view = Slice.of(problem, features, at, 2)
    if len(view.names) == 2 and not problem.data.family.classifies:
        raise ValueError(
            f"A {fit.family} model is drawn against one feature; got two. Pass one in features=, "
            "and a value for the other in at=."
        )
    named = estimators(problem, fit, points).points
    if len(view.names) == 2:
        return _regions(view, named, appearance)
    return draw_curves(view, named, ci_prob, appearance)


def _regions(view: Slice, named: dict[str, Array], appearance: Appearance) -> PlotCollection:
    """Draw each estimator's decision boundaries in the plane of two features."""
    classes, styles = view.problem.data.classes, appearance.styles(named)
    assert classes is not None
    leading, share = view.vote(SHADING_CELLS)
    values, outcomes, _, remark = view.dots()

    size = (880, 560)
    canvas = Canvas.blank(appearance, size)
    (plot,) = canvas.plots
    codes = np.digitize(share + SHARE_TIE, _LEVELS)
    canvas.shade("vote", "share", plot, view.ends, codes, _SHADES)
    entries = [LegendEntry(name, style, "marker", "boundary") for name, style in styles.items()]
    spans = zip((None, *_LEVELS), (*_LEVELS, 1), _SHADES[:-1], strict=False)
    for low, high, color in spans:
        label = f"vote {low:.0%} to {high:.0%}" if low else f"vote under {high:.0%}"
        entries.append(LegendEntry(label, Style(color, "square", size=10), "vote"))
    if outcomes is None or len(classes) > len(_CLASSES):
        groups = [("rows", np.ones(len(values), bool), DOT)]
    else:
        observed = outcomes.argmax(axis=1)
        groups = [(class_name(x), observed == at, _CLASSES[at]) for at, x in enumerate(classes)]
    for label, members, style in groups:
        canvas.scatter(
            "rows", label, plot, values[members, 0], values[members, 1], style, under=True
        )
        entries.append(LegendEntry(label, style, "rows"))

    boundaries = view.boundaries(np.array(list(named.values())), SHADING_CELLS)
    for at, (name, lines) in reversed(list(enumerate(zip(named, boundaries, strict=True)))):
        gap = np.full((1, 2), np.nan)
        x, y = np.vstack([gap[:0], *(part for line in lines for part in (line, gap))]).T
        canvas.line("boundary", name, plot, x, y, styles[name])
        marked = [line[len(line) * (at + 1) // (len(named) + 1)] for line in lines]
        x, y = np.reshape(marked, (-1, 2)).T
        canvas.scatter("marker", name, plot, x, y, styles[name])
    pixels = figure_pixels(appearance.figure_kwargs(size))
    crowded = []
    for at in np.unique(leading):
        label = class_name(classes[at])
        box = np.add(LABEL_ROOM, (LETTER_ROOM * len(label), 0)) / (pixels - FRAME).clip(min=1)
        if (place := _label_position(view, leading == at, values, box)) is not None:
            canvas.write("region", label, plot, *place)
        elif canvas.shows("region"):
            crowded.append(label)
    canvas.limit(plot, *view.ends)
    unlabelled = f"No room to label the region of {joined(crowded)}" if crowded else ""
    canvas.label(
        plot, title=view.title(remark, unlabelled), xlabel=view.names[0], ylabel=view.names[1]
    )
    return canvas.finish(entries)


def _label_position(view: Slice, region: Array, dots: Array, box: Array) -> Array | None:
    """Return the place in a region where a label is farthest from dots and edges, if it fits.

    ``region`` marks (y, x) cells, and ``box`` is the label's size as a share of each side.
    """
    size = len(region)
    taken = np.histogram2d(dots[:, 1], dots[:, 0], size, view.ends[::-1])[0] > 0
    window = (np.ceil(box[::-1].clip(max=1) * size).astype(int) + 2) | 1
    clear = ~ndimage.maximum_filter(taken | ~region, window, mode="constant", cval=True)
    y, x = np.unravel_index(ndimage.distance_transform_edt(clear).argmax(), clear.shape)
    return view.centres(size)[[0, 1], [x, y]] if clear.any() else None
