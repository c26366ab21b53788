"""A model as a SELECT that scores the rows of a table."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.export.outputs import ExportedOutputs, class_labels
from pmdepth.export.sql_curves import CurveArithmetic
from pmdepth.export.sql_dialects import Dialect, dialect_named
from pmdepth.export.sql_functions import (
    BOUND,
    CANCELLATION,
    SAFE,
    Arithmetic,
    Operand,
    SqlNumber,
    chained,
    decades_of,
)
from pmdepth.export.sql_levels import LevelReader, read_number
from pmdepth.export.sql_limits import Limits
from pmdepth.export.sql_query import Query
from pmdepth.export.sql_reasons import Reasons
from pmdepth.export.translator import TermTable, Translator
from pmdepth.messages import listed
from pmdepth.model.explanations import slopes_of
from pmdepth.model.expressions import (
    Apply,
    Constant,
    Expression,
    Factor,
    Input,
    Lookup,
    Parameter,
    Polynomial,
)
from pmdepth.model.notation import parameter_name, written_out
from pmdepth.model.predictor import Predictor
from pmdepth.model.representative import Part
from pmdepth.model.scorer import Scorer

#: A term with at most this many coefficients lists each on its own line, with the level's name.
_MOST_LINES = 50


def to_sql(
    chosen: ExportedOutputs,
    table: str | Sequence[str],
    dialect: str,
    new_groups: str,
    explained: Sequence[Part],
    n_reasons: int,
    towards: int | None,
) -> str:
    """Return a query for the table's columns, the chosen outputs and each row's reasons.

    ``towards`` is the position of the class that the reasons are about, if the user named one.
    """
    parts = _table_parts(table)
    translator = _SqlTranslator(chosen.model, parts, dialect_named(dialect), new_groups)
    formulas: dict[str, str] = {}
    for name, value in chosen.translate(translator).items():
        if name == "linear_predictor":
            names = [f"{name}_{at}" for at in range(len(value))] if len(value) > 1 else [name]
            formulas |= {own: x.sql for own, x in zip(names, value, strict=True)}
        else:
            formulas[name] = f"{value.sql} = 1" if name == "unfamiliar" else value.sql
    if n_reasons and explained:
        target = None if towards is None else str(towards)
        if target is None and "decision" in formulas:
            target = translator.positions[formulas["decision"]]
        formulas |= translator.reasons(explained, target).outputs(n_reasons)
    _require_distinct([*translator.terms.exported_inputs, *formulas], translator.query.dialect)
    query = translator.query.select(formulas)
    if not chosen.model.is_linear:
        query = "/* " + "\n   ".join(written_out(translator.shipped, _as_comment)) + f" */\n{query}"
    if chosen.estimator == "predicate_median":
        return query
    return f"/* Estimator: {_as_comment(chosen.estimator)} */\n{query}"


class _SqlTranslator(Translator):
    """Translates into the steps of a query. NULL stands for NaN."""

    def __init__(
        self, model: Scorer, table: Sequence[str], dialect: Dialect, new_groups: str
    ) -> None:
        super().__init__(model, "SQL", new_groups)
        self.query, self._dialect = Query(dialect, table, self.terms.exported_inputs), dialect
        self._curve = CurveArithmetic(self.query, self.terms.exported_inputs)
        self._arithmetic = self._curve if self.terms.is_formula else Arithmetic(self.query)
        self._limits = Limits(self, self._curve)
        self._codes: dict[Factor, str] = {}
        self._predictors: list[SqlNumber] = []
        self._n_draws = 0
        #: For the formula of each `label`, that of the label's position among the classes.
        self.positions: dict[str, str] = {}

    @cached_property
    def shipped(self) -> Predictor:
        """The predictor with the names that a query may show."""
        return self.model.predictor.without_row_labels()

    def applied(self, operation: Apply) -> Operand:
        if self.terms.is_formula:
            return self._limits.applied(operation)
        return super().applied(operation)

    def primitive(self, function: str, values: list[Operand]) -> SqlNumber:
        return self._arithmetic.apply(function, values)

    def input(self, name: str) -> SqlNumber:
        return self._arithmetic.named(
            SqlNumber(read_number(self.query, name), name=name, subject=name)
        )

    def lookup(self, lookup: Lookup) -> SqlNumber:
        factor = lookup.factor
        numbers = [*lookup.values.tolist(), *[lookup.otherwise] * (factor in self.open_factors)]
        formula = self._by_levels([factor], np.array(numbers, float))
        return SqlNumber(self._dialect.as_double(formula), decades_of(numbers), factor.name)

    def parameter(self, parameter: Parameter, numbers: Array) -> SqlNumber:
        numbers = np.where(abs(numbers) < 10.0**-BOUND, 0.0, numbers)
        factor, name = parameter.factor, parameter_name(parameter, self.shipped.coefficients)
        if self.vectors.ndim > 1:
            level = None if factor is None else self._code(factor)
            formula = self.query.per_draw(numbers, f"{name} draw", level)
        else:
            formula = self._by_levels([factor] if factor else [], np.atleast_1d(numbers))
            formula = f"{self._dialect.as_double(formula)} /* {_as_comment(name)} */"
            formula = self.query.step(formula, name)
        return SqlNumber(formula, decades_of(numbers), name, (numbers.min(), numbers.max()), name)

    def polynomial(self, polynomial: Polynomial, argument: Operand) -> SqlNumber:
        return self._arithmetic.polynomial(polynomial, argument)

    def predictors(self, slopes: Array) -> list[SqlNumber]:
        checks = chained(list(self._checks()), " AND ")
        for own, offset in zip(slopes, self._offsets, strict=True):
            summands, decades = self._summands(self.tables, own)
            summands += [offset.sql] * (offset != self._arithmetic.number(0.0))
            formula = _total(summands or ["0e0"])
            formula = f"CASE WHEN {checks} THEN\n    {formula} END" if checks else formula
            if not self.terms.numbers:
                formula = self._dialect.as_double(f"({formula})")
            step = self.query.step(formula, "linear_predictor")
            size = max(decades, offset.decades) + CANCELLATION
            self._predictors.append(SqlNumber(step, size, "predictor"))
        return self._predictors

    def draw_predictors(self, slopes: Array, weights: Array, with_offsets: bool) -> list[SqlNumber]:
        # The offset is NULL on a refused row, and so makes every draw's predictor NULL.
        is_good = f"{self._predictors[0].sql} IS NOT NULL"
        offsets = [x if with_offsets else self._arithmetic.number(0.0) for x in self._offsets]
        starts = [
            self.query.step(f"CASE WHEN {is_good} THEN {x.sql} END", "offset") for x in offsets
        ]
        terms = [[self._term(x, own) for x in self.tables] for own in slopes.swapaxes(0, 1)]
        self.start_draws(weights)
        predictors = []
        for own, start, offset in zip(terms, starts, offsets, strict=True):
            summands, plain = [start], []
            for table, (value, effects, _) in zip(self.tables, own, strict=True):
                name = table.term.name
                if table.factors and effects.any():
                    position = self._position(table.factors)
                    effect = self.query.per_draw(effects, f"b_{name}", position)
                    summands.append(effect if value is None else f"{effect} * {value}")
                elif effects.any():
                    plain.append((effects[:, 0], value or "1", name))
            if not plain:  # The predictor must be worked out for each draw, even if all agree.
                plain.append((np.zeros(len(weights)), "1", "none"))
            columns, values, names = zip(*plain, strict=True)
            summands += self.query.draw_products(np.column_stack(columns), values, names)
            decades = max([offset.decades, *(size for _, _, size in own)]) + CANCELLATION
            step = self.query.step(_total(summands), "draw_predictor")
            predictors.append(SqlNumber(step, decades, "draw"))
        return predictors

    def start_draws(self, weights: Array) -> None:
        self.query.start_draws(np.where(weights < 10.0**-BOUND, 0.0, weights))
        self._n_draws, self._curve.suffix = len(weights), " draw"

    def in_each_draw(self, formula: Expression) -> SqlNumber:
        value = self._arithmetic.limited(self.value(formula), name="formula draw")
        if not formula.has_parameters:  # It must be worked out for each draw, even if all agree.
            value = self.apply("add", value, np.zeros(self._n_draws))
        blanked = f"CASE WHEN {self._predictors[0].sql} IS NOT NULL THEN {value.sql} END"
        return SqlNumber(self.query.step(blanked, "draw_predictor"), value.decades, "draw")

    def per_draw(self, numbers: Array) -> SqlNumber:
        formula = self.query.per_draw(np.asarray(numbers, float), "parameter")
        return SqlNumber(formula, decades_of(numbers), "parameter")

    def averages(self, values: Sequence[Operand]) -> list[SqlNumber]:
        columns = [self._arithmetic.bounded(x, SAFE - BOUND).sql for x in values]
        return [SqlNumber(x, SAFE, "average") for x in self.query.averages(columns)]

    def label(self, pairs: Sequence[tuple[Operand, Operand]]) -> SqlNumber:
        assert self.model.classes is not None
        named, labels = self._arithmetic.named, class_labels(self.model.classes, True)
        tests = [f"\n    WHEN {named(low).sql} <= {named(high).sql} THEN " for low, high in pairs]
        label, position = (
            f"CASE{''.join(test + x for test, x in zip(tests, each, strict=True))} END"
            for each in (map(self._dialect.constant, labels), map(str, range(len(labels))))
        )
        self.positions[label] = position
        return SqlNumber(label)

    def reasons(self, parts: Sequence[Part], target: str | None) -> Reasons:
        predictors = [x.sql for x in self._predictors[: self.model.n_outputs]]
        steps = [(part.name, self._part(part)) for part in parts]
        return Reasons(self.query, self.model, predictors, steps, target)

    def _part(self, part: Part) -> list[str]:
        """Return the steps for a term's part of each linear predictor."""
        slopes, steps = slopes_of(self.model, part.columns), []
        tables = [x for x in self.tables if np.isin(x.term.columns, part.columns).any()]
        for own, offset, mean in zip(slopes, self._offsets, part.mean, strict=False):
            summands = self._summands(tables, own)[0] if part.columns else [offset.sql]
            formula = _total([*summands, self._dialect.constant(-float(mean))])
            steps.append(self.query.step(formula, f"part {part.name}"))
        return steps

    def _summands(self, tables: Sequence[TermTable], slopes: Array) -> tuple[list[str], float]:
        """Return each term times its coefficient, and the `SqlNumber.decades` of the largest."""
        summands, decades = [], 0.0
        for table in tables:
            value, effects, size = self._term(table, slopes)
            effect = self._by_levels(table.factors, effects)
            summands.append(effect if value is None else f"{effect} * {value}")
            decades = max(decades, size)
        return summands, decades

    def _term(self, table: TermTable, slopes: Array) -> tuple[str | None, Array, float]:
        """Return a term's value as SQL, its coefficients, and the `decades` of their product.

        A constant value is multiplied into the coefficients, and None is returned in its place.
        """
        value, effects = self.value(table.term.value), table.effects(slopes)
        if isinstance(value, float):
            effects = effects * (value if math.isfinite(value) else math.nan)
        effects = np.where(abs(effects) < 10.0 ** (BOUND - SAFE), 0.0, effects)
        decades = decades_of(effects)
        if isinstance(value, float):
            return None, effects, decades
        name = "" if isinstance(table.term.value, Input) else table.term.name
        fits = value.decades + decades <= SAFE
        value = self._arithmetic.bounded(value, value.decades if fits else BOUND, name)
        return value.sql, effects, value.decades + decades

    @cached_property
    def _offsets(self) -> list[SqlNumber]:
        return [self._offset(x) for x in self.terms.offsets]

    def _offset(self, offset: Expression) -> SqlNumber:
        """Return an offset. Under the log link it is minus infinity on a row without exposure."""
        if not self.has_exposure or isinstance(offset, Constant):
            if offset.has_parameters:
                return self._arithmetic.limited(self.value(offset), name="formula")
            return self._arithmetic.bounded(self.value(offset))
        x = self._arithmetic.bounded(self._clipped(offset, 1), name="offset").sql
        formula = f"CASE WHEN {x} < -1e50 THEN -{self._dialect.infinity} ELSE {x} END"
        return SqlNumber(self.query.step(formula, "offset"), math.inf)

    def _clipped(self, expression: Expression, sign: float) -> Operand:
        """Translate an offset, clipping at +-1e90 any part whose infinity would make it -inf.

        The guards of `Arithmetic` would turn an infinite summand or factor into NULL. ``sign`` is
        the sign with which the expression enters the offset.
        """
        if isinstance(expression, Apply):
            name, parts = expression.function, expression.arguments
            constants = [x.value for x in parts[name == "divide" :] if isinstance(x, Constant)]
            signs = {"negative": [-1], "subtract": [1, -1]}.get(name, [1] * len(parts))
            is_scaled = name in ("multiply", "divide") and len(constants) == len(parts) - 1
            if is_scaled or name in ("add", "subtract", "negative", "where"):
                sign *= np.sign(constants).prod() if is_scaled else 1
                return self.apply(name, *map(self._clipped, parts, sign * np.array(signs)))
        value = self.value(expression)
        if sign > 0:
            return self.apply("maximum", value, -1e90)
        return self.apply("minimum", value, 1e90) if sign else value

    def _checks(self) -> Iterator[str]:
        """Yield the conditions that a row must meet, beyond the sum of its terms not being NULL."""
        in_sum = {x.term.value.name for x in self.tables if isinstance(x.term.value, Input)}
        for name in (x for x in self.finite_inputs if x not in in_sum):
            yield f"ABS({self.input(name).sql}) < {self._dialect.infinity}"
        for factor in self.terms.factors:
            if (factor.columns or self.terms.is_formula) and factor not in self.table_factors:
                yield f"{self._code(factor)} IS NOT NULL"
        if len(set(self._offsets)) > 1:
            yield from (f"{x.sql} IS NOT NULL" for x in self._offsets)

    def _code(self, factor: Factor) -> str:
        """Return SQL for the position of each row's level, which is NULL if it has none."""
        if factor not in self._codes:
            unseen = len(factor.levels) if factor in self.open_factors else None
            if isinstance(factor.source, str):
                name, rule = next(iter(factor.columns.items()))
                code = LevelReader(self.query, name, rule, unseen).of_column()
            else:
                number = self._arithmetic.named(self.value(factor.source)).sql
                code = LevelReader(self.query, factor.name, factor.rule, unseen).of_number(number)
            self._codes[factor] = code
        return self._codes[factor]

    def _position(self, factors: Sequence[Factor]) -> str:
        """Return each row's place among the combinations of the factors' levels."""
        position = self._code(factors[0])
        for factor in factors[1:]:
            position = f"({position} * {len(self._level_names(factor))} + {self._code(factor)})"
        return position

    def _level_names(self, factor: Factor) -> list[str]:
        names = [str(x) for x in factor.labels or factor.levels]
        return [*names, "unseen"] if factor in self.open_factors else names

    def _by_levels(self, factors: Sequence[Factor], numbers: Array) -> str:
        """Return the formula for the number that belongs to each row's combination of levels."""
        dialect = self._dialect
        if not factors:
            return dialect.literal(numbers[0])
        position, finite = self._position(factors), np.isfinite(numbers)
        if len(numbers) > _MOST_LINES:
            array = dialect.array(np.where(finite, numbers, 0.0).tolist())
            element = dialect.element.format(array=array, at=position)
            others = "".join(
                f" WHEN {at} THEN {dialect.literal(numbers[at])}" for at in np.flatnonzero(~finite)
            )
            return f"CASE {position}{others} ELSE {element} END" if others else element
        names = (", ".join(x) for x in product(*map(self._level_names, factors)))
        lines = [
            f"\n      WHEN {at} THEN {dialect.literal(number)} /* {_as_comment(name)} */"
            for at, (number, name) in enumerate(zip(numbers.tolist(), names, strict=True))
        ]
        return f"CASE {position}{''.join(lines)} END"


