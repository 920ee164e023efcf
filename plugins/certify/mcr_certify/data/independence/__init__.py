"""Find the groups of rows that are independent of each other, or refuse the table."""
