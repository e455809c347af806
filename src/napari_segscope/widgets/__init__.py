"""The dock widgets: the only code that imports napari, magicgui or Qt."""
