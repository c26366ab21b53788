"""Tables of the median beside the other estimators. Each file has its numbers, then its wording."""
