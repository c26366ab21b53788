"""`visuals=` and `**pc_kwargs`, on every plot and backend."""

import copy
import io
import os
import sys
from importlib.util import find_spec

import matplotlib
import numpy as np
import pytest

import pmdepth as pmd
from tests.plots.builders import drawn, legend

matplotlib.use("agg")

RED = "#fe0102"
# Each plot's options, a visual of lines, and a visual of markers.
PLOTS = {
    "bag": (pmd.plot_bag, {}, "outline", "estimator"),
    "regions": (pmd.plot_boundary, {}, "boundary", "marker"),
    "curves": (pmd.plot_boundary, {"features": 0}, "curve", "rows"),
    "compare": (pmd.plot_compare, {}, "ceiling", "depth"),
    "delta": (pmd.plot_delta, {}, "depth", "marker"),
    "dist": (pmd.plot_dist, {}, "credible_interval", "estimate"),
    "forest": (pmd.plot_forest, {}, "trunk", "estimate"),
    "terms": (pmd.plot_terms, {}, "depth", "marker"),
    "votes": (pmd.plot_votes, {}, "tie", "differs"),
}


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    draws, X = rng.exponential(size=(2, 100, 2)), rng.normal(size=(12, 2))
    return pmd.median(draws, X, family="bernoulli", y=[0, 1] * 6)


@pytest.fixture(params=["matplotlib", "bokeh", "plotly"])
def backend(request):
    if request.param == "plotly" and not find_spec("webcolors") and not os.environ.get("CI"):
        pytest.skip("arviz-plots needs webcolors for plotly")
    yield request.param
    import matplotlib.pyplot as plt

    plt.close("all")


def artists(pc, visual):
    return [x for values in pc.viz[visual].data_vars.values() for x in values.values.flat]


def line_style(artist, backend):
    if backend == "matplotlib":
        return artist.get_color(), artist.get_linewidth()
    if backend == "bokeh":
        return artist.glyph.line_color, artist.glyph.line_width
    return artist.line.color, artist.line.width


def marker_color(artist, backend):
    if backend == "matplotlib":
        return matplotlib.colors.to_hex(artist.get_edgecolor()[0])
    return artist.glyph.line_color if backend == "bokeh" else artist.marker.line.color


def legend_lines(pc):
    box = pc.viz["legend"]["estimator"].item()
    if pc.backend == "matplotlib":
        return box.legend_handles
    if pc.backend == "bokeh":
        return [x for item in box.items for x in item.renderers]
    return list(pc.viz["figure"].item().select_traces({"showlegend": True}))


@pytest.mark.parametrize("name", PLOTS)
@pytest.mark.slow
def test_visuals_restyle_the_figure_and_its_legend(fit, name, backend):
    plot, options, line, marker = PLOTS[name]
    width = {"matplotlib": "lw", "bokeh": "line_width", "plotly": "width"}[backend]
    visuals = {line: {"color": RED, width: 4.5}, marker: {"color": "#0201fe"}}
    given = copy.deepcopy(visuals)
    pc = plot(fit, backend=backend, visuals=visuals, **options)
    assert visuals == given
    assert {line_style(x, backend) for x in artists(pc, line)} == {(RED, 4.5)}
    assert {marker_color(x, backend) for x in artists(pc, marker)} == {"#0201fe"}
    assert (RED, 4.5) in [line_style(x, backend) for x in legend_lines(pc)]


@pytest.mark.parametrize("name", PLOTS)
def test_every_visual_can_be_left_out(fit, name):
    plot, options, *_ = PLOTS[name]
    known = sys.modules[plot.__module__].VISUALS
    pc = plot(fit, backend="none", visuals=dict.fromkeys(known, False), **options)
    panels = pc.viz["plot"]["coef"] if name == "dist" else pc.viz["plot"]
    left = {x["function"] for panel in panels.values for x in panel}
    assert left <= {"xlim", "ylim", "xticks", "yticks", "remove_axis"}
    assert not set(known) & set(pc.viz.children)
    assert all(f"``{visual}``" in plot.__doc__ for visual in known)
    with pytest.raises(ValueError, match=f"no visual 'nope'. Choose from '{known[0]}'.*'legend'"):
        plot(fit, backend="none", visuals={"nope": {}})


