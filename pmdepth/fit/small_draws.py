"""Projecting the posterior's draws on the terms that a small model keeps.

The projected draws solve the score equations of a Kullback-Leibler projection: for each kept column
x, the sum of x times the mean prediction is that of the full posterior. So with an intercept, the
totals on the fit's rows agree. Deviations are those of projecting each draw alone, to first order.
A slope whose draws have one sign keeps it in every projected draw, and gives up its own equation.
So does a direction that the rows barely see: a ridge holds each draw near its own value there.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from pmdepth.core.arrays import Array, dense, resampled
from pmdepth.core.layout import Layout
from pmdepth.core.predicates import LinearPredicates, Predicates, predicates_of
from pmdepth.core.small import constant_signs
from pmdepth.fit.small_projection import PROJECTION_RIDGE
from pmdepth.model.designs import Design
from pmdepth.model.families import Family
from pmdepth.model.scorer import Scorer

#: The projection uses a sample of the draws: enough to give this many predictions, and 64 at least.
PROJECTED_CELLS = 2**22

#: The step in the linear predictor for the finite-difference derivative of the mean response.
STEP = 1e-4

#: The most steps of Newton's method. It stops at a step whose squared length is this share of a
#: draw's squared deviation, or is lost in the rounding of the coefficients.
NEWTON_STEPS, CONVERGED = 100, 1e-7

#: The relative curvature given to a direction that no row identifies, as a softmax's common shift.
RIDGE = 1e-7


@dataclass(frozen=True, eq=False)
class _Sums:
    """Sums over a block of rows. This holds no rows, so it is cheap to send to a Dask worker."""

    layout: Layout
    family: Family
    kept: Array
    auxiliary: Mapping[str, Array]

    def of_means(self, draws: Array, design: Design) -> Array:
        """Return the sum of each kept column times the draws' average prediction."""
        rows = self._outputs(design)
        return self._means(rows, draws, 0.0) @ rows.matrix[:, self.kept]

    def of_products(self, draws: Array, design: Design) -> Array:
        """Return the derivative of `of_means` by each coefficient, as (kept, all)."""
        rows = self._outputs(design)
        if self.family.unordered:
            slopes = self._means(rows, draws, 0.0)
        else:
            slopes = (self._means(rows, draws, STEP) - self._means(rows, draws, -STEP)) / 2 / STEP
        weighted = sparse.diags_array(slopes) @ rows.matrix
        products = weighted[:, self.kept].T @ rows.matrix
        if self.family.unordered:
            by_row = sparse.kron(sparse.eye_array(len(design)), np.ones((1, rows.per_row)), "csr")
            products = products - (means := by_row @ weighted)[:, self.kept].T @ means
        return dense(products)

    def _outputs(self, design: Design) -> LinearPredicates:
        return predicates_of(self.layout, design.matrix, design.offset, np.eye(self.layout.outputs))

    def _means(self, rows: Predicates, draws: Array, shift: float) -> Array:
        """Return each output's prediction, averaged over the draws, with its predictor shifted."""
        means = []
        for part in rows.row_chunks(len(draws)):
            some = rows.take_rows(part)
            eta = some.by_row(some.at_each(draws).T + shift)
            with np.errstate(all="ignore"):
                each = self.family.response_mean(self.family.inverse_link(eta), self.auxiliary)
                means.append(each.mean(axis=0).ravel())
        return np.nan_to_num(np.concatenate(means), posinf=1e100, neginf=-1e100)


