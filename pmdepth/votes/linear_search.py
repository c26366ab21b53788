"""The search for a linear rule when only the shares of the votes are known.

There are no draws of coefficients to give a centre and a covariance. The logistic regression of the
shares on the rows gives both instead, as if the shares were observed data.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import helmert
from scipy.special import log_softmax, softmax

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report, silent
from pmdepth.core.depth import trimmed_min
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.outliers import ROUNDING
from pmdepth.core.search import bisect
from pmdepth.core.trimming.constraints import RowConstraints, best_options, distinct
from pmdepth.core.trimming.search import TrimmedPoint, TrimmedResult, deepest_trimmed

#: How far, in standard deviations, an allowed class must lead. A rule can be scaled up without
#: changing a decision, so this excludes only rules that sit exactly on a row's cut.
CLASS_MARGIN = 1e-2
#: The ridge penalty on standardised slopes. Without it, unanimous votes would make them infinite.
SLOPE_PENALTY = 0.1
#: The penalty on a score's mean square, which bounds the intercept when one class has every vote.
SCORE_PENALTY = 1e-4
#: With more rows than this, the centre is fitted to a random sample of them.
CENTRE_ROWS = 20_000

_NEWTON_STEPS = 60


@dataclass(frozen=True, eq=False)
class VotesProblem:
    """Adapt class shares to the search that ignores the worst rows, as a `TrimmedProblem`.

    A point holds a column of slopes for each class.

    Attributes
    ----------
    features : (rows, width)
    shares : (rows, classes)
    counts : (rows,)
        The number of the user's rows that each of these rows stands for.
    centre : (width, classes)
    basis : (width, classes, rank)
        Takes a step in standard deviations to slopes.
    report
        The function that receives the progress of each search.
    """

    features: Array
    shares: Array
    counts: Array
    centre: Array
    basis: Array
    report: Report = silent

    @classmethod
    def of(cls, features: Array, penalty: Array, shares: Array) -> VotesProblem:
        """Centre on the fit to the shares, under a (width, width) quadratic penalty."""
        some = np.sort(np.random.default_rng(0).permutation(len(shares))[:CENTRE_ROWS])
        centre, basis = _regression(features[some], penalty, shares[some])
        return cls(features, shares, np.ones(len(shares), int), centre, basis)

    @cached_property
    def ceiling(self) -> Array:
        """The share of each row's leading class."""
        return self.shares.max(axis=1)

    @property
    def cells(self) -> int:
        """The numbers that `constraints` holds for each row."""
        return self.features.shape[1] + self.shares.shape[1] ** 2

    def median(self, count: int, report: Report) -> TrimmedResult:
        """Seek the deepest point on all but ``count`` rows."""
        trimmed_problem = replace(self, report=report)
        point = trimmed_problem.deepest_on(np.arange(len(self.shares)), self.centre)
        if self.shares.shape[1] > 2:
            plain = deepest_trimmed(trimmed_problem, 0, point, report)
        else:
            plain = TrimmedResult(TrimmedPoint.of(self, 0, point), True, "")
        return deepest_trimmed(trimmed_problem, count, plain.best.point, report) if count else plain

    def take(self, which: Array) -> VotesProblem:
        """Select rows by position."""
        features, shares, counts = self.features[which], self.shares[which], self.counts[which]
        return replace(self, features=features, shares=shares, counts=counts)

    def __len__(self) -> int:
        return len(self.shares)

    def trimmed_ceiling(self, count: int) -> float:
        """Return the least share of a leading class, on all but the ``count`` worst rows."""
        return trimmed_min(self.ceiling, count)

    def depths(self, point: Array, count: int = 0) -> Array:
        """Return the share of the class that a point picks on each row, whatever ``count`` is."""
        return self.shares[np.arange(len(self.shares)), (self.features @ point).argmax(axis=1)]

    def point(self, step: Array) -> Array:
        """Return the point that lies a step away from the centre."""
        return self.centre + self.basis @ step

    def deepest_on(self, kept: Array, guide: Array) -> Array:
        """Find a deep point on the kept rows. Of several allowed classes, ``guide`` picks one."""
        rows = self.take(np.sort(kept))
        preference = rows.features @ guide
        step = np.zeros(self.basis.shape[2])

        def consistent(level: float) -> Array | None:
            nonlocal step
            constraints = rows._constraints(level)
            held = best_options(np.where(constraints.open, preference, -np.inf))
            found = None if constraints.hopeless else constraints.attempt(held, step)[0]
            step = step if found is None else found
            return found

        levels = rows.shares[rows.shares <= rows.ceiling.min()]
        return self.point(bisect(levels, consistent, self.report))

    def constraints(self, level: float) -> RowConstraints:
        """Require each distinct row's predicted class to have a share of ``level`` or more."""
        return self._distinct._constraints(level)

    def _constraints(self, level: float) -> RowConstraints:
        allowed = self.shares >= level - SHARE_TIE
        # On a row of zeros every class ties, and the first is picked.
        moves = self._sd > 0
        ways = allowed & (moves[:, None] | (np.arange(allowed.shape[1]) == 0))
        row, leader, other = np.nonzero(ways[:, :, None] & (~allowed & moves[:, None])[:, None])
        each = np.eye(allowed.shape[1])
        loadings = (each[leader] - each[other]) / self._sd[row, None]
        floor = CLASS_MARGIN - np.einsum("ij,ij->i", self._scores[row], loadings)
        way = row * len(each) + leader
        return RowConstraints(
            self.features, self.basis, row, loadings, floor, way, ways, self.counts
        )

    @cached_property
    def _distinct(self) -> VotesProblem:
        first, counts = distinct(np.column_stack([self.features, self.shares]))
        return replace(self.take(first), counts=counts)

    @cached_property
    def _scores(self) -> Array:
        return self.features @ self.centre

    @cached_property
    def _sd(self) -> Array:
        """The standard deviation of the gap between two classes on each row, over all pairs."""
        width, classes, _ = self.basis.shape
        root = np.linalg.qr(self.basis.reshape(width, -1).T, mode="r")
        return np.linalg.norm(self.features @ root.T, axis=1) * (2 / (classes - 1)) ** 0.5


