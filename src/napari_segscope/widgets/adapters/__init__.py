"""The package reads napari's layers into the core's types, and writes results back as layers."""
