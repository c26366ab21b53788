"""The linear class, and the kernel class, which is linear in other features."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pmdepth.core.blocks import Report
from pmdepth.core.depth import trimmed_min
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.predictive import temperature
from pmdepth.fit.result import PredicateMedian
from pmdepth.inputs.checks import MAX_CELLS, as_numbers, require_finite
from pmdepth.inputs.designs import read_design
from pmdepth.scoring.arrays import Array, chunks, dense
from pmdepth.scoring.coefficients import Coefficients
from pmdepth.scoring.columns import Columns
from pmdepth.scoring.families import Family
from pmdepth.scoring.layout import Layout
from pmdepth.scoring.linear_model import LinearModel
from pmdepth.votes import kernels
from pmdepth.votes.linear_search import VotesProblem, whitened
from pmdepth.votes.problem import Candidate, SearchResult, VoteProblem

#: Columns times (classes - 1). The centre's curvature has the square of this many cells.
MAX_SLOPES = 2_000
#: Rows whose kernel columns span the hypotheses searched.
MAX_LANDMARKS = 400

#: A constant lies in the design's span if no row misses it by more than this.
_CONSTANT_FIT = 1e-6
#: Rows that are enough to fit one temperature.
_TEMPERED_ROWS = 2_000


@dataclass(frozen=True, eq=False)
class Linear:
    """Linear rules on the columns of X."""

    election: VoteProblem
    intercept: bool

    name = "linear rules"

    def deepest(self, count: int, report: Report) -> SearchResult:
        """Seek the deepest rule on all but ``count`` rows."""
        features = self._features[0]
        best, exact, account = self._trimmed_problem.median(count, report)
        notes = [account] if account else []
        if np.abs(features @ features.mean(axis=0) - 1).max() > _CONSTANT_FIT:
            notes.append(
                "X has no constant column, so the rule passes through the origin. Pass "
                "intercept=True to free it."
            )
        candidate = self._candidate(best.point)
        exact &= self.election.depth(candidate, count) >= best.depth - SHARE_TIE
        return SearchResult(candidate, exact, tuple(notes), best.aside)

    def fitted(self, shares: Array) -> Candidate:
        """Return the logistic regression of shares on the rows."""
        own = shares is self.election.poll.shares
        features, penalty, _ = self._features
        return self._candidate(
            (self._trimmed_problem if own else VotesProblem.of(features, penalty, shares)).centre
        )

    def model(self, vector: Array, temperature: float = 1.0) -> PredicateMedian:
        """Make a rule of coefficients. Its depth has yet to be counted."""
        frame, classes = self.election.frame, self.election.poll.classes
        coords = {"column": pd.Index(frame.names or range(frame.width))}
        coords |= {"class": pd.Index(classes)} if len(classes) > 2 else {}
        dims = {"intercept": tuple(coords)[1:]} if self.intercept else {}
        names = Coefficients({**dims, "coef": tuple(coords)}, coords)
        rule = LinearModel(vector, names, self._columns, self._family, classes, 0.5, temperature)
        return PredicateMedian(np.nan, "decision", 0.0, False, (), (), rule, None)

    def _candidate(self, point: Array) -> Candidate:
        shares, (features, _, to_features) = self.election.poll.shares, self._features
        point = np.diff(point) if shares.shape[1] == 2 else point
        some = slice(None, None, len(shares) // _TEMPERED_ROWS + 1)
        fitting = temperature(self._family, features[some] @ point, shares[some])
        model = self.model((to_features @ point).ravel(), fitting)
        return self.election.candidate(model, "the linear rule")

    @property
    def _family(self) -> Family:
        return Family.named("bernoulli" if len(self.election.poll.classes) == 2 else "categorical")

    @cached_property
    def _columns(self) -> Columns:
        frame, classes = self.election.frame, len(self.election.poll.classes)
        names = frame.names or [f"coef[{at}]" for at in range(frame.width)]
        outputs, width = classes if classes > 2 else 1, frame.width + self.intercept
        layout = Layout(np.repeat(np.arange(width), outputs), np.tile(np.eye(outputs), (width, 1)))
        return Columns(tuple(names), bool(frame.names), self.intercept, layout, (0.0,) * outputs)

    @cached_property
    def _features(self) -> tuple[Array, Array, Array]:
        """Orthonormal features, the penalty on their slopes, and the map from columns to them."""
        _require_size(self.election, self.election.frame.width + self.intercept)
        matrix = dense(read_design(self._columns, self.election.frame.cells).matrix)
        if not matrix.any():
            raise ValueError("X holds only zeros, which decide nothing. Pass intercept=True.")
        to_features, penalty = whitened(matrix)
        return matrix @ to_features, penalty, to_features

    @cached_property
    def _trimmed_problem(self) -> VotesProblem:
        return VotesProblem.of(*self._features[:2], self.election.poll.shares)


@dataclass(frozen=True, eq=False, repr=False)
class KernelRule:
    """A constant plus a weighted sum of the kernel at some of the rows, for each class."""

    _columns: Columns
    _features: kernels.Features
    _slopes: Array
    _classes: Array

    def predict(self, X: object) -> Array:
        """Predict each row's label."""
        matrix = read_design(self._columns, X).matrix
        parts = chunks(matrix.shape[0], len(self._slopes))
        scores = [self._features(dense(matrix[part])) @ self._slopes for part in parts]
        return self._classes[np.concatenate(scores).argmax(axis=1)]

    def __repr__(self) -> str:
        return f"A kernel expansion on {len(self._features.landmarks):,} of the rows"


