"""The slopes of a linear predictor at one vector, and at many draws, ready to multiply a design."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from pmdepth.core.arrays import Array, chunks, dense
from pmdepth.core.layout import Layout, linear_predictor
from pmdepth.model.designs import Design
from pmdepth.model.new_groups import NewEffects
from pmdepth.model.predictor import KeptDraws, new_effects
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
        self._draws, self._layout, self._terms = draws, layout, terms
        slopes = slopes_of_draws(draws, layout, terms)
        #: Of shape (columns, draws x outputs). The extra columns of unseen groups come last.
        self._slopes = np.ascontiguousarray(slopes.reshape(-1, slopes.shape[2]).T)

    def __call__(self, design: Design) -> Iterator[Array]:
        """Yield the (rows, draws, outputs) linear predictors of consecutive rows."""
        slopes, terms = self._slopes[: design.matrix.shape[1]], self._terms
        numbers, cells = design.group_numbers, np.empty((len(design), 1))
        if terms and numbers is not None:
            cells = unseen_cells(design, terms)
        width = slopes.shape[1] * cells.shape[1]
        for part in chunks(len(design.offset), width, 2**17):
            eta = design.matrix[part] @ slopes
            if design.unseen is not None and design.unseen[part].any():
                eta += design.unseen[part] @ self._beyond_averages
            eta = eta.reshape(-1, len(self._draws.weights), design.offset.shape[1])
            if terms and numbers is not None and numbers[part].any():
                own = self._new.of_groups(terms, numbers[part]) - self._new.values
                eta += np.einsum("re,rdoe->rdo", cells[part], own)
            if design.offset[part].any():
                eta += design.offset[part, None]
            yield eta

    @cached_property
    def _new(self) -> NewEffects:
        draws, slopes = self._draws, self._layout.slopes
        assert self._terms is not None
        return new_effects(draws, self._terms, slopes(draws.vectors), slopes(draws.mean))

    @cached_property
    def _beyond_averages(self) -> Array:
        """How far the slopes of the extra columns are from the averages of the known groups."""
        terms = self._terms
        assert terms is not None
        return self._slopes[terms.width :] - terms.averages @ self._slopes[: terms.width]

    def sds(self) -> Array:
        """Return the posterior standard deviation of each column's most uncertain slope."""
        weights = self._draws.weights
        slopes = self._slopes.reshape(len(self._slopes), len(weights), -1)
        # Subtracting one draw first gives a fixed coefficient a variance of exactly zero.
        parts = (slopes[x] - slopes[x, :1] for x in chunks(len(slopes), slopes[0].size))
        variances = np.concatenate([weights @ x**2 - (weights @ x) ** 2 for x in parts])
        return np.sqrt(variances.max(axis=1).clip(min=0))


def unseen_cells(design: Design, terms: Terms) -> Array:
    """Return the rows' extra columns, of which there are none if all groups had to be known."""
    return dense(design.matrix[:, terms.width :]) if design.unseen is None else design.unseen


def slopes_of_draws(draws: KeptDraws, layout: Layout, terms: Terms | None) -> Array:
    """Return the (draws, outputs, columns) slopes, with extra columns for unseen groups."""
    slopes, mean = layout.slopes(draws.vectors), layout.slopes(draws.mean)
    if terms is not None and terms.n_new_effects:
        new = new_effects(draws, terms, slopes, mean)
        slopes, mean = np.dstack([slopes, new.values]), np.hstack([mean, new.mean])
    if draws.recentred:
        slopes += mean - np.tensordot(draws.weights, slopes, 1)
    return slopes
