"""Learn from a set of images: what is hidden from the candidates, and what is kept of them."""
