"""The parts of the Orientation and Three views docks.

They draw slices, set the window and level, compare two scans, plot curves and save snapshots.
"""
