"""Keep what users pickled with version 0.1.0 loading: kernel rules, and Pipelines from rows.

A pickle names the module of each class and function in it. Importing pmdepth enters those names
where `pickle.load` looks for them.
"""

import sys
from types import ModuleType
from typing import Any

from scipy import sparse

from pmdepth.core import layout
from pmdepth.model import columns, expressions, terms
from pmdepth.model.designs import Design, read_design
from pmdepth.model.frames import as_table
from pmdepth.model.input_rows import InputRows
from pmdepth.votes import kernels, linear, saved_kernel


def _design_with_offset(
    own: terms.Terms | None, names: columns.Columns, average_groups: bool, X: Any
) -> Any:
    """Do the first step of a pickled Pipeline: return the design of rows, then their offset."""

    def joined(design: Design) -> Any:
        return sparse.hstack([sparse.csr_array(x) for x in (design.matrix, design.offset)])

    rows = read_design(names, X) if own is None else InputRows.of(own, as_table(X), average_groups)
    return sparse.vstack(rows.in_blocks(joined), format="csr")


_MODULES: dict[str, dict[str, Any]] = {
    "pmdepth.adapters": {},
    "pmdepth.adapters.designs": {"Columns": columns.Columns},
    "pmdepth.core.votes": {},
    "pmdepth.core.votes.kernels": {
        "Features": kernels.KernelFeatures,
        "Gaussian": kernels.GaussianKernel,
    },
    "pmdepth.fit.pipeline": {"design_with_offset": _design_with_offset},
    "pmdepth.results": {},
    "pmdepth.results.votes": {},
    "pmdepth.results.votes.linear": {
        "KernelRule": kernels.KernelRule,
        "_Checked": kernels.CheckedKernel,
    },
    "pmdepth.scoring": {},
    linear.__name__: {"KernelRule": kernels.KernelRule, "CheckedKernel": kernels.CheckedKernel},
    saved_kernel.__name__: {"LoadedKernelRule": kernels.LoadedKernelRule},
}

for _name, _members in _MODULES.items():
    vars(sys.modules.setdefault(_name, ModuleType(_name))).update(_members)
for _module in (columns, expressions, layout, terms):
    sys.modules[f"pmdepth.scoring.{_module.__name__.rpartition('.')[2]}"] = _module
