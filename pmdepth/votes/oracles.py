"""The search that only calls a fitting method: a `HypothesisClass`'s, or a classifier's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report
from pmdepth.core.depth import trimmed_min
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.search import bisect
from pmdepth.core.trimming.search import AT_CEILING
from pmdepth.votes.problem import Candidate, SearchResult, VoteProblem

#: The most fits at one level of depth. After each, the weights of the missed rows are doubled.
MAX_REFITS = 10
#: The sample weight of a row that allows every class, or none. It is small so as to matter little.
FREE_WEIGHT = 1e-3


class HypothesisClass(Protocol):
    """A set of rules for :func:`median_from_votes`, given by an oracle: a method that finds one.

    Any object with these two members will do; it need not inherit from this one.

    Attributes
    ----------
    exact : bool
        Whether None from `consistent` proves that the class holds no such hypothesis. Only then
        is the depth certified, unless it equals the vote's own.

    Examples
    --------
    >>> import numpy as np, pmdepth as pmd
    >>> class Cuts:
    ...     exact = True
    ...     def consistent(self, X, allowed, misses):
    ...         for cut in [-np.inf, *X[:, 0]]:
    ...             if np.where(X[:, 0] > cut, ~allowed[1], ~allowed[0]).sum() <= misses:
    ...                 return lambda X: X[:, 0] > cut
    >>> fit = pmd.median_from_votes([0.1, 0.7, 0.4, 0.9], [0, 1, 2, 3], hypotheses=Cuts())
    >>> fit.depth, fit.exact, fit.predict()
    (0.4, True, array([0, 1, 1, 1]))
    """

    exact: bool

    def consistent(self, X: Any, allowed: pd.DataFrame, misses: int) -> Any:
        """Find a hypothesis that gives an allowed class to all but ``misses`` of the rows.

        Parameters
        ----------
        X : DataFrame, array or sparse array
            All the rows.
        allowed : DataFrame of bool
            A row for each of X's and a column for each class, under its label. It is True where the
            class has enough votes for the depth being tried. A row may allow every class, or none.
        misses : int
            The number of rows that ``delta`` sets aside.

        Returns
        -------
        An object with ``predict(X)``, or a function of ``X``, that gives labels; or None.
        """


@dataclass(frozen=True, eq=False)
class OracleSearch:
    """The search in a `HypothesisClass` that the user wrote."""

    problem: VoteProblem
    oracle: HypothesisClass

    @property
    def name(self) -> str:
        return f"the hypotheses of {type(self.oracle).__name__}"

    def deepest(self, count: int, report: Report) -> SearchResult:
        """Bisect on the depth, asking the oracle for a hypothesis that reaches each level."""
        frame, classes = self.problem.frame, self.problem.votes.classes

        def find_consistent(allowed: Array) -> Candidate | None:
            table = pd.DataFrame(allowed, frame.index, classes)
            model = self.oracle.consistent(frame.cells, table, count)
            return None if model is None else self.problem.candidate(model, "the hypothesis")

        proves = bool(getattr(self.oracle, "exact", False))
        return _bisect_depth(self.problem, count, find_consistent, None, proves, report)

    def fitted(self, shares: Array) -> None:
        """Return nothing: an oracle has no ordinary fit."""


@dataclass(frozen=True, eq=False)
class ClassifierSearch:
    """The search among fits of a scikit-learn classifier. Only clones of it are fitted."""

    problem: VoteProblem
    classifier: Any

    @property
    def name(self) -> str:
        return "fits of " + " ".join(repr(self.classifier).split())

    def deepest(self, count: int, report: Report) -> SearchResult:
        """Bisect on the depth, fitting to the vote on the rows where some class is not allowed."""
        vote_shares = self.problem.votes

        def find_consistent(allowed: Array) -> Candidate | None:
            binding = allowed.any(axis=1) & ~allowed.all(axis=1)
            weights = np.where(binding, 1.0, FREE_WEIGHT)
            tried = []
            for _ in range(MAX_REFITS if self._weight_name else 1):
                try:
                    tried.append(self._fit(vote_shares.leading, weights))
                except ValueError:  # The rows left are too few, or of one class.
                    break
                missed = ~allowed[np.arange(len(allowed)), tried[-1].decided]
                if missed.sum() <= count:
                    break
                weights[missed & binding] *= 2
            return max(tried, key=lambda x: self.problem.depth(x, count), default=None)

        return _bisect_depth(self.problem, count, find_consistent, self._ordinary, False, report)

    def fitted(self, shares: Array) -> Candidate:
        """Fit to each row's leading class."""
        own = shares is self.problem.votes.shares
        return self._ordinary if own else self._fit(shares.argmax(axis=1))

    @cached_property
    def _ordinary(self) -> Candidate:
        try:
            return self._fit(self.problem.votes.leading)
        except Exception as error:
            error.add_note("This came from fitting hypotheses= to X and the vote on each row.")
            raise

    def _fit(self, target: Array, weights: Array | None = None) -> Candidate:
        from sklearn.base import clone

        model = clone(self.classifier)
        settings = model.get_params()
        unseeded = [x for x in settings if x.endswith("random_state") and settings[x] is None]
        model.set_params(**dict.fromkeys(unseeded, 0))
        X, labels = self.problem.frame.cells, self.problem.votes.classes[target]
        if weights is None:
            model.fit(X, labels)
        elif self._weight_name:
            model.fit(X, labels, **{self._weight_name: weights.copy()})
        else:
            kept = np.flatnonzero(weights > FREE_WEIGHT)
            model.fit(X.iloc[kept] if isinstance(X, pd.DataFrame) else X[kept], labels[kept])
        return self.problem.candidate(model, "the classifier")

    @cached_property
    def _weight_name(self) -> str | None:
        """The name of the sample weights in ``fit``, with any pipeline's prefix, or None."""
        from sklearn.utils.validation import has_fit_parameter

        last, prefix = self.classifier, ""
        while hasattr(last, "steps"):
            name, last = last.steps[-1]
            prefix += f"{name}__"
        return f"{prefix}sample_weight" if has_fit_parameter(last, "sample_weight") else None


