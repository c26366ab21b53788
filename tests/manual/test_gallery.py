"""Each script of the gallery draws the right numbers, and its picture is in the manual."""

import runpy
from contextlib import nullcontext

import matplotlib.pyplot as plt
import numpy as np
import pytest

import pmdepth as pmd
from tests.manual.scripts import DOCS

pytestmark = [pytest.mark.manual, pytest.mark.filterwarnings("error:No deep hypothesis")]

GALLERY = DOCS / "gallery"


@pytest.fixture(autouse=True)
def beside_the_scripts(monkeypatch):
    monkeypatch.syspath_prepend(GALLERY)
    plt.switch_backend("agg")
    yield
    plt.close("all")


def drawn(script, visual, name):
    """Return the (x, y) pairs of a line or of a set of markers."""
    artist = script["pc"].get_viz(visual, "artist", name=name)
    return np.asarray(
        artist.get_xydata() if isinstance(artist, plt.Line2D) else artist.get_offsets()
    )


def plot_bag(script):
    draws = np.column_stack([script["scale"].ravel(), script["effect"].ravel()])
    star = drawn(script, "estimator", "tukey_median")[0]
    assert pmd.tukey_depth(star, draws) > pmd.tukey_depth(draws.mean(axis=0), draws) + 0.05


def plot_boundary(script):
    """On the median's boundary, the two likeliest classes are tied."""
    fit, line = script["fit"], drawn(script, "boundary", "predicate_median")
    line = line[np.isfinite(line).all(axis=1)]
    others = np.tile(fit.design()[["hue", "intercept"]].mean(), (len(line), 1))
    ranked = np.sort(fit.linear_predictor(np.column_stack([line, others])), axis=1)
    assert len(line) >= 4
    assert ranked[:, -1] == pytest.approx(ranked[:, -2], abs=0.01)


def plot_boundary_regression(script):
    """The stuck chain drags the mean's line further from the true one than the median's."""
    misses = {}
    for name in ("predicate_median", "mean"):
        bmi, fitted = drawn(script, "curve", name).T
        truth = np.column_stack([bmi, np.full_like(bmi, 90), np.ones_like(bmi)]) @ script["centre"]
        misses[name] = np.abs(fitted - truth).max()
    assert misses["predicate_median"] < misses["mean"] / 2


def plot_compare(script):
    assert drawn(script, "depth", "predicate_median")[0, 0] == pytest.approx(script["fit"].depth)
    assert drawn(script, "depth", "map")[0, 0] < script["fit"].depth


def plot_curve(script):
    """The median's curve has half the draws on each side, and the mean's does not."""
    above = {}
    for name in ("predicate_median", "mean"):
        hours, fitted = drawn(script, "curve", name).T
        each = script["uptake"](script["draws"].reshape(-1, 2).T[..., None], {"hours": hours})
        above[name] = (each > fitted).mean(axis=0)
    assert above["predicate_median"] == pytest.approx(0.5, abs=0.03)
    assert above["mean"].min() < 0.1


def plot_delta(script):
    depths = drawn(script, "depth", "predicate_median")[:, 1]
    assert depths[0] == pytest.approx(script["fit"].depth)
    assert (np.diff(depths) >= 0).all() and depths[-1] > depths[0]


def plot_dist(script):
    marked = drawn(script, "estimate", "predicate_median, coef[worst radius]")
    assert marked[0, 0] == pytest.approx(script["fit"].vector[20])


def plot_forest(script):
    marked = drawn(script, "estimate", "predicate_median")
    assert marked[:, 0] == pytest.approx(script["fit"].vector[:20])


def plot_forest_on_arviz(script):
    assert drawn(script, "estimate", "predicate_median")[:, 0] == pytest.approx(
        script["fit"].vector
    )
    assert len(drawn(script, "estimate", "map")) == len(script["fit"].vector) + 1


def plot_dist_on_arviz(script):
    mode, mean = (drawn(script, "estimate", f"{x}, sigma")[0, 0] for x in ("map", "mean"))
    assert mode < 0.8 * mean
    assert mean == pytest.approx(script["idata"].posterior["sigma"].values.mean())


def plot_terms(script):
    depths = drawn(script, "depth", "predicate_median")[:, 1]
    assert (np.diff(depths) >= -0.045).all()  # Two standard errors, for 500 draws.
    assert depths[0] < depths[-1] <= drawn(script, "depth", "full_median")[0, 1]


def plot_votes(script):
    differs = pmd.compare(script["fit"])["differs"]
    assert len(drawn(script, "differs", "map")) == differs["map"] > differs["predicate_median"]


CHECKS = {
    check.__name__: check
    for check in (
        *(plot_bag, plot_boundary, plot_boundary_regression, plot_compare, plot_curve),
        *(plot_delta, plot_dist, plot_forest, plot_terms, plot_votes),
        *(plot_forest_on_arviz, plot_dist_on_arviz),
    )
}
#: The warnings that a script is meant to raise. Any other is an error.
WARNINGS = {"plot_boundary_regression": "Chain 3 votes differently"}


@pytest.mark.parametrize("path", sorted(GALLERY.glob("plot_*.py")), ids=lambda path: path.stem)
def test_script(path):
    expected = WARNINGS.get(path.stem)
    with pytest.warns(UserWarning, match=expected) if expected else nullcontext():
        script = runpy.run_path(str(path))
    CHECKS[path.stem](script)
    image = path.with_suffix(".png")
    assert image.stat().st_size < 100_000
    assert f"gallery/{image.name}" in (DOCS / "how-to" / "plots.md").read_text(encoding="utf-8")


def test_the_picture_of_depth_agrees_with_the_package():
    picture = runpy.run_path(str(GALLERY / "depth_explained.py"))
    # A model that says yes above a cut has a slope of 1 and an intercept of minus that cut.
    draws = [[1, -cut] for cut in picture["draws"]]
    fit = pmd.median(np.array(draws), [[dose, 1] for dose in picture["doses"]], family="bernoulli")
    other, median = (pmd.depth(fit, point=[1, -cut]) for cut in picture["models"].values())
    assert [x.min() for x in picture["shares"].values()] == pytest.approx([other, median])
    assert [other, median, fit.depth] == pytest.approx([0.2, 0.7, 0.7])
