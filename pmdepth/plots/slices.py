"""The posterior and the estimators along one or two inputs of the model, the others held fixed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from pmdepth.core.arrays import Array, Matrix, chunks, dense
from pmdepth.core.outliers import ROUNDING
from pmdepth.core.predicates import Predicates
from pmdepth.core.values import SortedValues
from pmdepth.fit.problem import Problem
from pmdepth.messages import listed
from pmdepth.model.designs import Design
from pmdepth.model.expressions import Constant
from pmdepth.model.rows import RowOptions
from pmdepth.model.table import absent_inputs, read_columns
from pmdepth.model.terms import Term, Terms
from pmdepth.readers.model_data import ModelData

#: The margin on each side of the rows, as a share of their range. Only design columns get one,
#: since a term such as a logarithm may have no value beyond the rows.
PADDING = 0.05

#: The shading gets coarser to keep the product of cells, draws and predicates below this.
MAX_VOTES_SHADED = 2**29


class ColumnSummary(NamedTuple):
    """The range, mean and standard deviation of each column of a design, and of its offset."""

    low: Array
    high: Array
    mean: Array
    sd: Array

    @classmethod
    def of(cls, design: Design) -> tuple[ColumnSummary, ColumnSummary]:
        """Summarise the matrix and the offset in one pass, whether in memory or in Dask."""
        sizes, *blocks = zip(*design.in_blocks(_summarise_columns), strict=True)
        shares, joined = np.array(sizes) / len(design), []
        for low, high, means, sds in (np.swapaxes(each, 0, 1) for each in blocks):
            mean = shares @ means
            sd = np.sqrt(shares @ (sds**2 + (means - mean) ** 2))
            joined.append(cls(low.min(axis=0), high.max(axis=0), mean, sd))
        return joined[0], joined[1]


def _summarise_columns(design: Design) -> tuple[int, Array, Array]:
    def summary(x: Matrix) -> Array:
        mean = x.mean(axis=0)
        if isinstance(x, np.ndarray):
            return np.array([x.min(axis=0), x.max(axis=0), mean, x.std(axis=0)])
        variance = ((x * x).mean(axis=0) - mean**2).clip(min=0)
        return np.array([dense(x.min(axis=0)), dense(x.max(axis=0)), mean, np.sqrt(variance)])

    offset = np.where(design.offset > -np.inf, design.offset, 0)
    return len(design), summary(design.matrix), summary(offset)


@dataclass(frozen=True, eq=False)
class ModelInputs:
    """The inputs that a plot can vary or hold.

    Attributes
    ----------
    numbers, categorical
        The names of the inputs that are numbers, and of the columns that may give a level.
    are_columns
        Whether the design columns are used as the inputs: because they are the same, because the
        terms are not known, or because no input is a number.
    """

    data: ModelData
    terms: Terms
    numbers: list[str]
    categorical: list[str]
    are_columns: bool

    @classmethod
    def of(cls, data: ModelData) -> ModelInputs:
        terms = data.linear.terms
        (table,) = data.design.select(np.arange(1)).in_blocks(Design.inputs)
        if terms is not None and not terms.only_copy_inputs and not absent_inputs(terms, table):
            factors = [
                Term("", Constant(1.0), np.zeros(len(x.levels)), (x,)) for x in terms.factors
            ]
            labels = [name for factor in terms.factors for name in factor.columns]
            of_levels = [*Terms(tuple(factors), (), 0).inputs, *labels]
            first = read_columns(terms, table).columns
            others = (x for x in terms.inputs if x not in of_levels)
            if numbers := [x for x in others if x in terms.numbers or is_numeric_dtype(first[x])]:
                every = dict.fromkeys([*terms.inputs, *of_levels])
                return cls(data, terms, numbers, [x for x in every if x not in numbers], False)
        return cls(data, Terms.of_columns(data.columns), list(data.columns.names), [], True)

    @property
    def numeric(self) -> Any:
        """A function that makes a design whose columns are the inputs named in `numbers`."""
        return partial(_numeric, None if self.are_columns else self.terms, self.numbers)

    def used_by(self, term: Term) -> tuple[str, ...]:
        return Terms((term,), (), self.terms.width).inputs

    def commonest_levels(self) -> dict[str, Any]:
        """Return the commonest value of each categorical column that the rows have."""
        if not self.categorical:
            return {}
        blocks = self.data.design.in_blocks(partial(_count_levels, self.terms, self.categorical))
        totals = {x: sum((block[x] for block in blocks), Counter[Any]()) for x in blocks[0]}
        return {name: counts.most_common(1)[0][0] for name, counts in totals.items()}

    def strongest(self, names: list[str], point: Array) -> list[str]:
        """Sort inputs by how much the terms that use them move a point's linear predictor."""
        layout, squares = self.data.columns.layout, dict.fromkeys(self.terms.inputs, 0.0)
        slopes = self.data.family.contrasts(layout.outputs) @ layout.slopes(point)
        effects = np.abs(slopes).max(axis=0) * ColumnSummary.of(self.data.design)[0].sd
        for term in self.terms.terms:
            for name in self.used_by(term):
                squares[name] += np.square(effects[np.unique(term.columns)]).sum()
        return sorted(names, key=lambda name: -squares[name])


