"""Reading a small model without sampling, and checking the reading against the model's graph."""

import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from pytensor.compile import Mode
from pytensor.graph import graph_replace

import pmdepth as pmd
from pmdepth.readers.pymc.graphs import input_names
from tests.readers.pymc.models import our_predictor

N = 40
_rng = np.random.default_rng(0)
TRAIN, NEW = (
    {"x": _rng.uniform(0.2, 2, n), "X": _rng.normal(size=(n, 3)), "g": np.arange(n)[::-1] % 4}
    for n in (N, 9)
)
REAL, POSITIVE, SHARE = _rng.normal(size=N), _rng.gamma(3, 0.5, N), _rng.beta(3, 3, N)
COUNT, CLASS = _rng.poisson(1.5, N).clip(max=5), np.arange(N) % 3


def free(name, shape=None):
    return pm.Normal(name, 0, 1, shape=shape)


def positive(name, shape=None):
    return pm.Gamma(name, 4, 4, shape=shape)


def data(name):
    model = pm.modelcontext(None)
    return model[name] if name in model.named_vars else pm.Data(name, TRAIN[name])


def line(a="a", b="b"):
    return free(a) + free(b) * data("x")


def built(write):
    """Return a model, the predictor that ``write`` returns, and draws between 0.2 and 0.9."""
    with pm.Model() as model:
        predictor = write()
    rng, variables = np.random.default_rng(1), {}
    for x in model.free_RVs:
        shape = (
            x.type.shape if None not in x.type.shape else tuple(x.shape.eval(mode="FAST_COMPILE"))
        )
        dims = ("chain", "draw", *(f"{x.name}_dim_{axis}" for axis in range(x.ndim)))
        variables[x.name] = dims, rng.uniform(0.2, 0.9, (1, 41, *shape))
    groups = {"posterior": xr.Dataset(variables)}
    groups["constant_data"] = xr.Dataset(
        {x.name: ([f"{x.name}_{k}" for k in range(x.ndim)], x.get_value()) for x in model.data_vars}
    )
    return model, predictor, xr.DataTree.from_dict(groups)


def at_draws(model, node, trace):
    """Evaluate the model's own graph at each draw, on the data that it now holds."""
    inputs = [x.type() for x in model.free_RVs]
    graph = graph_replace(node, dict(zip(model.free_RVs, inputs, strict=True)), strict=False)
    function = pytensor.function(inputs, graph, mode=Mode("py", None), on_unused_input="ignore")
    draws = [trace["posterior"][x.name].values[0] for x in model.free_RVs]
    return np.array([function(*each) for each in zip(*draws, strict=True)])


def checked(model, truth, trace, folder, **options):
    """Return the fit, once its predictor is the model's on old rows, new rows and from a file."""
    fit = pmd.median(trace, model=model, **options)
    np.testing.assert_allclose(our_predictor(fit, None), at_draws(model, truth, trace), atol=1e-9)
    new = {name: NEW[name] for name in NEW if name in input_names([truth])}
    pm.set_data(new, model=model)
    np.testing.assert_allclose(our_predictor(fit, new), at_draws(model, truth, trace), atol=1e-9)
    pm.set_data({name: TRAIN[name] for name in new}, model=model)
    fit.save(folder / "fit.json")
    loaded = pmd.load(folder / "fit.json")
    np.testing.assert_allclose(loaded.linear_predictor(new), fit.linear_predictor(new), atol=1e-9)
    return fit
