"""Build the design matrix by evaluating a linear predictor, one coefficient at a time.

A model of several classes has several linear predictors a row, called outputs. A coefficient's
loading on an output is the multiple of its design column that it adds to that output.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix
from pmdepth.core.layout import Layout
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.frames import compact
from pmdepth.readers.agreement import FORMULA_PRECISION
from pmdepth.readers.pymc.graphs import Evaluate, evaluator
from pmdepth.readers.pymc.linear import LinearPredictor, placeholder_name

#: The value given to one coefficient. It is so large that subtracting the offset loses no digits,
#: and a power of two so that dividing by it is exact.
PROBE = 2.0**60


class _Column(NamedTuple):
    """A column is one coefficient's effect on one output, divided by its loading there."""

    coefficient: int
    output: int
    loading: float


@dataclass(frozen=True, eq=False)
class Probe:
    """Evaluates a predictor as (rows, outputs), with all coefficients but one at zero."""

    evaluate: Evaluate
    coefficients: Coefficients
    several_outputs: bool

    def effects(
        self, values: Mapping[str, Any], shape: tuple[int, ...], which: Any
    ) -> Iterator[Array]:
        """Yield the offset, then the effect of a unit of each of the coefficients ``which``."""
        point = np.zeros(self.coefficients.size)
        placeholders = {
            placeholder_name(name): point[part].reshape(self.coefficients.shape(name))
            for name, part in self.coefficients.slices.items()
        }

        def predictor() -> Array:
            eta = self.evaluate({**values, **placeholders})[0]
            eta = eta if self.several_outputs else eta[..., None]
            return np.broadcast_to(eta, (*shape, eta.shape[-1])).reshape(-1, eta.shape[-1]).copy()

        offset = predictor()
        yield offset
        for at in which:
            point[at] = PROBE
            with np.errstate(invalid="ignore"):
                yield np.where(offset == -np.inf, 0, predictor() - offset) / PROBE
            point[at] = 0


@dataclass(frozen=True, eq=False)
class DesignReader:
    """Builds the design of any rows, in the columns that were found on the training rows.

    Attributes
    ----------
    class_dims
        For each variable that has columns, the dimension along which they repeat, if any.
    names_by_class
        The names of the last columns: those of covariates that differ between the classes.
    """

    probe: Probe
    layout: Layout
    constant: bool
    class_dims: dict[str, str | None]
    columns: list[_Column]
    names_by_class: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        probe: Probe,
        linear: LinearPredictor,
        values: Mapping[str, Any],
        shape: tuple[int, ...],
    ) -> DesignReader:
        """Work out the layout from the training rows."""
        names = probe.coefficients
        outputs = next(probe.effects(values, shape, [])).shape[1]
        places, loadings = np.zeros(names.size, int), np.ones((names.size, outputs))
        class_dims: dict[str, str | None] = {}
        columns: list[_Column] = []
        by_class: list[_Column] = []
        for name, part in names.slices.items():
            indices = np.arange(part.start, part.stop).reshape(names.shape(name))
            axis, loading = None, np.ones((1, 1))
            if outputs > 1 or (indices.size == 1 and name not in linear.scaled):
                effects = probe.effects(values, shape, indices.ravel())
                exposed = next(effects)[:, 0] > -np.inf
                summary = np.array([_extremes(effect[exposed]) for effect in effects])
                if name not in linear.scaled and (summary[:, 0] == summary[:, 1]).all():
                    places[part], loadings[part] = -1, summary[:, 0]
                    continue
                if outputs > 1:
                    shared = _factor(summary[:, 2:].reshape(*indices.shape, -1, outputs))
                    if shared is None:
                        used = summary[:, :2].any(axis=1)
                        used[:, 0] |= ~used.any(axis=1)
                        by_class += [
                            _Column(part.start + int(at), int(k), 1.0)
                            for at, k in np.argwhere(used)
                        ]
                        continue
                    axis, loading = shared
            grid = indices.reshape(-1, 1) if axis is None else np.moveaxis(indices, axis, -1)
            grid = grid.reshape(-1, len(loading))
            places[grid], loadings[grid] = len(columns) + np.arange(len(grid))[:, None], loading
            best, output = np.unravel_index(np.abs(loading).argmax(), loading.shape)
            columns += [_Column(at, int(output), loading[best, output]) for at in grid[:, best]]
            class_dims[name] = None if axis is None else names.dims[name][axis]
        constant = bool((places < 0).any())
        layout = _with_columns_by_class(
            places + constant, loadings, by_class, len(columns) + constant
        )
        labels = [f"{names.labels[x.coefficient]}:{x.output}" for x in by_class]
        return cls(probe, layout, constant, class_dims, columns + by_class, tuple(labels))

    def read(self, values: Mapping[str, Any], shape: tuple[int, ...]) -> tuple[Matrix, Array]:
        """Return the matrix and the offset."""
        size = math.prod(shape)
        effects = self.probe.effects(values, shape, [x.coefficient for x in self.columns])
        offset = next(effects)
        cells, rows = ([np.ones(size)], [np.arange(size)]) if self.constant else ([], [])
        for column, effect in zip(self.columns, effects, strict=True):
            rows.append(np.flatnonzero(effect[:, column.output]))
            cells.append(effect[rows[-1], column.output] / column.loading)
        starts = np.cumsum([0, *map(len, rows)])
        matrix = sparse.csc_array(
            (np.concatenate(cells), np.concatenate(rows), starts), shape=(size, len(rows))
        )
        return compact(matrix.tocsr()), offset


def make_probe(linear: LinearPredictor, coefficients: Coefficients, several_outputs: bool) -> Probe:
    """Prepare a predictor to be evaluated one coefficient at a time."""
    return Probe(evaluator([linear.predictor]), coefficients, several_outputs)


def _extremes(effect: Array) -> Array:
    """Return the least and greatest effect on each output, and a sketch of the effect's rows.

    The sketch is the row with the largest effect, and then two random combinations of all rows.
    """
    largest = effect[np.abs(effect).max(axis=1).argmax()]
    mixes = np.random.default_rng(0).uniform(1, 2, (2, len(effect))) @ effect
    return np.array([effect.min(axis=0), effect.max(axis=0), largest, *mixes])


def _factor(sketches: Array) -> tuple[int | None, Array] | None:
    """Return the axis of a variable that runs over the classes, if any, and its loadings.

    The result is None unless the variable acts on the classes through columns that they share.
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
    """Return a layout in which some coefficients have a column a class, from ``first`` on."""
    parts, counts = [(places, loadings)], dict.fromkeys((x.coefficient for x in by_class), 0)
    loadings[list(counts)] = 0
    for place, (coefficient, output, _) in enumerate(by_class, first):
        if counts[coefficient] == len(parts):
            parts.append((np.zeros_like(places), np.zeros_like(loadings)))
        own_places, own_loadings = parts[counts[coefficient]]
        own_places[coefficient], own_loadings[coefficient, output] = place, 1
        counts[coefficient] += 1
    return Layout(places, loadings, tuple(Layout(*part) for part in parts[1:]))
