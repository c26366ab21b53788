"""The result of `pmdepth.median`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.display import Displayed
from pmdepth.export.onnx import to_onnx
from pmdepth.export.sklearn import to_sklearn
from pmdepth.fit.new_rows import (
    ErrorHandling,
    NewGroups,
    RowOptions,
    RowsToScore,
    design_table,
    read_new_rows,
    score_rows,
)
from pmdepth.fit.own_inputs import with_own_inputs
from pmdepth.fit.pipeline import to_pipeline
from pmdepth.fit.predictive import least_cost_labels, predictive_table, read_ci_prob
from pmdepth.fit.problem import Problem
from pmdepth.fit.representative import MOST_SAVED_DRAWS, N_DRAWS, choose_draws
from pmdepth.fit.small import TermPath
from pmdepth.messages import optional, warn
from pmdepth.model.costs import read_costs
from pmdepth.model.designs import Design
from pmdepth.model.representative import Predictive, RepresentativeDraws
from pmdepth.model.saved import DepthFacts, write_saved
from pmdepth.model.scorer import Scorer
from pmdepth.model.terms import averages_groups
from pmdepth.readers.model_data import ModelData
from pmdepth.readers.traces import as_trace


@dataclass(frozen=True, eq=False, repr=False)
class PredicateMedian(Displayed):
    """The hypothesis that agrees with the most posterior mass on its worst row.

    It is made by :func:`median`, and cannot be changed.

    Attributes
    ----------
    depth : float
        The share of the posterior that agrees with it on its worst row, counted from `vector`.
    predicates : {"decision", "value"}
        What agreement means.
    delta : float
        The share of rows that `depth` sets aside.
    exact : bool
        Whether no hypothesis of the class is deeper, by proof. Only a search with `delta` or
        ``max_terms`` can fall short of that.
    set_aside : tuple
        The labels of the rows that `depth` sets aside, the shallowest first.
    notes : tuple of str
        What was done to the input, and what to be wary of.
    """

    depth: float
    predicates: str
    delta: float
    exact: bool
    set_aside: tuple[Any, ...]
    notes: tuple[str, ...]
    _scorer: Scorer
    _problem: Problem | None
    _saved_draws: RepresentativeDraws | None = None
    _path: TermPath | None = None

    @property
    def vector(self) -> Array:
        """The coefficients as a read-only float64 vector, in the order of `summary`'s rows."""
        return _read_only(self._scorer.vector)

    @property
    def coef(self) -> xr.Dataset:
        """The coefficients under the trace's names, dimensions and coordinates."""
        return self._scorer.coefficients.for_user(self._scorer.vector)

    @property
    def terms(self) -> tuple[str, ...] | None:
        """The terms that a fit with ``max_terms`` uses; None for any other fit."""
        return self._scorer.kept_terms

    @property
    def family(self) -> str:
        """The family of the response."""
        return self._scorer.family.name

    @property
    def link(self) -> str:
        """The link function."""
        return self._scorer.family.link

    @property
    def classes(self) -> Array | None:
        """A classifier's labels, in the order of `predict_proba`'s columns."""
        return None if self._scorer.classes is None else _read_only(self._scorer.classes)

    @property
    def threshold(self) -> float:
        """The probability above which a row is decided positive."""
        return self._scorer.threshold

    @property
    def temperature(self) -> float:
        """What `predict_proba` divides the linear predictor by, about the point of even odds."""
        return self._scorer.temperature

    @property
    def pareto_k(self) -> float | None:
        """The Pareto shape of the importance weights; None without weights or draws.

        It is NaN where none can be fitted: for equal weights, or fewer than 25 draws.
        """
        return getattr(self._importance, "pareto_k", None)

    @property
    def ess(self) -> float | None:
        """The effective sample size of the importance weights; None without weights or draws."""
        return getattr(self._importance, "ess", None)

    def predict(
        self,
        X: Any = None,
        *,
        offset: Any = None,
        raw: bool | None = None,
        new_groups: NewGroups = "error",
        errors: ErrorHandling = "raise",
    ) -> Array:
        """Predict each row's label, or for a regression the inverse link of its predictor.

        Labels follow the posterior's vote. At a threshold other than 0.5 that is not the decision
        of least expected cost, which `decide` gives.

        Parameters
        ----------
        X : optional
            Raw rows, as the model was given them: a pandas or Polars frame, a dict of columns or
            of ``pm.Data``, one record, or a list of records. Or the columns of `design`. By
            default, the rows that the median was found on. Rows in Dask give a Dask array.
        offset : float, array or str, optional
            The offset of these rows, if :func:`median` was given one for each row.
        raw : bool, optional
            Whether ``X`` holds raw rows or design columns. Where it could be either and the two
            differ, a fit that has its model refuses, and a loaded one takes design columns and
            warns.
        new_groups : {"error", "population"}, default "error"
            "population" scores a group that the model has not seen with the average of the
            groups' coefficients.
        errors : {"raise", "coerce"}, default "raise"
            "coerce" leaves a row with a missing or impossible value blank, and scores the rest.
            A blank is NaN, so whole-number labels become floats; among other labels it is None.
        """
        options = RowOptions(offset, raw, new_groups, errors)
        return self._score(X, options, Scorer.predict)

    def predict_proba(
        self,
        X: Any = None,
        *,
        offset: Any = None,
        raw: bool | None = None,
        new_groups: NewGroups = "error",
        errors: ErrorHandling = "raise",
        calibrated: bool = True,
    ) -> Array:
        """Return the (rows, classes) probabilities, as scikit-learn does.

        Parameters
        ----------
        X, offset, raw, new_groups, errors
            As for `predict`.
        calibrated : bool, default True
            Apply `temperature`. One vector of coefficients is overconfident next to the posterior
            predictive, and the temperature makes up for that. False gives the plain link.
        """
        if self._scorer.classes is None:
            raise ValueError(f"A {self.family} model has no classes. Use predict for its mean.")
        function = partial(Scorer.predict_proba, calibrated=calibrated)
        return self._score(X, RowOptions(offset, raw, new_groups, errors), function)

    def linear_predictor(
        self,
        X: Any = None,
        *,
        offset: Any = None,
        raw: bool | None = None,
        new_groups: NewGroups = "error",
        errors: ErrorHandling = "raise",
    ) -> Array:
        """Return the linear predictor, offset included; the arguments are those of `predict`.

        A categorical model has a column for each class. An ordinal model has one for each
        cutpoint, which holds the predictor less that cutpoint.
        """
        options = RowOptions(offset, raw, new_groups, errors)
        return self._score(X, options, Scorer.linear_predictor)

    def predictive(
        self,
        X: Any = None,
        ci_prob: float | None = None,
        *,
        offset: Any = None,
        raw: bool | None = None,
        new_groups: NewGroups = "error",
        errors: ErrorHandling = "raise",
    ) -> pd.DataFrame:
        """Say how sure the posterior is of each row.

        The figures come from 250 draws that stand for the whole posterior. They are chosen on
        first use, and saved with the model.

        Parameters
        ----------
        X, offset, raw, new_groups, errors
            As for `predict`. An unseen group takes each known group's coefficient in some of the
            draws, which widens its interval. Rows in Dask are computed.
        ci_prob : float, optional
            The probability of the equal-tailed interval. By default ArviZ's, which is 0.89.

        Returns
        -------
        pandas.DataFrame
            Under the rows' own index: the posterior ``mean`` of the probability or the expected
            response; the ends of its interval, such as ``eti89_lb`` and ``eti89_ub``; the ``vote``,
            which is the share of the draws that predict the class; and ``unfamiliar``, where the
            linear predictor is less certain than on any of the fit's rows. Of two classes the
            second is described. With more, ``table[label]`` is the block of columns of one class.
            Where the expected response is not known, the table describes the inverse link of the
            predictor. ``attrs["describes"]`` says which.

        Warns
        -----
        UserWarning
            On first use, if the draws miss the whole posterior's mean on the fit's rows by much.
            That error is ``attrs["draws_error"]``.
        """
        options, ci_prob = RowOptions(offset, raw, new_groups, errors), read_ci_prob(ci_prob)
        return predictive_table(self._predictive, self._read(X, options), ci_prob, options.coerce)

    def decide(
        self,
        X: Any = None,
        costs: Any = None,
        *,
        offset: Any = None,
        raw: bool | None = None,
        new_groups: NewGroups = "error",
        errors: ErrorHandling = "raise",
    ) -> Array:
        """Give each row the label of least expected cost under the posterior predictive.

        Parameters
        ----------
        X, offset, raw, new_groups, errors
            As for `predict`.
        costs : dict, array or DataFrame
            ``{"false_negative": 4, "false_positive": 1}``, where the second class is positive.
            Ordered classes pay these for each class too low and too high. Or a matrix with a row
            for each true class and a column for each decision. A tie goes to the earlier class.
        """
        if costs is None:
            raise TypeError('Pass costs, as in costs={"false_negative": 4, "false_positive": 1}.')
        matrix = read_costs(costs, self._scorer.family, self._scorer.classes)
        options = RowOptions(offset, raw, new_groups, errors)
        function = partial(least_cost_labels, self._predictive, matrix)
        return score_rows(self._scorer, self._read(X, options), function, options.coerce)

    def design(
        self,
        X: Any = None,
        *,
        offset: Any = None,
        raw: bool | None = None,
        new_groups: NewGroups = "error",
        errors: ErrorHandling = "raise",
    ) -> pd.DataFrame:
        """Return the labelled design columns of rows; the arguments are those of `predict`.

        An intercept has no column. An offset that differs between rows has one. Rows in Dask are
        computed, since the table is in memory.
        """
        rows = self._read(X, RowOptions(offset, raw, new_groups, errors))
        return design_table(self._shipped_for(X), rows)

    def save(self, path: str | os.PathLike[str], *, draws: int | None = None) -> None:
        """Write the model to a JSON file, which :func:`load` reads without PyMC.

        The file holds the terms that turn raw rows into design columns, and none of the rows. It
        appears whole or not at all.

        Parameters
        ----------
        path
        draws : int, optional
            How many representative draws to keep, for `predictive`, `decide` and :func:`monitor`.
            The default is 250, or for a loaded fit those that it has. 0 leaves them out.

        Warns
        -----
        UserWarning
            If a term cannot be saved, so that the loaded fit will need design columns.
        """
        model, kept = self._shipped, self._draws_to_save(draws)
        if model.untranslated is not None and self._with_own_inputs.untranslated is None:
            # Only the draws need the term that cannot be saved.
            if kept is not None:
                warn(f"The file will hold no draws, because {model.untranslated}.")
            model, kept = self._with_own_inputs, None
        if model.untranslated is not None:
            model = replace(model, terms=None)
            warn(
                f"The saved model will take design columns and not raw rows, because "
                f"{model.untranslated}. Make them with fit.design(rows); or make that term a "
                "column of the data, and fit again."
            )
        facts = DepthFacts(self.depth, self.predicates, self.delta, self.exact, self.notes)
        write_saved(path, model, facts, kept)

    def to_sklearn(self, *, raw: bool = False, new_groups: NewGroups = "error") -> Any:
        """Return the model as a fitted scikit-learn estimator.

        A classifier keeps the threshold and the temperature. The link must be logit, softmax,
        identity or log.

        Parameters
        ----------
        raw : bool, default False
            False gives an estimator that takes the columns of `design`, and no offset that differs
            between rows. It is made of scikit-learn's own classes, so it runs where pmdepth is not
            installed. It cannot tell raw rows from design columns, so this warns if the two differ.
            True gives a Pipeline that takes raw rows, offsets included. Its first step needs
            pmdepth, but not PyMC.
        new_groups
            As for `predict`. It needs ``raw=True``.
        """
        if raw:
            return to_pipeline(self._with_own_inputs, new_groups)
        if averages_groups(new_groups):
            raise ValueError("Design columns have no groups. Pass raw=True with new_groups=.")
        return to_sklearn(self._shipped)

    def to_sql(
        self,
        table: str | Sequence[str],
        dialect: str = "duckdb",
        *,
        new_groups: NewGroups = "error",
    ) -> str:
        """Return a SELECT that scores the raw rows of a table.

        It gives the table's columns, then ``linear_predictor``, ``prediction`` and for two classes
        ``probability``. They are NULL on a row that `predict` would refuse.

        Parameters
        ----------
        table : str or sequence of str
            The table's name, which may be qualified. Give its parts if one of them has a dot.
        dialect : str, default "duckdb"
            "duckdb", "sqlite", "postgres", or another of sqlglot's dialects.
        new_groups
            As for `predict`.
        """
        optional("sqlglot", "sql")
        from pmdepth.export.sql import to_sql

        return to_sql(self._with_own_inputs, table, dialect, new_groups)

    def to_onnx(
        self,
        path: str | os.PathLike[str],
        *,
        new_groups: NewGroups = "error",
        predictive: bool = False,
    ) -> None:
        """Write an ONNX model in float64, which scores raw rows with no Python.

        Each raw column is an input of shape (rows,): a string tensor if it holds a factor with
        labels that are not numbers, and otherwise a double one. The outputs are
        ``linear_predictor``, ``prediction`` and for two classes ``probability``. On a row that
        `predict` would refuse they are NaN, or the empty string. An empty string is also how an
        input says that a label is missing.

        Parameters
        ----------
        path
        new_groups
            As for `predict`.
        predictive : bool, default False
            Add the output ``predictive_mean``, which is the ``mean`` of `predictive`. It needs the
            inputs that a small model has dropped.
        """
        if predictive:
            to_onnx(self._shipped, path, new_groups, self._predictive.draws)
        else:
            to_onnx(self._with_own_inputs, path, new_groups, None)

    def to_posterior(self) -> Any:
        """Return the model as a trace of one draw.

        Pass it to ``pm.sample_posterior_predictive``, or to a Bambi model's ``predict``. It has a
        value for every variable of the model, so none is drawn from its prior; those that the
        linear predictor does not involve are at their posterior medians. The temperature does
        not apply there.

        Returns
        -------
        DataTree or InferenceData
            Whichever the installed PyMC returns.
        """
        if self._problem is None or self._problem.data.model is None:
            raise ValueError(
                "Only the model knows which variables a draw needs. Call pmd.median with model=, "
                "or take the coefficients alone from fit.coef."
            )
        return as_trace(self._problem.data.model.one_draw(self._scorer.vector))

    @cached_property
    def _shipped(self) -> Scorer:
        """The linear model with its terms, which are translated when they are first needed."""
        if self._problem is None:
            return self._scorer
        data = self._problem.data
        terms, untranslated = data.translation
        return replace(self._scorer, raw_form=data.raw_form, terms=terms, untranslated=untranslated)

    @cached_property
    def _with_own_inputs(self) -> Scorer:
        return with_own_inputs(self._shipped)

    @property
    def _full_depth(self) -> float:
        """The depth of the median that may use every term."""
        return self.depth if self._path is None else self._path.full.depth

    @cached_property
    def _predictive(self) -> Predictive:
        """The representative draws, which are chosen when they are first needed."""
        draws = self._saved_draws
        if self._problem is not None:
            draws = choose_draws(self._problem, self._shipped, N_DRAWS)
        if draws is None:
            raise ValueError(
                "This needs draws of the posterior, and this model has none: its file was saved "
                "with draws=0 or in format version 1, or it was fitted to votes. Save a result of "
                "pmd.median with the default draws."
            )
        decides = self._scorer.family.classifies or self.predicates == "decision"
        return Predictive(self._shipped, draws, decides)

    def _draws_to_save(self, count: int | None) -> RepresentativeDraws | None:
        if count is not None and (isinstance(count, bool) or not isinstance(count, Integral)):
            raise TypeError(f"draws must be a whole number, 0 for none; got {count!r}.")
        if count is not None and not 0 <= count <= MOST_SAVED_DRAWS:
            raise ValueError(f"draws must be from 0 to {MOST_SAVED_DRAWS:,}; got {count}.")
        if count == 0:
            return None
        if self._problem is not None:
            usual = count in (None, N_DRAWS)
            return (
                self._predictive.draws
                if usual
                else choose_draws(self._problem, self._shipped, int(count or 0))
            )
        if count is not None and count < len(self._predictive.draws.weights):
            raise ValueError("A loaded fit cannot choose its draws again. Leave draws= out.")
        return self._saved_draws

    def _shipped_for(self, X: Any) -> Scorer:
        """Return the linear model, without translating its terms if there are no new rows."""
        return self._scorer if X is None else self._shipped

    @property
    def _data(self) -> ModelData | None:
        return None if self._problem is None else self._problem.data

    @property
    def _importance(self) -> Any:
        return self._problem and self._problem.data.importance

    def _table(self) -> pd.DataFrame:
        return pd.DataFrame({"predicate_median": self.vector}, self._scorer.coefficients.labels)

    def _heading(self) -> list[str]:
        sense = "values" if self.predicates == "value" else "decisions"
        if self.predicates == "decision" and not self._scorer.family.unordered:
            sense += f" at threshold {self.threshold:g}"
        if self._problem is not None:
            n_rows, n_draws = len(self._problem.data.design), self._problem.data.draws[..., 0].size
            sense += f", over {n_rows:,} rows and {n_draws:,} draws"
        if self.delta:
            sense += f", the worst {100 * self.delta:g}% of rows set aside"
        size = (
            "" if self.terms is None else f", {len(self.terms)} term{'s' * (len(self.terms) != 1)}"
        )
        lines = [
            f"Predicate median of a {self.family} model, {self.link} link{size}",
            f"depth {self.depth:.4f} on {sense}",
        ]
        return lines if self.classes is None else [*lines, f"temperature {self.temperature:.3g}"]

    def _read(self, X: Any, options: RowOptions) -> RowsToScore:
        """Read rows with all the inputs, which the draws need."""
        try:
            return read_new_rows(self._shipped_for(X), self._data, X, options)
        except ValueError as error:
            if X is None or not self._scorer.dropped:
                raise
            # This raises its own error if the rows would not do for the small model either.
            read_new_rows(self._with_own_inputs, self._data, X, options)
            raise ValueError(
                f"{error} This needs the inputs of all the terms. Only predict, predict_proba and "
                "linear_predictor make do with those of a small model."
            ) from error

    def _score(
        self, X: Any, options: RowOptions, function: Callable[[Scorer, Design], Array]
    ) -> Array:
        """Score rows with the coefficients, which need only the inputs of their own terms."""
        model = self._scorer if X is None else self._with_own_inputs
        rows = read_new_rows(model, self._data, X, options)
        return score_rows(model, rows, partial(function, model), options.coerce)


def scorer_at(problem: Problem, point: Array) -> Scorer:
    """Make a model of any point, with a temperature of its own."""
    model_data = problem.data
    return Scorer(
        point,
        model_data.coefficients,
        model_data.columns,
        model_data.family,
        model_data.classes,
        problem.threshold,
        problem.temperature(point),
    )


def _read_only(array: Array) -> Array:
    copy = np.array(array)
    copy.flags.writeable = False
    return copy
