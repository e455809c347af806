"""Finding objects tile by tile in a plane that is too large to work on at once."""
