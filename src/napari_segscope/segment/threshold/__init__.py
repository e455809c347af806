"""Classes as ranges of brightness."""
