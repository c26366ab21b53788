"""`plot_delta` against sorted depths."""

import numpy as np
import pytest

import pmdepth as pmd
from tests.plots.builders import drawn


def test_delta_steps_through_the_sorted_depths(case):
    pc = case.plot(pmd.plot_delta, max_delta=0.205)
    for name, point in case.points.items():
        curve = drawn(pc, "depth", name)
        assert curve["x"][::2] == pytest.approx(np.arange(62) / 300)
        assert curve["x"][-1] == 0.205
        assert curve["y"][::2] == pytest.approx(np.sort(case.depths(name))[:62])
        marks = drawn(pc, "marker", name)
        recounted = [pmd.depth(case.fit, point=point, delta=x) for x in marks["x"]]
        assert marks["y"] == pytest.approx(recounted)
    ceiling = np.sort(np.maximum(case.votes, 1 - case.votes))[:62]
    assert drawn(pc, "ceiling", "vote")["y"][::2] == pytest.approx(ceiling)


def test_delta_reaches_the_ceiling_and_marks_the_fits_own(case):
    pc = pmd.plot_delta(case.draws, case.X, family="bernoulli", delta=0.02, backend="none")
    assert drawn(pc, "delta", "fit")["x"] == pytest.approx(0.02)
    assert drawn(pc, "depth", "mean")["y"][-1] == drawn(pc, "ceiling", "vote")["y"][-1]
