"""The verdict in plain words: any reason for doubt, how the estimators compare, and what to do."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmdepth.core.draws import SHARE_TIE
from pmdepth.fit.cautions import DEEP, Doubts, named
from pmdepth.messages import counted, joined

#: Standard errors by which two depths must differ before the difference is called real.
VERDICT_ERRORS = 2.0

#: The error of a lead in depth treats both estimators as fixed, but they vary with the draws too.
#: This share of the median's ``depth_mcse`` is added in quadrature for that. In a normal sample,
#: the sd of the median less the mean is sqrt(1 - 2 / pi) = 0.6 of the median's standard error.
REFITTING_SHARE = 0.6

#: The columns that decide between equally deep estimators, each with the sign of an improvement.
TIE_BREAKS = {"depth_value": 1, "excess_risk": -1}


class Judgement(NamedTuple):
    """How the estimators stand against the median.

    Attributes
    ----------
    beaten, better, tied
        The rows of the table that are shallower than the median, deeper, and neither. The added
        column ``noise`` is the larger of the median's lead and the least lead that counts as real.
    tie_break
        The values in a `TIE_BREAKS` column of the deepest estimators: first of the best, then of
        those that trail it by more than noise. It is empty if none does.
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
    # they are. So the error is at least 1 / sqrt(ESS), twice the standard error of a share of 0.5.
    least = 0.0 if effective is None else effective**-0.5
    noise, lead = VERDICT_ERRORS * errors.clip(lower=least), median["depth"] - frame["depth"]
    beaten, better = lead > noise + SHARE_TIE, lead < -noise - SHARE_TIE
    if "depth_heldout" in frame:
        # The median is fitted to the draws that score it, so it must also lead on held-out draws.
        # Fitting to half the draws lowers its depth there by about its own error, and scoring on
        # half adds noise. It counts as behind there only if the gap exceeds both effects.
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
    """Return the `TIE_BREAKS` values of the best estimator and of those clearly behind, if any."""
    for column in deepest.columns.intersection(list(TIE_BREAKS)):
        scores, errors = TIE_BREAKS[column] * deepest[column], deepest["tie_break_error"]
        best = scores.idxmax()
        noise = VERDICT_ERRORS * np.hypot(errors, errors[best]).clip(lower=least_error)
        if len(behind := scores.index[scores[best] - scores > noise + SHARE_TIE]):
            return deepest.loc[[best, *behind], column]
    return pd.Series()


#: If more of the draws than this diverged, the sampler may have missed a part of the posterior
#: that is as large as the differences in depth that the verdict tells apart.
MANY_DIVERGENCES = 0.01

_IN_WORDS = {
    "predicate_median": "the median",
    "map": "the MAP",
    "mean": "the mean",
    "marginal_median": "the marginal median",
    "best_draw": "the best draw",
    "deepest_draw": "the deepest draw",
}
_BESIDE_SMALL = {"predicate_median": "the small model", "full_median": "the full median"}


def verdict(
    frame: pd.DataFrame, doubts: Doubts, median: str = "predicate_median"
) -> dict[str, Any]:
    """Return the ``verdict`` in words, and the names of the estimators that one may ``ship``.

    ``frame`` is as for `judge`, and ``median`` names its row for the median with all the terms.
    """
    small, judged = median == "full_median", judge(frame, median, doubts.effective_draws)
    words = _Wording(frame, median, _IN_WORDS | (_BESIDE_SMALL if small else {}))
    reasons, sentences = _reasons(doubts), []
    if judged is None:
        reasons.append("the draws are too few to tell a real difference in depth from noise")
    if reasons:
        sentences.append(f"Do not rely on this comparison: {joined(reasons)}.")
    if 0 < (doubts.divergences or 0) <= MANY_DIVERGENCES * doubts.draws:
        sentences.append(f"The sampler had {_divergences(doubts)}: find out why before you ship.")
    if shallow := frame["depth"].max() < DEEP:
        sentences.append("No single model here stands for the posterior: each depth is below 1/e.")
    if small:
        depths = frame.loc[["predicate_median", median], "depth"]
        sentences.append(
            "The small model has depth {:.4f}, and the full median {:.4f}.".format(*depths)
        )
    if judged is not None:
        sentences += words.findings(judged)
    ship = [] if judged is None or reasons or shallow else judged.ship
    if ship:
        either = ("", "either ", "any of ")[min(len(ship), 3) - 1]
        sentences.append(f"Ship {either}{words.of(ship, 'or')}.")
    else:
        sentences.append(_how_to_sample_again(doubts) if reasons else "Predict with all the draws.")
    if small and ship and "predicate_median" not in ship:
        sentences.append(
            "If only a small model will do, pmd.plot_terms shows what each term gains."
        )
    text = " ".join(sentences)
    return {"verdict": f"Verdict: {text[0].lower()}{text[1:]}", "ship": ship}


