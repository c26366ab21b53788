"""One call of a formula, such as ``scale(np.log(x))``, as expressions over the raw columns."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulae import transforms
from formulae.terms.call_resolver import (
    LazyCall,
    LazyOperator,
    LazyVariable,
    get_function_from_module,
)

from pmdepth.model.expressions import (
    Constant,
    Expression,
    Factor,
    Input,
    Lookup,
    NotTranslatableError,
    apply,
)
from pmdepth.model.levels import LONG
from pmdepth.readers.bambi.bases import polynomial_basis, spline_basis
from pmdepth.readers.bambi.calls import data_names
from pmdepth.readers.bambi.functions import builder_of

_BASES = {transforms.BSpline: spline_basis, transforms.Polynomial: polynomial_basis}
_ENCODERS = (transforms.C, transforms.S, transforms.T, transforms.I)

#: On True and False, pandas gives these operations their logical meaning.
_LOGICAL = {
    operator.add: "logical_or",
    np.add: "logical_or",
    operator.neg: "logical_not",
    np.invert: "logical_not",
    np.bitwise_and: "logical_and",
    np.bitwise_or: "logical_or",
}

#: The comparisons that give one answer for all the values that they do not name.
_MATCHES = (operator.eq, operator.ne, np.equal, np.not_equal, np.isin, transforms.binary)


@dataclass(frozen=True, eq=False)
class CallTranslator:
    """Translates the nodes of formulae's syntax tree, or raises `NotTranslatableError`.

    Attributes
    ----------
    rows
        The raw training rows.
    namespace
        Where the call finds its functions and constants.
    """

    rows: pd.DataFrame
    namespace: Any

    def columns(self, node: Any) -> list[Expression]:
        """Return the columns of a numeric call."""
        if isinstance(node, LazyCall) and self._function(node) is transforms.offset:
            node = _first_argument(node)
        transform = getattr(node, "stateful_transform", None)
        if type(transform) in _BASES:
            return _BASES[type(transform)](transform, self._number(_first_argument(node)))
        return [self._number(node)]

    def source(self, node: Any) -> str | Expression:
        """Return the raw column, or the expression, that holds a categorical call's levels."""
        if isinstance(node, LazyVariable) and node.name in self.rows:
            return node.name
        if isinstance(node, LazyCall) and self._function(node) in _ENCODERS:
            return self.source(_first_argument(node))
        return self._number(node)

    def codes(self, node: Any, levels: pd.Index) -> Expression:
        """Return the position of the level that ``np.where`` chooses among fixed ones."""
        if not data_names(node, self.rows) and np.isscalar(level := self._value(node)):
            return Constant(float(levels.get_indexer([level])[0]))
        function = self._function(node) if isinstance(node, LazyCall) else None
        if function in _ENCODERS:
            return self.codes(_first_argument(node), levels)
        if function is not np.where:
            raise NotTranslatableError(f"{str(node)!r} has no translation")
        test, *choices = node.args
        return apply("where", self._number(test), *(self.codes(x, levels) for x in choices))

    def _number(self, node: Any) -> Expression:
        if not data_names(node, self.rows):
            value = np.asarray(self._value(node))
            if value.size != 1 or value.dtype.kind not in "biuf":
                raise NotTranslatableError("a constant is not one number")
            return Constant(float(value.item()))
        if isinstance(node, LazyVariable):
            if self._is_text(node):
                raise NotTranslatableError(f"{node.name!r} does not hold numbers")
            return Input(node.name)
        transform = getattr(node, "stateful_transform", None)
        if type(transform) in (transforms.Center, transforms.Scale):
            return _standardised(transform, self._number(_first_argument(node)))
        try:
            return self._applied(node)
        except (TypeError, ValueError) as error:
            raise NotTranslatableError(f"{str(node)!r} has no translation") from error

    def _applied(self, node: Any) -> Expression:
        function, keywords = self._function(node), getattr(node, "kwargs", {})
        if function in (transforms.binary, np.isin) or any(map(self._is_text, node.args)):
            return self._comparison(node, function)
        arguments = [self._argument(x) for x in node.args]
        if function in _LOGICAL and pd.api.types.is_bool_dtype(self._value(node)):
            return apply(_LOGICAL[function], *arguments)
        return builder_of(function)(
            *arguments, **{key: self._argument(x) for key, x in keywords.items()}
        )

    def _comparison(self, node: Any, function: Any) -> Expression:
        """Translate the comparison of one column, or one expression, with fixed values."""
        parts = [*node.args, *getattr(node, "kwargs", {}).values()]
        (compared,) = [x for x in parts if data_names(x, self.rows)]
        fixed = [self._value(x) for x in parts if x is not compared]
        if function is transforms.binary and all(x is None for x in fixed):
            fixed = [min(self._value(compared))]
        if function in _MATCHES:
            (named,) = fixed
            if function is np.isin and compared is not node.args[0]:
                raise NotTranslatableError("the values to match come from the rows")
            if function is not np.isin and np.ndim(named):
                raise NotTranslatableError("a constant is not one value")
            levels = tuple(dict.fromkeys(np.ravel(np.array(named, dtype=object)).tolist()))
            is_identifier = isinstance(compared, LazyVariable) and any(
                isinstance(x, int) and abs(x) >= LONG for x in levels
            )
            if not self._is_text(compared) and not is_identifier:
                number = self._number(compared)
                return apply("add", 0, *(apply("equal", number, level) for level in levels))
            return self._match(compared.name, levels, function in (operator.ne, np.not_equal))
        dtype = self.rows[compared.name].dtype
        if not (isinstance(node, LazyOperator) and getattr(dtype, "ordered", False)):
            raise NotTranslatableError(f"{compared.name!r} has no ordered levels")
        each = pd.DataFrame({compared.name: pd.Categorical(dtype.categories, dtype=dtype)})
        factor = Factor(compared.name, compared.name, tuple(dtype.categories.tolist()))
        return Lookup(factor, np.asarray(node.eval(each, self.namespace), dtype=float))

    def _match(self, name: str, named: tuple[Any, ...], negated: bool) -> Lookup:
        """Return whether a column of labels holds one of some labels, or if negated does not."""
        values = np.full(len(named), float(not negated))
        return Lookup(Factor(name, name, named), values, otherwise=float(negated))

    def _argument(self, node: Any) -> Any:
        """Return an expression, or the value itself of an argument that no row changes."""
        return self._number(node) if data_names(node, self.rows) else self._value(node)

    def _function(self, node: Any) -> Any:
        if isinstance(node, LazyOperator):
            return node.op
        return get_function_from_module(node.callee, self.namespace)

    def _is_text(self, node: Any) -> bool:
        is_column = isinstance(node, LazyVariable) and node.name in self.rows
        return is_column and not pd.api.types.is_numeric_dtype(self.rows[node.name])

    def _value(self, node: Any) -> Any:
        with np.errstate(all="ignore"):
            return node.eval(self.rows, self.namespace)


def _first_argument(node: Any) -> Any:
    return node.args[0] if node.args else node.kwargs.get("x", node.kwargs.get("data"))


def _standardised(transform: Any, argument: Expression) -> Expression:
    centred = apply("subtract", argument, transform.mean)
    return apply("divide", centred, transform.std) if hasattr(transform, "std") else centred
