"""The terms of a model, which turn rows into design columns without PyMC or Bambi."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from pmdepth.core.arrays import Array
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.columns import Columns, RowLabels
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
    PythonCall,
    walk,
)
from pmdepth.model.levels import UNSEEN


@dataclass(frozen=True, eq=False)
class Term:
    """One value per row, placed in the design column that the row's factor levels select.

    A plain covariate has no factors, and always the same column. A slope that varies by group has
    the covariate as its value, and a column for each group. So a row of the sparse design has one
    entry for each term, however many groups there are.
    """

    name: str
    value: Expression
    #: The design column of each combination of levels, with an axis for each factor.
    columns: Array
    #: The factors that are groups come last.
    factors: tuple[Factor, ...] = ()
    #: What multiplies the value in each of those columns, such as 0 for a reference level.
    weights: Array | None = None
    #: How the term would give a training row away if it were shipped, and the cure; else None.
    leak: str | None = None

    def __post_init__(self) -> None:
        shape = tuple(len(factor.levels) for factor in self.factors)
        groups = [factor.is_group for factor in self.factors]
        weights_fit = self.weights is None or self.weights.shape == shape
        if self.columns.shape != shape or not weights_fit or groups != sorted(groups):
            raise ValueError(f"the columns of the term {self.name!r} do not fit its factors")

    @cached_property
    def n_groups(self) -> int:
        """The number of combinations of its groups' levels; 0 if it has no groups."""
        sizes = [len(factor.levels) for factor in self.factors if factor.is_group]
        return math.prod(sizes) if sizes else 0

    def by_group(self) -> tuple[Array, Array]:
        """Return `columns` and `weights` with the shape (levels of other factors, groups)."""
        columns = self.columns.reshape(-1, self.n_groups or 1)
        weights = np.ones(columns.shape) if self.weights is None else self.weights
        return columns, weights.reshape(columns.shape)

    def is_within(self, columns: Sequence[int]) -> bool:
        """Whether the term fills no design columns but these."""
        own, weights = self.by_group()
        return bool(np.isin(own[weights != 0], columns).all())


@dataclass(frozen=True, eq=False)
class Held:
    """The training value, on each row, of a `pm.Data` that rows need not give.

    If ``price[shop]`` is in the predictor, a column "price" must hold the price of the row's shop.
    """

    name: str
    #: The column that rows may have for it. A matrix has several.
    column: str
    #: A constant or a lookup, which is NaN where it is not known.
    value: Expression
    #: Whether the lookup is a table of training rows, which is not shipped.
    of_rows: bool = False

    @property
    def shipped(self) -> Expression:
        """The value in a file or an export."""
        return Constant(np.nan) if self.of_rows else self.value


