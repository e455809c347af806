"""Training the network of `nuclei` further on a user's objects. Only this needs PyTorch."""
