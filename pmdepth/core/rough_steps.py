"""Approximate shortest steps, in a time that grows only with the number of stored cells.

They tell an exact solver which inequalities matter. Nothing is accepted on their word alone.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.sparse.csgraph import connected_components

from pmdepth.core.arrays import Array
from pmdepth.core.groups import COMMON_SHARE, MOST_COMMON

#: The weight of a squared violation against the squared length of the step.
PENALTY = 100.0

#: The multipliers are updated at most so often, each time after so many conjugate gradient steps.
ROUNDS, GRADIENT_STEPS = 40, 30

#: The rounds end once no multiplier moves by more than `PENALTY` times this.
LEAST_GROWTH = 5e-4

#: A factorisation is slow if the rows link group effects into a graph with more cycles than this.
MOST_CYCLES = 2_500


def is_tangled(directions: sparse.csr_array) -> bool:
    """Tell whether the rows link many effects, as those of two large crossed groupings do."""
    usage = np.bincount(directions.indices, minlength=directions.shape[1])
    own = directions[:, usage < COMMON_SHARE * directions.shape[0]]
    # A row with very many effects, such as a fixed sum, is factorised last and links nothing.
    own = own[np.diff(own.indptr) <= MOST_COMMON].sorted_indices().tocoo()
    at = np.flatnonzero(np.diff(own.row) == 0)
    pairs = own.col[at], own.col[at + 1]
    links = sparse.csr_array((np.ones(len(at)), pairs), (own.shape[1],) * 2)
    parts = connected_components(links, directed=False)[1]
    # A connected graph has one independent cycle for each link beyond those of a tree.
    cycles = np.bincount(parts, np.diff(links.indptr) - 1) + 1
    return bool(cycles.max(initial=0) > MOST_CYCLES)


class RoughSteps:
    """The augmented Lagrangian method, for one set of directions and a series of similar bounds."""

    def __init__(self, directions: sparse.csr_array, limits: Array) -> None:
        self._directions, self._transposed, self._limits = directions, directions.T.tocsr(), limits
        #: Each entry is scaled by the curvature along it, as if a third of the inequalities bound.
        self._scale = (1 + PENALTY / 3 * (directions**2).sum(axis=0)) ** -0.5
        #: The scaled step and the multipliers over `PENALTY`, to start from and as last found.
        self._start = self._last = np.zeros(len(limits)), np.zeros(sum(directions.shape))

    def __call__(self, lower: Array, upper: Array) -> Iterator[tuple[Array, Array]]:
        """Yield ever better steps, with the growth of the lower and the upper ends' multipliers.

        If the inequalities conflict, that growth tends to multipliers which prove it.
        """
        count, (scaled, shift) = len(lower), self._start
        lower, upper = np.append(lower, -self._limits), np.append(upper, self._limits)

        def excess(step: Array) -> Array:
            along = np.append(self._directions @ step, step) + shift
            return along - np.minimum(np.maximum(along, lower), upper)

        def loss(scaled: Array) -> tuple[float, Array]:
            over = excess(step := self._scale * scaled)
            gradient = step + PENALTY * (self._transposed @ over[:count] + over[count:])
            return (step @ step + PENALTY * over @ over) / 2, self._scale * gradient

        for _ in range(ROUNDS):
            options = {"maxiter": GRADIENT_STEPS}
            scaled = minimize(loss, scaled, jac=True, method="CG", options=options).x
            growth = excess(step := self._scale * scaled) - shift
            self._last = scaled, (shift := shift + growth)
            yield step, np.append(-growth[:count], growth[:count]).clip(min=0)
            if abs(growth).max() < LEAST_GROWTH:
                return

    def keep_last(self) -> None:
        """Start from the last answer from now on. One to conflicting bounds is a poor start."""
        self._start = self._last
