"""Small models against enumeration by another solver, and with only their own inputs."""

import sqlite3
from itertools import combinations

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import xarray as xr
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import pmdepth as pmd
from pmdepth.fit import small_terms as selection
from tests import reference
from tests.model.term_models import reloaded
from tests.problems import cloud, logistic, prior_trace

pytestmark = pytest.mark.filterwarnings("ignore:No useful depth")

NAMES = ["one", "age", "dose", "weight", "height", "pulse"]


def table(rng, n_rows=120):
    draws, X, _ = logistic(rng, n_rows, len(NAMES))
    draws[..., [2, 4]] += [6, -4]
    return draws.reshape(-1, len(NAMES)), pd.DataFrame(X, columns=NAMES)


def enumerated(draws, X, size, best_depth):
    subsets = ([0, *chosen] for chosen in combinations(range(1, X.shape[1]), size))
    return max(best_depth(draws, X, used) for used in subsets)


def less_noise(depth, n_draws):
    return depth - 2 * np.sqrt(max(depth * (1 - depth), 1 / n_draws) / n_draws)


def best_decisions(draws, X, used):
    votes = (X @ draws.T > 0).mean(axis=1)
    for level in np.unique([*votes, *(1 - votes)])[::-1]:
        must_be, must_not = 1 - votes < level - 1e-9, votes < level - 1e-9
        bound = must_be | must_not
        if not (must_be & must_not).any() and reference.separable(
            draws[:, used], X[bound][:, used], must_be[bound]
        ):
            return level


def best_values(draws, X, used):
    ordered = np.sort(X @ draws.T, axis=1)
    for count in range(len(draws) // 2 + 1, 0, -1):
        matrix = np.vstack([X[:, used], -X[:, used]])
        ends = np.append(ordered[:, -count], -ordered[:, count - 1]) + 1e-10
        if reference.linprog(np.zeros(len(used)), matrix, ends, bounds=(None, None)).status == 0:
            return count / len(draws)
    return 0


@pytest.mark.slow
@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from(["gaussian", "skewed", "two modes"]), st.booleans())
def test_exact_means_that_enumeration_finds_none_deeper_beyond_noise(seed, shape, decides):
    rng = np.random.default_rng(seed)
    draws = cloud(rng, shape, 61, 5) + 0.5 * rng.normal(size=5)
    assume(((draws > 0).any(axis=0) & (draws < 0).any(axis=0)).all())
    X = np.column_stack([np.ones(12), rng.normal(size=(12, 4))])
    fit = pmd.median(draws, X, family="bernoulli" if decides else "gaussian", max_terms=2)
    count = reference.decision_depths if decides else reference.value_depths
    best = enumerated(draws, X, 2, best_decisions if decides else best_values)
    assert np.count_nonzero(fit.vector[1:]) == len(fit.terms) == 2
    assert fit.depth == pytest.approx(count(draws, X, fit.vector).min())
    assert fit.exact == (fit.depth >= less_noise(best, len(draws)) - 1e-9)


@pytest.mark.parametrize("delta", [0, 0.05])
@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
@pytest.mark.slow
def test_depth_is_recounted_and_every_term_allowed_is_used(rng, monkeypatch, family, delta):
    monkeypatch.setattr("pmdepth.core.trimming.conflicts.SOLVES", 50)  # It holds at any budget.
    draws, X = table(rng, 60)
    count = reference.decision_depths if family == "bernoulli" else reference.value_depths
    fits = [pmd.median(draws, X, family=family, delta=delta, max_terms=k) for k in range(7)]
    depths = [fit.depth for fit in fits]
    recounted = [np.sort(count(draws, X.to_numpy(), x.vector))[int(60 * delta)] for x in fits]
    assert depths == pytest.approx(recounted)
    assert depths[-1] >= pmd.median(draws, X, family=family, delta=delta).depth
    assert [np.count_nonzero(fit.vector[1:]) for fit in fits] == [0, 1, 2, 3, 4, 5, 5]


@pytest.mark.parametrize("most", [1000, 0])
def test_units_and_order_do_not_matter(rng, monkeypatch, most):
    monkeypatch.setattr(selection, "MOST_ENUMERATED", most)
    draws, X = table(rng)
    units, order = np.array([1, 1e6, 1e-5, 3, 1e3, 0.01]), rng.permutation(6)
    fit = pmd.median(draws, X, family="bernoulli", max_terms=2)
    other = pmd.median(
        (draws / units)[:, order], (X * units).iloc[:, order], family="bernoulli", max_terms=2
    )
    assert set(other.terms) == set(fit.terms) and other.depth == fit.depth
    np.testing.assert_allclose(other.vector, (fit.vector / units)[order], rtol=1e-4)


