"""Build the design matrix from the effect of each coefficient on a linear predictor.

A model of several classes has several linear predictors a row, called outputs. A coefficient's
loading on an output is the multiple of its design column that it adds to that output.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix
from pmdepth.core.layout import Layout
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.frames import compact
from pmdepth.readers.agreement import FORMULA_PRECISION
from pmdepth.readers.pymc.graphs import evaluator
from pmdepth.readers.pymc.linear import LinearPredictor
from pmdepth.readers.pymc.probing import Probe


class _Column(NamedTuple):
    """A column is one coefficient's effect on one output, divided by its loading there."""

    coefficient: int
    output: int
    loading: float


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


def make_probe(linear: LinearPredictor, coefficients: Coefficients, several_outputs: bool) -> Probe:
    """Prepare a predictor to be evaluated at chosen coefficients."""
    return Probe(evaluator([linear.predictor]), coefficients, several_outputs)


def _extremes(effects: sparse.csc_array, rows: Array, outputs: int) -> Array:
    """Return each coefficient's least and greatest effect on each output, and a sketch of its rows.

    The sketch is the row with the largest effect, and then two random combinations of all rows.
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
