"""The result of `pmdepth.median_from_votes`, and what the tables may ask of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.core.depth import count_set_aside
from pmdepth.core.draws import SHARE_TIE
from pmdepth.display import Displayed
from pmdepth.messages import listed
from pmdepth.model.base import title_of
from pmdepth.model.from_votes import FromVotes
from pmdepth.model.linear_model import LinearModel
from pmdepth.model.saved import DepthFacts, File
from pmdepth.model.scoring import Scoring
from pmdepth.progress import with_progress
from pmdepth.votes.kernels import write_kernel_rule
from pmdepth.votes.linear import KernelSearch, LinearSearch
from pmdepth.votes.problem import Candidate, HypothesisSearch, VoteProblem


@dataclass(frozen=True, eq=False, repr=False)
class VoteMedian(FromVotes, Displayed):
    """The hypothesis of a class that agrees with the most votes on its worst row.

    It is made by :func:`median_from_votes`, and cannot be changed.

    Attributes
    ----------
    name : str
        "predicate_median", or the name that was given to `estimator`.
    depth : float
        The share of the votes that agrees with it on its worst row, counted from `predict`.
    delta : float
        The share of rows that `depth` sets aside.
    exact : bool
        Whether no hypothesis of the class is deeper, by proof. If not, `depth` is still this
        hypothesis's true depth, but is not certified to be the greatest.
    set_aside : tuple
        The labels of the rows that `depth` sets aside, the shallowest first.
    excess_risk : float
        How much more often than the vote it disagrees with a random draw on a random row.
    approximation_error : float
        The part of `excess_risk` that no rule of this kind can avoid. It is exact for a finite set
        of rules, and otherwise an upper bound.
    erm
        For a finite set of rules and labels ``y``, the one with the fewest errors. Otherwise None.
    notes : tuple of str
        How the depth was found, and what to be wary of.
    hypothesis
        The rule itself, such as the fitted tree, or the member of a finite class. A linear rule is
        a `LinearModel` without draws, as :func:`load` gives. One of the voting draws is its
        position among them, chain after chain.
    """

    depth: float
    delta: float
    exact: bool
    set_aside: tuple[Any, ...]
    excess_risk: float
    approximation_error: float
    erm: Any
    notes: tuple[str, ...]
    hypothesis: Any
    _problem: VoteProblem
    _search: HypothesisSearch
    _candidates: dict[str, Candidate]
    _outcomes: Array | None
    name: str = "predicate_median"
    _of_median: "VoteMedian | None" = None
    _progressbar: bool = True

    @property
    def classes(self) -> Array:
        """The labels of the classes, in the order of the votes."""
        return self._problem.votes.classes.copy()

    @property
    def vector(self) -> Array:
        """A linear rule's coefficients as a read-only vector, any intercept first."""
        return self._linear().vector

    @property
    def coef(self) -> xr.Dataset:
        """A linear rule's coefficients, under the names of the columns and classes."""
        return self._linear().coef

    def estimator(self, name: str) -> "VoteMedian":
        """Return a row of :func:`compare` as a rule, which predicts and saves as the median does.

        It has its own ``name``, ``hypothesis`` and ``depth``, counted with the same ``delta``.

        Parameters
        ----------
        name : str
            "predicate_median", "fitted_to_vote" or, if ``y`` was given, "fitted_to_labels". In a
            finite set of rules the last is called "erm".

        Examples
        --------
        >>> import pmdepth as pmd
        >>> fit = pmd.median_from_votes([0.1, 0.3, 0.8, 0.9], [-2, -1, 1, 2])
        >>> other = fit.estimator("fitted_to_vote")
        >>> other.name, other.depth, other.predict([-5, 5])
        ('fitted_to_vote', 0.7, array([0, 1]))
        """
        median, names = self._of_median or self, list(self._candidates)
        if not isinstance(name, str) or name not in names:
            raise ValueError(f"This fit has no estimator {name!r}. It has {listed(names)}.")
        if name == "predicate_median":
            return median
        votes, rule = self._problem.votes, self._candidates[name]
        depths, count = votes.depths(rule.decided), count_set_aside(self.delta, len(votes.index))
        order = np.argsort(depths, kind="stable")
        depth = float(depths[order[count]])
        exact = median.exact and depth >= median.depth - SHARE_TIE
        notes = (*votes.notes, f"This rule is the estimator {name}, and not the median.")
        facts = DepthFacts(depth, "decision", self.delta, exact, notes)
        return replace(
            median,
            name=name,
            depth=depth,
            exact=exact,
            notes=notes,
            set_aside=tuple(votes.index[order[:count]]),
            excess_risk=float(np.mean(votes.ceiling - depths)),
            hypothesis=hypothesis_of(self._search, rule, name, facts, self._progressbar),
            _of_median=median,
        )

    @with_progress("Predicting")
    def predict(self, X: Any = None) -> Array:
        """Predict each row's label.

        Parameters
        ----------
        X : optional
            Rows in the form that :func:`median_from_votes` took them; by default, those rows.
        """
        problem, decided = self._problem, self._rule.decided
        if X is not None:
            decided = problem.decide(self._rule.predict, problem.read(X), "the rule")
        return problem.votes.classes[decided]

    def save(self, path: File, *, metadata: Mapping[str, Any] | None = None) -> None:
        """Write a linear or kernel rule to a JSON file, which :func:`load` reads.

        The file of a kernel rule holds some of the rows, and needs the built-in kernel. The
        arguments are as in `LinearModel.save`.
        """
        if isinstance(self._search, LinearSearch):
            self.hypothesis.save(path, metadata=metadata)
        elif isinstance(self._search, KernelSearch):
            facts = DepthFacts(self.depth, "decision", self.delta, self.exact, self.notes)
            write_kernel_rule(path, self.hypothesis, facts, metadata or {})
        else:
            raise ValueError(
                f"A median among {self._search.name} cannot be saved as JSON. Store its hypothesis "
                "as you would any model, as by pickle."
            )

    @property
    def _rule(self) -> Candidate:
        return self._candidates[self.name]

    def _heading(self) -> list[str]:
        rows = len(self._problem.votes.index)
        certainty = "exact" if self.exact else "not certified"
        lines = [
            f"{title_of(self.name)} among {self._search.name}",
            f"depth {self.depth:.4f} ({certainty}) over {rows:,} rows",
        ]
        if self.set_aside:
            lines.append(f"{len(self.set_aside):,} set aside: {listed(self.set_aside)}")
        return lines

    def _table(self) -> pd.DataFrame | None:
        return self.hypothesis._table() if isinstance(self._search, LinearSearch) else None

    def _linear(self) -> LinearModel:
        if not isinstance(self._search, LinearSearch):
            name = self._search.name
            raise AttributeError(f"A median among {name} has no coefficients; see its hypothesis.")
        return self.hypothesis


