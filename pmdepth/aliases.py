"""The old names under which pickled kernel rules and Pipelines look for their classes.

A pickle names the module of each class and function in it. Importing pmdepth enters those modules
in `sys.modules`, where `pickle.load` looks for them.
"""

import sys
from types import ModuleType
from typing import Any

from pmdepth.core import layout
from pmdepth.model import columns, earlier, expressions, terms
from pmdepth.votes import kernels, linear

_MODULES: dict[str, dict[str, Any]] = {
    "pmdepth.adapters": {},
    "pmdepth.adapters.designs": {"Columns": columns.Columns},
    "pmdepth.core.votes": {},
    "pmdepth.core.votes.kernels": {
        "Features": kernels.KernelFeatures,
        "Gaussian": kernels.GaussianKernel,
    },
    "pmdepth.fit.pipeline": {"design_with_offset": earlier.design_with_offset},
    "pmdepth.results": {},
    "pmdepth.results.votes": {},
    "pmdepth.results.votes.linear": {
        "KernelRule": kernels.KernelRule,
        "_Checked": kernels.CheckedKernel,
    },
    "pmdepth.scoring": {},
    "pmdepth.scoring.expressions": {
        **{name: x for name, x in vars(expressions).items() if isinstance(x, type)},
        "Factor": earlier.PickledFactor,
    },
    linear.__name__: {"KernelRule": kernels.KernelRule, "CheckedKernel": kernels.CheckedKernel},
    "pmdepth.votes.saved_kernel": {"LoadedKernelRule": kernels.LoadedKernelRule},
}

for _name, _members in _MODULES.items():
    vars(sys.modules.setdefault(_name, ModuleType(_name))).update(_members)
for _module in (columns, layout, terms):
    sys.modules[f"pmdepth.scoring.{_module.__name__.rpartition('.')[2]}"] = _module
