"""Measure each coefficient's effect on each row, by evaluating a linear predictor.

One evaluation a coefficient would take rows x groups. So the entries of a large variable are set
together, in three patterns from which a row that uses just one of them can tell which. Where a row
uses several, they are parted by their remainders on division by 2, 3, 5 and so on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from pmdepth.core.arrays import Array
from pmdepth.core.outliers import MAX_RANK, ROUNDING
from pmdepth.model.checks import MAX_CELLS
from pmdepth.model.coefficients import Coefficients
from pmdepth.readers.pymc.graphs import Evaluate
from pmdepth.readers.pymc.linear import placeholder_name

#: The unit of a coefficient's value. It is so large that subtracting the offset loses no digits,
#: and a power of two so that dividing by it is exact.
PROBE = 2.0**60

_DIVISORS = [n for n in range(1, 200) if all(n % factor for factor in range(2, n))]


@dataclass(frozen=True, eq=False)
class Probe:
    """Evaluates a predictor as (rows, outputs), with all coefficients but a few at zero."""

    evaluate: Evaluate
    coefficients: Coefficients
    several_outputs: bool

    def at(self, values: Mapping[str, Any], shape: tuple[int, ...], point: Array) -> Array:
        """Return the predictor at a vector of coefficients."""
        placeholders = {
            placeholder_name(name): point[part].reshape(self.coefficients.shape(name))
            for name, part in self.coefficients.slices.items()
        }
        eta = self.evaluate({**values, **placeholders})[0]
        eta = eta if self.several_outputs else eta[..., None]
        return np.broadcast_to(eta, (*shape, eta.shape[-1])).reshape(-1, eta.shape[-1]).copy()

    def effects(
        self, values: Mapping[str, Any], shape: tuple[int, ...], offset: Array, which: Array
    ) -> Iterator[sparse.csc_array]:
        """Yield the effects of a unit of the coefficients ``which``, some columns at a time.

        A column holds the outputs of the first row, then those of the second, and so on.
        """

        def effect(positions: Array, units: Any = 1.0) -> Array:
            point = np.zeros(self.coefficients.size)
            point[positions] = PROBE * units
            with np.errstate(invalid="ignore"):
                change = self.at(values, shape, point) - offset
            return np.where(offset == -np.inf, 0, change).ravel() / PROBE

        starts = [part.start for part in self.coefficients.slices.values()]
        variable = np.searchsorted(starts, which, side="right")
        for run in np.split(which, np.flatnonzero(np.diff(variable)) + 1) if len(which) else ():
            distinct, back = np.unique(run, return_inverse=True)
            if (found := _together(effect, distinct)) is not None:
                yield found[:, back]
                continue
            for at in run:
                column = effect(at)
                rows = np.flatnonzero(column)
                if len(run) > MAX_RANK and len(rows) * len(run) > MAX_CELLS:
                    raise ValueError(
                        f"{len(rows):,} rows use {self.coefficients.labels[at]!r}, which is one of "
                        f"{len(run):,} such coefficients: too many to hold. If they are group "
                        "effects less their mean, name that difference with pm.Deterministic."
                    )
                yield sparse.csc_array((column[rows], rows, [0, len(rows)]), (len(column), 1))


def _together(effect: Callable[..., Array], which: Array) -> sparse.csc_array | None:
    """Return the effects of many coefficients, or None if it is quicker to take them one by one."""
    size, spent, found = len(which), 0, None
    marks = np.random.default_rng(0).uniform(1, 2, size)
    for divisor in _DIVISORS:
        if (spent := spent + 3 * divisor) > size / 2:
            break
        parts = []
        for own in (np.arange(start, size, divisor) for start in range(divisor)):
            cells, numbered, marked = (effect(which[own], x) for x in (1.0, own + 1.0, marks[own]))
            rows = np.flatnonzero(np.isfinite(cells) & np.isfinite(numbered) & (cells != 0))
            columns = (numbered[rows] / cells[rows] - 1).round().clip(0, size - 1).astype(int)
            alone = np.isclose(marked[rows], cells[rows] * marks[columns], ROUNDING, 0)
            parts.append((cells[rows][alone], rows[alone], columns[alone]))
        if found is not None:
            parts.append((found.data, *found.coords))
        cells, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        new = np.unique(rows * size + columns, return_index=True)[1]
        found = sparse.coo_array((cells[new], (rows[new], columns[new])), (len(marked), size))
        if (
            np.abs(found @ marks - effect(which, marks)) <= 10 * ROUNDING * (abs(found) @ marks)
        ).all():
            return found.tocsc()
    return None
