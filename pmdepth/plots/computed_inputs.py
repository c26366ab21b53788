"""The inputs of a model that is not linear. All that is known of it is its values on rows."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array, chunks, resampled
from pmdepth.fit.problem import Problem
from pmdepth.messages import listed
from pmdepth.model.computed import ComputedPredictor
from pmdepth.model.designs import Design
from pmdepth.model.rows import RowOptions
from pmdepth.plots.inputs import (
    CURVE_STEPS,
    HeldInputs,
    Inputs,
    at_levels,
    at_means,
    held_at,
    tidy_mean,
)
from pmdepth.readers.model_data import ModelData

#: The effect of an input is measured on so many rows, under so many draws.
TRIED_ROWS, TRIED_DRAWS = 200, 16

#: A curve through the fit's own rows passes through at most so many of them.
MOST_OWN_ROWS = 2_000

#: The name of the axis that counts the fit's own rows.
ROW = "Row"


def computed_inputs(problem: Problem) -> Inputs:
    """Return the inputs to vary, or the fit's own rows if other rows cannot be scored alone."""
    predictor, first = problem.data.predictor, problem.data.design.take(slice(1))
    if isinstance(predictor, ComputedPredictor) and not predictor.by_row:
        return OwnRows(problem, "This model's rows depend on each other, or are constants.")
    try:
        predictor.read_sample(_columns(problem.data, first), RowOptions())
    except ValueError as error:
        return OwnRows(problem, str(error))
    return ComputedInputs(problem)


