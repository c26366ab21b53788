"""The quantiles of many distributions at once, from few values of their distribution functions."""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy import special

from pmdepth.core.arrays import Array

#: A continuous quantile is found once its normal score is this near. One more step refines it.
SCORE_ERROR = 1e-7

#: After this many steps every other one halves the bracket, so that the search always ends.
SECANT_STEPS = 6


class Support(NamedTuple):
    """The values of a distribution, as a map onto a line on which it is roughly normal."""

    to_line: Callable[[Array], Array]
    from_line: Callable[[Array], Array]
    is_discrete: bool = False


REAL_LINE, ABOVE_ZERO = Support(np.positive, np.positive), Support(np.log, np.exp)
UNIT_INTERVAL, WHOLE_NUMBERS = (
    Support(special.logit, special.expit),
    Support(np.log1p, np.expm1, True),
)


@np.errstate(all="ignore")
def searched_quantiles(
    cdf: Callable[[Array, Array], Array], share: float, support: Support, guess: Array, sd: Array
) -> Array:
    """Return the least value at which each distribution function reaches ``share``.

    ``cdf(which, values)`` evaluates some of the functions. Their normal scores are nearly linear on
    the support's line, where ``guess`` and ``sd`` are given, so the secant method needs about four
    values. A discrete distribution must not reach the share at 0.
    """
    to_line, from_line, is_discrete = support
    found, which = np.full(len(guess), np.nan), np.arange(len(guess))
    low, high = (np.full(len(guess), x) for x in (0 if is_discrete else -np.inf, np.inf))
    at, slope, before, gap_before = guess, 1 / sd, guess, guess
    for step in count():
        values = from_line(at)
        if is_discrete:
            # The bracket's ends are whole numbers, and the value must lie between them.
            least, most = np.rint(from_line(low)) + 1, np.rint(from_line(high)) - 1
            at = to_line(values := np.ceil(values).clip(least, most))
        below = cdf(which, values)
        gap = special.ndtri(below.clip(1e-16, 1 - 1e-16)) - special.ndtri(share)
        low, high = np.where(below < share, at, low), np.where(below < share, high, at)
        slope = (gap - gap_before) / (at - before) if step else slope
        secant, reach = at - gap / slope, sd * np.exp2(step + 2 + max(step - 20, 0) ** 2)
        inside = (low <= secant) & (secant <= high) & (abs(secant - at) <= reach)
        if is_discrete:
            values = np.rint(from_line(high))
            done = values - np.rint(from_line(low)) <= 1
        else:
            done = abs(gap) < SCORE_ERROR
            values = from_line(np.where(done, np.where(inside, secant, at), high))
        middle = (low + high) / 2
        done |= np.isfinite(middle) & ((middle == low) | (middle == high)) | np.isinf(at)
        found[which[done]] = np.where(np.isnan(below), np.nan, values)[done]
        if not (left := ~done & ~np.isnan(below)).any():
            break
        safe = np.where(
            np.isfinite(middle), middle, np.where(below < share, at + reach, at - reach)
        )
        after = np.where(inside & (step < SECANT_STEPS or step % 2 == 1), secant, safe)
        which, low, high, sd = which[left], low[left], high[left], sd[left]
        at, before, gap_before = after[left], at[left], gap[left]
    return found
