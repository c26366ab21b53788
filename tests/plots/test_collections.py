"""Other variables of the trace, `plot_collection=` and `labeller=`."""

import io
from itertools import product

import arviz_base
import arviz_plots as azp
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from arviz_base.labels import DimCoordLabeller, MapLabeller

import pmdepth as pmd
from tests.plots.builders import drawn, legend, of_kind

COORDS = {"site": ["w", "u", "v"], "year": [2021, 2020]}
NAMES = ["predicate_median", "mean", "marginal_median"]
ON_ARVIZ = {"forest": (azp.plot_forest, pmd.plot_forest), "dist": (azp.plot_dist, pmd.plot_dist)}
ALL = ["bag", "boundary", "compare", "delta", "dist", "forest", "terms", "votes"]


@pytest.fixture(autouse=True)
def no_open_figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def trace():
    """No two entries overlap, so a value tells which entry it belongs to."""
    rng = np.random.default_rng(0)
    centres = {"a": 0, "b": [10, 20, 30], "s": 40, "m": [[50, 60], [70, 80], [90, 100]]}
    posterior = {x: c + rng.random((2, 60, *np.shape(c))) for x, c in centres.items()}
    dims = {"b": ["site"], "m": ["site", "year"]}
    return arviz_base.from_dict({"posterior": posterior}, coords=COORDS, dims=dims)


@pytest.fixture(scope="module")
def fit(trace):
    X = np.random.default_rng(1).normal(size=(15, 3))
    return pmd.median(trace, X, coef="b", intercept="a", family="gaussian")


@pytest.fixture(scope="module")
def fits():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 2))
    return [pmd.median(rng.exponential(size=(2, 60, 2)), X, family="bernoulli") for _ in range(2)]


def xy(artist, backend):
    if backend == "matplotlib":
        return np.asarray(artist.get_offsets()).T
    data = artist.data_source.data if backend == "bokeh" else artist
    return np.array([data["x"], data["y"]], dtype=float)


def parts(pc, visual):
    return [x for da in pc.viz[visual].data_vars.values() for x in da.values.flat if x is not None]


def test_a_scale_has_the_estimates_of_summary_and_no_others(rng):
    y = rng.normal(1, 2, 40)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("a"), pm.HalfFlat("s"), observed=y)
    s = y.std() * np.exp(0.11 * rng.normal(size=(2, 100)))
    posterior = {"a": rng.normal(y.mean(), s / 40**0.5), "s": s}
    fit = pmd.median(arviz_base.from_dict({"posterior": posterior}), model=model)
    options = {"var_names": ["s", "a"], "points": {"mine": [0.5]}, "backend": "none"}
    forest, dist = pmd.plot_forest(fit, **options), pmd.plot_dist(fit, **options)
    for name, value in {"map": y.std(), "mean": s.mean(), "marginal_median": np.median(s)}.items():
        assert drawn(forest, "estimate", name)["x"][0] == pytest.approx(value, rel=1e-3)
        assert drawn(dist, "estimate", f"{name}, s")["x"] == pytest.approx(value, rel=1e-3)
    assert drawn(forest, "estimate", "predicate_median")["x"] == pytest.approx(fit.vector)
    assert {"mine, s", "predicate_median, s"}.isdisjoint(dist.viz["estimate"]["name"].values)
    alone = pmd.plot_dist(fit, var_names="s", backend="none")
    assert legend(alone)[:3] == ["map", "mean", "marginal_median"]


@pytest.mark.parametrize("combined", [True, False])
@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({}, 11),
        ({"var_names": ["m", "b"], "coords": {"site": ["v", "w"]}}, 6),
        ({"var_names": ["s", "m"], "coords": {"site": "u"}}, 3),
    ],
)
def test_each_mark_is_on_arvizs_interval_for_its_entry(trace, fit, combined, options, count):
    pc = azp.plot_forest(trace, combined=combined, backend="none", **options)
    assert pmd.plot_forest(fit, plot_collection=pc) is pc
    twigs = np.array([[np.mean(x["x"]), np.mean(x["y"])] for x in parts(pc, "twig")])
    assert len(drawn(pc, "estimate", "mean")["x"]) == count
    for marks in parts(pc, "estimate"):
        for x, y in zip(marks["x"], marks["y"], strict=True):
            assert abs(y - twigs[np.abs(twigs[:, 0] - x) < 1, 1].mean()) < 0.35


