"""Short names for coefficients that are worked out from several variables and have no name."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph import graph_inputs

from pmdepth.readers.pymc.graphs import Node, input_names
from pmdepth.readers.pymc.linear import LinearPredictor, placeholder_name
from pmdepth.readers.pymc.operations import PRODUCTS, REARRANGING, operation

#: The longest formula that serves as a name, counting each of the model's names as one character.
LONGEST_FORMULA = 6


def with_short_names(
    model: pm.Model, linear: LinearPredictor, free: Collection[str], values: Mapping[str, Any]
) -> tuple[LinearPredictor, dict[str, str]]:
    """Rename the coefficients whose formula is long. Also return the new name of each formula."""
    short: dict[str, str] = {}
    for formula, node in linear.coefficients.items():
        if formula not in model.named_vars and _is_long(formula, model.named_vars):
            stem = f"{_main_variable(model, node, free, values)}_{_kind(node)}"
            taken = {*model.named_vars, *model.coords, *linear.coefficients, *short.values()}
            names = (stem if at == 1 else f"{stem}_{at}" for at in range(1, len(taken) + 2))
            short[formula] = next(name for name in names if name not in taken)
    placeholders = {placeholder_name(old): placeholder_name(new) for old, new in short.items()}
    for node in graph_inputs([linear.predictor]):
        node.name = placeholders.get(node.name, node.name)
    coefficients = {short.get(name, name): x for name, x in linear.coefficients.items()}
    scaled = frozenset(short.get(name, name) for name in linear.scaled)
    return linear._replace(coefficients=coefficients, scaled=scaled), short


def _is_long(formula: str, names: Collection[str]) -> bool:
    """Whether a formula is more than a short product or one function, as ``s*z`` or ``log(s)``."""
    for name in sorted(names, key=len, reverse=True):
        formula = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "#", formula)
    hidden = "..." in formula or "data" in formula
    return hidden or len(re.sub(r"[\w.]+", "#", formula)) > LONGEST_FORMULA


def _main_variable(
    model: pm.Model, node: Node, free: Collection[str], values: Mapping[str, Any]
) -> str:
    """Return a free variable with no bounds if there is one: the largest, and then the last."""
    order = list(model.named_vars)
    return max(
        (name for name in input_names([node]) if name in free),
        key=lambda name: (
            model.rvs_to_transforms.get(model[name]) is None,
            np.size(values[name]),
            order.index(name),
        ),
    )


def _kind(node: Node) -> str:
    while operation(node) in REARRANGING:
        node = node.owner.inputs[0]
    return "scaled" if operation(node) in PRODUCTS | {"TrueDiv"} else "derived"