def test_a_search_does_not_claim_a_proof(rng, monkeypatch):
    monkeypatch.setattr(selection, "MOST_ENUMERATED", 0)
    X = rng.normal(size=(200, 8))
    fit = pmd.median(rng.normal(1, 0.4, (200, 8)), X, family="bernoulli", max_terms=3)
    assert not fit.exact


def test_weights_act_as_repeated_draws(rng):
    draws, X = table(rng, 40)
    times = rng.integers(1, 4, len(draws))
    options = {"family": "bernoulli", "max_terms": 2}
    weighted = pmd.median(draws, X, log_weights=np.log(times), smooth=False, **options)
    assert weighted.depth == pytest.approx(pmd.median(draws.repeat(times, 0), X, **options).depth)


@pytest.mark.parametrize("keep", ["beta[pulse]", {"pulse"}, {"pulse": 1, "beta[pulse]": 1}.keys()])
def test_keep_takes_labels_of_coefficients_and_any_collection(rng, keep):
    draws, X = table(rng, 20)
    trace = xr.Dataset({"beta": (("chain", "draw", "x"), draws[None])}, {"x": NAMES})
    fit = pmd.median(trace, X, coef="beta", family="bernoulli", max_terms=1, keep=keep)
    assert fit.terms == ("pulse",)


def test_of_two_constant_columns_the_intercept_is_free(rng):
    draws, X = rng.normal(3, 0.1, size=(40, 3)), rng.normal(size=(20, 1))
    X = pd.DataFrame({"adult": 1.0, "Intercept": 1.0, "dose": X[:, 0]})
    named = pmd.median(draws, X, family="bernoulli", max_terms=0)
    unused = pmd.median(draws * [0, 1, 1], X.to_numpy(), family="bernoulli", max_terms=0)
    assert np.flatnonzero(named.vector).tolist() == np.flatnonzero(unused.vector).tolist() == [1]


def test_plot_terms_takes_keep_without_a_size(rng):
    draws, X = table(rng, 20)
    pc = pmd.plot_terms(draws, X, family="bernoulli", keep=NAMES[2:], backend="none")
    assert pc.get_viz("depth", "artist", name="predicate_median")["x"].tolist() == [4, 5]


