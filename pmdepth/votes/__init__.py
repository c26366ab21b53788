"""The median of any posterior, known only by its votes, in any class of hypotheses."""
