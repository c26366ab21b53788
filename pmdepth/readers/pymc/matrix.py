"""Build the design matrix by measuring the effect of each coefficient on a linear predictor.

A model of several classes has several linear predictors a row, called outputs. A coefficient's
loading on an output is the multiple of its design column that it adds to that output.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix
from pmdepth.core.layout import Layout
from pmdepth.core.outliers import MAX_RANK, ROUNDING
from pmdepth.model.checks import MAX_CELLS
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.table import compact
from pmdepth.readers.agreement import FORMULA_PRECISION
from pmdepth.readers.pymc.graphs import Evaluate
from pmdepth.readers.pymc.linear import LinearGraph, placeholder_name

#: A coefficient is set to this value to measure its effect. It is so large that subtracting the
#: offset loses no digits, and a power of two so that dividing by it is exact.
PROBE = 2.0**60

#: 1 and the primes below 200, by which `_together` splits coefficients into subsets.
_DIVISORS = [n for n in range(1, 200) if all(n % factor for factor in range(2, n))]


@dataclass(frozen=True, eq=False)
class Probe:
    """Evaluates a predictor at chosen coefficients, as an array of (rows, outputs)."""

    evaluate: Evaluate
    coefficients: Coefficients
    several_outputs: bool

    def at(self, values: Mapping[str, Any], shape: tuple[int, ...], point: Array) -> Array:
        """Return the (rows, outputs) predictor for the data ``values`` and coefficients ``point``.

        ``shape`` is the shape of the rows, which are flattened.
        """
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
    """Return the effects of many coefficients, or None if it is quicker to take them one by one.

    One evaluation for each group's effect would take time of rows times groups. So the coefficients
    are all set at once, in three ways: to 1, which gives a row's cell; to their own numbers, which
    tells whose cell it is; and to random marks, which shows whether the row uses only that one. If
    rows use several, this is repeated on the coefficients of each remainder on division by 2, 3, 5
    and so on, until all cells are found.
    """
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
        missed = np.abs(found @ marks - effect(which, marks))
        if (missed <= 10 * ROUNDING * (abs(found) @ marks)).all():
            return found.tocsc()
    return None


class _Column(NamedTuple):
    """A column is one coefficient's effect on one output, divided by its loading there."""

    coefficient: int
    output: int
    loading: float


@dataclass(frozen=True, eq=False)
class DesignReader:
    """Builds the design of any rows, in the columns that were found on the training rows."""

    probe: Probe
    layout: Layout
    #: Whether the first column is the intercepts' column of ones.
    constant: bool
    #: For each variable that has columns, the dimension that runs over the classes, if any.
    class_dims: dict[str, str | None]
    columns: list[_Column]
    #: The names of the last columns: those of covariates that differ between the classes.
    names_by_class: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        probe: Probe,
        linear: LinearGraph,
        values: Mapping[str, Any],
        shape: tuple[int, ...],
    ) -> Self:
        """Work out the layout from the training rows."""
        names = probe.coefficients
        offset = probe.at(values, shape, np.zeros(names.size))
        outputs, exposed = offset.shape[1], np.flatnonzero(offset[:, 0] > -np.inf)
        places, loadings = np.zeros(names.size, int), np.ones((names.size, outputs))
        class_dims: dict[str, str | None] = {}
        columns: list[_Column] = []
        by_class: list[_Column] = []
        for name, part in names.slices.items():
            indices = np.arange(part.start, part.stop).reshape(names.shape(name))
            axis, loading = None, np.ones((1, 1))
            if outputs > 1 or (indices.size == 1 and name not in linear.scaled):
                effects = probe.effects(values, shape, offset, indices.ravel())
                summary = np.concatenate([_extremes(x, exposed, outputs) for x in effects])
                if name not in linear.scaled and (summary[:, 0] == summary[:, 1]).all():
                    places[part], loadings[part] = -1, summary[:, 0]
                    continue
                if outputs > 1:
                    shared = _factor(summary[:, 2:].reshape(*indices.shape, -1, outputs))
                    if shared is None:
                        used = summary[:, :2].any(axis=1)
                        used[:, 0] |= ~used.any(axis=1)
                        pairs = np.argwhere(used).tolist()
                        by_class += [_Column(part.start + at, k, 1.0) for at, k in pairs]
                        continue
                    axis, loading = shared
            grid = indices.reshape(-1, 1) if axis is None else np.moveaxis(indices, axis, -1)
            grid = grid.reshape(-1, len(loading))
            places[grid], loadings[grid] = len(columns) + np.arange(len(grid))[:, None], loading
            best, output = np.unravel_index(np.abs(loading).argmax(), loading.shape)
            columns += [_Column(at, int(output), loading[best, output]) for at in grid[:, best]]
            class_dims[name] = None if axis is None else names.dims[name][axis]
        constant = bool((places < 0).any())
        first_by_class = len(columns) + constant
        layout = _with_columns_by_class(places + constant, loadings, by_class, first_by_class)
        labels = [f"{names.labels[x.coefficient]}:{x.output}" for x in by_class]
        return cls(probe, layout, constant, class_dims, columns + by_class, tuple(labels))

    def read(self, values: Mapping[str, Any], shape: tuple[int, ...]) -> tuple[Matrix, Array]:
        """Return the matrix and the offset."""
        offset = self.probe.at(values, shape, np.zeros(self.probe.coefficients.size))
        which, output, loading = np.array(self.columns).reshape(-1, 3).T
        blocks, done = [sparse.csc_array(np.ones((len(offset), int(self.constant))))], 0
        for effects in self.probe.effects(values, shape, offset, which.astype(int)):
            cells = effects.tocoo()
            (rows, outputs), columns = np.divmod(cells.row, offset.shape[1]), cells.col
            own = outputs == output[done + columns]
            entries = (cells.data / loading[done + columns])[own], (rows[own], columns[own])
            blocks.append(sparse.csc_array(entries, (len(offset), effects.shape[1])))
            done += effects.shape[1]
        return compact(sparse.hstack(blocks, format="csc").tocsr()), offset


