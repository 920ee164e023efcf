"""Models that only tables use: the tree candidates, and specialists for single columns."""
