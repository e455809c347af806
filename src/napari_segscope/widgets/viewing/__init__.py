"""The parts of Orientation and Three views: planes, windows, comparisons, curves and pictures."""
