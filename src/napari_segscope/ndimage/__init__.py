"""The numba kernels that methods and metrics share, one of each. Arrays in, arrays out."""
