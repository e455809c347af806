"""The one adapter that writes layers, and never over anything that a person painted."""

import weakref
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Image, Labels, Layer

from napari_segscope.core.parameters import Array
from napari_segscope.core.result import Result
from napari_segscope.widgets.adapters.layers import GEOMETRY, in_place, placement
from napari_segscope.widgets.edits import require_fit

RECORD = "segscope"
"""The metadata key under which a layer records how it was made."""

TRANSIENT = "segscope_transient"
"""The metadata key that marks a preview or an aid, which no form offers as an input."""


@dataclass(frozen=True)
class Origin:
    """What a Labels layer was made from in this process."""

    result: Result
    source: "weakref.ref[Layer]"


origins: "weakref.WeakKeyDictionary[Layer, Origin]" = weakref.WeakKeyDictionary()


class Output:
    """One output of a widget. Writing it again replaces the layer only while that is unedited."""

    def __init__(self, viewer: Any) -> None:
        self._viewer = viewer
        self._layer: weakref.ref[Layer] | None = None
        self._source: weakref.ref[Layer] | None = None
        self._fingerprint: object = None

    @property
    def layer(self) -> Layer | None:
        """The layer last written, while it is in the viewer."""
        layer = self._layer and self._layer()
        return layer if layer is not None and layer in self._viewer.layers else None

    @property
    def edited(self) -> bool:
        """Whether a person has changed the layer since it was written."""
        return self.layer is not None and self._fingerprint != _fingerprint(self.layer)

    def lies_on(self, like: Layer) -> bool:
        """Whether it was last written for this layer."""
        return self._source is not None and self._source() is like

    def labels(self, data: Any, like: Layer, name: str, **options: Any) -> Labels:
        """Show labels on the grid of `like`. For the options, see `write`."""
        return self.write(Labels, data, like, name, **options)

    def image(self, data: Any, like: Layer, name: str, **options: Any) -> Image:
        """Show an image on the grid of `like`. For the options, see `write`."""
        return self.write(Image, data, like, name, rgb=data.ndim > like.ndim, **options)

    def write(
        self,
        kind: type[Layer],
        data: Any,
        like: Layer,
        name: str,
        *,
        metadata: dict[str, Any] | None = None,
        features: pd.DataFrame | None = None,
        keep: Collection[Layer] = (),
        **style: Any,
    ) -> Any:
        """Add or replace the layer. Layers in `keep`, the run's own inputs, are never replaced.

        `style` goes to a new layer's constructor; a replaced layer keeps the look it was given.
        """
        shared = {key: like.metadata[key] for key in like.metadata.keys() & {GEOMETRY}}
        state: dict[str, Any] = placement(like) | {"metadata": shared | (metadata or {})}
        if kind is Labels:
            state["features"] = features
        layer = self.layer
        same_job = self.lies_on(like) and layer not in keep
        if layer is not None and same_job and layer.data.shape == data.shape and not self.edited:
            layer.data = data
            for key in state.keys() & {"metadata", "features"} if in_place(layer, like) else state:
                setattr(layer, key, state[key])
            if kind is Image and "contrast_limits" not in style:
                layer.reset_contrast_limits()
        else:
            layer = self._viewer.add_layer(kind(data, name=name, **state, **style))
            self._layer, self._source = weakref.ref(layer), weakref.ref(like)
            if kind is Labels:
                layer.events.paint.connect(self._on_paint)
        self._fingerprint = _fingerprint(layer)
        return layer

    def remove(self) -> None:
        """Take the layer out of the viewer, unless it was edited."""
        if self.layer is not None and not self.edited:
            self._viewer.layers.remove(self.layer)
        self._layer = None

    def _on_paint(self, event: Any) -> None:
        # Even an undone stroke counts: it could be redone, onto labels it was not meant for.
        if event.source is self.layer:
            self._fingerprint = None


def _fingerprint(layer: Layer) -> object:
    """Changes with any edit, also one made from the console."""
    if not isinstance(layer.data, np.ndarray):
        return id(layer.data)
    names = tuple(class_names(layer).items()) if isinstance(layer, Labels) else ()
    return layer.data.shape, zlib.crc32(layer.data.ravel(order="K").data), names


def class_names(layer: Labels) -> dict[int, str]:
    """The names that a Labels layer gives its labels."""
    if not {"index", "name"} <= set(layer.features):
        return {}
    return dict(zip(layer.features["index"].tolist(), layer.features["name"], strict=True))


def write_into(layer: Labels, indices: tuple[Array, ...], values: Array | int) -> None:
    """Set pixels of an existing layer as one undo step, or refuse labels that it cannot hold."""
    require_fit(layer, values)
    # This also joins an enclosing block_history(), so a whole drag can be one step.
    layer.data_setitem(indices, values)
