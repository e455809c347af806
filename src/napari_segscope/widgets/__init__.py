"""The package holds the docks, the reader and the writers. Only it imports napari and Qt."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
