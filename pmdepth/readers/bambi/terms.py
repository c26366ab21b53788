"""The terms of a formula, copied so that they turn raw rows into design columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulae.categorical import CategoricalBox
from formulae.environment import Environment
from formulae.terms.call_resolver import LazyCall, LazyValue, LazyVariable
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix
from pmdepth.messages import listed
from pmdepth.model.checks import as_numbers, require_finite
from pmdepth.model.frames import MISSING_CURE
from pmdepth.readers.bambi.backend import trace_name
from pmdepth.readers.model import Cloudpickled


def copy_call(call: Any, scope: Environment, data: pd.DataFrame) -> tuple[Any, Environment]:
    """Return a call whose statistics keep their values in ``data``, and the names that it needs.

    Only those names are kept, because ``scope`` holds all of the user's variables.
    """
    call = deepcopy(call)
    _freeze_arguments(call, scope, data)
    names = {name for name in _outside_names(call, data) if name in scope.namespace}
    return call, Environment([{name: scope.namespace[name] for name in names}])


def data_names(node: Any, data: pd.DataFrame) -> list[str]:
    """Return the columns of the data that a call, or a part of one, uses."""
    if isinstance(node, LazyVariable):
        return [node.name] if node.name in data else []
    arguments = (*getattr(node, "args", ()), *getattr(node, "kwargs", {}).values())
    return list(dict.fromkeys(name for x in arguments for name in data_names(x, data)))


def _freeze_arguments(node: Any, scope: Environment, data: pd.DataFrame) -> None:
    if hasattr(node, "args"):
        node.args = [_frozen(x, scope, data) for x in node.args]
    if isinstance(node, LazyCall):
        node.kwargs = {key: _frozen(x, scope, data) for key, x in node.kwargs.items()}


def _frozen(node: Any, scope: Environment, data: pd.DataFrame) -> Any:
    """Replace a call by its value, if that is numbers and not one for each row."""
    if isinstance(node, LazyCall):
        with np.errstate(all="ignore"):
            value = node.eval(data, scope)
        numbers = isinstance(value, int | float | np.generic | np.ndarray | pd.Series | list)
        if numbers and (not hasattr(value, "__iter__") or np.shape(value)[:1] != (len(data),)):
            return LazyValue(deepcopy(value), str(node))
    _freeze_arguments(node, scope, data)
    return node


def _outside_names(node: Any, data: pd.DataFrame) -> Iterator[str]:
    if isinstance(node, LazyVariable) and node.name not in data:
        yield node.name
    if isinstance(node, LazyCall):
        yield node.callee.partition(".")[0]
    for argument in (*getattr(node, "args", ()), *getattr(node, "kwargs", {}).values()):
        yield from _outside_names(argument, data)


@dataclass(frozen=True, eq=False)
class FormulaFactor(Cloudpickled):
    """One factor of a term: a column such as ``x``, or a call such as ``scale(x)``.

    Attributes
    ----------
    name
    call, namespace
        The call with the state that it learnt in training, and where it finds its function.
    levels, contrasts
        The levels of a categorical factor, and the columns that each gives. The factor of a
        group has no contrasts.
    """

    name: str
    call: Any = None
    namespace: Any = None
    levels: pd.Index | None = None
    contrasts: Array | None = None

    @classmethod
    def of(cls, component: Any, data: pd.DataFrame, groups: bool = False) -> FormulaFactor:
        """Copy a component of one of formulae's terms, whose training rows are ``data``."""
        call, namespace = getattr(component, "call", None), None
        if call is not None:
            call, namespace = copy_call(call, component.env, data)
        if component.kind != "categoric":
            return cls(component.name, call, namespace)
        contrasts = None if groups else component.contrast_matrix.matrix.astype(float)
        return cls(component.name, call, namespace, pd.Index(component.levels), contrasts)

    def codes(self, rows: pd.DataFrame) -> Array:
        """Return the position of each row's level."""
        assert self.levels is not None
        values = np.asarray(self.values(rows))
        codes = self.levels.get_indexer(pd.Index(values))
        if (unseen := codes < 0).any():
            kind = "group" if self.contrasts is None else "level"
            raise ValueError(
                f"{self.name!r} is {listed(values[unseen][:1])} at row "
                f"{listed(rows.index[unseen][:1])}, an unseen {kind}; the model knows "
                f"{listed(self.levels)}. Drop the rows of new {kind}s, or fit the model with them."
            )
        return codes

    def columns(self, rows: pd.DataFrame) -> Array:
        """Return the (rows, columns) numbers that the factor stands for."""
        if self.contrasts is not None:
            return self.contrasts[self.codes(rows)]
        columns = as_numbers(self.values(rows), repr(self.name))
        if columns.ndim == 0:
            return np.full((len(rows), 1), columns)
        return columns.reshape(len(columns), -1)

    def values(self, rows: pd.DataFrame) -> Any:
        """Return the column, or the call's result, as it is."""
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
        return values.x if self.call.callee == "offset" else values


