"""Finding and numbering objects."""
