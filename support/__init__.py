"""The data, generated images, scores and simulated users that tests and benchmarks share."""
