"""The rule for levels in ONNX. `Levels.code` is the same rule in Python.

ONNX can look text up and match it with a pattern, but cannot take it apart. So an instant is
matched by its usual spellings, and a level in another case is not noticed.
"""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from pmdepth.export.onnx_graph import OnnxGraph, Tensor
from pmdepth.model.levels import (
    LONG,
    MISSING,
    NUMERAL,
    UNSEEN,
    Levels,
    in_single_precision,
    instant,
)

#: The spellings of an instant that `_spellings` gives, so that one which is not found is unseen.
_USUAL = (
    "[0-9]{4}-[0-9]{2}-[0-9]{2}"
    "([T ][0-9]{2}:[0-9]{2}(:[0-9]{2}([.][0-9]{3}([0-9]{3}(000)?)?)?)?(Z|[+]00(:00)?)?)?"
)


def input_type(rules: Sequence[Levels], is_covariate: bool) -> type:
    """Return the type of the input that holds a column with these rules: float, int or object."""
    if not is_covariate and any(rule.texts for rule in rules):
        return object
    if not any(rule.long for rule in rules):
        return float
    fits = all(isinstance(x, int) and -(2**63) <= x < 2**63 for rule in rules for x in rule.numbers)
    return int if fits else float if is_covariate else object


def level_codes(graph: OnnxGraph, values: Tensor, dtype: type, rule: Levels) -> Tensor:
    """Return the code of each value, or `UNSEEN` or `MISSING`."""
    if dtype is int:
        return _lookup(graph, values, rule.numbers, np.int64)
    return (_of_numbers if dtype is float else _of_texts)(graph, values, rule)


def _of_numbers(graph: OnnxGraph, numbers: Tensor, rule: Levels) -> Tensor:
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
    def matches(pattern: str) -> Tensor:
        return graph.node("RegexFullMatch", texts, pattern=pattern)

    spelt = {str(x): code for x, code in rule.numbers.items() if abs(x) >= LONG}
    for word, number in (("true", 1), ("false", 0)):
        if number in rule.numbers:
            spelt |= dict.fromkeys([word, word.title(), word.upper()], rule.numbers[number])
    table = dict.fromkeys([*sorted(rule.folded), "NaN"], MISSING)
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
        is_read = graph.node("Or", matches(_USUAL), matches("[^0-9]*"))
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
    table = table or {0: UNSEEN}
    attributes: dict[str, Any] = {"values_int64s": list(table.values()), "default_int64": UNSEEN}
    if dtype is object:
        attributes["keys_strings"] = list(table)
    else:
        attributes["keys_tensor"] = graph.onnx.numpy_helper.from_array(np.array([*table], dtype))
    return graph.node("LabelEncoder", keys, domain="ai.onnx.ml", **attributes)


def _first(graph: OnnxGraph, codes: Tensor, otherwise: Tensor) -> Tensor:
    return graph.where(graph.node("Equal", codes, UNSEEN), otherwise, codes)
