"""Decide which differences in depth between the median and other estimators exceed the noise."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

#: Standard errors by which two depths must differ before the difference is called real.
VERDICT_ERRORS = 2.0


#: Two estimators fitted to the same draws also differ by chance, which the paired error leaves out
#: because it holds both fixed. This share of the median's own error allows for that: the mean and
#: the median of a normal sample differ by sqrt(1 - 2 / pi) of it.
REFITTING_SHARE = 0.6


class Judgement(NamedTuple):
    """The estimators that the median beats, those that beat it, and those that tie with it.

    Each is a part of the rows of the table that was judged. In ``tied``, the added column
    ``noise`` is the largest lead that was put down to chance, or that would have been.
    """

    beaten: pd.DataFrame
    better: pd.DataFrame
    tied: pd.DataFrame


def judge(median: pd.Series, others: pd.DataFrame, effective: float | None) -> Judgement | None:
    """Judge rows of `compare`'s table against the median's. Return None if the draws are too few.

    ``effective`` is the effective sample size if the chains mix slowly, and otherwise None.
    """
    if median[["depth_mcse", "depth_heldout"]].isna().any():
        return None
    others = others.assign(lead_error=_full_errors(median, others, effective))
    beaten, better = _differences(median, others)
    noise = np.maximum(VERDICT_ERRORS * others["lead_error"], median["depth"] - others["depth"])
    return Judgement(others[beaten], others[better], others.assign(noise=noise)[~beaten & ~better])


def _full_errors(median: pd.Series, others: pd.DataFrame, effective: float | None) -> pd.Series:
    """Widen each paired error for the refitting of the estimators, and for slow mixing."""
    errors = np.hypot(others["lead_error"], REFITTING_SHARE * median["depth_mcse"])
    # Slow chains may have stayed on one side of a cut throughout, and then look less noisy than
    # they are. So the error is at least twice that of an evenly split vote.
    return errors if effective is None else errors.clip(lower=effective**-0.5)


def _differences(median: pd.Series, others: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Return the estimators that the median really beats, and those that really beat it.

    The median is fitted to the draws that score it, so its lead must exceed the paired error and
    also survive on held-out draws. There it is fitted to half the draws, which costs it about its
    own error, and scored on half. It is behind only by more than those explain.
    """
    lead = median["depth"] - others["depth"]
    heldout_lead = median["depth_heldout"] - others["depth_heldout"]
    noise = VERDICT_ERRORS * others["lead_error"]
    heldout_noise = 2**0.5 * (noise + VERDICT_ERRORS * median["depth_mcse"])
    distinct = others.get("rows_unlike", 1) > 0
    beaten = distinct & (lead > noise) & (heldout_lead > 0)
    return beaten, distinct & ~beaten & ((lead < -noise) | (heldout_lead < -heldout_noise))
