"""A model as an ONNX model in float64, which takes one input for each column.

ONNX can look text up and match it with a pattern, but cannot take it apart. So a date is matched by
its usual spellings, and a level that is written in another case is not noticed.
"""

from __future__ import annotations

import datetime as dt
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import product
from operator import add
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pmdepth.core.arrays import Array
from pmdepth.export.outputs import ExportedOutputs, class_labels
from pmdepth.export.translator import Translator
from pmdepth.messages import listed
from pmdepth.model.expressions import Expression, Factor, Lookup, Parameter, Polynomial
from pmdepth.model.levels import (
    LONG,
    MISSING,
    MULTIPLES_OF_FOUR,
    NUMERAL,
    UNSEEN,
    Levels,
    in_single_precision,
    instant,
    unicode_forms,
)
from pmdepth.model.saved import write_whole
from pmdepth.model.scorer import Scorer

#: The first versions of ONNX that can match text with a pattern, and look up a double.
OPSETS, IR_VERSION = {"": 20, "ai.onnx.ml": 4}, 9

_SECOND_AXIS = np.array([1])

#: The most numbers that a model may hold. An ONNX file cannot pass 2 GiB.
MOST_ONNX_NUMBERS = 100_000_000

_OPERATORS = {
    **{name: name.capitalize() for name in "abs sign sqrt exp log sin floor ceil".split()},
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "negative": "Neg",
    "rint": "Round",
}

_COMPARISONS = {
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "equal": "Equal",
}

_FOURS = "|".join(MULTIPLES_OF_FOUR)

#: The days that the calendar has.
_DAY = (
    "([0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    f"|([0-9][0-9]({_FOURS})|({_FOURS})00)-02-29)"
)

#: The forms that `_spellings` lists. A date in such a form that is not found is an unseen level.
_USUAL = _DAY + (
    "([T ]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{3}([0-9]{3}(000)?)?)?)?"
    "(Z|[+]00(:00)?)?)?"
)


def to_onnx(chosen: ExportedOutputs, path: str | os.PathLike[str], new_groups: str) -> None:
    """Build the graph of the chosen outputs, check it, and write it to ``path``."""
    translator = _OnnxTranslator(chosen.model, new_groups)
    graph, values = translator.graph, chosen.translate(translator)
    if taken := [name for name in translator.types if name in values or not name]:
        raise ValueError(f"An input of ONNX cannot be called {listed(taken)}. Rename that column.")

    def described(name: str, dtype: type, *more: int) -> Any:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, kind, ["rows", *more])

    results = []
    for name, value in values.items():
        columns = value if name == "linear_predictor" else [value]
        is_text = name in ("prediction", "decision") and translator.labels.dtype == object
        blank = np.array("", object) if is_text else np.nan
        table = graph.where(translator.is_good, graph.node("Concat", *columns, axis=1), blank)
        if len(columns) > 1:
            graph.node("Identity", table, name=name)
            results.append(described(name, float, len(columns)))
        else:
            graph.node("Squeeze", table, _SECOND_AXIS, name=name)
            results.append(described(name, object if is_text else float))
    inputs = [described(*each) for each in translator.types.items()]
    exported = helper.make_model(
        helper.make_graph(graph.nodes, chosen.estimator, inputs, results, graph.constants),
        opset_imports=[helper.make_opsetid(*each) for each in OPSETS.items()],
        ir_version=IR_VERSION,
        producer_name="pmdepth",
    )
    onnx.checker.check_model(exported)
    write_whole(path, exported.SerializeToString())


