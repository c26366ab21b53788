"""What arviz-plots does not offer, written for each backend.

Its legends show no markers, not all of its versions draw images, and it does not escape text.
"""

import html
import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pmdepth.core.arrays import Array

#: The approximate width of one character of a label, in pixels.
CHARACTER_WIDTH = 7.5


class LegendKey(NamedTuple):
    """An escaped label, and the keywords of its marker and its line. Either may be empty."""

    label: str
    marker: dict[str, Any]
    line: dict[str, Any]


def escape(text: Any, backend: str) -> str:
    """Return what a backend must be given to show ``text`` as it is, not as TeX or HTML."""
    text = str(text)
    if backend == "matplotlib":
        from matplotlib import rcParams

        return text.replace("$", r"\$") if rcParams["text.parse_math"] else text
    if backend == "plotly":
        return html.escape(text, quote=False).replace("$", "&#36;")
    if backend == "bokeh":
        # Bokeh has no escape, so a zero-width space is put inside each TeX delimiter.
        return re.sub(r"\$(?=\$)|\\(?=[(\[])", "\\g<0>\u200b", text)
    return text


def figure_pixels(figure_kwargs: Mapping[str, Any]) -> Array:
    """Return the width and height of a figure in pixels, at 100 to the inch."""
    scale = 1 if figure_kwargs.get("figsize_units") == "dots" else 100
    return np.multiply(figure_kwargs["figsize"], scale)


def resize_bokeh_plots(figure: Any, figure_kwargs: Mapping[str, Any]) -> None:
    """Apply ``width_ratios`` and ``height_ratios``, which arviz-plots gives to the wrong plots."""
    width, height = figure_pixels(figure_kwargs)
    for plot, row, column in figure.children:
        for side, at, whole in (("width", column, width), ("height", row, height)):
            if (ratios := figure_kwargs.get(f"{side}_ratios")) is not None:
                setattr(plot, side, round(whole * ratios[at] / sum(ratios)))


def lay_out_plotly(figure: Any) -> None:
    """Set the margins, and replace Plotly's default background, on which pale greys vanish."""
    from plotly.io import templates

    figure.update_layout(margin={"t": 75, "b": 60, "l": 60})
    if templates.default == "plotly":
        figure.update_layout(template="plotly_white")


def shade(
    backend: str,
    plot: Any,
    ends: Array,
    codes: Array,
    palette: Sequence[str],
    options: Mapping[str, Any],
) -> Any:
    """Draw (y, x) codes as an image, with the user's ``options`` for the backend."""
    (left, right), (bottom, top) = ends.tolist()
    codes, low, high = codes.astype(np.uint8), -0.5, len(palette) - 0.5
    if backend == "matplotlib":
        from matplotlib.colors import ListedColormap

        image = plot.imshow(
            codes,
            cmap=ListedColormap(list(palette)),
            vmin=low,
            vmax=high,
            extent=(left, right, bottom, top),
            origin="lower",
            aspect="auto",
            interpolation="nearest",
        )
        image.set(**options)
        return image
    if backend == "bokeh":
        from bokeh.models import LinearColorMapper

        mapper = LinearColorMapper(palette=list(palette), low=low, high=high)
        options = {"color_mapper": mapper, **options}
        return plot.image([codes], x=left, y=bottom, dw=right - left, dh=top - bottom, **options)
    if backend == "plotly":
        from plotly.graph_objects import Heatmap

        # Plotly reads x and y as the cells' edges when there is one more of them than of cells.
        trace = Heatmap(
            x=np.linspace(left, right, codes.shape[1] + 1),
            y=np.linspace(bottom, top, codes.shape[0] + 1),
            z=codes,
            zmin=0,
            zmax=len(palette) - 1,
            colorscale=list(palette),
            showscale=False,
            hoverinfo="skip",
        )
        plot.add_trace(trace.update(**options))
        return trace
    plot.append({"function": "shade", "ends": ends, "codes": codes, "palette": palette, **options})
    return plot[-1]


def vertical_range(backend: str, plot: Any) -> tuple[float, float]:
    """Return the least and greatest height of what is drawn on a plot, and of zero."""
    if backend == "matplotlib":
        heights = [plot.dataLim.intervaly]
    elif backend == "plotly":
        heights = [trace.y for trace in plot.select_traces()]
    else:
        parts = [x.data_source.data for x in plot.renderers] if backend == "bokeh" else plot
        heights = [part.get(key) for part in parts for key in ("y", "y1", "y2", "y_top", "top")]
    values = np.concatenate([[0], *(np.asarray(x, dtype=float).ravel() for x in heights)])
    return values[np.isfinite(values)].min(), values[np.isfinite(values)].max()


