"""How often does `monitor` raise an alert? Writes docs/evidence/monitoring.md.

Each run fits a model to one part of a data set, saves it and loads it. The other part is monitored
as it is, and after each of some changes. A posterior is Laplace's approximation, with the scales of
the group effects held at their true values.
"""

import io
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from arviz_base import from_dict
from scipy.special import expit, softmax
from sklearn import datasets

import pmdepth as pmd

#: The tests were developed on seeds below these.
SEEDS = range(5000, 5060)

N_DRAWS, PRIOR_SD = 400, 2.5

NONE, NONE_WITH_Y = "None", "None, with outcomes"
INPUT = "An input moves 1 standard deviation"
GROUP_INPUT = "An input that is constant within groups does so"
SCORE = "All inputs move, raising the score by 0.75 of its standard deviation"
STUCK = "An indicator of 15% of the rows is stuck at 0"
RARE_LEVEL = "A level of 2% of the rows becomes three times as common"
RARE_PREDICTED = "So does a class that is predicted for 1% to 4%"
RARE_OUTCOME = "So does an outcome of about 3%"
OUTCOME = "The outcomes move: odds times 4, a mean times 1.5, or by 0.5 of their scatter"
WILD = "The same, and three outcomes are 999, -999 and 1e9"
NOISE = "The outcomes scatter twice as widely"
CHANGES = (NONE, NONE_WITH_Y, INPUT, GROUP_INPUT, SCORE, STUCK, RARE_LEVEL, RARE_PREDICTED)
CHANGES += (RARE_OUTCOME, OUTCOME, WILD, NOISE)


def laplace_draws(rng, X, y, family, sds=PRIOR_SD, sigma=1.0):
    """Return draws of a generalised linear model's coefficients, under normal priors."""
    beta, prior = np.zeros(X.shape[1]), np.diag(np.broadcast_to(sds, X.shape[1]) ** -2.0)
    for _ in range(1 if family == "gaussian" else 25):
        eta = X @ beta
        mean = {"gaussian": np.asarray, "bernoulli": expit}.get(family, np.exp)(eta)
        # This is the working weight and score. A count has negative binomial scatter.
        weight, score = {
            "gaussian": (sigma**-2 + 0 * mean, (y - mean) / sigma**2),
            "bernoulli": (mean * (1 - mean), y - mean),
            "negativebinomial": (mean / (1 + mean / 2), (y - mean) / (1 + mean / 2)),
        }[family]
        precision = X.T * weight @ X + prior
        step = np.linalg.solve(precision, X.T @ score - prior @ beta)
        beta += step if family == "gaussian" else step / max(abs(step).max(), 1)
    noise = rng.normal(size=(len(beta), N_DRAWS))
    return beta + np.linalg.solve(np.linalg.cholesky(precision).T, noise).T


def shipped(draws, *rows, **options):
    if isinstance(draws, dict):
        draws = from_dict({"posterior": {name: x[None] for name, x in draws.items()}})
    file = io.StringIO()
    pmd.median(draws, *rows, progressbar=False, **options).save(file)
    return pmd.load(io.StringIO(file.getvalue()))


def jittered(rng, value, n_rows):
    """Return draws of a scale that is estimated from so many rows."""
    return value * np.exp(rng.normal(0, (2 * n_rows) ** -0.5, N_DRAWS))


def with_wild(rng, y):
    y = np.array(y, float)
    y[rng.choice(len(y), 3, replace=False)] = 999, -999, 1e9
    return y


def with_odds_times(rng, y, chances, factor):
    """Turn as many zeros to ones as multiplies the odds of a row with these chances."""
    raised = factor * chances / (1 + (factor - 1) * chances)
    return np.maximum(y, rng.random(len(y)) < (raised - chances) / (1 - chances).clip(min=1e-12))


def tripled(rng, fit, label, n_rows):
    """Simulate rows for three times as many of which the model predicts this class."""
    rows = simulated(rng, 20 * n_rows)
    marked = fit.predict(rows) == label
    weights = np.where(marked, 3, (1 - 3 * marked.mean()) / (1 - marked.mean()))
    return rows.sample(n_rows, replace=True, weights=weights, random_state=rng, ignore_index=True)


def moved_inputs(fit, new, names, slopes, options=None):
    """Return the changes that move the first of these inputs, and all of them."""
    sds, scores = new[names].std(), fit.linear_predictor(new, **options or {})
    steps = np.sign(slopes) * sds * 0.75 * scores.std() / (abs(slopes) @ sds)
    return {
        INPUT: (new.assign(**{names[0]: new[names[0]] + sds.iloc[0]}), None),
        SCORE: (new.assign(**(new[names] + steps)), None),
    }


