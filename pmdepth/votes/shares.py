"""The votes on some rows, whatever form they came in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.checks import unmasked
from pmdepth.model.outcomes import class_positions


@dataclass(frozen=True, eq=False)
class VoteShares:
    """The share of the draws that votes for each class, on each row.

    Attributes
    ----------
    shares : (rows, classes)
    classes
        The labels of the classes.
    index
        The labels of the rows.
    predictions : (chain, draw, rows), or None if only shares were given
        The position of the class that each draw predicts.
    threshold
        The score above which a draw votes positive, if the user gave one.
    weights : (chain, draw), or None if the draws count equally
    notes
    doubt
        Why the weights are unreliable, if they are.
    divergences
        The number of draws that ended in a divergence, where a trace says.
    """

    shares: Array
    classes: Array
    index: pd.Index
    predictions: Array | None = None
    threshold: float | None = None
    weights: Array | None = None
    notes: tuple[str, ...] = ()
    doubt: str | None = None
    divergences: int | None = None

    @classmethod
    def of_predictions(
        cls, predictions: Array, classes: Array, index: pd.Index, weights: Array | None = None
    ) -> VoteShares:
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
    """Return the position of each label. Where the classes are words, a number is a position."""
    labels, found = np.asarray(unmasked(labels)), class_positions(labels, classes)
    if (found < 0).any():
        raise ValueError(
            f"{what} holds {listed(labels[found < 0][:1])}, but the classes are "
            f"{listed(classes)}. Name them, in the order of the votes, with classes=."
        )
    return found
