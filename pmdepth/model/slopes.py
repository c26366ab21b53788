"""The slopes of a linear predictor at one vector, and at many draws, ready to multiply a design."""

import zlib
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from pmdepth.core.arrays import Array, chunks
from pmdepth.core.layout import Layout, linear_predictor
from pmdepth.model.designs import Design
from pmdepth.model.predictor import KeptDraws
from pmdepth.model.terms import Terms
from pmdepth.model.translation import LazyTranslation


class VectorSlopes:
    """The linear predictor at one vector of coefficients."""

    def __init__(self, layout: Layout, translation: LazyTranslation, vector: Array) -> None:
        #: The (outputs, columns) matrix of the coefficients, any constant column first.
        self.own = layout.slopes(vector)
        self._translation = translation

    @cached_property
    def with_averages(self) -> Array:
        """`own`, followed by the mean over groups of each group effect, for unseen groups."""
        terms = self._translation().terms
        return self.own if terms is None else terms.with_averages(self.own)

    def __call__(self, design: Design) -> Array:
        """Return the (rows, outputs) linear predictor."""
        averaged = design.matrix.shape[1] > self.own.shape[1]
        slopes = self.with_averages if averaged else self.own
        return linear_predictor(design.matrix, design.offset, slopes)


class DrawSlopes:
    """The linear predictor at each of some draws."""

    def __init__(self, draws: KeptDraws, layout: Layout, terms: Terms | None) -> None:
        slopes, self._weights = slopes_of_draws(draws, layout, terms), draws.weights
        #: Of shape (columns, draws x outputs).
        self._slopes = np.ascontiguousarray(slopes.reshape(-1, slopes.shape[2]).T)

    def __call__(self, design: Design) -> Iterator[Array]:
        """Yield the (rows, draws, outputs) linear predictors of consecutive rows."""
        slopes = self._slopes[: design.matrix.shape[1]]
        for part in chunks(len(design.offset), slopes.shape[1], 2**17):
            eta = design.matrix[part] @ slopes
            eta = eta.reshape(-1, len(self._weights), design.offset.shape[1])
            if design.offset[part].any():
                eta += design.offset[part, None]
            yield eta

    def sds(self) -> Array:
        """Return the posterior standard deviation of each column's most uncertain slope."""
        weights = self._weights
        slopes = self._slopes.reshape(len(self._slopes), len(weights), -1)
        # Subtracting one draw first gives a fixed coefficient a variance of exactly zero.
        parts = (slopes[x] - slopes[x, :1] for x in chunks(len(slopes), slopes[0].size))
        variances = np.concatenate([weights @ x**2 - (weights @ x) ** 2 for x in parts])
        return np.sqrt(variances.max(axis=1).clip(min=0))


def slopes_of_draws(draws: KeptDraws, layout: Layout, terms: Terms | None) -> Array:
    """Return the (draws, outputs, columns) slopes, with extra columns for unseen groups."""
    slopes = np.array([layout.slopes(vector) for vector in draws.vectors])
    mean = layout.slopes(draws.mean)
    if terms is not None and terms.averages.shape[0]:
        borrowed = _of_unseen_groups(terms, slopes, mean, draws.adjusted)
        slopes = np.concatenate([slopes, *borrowed], axis=2)
    if draws.recentred:
        mean = mean if terms is None else terms.with_averages(mean)
        slopes += mean - np.tensordot(draws.weights, slopes, 1)
    return slopes


def _of_unseen_groups(terms: Terms, slopes: Array, mean: Array, in_order: bool) -> Iterator[Array]:
    """Yield the (draws, outputs, columns) slopes that each term has for an unseen group.

    Each draw borrows the coefficient of one known group, so an unseen group varies as the known
    ones do. Terms on the same groups borrow from the same one. The groups are picked at even
    steps. ``in_order`` sorts them by their ``mean`` first, so that a few draws cover their range.
    """
    chosen: dict[str, Array] = {}
    for term in (x for x, _, _ in terms.flat_tables if x.n_groups):
        names = repr([factor.name for factor in term.factors if factor.is_group])
        columns, weights = term.by_group()
        if names not in chosen:
            order = np.random.default_rng(zlib.crc32(names.encode())).permutation(len(slopes))
            chosen[names] = ((order + 0.5) * term.n_groups / len(slopes)).astype(int)
            if in_order:
                effects = (mean[-1, columns] * weights).sum(axis=0)
                chosen[names] = effects.argsort(kind="stable")[chosen[names]]
        columns, weights = columns[:, chosen[names]].T, weights[:, chosen[names]].T
        every = np.arange(len(slopes))[:, None]
        yield np.moveaxis(slopes[every, :, columns] * weights[..., None], 1, 2)
