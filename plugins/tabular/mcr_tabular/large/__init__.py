"""Tables with too many rows to learn from at once: a sample, and sums over the rest."""
