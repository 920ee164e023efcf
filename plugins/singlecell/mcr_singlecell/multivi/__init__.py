"""MultiVI (Ashuach et al., 2023), trained with measure consistency.

scvi-tools is slow to load. So the rest of the plugin imports only `method` at once, which imputes
with a trained module and loads scvi-tools on first use. Read `model.py` first.
"""
