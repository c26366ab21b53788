"""Depth and its maximiser on plain arrays. Imports NumPy, SciPy and the solver only."""
