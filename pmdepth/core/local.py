"""The centre and the oracle of a predictor that is not linear. Both are local searches.

The centre is the least-squares fit to the rows' medians, as for a linear predictor. The oracle
replaces the predicates by their tangents, takes the shortest step that brings those into the bands,
and repeats that until the true values lie in them. Its failure proves nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from pmdepth.core.arrays import Array, weighted_median
from pmdepth.core.centre import CENTRE_RIDGE, row_medians
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.kinds import Band
from pmdepth.core.modes import LocalCoordinates, mode_of
from pmdepth.core.nearest import ShortestSteps, is_within
from pmdepth.core.predicates import Predicates
from pmdepth.core.scales import ParameterScale

#: The fit starts from so many draws, those nearest the rows' medians. With more parameters than
#: `MANY_PARAMETERS` it starts from one, and solves its linear systems iteratively.
STARTS, MANY_PARAMETERS = 4, 300

#: The most steps of one least-squares fit, and the relative gain at which it stops.
FIT_STEPS, FIT_GAIN = 60, 1e-3

#: The fit is penalised for entering this share of a parameter's range, at either end.
EDGE = 0.02

#: The step of the finite differences, in standard deviations.
DIFFERENCE = 1e-6

#: The oracle takes up to so many tangents for one level, and trusts each this far.
TANGENTS, TRUSTED = 12, 0.25

#: It aims this many typical deviations inside each band, which leaves room for the curvature.
AIM = 1e-3


class Tangent(NamedTuple):
    """The values of some predicates at a step, and their (predicates, directions) derivatives."""

    values: Array
    slopes: Array

    @classmethod
    def at(cls, predicates: Predicates, around: LocalCoordinates, step: Array) -> "Tangent":
        steps = step + DIFFERENCE * np.eye(len(step) + 1, len(step), -1)
        values = predicates.at_each(around.points(steps))
        with np.errstate(invalid="ignore"):
            slopes = (values[:, 1:] - values[:, :1]) / DIFFERENCE
        return cls(values[:, 0], np.nan_to_num(slopes, posinf=0, neginf=0))


def local_centre(
    posterior: WeightedDraws, predicates: Predicates, scale: ParameterScale
) -> LocalCoordinates:
    """Fit the rows' medians from several starts. Return coordinates centred on the best fit."""
    predicates, median, width = row_medians(posterior, predicates)
    draws, weights = posterior.draws, posterior.weights
    coordinates = scale.coordinates(draws)
    gaps = (predicates.at_each(draws) - median[:, None]) / width[:, None]
    nearest = np.argsort(np.einsum("ij,ij->j", gaps, gaps), kind="stable")
    nearest = nearest[: STARTS if draws.shape[1] <= MANY_PARAMETERS else 1]
    fits, modes = [], dict[bytes, LocalCoordinates]()
    for start in nearest:
        members = mode_of(coordinates[:, ~scale.discrete], weights, start)
        if (key := members.tobytes()) not in modes:
            modes[key] = mode = LocalCoordinates.of(scale, coordinates[members], weights[members])
            # The medians of a mode are a start too, unless they lie off a curved ridge.
            fits.append(_Fit(predicates, median, width, mode).from_step(0 * mode.basis[0]))
        mode = modes[key]
        own = replace(mode, origin=np.where(scale.discrete, coordinates[start], mode.origin))
        fits.append(_Fit(predicates, median, width, own).from_step(own.step_to(coordinates[start])))
    best = min(fits, key=lambda fit: fit[0])
    if best[0] == np.inf:  # A start has left the draws' range by rounding.
        return replace(mode, origin=coordinates[nearest[0]])
    return _with_idle_at_medians(predicates, best[1], weighted_median(coordinates, weights))


