"""Reading the manual's code, and running a script as a user would."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"

#: Warnings about the machine or between other libraries, which pyproject.toml also lets pass.
FOREIGN = re.compile(
    r"BLAS|Numba will use object mode|os\.fork|loop fusion"
    r"|site-packages.*(Deprecation|Future)Warning"
)


def blocks(page):
    """Return the blocks marked `python`. Those marked `py` are fragments, and are not run."""
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def output_of(script, folder):
    """Run a script in a new process with PyTensor's defaults. It must not fail or warn."""
    environment = {key: value for key, value in os.environ.items() if key != "PYTENSOR_FLAGS"}
    run = subprocess.run(
        [sys.executable, script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    warned = re.findall(r"^.*:\d+: \w*Warning: .*", run.stderr, re.M)
    assert [line for line in warned if not FOREIGN.search(line)] == []
    return run.stdout


def rows(output, name):
    """Return the numbers in each printed row of a table that starts with this name."""
    found = re.findall(rf"^{re.escape(name)} +([-\d][-\d.e+ ]*)$", output, re.M)
    return [[float(cell) for cell in line.split()] for line in found]
