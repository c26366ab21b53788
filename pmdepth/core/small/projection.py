"""Fitting a few terms to the full median's predicates.

A small model is kept nearest this fit, and the fit's loss decides between choices of terms that are
equally deep.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import entr, expit

from pmdepth.core.arrays import Array, dense
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.predicates import Predicates

#: A ridge penalty towards the posterior mean, relative to the rows' weight in an average direction.
#: It only fixes the directions that no row sees.
PROJECTION_RIDGE = 1e-7

#: A direction counts as fixed if the draws vary in it by less than this share of the most.
FLAT = 1e-10

_NEWTON_STEPS = 40


class Projected(NamedTuple):
    """A fit of some coefficients, with all others at zero."""

    centre: Array
    #: (coefficients, directions) in which the fit may move. The loss has equal curvature in all,
    #: and a unit step changes an average predicate by about one posterior standard deviation.
    basis: Array
    loss: float


@dataclass(frozen=True, eq=False)
class Projection:
    """The loss of any hypothesis against the full median, on some predicates.

    For decisions it is the mean Kullback-Leibler divergence between the logistic functions of the
    two, each divided by ``scale``. For values it is half the mean squared difference, in each
    predicate's posterior standard deviations. ``matrix`` and ``offset`` are already so divided.
    """

    posterior: WeightedDraws
    matrix: Array
    offset: Array
    target: Array
    logistic: bool

    @classmethod
    def of(
        cls, posterior: WeightedDraws, predicates: Predicates, point: Array, scale: float | None
    ) -> Projection:
        """Take the full median's ``point`` as the target. A ``scale`` of None stands for values."""
        moments = posterior.spread(predicates)
        typical = np.median(moments.sd[~moments.constant]) if not moments.constant.all() else 1.0
        sd = np.where(moments.constant, typical, moments.sd)
        divisor = sd if scale is None else np.full(len(predicates), scale)
        matrix, offset = dense(predicates.matrix) / divisor[:, None], predicates.offset / divisor
        values = matrix @ point + offset
        target = values if scale is None else expit(values)
        return cls(posterior, np.asfortranarray(matrix), offset, target, scale is not None)

    def fit(self, used: Array, start: Array | None = None) -> Projected:
        """Fit the coefficients at the positions ``used``, within the span of their own draws."""
        origin, basis = self.posterior.origin[used], self._span(used)
        design = self.matrix[:, used] @ basis
        base = self.matrix[:, used] @ origin + self.offset
        size = np.einsum("ij,ij->", design, design) / max(basis.shape[1], 1)
        ridge = PROJECTION_RIDGE * (size or 1.0) * np.eye(basis.shape[1])
        # Starting near the values of an earlier fit, or near zero, keeps Newton's steps in range.
        aim = np.zeros(len(base)) if start is None else self.matrix @ start + self.offset
        aim = aim if self.logistic else self.target
        curvature = design.T @ design + ridge
        step = np.linalg.solve(curvature, design.T @ (aim - base))
        if self.logistic:
            step, curvature = self._newton(design, base, ridge, step)
        centre = np.zeros(self.matrix.shape[1])
        directions = np.zeros((len(centre), len(step)))
        root = np.linalg.inv(np.linalg.cholesky(curvature)).T
        centre[used] = origin + basis @ step
        directions[used] = basis @ root * np.sqrt(len(step) / (np.square(root).sum() or 1.0))
        return Projected(centre, directions, self._loss(base + design @ step))

    def gains(self, used: Array, point: Array, terms: list[Array]) -> Array:
        """Estimate by how much adding each term would lower the loss: a score test's statistic."""
        residuals, weights = self._derivatives(self.matrix @ point + self.offset)
        weighted = self.matrix * np.sqrt(weights + 1e-12)[:, None]
        own = np.linalg.qr(weighted[:, used])[0]
        left = weighted - own @ (own.T @ weighted)
        lengths = np.einsum("ij,ij->j", left, left)
        lengths += 1e-12 * np.einsum("ij,ij->j", weighted, weighted)
        scores = (residuals @ self.matrix) ** 2 / np.where(lengths > 0, lengths, np.inf)
        return np.array([scores[term].sum() for term in terms])

    def _span(self, used: Array) -> Array:
        """Return a basis in which the draws of some coefficients have unit covariance."""
        rows = self.posterior.basis[used]
        sd = np.linalg.norm(rows, axis=1, keepdims=True)
        axes, lengths, _ = np.linalg.svd(rows / np.where(sd > 0, sd, 1), full_matrices=False)
        real = lengths > FLAT * lengths.max(initial=0)
        return sd * axes[:, real] * lengths[real]

    def _newton(self, design: Array, base: Array, ridge: Array, step: Array) -> tuple[Array, Array]:
        """Minimise the logistic loss from ``step``. Return the minimiser and its Hessian."""

        def total(step: Array) -> float:
            return self._loss(base + design @ step) * len(base) + step @ ridge @ step / 2

        before = total(step)
        for _ in range(_NEWTON_STEPS):
            residuals, weights = self._derivatives(base + design @ step)
            curvature = (design.T * weights) @ design + ridge
            gradient = residuals @ design + ridge @ step
            move, length = np.linalg.solve(curvature, gradient), 1.0
            if move @ gradient < 1e-9:
                return step - move, curvature
            while (after := total(step - length * move)) > before and length > 1e-8:
                length /= 2
            step, before = step - length * move, after
        return step, curvature

    def _derivatives(self, values: Array) -> tuple[Array, Array]:
        if not self.logistic:
            return values - self.target, np.ones(len(values))
        probabilities = expit(values)
        return probabilities - self.target, probabilities * (1 - probabilities)

    def _loss(self, values: Array) -> float:
        if not self.logistic:
            return float(np.mean((values - self.target) ** 2)) / 2
        softplus = np.maximum(values, 0) + np.log1p(np.exp(-np.abs(values)))
        return float(softplus.sum() - values @ self.target) / len(values) - self._entropy

    @cached_property
    def _entropy(self) -> float:
        return float(np.mean(entr(self.target) + entr(1 - self.target)))
