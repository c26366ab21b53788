"""The posterior and the estimators along one or two features, the others held fixed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.core.outliers import ROUNDING
from pmdepth.fit.problem import Problem
from pmdepth.fit.statistics.curves import (
    ColumnSummary,
    credible_band,
    response_curves,
    strongest_columns,
    values_at,
)
from pmdepth.messages import listed
from pmdepth.model.designs import Design
from pmdepth.plots.planes import positive_share, zero_segment

#: Room left on each side of the rows, as a share of their range.
PADDING = 0.05


@dataclass(frozen=True, eq=False)
class Slice:
    """A line or a rectangle of rows, which differ in the chosen columns alone.

    Attributes
    ----------
    problem
    names, columns
        The chosen features, and their positions in the design's matrix.
    ends : (features, 2)
        The range that each is drawn over.
    held : (design's columns,)
        The value at which each column is held, unless it is chosen.
    offset : (outputs,)
        The mean of the rows' offsets.
    caption
        Says in words where the other features are held.
    """

    problem: Problem
    names: list[str]
    columns: list[int]
    ends: Array
    held: Array
    offset: Array
    caption: str

    @classmethod
    def of(cls, problem: Problem, features: Any, at: Mapping[str, float] | None) -> Slice:
        """Read the user's choice of features, and of values for the others."""
        model_data = problem.data
        (low, high, mean, sd), offset = ColumnSummary.of(model_data.design)
        names = dict(enumerate(model_data.columns.names, int(model_data.columns.constant)))
        held = np.where(low == high, low, mean)
        # A centred column's mean is 0, not what rounding leaves of it.
        held[np.abs(held) <= ROUNDING * (high - low)] = 0
        if at is not None and not isinstance(at, Mapping):
            raise TypeError(f"at must be a dict of feature: value; got {type(at).__name__}.")
        fixed = {_column(names, name): value for name, value in (at or {}).items()}
        for column, value in fixed.items():
            if not (isinstance(value, Real) and np.isfinite(float(value))):
                raise ValueError(f"at must hold finite numbers; {names[column]!r} is {value!r}.")
            held[column] = value

        free = [column for column in names if low[column] < high[column] and column not in fixed]
        if features is None:
            columns = strongest_columns(problem, free, sd)
        else:
            several = isinstance(features, Sequence | np.ndarray | pd.Index)
            features = features if several and not isinstance(features, str) else [features]
            columns = [_column(names, name) for name in features]
        if not 0 < len(columns) == len(set(columns) & set(free)) <= 2:
            raise ValueError(
                "features must be one or two different columns that vary between rows and are not "
                f"in at; got {listed(names[x] for x in columns) or 'none'}. Those that qualify: "
                f"{listed(names[x] for x in free) or 'none'}."
            )
        room = PADDING * (high - low)
        caption = _caption(
            {names[x]: held[x] for x in fixed},
            {names[x]: held[x] for x in free if x not in columns},
            bool((offset.low < offset.high).any()),
        )
        ends = np.column_stack([low - room, high + room])[columns]
        return cls(problem, [names[x] for x in columns], columns, ends, held, offset.mean, caption)

    def design(self, values: Array) -> Design:
        """Return the rows that have these (rows, features) values in the chosen columns."""
        matrix = np.tile(self.held, (len(values), 1))
        matrix[:, self.columns] = values
        offset = np.tile(self.offset, (len(values), 1))
        return Design(matrix, offset, pd.RangeIndex(len(values)))

    def curves(self, x: Array, points: Array) -> Array:
        """Return each point's mean response, or class probabilities, as (points, x, curves)."""
        return response_curves(self.problem, *self._along(x), points)

    def band(self, x: Array, ci_prob: float) -> Array:
        """Return the equal-tailed interval of the draws' curves, as (2, x, curves)."""
        return credible_band(self.problem, *self._along(x), ci_prob)

    def vote(self, size: int) -> tuple[Array, Array]:
        """Return the leading class on (y, x) cells, and its share against the next best."""
        posterior, centres = self.problem.posterior, (np.arange(size) + 0.5) / size
        planes = self._planes(posterior.draws)
        support = np.ones((len(self._classes), size, size))
        for at, (against, favoured) in enumerate(self._sides):
            share = positive_share(planes[:, :, at], posterior.weights, centres)
            support[favoured] = np.minimum(support[favoured], share)
            support[against] = np.minimum(support[against], 1 - share)
        return support.argmax(axis=0), support.max(axis=0)

    def boundary(self, point: Array) -> Array:
        """Return the (segments, 2 ends, 2 features) across which a point's decision changes."""
        planes = self._planes(point[None])[0].T
        box = np.array([[0, 1, 0], [1, -1, 0], [0, 0, 1], [1, 0, -1]])
        sides, segments = self._sides, []
        for at, plane in enumerate(planes):
            limits = list(box)
            if self.problem.data.family.unordered:
                # Two classes share a boundary only where both lead all the others.
                own = sides[at][0]
                signs = np.array([(won == own) - (lost == own) for lost, won in sides])
                signs[at] = 0
                limits += list(signs[:, None] * planes)
            segments += zero_segment(plane, np.array(limits))
        return self.ends[:, 0] + np.reshape(segments, (-1, 2, 2)) * np.ptp(self.ends, axis=1)

    def _along(self, x: Array) -> tuple[Design, Array]:
        """Return the rows at the two ends of the line, and how far between them each x lies."""
        ends = self.ends[0]
        return self.design(ends[:, None]), (x - ends[0]) / (ends[1] - ends[0])

    @property
    def _classes(self) -> range:
        model_data = self.problem.data
        return range(model_data.family.n_classes(model_data.columns.layout.outputs))

    @property
    def _sides(self) -> list[tuple[list[int], list[int]]]:
        """For each predicate, the classes that its negative and its positive side stand for."""
        classes = list(self._classes)
        if self.problem.data.family.unordered:
            return [([early], [late]) for early, late in combinations(classes, 2)]
        return [(classes[:cut], classes[cut:]) for cut in classes[1:]]

    def _planes(self, points: Array) -> Array:
        """Return (points, 3, predicates): the value at a corner, and the rise along x and y."""
        (left, right), (bottom, top) = self.ends
        corners = self.design(np.array([[left, bottom], [right, bottom], [left, top]]))
        family = self.problem.data.family
        eta = values_at(self.problem.outputs(corners), points)
        planes = eta @ family.contrasts(eta.shape[-1]).T - family.cut(self.problem.threshold)
        planes[:, 1:] -= planes[:, :1]
        return planes


def _column(names: dict[int, str], feature: Any) -> int:
    """Find a feature by its name, or else by its position among the user's columns."""
    columns = {name: column for column, name in names.items()}
    if str(feature) in columns:
        return columns[str(feature)]
    if isinstance(feature, int | np.integer) and 0 <= feature < len(names):
        return list(names)[feature]
    raise ValueError(f"There is no feature {feature!r}. Choose from {listed(columns)}.")


def _caption(given: dict[str, float], means: dict[str, float], offset: bool) -> str:
    parts = [f"{name} at {value:.4g}" for name, value in given.items()]
    if len(means) > 2:
        parts.append(f"the {len(means):,} other features at their means")
    else:
        parts += [f"{name} at its mean, {value:.4g}" for name, value in means.items()]
    parts += ["the offset at its mean"] * offset
    return f"Held fixed: {'; '.join(parts)}" if parts else ""
