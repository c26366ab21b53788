"""`median`: its options, the problem that it solves, its result, and the draws that ship."""
