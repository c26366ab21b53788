"""The consistency oracle for linear hypotheses: the consistent point nearest a centre.

Algorithm 2 accepts any consistent point, and most of them are poor models on new rows. The
nearest one in the metric of the draws' covariance is unique, and does not depend on units.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pmdepth.core.draws import WeightedDraws
from pmdepth.core.kinds import Band
from pmdepth.core.predicates import Predicates
from pmdepth.core.shortest_step import shortest_step
from pmdepth.scoring.arrays import Array, dense


@dataclass(frozen=True, eq=False)
class NearestPointOracle:
    """Finds the point of the draws' span that meets given bands and lies nearest ``centre``.

    ``guards`` are predicates that every hypothesis must keep positive, such as the gaps between
    ordered cutpoints.
    """

    posterior: WeightedDraws
    centre: Array
    guards: Predicates | None = None

    def __call__(self, rows: Predicates) -> Callable[[Band], Array | None]:
        """Prepare ``rows`` for a series of bands."""
        white, sd, start = self._whiten(rows)
        if self.guards is None:
            guards, floor = white[:0], start[:0]
        else:
            guards, guard_sd, guard_start = self._whiten(self.guards)
            floor = (1e-6 * guard_sd - guard_start) / guard_sd
        white = np.concatenate([white, guards])

        def find(band: Band) -> Array | None:
            lower = np.append((band.lower - start) / sd, floor)
            upper = np.append((band.upper - start) / sd, np.full(len(floor), np.inf))
            step = shortest_step(white, lower, upper)
            return None if step is None else self.centre + self.posterior.basis @ step

        return find

    def _whiten(self, rows: Predicates) -> tuple[Array, Array, Array]:
        white = dense(rows.matrix) @ self.posterior.basis
        sd = np.linalg.norm(white, axis=1)
        sd[sd == 0] = 1
        return white / sd[:, None], sd, rows.at(self.centre)
