"""What `plot_bag` draws."""

import os
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.path import Path
from scipy.spatial import ConvexHull

import pmdepth as pmd
from pmdepth.tukey.regions import bagplot
from pmdepth.tukey.whitening import WhitenedDraws
from tests.problems import SHAPES, cloud, logistic


def drawn(pc, visual, name):
    artist = pc.get_viz(visual, "artist", name=name)
    return np.column_stack([artist["x"], artist["y"]])


@pytest.mark.parametrize("weighted", [False, True])
def test_regions_hold_their_share(rng, weighted):
    draws = cloud(rng, "skewed", 1_000, 2)
    weights = np.exp(-np.abs(draws[:, 0]) / 2 * weighted)
    pc = pmd.plot_bag(draws, log_weights=np.log(weights), smooth=False, backend="none")
    for share in (0.5, 0.9):
        outline = drawn(pc, "outline", f"{share:.0%}")
        held = weights @ Path(outline).contains_points(draws) / weights.sum()
        assert share - 1e-9 <= held < share + 0.03
        fill = pc.get_viz("region", "artist", name=f"{share:.0%}")
        area = np.trapezoid(fill["y_top"] - fill["y_bottom"], fill["x"])
        assert area == pytest.approx(ConvexHull(outline).volume)


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape != "fixed"])
@pytest.mark.slow
def test_regions_of_few_draws_are_exact(rng, shape):
    draws = cloud(rng, shape, 30, 2)
    depths = pmd.tukey_depth(draws, draws)
    regions = bagplot(WhitenedDraws.of(draws), pmd.tukey_median(draws).vector, [0.8, 0.5]).regions
    for share, (depth, corners) in zip([0.8, 0.5], regions, strict=True):
        assert (depths >= depth - 1e-12).mean() >= share > (depths > depth + 1e-12).mean()
        outward = 1e-3 * (corners - corners.mean(axis=0))
        assert (pmd.tukey_depth(corners - outward, draws) >= depth - 1e-12).all()
        assert (pmd.tukey_depth(corners + outward, draws) < depth - 1e-12).all()


def test_outliers_lie_beyond_the_fence_and_the_loop_holds_the_rest(rng):
    draws = np.vstack([rng.uniform(size=(200, 2)), [[5, 5], [-4, 0.5]]])
    pc = pmd.plot_bag(draws, backend="none")
    np.testing.assert_array_equal(drawn(pc, "draws", "outliers"), draws[-2:])
    hull = draws[ConvexHull(draws[:-2]).vertices]
    assert set(map(tuple, drawn(pc, "outline", "loop"))) == set(map(tuple, hull))


def test_a_spike_is_its_own_bag(rng):
    draws = rng.normal(size=(200, 2)) * (rng.random((200, 1)) < 0.3)
    pc = pmd.plot_bag(draws, backend="none")
    assert np.abs(drawn(pc, "outline", "50%")).max() < 1e-7
    assert len(drawn(pc, "draws", "outliers")) == draws.any(axis=1).sum()


def test_a_fit_marks_all_its_estimators_in_the_chosen_order(rng):
    draws, X, _ = logistic(rng)
    fit = pmd.median(draws, X, family="bernoulli", map_point=[1, 2, 3, 4])
    pc = pmd.plot_bag(fit, var_names=["coef[3]", "coef[1]"], backend="none")
    expected = {
        "tukey_median": pmd.tukey_median(draws[..., [3, 1]]).vector,
        "predicate_median": fit.vector[[3, 1]],
        "map": [4, 2],
        "mean": draws.mean(axis=(0, 1))[[3, 1]],
        "marginal_median": np.median(draws, axis=(0, 1))[[3, 1]],
    }
    for name, point in expected.items():
        np.testing.assert_allclose(drawn(pc, "estimator", name)[0], point)


@pytest.mark.parametrize("backend", ["matplotlib", "bokeh", "plotly"])
@pytest.mark.slow
def test_each_backend_draws_the_median_and_keeps_text_as_text(rng, backend):
    if backend == "plotly" and not find_spec("webcolors") and not os.environ.get("CI"):
        pytest.skip("arviz-plots needs webcolors for plotly")
    plt.switch_backend("agg")
    table = pd.DataFrame(rng.exponential(size=(80, 2)), columns=[r"$\oops$ <b>", "y"])
    pc = pmd.plot_bag(table, backend=backend)
    marker, figure = pc.get_viz("estimator", "artist", name="tukey_median"), pc.viz["figure"].item()
    if backend == "matplotlib":
        figure.canvas.draw()
        x = marker.get_offsets()[0, 0]
        plt.close(figure)
    elif backend == "bokeh":
        x = marker.data_source.data["x"][0]
    else:
        x = marker.x[0]
        assert "&lt;b&gt;" in figure.layout.xaxis.title.text
    assert x == pmd.tukey_median(table).vector[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"var_names": "coef"}, "shows two values"),
        ({"var_names": ["coef[0]", "coef[7]"]}, "Pass two of"),
        ({"coords": {"column": [0, 2]}}, "lie on one line"),
        ({"ci_probs": [50]}, "between 0 and 1"),
        ({"backend": "ascii"}, "backend must be"),
    ],
)
def test_refusals(rng, options, message):
    draws = rng.normal(size=(20, 2)) @ [[1, 0, 2], [0, 1, 0]]
    with pytest.raises(ValueError, match=message):
        pmd.plot_bag(draws, **{"backend": "none", **options})


def test_the_bag_marks_the_users_points(rng):
    draws = rng.normal(size=(60, 3))
    fit = pmd.median(draws, np.eye(3), family="gaussian")
    options = {"var_names": ["coef[2]", "coef[0]"], "backend": "none"}
    for source in (draws, fit):
        pc = pmd.plot_bag(source, points={"mine": [1, 2, 3]}, **options)
        marker = pc.get_viz("estimator", "artist", name="mine")
        assert (marker["x"], marker["y"]) == (3, 1)
    with pytest.raises(ValueError, match="are taken"):
        pmd.plot_bag(draws, points={"tukey_median": [1, 2, 3]}, **options)
    with pytest.raises(ValueError, match="Give each point a name"):
        pmd.plot_bag(draws, points={"many": draws}, **options)
    with pytest.raises(ValueError, match="median from votes has none"):
        pmd.plot_bag(pmd.median_from_votes([0.2, 0.9], np.eye(2)), backend="none")