@dataclass(frozen=True, eq=False)
class Terms:
    """All that turns a flat table of rows into a design."""

    #: The constant column is a term too, whose value is 1.
    terms: tuple[Term, ...]
    #: The offset of each output. A model that is not linear has no terms, and its formulas here.
    offsets: tuple[Expression, ...]
    #: The number of design columns, with the constant one, which is column 0.
    width: int
    #: For each matrix in `pm.Data`, the names of its columns, and that of their dimension.
    matrices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    matrix_dims: Mapping[str, str] = field(default_factory=dict)
    #: The `pm.Data` that the terms hold at their training values.
    fixed: tuple[str, ...] = ()
    #: The values of those among them that could be columns of the rows.
    held: tuple[Held, ...] = ()
    #: As `Term.leak`, for the offsets.
    offset_leak: str | None = None

    @classmethod
    def of_columns(cls, columns: Columns) -> Self:
        """Return the terms of a model whose rows are its design columns."""
        named: list[tuple[str, Expression]] = [("intercept", Constant(1.0))] * columns.constant
        named += [(name, Input(name)) for name in columns.names]
        terms = tuple(
            Term(name, value, np.array(at))
            for at, (name, value) in enumerate(named)
            if at < columns.constant or name not in columns.unused
        )
        if columns.offset is not None:
            return cls(terms, tuple(map(Constant, columns.offset)), len(named))
        outputs, names = columns.layout.outputs, columns.offset_names
        return cls(terms, tuple(map(Input, names)) * (outputs // len(names)), len(named))

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        """Every factor that a term, a lookup or a parameter uses."""
        by_level = (x for x in self._parts() if isinstance(x, Lookup | Parameter))
        looked_up = (x.factor for x in by_level if x.factor is not None)
        return tuple(dict.fromkeys([*(x for term in self.terms for x in term.factors), *looked_up]))

    @cached_property
    def is_formula(self) -> bool:
        """Whether the offsets hold the parameters, as those of a model that is not linear do."""
        return any(x.has_parameters for x in self.offsets)

    @cached_property
    def n_parts(self) -> int:
        """The number of distinct expressions."""
        return sum(1 for _ in self._parts())

    @cached_property
    def compared_factors(self) -> set[Factor]:
        """The factors that are only compared with a value, as in ``g == "a"``."""
        lookups = (x for x in self._parts() if isinstance(x, Lookup))
        compared = {x.factor for x in lookups if math.isfinite(x.otherwise)}
        return compared.difference(*(term.factors for term in self.terms))

    @cached_property
    def numbers(self) -> tuple[str, ...]:
        """The columns that must hold numbers."""
        return tuple(dict.fromkeys(x.name for x in self._parts() if isinstance(x, Input)))

    @cached_property
    def finite_inputs(self) -> tuple[str, ...]:
        """The `numbers` that must be finite.

        An input that is only added to an offset is exempt, since log(exposure) may be -inf.
        """
        if self.is_formula:
            return self.numbers
        added = [y for x in self.offsets for y in _summands(x)]
        return replace(self, offsets=tuple(x for x in added if not isinstance(x, Input))).numbers

    @cached_property
    def python_calls(self) -> tuple[PythonCall, ...]:
        """The parts that only Python can work out, and so cannot be saved or exported."""
        return tuple(dict.fromkeys(x for x in self._parts() if isinstance(x, PythonCall)))

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The columns that the model was given."""
        labelled = (x.source for x in self.factors if isinstance(x.source, str))
        called = (name for call in self.python_calls for name in call.inputs)
        return tuple(dict.fromkeys([*self.numbers, *labelled, *called]))

    @cached_property
    def exported_inputs(self) -> tuple[str, ...]:
        """The columns that SQL and ONNX read: `inputs`, but numeric labels in place of codes."""
        first = (name for x in self.factors for name in list(x.columns)[:1])
        return tuple(dict.fromkeys([*self.numbers, *first]))

    @cached_property
    def own_effects(self) -> tuple[str, ...]:
        """The names of the terms that give each training row an effect of its own.

        Such a term's groups have a constant for their source, so every new row is an unseen group.
        """
        by_row = {x for x in self.factors if x.is_group and isinstance(x.source, Constant)}
        return tuple(term.name for term in self.terms if by_row.intersection(term.factors))

    @cached_property
    def copied_inputs(self) -> dict[int, str]:
        """The design columns that are plain copies of an input, as {position: input}."""
        uses = Counter(at for term in self.terms for at in np.unique(term.columns).tolist())
        return {
            int(term.columns): term.value.name
            for term in self.terms
            if isinstance(term.value, Input) and not term.factors and uses[int(term.columns)] == 1
        }

    @cached_property
    def only_copy_inputs(self) -> bool:
        """Whether each design column is constant or a copy of an input, and the offset constant."""
        varying = [x for x in self.terms if x.factors or not isinstance(x.value, Constant)]
        fixed_offset = all(isinstance(x, Constant) for x in self.offsets)
        return fixed_offset and len(varying) == len(self.copied_inputs)

    @cached_property
    def overlap(self) -> bool:
        """Whether two terms' ranges of columns overlap, so a row's entries may repeat a column."""
        own = [x[(weights != 0) & (x < self.width)] for _, x, weights in self.flat_tables]
        ends = [(columns.min(), columns.max()) for columns in own if len(columns)]
        return any(first[1] >= second[0] for first, second in pairwise(ends))

    @cached_property
    def new_groups_in(self) -> set[Factor]:
        """The factors that can take an unseen group. In a formula such a group can have no data."""
        if not self.is_formula:
            return {x for term in self.terms for x in term.factors if x.is_group}
        used = {x.factor for x in self._parts() if isinstance(x, Parameter)}
        with_data = {x.factor for x in self._parts() if isinstance(x, Lookup)}
        return {x for x in used if x is not None and x.is_group} - with_data

    @cached_property
    def group_parameters(self) -> dict[Parameter, int]:
        """For each of a formula's parameters by group, its place among `group_effects`."""
        parts = (x for x in self._parts() if isinstance(x, Parameter))
        keys = {
            x: (x.positions.tolist(), x.factor.name)
            for x in parts
            if x.factor and x.factor in self.new_groups_in
        }
        distinct = [key for key, _ in groupby(sorted(keys.values()))]
        return {x: distinct.index(key) for x, key in keys.items()}

    @cached_property
    def group_effects(self) -> list[tuple[tuple[Factor, ...], Array, Array]]:
        """The groups, columns and weights of whatever varies by group, as in `Term.by_group`.

        In a formula the columns are positions among the parameters.
        """
        terms = (term for term, _, _ in self.flat_tables if term.n_groups)
        found = [(tuple(x for x in term.factors if x.is_group), *term.by_group()) for term in terms]
        for _, x in sorted({at: x for x, at in self.group_parameters.items()}.items()):
            assert x.factor is not None
            found.append(((x.factor,), x.positions[None], np.ones((1, len(x.positions)))))
        return found

    @cached_property
    def n_new_effects(self) -> int:
        """The number of effects that an unseen group needs."""
        return sum(len(columns) for _, columns, _ in self.group_effects)

    @cached_property
    def averages(self) -> sparse.csr_array:
        """The (extra columns, design columns) weights that average each effect over its groups.

        A row of an unseen group has its cell in an *extra column*, which follows the design's own.
        """
        width = max([self.width, *(columns.max() + 1 for _, columns, _ in self.group_effects)])
        parts = [sparse.csr_array((0, width))]
        for _, columns, weights in self.group_effects:
            places = np.repeat(np.arange(len(columns)), columns.shape[1]), columns.ravel()
            cells = weights.ravel() / columns.shape[1]
            parts.append(sparse.csr_array((cells, places), shape=(len(columns), width)))
        return sparse.vstack(parts, format="csr")

    @property
    def leak(self) -> str | None:
        """How the terms would give a training row away, as a clause that follows "because"."""
        return next((x.leak for x in self.terms if x.leak), self.offset_leak)

    def without_fixed(self, table: Mapping[str, Any]) -> dict[str, Any]:
        """Return a design's inputs less the `fixed` data, which may be as long as the rows."""
        return {name: values for name, values in table.items() if name not in self.fixed}

    def without_columns(self, columns: Sequence[int]) -> Self:
        """Drop the terms that fill only these design columns, and the data of their groups."""
        own = replace(self, terms=tuple(x for x in self.terms if not x.is_within(columns)))
        lookups = ((x, x.value) for x in self.held if isinstance(x.value, Lookup))
        unused = {x.name for x, lookup in lookups if lookup.factor not in own.factors}
        fixed = tuple(name for name in self.fixed if name not in unused)
        return replace(own, fixed=fixed, held=tuple(x for x in self.held if x.name not in unused))

    def without_labels(self, labels: RowLabels, names: Coefficients) -> Self:
        """Withhold from the factors the labels of single training rows."""
        each = ((x, labels.withheld(x, names)) for x in self.factors)
        return self.with_factors({old: new for old, new in each if new is not old})

    def with_factors(self, new: Mapping[Factor, Factor]) -> Self:
        """Replace some factors by others that have as many levels."""
        if not new:
            return self
        done, changed = dict(new), dict[Expression, Expression]()

        def of_factor(x: Factor) -> Factor:
            if x not in done:
                done[x] = x if isinstance(x.source, str) else replace(x, source=of_value(x.source))
            return done[x]

        def of_value(x: Expression) -> Expression:
            if x not in changed and isinstance(x, Lookup | Parameter) and x.factor is not None:
                changed[x] = replace(x, factor=of_factor(x.factor))
            elif x not in changed and isinstance(x, Apply):
                changed[x] = Apply(x.function, tuple(map(of_value, x.arguments)))
            elif x not in changed and isinstance(x, Polynomial):
                changed[x] = replace(x, argument=of_value(x.argument))
            return changed.get(x, x)

        terms = (
            replace(x, value=of_value(x.value), factors=tuple(map(of_factor, x.factors)))
            for x in self.terms
        )
        held = tuple(replace(x, value=of_value(x.value)) for x in self.held)
        offsets = tuple(map(of_value, self.offsets))
        return replace(self, terms=tuple(terms), offsets=offsets, held=held)

    def with_averages(self, slopes: Array) -> Array:
        """Append to (outputs, columns) slopes those of the extra columns of `averages`."""
        return np.hstack([slopes, self.averaged(slopes)])

    def averaged(self, slopes: Array) -> Array:
        """Return the (..., effects) average of each group effect, from (..., columns) slopes."""
        own = slopes.reshape(-1, slopes.shape[-1])[:, : self.averages.shape[1]]
        return (self.averages @ own.T).T.reshape(*slopes.shape[:-1], -1)

    def design(
        self, evaluation: Evaluation, n_rows: int, average_groups: bool
    ) -> tuple[sparse.csr_array, Array]:
        """Return the matrix and the (rows, outputs) offset of a block of rows.

        A row that cannot be scored has a cell or an offset that is not finite. With
        ``average_groups`` the matrix also has the extra columns of `averages`.
        """
        cells = np.empty((len(self.terms), n_rows))
        places = np.empty((len(self.terms), n_rows), dtype=np.int32)
        with np.errstate(all="ignore"):
            for at, (term, columns, weights) in enumerate(self.flat_tables):
                cells[at] = evaluation.value(term.value)
                position = 0
                if term.factors:
                    position, known = _positions(term, evaluation, average_groups)
                    cells[at] *= np.where(known, weights[position], np.nan)
                places[at] = columns[position]
            offset = np.empty((n_rows, len(self.offsets)))
            for at, expression in enumerate(self.offsets):
                offset[:, at] = evaluation.value(expression)
        width = self.width + self.n_new_effects * average_groups
        starts = np.arange(n_rows + 1, dtype=np.int32) * len(self.terms)
        matrix = sparse.csr_array((cells.T.ravel(), places.T.ravel(), starts), (n_rows, width))
        return matrix, offset

    @cached_property
    def flat_tables(self) -> list[tuple[Term, Array, Array]]:
        """Each term with its `columns` and `weights` flattened, in the order of the design.

        Before flattening, a term with groups gets one more group, which stands for all unseen ones.
        It has a weight of 1, and its columns are the extra columns of `averages`.
        """
        tables, extra = [], self.width
        # Sorted by column, a row's cells are summed as they are in a table of design columns.
        for term in sorted(self.terms, key=lambda term: term.columns.min()):
            columns, weights = term.by_group()
            if term.n_groups:
                columns = np.column_stack([columns, extra + np.arange(len(columns))])
                weights = np.column_stack([weights, np.ones(len(weights))])
                extra += len(columns)
            tables.append((term, columns.ravel(), weights.ravel()))
        return tables

    def _parts(self) -> Iterator[Expression]:
        """Yield every expression in the terms, their factors and the offsets, nested ones too."""
        sources = (factor.source for term in self.terms for factor in term.factors)
        roots = (*(term.value for term in self.terms), *sources, *self.offsets)
        return walk(*(x for x in roots if not isinstance(x, str)))


def averages_groups(new_groups: str) -> bool:
    """Check the argument ``new_groups``, and return whether unseen groups get the average."""
    if new_groups not in ("error", "population"):
        raise ValueError(f"new_groups must be 'error' or 'population'; got {new_groups!r}.")
    return new_groups == "population"


def _summands(expression: Expression) -> Sequence[Expression]:
    is_sum = isinstance(expression, Apply) and expression.function == "add"
    return expression.children if is_sum else [expression]


def _positions(term: Term, evaluation: Evaluation, average_groups: bool) -> tuple[Any, Any]:
    """Return each row's index into a term's `flat_tables`, and a mask of the rows that have one.

    A missing value has none. Nor has an unseen level, unless it is a group and ``average_groups``.
    """
    level: Any = 0
    group: Any = 0
    known: Any = True
    unseen: Any = False
    for factor in term.factors:
        codes = evaluation.codes(factor)
        if factor.is_group:
            group = group * len(factor.levels) + codes
            unseen = unseen | (codes == UNSEEN)
        else:
            level = level * len(factor.levels) + codes
        known = known & (codes >= (UNSEEN if factor.is_group and average_groups else 0))
    if term.n_groups:
        level = level * (term.n_groups + 1) + np.where(unseen, term.n_groups, group)
    return np.where(known, level, 0), known
