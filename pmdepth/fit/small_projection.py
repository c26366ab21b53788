"""Projecting the posterior's predictions on a few terms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import entr, expit, log_softmax

from pmdepth.core.arrays import Array, dense
from pmdepth.core.layout import Layout
from pmdepth.core.linear_draws import LinearDraws
from pmdepth.core.nearest import shortest_step
from pmdepth.core.predicates import Predicates, linear, predicates_of, stack
from pmdepth.core.small import Projected, with_signs
from pmdepth.core.subset import FEWEST_ROWS
from pmdepth.fit.linear import LinearProblem
from pmdepth.fit.predictive import predictive
from pmdepth.model.designs import Design
from pmdepth.model.families import Family

#: Relative ridge penalties towards the posterior mean. The first keeps a fit from going far along a
#: direction that the rows barely see, and the second fixes those that no row identifies.
PROJECTION_RIDGE, LEAST_RIDGE = 1e-3, 1e-8

#: A direction counts as fixed if its singular value is below this fraction of the largest.
FLAT = 1e-10

#: The most steps of Newton's method, and the step in a finite-difference derivative of a link.
ITERATIONS_OF_A_FIT, LINK_STEP = 40, 1e-6

#: The loss is taken over this many distinct rows, or fewer if they have so many linear predictors.
MOST_ROWS, MOST_VALUES = 1024, 2048


def fits_probabilities(problem: LinearProblem) -> bool:
    """Tell whether a problem's `Projection` is of probabilities, and not of linear predictors."""
    return problem.predicates == "decision" and problem.data.family.classifies


