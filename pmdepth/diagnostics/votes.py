"""The numbers that the tables take from a result of `median_from_votes`."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.core.chains import PROBES, Chains
from pmdepth.core.depth import delta_depth
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.kinds import DepthCounts
from pmdepth.diagnostics.comparison import Comparison
from pmdepth.diagnostics.estimators import named_points
from pmdepth.fit.cautions import Doubts
from pmdepth.messages import listed
from pmdepth.model.outcomes import count_errors, read_outcomes
from pmdepth.model.table import Frame
from pmdepth.votes.finite import FiniteSearch
from pmdepth.votes.problem import Candidate, VoteShares
from pmdepth.votes.reading import read_test_votes
from pmdepth.votes.result import VoteMedian, VoteRecord, record_of


class PluralityCounts(DepthCounts):
    """Depths counted from class shares. Of two classes, ``votes`` holds only the second's."""

    @classmethod
    def of(cls, votes: VoteShares, decisions: Iterable[Array]) -> Self:
        """Count each hypothesis, given by its decision on each row."""
        depths = np.array([votes.depths(decided) for decided in decisions])
        shares = votes.shares[:, 1:] if len(votes.classes) == 2 else votes.shares
        return cls(depths, votes.ceiling, shares)

    @property
    def differs(self) -> Array:
        """Where another class has more votes than the rule's, even if not a majority."""
        return self.depths < self.ceiling - SHARE_TIE


def _agreement(votes: VoteShares, decided: Mapping[str, Array], delta: float) -> pd.DataFrame:
    """Return the depth, the rows against the vote and the excess risk of each named rule."""
    counted = PluralityCounts.of(votes, decided.values())
    columns = {
        "depth": delta_depth(counted.depths, delta),
        "differs": counted.differs.sum(axis=1),
        "excess_risk": (counted.ceiling - counted.depths).mean(axis=1),
    }
    return pd.DataFrame(columns, index=list(decided))


def _beside_median(
    votes: VoteShares, decided: Mapping[str, Array], depths: Array
) -> dict[str, Array]:
    """Return the extra columns that the verdict needs. The median comes first."""
    unlike, draws = _unlike_first(decided), _effective_draws(votes)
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
    """Return the least effective sample size on the most divided rows; infinite for shares."""
    from arviz_stats.base import array_stats

    if votes.predictions is None:
        return np.inf
    closest = np.argsort(votes.ceiling, kind="stable")[:PROBES]
    chains = Chains.of(votes.predictions[..., closest] == votes.leading[closest], votes.weights)
    sizes = array_stats.ess(np.moveaxis(chains.draws, -1, 0).astype(float), method="mean")
    return chains.size * float(np.nanmin([1, *(sizes / chains.weights.size)]))


#: The confidence of the bound on the risk of ``erm_test``, the best of a finite set of models.
RISK_CONFIDENCE = 0.95

_RESERVED = ("predicate_median", "fitted_to_vote", "fitted_to_labels", "erm", "erm_test", "vote")


def compare_votes(
    fit: VoteMedian,
    X_test: Any,
    y_test: Any,
    points: Mapping[str, Any] | None,
    arguments: dict[str, Any],
) -> Comparison:
    """Compare the median with ordinary fits of the same kind of rule, and with the vote.

    ``arguments`` may hold ``votes_test``, the votes on ``X_test``. They are shares, or each draw's
    predictions, which get the same threshold and weights as the fit's.
    """
    fit, votes_test = fit.estimator("predicate_median"), arguments.get("votes_test")
    record = read_record(fit, arguments | {"votes_test": None})
    if X_test is None and (y_test is not None or votes_test is not None):
        raise ValueError("y_test and votes_test describe the rows X_test. Pass those too.")
    problem, votes, named = record.problem, record.problem.votes, rules_of(record, points)
    notes = [*fit.notes, _excess_note(fit, exact=isinstance(record.search, FiniteSearch))]
    test, outcomes = None if X_test is None else problem.read(X_test), None
    if test is not None and y_test is not None:
        outcomes = read_outcomes(test.pairable(y_test), test.index, votes.classes, what="y_test")
    bounds: dict[str, float] = {}
    if isinstance(record.search, FiniteSearch):
        more, remarks, bounds = _minimisers(record.search, record.outcomes, test, outcomes)
        named, notes = named | more, notes + remarks

    own = {name: each.decided for name, each in named.items()}
    decided = own | {"vote": votes.leading}
    frame = _agreement(votes, decided, fit.delta)
    extra = _beside_median(votes, own, frame["depth"].to_numpy()[:-1])
    if test is not None:
        on_test = {name: problem.decide(x.predict, test, repr(name)) for name, x in named.items()}
        extra["test_rows_unlike"] = _unlike_first(on_test)
        if votes_test is None:
            notes.append("Pass votes_test=, the votes on X_test, to set those rows against them.")
        else:
            test_votes = read_test_votes(votes_test, test, votes)
            on_test["vote"] = test_votes.leading
            frame = frame.join(_agreement(test_votes, on_test, fit.delta).add_suffix("_test"))
    if outcomes is not None:
        frame["error"] = _error_rates(on_test, outcomes)
        notes.append(f"Errors are on the {len(outcomes):,} test rows.")
    elif record.outcomes is not None:
        frame["error"] = _error_rates(decided, record.outcomes)
        notes.append("Errors are on the rows whose labels came with the fit.")
    draws = 0 if votes.predictions is None else votes.predictions[..., 0].size
    doubts = Doubts(draws, votes.divergences, votes.doubt)
    return Comparison(frame, extra, "predicate_median", len(fit.set_aside), doubts, notes, bounds)


