"""Every function and link gives NumPy's number in each engine, and no row makes a query fail."""

import numpy as np
import pytest

from pmdepth.model.expressions import FUNCTIONS, Apply, Constant, Polynomial, apply
from pmdepth.model.families import Family
from pmdepth.model.registry import FAMILIES
from tests.export.builders import OF_THE_MEDIAN, X, Y, grid, model_of
from tests.export.engines import check

ORDINARY = [-30, -3, -2.5, -1, -0.5, -1e-7, 0, 0.1, 0.5, 1, 1.5, 2, 8, 30, np.nan, np.inf]
EXTREME = [5e-324, 1e-200, -1e-200, 1e-90, -1000, 709, 1000, 1e90, 1e200, -1e200, 1.7e308, -np.inf]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_function(engine, function):
    arity = FUNCTIONS[function].arity or 3
    model = model_of(Apply(function, (X, Y, Constant(0.1))[:arity]))
    rows = grid(x=ORDINARY + EXTREME, y=ORDINARY + EXTREME if arity > 1 else [0.0])
    # A row with an extreme number may be blank, and otherwise must be right.
    is_extreme = rows.isin(EXTREME).any(axis=1).to_numpy()
    if function in ("multiply", "divide", "power", "mod", "sign", "floor", "ceil"):
        is_tiny = ((rows != 0) & (rows.abs() < 1e-100)).any(axis=1)
        drop = is_tiny & (engine.dialect != "onnx") & (function not in ("sign", "floor", "ceil"))
        engine.score(model, rows[drop | (rows.index == 0)])  # Such a factor counts as zero.
        rows, is_extreme = rows[~drop], is_extreme[~drop]
    if function == "power":
        is_extreme = is_extreme | ((rows["x"].abs() == 1e-7) & (rows["y"] == -30)).to_numpy()
    check(engine, model, rows, may_be_blank=is_extreme)


@pytest.mark.parametrize("function", ["add", "subtract", "multiply", "divide", "power", "mod"])
def test_constants_on_either_side(engine, function):
    for constant in (0.0, -2.0, 0.1, 3.0):
        for arguments in ((X, Constant(constant)), (Constant(constant), X)):
            check(engine, model_of(Apply(function, arguments)), grid(x=ORDINARY))


def test_bounds_and_choices_take_infinite_parts(engine):
    logarithm, rows = apply("log", X), grid(x=[0, 1e-200, 0.5, 1000, -1, np.inf, np.nan])
    for value in (
        apply("minimum", apply("maximum", logarithm, -5), np.inf),
        apply("where", apply("greater", X, 0), logarithm, 7),
        apply("floor", apply("log10", apply("maximum", X, 1))),
    ):
        assert check(engine, model_of(value), rows)["prediction"].count() >= 4


@pytest.mark.slow
def test_random_expressions(engine, rng):
    # Functions with jumps or poles would magnify a last digit, so they take plain inputs only.
    smooth = "add subtract multiply minimum maximum negative abs arctan tanh expit arcsinh".split()

    def expression(depth):
        name = rng.choice(smooth if depth else list(FUNCTIONS))
        count, leaves = FUNCTIONS[name].arity or 3, [X, Y, Constant(float(rng.integers(-2, 4)))]
        parts = [expression(depth - 1) if depth else rng.choice(leaves) for _ in range(count)]
        return Apply(str(name), tuple(parts))

    rows, scored = grid(x=[-2, 0, 1, 3], y=[-1.5, 0, 0.25, 2, np.nan]), 0
    for _ in range(8):
        model = model_of(expression(2), X, offset=expression(1))
        # SQL gives up on a part that is infinite, where NumPy may come back from it.
        result = check(engine, model, rows, may_be_blank=True)
        scored += result["prediction"].count()
        engine.score(model, grid(x=EXTREME, y=EXTREME))
    assert scored > 10


LINKED = {link: name for name, family in FAMILIES.items() for link in family.all_links}
LINKED |= dict.fromkeys(FAMILIES["bernoulli"].links, "bernoulli") | {"log": "poisson"}


@pytest.mark.parametrize("link", LINKED)
def test_every_link_at_extreme_predictors(engine, link):
    family = Family(LINKED[link], link)
    classes, outputs = ["no", "yes"] if family.classifies else None, 1 + family.unordered
    model = model_of(X, family=family.name, link=link, classes=classes, outputs=outputs, n_draws=5)
    sizes = np.r_[np.linspace(0.01, 15, 30), 40, 700, 900, 1e4, 1e18, 1e90]
    rows = grid(x=[*sizes, *-sizes, np.nan, np.inf])
    check(engine, model, rows, outputs=OF_THE_MEDIAN)
    check(engine, model, rows, may_be_blank=(rows["x"].to_numpy() > 40) & (link == "log"))


def test_piecewise_polynomials(engine, rng):
    used = [[1, 1, 1, 1], [0, 0, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0], [1, 1, 0, 0]]
    spline = Polynomial(X, np.array([-1.0, 0, 1, 1.2, 2]), rng.normal(size=(5, 4)) * used)
    rows = grid(x=ORDINARY + EXTREME)
    check(
        engine,
        model_of(spline),
        rows,
        may_be_blank=~rows["x"].abs().between(1e-300, 1e50).to_numpy(),
    )
