"""The draws' votes on the predicted class, which rests on all of a row's predicates at once."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from pmdepth.core.blocks import Blocks
from pmdepth.core.cloud import Cloud
from pmdepth.core.rows import Array, Rows, chunks
from pmdepth.core.survey import Lowest, least


@dataclass(frozen=True)
class Ballot:
    """How to read a class off a row's predicates.

    Attributes
    ----------
    n_classes
    softmax
        Whether the predicates are differences of classes, the first ones those from class 0.
    cut
        What a predicate must exceed to be positive.
    """

    n_classes: int
    softmax: bool
    cut: float

    def decide(self, cloud: Cloud, rows: Rows, points: Array) -> Array:
        """Return the (points, rows) position of the class that each point predicts."""
        leading = self._leading(cloud, rows)
        return self._classes(leading, points).T

    def shares(self, cloud: Cloud, rows: Rows) -> Array:
        """Return the (rows, classes) share of the weight that predicts each class."""
        leading, width = self._leading(cloud, rows), self.n_classes - 1
        shares = np.empty((len(leading) // width, self.n_classes))
        for part in chunks(len(shares), width * len(cloud.draws)):
            some = leading.take(slice(part.start * width, part.stop * width))
            decided = self._classes(some, cloud.draws)
            for at in range(self.n_classes):
                shares[part, at] = cloud.share(decided == at)
        return shares.round(14)

    def _leading(self, cloud: Cloud, rows: Rows) -> Rows:
        """Return the predicates that settle the class, with a value on the cut made negative."""
        which = rows.by_row(np.arange(len(rows)))[:, : self.n_classes - 1]
        leading = rows.take(which.ravel())
        return Rows(leading.matrix, leading.offset - self.cut - cloud.spread(leading).rounding)

    def _classes(self, leading: Rows, points: Array) -> Array:
        values = leading.matrix @ points.T + leading.offset[:, None]
        values = values.reshape(-1, self.n_classes - 1, len(points))
        if not self.softmax:
            return (values > 0).sum(axis=1, dtype=np.int8)
        best = np.zeros_like(values[:, 0])
        decided = np.zeros(best.shape, dtype=np.int8)
        for at in range(1, self.n_classes):
            np.putmask(decided, values[:, at - 1] > best, at)
            np.maximum(best, values[:, at - 1], out=best)
        return decided


def class_depths(cloud: Cloud, blocks: Blocks, ballot: Ballot, points: Array, aside: int) -> Array:
    """Return the least share that predicts each point's class, then the plurality's own."""
    parts = blocks.map(partial(_lowest, cloud, ballot, points, aside))
    return np.array([least(each, aside) for each in zip(*parts, strict=True)])


def disagreements(cloud: Cloud, blocks: Blocks, ballot: Ballot, points: Array) -> Array:
    """Return the number of rows on which each point predicts another class than the first does."""
    return np.sum(blocks.map(partial(_disagreements, cloud, ballot, points)), axis=0)


def _disagreements(cloud: Cloud, ballot: Ballot, points: Array, rows: Rows) -> Array:
    decided = ballot.decide(cloud, rows, points)
    return (decided != decided[0]).sum(axis=1)


def _lowest(cloud: Cloud, ballot: Ballot, points: Array, aside: int, rows: Rows) -> list[Lowest]:
    shares = ballot.shares(cloud, rows)
    agreeing = np.take_along_axis(shares.T, ballot.decide(cloud, rows, points), axis=0)
    return [Lowest.of(each, aside) for each in (*agreeing, shares.max(axis=1))]
