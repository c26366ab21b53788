"""`plot_boundary`: the estimators' boundaries or fitted lines, drawn over the posterior's."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from pmdepth.core.arrays import Array, dense
from pmdepth.core.draws import SHARE_TIE
from pmdepth.diagnostics.arguments import require_interval
from pmdepth.diagnostics.estimators import estimators
from pmdepth.fit.median import as_fit
from pmdepth.fit.representative import has_mean
from pmdepth.messages import joined
from pmdepth.plots.arguments import Appearance, PlotCollection, Visuals, documented, read_arguments
from pmdepth.plots.backends import figure_pixels
from pmdepth.plots.canvas import Canvas, LegendEntry
from pmdepth.plots.slices import Slice
from pmdepth.plots.style import DARK_GREY, GREY, PALE_GREY, Style

VISUALS = "vote boundary region band curve marker rows title xlabel ylabel legend".split()

#: The number of cells along each side of the shading, and of points along a curve.
SHADING_CELLS, CURVE_STEPS = 300, 100
#: More rows than this would hide the lines, so a random subset of them is drawn.
MAX_ROWS_DRAWN = 600
#: In pixels: the (width, height) that the margins and legend take, the (width, height) of an
#: empty label, and the width that each character adds to a label.
FRAME, LABEL_ROOM, LETTER_ROOM = (300, 150), (30, 44), 11
#: The time to shade a plot grows with the number of pairs of classes.
MAX_CLASSES_DRAWN = 20

# The shares of the vote at which the shading changes, and its colours from contested to sure.
_LEVELS = (0.6, 0.75, 0.9, 0.99)
_SHADES = ("#b4b4b4", "#c9c9c9", "#dedede", "#f0f0f0", "#ffffff")
# Rows are grey, to leave colour to the estimators, so their classes differ in marker.
_DOT = Style(GREY, size=2.5)
_CLASSES = [
    Style(DARK_GREY, marker, size=3.5, hollow=hollow)
    for marker in ("circle", "up", "square", "down", "diamond")
    for hollow in (True, False)
]


@documented(VISUALS)
def plot_boundary(
    fit: Any,
    X: Any = None,
    *,
    features: str | int | Sequence[str | int] | None = None,
    at: Mapping[Any, Any] | None = None,
    points: Mapping[str, Any] | None = None,
    ci_prob: float | None = None,
    backend: str | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the estimators' decision boundaries or fitted curves, over the posterior's uncertainty.

    For a classifier and two features, the shading is the share of the posterior that prefers the
    leading class to its closest competitor. For one feature, each estimator's mean response or
    class probabilities are drawn over the posterior's credible band.

    The plot is a slice: the other features are held fixed, and the title says where. The dots are
    the rows with a known response, or else those of the fit, and at most 600 of them. They have
    other features of their own, so a dot's side of a line need not be its prediction.

    Parameters
    ----------
    $fit
    features : str, int or sequence of them, optional
        Numeric inputs of the model, by name or position: one for a regression, one or two for a
        classifier. Every term that uses them is recomputed, so a square or an interaction is drawn
        as a curve. By default, those with the largest effect on the posterior mean's linear
        predictor. For design columns, pass ``fit.on_design()`` as the fit.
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
    from arviz_base import rcParams

    appearance, kwargs = read_arguments(backend, visuals, VISUALS, pc_kwargs)
    require_interval(None, ci_prob)
    fit, problem = as_fit(fit, {"X": X, **kwargs})
    if fit.classes is not None and len(fit.classes) > MAX_CLASSES_DRAWN:
        raise ValueError(
            f"This plot holds up to {MAX_CLASSES_DRAWN} classes; got {len(fit.classes)}. "
            "Use plot_votes."
        )
    view = Slice.of(problem, features, at)
    if len(view.names) == 2 and not problem.data.family.classifies:
        raise ValueError(
            f"A {fit.family} model is drawn against one feature; got two. Pass one in features=, "
            "and a value for the other in at=."
        )
    named = estimators(problem, fit, points).points
    if len(view.names) == 2:
        return _regions(view, named, appearance)
    return _curves(view, named, ci_prob or rcParams["stats.ci_prob"], appearance)


def _regions(view: Slice, named: dict[str, Array], appearance: Appearance) -> PlotCollection:
    """Draw each estimator's decision boundaries in the plane of two features."""
    classes, styles = view.problem.data.classes, appearance.styles(named)
    assert classes is not None
    leading, share = view.vote(SHADING_CELLS)
    values, outcomes, remark = _dots(view)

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
        groups = [("rows", np.ones(len(values), bool), _DOT)]
    else:
        observed = outcomes.argmax(axis=1)
        groups = [(_class(x), observed == at, _CLASSES[at]) for at, x in enumerate(classes)]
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
        label = _class(classes[at])
        box = np.add(LABEL_ROOM, (LETTER_ROOM * len(label), 0)) / (pixels - FRAME).clip(min=1)
        if (place := _label_position(view, leading == at, values, box)) is not None:
            canvas.write("region", label, plot, *place)
        elif canvas.shows("region"):
            crowded.append(label)
    canvas.limit(plot, *view.ends)
    unlabelled = f"No room to label the region of {joined(crowded)}" if crowded else ""
    canvas.label(
        plot, title=_title(view, remark, unlabelled), xlabel=view.names[0], ylabel=view.names[1]
    )
    return canvas.finish(entries)


