"""The formulas of a model that is not linear, in the notation in which people write them."""

import math
from collections import Counter
from collections.abc import Callable, Iterator

from pmdepth.model.coefficients import Coefficients
from pmdepth.model.computed import SATURATED_PREDICTOR
from pmdepth.model.expressions import (
    Apply,
    Constant,
    Expression,
    Factor,
    Input,
    Lookup,
    Parameter,
    Polynomial,
)
from pmdepth.model.predictor import Predictor

#: Each operator, and how tightly it binds.
_OPERATORS = {
    **{"less": (" < ", 0), "less_equal": (" <= ", 0), "equal": (" = ", 0)},
    **{"greater": (" > ", 0), "greater_equal": (" >= ", 0), "not_equal": (" <> ", 0)},
    **{"add": (" + ", 1), "subtract": (" - ", 1), "multiply": (" * ", 2), "divide": (" / ", 2)},
    "power": (" ^ ", 3),
}
_TIGHTEST = 4

#: A part that is used again gets a line of its own if it is longer than this.
_LONGEST_REPEAT = 30


def parameter_name(parameter: Parameter, names: Coefficients) -> str:
    """Return a label such as ``rate``, ``rate[fast]``, or ``rate[site]`` for one of each site."""
    positions, factor = parameter.positions.ravel().tolist(), parameter.factor
    if factor is None:
        return names.labels[positions[0]]
    owners = [
        x for x, at in names.slices.items() if any(at.start <= k < at.stop for k in positions)
    ]
    if len(owners) > 1:
        return f"({' or '.join(owners)})[{_column(factor)}]"
    # Of a matrix, the coordinates that all the levels share are shown.
    first, last = (
        names.labels[at][len(owners[0]) + 1 : -1].split(", ")
        for at in (min(positions), max(positions))
    )
    inside = dict.fromkeys(
        x if x == y else _column(factor) for x, y in zip(first, last, strict=False)
    )
    return f"{owners[0]}[{', '.join(inside)}]"


def written_out(predictor: Predictor, escaped: Callable[[str], str]) -> Iterator[str]:
    """Yield an equation for each output, after those of the parts that they share."""
    assert predictor.terms is not None
    formulas, names = predictor.terms.offsets, predictor.coefficients
    family = predictor.family
    if family.classifies or family.link_function.multiplicative:
        formulas = tuple(x if saturated_link(x) else _unsaturated(x) for x in formulas)
    calls: dict[Expression, tuple[str, tuple[Expression, ...]]] = {}
    waiting = list(formulas[::-1])
    while waiting:
        if (part := waiting.pop()) not in calls:
            calls[part] = _as_call(part)
            waiting += calls[part][1][::-1]
    uses = Counter([*formulas, *(x for _, arguments in calls.values() for x in arguments)])
    texts: dict[Expression, tuple[str, int]] = {}
    count = 0
    for part in sorted(calls, key=lambda x: x.nesting):
        function, arguments = calls[part]
        if function:
            texts[part] = _applied(function, [texts[x] for x in arguments])
        elif isinstance(part, Constant):
            texts[part] = f"{part.value:.10g}", _TIGHTEST if part.value >= 0 else 1
        else:
            texts[part] = escaped(_leaf(part, names)), _TIGHTEST
        if function and uses[part] > 1 and len(texts[part][0]) > _LONGEST_REPEAT:
            yield f"part_{(count := count + 1)} = {texts[part][0]}"
            texts[part] = f"part_{count}", _TIGHTEST
    count = predictor.n_outputs
    outputs = [f"linear_predictor{f'_{at}' * (count > 1)}" for at in range(count)]
    for name, formula in zip([*outputs, *predictor.parameters], formulas, strict=True):
        yield f"{name} = {texts[formula][0]}"


def saturated_link(formula: Expression) -> tuple[str, Expression] | None:
    """Recognize a mean's "log" or "logit" that stops at `SATURATED_PREDICTOR`, with that mean."""
    inner = _unsaturated(formula)
    match inner:
        case Apply("log", (mean,)) if _is_bound(formula, "maximum"):
            return "log", mean
        case Apply("subtract", (first, second)):
            match saturated_link(first), saturated_link(second):
                case ("log", mean), ("log", Apply("subtract", (Constant(1.0), same))):
                    return ("logit", mean) if same is mean else None
    return None


def _is_bound(x: Expression, function: str) -> bool:
    """Whether this is the "maximum" or the "minimum" by which a predictor saturates."""
    bound = SATURATED_PREDICTOR if function == "minimum" else -SATURATED_PREDICTOR
    match x:
        case Apply(name, (_, Constant(value))):
            return (name, value) == (function, bound)
    return False


def _unsaturated(x: Expression) -> Expression:
    while _is_bound(x, "minimum") or _is_bound(x, "maximum"):
        x = x.children[0]
    return x


def _as_call(part: Expression) -> tuple[str, tuple[Expression, ...]]:
    """Return the function that a reader would see in a part, and its arguments. A leaf has none."""
    if link := saturated_link(part):
        return link[0], link[1:]
    match part:
        case Apply(
            "where", (Apply("less", (x, _)), Apply("multiply", (Apply("exp"), Polynomial())), _)
        ):
            return "normal_cdf", (x,)
        case Apply("multiply", factors):
            return "multiply", _without_cancelling(factors)
        case Apply(function, arguments):
            return function, arguments
        case Polynomial(argument):
            return "polynomial", (argument,)
    return "", ()


def _without_cancelling(factors: tuple[Expression, ...]) -> tuple[Expression, ...]:
    """Leave out constants whose product is 1, such as those of 0.5 * (2 * x)."""
    flat = [
        y
        for x in factors
        for y in (x.arguments if isinstance(x, Apply) and x.function == "multiply" else [x])
    ]
    others = tuple(x for x in flat if not isinstance(x, Constant))
    constants = [x.value for x in flat if isinstance(x, Constant)]
    return others if others and constants and math.prod(constants) == 1 else factors


def _column(factor: Factor) -> str:
    """Return the column in which an export finds a factor's levels."""
    return next(iter(factor.columns), factor.name)


def _leaf(part: Expression, names: Coefficients) -> str:
    if isinstance(part, Parameter):
        return parameter_name(part, names)
    assert isinstance(part, Input | Lookup)
    return part.name if isinstance(part, Input) else f"data[{_column(part.factor)}]"


def _applied(function: str, arguments: list[tuple[str, int]]) -> tuple[str, int]:
    """Write a function of arguments, each of which comes with how tightly it binds."""
    if function == "multiply" and len(arguments) == 1:
        return arguments[0]
    if function == "negative":
        ((text, binds),) = arguments
        return (f"-{text}" if binds > 2 else f"-({text})"), 2
    if function not in _OPERATORS:
        return f"{function}({', '.join(text for text, _ in arguments)})", _TIGHTEST
    sign, own = _OPERATORS[function]
    loosest = [own + (own in (0, 3)), *[own + (function != "add")] * (len(arguments) - 1)]
    each = (
        x if binds >= least else f"({x})"
        for (x, binds), least in zip(arguments, loosest, strict=True)
    )
    return sign.join(each).replace(" + -", " - "), own
