"""Where the entries of variables lie on a forest or on densities that are already drawn."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import xarray as xr

from pmdepth.plots.arguments import Appearance
from pmdepth.plots.canvas import drawing_on, misfit
from pmdepth.plots.labels import VariableEntry

#: ArviZ's plot of densities has at least one of these visuals.
_OF_DENSITIES = {"dist", "face", "credible_interval", "point_estimate"}


class Place(NamedTuple):
    """The plot that shows an entry, and the height of its row if that plot is a forest."""

    plot: Any
    height: float


class GivenFigure(NamedTuple):
    """The user's ``plot_collection``. ``own`` has the places by key if this package drew it."""

    pc: Any
    forest: bool
    own: dict[Any, Place]

    @classmethod
    def of(cls, appearance: Appearance, kind: Literal["forest", "dist"]) -> Self | None:
        """Check that the collection, if there is one, is the result of ``plot_<kind>``."""
        if (pc := appearance.plot_collection) is None:
            return None
        drawing, plots, own = drawing_on(pc), pc.viz["plot"], {}
        if drawing is not None:
            fits = drawing.kind == tuple(appearance.visuals)
        elif "column" in plots.dims and "labels" in plots["column"]:  # A forest, or ridges.
            fits = kind == "forest" and "forest" in plots["column"] and "y" in pc.aes_set
        else:
            fits = kind == "dist" and not _OF_DENSITIES.isdisjoint(pc.viz.children)
        if not fits:
            raise misfit(f"pass the result of arviz_plots.plot_{kind} or of pmd.plot_{kind}.")
        if drawing is not None and drawing.places:
            panels = (plots if kind == "forest" else plots["coef"]).values
            own = {key: Place(panels[at], y) for key, (at, y) in drawing.places.items()}
        return cls(pc, kind == "forest", own)

    @property
    def variables(self) -> list[str]:
        """The names of the variables that it shows."""
        return list(dict.fromkeys(name for name, _ in self.own) or self.pc.data.data_vars)

    def places(self, entries: Sequence[VariableEntry]) -> list[Place | None]:
        """Return the place of each entry, or None if it is not shown."""
        if self.own:
            return [self.own.get(entry.key) for entry in entries]
        # A dimension that ArviZ was asked for one value of is left as a scalar coordinate.
        data, shown = self.pc.data, set(self.variables)
        coords = {
            dim: {str(value): value for value in np.atleast_1d(data[dim].values)}
            for dim in {*data.dims, *data.coords}
        }
        found: list[Place | None] = []
        for name, own, _ in entries:
            sel = {dim: coords.get(dim, {}).get(str(value)) for dim, value in own.items()}
            there = name in shown and all(value is not None for value in sel.values())
            found.append(self._on_arviz(name, sel) if there else None)
        return found

    def _on_arviz(self, name: str, sel: dict[str, Any]) -> Place | None:
        if set(self.pc.data[name].dims) - {*sel, "chain", "draw", "sample", "model", "column"}:
            return None
        if self.forest:
            # Each chain and model has a height of its own, about that of the row.
            heights = self.pc.aes["y"].to_dataset()[name]
            height = heights.sel({dim: sel[dim] for dim in sel.keys() & heights.dims}).mean()
            return Place(self.pc.get_target(name, {"column": "forest"}), float(height))
        plot = self.pc.get_target(name, {"column": "dist"} | sel)
        if isinstance(plot, xr.DataArray | xr.Dataset):
            raise misfit(f"it has several plots for one entry of {name!r}. Give each entry one.")
        return Place(plot, 0.0)
