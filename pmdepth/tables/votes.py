"""`compare` and `depth` for a result of `median_from_votes`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core import losses
from pmdepth.core.depth import insensitive
from pmdepth.core.draws import SHARE_TIE
from pmdepth.inputs.frames import Frame
from pmdepth.inputs.outcomes import read_outcomes
from pmdepth.inputs.points import as_vector
from pmdepth.scoring.arrays import Array
from pmdepth.scoring.messages import listed
from pmdepth.tables.arguments import read_points
from pmdepth.tables.table import aside_note, table
from pmdepth.votes.finite import Finite, risk_bounds
from pmdepth.votes.linear import Linear
from pmdepth.votes.problem import Candidate
from pmdepth.votes.reading import read_test_votes
from pmdepth.votes.result import VoteMedian
from pmdepth.votes.shares import VoteShares

#: The confidence of the finite-class bound.
CONFIDENCE = 0.95

_RESERVED = ("predicate_median", "fitted_to_vote", "fitted_to_labels", "erm", "erm_test", "vote")


def compare_votes(
    fit: VoteMedian,
    X_test: Any = None,
    y_test: Any = None,
    points: Mapping[str, Any] | None = None,
    *,
    votes_test: Any = None,
) -> pd.DataFrame:
    """Set the median beside the same class's ordinary fits, and beside the vote.

    ``points`` are fitted models or functions of the rows. ``votes_test`` are the votes on
    ``X_test``: shares, or each draw's predictions, which are cut and weighted as the fit's were.
    """
    if X_test is None and (y_test is not None or votes_test is not None):
        raise ValueError("y_test and votes_test describe the rows X_test. Pass those too.")
    election, poll = fit._election, fit._election.poll
    named, notes = contenders(fit, points), [*fit.notes, _excess_note(fit)]
    notes += aside_note(len(fit.set_aside))
    test = None if X_test is None else election.read(X_test)
    outcomes = None
    if test is not None and y_test is not None:
        outcomes = read_outcomes(test.beside(y_test), test.index, poll.classes, what="y_test")
    bounds: dict[str, float] = {}
    if isinstance(fit._field, Finite):
        more, remarks, bounds = _minimisers(fit, fit._field, test, outcomes)
        named, notes = named | more, notes + remarks

    decided = {name: each.decided for name, each in named.items()} | {"vote": poll.elected}
    columns = _agreement(poll, decided, fit.delta, ("depth", "differs", "excess_risk"))
    if test is not None:
        on_test = {name: election.decide(x.predict, test, repr(name)) for name, x in named.items()}
        if votes_test is None:
            notes.append("Pass votes_test=, the votes on X_test, to set those rows against them.")
        else:
            held_out = read_test_votes(votes_test, test, poll)
            on_test["vote"] = held_out.elected
            names = ("depth_test", "differs_test", "excess_risk_test")
            columns |= _agreement(held_out, on_test, fit.delta, names)
    if outcomes is not None:
        columns["error"] = {name: _error(each, outcomes) for name, each in on_test.items()}
        notes.append(f"Errors are on the {len(outcomes):,} test rows.")
    elif fit._outcomes is not None:
        columns["error"] = {name: _error(each, fit._outcomes) for name, each in decided.items()}
        notes.append("Errors are on the rows whose labels came with the fit.")

    formats = {name: ".0f" if name.startswith("differs") else ".4f" for name in columns}
    result = table(pd.DataFrame(columns, index=list(decided)), notes, formats)
    result.attrs.update(bounds)
    return result


def depth_of_votes(
    fit: VoteMedian,
    point: Any = None,
    *,
    X: Any = None,
    delta: float | None = None,
    pointwise: bool = False,
) -> float | pd.Series:
    """Count the depth of the median, or of ``point``, on the rows that were voted on."""
    if X is not None:
        raise ValueError(
            "A median from votes knows the votes on its own rows only. For other rows, pass them "
            "and their votes to pmd.compare, as X_test and votes_test=."
        )
    candidate = fit._median if point is None else _candidate(fit, point, "point")
    poll = fit._election.poll
    depths = poll.depths(candidate.decided)
    if pointwise:
        return pd.Series(depths, index=poll.index, name="depth")
    return float(insensitive(depths, fit.delta if delta is None else delta))


def contenders(fit: VoteMedian, points: Mapping[str, Any] | None) -> dict[str, Candidate]:
    """Return the median, the class's ordinary fits, and the user's ``points``."""
    given = read_points(points, _RESERVED)
    more = {name: _candidate(fit, x, f"the point {name!r}") for name, x in given.items()}
    return fit._candidates | more


def require_finished(arguments: Mapping[str, Any]) -> None:
    """Refuse arguments that come too late to shape a median from votes."""
    if given := [name for name, value in arguments.items() if value is not None]:
        raise TypeError(
            f"{listed(given)} cannot be given with a finished fit. Those that shape a median from "
            "votes belong in pmd.median_from_votes."
        )


def _candidate(fit: VoteMedian, point: Any, what: str) -> Candidate:
    """Read a model or a function of the rows; or, beside a linear rule, coefficients."""
    if isinstance(fit._field, Linear) and not callable(getattr(point, "predict", point)):
        point = fit._field.model(as_vector(fit.hypothesis._linear_model.coefficients, point, what))
    return fit._election.candidate(point, what)


def _agreement(
    poll: VoteShares, decided: dict[str, Array], delta: float, names: tuple[str, str, str]
) -> dict[str, dict[str, float]]:
    """Return, under three names, the depth, the rows against the vote and the excess risk."""
    depths = np.array([poll.depths(each) for each in decided.values()])
    behind = poll.ceiling - depths
    values = insensitive(depths, delta), (behind > SHARE_TIE).sum(axis=1), behind.mean(axis=1)
    return {
        name: dict(zip(decided, column, strict=True))
        for name, column in zip(names, values, strict=True)
    }


def _error(decided: Array, outcomes: Array) -> float:
    return losses.errors(decided, outcomes) / float(outcomes.sum())


def _excess_note(fit: VoteMedian) -> str:
    if fit.excess_risk <= SHARE_TIE:
        return "The median follows the vote on every row, so the class costs no excess risk."
    bound = "" if isinstance(fit._field, Finite) else "at most "
    return (
        f"The median disagrees with a random draw {fit.excess_risk:.4f} more often than the vote "
        f"does. Of that excess risk, {bound}{fit.approximation_error:.4f} is owed to the class."
    )


def _minimisers(
    fit: VoteMedian, field: Finite, test: Frame | None, outcomes: Array | None
) -> tuple[dict[str, Candidate], list[str], dict[str, float]]:
    """Return the empirical risk minimiser on the test rows, remarks, and the bounds that hold."""
    notes = []
    if fit._outcomes is not None:
        notes.append(
            f"erm is {_members(field.least_wrong(fit._outcomes)[0])}, with the fewest errors on y. "
            "The finite-class bounds need labels that no member has seen: pass them as y_test."
        )
    if outcomes is None:
        return {}, notes or ["Pass y=, or y_test, for the empirical risk minimiser."], {}
    keys, errors = field.least_wrong(outcomes, test)
    more = {"erm_test": field.members[keys[0]]}
    note = f"erm_test is {_members(keys)}. It was picked on y_test, which flatters its error."
    if errors:
        note += " Every member errs there, and the finite-class bounds need one that never does."
        return more, [*notes, note], {}
    likely, expected = risk_bounds(len(field.members), len(outcomes), CONFIDENCE)
    note += (
        f" If those rows are independent and no member has seen them, its risk is at most "
        f"{likely:.4f} with {CONFIDENCE:.0%} confidence. If some member is never wrong, its "
        f"expected risk is at most {expected:.4f}."
    )
    return more, [*notes, note], {"risk_bound": likely, "expected_risk_bound": expected}


def _members(keys: list[Any]) -> str:
    return f"member {keys[0]!r}" + (f" (tied with {listed(keys[1:])})" if keys[1:] else "")