@dataclass(frozen=True, eq=False)
class Projection:
    """The loss of the values ``matrix @ point + offset`` against a ``target``, over some rows.

    With a ``family`` of classes, the values are linear predictors, and the loss is the mean
    Kullback-Leibler divergence from the target's probabilities: of each class in a softmax, and
    otherwise of lying above each cutpoint. With None, it is half the mean squared difference.
    """

    posterior: LinearDraws
    signs: Array  # The sign that each coefficient must keep, or 0.
    matrix: Array
    offset: Array
    target: Array  # (rows, values of each)
    counts: Array  # For each value, how many of the fit's rows are copies of its row.
    family: Family | None

    @classmethod
    def of(cls, problem: LinearProblem, full: Array, signs: Array) -> Self:
        """Aim at the posterior's probabilities, or the ``full`` median's standardised values."""
        posterior, data = problem.posterior, problem.data
        family = data.family if fits_probabilities(problem) else None
        to_rows = partial(_outputs, data.columns.layout) if family else problem.rows
        # Values at the first point depend on neither the order of the columns nor their units.
        # Those at the second tell rows apart even if several coefficients have the same draws.
        steps = np.vstack([np.ones(len(full)), np.sqrt(np.arange(len(full)) + 2)]) / np.exp(1)
        sample = partial(_Sample.of, to_rows, posterior.origin + posterior.reach * steps)
        rows, _, counts = _Sample.joined(data.design.in_blocks(sample))
        if family is not None:
            sd, target = np.ones(len(rows)), predictive(posterior, rows, family)
            target = (target if family.unordered else 1 - target.cumsum(axis=1)[:, :-1]).clip(0, 1)
        else:
            moments = posterior.spread(rows)
            varying = moments.sd[~moments.constant]
            sd = np.where(moments.constant, np.median(varying) if len(varying) else 1, moments.sd)
            target = rows.by_row(rows.at(full) / sd)
        matrix = np.asfortranarray(dense(linear(rows).matrix) / sd[:, None])
        counts = counts.repeat(rows.per_row)
        return cls(posterior, signs, matrix, rows.offset / sd, target, counts, family)

    def loss(self, point: Array) -> float:
        return self._total(self.matrix @ point + self.offset) / self.counts.sum()

    def fit(self, used: Array, start: Array | None = None) -> Projected:
        """Fit the coefficients at the positions ``used``, within the span of their own draws."""
        origin, basis = self.posterior.origin[used], self._span(used)
        own = self.matrix[:, used]
        design, base = own @ basis, own @ origin + self.offset
        ridge = self._ridge(used, basis)
        # Newton's method starts near an earlier fit's values, or near zero, to avoid huge steps.
        aim = np.zeros(len(base)) if start is None else self.matrix @ start + self.offset
        aim = aim if self.family else self.target.ravel()
        weighted = design.T * self.counts
        curvature = weighted @ design + ridge
        step = np.linalg.solve(curvature, weighted @ (aim - base))
        if self.family:
            step, curvature = self._newton(design, base, ridge, step)
        centre = np.zeros(self.matrix.shape[1])
        directions = np.zeros((len(centre), len(step)))
        root = np.linalg.inv(np.linalg.cholesky(curvature)).T
        centre[used] = origin + basis @ step
        directions[used] = basis @ root * np.sqrt(len(step) / (np.square(root).sum() or 1.0))
        if len(stopped := self._stopped_at_zero(centre, directions)):
            return self.fit(np.setdiff1d(used, stopped), centre)._replace(basis=directions)
        return Projected(centre, directions, self._total(base + design @ step) / self.counts.sum())

    def gains(self, used: Array, point: Array, terms: list[Array]) -> Array:
        """Estimate by how much adding each term would lower the loss: a score test's statistic."""
        gradient, weighted = self._derivatives(self.matrix @ point + self.offset, self.matrix)
        own = np.linalg.qr(weighted[:, used])[0]
        left = weighted - own @ (own.T @ weighted)
        lengths = np.einsum("ij,ij->j", left, left)
        lengths += 1e-12 * np.einsum("ij,ij->j", weighted, weighted)
        gradient[gradient * self.signs > 0] = 0  # The coefficient could help only by changing sign.
        scores = gradient**2 / np.where(lengths > 0, lengths, np.inf)
        return np.array([scores[term].sum() for term in terms])

    def _stopped_at_zero(self, centre: Array, directions: Array) -> Array:
        """Return the coefficients that are zero in the nearest point that has the right signs."""
        if (centre * self.signs >= 0).all():
            return np.empty(0, int)
        sd = np.linalg.norm(directions, axis=1)
        signed = np.flatnonzero(self.signs * sd)
        scale = self.signs[signed] / sd[signed]
        lower, upper = -centre[signed] * scale, np.full(len(signed), np.inf)
        step = shortest_step(directions[signed] * scale[:, None], lower, upper)
        assert step is not None  # The posterior mean has the right signs.
        return signed[with_signs(centre + directions @ step, self.signs, directions)[signed] == 0]

    def _span(self, used: Array) -> Array:
        """Return a basis in which the draws of some coefficients have unit covariance."""
        rows = self.posterior.basis[used]
        sd = np.linalg.norm(rows, axis=1, keepdims=True)
        axes, lengths, _ = np.linalg.svd(rows / np.where(sd > 0, sd, 1), full_matrices=False)
        real = lengths > FLAT * lengths.max(initial=0)
        return sd * axes[:, real] * lengths[real]

    def _newton(self, design: Array, base: Array, ridge: Array, step: Array) -> tuple[Array, Array]:
        """Minimise the divergence from ``step``. Return the minimiser and its curvature."""

        def total(step: Array) -> float:
            return self._total(base + design @ step) + step @ ridge @ step / 2

        before = total(step)
        for _ in range(ITERATIONS_OF_A_FIT):
            gradient, weighted = self._derivatives(base + design @ step, design)
            gradient, curvature = gradient + ridge @ step, weighted.T @ weighted + ridge
            move, length = np.linalg.solve(curvature, gradient), 1.0
            if move @ gradient < 1e-4:
                return step - move, curvature
            while (after := total(step - length * move)) > before and length > 1e-8:
                length /= 2
            step, before = step - length * move, after
        return step, curvature

    def _derivatives(self, values: Array, design: Array) -> tuple[Array, Array]:
        """Return the gradient of `_total` by the design's columns, and a root of its curvature."""
        slopes: Array | float = 1.0
        if self.family is None:
            means, variances = values, np.ones(len(values))
        elif self.family.unordered:
            shares = np.exp(self._log_shares(values)).reshape(self.target.shape)
            by_row = design.reshape(*shares.shape, -1)
            design = (by_row - shares[:, None] @ by_row).reshape(design.shape)
            means = variances = shares.ravel()
        else:
            odds = self._log_odds(values)
            if self.family.link != "logit":
                slopes = (self._log_odds(values + LINK_STEP) - odds) / LINK_STEP
            variances = (means := expit(odds)) * (1 - means)
        gradient = (self.counts * slopes * (means - self.target.ravel())) @ design
        return gradient, design * (slopes * np.sqrt(self.counts * variances + 1e-12))[:, None]

    def _total(self, values: Array) -> float:
        """Return the sum of the loss over the rows."""
        target = self.target.ravel()
        if self.family is None:
            return float(self.counts @ (values - target) ** 2) / 2
        if self.family.unordered:
            return -float(self.counts @ (target * self._log_shares(values))) - self._entropy
        odds = self._log_odds(values)
        softplus = np.maximum(odds, 0) + np.log1p(np.exp(-np.abs(odds)))
        return float(self.counts @ (softplus - odds * target)) - self._entropy

    def _log_shares(self, values: Array) -> Array:
        # Sums over classes are several times quicker if those are the first axis.
        return log_softmax(values.reshape(self.target.shape).T.copy(), axis=0).T.ravel()

    def _log_odds(self, values: Array) -> Array:
        assert self.family is not None and self.family.link_function.log_sides is not None
        if self.family.link == "logit":
            return values
        below, above = self.family.link_function.log_sides(values.clip(-30, 30))
        return above - below

    @cached_property
    def _entropy(self) -> float:
        both = self.family is not None and not self.family.unordered
        return float(self.counts @ (entr(self.target) + both * entr(1 - self.target)).ravel())

    def _ridge(self, used: Array, basis: Array) -> Array:
        """Return a penalty that is the lesser, in each direction, of two multiples of a curvature.

        One is that of the posterior's typical direction, and the other that of the columns if they
        did not cancel. So only a direction that is flat by both measures is held back.
        """
        typical, of_columns = self._curvatures
        apart, unit = (basis.T * of_columns[used]) @ basis / typical, np.eye(basis.shape[1])
        return typical * (
            PROJECTION_RIDGE * np.linalg.solve(apart + unit, apart) + LEAST_RIDGE * unit
        )

    @cached_property
    def _curvatures(self) -> tuple[float, Array]:
        """The mean curvature in the whitened posterior, and each coefficient's own curvature."""
        values = self.matrix @ self.posterior.origin + self.offset
        weighted, basis = self._derivatives(values, self.matrix)[1], self.posterior.basis
        typical = np.square(weighted @ basis).sum() / max(basis.shape[1], 1)
        return float(typical) or 1.0, np.square(weighted).sum(axis=0)


