"""`plot_bag`: the depth regions of two parameters, with the estimators marked."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.draws import WeightedDraws
from pmdepth.diagnostics.estimators import RESERVED_NAMES, averages, estimators, named_points
from pmdepth.fit.median import as_problem
from pmdepth.fit.result import FittedModel
from pmdepth.messages import listed
from pmdepth.plots.arguments import PlotCollection, Visuals, documented, read_arguments
from pmdepth.plots.canvas import Canvas, LegendEntry
from pmdepth.plots.labels import entries_of
from pmdepth.plots.style import DARK_GREY, GREY, Style
from pmdepth.progress import with_progress
from pmdepth.tukey.interface import Sample, as_sample
from pmdepth.tukey.median import median_vector
from pmdepth.tukey.regions import bagplot
from pmdepth.tukey.whitening import WhitenedDraws
from pmdepth.votes.result import VoteMedian

VISUALS = ("region", "outline", "draws", "estimator", "xlabel", "ylabel", "legend")

#: More draws than this would hide the regions, so a random subset of them is drawn.
MAX_DRAWS_DRAWN = 1_000

_DOT, _OUTLIER = Style(GREY, size=1.5), Style(DARK_GREY, size=3.0, hollow=True)
_LOOP = Style(GREY, linestyle="dotted")
# The grey levels of the widest region and the narrowest.
_LIGHT, _DARK = 232, 196


@documented(VISUALS)
@with_progress("Plotting")
def plot_bag(
    draws: Any,
    *,
    points: Mapping[str, Any] | None = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: Literal["like", "regex"] | None = None,
    coords: Mapping[str, Any] | None = None,
    ci_probs: float | Sequence[float] = (0.5, 0.9),
    log_weights: Any = None,
    smooth: bool = True,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the Tukey depth regions of two parameters, and mark the estimators.

    The bag is the region that holds half of the posterior. Draws outside the bag scaled by 3 about
    the Tukey median are outliers, and the loop is the convex hull of all other draws. The Tukey
    median is exact for these two parameters, and can differ from that of all parameters jointly.

    Parameters
    ----------
    draws : array, DataFrame, trace or PredicateMedian
        As for :func:`tukey_depth`. With a fit, its predicate median and MAP are marked too.
    points : dict, optional
        More points to mark, by name. With a fit each is a hypothesis, as in :func:`depth`;
        otherwise it is one point, as in :func:`tukey_depth`.
    var_names, filter_vars, coords : optional
        They must pick two scalar parameters, as in ``arviz.summary``; ``var_names`` may also be two
        labels such as ``"beta[age]"``. By default, the first two.
    ci_probs : float or sequence of float, default (0.5, 0.9)
        For each, the smallest depth region that holds this share of the posterior is shaded.
    log_weights, smooth
        As for :func:`tukey_depth`. The regions and estimators are weighted; the dots are not.
    $appearance

    Examples
    --------
    >>> import pmdepth as pmd
    >>> pc = pmd.plot_bag([[0, 0], [0, 2], [2, 0], [100, 100]], backend="none")
    >>> pc.get_viz("estimator", "artist", name="tukey_median")["x"].round(6)
    array([1.])
    """
    appearance, _ = read_arguments(
        backend,
        visuals,
        VISUALS,
        pc_kwargs,
        passed_to=(),
        plot_collection=plot_collection,
        labeller=labeller,
    )
    shares = _shares(ci_probs)
    points = named_points(points, ("tukey_median", *RESERVED_NAMES))
    problem = as_problem(draws, {}) if isinstance(draws, FittedModel | VoteMedian) else None
    sample, labels = _two_parameters(draws, var_names, filter_vars, coords, log_weights, smooth)
    columns = [sample.coefficients.labels.index(label) for label in labels]
    pair = sample.draws[..., columns]
    space = WhitenedDraws.of(pair, sample.weights)
    if space.rank < 2:
        raise ValueError(
            f"The draws of {listed(labels)} lie on one line, so they have no regions to draw. "
            "Pick two parameters that are not perfectly correlated."
        )
    named = {"tukey_median": median_vector(pair, sample.weights)}
    if problem is not None:
        columns = [problem.data.coefficients.labels.index(label) for label in labels]
        vectors = estimators(problem, draws, points).points
    else:
        named |= averages(WeightedDraws.of(pair, sample.weights))
        vectors = {name: _one_point(sample, name, point) for name, point in points.items()}
    named |= {name: vector[columns] for name, vector in vectors.items()}
    regions, outlying, loop = bagplot(space, named["tukey_median"], shares)

    canvas = Canvas.blank(appearance, (860, 560))
    (plot,), styles = canvas.plots, appearance.styles(named)
    entries = [LegendEntry(name, style, "estimator") for name, style in styles.items()]
    greys = np.linspace(_DARK, _LIGHT, len(shares)).astype(int)[::-1]
    for share, (depth, corners), grey in zip(shares, regions, greys, strict=True):
        name, color = f"{100 * share:g}%", "#" + 3 * f"{grey:02x}"
        canvas.fill("region", name, plot, *_lower_and_upper(corners), color=color, alpha=1)
        canvas.line("outline", name, plot, *_closed(corners), Style(GREY))
        swatch = Style(color, "square", size=10)
        entries.append(LegendEntry(f"{name} region, depth {depth:.2g}", swatch, "region"))
    canvas.line("outline", "loop", plot, *_closed(loop), _LOOP)
    entries.append(LegendEntry("loop", _LOOP, line="outline"))

    inner, label = space.draws[~outlying], "draws"
    if len(inner) > MAX_DRAWS_DRAWN:
        label = f"{MAX_DRAWS_DRAWN:,} of {len(inner):,} draws"
        inner = np.random.default_rng(0).choice(inner, MAX_DRAWS_DRAWN, replace=False)
    _dots(canvas, "inner", inner, _DOT)
    entries.append(LegendEntry(label, _DOT._replace(size=3), "draws"))
    if outlying.any():
        _dots(canvas, "outliers", space.draws[outlying], _OUTLIER)
        entries.append(LegendEntry(f"outliers ({outlying.sum():,})", _OUTLIER, "draws"))
    for name in reversed(named):
        x, y = named[name]
        canvas.scatter("estimator", name, plot, x, y, styles[name])
    across, up = entries_of(sample.coefficients, map(sample.coefficients.labels.index, labels))
    canvas.label(plot, xlabel=across, ylabel=up)
    return canvas.finish(entries)


