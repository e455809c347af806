"""The network of `segment.nuclei` and its training, whose recipe is in docs/methods/nuclei.md."""
