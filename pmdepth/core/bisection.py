"""Bisection over levels that reports its progress."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report
from pmdepth.core.search import Hypothesis, highest_level


def bisect(
    levels: Array, consistent: Callable[[float], Hypothesis | None], report: Report
) -> Hypothesis:
    """Return the hypothesis of `highest_level`, reporting each question to the oracle."""
    asked, most = count(), len(levels).bit_length() + 1

    def ask(level: float) -> Hypothesis | None:
        report(min(next(asked), most - 1), most)
        return consistent(level)

    best = highest_level(levels, ask)[1]
    report(most, most)
    return best
