"""Every plot on every backend: users' text stays text, and estimators keep their styles."""

import html
import io
import os
import re
import subprocess
import sys
from importlib.util import find_spec

import matplotlib
import numpy as np
import pandas as pd
import pytest

import pmdepth as pmd
from pmdepth.plots.style import STYLES, estimator_styles

matplotlib.use("agg")

COLUMNS = [r"$\nope$ <b>", r"$$x$$ \(y\) &lt;"]
POINT = "_$5 < $6"
PLOTS = {
    "dist": (pmd.plot_dist, {}, [f"coef[{x}]" for x in COLUMNS]),
    "forest": (pmd.plot_forest, {}, [f"coef[{x}]" for x in COLUMNS]),
    "compare": (pmd.plot_compare, {}, []),
    "delta": (pmd.plot_delta, {}, []),
    "votes": (pmd.plot_votes, {}, ["<$3$>"]),
    "regions": (pmd.plot_boundary, {}, [*COLUMNS, "<$no$>"]),
    "curves": (pmd.plot_boundary, {"features": 0}, [COLUMNS[0], "Probability of $$yes$$"]),
    "curve": (pmd.plot_curve, {"feature": 1}, [COLUMNS[1], "Probability of $$yes$$"]),
}


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(12, 2)), [f"<${x}$>" for x in range(12)], COLUMNS)
    classes, draws = ["<$no$>", "$$yes$$"], rng.exponential(size=(2, 100, 2))
    return pmd.median(draws, X, family="bernoulli", classes=classes, y=classes * 6)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


def read_matplotlib(figure):
    """Return the texts as a reader sees them, and the (colour, marker) of each set of markers."""
    from matplotlib.cbook import is_math_text
    from matplotlib.colors import to_hex
    from matplotlib.markers import MarkerStyle
    from matplotlib.text import Text

    figure.savefig(io.BytesIO(), format="raw", dpi=30)
    texts = [x.get_text() for x in figure.findobj(Text)]
    assert not any(map(is_math_text, texts))
    shapes = {}
    for name in "Dos":
        style = MarkerStyle(name)
        shapes[style.get_path().transformed(style.get_transform()).vertices.tobytes()] = name
    marks = {
        (to_hex(x.get_edgecolor()[0]), shapes.get(x.get_paths()[0].vertices.tobytes()))
        for axes in figure.axes
        for x in axes.collections
        if len(x.get_edgecolor())
    }
    return [x.replace(r"\$", "$") for x in texts], marks


def read_bokeh(figure):
    from bokeh.embed import file_html
    from bokeh.models import Scatter

    assert "<b>" not in file_html(figure, "cdn")
    texts, marks = [], set()
    for plot, _, _ in figure.children:
        texts += [plot.title.text, *(x.label.value for box in plot.legend for x in box.items)]
        for axis in plot.axis:
            texts += [axis.axis_label or "", *axis.major_label_overrides.values()]
        for renderer in plot.renderers:
            texts += list(renderer.data_source.data.get("text", []))
            if isinstance(renderer.glyph, Scatter):
                marks.add((renderer.glyph.line_color, renderer.glyph.marker))
    assert not any(re.search(r"\$\$|\\[(\[]", x) for x in texts)
    return [x.replace("\u200b", "") for x in texts], marks


def read_plotly(figure):
    assert "<b>" not in figure.to_html(include_plotlyjs=False)
    texts = [x.text for x in figure.layout.annotations] + [x.name or "" for x in figure.data]
    texts += [text for x in figure.select_traces({"mode": "text"}) for text in x.text]
    for axis in (*figure.select_xaxes(), *figure.select_yaxes()):
        texts += [axis.title.text or "", *(axis.ticktext or ())]
    assert not any(re.search("[<$]", x.replace("<br>", "")) for x in texts)
    marks = {
        (x.marker.line.color, x.marker.symbol) for x in figure.select_traces({"mode": "markers"})
    }
    return list(map(html.unescape, texts)), marks


READERS = {
    "matplotlib": (read_matplotlib, "D", "o"),
    "bokeh": (read_bokeh, "diamond", "circle"),
    "plotly": (read_plotly, "diamond", "circle"),
}


@pytest.mark.parametrize("backend", READERS)
@pytest.mark.parametrize("name", PLOTS)
@pytest.mark.slow
def test_text_stays_text_and_estimators_keep_their_styles(fit, name, backend):
    from arviz_plots import PlotCollection

    if backend == "plotly" and not find_spec("webcolors") and not os.environ.get("CI"):
        pytest.skip("arviz-plots needs webcolors for plotly")
    (plot, options, wanted), (read, diamond, circle) = PLOTS[name], READERS[backend]
    pc = plot(fit, points={POINT: [1.0, -1.0]}, backend=backend, **options)
    assert isinstance(pc, PlotCollection)
    texts, marks = read(pc.viz["figure"].item())
    assert {POINT, *wanted} <= set(texts)
    for color, marker in (("#d55e00", diamond), ("#009e73", circle)):
        assert {shape for shade, shape in marks if shade == color} == {marker}


def test_text_is_not_escaped_where_matplotlib_would_show_the_escape(fit):
    with matplotlib.rc_context({"text.parse_math": False}):
        pc = pmd.plot_compare(fit, points={POINT: [1.0, -1.0]}, backend="matplotlib")
        assert pc.viz["plot"].item().get_yticklabels()[-1].get_text() == POINT


def test_a_points_style_follows_its_name_and_is_its_own():
    assert (
        estimator_styles(["mean", "ridge"])["ridge"]
        == estimator_styles(["ridge", "map", "lasso"])["ridge"]
    )
    names = [*STYLES, *"abcdefg"]
    assert estimator_styles(names) == estimator_styles(reversed(names))
    assert len({style.color for style in estimator_styles(names).values()}) == len(names)
    assert len({style.marker for style in STYLES.values()}) == len(STYLES)


def test_the_users_backend_and_size_are_used(fit):
    from arviz_base import rc_context

    with rc_context({"plot.backend": "none"}):
        assert pmd.plot_votes(fit).backend == "none"
    pc = pmd.plot_delta(fit, backend="matplotlib", figure_kwargs={"figsize": (5, 3)})
    assert pc.viz["figure"].item().get_size_inches().tolist() == [5, 3]


def test_a_missing_backend_says_what_to_install(fit, monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz_plots.backend.bokeh", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'arviz-plots\[bokeh\]'"):
        pmd.plot_votes(fit, backend="bokeh")


@pytest.mark.slow
def test_no_plotting_library_is_imported_until_a_plot_is_drawn():
    code = (
        "import sys, pmdepth as pmd\n"
        "pmd.plot_dist, pmd.plot_forest, pmd.plot_compare\n"
        "pmd.plot_delta, pmd.plot_votes, pmd.plot_boundary\n"
        "print({'arviz_plots', 'matplotlib', 'bokeh', 'plotly'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