@dataclass(frozen=True, eq=False)
class Kernelled:
    """Rules that are linear in a kernel's feature space, with an intercept."""

    election: VoteProblem
    kernel: kernels.Kernel | None

    name = "kernel rules"

    def deepest(self, count: int, report: Report) -> SearchResult:
        """Seek the deepest rule on all but ``count`` rows."""
        best, exact, account = self._trimmed_problem.median(count, report)
        ceiling = trimmed_min(self.election.poll.ceiling, count)
        if not self._features.complete and best.depth < ceiling - SHARE_TIE:
            exact = False
            account = (
                f"The depth is not certified: the search covered expansions on "
                f"{len(self._features.landmarks):,} of the rows, which is not all that the kernel "
                f"can express. No hypothesis exceeds {ceiling:.4f}."
            )
        candidate = self._candidate(best.point)
        exact &= self.election.depth(candidate, count) >= best.depth - SHARE_TIE
        return SearchResult(candidate, exact, (account,) if account else (), best.aside)

    def fitted(self, shares: Array) -> Candidate:
        """Return the kernel logistic regression of shares on the rows."""
        trimmed_problem = self._trimmed_problem
        if shares is not trimmed_problem.shares:
            trimmed_problem = VotesProblem.of(
                trimmed_problem.features, self._features.penalty, shares
            )
        return self._candidate(trimmed_problem.centre)

    def _candidate(self, point: Array) -> Candidate:
        rule = KernelRule(self._columns, self._features, point, self.election.poll.classes)
        return self.election.candidate(rule, "the kernel rule")

    @cached_property
    def _columns(self) -> Columns:
        return Linear(self.election, False)._columns

    @cached_property
    def _matrix(self) -> Array:
        return dense(read_design(self._columns, self.election.frame.cells).matrix)

    @cached_property
    def _features(self) -> kernels.Features:
        rows, classes = self.election.poll.shares.shape
        most = min(MAX_LANDMARKS, MAX_SLOPES // (classes - 1) - 1)
        _require_size(self.election, min(most, rows))
        kernel = kernels.Gaussian.of(self._matrix) if self.kernel is None else _Checked(self.kernel)
        return kernels.Features.of(kernel, self._matrix, most)

    @cached_property
    def _trimmed_problem(self) -> VotesProblem:
        features = self._features
        return VotesProblem.of(features(self._matrix), features.penalty, self.election.poll.shares)


@dataclass(frozen=True)
class _Checked:
    """The user's kernel, with its answers checked."""

    kernel: kernels.Kernel

    def __call__(self, left: Array, right: Array) -> Array:
        inner = as_numbers(self.kernel(left, right), "The kernel")
        if inner.shape != (len(left), len(right)):
            raise ValueError(
                f"kernel(A, B) must have a row for each of A's and a column for each of B's, here "
                f"{(len(left), len(right))}; got {inner.shape}."
            )
        require_finite(inner, "The kernel", [], "Scale the columns of X.")
        return inner


def _require_size(election: VoteProblem, width: int) -> None:
    require_linear_size(len(election.poll.index), len(election.poll.classes), width)


def require_linear_size(rows: int, classes: int, width: int) -> None:
    """Refuse more rows or slopes than the search for a linear rule can hold."""
    if width * (classes - 1) > MAX_SLOPES:
        raise ValueError(
            f"{width:,} columns and {classes} classes make {width * (classes - 1):,} slopes, and "
            f"the limit is {MAX_SLOPES:,}. Pass fewer columns, or a scikit-learn classifier."
        )
    if rows > (most := MAX_CELLS // 4 // (width + classes**2)):
        raise ValueError(f"X has {rows:,} rows and the limit here is {most:,}. Pass a sample.")
