"""The code in each page runs, gives no warning, and gives what the page claims."""

import logging
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from arviz_base import from_dict
from scipy.special import expit, gamma

import pmdepth as pmd
from tests.manual.scripts import DOCS, ROOT, blocks

pytestmark = [pytest.mark.manual, pytest.mark.filterwarnings("error:No deep hypothesis")]

PAGES = sorted(page for page in DOCS.rglob("*.md") if "_build" not in page.parts)


def agreement(draws, X, vector):
    """Return, for each row, the share of the draws that decide it as the vector does."""
    draws, X = np.reshape(draws, (-1, len(vector))), np.asarray(X)
    return ((draws @ X.T > 0) == (X @ vector > 0)).mean(axis=0)


def tutorial(page):
    posterior = page.idata.posterior
    draws = np.dstack([posterior["alpha"], posterior["beta"]])
    design = np.column_stack([np.ones(len(page.X)), page.X])
    assert page.fit.depth == pytest.approx(agreement(draws, design, page.fit.vector).min())
    assert page.fit.depth > 0.45
    assert np.mean(page.labels == page.y[~page.train]) > 0.85


def bambi(page):
    assert list(page.fit.classes) == ["ill", "well"]
    assert list(page.columns) == ["scale(dose)", "clinic[B]", "clinic[C]", "clinic[D]"]
    proba = page.model.predict(page.idata, data=page.data, inplace=False)["posterior"]["p"]
    well = (proba > 0.5).mean(["chain", "draw"]).to_numpy()
    shares = np.where(page.fit.predict(page.data) == "well", well, 1 - well)
    assert page.fit.depth == pytest.approx(shares.min())


def pymc(page):
    draws = np.dstack([page.posterior["alpha"], page.posterior["beta"]])
    design = page.X.assign(one=1)[["one", "age", "dose"]]
    assert page.fit.depth == pytest.approx(agreement(draws, design, page.fit.vector).min())


def weights(page):
    assert "SMC" in page.fit.notes[-1]
    assert page.fit.vector == pytest.approx(np.linalg.lstsq(page.X, page.y)[0], abs=0.03)
    refitted = np.linalg.lstsq(page.X_all, page.y_all)[0]
    assert page.updated.vector == pytest.approx(refitted, abs=0.02)
    assert page.moved.vector == pytest.approx([1], abs=0.1)


def rows(page):
    assert page.by_year.vector == pytest.approx([3, -1], abs=0.01)
    X = page.X.compute()
    assert page.fit.depth == pmd.median(page.draws, X, family="bernoulli").depth
    assert (page.labels.compute() == (X @ page.fit.vector > 0)).all()


def trust(page):
    shares = agreement(page.draws, page.X, page.fit.vector)
    assert page.table.loc["predicate_median", "depth"] == pytest.approx(shares.min())
    assert "predicate_median" in page.table.attrs["ship"] and "map" not in page.table.attrs["ship"]
    assert set(page.rows.index[page.rows["binds"]]) == set(page.X.index[shares == shares.min()])
    X, kept = page.X[:60].to_numpy(), ~page.X.index[:60].isin(page.trimmed.set_aside)
    values, fitted = page.draws.reshape(-1, 3) @ X.T, X @ page.trimmed.vector
    shares = np.minimum((values >= fitted).mean(axis=0), (values <= fitted).mean(axis=0))
    assert kept.sum() == 54 and page.trimmed.depth == pytest.approx(shares[kept].min())


def guarantees(page):
    assert page.table.loc["error", "status"] == "informative"
    assert page.table.loc["error", "bound"] >= np.mean(page.fit.predict() != page.y)
    assert [name for name in page.table.index if f"| `{name}` |" not in page.text] == []


def plots(page):
    assert page.pc.get_viz("depth", "artist", name="mean").get_linewidth() == 3
    assert page.pc.viz["figure"].item().get_size_inches() == pytest.approx([7, 3])


def votes(page):
    for fit, aside in [(page.fit, 12), (page.tree, 2), (page.best, 12)]:
        shares = np.where(fit.predict(page.X), page.votes, 1 - page.votes)
        assert fit.depth == pytest.approx(np.sort(shares)[aside])


def tukey(page):
    assert page.median.depth > pmd.tukey_depth(page.mean, page.trace)


