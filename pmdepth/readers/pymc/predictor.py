"""The ways in which a linear PyMC model reads new rows: by its terms, or by its graph."""

from dataclasses import dataclass
from functools import cached_property

from pmdepth.model.expressions import NotTranslatableError
from pmdepth.model.terms import Terms
from pmdepth.readers.pymc.designs import GraphDesigns
from pmdepth.readers.pymc.new_rows import GraphRows


@dataclass(frozen=True, eq=False)
class GraphModel(GraphDesigns):
    """A linear PyMC model after reading, which is a `TranslatableModel`."""

    def terms(self) -> Terms | None:
        if isinstance(self._translation, str):
            raise NotTranslatableError(self._translation)
        return self._translation

    @property
    def row_reader(self) -> GraphRows | None:
        rows = GraphRows(self)
        return rows if rows.names else None

    @cached_property
    def _translation(self) -> Terms | str | None:
        """The terms, or why there are none; None if the rows are the design columns."""
        try:
            return GraphRows(self).terms()
        except NotTranslatableError as reason:
            return str(reason)
        except Exception as error:
            # A graph may hold any operation, a user's own too, and the model can still score rows.
            return f"the predictor of {self.likelihood.name!r} has no translation ({error!r})"
