"""The search that ignores the worst rows, which also serves votes on three classes or more.

At each level, `search` turns the rows into inequalities (`constraints`), and looks for a point that
misses few enough of them: first by minimising a smoothed count, then by exchanging rows and by
integer programming (`conflicts`). A point is written as a whitened *step* from the centre.
"""
