"""Scoring the label folders of several methods over a whole study."""