def halves(rng, X, y):
    """Standardise a data set, add an indicator, and split it at random."""
    X = pd.DataFrame((X - X.mean(axis=0)) / X.std(axis=0)).add_prefix("x")
    names, X = list(X), X.assign(one=1.0, flag=1.0 * (rng.random(len(X)) < 0.15))
    first, second = np.array_split(rng.permutation(len(X)), 2)
    return names, X.iloc[first], y[first], X.iloc[second], y[second]


def real_classes(load, rng):
    names, X, y, new, seen = halves(rng, *load())
    fit = shipped(laplace_draws(rng, X.to_numpy(), y, "bernoulli"), X, family="bernoulli")
    cases = {NONE: (new, None), NONE_WITH_Y: (new, seen), STUCK: (new.assign(flag=0.0), None)}
    cases |= moved_inputs(fit, new, names, fit.vector[:-2])
    # These classes are nearly separable, so the odds are those of the whole batch.
    return fit, cases | {OUTCOME: (new, with_odds_times(rng, seen, seen.mean(), 4))}


def tumours():
    return datasets.load_breast_cancer(return_X_y=True)


def digits():
    X, y = datasets.load_digits(return_X_y=True)
    return X.reshape(-1, 4, 2, 4, 2).mean(axis=(2, 4)).reshape(-1, 16), y % 2


def rare_digit(rng):
    """A quarter of the fours are kept, and are to be told from the other digits."""
    X, y = digits()[0], datasets.load_digits().target == 4
    kept = ~y | (rng.random(len(y)) < 0.25)
    _, rows, outcomes, new, seen = halves(rng, X[kept], 1 * y[kept])
    fit = shipped(
        laplace_draws(rng, rows.to_numpy(), outcomes, "bernoulli"), rows, family="bernoulli"
    )
    more = np.maximum(seen, rng.random(len(seen)) < 2 * y[kept].mean())
    return fit, {NONE: (new, None), NONE_WITH_Y: (new, seen), RARE_OUTCOME: (new, more)}


def diabetes(rng):
    X, y = datasets.load_diabetes(return_X_y=True)
    names, X, y, new, seen = halves(rng, X, y / y.std())
    sigma = np.sqrt(np.linalg.lstsq(X, y)[1].item() / (len(X) - X.shape[1]))
    draws = laplace_draws(rng, X.to_numpy(), y, "gaussian", sigma=sigma)
    with pm.Model(coords={"column": list(X)}) as model:
        mean = pm.Data("X", X, dims=("row", "column")) @ pm.Normal("b", 0, PRIOR_SD, dims="column")
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    fit = shipped({"b": draws, "sigma": jittered(rng, sigma, len(X))}, model=model)
    cases = {NONE: (new, None), NONE_WITH_Y: (new, seen), STUCK: (new.assign(flag=0.0), None)}
    cases |= moved_inputs(fit, new, names, draws.mean(axis=0)[:-2])
    return fit, cases | moved_outcomes(rng, new, seen, fit.predict(new), sigma)


def moved_outcomes(rng, new, seen, means, scatter):
    moved = seen + rng.choice([-0.5, 0.5]) * scatter
    wider = means + 2 * (seen - means)
    return {OUTCOME: (new, moved), WILD: (new, with_wild(rng, moved)), NOISE: (new, wider)}


def simulated(rng, n_rows):
    """Return independent rows, with a skewed input, an indicator and a rare indicator."""
    columns = {"x0": rng.normal(size=n_rows), "x1": rng.normal(size=n_rows)}
    columns |= {"x2": rng.lognormal(0, 0.7, n_rows) - 1.3, "one": 1.0}
    return pd.DataFrame(columns).assign(
        flag=1.0 * (rng.random(n_rows) < 0.15), rare=1.0 * (rng.random(n_rows) < 0.02)
    )


def independent_cases(rng, fit, new, seen):
    cases = {NONE: (new, None), NONE_WITH_Y: (new, seen), STUCK: (new.assign(flag=0.0), None)}
    return cases | {RARE_LEVEL: (new.assign(rare=1.0 * (rng.random(len(new)) < 0.06)), None)}


