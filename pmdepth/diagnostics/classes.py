"""The draws' votes on the predicted class, which depends on all of a row's predicates at once."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Blocks
from pmdepth.core.depth import least_over_rows, majorities
from pmdepth.core.draws import SHARE_TIE, WeightedDraws
from pmdepth.core.predicates import Predicates, Predictions
from pmdepth.fit.hypotheses import RowPredicates
from pmdepth.fit.problem import Problem
from pmdepth.model.designs import Design
from pmdepth.model.families import Family


@dataclass(frozen=True)
class ClassDecoder:
    """Finds the predicted class from a row's predicates."""

    n_classes: int
    softmax: bool  # If so, the predicates are differences of classes, first those from class 0.
    cut: float  # A predicate is positive if it exceeds this.

    def decide(self, posterior: WeightedDraws, block: Predictions) -> Array:
        """Return the (hypotheses, rows) position of the class that each hypothesis predicts."""
        which, cuts = self._leading(posterior, block.predicates)
        return self._classes((block.values[:, which] - cuts).T).T

    def shares(self, posterior: WeightedDraws, predicates: Predicates) -> Array:
        """Return the (rows, classes) share of the weight that predicts each class."""
        which, cuts = self._leading(posterior, predicates)
        leading = predicates.take(which).shifted(-cuts).in_rows_of(self.n_classes - 1)
        shares = np.empty((leading.n_rows, self.n_classes))
        for part in leading.row_chunks(len(posterior.draws)):
            decided = self._classes(leading.take_rows(part).at_each(posterior.draws))
            for at in range(self.n_classes):
                shares[part, at] = posterior.share(decided == at)
        return shares.round(14)

    def _leading(self, posterior: WeightedDraws, predicates: Predicates) -> tuple[Array, Array]:
        """Return which predicates fix the class, and cuts at which a tie counts as negative."""
        which = predicates.by_row(np.arange(len(predicates)))[:, : self.n_classes - 1].ravel()
        return which, self.cut + posterior.spread(predicates.take(which)).rounding

    def _classes(self, values: Array) -> Array:
        """Return the (rows, hypotheses) classes, from the leading predicates less their cuts."""
        values = values.reshape(-1, self.n_classes - 1, values.shape[1])
        if not self.softmax:
            return (values > 0).sum(axis=1, dtype=np.int8)
        best = np.zeros_like(values[:, 0])
        decided = np.zeros(best.shape, dtype=np.int8)
        for at in range(1, self.n_classes):
            np.putmask(decided, values[:, at - 1] > best, at)
            np.maximum(best, values[:, at - 1], out=best)
        return decided


def class_depths(
    posterior: WeightedDraws, blocks: Blocks[Predictions], decoder: ClassDecoder, aside: int
) -> Array:
    """Return the share of the draws that predict each hypothesis's class, on its worst row.

    The worst ``aside`` rows are left out. One more entry, the last, is for the most voted class.
    """

    def of_block(block: Predictions) -> Array:
        shares = decoder.shares(posterior, block.predicates).T
        decided = decoder.decide(posterior, block)
        return np.vstack([np.take_along_axis(shares, decided, axis=0), shares.max(axis=0)])

    return least_over_rows(blocks, of_block, aside)


def disagreements(
    posterior: WeightedDraws, blocks: Blocks[Predictions], decoder: ClassDecoder, reference: int
) -> Array:
    """Return on how many rows each hypothesis predicts another class than one of them does."""

    def of_block(block: Predictions) -> Array:
        decided = decoder.decide(posterior, block)
        return (decided != decided[reference]).sum(axis=1)

    return np.sum(blocks.map(of_block), axis=0)


def majority_class(family: Family, votes: Array) -> Array:
    """Return the position of the class that wins the votes on each row's predicates.

    For a softmax that is the class whose least share against any other class is the greatest.
    """
    if not family.unordered:
        return (votes > 0.5 + SHARE_TIE).sum(axis=-1)
    return _pairwise_shares(votes).min(axis=-1).argmax(axis=-1)


def outvoted(family: Family, decided: Array, votes: Array) -> Array:
    """Mark the rows on which a majority prefers another class to the one decided on."""
    if family.unordered:
        support = _pairwise_shares(votes)[np.arange(len(votes)), decided]
    else:
        support = np.where(np.arange(votes.shape[1]) < decided[:, None], votes, 1 - votes)
    return support.min(axis=-1) < 0.5 - SHARE_TIE


def _pairwise_shares(votes: Array) -> Array:
    """Return, at [row, i, j], the share of the draws that puts class i above class j."""
    classes = round((1 + (1 + 8 * votes.shape[1]) ** 0.5) / 2)
    early, late = np.triu_indices(classes, 1)
    shares = np.ones((len(votes), classes, classes))
    shares[:, late, early], shares[:, early, late] = votes, 1 - votes
    return shares


@dataclass(frozen=True, eq=False)
class DrawClassifiers:
    """The draws as classifiers. It holds no rows, so it is cheap to send to a Dask worker."""

    posterior: WeightedDraws
    n_classes: int
    family: Family
    threshold: float
    #: Gives a design's predicates. For a classifier they are decisions, even if the fit's are not.
    predicates: RowPredicates

    @classmethod
    def of(cls, problem: Problem) -> Self:
        family = problem.data.family
        n_classes = family.n_classes(problem.data.n_outputs)
        # A regression that compares values has no threshold, and its link may not allow one.
        deciding = replace(problem, predicates="decision") if family.classifies else problem
        return cls(problem.posterior, n_classes, family, problem.threshold, deciding.rows)

    def decoder(self, kind: str = "decision") -> ClassDecoder:
        """Return what turns the values of decision or value predicates into classes."""
        cut = 0.0 if kind == "decision" else self.family.cut(self.threshold)
        return ClassDecoder(self.n_classes, self.family.unordered, cut)

    def shares(self, design: Design) -> Array:
        """Return the (rows, classes) share of the draws that predict each class."""
        return self.decoder().shares(self.posterior, self.predicates(design))

    def majorities(self, design: Design) -> Array:
        """Return each predicate's share of positive votes, or 0 or 1 if a bound shows the side."""
        return majorities(self.posterior, self.predicates(design))

    def vote(self, design: Design) -> Array:
        """Return the position of the class that the majority picks on each row."""
        return majority_class(self.family, self.majorities(design))
