"""The one stacking engine: a task's out-of-fold fills, their weights, errors and intervals."""
