"""A shaded rectangle. arviz-plots has no image on every version, so it is drawn natively."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pmdepth.core.arrays import Array


def shade(backend: str, plot: Any, ends: Array, codes: Array, palette: Sequence[str]) -> Any:
    """Colour the (y, x) cells of a rectangle by their positions in a palette."""
    (left, right), (bottom, top) = ends.tolist()
    codes, low, high = codes.astype(np.uint8), -0.5, len(palette) - 0.5
    if backend == "matplotlib":
        from matplotlib.colors import ListedColormap

        return plot.imshow(
            codes,
            cmap=ListedColormap(list(palette)),
            vmin=low,
            vmax=high,
            extent=(left, right, bottom, top),
            origin="lower",
            aspect="auto",
            interpolation="nearest",
        )
    if backend == "bokeh":
        from bokeh.models import LinearColorMapper

        mapper = LinearColorMapper(palette=list(palette), low=low, high=high)
        return plot.image(
            [codes], x=left, y=bottom, dw=right - left, dh=top - bottom, color_mapper=mapper
        )
    if backend == "plotly":
        from plotly.graph_objects import Heatmap

        # One value more than there are cells gives their edges.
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
        plot.add_trace(trace)
        return trace
    plot.append({"function": "shade", "ends": ends, "codes": codes, "palette": palette})
    return plot[-1]