class ComputedInputs(Inputs):
    """Inputs that are varied by making new rows. Each column of a matrix is an input of its own."""

    most_values = 2**25

    def __init__(self, problem: Problem) -> None:
        self.problem, design = problem, problem.data.design
        self.shapes = {x: np.shape(y)[1:] for x, y in _columns(problem.data, design).items()}
        self.parts = {x: _names_of_columns(problem.data, x, y) for x, y in self.shapes.items()}
        self.columns = self._split(design)
        numbers = {x: y for x, y in self.columns.items() if y.dtype.kind in "iuf"}
        self.known = {x: y[np.isfinite(y)] for x, y in numbers.items() if np.isfinite(y).any()}
        self.ranges = {x: (float(y.min()), float(y.max())) for x, y in self.known.items()}
        self.categorical = [x for x in self.columns if x not in self.ranges]
        some = np.random.default_rng(0).permutation(len(design))[:TRIED_ROWS]
        self.sample = {name: x[some] for name, x in self.columns.items()}

    def strongest(self, names: list[str]) -> list[str]:
        """Put last those that take only whole numbers, since they are often codes of groups."""
        used = [x for x in names if self._effects[x]] or names
        return sorted(used, key=lambda x: (x in self._whole, -self._effects[x]))

    def holding(self, names: list[str], fixed: Mapping[str, Any]) -> HeldInputs:
        means, middles, levels = dict[str, Any](), dict[str, Any](), dict[str, Any]()
        for name, values in self.known.items():
            if (values == values.round()).all():  # It may be a code, which has no mean.
                middles[name] = np.quantile(values, 0.5, method="lower")
            else:
                means[name] = tidy_mean(float(values.mean()), *self.ranges[name])
        for name in self.categorical:
            counts = pd.Series(self.columns[name]).value_counts(dropna=False)
            if name in fixed and fixed[name] not in counts.index:
                raise ValueError(f"at holds {fixed[name]!r}, which is no level of {name!r}.")
            levels[name] = counts.index[0]
        held = {**means, **middles, **levels, **fixed}
        shown = {x for x, effect in self._effects.items() if effect} - {*names, *fixed}
        groups = {x: held[x] for x in {*self.categorical, *self._whole} & {*shown, *fixed}}
        own = self._shared_by(groups, [x for x in self.known if x in shown and x not in groups])
        held, shown = held | own, shown - set(own)
        try:
            self._read(self._rows(held | {x: self.known[x][:1] for x in names}, 1), "raise")
        except (ValueError, LookupError) as error:
            raise ValueError(
                f"The model has no value where the other inputs are held ({error}). Choose other "
                "values with at=."
            ) from error

        def along(values: Array, points: Array) -> Iterator[Array]:
            rows = self._rows(held | self._rounded(names, values), len(values))
            return _in_blocks(self.problem, self._read(rows), points)

        caption = at_means({x: y for x, y in means.items() if x in shown})
        middles = {x: y for x, y in middles.items() if x in shown}
        caption += held_at(middles, "", "{} whole numbers at their medians")
        caption += at_levels({x: y for x, y in levels.items() if x in shown})
        caption += held_at(own, "the group's own, ", "{} features at the group's own values")
        return HeldInputs(along, caption, groups)

    def values(self, design: Design, names: list[str]) -> Array:
        columns = self._split(design)
        return np.column_stack([columns[name] for name in names]).astype(float)

    def has_levels(self, design: Design, levels: Mapping[str, Any]) -> Array:
        columns = self._split(design)
        return np.all([pd.Series(columns[x]).isin([y]) for x, y in levels.items()], axis=0)

    def steps(self, name: str) -> Array:
        """Add quantiles of the rows, since a curve may bend where they crowd, as low doses do."""
        quantiles = np.quantile(self.known[name], np.linspace(0, 1, CURVE_STEPS))
        steps = np.append(super().steps(name), quantiles)
        return np.unique(steps.round() if name in self._whole else steps)

    @cached_property
    def _effects(self) -> dict[str, float]:
        """The mean change in the predictor when one input is shuffled among some rows."""
        before, found = self._at_some_draws(self.sample), {}
        for name, values in self.sample.items():
            found[name] = np.inf  # If the shuffled rows have no values, the input matters.
            with suppress(ValueError, LookupError):
                change = np.abs(self._at_some_draws(self.sample | {name: values[::-1]}) - before)
                found[name] = float(np.nan_to_num(change, posinf=0).mean() + np.isnan(change).any())
        return found

    @cached_property
    def _whole(self) -> set[str]:
        """The numbers that the model refuses or rounds if they have a fraction."""
        found, before = set(), self._at_some_draws(self.sample)
        for name in (x for x, y in self.known.items() if (y == y.round()).all()):
            try:
                after = self._at_some_draws(self.sample | {name: self.sample[name] + 0.25})
            except Exception:  # A user's function may fail in any way on a code that is a fraction.
                after = before
            found |= {name} if np.array_equal(after, before) else set()
        return found

    def _shared_by(self, levels: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
        """Return those of some inputs that are the same on all the rows of a group."""
        if not levels or (members := self.has_levels(self.problem.data.design, levels)).sum() < 2:
            return {}
        each = {name: self.columns[name][members] for name in names}
        return {name: x[0] for name, x in each.items() if (x == x[0]).all()}

    def _at_some_draws(self, columns: Mapping[str, Any]) -> Array:
        posterior, size = self.problem.posterior, len(next(iter(columns.values())))
        draws = posterior.draws[resampled(posterior.weights, TRIED_DRAWS)]
        design = self._read(self._rows(columns, size))
        return np.concatenate(list(_in_blocks(self.problem, design, draws)))

    def _rounded(self, names: list[str], values: Array) -> dict[str, Array]:
        """Name the columns of some values, and round those that must be whole numbers."""
        each = zip(names, values.T, strict=True)
        return {
            x: y.round().astype(self.columns[x].dtype) if x in self._whole else y for x, y in each
        }

    def _split(self, design: Design) -> dict[str, Array]:
        """Return the rows' inputs, with a vector for each column of a matrix."""
        found = dict[str, Array]()
        for name, values in _columns(self.problem.data, design).items():
            each = np.asarray(values).reshape(len(design), -1).T
            found |= zip(self.parts[name], each, strict=True)
        return found

    def _rows(self, columns: Mapping[str, Any], size: int) -> dict[str, Array]:
        """Undo `_split`. A single value stands for all the rows."""
        rows = {}
        for name, parts in self.parts.items():
            each = [np.broadcast_to(np.asarray(columns[x]), size) for x in parts]
            rows[name] = np.column_stack(each).reshape(size, *self.shapes[name])
        return rows

    def _read(self, rows: dict[str, Array], errors: str = "coerce") -> Design:
        design = self.problem.data.design_of(rows, RowOptions(errors=errors))
        return design.whole or design


class OwnRows(Inputs):
    """The fit's rows as they are, along their order or along a column that rises with it.

    Nothing is varied or held, so the picture is right whatever one row owes to the others.
    """

    def __init__(self, problem: Problem, reason: str) -> None:
        self.problem, design = problem, problem.data.design
        columns = {x: np.asarray(y) for x, y in design.inputs().items()}
        numbers = {x: y for x, y in columns.items() if y.ndim == 1 and y.dtype.kind in "iuf"}
        self.columns = {x: y for x, y in numbers.items() if (y[1:] > y[:-1]).all()}
        self.columns.setdefault(ROW, np.arange(len(design)))
        self.ranges = {name: (float(x[0]), float(x[-1])) for name, x in self.columns.items()}
        self.categorical = []
        self.advice = (
            f"{reason} So it is drawn on the fit's own rows: in their order, or along one column "
            "that rises from each row to the next."
        )

    def strongest(self, names: list[str]) -> list[str]:
        return names[:1]

    def holding(self, names: list[str], fixed: Mapping[str, Any]) -> HeldInputs:
        if fixed or len(names) > 1:
            raise ValueError(f"{listed([*fixed, *names[1:]])} cannot be set. {self.advice}")

        def along(values: Array, points: Array) -> Iterator[Array]:
            rows = self.problem.data.design.take(self.columns[names[0]].searchsorted(values[:, 0]))
            return _in_blocks(self.problem, rows, points)

        return HeldInputs(along, [], {})

    def values(self, design: Design, names: list[str]) -> Array | None:
        own = self.problem.data.design
        if design.table is not own.table:
            return None
        assert own.positions is not None and design.positions is not None
        return self.columns[names[0]][own.positions.searchsorted(design.positions), None]

    def steps(self, name: str) -> Array:
        values = self.columns[name]
        return values[np.unique(np.linspace(0, len(values) - 1, MOST_OWN_ROWS).astype(int))]


def _columns(data: ModelData, design: Design) -> dict[str, Any]:
    return {name: x for name, x in design.inputs().items() if name in data.predictor.inputs}


def _names_of_columns(data: ModelData, name: str, shape: tuple[int, ...]) -> list[str]:
    """Name the columns of a matrix by its coordinates in a PyMC model, or else as in "X[0]"."""
    if (size := int(np.prod(shape))) > 1 and len(shape) == 1 and data.model is not None:
        model = data.model.density.model
        dim = (*model.named_vars_to_dims.get(name, ()), None, None)[1]
        labels = [x for x in model.coords.get(dim) or () if isinstance(x, str)]
        if len(set(labels)) == size:
            alone = sum(np.ndim(x) > 1 for x in _columns(data, data.design).values()) == 1
            distinct = alone and set(labels).isdisjoint(data.predictor.inputs)
            return labels if distinct else [f"{name}[{x}]" for x in labels]
    return [name] if size == 1 else [f"{name}[{at}]" for at in range(size)]


def _in_blocks(problem: Problem, design: Design, points: Array) -> Iterator[Array]:
    """Yield the (rows, outputs, points) values of consecutive rows, with NaN on the blank ones."""
    predictor = problem.data.predictor
    for part in chunks(len(design), 1, predictor.block_rows(design, len(points))):
        rows = design.take(part)
        values = np.full((len(rows), predictor.n_outputs, len(points)), np.nan)
        if not rows.blank.all():
            found = problem.outputs(rows.take(~rows.blank)).at_each(points)
            values[~rows.blank] = found.reshape(-1, *values.shape[1:])
        yield values
