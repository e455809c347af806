"""Provide the pyramid levels at which napari shows the labels of a whole slide."""

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

from napari_segscope import io
from napari_segscope.core import lazy
from napari_segscope.core.parameters import Array
from napari_segscope.core.result import Result

_stored_pyramids: "weakref.WeakKeyDictionary[Result, list[Array]]" = weakref.WeakKeyDictionary()


def levels_to_show(labels: Array, levels: Sequence[Array] = ()) -> list[Array]:
    """Return the coarser levels that a Labels layer needs. Only a slide needs any.

    Labels without stored levels are subsampled while they are shown. That is slow, but it keeps
    napari from loading the whole plane.
    """
    if not (lazy.is_large(labels) and lazy.is_slide(labels.shape[-2:])):
        return []
    if levels or not lazy.is_unloadable(labels, labels.shape):
        return list(levels)
    whole = lazy.as_array(labels)
    return [whole[..., ::step, ::step] for step in lazy.pyramid_steps(labels.shape[-2:])]


def pyramid_of(result: Result) -> list[Array]:
    """Return a result's labels and any coarser levels. Make the first call in a worker.

    napari would load a lazy plane whole, and compute it again for every view. So lazy labels
    without levels are written to a temporary OME-Zarr, which lasts as long as the result.
    """
    labels = result.labels
    if result.levels or not (lazy.is_lazy(labels) and lazy.is_slide(labels.shape)):
        return [labels, *result.levels]
    if result not in _stored_pyramids:
        folder = Path(tempfile.mkdtemp(prefix="segscope-"))
        weakref.finalize(result, shutil.rmtree, folder, ignore_errors=True)
        io.write_labels(folder / "labels.zarr", labels)
        stored = io.read(folder / "labels.zarr")
        # The result's own table would label the slide a second time.
        result.table = result.table_of(stored.data)
        _stored_pyramids[result] = [stored.data, *stored.levels]
    return _stored_pyramids[result]
