"""The fitted model: its learners, their correction in time, their weights and their errors."""
