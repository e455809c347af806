"""The live preview, which segments the slice in view whenever a setting or the view changes."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from magicgui.widgets import CheckBox
from napari.layers import Image, Labels, Layer, Shapes

from napari_segscope.core.declare import fit
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import Box, box_shape, enclosing, overlap
from napari_segscope.core.parameters import Array
from napari_segscope.core.result import Result
from napari_segscope.study.slices import cut_to, is_blank
from napari_segscope.widgets.adapters import layers, lineage
from napari_segscope.widgets.adapters.call import Call
from napari_segscope.widgets.adapters.class_style import colormap_of, opacity_for
from napari_segscope.widgets.adapters.cropping import RegionCrop, is_worth_cropping
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.layer_order import bring_forward
from napari_segscope.widgets.adapters.output import as_16_bit_if_possible
from napari_segscope.widgets.adapters.record import LayerRecord
from napari_segscope.widgets.adapters.shape_regions import IN_VIEW, regions_on
from napari_segscope.widgets.adapters.shown_result import ShownResult
from napari_segscope.widgets.base.dock import reporting
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.worker import Worker
from napari_segscope.widgets.compat.no_qt import keep_read_only, set_colours
from napari_segscope.widgets.methods.function import FunctionWidget
from napari_segscope.widgets.methods.region_crops import call_on_crop
from napari_segscope.widgets.model.connections import connected

# The preview waits this many milliseconds after a change, to combine quick changes into one fit.
_SETTLE_MS = 30
# The wait after a camera move is longer, because a drag or a turn of the wheel moves the camera
# many times.
_CAMERA_SETTLE_MS = 200
# A large image is previewed only if at most this many pixels are in view, which takes a few
# seconds.
_MAX_PIXELS_IN_VIEW = 2048**2


class SliceLabeller(NamedTuple):
    """A function that labels any slice, and the fitted result that it uses, if any."""

    label: Callable[[Box], Array]
    fitted: Result | None = None


class Preview:
    """Fits the method once for each setting, and then labels each slice that comes into view.

    Fitting and labelling have separate workers, so scrolling cancels only the labelling of an old
    slice, and never the fit.
    """

    tooltip = "Segment the slice in view as you change settings or scroll. Run does them all."

    def __init__(self, widget: FunctionWidget) -> None:
        self._widget = widget
        self._viewer = widget.viewer
        self.switch = CheckBox(text="Live preview", tooltip=self.tooltip)
        self.layer: Labels | None = None
        # This is the method with its inputs and settings, as last read from the form.
        self._call: Call | None = None
        # This is the whole image while `_call` runs on a crop of it, and None otherwise.
        self._whole_image: Layer | None = None
        self._follows_camera = False
        self._labeller: SliceLabeller | None = None
        self._labelled_slices: list[Box] = []
        # The preview has hidden these layers, and shows them again when it ends.
        self._hidden: list[Labels] = []
        self._connections = ExitStack()
        self._fit_worker = Worker(widget.native)
        self._slice_worker = Worker(widget.native)
        self._refit_timer = single_shot(widget.native, self._refit)

        self.switch.changed.connect(self._on_switch)
        widget.form.changed.connect(self.invalidate)
        self._fit_worker.progressed.connect(self._show_progress)
        for worker in (self._fit_worker, self._slice_worker):
            worker.failed.connect(self._fail)
        dims = self._viewer.dims.events
        for emitter in (dims.point, dims.order, dims.ndisplay):
            widget.listen(emitter, self._show_slice)
        camera = self._viewer.scene.camera.events
        for emitter in (camera.center, camera.zoom, dims.order, dims.ndisplay):
            widget.listen(emitter, self._on_camera)
        widget.listen(self._viewer.layers.events.removed, self._on_layer_removed)
        widget.on_close(self._stop)

    @property
    def busy(self) -> bool:
        """Whether the layer is still to catch up with the form or the view."""
        return self._refit_timer.isActive() or self._fit_worker.busy or self._slice_worker.busy

    def invalidate(self) -> None:
        """Discard the fit, and fit again after a short delay."""
        if self.switch.value:
            self._drop_fit()
            self._refit_timer.start(_SETTLE_MS)

    def _on_camera(self) -> None:
        if self.switch.value and self._follows_camera:
            self._drop_fit()
            self._refit_timer.start(_CAMERA_SETTLE_MS)

    def _show_progress(self, stage: str) -> None:
        self._widget.note.say(f"Preview: {stage}…")

    def _on_switch(self, on: bool) -> None:
        self._widget.note.say("")
        if on:
            self.invalidate()
        else:
            self._stop()

    def _drop_fit(self) -> None:
        self._refit_timer.stop()
        self._fit_worker.cancel()
        self._slice_worker.cancel()
        self._watch([])
        self._call = None
        self._labeller = None
        self._labelled_slices = []

    def _watch(self, inputs: Iterable[Layer]) -> None:
        """Fit again whenever one of these layers is edited or moved."""
        self._connections.close()
        for layer in inputs:
            tracker = tracker_of(layer)
            if isinstance(layer, Labels):
                # This records the pixels as they are, so that an edit from the console is noticed.
                tracker.verify()
            for signal in (tracker.edited, tracker.moved):
                self._connections.enter_context(connected(signal, self.invalidate))

    def _stop(self) -> None:
        self._drop_fit()
        self._remove_layer()

    def _fail(self, error: Exception) -> None:
        self._remove_layer()
        self._labelled_slices = []
        self._widget.note.explain(error)

    def _remove_layer(self) -> None:
        layer = self.layer
        self.layer = None
        if layer is not None and layer in self._viewer.layers:
            self._viewer.layers.remove(layer)
        while self._hidden:
            self._hidden.pop().visible = True

    def _on_layer_removed(self) -> None:
        if self.layer is not None and self.layer not in self._viewer.layers:
            self.switch.value = False

    def _refit(self) -> None:
        form = self._widget.form
        mask = form["mask"].value
        self._follows_camera = mask == IN_VIEW
        with reporting(self._widget.note):
            try:
                call = self._read_form()
                crop = self._crop_in_view(call)
            except SegscopeError:
                self._remove_layer()
                # Moving or editing any layer may fix the error, so all of them are watched.
                kinds = Image | Labels | Shapes
                self._watch(each for each in self._viewer.layers if isinstance(each, kinds))
                raise
            self._watch([*call.layers, mask] if isinstance(mask, Shapes) else call.layers)
            self._whole_image = None if crop is None else call.source
            if crop is None:
                self._call = call
                self._fit(call)
            else:
                self._fit_worker.start(crop.read, lambda _: self._fit_crop(call, crop))

    def _crop_in_view(self, call: Call) -> RegionCrop | None:
        """Return the crop that is in view, or None if the whole slice is to be previewed."""
        image = call.source
        if not layers.is_large(image) and not (call.regions and is_worth_cropping(image)):
            return None
        self._follows_camera = True
        shape = layers.shape_of(image)
        [view] = regions_on(self._viewer, IN_VIEW, image)
        in_view = view.box_in(shape)
        regions = call.regions or [view]
        box = enclosing([overlap(region.box_in(shape), in_view) for region in regions])
        if 0 in box_shape(box):
            raise SegscopeError("No region is in view; move the view onto one to preview it.")
        if not layers.fits_pixel_limit(box_shape(box), _MAX_PIXELS_IN_VIEW):
            raise SegscopeError("Too much is in view for a preview; zoom in.")
        return RegionCrop(self._viewer.layers, image, box, call.regions, call.layers)

    def _fit_crop(self, whole: Call, crop: RegionCrop) -> None:
        self._call = call_on_crop(whole, crop)
        self._fit(self._call)

    def _read_form(self) -> Call:
        call = self._widget.call()
        return call if self._widget.entry.has_model else call.as_shown()

    def _fit(self, call: Call) -> None:
        self._fit_worker.start(lambda: make_slice_labeller(call), self._on_fitted)

    def _on_fitted(self, fitted: SliceLabeller) -> None:
        self._labeller = fitted
        self._show_slice()

    def _show_slice(self) -> None:
        if self._call is None or self._labeller is None:
            return
        label = self._labeller.label
        region = layers.region_in_view(self._viewer, self._call.source)
        if region is None or region in self._labelled_slices:
            self._slice_worker.cancel()
        else:
            self._slice_worker.start(
                lambda: label(region), lambda labels: self._draw(region, labels)
            )

    def _draw(self, region: Box, labels: Array) -> None:
        """Write the labels of one slice into the preview layer."""
        assert self._call is not None
        source = self._call.source
        # Slices that cross would overwrite each other, so only parallel ones are kept together.
        earlier = self._labelled_slices
        is_parallel = bool(earlier) and box_shape(earlier[0]) == box_shape(region)
        if is_parallel and self.layer is not None and np.can_cast(labels.dtype, self.layer.dtype):
            self.layer.data[region] = labels
            self.layer.refresh(thumbnail=False, extent=False)
        else:
            # Pages of zeros cost no memory until a slice is written to them.
            data = np.zeros(layers.shape_of(source), labels.dtype)
            data[region] = labels
            self._labelled_slices = []
            assert self._labeller is not None
            self._show(data, self._call, self._labeller.fitted)
        self._labelled_slices.append(region)
        if self._whole_image is None:
            self._widget.note.say("Preview of the slice in view. Run keeps the result.")
        else:
            extent = "all that the mask holds" if self._call.inputs["mask"] else "the whole image"
            self._widget.note.say(f"Preview of what is in view. Run labels {extent}.")

    def _show(self, data: Array, call: Call, fitted: Result | None) -> None:
        """Put the labels in the preview layer, which is made anew unless it matches the image."""
        layer = self.layer
        source = call.source
        colormap = colormap_of({} if fitted is None else call.classes_of(fitted))
        selected = self._viewer.layers.selection.active
        image = self._whole_image or source
        if layer is not None and self._whole_image is not None:
            layer.translate = source.translate
        is_aligned = (
            layer is not None
            and layer.ndim == data.ndim
            and layers.has_same_placement(layer, source)
        )
        if layer is not None and is_aligned and lineage.is_made_for(layer, image):
            layer.data = data
            set_colours(layer, colormap)
        else:
            self._remove_layer()
            name = f"{self._widget.entry.title} preview"
            record = LayerRecord(is_overlay=True, **lineage.image_link_fields(image))
            style = layers.placement(source) | {"colormap": colormap}
            style["opacity"] = opacity_for(call.entry.gives)
            self.layer = Labels(data, name=name, metadata=record.metadata(), **style)
            # Anything painted on the preview would be lost with it.
            keep_read_only(self.layer)
            self._viewer.add_layer(self.layer)
            self._viewer.layers.selection.active = selected
            is_being_painted = isinstance(selected, Labels) and selected.mode != "pan_zoom"
            stay_visible_layers = [*call.strokes, selected] if is_being_painted else call.strokes
            self._hidden = bring_forward(self._viewer, self.layer, stay_visible_layers)


class VolumePreview(Preview):
    """The preview of a method that needs the whole volume, and is fast after its first run.

    A change of setting lets the current run finish. The preview therefore follows a dragged slider
    as fast as the method allows, and the slow first run is never thrown away.
    """

    tooltip = "Segment the whole scan as you change settings. Run keeps the result."

    def __init__(self, widget: FunctionWidget) -> None:
        super().__init__(widget)
        self._is_outdated = False

    def invalidate(self) -> None:
        """Run again, as soon as no run on the same layers is under way."""
        if self._fit_worker.busy and self._reads_same_layers():
            self._is_outdated = True
        elif not self._refit_timer.isActive():
            super().invalidate()

    def _show_progress(self, stage: str) -> None:
        """Show progress only before the first result, so that its figures stay readable."""
        if self.layer is None:
            super()._show_progress(stage)

    def _reads_same_layers(self) -> bool:
        form = self._widget.form
        inputs = {} if self._call is None else self._call.inputs
        return all(form[name].value is chosen for name, chosen in inputs.items())

    def _crop_in_view(self, call: Call) -> None:
        """Return None, because the method needs the whole volume."""

    def _read_form(self) -> Call:
        return self._widget.call()

    def _fit(self, call: Call) -> None:
        def work() -> tuple[Array, Result, str]:
            result = call.run()
            labels = call.view.show(as_16_bit_if_possible(result.labels))
            return np.ascontiguousarray(labels), result, result.summary

        self._is_outdated = False
        self._fit_worker.start(work, lambda done: self._draw_volume(call, *done))

    def _draw_volume(self, call: Call, labels: Array, result: Result, summary: str) -> None:
        self._show(labels, call, result)
        self._widget.note.say(f"Preview: {summary} Run keeps the result.")
        if self._is_outdated:
            self._refit()


def make_slice_labeller(call: Call) -> SliceLabeller:
    """Return a labeller for single slices.

    A method with a model is fitted to the whole image once. Any other method runs on each slice by
    itself.
    """
    entry = call.entry
    if entry.has_model:
        fitted = fit(entry.function, **call.arguments())
        return SliceLabeller(ShownResult(fitted, call.view).labels_in, fitted)
    arguments = call.arrays()

    def label(region: Box) -> Array:
        part = cut_to(entry, arguments, region)
        if is_blank(part):
            return np.zeros(box_shape(region), np.uint8)
        return np.asarray(entry.function(**part).labels)

    return SliceLabeller(label)
