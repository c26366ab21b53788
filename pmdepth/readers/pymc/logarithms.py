"""Take the logarithm of a mean factor by factor, so that a log-linear one becomes a sum."""

from __future__ import annotations

from functools import reduce
from operator import add

import pytensor.tensor as pt
from pytensor.graph.basic import equal_computations

from pmdepth.readers.pymc.graphs import Node, rebuilt
from pmdepth.readers.pymc.linear import InputRoles
from pmdepth.readers.pymc.operations import REARRANGING, operation, unpadded

_POWERS = {"Reciprocal": -1.0, "Sqr": 2.0, "Sqrt": 0.5}


def log_of_product(
    node: Node, random: set[Node], data: set[Node], powers: bool = False
) -> Node | None:
    """Take the log of a product such as ``exposure * rate[group] * exp(eta)``; None if it is none.

    With ``powers``, factors such as ``x**b`` and ``10**eta`` are allowed too.
    """
    name = operation(node)
    if node not in random:
        return pt.log(node.astype("float64"))
    if name == "Exp":
        return node.owner.inputs[0]
    if name not in REARRANGING | {"Mul", "TrueDiv"} and node not in data:
        return pt.log(node)
    inputs = node.owner.inputs
    if powers and name == "Exp2":
        return inputs[0] * pt.log(2.0)
    outer = name == "Dot" and inputs[0].ndim == 2 and inputs[0].type.broadcastable[1]
    of_first = name in REARRANGING or (powers and name in ("Pow", *_POWERS))
    if not (of_first or name in ("Mul", "TrueDiv") or (powers and outer)):
        return None
    logs = [log_of_product(x, random, data, powers) for x in (inputs[:1] if of_first else inputs)]
    parts = [x for x in logs if x is not None]
    if len(parts) < len(logs):
        return None
    if name in REARRANGING:
        return rebuilt(node.owner, [*parts, *inputs[1:]])[0]
    if of_first:
        return parts[0] * (inputs[1] if name == "Pow" else _POWERS[name])
    return parts[0] - parts[1] if name == "TrueDiv" else reduce(add, parts)


def log_of_factors(node: Node, roles: InputRoles) -> Node | None:
    """Take the log of a product of powers, once equal factors above and below have cancelled."""
    random, data = roles.mark(node)
    kept: list[tuple[Node, int]] = []
    pending = [(node, 1)]
    while pending:
        factor, sign = pending.pop()
        name = operation(factor) if factor in random else ""
        signs = {"TrueDiv": (1, -1), "Reciprocal": (-1,)}.get(name)
        if name == "Mul" or signs or (name == "ViewOp" and factor in data):
            inputs = factor.owner.inputs
            pending += [(x, sign * (signs[at] if signs else 1)) for at, x in enumerate(inputs)]
            continue
        for at, (other, its_sign) in enumerate(kept):
            if its_sign != sign and equal_computations([unpadded(other)], [unpadded(factor)]):
                del kept[at]
                break
        else:
            kept.append((factor, sign))
    terms = []
    for factor, sign in reversed(kept):
        if (logged := log_of_product(factor, random, data, powers=True)) is None:
            return None
        terms.append(logged if sign > 0 else -logged)
    return reduce(add, terms) if terms else pt.zeros((1,) * node.ndim)
