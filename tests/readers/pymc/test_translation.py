"""A loaded fit on raw rows, against the model's own graph as PyTensor evaluates it."""

import tracemalloc

import duckdb
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as dims
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from pytensor.compile import Mode

import pmdepth as pmd
from pmdepth.model.designs import InputRows
from tests.export.engines import Database, OnnxRuntime, check
from tests.problems import prior_trace
from tests.readers.pymc.models import COORDS, normal

# Any point serves to compare predictors, so three draws are enough.
pytestmark = pytest.mark.filterwarnings("ignore:The draws span only")

Z = np.array([0.5, 2.0, 1.5, 3.0])


def rows(size, seed):
    rng = np.random.default_rng(seed)
    return {
        "X": rng.normal(size=(size, 3)),
        "x": rng.normal(size=size),
        "g": rng.permutation(np.arange(size) % 4),
        "h": rng.permutation(np.arange(size) % 4),
        "k": rng.permutation(np.arange(size) % 4) + 1,
    }


TRAIN, NEW = rows(25, 0), rows(11, 1)


class Shipped:
    """A model of a predictor of the data, whose draws are standard normal, fitted and loaded."""

    def __init__(self, predictor, folder, observe=None, train=TRAIN, coords=COORDS):
        with pm.Model(coords=coords) as self.model:
            axes = {name: ("row", "feature")[: x.ndim] for name, x in train.items()}
            self.eta = predictor(**{x: pm.Data(x, train[x], dims=axes[x]) for x in train})
            y = np.zeros([len(train["x"]), *[1] * (self.eta.ndim - 1)])
            observe(self.eta) if observe else pm.Normal("y", self.eta, observed=y)
        rng, posterior = np.random.default_rng(0), {}
        for x in self.model.free_RVs:
            shape = x.shape.eval(mode=Mode("py", None))
            own = self.model.named_vars_to_dims.get(x.name, [f"{x}_{n}" for n in range(x.ndim)])
            posterior[x.name] = ("chain", "draw", *own), rng.normal(size=(1, 3, *shape))
        self.posterior = xr.Dataset(posterior, coords)
        self.live = pmd.median(self.posterior, model=self.model, progressbar=False)
        self.path = folder / "fit.json"

    @property
    def loaded(self):
        self.live.save(self.path)
        return pmd.load(self.path)

    def theirs(self, new):
        """PyTensor's predictor at the median."""
        pm.set_data(new, model=self.model)
        draw, free = self.live.to_posterior()["posterior"], self.model.free_RVs
        evaluate = pytensor.function(
            free, self.eta, mode=Mode("py", None), on_unused_input="ignore"
        )
        return evaluate(*(draw[x.name].values[0, 0] for x in free))


def flat(new):
    columns = {name: x for name, x in new.items() if name != "X"}
    return pd.DataFrame(columns | dict(zip("uvw", new["X"].T, strict=True))).iloc[:, ::-1]


def same(ours, theirs):
    np.testing.assert_allclose(np.ravel(ours), np.ravel(theirs), rtol=1e-7, atol=1e-7)


def by_group(name="e"):
    return normal(name, "group")


def slopes():
    return normal("b", "feature")


def hsgp(x, **_):
    process = pm.gp.HSGP(m=[3], L=[6], cov_func=pm.gp.cov.ExpQuad(1, ls=1.0))
    return process.prior_linearized(x[:, None])[0] @ slopes()


def assigned(X, x, **_):
    return pt.inc_subtensor(pt.set_subtensor(X[:, 1], x**2)[:, [0, 2]], x[:, None]) @ slopes()