def _outputs(layout: Layout, design: Design) -> Predicates:
    return predicates_of(layout, design.matrix, design.offset, np.eye(layout.outputs))


class _Sample(NamedTuple):
    """Distinct rows, each with a hash that only its copies share, and the number of those."""

    rows: Predicates
    keys: Array
    counts: Array

    @classmethod
    def of(cls, to_rows: Callable[[Design], Predicates], points: Array, design: Design) -> Self:
        """Hash the rows' values at two points. The second gives the later digits."""
        rows = to_rows(design)
        values = rows.by_row(rows.at_each(points).T) @ np.sqrt(np.arange(rows.per_row) + 1)
        keys = [1e7, 1] @ np.floor(1e7 * (1000 * np.pi * np.arcsinh(values / 1e-100) % 1))
        return cls(rows, keys, np.ones(len(keys))).smallest()

    @classmethod
    def joined(cls, samples: list[Self]) -> Self:
        rows, keys, counts = zip(*samples, strict=True)
        return cls(stack(rows, keep_sparse=True), np.hstack(keys), np.hstack(counts)).smallest()

    def smallest(self) -> Self:
        keys, first, own = np.unique(self.keys, return_index=True, return_inverse=True)
        most = max(MOST_VALUES // self.rows.per_row, FEWEST_ROWS)
        size = max(min(MOST_ROWS, most), 3 * linear(self.rows).matrix.shape[1] // self.rows.per_row)
        counts = np.bincount(own, self.counts)
        return type(self)(self.rows.take_rows(first[:size]), keys[:size], counts[:size])
