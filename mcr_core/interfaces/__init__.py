"""The five interfaces. The trainer and the stacking engine know components through these alone."""
