"""The image side of the core's stacking engine: what is hidden, what is kept and what is said."""
