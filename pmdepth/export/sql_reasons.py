"""The reasons for each row's score as steps of a query, chosen as `Explanation.reasons` does."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from pmdepth.export.sql_functions import chained
from pmdepth.export.sql_query import Query
from pmdepth.model.explanations import LARGEST_EXPONENT, LEAST_PUSH
from pmdepth.model.scorer import Scorer

#: SQLite limits the number of a function's arguments.
_MOST_ARGUMENTS = 50


class Reasons:
    """Writes the outputs ``reason_1``, ``part_1`` and so on.

    ``predictors`` has the step of each linear predictor, and ``parts`` has each term's name with
    the step of its part of each of them. ``target`` is a formula for the position of the class
    that is explained, or None for the predicted one.
    """

    def __init__(
        self,
        query: Query,
        model: Scorer,
        predictors: Sequence[str],
        parts: Sequence[tuple[str, Sequence[str]]],
        target: str | None,
    ) -> None:
        self._query, self._model, self._predictors = query, model, predictors
        self._names, self._parts = [name for name, _ in parts], [each for _, each in parts]
        self._number = query.dialect.constant
        if model.classes is None:
            self._values = [each[0] for each in self._parts]
            self._sizes = [f"ABS({x})" for x in self._values]
            return
        self._target = query.step(target or self._predicted(), "class")
        self._values, self._sizes = self._unordered() if model.family.unordered else self._ordered()

    def outputs(self, count: int) -> dict[str, str]:
        """Return the formulas for the name and the value of each row's ``count`` first reasons."""
        step, taken, outputs = self._query.step, list[str](), {}
        sizes = [step(x, f"size {name}") for x, name in zip(self._sizes, self._names, strict=True)]
        names = [self._query.dialect.constant(name) for name in self._names]
        for place in range(1, min(count, len(names)) + 1):
            left = [
                f"CASE WHEN {at} IN ({', '.join(taken)}) THEN -1e0 ELSE {x} END" if taken else x
                for at, x in enumerate(sizes)
            ]
            largest = step(self._greatest(left), "largest")
            cases = "".join(f"\n    WHEN {x} >= {largest} THEN {at}" for at, x in enumerate(left))
            blank = f"CASE WHEN {self._predictors[0]} IS NULL OR {largest} < 0 THEN NULL"
            taken.append(step(f"{blank}{cases} END", "reason"))
            outputs[f"reason_{place}"] = _pick(taken[-1], dict(enumerate(names)))
            outputs[f"part_{place}"] = _pick(taken[-1], dict(enumerate(self._values)))
        return outputs

    def _predicted(self) -> str:
        """Return the position of the class that `Family.decide` picks."""
        if self._model.family.unordered:
            best = self._query.step(self._greatest(self._predictors), "best")
            cases = (f"WHEN {x} >= {best} THEN {at}" for at, x in enumerate(self._predictors))
            return f"CASE {' '.join(cases)} END"
        passed = [f"CASE WHEN {x} > {self._cut} THEN 1 ELSE 0 END" for x in self._predictors]
        return chained(passed, " + ")

    @property
    def _cut(self) -> str:
        return self._number(self._model.family.cut(self._model.threshold))

    def _ordered(self) -> tuple[list[str], list[str]]:
        """Return each term's value and size, for two classes or ordered ones."""
        step, target, last = self._query.step, self._target, len(self._predictors)
        signs = {0: "-1", last: "1"}
        if last > 1:
            own = step(self._predicted(), "predicted class")
            baselines = [
                step(chained([x, *(f"-{each[at]}" for each in self._parts)], " + "), "baseline")
                for at, x in enumerate(self._predictors)
            ]
            for at, (low, high) in enumerate(pairwise(baselines), 1):
                signs[at] = (
                    f"CASE WHEN {own} < {at} THEN 1 WHEN {own} > {at} THEN -1 "
                    f"WHEN {low} + {high} <= 2 * {self._cut} THEN 1 ELSE -1 END"
                )
        sign = step(_pick(target, signs), "direction")
        cutpoint = f"{target} - CASE WHEN {sign} > 0 THEN 1 ELSE 0 END"
        values = [
            each[0] if len(set(each)) == 1 else step(_pick(cutpoint, dict(enumerate(each))), name)
            for name, each in zip(self._names, self._parts, strict=True)
        ]
        return values, [_size(f"{sign} * {x}") for x in values]

    def _unordered(self) -> tuple[list[str], list[str]]:
        """Return each term's value and size, for unordered classes."""
        step, target = self._query.step, self._target
        others = [
            f"CASE WHEN {target} = {at} THEN -1e300 ELSE {x} END"
            for at, x in enumerate(self._predictors)
        ]
        rival = step(self._greatest(others), "rival")
        gaps = [f"{x} - {rival}" for x in self._predictors]
        present, values, sizes = step(self._odds_against(gaps), "odds against"), [], []
        for name, each in zip(self._names, self._parts, strict=True):
            own = step(_pick(target, dict(enumerate(each))), f"own part {name}")
            values.append(step(f"{own} - ({chained(each, ' + ')}) / {len(each)}e0", name))
            moved = [f"{gap} + ({own} - {x})" for gap, x in zip(gaps, each, strict=True)]
            helps = f"{self._odds_against(moved)} > {present} * {self._number(1 + LEAST_PUSH)}"
            sizes.append(_size(values[-1], helps))
        return values, sizes

    def _odds_against(self, logarithms: Sequence[str]) -> str:
        """Return the sum of the exponentials, over the classes that are not explained."""
        limit = f"{LARGEST_EXPONENT}e0"
        least = "MIN" if self._query.dialect.name == "sqlite" else "LEAST"
        summands = [
            f"CASE WHEN {self._target} = {at} THEN 0e0 "
            f"ELSE EXP({least}({self._greatest([x, f'-{limit}'])}, {limit})) END"
            for at, x in enumerate(logarithms)
        ]
        return "(" + chained(summands, "\n    + ") + ")"

    def _greatest(self, formulas: Sequence[str]) -> str:
        function = "MAX" if self._query.dialect.name == "sqlite" else "GREATEST"
        found = formulas[0]
        for start in range(1, len(formulas), _MOST_ARGUMENTS):
            found = f"{function}({', '.join([found, *formulas[start : start + _MOST_ARGUMENTS]])})"
        return found


def _size(push: str, *conditions: str) -> str:
    """Return the push if it counts as a reason, and otherwise -1."""
    counts = " AND ".join([f"{push} > {LEAST_PUSH!r}", *conditions])
    return f"CASE WHEN {counts} THEN {push} ELSE -1e0 END"


def _pick(position: str, formulas: Mapping[int, str]) -> str:
    return f"CASE {position} {' '.join(f'WHEN {at} THEN {x}' for at, x in formulas.items())} END"
