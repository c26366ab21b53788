"""The predicate median of a posterior: one model to ship, and how well it stands for the rest."""

from pmdepth import aliases  # noqa: F401
from pmdepth.diagnostics.compare import compare
from pmdepth.diagnostics.contested import contested
from pmdepth.diagnostics.depth import depth, unbiased_depth
from pmdepth.diagnostics.guarantees import guarantees
from pmdepth.diagnostics.monitor import monitor
from pmdepth.diagnostics.rank import rank
from pmdepth.diagnostics.risk import risk
from pmdepth.diagnostics.sample_size import sample_size
from pmdepth.diagnostics.summary import summary
from pmdepth.fit.median import median
from pmdepth.fit.result import PredicateMedian
from pmdepth.loading import load
from pmdepth.model.linear_model import LinearModel
from pmdepth.plots.bag import plot_bag
from pmdepth.plots.boundary import plot_boundary
from pmdepth.plots.compare import plot_compare
from pmdepth.plots.curve import plot_curve
from pmdepth.plots.delta import plot_delta
from pmdepth.plots.dist import plot_dist
from pmdepth.plots.forest import plot_forest
from pmdepth.plots.report import report
from pmdepth.plots.terms import plot_terms
from pmdepth.plots.votes import plot_votes
from pmdepth.tukey.interface import TukeyDepth, TukeyMedian, tukey_depth, tukey_median
from pmdepth.version import __version__ as __version__
from pmdepth.votes.median import median_from_votes
from pmdepth.votes.oracles import HypothesisClass
from pmdepth.votes.result import VoteMedian

__all__ = [
    "HypothesisClass",
    "LinearModel",
    "PredicateMedian",
    "TukeyDepth",
    "TukeyMedian",
    "VoteMedian",
    "compare",
    "contested",
    "depth",
    "guarantees",
    "load",
    "median",
    "median_from_votes",
    "monitor",
    "plot_bag",
    "plot_boundary",
    "plot_compare",
    "plot_curve",
    "plot_delta",
    "plot_dist",
    "plot_forest",
    "plot_terms",
    "plot_votes",
    "rank",
    "report",
    "risk",
    "sample_size",
    "summary",
    "tukey_depth",
    "tukey_median",
    "unbiased_depth",
]
