"""The draws' votes on the predicted class, which rests on all of a row's predicates at once."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from pmdepth.core.arrays import Array, chunks
from pmdepth.core.blocks import Blocks
from pmdepth.core.depth import LowestDepths, merged_min
from pmdepth.core.draws import SHARE_TIE, WeightedDraws
from pmdepth.core.predicates import Predicates

if TYPE_CHECKING:
    from pmdepth.model.families import Family


@dataclass(frozen=True)
class ClassDecoder:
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

    def decide(self, posterior: WeightedDraws, predicates: Predicates, points: Array) -> Array:
        """Return the (points, rows) position of the class that each point predicts."""
        leading = self._leading(posterior, predicates)
        return self._classes(leading, points).T

    def shares(self, posterior: WeightedDraws, predicates: Predicates) -> Array:
        """Return the (rows, classes) share of the weight that predicts each class."""
        leading, width = self._leading(posterior, predicates), self.n_classes - 1
        shares = np.empty((len(leading) // width, self.n_classes))
        for part in chunks(len(shares), width * len(posterior.draws)):
            some = leading.take(slice(part.start * width, part.stop * width))
            decided = self._classes(some, posterior.draws)
            for at in range(self.n_classes):
                shares[part, at] = posterior.share(decided == at)
        return shares.round(14)

    def _leading(self, posterior: WeightedDraws, predicates: Predicates) -> Predicates:
        """Return the predicates that fix the class, shifted so that a tie counts as negative."""
        which = predicates.by_row(np.arange(len(predicates)))[:, : self.n_classes - 1]
        leading = predicates.take(which.ravel())
        return Predicates(
            leading.matrix, leading.offset - self.cut - posterior.spread(leading).rounding
        )

    def _classes(self, leading: Predicates, points: Array) -> Array:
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


def class_depths(
    posterior: WeightedDraws, blocks: Blocks, decoder: ClassDecoder, points: Array, aside: int
) -> Array:
    """Return the least share that predicts each point's class, then the plurality's own."""
    parts = blocks.map(partial(_lowest, posterior, decoder, points, aside))
    return np.array([merged_min(each, aside) for each in zip(*parts, strict=True)])


def disagreements(
    posterior: WeightedDraws, blocks: Blocks, decoder: ClassDecoder, points: Array
) -> Array:
    """Return the number of rows on which each point predicts another class than the first does."""
    return np.sum(blocks.map(partial(_disagreements, posterior, decoder, points)), axis=0)


def _disagreements(
    posterior: WeightedDraws, decoder: ClassDecoder, points: Array, predicates: Predicates
) -> Array:
    decided = decoder.decide(posterior, predicates, points)
    return (decided != decided[0]).sum(axis=1)


def _lowest(
    posterior: WeightedDraws,
    decoder: ClassDecoder,
    points: Array,
    aside: int,
    predicates: Predicates,
) -> list[LowestDepths]:
    shares = decoder.shares(posterior, predicates)
    agreeing = np.take_along_axis(shares.T, decoder.decide(posterior, predicates, points), axis=0)
    return [LowestDepths.of(each, aside) for each in (*agreeing, shares.max(axis=1))]


def majority_class(family: Family, votes: Array) -> Array:
    """Return the position of the class that wins the votes on each row's predicates.

    For a softmax that is the class whose worst pairwise contest goes best.
    """
    if not family.unordered:
        return (votes > 0.5 + SHARE_TIE).sum(axis=-1)
    return _contests(votes).min(axis=-1).argmax(axis=-1)


def outvoted(family: Family, decided: Array, votes: Array) -> Array:
    """Return where a majority prefers another class to the one decided on."""
    if family.unordered:
        support = _contests(votes)[np.arange(len(votes)), decided]
    else:
        support = np.where(np.arange(votes.shape[1]) < decided[:, None], votes, 1 - votes)
    return support.min(axis=-1) < 0.5 - SHARE_TIE


def _contests(votes: Array) -> Array:
    """Return (rows, classes, classes): the share that puts one class above another."""
    classes = round((1 + (1 + 8 * votes.shape[1]) ** 0.5) / 2)
    early, late = np.triu_indices(classes, 1)
    contests = np.ones((len(votes), classes, classes))
    contests[:, late, early], contests[:, early, late] = votes, 1 - votes
    return contests
