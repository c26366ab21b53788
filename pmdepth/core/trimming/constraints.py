"""The inequalities that a linear hypothesis must meet to reach a level, grouped by row."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.nearest import SOLVER_TOLERANCE, step_or_conflict

#: An inequality that is violated by less than this counts as met, to allow for the solver's error.
TOLERATED_MISS = 10 * SOLVER_TOLERANCE


@dataclass(frozen=True, eq=False)
class RowConstraints:
    """Inequalities on a step away from the centre, in standard deviations.

    A row reaches the level if all the inequalities of one of its *options* hold. In `median` a row
    has one option. In `median_from_votes` it has one for each class that enough draws vote for.

    The inequalities read ``loadings @ outputs[source] >= floor``, where ``outputs`` is
    ``features @ (basis @ step)``. In this form, many classes need no more memory than their design.
    """

    features: Array  # (sources, width)
    basis: Array  # (width, outputs, rank)
    source: Array  # (inequalities,)
    loadings: Array  # (inequalities, outputs)
    floor: Array  # (inequalities,)
    option: Array  # (inequalities,): the flat position of each one's option, in rising order.
    open: Array  # (rows, options): which options exist. One with no inequalities always holds.
    cost: Array  # (rows,): how many identical data rows each one stands for.
    radius: float = np.inf  # The greatest length of a step.

    @property
    def rank(self) -> int:
        """The length of a step."""
        return self.basis.shape[2]

    @property
    def hopeless(self) -> int:
        """The number of the user's rows on which no hypothesis reaches the level."""
        return int(self.cost[~self.open.any(axis=1)].sum())

    def slack(self, step: Array) -> Array:
        """Return by how much each inequality holds."""
        outputs = (self.features @ (self.basis @ step)).take(self.source, axis=0)
        return np.einsum("ij,ij->i", outputs, self.loadings) - self.floor

    def gradient(self, weights: Array) -> Array:
        """Return the gradient of ``weights @ slack(step)``."""
        pulls = [np.bincount(self.source, weights * x, len(self.features)) for x in self.loadings.T]
        return np.tensordot((np.array(pulls) @ self.features).T, self.basis)

    def by_option(self, values: Array, fold: np.ufunc, empty: float) -> Array:
        """Reduce the inequalities' values to (rows, options), with -inf where no option exists."""
        folded = np.where(self.open, empty, -np.inf)
        if len(values):
            folded.ravel()[self.option[self._starts]] = fold.reduceat(values, self._starts)
        return folded

    def room(self, step: Array) -> Array:
        """Return the least slack of each option, as (rows, options)."""
        return self.by_option(self.slack(step), np.minimum, np.inf)

    def missed(self, step: Array) -> int:
        """Return the number of the user's rows on which a step misses the level."""
        return int(self.cost[self.room(step).max(axis=1) < -TOLERATED_MISS].sum())

    def attempt(self, held: Array, hint: Array) -> tuple[Array | None, Array]:
        """Return the shortest step that meets the options marked in ``held``, or else a conflict.

        The results are the step or None, and the flat positions of a few options that cannot all
        hold. It starts with the inequalities that are tightest at the step ``hint``, and adds any
        that the solution violates.
        """
        waiting = held.ravel()[self.option]
        batch = 2 * self.rank + 32
        working, directions = np.empty(0, int), np.empty((0, self.rank))
        slack, new = self.slack(hint), np.flatnonzero(waiting)
        while True:
            if len(new) > batch:
                new = new[np.argpartition(slack[new], batch)[:batch]]
            waiting[new] = False
            working = np.append(working, new)
            directions = np.vstack([directions, self._directions(new)])
            no_upper = np.full(len(working), np.inf)
            step, conflict, _ = step_or_conflict(
                directions, self.floor[working], no_upper, self.radius
            )
            if step is None:
                return None, np.unique(self.option[working[conflict]])
            slack = self.slack(step)
            new = np.flatnonzero(waiting & (slack < -TOLERATED_MISS))
            if not len(new):
                return step, new

    def _directions(self, which: Array) -> Array:
        width, outputs, rank = self.basis.shape
        cells = self.features[self.source[which], :, None] * self.loadings[which, None, :]
        return cells.reshape(len(which), width * outputs) @ self.basis.reshape(-1, rank)

    @cached_property
    def _starts(self) -> Array:
        return np.flatnonzero(np.diff(self.option, prepend=-1))


def best_options(room: Array) -> Array:
    """Mark each row's option of greatest ``room``, if the row has any option."""
    return (np.arange(room.shape[1]) == room.argmax(axis=1)[:, None]) & (room > -np.inf)


def distinct(rows: Array) -> tuple[Array, Array]:
    """Return the position of the first of each set of equal rows, and the size of the set."""
    _, first, counts = np.unique(rows, axis=0, return_index=True, return_counts=True)
    return first, counts
