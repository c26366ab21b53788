"""Reasons to distrust a median: chains that disagree or mix slowly, and a low depth."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pmdepth.core.chains import ChainDisagreement, Chains, chain_disagreement
from pmdepth.core.linear_draws import LinearDraws
from pmdepth.core.predicates import LinearPredicates
from pmdepth.core.subset import SUBSET_SIZE
from pmdepth.fit.problem import Problem
from pmdepth.messages import joined
from pmdepth.model.linear_predictor import LinearPredictor
from pmdepth.readers.model_data import ModelData

#: The mean of a log-concave posterior has at least this depth (Theorem 6), so the median does too.
DEEP = 1 / math.e

#: With fewer effective draws, the standard error of a share of the draws can exceed 0.05.
LOW_ESS = 100

#: Chains mix slowly if the number of draws exceeds this many times their effective sample size.
SLOW = 10


class Doubts(NamedTuple):
    """The reasons not to take the depths at face value. A field is None if it does not apply."""

    draws: int  # The number of draws.
    divergences: int | None = None  # The number of them that ended in a divergence.
    weights: str | None = None  # Why the importance weights are unreliable.
    chains: ChainDisagreement | None = None
    effective_draws: float | None = None  # The effective sample size, if slow mixing makes it low.


def cautions(problem: Problem, depth: float) -> list[str]:
    """Return warnings about chains that disagree, too few draws, and a low depth."""
    return warnings_for(problem, disagreeing_chains(problem), depth)


def disagreeing_chains(problem: Problem, on_values: bool = False) -> ChainDisagreement | None:
    """Return the chains that vote unlike the others, or ``on_values`` whose predictors differ."""
    about_mean = on_values or problem.predicates == "value"
    return chain_disagreement(problem.posterior, problem.chains, problem.subset, about_mean)


def disagreeing_on_parameters(data: ModelData) -> ChainDisagreement | None:
    """Return the chains that differ in a parameter other than the main linear predictor.

    Those are the auxiliary parameters on which the mean depends, and any other linear predictors.
    """
    needed = (x for name, x in data.auxiliary.items() if name in data.family.auxiliary)
    each = [(x[..., None], LinearPredicates(np.ones((1, 1)), np.zeros(1))) for x in needed]
    for other in data.parameters.values():
        rows = other.design.take(slice(None, None, len(other.design) // SUBSET_SIZE + 1))
        rows = replace(rows, offset=np.zeros(rows.offset.shape))
        if isinstance(other.predictor, LinearPredictor):
            each.append((other.draws, other.linear.predicates(rows, np.eye(1))))
            continue
        # The values on a few rows take the place of coefficients.
        rows, flat = rows.take(slice(None, None, len(rows) // 32 + 1)), np.concatenate(other.draws)
        values = other.predictor.values(rows, flat)[..., 0].T.reshape(*other.draws.shape[:2], -1)
        each.append((values, LinearPredicates(np.eye(len(rows)), np.zeros(len(rows)))))
    for draws, predicates in each:
        posterior, chains = LinearDraws.of(draws, data.weights), Chains.of(draws, data.weights)
        if found := chain_disagreement(posterior, chains, predicates, True):
            return found
    return None


def warnings_for(problem: Problem, apart: ChainDisagreement | None, depth: float) -> list[str]:
    """Return the warnings for disagreeing chains in ``apart``, too few draws or low depth."""
    texts = []
    if apart is not None:
        verb = "votes" if len(apart.chains) == 1 else "vote"
        texts.append(
            f"{named(apart.chains).capitalize()} {verb} differently from {named(apart.others)} "
            f"(counting from 0), by up to {apart.gap:.0%} of the vote on a row. The chains have "
            "not mixed: check R-hat and the trace plot, then sample again. If "
            f"{named(apart.chains)} got stuck, keep the rest with: "
            f"{problem.chain_selection.format(apart.others)}"
        )
    posterior = problem.posterior
    rank, varying = posterior.rank, np.count_nonzero(posterior.reach)
    if len(posterior.draws) == 1:
        texts.append("There is only one draw, which is its own median. Pass the whole posterior.")
    elif rank < varying and rank == posterior.n_distinct - 1:
        texts.append(
            f"The draws span only {rank} of the {varying} dimensions in which the coefficients "
            "vary, and the median is sought within those. Take more draws."
        )
    if depth < DEEP:
        texts.append(
            f"No deep hypothesis was found: the median's depth is {depth:.3f}, below the 1/e = "
            f"{DEEP:.3f} that every log-concave posterior reaches. The posterior has several "
            "modes or a curved ridge, or too few draws. No single model stands for it: predict "
            "with all the draws, or see pmd.contested for the rows at fault."
        )
    return texts


def slow_mixing(problem: Problem, effective: float) -> list[str]:
    """Return a warning if autocorrelation makes the effective sample size ``effective`` low."""
    size = problem.chains.size
    if size < LOW_ESS or effective >= min(LOW_ESS, size / SLOW):
        return []
    return [
        f"The chains mix slowly: on the slowest row the effective sample size is {effective:.0f}, "
        "so the depths, their errors and their bounds are all rough. Sample for longer, or "
        "reparameterise the model."
    ]


def named(chains: Sequence[int]) -> str:
    """Name chains by their positions, as in "chains 1 and 4"."""
    return f"chain{'s' * (len(chains) > 1)} {joined(map(str, chains))}"