def _bisect_depth(
    problem: VoteProblem,
    count: int,
    find_consistent: Callable[[Array], Candidate | None],
    best: Candidate | None,
    proves: bool,
    report: Report,
) -> SearchResult:
    """Run Algorithm 2: bisect on the depth, recount every answer, and keep the deepest.

    ``find_consistent`` takes the (rows, classes) that are allowed at a level. ``best`` is a
    candidate to start from, and ``proves`` says whether an answer of None shows that no hypothesis
    exists.
    """
    shares = problem.votes.shares
    ceiling = trimmed_min(problem.votes.ceiling, count)
    depth = -1.0 if best is None else problem.depth(best, count)
    refused = np.inf

    def consistent(level: float) -> Candidate | None:
        nonlocal best, depth, proves, refused
        if depth < level - SHARE_TIE:
            found = find_consistent(shares >= level - SHARE_TIE)
            if found is None and level == 0:
                raise ValueError(
                    "consistent returned None although every row allowed every class. It must "
                    "then return some hypothesis."
                )
            if found is None:
                refused = min(refused, level)
                return None
            if (reached := problem.depth(found, count)) > depth:
                best, depth = found, reached
            proves &= reached >= level - SHARE_TIE
        return best if depth >= level - SHARE_TIE else None

    bisect(shares[shares <= ceiling], consistent, report)
    assert best is not None
    if depth >= ceiling - SHARE_TIE:
        return SearchResult(best, True, (AT_CEILING,))
    if proves and depth < refused - SHARE_TIE:
        return SearchResult(best, True, ("The depth is exact, given that the class's oracle is.",))
    note = (
        "The depth is not certified: it is recounted from the rule returned, but a learner that "
        f"fails to fit a higher level has proved nothing. No hypothesis exceeds {ceiling:.4f}."
    )
    return SearchResult(best, False, (note,))