def read_record(fit: VoteMedian, arguments: Mapping[str, Any]) -> VoteRecord:
    """Return what is behind the median. Refuse other rows, and arguments that would shape it."""
    if given := [x for x, value in arguments.items() if value is not None and x != "X"]:
        raise TypeError(
            f"{listed(given)} cannot be given with a finished fit. Those that shape a median from "
            "votes belong in pmd.median_from_votes."
        )
    if arguments.get("X") is not None:
        raise ValueError(
            "A median from votes knows the votes on its own rows only. For other rows, pass "
            "them and their votes to pmd.compare, as X_test and votes_test=."
        )
    return record_of(fit)


def rules_of(record: VoteRecord, points: Mapping[str, Any] | None) -> dict[str, Candidate]:
    """Return the median, ordinary fits of the same kind of rule, and the user's ``points``."""
    given = named_points(points, _RESERVED).items()
    return record.rules | {name: record.rule(x, f"the point {name!r}") for name, x in given}


def _error_rates(decided: Mapping[str, Array], outcomes: Array) -> pd.Series:
    return pd.Series({x: count_errors(y, outcomes) for x, y in decided.items()}) / outcomes.sum()


def _unlike_first(decided: Mapping[str, Array]) -> Array:
    """Count the rows that each rule decides otherwise than the first, which is the median."""
    decisions = np.array(list(decided.values()))
    return (decisions != decisions[0]).sum(axis=1)


def _excess_note(fit: VoteMedian, exact: bool) -> str:
    if fit.excess_risk <= SHARE_TIE:
        return "The median follows the vote on every row, so it has no excess risk."
    bound = "" if exact else "at most "
    return (
        f"The median disagrees with a random draw {fit.excess_risk:.4f} more often than the vote "
        f"does. The least excess risk of any such rule is {bound}{fit.approximation_error:.4f}."
    )


def _minimisers(
    search: FiniteSearch, own: Array | None, test: Frame | None, outcomes: Array | None
) -> tuple[dict[str, Candidate], list[str], dict[str, float]]:
    """Return the empirical risk minimiser on the test rows, remarks, and the bounds that hold."""
    notes = []
    if own is not None:
        best, _ = search.fewest_errors(own)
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
    # The two bounds for a member that makes no error on independent rows are from Antos (2018).
    likely = min(math.log(len(search.members) / (1 - RISK_CONFIDENCE)) / len(outcomes), 1.0)
    expected = min((1 + math.log(len(search.members))) / len(outcomes), 1.0)
    note += (
        f" If those rows are independent and no member has seen them, its risk is at most "
        f"{likely:.4f} with {RISK_CONFIDENCE:.0%} confidence. If some member is never wrong, its "
        f"expected risk is at most {expected:.4f}."
    )
    return more, [*notes, note], {"risk_bound": likely, "expected_risk_bound": expected}


def _members(keys: list[Any]) -> str:
    return f"member {keys[0]!r}" + (f" (tied with {listed(keys[1:])})" if keys[1:] else "")
