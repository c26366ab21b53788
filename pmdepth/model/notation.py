"""The formulas of a model that is not linear, in the notation in which people write them."""

from collections import Counter
from collections.abc import Callable, Iterator

from pmdepth.model.coefficients import Coefficients
from pmdepth.model.expressions import Apply, Constant, Expression, Input, Lookup, Parameter, walk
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
        return f"({' or '.join(owners)})[{factor.name}]"
    # Of a matrix, the coordinates that all the levels share are shown.
    first, last = (
        names.labels[at][len(owners[0]) + 1 : -1].split(", ")
        for at in (min(positions), max(positions))
    )
    inside = dict.fromkeys(x if x == y else factor.name for x, y in zip(first, last, strict=False))
    return f"{owners[0]}[{', '.join(inside)}]"


def written_out(predictor: Predictor, escaped: Callable[[str], str]) -> Iterator[str]:
    """Yield an equation for each output, after those of the parts that they share."""
    assert predictor.terms is not None
    formulas, names = predictor.terms.offsets, predictor.coefficients
    parts = sorted(walk(*formulas), key=lambda x: x.nesting)
    uses = Counter([*formulas, *(x for part in parts for x in part.children)])
    texts: dict[Expression, tuple[str, int]] = {}
    count = 0
    for part in parts:
        if isinstance(part, Apply):
            texts[part] = _applied(part.function, [texts[x] for x in part.arguments])
        elif isinstance(part, Constant):
            texts[part] = f"{part.value:.10g}", _TIGHTEST if part.value >= 0 else 1
        else:
            texts[part] = escaped(_leaf(part, names)), _TIGHTEST
        if isinstance(part, Apply) and uses[part] > 1 and len(texts[part][0]) > _LONGEST_REPEAT:
            yield f"part_{(count := count + 1)} = {texts[part][0]}"
            texts[part] = f"part_{count}", _TIGHTEST
    for at, formula in enumerate(formulas):
        yield f"linear_predictor{f'_{at}' * (len(formulas) > 1)} = {texts[formula][0]}"


def _leaf(part: Expression, names: Coefficients) -> str:
    if isinstance(part, Parameter):
        return parameter_name(part, names)
    assert isinstance(part, Input | Lookup)
    return part.name if isinstance(part, Input) else f"data[{part.factor.name}]"


def _applied(function: str, arguments: list[tuple[str, int]]) -> tuple[str, int]:
    """Write a function of arguments, each of which comes with how tightly it binds."""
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
