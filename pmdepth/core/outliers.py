"""The span of the draws, and the outlying draws that must not set its scale.

Margins, ties and the solver's tolerance are all measured in posterior standard deviations. One
draw at 1e9, or one chain stuck far away, would inflate those until every other draw looked tied.
Depth is still counted on the original draws. Outliers are moved only to estimate the scale.
"""

import numpy as np
from scipy.linalg import lapack

from pmdepth.core.arrays import Array, chunks, resampled, weighted_median

#: The relative rounding error allowed in a sum of products: a few hundred units in the last place.
ROUNDING = 1e-13

#: No draw is an outlier unless the root mean square distance from the middle of the draws is this
#: many times the median distance. Ordinary skewed and heavy-tailed posteriors stay below it.
INFLATION = 50.0

#: If `INFLATION` is exceeded, the draws beyond this many median distances are the outliers.
FAR = 10.0

#: Mahalanobis distances are used only if there are at least this many draws for each coefficient.
DRAWS_A_COEFFICIENT = 16

#: The most directions that are whitened. The time grows with their cube.
MAX_RANK = 5_000

#: With more coefficients than this, a draw's distance is measured only in those of widest range.
MEASURED = 500

#: Past this inflation, as `clip_tails` defines it, distinct values would be counted as tied.
UNUSABLE = 1e5

#: From this many coefficients on, `span` tests for full rank in order to avoid a slow SVD.
MANY_COEFFICIENTS = 1_000


def pull_in_outliers(draws: Array, weights: Array) -> tuple[Array, Array]:
    """Return the draws with outliers moved to a typical distance, and which draws those are.

    Each moves along the line to a central draw, so the span of the draws stays as it is.
    """
    seen = draws if draws.shape[1] <= MEASURED else draws[:, _widest_ranging(draws, weights)]
    central = _marginal_distances(seen - weighted_median(seen, weights), weights).argmin()
    deviations = seen - seen[central]
    distances = _marginal_distances(deviations, weights)
    if seen is draws and len(draws) >= DRAWS_A_COEFFICIENT * draws.shape[1]:
        distances = np.maximum(distances, _joint_distances(draws, deviations, weights, distances))
    mean_square = weights @ np.square(distances.clip(max=1e100)) / weights.sum()
    outlying = (distances > FAR) & (mean_square > INFLATION**2)
    if outlying.any():
        draws, anchor = np.array(draws), draws[central]
        draws[outlying] = anchor + (draws[outlying] - anchor) / distances[outlying, None]
    return draws, outlying


