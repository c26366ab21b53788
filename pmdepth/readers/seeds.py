"""Reading the argument ``random_seed``."""

from __future__ import annotations

from typing import Any

import numpy as np


def read_seed(random_seed: Any) -> np.random.Generator:
    """Return the generator of a seed. None gives one that differs at each call."""
    try:
        return np.random.default_rng(random_seed)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"random_seed must be a whole number from 0, a Generator or None; got {random_seed!r}."
        ) from error
