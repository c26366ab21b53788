"""`LinearModel`: coefficients that predict rows, and that can be saved and exported."""

import os
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.display import Displayed
from pmdepth.messages import counted, optional, warn
from pmdepth.model import saved
from pmdepth.model.checks import read_count
from pmdepth.model.explanations import Explanation, table_of_parts, table_of_reasons
from pmdepth.model.intervals import OUTSIDE_OF_SUBSET, draws_needed, read_ci_prob, too_few_draws
from pmdepth.model.joint import joined
from pmdepth.model.outcomes import read_costs
from pmdepth.model.predictive import Interval, least_cost_labels, table_of_rows, table_of_totals
from pmdepth.model.representative import MOST_SAVED_DRAWS, Predictive, RepresentativeDraws
from pmdepth.model.rows import (
    ErrorHandling,
    NewGroups,
    RowOptions,
    RowsToScore,
    design_table,
    read_groups,
    read_rows,
    score_rows,
)
from pmdepth.model.scorer import Scorer
from pmdepth.model.table import ON_DESIGN


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearModel(Displayed):
    """One set of coefficients, with the terms that turn rows into predictions.

    It is what :func:`load` returns, and cannot be changed. It needs neither PyMC nor the trace.

    Attributes
    ----------
    depth : float
        The share of the posterior that agrees with it on its worst row, counted from `vector`.
    predicates : {"decision", "value"}
        Whether a draw agrees by making the same decision, or is compared by its value.
    delta : float
        The share of rows that `depth` sets aside.
    exact : bool
        Whether no hypothesis of the class is deeper, by proof. Only a search with `delta` or
        ``max_terms`` can fall short of that.
    notes : tuple of str
        How the input was read, and any warnings about the result.
    """

    depth: float
    predicates: str
    delta: float
    exact: bool
    notes: tuple[str, ...]
    _scorer: Scorer
    _saved_draws: RepresentativeDraws | None = None
    _metadata: Mapping[str, Any] = field(default_factory=dict)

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
        """The value of the inverse link, a probability for a classifier, that decides a row."""
        return self._scorer.threshold

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of what `save` was given as ``metadata``."""
        return deepcopy(dict(self._metadata))

    def predict(
        self,
        X: Any = None,
        *,
        offset: Any = None,
        new_groups: NewGroups = "error",
        errors: ErrorHandling = "raise",
    ) -> Array:
        """Predict each row's label, or for a regression the inverse link of its predictor.

        Labels follow the posterior's vote. At a threshold other than 0.5 that is not the decision
        of least expected cost, which `decide` gives.

        Parameters
        ----------
        X : optional
            Rows, with the columns that the model was given: a pandas, Polars or pyarrow table, a
            dict of columns or of ``pm.Data``, one record, or a list of records. Rows in Dask give
            a Dask array. A result of :func:`median` defaults to the rows that it was found on.
        offset : float, array or str, optional
            The offset of these rows, if the model takes design columns and has one for each row.
        new_groups : {"error", "population"}, default "error"
            "population" scores a group that the model has not seen with the average of the
            groups' coefficients.
        errors : {"raise", "coerce"}, default "raise"
            "coerce" leaves a row with a missing or impossible value blank, and scores the rest.
            A blank is NaN, so whole-number labels become floats; among other labels it is None.
        """
        return self._score(X, RowOptions(offset, new_groups, errors), Scorer.predict)

    def predict_proba(
        self,
        X: Any = None,
        *,
        offset: Any = None,
        new_groups: NewGroups = "error",
        errors: ErrorHandling = "raise",
    ) -> Array:
        """Return the posterior's (rows, classes) probabilities; the arguments are `predict`'s.

        They are averages over draws, and the same as the ``mean`` of `predictive`. So on a row near
        the threshold the likeliest class can differ from the label, which is the median's.
        """
        if self._scorer.classes is None:
            raise ValueError(f"A {self.family} model has no classes. Use predictive for its mean.")
        options = RowOptions(offset, new_groups, errors)
        if self._is_tempered:
            return self._score(X, options, Scorer.probabilities)
        return self._average(X, options, Predictive.mean)

    def linear_predictor(
        self,
        X: Any = None,
        *,
        offset: Any = None,
        new_groups: NewGroups = "error",
        errors: ErrorHandling = "raise",
    ) -> Array:
        """Return the linear predictor, offset included; the arguments are those of `predict`.

        A categorical model has a column for each class. An ordinal model has one for each
        cutpoint, which holds the predictor less that cutpoint.
        """
        return self._score(X, RowOptions(offset, new_groups, errors), Scorer.linear_predictor)

    def predictive(
        self,
        X: Any = None,
        ci_prob: float | None = None,
        *,
        kind: Literal["mean", "response"] = "mean",
        total: bool | str = False,
        offset: Any = None,
        new_groups: NewGroups = "error",
        errors: ErrorHandling = "raise",
    ) -> pd.DataFrame:
        """Return the posterior mean and an interval for each row, or for a total over rows.

        The figures come from draws that stand for the whole posterior, as many as accuracy needs.
        They are chosen on first use, and saved with the model.

        Parameters
        ----------
        X, offset, new_groups, errors
            As for `predict`. An unseen group takes each known group's coefficient in some of the
            draws, which widens its interval. Rows in Dask are computed.
        ci_prob : float, optional
            The probability of the equal-tailed interval. By default ArviZ's, which is 0.89.
            If the saved draws are too few for it, a result of :func:`median` uses all its draws.
        kind : {"mean", "response"}, default "mean"
            Whether the interval is that of the probability or the expected response, or that of a
            new observation. A total of new observations is simulated, from a fixed seed.
        total : bool or str, default False
            True describes the sum over the rows, and the name of a column of ``X`` the sum for each
            of its values. Blank rows are left out.

        Returns
        -------
        pandas.DataFrame
            The posterior ``mean``, and the ends of the interval, such as ``eti89_lb`` and
            ``eti89_ub``. A total has its number of ``rows``. Otherwise each row has ``unfamiliar``,
            true where an input is far outside the fit's range or the linear predictor is less
            certain than on any of the fit's rows, and if the model makes decisions the ``vote``,
            the share of the draws that predict the class. Where a Student t has no mean, ``mean``
            is NaN and ``location`` takes its place.
            Of two classes the second is described. With more, ``table[label]`` is the block of
            columns of one class.
            ``attrs["draws_error"]`` is how far the mean is from the whole posterior's, on the worst
            of the fit's rows that were checked.

        Raises
        ------
        ValueError
            If what is asked for does not follow from the model's linear predictors, or there are
            too few draws for ``ci_prob``. Without that argument such an interval is NaN.
        """
        if kind not in ("mean", "response"):
            raise ValueError(f"kind must be 'mean' or 'response'; got {kind!r}.")
        observed = kind == "response"
        predictive = self._predictive_of(observed) if observed else self._predictive_of_mean
        interval = self._interval(predictive, ci_prob, observed)
        rows, blanks = self._read(predictive.model, X, RowOptions(offset, new_groups, errors))
        if total is False:
            return table_of_rows(predictive, rows, interval, blanks)
        return table_of_totals(predictive, rows, read_groups(X, rows, total), interval)

    def explain(
        self,
        X: Any = None,
        top: int | None = None,
        *,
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
            Give only so many parts of each row: those that are largest in absolute value.

        Returns
        -------
        pandas.DataFrame
            A column for each term, and the ``baseline``; a row adds up to its linear predictor.
            With several predictors, ``table[label]`` is the block of one class. With ``top``, the
            name ``reason_1``, its value ``part_1``, the share of the draws that agree on its sign
            as ``agreement_1``, and so on. For unordered classes these are about the predicted one.
        """
        count = None if top is None else read_count(top, "top", 1)
        explanation = self._explanation
        rows, _ = self._read(explanation.model, X, RowOptions(offset, new_groups, errors))
        if count is None:
            return table_of_parts(explanation, rows)
        return table_of_reasons(explanation, rows, count)

    def decide(
        self,
        X: Any = None,
        costs: Any = None,
        *,
        offset: Any = None,
        new_groups: NewGroups = "error",
        errors: ErrorHandling = "raise",
    ) -> Array:
        """Give each row the label of least expected cost under the posterior predictive.

        Parameters
        ----------
        X, offset, new_groups, errors
            As for `predict`.
        costs : dict, array or DataFrame
            ``{"false_negative": 4, "false_positive": 1}``, where the second class is positive.
            Ordered classes pay these for each class too low and too high. Or a matrix with a row
            for each true class and a column for each decision. A tie goes to the earlier class.
        """
        if costs is None:
            raise TypeError('Pass costs, as in costs={"false_negative": 4, "false_positive": 1}.')
        matrix = read_costs(costs, self._scorer.family, self._scorer.classes)
        least_cost = partial(least_cost_labels, costs=matrix)
        return self._average(X, RowOptions(offset, new_groups, errors), least_cost)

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
        rows, _ = self._read(self._all_inputs, X, RowOptions(offset, new_groups, errors))
        return design_table(self._all_inputs, rows)

    def on_design(self) -> Self:
        """Return the same model, reading the columns of `design` in place of rows."""
        draws = self._saved_draws and self._saved_draws.with_parameters()
        return replace(self, _scorer=self._scorer.on_design(), _saved_draws=draws)

    def save(
        self,
        path: saved.File,
        *,
        draws: int | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the model as JSON, which :func:`load` reads without PyMC.

        The file holds the terms that turn rows into design columns, and none of the rows.

        Parameters
        ----------
        path : path or open file
            A file at a path appears whole or not at all.
        draws : int, optional
            How many draws to keep, for probabilities, `predictive`, `decide` and :func:`monitor`.
            By default it is as many as accuracy needs, and at least 256. 0 leaves them out.
        metadata : dict, optional
            Anything of your own that JSON can hold. It comes back as `metadata`.
        """
        if draws is not None and (isinstance(draws, bool) or not isinstance(draws, Integral)):
            raise TypeError(f"draws must be a whole number, 0 for none; got {draws!r}.")
        if draws is not None and not 0 <= draws <= MOST_SAVED_DRAWS:
            raise ValueError(f"draws must be from 0 to {MOST_SAVED_DRAWS:,}; got {draws}.")
        model = self._own_inputs if draws == 0 else self._widest
        if model.untranslated is not None:
            raise ValueError(
                f"This model cannot be saved with its terms, because {model.untranslated}. Make "
                f"that term a column of the data, and fit again. Or save another form: {ON_DESIGN}"
            )
        facts = saved.DepthFacts(self.depth, self.predicates, self.delta, self.exact, self.notes)
        kept = None if draws == 0 else self._draws_to_save(draws)
        fields = facts._asdict() | saved.encode_model(model.without_row_labels(), kept)
        metadata = self._metadata if metadata is None else metadata
        saved.write_fields(path, fields, metadata, "Save fewer draws with draws=.")

    def to_sklearn(self, *, new_groups: NewGroups = "error") -> Any:
        """Return a fitted scikit-learn estimator, with the same rows and the same numbers.

        A model on design columns, such as that of `on_design`, becomes an estimator of
        scikit-learn's own classes, which runs where pmdepth is not installed. Its link must be
        logit, softmax, identity or log. Any other estimator needs pmdepth, but not PyMC.

        Parameters
        ----------
        new_groups
            As for `predict`.
        """
        optional("sklearn", "sklearn")
        from pmdepth.export.sklearn import to_sklearn

        return to_sklearn(self, new_groups)

    def to_sql(
        self,
        table: str | Sequence[str],
        dialect: str = "duckdb",
        *,
        new_groups: NewGroups = "error",
        outputs: Sequence[str] | None = None,
        costs: Any = None,
        reasons: int = 0,
    ) -> str:
        """Return a SELECT that scores the rows of a table.

        It gives the table's columns and then the outputs, which are NULL on a row that `predict`
        would refuse. A query whose draws would take more than 500,000 numbers is refused.

        Parameters
        ----------
        table : str or sequence of str
            The table's name, which may be qualified. Give its parts if one of them has a dot.
        dialect : {"duckdb", "sqlite", "postgres", "mysql"}, default "duckdb"
        new_groups
            As for `predict`.
        outputs : list of str, optional
            Some of "linear_predictor", "prediction", "probability" (for classes), "expected" (for
            a regression), "decision" and "unfamiliar". By default the first two, then whichever of
            the next two the model has, and "decision" if there are ``costs``. The first two are
            the median's. The others rest on draws, which make the query longer and slower.
        costs : optional
            As for `decide`, whose label is the output "decision".
        reasons : int, default 0
            Add ``reason_1``, ``reason_2`` and so on: the names that `explain` gives with ``top``.
        """
        optional("sqlglot", "sql")
        from pmdepth.export.outputs import ExportedOutputs
        from pmdepth.export.sql import to_sql

        parts = self._explanation.parts if read_count(reasons, "reasons", 0) else ()
        chosen = ExportedOutputs(self, outputs, costs)
        return to_sql(chosen, table, dialect, new_groups, parts, reasons)

    def to_onnx(
        self,
        path: str | os.PathLike[str],
        *,
        new_groups: NewGroups = "error",
        outputs: Sequence[str] | None = None,
        costs: Any = None,
    ) -> None:
        """Write an ONNX model in float64, which scores rows with no Python.

        Each column is an input of shape (rows,): a string tensor for levels that are text or
        dates, an int64 one for integer levels that a double cannot hold, and otherwise a double
        one. On a row that `predict` would refuse the outputs are NaN, or the empty string. An
        empty string is also how an input says that a label is missing.

        Parameters
        ----------
        path : path
            The file appears whole or not at all.
        new_groups, outputs, costs
            As for `to_sql`.
        """
        optional("onnx", "onnx")
        from pmdepth.export.onnx import to_onnx
        from pmdepth.export.outputs import ExportedOutputs

        to_onnx(ExportedOutputs(self, outputs, costs), path, new_groups)

    @classmethod
    def _decode(cls, content: dict[str, Any]) -> Self:
        """Return the model among the fields of a saved file."""
        return cls(
            **saved.DepthFacts.of_fields(content)._asdict(),
            _scorer=saved.decode_scorer(content),
            _saved_draws=saved.decode_draws(content),
            _metadata=content["metadata"],
        )

    @property
    def _all_inputs(self) -> Scorer:
        """The `Scorer` with all its terms, including those that a ``max_terms`` fit dropped."""
        return self._scorer

    @property
    def _own_inputs(self) -> Scorer:
        """The `Scorer` without the terms that a ``max_terms`` fit dropped, or their inputs."""
        return self._all_inputs.with_own_inputs

    @property
    def _draws(self) -> RepresentativeDraws | None:
        """The representative draws, or None. `PredicateMedian` chooses them on first use."""
        return self._saved_draws

    @property
    def _has_wider_draws(self) -> bool:
        """Whether the draws use terms that the coefficients dropped, as in a file of version 2."""
        draws = self._saved_draws
        return bool(self._scorer.dropped) and draws is not None and draws.mean is None

    @property
    def _widest(self) -> Scorer:
        """`_own_inputs`, or `_all_inputs` if the draws use terms that the coefficients dropped."""
        return self._all_inputs if self._has_wider_draws else self._own_inputs

    @property
    def _is_tempered(self) -> bool:
        """Whether probabilities come from `Scorer.temperature`, for want of suitable draws."""
        if self._scorer.temperature is None or self._scorer.classes is None:
            return False
        return self._saved_draws is None or self._has_wider_draws

    @cached_property
    def _predictive(self) -> Predictive:
        """The predictions of the draws, without the linear predictors of any other parameters."""
        if self._draws is None:
            raise ValueError(
                "This needs draws of the posterior, and this model has none: its file was saved "
                "with draws=0 or in format version 1, or it was fitted to votes. Save a result of "
                "pmd.median with the default draws."
            )
        decides = self._scorer.family.classifies or self.predicates == "decision"
        return Predictive(self._widest, self._draws.with_parameters(), decides)

    @cached_property
    def _predictive_of_mean(self) -> Predictive:
        return self._predictive_of(observed=False)

    def _predictive_of(self, observed: bool) -> Predictive:
        """Return `_predictive` with the parameters that a mean, or a new observation, needs."""
        own, draws, family = self._predictive, self._draws, self._scorer.family
        assert draws is not None
        reason = family.why_unknown(draws.known, draws.bounds, observed)
        if observed and self._scorer.dropped and not family.classifies:
            reason = "the terms that a small model has dropped add to the scatter of its response"
        if reason:
            raise ValueError(
                f"This model's {'distribution' if observed else 'expected response'} is not known, "
                f"because {reason}. predict and linear_predictor describe {family.location}. For "
                "the response itself, use pm.sample_posterior_predictive."
            )
        draws = draws.with_parameters(family.all_parameters if observed else family.auxiliary)
        return Predictive(joined(own.model, draws.parameters), draws, own.decides)

    @cached_property
    def _explanation(self) -> Explanation:
        return Explanation(self._predictive.model, self._predictive.draws)

    def _interval(self, own: Predictive, ci_prob: float | None, observed: bool) -> Interval:
        """Find enough draws for an interval, or refuse. The default one is left blank instead."""
        probability = read_ci_prob(ci_prob)
        if probability <= own.draws.widest_interval:
            return Interval(probability, observed, own)
        draws = self._all_draws.with_parameters(own.draws.parameters)
        if probability <= draws.widest_interval:
            return Interval(probability, observed, Predictive(own.model, draws))
        cure = self._how_to_get_draws(probability)
        reason = too_few_draws(probability, draws.weights, draws.widest_interval, cure)
        if ci_prob is not None:
            raise ValueError(reason)
        warn(f"The interval is NaN: {reason}")
        return Interval(probability, observed, own, is_blank=True)

    @property
    def _all_draws(self) -> RepresentativeDraws:
        """All the draws that the model has. A loaded one has only those that were saved."""
        assert self._draws is not None
        return self._draws

    def _how_to_get_draws(self, ci_prob: float) -> str:
        count = draws_needed(ci_prob, OUTSIDE_OF_SUBSET)
        saving = f", or save that with draws={count}" if count <= MOST_SAVED_DRAWS else ""
        return f"Use the result of pmd.median{saving}"

    def _draws_to_save(self, count: int | None) -> RepresentativeDraws | None:
        """Return all of a loaded model's draws. Refuse a ``count`` below their number."""
        if count is not None and count < len(self._predictive.draws.weights):
            raise ValueError("A loaded model cannot choose its draws again. Leave draws= out.")
        return self._draws

    def _read(self, model: Scorer, X: Any, options: RowOptions) -> tuple[RowsToScore, bool]:
        """Return the rows to score, and whether some of them may be blank."""
        if X is None:
            raise ValueError("Pass the rows X. A loaded model keeps none of its own.")
        return read_rows(model, X, options), options.coerce

    def _score(self, X: Any, options: RowOptions, function: Callable[..., Array]) -> Array:
        """Read the rows X, and return ``function(scorer, design)``, which uses no draws."""
        model = self._scorer if X is None else self._own_inputs
        rows, blanks = self._read(model, X, options)
        return score_rows(model, rows, partial(function, model), blanks)

    def _average(self, X: Any, options: RowOptions, function: Callable[..., Array]) -> Array:
        """Read the rows X, and return ``function(predictive, design)``, which uses the draws."""
        predictive = self._predictive_of_mean
        rows, blanks = self._read(predictive.model, X, options)
        return score_rows(predictive.model, rows, partial(function, predictive), blanks)

    def _table(self) -> pd.DataFrame:
        return pd.DataFrame({"predicate_median": self.vector}, self._scorer.coefficients.labels)

    def _sample_in_words(self) -> str:
        """Return the heading's clause on the numbers of rows and draws. A loaded model has none."""
        return ""

    def _heading(self) -> list[str]:
        sense = "values" if self.predicates == "value" else "decisions"
        if self.predicates == "decision" and not self._scorer.family.unordered:
            sense += f" at threshold {self.threshold:g}"
        sense += self._sample_in_words()
        if self.delta:
            sense += f", the worst {100 * self.delta:g}% of rows set aside"
        title = f"Predicate median of a {self.family} model, {self.link} link"
        if self.terms is not None:
            title += f", {counted(len(self.terms), 'term')}"
        return [title, f"depth {self.depth:.4f} on {sense}"]


def _read_only(array: Array) -> Array:
    copy = np.array(array)
    copy.flags.writeable = False
    return copy
