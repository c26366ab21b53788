"""`Model`: what a user can do with one vector of parameters, whatever its predictor."""

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.display import Displayed
from pmdepth.messages import counted, optional
from pmdepth.model import saved
from pmdepth.model.checks import read_count
from pmdepth.model.explanations import read_towards
from pmdepth.model.linear_predictor import no_design
from pmdepth.model.outcomes import read_costs
from pmdepth.model.predictive import least_cost_labels
from pmdepth.model.questions import Question, answer
from pmdepth.model.representative import MOST_SAVED_DRAWS
from pmdepth.model.rows import ErrorHandling, NewGroups, RowOptions
from pmdepth.model.scorer import Scorer
from pmdepth.model.scoring import Scoring
from pmdepth.progress import with_progress

_TITLES = {"map": "MAP", "mean": "Posterior mean"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(Displayed):
    """A predictor at one vector of parameters, with its depth and the draws that ship with it.

    `LinearModel` describes the attributes, and adds what needs a design.
    """

    name: str = "predicate_median"
    depth: float
    predicates: str
    delta: float
    exact: bool
    notes: tuple[str, ...]
    _scoring: Scoring
    _metadata: Mapping[str, Any] = field(default_factory=dict)
    _progressbar: bool = True

    @property
    def vector(self) -> Array:
        """The coefficients as a read-only float64 vector, in the order of `summary`'s rows."""
        return _read_only(self._scorer.vector)

    @property
    def coef(self) -> xr.Dataset:
        """The coefficients under the trace's names, dimensions and coordinates."""
        return self._scorer.predictor.coefficients.for_user(self._scorer.vector)

    @property
    def terms(self) -> tuple[str, ...] | None:
        """The terms that a fit with ``max_terms`` uses; None for any other fit."""
        return self._scorer.linear.kept_terms if self._scorer.is_linear else None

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

    @with_progress("Predicting")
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
            groups' coefficients. Averages and intervals draw its effects from the hierarchy.
        errors : {"raise", "coerce"}, default "raise"
            "coerce" leaves a row with a missing or impossible value blank, and scores the rest.
            A blank is NaN, so whole-number labels become floats; among other labels it is None.
        """
        return self._scoring.score(X, RowOptions(offset, new_groups, errors), Scorer.predict)

    @with_progress("Predicting")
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
        return self._scoring.probabilities(X, RowOptions(offset, new_groups, errors))

    @with_progress("Predicting")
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
        return self._scoring.score(
            X, RowOptions(offset, new_groups, errors), Scorer.linear_predictor
        )

    @with_progress("Predicting")
    def predictive(
        self,
        X: Any = None,
        ci_prob: float | None = None,
        *,
        kind: Literal["mean", "response"] = "mean",
        total: bool | str = False,
        weights: Any = None,
        above: Any = None,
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
            As for `predict`. An unseen group's effects are drawn from the model's hierarchy, and
            in a total each label has its own. Rows in Dask are computed.
        ci_prob : float, optional
            The probability of the equal-tailed interval. By default ArviZ's, which is 0.89.
            If the saved draws are too few for it, a result of :func:`median` uses all its draws.
        kind : {"mean", "response"}, default "mean"
            Whether the interval is that of the probability or the expected response, or that of a
            new observation. A total of new observations is simulated, from a fixed seed. For counts
            out of trials an observation is a count, and the rows must have their trials.
        total : bool or str, default False
            True describes the sum over the rows, and the name of a column of ``X`` the sum for each
            of its values. Blank rows are left out. For counts out of trials it is a sum of counts,
            with the trials that the rows have under the model's own name for them.
        weights : str, float or array, optional
            Multiplies each row in a ``total``: a column of ``X``, or a number for each row. Counts
            of people poststratify, and weights of both signs give a contrast, which uses all the
            draws that there are. A row without trials then counts as one trial.
        above : float or list, optional
            With ``kind="response"``, describe the chance that a new observation exceeds this value,
            or is a later one than this ordered class. For a list, such as the times of a survival
            curve, ``table[value]`` is the block of columns of each. It cannot go with ``total``.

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
            of the fit's rows that were checked. A chance has none.

        Raises
        ------
        ValueError
            If what is asked for does not follow from the model's linear predictors, or there are
            too few draws for ``ci_prob``. Without that argument such an interval is NaN.
        """
        options = RowOptions(offset, new_groups, errors)
        return answer(self._scoring, X, options, Question(ci_prob, kind, total, weights, above))

    @with_progress("Deciding")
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
        least_cost = partial(least_cost_labels, costs=matrix, coerce=errors == "coerce")
        return self._scoring.average(X, RowOptions(offset, new_groups, errors), least_cost)

    def explain(self, *args: Any, **kwargs: Any) -> pd.DataFrame:
        """Split each row's predictor into terms. Only a `LinearModel` can."""
        raise no_design("explain")

    def design(self, *args: Any, **kwargs: Any) -> pd.DataFrame:
        """Return the design columns of rows. Only a `LinearModel` can."""
        raise no_design("design")

    def on_design(self) -> Self:
        """Return the same model on design columns. Only a `LinearModel` can."""
        raise no_design("on_design")

    @with_progress("Saving")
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
        facts = saved.DepthFacts(self.depth, self.predicates, self.delta, self.exact, self.notes)
        fields = {"estimator": self.name} | facts._asdict() | self._scoring.fields(draws)
        metadata = self._metadata if metadata is None else metadata
        saved.write_fields(path, fields, metadata, "Save fewer draws with draws=.")

    @with_progress("Exporting")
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
        self._scorer.predictor.require_translation("an estimator")
        optional("sklearn", "sklearn")
        from pmdepth.export.sklearn import to_sklearn

        return to_sklearn(self._scoring, self.save, new_groups)

    @with_progress("Exporting")
    def to_sql(
        self,
        table: str | Sequence[str],
        dialect: str = "duckdb",
        *,
        new_groups: NewGroups = "error",
        outputs: Sequence[str] | None = None,
        costs: Any = None,
        reasons: int = 0,
        towards: Any = None,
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
            Add ``reason_1``, its signed ``part_1``, and so on, as `explain` gives them with
            ``top``. With ``costs`` they are the reasons for the decision.
        towards : label, optional
            Give the reasons that push towards this class, on every row.
        """
        self._scorer.predictor.require_translation("SQL")
        optional("sqlglot", "sql")
        from pmdepth.export.outputs import ExportedOutputs
        from pmdepth.export.sql import to_sql

        parts = self._scoring.explanation.parts if read_count(reasons, "reasons", 0) else ()
        target = read_towards(towards, self._scorer.classes)
        if target is not None and not reasons:
            raise ValueError("towards chooses among reasons. Pass reasons too, as in reasons=3.")
        chosen = ExportedOutputs(self.name, self._scoring, outputs, costs)
        return to_sql(chosen, table, dialect, new_groups, parts, reasons, target)

    @with_progress("Exporting")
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
        self._scorer.predictor.require_translation("ONNX")
        optional("onnx", "onnx")
        from pmdepth.export.onnx import to_onnx
        from pmdepth.export.outputs import ExportedOutputs

        to_onnx(ExportedOutputs(self.name, self._scoring, outputs, costs), path, new_groups)

    @property
    def _scorer(self) -> Scorer:
        return self._scoring.scorer

    def _table(self) -> pd.DataFrame:
        return pd.DataFrame({self.name: self.vector}, self._scorer.predictor.coefficients.labels)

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
        title = f"{title_of(self.name)} of a {self.family} model, {self.link} link"
        if self.terms is not None:
            title += f", {counted(len(self.terms), 'term')}"
        return [title, f"depth {self.depth:.4f} on {sense}"]


def title_of(name: str) -> str:
    """Return an estimator's name as a heading shows it."""
    return _TITLES.get(name, name.replace("_", " ").capitalize())


def scoring_of(model: Model) -> Scoring:
    """Return what a model scores rows with. The rest of the package reaches it only by this."""
    return model._scoring


def _read_only(array: Array) -> Array:
    copy = np.array(array)
    copy.flags.writeable = False
    return copy
