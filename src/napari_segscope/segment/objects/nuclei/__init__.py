"""Nuclei in any stain, by a small network that gives flows towards their middles."""
