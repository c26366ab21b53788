"""Kernel hypotheses as linear ones, on features that reproduce the kernel's inner products.

Users pickle kernel rules, and a pickle names the module of each class in it. So all of those are
here, and neither the module nor the classes' attributes may be renamed.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

from pmdepth.core.arrays import Array, chunks, dense
from pmdepth.core.layout import Layout
from pmdepth.model.checks import as_numbers, require_finite
from pmdepth.model.columns import Columns
from pmdepth.model.designs import read_design
from pmdepth.model.from_votes import FromVotes
from pmdepth.model.saved import DepthFacts, File, write_fields
from pmdepth.model.saved_terms import decode_classes, encode_classes

Kernel: TypeAlias = Callable[[Array, Array], Array]

#: Landmarks are the rows at which a rule evaluates the kernel. A row is in their span, up to
#: rounding, if its squared distance from it is below this share of the kernel's largest diagonal.
IN_SPAN = 1e-11
#: A kernel counts as being of finite rank if the last landmark takes that distance from above this
#: share to below `IN_SPAN`. If it shrinks gradually instead, the kernel has directions that
#: floating point cannot resolve, and the features do not cover all its hypotheses.
RANK_GAP = 1e-6
#: The penalty on a hypothesis's squared norm, for a kernel whose diagonal averages one.
KERNEL_PENALTY = 1e-2


@dataclass(frozen=True, eq=False)
class GaussianKernel:
    """The Gaussian kernel, with a length scale for each column."""

    lengths: Array

    @classmethod
    def of(cls, matrix: Array) -> Self:
        """Scale the columns so that the squared distance between two rows averages two."""
        sd = matrix.std(axis=0)
        varies = np.ptp(matrix, axis=0) > 0
        return cls(np.where(varies, sd * varies.sum() ** 0.5, np.inf))

    def __call__(self, left: Array, right: Array) -> Array:
        return np.exp(-cdist(left / self.lengths, right / self.lengths, "sqeuclidean"))


@dataclass(frozen=True, eq=False)
class KernelFeatures:
    """Features of a row: a constant, then its coordinates in the span of some landmark rows."""

    kernel: Kernel
    landmarks: Array  # (landmarks, columns)
    factor: Array  # Lower triangular: factor @ a row's coordinates = its kernel with the landmarks.
    complete: bool  # Whether the span holds every row, and so every hypothesis of the kernel.

    @classmethod
    def of(cls, kernel: Kernel, matrix: Array, most: int) -> Self:
        """Pick up to ``most`` landmarks by a pivoted Cholesky factorisation."""
        blocks = [matrix[part] for part in chunks(len(matrix), 1, 128)]
        left = np.concatenate([np.diag(kernel(block, block)) for block in blocks])
        top, mean, last = left.max(), left.mean(), np.inf
        columns = np.zeros((min(most, len(matrix)), len(matrix)))
        chosen: list[int] = []
        while len(chosen) < len(columns) and left.max() > IN_SPAN * abs(top):
            pivot, done = int(left.argmax()), columns[: len(chosen)]
            last = left[pivot]
            column = kernel(matrix, matrix[[pivot]])[:, 0] - done[:, pivot] @ done
            columns[len(chosen)] = column / last**0.5
            left -= column**2 / last
            chosen.append(pivot)
        if not chosen or left.min() < -RANK_GAP * top:
            raise ValueError(
                "The kernel is not positive semi-definite on X, or is zero there, so it is no "
                "inner product. Pass one that is, or leave kernel= out for a Gaussian one."
            )
        factor = np.tril(columns[: len(chosen), chosen].T) * mean**0.5
        complete = bool(left.max() <= IN_SPAN * top and last > RANK_GAP * top)
        return cls(kernel, matrix[chosen], factor, complete)

    def __call__(self, matrix: Array) -> Array:
        inner = self.kernel(matrix, self.landmarks)
        coordinates = solve_triangular(self.factor, inner.T, lower=True).T
        return np.column_stack([np.ones(len(matrix)), coordinates])

    @property
    def penalty(self) -> Array:
        """The quadratic penalty on the features' slopes."""
        return KERNEL_PENALTY * np.eye(len(self.landmarks) + 1)