class _Wording(NamedTuple):
    """Puts a `Judgement` into sentences, given the median's name and the words for each name."""

    frame: pd.DataFrame
    median: str
    words: dict[str, str]

    def of(self, names: Iterable[Any], word: str = "and") -> str:
        return joined((self.words.get(name, str(name)) for name in names), word)

    def findings(self, judged: Judgement) -> list[str]:
        sentences = self.wins(judged.beaten) if len(judged.beaten) else []
        if len(better := judged.better):
            on_all_draws = (better["depth"] > self.frame.loc[self.median, "depth"]).all()
            where = "" if on_all_draws else " on held-out draws"
            sentences.append(f"{self.subject} is shallower than {self.of(better.index)}{where}.")
        sentences += self.ties(judged.tied)
        if len(values := judged.tie_break):
            first, rest = self.with_values(values.iloc[:1]), self.with_values(values.iloc[1:])
            where = "at every threshold" if values.name == "depth_value" else "over all rows"
            sentences.append(
                f"Judged by the agreement {where} ({values.name}), {first} does better than {rest}."
            )
        return sentences

    @property
    def subject(self) -> str:
        return self.words[self.median].capitalize()

    def with_values(self, values: pd.Series) -> str:
        return joined(f"{self.of([name])} ({value:.4f})" for name, value in values.items())

    def wins(self, beaten: pd.DataFrame) -> list[str]:
        """Say which estimators the median beats, and on how many rows each opposes the vote."""
        depth, median = self.frame.loc[self.median, "depth"], self.words[self.median]
        sentences = [
            f"At {depth:.4f}, {median} is deeper than {self.with_values(beaten['depth'])}."
        ]
        if "differs" in beaten and beaten["differs"].any():
            counts = self.frame.loc[[*beaten.index, self.median], "differs"]
            (first, rows), *rest = ((self.of([x]), counted(n)) for x, n in counts.items() if n)
            first = first.replace("the", "The", 1) if first in self.words.values() else first
            clauses = [
                f"{first} departs from the posterior's vote on {rows}",
                *map(" on ".join, rest),
            ]
            sentences.append(f"{joined(clauses)}.")
        return sentences

    def ties(self, tied: pd.DataFrame) -> list[str]:
        """Say which estimators are as deep as the median, and which also decide as it does."""
        same, differing, sentences = [], {}, []
        own = self.frame.loc[self.median].filter(["differs", "differs_test"])
        for name, row in tied.iterrows() if "rows_unlike" in tied else ():
            if row["rows_unlike"]:
                differing[name] = counted(row["rows_unlike"])
            elif row.get("test_rows_unlike"):
                differing[name] = counted(row["test_rows_unlike"], "test row")
            # With several classes, two estimators can pick the same one yet differ on other pairs.
            elif row[own.index].equals(own):
                same.append(name)
        if same:
            gap = ", so any gap in held-out depth is within noise" * ("depth_heldout" in tied)
            sentences.append(f"{self.subject} makes the same decisions as {self.of(same)}{gap}.")
        if differing:
            clauses = joined(f"from {self.of([name])} on {x}" for name, x in differing.items())
            sentences.append(
                f"{self.subject} differs {clauses}, and depth cannot tell them apart"
                f"{_within_noise(tied.loc[list(differing)], ': the gap is')}."
            )
        if len(rest := tied.drop(index=[*same, *differing])):
            noise = _within_noise(rest, ",")
            sentences.append(f"{self.subject} is as deep as {self.of(rest.index)}{noise}.")
        return sentences


def _within_noise(tied: pd.DataFrame, start: str) -> str:
    return f"{start} within noise ({tied['noise'].max():.2g})" if tied["noise"].any() else ""


def _reasons(doubts: Doubts) -> list[str]:
    reasons = [] if doubts.weights is None else [doubts.weights]
    if doubts.chains is not None:
        reasons.append(
            f"the chains disagree, with {named(doubts.chains.chains)} apart from the rest"
        )
    if doubts.effective_draws is not None:
        reasons.append(f"the effective sample size is only {doubts.effective_draws:.0f}")
    if (doubts.divergences or 0) > MANY_DIVERGENCES * doubts.draws:
        reasons.append(f"the sampler had {_divergences(doubts)}")
    return reasons


def _divergences(doubts: Doubts) -> str:
    return f"{counted(doubts.divergences or 0, 'divergence')} in {doubts.draws:,} draws"


def _how_to_sample_again(doubts: Doubts) -> str:
    if doubts.weights is not None:
        return "Sample again, with NUTS or a better approximation."
    if doubts.chains is not None:
        return "Sample again, or drop a stuck chain."
    if (doubts.divergences or 0) > MANY_DIVERGENCES * doubts.draws:
        return "Sample again, with a higher target_accept or a reparameterised model."
    return "Sample again, with more draws."
