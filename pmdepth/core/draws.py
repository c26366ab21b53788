"""The weighted draws, and their values on predicates."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pmdepth.core.arrays import Array, count_true, resampled, row_chunks, weighted_median
from pmdepth.core.outliers import ROUNDING
from pmdepth.core.predicates import Predicates

#: Shares closer than this are equal. Sums of weights differ by less when their order changes.
SHARE_TIE = 1e-11

#: A predicate's typical value and deviation are taken from this many evenly spaced draws.
FEW_DRAWS = 63


class Moments(NamedTuple):
    """The mean and standard deviation of each predicate over the draws, and its rounding error.

    For `LinearDraws` they describe the draws after `pull_in_outliers`, and where a row has
    several group effects ``sd`` is an upper bound.
    """

    mean: Array
    sd: Array
    rounding: Array
    #: A typical deviation, which outliers do not inflate. Ties and margins are measured in it.
    unit: Array

    @property
    def constant(self) -> Array:
        """Which predicates take one value under all the draws."""
        return self.sd <= self.rounding


@dataclass(frozen=True, eq=False)
class WeightedDraws:
    """Draws of positive weight, of any predictor's parameters.

    Its methods work from the draws' values on the predicates. `LinearDraws` has quicker ones for
    a linear predictor.
    """

    draws: Array  # (draws, parameters)
    weights: Array  # The largest is 1, so that equal weights add up without rounding.
    mean: Array
    outlying: Array  # Marks the draws that `spread` does not describe.
    origin: Array  # A central point.
    reach: Array  # Each parameter's greatest deviation from the origin.

    @classmethod
    def of(cls, draws: Array, weights: Array | None = None) -> WeightedDraws:
        """Describe draws of shape (..., parameters), with weights on the leading axes."""
        draws, weights = with_weight(draws, weights)
        # The origin is a draw, since no other point is sure to be a value of the parameters.
        gaps = np.abs(draws - weighted_median(draws, weights))
        origin = draws[(gaps / (gaps.mean(axis=0) + 1e-300)).sum(axis=1).argmin()]
        mean, reach = weights @ draws / weights.sum(), np.abs(draws - origin).max(axis=0)
        return cls(draws, weights, mean, np.zeros(len(draws), bool), origin, reach)

    @property
    def outlying_share(self) -> float:
        """The outliers' share of the weight. Quick bounds on a depth must allow for it."""
        return float(self.weights[self.outlying].sum()) / self.total

    @property
    def rank(self) -> int:
        """The number of directions in which hypotheses are sought."""
        return int(np.count_nonzero(self.reach))

    @property
    def n_directions(self) -> int:
        """How many of those a row can depend on at once. It sets the size of a sample of rows."""
        return self.rank

    @property
    def reference(self) -> Array:
        """A point whose values tell rows apart, whatever the order of the draws."""
        return self.origin

    @property
    def total(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def uniform(self) -> bool:
        """Whether all draws weigh the same."""
        return bool(self.weights.min() == 1)

    @cached_property
    def n_distinct(self) -> int:
        return len(np.unique(self.draws, axis=0))

    def fingerprints(self, predicates: Predicates) -> Array:
        """Return a number for each predicate, which only equal predicates share."""
        values = predicates.at_each(self.draws[resampled(self.weights, FEW_DRAWS)])
        return np.einsum("ij,j->i", values, np.sqrt(np.arange(FEW_DRAWS) + 2))

    @np.errstate(invalid="ignore", over="ignore")
    def spread(self, predicates: Predicates) -> Moments:
        """Return each predicate's mean, sd and rounding error."""
        shares, few = self.weights / self.total, resampled(self.weights, FEW_DRAWS)
        mean, sd, middle, unit = np.empty((4, len(predicates)))
        for part, values in self.project(predicates):
            middle[part] = weighted_median(values[:, few].T, None)
            deviations = values - middle[part, None]
            unit[part] = weighted_median(np.abs(deviations[:, few]).T, None)
            mean[part] = deviations @ shares
            squares = np.square(deviations, out=deviations) @ shares
            sd[part] = np.sqrt((squares - mean[part] ** 2).clip(min=0))
        if not np.isfinite(mean).all():
            raise ValueError(
                "The predictor is NaN or infinite on some rows, under some of the draws. Depth "
                "needs a value under every draw: mend the model, or drop those rows or draws."
            )
        rounding = ROUNDING * (np.abs(middle) + np.abs(predicates.offset))
        return Moments(middle + mean + predicates.offset, sd, rounding, np.minimum(unit, sd))

    def project(self, predicates: Predicates) -> Iterator[tuple[slice | Array, Array]]:
        """Yield the draws' values less the offset, a few predicates at a time, with positions."""
        values = predicates.varying_part(self.draws)
        return ((part, values[part]) for part in row_chunks(*values.shape))

    def project_roughly(
        self, predicates: Predicates, means: Array
    ) -> Iterator[tuple[slice | Array, Array, Array]]:
        """Yield the values less their mean in single precision, with each one's greatest error.

        ``means`` are those of `spread`. Counts on these values are quicker. They give bounds on a
        depth, and never the depth itself.
        """
        single, centres = np.finfo(np.float32), means - predicates.offset
        for part, values in self.project(predicates):
            deviations = np.empty(values.shape, np.float32)
            with np.errstate(over="ignore"):
                np.subtract(values, centres[part, None], out=deviations)
            largest = np.maximum(deviations.max(axis=1), -deviations.min(axis=1))
            yield part, deviations, 2 * single.eps * largest.astype(float) + single.tiny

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
