"""The numbers and the notes of the tables, for a posterior that is known only by its votes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core import losses
from pmdepth.core.arrays import Array
from pmdepth.core.chains import Chains
from pmdepth.core.depth import insensitive
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.kinds import DepthCounts
from pmdepth.core.noise import PROBES
from pmdepth.diagnostics.depths import RowDepths
from pmdepth.diagnostics.estimators import named_points
from pmdepth.diagnostics.table import Comparison, aside_note
from pmdepth.diagnostics.verdict import verdict
from pmdepth.fit.cautions import Doubts
from pmdepth.messages import listed
from pmdepth.model.frames import Frame
from pmdepth.model.outcomes import read_outcomes
from pmdepth.votes.finite import FiniteSearch
from pmdepth.votes.linear import LinearSearch
from pmdepth.votes.problem import Candidate, VoteShares
from pmdepth.votes.reading import read_test_votes
from pmdepth.votes.result import VoteMedian


class PluralityCounts(DepthCounts):
    """Depths counted from class shares. Of two classes, ``votes`` holds only the second's."""

    @classmethod
    def of(cls, votes: VoteShares, decisions: Iterable[Array]) -> PluralityCounts:
        """Count each hypothesis, given by its decision on each row."""
        depths = np.array([votes.depths(decided) for decided in decisions])
        shares = votes.shares[:, 1:] if len(votes.classes) == 2 else votes.shares
        return cls(depths, votes.ceiling, shares)

    @property
    def differs(self) -> Array:
        """Where each hypothesis passes over a class with more votes, be that a majority or not."""
        return self.depths < self.ceiling - SHARE_TIE


def agreement(
    votes: VoteShares, decided: Mapping[str, Array], delta: float
) -> dict[str, dict[str, float]]:
    """Return the depth, the rows against the vote and the excess risk of each named hypothesis."""
    counted = PluralityCounts.of(votes, decided.values())
    behind = counted.ceiling - counted.depths
    columns = {
        "depth": insensitive(counted.depths, delta),
        "differs": (behind > SHARE_TIE).sum(axis=1),
        "excess_risk": behind.mean(axis=1),
    }
    return {name: dict(zip(decided, values, strict=True)) for name, values in columns.items()}


def beside_median(
    votes: VoteShares, decided: Mapping[str, Array], depths: Array
) -> dict[str, Array]:
    """Return the extra columns that the verdict needs. The median comes first."""
    decisions, draws = np.array(list(decided.values())), _effective_draws(votes)
    unlike = (decisions != decisions[0]).sum(axis=1)
    errors = np.sqrt(np.maximum(depths * (1 - depths), 1 / draws) / draws)
    return {
        "rows_unlike": unlike,
        "depth_mcse": errors,
        "lead_error": np.hypot(errors, errors[0]),
        # On a row that two rules decide differently, the gap between their shares has a variance
        # of at most 1 over the draws. The other rows cancel.
        "tie_break_error": unlike / len(votes.index) / np.sqrt(draws),
    }


def _effective_draws(votes: VoteShares) -> float:
    """Return the least effective sample size of the closest votes. Bare shares count as exact."""
    from arviz_stats.base import array_stats

    if votes.predictions is None:
        return np.inf
    closest = np.argsort(votes.ceiling, kind="stable")[:PROBES]
    chains = Chains.of(votes.predictions[..., closest] == votes.leading[closest], votes.weights)
    sizes = array_stats.ess(np.moveaxis(chains.draws, -1, 0).astype(float), method="mean")
    return chains.size * float(np.nanmin([1, *(sizes / chains.weights.size)]))


def error_rates(decided: Mapping[str, Array], outcomes: Array) -> dict[str, float]:
    """Return the share of the outcomes that each named hypothesis gets wrong."""
    total = float(outcomes.sum())
    return {name: losses.errors(each, outcomes) / total for name, each in decided.items()}


