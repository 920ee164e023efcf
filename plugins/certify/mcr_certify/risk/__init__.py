"""Bounds on the risk of a model that was trained on imputed rows."""
