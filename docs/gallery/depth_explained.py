"""The picture of a predicate, a vote and a depth, for the README and the tutorial."""

import matplotlib.pyplot as plt
import numpy as np

# Each draw, and each candidate model, says yes to the doses above a cut of its own.
doses = np.array([2, 4, 6, 8])
draws = np.array([1.5, 3.0, 3.5, 4.5, 4.8, 5.0, 5.2, 5.5, 6.5, 7.5])
models = {"Another\nmodel": 7.0, "The predicate\nmedian": 5.0}

votes = doses[:, None] > draws
shares = {name: (votes == (doses > cut)[:, None]).mean(axis=1) for name, cut in models.items()}

BLUE, PALE, ORANGE, GREY = "#0072b2", "#e3e3e3", "#c44e00", "#555555"
figure, axes = plt.subplots(figsize=(11, 4.1), layout="constrained")
axes.set(xlim=(-5.9, 21.2), ylim=(4.7, -3.3))
axes.axis("off")


def write(x, y, text, **style):
    axes.text(x, y, text, **{"ha": "center", "va": "center", "size": 12} | style)


def answer(x, y, yes, marker="o"):
    axes.plot(x, y, marker, markersize=26, color=BLUE if yes else PALE)
    write(x, y, "yes" if yes else "no", size=10, color="white" if yes else "black")


def heading(x, title, meaning):
    write(x, -2.9, title, size=16, weight="bold")
    write(x, -2.15, meaning, color=GREY)


heading(-3.2, "Predicate", "a question about a row")
heading(4.5, "Vote", "how the posterior's draws answer it")
heading(15.5, "Depth", "the share of draws that agree, on the worst row")
write(4.5, -0.85, f"{len(draws)} draws, one in each column", size=11, color=GREY)
for row, dose in enumerate(doses):
    write(-3.2, row, f"Does dose {dose} cure?")
    for column, yes in enumerate(votes[row]):
        answer(column, row, yes)

for left, (name, cut) in zip((11.4, 16.4), models.items(), strict=True):
    write(left + 1.5, -1.05, name, size=11, weight="bold")
    for row, share in enumerate(shares[name]):
        worst = {"color": ORANGE, "weight": "bold"} if share == shares[name].min() else {}
        answer(left, row, doses[row] > cut, marker="s")
        write(left + 0.7, row, f"{share:.0%} agree", ha="left", **worst)
    axes.plot([left - 0.5, left + 3.7], [3.65, 3.65], color=GREY, linewidth=1)
    write(left + 1.6, 4.15, f"depth {shares[name].min():.1f}", size=15, color=ORANGE, weight="bold")

if __name__ == "__main__":
    figure.savefig(__file__.removesuffix(".py") + ".png", dpi=90, pil_kwargs={"optimize": True})
