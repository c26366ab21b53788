"""Finding what in a model would give a training row away, if the model were saved or exported.

There are three kinds: a table with an entry for each row, a constant that is one row's value or
follows from it, and the labels of single rows. The manual's page on shipping states the rules.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.columns import RowLabels
from pmdepth.model.designs import InputRows
from pmdepth.model.expressions import (
    Apply,
    Constant,
    Evaluation,
    Expression,
    Factor,
    Input,
    Lookup,
    Polynomial,
    walk,
)
from pmdepth.model.labels import is_counting
from pmdepth.model.profiles import FEWEST_SUMMARISED
from pmdepth.model.terms import Term, Terms

#: Levels stand for single rows if more than this share of the rows are alone in their level.
ALONE = 0.5

#: The share that suffices in a table as long as the rows. Rows drawn with replacement have 0.37.
ALONE_IN_LONG_TABLE = 0.25

#: A few rows dominate a column if its farthest is this many times as far out as all but those few.
DOMINANT = 100

#: A number of so few significant digits, such as a year or 0.05, is taken for the user's choice.
ROUND_DIGITS = 4

#: So many constants in one role on one column are the knots of a spline, or the edges of bands.
FEWEST_KNOTS = 3

#: So many constants that are values of one column are a table of that column.
FEWEST_IN_TABLE = 10

#: How far rounding may have moved a copy of a value, and a statistic in single precision.
COPY_TOLERANCE, STATISTIC_TOLERANCE = 1e-14, 1e-6

_TABLE_CURE = "Give the model the rows themselves, in pm.Data, and not an index into them"
_CONSTANT_CURE = "Write a round number in its place"
_DOMINATED_CURE = "Centre and scale it by round numbers, or take its logarithm, with no spline"


def row_labels(
    names: Coefficients, places: Array, matrix: Matrix, row_dims: Iterable[str] = ()
) -> RowLabels:
    """Find the coordinates that name single training rows, as those of ``(1|patient)`` may.

    ``places`` has each coefficient's column of the training design ``matrix``, and ``row_dims`` are
    known to run over the rows. Coordinates that only count from 0 or 1 name nothing.
    """
    n_rows, found = matrix.shape[0], {}
    for name, dims in names.dims.items():
        for axis, dim in enumerate(dims):
            size = len(names.coords[dim])
            if dim in found or size <= ALONE * n_rows or _only_count(names.coords[dim]):
                continue
            coordinates = np.indices(names.shape(name))[axis].ravel()
            own = matrix[:, places[names.slices[name]]]
            if alone := range(size) if dim in row_dims else _of_single_rows(own, coordinates):
                found[dim] = tuple(alone)
    return RowLabels(tuple(found.items()))


def _of_single_rows(columns: Matrix, coordinates: Array) -> Sequence[int]:
    """Return the coordinates that belong to one row or none, if most rows have one of their own."""
    n_rows, size = columns.shape[0], coordinates.max() + 1
    if isinstance(columns, np.ndarray) and columns.all():  # Centred effects enter every row.
        columns = ~np.isclose(columns, np.median(columns, axis=0))
    cells = np.ones(len(coordinates)), (np.arange(len(coordinates)), coordinates)
    used = sparse.csr_array(columns != 0) @ sparse.csr_array(cells) != 0
    if ((counts := used.sum(axis=0)) == 1).sum() > ALONE * n_rows:
        return np.flatnonzero(counts <= 1).tolist()
    # In a random walk, each row uses one step more than the row before it.
    is_walk = (np.bincount(used.sum(axis=1)) == 1).sum() > max(ALONE * n_rows, size - 2)
    return range(size * is_walk)


def _only_count(labels: pd.Index) -> bool:
    texts = [str(x) for x in labels]
    return all(map(str.isdecimal, texts)) and is_counting(sorted(map(int, texts)))


def with_leaks_marked(terms: Terms, X: Any, looks_up_data: bool) -> Terms:
    """Return the terms, with a reason on each part that would give one of the rows X away.

    ``looks_up_data`` says whether tables by level may hold data, and not only contrasts.
    """
    rows = _TrainingRows(terms, X)
    with np.errstate(all="ignore"):
        reasons = rows.in_constants([*map(_roots, terms.terms), list(terms.offsets)])
        if looks_up_data:
            tables = [*map(rows.in_term, terms.terms), rows.in_lookups(terms.offsets)]
            reasons = [x or y for x, y in zip(tables, reasons, strict=True)]
        held = [replace(x, of_rows=bool(rows.in_lookups([x.value]))) for x in terms.held]
    *of_terms, of_offsets = reasons
    marked = (
        replace(term, leak=f"the term {term.name!r} {reason}") if reason else term
        for term, reason in zip(terms.terms, of_terms, strict=True)
    )
    of_offsets = of_offsets and f"the offset {of_offsets}"
    return replace(terms, terms=tuple(marked), offset_leak=of_offsets, held=tuple(held))


def _roots(term: Term) -> list[Expression]:
    """Return a term's value, and the expressions that give its factors' levels."""
    return [term.value, *(x.source for x in term.factors if not isinstance(x.source, str))]


class _Values:
    """The finite values that a column, or an expression, has on the training rows."""

    def __init__(self, values: Any) -> None:
        values = np.ravel(values).astype(float)
        self.values = values[np.isfinite(values)]

    @cached_property
    def is_dominated(self) -> bool:
        """Whether a few rows decide the mean and the spread. An indicator gives none away."""
        values = self.values
        # The five lowest and the five highest of a sample usually settle it.
        sample = np.sort(values[:: len(values) // 1000 + 1])
        if len(sample) >= 2 * FEWEST_SUMMARISED:
            inner = sample[-FEWEST_SUMMARISED] - sample[FEWEST_SUMMARISED - 1]
            if np.ptp(values) <= DOMINANT * inner / 2:
                return False
        above = values - values.min(initial=np.inf)
        if ((above == 0) | np.isclose(above, 1, 1e-12, 0)).all():
            return False
        if len(values) < FEWEST_SUMMARISED:
            return True
        farthest = np.partition(abs(values - np.median(values)), -FEWEST_SUMMARISED)
        farthest = farthest[-FEWEST_SUMMARISED:]
        return bool(farthest.max() > DOMINANT * farthest[0])

    @cached_property
    def rare(self) -> Array:
        """The sorted sizes of the values that few rows have. An even grid, as of days, has none."""
        distinct, counts = np.unique(self.values, return_counts=True)
        steps = np.diff(distinct)
        is_grid = len(steps) >= FEWEST_SUMMARISED and np.allclose(steps, steps[0], 1e-4, 0)
        return np.unique(abs(distinct[(counts < FEWEST_SUMMARISED) & (not is_grid)]))

    def has(self, size: float) -> bool:
        """Whether a positive number, or its reciprocal, is the size of one of the `rare` values."""
        ends = np.outer([size, 1 / size], [1 - COPY_TOLERANCE, 1 + COPY_TOLERANCE])
        # Sorting is slow, and most constants are no value at all.
        if not any(((low <= self._sizes) & (self._sizes < high)).any() for low, high in ends):
            return False
        return bool(np.diff(self.rare.searchsorted(ends)).any())

    @cached_property
    def _sizes(self) -> Array:
        return abs(self.values)

    def is_given_away_by(self, size: float) -> bool:
        """Whether a positive number is a usual statistic of values that a few rows dominate."""
        if not self.is_dominated:
            return False
        x = self.values
        statistics = [x.mean(), x.sum(), x.std(), x.min(), x.max(), np.ptp(x), x.min() + x.max()]
        multiples = np.outer(np.abs(statistics), [0.5, 1, 2])
        return any(np.isclose(multiples, y, STATISTIC_TOLERANCE, 0).any() for y in (size, 1 / size))


class _TrainingRows:
    """Tests the parts of a model on its training rows. Each reason follows the name of a term."""

    def __init__(self, terms: Terms, X: Any) -> None:
        self._terms, self._X = terms, X
        self._columns: dict[str, _Values] = {}

    @cached_property
    def _rows(self) -> InputRows:
        return InputRows.of(self._terms, self._X, coerce=True)

    @cached_property
    def _dominated(self) -> list[str]:
        return [name for name in self._terms.numbers if self._column(name).is_dominated]

    def _evaluation(self) -> Evaluation:
        return Evaluation(self._rows.columns, {x: y for x, (_, y) in self._rows.codes.items()})

    def _column(self, name: str) -> _Values:
        if name not in self._columns:
            self._columns[name] = _Values(self._rows.columns[name])
        return self._columns[name]

    def in_term(self, term: Term) -> str | None:
        """Say whether a term has a number, or a group, for each of many single rows."""
        weights = np.ones(term.columns.shape) if term.weights is None else term.weights
        used = term.columns[weights != 0]
        # An entry for each level is no data if it only marks one level, or all from some level on.
        only_marks = np.isin(weights, (0, 1, -1)).all() and np.count_nonzero(
            np.diff(weights.ravel())
        ) <= (2 if min(used.size, weights.size - used.size) < 2 else 1)
        tables = [] if only_marks else [weights]
        if 1 < len(np.unique(used)) < used.size:
            tables.append(term.columns)
        for table in tables:
            varying = [x for at, x in enumerate(term.factors) if np.ptp(table, axis=at).any()]
            is_product = table.ndim == 2 and np.linalg.matrix_rank(table, rtol=1e-9) == 1
            for factors in [[x] for x in varying] if is_product else [varying] * bool(varying):
                if reason := self._in_table(factors):
                    return reason
        return self.in_lookups(_roots(term))

    def in_lookups(self, roots: Iterable[Expression]) -> str | None:
        """Say whether expressions look up a number for each of many single rows."""
        lookups = (x for root in roots for x in walk(root) if isinstance(x, Lookup))
        tables = (x for x in lookups if not _is_even(x.values))
        return next(filter(None, (self._in_table([x.factor]) for x in tables)), None)

    def _in_table(self, factors: list[Factor]) -> str | None:
        evaluation, n_rows = self._evaluation(), len(self._rows)
        codes = np.zeros(n_rows, int)
        for factor in factors:
            codes = codes * len(factor.levels) + evaluation.codes(factor)
        alone = int((np.unique(codes, return_counts=True)[1] == 1).sum())
        is_long = math.prod(len(x.levels) for x in factors) >= n_rows
        if alone <= (ALONE_IN_LONG_TABLE if is_long else ALONE) * n_rows:
            return None
        return (
            f"looks up data by {', '.join(repr(x.name) for x in factors)}, and {alone:,} of the "
            f"{n_rows:,} training rows have an entry to themselves. {_TABLE_CURE}"
        )

    def in_constants(self, parts: list[list[Expression]]) -> list[str | None]:
        """Say of each part, a list of expressions, whether its constants give a row away."""
        nodes = [list(dict.fromkeys(x for root in part for x in walk(root))) for part in parts]
        roles: dict[Any, set[float]] = defaultdict(set)
        of_columns: dict[str, set[float]] = defaultdict(set)
        for node in dict.fromkeys(x for own in nodes for x in own):
            for name in _inputs(node) if (sizes := _sizes(node)) else ():
                roles[name, getattr(node, "function", "")] |= sizes
                of_columns[name] |= sizes
        tabled = {name for name, sizes in of_columns.items() if self._is_table(name, sizes)}
        known: dict[Expression, str | None] = {}
        for node in (x for own in nodes for x in own if x not in known):
            known[node] = self._in_node(node, roles, tabled) if _sizes(node) else None
        return [next(filter(None, (known[x] for x in own)), None) for own in nodes]

    def _is_table(self, name: str, sizes: set[float]) -> bool:
        """Whether constants repeat many of a column's values, as the centres of a kernel may."""
        if len(sizes) < FEWEST_IN_TABLE:
            return False
        column = self._column(name)
        found = [x for x in sizes if x and column.has(x)]
        found = found if 2 * len(found) > len(column.rare) else [x for x in found if not _round(x)]
        return len(found) >= FEWEST_IN_TABLE

    def _in_node(
        self, node: Expression, roles: Mapping[Any, set[float]], tabled: set[str]
    ) -> str | None:
        """Say whether the constants that one operation applies give a row away."""
        names, function = _inputs(node), getattr(node, "function", "")
        if name := next((x for x in names if x in tabled), None):
            return f"holds many of the training values of {name!r}. Write round numbers for them"
        sizes = _sizes(node) - {0, 1}
        precise = [x for x in sizes if not _round(x)]
        is_basis = isinstance(node, Polynomial)
        # A comparison with a round number is the user's own, whatever the number equals.
        doubtful = sizes if function in ("add", "subtract", "multiply", "divide") else precise
        if not is_basis and not doubtful:
            return None
        arguments = [self._values(x) for x in node.children if _inputs(x)]
        columns = [self._column(x) for x in names]
        own = [*arguments, *columns]
        if is_basis:
            follows = any(x.is_dominated for x in arguments)
        else:
            others = map(self._column, self._dominated if precise else ())
            follows = (
                (bool(precise) and any(x.is_dominated for x in columns))
                or any(x.is_given_away_by(y) for x in own for y in doubtful)
                or any(x.is_given_away_by(y) for x in others for y in precise)
            )
        if follows:
            return f"has a constant that follows from a few outlying rows. {_DOMINATED_CURE}"
        are_knots = is_basis or any(len(roles[x, function]) >= FEWEST_KNOTS for x in names)
        if not are_knots and any(x.has(y) for x in dict.fromkeys(own) for y in precise):
            return f"has a constant that is one row's value. {_CONSTANT_CURE}"
        return None

    def _values(self, expression: Expression) -> _Values:
        if isinstance(expression, Input):
            return self._column(expression.name)
        return _Values(self._evaluation().value(expression))


def _inputs(expression: Expression) -> list[str]:
    return list(dict.fromkeys(x.name for x in walk(expression) if isinstance(x, Input)))


def _sizes(node: Expression) -> set[float]:
    """Return the absolute values of the finite constants that one operation applies."""
    if isinstance(node, Polynomial):
        return set(abs(node.starts).tolist())
    arguments = node.arguments if isinstance(node, Apply) else ()
    return {abs(x.value) for x in arguments if isinstance(x, Constant) and math.isfinite(x.value)}


def _round(size: float) -> bool:
    """Whether a number or its reciprocal has few digits, to within single precision."""
    return any(
        x == (short := float(f"{x:.{ROUND_DIGITS}g}")) or x == float(np.float32(short))
        for x in (size, float(f"{1 / size:.15g}"))
    )


def _is_even(values: Array) -> bool:
    """Whether a table is constant or rises evenly, as positions do, and so holds no data."""
    return len(values) < 2 or bool(np.ptp(np.diff(values)) == 0)
