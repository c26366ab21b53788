"""`plot_votes` against direct counts."""

import numpy as np
import pandas as pd
import pytest

import pmdepth as pmd
from tests.plots.builders import Case, drawn, of_kind


def test_votes_gives_the_threshold_where_there_is_one(case, rng):
    def texts(*arguments, **options):
        pc = pmd.plot_votes(*arguments, **options, backend="none")
        return of_kind(pc, 0, "title")[0]["string"], of_kind(pc, 1, "xlabel")[0]["string"]

    scores = case.draws @ case.X.T
    for title, label in [
        texts(case.draws, case.X, family="bernoulli", threshold=0.2),
        texts(case.draws, case.X, family="gaussian", predicates="decision", threshold=0.2),
        texts(pmd.median_from_votes(scores, case.X, threshold=0.2)),
    ]:
        assert title.endswith("at threshold 0.2") and label.endswith("above 0.2")
    assert "threshold" not in texts(pmd.median_from_votes(case.votes, case.X))[0]
    softmax = rng.normal(size=(1, 50, 4, 3))
    assert "threshold" not in texts(softmax, case.X[:9], family="categorical")[0]


def test_votes_shows_every_row_and_every_disagreement(case):
    pc = case.plot(pmd.plot_votes)
    assert drawn(pc, "vote", "rows")["x"] == pytest.approx(np.sort(case.votes))
    (ticks,) = of_kind(pc, 1, "yticks")
    for y, label, name in zip(ticks["ticks"], ticks["labels"], case.points, strict=True):
        against, marks = case.votes[case.depths(name) < 0.5], drawn(pc, "differs", name)
        assert set(marks["x"].round(9)) == set(against.round(9))
        assert (marks["y"] == y).all()
        assert label == f"{name}: {len(against)}"
    assert len(drawn(pc, "differs", "map")["x"])


def test_votes_names_a_few_rows_by_their_index():
    X = pd.DataFrame({"x": [1.0, -1.0]}, ["yes", "no"])
    pc = pmd.plot_votes([[1.0], [2.0], [3.0], [-9.0]], X, family="bernoulli", backend="none")
    assert of_kind(pc, 0, "yticks")[0]["labels"] == ["no", "yes"]


def test_votes_of_several_classes_are_the_closest_contest(rng):
    draws, X = rng.normal(1, 1, size=(1, 200, 2, 3)) * [1, 2, -1], rng.normal(size=(30, 2))
    eta = np.einsum("ij,djk->idk", X, draws[0])
    shares = np.array([(eta[..., a] > eta[..., b]).mean(1) for a, b in [(0, 1), (0, 2), (1, 2)]])
    pc = pmd.plot_votes(draws, X, family="categorical", backend="none")
    closest = np.maximum(shares, 1 - shares).min(axis=0)
    assert drawn(pc, "vote", "rows")["x"] == pytest.approx(np.sort(closest))


@pytest.mark.slow
def test_many_rows_are_thinned_but_counted_whole():
    case = Case(100_000)
    against = case.votes[case.depths("map") < 0.5]
    pc = case.plot(pmd.plot_votes)
    marks = drawn(pc, "differs", "map")["x"]
    assert len(drawn(pc, "vote", "rows")["x"]) <= 4002
    assert len(marks) <= 2002 < len(against)
    assert (marks.min(), marks.max()) == pytest.approx((against.min(), against.max()))
    assert f"map: {len(against):,}" in of_kind(pc, 1, "yticks")[0]["labels"]

    curve = drawn(case.plot(pmd.plot_delta), "depth", "map")
    counts = (curve["x"][::2] * 100_000).round().astype(int)
    assert len(counts) == 1000
    assert curve["y"][::2] == pytest.approx(np.sort(case.depths("map"))[counts])

    pc = case.plot(pmd.plot_boundary)
    assert len(drawn(pc, "rows", "rows")["x"]) == 600
    assert "600 of the 100,000 rows" in of_kind(pc, 0, "title")[0]["string"]


def test_values_have_no_vote(tilted):
    with pytest.raises(ValueError, match="Use plot_delta"):
        pmd.plot_votes(tilted, backend="none")
