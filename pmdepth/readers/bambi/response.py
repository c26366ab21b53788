"""The left side of a formula: the classes and the observed values."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from formulae.terms.call import Call
from formulae.terms.call_resolver import LazyCall

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.checks import require_finite
from pmdepth.model.families import Family
from pmdepth.model.frames import MISSING_CURE
from pmdepth.model.outcomes import read_class_counts, read_classes, read_outcomes
from pmdepth.model.registry import GENERIC
from pmdepth.readers.bambi.backend import response_term
from pmdepth.readers.bambi.terms import FormulaFactor, copy_call


class Trials(NamedTuple):
    """A binomial model's trials, and the raw columns that they come from."""

    factor: FormulaFactor
    variables: frozenset[str]

    def of(self, table: pd.DataFrame) -> Array | None:
        """Return the trials of new rows; None if the rows do not say."""
        if not self.variables <= set(table.columns):
            return None
        trials = self.factor.columns(table)[:, 0]
        require_finite(trials, repr(self.factor.name), [("row", table.index)], MISSING_CURE)
        return trials


@dataclass(frozen=True, eq=False)
class Response:
    """What a model predicts.

    Attributes
    ----------
    family, classes
    outcomes
        The training response, as `read_outcomes` gives it; None if it cannot be scored.
    trials
    pooled
        The levels that a Bernoulli model counts as one failure, where there are several.
    notes
    bounds
    """

    family: Family
    classes: Array | None
    outcomes: Array | None
    trials: Trials | None = None
    pooled: tuple[Any, ...] = ()
    notes: tuple[str, ...] = ()
    bounds: Literal["censored", "truncated"] | None = None

    @classmethod
    def of(cls, model: Any, family: Family, data: pd.DataFrame) -> Response:
        """Read the response of a Bambi model with these training rows."""
        term = response_term(model)
        if family.name == GENERIC:
            return cls(family, None, None)
        component, values = term.term.components[0], np.asarray(term.data)

        def outcomes(classes: Array | None = None) -> Array:
            codes = None if classes is None else np.arange(len(classes))
            return read_outcomes(values, data.index, codes, None, repr(term.name))

        if term.is_censored or term.is_truncated or term.is_constrained or term.is_weighted:
            cure = " Pass y= to score on a plain response." * family.predicts_mean
            note = (
                f"Predictions leave out the bounds or weights of {term.name}, and scores do not "
                f"use it.{cure}"
            )
            classes = np.arange(2) if family.classifies else None
            found = cls(family, classes, None, notes=(note,))
            if term.is_weighted:
                return found
            return replace(found, bounds="censored" if term.is_censored else "truncated")
        if family.definition.counts_classes:
            classes = read_classes(term.levels, len(term.levels))
            return cls(family, classes, read_class_counts(values, data.index, classes, term.name))
        if family.definition.has_trials:
            return cls(family, np.arange(2), outcomes(np.arange(2)), _trials(component, data))
        if family.definition.response == "binary":
            return replace(_binary(family, term), outcomes=outcomes(np.arange(2)))
        if family.classifies:
            classes = read_classes(component.levels, len(component.levels))
            return cls(family, classes, outcomes(classes))
        note = f"Predictions are of {term.name}, and y must be given on that scale."
        return cls(family, None, outcomes(), notes=(note,) * hasattr(component, "call"))

    @property
    def outputs(self) -> int:
        """The number of linear predictors that a row has."""
        if self.classes is None:
            return 1
        return len(self.classes) - (not self.family.unordered)


def _binary(family: Family, term: Any) -> Response:
    """Name failure and success. Unless told otherwise, Bambi's success is the first level."""
    component = term.term.components[0]
    if not term.categorical:
        return Response(family, np.arange(2).astype(np.asarray(term.data).dtype), None)
    others = [level for level in component.levels if str(level) != str(term.success)]
    if len(others) == len(component.levels):
        raise ValueError(
            f"The response {component.name!r} is never {term.success!r}; its levels are "
            f"{listed(others)}. Name one of them in the formula."
        )
    (success,) = set(component.levels) - set(others)
    if len(others) == 1:
        return Response(family, np.array([*others, success]), None)
    classes = np.array(
        [f"not {success}", success], dtype=None if isinstance(success, str) else object
    )
    return Response(family, classes, None, pooled=tuple(others))


def _trials(component: Any, data: pd.DataFrame) -> Trials:
    """Copy the second argument of ``p(successes, trials)``."""
    call = component.call
    given = call.args[1] if len(call.args) > 1 else call.kwargs["trials"]
    alone = Call(LazyCall("I", [given], {}))
    variables = frozenset(alone.var_names.intersection(data.columns))
    return Trials(FormulaFactor(str(given), *copy_call(alone.call, component.env, data)), variables)
