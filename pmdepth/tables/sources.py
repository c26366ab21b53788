"""One interface to depths, whether they are counted from draws or from votes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

import pandas as pd

from pmdepth.fit.statistics.depths import RowDepths
from pmdepth.tables.draws_source import DrawsSource
from pmdepth.tables.table import Comparison
from pmdepth.tables.votes_source import VotesSource
from pmdepth.votes.result import VoteMedian


class DepthSource(Protocol):
    """What the tables and plots ask of their first argument.

    ``arguments`` are the user's other keywords. With a trace, they are those of `median`.
    """

    @property
    def finished(self) -> bool:
        """Whether the user passed a result, rather than draws whose median is yet to be found."""

    def compare(
        self,
        X_test: Any,
        y_test: Any,
        offset_test: Any,
        points: Mapping[str, Any] | None,
        arguments: dict[str, Any],
    ) -> Comparison:
        """Return a row of statistics for each estimator, with notes."""

    def depth(
        self, point: Any, X: Any, delta: float | None, pointwise: bool, arguments: dict[str, Any]
    ) -> float | pd.Series:
        """Return the depth of ``point``, by default the median, overall or on each row."""

    def row_depths(self, points: Mapping[str, Any] | None, arguments: dict[str, Any]) -> RowDepths:
        """Return the depth of each estimator on each of the fit's rows."""


def depth_source(fit: Any) -> DepthSource:
    """Wrap the first argument of a table or plot. Only here are votes told apart from draws."""
    return VotesSource(fit) if isinstance(fit, VoteMedian) else DrawsSource(fit)
