"""A figure that is being drawn, through the backends of arviz-plots."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.plots import backends
from pmdepth.plots.arguments import Appearance
from pmdepth.plots.style import DARK_GREY, Style

# The backends' own names for the properties that a style sets. They are translated to the names
# of arviz-plots, which would otherwise let the style's value override the user's.
_ARVIZ_NAMES = {
    **dict.fromkeys(("linewidth", "linewidths", "lw", "line_width"), "width"),
    **dict.fromkeys(("ls", "line_dash"), "linestyle"),
    **dict.fromkeys(("s", "fontsize", "text_font_size"), "size"),
    **dict.fromkeys(("c", "line_color"), "color"),
    **dict.fromkeys(("facecolors", "fill_color"), "facecolor"),
    "edgecolors": "edgecolor",
}


class LegendEntry(NamedTuple):
    """An entry of a legend. ``marker`` and ``line`` name the visuals that it explains."""

    label: Any
    style: Style
    marker: str | None = None
    line: str | None = None


class Canvas:
    """Draws on the plots of a PlotCollection, with the user's ``visuals`` and all text escaped.

    What is drawn for a ``visual`` and a ``name`` can be found afterwards with
    ``pc.get_viz(visual, "artist", name=name)``.
    """

    def __init__(self, pc: Any, plots: Sequence[Any], appearance: Appearance) -> None:
        self.pc, self.plots, self.visuals = pc, list(plots), appearance.visuals
        self.backend = import_module(f"arviz_plots.backend.{pc.backend}")
        self._artists: dict[str, dict[str, Any]] = {}
        if pc.backend == "plotly":
            backends.lay_out_plotly(pc.viz["figure"].item())

    @classmethod
    def blank(
        cls, appearance: Appearance, size: tuple[float, float], panels: int = 1, **defaults: Any
    ) -> Self:
        """Make a column of empty plots, in a figure that is ``size`` pixels by default."""
        from arviz_plots import PlotCollection

        columns = min(appearance.pc_kwargs.get("col_wrap", 1), panels)
        # The defaults give heights and shared axes for a single column.
        figure_kwargs = appearance.figure_kwargs(size, **(defaults if columns == 1 else {}))
        pc = PlotCollection.wrap(
            xr.Dataset({"position": ("panel", np.arange(panels))}, {"panel": np.arange(panels)}),
            cols=["panel"],
            col_wrap=columns,
            backend=appearance.backend,
            figure_kwargs=figure_kwargs,
        )
        if pc.backend == "bokeh" and figure_kwargs["figsize"] is not None:
            backends.resize_bokeh_plots(pc.viz["figure"].item(), figure_kwargs)
        return cls(pc, pc.viz["plot"].values, appearance)

    def shows(self, visual: str | None) -> bool:
        return visual is not None and self.visuals[visual] is not False

    def restyled(self, visual: str, options: dict[str, Any]) -> Any:
        """Return default keywords updated with the user's, or False if the visual is left out."""
        if not self.shows(visual):
            return False
        return options | {_ARVIZ_NAMES.get(key, key): x for key, x in self.visuals[visual].items()}

    def scatter(
        self, visual: str, name: Any, plot: Any, x: Any, y: Any, style: Style, under: bool = False
    ) -> None:
        """Draw markers over the lines, or ``under`` the lines that are drawn later."""
        options = style.for_scatter(self.pc.backend)
        if self.pc.backend == "matplotlib":
            options["zorder"] = 1.5 if under else 3
        if options := self.restyled(visual, options):
            self._keep(visual, name, self.backend.scatter(_floats(x), _floats(y), plot, **options))

    def line(self, visual: str, name: Any, plot: Any, x: Any, y: Any, style: Style) -> None:
        """Draw a line, with a gap at each NaN."""
        if options := self.restyled(visual, style.for_line(self.pc.backend)):
            self._keep(visual, name, self.backend.line(_floats(x), _floats(y), plot, **options))

    def fill(self, visual: str, name: Any, plot: Any, *x_low_high: Array, **options: Any) -> None:
        """Fill the area between a lower and an upper curve."""
        if self.shows(visual):
            options |= self.visuals[visual]
            self._keep(visual, name, self.backend.fill_between_y(*x_low_high, plot, **options))

    def shade(
        self, visual: str, name: Any, plot: Any, ends: Array, codes: Array, palette: Sequence[str]
    ) -> None:
        """Colour each (y, x) cell of a rectangle with the palette's entry at its code."""
        if self.shows(visual):
            options = self.visuals[visual]
            image = backends.shade(self.pc.backend, plot, ends, codes, palette, options)
            self._keep(visual, name, image)

    def write(self, visual: str, text: Any, plot: Any, x: float, y: float) -> None:
        """Write text that is centred on a point. The text is also its name."""
        options: dict[str, Any] = {"color": DARK_GREY, "size": 16}
        if self.pc.backend == "matplotlib":
            box = {"color": "white", "alpha": 0.8, "boxstyle": "round"}
            options |= {"size": 12, "bbox": box, "zorder": 1.2}
        elif self.pc.backend == "bokeh":
            options |= {"background_fill_color": "white", "background_fill_alpha": 0.8}
        elif self.pc.backend == "plotly":
            options["textfont_shadow"] = ", ".join(["0 0 4px white"] * 6)
        if options := self.restyled(visual, options):
            self._keep(visual, text, self.backend.text(x, y, self._escaped(text), plot, **options))

    def label(self, plot: Any, **texts: Any) -> None:
        """Set any of ``title``, ``xlabel`` and ``ylabel``, or the ``text`` given in ``visuals``."""
        size = 11 if self.pc.backend == "matplotlib" else 14
        for visual in filter(self.shows, texts):
            options = self.restyled(visual, {"text": texts[visual], "size": size})
            getattr(self.backend, visual)(self._escaped(options.pop("text")), plot, **options)

    def name_rows(self, plot: Any, heights: Any, names: Sequence[Any]) -> None:
        self.backend.yticks(np.asarray(heights).tolist(), list(map(self._escaped, names)), plot)

    def limit(self, plot: Any, x: Any = None, y: Any = None) -> None:
        """Fix the range of either axis."""
        for function, ends in (("xlim", x), ("ylim", y)):
            if ends is not None:
                getattr(self.backend, function)((float(ends[0]), float(ends[1])), plot)

    def finish(self, entries: Sequence[LegendEntry]) -> Any:
        """Add a legend of the visuals that are shown, and return the PlotCollection."""
        for visual, artists in self._artists.items():
            held = np.fromiter(artists.values(), dtype=object)
            self.pc.viz[visual] = xr.DataTree(
                xr.Dataset({"artist": ("name", held)}, {"name": list(artists)})
            )
        keys = [
            backends.LegendKey(
                self._escaped(label),
                self._in_legend(marker, style.for_scatter(self.pc.backend)),
                self._in_legend(line, style.for_line(self.pc.backend)),
            )
            for label, style, marker, line in entries
            if self.shows(marker) or self.shows(line)
        ]
        if keys and self.shows("legend"):
            backends.legend(self.pc, keys, self.visuals["legend"])
        return self.pc

    def _in_legend(self, visual: str | None, options: dict[str, Any]) -> dict[str, Any]:
        """Return the keywords of a visual's key in the legend, or none if it is not shown."""
        if visual is None or not self.shows(visual):
            return {}
        shown = {*options, "alpha", "facecolor", "edgecolor"}
        return {key: x for key, x in self.restyled(visual, options).items() if key in shown}

    def _escaped(self, text: Any) -> str:
        return backends.escape(text, self.pc.backend)

    def _keep(self, visual: str, name: Any, artist: Any) -> None:
        self._artists.setdefault(visual, {})[str(name)] = artist


def _floats(values: Any) -> Array:
    return np.atleast_1d(np.asarray(values, dtype=float))
