"""The entries of variables, and their labels under one of ArviZ's labellers."""

from collections.abc import Iterable
from itertools import product
from typing import Any, NamedTuple

from pmdepth.model.coefficients import Coefficients


class VariableEntry(NamedTuple):
    """One scalar of a variable: its name, and its coordinate and position on each dimension."""

    name: str
    sel: dict[str, Any]
    isel: dict[str, int]

    @property
    def key(self) -> tuple[str, frozenset[tuple[str, str]]]:
        """What identifies it from one fit to another, whatever the order of their coordinates."""
        return self.name, frozenset((dim, str(value)) for dim, value in self.sel.items())


def entries_of(names: Coefficients, positions: Iterable[int]) -> list[VariableEntry]:
    """Return the entries at some positions in the vector."""
    every = [(x, at) for x in names.dims for at in product(*map(range, names.shape(x)))]
    entries = []
    for name, at in (every[position] for position in positions):
        isel = dict(zip(names.dims[name], at, strict=True))
        sel = {dim: names.coords[dim].values[each] for dim, each in isel.items()}
        entries.append(VariableEntry(name, sel, isel))
    return entries


def labelled(named: VariableEntry | str, labeller: Any = None) -> str:
    """Return the label of an entry or of a plain name. The default is that of `summary`."""
    entry = named if isinstance(named, VariableEntry) else VariableEntry(named, {}, {})
    if labeller is not None and (label := labeller.make_label_flat(*entry)):
        return str(label)
    coordinates = ", ".join(map(str, entry.sel.values()))
    return f"{entry.name}[{coordinates}]" if entry.sel else str(entry.name)


def term_labels(terms: list[str], coefficients: Coefficients, labeller: Any) -> list[str]:
    """Label terms, each of which is named as a coefficient, a coordinate or a variable is."""
    if labeller is None:
        return terms
    known = {}
    for entry in entries_of(coefficients, range(coefficients.size)):
        known[labelled(entry)] = labelled(entry, labeller)
        for dim, value in entry.sel.items():
            if (label := labeller.dim_coord_to_str(dim, value, entry.isel[dim])) != str(value):
                known.setdefault(str(value), label)
    return [known.get(term) or labelled(term, labeller) for term in terms]
