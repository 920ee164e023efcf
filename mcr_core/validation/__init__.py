"""Choose how to hold known rows out, so that they stand to the training rows as the gaps do."""