def shipping(page):
    draw = page.model.predict(page.fit.to_posterior(), data=page.patients, inplace=False)
    theirs = draw["posterior"]["p"].to_numpy().ravel()
    assert page.scored["linear_predictor"].to_numpy() == pytest.approx(
        np.log(theirs / (1 - theirs))
    )
    assert page.scored["probability"].to_numpy() == pytest.approx(page.risk, abs=1e-9)
    assert page.estimator.predict_proba(page.patients)[:, 1] == pytest.approx(page.risk)
    assert np.mean(page.scored["prediction"].to_numpy() == page.data.course[300:]) > 0.7
    assert page.mean.depth == pmd.compare(page.fit).loc[page.mean.name, "depth"]
    assert page.mean.predict_proba(page.patients)[:, 1] == pytest.approx(page.risk)
    assert page.blanks.tolist() == [page.fit.predict(page.untidy[:1])[0], None, None]


def uncertainty(page):
    each = expit(page.X.iloc[page.new].to_numpy() @ np.transpose(page.draws))
    assert page.fit.predictive(page.X.iloc[page.new])["mean"].values == pytest.approx(
        each.mean(axis=1), abs=0.02
    )
    assert page.parts.sum(axis=1).values == pytest.approx(
        page.fit.linear_predictor(page.X.iloc[page.new])
    )
    assert page.counted["mean"].item() == pytest.approx(each.mean(axis=1).sum(), rel=0.01)
    assert np.mean((page.labels == "benign") == (each.mean(axis=1) > 0.95)) > 0.97


def questions(page):
    def drawn(model, trace, rows, name="p"):
        posterior = model.predict(trace, data=rows, inplace=False)["posterior"]
        return posterior[name].to_numpy().reshape(-1, len(rows))

    p = drawn(page.model, page.idata, page.berkeley)
    assert page.rates["mean"].tolist() == pytest.approx([0.39, 0.43], abs=0.007)
    effect = p @ page.cells["signed"].to_numpy()
    figures = [effect.mean(), *np.quantile(effect, [0.055, 0.945])]
    assert page.effect.iloc[0, :3].tolist() == pytest.approx(figures)
    assert figures == pytest.approx([0.04, 0.01, 0.07], abs=0.01)
    assert page.seen["mean"].item() == pytest.approx(100 * p.mean(axis=0).sum(), rel=0.01)
    mu = drawn(page.weibull, page.lifetimes, page.uses.assign(hours=1, censoring="none"), "mu")
    alpha = page.lifetimes.posterior["alpha"].to_numpy().reshape(-1, 1)
    lasting = np.exp(-((5000 / mu * gamma(1 + 1 / alpha)) ** alpha)).mean(axis=0)
    assert page.curve[5000]["mean"].to_numpy() == pytest.approx(lasting, abs=0.02)
    risks = drawn(page.pooled, page.risks, page.surgery)[:, page.league["rank"].argsort()]
    agreeing = (risks[:, :, None] >= risks[:, None]).mean(axis=0)[np.triu_indices(12, 1)]
    assert page.league.attrs["depth"] == pytest.approx(agreeing.min())
    assert page.league.loc["H", "rank"] == 1
    each, rng = page.risks.posterior, np.random.default_rng(0)
    mean, sd = (each[x].to_numpy().reshape(-1, 1) for x in ("Intercept", "1|hospital_sigma"))
    risks = 1 / (1 + np.exp(-rng.normal(mean, sd, (20, len(mean), 3)).reshape(-1, 3)))
    for table, simulated, stated in (
        (page.unseen, risks, [0.08, 0.04, 0.14]),
        (page.deaths, rng.binomial([100, 200, 300], risks).sum(axis=1), [48, 26, 76]),
    ):
        figures = [simulated.mean(), *np.quantile(simulated, [0.055, 0.945])]
        assert table.iloc[0, :3].tolist() == pytest.approx(figures, rel=0.1)
        assert figures == pytest.approx(stated, rel=0.15)


def sign_off(page):
    report = Path("report.html").read_text(encoding="utf-8")
    assert page.checksum in report and "0</td>" in report.partition("Divergences")[2][:20]
    assert "predicate_median" in page.table.attrs["ship"]
    assert np.mean(page.labels == page.later["malignant"]) > 0.85


def monitoring(page):
    assert not page.usual.attrs["alert"] and "mileage" in page.changed.attrs["advice"]


def small_models(page):
    assert page.small.depth == pytest.approx(agreement(page.draws, page.X, page.small.vector).min())
    assert np.count_nonzero(page.small.vector) == 6 and "mean texture" in page.kept.terms
    assert "worst radius" not in page.kept.terms
    assert (page.labels == (page.X @ page.small.vector > 0)).all()


