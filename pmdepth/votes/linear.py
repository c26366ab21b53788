"""The searches among linear rules, and among kernel rules, which are linear in other features.

There are no draws of coefficients to give a centre and a covariance. The logistic regression of the
shares on the rows gives both instead, as if the shares were observed data.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import helmert
from scipy.special import log_softmax, softmax

from pmdepth.core.arrays import Array, dense
from pmdepth.core.blocks import Report, silent
from pmdepth.core.depth import trimmed_min
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.layout import Layout
from pmdepth.core.outliers import ROUNDING
from pmdepth.core.search import bisect
from pmdepth.core.trimming.constraints import RowConstraints, best_options, distinct
from pmdepth.core.trimming.search import TrimmedPoint, TrimmedResult, deepest_trimmed
from pmdepth.fit.predictive import temperature
from pmdepth.model.checks import MAX_CELLS
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.columns import Columns
from pmdepth.model.designs import read_design
from pmdepth.model.families import Family
from pmdepth.model.linear_predictor import LinearPredictor
from pmdepth.model.scorer import Scorer
from pmdepth.readers.points import as_vector
from pmdepth.votes.kernels import CheckedKernel, GaussianKernel, Kernel, KernelFeatures, KernelRule
from pmdepth.votes.problem import Candidate, SearchResult, VoteProblem

#: The limit on the slopes, which number columns x (classes - 1). Memory grows with their square.
MAX_SLOPES = 2_000
#: The most rows at which a kernel rule evaluates the kernel.
MAX_LANDMARKS = 400

#: A constant lies in the design's span if no row misses it by more than this.
_CONSTANT_FIT = 1e-6
#: The most rows used to fit the temperature, which scales a rule's probabilities to the votes.
_TEMPERED_ROWS = 2_000

#: By how many standard deviations the predicted class must lead each class with too few votes. A
#: rule can be scaled up freely, so this excludes only rules that sit exactly on a row's cut.
CLASS_MARGIN = 1e-2
#: The ridge penalty on standardised slopes. Without it, unanimous votes would make them infinite.
SLOPE_PENALTY = 0.1
#: The penalty on a score's mean square, which bounds the intercept when one class has every vote.
SCORE_PENALTY = 1e-4
#: With more rows than this, the logistic regression of the shares uses a random sample of them.
CENTRE_ROWS = 20_000
_NEWTON_STEPS = 60


@dataclass(frozen=True, eq=False)
class LinearSearch:
    """The search among linear rules on the columns of X. A candidate holds a `Scorer`."""

    problem: VoteProblem
    intercept: bool

    name = "linear rules"

    def deepest(self, count: int, report: Report) -> SearchResult:
        best, exact, remark = self._shares_problem.median(count, report)
        notes, features = [remark], self._shares_problem.features
        if np.abs(features @ features.mean(axis=0) - 1).max() > _CONSTANT_FIT:
            notes.append(
                "X has no constant column, so the rule passes through the origin. Pass "
                "intercept=True to free it."
            )
        return _recounted(self.problem, self._candidate(best.point), best, exact, notes)

    def fitted(self, shares: Array) -> Candidate:
        return self._candidate(self._shares_problem.fitted(shares))

    def of_coefficients(self, point: Any, what: str) -> Candidate:
        """Read coefficients that the user gave, in any form that `pmdepth.depth` takes."""
        return self._rule(as_vector(self._coefficients, point, what), 1.0, what)

    def _rule(self, vector: Array, temperature: float, what: str) -> Candidate:
        columns, classes = _columns(self.problem, self.intercept), self.problem.votes.classes
        predictor = LinearPredictor(self._coefficients, self._family, classes, columns)
        model = Scorer(predictor, vector, 0.5, temperature)
        return self.problem.candidate(partial(_predict, model), what)._replace(model=model)

    @cached_property
    def _coefficients(self) -> Coefficients:
        frame, classes = self.problem.frame, self.problem.votes.classes
        coords = {"column": pd.Index(frame.names or range(frame.width))}
        coords |= {"class": pd.Index(classes)} if len(classes) > 2 else {}
        dims = {"intercept": tuple(coords)[1:]} if self.intercept else {}
        return Coefficients({**dims, "coef": tuple(coords)}, coords)

    def _candidate(self, point: Array) -> Candidate:
        """Make a rule from slopes on the features, with a temperature fitted to the votes."""
        shares, (features, _, to_features) = self.problem.votes.shares, self._features
        point = np.diff(point) if shares.shape[1] == 2 else point
        some = slice(None, None, len(shares) // _TEMPERED_ROWS + 1)
        tempered = temperature(self._family, features[some] @ point, shares[some])
        return self._rule((to_features @ point).ravel(), tempered, "the linear rule")

    @property
    def _family(self) -> Family:
        return Family.named("bernoulli" if len(self.problem.votes.classes) == 2 else "categorical")

    @cached_property
    def _features(self) -> tuple[Array, Array, Array]:
        """Orthonormal features, the penalty on their slopes, and the map from columns to them."""
        rows, classes = self.problem.votes.shares.shape
        require_linear_size(rows, classes, self.problem.frame.width + self.intercept)
        matrix = _matrix(self.problem, self.intercept)
        if not matrix.any():
            raise ValueError("X holds only zeros, which decide nothing. Pass intercept=True.")
        to_features, penalty = _whitened(matrix)
        return matrix @ to_features, penalty, to_features

    @cached_property
    def _shares_problem(self) -> SharesProblem:
        return SharesProblem.of(*self._features[:2], self.problem.votes.shares)


@dataclass(frozen=True, eq=False)
class KernelSearch:
    """The search among rules that are linear in a kernel's features, with an intercept."""

    problem: VoteProblem
    kernel: Kernel | None

    name = "kernel rules"

    def deepest(self, count: int, report: Report) -> SearchResult:
        best, exact, remark = self._shares_problem.median(count, report)
        ceiling = trimmed_min(self.problem.votes.ceiling, count)
        if not self._features.complete and best.depth < ceiling - SHARE_TIE:
            exact = False
            remark = (
                f"The depth is not certified: the search covered expansions on "
                f"{len(self._features.landmarks):,} of the rows, which is not all that the kernel "
                f"can express. No hypothesis exceeds {ceiling:.4f}."
            )
        return _recounted(self.problem, self._candidate(best.point), best, exact, [remark])

    def fitted(self, shares: Array) -> Candidate:
        return self._candidate(self._shares_problem.fitted(shares))

    def _candidate(self, point: Array) -> Candidate:
        columns, classes = _columns(self.problem, False), self.problem.votes.classes
        rule = KernelRule(columns.names, columns.by_name, self._features, point, classes)
        return self.problem.candidate(rule, "the kernel rule")

    @cached_property
    def _features(self) -> KernelFeatures:
        rows, classes = self.problem.votes.shares.shape
        most = min(MAX_LANDMARKS, MAX_SLOPES // (classes - 1) - 1)
        require_linear_size(rows, classes, min(most, rows))
        matrix = _matrix(self.problem, False)
        kernel = GaussianKernel.of(matrix) if self.kernel is None else CheckedKernel(self.kernel)
        return KernelFeatures.of(kernel, matrix, most)

    @cached_property
    def _shares_problem(self) -> SharesProblem:
        features = self._features(_matrix(self.problem, False))
        return SharesProblem.of(features, self._features.penalty, self.problem.votes.shares)


def _recounted(
    problem: VoteProblem, rule: Candidate, best: TrimmedPoint, exact: bool, notes: list[str]
) -> SearchResult:
    """Report a rule as exact only if its own predictions have the depth that the search found."""
    if problem.depth(rule, len(best.aside)) < best.depth - SHARE_TIE:
        exact = False
        notes[0] = "The depth is not certified: rounding changed the rule's decision on some row."
    return SearchResult(rule, exact, tuple(filter(None, notes)), best.aside)


def _columns(problem: VoteProblem, intercept: bool) -> Columns:
    """Describe the columns of X, with one slope each, or one for each of three or more classes."""
    frame, classes = problem.frame, len(problem.votes.classes)
    names = frame.names or [f"coef[{at}]" for at in range(frame.width)]
    outputs, width = classes if classes > 2 else 1, frame.width + intercept
    layout = Layout(np.repeat(np.arange(width), outputs), np.tile(np.eye(outputs), (width, 1)))
    return Columns(tuple(names), bool(frame.names), intercept, layout, (0.0,) * outputs)


def _matrix(problem: VoteProblem, intercept: bool) -> Array:
    return dense(read_design(_columns(problem, intercept), problem.frame.cells).matrix)


def _predict(model: Scorer, X: Any) -> Array:
    return model.predict(read_design(model.linear.columns, X))


def require_linear_size(rows: int, classes: int, width: int) -> None:
    """Refuse more rows or slopes than the search for a linear rule can hold."""
    if width * (classes - 1) > MAX_SLOPES:
        raise ValueError(
            f"{width:,} columns and {classes} classes make {width * (classes - 1):,} slopes, and "
            f"the limit is {MAX_SLOPES:,}. Pass fewer columns, or a scikit-learn classifier."
        )
    if rows > (most := MAX_CELLS // 4 // (width + classes**2)):
        raise ValueError(f"X has {rows:,} rows and the limit here is {most:,}. Pass a sample.")


@dataclass(frozen=True, eq=False)
class SharesProblem:
    """A `TrimmedProblem` for linear rules on class shares. A point is (width, classes) slopes."""

    features: Array  # (rows, width)
    penalty: Array  # (width, width): the quadratic penalty on the slopes of the regression.
    shares: Array  # (rows, classes)
    counts: Array  # How many of the user's rows each of these rows stands for.
    centre: Array  # (width, classes): the slopes of the logistic regression of the shares.
    basis: Array  # (width, classes, rank): a root of their covariance, which maps a step to slopes.
    report: Report = silent

    @classmethod
    def of(cls, features: Array, penalty: Array, shares: Array) -> SharesProblem:
        some = np.sort(np.random.default_rng(0).permutation(len(shares))[:CENTRE_ROWS])
        centre, basis = _regression(features[some], penalty, shares[some])
        return cls(features, penalty, shares, np.ones(len(shares), int), centre, basis)

    def fitted(self, shares: Array) -> Array:
        """Return the slopes of the logistic regression of any shares on the rows."""
        own = shares is self.shares
        return (self if own else self.of(self.features, self.penalty, shares)).centre

    @property
    def cells(self) -> int:
        return self.features.shape[1] + self.shares.shape[1] ** 2

    def median(self, count: int, report: Report) -> TrimmedResult:
        """Seek the deepest point on all but ``count`` rows."""
        problem = replace(self, report=report)
        point = problem.deepest_on(np.arange(len(self.shares)), self.centre)
        if self.shares.shape[1] > 2:  # A row may allow several classes, which must be searched.
            plain = deepest_trimmed(problem, 0, point, report)
        else:
            plain = TrimmedResult(TrimmedPoint.of(self, 0, point), True, "")
        return deepest_trimmed(problem, count, plain.best.point, report) if count else plain

    def take(self, which: Array) -> SharesProblem:
        features, shares, counts = self.features[which], self.shares[which], self.counts[which]
        return replace(self, features=features, shares=shares, counts=counts)

    def __len__(self) -> int:
        return len(self.shares)

    def trimmed_ceiling(self, count: int) -> float:
        return trimmed_min(self.shares.max(axis=1), count)

    def depths(self, point: Array, count: int = 0) -> Array:
        return self.shares[np.arange(len(self.shares)), (self.features @ point).argmax(axis=1)]

    def point(self, step: Array) -> Array:
        return self.centre + self.basis @ step

    def deepest_on(self, kept: Array, guide: Array) -> Array:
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

        levels = rows.shares[rows.shares <= rows.trimmed_ceiling(0)]
        return self.point(bisect(levels, consistent, self.report))

    def constraints(self, level: float) -> RowConstraints:
        """Require each distinct row's predicted class to have a share of ``level`` or more."""
        return self._distinct._constraints(level)

    def _constraints(self, level: float) -> RowConstraints:
        allowed = self.shares >= level - SHARE_TIE
        # On a row of zeros every class ties, and the first is picked.
        moves = self._sd > 0
        options = allowed & (moves[:, None] | (np.arange(allowed.shape[1]) == 0))
        # An option is a class that the row may get. It must lead every class that is not allowed.
        row, leader, other = np.nonzero(options[:, :, None] & (~allowed & moves[:, None])[:, None])
        each = np.eye(allowed.shape[1])
        loadings = (each[leader] - each[other]) / self._sd[row, None]
        floor = CLASS_MARGIN - np.einsum("ij,ij->i", self._scores[row], loadings)
        option = row * len(each) + leader
        return RowConstraints(
            self.features, self.basis, row, loadings, floor, option, options, self.counts
        )

    @cached_property
    def _distinct(self) -> SharesProblem:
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


def _whitened(matrix: Array) -> tuple[Array, Array]:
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
    free, totals = len(contrasts), shares.sum(axis=1, keepdims=True)  # Counts need not sum to 1.

    def loss(slopes: Array) -> float:
        fit = (shares * log_softmax(features @ slopes @ contrasts, axis=1)).sum()
        return float((slopes * (penalty @ slopes)).sum() / 2 - fit)

    slopes = np.zeros((width, free))
    for _ in range(_NEWTON_STEPS):
        proba = softmax(features @ slopes @ contrasts, axis=1)
        gradient = features.T @ (totals * proba - shares) @ contrasts.T + penalty @ slopes
        mean = proba @ contrasts.T
        curvature = np.empty((width, free, width, free))
        for one, other in zip(*np.triu_indices(free), strict=True):
            weights = proba @ (contrasts[one] * contrasts[other]) - mean[:, one] * mean[:, other]
            block = features.T @ (features * (totals * weights[:, None])) + (one == other) * penalty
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
