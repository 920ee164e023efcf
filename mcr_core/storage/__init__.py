"""State as arrays plus JSON, the model file, and atomic writes."""