def whitened(matrix: Array) -> tuple[Array, Array]:
    """Return a map from a design to orthonormal features, and the penalty on their slopes.

    The penalty is on the design's standardised slopes, so units change no decision.
    """
    size = np.abs(matrix).max(axis=0)
    size[size == 0] = 1
    scaled = matrix / size
    _, lengths, axes = np.linalg.svd(np.linalg.qr(scaled, mode="r"), full_matrices=False)
    real = lengths > ROUNDING * lengths[0]
    to_features = axes[real].T / lengths[real] * len(matrix) ** 0.5
    standardised = scaled.std(axis=0)[:, None] * to_features
    penalty = SLOPE_PENALTY * standardised.T @ standardised + SCORE_PENALTY * np.eye(real.sum())
    return to_features / size[:, None], penalty


def _regression(features: Array, penalty: Array, shares: Array) -> tuple[Array, Array]:
    """Return the slopes of least cross-entropy to the shares, and a root of their covariance."""
    width, contrasts = features.shape[1], helmert(shares.shape[1])
    free = len(contrasts)

    def loss(slopes: Array) -> float:
        fit = (shares * log_softmax(features @ slopes @ contrasts, axis=1)).sum()
        return float((slopes * (penalty @ slopes)).sum() / 2 - fit)

    slopes = np.zeros((width, free))
    for _ in range(_NEWTON_STEPS):
        proba = softmax(features @ slopes @ contrasts, axis=1)
        gradient = features.T @ (proba - shares) @ contrasts.T + penalty @ slopes
        mean = proba @ contrasts.T
        curvature = np.empty((width, free, width, free))
        for one, other in zip(*np.triu_indices(free), strict=True):
            weights = proba @ (contrasts[one] * contrasts[other]) - mean[:, one] * mean[:, other]
            block = features.T @ (features * weights[:, None]) + (one == other) * penalty
            curvature[:, one, :, other] = curvature[:, other, :, one] = block
        square = curvature.reshape(width * free, -1)
        step = np.linalg.solve(square, gradient.ravel()).reshape(width, free)
        if (gain := (step * gradient).sum()) < 1e-10:
            break
        before, length = loss(slopes), 1.0
        while length > 1e-6 and loss(slopes - length * step) > before - length * gain / 4:
            length /= 2
        slopes = slopes - length * step
    scale = np.sqrt(np.diag(square))
    root = np.linalg.inv(np.linalg.cholesky(square / scale / scale[:, None])).T / scale[:, None]
    return slopes @ contrasts, contrasts.T @ root.reshape(width, free, -1)
