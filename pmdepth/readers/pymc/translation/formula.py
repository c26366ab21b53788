"""Turn a predictor that is not linear into a formula over one flat table of its `pm.Data`."""

from itertools import accumulate

import numpy as np
from scipy import sparse

from pmdepth.core.arrays import Array
from pmdepth.model.columns import RowLabels
from pmdepth.model.computed import SATURATED_PREDICTOR
from pmdepth.model.designs import Design, InputRows
from pmdepth.model.expressions import (
    Apply,
    Expression,
    NotTranslatableError,
    Parameter,
    apply,
    walk,
)
from pmdepth.model.families import Family
from pmdepth.model.formulas import FormulaPredictor
from pmdepth.model.predictor import Predictor
from pmdepth.model.rows import RowOptions
from pmdepth.readers.agreement import SINGLE_PRECISION
from pmdepth.readers.leaks import row_labels
from pmdepth.readers.pymc.designs import PredictorGraph
from pmdepth.readers.pymc.translation.cells import as_expression
from pmdepth.readers.pymc.translation.row import SymbolicRow

#: The functions that can be infinite at finite arguments.
_UNBOUNDED = frozenset("divide power exp expm1 log log1p log2 log10 sinh cosh arctanh".split())


def translate_formula(
    own: Predictor, graph: PredictorGraph, gives_mean: bool, training: Design, points: Array
) -> FormulaPredictor:
    """Return the formulas of a predictor, checked against it on the training rows at ``points``.

    ``gives_mean`` says that the link is still to be applied to the graph.
    """
    names = own.coefficients
    symbols = [Parameter(np.array(at)) for at in range(names.size)]
    row = SymbolicRow.of(graph, own.inputs, names, symbols, str)
    outputs = [as_expression(cell) for cell in row.outputs]
    outputs = _linked(own.family, outputs) if gives_mean else outputs
    if len(outputs) != own.n_outputs:
        raise NotTranslatableError("its rows are not those of its pm.Data")
    terms = row.terms((), [_saturated(own.family, x) for x in outputs], 0)
    found = FormulaPredictor(names, own.family, own.classes, terms, points[0])
    _require_same_values(found, row, points, own.values(training, points))
    labels = _row_labels(found, row)
    return FormulaPredictor(names, own.family, own.classes, row.checked(terms), points[0], labels)


def _linked(family: Family, means: list[Expression]) -> list[Expression]:
    """Return the predictors whose inverse link gives means, or probabilities of classes."""
    if family.link in ("log", "softmax"):
        return [apply("log", x) for x in means]
    if family.link != "logit":
        raise NotTranslatableError(f"its mean is written without the {family.link} link")
    if family.ordered:
        below = accumulate(means[:-1], lambda total, x: apply("add", total, x))
        means = [apply("minimum", apply("maximum", apply("subtract", 1, x), 0), 1) for x in below]

    def logarithm(x: Expression) -> Expression:
        return apply("maximum", apply("log", x), -SATURATED_PREDICTOR)

    return [apply("subtract", logarithm(x), logarithm(apply("subtract", 1, x))) for x in means]


def _saturated(family: Family, formula: Expression) -> Expression:
    """Bound a predictor that is infinite where a probability is 0 or 1, or a mean is 0."""
    if not any(isinstance(x, Apply) and x.function in _UNBOUNDED for x in walk(formula)):
        return formula
    if family.classifies or family.link_function.multiplicative:
        formula = apply("maximum", formula, -SATURATED_PREDICTOR)
    return apply("minimum", formula, SATURATED_PREDICTOR) if family.classifies else formula


def _require_same_values(
    found: FormulaPredictor, row: SymbolicRow, points: Array, expected: Array
) -> None:
    """Refuse formulas that do not give the graph's values on the training rows."""
    try:
        blocks = found.design(row.table, RowOptions(), None).in_blocks(
            lambda block: found.values(block, points)
        )
    except ValueError as error:
        reason = f"its translation fails on the training rows ({error})"
        raise NotTranslatableError(reason) from error
    values, slack = np.concatenate(blocks), SINGLE_PRECISION * np.median(abs(expected))
    if values.shape != expected.shape or not np.allclose(values, expected, SINGLE_PRECISION, slack):
        raise NotTranslatableError("its translation does not reproduce the model")


def _row_labels(predictor: FormulaPredictor, row: SymbolicRow) -> RowLabels:
    """Find the coordinates that name single training rows, from the parameters of each row."""
    names, terms = predictor.coefficients, predictor.terms
    rows = InputRows.of(terms, row.table)
    evaluation = rows.evaluation()
    used = sparse.csr_array((len(rows), names.size))
    for part in (x for x in walk(*terms.offsets) if isinstance(x, Parameter)):
        if part.factor is not None:
            positions = np.broadcast_to(part.positions[evaluation.codes(part.factor)], len(rows))
            cells = np.ones(len(rows)), positions, np.arange(len(rows) + 1)
            used += sparse.csr_array(cells, shape=used.shape)
    return row_labels(names, np.arange(names.size), used)
