"""Factor models of a table, and the dataset that fits them once for all candidates."""
