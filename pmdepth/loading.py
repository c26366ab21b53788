"""`load`: the model in a saved file, of whichever kind it is."""

from __future__ import annotations

import os
from typing import Any

from pmdepth.fit.result import PredicateMedian
from pmdepth.model.representative import RepresentativeDraws
from pmdepth.model.saved import DepthFacts, decode_linear_model, read_saved
from pmdepth.votes.saved_kernel import LoadedKernelRule, decode_kernel_rule


def load(path: str | os.PathLike[str]) -> PredicateMedian | LoadedKernelRule:
    """Read a model that `PredicateMedian.save` or `VoteMedian.save` wrote.

    It takes the same rows as the fit that was saved, and gives the same predictions. It has no
    trace, so the tables and plots refuse it, but they take it as one of their ``points``.

    A kernel rule comes back with ``predict``, ``classes``, ``depth``, ``delta``, ``exact`` and
    ``notes``. Any other model is a `PredicateMedian`.

    Examples
    --------
    >>> import pathlib, tempfile, pmdepth as pmd
    >>> fit = pmd.median([[1.0], [2.0], [4.0]], [[1.0]], family="bernoulli")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(pathlib.Path(folder, "median.json"))
    ...     pmd.load(pathlib.Path(folder, "median.json")).predict([[-1.0], [3.0]])
    array([0, 1])
    """
    return read_saved(path, _decode)


def _decode(content: dict[str, Any]) -> PredicateMedian | LoadedKernelRule:
    if "kernel" in content:
        return decode_kernel_rule(content)
    model, facts = decode_linear_model(content), DepthFacts.of_fields(content)
    draws = RepresentativeDraws.decode(content)
    return PredicateMedian(
        **facts._asdict(), set_aside=(), _scorer=model, _problem=None, _saved_draws=draws
    )
