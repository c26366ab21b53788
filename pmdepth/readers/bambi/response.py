"""Read what a Bambi model predicts: the family, the link, the classes and the observed values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from formulae.terms.call import Call
from formulae.terms.call_resolver import LazyCall, LazyVariable

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.checks import require_finite
from pmdepth.model.families import LINKS, Family
from pmdepth.model.outcomes import read_class_counts, read_classes, read_outcomes
from pmdepth.model.registry import FAMILIES, GENERIC, HURDLE, ZERO_INFLATED
from pmdepth.model.table import MISSING_CURE
from pmdepth.readers.bambi.backend import parameters, response_term, trace_name
from pmdepth.readers.bambi.formula import FormulaFactor, copy_call, data_names


class Trials(NamedTuple):
    """A binomial model's trials, and the raw columns that they come from."""

    factor: FormulaFactor
    variables: frozenset[str]

    def of(self, table: pd.DataFrame) -> Array | None:
        """Return the trials of new rows; None if the rows do not say."""
        if not self.variables <= set(table.columns):
            return None
        trials = self.factor.numbers(table)[:, 0]
        require_finite(trials, repr(self.factor.name), [("row", table.index)], MISSING_CURE)
        return trials


@dataclass(frozen=True, eq=False)
class Response:
    """What a model predicts."""

    family: Family
    classes: Array | None
    #: The training response, as `read_outcomes` gives it; None if it cannot be scored.
    outcomes: Array | None
    trials: Trials | None = None
    #: The levels that a Bernoulli model counts as one failure, where there are several.
    pooled: tuple[Any, ...] = ()
    notes: tuple[str, ...] = ()
    bounds: Literal["censored", "truncated"] | None = None
    #: The columns and numbers whose sum is a row's trials; empty if there is no such sum.
    trial_terms: tuple[str | float, ...] = ()

    @classmethod
    def of(cls, model: Any, family: Family, data: pd.DataFrame) -> Response:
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
            counts = read_class_counts(values, data.index, classes, term.name)
            columns = getattr(getattr(component, "call", None), "args", ())
            return cls(family, classes, counts, trial_terms=_summands(columns, component, data))
        if family.definition.has_trials:
            trials = _trials(component, data)
            terms = _summands(trials.factor.call.args, component, data)
            return cls(family, np.arange(2), outcomes(np.arange(2)), trials, trial_terms=terms)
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
    """Label a binary response's failure and success, pooling all other levels as failure."""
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
    classes = np.array([f"not {success}", success], None if isinstance(success, str) else object)
    return Response(family, classes, None, pooled=tuple(others))


def _trials(component: Any, data: pd.DataFrame) -> Trials:
    """Copy the second argument of ``p(successes, trials)``."""
    call = component.call
    given = call.args[1] if len(call.args) > 1 else call.kwargs["trials"]
    alone = Call(LazyCall("I", [given], {}))
    variables = frozenset(alone.var_names.intersection(data.columns))
    return Trials(FormulaFactor(str(given), *copy_call(alone.call, component.env, data)), variables)


def _summands(nodes: Sequence[Any], component: Any, data: pd.DataFrame) -> tuple[str | float, ...]:
    """Return the columns and numbers that parts of a formula add up; none if they do more."""
    found: list[str | float] = []
    for node in nodes:
        own: tuple[str | float, ...] = ()
        if getattr(node, "symbol", None) == "+":
            own = _summands(node.args, component, data)
        elif isinstance(node, LazyVariable) and node.name in data:
            own = (node.name,)
        elif not data_names(node, data) and np.ndim(value := node.eval(data, component.env)) == 0:
            own = (float(value),)
        if not own:
            return ()
        found += own
    return tuple(found)


#: How the names of Bambi's classes begin, and the prefix that stands for that in the registry.
_ZEROS = {"": "", "ZeroInflated": f"{ZERO_INFLATED}_", "Hurdle": f"{HURDLE}_"}


class Target(NamedTuple):
    """The parameter of the likelihood whose linear predictor is read."""

    #: Its name in the trace.
    name: str
    family: Family
    #: Bambi's own inverse link, if the registry lacks it. The family's link is then the identity.
    inverse_link: Callable[[Array], Array] | None = None
    #: The name of a stopping-ratio model's thresholds, which are no part of its predictor.
    thresholds: str | None = None
    notes: tuple[str, ...] = ()


def read_target(model: Any, name: str) -> Target:
    """Find the family and the link of one of the likelihood's parameters."""
    own = trace_name(parameters(model)[name])
    link, kind = model.family.link[name], type(model.family)
    built_in = kind.__name__ if kind.__module__.startswith("bambi.") else None
    main = name == model.family.likelihood.parent
    registered = {
        f"{start}{each.bambi}": prefix + key
        for key, each in FAMILIES.items()
        for start, prefix in _ZEROS.items()
        if each.bambi
    }
    if main and built_in in registered:
        found = Family(registered[built_in], link.name)
        if found.definition.counts_classes and link.name == "log":
            return Target(own, Family(found.name, "softmax"))
        if found.ordered and link.name in found.definition.all_links:
            # Bambi's link gives the probability of the lower classes, and ours that of the higher.
            return Target(own, Family(found.name, LINKS[link.name].mirror or link.name))
        if link.name in found.definition.all_links:
            return Target(own, found)

    plain = Family(GENERIC, "identity")
    if main and built_in == "StoppingRatio":
        note = (
            "Predictions are of the linear predictor, without the thresholds, and not of a class."
        )
        return Target(own, plain, link.linkinv, trace_name(parameters(model)["threshold"]), (note,))
    if main and any(hasattr(model.family, x) for x in ("transform_backend_eta", "get_coords")):
        raise ValueError(
            f"The family {model.family.name!r} with the link {link.name!r} makes several "
            "probabilities of its predictor in a way of its own. Fit one of Bambi's own families "
            "and links, or take each draw's predicted class to pmd.median_from_votes."
        )
    if link.name in plain.definition.all_links:
        note = f"Predictions are of the parameter {own!r}."
        return Target(own, Family(GENERIC, link.name), notes=(note,))
    note = f"Predictions are of the linear predictor of {name!r}, on the scale of its link."
    return Target(own, plain, link.linkinv, notes=(note,))
