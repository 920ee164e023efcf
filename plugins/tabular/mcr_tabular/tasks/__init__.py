"""The tasks that `BlendImputer` finds for the domains "table" and "wide"."""
