"""The options of `median`, and the problem that they describe."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from pmdepth.core.depth import require_delta
from pmdepth.fit.linear import LinearProblem
from pmdepth.fit.nonlinear import NonlinearProblem
from pmdepth.fit.problem import KINDS, Problem
from pmdepth.messages import listed
from pmdepth.model.linear_predictor import LinearPredictor
from pmdepth.model.rows import RowOptions
from pmdepth.readers.read import InputOptions, read
from pmdepth.readers.traces import is_trace


@dataclass(frozen=True, kw_only=True)
class MedianOptions(InputOptions):
    """How to read the input, and what depth to maximise. `pmdepth.median` describes each field."""

    threshold: float | None = None
    predicates: str | None = None
    delta: float = 0.0
    max_terms: int | None = None
    keep: Any = None
    exclude: Any = None

    def __post_init__(self) -> None:
        if self.predicates not in (None, *KINDS):
            raise ValueError(f"predicates must be 'decision' or 'value'; got {self.predicates!r}.")
        if not isinstance(self.threshold, Real | None):
            raise TypeError(f"threshold must be a number; got {self.threshold!r}.")
        require_delta(self.delta)
        RowOptions(self.offset, self.new_groups, self.errors)
        if self.max_terms is None and self.keep is not None:
            raise ValueError("keep= names terms that a small model must have. Pass max_terms= too.")
        if self.max_terms is None and self.exclude is not None:
            raise ValueError(
                "exclude= names terms that a small model may not use. Pass max_terms=."
            )
        if isinstance(self.max_terms, bool) or not isinstance(self.max_terms, Integral | None):
            raise TypeError(f"max_terms must be a whole number; got {self.max_terms!r}.")
        if self.max_terms is not None and self.max_terms < 0:
            raise ValueError(f"max_terms must be 0 or more; got {self.max_terms}.")


def read_problem(data: Any, X: Any = None, **keywords: Any) -> Problem:
    """Read the arguments of `pmdepth.median`, and check the options against the family."""
    if unknown := set(keywords) - {field.name for field in fields(MedianOptions)}:
        raise TypeError(
            f"Got an unexpected keyword argument {listed(sorted(unknown))}. Besides its own, "
            "this function takes those of pmd.median."
        )
    options = MedianOptions(**keywords)
    found = read(data, X, options)
    family = found.family
    threshold = 0.5 if options.threshold is None else float(options.threshold)
    predicates = options.predicates or ("decision" if family.classifies else "value")
    if family.classifies or predicates == "decision":
        family.cut(threshold)
        if options.threshold is None and not family.classifies:
            raise ValueError(
                f"A decision on a {family.name} model is whether its prediction exceeds a "
                "threshold, which has no default. Pass threshold=, in the response's units."
            )
    elif threshold != 0.5:
        raise ValueError(
            f"A {family.name} model is compared by its values, so threshold has no effect. "
            "Add predicates='decision' to decide whether the prediction exceeds it."
        )
    return (LinearProblem if isinstance(found.predictor, LinearPredictor) else NonlinearProblem)(
        data=found,
        predicates=predicates,
        threshold=threshold,
        delta=float(options.delta),
        progressbar=options.progressbar,
        chain_selection=_chain_selection(data),
        max_terms=options.max_terms,
        keep=options.keep,
        exclude=options.exclude,
    )


def _chain_selection(data: Any) -> str:
    if not is_trace(data):
        return "draws = draws[{}]"
    if isinstance(data, dict) and "posterior" not in data:
        return "draws = {{name: x[{}] for name, x in draws.items()}}"
    if isinstance(data, str | os.PathLike):
        return 'idata = xarray.open_datatree(path)["posterior"].isel(chain={})'
    # The prior has one chain, so selecting from the whole trace would fail.
    has_prior = isinstance(data, Mapping) and ("prior" in data or "prior_predictive" in data)
    if has_prior or isinstance(data, dict):
        return 'idata["posterior"] = idata["posterior"].isel(chain={})'
    return "idata = idata.isel(chain={})"
