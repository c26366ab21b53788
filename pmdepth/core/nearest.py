"""The oracle for linear hypotheses: of the points that reach a level, the one nearest a centre.

Algorithm 2 accepts any such point, and most of them are poor models on new rows. The
nearest one in the metric of the draws' covariance is unique, and does not depend on units.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pmdepth.core.arrays import Array, dense
from pmdepth.core.kinds import Band
from pmdepth.core.predicates import Predicates
from pmdepth.core.shortest_step import ShortestSteps

#: The least value of a predicate that must stay positive, in its standard deviations.
LEAST_GAP = 1e-6


@dataclass(frozen=True, eq=False)
class NearestPointOracle:
    """Finds the point ``centre + basis @ step`` with the shortest step that meets given bands.

    ``always_positive`` are predicates that every hypothesis must keep positive, such as the gaps
    between ordered cutpoints.
    """

    basis: Array
    centre: Array
    always_positive: Predicates | None = None

    def __call__(self, predicates: Predicates) -> Callable[[Band], Array | None]:
        """Return a function that finds the nearest point within any bands on these predicates."""
        white, sd, start = self._whiten(predicates)
        if self.always_positive is None:
            always_positive, floor = white[:0], start[:0]
        else:
            always_positive, gap_sd, gap_start = self._whiten(self.always_positive)
            floor = (LEAST_GAP * gap_sd - gap_start) / gap_sd
        shortest_step = ShortestSteps(np.concatenate([white, always_positive]))

        def find(band: Band) -> Array | None:
            lower = np.append((band.lower - start) / sd, floor)
            upper = np.append((band.upper - start) / sd, np.full(len(floor), np.inf))
            step = shortest_step(lower, upper)
            return None if step is None else self.centre + self.basis @ step

        return find

    def _whiten(self, predicates: Predicates) -> tuple[Array, Array, Array]:
        white = dense(predicates.matrix) @ self.basis
        sd = np.linalg.norm(white, axis=1)
        sd[sd == 0] = 1
        return white / sd[:, None], sd, predicates.at(self.centre)
