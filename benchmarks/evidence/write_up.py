"""The study's runs as Markdown tables and a figure."""

import matplotlib.pyplot as plt
import numpy as np

NAMES = {
    "predicate_median": "predicate median",
    "map": "MAP",
    "mean": "mean",
    "marginal_median": "marginal median",
    "best_draw": "best draw",
    "bayes_point": "Bayes point",
    "fit_to_predictive": "fit to the predictive",
    "posterior": "full posterior",
}
MEASURES = {
    "against_vote": ("Against the vote, %", 100, 2),
    "error": ("Error, %", 100, 1),
    "log_loss": ("Log loss", 1, 3),
}
SETTINGS = ["clean", "Cauchy prior, separated", "stuck chain", "ADVI"]


def mean_and_error(values):
    """Return the mean over runs, and its standard error from the splits within data and size."""
    cells = values.groupby(["data", "size"])
    variance = cells.var().fillna(values.var())
    return values.mean(), np.sqrt((variance * cells.size()).sum()) / len(values)


def tables(frame):
    lines = []
    for setting in SETTINGS:
        runs = frame[frame["setting"] == setting].set_index(["estimator", "data", "size", "split"])
        runs = runs.sort_index()
        ours = runs.loc["predicate_median"]
        heads = [head for head, _, _ in MEASURES.values()]
        heads.insert(1, "Less the median's")
        lines += [f"## {setting[0].upper()}{setting[1:]} ({len(ours)} runs)", ""]
        lines += ["| Estimator | " + " | ".join(heads) + " |", "|---" * 5 + "|"]
        for estimator, name in NAMES.items():
            own = runs.loc[estimator]
            cells = [_cell(own[key], *form) for key, (_, *form) in MEASURES.items()]
            gap = _cell(own["against_vote"] - ours["against_vote"], 100, 2, "+")
            cells.insert(1, "" if estimator == "predicate_median" else gap)
            lines.append(f"| {name} | " + " | ".join(cells) + " |")
        lines.append("")
    return "\n".join(lines)


def _cell(values, scale, digits, sign=""):
    mean, error = mean_and_error(scale * values)
    return f"{mean:{sign}.{digits}f} ± {error:.{digits}f}"


def figure(frame):
    fig, axes = plt.subplots(1, 4, figsize=(11, 3.6), sharey=True, layout="constrained")
    for ax, setting in zip(axes, SETTINGS, strict=True):
        runs = frame[frame["setting"] == setting].set_index(["data", "size", "split"])
        for step, (size, marker) in enumerate(zip(sorted(set(frame["size"])), "osD", strict=True)):
            part = runs.xs(size, level="size", drop_level=False)
            points = [
                mean_and_error(100 * part[part["estimator"] == x]["against_vote"]) for x in NAMES
            ]
            mean, error = np.transpose(points)
            places = np.arange(len(NAMES)) + 0.24 * (step - 1)
            color = plt.cm.viridis(0.35 * step)
            ax.errorbar(mean, places, xerr=error, fmt=marker, ms=4, color=color, label=size)
        ax.axhspan(-0.5, 0.5, color="0.93", zorder=0)
        ax.set(title=setting, xlim=(0, None))
    axes[0].set_yticks(range(len(NAMES)), NAMES.values())
    axes[0].set_ylim(len(NAMES) - 0.5, -0.5)
    fig.legend(*axes[0].get_legend_handles_labels(), title="training rows", loc="outside right")
    fig.supxlabel("test rows decided against the reference vote, % (each panel has its own scale)")
    return fig


def write_up(frame, folder):
    (folder / "tables.md").write_text(tables(frame), encoding="utf-8")
    figure(frame).savefig(folder / "against_vote.png", dpi=110)
