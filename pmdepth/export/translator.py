"""What SQL and ONNX share in translating a model's terms and expressions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.expressions import (
    FUNCTIONS,
    Apply,
    Constant,
    Expression,
    Factor,
    Input,
    Lookup,
    Parameter,
    Polynomial,
    apply,
)
from pmdepth.model.families import Family
from pmdepth.model.fixed import SAME_VALUE
from pmdepth.model.predictor import KeptDraws, new_effects
from pmdepth.model.scorer import Scorer
from pmdepth.model.terms import Term, Terms, averages_groups


class TermTable(NamedTuple):
    """A term's columns and weights, with an axis for each factor and an entry for each level.

    An unseen group, where it is accepted, has the entry that follows the last level's.
    """

    term: Term
    factors: tuple[Factor, ...]
    columns: Array
    weights: Array

    def effects(self, slopes: Array) -> Array:
        """Return the coefficient of each combination of levels, from (..., columns) slopes."""
        return slopes[..., self.columns.ravel()] * self.weights.ravel()


class OptionalColumn(str):
    """The name of a column that a query's table may lack. An ONNX model is then given NaN."""


@dataclass(frozen=True, eq=False)
class _Unchanged(Apply):
    """0 where a column, the first argument, is missing or equals the second, and else NaN."""


