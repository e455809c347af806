"""Finding and numbering objects and cells."""
