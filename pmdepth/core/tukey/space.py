"""The draws in whitened coordinates, where every search for a direction takes place."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pmdepth.core.cloud import Cloud, with_weight
from pmdepth.core.rows import Array

#: A draw this near a halfspace, in posterior standard deviations, is in it. Whitening and the
#: solver both move points that lie exactly on a boundary, by at most a fifth of this.
BOUNDARY_TIE = 1e-9

#: Draws farther out than this many typical distances do not set the scale. Otherwise one wild
#: draw would squeeze all the others into a tie.
FAR = 30.0

#: A search that need not be exact works on a sample of at most this many draws. The sampling
#: error of a share is then under 0.004.
MOST_DRAWS = 2**14


@dataclass(frozen=True, eq=False)
class Space:
    """Draws of positive weight, in coordinates of their span in which they are round.

    Attributes
    ----------
    draws : (draws, coefficients)
    white : (draws, rank)
    weights : (draws,)
        The largest is 1, so that equal weights add up without rounding.
    centre : (coefficients,)
        The origin of ``white``: the weighted mean, once wild draws are pulled in.
    basis, inverse : (coefficients, rank)
        The maps out of ``white`` and into it.
    tie : float
        `BOUNDARY_TIE`, plus the rounding of draws that are large next to their spread.
    thickness : (coefficients,)
        How far from the span a point may be, and still lie in it.
    """

    draws: Array
    white: Array
    weights: Array
    centre: Array
    basis: Array
    inverse: Array
    tie: float
    thickness: Array

    @classmethod
    def of(cls, draws: Array, weights: Array | None = None) -> Space:
        """Whiten draws of shape (..., coefficients), with weights on the leading axes."""
        draws, weights = with_weight(draws, weights)
        tame = _pulled_in(draws)
        # Powers of two change no digit, and keep squares from overflowing or vanishing.
        units = np.ldexp(1.0, np.frexp(np.abs(tame).max(axis=0))[1] - 1)
        cloud = Cloud.of(tame / units)
        sd = np.linalg.norm(cloud.basis, axis=1)
        scale = np.where(sd > 0, sd, np.inf)[:, None]
        inverse = np.linalg.pinv(cloud.basis / scale, rcond=0).T / scale / units[:, None]
        basis = cloud.basis * units[:, None]
        centre = tame[0] + weights @ (tame - tame[0]) / weights.sum()
        rounding = 4 * np.finfo(float).eps * np.linalg.norm(np.abs(centre) @ np.abs(inverse))
        stray = np.abs(tame - centre - (tame - centre) @ inverse @ basis.T).max(axis=0)
        thickness = (BOUNDARY_TIE * sd + 4 * cloud.rounding) * units + 2 * stray
        white, tie = (draws - centre) @ inverse, float(BOUNDARY_TIE + rounding)
        return cls(draws, white, weights, centre, basis, inverse, tie, thickness)

    @property
    def rank(self) -> int:
        """The dimension of the span."""
        return self.white.shape[1]

    @property
    def axes(self) -> Array:
        """The whitened directions of the coefficients, along which a posterior has its spikes."""
        varying = self.basis[self.basis.any(axis=1)]
        return unit(varying / np.abs(varying).max(axis=1, keepdims=True))

    def thinned(self) -> Space:
        """Return the same coordinates, with no more than `MOST_DRAWS` draws."""
        chosen, weights = representatives(self.weights)
        return replace(self, draws=self.draws[chosen], white=self.white[chosen], weights=weights)

    def whiten(self, points: Array) -> Array:
        """Return the coordinates of points, or of their shadows on the span."""
        return (points - self.centre) @ self.inverse

    def restore(self, white: Array) -> Array:
        """Undo `whiten`."""
        return self.centre + white @ self.basis.T

    def share(self, point: Array, direction: Array) -> float:
        """Count the weight in the closed halfspace that a direction points into."""
        inside = (self.white - point) @ direction >= -self.tie
        return float((self.weights * inside).sum() / self.weights.sum())

    def escape(self, point: Array) -> Array | None:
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
    """Return which draws stand for all, and their weights: a stratified sample if they are many."""
    if len(weights) <= MOST_DRAWS:
        return slice(None), weights
    ends = np.cumsum(weights)
    shares = (np.arange(MOST_DRAWS) + np.random.default_rng(0).random(MOST_DRAWS)) / MOST_DRAWS
    return ends.searchsorted(shares * ends[-1]), np.ones(MOST_DRAWS)


def unit(vectors: Array) -> Array:
    """Scale the last axis to length 1. Zero stays zero."""
    lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
    return vectors / np.where(lengths > 0, lengths, 1)


def _pulled_in(draws: Array) -> Array:
    """Move wild draws towards a central one, which leaves their span as it is."""
    gaps = np.abs(draws - np.quantile(draws, 0.5, axis=0, method="lower"))
    scale = np.array([_typical(column) for column in gaps.T])
    anchor = draws[(gaps / scale).max(axis=1).argmin()]
    distances = (np.abs(draws - anchor) / scale).max(axis=1)
    reach = FAR * _typical(distances)
    wild = distances > reach
    tame = draws.copy()
    tame[wild] = anchor + (draws[wild] - anchor) * (reach / distances[wild, None])
    return tame


def _typical(distances: Array) -> float:
    positive = distances[distances > 0]
    return float(np.quantile(positive, 0.5, method="lower")) if len(positive) else 1.0