def _shares(ci_probs: Any) -> list[float]:
    """Return the probabilities of the regions, the largest first."""
    shares = np.ravel(ci_probs)
    if shares.dtype.kind != "f" or not len(shares) or not ((shares > 0) & (shares < 1)).all():
        raise ValueError(f"ci_probs must be numbers between 0 and 1; got {ci_probs!r}.")
    return sorted(set(shares.tolist()), reverse=True)


def _two_parameters(
    draws: Any, var_names: Any, filter_vars: str | None, coords: Any, log_weights: Any, smooth: bool
) -> tuple[Sample, list[str]]:
    """Read the draws, and return them with the labels of the two values to plot."""
    names = [var_names] if isinstance(var_names, str) else list(var_names or ())
    by_label = filter_vars is None and any(str(name).endswith("]") for name in names)
    sample = as_sample(
        draws, None if by_label else var_names, filter_vars, coords, log_weights, smooth
    )
    known = sample.coefficients.labels
    labels = names if by_label else known if names or coords else known[:2]
    if len(labels) != 2 or not set(labels) <= set(known):
        raise ValueError(
            f"A bagplot shows two values; got {listed(labels)}. Pass two of {listed(known)} as "
            "var_names."
        )
    return sample, labels


def _one_point(sample: Sample, name: str, point: Any) -> Array:
    values = sample.read_points(point)
    if values.size != sample.coefficients.size:
        raise ValueError(f"The point {name!r} has shape {values.shape}. Give each point a name.")
    return values.ravel()


def _dots(canvas: Canvas, name: str, values: Array, style: Style) -> None:
    canvas.scatter("draws", name, canvas.plots[0], values[:, 0], values[:, 1], style, under=True)


def _closed(corners: Array) -> tuple[Array, Array]:
    x, y = np.vstack([corners, corners[:1]]).T
    return x, y


def _lower_and_upper(corners: Array) -> tuple[Array, Array, Array]:
    """Return a convex polygon as its lowest and highest y at the x of each corner."""
    (x, y), (next_x, next_y) = corners.T, np.roll(corners, -1, axis=0).T
    stops = np.unique(x)[:, None]
    spanned = (np.minimum(x, next_x) <= stops) & (stops <= np.maximum(x, next_x))
    heights = y + (next_y - y) * (stops - x) / np.where(next_x == x, np.inf, next_x - x)
    heights = np.where(spanned, heights, np.nan)
    return stops[:, 0], np.nanmin(heights, axis=1), np.nanmax(heights, axis=1)
