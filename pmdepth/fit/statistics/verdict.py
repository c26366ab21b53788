"""Decide which differences between the estimators exceed the noise, and which may be shipped."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmdepth.core.draws import SHARE_TIE

#: Standard errors by which two depths must differ before the difference is called real.
VERDICT_ERRORS = 2.0

#: Two estimators fitted to the same draws also differ by chance, which the paired error leaves out
#: because it holds both fixed. This share of the median's own error allows for that: the mean and
#: the median of a normal sample differ by sqrt(1 - 2 / pi) of it.
REFITTING_SHARE = 0.6

#: The columns that decide between equally deep estimators, each with the sign of an improvement.
TIE_BREAKS = {"depth_value": 1, "excess_risk": -1}


class Judgement(NamedTuple):
    """How the estimators stand against the median.

    Attributes
    ----------
    beaten, better, tied
        The rows of the table that are shallower than the median, deeper, and neither. The added
        column ``noise`` is the largest lead that was put down to chance, or that would have been.
    tie_break
        The values that decided between equally deep estimators, for the best of them and then for
        those that fell behind it. Empty if none did.
    ship
        The estimators that no other beats.
    """

    beaten: pd.DataFrame
    better: pd.DataFrame
    tied: pd.DataFrame
    tie_break: pd.Series
    ship: list[Any]


def judge(frame: pd.DataFrame, name: str, effective: float | None) -> Judgement | None:
    """Judge the estimators against the median called ``name``; None if the draws are too few.

    Besides the columns of `compare`, ``frame`` holds ``lead_error``, the error of the median's lead
    in depth. For decisions it also holds ``rows_unlike``, the number of rows on which an estimator
    predicts another class than the median, and ``tie_break_error``, the error of its column in
    `TIE_BREAKS`. ``effective`` is the effective sample size if the chains mix slowly.
    """
    median = frame.loc[name]
    if median.filter(["depth_mcse", "depth_heldout"]).isna().any():
        return None
    errors = np.hypot(frame["lead_error"], REFITTING_SHARE * median["depth_mcse"])
    # Slow chains may have stayed on one side of a cut throughout, and then look less noisy than
    # they are. So the error is at least twice that of an evenly split vote.
    least = 0.0 if effective is None else effective**-0.5
    noise, lead = VERDICT_ERRORS * errors.clip(lower=least), median["depth"] - frame["depth"]
    beaten, better = lead > noise + SHARE_TIE, lead < -noise - SHARE_TIE
    if "depth_heldout" in frame:
        # The median is fitted to the draws that score it, so its lead must survive on held-out
        # draws. There it is fitted to half the draws, which costs it about its own error, and
        # scored on half. It is behind only by more than those explain.
        heldout_lead = median["depth_heldout"] - frame["depth_heldout"]
        heldout_noise = 2**0.5 * (noise + VERDICT_ERRORS * median["depth_mcse"])
        beaten &= heldout_lead > 0
        distinct = (lead != 0) | (frame.get("rows_unlike", 1) > 0)
        better |= distinct & (heldout_lead < -heldout_noise)
    frame = frame.assign(noise=np.maximum(noise, lead))
    deepest = frame[~beaten]
    if better.any():
        depths = frame.get("depth_heldout", frame["depth"])[better]
        deepest = frame[better][depths >= depths.max() - noise[better]]
    tie_break = _break_tie(deepest, least)
    ship = deepest.index.drop(tie_break.index[1:]).tolist()
    return Judgement(
        frame[beaten], frame[better], frame[~beaten & ~better].drop(name), tie_break, ship
    )


def _break_tie(deepest: pd.DataFrame, least_error: float) -> pd.Series:
    """Return `Judgement.tie_break` for some estimators that depth cannot tell apart."""
    for column in deepest.columns.intersection(list(TIE_BREAKS)):
        scores, errors = TIE_BREAKS[column] * deepest[column], deepest["tie_break_error"]
        best = scores.idxmax()
        noise = VERDICT_ERRORS * np.hypot(errors, errors[best]).clip(lower=least_error)
        if len(behind := scores.index[scores[best] - scores > noise + SHARE_TIE]):
            return deepest.loc[[best, *behind], column]
    return pd.Series()
