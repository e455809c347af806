"""The labels of a whole slide at each size at which napari shows them."""

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

from napari_segscope import io
from napari_segscope.core import lazy
from napari_segscope.core.parameters import Array
from napari_segscope.core.result import Result

_stored: "weakref.WeakKeyDictionary[Result, list[Array]]" = weakref.WeakKeyDictionary()


def levels_to_show(labels: Array, levels: Sequence[Array] = ()) -> list[Array]:
    """The coarser levels that a layer of labels needs, which are none unless it is of a slide.

    Without levels of their own they are sampled as they are shown, which is slow but keeps napari
    from loading the plane whole.
    """
    if not (lazy.is_large(labels) and lazy.is_slide(labels.shape[-2:])):
        return []
    if levels or not lazy.is_unloadable(labels, labels.shape):
        return list(levels)
    whole = lazy.as_array(labels)
    return [whole[..., ::step, ::step] for step in lazy.pyramid_steps(labels.shape[-2:])]


def pyramid_of(result: Result) -> list[Array]:
    """A result's labels, and any coarser levels. Make the first call in a worker.

    napari would load a lazy plane whole, and work it out anew for every view. So one without
    levels of its own goes into a temporary OME-Zarr, which lasts as long as the result.
    """
    labels = result.labels
    if result.levels or not (lazy.is_lazy(labels) and lazy.is_slide(labels.shape)):
        return [labels, *result.levels]
    if result not in _stored:
        folder = Path(tempfile.mkdtemp(prefix="segscope-"))
        weakref.finalize(result, shutil.rmtree, folder, ignore_errors=True)
        io.write_labels(folder / "labels.zarr", labels)
        stored = io.read(folder / "labels.zarr")
        # The result's own table would label the slide a second time.
        result.table = result.table_of(stored.data)
        _stored[result] = [stored.data, *stored.levels]
    return _stored[result]
