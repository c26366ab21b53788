"""`load`: the model in a saved file, of whichever kind it is."""

from dataclasses import replace
from typing import Any

from pmdepth.model.base import Model
from pmdepth.model.linear_model import decode_model
from pmdepth.model.saved import File, read_saved
from pmdepth.progress import with_progress
from pmdepth.votes.kernels import LoadedKernelRule, decode_kernel_rule


@with_progress("Loading")
def load(path: File, *, progressbar: bool = True) -> Model | LoadedKernelRule:
    """Read a model that `LinearModel.save` or `VoteMedian.save` wrote, from a path or an open file.

    The model takes the same rows as the fit that was saved, and gives the same predictions. It has
    no trace, so tables and plots refuse it as a fit, but a `LinearModel` may be in ``points``.

    A kernel rule comes back with ``predict``, ``classes``, ``depth``, ``delta``, ``exact``,
    ``notes`` and ``metadata``. A linear model is a `LinearModel`. One that is not linear has the
    same attributes and methods, but refuses those that need a design, such as ``explain``.

    A call on the model shows a progress bar once it has run for 1.5 seconds, unless
    ``progressbar`` is False.

    Examples
    --------
    >>> import pathlib, tempfile, pmdepth as pmd
    >>> fit = pmd.median([[1.0], [2.0], [4.0]], [[1.0]], family="bernoulli")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(pathlib.Path(folder, "median.json"))
    ...     pmd.load(pathlib.Path(folder, "median.json")).predict([[-1.0], [3.0]])
    array([0, 1])
    """
    model = read_saved(path, _decode)
    return replace(model, _progressbar=progressbar) if isinstance(model, Model) else model


def _decode(content: dict[str, Any]) -> Model | LoadedKernelRule:
    return decode_kernel_rule(content) if "kernel" in content else decode_model(content)
