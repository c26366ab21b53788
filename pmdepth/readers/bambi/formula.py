"""Copy the right side of a formula: its terms, and the design of its training rows."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulae.categorical import CategoricalBox
from formulae.environment import Environment
from formulae.terms.call_resolver import LazyCall, LazyValue, LazyVariable
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix, dense
from pmdepth.model.checks import as_numbers, require_finite
from pmdepth.model.designs import Design
from pmdepth.model.table import MISSING_CURE, compact
from pmdepth.readers.bambi.backend import trace_name
from pmdepth.readers.bambi.hsgp import Waves
from pmdepth.readers.model_data import Cloudpickled


def copy_call(call: Any, scope: Environment, data: pd.DataFrame) -> tuple[Any, Environment]:
    """Copy a call with statistics such as ``np.mean(x)`` fixed at their values in ``data``.

    Also return a namespace of just the names it uses, as ``scope`` has all the user's variables.
    """
    call = deepcopy(call)
    _freeze_arguments(call, scope, data)
    names = {x.name for x in _nodes(call) if isinstance(x, LazyVariable) and x.name not in data}
    names |= {x.callee.partition(".")[0] for x in _nodes(call) if isinstance(x, LazyCall)}
    return call, Environment([{x: scope.namespace[x] for x in names if x in scope.namespace}])


def data_names(node: Any, data: pd.DataFrame) -> list[str]:
    """Return the columns of the data that a call, or a part of one, uses."""
    variables = (x.name for x in _nodes(node) if isinstance(x, LazyVariable))
    return [name for name in dict.fromkeys(variables) if name in data]


def _nodes(node: Any) -> Iterator[Any]:
    """Yield a node of formulae's syntax tree, and all the nodes inside it."""
    yield node
    for argument in (*getattr(node, "args", ()), *getattr(node, "kwargs", {}).values()):
        yield from _nodes(argument)


def _freeze_arguments(node: Any, scope: Environment, data: pd.DataFrame) -> None:
    if hasattr(node, "args"):
        node.args = [_frozen(x, scope, data) for x in node.args]
    if isinstance(node, LazyCall):
        node.kwargs = {key: _frozen(x, scope, data) for key, x in node.kwargs.items()}


def _frozen(node: Any, scope: Environment, data: pd.DataFrame) -> Any:
    """Replace a call such as ``np.mean(x)``, which has no value for each row, by its result."""
    if isinstance(node, LazyCall):
        with np.errstate(all="ignore"):
            value = node.eval(data, scope)
        numbers = isinstance(value, int | float | np.generic | np.ndarray | pd.Series | list)
        if numbers and (not hasattr(value, "__iter__") or np.shape(value)[:1] != (len(data),)):
            frozen = LazyValue(deepcopy(value), str(node))
            # Each call's result and first argument show whether the constant gives a row away.
            calls = (x for x in _nodes(node) if isinstance(x, LazyCall) and x.args)
            frozen.statistics = [
                (x.eval(data, scope), np.array(x.args[0].eval(data, scope)))
                for x in calls
                if data_names(x, data)
            ]
            return frozen
    _freeze_arguments(node, scope, data)
    return node


@dataclass(frozen=True, eq=False)
class FormulaFactor(Cloudpickled):
    """One factor of a term: a column such as ``x``, or a call such as ``scale(x)``."""

    name: str
    #: The call with the state that it learnt in training, and where it finds its function.
    call: Any = None
    namespace: Any = None
    #: The levels of a categorical factor.
    levels: pd.Index | None = None
    #: The columns that each level gives. The factor of a group has none.
    contrasts: Array | None = None

    @classmethod
    def of(cls, component: Any, data: pd.DataFrame, groups: bool) -> FormulaFactor:
        """Copy a component of one of formulae's terms, whose training rows are ``data``."""
        call, namespace = getattr(component, "call", None), None
        if call is not None:
            call, namespace = copy_call(call, component.env, data)
        if component.kind != "categoric":
            return cls(component.name, call, namespace)
        contrasts = None if groups else component.contrast_matrix.matrix.astype(float)
        return cls(component.name, call, namespace, pd.Index(component.levels), contrasts)

    def numbers(self, rows: pd.DataFrame) -> Array:
        """Return the (rows, columns) values, or else the levels' positions, -1 if unseen."""
        values = self._values(rows)
        if self.levels is not None:
            return self.levels.get_indexer(pd.Index(np.asarray(values)))[:, None].astype(float)
        columns = as_numbers(values, repr(self.name))
        if columns.ndim == 0:
            return np.full((len(rows), 1), columns)
        return columns.reshape(len(columns), -1)

    def _values(self, rows: pd.DataFrame) -> Any:
        if self.call is None:
            return rows[self.name]
        try:
            with np.errstate(all="ignore"):
                values = self.call.eval(rows, self.namespace)
        except (ValueError, TypeError, KeyError, IndexError, AttributeError) as error:
            raise ValueError(
                f"{self.name!r} cannot be worked out for these rows ({error}). Give them the "
                "types and levels of the training data."
            ) from error
        if isinstance(values, CategoricalBox):
            return values.data
        return values.x if getattr(self.call, "callee", None) == "offset" else values


