"""The verdict in plain words: what to do and why, and notes on how the estimators compare."""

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

#: The most estimators that the verdict names in its advice, and in a reason. The notes name all.
MOST_ADVISED, MOST_IN_A_REASON = 4, 2

#: The notes end with these words and a list, if the advice cannot name them all.
ALL_TO_SHIP = "These may be shipped"

_SHALLOW = "No single model here stands for the posterior: each depth is below 1/e."
_UNSOUND = "The fault lies in the fitted posterior, and no other model from it may be used either."
_WITHIN_NOISE = "It is no worse beyond noise."

#: The columns by which one estimator can beat another on draws, as a sentence names them.
_MEASURES = {
    "depth": "depth",
    "depth_heldout": "depth on held-out draws",
    "depth_value": "depth at every threshold at once",
}


class Verdict(NamedTuple):
    """The advice with at most two more sentences, the estimators to ship, and further notes."""

    text: str
    ship: list[Any]
    notes: list[str]
    #: Each reason not to rely on the draws, or on any one model. Few divergences come last.
    doubts: list[str]


def verdict(frame: pd.DataFrame, doubts: Doubts, median: str = "predicate_median") -> Verdict:
    """Advise which estimators to ship, or what to do instead.

    ``frame`` is as for `judge`, and ``median`` names its row for the median with all the terms.
    """
    judged = judge(frame, median, doubts.effective_draws)
    words = _Wording(frame, median)
    faults = _faults(doubts, too_few=judged is None)
    shallow = [_SHALLOW] if frame["depth"].max() < DEEP else []
    diverged = []
    if 0 < (doubts.divergences or 0) <= MANY_DIVERGENCES * doubts.draws:
        diverged = [f"First find out why sampling had {_divergences(doubts)}."]
    rest = [*faults, *shallow, *([] if judged is None else words.findings(judged))]

    ship: list[Any] = []
    if judged is None or faults:
        cure = next(iter(faults.values()))
        advice, reasons = f"{cure}, and do not rely on this comparison.", [*faults, *shallow]
    elif shallow:
        advice, reasons = "Predict with all the draws.", shallow
    else:
        ship = judged.ship
        either = ("", "either ", "any of ")[min(len(ship), 3) - 1]
        advice = f"Ship {either}{words.of(ship, 'or', MOST_ADVISED)}."
        reasons = words.reasons(judged)
        if len(ship) > MOST_ADVISED:
            rest.append(f"{ALL_TO_SHIP}: {words.of(ship)}.")
        if words.small and "predicate_median" not in ship:
            rest.append("If only a small model will do, pmd.plot_terms shows what each term gains.")
    said = [advice, *reasons[: 2 - len(diverged)], *diverged]
    note = " ".join(sentence for sentence in rest if sentence not in said)
    return Verdict(
        f"Verdict: {' '.join(said)}", ship, [note] if note else [], [*faults, *shallow, *diverged]
    )


class Standing(NamedTuple):
    """Whether one model may be used: "yes", "no" or "perhaps", then the same in sentences."""

    answer: str
    headline: str
    reasons: list[str]


def standing(table: pd.DataFrame, name: Any, on_test_rows: str) -> Standing:
    """Judge one row of a table of `compare`, for a reviewer who has that model alone to sign.

    ``on_test_rows`` is the answer that the test rows give.
    """
    ship, doubts, depths = table.attrs["ship"], table.attrs["doubts"], table["depth"]
    has_small = "full_median" in table.index
    if not ship:
        return Standing("no", "This model should not be used.", [_UNSOUND, *doubts])
    if has_small and name == "predicate_median":
        own, full = depths[[name, "full_median"]]
        reason = (
            f"It leaves out terms. Its depth, the agreement with the posterior, is {own:.4f}, and "
            f"that of the model with all the terms is {full:.4f}."
        )
        found = Standing("perhaps", "This small model may be used, at a price.", [reason])
        if name in ship:
            found = Standing("yes", "This small model may be used.", [reason, _WITHIN_NOISE])
    elif name in ship:
        reason = "No other model tried agrees better with the posterior, beyond noise."
        found = Standing("yes", "This model may be used.", [reason])
    else:
        # If depth does not tell the two apart, name the measure in which this one trails most.
        columns = table.columns.intersection(list(_MEASURES))
        gaps = table.loc[ship[0], columns] - table.loc[name, columns]
        noise = VERDICT_ERRORS * np.hypot(*table.loc[[ship[0], name], "depth_mcse"])
        column = "depth" if gaps["depth"] > noise else gaps.idxmax()
        reason = (
            f"It agrees less well with the posterior than {in_words(ship[0], has_small)} does: its "
            f"{_MEASURES[column]} is {table.loc[name, column]:.4f}, against "
            f"{table.loc[ship[0], column]:.4f}."
        )
        return Standing("no", "This model should not be used.", [reason, *doubts])
    if on_test_rows == "no":
        headline = "This model should not be used until its errors on the test rows are explained."
        return Standing("no", headline, [*found.reasons, *doubts])
    if on_test_rows == "perhaps":
        headline = f"{found.headline[:-1]}, but the test rows do not confirm it."
        return Standing("perhaps", headline, found.reasons + doubts)
    return found._replace(answer="perhaps", reasons=found.reasons + doubts) if doubts else found


def in_words(name: Any, beside_small: bool) -> str:
    """Return an estimator's name as a sentence has it. That of a user's point stays as it is."""
    return (_IN_WORDS | (_BESIDE_SMALL if beside_small else {})).get(name, str(name))