def hypothesis_of(
    search: HypothesisSearch, rule: Candidate, name: str, facts: DepthFacts, progressbar: bool
) -> Any:
    """Return a rule as the user gets it: a linear one as a model, and any other as it is."""
    if not isinstance(search, LinearSearch):
        return rule.model
    target = "labels" if name == "fitted_to_labels" else "votes"
    caution = f"This rule was fitted to {target}: predict_proba estimates their shares."
    facts = facts._replace(notes=(*facts.notes, caution))
    scoring = Scoring(scorer=rule.model, decides=True)
    return LinearModel(name=name, **facts._asdict(), _scoring=scoring, _progressbar=progressbar)


class VoteRecord(NamedTuple):
    """What the tables and plots know of a median from votes, besides its public members."""

    problem: VoteProblem
    search: HypothesisSearch
    #: The median, then ordinary fits of the same kind of rule, by name.
    rules: dict[str, Candidate]
    #: The (rows, classes) counts of the labels that came with the fit, if any did.
    outcomes: Array | None

    def rule(self, point: Any, what: str) -> Candidate:
        """Read a model, a function of the rows or, if the median is linear, coefficients."""
        if isinstance(self.search, LinearSearch) and not callable(getattr(point, "predict", point)):
            return self.search.of_coefficients(point, what)
        return self.problem.candidate(point, what)


def record_of(fit: VoteMedian) -> VoteRecord:
    """Return the rows, votes and rules behind a median from votes."""
    return VoteRecord(fit._problem, fit._search, dict(fit._candidates), fit._outcomes)
