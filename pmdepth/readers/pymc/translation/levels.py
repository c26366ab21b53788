"""One formula for all the levels of a factor, from a formula of the parameters for each level.

The formulas of ``exp(mean + sd * z)[group]`` differ only in their entry of ``z``. So they become
``exp(mean + sd * z[group])``, which is as long for a thousand groups as for two.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from pmdepth.model.expressions import (
    Apply,
    Constant,
    Expression,
    Lookup,
    Parameter,
    Polynomial,
    apply,
)


def by_level(position: Lookup, formulas: Sequence[Expression]) -> Expression:
    """Return the formula of each row's level. ``position`` counts the levels from 0."""
    factor, forms = position.factor, dict[Hashable, int]()

    @cache
    def form(x: Expression) -> int:
        """Return a number that is the same for formulas that differ only in their leaves."""
        key: Hashable = x
        if isinstance(x, Apply):
            key = x.function, *map(form, x.arguments)
        elif isinstance(x, Polynomial):
            key = x.starts.tobytes(), x.coefficients.tobytes(), form(x.argument)
        elif isinstance(x, Constant) or (isinstance(x, Parameter) and x.factor is None):
            key = type(x).__name__
        return forms.setdefault(key, len(forms))

    @cache
    def merged(each: tuple[Expression, ...]) -> Expression:
        first = each[0]
        if all(x is first for x in each):
            return first
        if isinstance(first, Apply):
            arguments = zip(*(x.children for x in each), strict=True)
            return Apply(first.function, tuple(map(merged, arguments)))
        if isinstance(first, Polynomial):
            return replace(first, argument=merged(tuple(x.children[0] for x in each)))
        if isinstance(first, Constant):
            values = np.array([x.value for x in each if isinstance(x, Constant)])
            return Lookup(factor, values) if (values != first.value).any() else first
        return Parameter(np.array([x.positions for x in each if isinstance(x, Parameter)]), factor)

    alike: dict[int, list[int]] = defaultdict(list)
    for at, formula in enumerate(formulas):
        alike[form(formula)].append(at)
    cases = []
    for levels in sorted(alike.values(), key=len):
        marks = np.isin(np.arange(len(formulas)), levels)
        test = (
            apply("equal", position, levels[0]) if len(levels) == 1 else Lookup(factor, marks * 1.0)
        )
        # The other levels repeat the first of these, and the test leaves them out.
        each = (formulas[at if marked else levels[0]] for at, marked in enumerate(marks))
        cases.append((test, merged(tuple(each))))
    *others, (_, usual) = cases
    if len(others) < 2:
        return apply("where", *others[0], usual) if others else usual
    chosen = apply("add", *(apply("where", *case, 0) for case in others))
    return apply("where", apply("add", *(test for test, _ in others)), chosen, usual)
