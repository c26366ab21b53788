"""Tukey depth and the Tukey median: value predicates over all directions (Theorem 7).

The depth of a point is the least share of the draws in a closed halfspace that contains it.
`interface` has the public functions, `reading` checks their arguments, and `whitening` gives the
coordinates in which all searches run.

`depth` counts a point's depth, exactly with `sweep` or else on sampled directions. `median`
finds the deepest point, with `exact` or `refined`. Both use `bands`: along one direction, the band
at a level is the interval of values that are at least that deep. `regions` gives the polygons of a
bagplot.
"""
