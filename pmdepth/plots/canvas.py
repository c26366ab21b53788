"""A PlotCollection that is being drawn on, through the backends of arviz-plots."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.plots.legend import LegendEntry, legend
from pmdepth.plots.style import DARK_GREY, Style, escape


class Canvas:
    """Draws on a PlotCollection's plots, escapes all text, and keeps the artists in its ``viz``.

    Attributes
    ----------
    pc : PlotCollection
    plots : list
        The targets that the methods take.
    backend : module
        The backend of arviz-plots, for drawing that needs no escaping.
    """

    def __init__(self, pc: Any, plots: Sequence[Any]) -> None:
        self.pc, self.plots = pc, list(plots)
        self.backend = import_module(f"arviz_plots.backend.{pc.backend}")
        self._artists: dict[str, dict[str, Any]] = {}
        if pc.backend == "plotly":
            from plotly.io import templates

            figure = pc.viz["figure"].item()
            figure.update_layout(margin={"t": 75, "b": 60, "l": 60})
            # Pale greys would not show on the background of Plotly's own default.
            if templates.default == "plotly":
                figure.update_layout(template="plotly_white")

    @classmethod
    def blank(
        cls,
        backend: str,
        size: tuple[float, float],
        figure_kwargs: Mapping[str, Any] | None = None,
        panels: int = 1,
        columns: int = 1,
        **defaults: Any,
    ) -> Canvas:
        """Make empty plots in a figure of ``size`` pixels, unless the user asks for another."""
        from arviz_plots import PlotCollection

        options = figure_options(size, figure_kwargs, **defaults)
        pc = PlotCollection.wrap(
            xr.Dataset({"position": ("panel", np.arange(panels))}, {"panel": np.arange(panels)}),
            cols=["panel"],
            col_wrap=columns,
            backend=backend,
            figure_kwargs=options,
        )
        apply_ratios(pc, options)
        return cls(pc, pc.viz["plot"].values)

    def scatter(
        self, visual: str, name: Any, plot: Any, x: Any, y: Any, style: Style, under: bool = False
    ) -> None:
        """Draw markers, over the lines or under those to come, and keep them as `line` does."""
        options = style.for_scatter(self.pc.backend)
        if self.pc.backend == "matplotlib":
            options["zorder"] = 1.5 if under else 3
        self.keep(visual, name, self.backend.scatter(_floats(x), _floats(y), plot, **options))

    def line(self, visual: str, name: Any, plot: Any, x: Any, y: Any, style: Style) -> None:
        """Draw a line, broken at each NaN, and keep it under ``visual`` and ``name``."""
        options = style.for_line(self.pc.backend)
        self.keep(visual, name, self.backend.line(_floats(x), _floats(y), plot, **options))

    def write(self, visual: str, text: Any, plot: Any, x: float, y: float) -> None:
        """Write text that is centred on a point, and keep it under ``visual`` and itself."""
        options: dict[str, Any] = {"color": DARK_GREY, "size": 16}
        if self.pc.backend == "matplotlib":
            box = {"color": "white", "alpha": 0.8, "boxstyle": "round"}
            options |= {"size": 12, "bbox": box, "zorder": 1.2}
        elif self.pc.backend == "bokeh":
            options |= {"background_fill_color": "white", "background_fill_alpha": 0.8}
        elif self.pc.backend == "plotly":
            options["textfont_shadow"] = ", ".join(["0 0 4px white"] * 6)
        written = self.backend.text(x, y, escape(text, self.pc.backend), plot, **options)
        self.keep(visual, text, written)

    def label(self, plot: Any, **texts: Any) -> None:
        """Set any of ``title``, ``xlabel`` and ``ylabel``."""
        for place, text in texts.items():
            size = {"size": 11 if self.pc.backend == "matplotlib" else 14}
            getattr(self.backend, place)(escape(text, self.pc.backend), plot, **size)

    def name_rows(self, plot: Any, heights: Any, names: Sequence[Any]) -> None:
        """Write names along the y axis."""
        labels = [escape(name, self.pc.backend) for name in names]
        self.backend.yticks(np.asarray(heights).tolist(), labels, plot)

    def limit(self, plot: Any, x: Any = None, y: Any = None) -> None:
        """Fix the range of either axis."""
        for function, ends in (("xlim", x), ("ylim", y)):
            if ends is not None:
                getattr(self.backend, function)((float(ends[0]), float(ends[1])), plot)

    def keep(self, visual: str, name: Any, artist: Any) -> None:
        """Keep an artist, for ``pc.viz[visual]["artist"].sel(name=name)``."""
        self._artists.setdefault(visual, {})[str(name)] = artist

    def finish(self, entries: Sequence[LegendEntry]) -> Any:
        """Add the legend, and return the PlotCollection."""
        for visual, artists in self._artists.items():
            held = np.fromiter(artists.values(), dtype=object)
            self.pc.viz[visual] = xr.DataTree(
                xr.Dataset({"artist": ("name", held)}, {"name": list(artists)})
            )
        legend(self.pc, entries)
        return self.pc


def figure_options(
    size: tuple[float, float], given: Mapping[str, Any] | None, **defaults: Any
) -> dict[str, Any]:
    """Return the ``figure_kwargs`` of arviz-plots: the user's, over a size in pixels."""
    if "figsize" not in (given or {}):
        defaults |= {"figsize": (round(size[0]), round(size[1])), "figsize_units": "dots"}
    return {**defaults, **(given or {})}


def apply_ratios(pc: Any, options: Mapping[str, Any]) -> None:
    """Give Bokeh's plots their shares of the figure. arviz-plots hands each its neighbour's."""
    if pc.backend != "bokeh" or options.get("figsize") is None:
        return
    dots = np.multiply(options["figsize"], 1 if options.get("figsize_units") == "dots" else 100)
    for plot, row, column in pc.viz["figure"].item().children:
        for side, at, whole in (("width", column, dots[0]), ("height", row, dots[1])):
            if (ratios := options.get(f"{side}_ratios")) is not None:
                setattr(plot, side, round(whole * ratios[at] / sum(ratios)))


def _floats(values: Any) -> Array:
    return np.atleast_1d(np.asarray(values, dtype=float))
