"""Depth, and the search for the deepest hypothesis, on plain arrays.

- A *predicate* is an affine function of the coefficients: a row's linear predictor, less the cut
  if it is a decision. Each draw gives it a value.
- A *point* is a hypothesis, written as a vector of coefficients. Its *depth* on a predicate is the
  share of the draws that agree with it there.
- The *ceiling* is the depth of the vote itself, which no point exceeds.
- A *level* is a depth that the search tries to reach, and a *band* is the interval of values on one
  predicate that reach a level.

`draws` and `predicates` hold the data. `decisions` and `values` are the two kinds of agreement,
with the interface in `kinds`. `depth` counts, `search` maximises, and `trimming` maximises with the
worst rows set aside. `blocks` runs all of these over the rows a block at a time.
"""
