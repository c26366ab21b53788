"""The arguments that every plot takes: how they are checked, and how they are documented."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from string import Template
from typing import Any, NamedTuple, TypeAlias, TypeVar

from pmdepth.fit.median import median
from pmdepth.messages import joined, listed
from pmdepth.plots.style import BACKENDS, Style, estimator_styles

#: Every plot returns arviz-plots' class of this name. Importing it here would need arviz-plots.
PlotCollection: TypeAlias = Any
Visuals = Mapping[str, Mapping[str, Any] | bool]
Plot = TypeVar("Plot", bound=Callable[..., Any])

#: The properties that ``aes=`` can vary from one estimator to the next.
AESTHETICS = ("color", "marker", "linestyle")
PC_KWARGS = ("figure_kwargs", "col_wrap", "aes", *AESTHETICS)

_FIT = """\
fit : PredicateMedian or trace
    A result of :func:`median`, or its first argument.
X : optional
    With a trace, as in :func:`median`, whose other arguments can be given by name too."""

_POINTS = """\
points : dict, optional
    More hypotheses by name, each as in :func:`depth`."""

_APPEARANCE = """\
plot_collection : PlotCollection, optional
    An earlier result of this plot, to draw on. It keeps its size, titles and labels.
backend : {{"matplotlib", "bokeh", "plotly"}}, optional
    By default, that of ``plot_collection``, or else the one in ArviZ's ``rcParams``.
labeller : labeller, optional
    One of ``arviz_base.labels``, for the names of any coefficients or inputs that are shown.
visuals : dict, optional
    For each part of the figure, keyword arguments for the backend, or False to leave it out.
    The parts are {names}.
**pc_kwargs
    ``figure_kwargs``, ``col_wrap`` and ``aes``, as in ``arviz_plots.PlotCollection.wrap``.
    ``aes`` maps ``color``, ``marker`` or ``linestyle`` to the dimension ``"estimator"``.

Returns
-------
PlotCollection"""


def documented(visuals: Sequence[str]) -> Callable[[Plot], Plot]:
    """Fill in ``$fit``, ``$points`` and ``$appearance`` in the docstring of a plot."""
    appearance = _APPEARANCE.format(names=joined(f"``{name}``" for name in visuals))

    def fill_in(plot: Plot) -> Plot:
        template = Template(inspect.getdoc(plot) or "")
        plot.__doc__ = template.substitute(fit=_FIT, points=_POINTS, appearance=appearance)
        return plot

    return fill_in


class Appearance(NamedTuple):
    """The user's checked arguments on where a plot is drawn and how it looks."""

    backend: str
    visuals: dict[str, Any]
    pc_kwargs: dict[str, Any]
    plot_collection: PlotCollection | None
    labeller: Any

    def styles(self, names: Iterable[Any]) -> dict[Any, Style]:
        """Return the style of each estimator, with the values that ``aes=`` maps to it."""
        styles = estimator_styles(names)
        backend = import_module(f"arviz_plots.backend.{self.backend}")
        for key in self.pc_kwargs.get("aes", {}):
            values = backend.get_default_aes(key, len(styles), self.pc_kwargs)
            for name, value in zip(styles, values, strict=True):
                styles[name] = styles[name]._replace(**{key: value})
        return styles

    def figure_kwargs(self, size: tuple[float, float], **defaults: Any) -> dict[str, Any]:
        """Return the user's ``figure_kwargs``, filled in from ``defaults`` and a pixel ``size``."""
        given = self.pc_kwargs.get("figure_kwargs", {})
        if "figsize" not in given:
            defaults |= {"figsize": (round(size[0]), round(size[1])), "figsize_units": "dots"}
        return {**defaults, **given}


