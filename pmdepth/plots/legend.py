"""A legend with markers. That of arviz-plots shows lines only, so this one is drawn natively."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pmdepth.plots.style import Look, escape

#: About what a character of a label takes, in pixels.
CHARACTER = 7.5


class Key(NamedTuple):
    """An entry of a legend: its text, not yet escaped, and which parts of a look it shows."""

    label: Any
    look: Look
    marker: bool = True
    line: bool = False


def legend(pc: Any, keys: Sequence[Key]) -> None:
    """Put a legend to the right of a PlotCollection's plots, and in ``pc.viz["legend"]``."""
    draw = {"matplotlib": _matplotlib, "bokeh": _bokeh, "plotly": _plotly}.get(pc.backend)
    keys = [key._replace(label=escape(key.label, pc.backend)) for key in keys]
    held = np.empty((), dtype=object)
    held[()] = draw(pc, keys) if draw else keys
    pc.viz["legend/estimator"] = xr.DataArray(held)


def _matplotlib(pc: Any, keys: list[Key]) -> Any:
    from matplotlib.lines import Line2D

    handles = []
    for key in keys:
        dot, line = key.look.for_scatter("matplotlib"), key.look.for_line("matplotlib")
        handle = Line2D([], [], color=line["color"], linewidth=line["width"])
        handle.set_linestyle(line["linestyle"] if key.line else "none")
        if key.marker:
            handle.set(marker=dot["marker"], markersize=key.look.size, mfc=dot["facecolor"])
        handles.append(handle)
    figure = pc.viz["figure"].item()
    figure.set_layout_engine("constrained")
    labels = [key.label for key in keys]
    return figure.legend(handles, labels, loc="outside right upper", frameon=False, handlelength=3)


def _bokeh(pc: Any, keys: list[Key]) -> Any:
    from arviz_plots.backend import bokeh
    from bokeh.models.annotations import Legend

    cells = pc.viz["figure"].item().children
    last = max(column for _, _, column in cells)
    beside = [plot for plot, _, column in cells if column == last]
    # The legend takes its room from the plot that holds it, and those under it are aligned.
    for plot in beside:
        plot.width += round(CHARACTER * max(len(key.label) for key in keys)) + 50
    plot = beside[0]
    items: Any = []
    for key in keys:
        # Bokeh leaves out the glyph of a renderer with no data, hence a point that is nowhere.
        glyphs = [bokeh.line(np.nan, np.nan, plot, **key.look.for_line("bokeh"))] * key.line
        if key.marker:
            glyphs.append(bokeh.scatter(np.nan, np.nan, plot, **key.look.for_scatter("bokeh")))
        items.append((key.label, glyphs))
    drawn = Legend(border_line_color=None, location="top_left", glyph_width=30)
    drawn.items = items
    plot.add_layout(drawn, "right")
    return drawn


def _plotly(pc: Any, keys: list[Key]) -> Any:
    figure = pc.viz["figure"].item()
    for key in keys:
        dot, line = key.look.for_scatter("plotly"), key.look.for_line("plotly")
        figure.add_scatter(
            x=[None],
            y=[None],
            name=key.label,
            mode="+".join(["lines"] * key.line + ["markers"] * key.marker),
            line={"color": line["color"], "dash": line["linestyle"], "width": line["width"]},
            marker={
                "symbol": dot["marker"],
                "size": dot["size"] ** 0.5,
                "color": dot["facecolor"],
                "line": {"color": dot["edgecolor"], "width": dot["width"]},
            },
            showlegend=True,
        )
    figure.update_layout(showlegend=True, legend={"itemclick": False, "itemdoubleclick": False})
    return figure.layout.legend
