"""The probability of an interval: its check, its name, and the draws that it needs."""

import math
from importlib.util import find_spec
from numbers import Real

from pmdepth.core.arrays import Array

#: ArviZ's default, for an installation that only scores and has no ArviZ.
CI_PROB = 0.89

#: The fewest draws that must lie outside an interval: of a whole posterior, whose own quantiles its
#: ends are, and of a subset, which must also stand for the draws that were left out.
OUTSIDE_OF_WHOLE, OUTSIDE_OF_SUBSET = 1, 6

#: A probability that is within rounding error of the widest is allowed.
_TIE = 1e-12


def read_ci_prob(ci_prob: float | None) -> float:
    """Check the probability of an interval. None stands for the value in ArviZ's rcParams."""
    if ci_prob is None and find_spec("arviz_base") is not None:
        from arviz_base import rcParams

        return float(rcParams["stats.ci_prob"])
    if ci_prob is not None and not (isinstance(ci_prob, Real) and 0 < float(ci_prob) < 1):
        raise ValueError(f"ci_prob must lie between 0 and 1, both excluded; got {ci_prob!r}.")
    return CI_PROB if ci_prob is None else float(ci_prob)


def tails_of(ci_prob: float) -> list[float]:
    """Return the probabilities below the two ends of an equal-tailed interval."""
    return [(1 - ci_prob) / 2, (1 + ci_prob) / 2]


def names_of_ends(ci_prob: float, kind: str = "eti") -> list[str]:
    """Name an interval's ends by its probability, as in ``eti89_lb`` and ``eti99.9_ub``."""
    # Seven digits drop the error of a probability in single precision, but must not round to 100.
    percent = f"{100 * ci_prob:.{7 if ci_prob < 0.99999 else 14}g}"
    return [f"{kind}{percent}_lb", f"{kind}{percent}_ub"]


def widest_interval(weights: Array, outside: int = OUTSIDE_OF_WHOLE) -> float:
    """Return the greatest probability that leaves so many draws outside its interval.

    Draws of unequal weights count as their effective number, by Kish's formula.
    """
    return max(float(1 - outside * (weights**2).sum() / weights.sum() ** 2) + _TIE, 0.0)


def draws_needed(ci_prob: float, outside: int = OUTSIDE_OF_WHOLE) -> int:
    """Return the fewest draws whose `widest_interval` reaches this probability."""
    return math.ceil(outside / (1 - ci_prob + _TIE))


def how_to_sample_more(ci_prob: float) -> str:
    """Return the cure for a whole posterior that has too few draws."""
    return f"Sample until they are worth {draws_needed(ci_prob):,} of equal weight"


def too_few_draws(ci_prob: float, weights: Array, widest: float, cure: str) -> str:
    """Say that draws of these weights give no interval of this probability, and what to do."""
    draws = f"{len(weights):,} draws" + " of such uneven weights" * bool(
        weights.min() < weights.max()
    )
    lower = math.floor(widest * 1e4) / 1e4
    narrower = f", or pass a ci_prob of at most {lower:g}" if lower else ""
    return f"{draws} are too few for an interval of probability {ci_prob}. {cure}{narrower}."
