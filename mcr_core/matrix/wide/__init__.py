"""The blend's task, intervals and draws for a matrix with more columns than rows."""
