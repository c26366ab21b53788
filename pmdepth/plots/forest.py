"""`plot_forest`: ArviZ's forest of credible intervals, with the estimators marked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from pmdepth.fit.median import as_fit
from pmdepth.plots.canvas import Canvas, apply_ratios, figure_options
from pmdepth.plots.legend import CHARACTER_WIDTH, LegendEntry
from pmdepth.plots.marginals import marginals
from pmdepth.plots.style import GREY, PALE_GREY, Style, backend_name, escape, estimator_styles
from pmdepth.tables.arguments import require_interval

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

MAX_FOREST_ROWS = 500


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
    backend: str | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> PlotCollection:
    """Plot each coefficient's credible intervals on one axis, with the estimators on them.

    Draws with importance weights are pooled over chains and resampled by the weights, at evenly
    spaced quantiles. A figure holds up to 500 coefficients.

    Parameters
    ----------
    fit : PredicateMedian or trace
        A result of :func:`median`, or its first argument.
    points : dict, optional
        More hypotheses by name, each as in :func:`depth`.
    combined : bool, default True
        Pool the chains. False draws intervals for each, which shows one that is stuck.
    var_names, filter_vars, coords, ci_probs, ci_kind, backend, figure_kwargs
        As in ``arviz_plots.plot_forest``.
    X, **kwargs
        With a trace, the other arguments of :func:`median`.

    Returns
    -------
    PlotCollection
        It has one variable, ``coef``, along a dimension ``coefficient`` of `summary`'s labels.

    Examples
    --------
    >>> import numpy as np, pmdepth as pmd
    >>> draws = np.array([[1.0], [2.0], [3.0], [4.0], [100.0]])
    >>> pc = pmd.plot_forest(draws, [[1.0]], family="gaussian", backend="none")
    >>> pc.get_viz("estimate", "artist", name="mean")["x"]
    array([22.])
    """
    import arviz_plots
    from arviz_base import rcParams

    backend = backend_name(backend)
    if ci_probs is None:
        outer = rcParams["stats.ci_prob"]
        ci_probs = (0.5 if outer > 0.5 else outer / 2, outer)
    if np.shape(ci_probs) != (2,) or ci_probs[0] > ci_probs[1]:
        raise ValueError(f"ci_probs must be two probabilities, the lesser first; got {ci_probs!r}.")
    require_interval(ci_kind, *ci_probs)
    fit, problem = as_fit(fit, {"X": X, **kwargs})
    shown = marginals(fit, problem, points, (var_names, filter_vars, coords), MAX_FOREST_ROWS)

    count, combined = len(shown.labels), combined or shown.draws.sizes["chain"] == 1
    widths = [CHARACTER_WIDTH * max(map(len, shown.labels)) + 20, 560]
    size = (sum(widths) + 220, max((26 if combined else 44) * count + 120, 260))
    trunk = Style(PALE_GREY, width=7) if combined else Style(GREY, width=3)
    options = figure_options(size, figure_kwargs, width_ratios=widths)
    pc = arviz_plots.plot_forest(
        # arviz-plots 0.8 ignores a labeller here, so the coordinates themselves are escaped.
        shown.draws.assign_coords(coefficient=[escape(x, backend) for x in shown.labels]),
        sample_dims=["chain", "draw"],
        combined=combined,
        ci_probs=ci_probs,
        ci_kind=ci_kind,
        labels=["coefficient"],
        backend=backend,
        visuals={
            "trunk": {"color": trunk.color, "width": trunk.width},
            "twig": {"color": GREY, "width": 1},
            "labels": {"horizontal_align": "right", "size": 10 if backend == "matplotlib" else 13},
            "point_estimate": False,
            "ticklabels": False,
        },
        figure_kwargs=options,
    )
    apply_ratios(pc, options)

    canvas, styles = Canvas(pc, pc.viz["plot"].values.ravel()), estimator_styles(shown.points)
    names, forest = canvas.plots
    heights = pc.aes["y"]["mapping" if "mapping" in pc.aes["y"] else "coef"]
    heights = heights.mean([dim for dim in heights.dims if dim != "coefficient"]).values
    # Estimators often coincide, so each has a height of its own, and the median lies on top.
    shifts = np.linspace(0.2, -0.2, len(styles))
    for shift, name in reversed(list(zip(shifts, styles, strict=True))):
        style = styles[name]._replace(size=0.85 * styles[name].size)
        canvas.scatter("estimate", name, forest, shown.points[name], heights + shift, style)
    canvas.limit(names, x=(-1, 0.02))
    for plot in canvas.plots:
        canvas.limit(plot, y=(heights.min() - 0.7, heights.max() + 0.7))
    if backend == "bokeh":
        # A limit replaces Bokeh's shared range, which keeps the names in step as one zooms.
        names.y_range = forest.y_range
        names.grid.visible, names.outline_line_color = False, None
    canvas.backend.remove_axis(names, axis="both")
    canvas.label(forest, xlabel=f"Credible intervals of the {shown.note}")
    entries = [LegendEntry(name, style) for name, style in styles.items()]
    entries.append(LegendEntry(f"{100 * ci_probs[0]:g}% interval", trunk, marker=False, line=True))
    entries.append(
        LegendEntry(
            f"{100 * ci_probs[1]:g}% interval", Style(GREY, width=1), marker=False, line=True
        )
    )
    return canvas.finish(entries)
