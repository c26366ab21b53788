"""`plot_compare`: the estimators' depths, with their Monte Carlo errors and their upper bound."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.draws import SHARE_TIE
from pmdepth.diagnostics.compare import compare, compare_depths
from pmdepth.fit.median import median
from pmdepth.fit.result import FittedModel
from pmdepth.messages import listed
from pmdepth.plots.arguments import PlotCollection, Visuals, documented, read_arguments
from pmdepth.plots.canvas import Canvas, LegendEntry
from pmdepth.plots.style import CEILING_STYLE, DARK_GREY, Style
from pmdepth.progress import with_progress

VISUALS = ("depth", "error_bar", "heldout", "ceiling", "title", "xlabel", "legend")

#: The half-width of a bar in Monte Carlo standard errors, for about 95% coverage.
BAR_ERRORS = 2


@documented(VISUALS)
@with_progress("Plotting")
def plot_compare(
    fit: Any,
    X: Any = None,
    *,
    points: Mapping[str, Any] | None = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each estimator's depth with its Monte Carlo error, against the ceiling.

    The numbers are those of :func:`compare`. A bar reaches two ``depth_mcse`` either way, a hollow
    marker is ``depth_heldout``, and the ceiling is the depth of the vote, which no hypothesis
    exceeds on the same draws. Bars and hollow markers describe other samples of draws, so they
    can exceed the ceiling, and the title then says so. What the table leaves blank is not drawn.
    ``fit`` may also be the table from :func:`compare`, or a result of :func:`median_from_votes`.

    Parameters
    ----------
    $fit
    $points
    $appearance

    Examples
    --------
    >>> import numpy as np, pmdepth as pmd
    >>> draws = np.array([[1.0], [2.0], [3.0], [-100.0]])
    >>> pc = pmd.plot_compare(draws, [[1.0]], family="bernoulli", backend="none")
    >>> pc.get_viz("depth", "artist", name="mean")["x"]
    array([0.25])
    """
    appearance, kwargs = read_arguments(
        backend, visuals, VISUALS, pc_kwargs, (compare, median), plot_collection=plot_collection
    )
    table, ceiling = _depths(fit, {"X": X, "points": points, **kwargs})
    styles = appearance.styles(table.index)
    remark = _past_ceiling(table, ceiling)

    height = 42 * len(table) + 150 + 20 * len(remark)
    canvas = Canvas.blank(appearance, (860, height))
    (plot,) = canvas.plots
    heights = canvas.rows(plot, list(table.index))
    ends = heights.min() - 0.6, 0.6
    if ceiling is not None:
        canvas.line("ceiling", "vote", plot, [ceiling, ceiling], ends, CEILING_STYLE)
    for y, (name, depth, error, heldout) in zip(heights, table.itertuples(), strict=True):
        style = styles[name]
        if np.isfinite(error):
            bar = np.clip([depth - BAR_ERRORS * error, depth + BAR_ERRORS * error], 0, 1)
            canvas.line("error_bar", name, plot, bar, [y, y], style._replace(linestyle="solid"))
        if np.isfinite(heldout):
            canvas.scatter("heldout", name, plot, heldout, y - 0.28, style._replace(hollow=True))
        canvas.scatter("depth", name, plot, depth, y, style)
    canvas.describe(plot, xlabel="Depth: the share of the posterior that agrees, on the worst row")
    if remark or appearance.visuals["title"]:
        canvas.describe(plot, title="\n".join(remark))

    grey = Style(DARK_GREY)
    entries = [LegendEntry("depth", grey, "depth")]
    if table["depth_mcse"].notna().any() and canvas.shows("error_bar"):
        entries = [LegendEntry(f"depth ± {BAR_ERRORS} MCSE", grey, "depth", "error_bar")]
    if table["depth_heldout"].notna().any():
        entries.append(LegendEntry("on held-out draws", grey._replace(hollow=True), "heldout"))
    if ceiling is not None:
        entries.append(LegendEntry(f"ceiling, {ceiling:.4f}", CEILING_STYLE, line="ceiling"))
    return canvas.finish(entries)


def _past_ceiling(table: pd.DataFrame, ceiling: float | None) -> list[str]:
    """Return lines of text that explain whatever is drawn past the ceiling."""
    if ceiling is None:
        return []
    ends = {
        "a bar": (table["depth"] + BAR_ERRORS * table["depth_mcse"]).clip(upper=1),
        "a hollow marker": table["depth_heldout"],
    }
    past = " or ".join(name for name, x in ends.items() if (x > ceiling + SHARE_TIE).any())
    text = f"{past.capitalize()} can pass the ceiling, which holds for these draws only. "
    return textwrap.wrap(text + "Other draws would give another.", 56) if past else []


def _depths(fit: Any, arguments: dict[str, Any]) -> tuple[pd.DataFrame, float | None]:
    """Return the estimators' rows of the table, and the depth of the majority vote."""
    given = {name: value for name, value in arguments.items() if value is not None}
    # A table from compare has named rows, whereas a DataFrame of draws has numbered ones.
    named_rows = isinstance(fit, pd.DataFrame) and any(isinstance(x, str) for x in fit.index)
    if named_rows and given:
        raise TypeError(f"{listed(given)} cannot be given with a table. Pass them to pmd.compare.")
    if isinstance(fit, FittedModel) and set(given) <= {"points"}:
        table = compare_depths(fit, given.get("points"))
    else:
        table = fit if named_rows else compare(fit, **given)
    table = table.reindex(columns=["depth", "depth_mcse", "depth_heldout"]).astype(float)
    table = table.dropna(subset="depth")
    rows = table.drop(index="vote", errors="ignore")
    if rows.empty:
        raise ValueError("The table has no estimator with a depth. Pass one from pmd.compare.")
    return rows, float(table.loc["vote", "depth"]) if "vote" in table.index else None
