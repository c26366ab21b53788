"""The options of Tukey depth, and its limits of size."""

from __future__ import annotations

from typing import Any

import numpy as np

from pmdepth.readers.seeds import read_seed
from pmdepth.tukey import refined
from pmdepth.tukey.depth import Method, default_method
from pmdepth.tukey.reading import Sample
from pmdepth.tukey.whitening import WhitenedDraws

METHODS = ("auto", "exact", "refined", "random")

MAX_DIRECTIONS = 1_000_000
#: By rank, the most draws whose exact depth takes seconds a point rather than minutes.
MAX_EXACT_DRAWS = {3: 10_000, 4: 500}
#: Directions times draws that a median ranks at once: 512 MiB of doubles.
MAX_RANKED = 2**26


def prepare(
    sample: Sample, method: Any, n_directions: Any, random_seed: Any, for_median: bool = False
) -> tuple[WhitenedDraws, Method, np.random.Generator]:
    """Check the options; return the whitened draws, the method to use, and the generator."""
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(map(repr, METHODS))}; got {method!r}.")
    if isinstance(n_directions, bool) or not isinstance(n_directions, int | np.integer):
        raise TypeError(f"n_directions must be a whole number; got {n_directions!r}.")
    if not 1 <= n_directions <= MAX_DIRECTIONS:
        raise ValueError(f"n_directions must be from 1 to {MAX_DIRECTIONS:,}; got {n_directions}.")
    rng = read_seed(random_seed)

    whitened = WhitenedDraws.of(sample.draws, sample.weights)
    n_draws, rank = whitened.white.shape
    if method == "auto" or rank <= 1:
        method = default_method(whitened)
    if method == "exact" and rank > 2 and n_draws > MAX_EXACT_DRAWS.get(rank, 0):
        raise ValueError(
            f"The posterior has {n_draws:,} draws in {rank} dimensions, and exact depth is limited "
            f"to {MAX_EXACT_DRAWS[3]:,} draws in three and {MAX_EXACT_DRAWS[4]} in four. Use "
            "method='refined', or fewer draws or variables."
        )
    if for_median and method != "exact":
        most = MAX_RANKED // (n_draws if method == "random" else refined.ranked_cells(n_draws))
        if n_directions > most:
            raise ValueError(
                f"With {n_draws:,} draws, the limit of n_directions for a {method} median is "
                f"{most:,}; got {n_directions:,}. Lower it, or thin the draws."
            )
    return whitened, method, rng