def legend(
    pc: Any, earlier: Sequence[LegendKey], keys: Sequence[LegendKey], options: Mapping[str, Any]
) -> None:
    """Put a legend to the right of a PlotCollection's plots, and in ``pc.viz["legend"]``.

    If it already has ``earlier`` keys, add to them. A legend of ArviZ's keeps its place.
    """
    drawn = every = [*earlier, *keys]
    if pc.backend != "none":
        # This replaces ArviZ's aliases, such as the colour "C0", by the backend's values.
        core = import_module(f"arviz_plots.backend.{pc.backend}.core")
        expand = core.expand_aesthetic_aliases(dict)
        every = [LegendKey(label, expand(**mark), expand(**line)) for label, mark, line in every]
        keys, figure = every[len(earlier) :], pc.viz["figure"].item()
        legends = dict(pc.viz["legend"].data_vars) if "legend" in pc.viz.children else {}
        own = legends.pop("estimator").item() if earlier else None
        if pc.backend == "matplotlib":
            drawn = _matplotlib_legend(figure, every, options, own, bool(legends))
        elif pc.backend == "bokeh":
            drawn = _bokeh_legend(figure, keys, options, own)
        else:
            drawn = _plotly_legend(figure, keys, options)
    held = np.empty((), dtype=object)
    held[()] = drawn
    pc.viz["legend/estimator"] = xr.DataArray(held)


def _matplotlib_legend(
    figure: Any, keys: Sequence[LegendKey], options: Mapping[str, Any], own: Any, second: bool
) -> Any:
    from matplotlib.lines import Line2D

    handles = []
    for _, marker, line in keys:
        handle = Line2D([], [], linestyle="none", alpha=(marker | line).get("alpha"))
        if line:
            handle.set(color=line["color"], linewidth=line["width"], linestyle=line["linestyle"])
        if marker:
            face, edge = _face_and_edge(marker)
            handle.set(marker=marker["marker"], ms=marker["size"] ** 0.5, mfc=face, mec=edge)
        handles.append(handle)
    figure.set_layout_engine("constrained")
    if own is not None:
        own.remove()
    place = "outside right lower" if second else "outside right upper"
    options = {"loc": place, "frameon": False, "handlelength": 3, **options}
    return figure.legend(handles, [key.label for key in keys], **options)


def _bokeh_legend(
    figure: Any, keys: Sequence[LegendKey], options: Mapping[str, Any], own: Any
) -> Any:
    from arviz_plots.backend import bokeh
    from bokeh.core.properties import value
    from bokeh.models.annotations import Legend, LegendItem

    last = max(column for _, _, column in figure.children)
    beside = [plot for plot, _, column in figure.children if column == last]
    # The legend narrows the plot that holds it, and Bokeh aligns the plots below, so all widen.
    for plot in beside if own is None else ():
        plot.width += round(CHARACTER_WIDTH * max(len(key.label) for key in keys)) + 50
    plot = beside[0]
    items: Any = []
    for label, marker, line in keys:
        # Bokeh leaves out the glyph of a renderer with no data, so it is given a point at NaN.
        parts = ((bokeh.line, line), (bokeh.scatter, marker))
        renderers = [draw(np.nan, np.nan, plot, **kws) for draw, kws in parts if kws]
        items.append(LegendItem(label=value(label), renderers=renderers))
    if own is not None:
        own.update(items=[*own.items, *items], **options)
        return own
    drawn = Legend(border_line_color=None, location="top_left", glyph_width=30)
    drawn.update(items=items, **options)
    plot.add_layout(drawn, "right")
    return drawn


def _plotly_legend(figure: Any, keys: Sequence[LegendKey], options: Mapping[str, Any]) -> Any:
    for label, marker, line in keys:
        mode = "+".join(name for name, part in (("lines", line), ("markers", marker)) if part)
        figure.add_scatter(x=[None], y=[None], name=label, mode=mode, showlegend=True)
        trace = figure.data[-1].update(opacity=(marker | line).get("alpha"))
        if line:
            trace.line.update(color=line["color"], dash=line["linestyle"], width=line["width"])
        if marker:
            face, edge = _face_and_edge(marker)
            trace.marker.update(symbol=marker["marker"], size=marker["size"] ** 0.5, color=face)
            trace.marker.line.update(color=edge, width=marker["width"])
    # Plotly would reverse the entries of a figure that has a filled area.
    options = {"itemclick": False, "itemdoubleclick": False, "traceorder": "normal", **options}
    figure.update_layout(showlegend=True, legend=options)
    return figure.layout.legend


def _face_and_edge(marker: Mapping[str, Any]) -> tuple[Any, Any]:
    return marker.get("facecolor", marker["color"]), marker.get("edgecolor", marker["color"])
