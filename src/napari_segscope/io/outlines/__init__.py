"""Reads and writes labels as outlines, in QuPath's GeoJSON and ImageJ's ROI files.

Both programs put (0, 0) at the top left corner of the first pixel, and count in pixels.
"""
