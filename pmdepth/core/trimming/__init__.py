"""The search with the worst rows set aside. `median_from_votes` also uses it to choose classes.

At each level, `search` turns the rows into inequalities (`constraints`), and looks for a point that
misses few enough of them: first by minimising a smoothed count, then by exchanging rows and by
integer programming (`conflicts`). A point is written as a whitened *step* from the centre.
"""