def risk_bounds(members: int, rows: int, confidence: float) -> tuple[float, float]:
    """Bound the risk of a member that makes no error on independent rows (Antos, 2018).

    The first bound holds with the given confidence. The second is on the expected risk, and also
    needs some member to have no risk at all.
    """
    likely, expected = math.log(members / (1 - confidence)), 1 + math.log(members)
    return min(likely / rows, 1.0), min(expected / rows, 1.0)


#: The confidence of the finite-class bound.
RISK_CONFIDENCE = 0.95

_RESERVED = ("predicate_median", "fitted_to_vote", "fitted_to_labels", "erm", "erm_test", "vote")


@dataclass(frozen=True, eq=False)
class VotesSource:
    """The `DepthSource` of a result of `median_from_votes`."""

    fit: VoteMedian

    finished = True

    def compare(
        self,
        X_test: Any,
        y_test: Any,
        offset_test: Any,
        points: Mapping[str, Any] | None,
        arguments: dict[str, Any],
    ) -> Comparison:
        """Set the median beside the ordinary fits of its class, and beside the vote.

        ``arguments`` may hold ``votes_test``, the votes on ``X_test``. They are shares, or each
        draw's predictions, which are cut and weighted as the fit's were.
        """
        if offset_test is not None:
            raise TypeError("A median from votes has no offset. Leave offset_test= out.")
        votes_test = arguments.get("votes_test")
        _refuse_arguments(arguments | {"votes_test": None})
        if X_test is None and (y_test is not None or votes_test is not None):
            raise ValueError("y_test and votes_test describe the rows X_test. Pass those too.")
        fit, problem, votes = self.fit, self.fit._problem, self.fit._problem.votes
        named = self._estimators(points)
        notes = [*fit.notes, _excess_note(fit), *aside_note(len(fit.set_aside))]
        test = None if X_test is None else problem.read(X_test)
        outcomes = None
        if test is not None and y_test is not None:
            outcomes = read_outcomes(test.beside(y_test), test.index, votes.classes, what="y_test")
        bounds: dict[str, float] = {}
        if isinstance(fit._search, FiniteSearch):
            more, remarks, bounds = _minimisers(fit, fit._search, test, outcomes)
            named, notes = named | more, notes + remarks

        decided = {name: each.decided for name, each in named.items()} | {"vote": votes.leading}
        columns = agreement(votes, decided, fit.delta)
        if test is not None:
            on_test = {
                name: problem.decide(x.predict, test, repr(name)) for name, x in named.items()
            }
            if votes_test is None:
                notes.append(
                    "Pass votes_test=, the votes on X_test, to set those rows against them."
                )
            else:
                test_votes = read_test_votes(votes_test, test, votes)
                on_test["vote"] = test_votes.leading
                tested = agreement(test_votes, on_test, fit.delta)
                columns |= {f"{name}_test": values for name, values in tested.items()}
        if outcomes is not None:
            columns["error"] = error_rates(on_test, outcomes)
            notes.append(f"Errors are on the {len(outcomes):,} test rows.")
        elif fit._outcomes is not None:
            columns["error"] = error_rates(decided, fit._outcomes)
            notes.append("Errors are on the rows whose labels came with the fit.")
        frame = pd.DataFrame(columns, index=list(decided))
        judged, own = frame.drop("vote"), {name: decided[name] for name in named}
        judged = judged.assign(**beside_median(votes, own, judged["depth"].to_numpy()))
        if test is not None:
            unlike = [(on_test[name] != on_test["predicate_median"]).sum() for name in named]
            judged["test_rows_unlike"] = unlike
        draws = 0 if votes.predictions is None else votes.predictions[..., 0].size
        advice = verdict(judged, Doubts(draws, votes.divergences, votes.doubt))
        return Comparison(frame, [*notes, advice.verdict], bounds | advice._asdict())

    def depth(
        self, point: Any, X: Any, delta: float | None, pointwise: bool, arguments: dict[str, Any]
    ) -> float | pd.Series:
        """Return the depth of ``point``, by default the median, overall or on each row."""
        _refuse_arguments(arguments)
        if X is not None:
            raise ValueError(
                "A median from votes knows the votes on its own rows only. For other rows, pass "
                "them and their votes to pmd.compare, as X_test and votes_test=."
            )
        candidate = self.fit._median if point is None else self._read_point(point, "point")
        votes = self.fit._problem.votes
        depths = votes.depths(candidate.decided)
        if pointwise:
            return pd.Series(depths, index=votes.index, name="depth")
        return float(insensitive(depths, self.fit.delta if delta is None else delta))

    def row_depths(self, points: Mapping[str, Any] | None, arguments: dict[str, Any]) -> RowDepths:
        """Return the depth of each estimator on each of the fit's rows."""
        _refuse_arguments(arguments)
        votes, named = self.fit._problem.votes, self._estimators(points)
        counted = PluralityCounts.of(votes, (each.decided for each in named.values()))
        return RowDepths(list(named), counted, votes.index, self.fit.delta, votes.threshold)

    def _estimators(self, points: Mapping[str, Any] | None) -> dict[str, Candidate]:
        """Return the median, the ordinary fits of its class, and the user's ``points``."""
        given = named_points(points, _RESERVED)
        more = {name: self._read_point(x, f"the point {name!r}") for name, x in given.items()}
        return self.fit._candidates | more

    def _read_point(self, point: Any, what: str) -> Candidate:
        """Read a model or a function of the rows; or, beside a linear rule, coefficients."""
        search = self.fit._search
        if isinstance(search, LinearSearch) and not callable(getattr(point, "predict", point)):
            return search.of_coefficients(point, what)
        return self.fit._problem.candidate(point, what)


