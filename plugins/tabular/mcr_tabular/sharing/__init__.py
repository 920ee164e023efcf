"""What keeps single rows out of a model that is to be shared."""
