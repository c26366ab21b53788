"""Tukey depth and the Tukey median: value predicates over all directions (Theorem 7).

The depth of a point is the least share of the draws in a closed halfspace that contains it.
`interface` has the public functions and reads their draws, and `whitening` gives the coordinates
in which all searches run. `depth` counts a point's depth, `median` finds the deepest point, and
`regions` gives the polygons of a bagplot.
"""
