"""A pixel classifier that is taught with strokes, and then labels other images."""
