"""Finding nuclei in any stain, with a small network that predicts flows towards their centres."""
