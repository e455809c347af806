"""Reading and writing napari's layers."""