class FormulaTerm(NamedTuple):
    """A product of factors. In ``x|group``, the factors of the group come last."""

    #: The name in the formula.
    name: str
    #: The name of its coefficients in the trace; None for an offset, which has none.
    variable: str | None
    factors: tuple[FormulaFactor, ...]
    #: The basis of ``hsgp()``. The factors are then its inputs, followed by any ``by``.
    waves: Waves | None = None

    @classmethod
    def of(cls, term: Any, data: pd.DataFrame) -> FormulaTerm:
        factors = tuple(FormulaFactor.of(x, data, groups) for x, groups in _components(term))
        if _is_hsgp(term):
            arguments = _hsgp_arguments(factors[0], term.by_levels)
            return cls(term.name, f"{trace_name(term)}_weights", arguments, Waves.of(term))
        return cls(term.name, None if term.kind == "offset" else trace_name(term), factors)


def _is_hsgp(term: Any) -> bool:
    return hasattr(term, "hsgp_attributes")


def _hsgp_arguments(whole: FormulaFactor, levels: Any) -> tuple[FormulaFactor, ...]:
    def factor(node: Any, *categories: Any) -> FormulaFactor:
        call = None if isinstance(node, LazyVariable) else node
        return FormulaFactor(str(node), call, whole.namespace, *categories)

    inputs = tuple(map(factor, whole.call.args))
    if levels is None:
        return inputs
    return *inputs, factor(whole.call.kwargs["by"], pd.Index(levels), np.eye(len(levels)))


def _components(term: Any) -> list[tuple[Any, bool]]:
    """Return formulae's factors of a term, and whether each is a factor of its groups."""
    if not hasattr(term, "group_index"):
        return [(x, False) for x in term.term.components]
    left = [(x, False) for x in getattr(term.term.expr, "components", ())]
    return left + [(x, True) for x in term.term.factor.components]


@dataclass(frozen=True, eq=False)
class Formula:
    """The terms of a linear predictor, as they were in training."""

    #: In the order of the design's columns. The intercept is not among them.
    terms: tuple[FormulaTerm, ...]
    #: Whether a column of ones goes in front.
    constant: bool
    #: The columns of the data that the terms use.
    variables: list[str]
    #: A training row of each level that a call must see in every batch of rows. ``binary(x)`` and
    #: ``C(x, levels=...)`` fail or change if a level is absent.
    required_rows: set[int]

    @classmethod
    def of(cls, parameter: Any, constant: bool, outputs: int) -> tuple[Formula, Design]:
        """Copy the terms of one of Bambi's parameters, and the design of its training rows."""
        fixed = parameter.common_terms | parameter.hsgp_terms
        kinds = (fixed, parameter.group_specific_terms, parameter.offset_terms)
        terms, data = [term for kind in kinds for term in kind.values()], parameter.design.data
        index = data.index.copy(deep=True)
        common, by_group, offsets = ([_columns(x, index) for x in kind.values()] for kind in kinds)
        parts = [np.ones((len(index), int(constant))), *common, *by_group]
        if by_group:
            matrix = compact(sparse.hstack([sparse.csr_array(x) for x in parts], format="csr"))
        else:
            matrix = np.hstack([dense(x) for x in parts])
        offset = sum(map(dense, offsets), np.zeros((len(index), 1)))
        used = sorted({name for term in terms for name in term.term.var_names if name in data})
        required = {at for term in terms for x, _ in _components(term) for at in _required_rows(x)}
        formula = cls(tuple(FormulaTerm.of(x, data) for x in terms), constant, used, required)
        return formula, Design(matrix, np.broadcast_to(offset, (len(index), outputs)), index)


def _columns(term: Any, index: pd.Index) -> Matrix:
    """Copy the columns that Bambi made for a term. In ``x|group``, the group varies fastest."""
    by_group = hasattr(term, "group_index")
    if _is_hsgp(term):
        require_finite(term.data, repr(term.name), [("row", index)], MISSING_CURE)
        return Waves.of(term).columns(term)
    columns = np.array(term.predictor if by_group else term.data, float).reshape(len(index), -1)
    # An offset may be minus infinity, at an exposure of 0.
    checked = np.where(np.isneginf(columns), 0, columns) if term.kind == "offset" else columns
    require_finite(checked, repr(term.name), [("row", index)], MISSING_CURE)
    if not by_group:
        return columns
    (n_rows, width), n_groups = columns.shape, len(term.groups)
    places = np.arange(width) * n_groups + np.asarray(term.group_index)[:, None]
    parts = (columns.ravel(), places.ravel(), np.arange(n_rows + 1) * width)
    return sparse.csr_array(parts, shape=(n_rows, width * n_groups))


def _required_rows(component: Any) -> list[int]:
    """Return the positions of the training rows that one factor adds to `Formula.required_rows`."""
    callee = component.call.callee if hasattr(component, "call") else None
    if callee in ("B", "binary"):
        return [int(component.value.argmin()), int(component.value.argmax())]
    if callee in ("C", "S", "T") and component._intermediate_data.levels is not None:
        return list(pd.Series(component._intermediate_data.data).drop_duplicates().index)
    return []
