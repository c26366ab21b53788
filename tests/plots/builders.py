"""Read back what a plot drew on the backend that only records, and count it by hand."""

import numpy as np

import pmdepth as pmd
from tests.problems import logistic


def drawn(pc, visual, name):
    return pc.viz[visual]["artist"].sel(name=name).item()


def of_kind(pc, panel, function):
    return [x for x in pc.viz["plot"].values[panel] if x["function"] == function]


def legend(pc):
    return [key.label for key in pc.viz["legend"]["estimator"].item()]


class Case:
    """A skewed logistic posterior, with everything counted by hand."""

    def __init__(self, n_rows=300):
        self.draws, self.X, _ = logistic(np.random.default_rng(3), n_rows)
        self.flat = self.draws.reshape(-1, 4)
        self.fit = pmd.median(self.draws, self.X, family="bernoulli", map_point=self.flat[0])
        self.more = {"mine": self.flat[1]}
        self.points = {
            "predicate_median": self.fit.vector,
            "map": self.flat[0],
            "mean": self.flat.mean(axis=0),
            "marginal_median": np.median(self.flat, axis=0),
            **self.more,
        }
        self.votes = (self.X @ self.flat.T > 0).mean(axis=1)

    def depths(self, name):
        return np.where(self.X @ self.points[name] > 0, self.votes, 1 - self.votes).round(12)

    def plot(self, function, **options):
        return function(self.fit, points=self.more, backend="none", **options)
