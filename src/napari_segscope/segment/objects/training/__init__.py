"""Fine-tuning the network of `nuclei` on a user's objects. Only this package needs PyTorch."""