def _curves(
    view: Slice, named: dict[str, Array], ci_prob: float, appearance: Appearance
) -> PlotCollection:
    """Draw each estimator's mean response or class probabilities against one feature."""
    classes, styles = view.problem.data.classes, appearance.styles(named)
    x = np.linspace(view.ends[0, 0], view.ends[0, 1], CURVE_STEPS)
    curves = np.array(list(view.curves(x, np.array(list(named.values())))))
    band = view.band(x, ci_prob)
    values, outcomes, remark = _dots(view)
    family = view.problem.data.family
    location = family.location.removeprefix("the ")
    panels = {0: "Mean response" if family.predicts_mean else location[0].upper() + location[1:]}
    if not has_mean(view.problem.data):
        panels = {0: "Location"}
    if classes is not None:
        panels = {at: f"Probability of {_class(label)}" for at, label in enumerate(classes)}
        # With two classes the probabilities add up to 1, so only the second is drawn.
        panels = {1: panels[1]} if len(classes) == 2 else panels
        if outcomes is not None:
            outcomes = outcomes / outcomes.sum(axis=1, keepdims=True).clip(min=1)

    size = (880, 220 * len(panels) + 260)
    canvas = Canvas.blank(appearance, size, len(panels), sharex=True)
    for plot, (output, ylabel) in zip(canvas.plots, panels.items(), strict=True):
        suffix = f", {classes[output]}" if classes is not None and len(panels) > 1 else ""
        low, high = band[..., output]
        canvas.fill("band", f"posterior{suffix}", plot, x, low, high, color=PALE_GREY, alpha=0.8)
        if outcomes is not None:
            observed = values[:, 0], outcomes[:, output]
            canvas.scatter("rows", f"observed{suffix}", plot, *observed, _DOT, under=True)
        for at, name in reversed(list(enumerate(named))):
            y, style = curves[:, at, output], styles[name]
            canvas.line("curve", f"{name}{suffix}", plot, x, y, style)
            marked = ((np.arange(2) + (at + 0.5) / len(named)) * CURVE_STEPS / 2).astype(int)
            canvas.scatter("marker", f"{name}{suffix}", plot, x[marked], y[marked], style)
        canvas.label(plot, ylabel=ylabel)
    canvas.label(canvas.plots[0], title=_title(view, "" if outcomes is None else remark))
    canvas.label(canvas.plots[-1], xlabel=view.names[0])
    entries = [LegendEntry(name, style, "marker", "curve") for name, style in styles.items()]
    swatch = Style(PALE_GREY, "square", size=10)
    entries.append(LegendEntry(f"{100 * ci_prob:g}% band", swatch, "band"))
    if outcomes is not None:
        entries.append(LegendEntry("observed", _DOT, "rows"))
    return canvas.finish(entries)


def _dots(view: Slice) -> tuple[Array, Array | None, str]:
    """Return the features and any response of the rows to draw, and a note for the title."""
    model_data = view.problem.data
    design, outcomes = model_data.labelled or (model_data.design, None)
    if not model_data.family.definition.on_response_scale:
        outcomes = None
    which, remark = np.arange(len(design)), ""
    if len(design) > MAX_ROWS_DRAWN:
        which = np.sort(np.random.default_rng(0).choice(which, MAX_ROWS_DRAWN, replace=False))
        remark = f"Dots: {MAX_ROWS_DRAWN} of the {len(design):,} rows, picked at random"
    columns = [view.inputs.numbers.index(name) for name in view.names]
    rows = design.select(which).changed(view.inputs.numeric).take(np.arange(len(which)))
    values = dense(rows.matrix[:, columns])
    return values, None if outcomes is None else outcomes[which], remark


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


def _class(label: Any) -> str:
    return label if isinstance(label, str) else f"class {label}"


def _title(view: Slice, *remarks: str) -> str:
    return "\n".join(textwrap.fill(part, 75) for part in (view.caption, *remarks) if part)
