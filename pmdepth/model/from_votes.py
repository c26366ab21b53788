"""The base of the results that are fitted to votes."""


class FromVotes:
    """A rule that was fitted to votes, and so has no draws of coefficients behind it."""
