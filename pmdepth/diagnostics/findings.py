"""A row of the table of `monitor`, and the test by which any two shares are compared."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from pmdepth.core.arrays import Array

#: The significance level of each kind of test, after Bonferroni's correction within that kind.
FALSE_ALERTS = 0.005


class Finding(NamedTuple):
    """One comparison. Its fields are the index and the columns of the table."""

    name: str
    fit: float
    new: float
    moved: float
    shift: float
    measured_on: str
    #: Whether the change is beyond chance, and large enough to matter.
    alert: bool


def chance_of_shares(fit: Any, new: Any, noise_of_fit: Any, noise_of_new: Any) -> Array:
    """Return the two-sided p-value of the difference between two shares.

    Each noise is one over an effective number of rows. This is the likelihood ratio test with a
    continuity correction, which stays near Fisher's exact test when the counts are small.
    """
    total, gap = noise_of_fit + noise_of_new, new - fit
    common = fit + gap * noise_of_fit / total
    gap = np.sign(gap) * np.maximum(abs(gap) - total / 2, 0)
    deviance = 0.0
    for noise, sign in ((noise_of_fit, -1), (noise_of_new, 1)):
        share = np.clip(common + sign * gap * noise / total, 0, 1)
        divergence = special.kl_div(share, common) + special.kl_div(1 - share, 1 - common)
        deviance = deviance + 2 * divergence / noise
    return special.chdtrc(1, np.maximum(deviance, 0))
