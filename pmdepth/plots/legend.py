"""A legend with markers. That of arviz-plots shows lines only, so this one is drawn natively."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pmdepth.plots.style import Style, escape

#: The approximate width of one character of a label, in pixels.
CHARACTER_WIDTH = 7.5


class LegendEntry(NamedTuple):
    """An entry of a legend: its text, not yet escaped, and which parts of a style it shows."""

    label: Any
    style: Style
    marker: bool = True
    line: bool = False


def legend(pc: Any, entries: Sequence[LegendEntry]) -> None:
    """Put a legend to the right of a PlotCollection's plots, and in ``pc.viz["legend"]``."""
    draw = {"matplotlib": _matplotlib, "bokeh": _bokeh, "plotly": _plotly}.get(pc.backend)
    entries = [entry._replace(label=escape(entry.label, pc.backend)) for entry in entries]
    held = np.empty((), dtype=object)
    held[()] = draw(pc, entries) if draw else entries
    pc.viz["legend/estimator"] = xr.DataArray(held)


def _matplotlib(pc: Any, entries: list[LegendEntry]) -> Any:
    from matplotlib.lines import Line2D

    handles = []
    for entry in entries:
        dot, line = entry.style.for_scatter("matplotlib"), entry.style.for_line("matplotlib")
        handle = Line2D([], [], color=line["color"], linewidth=line["width"])
        handle.set_linestyle(line["linestyle"] if entry.line else "none")
        if entry.marker:
            handle.set(marker=dot["marker"], markersize=entry.style.size, mfc=dot["facecolor"])
        handles.append(handle)
    figure = pc.viz["figure"].item()
    figure.set_layout_engine("constrained")
    labels = [entry.label for entry in entries]
    return figure.legend(handles, labels, loc="outside right upper", frameon=False, handlelength=3)


def _bokeh(pc: Any, entries: list[LegendEntry]) -> Any:
    from arviz_plots.backend import bokeh
    from bokeh.models.annotations import Legend

    cells = pc.viz["figure"].item().children
    last = max(column for _, _, column in cells)
    beside = [plot for plot, _, column in cells if column == last]
    # The legend takes its room from the plot that holds it, and those under it are aligned.
    for plot in beside:
        plot.width += round(CHARACTER_WIDTH * max(len(entry.label) for entry in entries)) + 50
    plot = beside[0]
    items: Any = []
    for entry in entries:
        # Bokeh leaves out the glyph of a renderer with no data, so it is given a point at NaN.
        glyphs = [bokeh.line(np.nan, np.nan, plot, **entry.style.for_line("bokeh"))] * entry.line
        if entry.marker:
            glyphs.append(bokeh.scatter(np.nan, np.nan, plot, **entry.style.for_scatter("bokeh")))
        items.append((entry.label, glyphs))
    drawn = Legend(border_line_color=None, location="top_left", glyph_width=30)
    drawn.items = items
    plot.add_layout(drawn, "right")
    return drawn


def _plotly(pc: Any, entries: list[LegendEntry]) -> Any:
    figure = pc.viz["figure"].item()
    for entry in entries:
        dot, line = entry.style.for_scatter("plotly"), entry.style.for_line("plotly")
        figure.add_scatter(
            x=[None],
            y=[None],
            name=entry.label,
            mode="+".join(["lines"] * entry.line + ["markers"] * entry.marker),
            line={"color": line["color"], "dash": line["linestyle"], "width": line["width"]},
            marker={
                "symbol": dot["marker"],
                "size": dot["size"] ** 0.5,
                "color": dot["facecolor"],
                "line": {"color": dot["edgecolor"], "width": dot["width"]},
            },
            showlegend=True,
        )
    # Plotly would reverse the entries of a figure that has a filled area.
    options = {"itemclick": False, "itemdoubleclick": False, "traceorder": "normal"}
    figure.update_layout(showlegend=True, legend=options)
    return figure.layout.legend