@dataclass(frozen=True, eq=False)
class FormulaTerm:
    """A product of factors, either common to all rows or specific to each group.

    Attributes
    ----------
    name
        As in the formula.
    variable
        The name of its coefficients in the trace; None for an offset, which has none.
    factors, groups
        The two sides of ``factors|groups``. In its columns, the group varies fastest.
    """

    name: str
    variable: str | None
    factors: tuple[FormulaFactor, ...]
    groups: tuple[FormulaFactor, ...] = ()

    @classmethod
    def of(cls, term: Any, data: pd.DataFrame) -> FormulaTerm:
        """Copy one of Bambi's terms, whose training rows are ``data``."""
        variable = None if term.kind == "offset" else trace_name(term)
        if not _is_group_specific(term):
            return cls(
                term.name, variable, tuple(FormulaFactor.of(x, data) for x in term.term.components)
            )
        factors = tuple(
            FormulaFactor.of(x, data) for x in getattr(term.term.expr, "components", ())
        )
        groups = tuple(FormulaFactor.of(x, data, groups=True) for x in term.term.factor.components)
        return cls(term.name, trace_name(term), factors, groups)

    def columns(self, rows: pd.DataFrame) -> Matrix:
        """Return the term's columns for raw rows."""
        each = [factor.columns(rows) for factor in self.factors]
        if any(len(columns) != len(rows) for columns in each):
            raise ValueError(
                f"{self.name!r} takes values from outside the data frame, so new rows cannot "
                "replace them. Make them a column of the data, and fit again."
            )
        columns = reduce(_interact, each, np.ones((len(rows), 1)))
        _require_values(columns, self.name, rows.index, is_offset=self.variable is None)
        if not self.groups:
            return columns
        shape = tuple(len(factor.levels) for factor in self.groups if factor.levels is not None)
        codes = np.ravel_multi_index([factor.codes(rows) for factor in self.groups], shape)
        return _by_group(columns, codes, int(np.prod(shape)))


def training_columns(term: Any, index: pd.Index) -> Matrix:
    """Copy the columns that Bambi made for a term, laid out as `FormulaTerm.columns` lays them."""
    values = term.predictor if _is_group_specific(term) else term.data
    columns = np.array(values, dtype=float).reshape(len(index), -1)
    _require_values(columns, term.name, index, is_offset=term.kind == "offset")
    if _is_group_specific(term):
        return _by_group(columns, term.group_index, len(term.groups))
    return columns


def required_rows(terms: Sequence[Any]) -> set[int]:
    """Return the first training row of each level that a call needs to see.

    ``C(x, levels=...)`` and ``binary(x)`` fail or change on rows among which a level is absent.
    """
    found: set[int] = set()
    for term in terms:
        sides = [term.term.expr, term.term.factor] if _is_group_specific(term) else [term.term]
        for component in (each for side in sides for each in getattr(side, "components", ())):
            callee = component.call.callee if hasattr(component, "call") else None
            if callee in ("B", "binary"):
                found |= {int(component.value.argmin()), int(component.value.argmax())}
            elif callee in ("C", "S", "T") and component._intermediate_data.levels is not None:
                levels = pd.Series(component._intermediate_data.data)
                found |= set(levels.drop_duplicates().index)
    return found


def _require_values(columns: Array, name: str, index: pd.Index, is_offset: bool) -> None:
    """Refuse numbers that are not finite, but for an offset at an exposure of 0."""
    checked = np.where(np.isneginf(columns), 0, columns) if is_offset else columns
    require_finite(checked, repr(name), [("row", index)], MISSING_CURE)


def _is_group_specific(term: Any) -> bool:
    return hasattr(term, "group_index")


def _interact(slow: Array, fast: Array) -> Array:
    return (slow[:, :, None] * fast[:, None, :]).reshape(len(slow), -1)


def _by_group(columns: Array, codes: Array, n_groups: int) -> sparse.csr_array:
    n_rows, width = columns.shape
    places = np.arange(width) * n_groups + np.asarray(codes)[:, None]
    parts = (columns.ravel(), places.ravel(), np.arange(n_rows + 1) * width)
    return sparse.csr_array(parts, shape=(n_rows, width * n_groups))
