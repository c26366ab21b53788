"""The verdict in plain words: any reason for doubt, how the estimators compare, and what to do."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pmdepth.fit.cautions import DEEP, named
from pmdepth.scoring.messages import joined

#: Standard errors by which two depths must differ before the difference is called real.
SURE = 2.0

#: Two estimators fitted to the same draws differ by chance too, which reweighting the draws under
#: fixed points does not show. A normal sample's mean and median differ by sqrt(1 - 2 / pi) of the
#: median's own error.
REFITTING = 0.6

_DISTRUST = "The result cannot be trusted: "

_CALLED = {
    "map": "the MAP",
    "mean": "the mean",
    "marginal_median": "the marginal median",
    "best_draw": "the best draw",
}


class Doubts(NamedTuple):
    """The reasons not to take the depths at face value. Each is None or False if it is absent.

    Attributes
    ----------
    weights
        Why the importance weights are unreliable.
    chains
        The chains that vote unlike the others.
    effective_draws
        The effective sample size, where slow mixing makes it low.
    flagged_map
        Whether the MAP collapsed, or its search did not converge.
    """

    weights: str | None = None
    chains: Sequence[int] | None = None
    effective_draws: float | None = None
    flagged_map: bool = False


def weights_doubt(notes: Iterable[str]) -> str | None:
    """Return the reason that a fit's notes give for distrusting its importance weights."""
    reasons = (x.removeprefix(_DISTRUST).split(". ")[0] for x in notes if x.startswith(_DISTRUST))
    return next(reasons, None)


def verdict(frame: pd.DataFrame, doubts: Doubts) -> str:
    """Judge each estimator of `compare`'s table against the median, which comes first.

    Besides the table's columns, ``frame`` holds ``lead_error``, the paired error of the median's
    lead over each estimator, and for decisions ``rows_unlike``, the number of rows on which the
    two decide differently, with ``test_rows_unlike`` if there are test rows.
    """
    median, others = frame.iloc[0], frame.iloc[1:]
    reasons = _reasons(doubts)
    too_few = median[["depth_mcse", "depth_heldout"]].isna().any()
    if too_few:
        reasons.append("the draws are too few to tell a real difference in depth from noise")
    sentences = [f"Do not rely on this comparison: {joined(reasons)}."] if reasons else []
    if median["depth"] < DEEP:
        sentences.append(
            "No single model stands for this posterior, whose best depth is below 1/e."
        )
    if doubts.flagged_map:
        others = others.drop(index="map")
        sentences.append("The MAP is not judged, since it collapsed or did not converge.")
    beaten = better = pd.Series(False, others.index)
    if not too_few:
        others = others.assign(lead_error=_full_errors(median, others, doubts.effective_draws))
        beaten, better = _differences(median, others)
        sentences += _findings(median, others, beaten, better)
    if reasons or better.any():
        sentences.append(_how_to_sample_again(doubts))
    elif median["depth"] < DEEP:
        sentences.append("Predict with all the draws if you can; otherwise ship the median.")
    else:
        sentences.append("Ship the median." if beaten.any() else "Ship either.")
    text = " ".join(sentences)
    return f"Verdict: {text[0].lower()}{text[1:]}"


def _full_errors(median: pd.Series, others: pd.DataFrame, effective: float | None) -> pd.Series:
    """Add to each paired error what the draws at hand cannot show."""
    errors = np.hypot(others["lead_error"], REFITTING * median["depth_mcse"])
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
    noise = SURE * others["lead_error"]
    heldout_noise = 2**0.5 * (noise + SURE * median["depth_mcse"])
    distinct = others.get("rows_unlike", 1) > 0
    beaten = distinct & (lead > noise) & (heldout_lead > 0)
    return beaten, distinct & ~beaten & ((lead < -noise) | (heldout_lead < -heldout_noise))


def _findings(
    median: pd.Series, others: pd.DataFrame, beaten: pd.Series, better: pd.Series
) -> list[str]:
    sentences = _wins(median["depth"], others[beaten]) if beaten.any() else []
    if better.any():
        sentences.append(f"The median is shallower than {_all_called(others[better])}.")
    tied = others[~beaten & ~better]
    if "rows_unlike" in tied:
        sentences += _tied_classifiers(median, tied)
    elif len(tied):
        sentences.append(
            f"The median is as deep as {_all_called(tied)}, within noise "
            f"({_noise(median, tied):.2g})."
        )
    return sentences


def _tied_classifiers(median: pd.Series, tied: pd.DataFrame) -> list[str]:
    """Say which of the estimators that are as deep as the median also decide as it does."""
    counts = {}
    for name, row in tied.iterrows():
        if row["rows_unlike"]:
            counts[name] = _rows(row["rows_unlike"])
        elif row.get("test_rows_unlike"):
            counts[name] = _rows(row["test_rows_unlike"], "test row")
    sentences = []
    if len(same := tied.drop(index=list(counts))):
        # With several classes, two estimators can agree on the winner and rank the losers apart.
        equal = (same["depth"] == median["depth"]).all()
        gap = ", so any gap in held-out depth is within noise" if equal else ""
        sentences.append(f"The median makes the same decisions as {_all_called(same)}{gap}.")
    if counts:
        clauses = joined(f"from {_called(name)} on {rows}" for name, rows in counts.items())
        sentences.append(
            f"The median differs {clauses}, and the draws cannot tell which is right: the depths "
            f"are within noise ({_noise(median, tied.loc[list(counts)]):.2g})."
        )
    return sentences


def _noise(median: pd.Series, tied: pd.DataFrame) -> float:
    """Return the largest lead that was put down to chance, or that would have been."""
    return float(np.maximum(SURE * tied["lead_error"], median["depth"] - tied["depth"]).max())


def _wins(depth: float, beaten: pd.DataFrame) -> list[str]:
    """Say which estimators the median beats, and on how many rows they leave the vote."""
    depths = joined(f"{_called(name)} ({each:.4f})" for name, each in beaten["depth"].items())
    sentences = [f"At {depth:.4f}, the median is deeper than {depths}."]
    counts = [(_called(x), f"on {_rows(n)}") for x, n in beaten.get("differs", {}).items() if n]
    if counts:
        (first, rows), *rest = counts
        first = "The" + first[3:] if first in _CALLED.values() else first
        clauses = [f"{first} departs from the posterior's vote {rows}", *map(" ".join, rest)]
        sentences.append(f"{joined(clauses)}.")
    return sentences


def _reasons(doubts: Doubts) -> list[str]:
    reasons = [] if doubts.weights is None else [doubts.weights]
    if doubts.chains is not None:
        reasons.append(f"the chains disagree, with {named(doubts.chains)} apart from the rest")
    if doubts.effective_draws is not None:
        reasons.append(f"the effective sample size is only {doubts.effective_draws:.0f}")
    return reasons


def _how_to_sample_again(doubts: Doubts) -> str:
    if doubts.weights is not None:
        return "Sample again, with NUTS or a better approximation."
    if doubts.chains is not None:
        return "Sample again, or drop a stuck chain."
    return "Sample again, with more draws."


def _rows(count: float, noun: str = "row") -> str:
    return f"{count:,.0f} {noun}{'s' * int(count > 1)}"


def _called(name: object) -> str:
    return _CALLED.get(str(name), str(name))


def _all_called(estimators: pd.DataFrame) -> str:
    return joined(map(_called, estimators.index))
