"""The mode of a posterior that a draw lies in, and whitened coordinates within it.

Where labels can switch or signs can flip, several modes make the same predictions, and a point
between them makes none of those. So the search stays in one mode, and is scaled by its draws alone.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pmdepth.core.arrays import Array, resampled, weighted_median
from pmdepth.core.outliers import pull_in_outliers, span
from pmdepth.core.scales import ParameterScale

#: Draws form two modes if the best cut of some direction explains this share of its variance. It
#: explains 0.64 of a normal distribution's, and 0.75 of a uniform one's.
TWO_MODES = 0.85

#: A mode is not split into one of fewer draws than this, nor more often than this.
FEWEST_IN_A_MODE, MOST_SPLITS = 40, 8

#: Cuts are sought on this many of the draws.
DRAWS_FOR_A_CUT = 512

#: With fewer draws than this for each parameter, the parameters are scaled but not whitened.
DRAWS_TO_WHITEN = 4


def mode_of(coordinates: Array, weights: Array, start: int) -> Array:
    """Return the positions of the draws that no clear gap separates from the draw at ``start``."""
    members = np.arange(len(coordinates))
    for _ in range(MOST_SPLITS if coordinates.shape[1] else 0):
        some = coordinates[members[resampled(weights[members], DRAWS_FOR_A_CUT)]]
        mean, sd = some.mean(axis=0), some.std(axis=0) + 1e-300
        some = (some - mean) / sd
        # A flipped sign may be clear only in many parameters together: in their first component.
        component = np.linalg.svd(some, full_matrices=False)[2][0]
        explained, cuts = _best_cuts(np.column_stack([some, some @ component]))
        if explained[best := explained.argmax()] < TWO_MODES:
            break
        direction = component if best == len(sd) else np.arange(len(sd)) == best
        above = (coordinates[members] - mean) @ (direction / sd) > cuts[best]
        same = members[above == above[members == start]]
        if len(same) < FEWEST_IN_A_MODE:
            break
        members = same
    return members


def _best_cuts(values: Array) -> tuple[Array, Array]:
    """Return, for each centred column, the share of variance that a cut explains, and that cut."""
    ordered, size = np.sort(values, axis=0), len(values)
    below = np.arange(1, size)[:, None]
    between = ordered.cumsum(axis=0)[:-1] ** 2 * size / (below * (size - below))
    at, columns = between.argmax(axis=0), np.arange(values.shape[1])
    explained = between[at, columns] / (np.square(values).sum(axis=0) + 1e-300)
    return explained, (ordered[at, columns] + ordered[at + 1, columns]) / 2


@dataclass(frozen=True, eq=False)
class LocalCoordinates:
    """The points at ``origin + basis @ step`` on an unconstrained scale.

    A step is in standard deviations of one mode. It leaves discrete parameters as they are.
    """

    scale: ParameterScale
    origin: Array
    basis: Array  # (parameters, directions)

    @classmethod
    def of(cls, scale: ParameterScale, coordinates: Array, weights: Array) -> Self:
        """Centre the coordinates of one mode's draws on their medians, and whiten them."""
        middle, free = weighted_median(coordinates, weights), ~scale.discrete
        own, shares = coordinates[:, free], weights / weights.sum()
        own = pull_in_outliers(own, weights)[0] if free.any() else own
        mean = shares @ own
        centred = (own - mean) * np.sqrt(shares)[:, None]
        if len(own) >= DRAWS_TO_WHITEN * own.shape[1] > 0:
            axes = span(centred, shares @ np.abs(own))[0]
            middle[free] = mean + axes @ _step(axes, middle[free] - mean)
        else:
            sd = np.linalg.norm(centred, axis=0)
            axes = np.diag(sd)[:, sd > 0]
        basis = np.zeros((len(middle), axes.shape[1]))
        basis[free] = axes
        return cls(scale, middle, basis)

    def points(self, steps: Array) -> Array:
        """Return the (points, parameters) at (points, directions) steps."""
        return self.scale.parameters(self.origin + steps @ self.basis.T)

    def step_to(self, coordinates: Array) -> Array:
        """Return the step that comes nearest to some coordinates."""
        return _step(self.basis, coordinates - self.origin)


def _step(basis: Array, gap: Array) -> Array:
    sd = np.linalg.norm(basis, axis=1)
    sd[sd == 0] = np.inf
    return np.linalg.lstsq(basis / sd[:, None], gap / sd)[0]
