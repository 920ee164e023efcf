"""The candidates that only tables use by default."""