def projected_draws(
    model: Scorer, draws: Array, weights: Array, auxiliary: Mapping[str, Array], design: Design
) -> Array:
    """Return the draws with zeros for the model's dropped columns, and the others adjusted."""
    layout, family = model.linear.columns.layout, model.family
    dropped = np.isin(layout.columns, model.dropped)
    if not len(kept := np.flatnonzero(~dropped)):
        return np.zeros(draws.shape)
    some = resampled(weights, min(len(draws), max(PROJECTED_CELLS // len(design), 64)))
    sums = _Sums(layout, family, kept, {x: y[some, None, None] for x, y in auxiliary.items()})
    sign = -1 if family.link_function.decreasing else 1

    def total(function: Callable[[Array, Design], Array], vectors: Array) -> Array:
        return sign * np.sum(design.in_blocks(partial(function, vectors)), axis=0)

    target, products = total(sums.of_means, draws[some]), total(sums.of_products, draws[some])
    mean = weights @ draws
    moves = (draws - mean) @ products.T
    # An intercept, whose column is constant, may change its sign, and always meets its equation.
    is_slope = (np.ptp(np.vstack(design.in_blocks(_least_and_greatest)), axis=0) > 0)[
        layout.columns
    ]
    ridge = _ridge(products[:, kept], (draws - mean)[:, kept], moves, weights, is_slope[kept])

    def gaps_at(vectors: Array) -> Array:
        held = ridge @ (weights @ vectors - mean)[kept]
        return total(sums.of_means, vectors[some]) - target + held

    def matched(vectors: Array, moved: Array) -> tuple[Array, Array]:
        """Shift the coefficients ``kept[moved]`` to solve their equations. Add the curvature."""
        for _ in range(NEWTON_STEPS):
            gaps = gaps_at(vectors)
            curvature = total(sums.of_products, vectors[some])[:, kept]
            root = _inverse_root((curvature + ridge)[np.ix_(moved, moved)])
            step = np.zeros(len(mean))
            step[kept[moved]] = -root @ (root.T @ gaps[moved])
            centre = weights @ vectors
            ends = np.vstack([vectors[some] - centre, 1e-4 * centre])[:, kept]
            if -(slope := gaps @ step[kept]) <= CONVERGED * np.mean(ends @ curvature * ends):
                return vectors + step, curvature
            # The loss is convex, so halve the step while the slope at its end is steeply positive.
            while not gaps_at(vectors + step) @ step[kept] <= -slope / 2:
                step, slope = step / 2, slope / 2
            vectors = vectors + step
        raise ValueError(
            "The posterior's draws could not be projected on this small model's terms, so it "
            "has no probabilities or expected values. Allow more terms with max_terms=."
        )

    vectors, curvature = np.where(dropped, 0.0, draws), products[:, kept]
    # The deviations depend on the small model's curvature, which is known once it has been fitted.
    for _ in range(2):
        root, deviations = _inverse_root(curvature + ridge), np.where(dropped, 0.0, draws - mean)
        deviations[:, kept] += (moves - deviations[:, kept] @ curvature) @ root @ root.T
        vectors, curvature = matched(weights @ vectors + deviations, np.ones(len(kept), bool))

    signs = (constant_signs(draws) * is_slope)[kept]
    if (vectors[:, kept] * signs >= 0).all():
        return vectors
    vectors[:, kept] = _nearest_with_signs(vectors[:, kept], signs, curvature + ridge)
    return vectors if signs.all() else matched(vectors, signs == 0)[0]


def _ridge(
    curvature: Array, deviations: Array, moves: Array, weights: Array, is_slope: Array
) -> Array:
    """Return what raises the slopes' curvature to a floor in each direction. It is usually zero.

    As in `Projection`, the floor is a share of the lesser of two curvatures: that of a typical
    direction of the posterior, and that of the columns if they did not cancel.
    """
    ridge, root = np.zeros(curvature.shape), _inverse_root(curvature)
    typical = (weights @ np.square(moves @ root)).sum() / max(root.shape[1], 1)
    slopes, free = is_slope & (np.diag(curvature) > 0), ~is_slope
    if not typical or not slopes.any():
        return ridge
    shared = curvature[np.ix_(slopes, free)] @ _inverse_root(curvature[np.ix_(free, free)])
    scale = np.sqrt(np.diag(curvature)[slopes])
    seen = (curvature[np.ix_(slopes, slopes)] - shared @ shared.T) / scale / scale[:, None]
    scaled = deviations[:, slopes] * scale
    variances, axes = np.linalg.eigh((scaled.T * weights) @ scaled / typical)
    lengths = np.sqrt(variances.clip(min=0) + 1)
    values, flat = np.linalg.eigh((axes * lengths).T @ seen @ (axes * lengths))
    flat = scale[:, None] * (axes / lengths) @ flat
    ridge[np.ix_(slopes, slopes)] = (
        flat * (PROJECTION_RIDGE - values.clip(0, PROJECTION_RIDGE)) @ flat.T
    )
    return ridge


def _least_and_greatest(design: Design) -> Array:
    return np.vstack([dense(design.matrix.min(axis=0)), dense(design.matrix.max(axis=0))])


def _nearest_with_signs(vectors: Array, signs: Array, curvature: Array) -> Array:
    """Move each vector to the nearest that has these signs, in the metric of the curvature."""
    scale = np.sqrt(np.where(np.diag(curvature) > 0, np.diag(curvature), 1))
    covariance = np.linalg.inv(curvature / scale / scale[:, None] + RIDGE * np.eye(len(scale)))
    signed, moved = np.flatnonzero(signs), vectors * scale
    pushes = covariance[signed] * signs[signed, None]
    root = np.linalg.cholesky(pushes[:, signed] * signs[signed])
    wrong = np.flatnonzero((vectors * signs < 0).any(axis=1))
    # The dual problem, for the constraints' multipliers, is one of non-negative least squares.
    aims = np.linalg.solve(root, -(moved * signs)[wrong][:, signed].T).T
    multipliers = np.array([nnls(root.T, aim, maxiter=30 * len(aim))[0] for aim in aims])
    moved[wrong] += multipliers @ pushes
    return np.where(moved * signs < 0, 0.0, moved / scale)


def _inverse_root(products: Array) -> Array:
    """Return a root of the pseudo-inverse, leaving out directions that no row identifies."""
    scale = np.sqrt(np.diag(products).clip(min=0))
    scale = np.where(scale > 0, scale, np.inf)
    values, axes = np.linalg.eigh(products / scale / scale[:, None])
    identified = values > 1e-13 * values.max(initial=0)
    return axes[:, identified] / np.sqrt(values[identified]) / scale[:, None]