def test_keep_and_bad_arguments(rng):
    draws, X = table(rng)
    fit = pmd.median(draws, X, family="bernoulli", max_terms=2, keep="pulse")
    assert "pulse" in fit.terms and len(fit.terms) == 2
    for options, message in [
        ({"max_terms": 2, "keep": "puls"}, "keep names 'puls'"),
        ({"max_terms": 1, "keep": ["age", "dose"]}, "more than max_terms"),
        ({"keep": "age"}, "Pass max_terms"),
        ({"max_terms": -1}, "0 or more"),
        ({"max_terms": 1.5}, "whole number"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            pmd.median(draws, X, family="bernoulli", **options)


def test_without_useful_depth_it_says_so_and_gives_the_nearest_predictor(rng):
    X = rng.normal(size=(300, 3))
    with pytest.warns(UserWarning, match="No useful depth.*root mean square"):
        fit = pmd.median(rng.normal([1, 5, 2], 0.01, (400, 3)), X, family="gaussian", max_terms=1)
    assert fit.depth == 0
    assert fit.vector == pytest.approx([0, 5, 0], abs=0.6) and fit.vector[0] == fit.vector[2] == 0


def test_a_column_of_a_softmax_is_one_term(rng):
    centre = np.array([[0, 0.2, -0.2], [4, 0, -4], [0.1, 0, 0]])
    X = np.column_stack([np.ones(50), rng.normal(size=(50, 2))])
    fit = pmd.median(rng.normal(centre, 0.3, (300, 3, 3)), X, family="categorical", max_terms=1)
    assert fit.vector.reshape(3, 3).any(axis=1).tolist() == [True, True, False]


def in_sql(fit, rows):
    with sqlite3.connect(":memory:") as database:
        rows.to_sql("new", database, index=False)
        query = fit.to_sql("new", "sqlite", outputs=["linear_predictor"])
        found = pd.read_sql(query, database)["linear_predictor"]
    database.close()
    return found


def in_onnx(fit, rows, folder):
    fit.to_onnx(folder / "fit.onnx", outputs=["linear_predictor"])
    session = onnxruntime.InferenceSession(folder / "fit.onnx")
    feed = {x: rows[x].to_numpy(float if rows[x].dtype.kind in "if" else object) for x in rows}
    return session.run(["linear_predictor"], feed)[0]


def require_only_its_inputs(fit, rows, own, expected, folder):
    spoilt = rows.assign(**{name: np.nan for name in rows if name not in own})
    for model in (fit, reloaded(fit, folder)):
        assert model.terms == fit.terms
        for given_rows in (rows, spoilt, rows[own[::-1]], rows[own].to_dict("records")):
            np.testing.assert_allclose(model.linear_predictor(given_rows), expected)
        np.testing.assert_allclose(in_sql(model, rows[own]), expected)
        np.testing.assert_allclose(in_onnx(model, rows[own], folder), expected)
        assert (model.to_sklearn().predict(rows) == fit.predict(rows)).all()
        for given_rows in (spoilt, rows[own]):
            np.testing.assert_allclose(
                model.predictive(given_rows)["mean"], fit.predict_proba()[:, 1]
            )
        with pytest.raises(ValueError, match=own[-1]):
            model.predict(rows[own[:-1]])


@pytest.mark.slow
def test_a_design_needs_only_its_own_columns(rng, tmp_path):
    draws, X = table(rng)
    fit = pmd.median(draws, X, family="bernoulli", max_terms=2)
    own, expected = ["one", *fit.terms], X @ fit.vector
    require_only_its_inputs(fit, X, own, expected, tmp_path)
    for array in (X.to_numpy(), X[own].to_numpy()):
        np.testing.assert_allclose(fit.linear_predictor(array), expected)


def test_numbered_columns_are_matched_by_their_numbers(rng):
    draws, X = table(rng)
    fit = pmd.median(draws, X.to_numpy(), family="bernoulli", max_terms=2, keep=[2, 4])
    rows = pd.DataFrame(X.to_numpy())[[4, 0, 2]]
    np.testing.assert_allclose(fit.linear_predictor(rows), X @ fit.vector)


def patients(rng):
    numbers = pd.DataFrame(rng.uniform(1, 3, (40, 3)), columns=["age", "dose", "pulse"])
    return numbers.assign(arm=np.resize(list("abc"), 40), site=np.resize(list("wxyz"), 40))


@pytest.mark.slow
def test_a_formula_counts_whole_terms(rng, tmp_path):
    import bambi as bmb

    rows = patients(rng)
    formula = "y ~ scale(age) + bs(dose, df=4) + pulse + arm + (1|site)"
    normal = bmb.Prior("Normal", mu=0, sigma=1)
    group = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=1))
    priors = {"Intercept": normal, "common": normal, "group_specific": group}
    model = bmb.Model(formula, rows.assign(y=np.arange(40) % 2), "bernoulli", priors)
    model.build()
    trace = prior_trace(model.backend.model)
    trace["posterior"].attrs["modeling_interface"] = "bambi"
    fit = pmd.median(trace, model=model, max_terms=2, keep=["arm", "bs(dose, df=4)"])
    assert np.count_nonzero(fit.vector) == 1 + 4 + 2
    require_only_its_inputs(fit, rows, ["dose", "arm"], fit.linear_predictor(), tmp_path)
    for keep in ("dose", "bs(dose,df=4)"):
        assert pmd.median(trace, model=model, max_terms=1, keep=keep).terms == ("bs(dose, df=4)",)
    plain = pmd.median(trace, model=model, max_terms=1, keep="pulse")
    np.testing.assert_allclose(plain.linear_predictor(rows[["pulse"]]), plain.linear_predictor())


@pytest.mark.slow
def test_an_excluded_variable_is_in_no_term_of_a_formula(rng):
    import bambi as bmb

    rows = patients(rng)
    priors = dict.fromkeys(["Intercept", "common"], bmb.Prior("Normal", mu=0, sigma=1))
    model = bmb.Model("y ~ arm * age + dose", rows.assign(y=np.arange(40) % 2), "bernoulli", priors)
    model.build()
    trace = prior_trace(model.backend.model)
    trace["posterior"].attrs["modeling_interface"] = "bambi"
    fit = pmd.median(trace, model=model, max_terms=4, exclude="arm")
    assert set(fit.terms) == {"age", "dose"}
    np.testing.assert_allclose(in_sql(fit, rows[["age", "dose"]]), fit.linear_predictor())