def test_the_legend_omits_what_is_left_out(fit):
    pc = pmd.plot_delta(fit, backend="none", visuals={"ceiling": False, "depth": True})
    assert legend(pc) == ["predicate_median", "mean", "marginal_median"]


def test_a_label_can_be_reworded_and_stays_text(fit):
    visuals = {"title": {"text": "$5 or $6", "fontsize": 20}}
    title = pmd.plot_compare(fit, backend="matplotlib", visuals=visuals).viz["plot"].item().title
    assert (title.get_text(), title.get_fontsize()) == (r"\$5 or \$6", 20)


@pytest.mark.slow
def test_areas_and_the_legend_take_the_backends_keywords(fit, backend):
    shading, box = {
        "matplotlib": ("alpha", {"title": "Key"}),
        "bokeh": ("global_alpha", {"title": "Key"}),
        "plotly": ("opacity", {"title_text": "Key"}),
    }[backend]
    visuals = {"vote": {shading: 0.25}, "legend": box, "marker": {"color": "C1"}}
    pc = pmd.plot_boundary(fit, backend=backend, visuals=visuals)
    image, box = drawn(pc, "vote", "share"), pc.viz["legend"]["estimator"].item()
    pc = pmd.plot_boundary(fit, features=0, backend=backend, visuals={"band": {"color": RED}})
    band = drawn(pc, "band", "posterior")
    if backend == "matplotlib":
        assert (image.get_alpha(), box.get_title().get_text()) == (0.25, "Key")
        assert matplotlib.colors.to_hex(band.get_facecolor()[0]) == RED
    elif backend == "bokeh":
        assert (image.glyph.global_alpha, box.title, band.glyph.fill_color) == (0.25, "Key", RED)
    else:
        assert (image.opacity, box.title.text) == (0.25, "Key")
        assert band.fillcolor.startswith("rgba(254, 1, 2")


@pytest.mark.slow
def test_aes_gives_each_estimator_its_own_style(fit, backend):
    aes = {key: ["estimator"] for key in ("color", "marker", "linestyle")}
    pc = pmd.plot_delta(fit, backend=backend, aes=aes, color=[RED, "#000000"])
    colors = [line_style(drawn(pc, "depth", x), backend)[0] for x in ("predicate_median", "mean")]
    assert colors == [RED, "#000000"]
    assert line_style(legend_lines(pc)[0], backend)[0] == RED
    if backend == "matplotlib":
        pc.viz["figure"].item().savefig(io.BytesIO(), format="raw", dpi=30)


@pytest.mark.slow
def test_col_wrap_puts_panels_side_by_side(fit, backend):
    pc = pmd.plot_terms(fit, backend=backend, col_wrap=2)
    assert pc.viz["col_index"].values.tolist() == [0, 1, 0]


def test_a_trace_takes_the_arguments_of_median_beside_those_of_the_figure(case):
    options = {"family": "bernoulli", "delta": 0.02, "figure_kwargs": {"figsize": (5, 3)}}
    pc = pmd.plot_delta(case.draws, case.X, backend="matplotlib", **options)
    assert drawn(pc, "delta", "fit").get_xdata()[0] == 0.02
    assert pc.viz["figure"].item().get_size_inches().tolist() == [5, 3]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"figsize": (5, 3)}, TypeError, "does not take 'figsize'.*'figure_kwargs'"),
        ({"visuals": ["depth"]}, TypeError, "visuals must map"),
        ({"visuals": {"depth": "red"}}, TypeError, "visuals must map"),
        ({"aes": {"color": ["chain"]}}, ValueError, "aes maps"),
        ({"color": ["red"]}, ValueError, "needs aes="),
    ],
)
def test_bad_styling_is_refused(fit, options, error, message):
    with pytest.raises(error, match=message):
        pmd.plot_delta(fit, backend="none", **options)