@dataclass(frozen=True, eq=False)
class _Fit:
    """The least-squares fit to the rows' medians, with a small ridge towards a mode's middle.

    The ridge puts a parameter that no row informs at that middle.
    """

    predicates: Predicates
    median: Array
    width: Array
    around: LocalCoordinates

    def from_step(self, start: Array) -> tuple[float, LocalCoordinates]:
        """Return the least loss that is found, and coordinates that are centred there."""
        if not np.isfinite(residuals := self._residuals(start)).all():
            return np.inf, self.around
        if not len(start):
            return residuals @ residuals / 2, self.around
        found = least_squares(
            self._residuals,
            start,
            self._derivatives,
            ftol=FIT_GAIN,
            max_nfev=FIT_STEPS,
            tr_solver="exact" if len(start) <= MANY_PARAMETERS else "lsmr",
        )
        origin = self.around.origin + self.around.basis @ found.x
        return found.cost, replace(self.around, origin=origin)

    @property
    def _ridge(self) -> float:
        """The ridge's weight. Each row has a variance near 1, which all the directions share."""
        return (CENTRE_RIDGE * len(self.median) / max(self.around.basis.shape[1], 1) / 10) ** 0.5

    def _residuals(self, step: Array) -> Array:
        (point,) = self.around.points(step[None])
        values = self.predicates.at(point) if self.around.scale.allows(point) else np.nan
        misses = (values - self.median) / self.width
        return np.concatenate([misses, self._ridge * step, self._near_edge(step)[0]])

    def _derivatives(self, step: Array) -> Array:
        slopes = Tangent.at(self.predicates, self.around, step).slopes / self.width[:, None]
        return np.vstack([slopes, self._ridge * np.eye(len(step)), self._near_edge(step)[1]])

    def _near_edge(self, step: Array) -> tuple[Array, Array]:
        """Return how far each parameter is into the `EDGE` of its range, and the derivatives."""
        around, (low, high) = self.around, _ranges(self.around)
        edge, moves = EDGE * (high - low), around.basis @ step
        # The mode's middle may itself be near the end of a range.
        beyond = moves - moves.clip(np.minimum(low + edge, 0), np.maximum(high - edge, 0))
        weights = np.divide(beyond != 0, edge, out=np.zeros(len(edge)), where=edge > 0)
        return beyond * weights, around.basis * weights[:, None]


def _ranges(around: LocalCoordinates) -> Band:
    """Return how far each coordinate may move from the origin, within the range of its draws."""
    ends = around.scale.coordinates(np.array([around.scale.low, around.scale.high]))
    return Band(*np.sort(ends, axis=0) - around.origin)


def _with_idle_at_medians(
    predicates: Predicates, around: LocalCoordinates, medians: Array
) -> LocalCoordinates:
    """Move to its median each discrete parameter on which no row depends."""
    which = np.flatnonzero(around.scale.discrete & (around.origin != medians))
    (point,) = around.scale.parameters(around.origin[None])
    each = np.where(np.arange(len(point)) == which[:, None], medians, point)
    values = predicates.at(point)
    idle = which[(predicates.at_each(each) == values[:, None]).all(axis=0)]
    origin = around.origin.copy()
    origin[idle] = point[idle] = medians[idle]
    unchanged = around.scale.allows(point) and np.array_equal(predicates.at(point), values)
    return replace(around, origin=origin) if unchanged else around


@dataclass(frozen=True, eq=False)
class LocalOracle:
    """Seeks a point whose values lie in given bands, within ``radius`` of the centre."""

    posterior: WeightedDraws
    around: LocalCoordinates
    radius: float
    #: The last step that reached a level, if any has. The next search starts there.
    reached: list[Array] = field(default_factory=list)

    @property
    def centre(self) -> Array:
        return self.around.scale.parameters(self.around.origin[None])[0]

    def __call__(self, predicates: Predicates) -> Callable[[Band], Array | None]:
        """Return a function that seeks a point within any bands on these predicates."""
        inset = AIM * self.posterior.spread(predicates).unit

        @lru_cache(2)  # Each level that fails started from the same step.
        def tangent(step: bytes) -> Tangent:
            return Tangent.at(predicates, self.around, np.frombuffer(step))

        def find(band: Band) -> Array | None:
            step = self.reached[0] if self.reached else 0 * self.around.basis[0]
            for _ in range(TANGENTS):
                (point,) = self.around.points(step[None])
                allowed = not step.any() or self.around.scale.allows(point)
                if allowed and band.holds(predicates.at(point)).all():
                    self.reached[:] = [step]
                    return point
                move = self._move(tangent(step.tobytes()), band.narrowed(inset), step)
                if move is None or not is_within(step + move, self.radius):
                    return None
                step = step + move * min(TRUSTED / np.linalg.norm(move), 1)
            return None

        return find

    def _move(self, tangent: Tangent, band: Band, step: Array) -> Array | None:
        """Return the shortest move that brings the tangents into the bands; None if it is none."""
        flat = ~tangent.slopes.any(axis=1)
        if not np.isfinite(tangent.values).all() or not len(step):
            return None
        # The parameters that could leave their ranges are kept within them, like the predicates.
        basis, (low, high) = self.around.basis, _ranges(self.around)
        reach = self.radius * np.linalg.norm(basis, axis=1)
        near = (reach > 0) & ((reach > -low) | (reach > high))
        ranges = Band(low[near], high[near]).narrowed(AIM * reach[near])
        matrix = np.vstack([tangent.slopes[~flat], basis[near]])
        at = np.append(tangent.values[~flat], basis[near] @ step)
        lower, upper = np.hstack([np.array(band)[:, ~flat], ranges]) - at
        sd, radius = np.linalg.norm(matrix, axis=1), self.radius + float(np.linalg.norm(step))
        move = ShortestSteps(matrix / sd[:, None], radius, proves=False)(lower / sd, upper / sd)
        return move if move is not None and move.any() else None
