"""The draws of a linear predictor's coefficients, whose moments give quick bounds on depth."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from pmdepth.core.arrays import CHUNK_CELLS, Array, by_column, chunks, products
from pmdepth.core.draws import Moments, WeightedDraws, with_weight
from pmdepth.core.groups import GroupUsage, Residuals, split_groups
from pmdepth.core.outliers import (
    ROUNDING,
    clip_tails,
    pull_in_outliers,
    require_usable,
    require_whitenable,
    span,
)
from pmdepth.core.predicates import Predicates, linear


@dataclass(frozen=True, eq=False)
class LinearDraws(WeightedDraws):
    """Draws of positive weight, with the affine span in which hypotheses are sought.

    Depth is counted on the draws as they were sampled, which are stored by column for the sake of
    sparse products. ``origin``, which is a mean, and the fields after it describe a copy whose
    outliers are moved towards the centre, so that they do not inflate the scale.
    """

    basis: Array  # (coefficients, rank): takes whitened coordinates to deviations from the origin.
    rounding: Array  # The rounding error that each coefficient adds, per unit of its design column.
    single_precision: Array  # (coefficients, draws): the deviations, divided by ``reach``.
    residuals: Residuals | None  # With many group effects, the variation that ``basis`` omits.

    @classmethod
    def of(
        cls, draws: Array, weights: Array | None = None, groups: GroupUsage | None = None
    ) -> LinearDraws:
        """Describe draws of shape (..., coefficients), with weights on the leading axes."""
        draws, weights = with_weight(draws, weights)
        draws = draws if draws.flags.f_contiguous else by_column(draws)
        pulled_in, outlying = pull_in_outliers(draws, weights)
        clipped, moved, inflation = clip_tails(pulled_in, weights)
        if not moved.any():
            return cls._scaled_by(pulled_in, outlying, draws, weights, groups)
        if outlying.any():  # Clip the originals: outliers were moved towards an unclipped draw.
            clipped, moved, _ = clip_tails(draws, weights)
        clipped, far = pull_in_outliers(clipped, weights)
        by_entry = cls._scaled_by(clipped, moved | far, draws, weights, groups)
        if by_entry.residuals is not None:
            return by_entry
        by_draw = cls._scaled_by(pulled_in, outlying, draws, weights, None)
        # Moving single entries leaves the span as it is only if that has full rank.
        if by_draw.rank == by_entry.rank == by_draw.basis.any(axis=1).sum():
            return by_entry
        require_usable(inflation)
        return by_draw

    @classmethod
    def _scaled_by(
        cls,
        pulled_in: Array,
        outlying: Array,
        draws: Array,
        weights: Array,
        groups: GroupUsage | None,
    ) -> LinearDraws:
        """Describe the draws by the moments of ``pulled_in``, their copy with outliers moved in."""
        shares = weights / weights.sum()
        columns, anchor = pulled_in.T, pulled_in[weights.argmax()]
        origin, magnitude, reach = np.empty((3, len(columns)))
        single_precision = np.empty(columns.shape, np.float32)
        for part in chunks(len(columns), len(draws), CHUNK_CELLS // 8):
            # Averaging differences from one draw gives a constant coefficient its exact value.
            origin[part] = anchor[part] + (columns[part] - anchor[part, None]) @ shares
            magnitude[part] = np.abs(columns[part]) @ shares
            centred = columns[part] - origin[part, None]
            reach[part] = np.abs(centred).max(axis=1)
            single_precision[part] = centred / np.where(reach[part] > 0, reach[part], 1)[:, None]
        mean = anchor + shares @ (draws - anchor) if outlying.any() else origin
        parts = groups and split_groups(columns, shares, origin, magnitude, groups, draws.T)
        if parts is None:
            require_whitenable(*draws.shape)
            centred = (pulled_in - origin) * np.sqrt(shares)[:, None]
            (basis, rounding), residuals = span(centred, magnitude), None
        else:
            basis, rounding, residuals = parts
        scales = np.ascontiguousarray(basis), rounding, single_precision, residuals
        return cls(draws, weights, mean, outlying, origin, reach, *scales)

    @property
    def rank(self) -> int:
        """The number of directions in which hypotheses are sought."""
        own = 0 if self.residuals is None else int(np.count_nonzero(self.residuals.sd))
        return self.basis.shape[1] + own

    @property
    def n_directions(self) -> int:
        return self.basis.shape[1]

    @cached_property
    def reference(self) -> Array:
        """The mean, shifted by the draws' skewness.

        It is affine equivariant, and it is seldom 0 even where the mean is.
        """
        if self.residuals is not None:
            return self.origin + self.residuals.middle
        scale = np.where(self.reach > 0, self.reach, 1)[:, None]
        draws, weights = self.draws[~self.outlying], self.weights[~self.outlying]
        axes, triangle = np.linalg.qr(self.basis / scale)
        white = linalg.solve_triangular(triangle, axes.T @ ((draws - self.origin).T / scale))
        skew = white @ (weights * (white**2).sum(axis=0)) / self.total
        return self.origin + self.basis @ skew / max(self.rank, 1)

    def fingerprints(self, predicates: Predicates) -> Array:
        scale, matrix = self.reach + np.abs(self.origin), linear(predicates).matrix
        multipliers = np.sqrt(np.arange(len(scale)) + 2) * scale
        # Equal rows must match to the bit, so BLAS is avoided: its rounding depends on position.
        if isinstance(matrix, np.ndarray):
            return np.einsum("ij,j->i", matrix, multipliers) + predicates.offset
        return predicates.at(multipliers)

    def spread(self, predicates: Predicates) -> Moments:
        """Return each predicate's mean, sd and rounding error, from the moments of the draws."""
        variance = np.empty(len(predicates))
        for part, white in products(linear(predicates).matrix, self.basis):
            variance[part] = np.einsum("ij,ij->i", white, white)
        sizes = abs(linear(predicates).matrix)
        if self.residuals is not None:
            variance += np.square(sizes @ self.residuals.sd)
        rounding = sizes @ self.rounding + ROUNDING * np.abs(predicates.offset)
        return Moments(predicates.at(self.origin), sd := np.sqrt(variance), rounding, sd)

    def project(self, predicates: Predicates) -> Iterator[tuple[slice | Array, Array]]:
        """Yield ``matrix @ draws``, without the offset, in pieces as `products` does."""
        return products(linear(predicates).matrix, self.draws.T)

    def project_roughly(
        self, predicates: Predicates, means: Array
    ) -> Iterator[tuple[slice | Array, Array, Array]]:
        """Yield ``matrix @ (draws - origin)`` in single precision, with each row's greatest error.

        This is twice as fast as `project`. It gives bounds on a depth, and never the depth itself.
        """
        single = np.finfo(np.float32)
        scaled = linear(predicates).matrix.astype(float)
        if isinstance(scaled, np.ndarray):
            scaled *= self.reach
            terms = scaled.shape[1]
        else:
            scaled.data *= self.reach[scaled.indices]
            terms = np.diff(scaled.indptr)
        error = (terms + 4) * (single.eps * abs(scaled).sum(axis=1) + single.tiny)
        for part, deviations in products(scaled.astype(np.float32), self.single_precision):
            yield part, deviations, error[part]
