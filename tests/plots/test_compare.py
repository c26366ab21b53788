"""`plot_compare` draws the numbers of `compare`."""

import numpy as np
import pandas as pd
import pytest

import pmdepth as pmd
from tests.plots.builders import drawn, legend, of_kind


def test_compare_draws_the_table(case):
    pc, table = case.plot(pmd.plot_compare), pmd.compare(case.fit, points=case.more)
    (ticks,) = of_kind(pc, 0, "yticks")
    assert ticks["labels"] == list(case.points)
    for y, name in zip(ticks["ticks"], case.points, strict=True):
        depth, error = case.depths(name).min(), table.loc[name, "depth_mcse"]
        mark = drawn(pc, "depth", name)
        assert (mark["x"].item(), mark["y"].item()) == pytest.approx((depth, y))
        bar = np.clip([depth - 2 * error, depth + 2 * error], 0, 1)
        assert drawn(pc, "error_bar", name)["x"] == pytest.approx(bar)
        assert drawn(pc, "heldout", name)["x"] == pytest.approx(table.loc[name, "depth_heldout"])
    ceiling = np.maximum(case.votes, 1 - case.votes).min()
    assert drawn(pc, "ceiling", "vote")["x"] == pytest.approx(ceiling)


def test_compare_takes_a_table_and_leaves_out_its_blanks():
    table = pd.DataFrame({"depth": [0.5, 0.3, np.nan]}, ["predicate_median", "other", "posterior"])
    pc = pmd.plot_compare(table, backend="none")
    assert [x["x"].item() for x in of_kind(pc, 0, "scatter")] == [0.5, 0.3]
    assert not of_kind(pc, 0, "line")
    assert legend(pc) == ["depth"]
    with pytest.raises(TypeError, match="'points' cannot be given with a table"):
        pmd.plot_compare(table, points={"a": [1.0]}, backend="none")
    with pytest.raises(ValueError, match="no estimator with a depth"):
        pmd.plot_compare(table.rename(columns={"depth": "mean"}), backend="none")


@pytest.mark.parametrize(
    ("ceiling", "error", "heldout", "explained"),
    [
        (0.6, 0.01, 0.59, None),
        (1.0, 0.3, 0.59, None),
        (0.6, 0.04, 0.59, "A bar can pass"),
        (0.6, np.nan, 0.61, "A hollow marker can pass"),
        (0.6, 0.04, 0.61, "A bar or a hollow marker can pass"),
    ],
)
def test_compare_explains_what_passes_the_ceiling(ceiling, error, heldout, explained):
    cells = {"depth": [0.55, ceiling], "depth_mcse": [error, 0.1], "depth_heldout": [heldout, None]}
    pc = pmd.plot_compare(pd.DataFrame(cells, ["mean", "vote"]), backend="none")
    titles = [x["string"].split(" the ceiling")[0] for x in of_kind(pc, 0, "title")]
    assert titles == ([explained] if explained else [])


@pytest.mark.parametrize("delta", [0, 0.1])
@pytest.mark.parametrize("family", ["bernoulli", "gaussian", "votes"])
@pytest.mark.slow
def test_no_depth_passes_the_ceiling(case, family, delta):
    if family == "votes":
        fit = pmd.median_from_votes(case.votes[:40], case.X[:40], delta=delta)
    else:
        fit = pmd.median(case.draws.round(), case.X[:40].round(), family=family, delta=delta)
    pc = pmd.plot_compare(fit, backend="none")
    depths = [x["x"].item() for x in pc.viz["depth"]["artist"].values]
    assert max(depths) <= drawn(pc, "ceiling", "vote")["x"][0] + 1e-11