PREDICTORS = {
    "functions": lambda x, k, **_: (
        normal("a") * pt.clip(x, -1, 0.5) + normal("c") * pt.softplus(x) / (k // 2 + k % 3 + 1)
    ),
    "logic": lambda x, g, **_: normal("a") * ((x > 0) & ~pt.eq(g, 1)) + x.astype("int32"),
    "switch": lambda x, g, **_: pt.switch(x > 0, by_group()[g], normal("c") * x + 1),
    "statistics": lambda X, **_: ((X - X.mean(0)) / X.std(0)) @ slopes(),
    "transposed": lambda X, **_: slopes() @ X.T + X.max(axis=1),
    "einsum": lambda X, **_: pt.einsum("ij,jk,k->i", X, np.arange(9.0).reshape(3, 3), slopes()),
    "slices": lambda X, **_: X[:, 1:] @ slopes()[:2] + X[:, 0] * normal("a"),
    "stack": lambda x, **_: pt.stack([pt.ones_like(x), x, x**2], axis=1) @ slopes(),
    "concatenate": lambda X, **_: pt.concatenate([pt.ones((X.shape[0], 1)), X], 1) @ by_group(),
    "powers": lambda x, **_: (x[:, None] ** np.arange(3) * slopes()).sum(-1),
    "running sum of columns": lambda X, **_: X.cumsum(axis=1) @ slopes(),
    "assigned": assigned,
    "one column": lambda X, **_: X @ slopes()[:, None],
    "hsgp": hsgp,
    "group slopes": lambda X, g, **_: (normal("b", ("group", "feature"))[g] * X).sum(1),
    "row by row": lambda X, g, **_: (X @ normal("b", ("feature", "group")))[pt.arange(g.size), g],
    "two indices": lambda g, h, **_: pm.Normal("e", shape=(4, 4))[g, h],
    "constants by two": lambda g, h, **_: normal("a") * pt.as_tensor(np.outer(Z, Z + 1))[g, h],
    "from one": lambda k, **_: by_group()[k - 1],
    "boolean": lambda x, **_: pm.Normal("e", shape=2)[(x > 0).astype(int)],
    "home and away": lambda g, h, **_: (e := by_group())[g] - e[h],
    "nested": lambda g, **_: slopes()[pt.as_tensor([2, 0, 0, 1])[g]] + by_group()[g],
    "reference": lambda g, **_: pt.concatenate([[0], slopes()])[g],
    "covariate inside": lambda g, **_: (normal("a") + normal("c") * Z + by_group())[g],
    "covariate outside": lambda g, x, **_: normal("c") * (pt.log(pm.Data("z", Z)[g]) - x) * x / 2,
    "centred effects": lambda g, **_: ((e := by_group()) - e.mean())[g],
    "300 terms": lambda x, **_: long_sum(x),
}


def long_sum(x):
    b, eta = pm.Normal("b", shape=3), x
    for n in range(150):
        eta = eta + b[n % 3] * pt.cos(n * x) - x / (n + 1)
    return eta


@pytest.mark.slow
@pytest.mark.parametrize("name", PREDICTORS)
def test_a_loaded_fit_scores_raw_rows_as_the_model_does(name, tmp_path):
    # With few rows for each of its 16 entries, that table would be one of training rows.
    train = rows(200, 0) if name == "constants by two" else TRAIN
    fit = Shipped(PREDICTORS[name], tmp_path, train=train)
    loaded = fit.loaded
    if name == "statistics":
        X = (NEW["X"] - TRAIN["X"].mean(0)) / TRAIN["X"].std(0)
        expected = X @ fit.live.vector
    else:
        expected = fit.theirs(NEW)
    same(fit.live.linear_predictor(NEW), expected)
    same(loaded.linear_predictor(NEW), expected)
    same(loaded.linear_predictor(flat(NEW)), expected)


def test_an_index_is_a_code_or_a_label(tmp_path):
    fit = Shipped(
        lambda g, k, x, **_: pt.as_tensor(Z)[g] * x + by_group()[g] + by_group("f")[k - 1], tmp_path
    )
    labels = np.array(COORDS["group"])
    table = flat(NEW).assign(g=labels[NEW["g"]], k=labels[NEW["k"] - 1])
    same(fit.loaded.linear_predictor(table), fit.theirs(NEW))
    for name, code in [("g", -1), ("g", 4), ("k", 0), ("k", "e")]:
        with pytest.raises(ValueError, match=f"'{name}' is .* an unseen group"):
            fit.loaded.predict(table.assign(**{name: code}))


def test_numeric_labels_have_a_column_of_their_own(tmp_path):
    fit = Shipped(lambda g, **_: by_group()[g], tmp_path, coords=COORDS | {"group": [4, 3, 2, 1]})
    for model in (fit.live, fit.loaded):
        same(model.linear_predictor({"g": [1, 3]}), fit.live.vector[[1, 3]])
        same(model.linear_predictor({"group": [1, 3]}), fit.live.vector[[3, 1]])
        with pytest.raises(ValueError, match="the labels go in a column 'group'"):
            model.predict({"g": [4]}, new_groups="population")


@pytest.mark.parametrize("name", ["covariate inside", "covariate outside", "nested", "reference"])
def test_an_unseen_group_gets_the_average_over_the_groups(name, tmp_path):
    fit = Shipped(PREDICTORS[name], tmp_path)
    each = [fit.theirs(NEW | {"g": np.full(11, code)}) for code in range(4)]
    ours = fit.loaded.linear_predictor(flat(NEW).assign(g=9), new_groups="population")
    same(ours, np.mean(each, axis=0))


@pytest.mark.parametrize(
    ("labels", "names"),
    [(range(3), ["X[0]", "X[1]", "X[2]"]), ("xvw", ["X[x]", "X[v]", "X[w]"]), ([7, 8, 9], "789")],
)
def test_the_columns_of_a_matrix_have_names_of_their_own(labels, names, tmp_path):
    coords = COORDS | {"feature": list(labels)}
    fit = Shipped(lambda X, x, **_: X**2 @ slopes() + x, tmp_path, coords=coords)
    table = pd.DataFrame(NEW["X"], columns=list(names)).assign(x=NEW["x"]).iloc[:, ::-1]
    same(fit.loaded.linear_predictor(table), fit.theirs(NEW))


def test_several_outputs(tmp_path):
    def predictor(X, x, g, **_):
        rest = pm.Normal("e", shape=(4, 2))[g] + X @ pm.Normal("b", shape=(3, 2))
        return pt.concatenate([x[:, None], rest], axis=1)

    def observe(eta):
        pm.Categorical("y", pm.math.softmax(eta, axis=1), observed=np.arange(25) % 3)

    fit = Shipped(predictor, tmp_path, observe)
    same(fit.loaded.linear_predictor(flat(NEW)), fit.theirs(NEW))


@pytest.mark.slow
def test_named_dimensions(tmp_path):
    with pm.Model(coords=COORDS | {"row": range(25)}) as model:
        X = dims.Data("X", TRAIN["X"], dims=("row", "feature"))
        g = dims.Data("g", TRAIN["g"], dims=("row",))
        eta = X.dot(dims.Normal("b", dims=("feature",))) + dims.Normal("e", dims=("group",))[g]
        dims.Normal("y", eta, observed=dims.as_xtensor(TRAIN["x"], dims=("row",)))
    fit = pmd.median(prior_trace(model), model=model)
    fit.save(tmp_path / "fit.json")
    table = flat(NEW).assign(g=np.array(COORDS["group"])[NEW["g"]])
    expected = NEW["X"] @ fit.coef["b"].values + fit.coef["e"].values[NEW["g"]]
    same(pmd.load(tmp_path / "fit.json").linear_predictor(table), expected)


def test_other_data_stay_as_in_training(tmp_path):
    fit = Shipped(lambda x, **_: normal("b") * x * pm.Data("unit", 2.0), tmp_path)
    loaded, changed = fit.loaded, {"x": NEW["x"], "unit": 3.0}
    same(loaded.linear_predictor({"x": NEW["x"]}), fit.theirs(NEW))
    same(fit.live.linear_predictor(changed), fit.theirs(NEW | changed))
    with pytest.raises(ValueError, match="holds 'unit' at the training values"):
        loaded.predict(changed)


@pytest.mark.parametrize(
    ("predictor", "reason"),
    [
        (lambda x, **_: normal("b") * pt.erfcx(x), r"the term erfcx\(x\) uses the function erfcx"),
        (lambda x, **_: normal("b") * x.cumsum(), "a row's predictor depends on the other rows of"),
        (
            lambda x, **_: normal("b") * (x + TRAIN["x"]),
            r"the term x\+data holds its training rows",
        ),
    ],
)
def test_saving_says_which_term_has_no_translation(predictor, reason, tmp_path):
    fit = Shipped(predictor, tmp_path)
    with pytest.raises(ValueError, match=f"because {reason}.*on_design"):
        fit.live.save(fit.path)
    assert not fit.path.exists()


def test_a_live_fit_needs_no_translation(tmp_path):
    fit = Shipped(lambda x, **_: normal("b") * pt.erfcx(x), tmp_path)
    same(fit.live.linear_predictor(NEW), fit.theirs(NEW))
    fit.live.on_design().save(fit.path)
    same(pmd.load(fit.path).predict(fit.live.design(NEW)), fit.theirs(NEW))


@pytest.mark.slow
def test_thousands_of_groups_take_little_memory(tmp_path):
    size, rng = 4000, np.random.default_rng(0)
    z, train = rng.normal(size=size), {"x": TRAIN["x"], "g": np.arange(25) % 5 * 700}
    coords = {"group": [f"g{n}" for n in range(size)]}
    fit = Shipped(lambda x, g: (normal("c") * z + by_group())[g] * x, tmp_path, None, train, coords)
    data, new = fit.live._problem.data, {"x": np.ones(size), "g": np.arange(size)}
    tracemalloc.start()
    blocks = InputRows.of(data.linear.terms, new).in_blocks(len)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(blocks) == size
    assert peak < size**2 / 2
    coef = fit.live.coef
    same(fit.loaded.linear_predictor(new), float(coef["c"]) * z + coef["e"].values)


def random_covariate(rng, data, depth):
    """A random expression of the data that is finite everywhere."""
    if not depth:
        X, x, g = data["X"], data["x"], data[rng.choice(["g", "h"])]
        leaves = [x, X[:, int(rng.integers(3))], pt.as_tensor(Z)[g], X @ rng.normal(size=3), g]
        return leaves[rng.integers(len(leaves))].astype("float64")
    a, b = (random_covariate(rng, data, rng.integers(depth)) for _ in range(2))
    forms = [
        *(a + b, a - b, a * b, a / (1 + b**2), -a, abs(a) ** 0.5, pt.tanh(a), pt.sigmoid(a)),
        *(pt.maximum(a, b), pt.switch(a > 0.3, a, b), pt.clip(a, -1, 1), pt.floor(a), a % 0.7),
        *(pt.stack([a, b]).mean(0), pt.stack([a, b], 1).prod(1), pt.log1p(a * a), (a < b) * 2.0),
    ]
    return forms[rng.integers(len(forms))]


def random_predictor(rng, data):
    eta = random_covariate(rng, data, 1)
    for name in "abc":
        g, h, value = data["g"], data["h"], random_covariate(rng, data, 3)
        effect = [
            lambda name=name: normal(name),
            lambda name=name, g=g: by_group(name)[g],
            lambda name=name: by_group(name)[data["k"] - 1],
            lambda name=name, g=g, h=h: pm.Normal(name, shape=(4, 4))[h, g],
            lambda name=name, h=h: (by_group(name).cumsum() * Z + 1)[h],
            lambda name=name: data["X"] @ normal(name, "feature"),
        ][rng.integers(6)]()
        eta = [eta + effect * value, effect * value - eta][rng.integers(2)]
    return eta


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(seed, tmp_path):
    fit = Shipped(lambda **data: random_predictor(np.random.default_rng(seed), data), tmp_path)
    same(fit.loaded.linear_predictor(flat(NEW)), fit.theirs(NEW))


def random_curve(rng, data):
    """Random linear predictors within random functions, some of them before they are indexed."""
    own = pt.tanh(by_group("d") * normal("f") + Z)[data[rng.choice(["g", "h"])]]
    top, bottom = (
        random_covariate(rng, data | {"x": x}, 2) for x in (random_predictor(rng, data), own)
    )
    return top * normal("s") / (1 + (own + bottom) ** 2)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 112))
def test_random_curves(seed, tmp_path):
    fit = Shipped(lambda **data: random_curve(np.random.default_rng(seed), data), tmp_path)
    assert not isinstance(fit.live, pmd.LinearModel)
    for model in (fit.live, fit.loaded):
        same(model.linear_predictor(flat(NEW)), fit.theirs(NEW))
    for engine in (Database("duckdb", duckdb.connect()), OnnxRuntime()):
        check(engine, fit.loaded, flat(NEW))
