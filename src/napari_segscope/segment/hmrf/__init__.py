"""Fuzzy clustering under a hidden Markov random field, and the regions made from it."""
