"""The fuzzy c-means family."""
