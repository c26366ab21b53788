"""Grouping the coefficients into the terms that a user would count."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array, dense
from pmdepth.core.outliers import MAX_RANK
from pmdepth.messages import listed
from pmdepth.model.designs import Design
from pmdepth.model.labels import locate
from pmdepth.model.scorer import Scorer
from pmdepth.model.terms import Terms
from pmdepth.readers.model_data import ModelData

#: A variable in a formula's term: a word that is not a function, a module or a keyword argument.
_VARIABLE = re.compile(r"\b[^\W\d]\w*\b(?!\s*[(=.])")


class CountedTerms(NamedTuple):
    """The design columns of each term, by name."""

    columns: dict[str, Array]
    #: The columns of the intercept, which is not counted as a term.
    free: Array
    #: Each term's other names: the labels of its coefficients, and in a formula its variables.
    spellings: dict[str, set[str]]

    def named(self, names: Any, option: str) -> list[str]:
        """Return the terms that ``keep`` or ``exclude`` names. ``beta[2]`` may be named as 2.

        A variable that is in several terms of a formula excludes them all, but cannot keep one.
        """
        if isinstance(names, str) or not np.iterable(names):
            names = [] if names is None else [names]
        own = list(self.columns)
        coordinates = [name.partition("[")[2].removesuffix("]") for name in own]
        given = pd.Index(list(names), dtype=object, tupleize_cols=False)
        found = np.where((at := locate(own, given)) >= 0, at, locate(coordinates, given))
        named: set[str] = set()
        for name, at in zip(given, found, strict=True):
            terms = [own[at]] if at >= 0 else []
            if option == "exclude" or not terms:
                terms += self._spelt(name)
            if not terms:
                raise ValueError(
                    f"{option} names {name!r}, but the terms are {listed(own)}. An intercept "
                    "always stays, and cannot be named."
                )
            if option == "keep" and len(terms) > 1:
                raise ValueError(
                    f"keep names {name!r}, which is in {listed(terms)}. Name the term."
                )
            named.update(terms)
        return [name for name in own if name in named]

    def _spelt(self, name: Any) -> list[str]:
        """Return the terms that have this other name."""
        wanted = _plain(str(name))
        return [x for x, others in self.spellings.items() if wanted in map(_plain, {x, *others})]


def counted_terms(data: ModelData) -> CountedTerms:
    """Return a formula's terms, or else the design's columns.

    In a PyMC model, a variable of which each row uses just one entry is a group effect, and counts
    as one term. So does any variable of thousands of entries. With no named intercept, a constant
    column is one.
    """
    columns, layout = data.columns, data.columns.layout
    names: Sequence[str] = ("",) * columns.constant + columns.names
    by_variable = {x: np.unique(layout.columns[at]) for x, at in data.coefficients.slices.items()}
    blocks = data.design.in_blocks(partial(_patterns, list(by_variable.values())))
    lowest, highest, most_used = (np.array(each) for each in zip(*blocks, strict=True))
    constant = (lowest.min(axis=0) == highest.max(axis=0)) & (lowest[0] != 0)
    formula = data.formula_terms
    free = np.arange(int(columns.constant))
    if not columns.constant and not formula:
        free = _intercept(data, names, np.flatnonzero(constant))
    terms: dict[str, Array] = {}
    for (variable, own), used in zip(by_variable.items(), most_used.max(axis=0), strict=True):
        own = np.setdiff1d(own, free)
        is_group = len(own) > MAX_RANK or (data.model is not None and len(own) > 1 and used <= 1)
        if len(own) and (variable in formula or is_group):
            terms[formula.get(variable, variable)] = own
        else:
            terms |= {names[at]: np.array([at]) for at in own}
    terms = _with_further_columns(data, terms)
    labels = np.array(data.coefficients.labels, dtype=object)
    spellings = {name: set(labels[np.isin(layout.columns, own)]) for name, own in terms.items()}
    for name in spellings.keys() & formula.values():
        spellings[name].update(_VARIABLE.findall(name))
    return CountedTerms(terms, free, spellings)


def explained_terms(data: ModelData, model: Scorer) -> dict[str, Array]:
    """Return the columns of each term that a model uses, as `explain` shows them.

    These are the `counted_terms`, except that a variable's columns make one term if they all depend
    on the same inputs, as the basis of a spline does, or are all picked by levels.
    """
    counted = counted_terms(data).columns
    terms = {name: own for name, own in counted.items() if not np.isin(own, model.dropped).all()}
    for variable, part in data.coefficients.slices.items():
        columns = np.unique(data.columns.layout.columns[part])
        split = [name for name, own in terms.items() if len(own) == 1 and own[0] in columns]
        if model.terms is None or len(split) < 2:
            continue
        fillers = [x for x in model.terms.terms if np.isin(x.columns, columns).any()]
        inputs = {frozenset(Terms((x,), (), 0).inputs) for x in fillers} - {frozenset()}
        if len(inputs) == 1 or all(x.factors for x in fillers):
            terms[variable] = np.concatenate([terms.pop(name) for name in split])
    return dict(sorted(terms.items(), key=lambda term: term[1].min()))


def _intercept(data: ModelData, names: Sequence[str], constant: Array) -> Array:
    """Choose among constant columns the first that is named as an intercept, or else the first.

    A column whose coefficient is zero in every draw comes last.
    """

    def rank(at: int) -> tuple[bool, bool]:
        unused = not data.draws[..., data.columns.layout.columns == at].any()
        return unused, names[at].strip("()_").lower() not in ("intercept", "const", "constant")

    return np.array(sorted(constant, key=rank)[:1], dtype=int)


def _plain(name: str) -> str:
    """Drop the spaces of a name, and the brackets that a formula puts round a group term."""
    name = name.replace(" ", "")
    return name[1:-1] if name.startswith("(") and name.endswith(")") else name


def _with_further_columns(data: ModelData, terms: dict[str, Array]) -> dict[str, Array]:
    """In discrete choice, join the columns that one coefficient multiplies into one term."""
    layout, joined = data.columns.layout, {}
    for name, own in terms.items() if layout.further else ():
        used = np.isin(layout.columns, own)
        more = [x.columns[used & x.loadings.any(axis=1)] for x in layout.further]
        alone = used.sum() == 1 and any(map(len, more))
        joined[data.coefficients.labels[used.argmax()] if alone else name] = np.hstack([own, *more])
    return joined or terms


def _patterns(groups: list[Array], design: Design) -> tuple[Array, Array, list[int]]:
    """Return each column's least and greatest value, and a count for each group of columns.

    The count is the most non-zero entries that any row has in that group.
    """
    matrix = design.matrix
    used = [int((matrix[:, group] != 0).sum(axis=1).max()) for group in groups]
    return dense(matrix.min(axis=0)), dense(matrix.max(axis=0)), used
