"""Which of PyTensor's operations are linear, and how to write a graph out as a name."""

from __future__ import annotations

import numpy as np
from pytensor.graph import Constant
from pytensor.tensor import TensorConstant
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from pmdepth.readers.pymc.graphs import Node

#: Operations that only pick, repeat or move the entries of their first input.
REARRANGING = frozenset(
    "AdvancedSubtensor AdvancedSubtensor1 Alloc Assert CheckAndRaise CheckParameterValue "
    "DeepCopyOp DimShuffle Identity Repeat Reshape SpecifyShape Subtensor ViewOp".split()
)

#: Operations that are linear in their first input.
LINEAR_IN_FIRST = REARRANGING | {"Cast", "CumOp", "ExtractDiag", "Neg", "Split", "Sum", "TrueDiv"}

#: Operations that are linear in any one input while the others stay fixed.
PRODUCTS = frozenset({"BatchedDot", "Dot", "Mul", "StructuredDot"})

#: Operations that are linear in the given inputs taken together.
SUMS = {
    "Add": slice(None),
    "Sub": slice(None),
    "Join": slice(None),
    "MakeVector": slice(None),
    "Second": slice(1, 2),
    "Switch": slice(1, 3),
    "IncSubtensor": slice(0, 2),
    "AdvancedIncSubtensor": slice(0, 2),
    "AdvancedIncSubtensor1": slice(0, 2),
}

# A DataTree forbids "/" in a name.
_SIGNS = {"Add": "+", "Sub": "-", "Mul": "*", "TrueDiv": "÷", "Pow": "^", "Dot": "@"}


def operation(node: Node) -> str:
    """Name the operation that computes a variable, or return "" for an input."""
    if node.owner is None:
        return ""
    op = node.owner.op
    op = op.scalar_op if isinstance(op, Elemwise) else op
    op = op.core_op if isinstance(op, Blockwise) else op
    name = type(op).__name__
    product = name == "CumOp" and op.mode != "add"
    rounds = name == "Cast" and not node.dtype.startswith("float")
    return "CumProd" if product else "Round" if rounds else name


def valued_inputs(node: Node) -> list[Node]:
    """Return the inputs whose values matter to a variable, as opposed to their shapes alone."""
    name = operation(node)
    if name in ("", "Shape", "Shape_i"):
        return []
    return node.owner.inputs[1:] if name == "Second" else node.owner.inputs


def unpadded(node: Node) -> Node:
    """Drop the axes that broadcasting put in front."""
    padded = operation(node) == "DimShuffle" and node.owner.op.is_left_expand_dims
    return unpadded(node.owner.inputs[0]) if padded else node


def constant_value(node: Node) -> float | None:
    """Return the number that fills a constant array, or None if there is no such number."""
    while operation(node) in REARRANGING | {"Cast", "Second"}:
        node = valued_inputs(node)[0]
    distinct = np.unique(node.data) if isinstance(node, TensorConstant) else np.empty(0)
    return float(distinct[0]) if len(distinct) == 1 else None


def as_formula(node: Node, nested: bool = False, depth: int = 6) -> str:
    """Write a small graph as a formula, such as ``s*z``."""
    name = operation(node)
    if node.name:
        return str(node.name)
    if isinstance(node, Constant):
        return f"{node.data.item():g}" if getattr(node.data, "size", 0) == 1 else "data"
    if not depth or not name:
        return "..."
    if name in REARRANGING or name == "Cast":
        inner = as_formula(node.owner.inputs[0], nested or "Subtensor" in name, depth)
        return f"{inner}[...]" if "Subtensor" in name else inner
    if "IncSubtensor" in name:
        return as_formula(node.owner.inputs[1], nested, depth - 1)
    if name not in _SIGNS:
        arguments = ", ".join(as_formula(x, False, depth - 1) for x in valued_inputs(node))
        return f"{name.lower()}({arguments})"
    parts = [as_formula(x, not name == operation(x) == "Mul", depth - 1) for x in node.owner.inputs]
    return f"({_SIGNS[name].join(parts)})" if nested else _SIGNS[name].join(parts)
