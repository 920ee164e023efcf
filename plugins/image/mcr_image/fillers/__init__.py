"""The built-in candidates. Each takes tiles and a mask of what is given, and guesses the rest."""
