"""Tukey depth and the Tukey median: value predicates over all directions (Theorem 7)."""
