"""A linear model as an ONNX model in float64, which takes one input for each raw column."""

from __future__ import annotations

import os
from functools import reduce
from numbers import Real
from operator import add
from typing import Any, TypeAlias

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.export.onnx_graph import OnnxGraph, Tensor
from pmdepth.messages import listed
from pmdepth.model.expressions import Factor, Input
from pmdepth.model.files import write_whole
from pmdepth.model.levels import MISSING, UNSEEN
from pmdepth.model.representative import RepresentativeDraws
from pmdepth.model.scorer import Scorer
from pmdepth.model.terms import Terms, averages_groups

#: The first versions in which a lookup may have keys in double precision.
OPSETS, IR_VERSION = {"": 19, "ai.onnx.ml": 4}, 9

_OUTPUTS = ("linear_predictor", "prediction", "probability", "predictive_mean")
_SECOND_AXIS = np.array([1])

#: A tensor, its type, and its shape after the rows.
_Output: TypeAlias = tuple[Tensor, Any, tuple[int, ...]]


def to_onnx(
    model: Scorer,
    path: str | os.PathLike[str],
    new_groups: str,
    draws: RepresentativeDraws | None = None,
) -> None:
    """Write the model, and with ``draws`` its predictive mean too."""
    average_groups, terms = averages_groups(new_groups), model.exported_terms("ONNX")
    if not terms.inputs:
        raise ValueError("ONNX needs an input to count the rows by, and this model has none.")
    if taken := [name for name in terms.inputs if name in _OUTPUTS or not name]:
        raise ValueError(f"An input of ONNX cannot be called {listed(taken)}. Rename that column.")
    prefix = "pmdepth_"
    while any(name.startswith(prefix) for name in terms.inputs):
        prefix += "_"
    graph = OnnxGraph(prefix)
    inputs = _declare_inputs(graph, terms)
    rows = _Rows(graph, terms, average_groups)
    eta = rows.predictor(terms.with_averages(model.slopes))
    outputs = _predictions(graph, model, eta, rows.valid)
    if draws is not None:
        outputs["predictive_mean"] = _predictive_mean(graph, model, terms, rows, draws)

    helper = graph.onnx.helper
    for name, (tensor, _, _) in outputs.items():
        graph.node("Identity", tensor, name=name)
    described = [_described(graph, name, dtype, more) for name, (_, dtype, more) in outputs.items()]
    exported = helper.make_model(
        helper.make_graph(graph.nodes, "predicate_median", inputs, described, graph.constants),
        opset_imports=[helper.make_opsetid(*each) for each in OPSETS.items()],
        ir_version=IR_VERSION,
        producer_name="pmdepth",
    )
    graph.onnx.checker.check_model(exported)
    write_whole(path, exported.SerializeToString())


