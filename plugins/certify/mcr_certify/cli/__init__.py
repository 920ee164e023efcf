"""`mcr certify`. `command.py` holds its flags, and loads the rest only to run it."""
