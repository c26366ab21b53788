"""Exact depth: rotate a line about the point, in every plane that may hold the best normal.

The functions here take ``differences``, the draws less the point, and look for the halfspace of
least weight. The reduction from higher dimensions to planes is that of Dyckerhoff and Mozharovskyi
(2016).
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pmdepth.core.arrays import Array, chunks
from pmdepth.tukey.whitening import unit

#: The rounding error allowed in an angle, in radians.
ANGLE_ROUNDING = 1e-14

_SWEPT_AT_ONCE = 2**15


class Halfspaces(NamedTuple):
    """Closed halfspaces with the point on their boundary: the weight in each, and its normal."""

    weight: Array
    direction: Array

    @classmethod
    def joined(cls, parts: list[Halfspaces]) -> Halfspaces:
        """Put several sets end to end."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def least(self, count: int) -> Halfspaces:
        """Keep the ``count`` halfspaces of least weight, in rising order."""
        order = np.argsort(self.weight, kind="stable")[:count]
        return Halfspaces(self.weight[order], self.direction[order])


def cost(n_draws: int, rank: int) -> int:
    """Return how many draws the sweeps for one point pass, all planes together."""
    return n_draws * math.comb(n_draws, max(rank - 2, 0))


def least_halfspaces(differences: Array, weights: Array, tie: float, keep: int = 1) -> Halfspaces:
    """Return the halfspace of least weight, then up to ``keep - 1`` others of low weight."""
    if differences.shape[1] == 1:
        sides = np.array([[1.0], [-1.0]])
        return Halfspaces((sides @ differences.T >= -tie) @ weights, sides).least(keep)
    if differences.shape[1] == 2:
        return sweep(differences[None, :, 0], differences[None, :, 1], weights, tie)
    return _about_pivots(differences, weights, tie, keep, 0)


def sweep(x: Array, y: Array, weights: Array, tie: float) -> Halfspaces:
    """Return the halfplane of least weight in each plane, from (planes, draws) coordinates.

    A draw is in the halfplanes whose normals lie on an arc a little over half a turn long, so the
    answer is the least covered stretch of the circle.
    """
    size = x.shape[1]
    radius = np.sqrt(x * x + y * y)
    moving = weights * (radius > tie)
    half = np.pi / 2 + ANGLE_ROUNDING + np.arcsin(tie / np.maximum(radius, tie))
    angle = np.arctan2(y, x)

    # An arc's end is one integer, its angle above its index: these wrap round as angles do, and
    # sorting them is several times quicker than an argsort.
    bits = (2 * size).bit_length()
    ticks = 2.0 ** (64 - bits) / (2 * np.pi)
    ends = np.concatenate([np.floor((angle - half) * ticks), np.ceil((angle + half) * ticks)], 1)
    ends = (ends.astype(np.int64) << bits) | np.arange(2 * size)
    covered = (weights - moving * (ends[:, :size] < ends[:, size:])).sum(axis=1)
    ends.sort(axis=1)
    every = np.arange(len(x))
    order = (ends & (2**bits - 1)) + 2 * size * every[:, None]
    change = np.concatenate([moving, -moving], axis=1).take(order).cumsum(axis=1)

    least = change.argmin(axis=1)
    start, stop = (ends[every, at % (2 * size)] >> bits for at in (least, least + 1))
    middle = (start + stop) / (2 * ticks) + np.pi * (least == 2 * size - 1)
    normals = np.column_stack([np.cos(middle), np.sin(middle)])
    return Halfspaces(covered + change[every, least], normals)


def turn(
    differences: Array, weights: Array, tie: float, start: Array, towards: Array
) -> Halfspaces:
    """Return the halfspace of least weight whose normal is in each orthonormal pair's plane."""
    weight, normals = sweep(start @ differences.T, towards @ differences.T, weights, tie)
    return Halfspaces(weight, normals[:, :1] * start + normals[:, 1:] * towards)


def _about_pivots(
    differences: Array, weights: Array, tie: float, keep: int, first: int
) -> Halfspaces:
    """Search the halfspaces whose boundary passes through a draw, and tilt the best ones off it.

    That draw is the pivot. The halfspace of least weight can be rotated until its boundary meets a
    draw, and it is enough to consider the first such draw. So one dimension down, only the later
    draws are pivots.
    """
    size, rank = differences.shape
    usable = (np.linalg.norm(differences, axis=1) > tie) & (weights > 0)
    pivots = first + np.flatnonzero(usable[first:])
    if not len(pivots):
        return Halfspaces(np.array([weights @ (differences[:, 0] >= -tie)]), np.eye(1, rank))
    axes = unit(differences[pivots])
    planes = np.linalg.qr(axes[:, :, None], mode="complete").Q[:, :, 1:].mT
    bounds, normals = np.empty(len(pivots)), np.empty_like(axes)
    for part in chunks(len(pivots), size, _SWEPT_AT_ONCE):
        flat, along = planes[part] @ differences.T, axes[part] @ differences.T
        on_axis = weights * (np.einsum("pkn,pkn->pn", flat, flat) <= tie**2)
        if rank == 3:
            found = sweep(flat[:, 0], flat[:, 1], weights - on_axis, tie)
        else:
            each = zip(flat, weights - on_axis, pivots[part], strict=True)
            found = Halfspaces.joined(
                [_about_pivots(f.T, w, tie, 1, pivot + 1) for f, w, pivot in each]
            )
        sides = [(on_axis * (side >= -tie)).sum(axis=1) for side in (along, -along)]
        bounds[part] = found.weight + np.minimum(*sides)
        normals[part] = np.einsum("pk,pkd->pd", found.direction, planes[part])

    # Tilting misses its bound only where draws lie almost on the boundary.
    order = np.argsort(bounds, kind="stable")
    best = turn(differences, weights, tie, normals[order[:keep]], axes[order[:keep]])
    for at in order[keep:]:
        if bounds[at] >= best.weight.min() - 1e-12 * size:
            break
        best = Halfspaces.joined([best, turn(differences, weights, tie, normals[[at]], axes[[at]])])
    return best.least(keep)
