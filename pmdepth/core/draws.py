"""The weighted draws, their geometry, and their projections on rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pmdepth.core.arrays import CHUNK_CELLS, Array, by_column, chunks, count_true
from pmdepth.core.groups import GroupUsage, Residuals, split
from pmdepth.core.outliers import (
    ROUNDING,
    clip_tails,
    pull_in_outliers,
    require_usable,
    require_whitenable,
    span,
)
from pmdepth.core.predicates import Predicates
from pmdepth.core.products import products

#: Shares closer than this are equal. Sums of weights differ by less when their order changes.
SHARE_TIE = 1e-11


class Moments(NamedTuple):
    """The mean and standard deviation of each predicate over the draws, and its rounding error.

    Outlying draws are pulled in for these. Where a row has several group effects, ``sd`` is a bound
    from above.
    """

    mean: Array
    sd: Array
    rounding: Array

    @property
    def constant(self) -> Array:
        """Which predicates take one value on the whole span of the draws."""
        return self.sd <= self.rounding


@dataclass(frozen=True, eq=False)
class WeightedDraws:
    """Draws of positive weight, with the affine span in which hypotheses are sought.

    Attributes
    ----------
    draws : (draws, coefficients)
        Stored by coefficient, or each sparse product would copy them.
    weights : (draws,)
        The largest is 1, so that equal weights add up without rounding.
    mean : (coefficients,)
    outlying : (draws,)
        The draws that are too far out to set a scale. They vote as they are, but the attributes
        below describe the draws with these pulled in.
    origin : (coefficients,)
        The mean, once outliers are pulled in.
    basis : (coefficients, rank)
        ``origin + basis @ white`` covers the span, and the draws have unit covariance in ``white``.
    rounding : (coefficients,)
        The rounding error that each coefficient brings to a predicate, per unit of its column.
    reach : (coefficients,)
        The farthest that a draw lies from the origin.
    single_precision : (coefficients, draws)
        The deviations from the origin, divided by ``reach``, for `project_roughly`.
    residuals
        With many group effects ``basis`` covers only the common coefficients, and these the rest.
    """

    draws: Array
    weights: Array
    mean: Array
    outlying: Array
    origin: Array
    basis: Array
    rounding: Array
    reach: Array
    single_precision: Array
    residuals: Residuals | None = None

    @classmethod
    def of(
        cls, draws: Array, weights: Array | None = None, groups: GroupUsage | None = None
    ) -> WeightedDraws:
        """Describe draws of shape (..., coefficients), with weights on the leading axes."""
        draws, weights = with_weight(draws, weights)
        draws = draws if draws.flags.f_contiguous else by_column(draws)
        pulled_in, outlying = pull_in_outliers(draws, weights)
        clipped, moved, inflation = clip_tails(pulled_in, weights)
        if not moved.any():
            return cls._scaled_by(pulled_in, outlying, draws, weights, groups)
        if outlying.any():  # They were pulled towards a draw that has far entries of its own.
            clipped, moved, _ = clip_tails(draws, weights)
        clipped, far = pull_in_outliers(clipped, weights)
        by_entry = cls._scaled_by(clipped, moved | far, draws, weights, groups)
        if by_entry.residuals is not None:
            return by_entry
        by_draw = cls._scaled_by(pulled_in, outlying, draws, weights, None)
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
    ) -> WeightedDraws:
        """Describe draws by the moments of ``pulled_in``, which differs in the outlying ones."""
        shares = weights / weights.sum()
        columns, anchor = pulled_in.T, pulled_in[weights.argmax()]
        origin, magnitude, reach = np.empty((3, len(columns)))
        single_precision = np.empty(columns.shape, np.float32)
        for part in chunks(len(columns), len(draws), CHUNK_CELLS // 8):
            # Summing about a draw leaves a fixed coefficient exactly as it is.
            origin[part] = anchor[part] + (columns[part] - anchor[part, None]) @ shares
            magnitude[part] = np.abs(columns[part]) @ shares
            centred = columns[part] - origin[part, None]
            reach[part] = np.abs(centred).max(axis=1)
            single_precision[part] = centred / np.where(reach[part] > 0, reach[part], 1)[:, None]
        mean = anchor + shares @ (draws - anchor) if outlying.any() else origin
        parts = groups and split(columns, shares, origin, magnitude, groups, draws.T)
        if parts is None:
            require_whitenable(*draws.shape)
        basis, rounding, residuals = parts or (
            *span((pulled_in - origin) * np.sqrt(shares)[:, None], magnitude),
            None,
        )
        scales = np.ascontiguousarray(basis), rounding, reach, single_precision, residuals
        return cls(draws, weights, mean, outlying, origin, *scales)

    @property
    def outlying_share(self) -> float:
        """The weight of the outliers, which bounds from moments or single precision leave out."""
        return float(self.weights[self.outlying].sum()) / self.total

    @property
    def rank(self) -> int:
        """The number of directions in which hypotheses are sought."""
        own = 0 if self.residuals is None else int(np.count_nonzero(self.residuals.sd))
        return self.basis.shape[1] + own

    @property
    def total(self) -> float:
        """The sum of the weights."""
        return float(self.weights.sum())

    @cached_property
    def uniform(self) -> bool:
        """Whether all draws weigh the same."""
        return bool(self.weights.min() == 1)

    def spread(self, predicates: Predicates) -> Moments:
        """Summarise each predicate from the draws' moments, without visiting the draws."""
        variance = np.empty(len(predicates))
        for part, white in products(predicates.matrix, self.basis):
            variance[part] = np.einsum("ij,ij->i", white, white)
        sizes = abs(predicates.matrix)
        if self.residuals is not None:
            variance += np.square(sizes @ self.residuals.sd)
        rounding = sizes @ self.rounding + ROUNDING * np.abs(predicates.offset)
        return Moments(predicates.at(self.origin), np.sqrt(variance), rounding)

    def project(self, predicates: Predicates) -> Iterator[tuple[slice | Array, Array]]:
        """Yield some rows' positions and ``matrix @ draws`` on them. The offset is left out."""
        return products(predicates.matrix, self.draws.T)

    def project_roughly(
        self, predicates: Predicates
    ) -> Iterator[tuple[slice | Array, Array, Array]]:
        """Yield ``matrix @ (draws - origin)`` in single precision, and each row's greatest error.

        This is twice as fast as `project`. It may clear a row, but never decides a count.
        """
        single = np.finfo(np.float32)
        scaled = predicates.matrix.astype(float)
        if isinstance(scaled, np.ndarray):
            scaled *= self.reach
            terms = scaled.shape[1]
        else:
            scaled.data *= self.reach[scaled.indices]
            terms = np.diff(scaled.indptr)
        error = (terms + 4) * (single.eps * abs(scaled).sum(axis=1) + single.tiny)
        for part, deviations in products(scaled.astype(np.float32), self.single_precision):
            yield part, deviations, error[part]

    def share(self, chosen: Array) -> Array:
        """Return the share of the weight that each row of a Boolean (rows, draws) array picks."""
        if self.uniform:
            return count_true(chosen) / len(self.draws)
        return chosen @ self.weights / self.total


def with_weight(draws: Array, weights: Array | None) -> tuple[Array, Array]:
    """Return the draws of positive weight along one axis, and their weights, the largest 1."""
    draws = draws.reshape(-1, draws.shape[-1])
    weights = np.ones(len(draws)) if weights is None else weights.ravel() / weights.max()
    return (draws, weights) if weights.all() else (draws[weights > 0], weights[weights > 0])
