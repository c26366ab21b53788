"""The verdict says only what is so, and the effective sample size sees the slowest row."""

import re
import warnings

import arviz_base
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import pmdepth as pmd
from pmdepth.core.chains import ChainDisagreement
from pmdepth.diagnostics.verdict import verdict as advise
from pmdepth.fit.cautions import Doubts, cautions, disagreeing_chains
from pmdepth.fit.options import read_problem
from pmdepth.readers.traces import as_trace
from tests import reference
from tests.diagnostics.builders import REFERENCE, chains, weighted

WORDS = {"predicate_median": "the median", "map": "the MAP", "mean": "the mean"}
WORDS |= {"marginal_median": "the marginal median"}


def compared(*args, **kwargs):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return pmd.compare(*args, **kwargs)


def verdict_of(*args, **kwargs):
    return said(compared(*args, **kwargs))


def said(table):
    """Return the verdict and the notes, but for those that only report one row's count."""
    return " ".join(x for x in table.attrs["notes"] if x.split()[0] not in table.index)


def sentences(table):
    return re.split(r"(?<=\.) ", table.attrs["verdict"].removeprefix("Verdict: "))


def advice(table):
    return sentences(table)[0]


def with_a_slow_coefficient(rng, shape=(4, 1000), n_rows=3000):
    """The last coefficient is AR(0.99), and only the last three rows use it."""
    draws, X = rng.normal(size=(*shape, 4)), rng.normal(size=(n_rows, 4))
    draws[:, 1:, 3] *= np.sqrt(1 - 0.99**2)
    draws[..., 3] = lfilter([1], [1, -0.99], draws[..., 3], axis=1)
    X[:, 3], X[-3:] = 0, [0, 0, 0, 1]
    return draws, X


@given(st.integers(0, 2**32), st.sampled_from([1, 3]), st.sampled_from([5, 40, 400]))
@pytest.mark.slow
def test_the_rows_that_differ_are_counted_as_the_predictions_do(seed, outputs, n_rows):
    rng = np.random.default_rng(seed)
    shape = (3,) if outputs == 1 else (3, outputs)
    centre, X = rng.normal(size=shape), rng.normal(size=(n_rows, 3))
    family = "bernoulli" if outputs == 1 else "categorical"
    draws = centre + 0.3 * rng.normal(size=(2, 60, *shape))
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fit = pmd.median(draws, X, family=family, map_point=centre.ravel())
    decided = X @ centre > 0 if outputs == 1 else (X @ centre).argmax(axis=1)
    unlike, table = (fit.predict() != decided).sum(), compared(fit)
    verdict, differs = said(table), table["differs"]
    (sentence, *_) = (
        each
        for each in verdict.split(". ")
        if "the MAP" in each and not re.search("Ship|does better", each)
    )
    if "same decisions" in sentence or outputs == 1:
        same = unlike == 0 and differs["map"] == differs["predicate_median"]
        assert ("same decisions" in sentence) == same
    if unlike and "deeper" not in sentence and "shallower" not in sentence:
        assert f"from the MAP on {unlike} row" in sentence
        assert "cannot tell" in sentence
    assert {x for x, words in WORDS.items() if words in advice(table)} == set(table.attrs["ship"])


def test_decisions_that_differ_only_on_test_rows_are_not_the_same(rng):
    draws = [3, 0.5] + 0.1 * rng.normal(size=(2, 200, 2))
    fit = pmd.median(draws, [[1, 0], [-1, 0]], family="bernoulli", map_point=[3, -1])
    assert "same decisions as the MAP" in verdict_of(fit)
    assert "differs from the MAP on 2 test rows" in verdict_of(fit, [[0, 1], [0, -1], [1, 0]])


@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
@pytest.mark.parametrize("slow", [False, True])
@pytest.mark.slow
def test_the_true_centre_is_seldom_called_different(rng, family, slow):
    claims = 0
    for _ in range(12):
        draws, X = with_a_slow_coefficient(rng, (2, 300), 60)
        verdict = verdict_of(draws, X if slow else X[:-3], family=family, map_point=np.zeros(4))
        claims += any(word in verdict for word in ("deeper", "shallower", "better"))
    assert claims <= 3


