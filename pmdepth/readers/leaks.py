"""Finding what in a model would give a training row away, if the model were saved or exported.

There are three kinds: a table with an entry for each row, a constant that is one row's value or
follows from it, and the labels of single rows. The manual's page on shipping states the rules.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix, chunks
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.columns import RowLabels
from pmdepth.model.designs import Design, InputRows
from pmdepth.model.expressions import (
    Apply,
    Constant,
    Evaluation,
    Expression,
    Factor,
    Input,
    Lookup,
    Parameter,
    Polynomial,
    walk,
)
from pmdepth.model.labels import is_counting
from pmdepth.model.predictor import Predictor
from pmdepth.model.profiles import FEWEST_SUMMARISED
from pmdepth.model.terms import Term, Terms

#: A few rows dominate a column if its farthest is this many times as far out as all but those few.
DOMINANT = 100

#: A number of so few significant digits, such as 100 or 0.25, is always the user's own choice.
ROUND_DIGITS = 2

#: One of so few, such as a year, may be typed and still equal some row's value by chance.
SHORT_DIGITS = 4

#: One of more than these was computed.
TYPED_DIGITS = 6

#: In a calendar the usual step is at most this many of the shortest, as 31 days are of 28, and a
#: gap of so many steps, such as a holiday, is nothing unusual.
UNEVEN_STEPS, USUAL_GAP = 1.15, 7

#: So many constants in one role on one column are the knots of a spline, or the edges of bands.
FEWEST_KNOTS = 3

#: So many values of one column, or labels of single rows, are a table of them.
FEWEST_IN_TABLE = 10

#: How far rounding may have moved a copy of a value, and a statistic in single precision.
COPY_TOLERANCE, STATISTIC_TOLERANCE = 1e-14, 1e-6

_TABLE_CURE = "Give the model the rows themselves, in pm.Data, and not an index into them"
_ONE_ROW = (
    "has a constant that is one row's value, or follows from it. Write a round number in its "
    "place, or one that no row has"
)
_FEW_ROWS = (
    "has a constant that follows from a few outlying rows. Centre and scale it by round numbers, "
    "or take its logarithm, with no spline"
)


def row_labels(
    names: Coefficients,
    places: Array,
    matrix: Matrix,
    row_dims: Iterable[str] = (),
    absent_too: bool = False,
) -> RowLabels:
    """Find the coordinates that name single training rows, as those of ``(1|patient)`` may.

    ``places`` has each coefficient's column of the training design ``matrix``, and ``row_dims`` are
    known to run over the rows. Coordinates that only count from 0 or 1 name nothing. With
    ``absent_too``, a report also withholds those that no row has.
    """
    n_rows, withheld, alone = matrix.shape[0], {}, dict[str, set[int]]()
    for name, dims in names.dims.items():
        for axis, dim in enumerate(dims):
            if dim in withheld or _only_count(names.coords[dim]):
                continue
            coordinates = np.indices(names.shape(name))[axis].ravel()
            counts = np.ones(len(names.coords[dim]))
            if dim not in row_dims:
                counts = _rows_of_each(matrix, places[names.slices[name]], coordinates)
            if _are_mostly_single(counts, n_rows):
                withheld[dim] = tuple(np.flatnonzero(counts <= 1).tolist())
            is_single = counts <= 1 if absent_too else counts == 1
            if len(single := withheld.get(dim, np.flatnonzero(is_single).tolist())):
                alone.setdefault(dim, set()).update(single)
    return RowLabels(tuple(withheld.items()), tuple((x, tuple(y)) for x, y in alone.items()))


def row_labels_by_values(
    predictor: Predictor, design: Design, draws: Array, are_training: bool
) -> RowLabels:
    """Do as `row_labels` does without a design, by which rows' values each parameter moves.

    Unless the rows ``are_training`` rows, a level that none of them has may have had just one.
    """
    names, first = predictor.coefficients, draws[0]
    farthest = draws[abs(draws - first).argmax(axis=0), np.arange(names.size)]
    before, used = predictor.values(design, first[None]), []
    for name, part in names.slices.items():
        positions = np.arange(part.start, part.stop)
        if all(_only_count(names.coords[dim]) for dim in names.dims[name]):
            used.append(sparse.csc_array((len(design), len(positions))))
            continue
        for some in chunks(len(positions), before.size):
            points = np.where(np.arange(names.size) == positions[some, None], farthest, first)
            used.append(sparse.csc_array((predictor.values(design, points) != before).any(axis=2)))
    matrix = sparse.hstack(used, "csr", float)
    return row_labels(names, np.arange(names.size), matrix, absent_too=not are_training)


def _rows_of_each(matrix: Matrix, places: Array, coordinates: Array) -> Array:
    """Count the rows that belong to each coordinate of the coefficients in some design columns."""
    n_rows, size = matrix.shape[0], coordinates.max() + 1
    if isinstance(matrix, np.ndarray) and (some := matrix[:: n_rows // 100 + 1, places]).all():
        # Slopes enter every row. So do centred effects, but with one value outside their group.
        usual = np.median(some, axis=0)
        if np.isclose(some, usual).mean() <= 0.5:
            return np.full(size, n_rows)
        filled = ~np.isclose(matrix[:, places], usual)
    else:
        filled = matrix[:, places] != 0
    cells = np.ones(len(coordinates)), (np.arange(len(coordinates)), coordinates)
    used = sparse.csr_array(filled) @ sparse.csr_array(cells) != 0
    # In a random walk, each row uses one step more than the row before it.
    is_walk = (np.bincount(used.sum(axis=1)) == 1).sum() > max(n_rows / 2, size - 2)
    return np.ones(size) if is_walk else used.sum(axis=0)


def _are_mostly_single(counts: Array, n_rows: int) -> bool:
    """Whether levels with these numbers of rows stand for single rows, and not for groups."""
    single = (counts == 1).sum()
    return bool(single > n_rows / 2 or FEWEST_IN_TABLE <= single > (counts > 1).sum())


def _only_count(labels: pd.Index) -> bool:
    texts = [str(x) for x in labels]
    return all(map(str.isdecimal, texts)) and is_counting(sorted(map(int, texts)))


def in_statistic(result: Any, argument: Any) -> str | None:
    """Say whether a number that a model computes from a value of each row gives a row away."""
    if np.size(result) != 1 or any(
        np.asarray(x).dtype.kind not in "iuf" for x in (result, argument)
    ):
        return None
    size, values = abs(float(np.ravel(result)[0])), _Values(argument)
    if size in (0, 1):
        return None
    if size in values.sizes:
        return _ONE_ROW if size in values.rare else None
    return _FEW_ROWS if values.is_dominated else None


def with_leaks_marked(
    terms: Terms, X: Any, looks_up_data: bool, response: Any = None, loadings: Any = ()
) -> Terms:
    """Return the terms, with a reason on each part that would give one of the rows X away.

    ``looks_up_data`` says whether tables by level may hold data, and not only contrasts. A constant
    that was computed outside the model has no known origin, so it is judged by its value. The
    coefficients' ``loadings`` ship too, as the scale of an intercept does.
    """
    rows = _TrainingRows(terms, X, response)
    with np.errstate(all="ignore"):
        shared = [*terms.offsets, *map(Constant, np.unique(loadings).tolist())]
        reasons = rows.in_constants([*map(_roots, terms.terms), shared])
        if looks_up_data:
            tables = [*map(rows.in_term, terms.terms), rows.in_lookups(terms.offsets)]
            reasons = [x or y for x, y in zip(tables, reasons, strict=True)]
        held = [replace(x, of_rows=bool(rows.in_lookups([x.value]))) for x in terms.held]
    *of_terms, of_offsets = reasons
    marked = (
        replace(term, leak=f"the term {term.name!r} {reason}") if reason else term
        for term, reason in zip(terms.terms, of_terms, strict=True)
    )
    what = "the predictor" if terms.is_formula else "the intercept or offset"
    of_offsets = f"{what} {of_offsets}" if of_offsets else terms.offset_leak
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
    def sizes(self) -> Array:
        return abs(self.values)

    @cached_property
    def ends(self) -> Array:
        """The sizes of the least, the greatest and the first value, by which users often scale."""
        x = self.values
        return np.abs([x.min(), x.max(), x[0]]) if len(x) else x

    @cached_property
    def rare(self) -> Array:
        """The sizes of the values that few rows have, except those that are part of a calendar."""
        distinct, counts = np.unique(self.values, return_counts=True)
        steps, rare = np.diff(distinct), counts < FEWEST_SUMMARISED
        if len(steps) >= FEWEST_SUMMARISED and np.median(steps) <= UNEVEN_STEPS * steps.min():
            nearest = np.minimum(np.r_[np.inf, steps], np.r_[steps, np.inf])
            rare &= nearest > max(USUAL_GAP * steps.min(), np.quantile(steps, 0.95))
        return np.unique(abs(distinct[rare]))

    def has(self, size: float, at_ends: bool = False) -> bool:
        """Whether a positive number, or its reciprocal, is the size of one of the `rare` values."""
        # Sorting is slow, and most constants are no value at all.
        return _is_among(size, self.ends if at_ends else self.sizes) and _is_among(size, self.rare)

    def has_multiple(self, size: float) -> bool:
        """Whether a positive number is a round multiple of a rare end, as ``1.1 * x.max()`` is."""
        ends = (x for x in self.ends if x and _digits(x) > ROUND_DIGITS)
        ratios = ((x, float(f"{y / x:.14g}")) for x in ends for y in (size, 1 / size))
        return any(0.1 <= y <= 10 and _digits(y) < SHORT_DIGITS and self.has(x) for x, y in ratios)

    def is_given_away_by(self, size: float) -> bool:
        """Whether a positive number is a usual statistic of values that a few rows dominate."""
        if not self.is_dominated:
            return False
        x = self.values
        statistics = [x.mean(), x.sum(), x.std(), x.min(), x.max(), np.ptp(x), x.min() + x.max()]
        multiples = np.outer(np.abs(statistics), [0.5, 1, 2] if _digits(size) > SHORT_DIGITS else 1)
        return _is_among(size, multiples, STATISTIC_TOLERANCE)


class _TrainingRows:
    """Tests the parts of a model on its training rows. Each reason follows the name of a term."""

    def __init__(self, terms: Terms, X: Any, response: Any) -> None:
        self._terms, self._X = terms, X
        self._response = _Values([] if response is None else response)
        self._columns: dict[str, _Values] = {}

    @cached_property
    def _rows(self) -> InputRows:
        return InputRows.of(self._terms, self._X, coerce=True)

    @cached_property
    def _with_effects(self) -> set[Factor]:
        """The factors that give nearly every level a coefficient of its own."""
        each = ((x, len(np.unique(x.columns))) for x in self._terms.terms)
        found = {y for x, count in each if 2 * count > x.columns.size for y in x.factors}
        parameters = (x for x in walk(*self._terms.offsets) if isinstance(x, Parameter))
        return found | {x.factor for x in parameters if x.factor is not None}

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
                if reason := self._in_table(factors, has_numbers=table is weights):
                    return reason
        return self.in_lookups(_roots(term))

    def in_lookups(self, roots: Iterable[Expression]) -> str | None:
        """Say whether expressions look up a number for each of many single rows."""
        lookups = (x for root in roots for x in walk(root) if isinstance(x, Lookup))
        tables = (x for x in lookups if not _is_even(x.values))
        return next(filter(None, (self._in_table([x.factor]) for x in tables)), None)

    def _in_table(self, factors: list[Factor], has_numbers: bool = True) -> str | None:
        """Say whether a table of numbers, or else of nested groups, has too few rows an entry."""
        evaluation, n_rows = self._evaluation(), len(self._rows)
        codes = np.zeros(n_rows, int)
        for factor in factors:
            codes = codes * len(factor.levels) + evaluation.codes(factor)
        counts = np.unique(codes, return_counts=True)[1]
        size = math.prod(len(x.levels) for x in factors)
        are_small = has_numbers and counts[counts < FEWEST_SUMMARISED].sum() > n_rows / 2
        # Groups with effects of their own may have no rows, as in poststratification.
        is_long = size > n_rows / 2 and not self._with_effects.issuperset(factors)
        if not (are_small or is_long or _are_mostly_single(counts, n_rows)):
            return None
        return (
            f"looks up data by {', '.join(repr(x.name) for x in factors)}, and most of the "
            f"{size:,} entries have few of the {n_rows:,} training rows, or none. {_TABLE_CURE}"
        )

    def in_constants(self, parts: list[list[Expression]]) -> list[str | None]:
        """Say of each part, a list of expressions, whether its constants give a row away."""
        # A constant within an operation is tested with that operation.
        nodes = [
            list({x: None for y in part for x in walk(y) if x is y or not isinstance(x, Constant)})
            for part in parts
        ]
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
        if 2 * len(found) <= len(column.rare):
            found = [x for x in found if _digits(x) > SHORT_DIGITS]
        return len(found) >= FEWEST_IN_TABLE

    def _in_node(
        self, node: Expression, roles: Mapping[Any, set[float]], tabled: set[str]
    ) -> str | None:
        """Say whether the constants that one operation applies give a row away."""
        names, function = _inputs(node), getattr(node, "function", "")
        if name := next((x for x in names if x in tabled), None):
            return f"holds many of the training values of {name!r}. Write round numbers for them"
        is_basis = isinstance(node, Polynomial)
        digits = {x: _digits(x) for x in _sizes(node) if x and _digits(x) > ROUND_DIGITS}
        if not is_basis and not digits:
            return None
        arguments = [self._values(x) for x in node.children if _inputs(x) and not x.has_parameters]
        if is_basis:
            return _FEW_ROWS if any(x.is_dominated for x in arguments) else None
        columns = [self._column(x) for x in names]
        own, scales = dict.fromkeys([*arguments, *columns]), function in ("multiply", "divide")
        are_knots = any(len(roles[x, function]) >= FEWEST_KNOTS for x in names)
        for size, count in digits.items():
            is_long = count > SHORT_DIGITS
            # A comparison with a short number is the user's own, whatever the number equals.
            if not (is_long or scales or function in ("add", "subtract", "")):
                continue
            others = [self._column(x) for x in self._terms.numbers if is_long]
            if any(x.is_given_away_by(size) for x in (*own, *others)) or (
                count > TYPED_DIGITS and any(x.is_dominated for x in columns)
            ):
                return _FEW_ROWS
            # A short number, or a whole one such as a date, may equal an inner value by chance.
            at_ends = not is_long or size.is_integer()
            multiplied = [*columns, self._response] if scales and count >= SHORT_DIGITS else []
            if not are_knots and (
                any(x.has(size, at_ends) for x in (*own, self._response))
                or any(x.has(size, at_ends=True) for x in others)
                or any(x.has_multiple(size) for x in multiplied)
            ):
                return _ONE_ROW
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
    arguments = node.arguments if isinstance(node, Apply) else (node,)
    return {abs(x.value) for x in arguments if isinstance(x, Constant) and math.isfinite(x.value)}


def _digits(size: float) -> int:
    """Count the significant digits of a number or its reciprocal, up to one more than are typed."""
    for count in range(1, TYPED_DIGITS + 1):
        for x in (size, float(f"{1 / size:.15g}")):
            short = float(f"{x:.{count}g}")
            if x == short or (count <= SHORT_DIGITS and x == float(np.float32(short))):
                return count
    return TYPED_DIGITS + 1


def _is_among(size: float, sizes: Array, tolerance: float = COPY_TOLERANCE) -> bool:
    """Whether a positive number, or its reciprocal, is one of some others."""
    return any((abs(sizes - x) <= tolerance * x).any() for x in (size, 1 / size))


def _is_even(values: Array) -> bool:
    """Whether a table is constant or rises evenly, as positions do, and so holds no data."""
    return len(values) < 2 or bool(np.ptp(np.diff(values)) == 0)
