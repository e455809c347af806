"""Gaussian and Student t mixtures, fitted by expectation-maximisation."""
