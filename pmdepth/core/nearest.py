"""The oracle for linear hypotheses: of the points that reach a level, the one nearest a centre.

Algorithm 2 accepts any such point, and most of them are poor models on new rows. The
nearest one in the metric of the draws' covariance is unique, and does not depend on units.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.kinds import Band
from pmdepth.core.predicates import Predicates, stack
from pmdepth.core.shortest_step import ShortestSteps
from pmdepth.core.sparse_step import SparseSteps

#: The least value of a predicate that must stay positive, in its standard deviations.
LEAST_GAP = 1e-6


@dataclass(frozen=True, eq=False)
class NearestPointOracle:
    """Finds the point ``centre + basis @ step`` with the shortest step that meets given bands.

    ``always_positive`` are predicates that every hypothesis must keep positive, such as the gaps
    between ordered cutpoints. It must keep those that are ``fixed`` at zero.
    """

    basis: Matrix
    centre: Array
    always_positive: Predicates | None = None
    fixed: Predicates | None = None

    @classmethod
    def of(
        cls, posterior: WeightedDraws, centre: Array, always_positive: Predicates | None
    ) -> NearestPointOracle:
        """Return the oracle for all the hypotheses that a posterior allows."""
        if (residuals := posterior.residuals) is None:
            return cls(posterior.basis, centre, always_positive)
        own = sparse.diags_array(residuals.sd, format="csr")
        basis = sparse.hstack([sparse.csr_array(posterior.basis), own], format="csr")
        fixed = Predicates(residuals.sums, -(residuals.sums @ posterior.origin))
        return cls(basis, centre, always_positive, fixed)

    def __call__(self, predicates: Predicates) -> Callable[[Band], Array | None]:
        """Return a function that finds the nearest point within any bands on these predicates."""
        nothing = predicates.take(slice(0))
        gaps, fixed = self.always_positive or nothing, self.fixed or nothing
        every = stack([predicates, gaps, fixed])
        matrix = sparse.csr_array(every.matrix) if sparse.issparse(self.basis) else every.matrix
        white, start = matrix @ self.basis, every.at(self.centre)
        sd = np.sqrt((white * white).sum(axis=1))
        sd[sd == 0] = 1
        if isinstance(white, np.ndarray):
            shortest_step: Callable[..., Array | None] = ShortestSteps(white / sd[:, None])
        else:
            shortest_step = SparseSteps(sparse.diags_array(1 / sd, format="csr") @ white)
        least, zeros = LEAST_GAP * sd[len(predicates) :][: len(gaps)], np.zeros(len(fixed))

        def find(band: Band) -> Array | None:
            lower = np.concatenate([band.lower, least, zeros])
            upper = np.concatenate([band.upper, np.full(len(gaps), np.inf), zeros])
            step = shortest_step((lower - start) / sd, (upper - start) / sd)
            return None if step is None else self.centre + self.basis @ step

        return find
