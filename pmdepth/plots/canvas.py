"""A figure that is being drawn, through the backends of arviz-plots."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from itertools import chain, count
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.messages import counted
from pmdepth.plots import backends
from pmdepth.plots.arguments import Appearance
from pmdepth.plots.labels import VariableEntry, labelled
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


@dataclass
class Drawing:
    """What has been drawn on a PlotCollection. It is kept there, for the next plot to add to."""

    #: The names of the plot's visuals, which tell one kind of plot from another.
    kind: tuple[str, ...]
    #: What each axis stands for, the texts that are written, and the ranges that are fixed. Each
    #: is by the position of the plot and the name of the part.
    axes: dict[tuple[int, str], Any] = field(default_factory=dict)
    texts: set[tuple[int, str]] = field(default_factory=set)
    limits: dict[tuple[int, str], tuple[float, float]] = field(default_factory=dict)
    #: The label of each of a plot's rows by its name, from the top.
    rows: dict[int, dict[Any, Any]] = field(default_factory=dict)
    #: The plot's position and the height of each variable's entry, by `VariableEntry.key`.
    places: dict[Any, tuple[int, float]] = field(default_factory=dict)
    legend: list[backends.LegendKey] = field(default_factory=list)


def drawing_on(pc: Any) -> Drawing | None:
    """Return what a plot of this package has drawn on a PlotCollection, if one has."""
    return pc.viz.attrs.get("pmdepth")


def misfit(reason: str) -> ValueError:
    return ValueError(f"plot_collection does not fit this plot: {reason}")


class Canvas:
    """Draws on the plots of a PlotCollection, with the user's ``visuals`` and all text escaped.

    What is drawn for a ``visual`` and a ``name`` can be found afterwards with
    ``pc.get_viz(visual, "artist", name=name)``. A name that an earlier plot took gets " (2)".

    Nothing is drawn until `finish`, so a user's collection that does not fit is left as it was.
    """

    def __init__(self, pc: Any, plots: Sequence[Any], appearance: Appearance) -> None:
        self.pc, self.plots, self.visuals = pc, list(plots), appearance.visuals
        self.labeller = appearance.labeller
        self.backend = import_module(f"arviz_plots.backend.{pc.backend}")
        #: Whether the figure is the user's ``plot_collection``.
        self.reused = pc is appearance.plot_collection
        self.drawing = deepcopy(drawing_on(pc)) or Drawing(tuple(self.visuals))
        self._steps: list[tuple[Callable[[], Any], str | None, Any]] = []
        if pc.backend == "plotly" and not self.reused:
            backends.lay_out_plotly(pc.viz["figure"].item())

    @classmethod
    def blank(
        cls, appearance: Appearance, size: tuple[float, float], panels: int = 1, **defaults: Any
    ) -> Self:
        """Make a column of empty plots, in a figure that is ``size`` pixels by default.

        If the user gave a ``plot_collection``, take its plots instead.
        """
        from arviz_plots import PlotCollection

        if (pc := appearance.plot_collection) is not None:
            if (drawing := drawing_on(pc)) is None or drawing.kind != tuple(appearance.visuals):
                raise misfit("another function made it. Pass an earlier result of this one.")
            if (found := pc.viz["plot"].size) != panels:
                raise misfit(f"it has {counted(found, 'panel')}, not {panels}. Leave it out.")
            return cls(pc, pc.viz["plot"].values, appearance)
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
            draw = partial(self.backend.scatter, _floats(x), _floats(y), plot, **options)
            self._add(draw, visual, name)

    def line(self, visual: str, name: Any, plot: Any, x: Any, y: Any, style: Style) -> None:
        """Draw a line, with a gap at each NaN."""
        if options := self.restyled(visual, style.for_line(self.pc.backend)):
            draw = partial(self.backend.line, _floats(x), _floats(y), plot, **options)
            self._add(draw, visual, name)

    def fill(self, visual: str, name: Any, plot: Any, *x_low_high: Array, **options: Any) -> None:
        """Fill the area between a lower and an upper curve."""
        if self.shows(visual):
            # What is already on the figure must show through.
            options |= ({"alpha": 0.35} if self.reused else {}) | self.visuals[visual]
            draw = partial(self.backend.fill_between_y, *x_low_high, plot, **options)
            self._add(draw, visual, name)

    def shade(
        self, visual: str, name: Any, plot: Any, ends: Array, codes: Array, palette: Sequence[str]
    ) -> None:
        """Colour each (y, x) cell of a rectangle with the palette's entry at its code.

        That would hide an earlier plot, so a reused figure keeps its own shading.
        """
        if self.shows(visual) and not self.reused:
            options = self.visuals[visual]
            draw = partial(backends.shade, self.pc.backend, plot, ends, codes, palette, options)
            self._add(draw, visual, name)

    def write(self, visual: str, text: Any, plot: Any, x: float, y: float) -> None:
        """Write text that is centred on a point of the shading. The text is also its name."""
        options: dict[str, Any] = {"color": DARK_GREY, "size": 16}
        if self.pc.backend == "matplotlib":
            box = {"color": "white", "alpha": 0.8, "boxstyle": "round"}
            options |= {"size": 12, "bbox": box, "zorder": 1.2}
        elif self.pc.backend == "bokeh":
            options |= {"background_fill_color": "white", "background_fill_alpha": 0.8}
        elif self.pc.backend == "plotly":
            options["textfont_shadow"] = ", ".join(["0 0 4px white"] * 6)
        if not self.reused and (options := self.restyled(visual, options)):
            draw = partial(self.backend.text, x, y, self._escaped(text), plot, **options)
            self._add(draw, visual, text)

    def label(self, plot: Any, **names: VariableEntry | str) -> None:
        """As `describe`, where an axis stands for a variable, which the user's labeller names."""
        texts = dict(names)
        for axis in names.keys() & {"xlabel", "ylabel"}:
            self.require(plot, axis, labelled(names[axis]))
            texts[axis] = labelled(names[axis], self.labeller)
        self.describe(plot, **texts)

    def describe(self, plot: Any, **texts: Any) -> None:
        """Set any of ``title``, ``xlabel`` and ``ylabel``, or the ``text`` given in ``visuals``.

        One that an earlier plot has set is kept.
        """
        size = 11 if self.pc.backend == "matplotlib" else 14
        for visual in filter(self.shows, texts):
            if (part := (self._at(plot), visual)) not in self.drawing.texts:
                self.drawing.texts.add(part)
                options = self.restyled(visual, {"text": texts[visual], "size": size})
                text = self._escaped(options.pop("text"))
                self._add(partial(getattr(self.backend, visual), text, plot, **options))

    def require(self, plot: Any, part: str, meaning: Any) -> None:
        """Record what an axis stands for, and refuse one that stands for something else."""
        if (known := self.drawing.axes.setdefault((self._at(plot), part), meaning)) != meaning:
            raise misfit(f"its {part} is {known!r}, not {meaning!r}. Leave it out.")

    def name_rows(self, plot: Any, heights: Any, names: Sequence[Any]) -> None:
        """Name fixed heights on the vertical axis."""
        self.require(plot, "order of rows", list(map(str, names)))
        self._tick(plot, heights, names)

    def rows(self, plot: Any, names: Sequence[Any], labels: Sequence[str] = ()) -> Array:
        """Give each name a row, under those of an earlier plot if it is new. Return the heights."""
        known = self.drawing.rows.setdefault(self._at(plot), {})
        for name, label in zip(names, labels or names, strict=True):
            known.setdefault(name, label)
        self._tick(plot, -np.arange(len(known)), list(known.values()))
        self.limit(plot, y=(0.4 - max(len(known), 1), 0.6))
        return -np.array([list(known).index(name) for name in names], dtype=int)

    def whole_ticks(self, plot: Any) -> None:
        """Mark up to twenty whole numbers on a horizontal axis whose range has been fixed."""
        low, high = self.drawing.limits[self._at(plot), "xlim"]
        whole = np.arange(np.ceil(low), high, dtype=int)
        ticks = whole[:: 1 + len(whole) // 20].tolist()
        self._add(partial(self.backend.xticks, ticks, list(map(str, ticks)), plot, rotation=0))

    def limit(self, plot: Any, x: Any = None, y: Any = None) -> None:
        """Fix the range of either axis, so that it also holds any range fixed before."""
        for function, ends in (("xlim", x), ("ylim", y)):
            if ends is not None:
                part = self._at(plot), function
                low, high = self.drawing.limits.get(part, ends)
                ends = float(min(low, ends[0])), float(max(high, ends[1]))
                self.drawing.limits[part] = ends
                self._add(partial(getattr(self.backend, function), ends, plot))

    def finish(self, entries: Sequence[LegendEntry]) -> Any:
        """Draw everything with a legend of what is shown, and return the PlotCollection."""
        artists: dict[str, dict[str, Any]] = {}
        for draw, visual, name in self._steps:
            artist = draw()
            if visual is not None:
                artists.setdefault(visual, {})[str(name)] = artist
        for visual, named in artists.items():
            self._keep(visual, named)
        keys = [
            backends.LegendKey(
                self._escaped(label),
                self._in_legend(marker, style.for_scatter(self.pc.backend)),
                self._in_legend(line, style.for_line(self.pc.backend)),
            )
            for label, style, marker, line in entries
            if self.shows(marker) or self.shows(line)
        ]
        earlier = self.drawing.legend
        if (keys := [key for key in keys if key not in earlier]) and self.shows("legend"):
            backends.legend(self.pc, earlier, keys, self.visuals["legend"])
            earlier.extend(keys)
        self.pc.viz.attrs["pmdepth"] = self.drawing
        return self.pc

    def _in_legend(self, visual: str | None, options: dict[str, Any]) -> dict[str, Any]:
        """Return the keywords of a visual's key in the legend, or none if it is not shown."""
        if visual is None or not self.shows(visual):
            return {}
        shown = {*options, "alpha", "facecolor", "edgecolor"}
        return {key: x for key, x in self.restyled(visual, options).items() if key in shown}

    def _escaped(self, text: Any) -> str:
        return backends.escape(text, self.pc.backend)

    def _at(self, plot: Any) -> int:
        return next(at for at, each in enumerate(self.plots) if each is plot)

    def _add(self, draw: Callable[[], Any], visual: str | None = None, name: Any = None) -> None:
        self._steps.append((draw, visual, name))

    def _tick(self, plot: Any, heights: Any, names: Sequence[Any]) -> None:
        texts = list(map(self._escaped, names))
        self._add(partial(self.backend.yticks, np.asarray(heights).tolist(), texts, plot))

    def _keep(self, visual: str, artists: dict[str, Any]) -> None:
        kept = {}
        if visual in self.pc.viz.children:
            earlier = self.pc.viz[visual]["artist"]
            kept = dict(zip(earlier["name"].values.tolist(), earlier.values, strict=True))
        for name, artist in artists.items():
            names = chain([name], (f"{name} ({number})" for number in count(2)))
            kept[next(each for each in names if each not in kept)] = artist
        held = np.fromiter(kept.values(), dtype=object)
        self.pc.viz[visual] = xr.DataTree(
            xr.Dataset({"artist": ("name", held)}, {"name": list(kept)})
        )


def _floats(values: Any) -> Array:
    return np.atleast_1d(np.asarray(values, dtype=float))
