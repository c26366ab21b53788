"""The verdict in plain words: any reason for doubt, how the estimators compare, and what to do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from pmdepth.fit.cautions import DEEP, named
from pmdepth.fit.statistics.verdict import VERDICT_ERRORS, Judgement, judge
from pmdepth.messages import joined

_TOO_FEW = "the draws are too few to tell a real difference in depth from noise"

_IN_WORDS = {
    "map": "the MAP",
    "mean": "the mean",
    "marginal_median": "the marginal median",
    "best_draw": "the best draw",
}


class Doubts(NamedTuple):
    """The reasons not to take the depths at face value. Each is None if it is absent.

    Attributes
    ----------
    weights
        Why the importance weights are unreliable.
    chains
        The chains that vote unlike the others.
    effective_draws
        The effective sample size, where slow mixing makes it low.
    """

    weights: str | None = None
    chains: Sequence[int] | None = None
    effective_draws: float | None = None


def verdict(frame: pd.DataFrame, doubts: Doubts) -> str:
    """Judge each estimator of `compare`'s table against the median, which comes first.

    Besides the table's columns, ``frame`` holds ``lead_error``, the paired error of the median's
    lead over each estimator, and for decisions ``rows_unlike``, the number of rows on which the
    two decide differently, with ``test_rows_unlike`` if there are test rows.
    """
    median, others = frame.iloc[0], frame.iloc[1:]
    reasons = _reasons(doubts)
    judged = judge(median, others, doubts.effective_draws)
    if judged is None:
        reasons.append(_TOO_FEW)
    sentences = [f"Do not rely on this comparison: {joined(reasons)}."] if reasons else []
    if median["depth"] < DEEP:
        sentences.append(
            "No single model stands for this posterior, whose best depth is below 1/e."
        )
    if judged is not None:
        sentences += _findings(median, judged)
    if judged is None or reasons or len(judged.better):
        sentences.append(_how_to_sample_again(doubts))
    elif median["depth"] < DEEP:
        sentences.append("Predict with all the draws if you can; otherwise ship the median.")
    else:
        sentences.append("Ship the median." if len(judged.beaten) else "Ship either.")
    text = " ".join(sentences)
    return f"Verdict: {text[0].lower()}{text[1:]}"


def small_verdict(frame: pd.DataFrame, doubts: Doubts) -> str:
    """Judge a small model, which comes first, against the full median alone."""
    small, full = frame.iloc[0], frame.loc["full_median"]
    reasons = _reasons(doubts)
    if "lead_error" not in frame:
        reasons.append(_TOO_FEW)
    text = f"do not rely on this comparison: {joined(reasons)}. The" if reasons else "the"
    text += f" small model has depth {small['depth']:.4f}, and the full median {full['depth']:.4f}."
    if "differs" in frame:
        text += (
            f" They depart from the posterior's vote on {small['differs']:,.0f} and "
            f"{full['differs']:,.0f} rows."
        )
    if reasons:
        advice = _how_to_sample_again(doubts)
    elif full["depth"] - small["depth"] > VERDICT_ERRORS * full["lead_error"]:
        advice = "pmd.plot_terms shows what each term gains."
    else:
        advice = "On these rows the other terms add no depth beyond noise."
    return f"Verdict: {text} {advice}"


def _findings(median: pd.Series, judged: Judgement) -> list[str]:
    beaten, better, tied = judged
    sentences = _wins(median["depth"], beaten) if len(beaten) else []
    if len(better):
        sentences.append(f"The median is shallower than {_all_in_words(better)}.")
    if "rows_unlike" in tied:
        sentences += _tied_classifiers(median, tied)
    elif len(tied):
        sentences.append(
            f"The median is as deep as {_all_in_words(tied)}, within noise "
            f"({tied['noise'].max():.2g})."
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
        # With several classes, two estimators can predict the same one yet differ in depth.
        equal = (same["depth"] == median["depth"]).all()
        gap = ", so any gap in held-out depth is within noise" if equal else ""
        sentences.append(f"The median makes the same decisions as {_all_in_words(same)}{gap}.")
    if counts:
        clauses = joined(f"from {_in_words(name)} on {rows}" for name, rows in counts.items())
        sentences.append(
            f"The median differs {clauses}, and the draws cannot tell which is right: the depths "
            f"are within noise ({tied.loc[list(counts), 'noise'].max():.2g})."
        )
    return sentences


def _wins(depth: float, beaten: pd.DataFrame) -> list[str]:
    """Say which estimators the median beats, and on how many rows they leave the vote."""
    depths = joined(f"{_in_words(name)} ({each:.4f})" for name, each in beaten["depth"].items())
    sentences = [f"At {depth:.4f}, the median is deeper than {depths}."]
    counts = [(_in_words(x), f"on {_rows(n)}") for x, n in beaten.get("differs", {}).items() if n]
    if counts:
        (first, rows), *rest = counts
        first = "The" + first[3:] if first in _IN_WORDS.values() else first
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


def _in_words(name: object) -> str:
    return _IN_WORDS.get(str(name), str(name))


def _all_in_words(estimators: pd.DataFrame) -> str:
    return joined(map(_in_words, estimators.index))