@pytest.mark.slow
def test_a_pymc_model_needs_only_some_columns_of_its_matrix(rng, tmp_path):
    import pymc as pm

    rows, features = patients(rng), ["age", "dose", "pulse"]
    rows = rows[features].assign(site=np.arange(40) % 4)
    with pm.Model(coords={"feature": features}) as model:
        X = pm.Data("X", rows[features], dims=("row", "feature"))
        eta = pm.math.log(X) @ pm.Normal("b", [0, 3, 0], dims="feature") + pm.Normal("a", -2)
        eta += pm.Normal("u", 0, 0.3, shape=4)[pm.Data("site", rows["site"], dims="row")]
        pm.Bernoulli("y", logit_p=eta, observed=np.arange(40) % 2)
    trace = prior_trace(model)
    fit = pmd.median(trace, model=model, max_terms=2, keep=["dose", "u"])
    assert set(fit.terms) == {"dose", "u"}
    expected = fit.linear_predictor()
    require_only_its_inputs(fit, rows, ["dose", "site"], expected, tmp_path)
    for matrix in (rows[["dose"]], rows[["dose"]].to_numpy(), rows[features].to_numpy()):
        found = fit.linear_predictor({"X": matrix, "site": rows["site"]})
        np.testing.assert_allclose(found, expected)
    alone = pmd.median(trace, model=model, max_terms=1, keep="dose")
    for each in (alone, reloaded(alone, tmp_path)):
        np.testing.assert_allclose(each.linear_predictor(rows[["dose"]]), alone.linear_predictor())
        logs = pd.DataFrame({"design(dose)": np.log(rows["dose"])})
        np.testing.assert_allclose(each.on_design().predict_proba(logs), alone.predict_proba())


def test_tables_set_it_beside_the_full_median(rng):
    draws, X = table(rng)
    fit, full = (pmd.median(draws, X, family="bernoulli", max_terms=k) for k in (1, None))
    compared, alone = pmd.compare(fit), pmd.compare(full).loc["predicate_median"]
    assert compared.loc["predicate_median", "depth"] == fit.depth < full.depth
    shared = ["depth", "depth_heldout", "differs"]
    assert compared.loc["full_median", shared].tolist() == alone[shared].tolist()
    assert f"small model has depth {fit.depth:.4f}" in compared.attrs["verdict"]
    assert pmd.guarantees(fit).loc["breakdown", "status"] == "unavailable"


def test_the_plot_draws_each_size_and_names_its_terms(rng):
    draws, X = table(rng)
    X = X.rename(columns={"dose": "$dose$"})
    fits = [pmd.median(draws, X, family="bernoulli", max_terms=k) for k in range(4)]
    pc = pmd.plot_terms(fits[-1], backend="matplotlib")
    depths, differs = (
        pc.get_viz(visual, "artist", name="predicate_median").get_ydata().tolist()
        for visual in ("depth", "differs")
    )
    vote = (X.to_numpy() @ draws.T > 0).mean(axis=1)
    assert depths == [fit.depth for fit in fits]
    assert differs == [np.sum(np.where(x.predict(), vote, 1 - vote) < 0.5) for x in fits]
    assert pc.viz["plot"].values[-1].get_yticklabels()[0].get_text() == r"\$dose\$"
    for name in fits[-1].terms:
        marked = pc.get_viz("term", "artist", name=name).get_offsets()[:, 0].tolist()
        assert marked == [k for k, fit in enumerate(fits) if name in fit.terms]


@pytest.mark.parametrize("backend", ["bokeh", "plotly"])
@pytest.mark.slow
def test_the_plot_of_values_on_other_backends(rng, backend):
    fit = pmd.median(*table(rng, 20), family="gaussian")
    pc = pmd.plot_terms(fit, backend=backend)
    assert set(pc.viz["term"]["name"].values) == set(NAMES[1:]) and "distance" in pc.viz


@pytest.mark.parametrize(("name", "size"), [("cancer", 4), ("wells", 3)])
@pytest.mark.slow
def test_real_posteriors_reach_a_quarter(shared, name, size):
    with np.load(shared / "cases" / f"{name}.npz") as case:
        draws, X = (case[x].astype(float) for x in ("draws", "X"))
    fit = pmd.median(draws, X, family="bernoulli", max_terms=size)
    depth = reference.decision_depths(draws.reshape(-1, X.shape[1]), X, fit.vector).min()
    assert fit.depth == pytest.approx(depth) and depth >= 0.25
    assert np.count_nonzero(fit.vector) <= size + 1


def test_summary_has_the_full_median_that_the_verdict_may_name(rng):
    draws, X = rng.gamma(2, size=(200, 3)), rng.normal(size=(30, 3))
    table = pmd.summary(draws, X, family="gaussian", max_terms=1)
    full = pmd.median(draws, X, family="gaussian")
    assert table["full_median"].tolist() == pytest.approx(full.vector)
