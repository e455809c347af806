"""A pixel classifier that is trained on strokes, and then labels other images."""
