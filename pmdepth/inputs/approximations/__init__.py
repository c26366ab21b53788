"""Approximate posteriors: telling them apart, and the ratio of the true density to theirs."""
