"""Combine the analyses of several imputed data sets by Rubin's rules."""
