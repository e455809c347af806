import weakref
from contextvars import copy_context

import numpy as np

from napari_segscope.core import lazy


def test_a_tile_is_freed_though_its_reader_keeps_a_copy_of_the_context():
    contexts = []
    tiles = []

    def read(box):
        # The event loop that zarr reads on does this.
        contexts.append(copy_context())
        tile = np.zeros((8, 8), np.uint8)
        tiles.append(weakref.ref(tile))
        return tile

    pixels = lazy.LazyPixels(lazy.lazy_array(read, (8, 8), np.uint8, (8, 8)), (None, None, 0, 1))
    box = slice(0, 1), slice(0, 1), slice(0, 8), slice(0, 8)
    with lazy.holding(box):
        assert pixels[box].shape == (1, 1, 8, 8)
        assert tiles[-1]() is not None
    assert tiles[-1]() is None
