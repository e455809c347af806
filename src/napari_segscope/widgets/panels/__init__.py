"""The docks that are written by hand, because they are not a single catalog function."""