@pytest.mark.parametrize("kind", ["kde", "hist", "ecdf"])
def test_each_mark_is_under_arvizs_density_for_its_entry(trace, fit, kind):
    pc = azp.plot_dist(trace, kind=kind, coords={"site": ["v", "w"]}, backend="none")
    pmd.plot_dist(fit, plot_collection=pc)
    for site, year in product("vw", COORDS["year"]):
        mark = drawn(pc, "estimate", f"mean, m[{site}, {year}]")
        assert any(x is mark for x in pc.get_target("m", {"site": site, "year": year}))
        assert mark["x"] == pytest.approx(
            trace.posterior["m"].sel(site=site, year=year).values.mean()
        )
        assert mark["y"] < 0
    assert drawn(pc, "estimate", "predicate_median, b[v]")["x"] == pytest.approx(fit.vector[3])


@pytest.mark.parametrize("kind", ON_ARVIZ)
@pytest.mark.parametrize("backend", ["matplotlib", "bokeh", "plotly"])
@pytest.mark.slow
def test_every_backend_takes_two_fits_on_a_figure_of_two_models(trace, fit, kind, backend):
    if backend == "plotly":
        pytest.importorskip("webcolors")
    theirs, ours = ON_ARVIZ[kind]
    pc = theirs({"one": trace, "two": trace}, var_names=["b", "s"], backend=backend)
    pc.add_legend("model")
    ours(fit, plot_collection=pc)
    ours(fit, plot_collection=pc, var_names="b", points={"mine": [0, 11, 21, 31]})
    marks = np.hstack([xy(x, backend) for x in parts(pc, "estimate")])
    assert marks.shape == (2, 3 * 3 + 2 + 4 * 3) and np.isfinite(marks).all()
    assert {11, 21, 31} <= set(marks[0])
    box, figure = pc.viz["legend"]["estimator"].item(), pc.viz["figure"].item()
    if backend == "matplotlib":
        labels = [x.get_text() for x in box.get_texts()]
        assert len(figure.legends) == 2
        figure.savefig(io.BytesIO(), format="raw", dpi=30)
    elif backend == "bokeh":
        labels = [x.label.value for x in box.items]
    else:
        labels = [x.name for x in figure.select_traces({"showlegend": True})][2:]
    assert labels == [*NAMES, "mine"]


@pytest.mark.parametrize("kind", ON_ARVIZ)
def test_a_selection_picks_among_what_the_figure_shows(trace, fit, kind):
    theirs, ours = ON_ARVIZ[kind]
    for options, count in [
        ({"var_names": "~s"}, 2),
        ({"var_names": "[sm]", "filter_vars": "regex"}, 1),
        ({"var_names": "b", "coords": {"site": ["u"]}}, 1),
    ]:
        pc = theirs(trace, var_names=["b", "s"], coords={"site": ["u", "v"]}, backend="none")
        ours(fit, plot_collection=pc, **options)
        means = pc.viz["estimate"]["artist"].to_series().filter(regex="^mean")
        assert sum(len(x["x"]) for x in means) == count


@pytest.mark.parametrize("kind", ON_ARVIZ)
def test_a_collection_that_does_not_fit_is_refused_and_left_alone(trace, fit, fits, kind):
    theirs, ours = ON_ARVIZ[kind]
    pc = theirs(trace, var_names="b", coords={"site": ["u", "v"]}, backend="none")
    other = ON_ARVIZ["dist" if kind == "forest" else "forest"]
    renamed = xr.DataTree.from_dict({"posterior": trace.posterior.dataset.rename(site="town")})
    for of, given, options in [
        (fit, pc, {"var_names": "s"}),
        (fit, pc, {"coords": {"site": ["u", "w"]}}),
        (fit, pc, {"backend": "bokeh"}),
        (fit, pc, {"figure_kwargs": {"figsize": (3, 3)}}),
        (fits[0], pc, {}),
        (fit, other[0](trace, var_names="a", backend="none"), {}),
        (fit, other[1](fit, backend="none"), {}),
        (fit, azp.plot_trace(trace, var_names="a", backend="none"), {}),
        (fit, azp.plot_ridge(trace, var_names="a", backend="none"), {}),
        (fit, theirs(renamed, var_names="b", backend="none"), {}),
    ]:
        with pytest.raises(ValueError, match="plot_collection"):
            ours(of, plot_collection=given, **options)
    assert "estimate" not in pc.viz.children
    with pytest.raises(TypeError, match="PlotCollection"):
        ours(fit, plot_collection=plt.figure())