def _numeric(terms: Terms | None, names: list[str], design: Design) -> Design:
    if terms is None:
        return Design(design.matrix[:, -len(names) :], design.offset, design.index)
    columns = read_columns(terms, design.inputs()).columns
    matrix = np.column_stack([np.asarray(columns[name], float) for name in names])
    return Design(matrix, design.offset, design.index)


def _count_levels(terms: Terms, names: list[str], design: Design) -> dict[str, Counter[Any]]:
    columns = read_columns(terms, design.inputs()).columns
    return {name: Counter(columns[name]) for name in names if name in columns}


@dataclass(frozen=True, eq=False)
class Slice:
    """The model as a function of one or two chosen inputs, with the others held fixed.

    Attributes
    ----------
    names
        The chosen inputs.
    ends : (names, 2)
        The range that each is drawn over.
    held
        The value at which each input is held, unless it is chosen.
    moving
        The terms that use a chosen input, and the offset.
    rest
        The part of the linear predictors that comes from the other terms.
    caption
        The title's text, which gives the values at which the other inputs are held.
    """

    problem: Problem
    inputs: ModelInputs
    names: list[str]
    ends: Array
    held: dict[str, Any]
    moving: Terms
    rest: Predicates
    caption: str

    @classmethod
    def of(cls, problem: Problem, features: Any, at: Mapping[str, Any] | None) -> Slice:
        """Read the user's choice of features, and of values for the others."""
        if at is not None and not isinstance(at, Mapping):
            raise TypeError(f"at must be a dict of feature: value; got {type(at).__name__}.")
        inputs = ModelInputs.of(problem.data)
        (low, high, mean, _), offset = ColumnSummary.of(problem.data.design.changed(inputs.numeric))
        # The mean of a centred input is 0 up to rounding error, and the title should say 0.
        mean[np.abs(mean) <= ROUNDING * (high - low)] = 0
        mean = np.where(low == high, low, mean)
        means, levels = dict(zip(inputs.numbers, mean, strict=True)), inputs.commonest_levels()
        fixed = {_input_name(inputs, name): value for name, value in (at or {}).items()}
        for name, value in fixed.items():
            if name in means and not (isinstance(value, Real) and np.isfinite(float(value))):
                raise ValueError(f"at must hold finite numbers; {name!r} is {value!r}.")
        for factor in inputs.terms.factors:
            for name in factor.columns.keys() & fixed:
                if factor.columns[name].code(fixed[name]) < 0:
                    raise ValueError(f"at holds {fixed[name]!r}, which is no level of {name!r}.")
                levels = {x: level for x, level in levels.items() if x not in factor.columns}

        free = [x for x, wide in zip(means, low < high, strict=True) if wide and x not in fixed]
        if features is None:
            names = inputs.strongest(free, problem.posterior.mean)
            names = names[: 2 if problem.data.family.classifies else 1]
        else:
            several = isinstance(features, Sequence | np.ndarray | pd.Index)
            features = features if several and not isinstance(features, str) else [features]
            names = [_input_name(inputs, name) for name in features]
        if not 0 < len(names) == len(set(names) & set(free)) <= 2:
            raise ValueError(
                "features must be one or two different inputs that are numbers, vary between rows "
                f"and are not in at; got {listed(names) or 'none'}. Those that qualify: "
                f"{listed(free) or 'none'}."
            )
        terms, held = inputs.terms, means | levels | fixed
        caption = _caption(fixed, {x: means[x] for x in free if x not in names}, levels)
        if inputs.are_columns:
            terms = replace(terms, offsets=tuple(map(Constant, offset.mean)))
            caption += ["the offset at its mean"] * bool((offset.low < offset.high).any())
        moving = tuple(x for x in terms.terms if set(names) & set(inputs.used_by(x)))
        others = tuple(x for x in terms.terms if x not in moving)
        no_offset = (Constant(0.0),) * len(terms.offsets)
        rest = _outputs(problem, replace(terms, terms=others, offsets=no_offset), held, 1)
        room = PADDING * (high - low) * inputs.are_columns
        ends = np.column_stack([low - room, high + room])[[inputs.numbers.index(x) for x in names]]
        text = f"Held fixed: {'; '.join(caption)}" if caption else ""
        return cls(problem, inputs, names, ends, held, replace(terms, terms=moving), rest, text)

    def centres(self, size: int) -> Array:
        """Cut each input's range into ``size`` cells, and return their (names, size) centres."""
        return (
            self.ends[:, :1] + (np.arange(size) + 0.5) / size * np.ptp(self.ends, axis=1)[:, None]
        )

    def curves(self, x: Array, points: Array) -> Iterator[Array]:
        """Yield, for each x, the (points, curves) mean response or class probabilities."""
        family = self.problem.data.family
        for block in self._predictors(x[:, None], points):
            eta = block.swapaxes(1, 2)
            with np.errstate(invalid="ignore"):
                curves = (
                    np.exp(family.log_proba(eta)) if family.classifies else family.inverse_link(eta)
                )
            yield from curves

    def band(self, x: Array, ci_prob: float) -> Array:
        """Return the equal-tailed interval of the draws' curves, as (2, x, curves)."""
        posterior, tail = self.problem.posterior, (1 - ci_prob) / 2
        each = (SortedValues.of(y.T, posterior.weights) for y in self.curves(x, posterior.draws))
        return np.swapaxes([values.band(tail) for values in each], 0, 1)

    def vote(self, most: int) -> tuple[Array, Array]:
        """Return each (y, x) cell's leading class, and its vote against the runner-up."""
        posterior, sides = self.problem.posterior, self._sides
        size = min(most, int((MAX_VOTES_SHADED / len(sides) / len(posterior.draws)) ** 0.5))
        shares = np.concatenate(
            [
                posterior.share(values.reshape(-1, len(posterior.draws)) > 0)
                + 0 * values[..., 0].ravel()  # NaN where the terms have no value.
                for values in self._predicates(size, posterior.draws)
            ]
        )
        support = self._lowest_shares(shares.reshape(size, size, -1))
        return support.argmax(axis=0), support.max(axis=0)

    def boundaries(self, points: Array, size: int) -> Iterator[list[Array]]:
        """Yield each estimator's decision boundaries, as a list of (vertices, 2) lines."""
        from contourpy import contour_generator

        x, y = self.centres(size)
        values = np.concatenate(list(self._predicates(size, points)))
        for own in np.moveaxis(values, -1, 0).reshape(len(points), size, size, -1):
            decided, lines = self._lowest_shares(own > 0).argmax(axis=0), list[Any]()
            for at, (against, favoured) in enumerate(self._sides):
                # Two classes share a boundary only where one of them leads all the others.
                within = np.ma.masked_where(~np.isin(decided, against + favoured), own[..., at])
                lines += contour_generator(x, y, within).lines(0.0)
            yield lines

    @property
    def _sides(self) -> list[tuple[list[int], list[int]]]:
        """For each predicate, the classes that its negative and its positive side stand for."""
        family = self.problem.data.family
        classes = list(range(family.n_classes(len(self.rest))))
        if family.unordered:
            return [([early], [late]) for early, late in combinations(classes, 2)]
        return [(classes[:cut], classes[cut:]) for cut in classes[1:]]

    def _lowest_shares(self, shares: Array) -> Array:
        """From (y, x, predicates) votes, return each class's lowest share against another class."""
        support = np.ones((self.problem.data.family.n_classes(len(self.rest)), *shares.shape[:2]))
        for at, (against, favoured) in enumerate(self._sides):
            support[favoured] = np.minimum(support[favoured], shares[..., at])
            support[against] = np.minimum(support[against], 1 - shares[..., at])
        return support

    def _predicates(self, size: int, points: Array) -> Iterator[Array]:
        """Yield blocks of (cells, predicates, points), whose signs are the points' decisions."""
        family, cells = self.problem.data.family, np.dstack(np.meshgrid(*self.centres(size)))
        contrasts, cut = family.contrasts(len(self.rest)), family.cut(self.problem.threshold)
        for eta in self._predictors(cells.reshape(-1, 2), points):
            yield contrasts @ eta if family.unordered else np.subtract(eta, cut, out=eta)

    def _predictors(self, values: Array, points: Array) -> Iterator[Array]:
        """Yield blocks of (rows, outputs, points), at (rows, names) values of the chosen inputs."""
        columns = self.held | dict(zip(self.names, values.T, strict=True))
        rows, outputs = _outputs(self.problem, self.moving, columns, len(values)), len(self.rest)
        points = np.ascontiguousarray(points.T)
        rest = self.rest.at_each(points.T)
        for part in chunks(len(values), outputs * points.shape[1]):
            some = rows.take(slice(part.start * outputs, part.stop * outputs))
            eta = some.at_each(points.T).reshape(-1, *rest.shape)
            yield np.add(eta, rest, out=eta)


