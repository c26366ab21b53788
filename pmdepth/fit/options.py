"""The options of `pmdepth.median`, which the tables and plots also accept."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from pmdepth.core import decisions, values
from pmdepth.core.depth import set_aside
from pmdepth.core.kinds import PredicateKind
from pmdepth.messages import listed
from pmdepth.model.rows import RowOptions
from pmdepth.readers.read import InputOptions

KINDS: dict[str, PredicateKind] = {"decision": decisions, "value": values}


@dataclass(frozen=True, kw_only=True)
class MedianOptions(InputOptions):
    """How to read the input, and what depth to maximise. `pmdepth.median` describes each field."""

    threshold: float = 0.5
    predicates: str | None = None
    delta: float = 0.0
    max_terms: int | None = None
    keep: Any = None

    def __post_init__(self) -> None:
        if self.predicates not in (None, *KINDS):
            raise ValueError(f"predicates must be 'decision' or 'value'; got {self.predicates!r}.")
        if not isinstance(self.threshold, Real):
            raise TypeError(f"threshold must be a number; got {self.threshold!r}.")
        set_aside(self.delta, 1)
        RowOptions(self.offset, self.new_groups, self.errors)
        if self.max_terms is None and self.keep is not None:
            raise ValueError("keep= names terms that a small model must have. Pass max_terms= too.")
        if isinstance(self.max_terms, bool) or not isinstance(self.max_terms, Integral | None):
            raise TypeError(f"max_terms must be a whole number; got {self.max_terms!r}.")
        if self.max_terms is not None and self.max_terms < 0:
            raise ValueError(f"max_terms must be 0 or more; got {self.max_terms}.")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> MedianOptions:
        """Read the keyword arguments that a table or a plot passes on."""
        if unknown := set(keywords) - {field.name for field in fields(cls)}:
            raise TypeError(
                f"Got an unexpected keyword argument {listed(sorted(unknown))}. Besides its own, "
                "this function takes those of pmd.median."
            )
        return cls(**keywords)