def hierarchies(page):
    values, own = page.X @ page.draws.T, (page.X @ page.fit.vector)[:, None]
    shares = np.minimum((values <= own).mean(axis=1), (values >= own).mean(axis=1))
    assert page.fit.depth == pytest.approx(shares.min(), abs=1 / 400)
    assert page.fit.depth > pmd.depth(page.fit, point=page.draws.mean(axis=0)) + 0.03


def curves(page):
    each = page.uptake({x: y.values.reshape(-1, 1) for x, y in page.posterior.items()}, page.rows)
    own = page.uptake({name: float(x) for name, x in page.fit.coef.items()}, page.rows)
    shares = np.minimum((each <= own).mean(axis=0), (each >= own).mean(axis=0))
    assert page.fit.depth == pytest.approx(shares.min(), abs=1 / 2000) and shares.min() > 0.47
    assert page.table.loc["mean", "depth"] < 0.01


def sql(page):
    assert page.scored["probability"].values == pytest.approx(page.fit.predict_proba()[:, 1])
    assert (page.scored["decision"] == page.fit.decide(costs=page.costs)).all()
    assert 0 < page.found.isna().sum() < 20


#: A page with code needs a check of the same name.
CHECKS = {
    check.__name__: check
    for check in (
        *(tutorial, bambi, pymc, weights, rows, trust, guarantees, plots, votes, tukey),
        *(shipping, uncertainty, small_models, sql, sign_off, monitoring, hierarchies, curves),
        questions,
    )
}


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.stem)
def test_page(page, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.ERROR)
    plt.switch_backend("agg")
    names = {"text": page.read_text(encoding="utf-8")}
    for block in blocks(page):
        exec(compile(block, page.name, "exec"), names)
    CHECKS[page.stem.replace("-", "_")](SimpleNamespace(**names))
    plt.close("all")


def test_the_page_on_compare_lists_the_columns_and_rows_that_it_returns(rng):
    X, y = rng.normal(size=(30, 2)), np.arange(30) % 2
    draws = rng.normal(1, 0.3, size=(2, 200, 2))
    softmax = rng.normal([[1, 0, -1], [0, 1, -1]], 0.3, size=(2, 200, 2, 3))
    shares = (draws[0] @ X.T > 0).mean(axis=0)
    trace = from_dict({"posterior": {"b": draws}, "sample_stats": {"lp": -draws.var(axis=2)}})
    members = [lambda X: X[:, 0] > 0, lambda X: X[:, 1] > 0]
    fits = [
        pmd.median(draws, X, family="bernoulli", map_point=[1, 1]),
        pmd.median(trace, X, coef="b", family="gaussian"),
        pmd.median(softmax, X, family="categorical"),
        pmd.median(draws, X, family="bernoulli", max_terms=2),
        pmd.median(draws, X, predictor=lambda b, X: np.tanh(X @ b), family="gaussian"),
    ]
    tables = [pmd.compare(fit, X, y) for fit in fits]
    for hypotheses in ("linear", members):
        fit = pmd.median_from_votes(shares, X, hypotheses=hypotheses, y=y, delta=0.3)
        tables.append(pmd.compare(fit, X, y, votes_test=shares))

    sections = (DOCS / "how-to" / "trust.md").read_text(encoding="utf-8").split("\n##")
    columns, rows = (
        re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", section, re.M)))
        for section in sections
        if section.partition("\n")[0].endswith("of `compare`")
    )
    assert sorted(columns) == sorted({name for table in tables for name in table.columns})
    assert sorted(rows) == sorted({name for table in tables for name in table.index})


def test_the_readme_links_to_every_page_and_to_no_missing_file():
    links = re.findall(r"\]\(([^)#]+)", (ROOT / "README.md").read_text(encoding="utf-8"))
    linked = {ROOT / link for link in links}
    assert [path for path in linked if not path.is_file()] == []
    assert set(PAGES) - linked == set((DOCS / "evidence").glob("*.md"))


def test_sphinx_builds_a_reference_of_every_public_name(tmp_path):
    command = [sys.executable, "-m", "sphinx", "-W", "-q", DOCS, tmp_path]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    reference = (tmp_path / "reference" / "api.html").read_text(encoding="utf-8")
    assert [name for name in pmd.__all__ if f'id="pmdepth.{name}"' not in reference] == []
