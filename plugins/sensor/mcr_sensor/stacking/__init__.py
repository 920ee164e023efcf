"""This domain's side of the core's engine: what is hidden, and what is reported."""
