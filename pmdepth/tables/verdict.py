"""The verdict in plain words: which estimators the median beats, and which it only ties."""

from __future__ import annotations

from collections.abc import Sequence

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
    clauses = [
        claim.format(
            _joined(["the median", *chosen.index[chosen]]),
            _joined(chosen.index[chosen]),
            f"noise (about {noise[chosen].max():.2g} in depth)",
        )
        for chosen, claim in (
            (same, "{0} make the same decisions within {2}"),
            (tied & ~unclear & ~same, "{0} are equally deep within {2}"),
            (unclear, "the median's lead over {1} on held-out draws is within {2}"),
            (better, "the median is shallower than {1} on held-out draws"),
        )
        if chosen.any()
    ]
    for name, row in others[beaten].iterrows():
        clause = f"the median is deeper than {_joined([name])}"
        clause += f" ({median['depth']:.3f} against {row['depth']:.3f})"
        if rows := int(row.get("differs", 0)):
            clause += f", which departs from the posterior's vote on {rows:,} row{'s' * (rows > 1)}"
        clauses.append(clause)
    return "Verdict: " + " ".join([clauses[0] + ".", *(f"T{x[1:]}." for x in clauses[1:])])


def _joined(names: Sequence[object]) -> str:
    *first, last = [_CALLED.get(str(name), str(name)) for name in names]
    return f"{', '.join(first)} and {last}" if first else last
