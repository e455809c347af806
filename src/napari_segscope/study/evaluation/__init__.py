"""Scoring the label folders of several methods over a whole study.

A case is one image with its references, and a method is one folder of labels. `study` runs the
steps: `finding` pairs the files, `protocol` chooses how to score, `scoring` scores each case,
`missing` fills the gaps, `statistics` summarises, and `files` saves the results.
"""