class _OnnxTranslator(Translator):
    """Translates into tensors of shape (rows, 1), or (rows, draws) if they differ between draws."""

    def __init__(self, model: Scorer, new_groups: str) -> None:
        super().__init__(model, "ONNX", new_groups)
        names, prefix = self.terms.exported_inputs, "pmdepth_"
        if not names:
            raise ValueError("ONNX needs an input to count the rows by, and this model has none.")
        while any(name.startswith(prefix) for name in names):
            prefix += "_"
        self.graph = graph = OnnxGraph(prefix)
        self._inputs = {x: graph.node("Unsqueeze", Tensor(graph, x), _SECOND_AXIS) for x in names}
        read = [next(iter(x.columns.items())) for x in self.terms.factors if x.columns]
        #: The type of each input.
        self.types = {
            name: _input_type([rule for x, rule in read if x == name], name in self.terms.numbers)
            for name in names
        }
        shape = graph.node("Shape", self._inputs[names[0]])
        self._zeros = graph.cast(graph.node("ConstantOfShape", shape), float)
        self._codes: dict[Factor, Tensor] = {}
        self._weights = np.ones(1)
        labels = [] if model.classes is None else class_labels(model.classes, False)
        is_text = any(isinstance(x, str) for x in labels)
        #: The classes, and then the label of a blank row.
        self.labels = np.array([*labels, ""], object) if is_text else np.array([*labels, np.nan])
        self.is_good = self._is_good()

    def _is_good(self) -> Tensor:
        """Return whether each row can be scored."""
        graph, terms = self.graph, self.terms
        offsets = [self._per_row(x) for x in terms.offsets]
        if self.has_exposure:
            offsets = [self.primitive("maximum", [x, 0.0]) for x in offsets]
        numbers = map(self.input, self.finite_inputs)
        values = [self._per_row(table.term.value) for table in self.tables]
        finite = [*offsets, *numbers, *values]
        tests = list(map(self._is_finite, finite))
        closed = self.table_factors - self.open_factors
        closed = set(terms.factors) - self.open_groups if terms.is_formula else closed
        tests += [
            graph.node("Greater", self._code(x), UNSEEN if x in closed else MISSING)
            for x in terms.factors
            if x.columns or x in self.table_factors | closed
        ]
        return reduce(partial(graph.node, "And"), tests)

    def primitive(self, function: str, values: list[Any]) -> Tensor:
        graph = self.graph
        parts = [graph.tensor(x) for x in values]
        if function in _COMPARISONS:
            return graph.cast(graph.node(_COMPARISONS[function], *parts), float)
        if function in _WRITTEN_OUT:
            return _WRITTEN_OUT[function](graph, *parts)
        operator = partial(graph.node, _OPERATORS[function])
        return operator(*parts) if len(parts) == 1 else reduce(operator, parts)

    def input(self, name: str) -> Tensor:
        return self.graph.cast(self._inputs[name], float)

    def lookup(self, lookup: Lookup) -> Tensor:
        values = np.append(lookup.values, [np.nan, lookup.otherwise])
        return self.graph.node("Gather", values, self._code(lookup.factor))

    def parameter(self, parameter: Parameter, numbers: Array) -> Tensor:
        if (factor := parameter.factor) is None:
            return self.per_draw(numbers)
        position = self._position([factor], numbers.shape[-1:])
        return self.graph.node("Gather", np.atleast_2d(numbers).T, position)

    def polynomial(self, polynomial: Polynomial, argument: Any) -> Tensor:
        node, argument, last_axis = self.graph.node, self.graph.tensor(argument), np.array([-1])
        beside = node("Unsqueeze", argument, last_axis)
        passed = node("GreaterOrEqual", beside, np.append(polynomial.starts[1:], np.nan))
        piece = node("ReduceSum", self.graph.cast(passed, int), last_axis, keepdims=0)
        distance = argument - node("Gather", polynomial.starts, piece)
        highest, *lower = (node("Gather", x, piece) for x in polynomial.coefficients.T[::-1])
        return reduce(lambda total, coefficient: total * distance + coefficient, lower, highest)

    def predictors(self, slopes: Array) -> list[Tensor]:
        return self.draw_predictors(slopes[None], np.ones(1), True)

    def draw_predictors(self, slopes: Array, weights: Array, with_offsets: bool) -> list[Tensor]:
        graph, self._weights, predictors = self.graph, weights, []
        plain = [x for x in self.tables if not x.factors]
        values = [self._per_row(x.term.value) for x in plain] or [self._zeros]
        design = graph.node("Concat", *values, axis=1)
        for own, offset in zip(slopes.swapaxes(0, 1), self.terms.offsets, strict=True):
            matrix = np.hstack([x.effects(own) for x in plain] or [np.zeros((len(own), 1))])
            parts = [graph.node("MatMul", design, matrix.T)]
            parts += [
                graph.node("Gather", x.effects(own).T, self._position(x.factors, x.columns.shape))
                * self.value(x.term.value)
                for x in self.tables
                if x.factors
            ]
            predictors.append(reduce(add, parts + [self.value(offset)] * with_offsets))
        return predictors

    def start_draws(self, weights: Array) -> None:
        self._weights = weights

    def in_each_draw(self, formula: Expression) -> Tensor:
        value = self._per_row(formula) + np.zeros(len(self._weights))
        return self.graph.where(self._is_finite(value), value, np.nan)

    def per_draw(self, numbers: Array) -> Tensor:
        return self.graph.tensor(np.asarray(numbers, float))

    def averages(self, values: Sequence[Tensor]) -> list[Tensor]:
        return [self.graph.node("MatMul", x, self._weights[:, None]) for x in values]

    def label(self, pairs: Sequence[tuple[Any, Any]]) -> Tensor:
        position: Any = -1
        for at, pair in reversed(list(enumerate(pairs))):
            position = self.graph.where(self.graph.node("LessOrEqual", *pair), at, position)
        return self.graph.node("Gather", self.labels, position)

    def _is_finite(self, value: Tensor) -> Tensor:
        return self.graph.node("Less", self.graph.node("Abs", value), np.inf)

    def _per_row(self, expression: Any) -> Tensor:
        """Translate an expression as a (rows, 1) tensor, even if it is a constant."""
        return self._zeros + self.value(expression)

    def _code(self, factor: Factor) -> Tensor:
        """Return the position of each row's level, or `UNSEEN` or `MISSING`."""
        if factor not in self._codes:
            if isinstance(factor.source, str):
                name, rule = next(iter(factor.columns.items()))
                read = {int: _of_integers, float: _of_numbers, object: _of_texts}[self.types[name]]
                self._codes[factor] = read(self.graph, self._inputs[name], rule)
            else:
                values = self._per_row(factor.source)
                self._codes[factor] = _of_numbers(self.graph, values, factor.rule)
        return self._codes[factor]

    def _position(self, factors: Iterable[Factor], sizes: Iterable[int]) -> Tensor:
        """Return each row's place among the combinations of levels; any place on a refused row."""
        graph, position = self.graph, None
        for factor, size in zip(factors, sizes, strict=True):
            codes = self._code(factor)
            codes = graph.where(graph.node("Less", codes, 0), size - 1, codes)
            position = codes if position is None else position * size + codes
        return graph.node("Squeeze", position, _SECOND_AXIS)


