"""The table commands. `commands.py` holds their flags, and loads the rest only to run one."""