@pytest.mark.slow
def test_a_small_lead_is_seen(rng):
    seen = 0
    for _ in range(5):
        draws, X = rng.normal(size=(4, 1000, 5)), rng.normal(size=(200, 5))
        ship = compared(draws, X, family="gaussian", map_point=[0.18, 0, 0, 0, 0]).attrs["ship"]
        seen += "predicate_median" in ship and "map" not in ship
    assert seen >= 4


@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
@pytest.mark.slow
def test_a_slow_coefficient_on_few_rows_sets_the_effective_sample_size(rng, family):
    draws, X = with_a_slow_coefficient(rng)
    with warnings.catch_warnings(action="ignore"):
        fit = pmd.median(draws, X, family=family)
    with pytest.warns(UserWarning, match="mix slowly"):
        # The signs of such chains are worth 29 independent draws.
        assert 3 < pmd.guarantees(fit).attrs["effective_draws"] < 100
    table = compared(fit)
    assert table.attrs["ship"] == [] and "Sample" in advice(table)


def test_autocorrelation_does_not_matter_where_the_vote_is_unanimous(rng):
    draws, X = with_a_slow_coefficient(rng)
    draws[..., 3] += 20
    assert pmd.guarantees(draws, X, family="bernoulli").attrs["effective_draws"] > 2500


def test_bad_weights_lead_the_verdict(rng):
    draws = rng.normal(size=(1, 1000, 2))
    weights = {"log_weights": 2 * draws[..., 0] ** 2, "smooth": False}
    table = compared(draws, np.eye(2), family="gaussian", **weights)
    assert table.attrs["ship"] == [] and "NUTS" in advice(table)
    assert "Pareto k" in sentences(table)[1]


def test_a_map_outside_the_draws_is_left_out(rng):
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, pm.HalfNormal("tau", 5), shape=4)
        pm.Normal("y", effects[np.arange(8) % 4], 10, observed=rng.normal(size=8))
    posterior = {"effects": 9 + rng.normal(size=(2, 200, 4)), "tau": 2 + rng.random((2, 200))}
    table = pmd.compare(arviz_base.from_dict({"posterior": posterior}), model=model)
    assert "map" not in table.index
    assert "The MAP is left out: its 'effects[0]'" in table.attrs["notes"][0]
    assert "MAP" not in table.attrs["verdict"]


@pytest.mark.parametrize("form", ["array", "dict", "groups", "path", "trace", "trace with a prior"])
def test_the_warnings_line_of_code_drops_the_stuck_chain(rng, form, tmp_path):
    draws, X = rng.normal(size=(4, 200, 2)), rng.normal(size=(30, 2))
    expected = pmd.median(draws[[0, 1, 3]], X, family="gaussian").vector
    draws[2] += 40
    groups = {"posterior": arviz_base.dict_to_dataset({"b": draws}, coords={"chain": [1, 2, 3, 4]})}
    if form == "trace with a prior":
        groups["prior"] = arviz_base.dict_to_dataset({"b": draws[:1]})
    xr.DataTree.from_dict(groups).to_netcdf(path := tmp_path / "trace.nc", engine="h5netcdf")
    name = "draws" if form in ("array", "dict") else "idata"
    data = {"array": draws, "dict": {"b": draws}, "groups": groups, "path": path}.get(
        form, as_trace(groups)
    )
    with pytest.warns(UserWarning, match="Chain 2 votes") as caught:
        fit = pmd.median(data, X, family="gaussian")
    table = compared(fit)
    assert table.attrs["ship"] == [] and "chain 2" in sentences(table)[1].lower()
    variables = {name: data, "path": path, "xarray": xr}
    exec(str(caught[0].message).rpartition("with: ")[2], variables)
    assert pmd.median(variables[name], X, family="gaussian").vector == pytest.approx(expected)