def _input_type(rules: Sequence[Levels], is_covariate: bool) -> type:
    """Choose float, int or object (text) for an input, given the levels that it is matched with."""
    if not is_covariate and any(rule.texts for rule in rules):
        return object
    if not any(rule.long for rule in rules):
        return float
    fits = all(isinstance(x, int) and -(2**63) <= x < 2**63 for rule in rules for x in rule.numbers)
    return int if fits else float if is_covariate else object


def _of_integers(graph: OnnxGraph, integers: Tensor, rule: Levels) -> Tensor:
    return _lookup(graph, integers, rule.numbers, np.int64)


def _of_numbers(graph: OnnxGraph, numbers: Tensor, rule: Levels) -> Tensor:
    """Return the code of each double, matched exactly or else in single precision."""
    numbers = graph.where(graph.node("Equal", numbers, 0.0), 0.0, numbers)  # Zero has two signs.
    is_whole = graph.node("Equal", graph.node("Floor", numbers), numbers)
    rounded = _lookup(graph, in_single_precision(numbers), rule.singles, float)
    exact = {float(x): code for x, code in rule.numbers.items() if float(x) == x}
    codes = _first(
        graph, _lookup(graph, numbers, exact, float), graph.where(is_whole, UNSEEN, rounded)
    )
    limit = float(LONG) if rule.long else np.inf
    return graph.where(graph.node("Less", graph.node("Abs", numbers), limit), codes, MISSING)


