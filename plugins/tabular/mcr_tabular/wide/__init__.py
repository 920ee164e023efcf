"""Tables with more columns than rows: their candidates, their folds and their view."""
