"""The searches among linear rules, and among kernel rules, which are linear in other features."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array, dense
from pmdepth.core.blocks import Report
from pmdepth.core.depth import trimmed_min
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.layout import Layout
from pmdepth.core.predictive import temperature
from pmdepth.model.checks import MAX_CELLS
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.columns import Columns
from pmdepth.model.designs import read_design
from pmdepth.model.families import Family
from pmdepth.model.scorer import Scorer
from pmdepth.readers.points import as_vector
from pmdepth.votes import kernels
from pmdepth.votes.linear_search import VotesProblem, whitened
from pmdepth.votes.problem import Candidate, SearchResult, VoteProblem

#: The most slopes, which is columns times (classes - 1). The search holds a matrix of its square.
MAX_SLOPES = 2_000
#: The most rows at which a kernel rule evaluates the kernel.
MAX_LANDMARKS = 400

#: A constant lies in the design's span if no row misses it by more than this.
_CONSTANT_FIT = 1e-6
#: The temperature is fitted on about this many rows at most.
_TEMPERED_ROWS = 2_000


@dataclass(frozen=True, eq=False)
class LinearSearch:
    """The search among linear rules on the columns of X. A candidate holds a `Scorer`."""

    problem: VoteProblem
    intercept: bool

    name = "linear rules"

    def deepest(self, count: int, report: Report) -> SearchResult:
        """Seek the deepest rule on all but ``count`` rows."""
        features = self._features[0]
        best, exact, remark = self._trimmed_problem.median(count, report)
        notes = [remark] if remark else []
        if np.abs(features @ features.mean(axis=0) - 1).max() > _CONSTANT_FIT:
            notes.append(
                "X has no constant column, so the rule passes through the origin. Pass "
                "intercept=True to free it."
            )
        candidate = self._candidate(best.point)
        exact &= self.problem.depth(candidate, count) >= best.depth - SHARE_TIE
        return SearchResult(candidate, exact, tuple(notes), best.aside)

    def fitted(self, shares: Array) -> Candidate:
        """Return the logistic regression of shares on the rows."""
        own = shares is self.problem.votes.shares
        features, penalty, _ = self._features
        return self._candidate(
            (self._trimmed_problem if own else VotesProblem.of(features, penalty, shares)).centre
        )

    def of_coefficients(self, point: Any, what: str) -> Candidate:
        """Read coefficients that the user gave, in any form that `pmdepth.depth` takes."""
        return self._rule(as_vector(self._coefficients, point, what), 1.0, what)

    def _rule(self, vector: Array, temperature: float, what: str) -> Candidate:
        classes = self.problem.votes.classes
        model = Scorer(
            vector, self._coefficients, self._columns, self._family, classes, 0.5, temperature
        )
        return self.problem.candidate(partial(_predict, model), what)._replace(model=model)

    @cached_property
    def _coefficients(self) -> Coefficients:
        frame, classes = self.problem.frame, self.problem.votes.classes
        coords = {"column": pd.Index(frame.names or range(frame.width))}
        coords |= {"class": pd.Index(classes)} if len(classes) > 2 else {}
        dims = {"intercept": tuple(coords)[1:]} if self.intercept else {}
        return Coefficients({**dims, "coef": tuple(coords)}, coords)

    def _candidate(self, point: Array) -> Candidate:
        shares, (features, _, to_features) = self.problem.votes.shares, self._features
        point = np.diff(point) if shares.shape[1] == 2 else point
        some = slice(None, None, len(shares) // _TEMPERED_ROWS + 1)
        tempered = temperature(self._family, features[some] @ point, shares[some])
        return self._rule((to_features @ point).ravel(), tempered, "the linear rule")

    @property
    def _family(self) -> Family:
        return Family.named("bernoulli" if len(self.problem.votes.classes) == 2 else "categorical")

    @cached_property
    def _columns(self) -> Columns:
        frame, classes = self.problem.frame, len(self.problem.votes.classes)
        names = frame.names or [f"coef[{at}]" for at in range(frame.width)]
        outputs, width = classes if classes > 2 else 1, frame.width + self.intercept
        layout = Layout(np.repeat(np.arange(width), outputs), np.tile(np.eye(outputs), (width, 1)))
        return Columns(tuple(names), bool(frame.names), self.intercept, layout, (0.0,) * outputs)

    @cached_property
    def _features(self) -> tuple[Array, Array, Array]:
        """Orthonormal features, the penalty on their slopes, and the map from columns to them."""
        _require_size(self.problem, self.problem.frame.width + self.intercept)
        matrix = dense(read_design(self._columns, self.problem.frame.cells).matrix)
        if not matrix.any():
            raise ValueError("X holds only zeros, which decide nothing. Pass intercept=True.")
        to_features, penalty = whitened(matrix)
        return matrix @ to_features, penalty, to_features

    @cached_property
    def _trimmed_problem(self) -> VotesProblem:
        return VotesProblem.of(*self._features[:2], self.problem.votes.shares)


@dataclass(frozen=True, eq=False)
class KernelSearch:
    """The search among rules that are linear in a kernel's features, with an intercept."""

    problem: VoteProblem
    kernel: kernels.Kernel | None

    name = "kernel rules"

    def deepest(self, count: int, report: Report) -> SearchResult:
        """Seek the deepest rule on all but ``count`` rows."""
        best, exact, remark = self._trimmed_problem.median(count, report)
        ceiling = trimmed_min(self.problem.votes.ceiling, count)
        if not self._features.complete and best.depth < ceiling - SHARE_TIE:
            exact = False
            remark = (
                f"The depth is not certified: the search covered expansions on "
                f"{len(self._features.landmarks):,} of the rows, which is not all that the kernel "
                f"can express. No hypothesis exceeds {ceiling:.4f}."
            )
        candidate = self._candidate(best.point)
        exact &= self.problem.depth(candidate, count) >= best.depth - SHARE_TIE
        return SearchResult(candidate, exact, (remark,) if remark else (), best.aside)

    def fitted(self, shares: Array) -> Candidate:
        """Return the kernel logistic regression of shares on the rows."""
        trimmed_problem = self._trimmed_problem
        if shares is not trimmed_problem.shares:
            trimmed_problem = VotesProblem.of(
                trimmed_problem.features, self._features.penalty, shares
            )
        return self._candidate(trimmed_problem.centre)

    def _candidate(self, point: Array) -> Candidate:
        columns, classes = self._columns, self.problem.votes.classes
        rule = kernels.KernelRule(columns.names, columns.by_name, self._features, point, classes)
        return self.problem.candidate(rule, "the kernel rule")

    @cached_property
    def _columns(self) -> Columns:
        return LinearSearch(self.problem, False)._columns

    @cached_property
    def _matrix(self) -> Array:
        return dense(read_design(self._columns, self.problem.frame.cells).matrix)

    @cached_property
    def _features(self) -> kernels.KernelFeatures:
        rows, classes = self.problem.votes.shares.shape
        most = min(MAX_LANDMARKS, MAX_SLOPES // (classes - 1) - 1)
        _require_size(self.problem, min(most, rows))
        kernel = (
            kernels.GaussianKernel.of(self._matrix)
            if self.kernel is None
            else kernels.CheckedKernel(self.kernel)
        )
        return kernels.KernelFeatures.of(kernel, self._matrix, most)

    @cached_property
    def _trimmed_problem(self) -> VotesProblem:
        features = self._features
        return VotesProblem.of(features(self._matrix), features.penalty, self.problem.votes.shares)


def _predict(model: Scorer, X: Any) -> Array:
    return model.predict(read_design(model.columns, X))


def _require_size(problem: VoteProblem, width: int) -> None:
    require_linear_size(len(problem.votes.index), len(problem.votes.classes), width)


def require_linear_size(rows: int, classes: int, width: int) -> None:
    """Refuse more rows or slopes than the search for a linear rule can hold."""
    if width * (classes - 1) > MAX_SLOPES:
        raise ValueError(
            f"{width:,} columns and {classes} classes make {width * (classes - 1):,} slopes, and "
            f"the limit is {MAX_SLOPES:,}. Pass fewer columns, or a scikit-learn classifier."
        )
    if rows > (most := MAX_CELLS // 4 // (width + classes**2)):
        raise ValueError(f"X has {rows:,} rows and the limit here is {most:,}. Pass a sample.")