def clip_tails(draws: Array, weights: Array) -> tuple[Array, Array, float]:
    """Return the draws with far entries moved in, which draws had any, and the worst inflation.

    Among many heavy-tailed coefficients most draws are far out in one, so moving whole draws does
    not help. Moving entries does, but it changes a span of less than full rank. A coefficient's
    inflation is its root mean square deviation, divided by the 90th percentile of its deviations.
    """
    clipped, moved, worst = draws, np.zeros(len(draws), bool), 1.0
    wide, even = np.flatnonzero(_ranges(draws, weights) > INFLATION), resampled(weights, len(draws))
    for part in chunks(len(wide), len(draws)):
        columns = draws[:, wide[part]]
        middle = weighted_median(columns, weights)
        sizes = np.abs(columns - middle)
        ordered = np.sort(sizes[even].T)
        # The median and the 90th percentile of the deviations that exceed rounding.
        apart = (ordered > ROUNDING * np.abs(middle)[:, None]).sum(axis=1)
        typical, bulk = (ordered[np.arange(len(apart)), -1 - apart // k] for k in (2, 10))
        rms = np.hypot.reduce(sizes * np.sqrt(weights / weights.sum())[:, None])
        far = (sizes > FAR * bulk) & (rms > INFLATION * typical) & (apart > 0)
        if (which := far.any(axis=0)).any():
            clipped = np.array(draws) if clipped is draws else clipped
            moved_in = middle + np.sign(columns - middle) * bulk
            clipped[:, wide[part]] = np.where(far, moved_in, columns)
            moved |= far.any(axis=1)
            worst = max(worst, (rms[which] / bulk[which]).max())
    return clipped, moved, worst


def require_usable(inflation: float) -> None:
    """Refuse draws whose scale is so inflated that their depths cannot be counted."""
    if inflation > UNUSABLE:
        raise ValueError(
            f"The tails of the draws make a coefficient's standard deviation {inflation:.0e} times "
            "its usual deviation, and the draws do not vary in every direction, so their depths "
            "cannot be counted exactly. Use priors with lighter tails, or more draws than "
            "coefficients, with no coefficient that the others determine."
        )


def require_whitenable(n_draws: int, size: int) -> None:
    """Refuse draws that would take hours to whiten and to search."""
    if min(n_draws, size) > MAX_RANK:
        raise ValueError(
            f"The model has {size:,} coefficients and {n_draws:,} draws. Unless the coefficients "
            f"are group effects, of which a row uses few, one of the two numbers must be at most "
            f"{MAX_RANK:,}. Thin the draws, as with idata.sel(draw=slice(None, None, 10))."
        )


def span(centred: Array, magnitude: Array) -> tuple[Array, Array]:
    """Return a whitening basis of the directions that vary by more than rounding explains.

    ``centred`` holds the deviations from the mean times the root of each draw's share, and
    ``magnitude`` the mean absolute value of each coefficient. The second result is the rounding
    error of each coefficient, with the variation that the basis leaves out.
    """
    sd = np.linalg.norm(centred, axis=0)
    varies = sd > ROUNDING * magnitude
    triangle = np.linalg.qr(centred[:, varies] / sd[varies], mode="r")
    if _surely_full_rank(triangle, magnitude[varies] / sd[varies]):
        axes = np.zeros((len(sd), len(triangle)))
        axes[varies] = sd[varies, None] * triangle.T
        return axes, ROUNDING * magnitude + np.where(varies, 0, sd)
    _, lengths, directions = np.linalg.svd(triangle, full_matrices=False)
    real = lengths > ROUNDING * (np.abs(directions) @ (magnitude[varies] / sd[varies]))
    axes = np.zeros((len(sd), len(lengths)))
    axes[varies] = sd[varies, None] * directions.T * lengths
    left_out = np.where(varies, np.abs(axes[:, ~real]).sum(axis=1), sd)
    return axes[:, real], ROUNDING * magnitude + left_out


def _surely_full_rank(triangle: Array, magnitude: Array) -> bool:
    """Tell whether a large triangular factor has full rank, from its inverse and not its SVD."""
    if not MANY_COEFFICIENTS <= len(triangle) == triangle.shape[1]:
        return False
    inverse, singular = lapack.dtrtri(triangle)
    most = np.abs(inverse).max() * len(inverse)  # No singular value of the inverse exceeds this.
    return not singular and bool(most < 1 / (ROUNDING * np.linalg.norm(magnitude)))


def _widest_ranging(draws: Array, weights: Array) -> Array:
    """Return the positions of the coefficients that are the likeliest to have outliers."""
    ranges = _ranges(draws, weights)
    return np.argsort(-ranges)[: np.clip((ranges > INFLATION).sum(), MEASURED // 4, 4 * MEASURED)]


def _ranges(draws: Array, weights: Array) -> Array:
    """Return each coefficient's range, divided by its median absolute deviation in a few draws."""
    few = draws[resampled(weights, 31)]
    typical = weighted_median(np.abs(few - weighted_median(few, np.ones(31))), np.ones(31))
    ranges = np.ptp(draws, axis=0)
    return ranges / (typical + 1e-12 * ranges + 1e-300)


def _marginal_distances(deviations: Array, weights: Array) -> Array:
    """Return each draw's largest scaled deviation in any coefficient, divided by their median."""
    sizes = np.abs(deviations)
    return _relative(_relative(sizes, weights).max(axis=1), weights)


def _joint_distances(draws: Array, deviations: Array, weights: Array, marginal: Array) -> Array:
    """Return Mahalanobis distances in the central half's covariance, divided by their median.

    They find a draw that is ordinary in each coefficient, but breaks a strong correlation.
    """
    central = marginal <= 1
    shares = weights[central] / weights[central].sum()
    basis, _ = span(deviations[central] * np.sqrt(shares)[:, None], shares @ np.abs(draws[central]))
    sd = np.linalg.norm(basis, axis=1)
    sd[sd == 0] = np.inf
    white = deviations / sd @ np.linalg.pinv(basis / sd[:, None], rcond=0).T
    return _relative(np.hypot.reduce(white, axis=1, initial=0), weights)


def _relative(sizes: Array, weights: Array) -> Array:
    """Divide each column by its median. Where over half of it is zero, use the others' median."""
    columns = sizes.reshape(len(sizes), -1)
    typical = weighted_median(columns, weights)
    for at in np.flatnonzero(typical == 0):
        positive = columns[:, at] > 0
        typical[at] = (
            weighted_median(columns[positive, at], weights[positive]) if positive.any() else 1
        )
    return (columns / typical).reshape(sizes.shape)
