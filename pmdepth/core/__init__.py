"""Depth, and the search for the deepest hypothesis, on plain arrays.

- A *predicate* is stored as an affine function of the coefficients: a row's linear predictor, less
  the *cut* (the threshold on that scale) if it is a decision. Each draw gives it a value.
- A *point*, or hypothesis, is a vector of coefficients. Its *depth* on a predicate is the share of
  the draws that agree with it there. The lower that is, the *shallower* the point is on that row.
- The *vote* takes the draws' majority, or their median value, on each predicate separately. Its
  depth is the *ceiling*, which no point exceeds.
- A *level* is a depth that the search tries to reach, and a *band* is the interval of values on one
  predicate that reach a level. A point *misses* a predicate if its value is outside the band.
- Numbered algorithms, definitions and theorems are those of Gilad-Bachrach and Burges (2013).

`draws` and `predicates` hold the data. `decisions` and `values` are the two kinds of agreement,
with the interface in `kinds`. `depth` counts, `search` maximises, and `trimming` maximises with the
worst rows set aside. `blocks` runs all of these over the rows a block at a time.
"""
