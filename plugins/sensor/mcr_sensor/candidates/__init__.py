"""The imputers that compete for a recording, and what they are given."""
