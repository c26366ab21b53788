"""The colour, marker and line of each estimator, and their names on each backend."""

import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

BACKENDS = ("matplotlib", "bokeh", "plotly", "none")

#: Greys are for the posterior, so that colour is left to the estimators.
DARK_GREY, GREY, PALE_GREY = "#333333", "#8c8c8c", "#d9d9d9"

# The names that matplotlib, bokeh and plotly, in that order, give each marker and line style.
_SPELLINGS = {
    "circle": ("o", "circle", "circle"),
    "square": ("s", "square", "square"),
    "diamond": ("D", "diamond", "diamond"),
    "up": ("^", "triangle", "triangle-up"),
    "down": ("v", "inverted_triangle", "triangle-down"),
    "star": ("*", "star", "star"),
    "hexagon": ("h", "hex", "hexagon"),
    "pentagon": ("p", "square_pin", "pentagon"),  # Bokeh has no pentagon.
    "plus": ("P", "plus", "cross"),
    "thick_x": ("X", "x", "x"),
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
            "marker": _backend_name(self.marker, backend),
            "size": size,
            "color": self.color,
            **({"facecolor": "#ffffff"} if self.hollow else {}),
            "width": 1.2 if self.hollow or self.marker == "thick_x" else 0.5,
        }

    def for_line(self, backend: str) -> dict[str, Any]:
        """Return the keywords of a backend's ``line``."""
        linestyle = _backend_name(self.linestyle, backend)
        # Matplotlib's default line ends would make an interval look longer than it is.
        ends = {"solid_capstyle": "butt"} if backend == "matplotlib" else {}
        return {"color": self.color, "linestyle": linestyle, "width": self.width, **ends}


#: Okabe and Ito's colours, which colour-blind readers can tell apart.
STYLES = {
    "predicate_median": Style("#d55e00", "diamond", "solid"),
    "full_median": Style(DARK_GREY, "hexagon", "dashed"),
    "map": Style("#0072b2", "up", "dashed"),
    "best_draw": Style("#56b4e9", "down", "dashed"),
    "deepest_draw": Style("#7e57c2", "pentagon", "dotted"),
    "mean": Style("#009e73", "circle", "dashdot"),
    "marginal_median": Style("#cc79a7", "square", "dotted", 6.0),
    "tukey_median": Style("#e69f00", "star", "solid", 11.0),
}

#: For the depth of the majority vote, which no hypothesis exceeds.
CEILING_STYLE = Style(GREY)

# For users' points: darker colours, and markers that no estimator above has.
_SPARE_COLORS = ("#332288", "#999933", "#882255", "#000000", "#aa4499", "#663300", "#225555")
_SPARE_MARKERS = ("plus", "thick_x")


def estimator_styles(names: Iterable[Any]) -> dict[Any, Style]:
    """Return the style of each estimator, in the order given.

    A user's point gets its style from its name, and so keeps it from plot to plot. Of two names in
    one plot that hash to the same colour, the later in the alphabet takes the next that is free.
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


def _backend_name(name: str, backend: str) -> str:
    """Return a backend's name for a marker or a line style. The user's own names pass as given."""
    return dict(zip(BACKENDS, _SPELLINGS.get(name, ()), strict=False)).get(backend, name)