def counts(rng):
    """The fit is given only the draws and the family, so it does not know the distribution."""
    X, new, slopes = (
        simulated(rng, 2000),
        simulated(rng, 1000),
        np.array([0.4, -0.3, 0.2, 1, 0.3, 0]),
    )

    def outcomes(rows, factor=1.0):
        return rng.negative_binomial(2, 2 / (2 + factor * np.exp(rows @ slopes)))

    draws = laplace_draws(rng, X.to_numpy(), outcomes(X), "negativebinomial")
    fit, moved = (
        shipped(draws, X, family="negativebinomial"),
        outcomes(new, 1.5 ** rng.choice([-1, 1])),
    )
    cases = independent_cases(rng, fit, new, outcomes(new))
    cases |= moved_inputs(fit, new, ["x0", "x1", "x2"], slopes[:3])
    return fit, cases | {OUTCOME: (new, moved), WILD: (new, with_wild(rng, moved))}


def amounts(rng):
    X, new, slopes = (
        simulated(rng, 2000),
        simulated(rng, 1000),
        np.array([0.4, -0.3, 0.2, 1, 0.3, 0]),
    )
    logs = rng.normal(X @ slopes)
    with pm.Model(coords={"column": list(X)}) as model:
        mean = pm.Data("X", X, dims=("row", "column")) @ pm.Normal("b", 0, PRIOR_SD, dims="column")
        pm.LogNormal("y", mean, pm.HalfNormal("sigma"), observed=np.exp(logs))
    draws = {
        "b": laplace_draws(rng, X.to_numpy(), logs, "gaussian"),
        "sigma": jittered(rng, 1, 2000),
    }
    fit, seen = shipped(draws, model=model), rng.lognormal(new @ slopes)
    moved = seen * 1.5 ** rng.choice([-1, 1])
    cases = {OUTCOME: (new, moved), WILD: (new, with_wild(rng, moved))}
    cases[NOISE] = new, rng.lognormal(new @ slopes, 2)
    return fit, independent_cases(rng, fit, new, seen) | cases


def rare_event(rng):
    X, new, slopes = (
        simulated(rng, 4000),
        simulated(rng, 2000),
        np.array([2, -1.5, 0.3, -6, 0.3, 0]),
    )
    y, seen = (1 * (rng.random(len(x)) < expit(x @ slopes)) for x in (X, new))
    fit = shipped(laplace_draws(rng, X.to_numpy(), y, "bernoulli"), X, family="bernoulli")
    cases = independent_cases(rng, fit, new, seen)
    cases |= moved_inputs(fit, new, ["x0", "x1", "x2"], slopes[:3])
    cases[RARE_PREDICTED] = tripled(rng, fit, 1, len(new)), None
    more = np.maximum(seen, rng.random(len(new)) < 2 * y.mean())
    return fit, cases | {RARE_OUTCOME: (new, more)}


def three_classes(rng):
    """The draws are scattered about an estimate as far as that is from the true slopes."""
    X, new, slopes = simulated(rng, 4000), simulated(rng, 2000), np.zeros((6, 3))
    slopes[[0, 1, 3], [1, 2, 2]] = 1, 3, -5.5
    draws = rng.normal(rng.normal(slopes, 0.05), 0.05, (N_DRAWS, 6, 3))
    fit, chances = shipped(draws, X, family="categorical"), softmax(new.to_numpy() @ slopes, axis=1)
    seen = rng.multinomial(1, chances).argmax(axis=1)
    more = np.where(rng.random(len(new)) < 2 * chances[:, 2].mean(), 2, seen)
    cases = independent_cases(rng, fit, new, seen) | {RARE_OUTCOME: (new, more)}
    return fit, cases | {RARE_PREDICTED: (tripled(rng, fit, 2, len(new)), None)}