def _extremes(effects: sparse.csc_array, rows: Array, outputs: int) -> Array:
    """Summarise each coefficient's effects on ``rows``, with the shape (coefficients, 5, outputs).

    The five are the least effect, the greatest, that on the row where it is largest in size, and
    two random weighted sums over the rows. `_factor` uses the last three.
    """
    each = [effects[rows * outputs + output] for output in range(outputs)]
    largest = np.ravel(reduce(sparse.csc_array.maximum, map(abs, each)).argmax(axis=0))
    mixes, every = np.random.default_rng(0).uniform(1, 2, (2, len(rows))), np.arange(len(largest))
    parts = [
        np.vstack([x.min(axis=0).toarray(), x.max(axis=0).toarray(), x[largest, every], mixes @ x])
        for x in each
    ]
    return np.transpose(parts, (2, 1, 0))


def _factor(sketches: Array) -> tuple[int | None, Array] | None:
    """Test whether a variable's effects are a covariate for each row times a loading by class.

    Return the variable's axis that runs over the classes, if any, and the loadings. ``sketches``
    has the last three summaries of `_extremes`.

    In ``softmax(X @ beta)`` with three classes, ``beta[j, k]`` multiplies column j in class k
    alone, so the result is axis 1 and the 3 x 3 identity matrix. In ``softmax(b * price)``, with a
    price for each class, ``b`` multiplies another covariate in each, and the result is None.
    """
    largest = sketches[..., 0, :]
    pivot = np.take_along_axis(largest, np.abs(largest).argmax(axis=-1)[..., None], axis=-1)
    loadings = largest / np.where(pivot == 0, 1, pivot)
    for axis in (None, *reversed(range(largest.ndim - 1))):
        grouped = loadings[..., None, :] if axis is None else np.moveaxis(loadings, axis, -2)
        grouped = grouped.reshape(-1, *grouped.shape[-2:])
        seen = grouped[grouped.any(axis=(1, 2))]
        if not len(seen) or not np.allclose(seen, seen[0]):
            continue
        rows = sketches[..., None, :, :] if axis is None else np.moveaxis(sketches, axis, -3)
        mixes = rows[..., 1:, :].reshape(len(grouped), len(seen[0]), 2, -1)
        best, output = np.unravel_index(np.abs(seen[0]).argmax(), seen[0].shape)
        expected = mixes[:, best, :, output][:, None, :, None] * seen[0][:, None]
        size = np.abs(rows).reshape(len(grouped), -1).max(axis=1)[:, None, None, None]
        if (np.abs(mixes - expected) <= FORMULA_PRECISION * size).all():
            return axis, seen[0]
    return None


def _with_columns_by_class(
    places: Array, loadings: Array, by_class: list[_Column], first: int
) -> Layout:
    """Return a layout in which some coefficients have a column for each class, from ``first``."""
    parts, counts = [(places, loadings)], dict.fromkeys((x.coefficient for x in by_class), 0)
    loadings[list(counts)] = 0
    for place, (coefficient, output, _) in enumerate(by_class, first):
        if counts[coefficient] == len(parts):
            parts.append((np.zeros_like(places), np.zeros_like(loadings)))
        own_places, own_loadings = parts[counts[coefficient]]
        own_places[coefficient], own_loadings[coefficient, output] = place, 1
        counts[coefficient] += 1
    return Layout(places, loadings, tuple(Layout(*part) for part in parts[1:]))
