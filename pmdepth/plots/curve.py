"""`plot_curve`: each estimator's prediction along one input, over the posterior's band."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.diagnostics.arguments import require_interval
from pmdepth.diagnostics.estimators import estimators
from pmdepth.fit.median import as_fit
from pmdepth.fit.representative import has_mean
from pmdepth.model.intervals import read_ci_prob
from pmdepth.model.registry import GENERIC
from pmdepth.plots.arguments import Appearance, PlotCollection, Visuals, documented, read_arguments
from pmdepth.plots.canvas import Canvas, LegendEntry
from pmdepth.plots.slices import Slice, class_name
from pmdepth.plots.style import DARK_GREY, GREY, PALE_GREY, Style
from pmdepth.progress import with_progress
from pmdepth.readers.model_data import ModelData

VISUALS = "band posterior_median curve marker rows title xlabel ylabel legend".split()

#: Rows are grey, to leave colour to the estimators.
DOT = Style(GREY, size=2.5)
_RING = Style(DARK_GREY, size=6.5, hollow=True)
#: Up to this many dots are drawn larger, and over the lines.
FEW_DOTS = 150
# It is wide, so that it shows on both sides of an estimator that follows it.
_MEDIAN = Style("#a6a6a6", width=4.0)


@documented(VISUALS)
@with_progress("Plotting")
def plot_curve(
    fit: Any,
    feature: str | int | None = None,
    *,
    X: Any = None,
    at: Mapping[Any, Any] | None = None,
    points: Mapping[str, Any] | None = None,
    ci_prob: float | None = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each estimator's prediction along one input, over the posterior's median and band.

    The curves are the mean response, or the probabilities of the classes. The posterior's median
    and band are taken at each value of the input, so they need not be the curves of any parameters.
    The other inputs are held fixed, and the title says where. The dots are up to 600 rows with a
    known response, and rings mark those of the group or level that is drawn.

    A model that is not linear, and whose rows depend on each other or are constants, is drawn on
    the fit's own rows: in their order, or along a column that rises from each row to the next.

    Parameters
    ----------
    $fit
    feature : str or int, optional
        A numeric input, by name or position. A column of a matrix goes by its coordinate, or as
        in ``"X[0]"``. By default, the one with the largest effect on the predictor.
    at : dict, optional
        Values for other inputs, in place of their means or commonest levels on the fit's rows. If
        the model is not linear, the default for whole numbers, such as codes, is their median.
    $points
    ci_prob : float, optional
        The probability of the equal-tailed band. By default, the one in ArviZ's ``rcParams``.
    $appearance

    Examples
    --------
    >>> import numpy as np, pmdepth as pmd
    >>> rates = np.array([[0.1], [0.2], [0.3], [0.4], [9.0]])
    >>> decay = lambda rate, X: np.exp(-rate[0] * X["day"])
    >>> fit = pmd.median(rates, {"day": [0.5, 2, 8]}, predictor=decay, family="gaussian")
    >>> line = pmd.plot_curve(fit, "day", backend="none").get_viz("curve", "artist", name="mean")
    >>> np.allclose(line["y"], np.exp(-2 * line["x"]))
    True
    """
    appearance, kwargs = read_arguments(
        backend, visuals, VISUALS, pc_kwargs, plot_collection=plot_collection, labeller=labeller
    )
    require_interval(None, ci_prob)
    if not isinstance(feature, str | int | np.integer | None):
        raise TypeError(
            f"feature is the name or position of one input; got a {type(feature).__name__}. Pass "
            "rows as X=, and see plot_boundary for two inputs."
        )
    fit, problem = as_fit(fit, {"X": X, **kwargs})
    view = Slice.of(problem, feature, at, 1)
    return draw_curves(view, estimators(problem, fit, points).points, ci_prob, appearance)


def draw_curves(
    view: Slice, named: dict[str, Array], ci_prob: float | None, appearance: Appearance
) -> PlotCollection:
    """Draw each estimator's mean response or class probabilities against one feature."""
    classes, styles = view.problem.data.classes, appearance.styles(named)
    x, ci_prob = view.inputs.steps(view.names[0]), read_ci_prob(ci_prob)
    curves = np.array(list(view.curves(x, np.array(list(named.values())))))
    quantiles, panels = view.quantiles(x, ci_prob), _panels(view.problem.data)
    values, outcomes, at_levels, remark = view.dots()
    dots, crowded = {}, len(values) > FEW_DOTS
    if outcomes is not None:
        if classes is not None:
            outcomes = outcomes / outcomes.sum(axis=1, keepdims=True).clip(min=1)
        if at_levels.any() and not at_levels.all():
            dots["in this group"] = values[at_levels, 0], outcomes[at_levels], _RING
        dot = DOT if crowded else DOT._replace(color="#666666", size=3.5)
        dots["observed"] = values[:, 0], outcomes, dot

    size = (880, 220 * len(panels) + 260)
    canvas = Canvas.blank(appearance, size, len(panels), sharex=True)
    for plot, (output, ylabel) in zip(canvas.plots, panels.items(), strict=True):
        suffix = f", {classes[output]}" if classes is not None and len(panels) > 1 else ""
        low, middle, high = quantiles[..., output]
        canvas.fill("band", f"posterior{suffix}", plot, x, low, high, color=PALE_GREY, alpha=0.8)
        for name, (where, observed, style) in dots.items():
            canvas.scatter("rows", name + suffix, plot, where, observed[:, output], style, crowded)
        canvas.line("posterior_median", f"posterior{suffix}", plot, x, middle, _MEDIAN)
        for at, name in reversed(list(enumerate(named))):
            y, style = curves[:, at, output], styles[name]
            canvas.line("curve", f"{name}{suffix}", plot, x, y, style)
            shares = (np.arange(2) + (at + 0.5) / len(named)) / 2
            marked = x.searchsorted(x[0] + shares * np.ptp(x))
            canvas.scatter("marker", f"{name}{suffix}", plot, x[marked], y[marked], style)
        canvas.require(plot, "ylabel", ylabel)
        canvas.describe(plot, ylabel=ylabel)
    canvas.describe(canvas.plots[0], title=view.title(remark if dots else ""))
    canvas.label(canvas.plots[-1], xlabel=view.names[0])
    entries = [LegendEntry(name, style, "marker", "curve") for name, style in styles.items()]
    entries.append(LegendEntry("posterior's median", _MEDIAN, line="posterior_median"))
    swatch = Style(PALE_GREY, "square", size=10)
    entries.append(LegendEntry(f"{100 * ci_prob:g}% band", swatch, "band"))
    entries += [LegendEntry(name, dots[name][2], "rows") for name in reversed(dots)]
    return canvas.finish(entries)


def _panels(data: ModelData) -> dict[int, str]:
    """Return the label of each curve that gets a panel, by its position among the curves."""
    if data.classes is not None:
        panels = {at: f"Probability of {class_name(x)}" for at, x in enumerate(data.classes)}
        # With two classes the probabilities add up to 1, so only the second is drawn.
        return {1: panels[1]} if len(panels) == 2 else panels
    if data.family.name == GENERIC:
        return {0: "Predictor"}
    if not has_mean(data):
        return {0: "Location"}
    location = data.family.location.removeprefix("the ")
    return {0: "Mean response" if data.family.predicts_mean else location[0].upper() + location[1:]}
