"""Images as files: they are surveyed, sampled and filled in parts, which workers can share."""