class _Rows:
    """The tensors of the rows' terms, from which any number of linear predictors can be made."""

    def __init__(self, graph: OnnxGraph, terms: Terms, average_groups: bool) -> None:
        self._graph, self._terms = graph, terms
        # Zero times a value is 0 if the value is finite and NaN if not, and has one entry a row.
        first = terms.inputs[0]
        zeros = graph.node("ConstantOfShape", graph.node("Shape", Tensor(graph, first)))
        zeros = graph.cast(zeros, float)
        self._values, self._positions = [], []
        for term, _, weights in terms.flat_tables:
            value, position = graph.value(term.value) + zeros, None
            if term.factors:
                position, known = _positions(graph, term.factors, term.n_groups, average_groups)
                value = graph.where(known, value * graph.node("Gather", weights, position), np.nan)
            self._values.append(value)
            self._positions.append(position)
        self._offsets = [graph.value(offset) + zeros for offset in terms.offsets]
        needed = [*self._values, *self._offsets, *(graph.inputs[name] for name in terms.numbers)]
        labelled = (graph.codes_of(x) for x in terms.factors if isinstance(x.source, str))
        needed += [
            graph.where(graph.node("Equal", x, MISSING), zeros + np.nan, 0.0) for x in labelled
        ]
        #: 0 on the rows that can be scored, and NaN on the others.
        self.validity = reduce(add, (x - x for x in needed))
        self.valid = graph.node("Equal", self.validity, 0.0)

    def predictor(self, slopes: Array) -> Tensor:
        """Return (rows, ..., outputs) predictors for (..., outputs, all columns) slopes."""
        graph, flat = self._graph, slopes.reshape(-1, slopes.shape[-1]).T
        parts, plain = [], []
        for value, position, (_, columns, _) in zip(
            self._values, self._positions, self._terms.flat_tables, strict=True
        ):
            if position is None:
                plain.append((value, flat[columns[0]]))
            else:
                parts.append(self._column(value) * graph.node("Gather", flat[columns], position))
        if plain:
            values, of_plain = zip(*plain, strict=True)
            table = graph.node("Concat", *map(self._column, values), axis=1)
            parts.append(graph.node("MatMul", table, np.array(of_plain)))
        offsets = graph.node("Concat", *map(self._column, self._offsets), axis=1)
        repeated = graph.node("Tile", offsets, np.array([1, flat.shape[1] // len(self._offsets)]))
        eta = reduce(add, [*parts, repeated, self._column(self.validity)])
        return graph.node("Reshape", eta, np.array([-1, *slopes.shape[:-1]]))

    def _column(self, tensor: Tensor) -> Tensor:
        return self._graph.node("Unsqueeze", tensor, _SECOND_AXIS)


def _declare_inputs(graph: OnnxGraph, terms: Terms) -> list[Any]:
    """Make each input a number, unless it holds a factor's levels and some of those are not."""
    by_column = [x for x in terms.factors if isinstance(x.source, str)]
    text = {
        x.source
        for x in by_column
        if x.source not in terms.numbers and not all(map(_is_number, (*x.levels, *x.labels)))
    }
    graph.inputs = {name: Tensor(graph, name) for name in terms.inputs}
    for factor in by_column:
        source = graph.inputs[str(factor.source)]
        # A level wins over another level's label that is spelt the same.
        codes = {x: at for each in (factor.labels, factor.levels) for at, x in enumerate(each)}
        if factor.source in text:
            spelt = {"": MISSING} | {str(x): at for x, at in codes.items()}
            graph.codes[factor] = graph.position(source, list(spelt), spelt.values())
        else:
            codes = {x: at for x, at in codes.items() if _is_number(x)}
            graph.codes[factor] = graph.codes_of_numbers(source, list(codes), codes.values())
    return [_described(graph, x, object if x in text else float, ()) for x in terms.inputs]


def _positions(
    graph: OnnxGraph, factors: tuple[Factor, ...], n_groups: int, average_groups: bool
) -> tuple[Tensor, Tensor]:
    """Return each row's position in a term's flat tables, and whether it has one."""
    level = group = graph.codes_of(factors[0]) * 0
    known, unseen = graph.node("Equal", level, 0), graph.node("Equal", level, 1)
    for factor in factors:
        codes = graph.codes_of(factor)
        if factor.is_group:
            group = group * len(factor.levels) + codes
            unseen = graph.node("Or", unseen, graph.node("Equal", codes, UNSEEN))
        else:
            level = level * len(factor.levels) + codes
        least = UNSEEN if factor.is_group and average_groups else 0
        known = graph.node("And", known, graph.node("GreaterOrEqual", codes, least))
    if n_groups:
        level = level * (n_groups + 1) + graph.where(unseen, n_groups, group)
    return graph.where(known, level, 0), known


def _predictions(graph: OnnxGraph, model: Scorer, eta: Tensor, valid: Tensor) -> dict[str, _Output]:
    """Return the outputs of the one vector of coefficients."""
    family, n_outputs = model.family, len(model.slopes)
    single = graph.node("Squeeze", eta, _SECOND_AXIS) if n_outputs == 1 else eta
    outputs: dict[str, _Output] = {
        "linear_predictor": (single, float, (n_outputs,) * (n_outputs > 1))
    }
    if model.classes is None:
        return outputs | {"prediction": (_mean(graph, model, single), float, ())}
    if family.unordered:
        decided = graph.node("ArgMax", eta, axis=1, keepdims=0)
    else:
        above = graph.cast(graph.node("Greater", eta, family.cut(model.threshold)), int)
        decided = graph.node("ReduceSum", above, _SECOND_AXIS, keepdims=0)
    numeric = all(map(_is_number, model.classes))
    labels = [*map(float, model.classes), np.nan] if numeric else [*map(str, model.classes), ""]
    dtype = float if numeric else object
    chosen = graph.node("Gather", np.array(labels, dtype), graph.where(valid, decided, -1))
    outputs["prediction"] = (chosen, dtype, ())
    if len(model.classes) == 2:
        even = family.cut(0.5)
        tempered = _class_probabilities(graph, model, (eta - even) / model.temperature + even)
        outputs["probability"] = (graph.node("Gather", tempered, 1, axis=1), float, ())
    return outputs


def _predictive_mean(
    graph: OnnxGraph, model: Scorer, terms: Terms, rows: _Rows, draws: RepresentativeDraws
) -> _Output:
    eta = rows.predictor(draws.slopes(model.columns.layout, terms))
    auxiliary = {name: values[:, None] for name, values in draws.auxiliary.items()}
    if model.family.several_outputs:
        each = _class_probabilities(graph, model, eta)
    else:
        each = model.family.response_mean(_mean(graph, model, eta), auxiliary, graph.apply)
    mean = graph.node("ReduceSum", each * draws.weights[:, None], _SECOND_AXIS, keepdims=0)
    if model.classes is not None and len(model.classes) > 2:
        return mean, float, (len(model.classes),)
    return graph.node("Gather", mean, -1, axis=1), float, ()


def _mean(graph: OnnxGraph, model: Scorer, eta: Tensor) -> Tensor:
    inverse = model.family.link_function.expression
    assert inverse is not None
    # Adding eta - eta keeps a row that cannot be scored NaN, whatever the link does with it.
    return graph.value(inverse(Input("eta")), {"eta": eta}) + (eta - eta)


def _class_probabilities(graph: OnnxGraph, model: Scorer, eta: Tensor) -> Tensor:
    """Turn a last axis of outputs into one of classes."""
    if model.family.unordered:
        return graph.node("Softmax", eta, axis=-1)
    higher = _mean(graph, model, eta)
    n_outputs = len(model.slopes)
    steps = np.eye(n_outputs, n_outputs + 1, 1) - np.eye(n_outputs, n_outputs + 1)
    return graph.node("MatMul", higher + 0.0, steps) + np.eye(n_outputs + 1)[0]


def _described(graph: OnnxGraph, name: str, dtype: Any, more: tuple[int, ...]) -> Any:
    helper = graph.onnx.helper
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["rows", *more])


def _is_number(value: Any) -> bool:
    return isinstance(value, Real | np.bool_) and not isinstance(value, np.timedelta64)
