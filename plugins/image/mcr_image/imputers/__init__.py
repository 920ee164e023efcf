"""The candidates for a set of images. Each learns from tiles, and fills images of any size."""