def _total(summands: Sequence[str]) -> str:
    return chained(summands, "\n    + ")


def _as_comment(text: str) -> str:
    """Keep only characters that can neither end a comment nor be taken for a placeholder."""
    return re.sub(r"[^\w .,()\[\]<>=+-]", " ", text)[:60]


def _table_parts(table: str | Sequence[str]) -> Sequence[str]:
    parts = table.split(".") if isinstance(table, str) else table
    if not isinstance(parts, list | tuple) or not all(isinstance(x, str) for x in parts):
        raise TypeError(f"table must be a name, or a tuple of its parts; got {table!r}.")
    if not 1 <= len(parts) <= 3 or not all(parts):
        raise ValueError(
            f"table must be 'name', 'schema.name' or 'catalog.schema.name'; got {table!r}. Pass "
            "a tuple of the parts if one of them holds a dot."
        )
    return parts


def _require_distinct(names: Sequence[str], dialect: Dialect) -> None:
    """Refuse names that the database takes for the same one."""
    # PostgreSQL keeps a quoted name's case, but only its first 63 bytes.
    keys = [x.encode()[:63] if dialect.name == "postgres" else x.encode().lower() for x in names]
    counts = Counter(keys)
    if same := [name for name, key in zip(names, keys, strict=True) if counts[key] > 1]:
        raise ValueError(
            f"Among the inputs and the outputs, {dialect.name} cannot tell {listed(same)} apart. "
            "Leave that output out with outputs=, or rename the input or the class and fit again."
        )