@pytest.mark.parametrize("family", REFERENCE)
@pytest.mark.parametrize("rho", [0.0, 0.8])
@pytest.mark.filterwarnings("ignore:The chains mix slowly")
@pytest.mark.slow
def test_no_win_over_the_mean_of_a_gaussian(rng, family, rho):
    for size in (2, 4, 8):
        draws = rng.normal(size=size) + chains(rng, size, rho, (4, 500))
        table = pmd.compare(draws, rng.normal(size=(150, size)), family=family)
        assert "deeper" not in said(table)
        assert "within noise" in said(table)
        assert table.attrs["notes"][-1] == table.attrs["verdict"]


@pytest.mark.parametrize("family", REFERENCE)
def test_a_stuck_chain_is_named_and_the_median_wins(rng, family):
    draws, X = chains(rng, 3, 0.5) + 2, rng.normal(size=(100, 3))
    draws[2] = [-30, 20, 0]
    with pytest.warns(UserWarning, match="^Chain 2 "):
        table = pmd.compare(draws, X, family=family)
    assert table.loc["predicate_median", "depth"] > table.loc["mean", "depth"] + 0.1
    assert "Chain 2" in repr(table)


def test_the_table_counts_the_rows_where_the_map_departs(rng):
    draws, X, mode = chains(rng, 2) + 2, rng.normal(size=(200, 2)), np.array([3.0, 1.0])
    rows = (reference.decision_depths(draws.reshape(-1, 2), X, mode) < 0.5).sum()
    table = pmd.compare(draws, X, family="bernoulli", map_point=mode)
    assert "map" not in table.attrs["ship"] and table.loc["map", "differs"] == rows
    assert f"{table.loc['map', 'depth']:.4f}" in table.attrs["verdict"]


def test_the_median_wins_under_skew(rng):
    table = pmd.compare(rng.exponential(size=(4, 500, 1)), [[1.0]], family="gaussian")
    assert table.attrs["ship"] == ["predicate_median", "marginal_median"]
    assert f"{table.loc['mean', 'depth']:.4f}" in table.attrs["verdict"]


@pytest.mark.parametrize("family", REFERENCE)
@pytest.mark.parametrize("rho, shape", [(0, (2, 30)), (0.9, (4, 300)), (0.98, (4, 1000))])
def test_healthy_chains_raise_no_alarm(rng, family, rho, shape):
    for run in range(10):
        problem = read_problem(chains(rng, 4, rho, shape), rng.normal(size=(60, 4)), family=family)
        weights = np.exp(rng.normal(size=shape)) if run % 2 else None
        assert cautions(weighted(problem, weights), 0.5) == []


def test_which_chains_are_named(rng):
    draws, X = chains(rng, 2, 0.5, (5, 300)), rng.normal(size=(50, 2))
    draws[[1, 4]] += 1.5
    problem = read_problem(draws, X, family="bernoulli")
    assert disagreeing_chains(problem)[:2] == ([1, 4], [0, 2, 3])
    assert cautions(problem, 0.5)[0].startswith("Chains 1 and 4 vote differently")
    unheard = np.ones((5, 300)) * [[1], [0], [1], [1], [1]]
    assert disagreeing_chains(weighted(problem, unheard))[:2] == ([4], [0, 2, 3])


