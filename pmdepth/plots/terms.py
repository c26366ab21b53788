"""`plot_terms`: what each further term adds to a small model."""

from dataclasses import replace
from typing import Any

import numpy as np

from pmdepth.core.depth import rows_against_vote
from pmdepth.fit.median import as_fit, solve
from pmdepth.fit.result import path_of
from pmdepth.plots.arguments import PlotCollection, Visuals, documented, read_arguments
from pmdepth.plots.canvas import Canvas, LegendEntry
from pmdepth.plots.labels import term_labels
from pmdepth.plots.style import PALE_GREY, Style
from pmdepth.progress import with_progress

VISUALS = ("depth", "differs", "distance", "marker", "term", "guide", "title", "xlabel", "legend")

#: The most terms that are drawn, if the fit has no ``max_terms``.
DEFAULT_TERMS = 10

#: The heights, in pixels, of a panel with a curve and of the row of one term.
PANEL_HEIGHT, TERM_HEIGHT = 150, 20


@documented(VISUALS)
@with_progress("Plotting")
def plot_terms(
    fit: Any,
    X: Any = None,
    *,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the best model of each number of terms, beside the full median.

    The first panel has the depth. The second has the rows that are decided against the vote; for
    values, it has the root mean square distance from the full median's linear predictor, in
    posterior standard deviations. The third marks the terms that each model uses. Models are drawn
    up to the fit's ``max_terms``, or up to 10 terms if it has none.

    Parameters
    ----------
    $fit
    $appearance

    Examples
    --------
    >>> import numpy as np, pmdepth as pmd
    >>> draws = np.array([[1.0, -1.0], [2.0, -2.0], [3.0, -1.0], [-1.0, -3.0]])
    >>> rows = [[1.0, 0.1], [0.1, 1.0]]
    >>> pc = pmd.plot_terms(draws, rows, family="bernoulli", max_terms=2, backend="none")
    >>> pc.get_viz("depth", "artist", name="predicate_median")["y"].tolist()
    [0.25, 0.25, 0.75]
    """
    appearance, kwargs = read_arguments(
        backend, visuals, VISUALS, pc_kwargs, plot_collection=plot_collection, labeller=labeller
    )
    names_terms = kwargs.get("keep") is not None or kwargs.get("exclude") is not None
    if names_terms and kwargs.get("max_terms") is None:
        kwargs["max_terms"] = DEFAULT_TERMS
    fit, problem = as_fit(fit, {"X": X, **kwargs})
    path = path_of(fit) or path_of(solve(replace(problem, max_terms=DEFAULT_TERMS), quietly=True))
    assert path is not None
    solutions = [*(model.solution for model in path.models), path.full]
    panels = {"depth": ("Depth", np.array([solution.depth for solution in solutions]))}
    if problem.predicates == "decision":
        points = np.array([solution.point for solution in solutions])
        counts = rows_against_vote(problem.posterior, problem.blocks().at(points))
        title = f"Rows against the vote, of {len(problem.data.design):,}"
        panels["differs"] = title, np.asarray(counts)
    else:
        losses = np.array([*(model.loss for model in path.models), 0])
        panels["distance"] = "Distance from the full median, in posterior sd", np.sqrt(2 * losses)

    sizes = path.first_size + np.arange(len(path.models))
    names = list(dict.fromkeys(name for model in path.models for name in model.terms))
    heights = [PANEL_HEIGHT, PANEL_HEIGHT, max(len(names), 3) * TERM_HEIGHT]
    size = (900, sum(heights) + 120)
    canvas = Canvas.blank(appearance, size, 3, sharex=True, height_ratios=heights)
    small, full = appearance.styles(["predicate_median", "full_median"]).values()
    ends = sizes[0] - 0.5, sizes[-1] + 0.5
    for plot, (visual, (title, values)) in zip(canvas.plots, panels.items(), strict=False):
        canvas.line(visual, "full_median", plot, ends, [values[-1]] * 2, full)
        canvas.line(visual, "predicate_median", plot, sizes, values[:-1], small)
        canvas.scatter("marker", visual, plot, sizes, values[:-1], small)
        canvas.require(plot, "measure", visual)
        canvas.describe(plot, title=title)
        reach = values.max() or 1
        canvas.limit(plot, x=ends, y=(-0.08 * reach, 1.1 * reach))

    plot = canvas.plots[-1]
    labels = term_labels(names, problem.data.coefficients, appearance.labeller)
    for y, name in zip(canvas.rows(plot, names, labels), names, strict=True):
        used = sizes[[name in model.terms for model in path.models]]
        canvas.line("guide", name, plot, ends, [y, y], Style(PALE_GREY, width=0.8))
        canvas.scatter("term", name, plot, used, np.full(len(used), y), small)
    canvas.limit(plot, x=ends)
    canvas.whole_ticks(plot)
    canvas.describe(plot, title="Terms used", xlabel="Number of terms allowed")
    full_label = f"full median, {len(path.columns)} terms"
    # The legend takes its line style from the first panel whose line is shown.
    line = next(filter(canvas.shows, panels), None)
    of_small = LegendEntry("small model", small, "marker", line)
    return canvas.finish([of_small, LegendEntry(full_label, full, line=line)])