def _refuse_arguments(arguments: Mapping[str, Any]) -> None:
    """Refuse arguments that belong in `median_from_votes`, since the median is already found."""
    if given := [name for name, value in arguments.items() if value is not None]:
        raise TypeError(
            f"{listed(given)} cannot be given with a finished fit. Those that shape a median from "
            "votes belong in pmd.median_from_votes."
        )


def _excess_note(fit: VoteMedian) -> str:
    if fit.excess_risk <= SHARE_TIE:
        return "The median follows the vote on every row, so the class costs no excess risk."
    bound = "" if isinstance(fit._search, FiniteSearch) else "at most "
    return (
        f"The median disagrees with a random draw {fit.excess_risk:.4f} more often than the vote "
        f"does. Of that excess risk, {bound}{fit.approximation_error:.4f} is owed to the class."
    )


def _minimisers(
    fit: VoteMedian, search: FiniteSearch, test: Frame | None, outcomes: Array | None
) -> tuple[dict[str, Candidate], list[str], dict[str, float]]:
    """Return the empirical risk minimiser on the test rows, remarks, and the bounds that hold."""
    notes = []
    if fit._outcomes is not None:
        best, _ = search.fewest_errors(fit._outcomes)
        notes.append(
            f"erm is {_members(best)}, with the fewest errors on y. "
            "The finite-class bounds need labels that no member has seen: pass them as y_test."
        )
    if outcomes is None:
        return {}, notes or ["Pass y=, or y_test, for the empirical risk minimiser."], {}
    keys, errors = search.fewest_errors(outcomes, test)
    more = {"erm_test": search.members[keys[0]]}
    note = f"erm_test is {_members(keys)}. It was picked on y_test, which flatters its error."
    if errors:
        note += " Every member errs there, and the finite-class bounds need one that never does."
        return more, [*notes, note], {}
    likely, expected = risk_bounds(len(search.members), len(outcomes), RISK_CONFIDENCE)
    note += (
        f" If those rows are independent and no member has seen them, its risk is at most "
        f"{likely:.4f} with {RISK_CONFIDENCE:.0%} confidence. If some member is never wrong, its "
        f"expected risk is at most {expected:.4f}."
    )
    return more, [*notes, note], {"risk_bound": likely, "expected_risk_bound": expected}


def _members(keys: list[Any]) -> str:
    return f"member {keys[0]!r}" + (f" (tied with {listed(keys[1:])})" if keys[1:] else "")
