"""How far from the posterior's centre the median is sought.

The rows are a sample, and a point that lies far from the centre is shallow on some other row. Along
a direction that the rows barely see, any distance may gain a draw or two of depth. So the search
keeps within a radius, and doubles it only for a gain that exceeds the Monte Carlo error.
"""

from collections.abc import Callable
from functools import cache

from pmdepth.core.draws import SHARE_TIE, WeightedDraws
from pmdepth.core.search import Solution

#: The first radius, in posterior standard deviations. The deepest points of ordinary posteriors,
#: skewed ones and those with a stuck chain included, are within about a third of one.
RADIUS = 0.5

#: The radius may always be doubled up to this, and beyond it up to the distance of a typical draw.
WIDE_RADIUS = 2.0

AT_THE_MEAN = "The median is the posterior mean, which is deeper than every model near the centre."


def radii(posterior: WeightedDraws) -> list[float]:
    """Return the radii that may be searched, in rising order."""
    typical = posterior.rank**0.5 if posterior.rank == posterior.n_directions else 0
    found = [RADIUS]
    while 2 * found[-1] <= max(WIDE_RADIUS, typical):
        found.append(2 * found[-1])
    return found


def deepest_inside(
    posterior: WeightedDraws,
    deepest: Callable[[float], Solution],
    may_reach: Callable[[float, float], bool],
    effective_size: Callable[[], float],
) -> Solution:
    """Return the deepest point within the first radius, or within a wider one that is worth it.

    Each doubling must gain two standard errors of a share of one half. ``deepest`` searches within
    a radius, and ``may_reach`` tells quickly whether a level might be reached within one.
    """
    (first, *wider), effective_size = radii(posterior), cache(effective_size)
    best, chosen, doublings = deepest(first), first, 0
    for radius in wider:
        doublings += 1
        # Independent draws have the least error, so most posteriors need no estimate of mixing.
        needed = best.depth + doublings / len(posterior.draws) ** 0.5
        if needed > 1 or not may_reach(radius, needed):
            continue
        needed = best.depth + doublings / effective_size() ** 0.5
        if needed <= 1 and (found := deepest(radius)).depth >= needed - SHARE_TIE:
            best, chosen, doublings = found, radius, 0
    if chosen == first:
        return best
    note = (
        f"The median was sought up to {chosen:g} posterior standard deviations from the centre, "
        f"because every model within {first:g} is clearly shallower."
    )
    return best._replace(notes=(note, *best.notes))