@pytest.mark.parametrize(
    "backend",
    ["none", *(pytest.param(x, marks=pytest.mark.slow) for x in ("matplotlib", "bokeh", "plotly"))],
)
@pytest.mark.parametrize("name", ALL)
def test_our_own_figure_takes_a_second_fit(fits, name, backend):
    if backend == "plotly":
        pytest.importorskip("webcolors")
    plot = getattr(pmd, f"plot_{name}")
    options = {"features": [0, 1]} if name == "boundary" else {}
    pc, alone = (plot(fit, backend=backend, **options) for fit in fits)
    visual = {"bag": "estimator", "compare": "depth", "votes": "vote"}.get(name, "marker")
    visual = "estimate" if name in ON_ARVIZ else visual
    before = parts(pc, visual)
    assert plot(fits[1], plot_collection=pc, **options) is pc
    after = parts(pc, visual)
    assert all(x is y for x, y in zip(before, after, strict=False))
    for added, expected in zip(after[len(before) :], parts(alone, visual), strict=True):
        assert xy(added, backend)[0] == pytest.approx(xy(expected, backend)[0])


def test_new_estimators_get_new_rows(fits):
    pc = pmd.plot_compare(fits[0], points={"old": [1, -1]}, backend="none")
    pmd.plot_compare(fits[1], points={"new": [1, 1]}, plot_collection=pc)
    ticks = of_kind(pc, 0, "yticks")[-1]
    heights = dict(zip(ticks["labels"], ticks["ticks"], strict=True))
    assert list(heights) == [*NAMES, "old", "new"]
    assert drawn(pc, "depth", "new")["y"] == heights["new"]
    assert drawn(pc, "depth", "mean (2)")["y"] == heights["mean"]


def test_other_axes_are_refused_before_anything_is_drawn(fits):
    pc = pmd.plot_boundary(fits[0], features=0, backend="none")
    count = len(pc.viz["plot"].values[0])
    for plot, options in [(pmd.plot_boundary, {"features": 1}), (pmd.plot_delta, {})]:
        with pytest.raises(ValueError, match="plot_collection"):
            plot(fits[0], plot_collection=pc, **options)
    assert len(pc.viz["plot"].values[0]) == count


def test_a_labeller_names_the_coefficients(fit):
    labeller = MapLabeller(var_name_map={"b": "slope"}, coord_map={"site": {"u": "Ulm"}})
    options, wanted = {"labeller": labeller, "backend": "none"}, ["slope[w]", "slope[Ulm]"]
    picked = {"var_names": "b", "coords": {"site": ["w", "u"]}}
    assert (
        list(of_kind(pmd.plot_forest(fit, **picked, **options), 0, "yticks")[0]["labels"]) == wanted
    )
    panels = pmd.plot_dist(fit, **picked, **options).viz["plot"]["coef"].values
    assert [x["string"] for panel in panels for x in panel if x["function"] == "title"] == wanted
    bag = pmd.plot_bag(fit, **picked, **options)
    assert [of_kind(bag, 0, x)[0]["string"] for x in ("xlabel", "ylabel")] == wanted
    assert {"w", "Ulm"} <= set(of_kind(pmd.plot_terms(fit, **options), 2, "yticks")[0]["labels"])
    pc = pmd.plot_forest(fit, var_names="m", labeller=DimCoordLabeller(), backend="none")
    assert of_kind(pc, 0, "yticks")[0]["labels"][1] == "m[site: w, year: 2020]"
    with pytest.raises(TypeError, match="labeller"):
        pmd.plot_forest(fit, labeller={"b": "slope"})


def test_a_labeller_names_the_inputs(fits):
    name = of_kind(pmd.plot_boundary(fits[0], features=0, backend="none"), 0, "xlabel")[0]["string"]
    labeller = MapLabeller(var_name_map={name: "Dose"})
    pc = pmd.plot_boundary(fits[0], features=0, labeller=labeller, backend="none")
    assert of_kind(pc, 0, "xlabel")[0]["string"] == "Dose"