def _of_texts(graph: OnnxGraph, texts: Tensor, rule: Levels) -> Tensor:
    """Return the code of each text. It may be a level, or spell a number or a date that is one."""

    def matches(pattern: str) -> Tensor:
        return graph.node("RegexFullMatch", texts, pattern=pattern)

    spelt = {str(x): code for x, code in rule.numbers.items() if abs(x) >= LONG}
    for word, number in (("true", 1), ("false", 0)):
        if number in rule.numbers:
            spelt |= dict.fromkeys([word, word.title(), word.upper()], rule.numbers[number])
    forms = {form for level in rule.texts for form in unicode_forms(level)}
    table = dict.fromkeys([*sorted(rule.folded | forms), "NaN"], MISSING)
    table |= dict.fromkeys(spelt, MISSING) if rule.numerals else spelt
    table |= {x: rule.instants[instant(x)] for level in rule.texts for x in _spellings(level)}
    codes = _lookup(graph, texts, table | dict(rule.texts), object)
    if rule.numbers:
        # A long integer in its plain spelling is in the table, if it is a level.
        is_numeral = graph.node(
            "And", matches(NUMERAL), graph.node("Not", matches("-?[1-9][0-9]{16,}"))
        )
        numbers = graph.cast(graph.where(is_numeral, texts, np.array("0", object)), float)
        found = graph.where(is_numeral, _of_numbers(graph, numbers, rule), UNSEEN)
        if rule.numerals:
            found = graph.where(graph.node("Equal", found, UNSEEN), UNSEEN, MISSING)
        codes = _first(graph, codes, found)
    if rule.instants:
        is_read = graph.node("And", matches(_USUAL), graph.node("Not", matches("0000.*")))
        codes = _first(graph, codes, graph.where(is_read, UNSEEN, MISSING))
    return codes


def _spellings(level: str) -> Iterator[str]:
    """Yield the usual ISO spellings of a level that is an instant, in UTC and in its own zone."""
    if not (utc := instant(level)):
        return
    own = dt.datetime.fromisoformat(level).isoformat(" ", "microseconds")
    times = [(utc, zone) for zone in ("", "Z", "+00", "+00:00")] + [(own[:26], own[26:])]
    for (time, zone), separator, end in product(times, "T ", (10, 16, 19, 23, 26, 29)):
        text = (time.replace(" ", separator) + "000")[:end] + zone
        if instant(text) == utc:
            yield text


def _lookup(graph: OnnxGraph, keys: Tensor, table: Mapping[Any, int], dtype: Any) -> Tensor:
    """Return the code that ``table`` has for each key, or `UNSEEN`."""
    table = table or {0: UNSEEN}
    attributes: dict[str, Any] = {"values_int64s": list(table.values()), "default_int64": UNSEEN}
    if dtype is object:
        attributes["keys_strings"] = list(table)
    else:
        attributes["keys_tensor"] = numpy_helper.from_array(np.array([*table], dtype))
    return graph.node("LabelEncoder", keys, domain="ai.onnx.ml", **attributes)


def _first(graph: OnnxGraph, codes: Tensor, otherwise: Tensor) -> Tensor:
    """Keep each code, unless it is `UNSEEN`; there take the other."""
    return graph.where(graph.node("Equal", codes, UNSEEN), otherwise, codes)


class Tensor:
    """A named value in a graph. Arithmetic on it adds nodes to the graph."""

    def __init__(self, graph: OnnxGraph, name: str) -> None:
        self.graph, self.name = graph, name

    def __add__(self, other: Any) -> Tensor:
        return self.graph.node("Add", self, other)

    def __sub__(self, other: Any) -> Tensor:
        return self.graph.node("Sub", self, other)

    def __mul__(self, other: Any) -> Tensor:
        return self.graph.node("Mul", self, other)

    def __truediv__(self, other: Any) -> Tensor:
        return self.graph.node("Div", self, other)

    def __neg__(self) -> Tensor:
        return self.graph.node("Neg", self)


