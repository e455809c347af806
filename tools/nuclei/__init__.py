"""The training of the shipped nuclei network, whose recipe is in docs/methods/nuclei.md."""
