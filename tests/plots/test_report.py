"""`report`, read back with an HTML parser."""

import hashlib
import io
import re
from html.parser import HTMLParser

import arviz_base
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import metrics

import pmdepth as pmd
from pmdepth.plots.report_html import without_code
from pmdepth.plots.report_results import Evidence
from tests.diagnostics.test_monitor_groups import KNOWN, POPULATION, in_pymc, visits
from tests.readers.bambi.models import TRAIN, fitted

MARKUP = "<script>alert(1)</script> & $x$"


class Page(HTMLParser):
    """A report's tags, its pieces of text in order, and the cells of its tables' rows."""

    def __init__(self, fit, *args, **kwargs):
        super().__init__()
        self.tags, self.texts, self.rows, self._in_cell = [], [], [], False
        pmd.report(fit, file := io.StringIO(), *args, **kwargs)
        self.feed(file.getvalue().partition("</style>")[2])
        self.text = " ".join(self.texts)
        self.answer = dict(self.tags[::-1])["div"]["class"].removeprefix("verdict ")
        # No page has code, or a long number other than the checksum.
        assert not re.search(r"\b(pmd?|fit)\.\w|\w=|\b\d{12,}\b|\.\d{8}", self.text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        self.rows += [[]] * (tag == "tr")
        if in_cell := tag in ("th", "td"):
            self.rows[-1].append("")
        self._in_cell = in_cell

    def handle_endtag(self, tag):
        self._in_cell = False

    def handle_data(self, data):
        self.texts += [data] * bool(data.strip())
        if self._in_cell:
            self.rows[-1][-1] += data

    def row(self, name, which=0):
        return [cells for first, *cells in self.rows if first == name][which]

    def numbers(self, name, which=0):
        found = re.findall(r"-?[\d.]+", " ".join(self.row(name, which)).replace(",", ""))
        return list(map(float, found))

    def after(self, text):
        return self.texts[self.texts.index(text) + 1]


def test_a_report_has_the_tables_numbers_and_the_files_checksum(rng, tmp_path):
    rows = pd.DataFrame(
        rng.normal(size=(12, 2)), [f"patient {x}" for x in range(12)], [MARKUP, "v"]
    )
    groups = {
        "posterior": {"b": rng.normal(1, size=(2, 200, 2))},
        "sample_stats": {"diverging": np.arange(400).reshape(2, 200) < 3},
    }
    trace = arviz_base.from_dict(groups, dims={"b": ["f"]}, coords={"f": rows.columns})
    fit = pmd.median(trace, rows, coef="b", family="bernoulli", classes=["no", MARKUP], delta=0.1)
    options, points, figures = (
        {"metadata": {MARKUP: MARKUP}},
        {f"{MARKUP}!": [1, -1]},
        plt.get_fignums(),
    )
    page, table = Page(fit, points=points, **options), pmd.compare(fit, points=points)
    fit.save(tmp_path / "fit.json", **options)
    saved = (tmp_path / "fit.json").read_bytes()

    assert page.after("SHA-256 of the file") == hashlib.sha256(saved).hexdigest()
    assert len(re.findall("[0-9a-f]{64}", page.text)) == 1
    depths = dict(zip(page.row("Measure"), page.row("Depth"), strict=True))
    assert depths[f"{MARKUP}!"] == f"{table.loc[f'{MARKUP}!', 'depth']:.4f}"
    assert depths["This model"] == f"{fit.depth:.4f}"
    assert page.after(f"b[{MARKUP}]") == f"{fit.vector[0]:.4g}"
    assert page.after(f"Metadata: {MARKUP}") == MARKUP
    assert page.after("Divergences") == "3"
    assert not any("patient" in text for text in page.texts)
    assert "script" not in dict(page.tags)
    sources = [x for _, attrs in page.tags for name, x in attrs.items() if name in ("src", "href")]
    assert len(sources) == 2 and all(x.startswith("data:image/png") for x in sources)
    assert plt.get_fignums() == figures


@pytest.mark.slow
def test_many_groups_are_folded_away_and_all_listed():
    data = pd.concat([TRAIN] * 3, ignore_index=True).assign(g=[f"<i>{x % 70}" for x in range(144)])
    model, trace, _ = fitted("y ~ x + c + (1|g)", data)
    fit = pmd.median(trace, model=model, map_point=np.zeros(74))
    page = Page(fit)
    assert "The 70 coefficients of 1|g" in page.text and "i" not in dict(page.tags)
    assert set(pmd.summary(fit).index) <= set(page.texts)
    assert "As numbers: x." in page.texts
    assert page.row("c")[0] == "A level (3 known: 'a', 'b', 'c')"


def test_a_report_that_fails_leaves_the_old_one(rng, tmp_path):
    fit = pmd.median(rng.normal(size=(2, 50, 2)), np.eye(2), family="gaussian")
    fit.save(saved := io.StringIO())
    (path := tmp_path / "report.html").write_text("signed")
    with pytest.raises(TypeError, match=r"Pass the result of pmd\.median"):
        pmd.report(pmd.load(io.StringIO(saved.getvalue())), path)
    with pytest.raises(ValueError, match="are taken"):
        pmd.report(fit, path, points={"mean": [0, 0]})
    assert [x.read_text() for x in tmp_path.iterdir()] == ["signed"]


COSTS = {"false_negative": 5, "false_positive": 1}
SLOPES = np.array([-1, 0.8, 0.3, -1.5])


def credit(rng, **options):
    X = pd.DataFrame(rng.normal(size=(900, 3)), columns=["income", "debt", "age"]).assign(one=1.0)
    y = pd.Series(np.where(rng.random(900) < special.expit(X @ SLOPES), "bad", "good"), name="loan")
    draws = rng.normal(SLOPES, 0.1, (2, 300, 4))
    fit = pmd.median(draws, X[:300], family="bernoulli", classes=["good", "bad"], **options)
    return fit, X[300:], y[300:]


@pytest.mark.filterwarnings("ignore:No useful depth", "ignore:4 draws are too few")
@pytest.mark.parametrize(("max_terms", "draws"), [(None, 4), (2, None)])
def test_the_results_are_those_of_the_file(rng, tmp_path, max_terms, draws):
    fit, X, y = credit(rng, max_terms=max_terms)
    X = X.assign(debt=X["debt"].mask(X.index < 310))
    page = Page(fit, X, y.sample(frac=1), costs=COSTS, draws=draws, errors="coerce")
    fit.save(tmp_path / "fit.json", draws=draws)
    shipped, X, bad = pmd.load(tmp_path / "fit.json"), X[10:], y[10:] == "bad"
    p = shipped.predict_proba(X)[:, 1]
    cases, predicted, observed, auc, *_, brier = page.numbers("'bad'")
    assert cases == bad.sum()
    assert [predicted, observed] == pytest.approx([100 * p.mean(), 100 * bad.mean()], abs=0.05)
    scores = metrics.roc_auc_score(bad, p), metrics.brier_score_loss(bad, p)
    assert (auc, brier) == pytest.approx(scores, abs=5e-4)
    bands = pd.DataFrame({"p": p, "bad": bad}).groupby(pd.qcut(p, 10), observed=True).mean()
    found = [page.numbers(str(at))[1:3] for at in range(1, 11)]
    np.testing.assert_allclose(found, 100 * bands, atol=0.05)
    (kept, refused), (missed, caught) = metrics.confusion_matrix(
        bad, shipped.decide(X, COSTS) == "bad"
    )
    assert page.numbers("'good'", -1) == [kept, missed, kept + missed, 5 * missed]
    assert page.numbers("'bad'", -1) == [refused, caught, refused + caught, refused]
    opening = page.text.partition("Results")[0]
    assert all(name in opening for name in ("loan", "income", "debt"))
    assert page.answer == ("perhaps" if max_terms else "yes")
    assert bool(re.search(r"\bage\b", page.text)) == (max_terms is None)
    if max_terms:
        unlike = (fit.predict() != fit.estimator("full_median").predict()).sum()
        assert f" {unlike} of " in opening and f"{fit.depth:.4f}" in opening


def test_probabilities_that_miss_the_outcomes_withhold_the_approval(rng):
    fit, X, y = credit(rng)
    assert Page(fit, X, y.mask(rng.random(len(y)) < 0.3, "bad")).answer == "no"


def answers(fit, batches):
    """Return what each set of test rows says, without the time that a page takes."""
    return [Evidence(fit, fit, X, y, POPULATION).answer for X, y in batches]


def test_true_probabilities_seldom_miss_and_tripled_odds_do(rng):
    fit, X, _ = credit(rng)
    true, tripled = (
        answers(fit, ((X, np.where(y, "bad", "good")) for y in rng.random((20, 600)) < p))
        for p in (special.expit(X.to_numpy() @ SLOPES + x) for x in (0, np.log(3)))
    )
    assert true.count("no") <= 1 and tripled.count("no") == 20


def test_a_rare_class_that_triples_is_seen_though_no_band_shows_it(rng):
    X = np.c_[np.ones(600), rng.normal(size=600)]
    fit = pmd.median(rng.normal([-4.2, 0.1], 0.05, (2, 200, 2)), X, family="bernoulli")
    page = Page(fit, X, np.arange(600) % 22 == 0)
    assert page.answer == "no" and [x[0] for x in page.rows if "misses" in x[0]] == ["All (misses)"]
    assert Page(fit, X[:60], np.arange(60) < 2).answer == "perhaps"


def test_a_few_new_groups_do_not_miss_by_chance(rng):
    fit = in_pymc(rng)
    batches = [visits(rng, KNOWN + 4 * at + np.arange(4), 60) for at in range(20)]
    assert answers(fit, ((x, x["y"]) for x in batches)).count("no") <= 1
    assert answers(fit, ((x, x["y"] + 4) for x in batches[:5])) == ["no"] * 5
    many = visits(rng, KNOWN + np.arange(200), 3)
    assert answers(fit, [(many, many["y"] + rng.normal(0, 1.5, 600))]) == ["no"]


def test_a_regression_without_intervals_is_not_approved_if_it_misses(rng):
    X = np.c_[np.ones(300), rng.normal(size=300)]
    fit = pmd.median(rng.normal([1, 2], 0.05, (2, 200, 2)), X, family="gaussian")
    y = rng.normal(X @ [1, 2])
    coded = np.where(np.arange(300) < 10, 98765, y)
    assert answers(fit, [(X, y), (X, y + 1), (X, 2 - y), (X, coded)]) == ["yes", "no", "no", "no"]
    page = Page(fit, X, coded)
    assert page.numbers("All")[::2] == pytest.approx([290, y[10:].mean()], rel=1e-3)
    assert not re.search("98,?765", page.text)


def test_a_warning_that_names_an_argument_reaches_the_reviewer(rng):
    X = rng.normal(size=(200, 3))
    with pytest.warns(UserWarning, match="No useful depth"):
        fit = pmd.median(rng.normal(1, 0.01, (2, 200, 3)), X, family="gaussian", max_terms=1)
    assert fit.notes[-1].partition(": ")[2].partition(". ")[0] in Page(fit).text


@pytest.mark.parametrize(
    ("note", "kept"),
    [
        ("It is poor: use all the draws, or see pmd.contested.", "It is poor: use all the draws."),
        ("It is poor. If so, pass y=. pmd.risk(fit) says more.", "It is poor."),
        ("The terms are 'a', 'fit.x' and 'b=1'.", "The terms are 'a', 'fit.x' and 'b=1'."),
        ("Its pm.Data changed.", "Its data containers changed."),
        ("It failed with new=1.", "It failed with new=1."),
    ],
)
def test_a_note_loses_only_its_instructions(note, kept):
    assert without_code(note) == kept


def test_each_estimator_gets_its_own_answer(rng):
    draws = rng.lognormal(0, 1.5, size=(2, 500, 1))
    fit = pmd.median(draws, [[1.0]], family="gaussian")
    assert (Page(fit).answer, Page(fit.estimator("mean")).answer) == ("yes", "no")
    draws[1] += 50
    with pytest.warns(UserWarning, match="have not mixed"):
        assert Page(pmd.median(draws, [[1.0]], family="gaussian")).answer == "no"


def test_a_regression_has_the_coverage_of_its_intervals_on_new_groups_too(rng):
    fit = fitted("y ~ x + (1|g)")[2]
    X, options = pd.concat([TRAIN] * 5, ignore_index=True), {"new_groups": "population"}
    X = X.assign(g=X["g"].astype(object).mask(X.index < 50, "new"))
    ends = fit.predictive(X, 0.5, kind="response", **options)
    y = rng.normal(ends["mean"], (ends["eti50_ub"] - ends["eti50_lb"]) / stats.norm.ppf(0.75) / 2)
    page = Page(fit, X, y, **options)
    held = (ends["eti50_lb"] <= y) & (y <= ends["eti50_ub"])
    assert page.numbers("50%")[0] == pytest.approx(100 * held.mean(), abs=0.05)
    assert "50 rows" in page.text and page.texts[0].endswith(": y")
    assert Page(fit, X, y + 1e3, **options).numbers("89% (misses)")[0] == 0


def test_a_regression_without_intervals_has_only_its_errors(rng):
    X, y = rng.normal(size=(40, 2)), rng.normal(size=40)
    fit = pmd.median(rng.normal(size=(2, 100, 2)), X, family="gaussian")
    page = Page(fit, X, y)
    rmse = metrics.root_mean_squared_error(y, fit.predictive(X)["mean"])
    assert page.numbers("Root mean squared error") == [pytest.approx(rmse, rel=1e-3)]
    assert "50%" not in page.texts and "no intervals" in page.text
    with pytest.raises(ValueError, match="no classes"):
        Page(fit, X, y, costs=COSTS)
