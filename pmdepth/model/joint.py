"""Joining the predictors of several parameters, such as a rate and a share of zeros."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pmdepth.core.layout import Layout
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.columns import RowLabels
from pmdepth.model.designs import Design
from pmdepth.model.expressions import Apply, Expression, Parameter, Polynomial, walk
from pmdepth.model.formulas import FormulaPredictor
from pmdepth.model.linear_predictor import LinearPredictor
from pmdepth.model.predictor import Predictor
from pmdepth.model.rows import RowOptions
from pmdepth.model.scorer import Scorer
from pmdepth.model.terms import Term, Terms


def can_join(model: Predictor) -> bool:
    """Whether a model has one predictor, and terms that give it on any row."""
    if not isinstance(model, LinearPredictor):
        return model.n_outputs == 1 and model.untranslated is None
    terms, layout = model.terms, model.columns.layout
    whole = model.untranslated is None and not model.dropped and not layout.further
    return terms is not None and whole and layout.outputs == 1 and not terms.own_effects


def joined(model: Scorer, parameters: Mapping[str, Scorer]) -> Scorer:
    """Add to a model an output for each other parameter, with that parameter's design columns."""
    if not parameters:
        return model
    scorers = [model, *parameters.values()]
    vector = np.concatenate([x.vector for x in scorers])
    families = {name: x.family for name, x in parameters.items()}
    if not model.is_linear:
        formulas = _joined_formulas([x.predictor.formula for x in scorers], list(parameters))
        return replace(
            model, predictor=replace(formulas, parameters=families, example=vector), vector=vector
        )
    parts = [x.linear for x in scorers]
    row_labels = RowLabels(tuple(dim for x in parts for dim in x.columns.row_labels.dims))
    coords = {dim: labels for x in parts for dim, labels in x.coefficients.coords.items()}
    each = [x.terms for x in parts if x.terms is not None]
    starts = np.cumsum([0, *(x.width for x in each)]).tolist()
    moved = [(x, start) for own, start in zip(each, starts, strict=False) for x in own.terms]
    placed = tuple(replace(x, columns=np.asarray(x.columns + start)) for x, start in moved)
    terms = _with_inputs_of(each, placed, [x.offsets[0] for x in each], starts[-1])
    layouts = [x.columns.layout for x in parts]
    layout = Layout(
        np.concatenate([x.columns + start for x, start in zip(layouts, starts, strict=False)]),
        np.vstack([x.loadings * own for x, own in zip(layouts, np.eye(len(parts)), strict=True)]),
    )
    main = parts[0]
    predictor = replace(
        main.translated(terms),
        coefficients=replace(main.coefficients, coords=coords),
        columns=replace(main.columns, layout=layout, row_labels=row_labels),
        parameters=families,
    )
    return replace(model, predictor=predictor, vector=vector)


def _joined_formulas(parts: Sequence[FormulaPredictor], names: Sequence[str]) -> FormulaPredictor:
    """Return the first formula with the others as outputs. Each has its own copy of a variable."""
    formulas, dims, start = [], dict[str, tuple[str, ...]](), 0
    for part, prefix in zip(parts, ["", *(f"{name}." for name in names)], strict=True):
        formulas.append(_moved(part.terms.offsets[0], start))
        dims |= {prefix + name: own for name, own in part.coefficients.dims.items()}
        start += part.coefficients.size
    coords = {dim: labels for x in parts for dim, labels in x.coefficients.coords.items()}
    return replace(
        parts[0],
        coefficients=Coefficients(dims, coords),
        formulas=_with_inputs_of([x.terms for x in parts], (), formulas, 0),
        row_labels=RowLabels(tuple(dim for x in parts for dim in x.row_labels.dims)),
    )


def _moved(formula: Expression, start: int) -> Expression:
    """Return a formula whose parameters lie from ``start`` on in a longer vector."""
    new: dict[Expression, Expression] = {}
    for part in sorted(walk(formula), key=lambda x: x.nesting):
        if isinstance(part, Parameter):
            new[part] = replace(part, positions=np.asarray(part.positions + start))
        elif isinstance(part, Apply) and part.has_parameters:
            new[part] = Apply(part.function, tuple(new.get(x, x) for x in part.arguments))
        elif isinstance(part, Polynomial):
            new[part] = replace(part, argument=new.get(part.argument, part.argument))
    return new.get(formula, formula)


def _with_inputs_of(
    each: Sequence[Terms], terms: tuple[Term, ...], offsets: Sequence[Expression], width: int
) -> Terms:
    """Return terms that read and hold the data of several others."""
    return Terms(
        terms,
        tuple(offsets),
        width,
        {name: columns for x in each for name, columns in x.matrices.items()},
        {name: dim for x in each for name, dim in x.matrix_dims.items()},
        tuple(name for x in each for name in x.fixed),
        tuple(held for x in each for held in x.held),
        next((x.offset_leak for x in each if x.offset_leak), None),
    )


def joint_design(model: Predictor, design: Design) -> Design:
    """Return the design of ``model`` on the rows of ``design``, from the inputs that it keeps.

    Unseen groups get the average effect, and rows that cannot be scored stay in as blanks.
    """
    found = model.read_sample(design.inputs(), RowOptions(None, "population", "coerce"))
    found = found.whole or found
    return replace(found, index=design.index, table=design.table, positions=design.positions)
