"""Copying a call of a formula, such as ``I(x - np.mean(x))``, with its statistics frozen."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from formulae.environment import Environment
from formulae.terms.call_resolver import LazyCall, LazyValue, LazyVariable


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