class _Wording(NamedTuple):
    """Puts a `Judgement` into sentences. Past ``most`` estimators, a sentence only counts them."""

    frame: pd.DataFrame
    median: str

    @property
    def small(self) -> bool:
        return self.median == "full_median"

    @property
    def subject(self) -> str:
        return self.of([self.median]).capitalize()

    def of(self, names: Iterable[Any], word: str = "and", most: int | None = None) -> str:
        return _at_most([in_words(name, self.small) for name in names], word, most)

    def with_values(self, values: pd.Series, most: int | None = None) -> str:
        return _at_most([f"{self.of([name])} ({x:.4f})" for name, x in values.items()], "and", most)

    def findings(self, judged: Judgement) -> list[str]:
        """Say in full how each estimator stands against the median."""
        return [
            *self.price(),
            *self.wins(judged.beaten),
            *self.losses(judged.better),
            *self.ties(judged.tied),
            *self.tie_break(judged.tie_break),
        ]

    def reasons(self, judged: Judgement) -> list[str]:
        """Give short reasons for the advice: any tie, then why the user's own fit is left out."""
        tie = []
        if len(judged.ship) > 1:
            same = set(judged.ship) <= {self.median, *self.deciding_alike(judged.tied)}
            tie = [f"They tie in depth, {'and decide alike' if same else 'within noise'}."]
        price = self.price() if "predicate_median" in judged.beaten.index else []
        others = judged.beaten.drop(index="predicate_median", errors="ignore")
        wins = self.wins(others, MOST_IN_A_REASON)
        broken = self.tie_break(judged.tie_break, MOST_IN_A_REASON)
        own_trails = "predicate_median" in judged.tie_break.index[1:]
        rest = [*broken, *wins] if own_trails else [*wins, *broken]
        return [*tie, *price, *self.losses(judged.better, MOST_IN_A_REASON), *rest]

    def price(self) -> list[str]:
        """Say what a small model loses in depth."""
        depths = self.frame.loc[["predicate_median", self.median], "depth"]
        text = "The small model has depth {:.4f}, and the full median {:.4f}."
        return [text.format(*depths)] if self.small else []

    def wins(self, beaten: pd.DataFrame, most: int | None = None) -> list[str]:
        if not len(beaten):
            return []
        depth, others = self.frame.loc[self.median, "depth"], beaten["depth"]
        median = self.of([self.median])
        return [f"At {depth:.4f}, {median} is deeper than {self.with_values(others, most)}."]

    def losses(self, better: pd.DataFrame, most: int | None = None) -> list[str]:
        if not len(better):
            return []
        on_all_draws = (better["depth"] > self.frame.loc[self.median, "depth"]).all()
        where = "" if on_all_draws else " on held-out draws"
        return [f"{self.subject} is shallower than {self.of(better.index, most=most)}{where}."]

    def tie_break(self, values: pd.Series, most: int | None = None) -> list[str]:
        if not len(values):
            return []
        best, rest = self.of(values.index[:1]), self.of(values.index[1:], most=most)
        return [f"At a tied depth, {best} does better than {rest} in {values.name}."]

    def deciding_alike(self, tied: pd.DataFrame) -> list[Any]:
        """Return those that decide every row, and every test row, as the median does."""
        if "rows_unlike" not in tied:
            return []
        # With several classes, two estimators can pick the same one yet differ on other pairs.
        own = self.frame.loc[self.median].filter(["differs", "differs_test"])
        unlike = tied.filter(["rows_unlike", "test_rows_unlike"]).any(axis=1)
        return tied.index[~unlike & (tied[own.index] == own).all(axis=1)].tolist()

    def ties(self, tied: pd.DataFrame) -> list[str]:
        """Say which estimators are as deep as the median, and which also decide as it does."""
        same, differing, sentences = self.deciding_alike(tied), {}, []
        for name, row in tied.iterrows():
            if row.get("rows_unlike"):
                differing[name] = counted(row["rows_unlike"])
            elif row.get("test_rows_unlike"):
                differing[name] = counted(row["test_rows_unlike"], "test row")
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


def _at_most(phrases: list[str], word: str, most: int | None) -> str:
    if most is not None and len(phrases) > most:
        phrases = [*phrases[: most - 1], counted(len(phrases) - most + 1, "other")]
    return joined(phrases, word)


def _within_noise(tied: pd.DataFrame, start: str) -> str:
    return f"{start} within noise ({tied['noise'].max():.2g})" if tied["noise"].any() else ""


def _faults(doubts: Doubts, too_few: bool) -> dict[str, str]:
    """Return each reason not to rely on the draws with its cure, the gravest first."""
    faults, more = {}, "Sample again with more draws"
    if (weights := doubts.weights) is not None:
        reason = f"{weights[0].upper()}{weights[1:]}."
        # Moves that still diverge at smaller steps show a funnel, on which NUTS fails too.
        funnel = "Fit a reparameterised model"
        other = "Sample again with NUTS or a better approximation"
        faults[reason] = funnel if doubts.divergences else other
    if doubts.chains is not None:
        reason = f"The chains disagree, with {named(doubts.chains.chains)} apart from the rest."
        faults[reason] = "Sample again or drop a stuck chain"
    if (doubts.divergences or 0) > MANY_DIVERGENCES * doubts.draws:
        reason = f"Sampling had {_divergences(doubts)}."
        faults[reason] = "Sample again with a higher target_accept or a reparameterised model"
    if doubts.effective_draws is not None:
        faults[f"The effective sample size is only {doubts.effective_draws:.0f}."] = more
    if too_few:
        faults["The draws are too few to tell a real difference in depth from noise."] = more
    return faults


def _divergences(doubts: Doubts) -> str:
    return f"{counted(doubts.divergences or 0, 'divergence')} in {doubts.draws:,} draws"
