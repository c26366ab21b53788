"""Render each script of the gallery, or those named, to a PNG beside it."""

import runpy
import sys
from pathlib import Path

import matplotlib

matplotlib.use("agg")

if __name__ == "__main__":
    for script in map(Path, sys.argv[1:] or sorted(Path(__file__).parent.glob("plot_*.py"))):
        path = script.with_suffix(".png")
        runpy.run_path(str(script))["pc"].savefig(path, dpi=84, pil_kwargs={"optimize": True})
        print(f"{path}: {path.stat().st_size / 1000:.0f} KB")