class Translator(ABC):
    """Writes a model in SQL or ONNX.

    A *value* is a float, or the language's own object for a number that differs between rows, and
    perhaps between draws too.
    """

    def __init__(self, model: Scorer, language: str, new_groups: str) -> None:
        terms = model.predictor.exported_terms(language)
        self.model, self.terms = model, _refusing_changes(terms)
        self._population = averages_groups(new_groups)
        if self.terms.own_effects and not self._population:
            raise ValueError(
                f"{listed(self.terms.own_effects)} gives each training row an effect of its own, "
                'which a new row lacks. Pass new_groups="population" to give it their average.'
            )
        #: The factors that accept an unseen group.
        self.open_groups = self.terms.new_groups_in if self._population else set()
        #: Those that accept any unseen value, and so must tell it from a missing one.
        self.open_factors = self.terms.compared_factors | self.open_groups
        self.tables = [self._table(*each) for each in self.terms.flat_tables]
        self.table_factors = {x for table in self.tables for x in table.factors}
        #: The inputs to test for being finite. Testing the terms is not enough, since a comparison
        #: or a bound can turn NaN or infinity into a finite value.
        self.finite_inputs = () if model.terms is None else terms.finite_inputs
        #: Whether an offset may be minus infinity, which is the logarithm of no exposure.
        self.has_exposure = model.family.link_function.multiplicative and model.is_linear
        #: The values of a formula's parameters: the model's own, or (draws, parameters) ones.
        self.vectors = model.vector
        #: Their values in an unseen group. For the model's own they are the known groups' average.
        self._new = terms.averaged(model.vector) if terms.group_parameters else np.empty(0)
        self._known: dict[Expression, Any] = {}

    def value(self, expression: Expression) -> Any:
        """Translate an expression. A part that is shared is translated once."""
        if isinstance(expression, Constant):
            return float(expression.value)
        if expression not in self._known:
            if isinstance(expression, Input):
                value = self.input(expression.name)
            elif isinstance(expression, Lookup):
                value = self.lookup(expression)
            elif isinstance(expression, Parameter):
                numbers = self.vectors[..., expression.positions]
                if expression.factor in self.open_groups:
                    new = self._new[..., self.terms.group_parameters[expression], None]
                    numbers = np.concatenate([numbers, new], axis=-1)
                value = self.parameter(expression, numbers)
            elif isinstance(expression, _Unchanged):
                value = self._unchanged(*map(self.value, expression.arguments))
            elif isinstance(expression, Polynomial):
                value = self.polynomial(expression, self.value(expression.argument))
            else:
                assert isinstance(expression, Apply)
                value = self.applied(expression)
            self._known[expression] = value
        return self._known[expression]

    def applied(self, operation: Apply) -> Any:
        """Translate an operation and its arguments."""
        return self.apply(operation.function, *map(self.value, operation.arguments))

    def draw_formulas(self, draws: KeptDraws) -> list[Any]:
        """Make these the current draws, and return their value of each formula."""
        self.start_draws(draws.weights)
        self.vectors = draws.vectors
        if self.open_groups:
            new = new_effects(draws, self.terms, draws.vectors[:, None], draws.mean[None])
            self._new = new.values[:, 0]
        self._known = {x: value for x, value in self._known.items() if not x.has_parameters}
        return [self.in_each_draw(x) for x in self.terms.offsets]

    def inverse_link(self, predictor: Any, family: Family | None = None) -> Any:
        """Apply an inverse link to a value, by default that of the model's own family."""
        inverse, argument = (family or self.model.family).link_function.expression, Input("")
        assert inverse is not None
        self._known[argument] = predictor
        return self.value(inverse(argument))

    def apply(self, function: str, *arguments: Any) -> Any:
        """Apply one of `FUNCTIONS` to values. An array holds one number for each draw."""
        if function in FUNCTIONS and all(isinstance(x, float | np.ndarray) for x in arguments):
            with np.errstate(all="ignore"):
                known = FUNCTIONS[function].compute(*arguments)
            return known if np.ndim(known) else float(known)
        values = [self.per_draw(x) if isinstance(x, np.ndarray) else x for x in arguments]
        if function in _DERIVED:
            return _DERIVED[function](self.apply, *values)
        return self.primitive(function, values)

    @abstractmethod
    def primitive(self, function: str, values: list[Any]) -> Any:
        """Apply one of `FUNCTIONS` that is not in `_DERIVED`, "remainder" or "is_missing".

        The remainder is x less a multiple of y. It may have either sign, which `_mod` corrects.
        """

    @abstractmethod
    def input(self, name: str) -> Any:
        """Return a column of numbers."""

    @abstractmethod
    def lookup(self, lookup: Lookup) -> Any:
        """Return the number that belongs to each row's level."""

    @abstractmethod
    def parameter(self, parameter: Parameter, numbers: Array) -> Any:
        """Return a parameter from its numbers, which have an axis for any draws and any levels."""

    @abstractmethod
    def polynomial(self, polynomial: Polynomial, argument: Any) -> Any:
        """Return a piecewise polynomial of a value."""

    @abstractmethod
    def predictors(self, slopes: Array) -> list[Any]:
        """Return the linear predictors of (outputs, columns) slopes; blank on a refused row."""

    @abstractmethod
    def draw_predictors(self, slopes: Array, weights: Array, with_offsets: bool) -> list[Any]:
        """Make these the current draws, and return their linear predictor for each output."""

    @abstractmethod
    def start_draws(self, weights: Array) -> None:
        """Make the draws that have these weights the current ones."""

    @abstractmethod
    def in_each_draw(self, formula: Expression) -> Any:
        """Return a formula's value in each of the current draws; blank where it is not finite."""

    @abstractmethod
    def per_draw(self, numbers: Array) -> Any:
        """Return a value that has one of these numbers in each of the current draws."""

    @abstractmethod
    def averages(self, values: Sequence[Any]) -> list[Any]:
        """Return the weighted average of each value over the current draws."""

    @abstractmethod
    def label(self, pairs: Sequence[tuple[Any, Any]]) -> Any:
        """Return the label of the first class whose pair (a, b) of values has a <= b."""

    def _unchanged(self, passed: Any, held: Any) -> Any:
        """Do as `fixed.differs` does, and return NaN for a changed value and 0 for any other."""
        f = self.apply
        gap, allowed = f("abs", f("subtract", passed, held)), f("multiply", held, SAME_VALUE)
        checked = f("where", f("less_equal", gap, f("abs", allowed)), 0.0, math.nan)
        return f("where", self.primitive("is_missing", [passed]), 0.0, checked)

    def _table(self, term: Term, flat_columns: Array, flat_weights: Array) -> TermTable:
        """Reshape an entry of `Terms.flat_tables`, so that an unseen group gets the average."""
        others = tuple(x for x in term.factors if not x.is_group)
        groups = term.factors[len(others) :]
        places = np.arange(term.n_groups or 1).reshape([len(x.levels) for x in groups])
        if any(isinstance(x.source, Constant) for x in groups):
            # Every new row is an unseen group, so the training rows' effects are not exported.
            groups, places = (), np.array(term.n_groups)
        elif groups and self._population:
            places = np.pad(places, (0, 1), constant_values=term.n_groups)
        shape = (*(len(x.levels) for x in others), -1)
        columns, weights = (x.reshape(shape)[..., places] for x in (flat_columns, flat_weights))
        return TermTable(term, others + groups, columns, weights)


