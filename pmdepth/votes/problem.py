"""What every class of hypotheses is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from pmdepth.core.blocks import Report
from pmdepth.core.depth import trimmed_min
from pmdepth.inputs.checks import unmasked
from pmdepth.inputs.frames import Frame
from pmdepth.inputs.labels import align
from pmdepth.scoring.arrays import Array
from pmdepth.votes.shares import VoteShares, positions


class Candidate(NamedTuple):
    """A hypothesis as the user sees it, its labels for any rows, and its decisions on the sample.

    A decision is the position of a class.
    """

    model: Any
    predict: Callable[[Any], Any]
    decided: Array


class SearchResult(NamedTuple):
    """The deepest candidate found, whether it is proved deepest, and remarks.

    ``aside`` holds the positions of the rows set aside, where the search itself chose among ties.
    """

    candidate: Candidate
    exact: bool
    notes: tuple[str, ...] = ()
    aside: Array | None = None


class HypothesisSearch(Protocol):
    """A class of hypotheses, bound to an election."""

    @property
    def name(self) -> str:
        """What to call it, after "among"."""

    def deepest(self, count: int, report: Report) -> SearchResult:
        """Seek the deepest hypothesis on all but ``count`` rows."""

    def fitted(self, shares: Array) -> Candidate | None:
        """Fit the class to (rows, classes) shares in its ordinary way, if it has one."""


@dataclass(frozen=True, eq=False)
class VoteProblem:
    """A copy of the user's rows, as they were given, and the votes on them."""

    frame: Frame
    poll: VoteShares

    def read(self, X: Any) -> Frame:
        """Wrap other rows. Named columns are put in the order of the sample's."""
        own = self.frame
        frame = Frame.of(X, own.width, own.names or ())
        if own.names and frame.names and frame.names != own.names:
            assert isinstance(frame.cells, pd.DataFrame)
            cells = frame.cells.iloc[:, frame.positions(own.names)]
            frame = replace(frame, cells=cells, names=own.names)
        if isinstance(own.cells, pd.DataFrame) and isinstance(frame.cells, pd.DataFrame):
            cells = align(frame.cells, own.cells.columns, "X", "the median's columns", axis=1)
            frame = replace(frame, cells=cells)
        if frame.width != own.width:
            raise ValueError(f"X has {frame.width} columns, but the median had {own.width}.")
        return frame

    def decide(self, predict: Callable[[Any], Any], frame: Frame, what: str) -> Array:
        """Return the position of the class that ``predict`` gives each row."""
        labels, rows = np.asarray(unmasked(predict(frame.cells))), len(frame.index)
        if labels.shape not in ((rows,), (rows, 1)):
            raise ValueError(
                f"{what} predicted shape {labels.shape} for {rows:,} rows. It must give each row "
                "one label."
            )
        return positions(labels.ravel(), self.poll.classes, f"The prediction of {what}")

    def depth(self, candidate: Candidate, count: int) -> float:
        """Return a candidate's depth on all but ``count`` rows."""
        return trimmed_min(self.poll.depths(candidate.decided), count)

    def candidate(self, model: Any, what: str) -> Candidate:
        """Let a fitted model, or a function of the rows, decide the sample."""
        predict = getattr(model, "predict", model)
        if not callable(predict):
            raise TypeError(
                f"Expected {what} to be a fitted model with predict(X), or a function of X; got "
                f"{type(model).__name__}."
            )
        return Candidate(model, predict, self.decide(predict, self.frame, what))
