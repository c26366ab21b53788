"""Kernel hypotheses as linear ones, on features that reproduce the kernel's inner products."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

from pmdepth.core.arrays import Array, chunks

Kernel: TypeAlias = Callable[[Array, Array], Array]

#: A row whose squared distance from the landmarks' span is below this share of the greatest
#: squared length lies in the span: that distance is only rounding error.
IN_SPAN = 1e-11
#: For a kernel of finite rank, that distance drops from above this share to `IN_SPAN` with the
#: last landmark. If it shrinks gradually instead, the kernel has directions that floating point
#: cannot resolve, and the features do not cover all its hypotheses.
RANK_GAP = 1e-6
#: The penalty on a hypothesis's squared norm, for a kernel whose diagonal averages one.
KERNEL_PENALTY = 1e-2


@dataclass(frozen=True, eq=False)
class GaussianKernel:
    """The Gaussian kernel, with a length scale for each column."""

    lengths: Array

    @classmethod
    def of(cls, matrix: Array) -> GaussianKernel:
        """Scale the columns so that the squared distance between two rows averages two."""
        sd = matrix.std(axis=0)
        varies = np.ptp(matrix, axis=0) > 0
        return cls(np.where(varies, sd * varies.sum() ** 0.5, np.inf))

    def __call__(self, left: Array, right: Array) -> Array:
        """Return the kernel between each row of ``left`` and each of ``right``."""
        return np.exp(-cdist(left / self.lengths, right / self.lengths, "sqeuclidean"))


@dataclass(frozen=True, eq=False)
class KernelFeatures:
    """Features of a row: a constant, then its coordinates in the span of some landmark rows.

    Attributes
    ----------
    kernel
    landmarks : (landmarks, columns)
    factor : (landmarks, landmarks)
        Lower triangular. Its inverse takes the kernel at the landmarks to coordinates.
    complete : bool
        Whether the span holds every row, so that no hypothesis of the kernel is left out.
    """

    kernel: Kernel
    landmarks: Array
    factor: Array
    complete: bool

    @classmethod
    def of(cls, kernel: Kernel, matrix: Array, most: int) -> KernelFeatures:
        """Pick up to ``most`` landmarks by a pivoted Cholesky factorisation."""
        blocks = [matrix[part] for part in chunks(len(matrix), 1, 128)]
        left = np.concatenate([np.diag(kernel(block, block)) for block in blocks])
        top, mean, last = left.max(), left.mean(), np.inf
        columns = np.zeros((min(most, len(matrix)), len(matrix)))
        chosen: list[int] = []
        while len(chosen) < len(columns) and left.max() > IN_SPAN * abs(top):
            pivot, done = int(left.argmax()), columns[: len(chosen)]
            last = left[pivot]
            column = kernel(matrix, matrix[[pivot]])[:, 0] - done[:, pivot] @ done
            columns[len(chosen)] = column / last**0.5
            left -= column**2 / last
            chosen.append(pivot)
        if not chosen or left.min() < -RANK_GAP * top:
            raise ValueError(
                "The kernel is not positive semi-definite on X, or is zero there, so it is no "
                "inner product. Pass one that is, or leave kernel= out for a Gaussian one."
            )
        factor = np.tril(columns[: len(chosen), chosen].T) * mean**0.5
        complete = bool(left.max() <= IN_SPAN * top and last > RANK_GAP * top)
        return cls(kernel, matrix[chosen], factor, complete)

    def __call__(self, matrix: Array) -> Array:
        """Return the features of some rows."""
        inner = self.kernel(matrix, self.landmarks)
        coordinates = solve_triangular(self.factor, inner.T, lower=True).T
        return np.column_stack([np.ones(len(matrix)), coordinates])

    @property
    def penalty(self) -> Array:
        """The quadratic penalty on the features' slopes."""
        return KERNEL_PENALTY * np.eye(len(self.landmarks) + 1)
