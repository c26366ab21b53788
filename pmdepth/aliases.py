"""Keep pickled kernel rules loading, under the names of the modules that first held their classes.

A pickle names the module of each class in it. Importing pmdepth enters those modules, and their
parents, in ``sys.modules``, where `pickle.load` finds them.
"""

import sys
from types import ModuleType

from pmdepth.core.layout import Layout
from pmdepth.model.columns import Columns
from pmdepth.votes.kernels import GaussianKernel, KernelFeatures
from pmdepth.votes.linear import CheckedKernel, KernelRule

_MODULES: dict[str, dict[str, type]] = {
    "pmdepth.adapters": {},
    "pmdepth.adapters.designs": {"Columns": Columns},
    "pmdepth.scoring": {},
    "pmdepth.scoring.columns": {"Columns": Columns},
    "pmdepth.scoring.layout": {"Layout": Layout},
    "pmdepth.core.votes": {},
    "pmdepth.core.votes.kernels": {"Features": KernelFeatures, "Gaussian": GaussianKernel},
    "pmdepth.results": {},
    "pmdepth.results.votes": {},
    "pmdepth.results.votes.linear": {"KernelRule": KernelRule, "_Checked": CheckedKernel},
}

for _name, _classes in _MODULES.items():
    sys.modules[_name] = ModuleType(_name)
    vars(sys.modules[_name]).update(_classes)
