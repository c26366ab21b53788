"""`plot_dist`: ArviZ's marginal densities, with the estimators marked."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr

from pmdepth.diagnostics.arguments import require_interval
from pmdepth.fit.median import as_fit
from pmdepth.plots.arguments import Appearance, PlotCollection, Visuals, documented, read_arguments
from pmdepth.plots.backends import vertical_range
from pmdepth.plots.canvas import Canvas, LegendEntry
from pmdepth.plots.labels import labelled
from pmdepth.plots.marginals import Marginals, marginals, marginals_on
from pmdepth.plots.places import GivenFigure
from pmdepth.plots.style import DARK_GREY, GREY, Style
from pmdepth.progress import with_progress

VISUALS = ("dist", "credible_interval", "estimate", "title", "legend")

MAX_PANELS = 100


@documented(VISUALS)
@with_progress("Plotting")
def plot_dist(
    fit: Any,
    X: Any = None,
    *,
    points: Mapping[str, Any] | None = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: Literal["like", "regex"] | None = None,
    coords: Mapping[str, Any] | None = None,
    kind: Literal["kde", "hist", "ecdf"] = "kde",
    ci_prob: float | None = None,
    ci_kind: Literal["eti", "hdi"] | None = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each coefficient's posterior and credible interval, with the estimators under it.

    Draws with importance weights are resampled by them, at evenly spaced quantiles. A figure
    holds up to 100 coefficients; :func:`plot_forest` holds more. The result has one variable,
    ``coef``, along a dimension ``coefficient`` of `summary`'s labels.

    As in :func:`summary`, ``var_names`` may name other variables of the trace, such as a scale. An
    estimator that gives one no value is not drawn there.

    ``plot_collection`` may also be a result of ``arviz_plots.plot_dist``. On either, only the
    estimators are drawn: by default, in every panel whose variable the fit or its trace has.

    Parameters
    ----------
    $fit
    $points
    var_names, filter_vars, coords, kind, ci_prob, ci_kind
        As in ``arviz_plots.plot_dist``. A coefficient that is the same in all draws has no
        density, and gets only its markers.
    $appearance

    Examples
    --------
    >>> import numpy as np, pmdepth as pmd
    >>> draws = np.random.default_rng(0).gamma(2.0, size=(4, 100, 2))
    >>> pc = pmd.plot_dist(draws, np.eye(2), family="gaussian", backend="none")
    >>> pc.viz["plot"]["coef"].size
    2
    """
    import arviz_plots
    from arviz_base import rc_context, rcParams

    appearance, kwargs = read_arguments(
        backend, visuals, VISUALS, pc_kwargs, plot_collection=plot_collection, labeller=labeller
    )
    if kind not in ("kde", "hist", "ecdf"):
        raise ValueError(f"kind must be 'kde', 'hist' or 'ecdf'; got {kind!r}.")
    require_interval(ci_kind, ci_prob)
    given, selection = GivenFigure.of(appearance, "dist"), (var_names, filter_vars, coords)
    fit, problem = as_fit(fit, {"X": X, **kwargs})
    if given is not None:
        shown, places = marginals_on(given, fit, problem, points, selection)
        canvas = Canvas(given.pc, [place.plot for place in places], appearance)
        return canvas.finish(_mark(canvas, appearance, shown))
    shown = marginals(fit, problem, points, selection, MAX_PANELS)
    sample, labels = shown.draws(), shown.chosen.labels()

    count = len(labels)
    near_square = max(3, min(math.ceil(count**0.5), 5))
    columns = min(count, appearance.pc_kwargs.get("col_wrap", near_square))
    size = (max(270 * columns, 450) + 220, 190 * math.ceil(count / columns) + 90)
    ci_prob = ci_prob or rcParams["stats.ci_prob"]
    # Resampling repeats draws, which the default bandwidth would take for sharp modes.
    stats = {"bw": "silverman"} if kind == "kde" and problem.data.weights is not None else {}
    chains, draws, _ = sample.shape
    axes = {"chain": np.arange(chains), "draw": np.arange(draws), "coefficient": labels}
    posterior = xr.Dataset({"coef": (tuple(axes), sample)}, axes)
    with rc_context({"plot.max_subplots": MAX_PANELS}):
        pc = arviz_plots.PlotCollection.wrap(
            posterior,
            cols=["__variable__", "coefficient"],
            col_wrap=columns,
            backend=appearance.backend,
            figure_kwargs=appearance.figure_kwargs(size),
        )
    canvas = Canvas(pc, pc.viz["plot"]["coef"].values, appearance)
    varies = np.ptp(sample, axis=(0, 1)) > 0
    if varies.any():
        varying = posterior.isel(coefficient=varies)
        arviz_plots.plot_dist(
            varying,
            plot_collection=pc,
            ci_prob=ci_prob,
            ci_kind=ci_kind,
            kind=kind,
            sample_dims=["chain", "draw"],
            stats={"dist": stats},
            visuals={
                "dist": canvas.restyled("dist", {"color": GREY}),
                "credible_interval": canvas.restyled("credible_interval", {"color": DARK_GREY}),
                "point_estimate": False,
                "point_estimate_text": False,
                "title": False,
                "remove_axis": False,
            },
        )

    entries = _mark(canvas, appearance, shown)
    for at, (entry, plot) in enumerate(zip(shown.entries, canvas.plots, strict=True)):
        canvas.drawing.places[entry.key] = at, 0.0
        canvas.describe(plot, title=textwrap.fill(labelled(entry, appearance.labeller), 32))
        if appearance.backend == "matplotlib":
            plot.locator_params(axis="x", nbins=3)  # With more ticks, long numbers overlap.
        if kind == "ecdf":
            canvas.name_rows(plot, [0, 0.5, 1], [0, 0.5, 1])
        else:
            canvas.backend.remove_axis(plot, axis="y")
    entries.append(LegendEntry(shown.note, Style(GREY), line="dist"))
    interval = f"{100 * ci_prob:g}% interval"
    entries.append(LegendEntry(interval, Style(DARK_GREY), line="credible_interval"))
    return canvas.finish(entries)


def _mark(canvas: Canvas, appearance: Appearance, shown: Marginals) -> list[LegendEntry]:
    """Mark the estimators under what each entry's plot holds, and return the legend's entries."""
    styles = appearance.styles(shown.points)
    for at, (label, plot) in enumerate(zip(shown.chosen.labels(), canvas.plots, strict=True)):
        low, high = vertical_range(appearance.backend, plot)
        for level, (name, point) in enumerate(shown.points.items(), 1):
            if not np.isnan(point[at]):
                y = low - 0.11 * level * (high or 1)
                canvas.scatter("estimate", f"{name}, {label}", plot, point[at], y, styles[name])
    return [LegendEntry(name, style, "estimate") for name, style in styles.items()]