def _refusing_changes(terms: Terms) -> Terms:
    """Add to the offsets a part that has no value on a row that changes the `Terms.held` data."""
    held = [x for x in terms.held if x.column not in terms.exported_inputs]
    checks = [_Unchanged("equal", (Input(OptionalColumn(x.column)), x.shipped)) for x in held]
    offsets = tuple(apply("add", x, *checks) for x in terms.offsets) if held else ()
    return replace(terms, offsets=offsets) if held else terms


def _logarithm_to(base: float) -> Callable[..., Any]:
    """Return a logarithm that is exact at powers of the base, as floor(log10(x)) needs."""

    def logarithm(f: Callable[..., Any], x: Any) -> Any:
        ratio = f("divide", f("log", x), math.log(base))
        whole = f("floor", f("add", ratio, 0.5))
        return f("where", f("equal", f("power", base, whole), x), whole, ratio)

    return logarithm


def _mod(f: Callable[..., Any], x: Any, y: Any) -> Any:
    rest = f("remainder", x, y)
    wrong_sign = f("less", f("multiply", f("sign", rest), f("sign", y)), 0.0)
    return f("where", wrong_sign, f("add", rest, y), rest)


def _tanh(f: Callable[..., Any], x: Any) -> Any:
    less_one = f("expm1", f("multiply", f("abs", x), -2.0))
    return f("multiply", f("sign", x), f("divide", less_one, f("subtract", -2.0, less_one)))


def _arcsinh(f: Callable[..., Any], x: Any) -> Any:
    square = f("multiply", x, x)
    excess = f("divide", square, f("add", f("sqrt", f("add", square, 1.0)), 1.0))
    return f("multiply", f("sign", x), f("log1p", f("add", f("abs", x), excess)))


def _arccosh(f: Callable[..., Any], x: Any) -> Any:
    root = f("multiply", f("sqrt", f("add", x, -1.0)), f("sqrt", f("add", x, 1.0)))
    return f("log", f("add", x, root))


def _half(combine: str, function: str) -> Callable[..., Any]:
    """Return half the sum or the difference of a function at x and at -x."""
    return lambda f, x: f(
        "multiply", f(combine, f(function, x), f(function, f("negative", x))), 0.5
    )


#: Functions that some database or ONNX Runtime lacks in double precision, in terms of others.
_DERIVED: dict[str, Callable[..., Any]] = {
    "log2": _logarithm_to(2.0),
    "log10": _logarithm_to(10.0),
    "mod": _mod,
    "trunc": lambda f, x: f("multiply", f("sign", x), f("floor", f("abs", x))),
    "sinh": _half("subtract", "expm1"),
    "cosh": _half("add", "exp"),
    "tanh": _tanh,
    "arcsinh": _arcsinh,
    "arccosh": _arccosh,
    "arctanh": _half("subtract", "log1p"),
}
