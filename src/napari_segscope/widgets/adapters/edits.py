"""Write into a Labels layer, and refuse edits that the layer cannot hold."""

import numpy as np
from napari.layers import Labels
from numpy.typing import ArrayLike

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.widgets.adapters import layers


def require_fit(layer: Labels, labels: ArrayLike) -> None:
    """Refuse labels that the layer cannot hold, which napari would silently wrap around."""
    limits = np.iinfo(layer.data.dtype)
    wanted = np.asarray(labels)
    if not wanted.size:
        return
    for value in (wanted.min(), wanted.max()):
        if not limits.min <= value <= limits.max:
            raise SegscopeError(
                f"{layer.name!r} holds {layer.data.dtype} and so cannot store label {value}; "
                "convert it to a wider type by right-clicking it in the layer list."
            )


def write_into(layer: Labels, indices: tuple[Array, ...], values: Array | int) -> None:
    """Set pixels of an existing layer as one undo step, or refuse labels that it cannot hold."""
    require_fit(layer, values)
    # This also joins an enclosing block_history(), so a whole drag can be one step.
    layer.data_setitem(indices, values)


def require_editable(layer: Labels) -> None:
    """Refuse a layer that cannot be written into."""
    if layers.is_large(layer) and not isinstance(layer.data, np.ndarray):
        raise SegscopeError(
            f"{layer.name!r} is too large to edit whole; zoom in or draw a region, and pick a "
            "tool in Annotate."
        )
    if not isinstance(layer.data, np.ndarray) or not layer.data.flags.writeable:
        raise SegscopeError(
            f"{layer.name!r} is read-only or not in memory; edit a copy that is in memory."
        )


def take_new_label(layer: Labels) -> None:
    """Select a label that is not in use, for the next stroke to paint with."""
    label = int(layer.data.max()) + 1
    require_fit(layer, label)
    layer.selected_label = label
