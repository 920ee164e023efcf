"""This domain's side of the engine: its task, its view and its report."""
