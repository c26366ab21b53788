"""`monitor` does not take the rows of one group for independent evidence."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from arviz_base import from_dict

import pmdepth as pmd
from pmdepth.diagnostics.batch import read_batch
from pmdepth.model.base import scoring_of
from pmdepth.model.profiles import MOMENTS
from pmdepth.model.rows import RowOptions
from tests.model.term_models import reloaded
from tests.readers.bambi import models

pytestmark = pytest.mark.filterwarnings("ignore:The draws span only")

KNOWN, POPULATION = 100, {"new_groups": "population"}
AGES, EFFECTS, SMOKES = np.random.default_rng(0).normal(size=(3, 5000))


def visits(rng, patients, each=15, doctors=range(12)):
    g = np.repeat(patients, each)
    columns = {"g": g, "doctor": rng.choice(doctors, len(g)), "age": AGES[g]}
    columns |= {"smokes": 1.0 * (SMOKES[g] > 1), "x": rng.normal(size=len(g))}
    rows = pd.DataFrame(columns).assign(flag=1.0 * (rng.random(len(g)) < 0.2))
    return rows.assign(y=rng.normal(rows["age"] + rows["x"] + EFFECTS[g]))


def in_pymc(rng, curve=False):
    """A hierarchy whose effects have their exact posterior, given the true slopes and scales."""
    rows = visits(rng, np.arange(KNOWN))
    with pm.Model() as model:
        age, x, g = (pm.Data(name, rows[name].to_numpy()) for name in ("age", "x", "g"))
        effects, slope = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=KNOWN), pm.Normal("b")
        mean = pm.Normal("a") * age + (pm.math.tanh(slope * x / 9) * 9 if curve else slope * x)
        pm.Normal("y", mean + effects[g], pm.HalfNormal("sigma"), observed=rows["y"])
    draws = {name: rng.normal(1, 0.02, (1, 200)) for name in ("a", "b", "tau", "sigma")}
    sums = np.bincount(rows["g"], rows["y"] - rows["age"] - rows["x"])
    draws["u"] = rng.normal(sums / 16, 1 / 4, (1, 200, KNOWN))
    return pmd.median(from_dict({"posterior": draws}), model=model)


def count_alerts(fit, batches, outcomes=False):
    each = (pmd.monitor(fit, x, x["y"] if outcomes else None, **POPULATION) for x in batches)
    return sum(table.attrs["alert"] for table in each)


@pytest.mark.parametrize("groups", ["(1|g)", "(x|g)", "(1|g) + (1|doctor)", "(1|C(g))"])
def test_repeated_visits_raise_no_alert_and_hide_no_change(rng, groups, tmp_path):
    live = models.fitted(f"y ~ age + smokes + x + flag + {groups}", visits(rng, np.arange(KNOWN)))[
        2
    ]
    fit, doctors = reloaded(live, tmp_path), [0, 3, 4, 7, 8]
    batches = [
        visits(rng, first + rng.choice(KNOWN, size, replace=False), 20, doctors)
        for first in (0, KNOWN // 2, KNOWN)
        for size in (1, 3, 10, 30)
    ]
    assert count_alerts(fit, batches) <= 1
    for new in batches[3::4]:
        changes = {"x": new["x"] + 1, "age": new["age"] + 2, "flag": 0.0}
        for name, values in changes.items():
            table = pmd.monitor(fit, new.assign(**{name: values}), **POPULATION)
            assert table.attrs["alert"] and repr(name) in table.attrs["advice"]
    tables = [pmd.monitor(*x, **POPULATION) for x in ((live, new), (fit, dd.from_pandas(new, 3)))]
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize("curve", [False, True])
@pytest.mark.parametrize("unseen", [False, True])
def test_the_outcomes_of_groups(rng, curve, unseen, tmp_path):
    fit = reloaded(live := in_pymc(rng, curve), tmp_path)
    pool = np.arange(KNOWN, 5000) if unseen else np.arange(KNOWN)
    batches = [visits(rng, rng.choice(pool, size, replace=False), 30) for size in (2, 8, 60) * 5]
    assert count_alerts(fit, batches, True) <= 1
    assert count_alerts(fit, [x.assign(y=x["y"] + 1) for x in batches[2::3]], True) == 5
    tables = [pmd.monitor(x, batches[2], batches[2]["y"], **POPULATION) for x in (live, fit)]
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize("groups", ["g", "C(g)", "g:half"])
def test_unseen_groups_are_told_apart(rng, groups):
    rows, new = (visits(rng, x + np.arange(20), 4) for x in (0, KNOWN))
    fit = models.fitted(f"y ~ x + (1|{groups})", rows.assign(half=np.resize(["a", "b"], 80)))[2]
    table = pmd.monitor(fit, new.assign(half="a"), **POPULATION)
    assert "20 of " in table.attrs["notes"][0]


def test_a_shock_that_a_groups_new_rows_share_counts_once(rng):
    fit = in_pymc(rng)
    batches = [visits(rng, rng.choice(KNOWN, 40, replace=False), 40) for _ in range(10)]
    shocked = [x.assign(y=x["y"] + rng.normal(0, 0.5, KNOWN)[x["g"]]) for x in batches]
    assert count_alerts(fit, shocked, True) <= 1


def test_the_same_mix_of_groups_costs_no_power(rng):
    fit, new = in_pymc(rng), visits(rng, np.arange(KNOWN))
    table = pmd.monitor(fit, new.assign(age=new["age"] + 0.25, x=new["x"] + 0.25))
    assert table.loc["score", "alert"]


def test_the_noise_of_a_mean_is_that_of_sampling_whole_groups(rng):
    fit = in_pymc(rng)
    scoring, new = scoring_of(fit), visits(rng, np.arange(KNOWN, KNOWN + 25), 20)
    rows = scoring.read(scoring.scorer.predictor, new, RowOptions(None, "population", "raise"))[0]
    batch = read_batch(scoring.predictive, rows)
    noise = np.add(*batch.noise(MOMENTS, batch.fit.sds**2, batch.new.sds**2))
    columns = {name: at for at, name in scoring.scorer.terms.copied_inputs.items()}
    assert noise[columns["age"]] == pytest.approx(1 / 25 + 1 / KNOWN)
    assert 1 <= noise[columns["x"]] / (1 / 500 + 1 / 1500) < 1.5


def test_effects_of_single_rows_hide_no_change_in_the_outcomes(rng):
    x = rng.normal(size=300)
    with pm.Model() as model:
        own = pm.Normal("own", 0, pm.HalfNormal("tau"), shape=300)
        eta = pm.Normal("a") + pm.Normal("b") * pm.Data("x", x) + own
        pm.Poisson("y", pm.math.exp(eta), observed=np.ones(300))
    draws = {name: rng.normal(0.5, 0.02, (1, 200)) for name in ("a", "b", "tau")}
    draws["own"] = rng.normal(0, 0.5, (1, 200, 300))
    fit = pmd.median(from_dict({"posterior": draws}), model=model)
    for factor in (1, 1.8):
        y = rng.poisson(factor * np.exp(rng.normal(0.5 + 0.5 * x, 0.5)))
        assert pmd.monitor(fit, {"x": x}, y, **POPULATION).loc["outcome", "alert"] == (factor > 1)
