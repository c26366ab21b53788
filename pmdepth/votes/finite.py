"""The search in a finite class of hypotheses, which counts the depth of every member."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report
from pmdepth.core.depth import trimmed_min
from pmdepth.core.draws import SHARE_TIE
from pmdepth.messages import listed
from pmdepth.model.checks import MAX_CELLS, as_numbers, require_finite
from pmdepth.model.labels import align
from pmdepth.model.outcomes import count_errors
from pmdepth.model.table import Frame
from pmdepth.votes.problem import Candidate, SearchResult, VoteProblem


@dataclass(frozen=True, eq=False)
class FiniteSearch:
    """The search among given hypotheses, each under the key or position that the user gave it."""

    problem: VoteProblem
    members: Mapping[Any, Candidate]

    @classmethod
    def of_models(cls, problem: VoteProblem, models: Any) -> Self:
        """Read a list or dict of fitted models or functions."""
        named = dict(models) if isinstance(models, Mapping) else dict(enumerate(models))
        _require_size(problem, len(named))
        members = (problem.candidate(model, f"member {key!r}") for key, model in named.items())
        return cls(problem, dict(zip(named, map(_compacted, members), strict=True)))

    @classmethod
    def of_coefficients(cls, problem: VoteProblem, given: Any) -> Self:
        """Read linear rules for two classes, as (..., columns) coefficients."""
        frame, shape = problem.frame, np.shape(given)
        _require_size(problem, math.prod(shape[:-1]))
        if len(shape) > 1:
            columns = getattr(frame.cells, "columns", None)
            given = align(given, columns, "hypotheses", "the columns of X", axis=len(shape) - 1)
        vectors = as_numbers(given, "hypotheses").copy()
        if vectors.ndim < 2 or vectors.shape[-1] != frame.width or len(problem.votes.classes) > 2:
            raise ValueError(
                f"An array of hypotheses holds linear rules for two classes, as (members, "
                f"{frame.width}); got shape {vectors.shape} for {len(problem.votes.classes)} "
                "classes. Pass other members as a list of functions of X."
            )
        vectors = vectors.reshape(-1, frame.width)
        require_finite(vectors, "hypotheses", [("member", None)], "Drop it.")
        matrix, classes = frame.numbers(range(frame.width)), problem.votes.classes
        members = (
            Candidate(vector, partial(_by_sign, vector, classes), matrix @ vector > 0)
            for vector in vectors
        )
        return cls(problem, dict(enumerate(map(_compacted, members))))

    @classmethod
    def of_draws(cls, problem: VoteProblem) -> Self:
        """Take the draws that voted as the members. They can predict only the fit's own rows."""
        if (predictions := problem.votes.predictions) is None:
            raise ValueError(
                "hypotheses='draws' needs each draw's predictions, and votes holds shares. Pass "
                "them as (draws, rows), or pass a list of models."
            )
        predictions = predictions.reshape(-1, predictions.shape[-1])
        members = {
            at: Candidate(at, partial(_refuse_new_rows, at), row)
            for at, row in enumerate(predictions)
        }
        return cls(problem, members)

    @property
    def name(self) -> str:
        return f"{len(self.members):,} given hypotheses"

    def deepest(self, count: int, report: Report) -> SearchResult:
        """Return the deepest member on all but ``count`` rows. Average agreement breaks a tie."""
        vote_shares, keys = self.problem.votes, list(self.members)
        depth, mean = np.empty((2, len(keys)))
        for at, member in enumerate(self.members.values()):
            depths = vote_shares.depths(member.decided)
            depth[at], mean[at] = trimmed_min(depths, count), depths.mean()
            report(at + 1, len(keys))
        tied = np.flatnonzero(depth >= depth.max() - SHARE_TIE)
        key = keys[tied[mean[tied].argmax()]]
        note = f"The depth is exact: every member was counted. The deepest is member {key!r}"
        if others := [keys[at] for at in tied if keys[at] != key]:
            note += f", tied with {listed(others)}"
        return SearchResult(self.members[key], True, (f"{note}.",))

    def fitted(self, shares: Array) -> Candidate:
        """Return the member of least empirical risk against shares. A tie goes to the first."""
        every = np.arange(len(shares))
        return max(self.members.values(), key=lambda member: shares[every, member.decided].sum())

    def fewest_errors(self, outcomes: Array, frame: Frame | None = None) -> tuple[list[Any], float]:
        """Return the keys of the empirical risk minimisers on some rows, and their errors."""
        wrong = {}
        for key, member in self.members.items():
            decided = member.decided
            if frame is not None:
                decided = self.problem.decide(member.predict, frame, f"member {key!r}")
            wrong[key] = count_errors(decided, outcomes)
        least = min(wrong.values())
        return [key for key, errors in wrong.items() if errors == least], least


def _compacted(member: Candidate) -> Candidate:
    """Store the decisions in one byte a row, since a class may have very many members."""
    return member._replace(decided=member.decided.astype(np.uint8))


def _by_sign(vector: Array, classes: Array, X: Any) -> Array:
    matrix = Frame.of(X, len(vector)).numbers(range(len(vector)))
    return classes[(matrix @ vector > 0).astype(int)]


def _refuse_new_rows(position: int, X: Any) -> Array:
    raise ValueError(
        f"Draw {position} is known only by its predictions on the rows that voted. Predict other "
        "rows with that draw in your own model, or pass the draws as functions of X."
    )


def _require_size(problem: VoteProblem, members: int) -> None:
    most = 8 * MAX_CELLS // len(problem.votes.index)
    if not 0 < members <= most:
        raise ValueError(f"hypotheses has {members:,} members; it needs from 1 to {most:,}.")
