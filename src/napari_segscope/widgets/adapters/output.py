"""Write results into layers, and never overwrite what a person painted."""

import weakref
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Image, Labels, Layer

from napari_segscope.core.kinds import Kind
from napari_segscope.geometry.view import View
from napari_segscope.widgets.adapters import lineage, scans
from napari_segscope.widgets.adapters.class_style import colormap_of
from napari_segscope.widgets.adapters.edit_tracker import Cause, tracker_of
from napari_segscope.widgets.adapters.layer_order import bring_forward, move_to_top, return_to_image
from napari_segscope.widgets.adapters.layers import has_same_placement, placement
from napari_segscope.widgets.adapters.record import LayerRecord, record_of
from napari_segscope.widgets.adapters.source_files import sync_save_dialog_folder
from napari_segscope.widgets.compat.no_qt import set_colours

# Labels up to this value are stored in 16 bits, which leaves as many values again to paint with.
_MAX_16_BIT_LABEL = 2**15


def as_16_bit_if_possible(labels: Any) -> Any:
    """Return labels in 16 bits if they fit. For wider types napari compiles, and draws slowly."""
    is_wide = isinstance(labels, np.ndarray) and labels.itemsize > 2
    if is_wide and 0 <= labels.min(initial=0) <= labels.max(initial=0) <= _MAX_16_BIT_LABEL:
        return labels.astype(np.uint16)
    return labels


class Output:
    """An output is one result layer of a widget.

    A new result overwrites the layer. If a person has edited the layer, a new layer is added
    instead.
    """

    def __init__(self, viewer: Any) -> None:
        self._viewer = viewer
        sync_save_dialog_folder(viewer)
        self._layer: weakref.ref[Layer] | None = None
        self._source: weakref.ref[Layer] | None = None
        self._name = ""
        self._colormap: object = None
        """This is the colormap last written, which shows whether a person has chosen another."""
        self.side_effects = ""
        """This message tells the user how the last write affected other layers."""

    @property
    def layer(self) -> Layer | None:
        """Return the layer that was last written, or None if it is no longer in the viewer."""
        layer = self._layer and self._layer()
        return layer if layer is not None and layer in self._viewer.layers else None

    @property
    def edited(self) -> bool:
        """Return whether a person has changed the layer since it was written."""
        return self.layer is not None and tracker_of(self.layer).is_edited

    def lies_on(self, like: Layer) -> bool:
        """Return whether the output was last written on the grid of this layer."""
        return self._source is not None and self._source() is like

    def labels(self, data: Any, like: Layer, name: str, **options: Any) -> Labels:
        """Show labels on the grid of `like`. For the options, see `write`."""
        return self.write(Labels, as_16_bit_if_possible(data), like, name, **options)

    def image(self, data: Any, like: Layer, name: str, rgb: bool = False, **options: Any) -> Image:
        """Show an image on the grid of `like`. For the options, see `write`."""
        return self.write(Image, data, like, name, rgb=rgb, **options)

    def write(
        self,
        layer_type: type[Layer],
        data: Any,
        like: Layer,
        name: str,
        *,
        record: LayerRecord | None = None,
        view: View | None = None,
        levels: Sequence[Any] = (),
        features: pd.DataFrame | None = None,
        keep: Collection[Layer] = (),
        spare: Collection[Layer] = (),
        **style: Any,
    ) -> Any:
        """Add or replace the layer. The layers in `keep`, a run's own inputs, are never replaced.

        With a `view`, the data is on the grid of the file that `like` shows. `style` goes to a new
        layer's constructor, whereas a replaced layer keeps the style that a person gave it. A
        result moves to the top, and hides all other labels except those in `spare`. With coarser
        `levels`, the layer is multiscale.
        """
        record = record or LayerRecord()
        record.view = record_of(like).view if scans.is_scan(like) else None
        lineage.link_to_image(record, like)
        record.regions = record.regions or record_of(like).regions
        if layer_type is Image:
            record.kind = Kind.IMAGE
        if view is not None:
            record.file_pixels = data if view.is_resampled else None
            data = view.show(data, blend=layer_type is Image, colour=style.get("rgb", False))
            if isinstance(data, np.ndarray):
                # Labels are copied, so that painting on the layer cannot change the result.
                data = np.array(data, order="C", copy=True if layer_type is Labels else None)
        state: dict[str, Any] = placement(like) | {"metadata": record.metadata()}
        if layer_type is Labels:
            state["features"] = features
            style.setdefault("colormap", colormap_of({}))
        layer = self.layer
        edited = layer if self.edited else None
        is_same_output = self.lies_on(like) and layer not in keep and type(layer) is layer_type
        if layer is not None and is_same_output and (levels or layer.multiscale):
            # napari cannot give a layer another number of levels.
            self.remove()
            layer = None
        if levels:
            data = [data, *levels]
            style["multiscale"] = True
        if (
            layer is not None
            and is_same_output
            and layer.data.shape == data.shape
            and edited is None
        ):
            record.file = record_of(layer).file
            with tracker_of(layer).changing(Cause.REPLACED):
                self._rewrite(layer, data, like, name, state, style)
        else:
            layer = self._viewer.add_layer(layer_type(data, name=name, **state, **style))
            self._layer = weakref.ref(layer)
            self._source = weakref.ref(like)
            self._name = layer.name
            self._colormap = layer.colormap
        tracker_of(layer).mark_as_made()
        messages = []
        if edited is not None:
            messages.append(f"Your edits stay in {edited.name!r}.")
        if record.is_overlay:
            move_to_top(self._viewer, layer)
        elif style.get("visible", True) and (layer_type is Image or record.report is not None):
            if isinstance(layer, Labels):
                return_to_image(self._viewer, layer)
            hidden = bring_forward(self._viewer, layer, spare)
            self._viewer.layers.selection.active = layer
            if hidden:
                names = ", ".join(repr(other.name) for other in hidden)
                messages.append(f"Hid {names} to show it.")
        self.side_effects = " ".join(messages)
        return layer

    def _rewrite(
        self,
        layer: Layer,
        data: Any,
        like: Layer,
        name: str,
        state: dict[str, Any],
        style: dict[str, Any],
    ) -> None:
        """Put a new result into an existing layer, keeping a name or colours that a user chose."""
        keys = list(state)
        if has_same_placement(layer, like):
            keys = [key for key in keys if key in ("metadata", "features")]
        for key in keys:
            setattr(layer, key, state[key])
        is_renamed_by_user = layer.name != self._name
        if not is_renamed_by_user and layer.name != name:
            layer.name = name
            self._name = layer.name
        layer.data = data
        if layer.colormap is self._colormap and "colormap" in style:
            self._recolour(layer, style["colormap"])
        if isinstance(layer, Image) and "contrast_limits" not in style:
            layer.reset_contrast_limits()

    def _recolour(self, layer: Layer, colormap: Any) -> None:
        if isinstance(layer, Labels):
            set_colours(layer, colormap)
        else:
            layer.colormap = colormap
        self._colormap = layer.colormap

    def remove(self) -> None:
        """Take the layer out of the viewer, unless it was edited."""
        if self.layer is not None and not self.edited:
            self._viewer.layers.remove(self.layer)
        self._layer = None
