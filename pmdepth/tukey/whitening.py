"""The draws in whitened coordinates, where every search for a direction takes place."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pmdepth.core.arrays import Array, weighted_median
from pmdepth.core.draws import with_weight
from pmdepth.core.outliers import ROUNDING, pull_in_outliers, span

#: A draw this near a halfspace, in posterior standard deviations, is in it. Whitening and the
#: solver both move points that lie exactly on a boundary, by at most a fifth of this.
BOUNDARY_TIE = 1e-9

#: Draws farther out than this many typical distances do not set the scale. Otherwise one extreme
#: draw would inflate the scale until all the others were within `BOUNDARY_TIE` of each other.
OUTLIER_DISTANCE = 30.0

#: The tolerance for ties is too wide if it exceeds this share of the spread within groups of draws.
#: That happens where groups lie far apart, as stuck chains do, and none has most of the weight.
WIDEST_TIE = 1e-6

#: The scale near a point is that of the nearest draws that hold this share of the weight.
NEARBY = 0.1

#: A search that need not be exact works on a sample of at most this many draws. The sampling
#: error of a share is then under 0.004.
MOST_DRAWS = 2**14


@dataclass(frozen=True, eq=False)
class WhitenedDraws:
    """Draws of positive weight, in coordinates of their span with about unit covariance."""

    draws: Array  # (draws, coefficients)
    white: Array  # (draws, rank)
    weights: Array  # The largest is 1, so that equal weights add up without rounding.
    centre: Array  # The origin of ``white``: the weighted mean, once extreme draws are pulled in.
    basis: Array  # (coefficients, rank): the map from whitened coordinates.
    inverse: Array  # (coefficients, rank): the map to them.
    tie: float  # A draw this near a boundary is on it: `BOUNDARY_TIE`, plus the draws' rounding.
    thickness: Array  # For each coefficient, the tolerance within which a point is in the span.

    @classmethod
    def of(cls, draws: Array, weights: Array | None = None) -> WhitenedDraws:
        """Whiten draws of shape (..., coefficients), with weights on the leading axes."""
        draws, weights = with_weight(draws, weights)
        middle = weighted_median(draws, weights)
        return cls._scaled_by(_pulled_in(draws, weights, middle, 0.5), draws, weights)

    @classmethod
    def _scaled_by(cls, clipped: Array, draws: Array, weights: Array) -> WhitenedDraws:
        """Whiten the draws by the covariance of ``clipped``, their copy with outliers moved in."""
        units = _units(clipped)
        gaps = (clipped - clipped[0]) / units
        centred = (gaps - gaps.mean(axis=0)) / np.sqrt(len(clipped))
        axes, errors = span(centred, np.abs(clipped / units).mean(axis=0))
        sd = np.linalg.norm(axes, axis=1)
        scale = np.where(sd > 0, sd, np.inf)[:, None]
        inverse = np.linalg.pinv(axes / scale, rcond=0).T / scale / units[:, None]
        basis = axes * units[:, None]
        centre = clipped[0] + weights @ (clipped - clipped[0]) / weights.sum()
        rounding = 4 * np.finfo(float).eps * np.linalg.norm(np.abs(centre) @ np.abs(inverse))
        stray = np.abs(clipped - centre - (clipped - centre) @ inverse @ basis.T).max(axis=0)
        thickness = (BOUNDARY_TIE * sd + 4 * errors) * units + 2 * stray
        white, tie = (draws - centre) @ inverse, float(BOUNDARY_TIE + rounding)
        return cls(draws, white, weights, centre, basis, inverse, tie, thickness)

    @property
    def rank(self) -> int:
        return self.white.shape[1]

    @property
    def axes(self) -> Array:
        """Each varying coefficient's axis as a whitened direction, along which its spikes show."""
        varying = self.basis[self.basis.any(axis=1)]
        return unit(varying / np.abs(varying).max(axis=1, keepdims=True))

    @cached_property
    def separated(self) -> bool:
        """Whether groups of draws lie so far apart that distinct draws of one group would tie."""
        steps = np.diff(np.sort(self.draws, axis=0), axis=0)
        within = [len(x) * np.median(x[x > 0]) if x.any() else np.inf for x in steps.T]
        return bool((self.tie * np.abs(self.basis).sum(axis=1) / WIDEST_TIE > within).any())

    def within(self, limits: dict[int, int]) -> bool:
        """Tell whether ``limits``, the most draws for each rank, allows these draws."""
        return len(self.draws) <= limits.get(self.rank, 0)

    def near(self, point: Array) -> WhitenedDraws:
        """Return the draws whitened by the group around a point, if they are `separated`."""
        if not self.separated:
            return self
        clipped = _pulled_in(self.draws, self.weights, point, NEARBY)
        local = self._scaled_by(clipped, self.draws, self.weights)
        return local if local.rank == self.rank else self

    def thinned(self) -> WhitenedDraws:
        """Return the same coordinates, with no more than `MOST_DRAWS` draws."""
        chosen, weights = representatives(self.weights)
        return replace(self, draws=self.draws[chosen], white=self.white[chosen], weights=weights)

    def whiten(self, points: Array) -> Array:
        """Return the whitened coordinates of points, after projecting them onto the span."""
        return (points - self.centre) @ self.inverse

    def restore(self, white: Array) -> Array:
        """Return the points that have these whitened coordinates."""
        return self.centre + white @ self.basis.T

    def differences(self, point: Array) -> Array:
        """Return the whitened vectors from a point to the draws, accurate for the nearest too."""
        return (self.draws - point) @ self.inverse

    def share(self, differences: Array, direction: Array) -> float:
        """Count the weight in the closed halfspace that a whitened direction points into."""
        inside = differences @ direction >= -self.tie
        return float((self.weights * inside).sum() / self.weights.sum())

    def direction_off_span(self, point: Array) -> Array | None:
        """Return a direction in which a point off the span is beyond every draw; else None."""
        white = self.whiten(point)
        residual = point - self.restore(white)
        off = np.abs(residual) > self.thickness * np.abs(white).max(initial=1)
        if not off.any():
            return None
        sd = np.hypot.reduce(self.basis, axis=1, initial=0)
        if (fixed := off & (sd == 0)).any():
            return np.sign(residual) * fixed
        residual -= residual @ self.inverse @ self.basis.T
        scale = np.where(sd > 0, sd, np.inf)
        return residual / scale / scale


