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
from pmdepth.core.trimming.search import TrimmedPoint
from pmdepth.model.checks import MAX_CELLS
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.columns import Columns
from pmdepth.model.designs import read_design
from pmdepth.model.families import Family
from pmdepth.model.scorer import Scorer
from pmdepth.readers.points import as_vector
from pmdepth.votes.kernels import CheckedKernel, GaussianKernel, Kernel, KernelFeatures, KernelRule
from pmdepth.votes.linear_search import SharesProblem, whitened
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
        model = Scorer(vector, self._coefficients, columns, self._family, classes, 0.5, temperature)
        return self.problem.candidate(partial(_predict, model), what)._replace(model=model)

    @cached_property
    def _coefficients(self) -> Coefficients:
        frame, classes = self.problem.frame, self.problem.votes.classes
        coords = {"column": pd.Index(frame.names or range(frame.width))}
        coords |= {"class": pd.Index(classes)} if len(classes) > 2 else {}
        dims = {"intercept": tuple(coords)[1:]} if self.intercept else {}
        return Coefficients({**dims, "coef": tuple(coords)}, coords)

    def _candidate(self, point: Array) -> Candidate:
        """Make a rule of slopes on the features, tempered so that it predicts the shares."""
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
        to_features, penalty = whitened(matrix)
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
    exact &= problem.depth(rule, len(best.aside)) >= best.depth - SHARE_TIE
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
    return model.predict(read_design(model.columns, X))


def require_linear_size(rows: int, classes: int, width: int) -> None:
    """Refuse more rows or slopes than the search for a linear rule can hold."""
    if width * (classes - 1) > MAX_SLOPES:
        raise ValueError(
            f"{width:,} columns and {classes} classes make {width * (classes - 1):,} slopes, and "
            f"the limit is {MAX_SLOPES:,}. Pass fewer columns, or a scikit-learn classifier."
        )
    if rows > (most := MAX_CELLS // 4 // (width + classes**2)):
        raise ValueError(f"X has {rows:,} rows and the limit here is {most:,}. Pass a sample.")
