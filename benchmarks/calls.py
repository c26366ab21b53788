"""Every public call, on six models, beside what a user of ArviZ, Bambi or PyMC would do instead.

It prints the seconds of each call, and then the table of docs/reference/timings.md.
"""

import argparse
import gc
import logging
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from call_models import cases
from common import seconds
from scipy.stats import rankdata

import pmdepth as pmd

SAMPLES = ["chain", "draw"]
RANKED_ROWS = 200
#: A call is repeated up to four times within this budget, and its least time is taken.
BUDGET_SECONDS = 0.8
#: A call that keeps nothing and is slower than this runs only once.
SLOW_SECONDS = 3
#: The most that a call should take, as a share of its peer's time.
TARGET = 0.5


class Inputs:
    """What the calls on one model take. Each part is made before the clock starts."""

    def __init__(self, case, scratch):
        self.case, self.new, self.y = case, case.new, case.y
        self.fit, self.file = case.median(), partial(Path, scratch)
        self.costs = {"false_negative": 4, "false_positive": 1} if case.classifies else None
        self.names = list(self.fit.coef)
        # Both sides draw the same coefficients: at most the first ten variables, and no groups.
        self.drawn = [x for x in self.names if self.fit.coef[x].size < 20][:10]
        self.pair = [x for x in self.names if self.fit.coef[x].size == 1][:2]

    @cached_property
    def loaded(self):
        self.fit.save(self.file("fit.json"))
        return pmd.load(self.file("fit.json"))

    @cached_property
    def weighted(self):
        return self.case.median(log_weights=np.random.default_rng(0).normal(0, 0.1, (4, 1_000)))

    @cached_property
    def small(self):
        return self.case.median(max_terms=3)

    @cached_property
    def votes(self):
        """Each new row's share of positive votes, and the rows' numeric columns."""
        return self.loaded.predictive(self.new)["vote"].to_numpy(), self.new.filter(like="x")

    @cached_property
    def of_votes(self):
        return pmd.median_from_votes(*self.votes, intercept=True, progressbar=False)

    def grid(self, *names):
        """Return rows that differ only in these inputs: 100 values of one, or 50 x 50 of two."""
        axes = np.meshgrid(*[np.linspace(0, 1, 100 // len(names))] * len(names))
        rows = self.new.iloc[np.zeros(axes[0].size, int)].reset_index(drop=True)
        return rows.assign(**{name: x.ravel() for name, x in zip(names, axes, strict=True)})


def drawn(plot):
    """Render the figure of a plot, as a notebook would."""
    (plot if isinstance(plot, plt.Figure) else plot.viz["figure"].item()).canvas.draw()
    plt.close("all")


def interval(draws):
    return draws.mean(SAMPLES), az.eti(draws, dim=SAMPLES)


def curve_by_hand(on):
    mean, ends = interval(on.case.means(rows := on.grid("x0")))
    figure, axes = plt.subplots()
    axes.fill_between(rows["x0"], *ends.T)
    axes.plot(rows["x0"], mean)
    drawn(figure)


def boundary_by_hand(on):
    votes = (on.case.means(on.grid("x0", "x1")) > 0.5).mean(SAMPLES)
    figure, axes = plt.subplots()
    figure.colorbar(axes.contourf(votes.to_numpy().reshape(50, 50)))
    drawn(figure)


def shares_by_hand(on):
    means = on.case.means(on.case.rows.drop(columns="y"))
    return (means > (0.5 if on.case.classifies else means.mean(SAMPLES))).mean(SAMPLES)


def ranks_by_hand(on):
    means = on.case.means(on.new[:RANKED_ROWS])
    return interval(means.copy(data=rankdata(means, axis=-1)))


#: What a user would do without pmdepth. The manual describes each under the same name.
PEERS = {
    "`find_MAP`": lambda on: pm.find_MAP(model=on.case.pymc_model, progressbar=False),
    "`summary`": lambda on: az.summary(on.case.trace, var_names=on.names),
    "`loo`": lambda on: az.loo(on.case.with_log_likelihood()),
    "means": lambda on: on.case.means(on.new).mean(SAMPLES),
    "one mean": lambda on: on.case.means(on.new[:1]).mean(SAMPLES),
    "intervals": lambda on: interval(on.case.means(on.new)),
    "responses": lambda on: interval(on.case.responses(on.new)),
    "shares": shares_by_hand,
    "ranks": ranks_by_hand,
    "`to_netcdf`": lambda on: on.case.trace.to_netcdf(on.file("trace.nc")),
    "`from_netcdf`": lambda on: az.from_netcdf(on.case.path).load().close(),
    "`plot_dist`": lambda on: drawn(az.plot_dist(on.case.trace, var_names=on.drawn)),
    "`plot_forest`": lambda on: drawn(
        az.plot_forest(on.case.trace, var_names=on.drawn, combined=True)
    ),
    "`plot_pair`": lambda on: drawn(az.plot_pair(on.case.trace, var_names=on.pair)),
    "curve": curve_by_hand,
    "boundary": boundary_by_hand,
}


class Call(NamedTuple):
    """A row of the table."""

    #: The public name, then any words that tell this row from another of the same call.
    name: str
    #: A function of a fit and the `Inputs`.
    run: Callable
    #: Keys of `PEERS`, whose times are added.
    peers: tuple[str, ...] = ()
    #: The member of `Inputs` that is passed as the fit.
    fit: str = "fit"
    #: Whether a loaded model takes the call too.
    loads: bool = False
    #: Whether a first call may do work that is kept, so that it is timed on a new fit too.
    keeps: bool = True
    #: The attributes of the case that must be true.
    needs: tuple[str, ...] = ()


def scoring(name, peer=None, needs=(), **options):
    """Return the row of a method that takes the new rows."""

    def run(fit, on):
        return getattr(fit, name.split()[0])(on.new, **options)

    return Call(name, run, (peer,) if peer else (), loads=True, needs=needs)


def plot(name, peer=None, options=lambda on: {}, **fields):
    def run(fit, on):
        drawn(getattr(pmd, name)(fit, **options(on)))

    return Call(name, run, (peer,) if peer else (), **fields)


CLASSES, LINEAR = ("classifies",), ("is_linear",)
CALLS = [
    Call("median", lambda _, on: on.case.median(), ("`find_MAP`",), keeps=False),
    Call("summary", lambda fit, _: pmd.summary(fit), ("`summary`",)),
    Call("compare", lambda fit, _: pmd.compare(fit), ("`loo`",)),
    scoring("predict", "means"),
    Call("predict one row", lambda fit, on: fit.predict(on.new[:1]), ("one mean",), loads=True),
    scoring("linear_predictor", "means"),
    scoring("predict_proba", "means", CLASSES),
    scoring("decide", "means", CLASSES, costs={"false_negative": 4, "false_positive": 1}),
    scoring("predictive", "intervals"),
    scoring("predictive of responses", "responses", kind="response"),
    Call(
        "save",
        lambda fit, on: fit.save(on.file("again.json")),
        ("`to_netcdf`",),
        loads=True,
    ),
    Call("load", lambda _, on: pmd.load(on.file("fit.json")), ("`from_netcdf`",), "loaded"),
    Call("depth", lambda fit, _: pmd.depth(fit, pointwise=True), ("shares",)),
    Call("contested", lambda fit, _: pmd.contested(fit), ("shares",)),
    Call("rank", lambda fit, on: pmd.rank(fit, on.new[:RANKED_ROWS]), ("ranks",), loads=True),
    Call("risk", lambda fit, on: pmd.risk(fit, on.new, on.y), ("means",), needs=CLASSES),
    Call("monitor", lambda fit, on: pmd.monitor(fit, on.new, on.y), ("responses",), loads=True),
    Call(
        "report",
        lambda fit, on: pmd.report(fit, on.file("report.html"), on.new, on.y, costs=on.costs),
        ("`summary`", "`loo`", "responses", "`plot_forest`"),
    ),
    plot("plot_dist", "`plot_dist`", lambda on: {"var_names": on.drawn}),
    plot("plot_forest", "`plot_forest`", lambda on: {"var_names": on.drawn}),
    plot("plot_bag", "`plot_pair`", lambda on: {"var_names": on.pair}),
    plot("plot_curve", "curve", lambda _: {"feature": "x0"}),
    plot("plot_boundary", "boundary", lambda _: {"features": ["x0", "x1"]}, needs=CLASSES),
    plot("plot_compare"),
    plot("plot_delta"),
    plot("plot_votes", needs=CLASSES),
    plot("plot_terms", fit="small", needs=LINEAR),
    Call(
        "median with 3 terms", lambda _, on: on.case.median(max_terms=3), keeps=False, needs=LINEAR
    ),
    Call("estimator", lambda fit, _: fit.estimator("mean")),
    Call("to_posterior", lambda fit, _: fit.to_posterior()),
    scoring("explain", needs=LINEAR, top=3),
    scoring("design", needs=LINEAR),
    Call("on_design", lambda fit, _: fit.on_design(), loads=True, needs=LINEAR),
    Call("to_sql", lambda fit, _: fit.to_sql("new"), loads=True),
    Call("to_onnx", lambda fit, on: fit.to_onnx(on.file("fit.onnx")), loads=True),
    Call("to_sklearn", lambda fit, _: fit.to_sklearn(), loads=True),
    Call("guarantees", lambda fit, on: pmd.guarantees(fit), needs=LINEAR),
    Call("sample_size", lambda fit, _: pmd.sample_size(fit), needs=LINEAR),
    Call("unbiased_depth", lambda fit, _: pmd.unbiased_depth(fit, point=fit), fit="weighted"),
    Call("tukey_median", lambda fit, _: pmd.tukey_median(fit), keeps=False),
    Call("tukey_depth", lambda fit, _: pmd.tukey_depth(fit, fit), keeps=False),
    Call(
        "median_from_votes",
        lambda votes, _: pmd.median_from_votes(*votes, intercept=True, progressbar=False),
        fit="votes",
        needs=CLASSES,
    ),
    *(
        Call(f"VoteMedian.{name}", run, fit="of_votes", needs=CLASSES)
        for name, run in {
            "predict": lambda fit, on: fit.predict(on.votes[1]),
            "estimator": lambda fit, _: fit.estimator("fitted_to_vote"),
            "save": lambda fit, on: fit.save(on.file("votes.json")),
        }.items()
    ),
]


class Timing(NamedTuple):
    """The seconds of one call on one model. Those that do not apply are NaN."""

    first: float
    live: float
    loaded: float
    peer: float


def warm(call):
    """Return the time of a call whose imports, compiling and kept work are behind it."""
    taken = seconds(call, 1)
    repeats = min(int(BUDGET_SECONDS / max(taken, 1e-9)), 4)
    return min(taken, seconds(call, repeats)) if repeats else taken


def measure(call, on, peers):
    """Time a call on one model. ``peers`` keeps the times of the peers that have been run."""
    first = loaded = np.nan
    run = partial(call.run, getattr(on, call.fit), on)
    live = seconds(run, 1)
    if call.keeps or live < SLOW_SECONDS:
        live = warm(run)
    if call.keeps and call.fit == "fit":
        first = seconds(partial(call.run, on.case.median(), on), 1)
    if call.loads:
        call.run(on.loaded, on)
        loaded = warm(partial(call.run, on.loaded, on))
    for name in set(call.peers) - set(peers):
        PEERS[name](on)
        peers[name] = warm(partial(PEERS[name], on))
    return Timing(first, live, loaded, sum(map(peers.get, call.peers)) or np.nan)


def figure(value):
    return "<0.01" if value < 0.01 else f"{value:.2f}" if value < 1 else f"{value:.1f}"


def cell(timing):
    """Write the slower of the live and the loaded call, and the first if it is much slower."""
    if timing is None:
        return ""
    unit = 1 if np.isnan(timing.peer) else timing.peer
    later, first = np.fmax(timing.live, timing.loaded) / unit, timing.first / unit
    text = f"**{figure(later)}**" if later > TARGET and unit != 1 else figure(later)
    return f"{text} ({figure(first)})" if first > max(1.5 * later, 0.1) else text


def print_table(calls, timings):
    names = [x.replace("_", " ").capitalize() for x in timings]
    print("\n| Call | Against |", " | ".join(names), "|\n" + "|---" * (2 + len(names)) + "|")
    alike = defaultdict(list)  # Calls with the same cells share a line.
    for call in calls:
        name, _, words = call.name.partition(" ")
        cells = (cell(x.get(call.name)) for x in timings.values())
        alike[" + ".join(call.peers) or "seconds", *cells].append(f"`{name}` {words}".strip())
    for cells, labels in alike.items():
        print("|", " | ".join([", ".join(labels), *cells]), "|")


def main(traces, scratch, models, names):
    calls = [x for x in CALLS if not names or x.name.split()[0] in names]
    timings = {}
    for model, case in cases(traces).items():
        if models and model not in models:
            continue
        on, peers, timings[model] = Inputs(case, scratch), {}, {}
        gc.freeze()  # Otherwise one call in many pays for a sweep over PyTensor's objects.
        print(f"\n{model:<28}" + "".join(f"{x:>9}" for x in Timing._fields))
        for call in calls:
            if all(getattr(case, x) for x in call.needs):
                timings[model][call.name] = timing = measure(call, on, peers)
                cells = "".join(f"{x:9.4f}" for x in timing).replace("nan", "   ")
                print(f"{call.name:<28}{cells}  {cell(timing)}", flush=True)
    print_table(calls, timings)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", help="such as small_linear; by default all")
    parser.add_argument("--calls", nargs="+", help="such as summary; by default all")
    parser.add_argument("--traces", type=Path, help="a folder that keeps the traces between runs")
    arguments = parser.parse_args()
    for library in ("pymc", "bambi"):
        logging.getLogger(library).setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    plt.switch_backend("agg")
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.traces or Path(scratch), scratch, arguments.models, arguments.calls)