def representatives(weights: Array) -> tuple[Array | slice, Array]:
    """Return the positions and weights of all the draws, or of a stratified sample if too many."""
    if len(weights) <= MOST_DRAWS:
        return slice(None), weights
    ends = np.cumsum(weights)
    shares = (np.arange(MOST_DRAWS) + np.random.default_rng(0).random(MOST_DRAWS)) / MOST_DRAWS
    return ends.searchsorted(shares * ends[-1]), np.ones(MOST_DRAWS)


def unit(vectors: Array) -> Array:
    """Scale the last axis to length 1. Zero stays zero."""
    lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
    return vectors / np.where(lengths > 0, lengths, 1)


def _units(draws: Array) -> Array:
    """Return a power of two near each column's size, so that squares cannot overflow or vanish."""
    return np.ldexp(1.0, np.frexp(np.abs(draws).max(axis=0))[1] - 1)


def _pulled_in(draws: Array, weights: Array, point: Array, share: float) -> Array:
    """Move extreme draws towards the draw nearest a point, which leaves their span as it is.

    Extreme means `OUTLIER_DISTANCE` times the distance within which ``share`` of the weight lies.
    """

    def typical(gaps: Array, floor: float = 0.0) -> float:
        if not (apart := gaps > floor).any():
            return floor or 1.0
        return np.quantile(gaps[apart], share, weights=weights[apart], method="inverted_cdf")

    def scale(origin: Array) -> Array:
        # Gaps that rounding explains say nothing about the spread.
        return np.array([*map(typical, np.abs(draws - origin).T, ROUNDING * np.abs(origin))])

    anchor = draws[(np.abs(draws - point) / scale(point)).max(axis=1).argmin()]
    units = scale(anchor)
    distances = (np.abs(draws - anchor) / units).max(axis=1)
    reach = OUTLIER_DISTANCE * max(typical(distances), (np.abs(point - anchor) / units).max(), 1)
    extreme = distances > reach
    clipped = draws.copy()
    clipped[extreme] = anchor + (draws[extreme] - anchor) * (reach / distances[extreme, None])

    # Some draws are outliers only across a narrow ridge. They are moved too, unless they are many.
    units = _units(clipped)
    reclipped, outlying = pull_in_outliers(clipped / units, weights)
    return reclipped * units if weights @ outlying <= weights.sum() / 3 else clipped
