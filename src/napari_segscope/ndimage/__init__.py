"""The array algorithms and numba kernels that methods and metrics share."""
