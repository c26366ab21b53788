"""The predicate median of a posterior: one model to ship, and how well it stands for the rest."""

from pmdepth.results.fit import PredicateMedian
from pmdepth.results.median import median
from pmdepth.tables.compare import compare
from pmdepth.tables.depth import depth
from pmdepth.tables.summary import summary

__version__ = "0.1.0"

__all__ = ["PredicateMedian", "compare", "depth", "median", "summary"]
