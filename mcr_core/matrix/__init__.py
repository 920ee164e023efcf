"""The engine's task for plain matrices, on which tables and single cells build."""
