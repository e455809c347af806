"""Finds DICOM series, reads their pixels and stacks their slices."""
