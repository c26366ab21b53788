"""The colour and marker of each estimator, and the escaping of users' text on each backend."""

from __future__ import annotations

import html
import re
import zlib
from collections.abc import Iterable
from importlib import import_module
from typing import Any, NamedTuple

BACKENDS = ("matplotlib", "bokeh", "plotly", "none")

#: Greys are for the posterior, so that colour is left to the estimators.
DARK_GREY, GREY, PALE_GREY = "#333333", "#8c8c8c", "#d9d9d9"

# The names that matplotlib, bokeh and plotly have for each of ours.
_SPELLINGS = {
    "circle": ("o", "circle", "circle"),
    "square": ("s", "square", "square"),
    "diamond": ("D", "diamond", "diamond"),
    "up": ("^", "triangle", "triangle-up"),
    "down": ("v", "inverted_triangle", "triangle-down"),
    "star": ("*", "star", "star"),
    "hexagon": ("h", "hex", "hexagon"),
    "plus": ("P", "plus", "cross"),
    "cross": ("X", "x", "x"),
    "solid": ("-", "solid", "solid"),
    "dashed": ("--", "dashed", "dash"),
    "dotted": (":", "dotted", "dot"),
    "dashdot": ("-.", "dashdot", "dashdot"),
}


class Style(NamedTuple):
    """A colour, a marker of some diameter in points, and a style and width of line."""

    color: str
    marker: str = "circle"
    linestyle: str = "solid"
    size: float = 7.0
    hollow: bool = False
    width: float = 1.8

    def for_scatter(self, backend: str) -> dict[str, Any]:
        """Return the keywords of a backend's ``scatter``."""
        # Bokeh takes a diameter and the others an area; the web backends count in pixels.
        size = {"bokeh": 1.5 * self.size, "plotly": 2 * self.size**2}.get(backend, self.size**2)
        return {
            "marker": _spelt(self.marker, backend),
            "size": size,
            "facecolor": "#ffffff" if self.hollow else self.color,
            "edgecolor": self.color,
            "width": 1.2 if self.hollow or self.marker == "cross" else 0.5,
        }

    def for_line(self, backend: str) -> dict[str, Any]:
        """Return the keywords of a backend's ``line``."""
        linestyle = _spelt(self.linestyle, backend)
        # Matplotlib would lengthen a line by its width, and so an interval.
        ends = {"solid_capstyle": "butt"} if backend == "matplotlib" else {}
        return {"color": self.color, "linestyle": linestyle, "width": self.width, **ends}


#: Okabe and Ito's colours, which colour-blind readers can tell apart.
STYLES = {
    "predicate_median": Style("#d55e00", "diamond", "solid"),
    "full_median": Style(DARK_GREY, "hexagon", "dashed"),
    "map": Style("#0072b2", "up", "dashed"),
    "best_draw": Style("#56b4e9", "down", "dashed"),
    "mean": Style("#009e73", "circle", "dashdot"),
    "marginal_median": Style("#cc79a7", "square", "dotted", 6.0),
    "tukey_median": Style("#e69f00", "star", "solid", 11.0),
}

#: The depth of the posterior's own vote, which no hypothesis exceeds.
CEILING_STYLE = Style(GREY)

# For users' points: darker colours, and markers that no estimator above has.
_SPARE_COLORS = ("#332288", "#999933", "#882255", "#000000", "#aa4499", "#663300", "#225555")
_SPARE_MARKERS = ("plus", "cross")


def estimator_styles(names: Iterable[Any]) -> dict[Any, Style]:
    """Return the style of each estimator, in the order given.

    A user's point gets its style from its name, and so keeps it from plot to plot. Of two names in
    one plot that ask for the same colour, the later in the alphabet takes the next that is free.
    """
    names, colors = list(names), len(_SPARE_COLORS)
    found: dict[Any, Style] = dict(STYLES)
    taken: set[int] = set()
    for count, name in enumerate(sorted(set(names) - set(STYLES), key=str)):
        if len(taken) == colors:
            taken.clear()
        slot = zlib.crc32(str(name).encode()) % colors
        while slot in taken:
            slot = (slot + 1) % colors
        taken.add(slot)
        marker = _SPARE_MARKERS[(slot + count // colors) % len(_SPARE_MARKERS)]
        found[name] = Style(_SPARE_COLORS[slot], marker, "dashed", 8.0)
    return {name: found[name] for name in names}


def escape(text: Any, backend: str) -> str:
    """Return what a backend must be given to show ``text`` as it is, not as TeX or HTML."""
    text = str(text)
    if backend == "matplotlib":
        from matplotlib import rcParams

        return text.replace("$", r"\$") if rcParams["text.parse_math"] else text
    if backend == "plotly":
        return html.escape(text, quote=False).replace("$", "&#36;")
    if backend == "bokeh":
        # Bokeh has no escape, so a space of no width splits each of its delimiters of TeX.
        return re.sub(r"\$(?=\$)|\\(?=[(\[])", "\\g<0>\u200b", text)
    return text


def backend_name(backend: str | None) -> str:
    """Check the user's choice of backend; None stands for ArviZ's ``rcParams``."""
    from arviz_base import rcParams

    backend = rcParams["plot.backend"] if backend is None else backend
    if backend not in BACKENDS:
        raise ValueError(f"backend must be 'matplotlib', 'bokeh' or 'plotly'; got {backend!r}.")
    try:
        import_module(f"arviz_plots.backend.{backend}")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"The {backend} backend needs {error.name}. Run: pip install 'arviz-plots[{backend}]'",
            name=error.name,
        ) from error
    return backend


def _spelt(name: str, backend: str) -> str:
    return name if backend == "none" else _SPELLINGS[name][BACKENDS.index(backend)]
