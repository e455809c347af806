"""The dock widgets, reader and writer: the only code that knows napari and Qt."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