def test_three_modes_leave_no_deep_hypothesis(rng):
    corners = np.array([[0.0, 10.0], [9.0, -5.0], [-9.0, -5.0]])
    draws = np.tile(corners, (100, 1)) + 0.1 * rng.normal(size=(300, 2))
    with pytest.warns(UserWarning, match="No deep hypothesis"):
        table = pmd.compare(draws, rng.normal(size=(100, 2)), family="gaussian")
    assert table.loc["predicate_median", "depth"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("family", REFERENCE)
def test_a_tie_with_the_mean_is_advised_as_a_tie(rng, family):
    table = pmd.compare(
        chains(rng, 4) + 1, rng.normal(size=(80, 4)), family=family, map_point=[3, -1, 0, 0]
    )
    assert table.attrs["ship"] == ["predicate_median", "mean", "marginal_median"]
    assert [x for x, words in WORDS.items() if words in advice(table)] == table.attrs["ship"]
    assert "tie" in table.attrs["verdict"]


@pytest.mark.parametrize(("family", "delta"), [("bernoulli", 0), ("binomial", 0.1)])
def test_reversed_slopes_are_seen_where_no_row_is_near_the_threshold(rng, family, delta):
    X = np.column_stack([np.ones(100), rng.normal(size=(100, 2))])
    draws, wrong = [-6, 0.6, -0.5] + 0.1 * chains(rng, 3), np.array([-6, -0.6, 0.5])
    fit = pmd.median(draws, X, family=family, map_point=wrong, delta=delta)
    table, flat = pmd.compare(fit), draws.reshape(-1, 3)
    assert (table["depth"].dropna() == 1).all()
    for name, point in {"predicate_median": fit.vector, "map": wrong, "mean": flat.mean(0)}.items():
        counted = np.sort(reference.value_depths(flat, X, point))[int(delta * 100)]
        assert table.loc[name, "depth_value"] == pytest.approx(counted)
    assert table.attrs["ship"] == ["predicate_median", "mean", "marginal_median"]
    assert "MAP" in sentences(table)[-1] and "depth_value" in sentences(table)[-1]


def test_another_models_threshold_does_not_move_its_values(rng):
    draws, X = chains(rng, 2), pd.DataFrame(rng.normal(size=(50, 2)), columns=["u", "v"])
    other = pmd.median(draws + 0.1, X, family="bernoulli", threshold=0.9)
    table = pmd.compare(draws, X, family="bernoulli", points={"other": other})
    counted = reference.value_depths(draws.reshape(-1, 2), X.to_numpy(), other.vector).min()
    assert table.loc["other", "depth_value"] == pytest.approx(counted)


@pytest.mark.parametrize("count", [0, 1, 200])
def test_divergences_are_mentioned_and_many_withhold_the_advice(rng, count):
    diverging = (np.arange(1000) < count).reshape(4, 250)
    draws, X = chains(rng, 2), rng.normal(size=(30, 2))
    posterior = {"b": draws, "vote": draws @ X.T > 0}
    trace = arviz_base.from_dict({"posterior": posterior, "sample_stats": {"diverging": diverging}})
    of_votes = pmd.median_from_votes(trace, X, var_name="vote")
    for table in (pmd.compare(trace, X, coef="b", family="gaussian"), pmd.compare(of_votes)):
        assert (f"{count} divergence" in table.attrs["verdict"]) == (count > 0)
        assert bool(table.attrs["ship"]) == (count < 200)


@pytest.mark.parametrize(("size", "enough"), [(0, False), (1, True)])
def test_a_small_model_is_advised_only_if_it_loses_nothing(rng, size, enough):
    X = np.column_stack([np.ones(100), rng.normal(size=(100, 2))])
    draws = [-6, 0.6, 0] + 0.1 * chains(rng, 3)
    keep = ["coef[1]"] * size
    table = pmd.compare(pmd.median(draws, X, family="bernoulli", max_terms=size, keep=keep))
    assert (table["depth"].dropna() == 1).all()
    assert ("predicate_median" in table.attrs["ship"]) == enough
    assert "full_median" in table.attrs["ship"]


@pytest.mark.parametrize("shares", [False, True])
def test_a_median_from_votes_gets_advice(rng, shares):
    X = rng.normal(size=(60, 2))
    votes = (chains(rng, 2) + 3) @ X.T > 0
    fit = pmd.median_from_votes(votes.mean(axis=(0, 1)) if shares else votes.reshape(-1, 60), X)
    table = pmd.compare(fit, points={"reversed": lambda rows: 1 - fit.predict(rows), "copy": fit})
    assert {"predicate_median", "copy"} <= set(table.attrs["ship"])
    assert "reversed" not in table.attrs["ship"]
    assert table.attrs["notes"][-1] == table.attrs["verdict"]


def test_an_estimator_that_beats_the_median_is_the_one_advised(rng):
    X = rng.normal(size=(60, 2))
    truth = (np.abs(X[:, 0]) > 0.7).astype(float)
    fit = pmd.median_from_votes(0.1 + 0.8 * truth, X)
    table = pmd.compare(fit, points={"band": lambda rows: np.abs(np.asarray(rows)[:, 0]) > 0.7})
    assert table.attrs["ship"] == ["band"]
    assert "band" in advice(table) and "median" not in advice(table)


def test_chains_in_two_modes_are_named_though_they_decide_alike(rng):
    draws = rng.normal([-5, 0.6], 0.1, size=(4, 300, 2))
    draws[3, :, 1] *= -1
    rows = np.column_stack([np.ones(100), rng.normal(size=100)])
    with pytest.warns(UserWarning, match="Chain 3 votes differently"):
        table = pmd.compare(draws, rows, family="bernoulli")
    assert table.attrs["ship"] == [] and "chain" in advice(table)


@pytest.mark.parametrize("modes", [3, 5])
def test_nothing_is_shipped_from_between_the_modes(rng, modes):
    corners = np.eye(modes)[rng.integers(modes, size=(2, 500))]
    draws = corners + 0.01 * rng.normal(size=corners.shape)
    table = pmd.compare(draws, rng.normal(size=(200, modes)), family="gaussian")
    assert table["depth"].iloc[:3].max() < 1 / np.e
    assert table.attrs["ship"] == []


@pytest.mark.parametrize("family", ["gaussian", "poisson", "beta"])
def test_a_decision_on_a_regression_needs_a_threshold(rng, family):
    draws, X = rng.normal(size=(50, 2)), rng.normal(size=(9, 2))
    with pytest.raises(ValueError, match="threshold="):
        pmd.median(draws, X, family=family, predicates="decision")
    assert (
        pmd.median(draws, X, family=family, predicates="decision", threshold=0.5).threshold == 0.5
    )


def test_any_verdict_is_three_short_sentences_with_the_advice_first(rng):
    def one_of(*values):
        return values[rng.integers(len(values))]

    apart = ChainDisagreement([1, 3], [0, 2], *[0] * (len(ChainDisagreement._fields) - 2))
    seen = set()
    for _ in range(150):
        small = one_of([], ["full_median"])
        names = [*WORDS, *small, *(f"rival_{at}_" for at in range(one_of(0, 1, 12)))]
        depths = one_of(0.2, 0.5, 0.5, 0.5) - rng.choice([0, 0, 0.001, 0.1], len(names))
        columns = {"depth": depths, "depth_mcse": one_of(*[0.005] * 9, np.nan), "lead_error": 0.005}
        if one_of(False, True):
            columns |= {"rows_unlike": rng.integers(2, size=len(names)), "tie_break_error": 0.01}
            columns["depth_value"] = rng.choice([0.45, 0.45, 0.1], len(names))
        rare = (one_of(*[None] * 7, x) for x in ("Pareto k is 0.93", apart, 40))
        doubts = Doubts(1000, one_of(0, 0, 0, 3, 3, 200), *rare)
        text, ship, notes, _ = advise(pd.DataFrame(columns, names), doubts, *small)
        first, *rest = re.split(r"(?<=\.) ", text.removeprefix("Verdict: "))
        assert len(rest) <= 2 and max(len(x.split()) for x in [first, *rest]) <= 20
        assert first.startswith("Ship") == bool(ship)
        assert ("They tie" in text) == (len(ship) > 1)
        everything = " ".join([text, *notes])
        if np.isfinite(columns["depth_mcse"]):
            assert all(name in everything for name in names if name.startswith("rival"))
        assert ("divergence" in everything) == (doubts.divergences > 0)
        seen.add(first.split()[0])
    assert seen == {"Ship", "Sample", "Fit", "Predict"}