class OnnxGraph:
    """Collects nodes and constants. The names of its own values begin with ``prefix``."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._prefix, self._n_numbers = prefix, 0

    def node(
        self, operator: str, *inputs: Any, name: str | None = None, **attributes: Any
    ) -> Tensor:
        """Add a node. An input that is not a tensor becomes a constant."""
        name = name or f"{self._prefix}{len(self.nodes)}_{len(self.constants)}"
        given = [self.tensor(x).name for x in inputs]
        self.nodes.append(helper.make_node(operator, given, [name], **attributes))
        return Tensor(self, name)

    def cast(self, tensor: Tensor, dtype: Any) -> Tensor:
        return self.node("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def where(self, test: Tensor, yes: Any, no: Any) -> Tensor:
        return self.node("Where", test, yes, no)

    def tensor(self, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value
        self._n_numbers += np.size(value)
        if self._n_numbers > MOST_ONNX_NUMBERS:
            raise ValueError(
                f"The model would hold more than {MOST_ONNX_NUMBERS:,} numbers, which is the limit "
                'for ONNX. Pass outputs=["linear_predictor", "prediction"], which need no draws.'
            )
        name = f"{self._prefix}constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return Tensor(self, name)


def _is_true(g: OnnxGraph, x: Tensor) -> Tensor:
    return g.node("Not", g.node("Equal", x, 0.0))


def _extreme(operator: str) -> Callable[..., Tensor]:
    """Return a minimum or a maximum that, like NumPy's, is NaN if any argument is."""

    def pick(g: OnnxGraph, *parts: Tensor) -> Tensor:
        def of_two(x: Tensor, y: Tensor) -> Tensor:
            return g.where(g.node("Or", g.node(operator, x, y), g.node("IsNaN", x)), x, y)

        return reduce(of_two, parts)

    return pick


def _log1p(g: OnnxGraph, x: Tensor) -> Tensor:
    # The rounding of 1 + x cancels in this ratio.
    rounded = x + 1.0
    return g.where(g.node("Equal", rounded, 1.0), x, g.node("Log", rounded) * (x / (rounded - 1.0)))


def _expm1(g: OnnxGraph, x: Tensor) -> Tensor:
    series = x * (x * (x / 6.0 + 0.5) + 1.0)
    return g.where(g.node("Less", g.node("Abs", x), 1e-4), series, g.node("Exp", x) - 1.0)


def _cos(g: OnnxGraph, x: Tensor) -> Tensor:
    sine = g.node("Sin", x / 2.0)
    return sine * sine * -2.0 + 1.0


def _angle(g: OnnxGraph, sine: Any, cosine: Tensor) -> Tensor:
    """Return the arctangent of a ratio, by one Newton step from that in single precision."""
    rough = g.cast(g.node("Atan", g.cast(g.node("Div", sine, cosine), np.float32)), float)
    s, c = g.node("Sin", rough), _cos(g, rough)
    return rough + (c * sine - s * cosine) / (c * cosine + s * sine)


def _arcsin(g: OnnxGraph, x: Tensor) -> Tensor:
    return _angle(g, x, g.node("Sqrt", (-x + 1.0) * (x + 1.0)))


#: ONNX Runtime has these only in single precision (cosine before its version 1.29), or lacks them.
_WRITTEN_OUT: dict[str, Callable[..., Tensor]] = {
    "minimum": _extreme("Less"),
    "maximum": _extreme("Greater"),
    "remainder": lambda g, x, y: g.node("Mod", x, y, fmod=1),
    "is_missing": lambda g, x: g.cast(g.node("IsNaN", x), float),
    "expm1": _expm1,
    "log1p": _log1p,
    "cos": _cos,
    "tan": lambda g, x: g.node("Sin", x) / _cos(g, x),
    "arcsin": _arcsin,
    "arccos": lambda g, x: -_arcsin(g, x) + np.pi / 2,
    "arctan": lambda g, x: _angle(g, x, g.node("Identity", 1.0)),
    "expit": lambda g, x: g.node("Div", 1.0, g.node("Exp", -x) + 1.0),
    "not_equal": lambda g, x, y: g.cast(g.node("Not", g.node("Equal", x, y)), float),
    "logical_and": lambda g, x, y: g.cast(g.node("And", _is_true(g, x), _is_true(g, y)), float),
    "logical_or": lambda g, x, y: g.cast(g.node("Or", _is_true(g, x), _is_true(g, y)), float),
    "logical_not": lambda g, x: g.cast(g.node("Equal", x, 0.0), float),
    "where": lambda g, test, yes, no: g.where(_is_true(g, test), yes, no),
}
