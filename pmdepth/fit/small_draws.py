"""Projecting the posterior's draws on the terms that a small model keeps.

In each draw, the part of the linear predictor that the dropped terms carry is regressed on the kept
columns. All draws are then shifted alike, until the averaged predictions have the same sums against
every kept column as the whole posterior's. So with an intercept, totals on the fit's rows agree.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import optimize, sparse

from pmdepth.core.arrays import Array, Matrix, chunks, dense
from pmdepth.core.layout import Layout
from pmdepth.core.predicates import Predicates, predicates_of
from pmdepth.core.thinning import resampled
from pmdepth.model.designs import Design
from pmdepth.model.families import Family
from pmdepth.model.scorer import Scorer

#: The most predictions, over rows and draws, that one pass makes. It has at least 64 draws.
PROJECTED_CELLS = 2**22

#: The step of the linear predictor over which the slope of the inverse link is taken.
STEP = 1e-4


@dataclass(frozen=True, eq=False)
class _Sums:
    """Sums over a block of rows. This holds no rows, so it is cheap to send to a Dask worker."""

    layout: Layout
    family: Family
    kept: Array

    def of_means(self, draws: Array, design: Design) -> Array:
        """Return the sum of each kept column times the draws' average prediction."""
        rows = self._outputs(design)
        return self._means(rows, draws, 0.0) @ rows.matrix[:, self.kept]

    def of_products(self, draws: Array, design: Design) -> Array:
        """Return the (kept, all) cross products, weighted by the slope of the inverse link."""
        rows = self._outputs(design)
        if self.family.unordered:
            slopes = (shares := self._means(rows, draws, 0.0)) * (1 - shares)
        else:
            slopes = (self._means(rows, draws, STEP) - self._means(rows, draws, -STEP)) / 2 / STEP
        weighted: Matrix = sparse.diags_array(abs(slopes)) @ rows.matrix[:, self.kept]
        products = weighted.T @ rows.matrix
        return products if isinstance(products, np.ndarray) else dense(products.tocsr())

    def _outputs(self, design: Design) -> Predicates:
        return predicates_of(self.layout, design.matrix, design.offset, np.eye(self.layout.outputs))

    def _means(self, rows: Predicates, draws: Array, shift: float) -> Array:
        means, positions = [], np.arange(len(rows) // rows.per_row)
        for part in chunks(len(positions), rows.per_row * len(draws)):
            some = rows.take_rows(positions[part])
            eta = some.by_row((some.matrix @ draws.T).T + some.offset + shift)
            with np.errstate(all="ignore"):
                means.append(self.family.mean(eta).mean(axis=0).ravel())
        return np.nan_to_num(np.concatenate(means), posinf=1e100, neginf=-1e100)


def projected_draws(model: Scorer, draws: Array, weights: Array, design: Design) -> Array:
    """Return the draws with zeros for the model's dropped columns, and the others adjusted."""
    layout, family = model.columns.layout, model.family
    dropped = np.isin(layout.columns, model.dropped)
    kept, projected = np.flatnonzero(~dropped), np.where(dropped, 0.0, draws)
    if not len(kept):
        return projected
    sums = _Sums(layout, family, kept)
    some = resampled(weights, min(len(draws), max(PROJECTED_CELLS // len(design), 64)))
    products = sum(design.in_blocks(partial(sums.of_products, draws[some])))
    root = _inverse_root(np.asarray(products)[:, kept])
    projected[:, kept] += draws[:, dropped] @ np.asarray(products)[:, dropped].T @ root @ root.T
    target = sum(design.in_blocks(partial(sums.of_means, draws[some])))

    def shifted(vectors: Array, step: Array) -> Array:
        vectors = vectors.copy()
        vectors[:, kept] += root @ step
        return vectors

    def gaps(step: Array) -> Array:
        found = sum(design.in_blocks(partial(sums.of_means, shifted(projected[some], step))))
        return (found - target) @ root * (-1 if family.link_function.decreasing else 1)

    if family.link == "identity" or not root.shape[1]:
        return projected  # The regression has matched the sums already.
    options = {"ftol": 1e-4, "fatol": 1e-3, "maxfev": 1000}
    solution = optimize.root(gaps, np.zeros(root.shape[1]), method="df-sane", options=options)
    if not solution.success:
        raise ValueError(
            "The posterior's draws could not be projected on this small model's terms, so it has "
            "no probabilities or expected values. Allow more terms with max_terms=."
        )
    return shifted(projected, solution.x)


def _inverse_root(products: Array) -> Array:
    """Return the directions that the rows identify, each scaled to a cross product of 1."""
    scale = np.sqrt(np.diag(products))
    scale = np.where(scale > 0, scale, np.inf)
    values, axes = np.linalg.eigh(products / scale / scale[:, None])
    identified = values > 1e-13 * values.max()
    return axes[:, identified] / np.sqrt(values[identified]) / scale[:, None]
