"""What do the draws add to one vector of coefficients? Writes docs/evidence/uncertainty.md."""

import logging
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from posteriors import clean_splits
from scipy.special import expit

import pmdepth as pmd

RATIOS = (4, 19)
WRONG_UNITS = 100


def scores(split, proba, decided):
    """Score probabilities, and decisions by ratio of costs, against all the NUTS draws."""
    exact = expit(split.draws @ split.X_test.T).mean(axis=(0, 1))
    found = {"error": np.nan, "loss": np.nan}
    if proba is not None:
        ours, best = (
            -np.log(np.where(split.y_test, p, 1 - p).clip(1e-15)).mean() for p in (proba, exact)
        )
        found = {"error": np.abs(proba - exact).max(), "loss": ours / best - 1}
    for ratio in RATIOS:
        cost = np.where(decided(ratio), 1 - exact, ratio * exact).sum()
        found[ratio] = cost / np.minimum(1 - exact, ratio * exact).sum() - 1
    return found


def by_draws(split, fit):
    def decided(ratio):
        return fit.decide(split.X_test, {"false_negative": ratio, "false_positive": 1})

    return scores(split, fit.predictive(split.X_test)["mean"].to_numpy(), decided)


def one_split(split):
    def median(draws=split.draws, **options):
        return pmd.median(draws, split.rows, family="bernoulli", progressbar=False, **options)

    fit, new = median(), split.X_test
    proba, exact = expit(fit.linear_predictor(new)), expit(split.draws @ new.T).mean(axis=(0, 1))
    table = fit.predictive(new)
    some = np.random.default_rng(0).permutation(split.draws.reshape(-1, new.shape[1]))[:250]
    random = expit(new @ some.T).mean(axis=1)
    methods = {
        "`predict` at the matching threshold": scores(
            split, None, lambda r: median(threshold=1 / (1 + r)).predict(new)
        ),
        "The median's own probability, cut at that threshold": scores(
            split, proba, lambda r: proba > 1 / (1 + r)
        ),
        "250 random draws": scores(split, random, lambda r: random > 1 / (1 + r)),
        "`predict_proba` and `decide`": by_draws(split, fit),
        "The same from ADVI": by_draws(split, median(split.advi)),
    }
    scaled = new * np.r_[1, [WRONG_UNITS] * (new.shape[1] - 1)]
    other = {
        "draws": table.attrs["draws"],
        "relative": np.abs(table["mean"] / exact - 1)[exact > 1e-9].max(),
        "total": abs(table["mean"].sum() / exact.sum() - 1),
        "ordinary": table["unfamiliar"].mean(),
        "scaled": fit.predictive(scaled)["unfamiliar"].mean(),
    }
    return pd.DataFrame(methods).T, other


def write_up(results):
    runs = pd.concat(dict(enumerate(methods for methods, _ in results)))
    other = pd.DataFrame([other for _, other in results])
    lines = [
        "| Method | Worst error in a probability | Excess log loss | Excess cost, 4:1 | 19:1 |",
        "|---" * 5 + "|",
    ]
    for name, own in runs.groupby(level=1, sort=False):
        forms = {"error": ".3f", "loss": ".1%"} | dict.fromkeys(RATIOS, ".2%")
        cells = [
            "" if own[key].isna().all() else f"{own[key].mean():{form}} ({own[key].max():{form}})"
            for key, form in forms.items()
        ]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    lines += [
        "",
        f"Each cell is the mean over {len(results)} posteriors, with the worst in brackets. "
        f"`predict_proba` used {other['draws'].min():,} to {other['draws'].max():,} draws. At "
        f"worst it was off by {other['relative'].max():.0%} of a probability, and by "
        f"{other['total'].max():.1%} of a total. Of "
        f"ordinary test rows {other['ordinary'].mean():.1%} were unfamiliar (at worst "
        f"{other['ordinary'].max():.1%}), and of the same rows in units {WRONG_UNITS} times "
        f"smaller never fewer than {other['scaled'].min():.0%}.",
    ]
    path = Path(__file__).parents[2] / "docs" / "evidence" / "uncertainty.md"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def main(splits):
    warnings.simplefilter("ignore")  # A poor approximation is warned about, as it should be.
    logging.disable(logging.INFO)
    write_up([one_split(split) for split in splits])


if __name__ == "__main__":
    main(clean_splits())
