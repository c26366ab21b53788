"""The deepest hypothesis that uses only a few terms, each a set of coefficients.

`projection` fits chosen terms to the full median, which gives the centre and the second measure.
`selection` finds the deepest point on chosen terms, and chooses the terms.
"""
