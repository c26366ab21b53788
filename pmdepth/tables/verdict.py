"""The verdict in plain words: which estimators the median beats, and which it only ties."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

#: Standard errors by which two depths must differ before the difference is called real.
SURE = 2.0

_CALLED = {
    "map": "the MAP",
    "mean": "the mean",
    "marginal_median": "the marginal median",
    "best_draw": "the best draw",
}


def verdict(frame: pd.DataFrame, delta: float) -> str:
    """Judge each estimator of `compare`'s table against the median, which comes first.

    A lead counts if it exceeds the noise both on the draws that the estimators were fitted to,
    which favour the median, and on held-out draws.
    """
    median, others = frame.iloc[0], frame.iloc[1:]
    if median[["depth_mcse", "depth_heldout"]].isna().any():
        return "Verdict: the draws are too few to tell a real difference in depth from noise."
    noise = SURE * np.hypot(median["depth_mcse"], others["depth_mcse"])
    lead = median["depth"] - others["depth"]
    heldout_lead = median["depth_heldout"] - others["depth_heldout"]
    beaten = (lead > noise) & (heldout_lead > noise)
    better = heldout_lead < -noise
    tied = ~beaten & ~better
    unclear = tied & (lead > noise)

    # Two rules this deep can differ only on rows whose vote is a toss-up.
    follows = frame["depth"] >= 0.5 - SURE * frame["depth_mcse"]
    decides = "differs" in frame and not delta and follows.iloc[0]
    same = tied & ~unclear & follows.iloc[1:] & decides
    sentences = _wins(median["depth"], others[beaten]) if beaten.any() else []
    for chosen, claim in (
        (better, "The median is shallower than {} on held-out draws."),
        (same, "The median makes the same decisions as {}, within noise ({:.2g} in depth)."),
        (tied & ~unclear & ~same, "The median is as deep as {}, within noise ({:.2g})."),
        (unclear, "On held-out draws, the median's lead over {} is within noise ({:.2g})."),
    ):
        if chosen.any():
            sentences.append(
                claim.format(_joined(map(_called, others.index[chosen])), noise[chosen].max())
            )
    text = " ".join(sentences)
    return f"Verdict: {text[0].lower()}{text[1:]}"


def _wins(depth: float, beaten: pd.DataFrame) -> list[str]:
    """Say which estimators the median beats, and on how many rows they leave the vote."""
    depths = _joined(f"{_called(name)} ({each:.4f})" for name, each in beaten["depth"].items())
    sentences = [f"At {depth:.4f}, the median is deeper than {depths}."]
    counts = [
        (_called(name), f"on {rows:,.0f} row{'s' * (rows > 1)}")
        for name, rows in beaten.get("differs", {}).items()
        if rows
    ]
    if counts:
        (first, rows), *rest = counts
        clauses = [f"{first} departs from the posterior's vote {rows}", *map(" ".join, rest)]
        sentences.append(re.sub("^the ", "The ", _joined(clauses)) + ".")
    return sentences


def _called(name: object) -> str:
    return _CALLED.get(str(name), str(name))


def _joined(phrases: Iterable[str]) -> str:
    *first, last = phrases
    return f"{', '.join(first)} and {last}" if first else last
