"""How a linear predictor turns its inputs into design columns, which is worked out on first use."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from pmdepth.model.designs import Design
from pmdepth.model.terms import Terms


class RowReader(Protocol):
    """A PyMC model that computes the design of new rows from its graph, where terms cannot."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the data that it reads, and of the columns of any matrix among them."""

    def replaces_fixed(self, X: Any) -> bool:
        """Whether X is a dict with a whole new value for some data that the terms hold fixed."""

    def without_unchanged(self, X: Any) -> Any:
        """Drop from a dict the fixed data that it only repeats."""

    def design(self, X: Any) -> Design: ...


class Translation(NamedTuple):
    """The ways in which rows can be read. With none of them, the rows are the design columns."""

    #: How rows become design columns. None if they are those columns, or if that is not known.
    terms: Terms | None = None
    #: Why the model cannot be saved or exported, as a clause that follows "because": it could not
    #: be translated into terms, or some of its terms need Python. None if it can be.
    untranslated: str | None = None
    #: The PyMC model's own reader, for the rows that the terms cannot read.
    through_model: RowReader | None = None


class LazyTranslation:
    """A `Translation`, or the function that gives it. Translating a model's graph is slow.

    The function is called once and then dropped, so that Dask need not send the model.
    """

    def __init__(self, source: Translation | Callable[[], Translation] = Translation) -> None:
        self._source = source

    def __call__(self) -> Translation:
        if not isinstance(source := self._source, Translation):
            source = self._source = source()
        return source