def read_arguments(
    backend: str | None,
    visuals: Visuals | None,
    known_visuals: Sequence[str],
    keywords: Mapping[str, Any],
    passed_to: Sequence[Callable[..., Any]] = (median,),
    plot_collection: PlotCollection | None = None,
    labeller: Any = None,
) -> tuple[Appearance, dict[str, Any]]:
    """Check how a plot should look, and return that with the keywords meant for ``passed_to``.

    ``plot_collection`` and ``labeller`` may also be among the ``keywords``.
    """
    others = {name: value for name, value in keywords.items() if name not in PC_KWARGS}
    plot_collection = others.pop("plot_collection", plot_collection)
    labeller = others.pop("labeller", labeller)
    accepted = {name for function in passed_to for name in inspect.signature(function).parameters}
    if unknown := [name for name in others if name not in accepted]:
        also = "".join(f", and the arguments of pmd.{function.__name__}" for function in passed_to)
        raise TypeError(
            f"This plot does not take {listed(unknown)}. Besides its own arguments it takes "
            f"{listed(PC_KWARGS)}{also}."
        )
    pc_kwargs = {name: keywords[name] for name in PC_KWARGS if keywords.get(name) is not None}
    _check_pc_kwargs(pc_kwargs)
    if plot_collection is not None:
        _check_collection(plot_collection, backend, pc_kwargs)
        backend = plot_collection.backend
    if labeller is not None and (
        isinstance(labeller, type) or not hasattr(labeller, "make_label_flat")
    ):
        raise TypeError(
            "labeller must be an instance of a class in arviz_base.labels, such as "
            f"MapLabeller(var_name_map=...); got {labeller!r}."
        )
    visuals = _visuals(visuals, known_visuals)
    return Appearance(_backend(backend), visuals, pc_kwargs, plot_collection, labeller), others


def _check_collection(pc: Any, backend: str | None, pc_kwargs: dict[str, Any]) -> None:
    import arviz_plots

    if not isinstance(pc, arviz_plots.PlotCollection):
        raise TypeError(
            "plot_collection must be a PlotCollection, as the plots of pmdepth and of arviz_plots "
            f"return; got {type(pc).__name__}."
        )
    if backend not in (None, pc.backend):
        raise ValueError(
            f"plot_collection is drawn with {pc.backend}, but backend={backend!r}. Leave backend= "
            "out."
        )
    if given := [name for name in ("figure_kwargs", "col_wrap") if name in pc_kwargs]:
        raise ValueError(
            f"plot_collection is already laid out. Pass {listed(given)} to the call that makes it."
        )
    if pc.coords is not None:
        raise ValueError(
            "plot_collection.coords is set, which hides a part of it. Set that to None first."
        )


def _check_pc_kwargs(pc_kwargs: dict[str, Any]) -> None:
    if (col_wrap := pc_kwargs.get("col_wrap", 1)) < 1:
        raise ValueError(f"col_wrap is the number of plots in a row; got {col_wrap!r}.")
    aes = pc_kwargs.get("aes", {})
    if not isinstance(aes, Mapping) or any(
        key not in AESTHETICS or dims not in (["estimator"], ("estimator",))
        for key, dims in aes.items()
    ):
        raise ValueError(f"aes maps any of {listed(AESTHETICS)} to ['estimator']; got {aes!r}.")
    for key in pc_kwargs.keys() & AESTHETICS:
        if key not in aes or isinstance(pc_kwargs[key], str):
            raise ValueError(
                f"{key} is a list with a value for each estimator, and needs "
                f"aes={{{key!r}: ['estimator']}}. To restyle one part of the figure, use visuals=."
            )


def _visuals(visuals: Visuals | None, known: Sequence[str]) -> dict[str, Any]:
    """Return a dict of keyword arguments, or False, for every known visual."""
    visuals = {} if visuals is None else visuals
    if not isinstance(visuals, Mapping) or not all(
        isinstance(value, Mapping | bool) for value in visuals.values()
    ):
        raise TypeError(
            f"visuals must map each name to a dict of keyword arguments or False; got {visuals!r}."
        )
    if unknown := [name for name in visuals if name not in known]:
        raise ValueError(
            f"This plot has no visual {listed(unknown)}. Choose from {listed(known, len(known))}."
        )
    return {name: {} if visuals.get(name, True) is True else visuals[name] for name in known}


def _backend(backend: str | None) -> str:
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