def _outputs(problem: Problem, terms: Terms, columns: dict[str, Any], size: int) -> Predicates:
    """Return what ``terms`` add to the linear predictors, with NaN where they are undefined."""
    table = {name: np.broadcast_to(values, size) for name, values in columns.items()}
    model = problem.data.linear.translated(terms)
    design = model.read_sample(table, RowOptions(new_groups="population", errors="coerce"))
    return problem.outputs(design.whole or design)


def _input_name(inputs: ModelInputs, feature: Any) -> str:
    """Find an input by its name, or else by its position among those that are numbers."""
    names = [*inputs.numbers, *inputs.categorical]
    if str(feature) in names:
        return str(feature)
    if isinstance(feature, int | np.integer) and 0 <= feature < len(inputs.numbers):
        return names[feature]
    cure = "" if inputs.are_columns else " For a design column, plot fit.on_design()."
    raise ValueError(f"There is no feature {feature!r}. Choose from {listed(names)}.{cure}")


def _caption(given: dict[str, Any], means: dict[str, float], levels: dict[str, Any]) -> list[str]:
    parts = [f"{x} at {at:{'.4g' * isinstance(at, float)}}" for x, at in given.items()]
    if len(means) > 2:
        parts.append(f"the {len(means):,} other features at their means")
    else:
        parts += [f"{name} at its mean, {value:.4g}" for name, value in means.items()]
    if len(levels := {x: level for x, level in levels.items() if x not in given}) > 2:
        return [*parts, f"{len(levels):,} factors at their commonest levels"]
    return parts + [f"{name} at its commonest level, {level}" for name, level in levels.items()]