def visits(rng, family="gaussian", unseen=False, crossed=False):
    """The fit has 200 patients, and a batch 80, each with about 12 visits in very unequal numbers.

    If crossed, the fit has 30 doctors too, and a batch has 15 of them.
    """
    ages, own, theirs = rng.normal(size=400), rng.normal(0, 0.7, 400), rng.normal(0, 0.4, 30)
    names, slopes = (
        ["x0", "x1", "age", "one", "flag", "rare"],
        np.array([0.6, -0.6, 0.5, -1, 0.3, 0]),
    )

    def sample(patients, doctors):
        patient = np.repeat(patients, rng.geometric(1 / 12, len(patients)))
        rows = simulated(rng, len(patient)).assign(age=ages[patient])[names].assign(patient=patient)
        rows = rows.assign(doctor=rng.choice(doctors, len(rows)))
        eta = (rows[names] @ slopes + own[patient] + crossed * theirs[rows["doctor"]]).to_numpy()
        noise = rng.normal if family == "gaussian" else rng.logistic
        return rows, eta, noise(eta) if family == "gaussian" else 1 * (noise(eta) > 0)

    X, _, y = sample(np.arange(200), np.arange(30))
    scales = {"patient": (200, 0.7)} | ({"doctor": (30, 0.4)} if crossed else {})
    design = np.hstack([X[names], *(np.eye(size)[X[x]] for x, (size, _) in scales.items())])
    sds = np.concatenate([[PRIOR_SD] * 6, *([sd] * size for size, sd in scales.values())])
    parts = np.split(laplace_draws(rng, design, y, family, sds), [6, 206], axis=1)
    draws = {"b": parts[0]}
    with pm.Model(coords={"column": names}) as model:
        b = pm.Normal("b", 0, PRIOR_SD, dims="column")
        eta = pm.Data("X", X[names], dims=("row", "column")) @ b
        for (name, (size, sd)), values in zip(scales.items(), parts[1:], strict=False):
            effects = pm.Normal(f"of_{name}", 0, pm.HalfNormal(f"sd_{name}"), shape=size)
            eta += effects[pm.Data(name, X[name].to_numpy())]
            draws |= {f"of_{name}": values, f"sd_{name}": jittered(rng, sd, size)}
        if family == "gaussian":
            pm.Normal("y", eta, pm.HalfNormal("sigma"), observed=y)
            draws["sigma"] = jittered(rng, 1, len(y))
        else:
            pm.Bernoulli("y", logit_p=eta, observed=y)
    fit, options = shipped(draws, model=model), {"new_groups": "population"}
    patients = rng.choice(200, 80, replace=False) + 200 * unseen
    new, eta, seen = sample(patients, rng.choice(30, 15, replace=False))
    cases = independent_cases(rng, fit, new, seen)
    cases |= moved_inputs(fit, new, names[:3], slopes[:3], options)
    cases[GROUP_INPUT] = new.assign(age=new["age"] + 1), None
    if family == "bernoulli":
        return fit, cases | {OUTCOME: (new, with_odds_times(rng, seen, expit(eta), 4))}
    means = fit.predict(new, **options)
    return fit, cases | moved_outcomes(rng, new, seen, means, np.std(seen - means))


SETTINGS = {
    "Real": {
        "tumours": partial(real_classes, tumours),
        "odd digits": partial(real_classes, digits),
        "a rare digit": rare_digit,
        "diabetes": diabetes,
    },
    "Simulated": {
        "counts": counts,
        "amounts": amounts,
        "a rare event": rare_event,
        "three classes": three_classes,
    },
    "Grouped": {
        "known groups": visits,
        "unseen groups": partial(visits, unseen=True),
        "crossed groups": partial(visits, crossed=True),
        "unseen groups, two classes": partial(visits, family="bernoulli", unseen=True),
    },
}


def alerts(seeds):
    """Return a row for each change in each run."""
    each = [(kind, *x) for kind, settings in SETTINGS.items() for x in settings.items()]
    found = []
    for number, (kind, name, setting) in enumerate(each):
        for seed in seeds:
            fit, cases = setting(np.random.default_rng([number, seed]))
            for change, case in cases.items():
                alert = pmd.monitor(fit, *case, new_groups="population").attrs["alert"]
                found.append((kind, name, change, alert))
    return pd.DataFrame(found, columns=["kind", "setting", "change", "alert"])


def write_up(runs):
    lines = [f"| Change | {' | '.join(SETTINGS)} | All | Worst setting |", "|---" * 6 + "|"]
    for change in CHANGES:
        own = runs[runs["change"] == change]
        rates = own.groupby("setting", sort=False)["alert"].mean()
        worst = rates.idxmax() if change in (NONE, NONE_WITH_Y) else rates.idxmin()
        kinds = own.groupby("kind")["alert"].mean()
        cells = [f"{kinds[x]:.1%}" if x in kinds else "" for x in SETTINGS]
        cells.append(f"{own['alert'].mean():.1%} of {len(own)}")
        cells.append(f"{rates[worst]:.1%}, {worst}" if rates.nunique() > 1 else "")
        lines.append(f"| {change} | {' | '.join(cells)} |")
    count = runs.groupby(["setting", "change"]).size().max()
    note = f"Each cell is the share of the runs with an alert. Each setting has {count} runs."
    return "\n".join([*lines, "", note, ""])


def main(seeds=SEEDS):
    warnings.simplefilter("ignore")
    return write_up(alerts(seeds))


if __name__ == "__main__":
    path = Path(__file__).parents[2] / "docs" / "evidence" / "monitoring.md"
    path.write_text(main(), encoding="utf-8")
