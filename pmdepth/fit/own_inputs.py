"""A small model as it is shipped: without the inputs that only its dropped terms use."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pmdepth.model.columns import Columns, RawForm
from pmdepth.model.expressions import Input
from pmdepth.model.scorer import Scorer
from pmdepth.model.terms import Term, Terms
from pmdepth.readers.raw import has_design_columns


def with_own_inputs(model: Scorer) -> Scorer:
    """Return a model with the same predictions, for which the dropped columns are always zero."""
    if not model.dropped:
        return model
    full = model.columns
    columns = replace(
        full, unused=frozenset(full.names[at - full.constant] for at in model.dropped)
    )
    if model.terms is None:
        return replace(model, columns=columns)
    used = (term for term in model.terms.terms if not _is_within(term, model.dropped))
    terms = replace(model.terms, terms=tuple(used))
    return replace(
        model,
        columns=columns,
        terms=terms,
        raw_form=_raw_form(model.raw_form, terms, columns),
        untranslated=model.untranslated if terms.python_calls else None,
    )


def _is_within(term: Term, columns: tuple[int, ...]) -> bool:
    own, weights = term.by_group()
    return bool(np.isin(own[weights != 0], columns).all())


def _raw_form(full: RawForm, terms: Terms, columns: Columns) -> RawForm:
    """Say how the inputs that are left relate to the design columns that are left."""
    name_at = ("",) * columns.constant + columns.names
    unchanged = not terms.matrices and all(
        not term.factors
        and term.weights is None
        and (
            term.columns < columns.constant
            or (isinstance(term.value, Input) and term.value.name == name_at[term.columns])
        )
        for term in terms.terms
    )
    if unchanged or not full.differs:
        return replace(full, relation="same")
    same_names = has_design_columns(dict.fromkeys(terms.inputs), columns)
    return replace(full, relation="same names" if same_names else "other names")