@dataclass(frozen=True)
class CheckedKernel:
    """The user's kernel, wrapped to check that its result is finite and of the right shape."""

    kernel: Kernel

    def __call__(self, left: Array, right: Array) -> Array:
        inner = as_numbers(self.kernel(left, right), "The kernel")
        if inner.shape != (len(left), len(right)):
            raise ValueError(
                f"kernel(A, B) must have a row for each of A's and a column for each of B's, here "
                f"{(len(left), len(right))}; got {inner.shape}."
            )
        require_finite(inner, "The kernel", [], "Scale the columns of X.")
        return inner


@dataclass(frozen=True, eq=False, repr=False)
class KernelRule(FromVotes):
    """A constant plus a weighted sum of the kernel at some of the rows, for each class."""

    _names: tuple[str, ...]
    _by_name: bool
    _features: KernelFeatures
    _slopes: Array
    _classes: Array

    def predict(self, X: object) -> Array:
        """Predict each row's label."""
        columns = Columns(self._names, self._by_name, False, Layout.plain(len(self._names)), (0.0,))
        matrix = read_design(columns, X).matrix
        parts = chunks(matrix.shape[0], len(self._slopes))
        scores = [self._features(dense(matrix[part])) @ self._slopes for part in parts]
        return self._classes[np.concatenate(scores).argmax(axis=1)]

    def __repr__(self) -> str:
        return f"A kernel expansion on {len(self._features.landmarks):,} of the rows"

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (columns := state.pop("_columns", None)) is not None:  # It was pickled by version 0.1.0.
            state |= {"_names": columns.names, "_by_name": columns.by_name, "metadata": {}}
        vars(self).update(state)


@dataclass(frozen=True, eq=False, repr=False)
class LoadedKernelRule(KernelRule):
    """A kernel rule read from a file, with the depth and notes that were saved with it."""

    depth: float
    predicates: str
    delta: float
    exact: bool
    notes: tuple[str, ...]
    metadata: dict[str, Any]

    @property
    def classes(self) -> Array:
        """The labels of the classes, in the order of the votes."""
        return self._classes.copy()


def write_kernel_rule(
    path: File, rule: KernelRule, facts: DepthFacts, metadata: Mapping[str, Any]
) -> None:
    """Write a rule of the built-in kernel, and refuse any other."""
    features = rule._features
    if not isinstance(features.kernel, GaussianKernel):
        raise ValueError(
            "A rule with a kernel of your own cannot be saved as JSON, because the file holds no "
            "code. Leave kernel= out for the Gaussian one, or store the hypothesis by pickle."
        )
    classes, class_type = encode_classes(rule._classes)
    # The triangular factor is kept apart from the slopes: their product would round differently.
    landmarks = zip(features.landmarks, rule._slopes[1:], features.factor, strict=True)
    fields = {
        "kernel": "gaussian",
        "classes": classes,
        "class_type": class_type,
        **facts._asdict(),
        "columns": list(rule._names),
        "match_by_name": bool(rule._by_name),
        "lengths": [x if np.isfinite(x) else None for x in features.kernel.lengths.tolist()],
        "intercepts": rule._slopes[0].tolist(),
        "landmarks": [
            {"row": row.tolist(), "slopes": slopes.tolist(), "factor": factor[: at + 1].tolist()}
            for at, (row, slopes, factor) in enumerate(landmarks)
        ],
    }
    write_fields(path, fields, metadata, "Pass fewer columns.")


def decode_kernel_rule(content: dict[str, Any]) -> LoadedKernelRule:
    """Read the fields that `write_kernel_rule` wrote."""
    if content["kernel"] != "gaussian":
        raise ValueError(f"there is no kernel {content['kernel']!r}")
    names, landmarks = tuple(content["columns"]), content["landmarks"]
    classes = decode_classes(content["classes"], content["class_type"])
    lengths = np.array([np.inf if x is None else x for x in content["lengths"]], dtype=float)
    rows = np.array([x["row"] for x in landmarks], dtype=float)
    slopes = np.array([content["intercepts"], *(x["slopes"] for x in landmarks)], dtype=float)
    if not rows.shape[1:] == lengths.shape == (len(names),) or slopes.shape[1:] != classes.shape:
        raise ValueError("its landmarks do not fit its columns and classes")
    factor = np.zeros((len(rows), len(rows)))
    factor[np.tril_indices(len(rows))] = [cell for x in landmarks for cell in x["factor"]]
    return LoadedKernelRule(
        names,
        content["match_by_name"],
        KernelFeatures(GaussianKernel(lengths), rows, factor, complete=False),
        slopes,
        classes,
        *DepthFacts.of_fields(content),
        content["metadata"],
    )
