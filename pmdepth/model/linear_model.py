"""`LinearModel`: a model whose predictor has a design, and so terms and reasons."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.model import saved
from pmdepth.model.base import Model
from pmdepth.model.checks import read_count
from pmdepth.model.explanations import read_towards, table_of_parts, table_of_reasons
from pmdepth.model.outcomes import read_costs
from pmdepth.model.representative import Predictive
from pmdepth.model.rows import ErrorHandling, NewGroups, RowOptions
from pmdepth.model.scoring import Scoring
from pmdepth.progress import with_progress


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearModel(Model):
    """One set of coefficients, with the terms that turn rows into predictions.

    It is what :func:`load` returns, and cannot be changed. It needs neither PyMC nor the trace.

    Attributes
    ----------
    name : str
        Which estimator it is: "predicate_median", or another row of :func:`compare`.
    depth : float
        The share of the posterior that agrees with it on its worst row, counted from `vector`.
    predicates : {"decision", "value"}
        Whether a draw agrees by making the same decision, or is compared by its value.
    delta : float
        The share of rows that `depth` sets aside.
    exact : bool
        Whether no hypothesis of the class is deeper, by proof. The median can fall short of that
        only with `delta` or ``max_terms``, or if the model is not linear. With ``max_terms`` it
        means that no model of as many terms is deeper beyond Monte Carlo noise.
    notes : tuple of str
        How the input was read, and any warnings about the result.
    """

    @with_progress("Explaining")
    def explain(
        self,
        X: Any = None,
        top: int | None = None,
        *,
        towards: Any = None,
        costs: Any = None,
        offset: Any = None,
        new_groups: NewGroups = "error",
        errors: ErrorHandling = "raise",
    ) -> pd.DataFrame:
        """Split each row's linear predictor into a part for each term.

        A part is measured from its average on the fit's rows. A factor or a spline is one term.

        Parameters
        ----------
        X, offset, new_groups, errors
            As for `predict`. Rows in Dask are computed.
        top : int, optional
            Give only so many reasons for each row. For a classifier they are the terms that push
            hardest towards the row's predicted class, and where fewer do, the rest are blank. For
            a regression they are the parts that are largest in absolute value.
        towards : label, optional
            With ``top``, give the terms that push towards this class, on every row.
        costs : optional
            With ``top`` and without ``towards``, give the terms that push towards the label that
            `decide` gives under these costs.

        Returns
        -------
        pandas.DataFrame
            A column for each term, and the ``baseline``; a row adds up to its linear predictor.
            With several predictors, ``table[label]`` is the block of one class. With ``top``, the
            name ``reason_1``, its value ``part_1``, the share of the draws that agree on its sign
            as ``agreement_1``, and so on. For unordered classes the value is the class's part less
            the mean over the classes.
        """
        count = None if top is None else read_count(top, "top", 1)
        classes, scoring = self._scorer.classes, self._scoring
        targets: Array | int | None = read_towards(towards, classes)
        matrix = None if costs is None else read_costs(costs, self._scorer.family, classes)
        if count is None and (towards is not None or costs is not None):
            raise ValueError("towards and costs choose among reasons. Pass top too, as in top=3.")
        explanation, options = scoring.explanation, RowOptions(offset, new_groups, errors)
        rows, _ = scoring.read(explanation.model.predictor, X, options)
        if count is None:
            return table_of_parts(explanation, rows)
        if targets is None and matrix is not None:
            decide = partial(Predictive.decisions, costs=matrix, coerce=options.coerce)
            decided = np.asarray(scoring.average(X, options, decide), float)
            targets = np.nan_to_num(decided, nan=-1).astype(int)
        return table_of_reasons(explanation, rows, count, targets)

    @with_progress("Design")
    def design(
        self,
        X: Any = None,
        *,
        offset: Any = None,
        new_groups: NewGroups = "error",
        errors: ErrorHandling = "raise",
    ) -> pd.DataFrame:
        """Return the labelled design columns of rows; the arguments are those of `predict`.

        An intercept has no column. An offset that differs between rows has one. A column that
        would have the name of an input, without being that input, is called ``design(name)``.
        Rows in Dask are computed, since the table is in memory.
        """
        predictor = self._scorer.linear.with_all_terms
        rows, _ = self._scoring.read(predictor, X, RowOptions(offset, new_groups, errors))
        return predictor.design_table(rows)

    def on_design(self) -> Self:
        """Return the same model, reading the columns of `design` in place of rows."""
        return replace(self, _scoring=self._scoring.on_design())


def decode_model(content: dict[str, Any]) -> Model:
    """Return the model among the fields of a saved file."""
    facts = saved.DepthFacts.of_fields(content)._asdict()
    facts["name"] = str(content["estimator"])
    kind = LinearModel if content["linear"] else Model
    return kind(**facts, _scoring=Scoring.of_fields(content), _metadata=content["metadata"])
