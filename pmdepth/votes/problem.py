"""The input and the output of a search in any class of hypotheses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report
from pmdepth.core.depth import trimmed_min
from pmdepth.messages import listed
from pmdepth.model.checks import unmasked
from pmdepth.model.labels import align
from pmdepth.model.outcomes import class_positions
from pmdepth.model.table import Frame


@dataclass(frozen=True, eq=False)
class VoteShares:
    """The share of the draws that votes for each class, on each row."""

    shares: Array  # (rows, classes)
    classes: Array  # The labels of the classes.
    index: pd.Index  # The labels of the rows.
    predictions: Array | None = None  # (chain, draw, rows) positions of classes, if they are known.
    threshold: float | None = None  # The score above which a draw votes positive, if it was given.
    whole_scores: bool = False  # Whether those scores were whole numbers, as counts are.
    weights: Array | None = None  # (chain, draw), unless the draws count equally.
    notes: tuple[str, ...] = ()
    doubt: str | None = None  # Why the weights are unreliable, if they are.
    divergences: int | None = None  # The number of divergent draws, where a trace says.

    @classmethod
    def of_predictions(
        cls, predictions: Array, classes: Array, index: pd.Index, weights: Array | None = None
    ) -> Self:
        """Count the share of the draws, or of their weight, that predicts each class."""
        chosen = (predictions == at for at in range(len(classes)))
        if weights is None:
            shares = [each.mean(axis=(0, 1)) for each in chosen]
        else:
            shares = [np.einsum("cd,cdr->r", weights, each) / weights.sum() for each in chosen]
        counted = np.column_stack(shares).clip(max=1).round(14)
        return cls(counted, classes, index, predictions, weights=weights)

    @property
    def ceiling(self) -> Array:
        """The share of each row's leading class."""
        return self.shares.max(axis=1)

    @property
    def leading(self) -> Array:
        """The position of each row's leading class. A tie goes to the earlier class."""
        return self.shares.argmax(axis=1)

    def depths(self, decided: Array) -> Array:
        """Return the share of the class decided on each row, given by its position."""
        return self.shares[np.arange(len(self.shares)), decided]


def positions(labels: Any, classes: Array, what: str) -> Array:
    """Return each label's position in ``classes``. If those are text, a number is a position."""
    labels, found = np.asarray(unmasked(labels)), class_positions(labels, classes)
    if (found < 0).any():
        raise ValueError(
            f"{what} holds {listed(labels[found < 0][:1])}, but the classes are "
            f"{listed(classes)}. Name them, in the order of the votes, with classes=."
        )
    return found


class Candidate(NamedTuple):
    """A hypothesis, and the function that predicts its labels."""

    model: Any
    predict: Callable[[Any], Any]
    decided: Array  # The position of the class that it predicts on each of the fit's rows.


class SearchResult(NamedTuple):
    """The deepest candidate found, whether it is proved deepest, and remarks."""

    candidate: Candidate
    exact: bool
    notes: tuple[str, ...] = ()
    aside: Array | None = None  # The rows set aside, if the search chose among tied rows.


class HypothesisSearch(Protocol):
    """A search for the deepest hypothesis of one class, given the rows and their votes."""

    @property
    def name(self) -> str:
        """The class in words, to complete "Predicate median among ..."."""

    def deepest(self, count: int, report: Report) -> SearchResult:
        """Seek the deepest hypothesis on all but ``count`` rows."""

    def fitted(self, shares: Array) -> Candidate | None:
        """Fit a rule to (rows, classes) shares in the ordinary way; None if there is no way."""


@dataclass(frozen=True, eq=False)
class VoteProblem:
    """A copy of the user's rows, as they were given, and the votes on them."""

    frame: Frame
    votes: VoteShares

    def read(self, X: Any) -> Frame:
        """Read new rows, and put named columns in the order that the fit's rows have."""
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
        return positions(labels.ravel(), self.votes.classes, f"The prediction of {what}")

    def depth(self, candidate: Candidate, count: int) -> float:
        """Return a candidate's depth on all but ``count`` rows."""
        return trimmed_min(self.votes.depths(candidate.decided), count)

    def candidate(self, model: Any, what: str) -> Candidate:
        """Make a candidate of a fitted model or a function, by predicting the fit's rows."""
        predict = getattr(model, "predict", model)
        if not callable(predict):
            raise TypeError(
                f"Expected {what} to be a fitted model with predict(X), or a function of X; got "
                f"{type(model).__name__}."
            )
        return Candidate(model, predict, self.decide(predict, self.frame, what))
