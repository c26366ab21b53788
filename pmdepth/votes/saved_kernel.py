"""A kernel rule in the saved file. The manual's reference lists the fields."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from pmdepth.model.saved import DepthFacts, File, write_fields
from pmdepth.model.saved_terms import decode_classes, encode_classes
from pmdepth.votes.kernels import GaussianKernel, KernelFeatures, KernelRule, LoadedKernelRule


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
