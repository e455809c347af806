"""Surface in 3D: the smoothed surface of each label, to look at or to save as STL."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from napari.layers import Image, Labels, Layer, Surface

from napari_segscope.core.errors import SegscopeError
from napari_segscope.geometry.surfaces import Mesh, label_surfaces
from napari_segscope.geometry.view import ScanView
from napari_segscope.io import formats
from napari_segscope.widgets.adapters import layers, scans
from napari_segscope.widgets.adapters.class_style import colours_of
from napari_segscope.widgets.adapters.layer_order import keeping_selection
from napari_segscope.widgets.adapters.record import LayerRecord, record_of
from napari_segscope.widgets.base.dock import DockWidget, reporting
from napari_segscope.widgets.base.form import Fields
from napari_segscope.widgets.base.labels_table import EditWatch
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import Note, button
from napari_segscope.widgets.base.pickers import LayerPicker
from napari_segscope.widgets.base.save_button import SaveButton

# This turns the camera, in degrees, so that the first look shows three sides and not a flat one.
_FIRST_ANGLES = (0, -30, 25)


class _Slices(NamedTuple):
    """What the canvas showed before the surface."""

    point: tuple[float, ...]
    centre: tuple[float, ...]
    field: float
    """The shorter side of the canvas, in the world. A second scan changes its pixels."""


class SurfaceWidget(DockWidget):
    """Shows a Surface layer on its labels and follows their edits, until the view is 2D again."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.picker = LayerPicker(self, "labels", name="labels")
        self.layer: Surface | None = None
        self._source: Labels | None = None
        self._hidden: list[Layer] = []
        self._slices: _Slices | None = None
        self._watch = EditWatch(self, self._outdate, self._make_again)
        # The layer list must not change while napari is still turning its layers to 2D.
        self._leaving = single_shot(self.native, self._leave_3d)
        self._ending = single_shot(self.native, self._end_without_labels)
        self.add(Note(self.entry.summary))
        self.add(Fields(labels=self.picker))
        self.run_bar = self.add_run_bar("Show in 3D", self.run)
        self.back_button = self.add(button("Back to slices", self._back_to_slices))
        self.save_button = self.add(
            SaveButton(self, lambda: self.picker.value, self.run_bar.note, "Save STL…", formats.STL)
        )
        self.listen(self.viewer.dims.events.ndisplay, self._on_view_changed)
        self.listen(self.viewer.layers.events.removed, self._ending.start)
        self.on_close(self._leave_3d)
        self.back_button.setVisible(self.viewer.dims.ndisplay == 3)

    def run(self) -> None:
        """Make the surfaces of the chosen labels, and turn to 3D."""
        labels = self.picker.value
        if labels is None:
            raise SegscopeError("Make or open some labels first.")
        self._start(labels)

    def _start(self, labels: Labels) -> None:
        make_surfaces = _surface_maker(self.viewer, labels)
        is_other = labels is not self._source
        self._source = labels
        self._leaving.stop()
        self._watch.watch([labels])

        def done(meshes: dict[int, Mesh]) -> None:
            is_new = self.layer not in self.viewer.layers or is_other
            self._show(labels, meshes)
            if is_new:
                self._turn_to_3d()

        self.run_bar.start(make_surfaces, done)

    def _show(self, labels: Labels, meshes: dict[int, Mesh]) -> None:
        sizes = [len(mesh.vertices) for mesh in meshes.values()]
        starts = np.cumsum([0, *sizes[:-1]])
        vertices = np.concatenate([mesh.vertices for mesh in meshes.values()])
        faces = [mesh.faces + start for mesh, start in zip(meshes.values(), starts, strict=True)]
        colours = np.array(colours_of(labels, list(meshes))) / 255
        surface = Surface(
            (vertices, np.concatenate(faces)),
            vertex_colors=np.repeat(colours, sizes, axis=0),
            name=f"{labels.name} surface",
            shading="smooth",
            blending="opaque",
            metadata=LayerRecord(is_overlay=True).metadata(),
            units=labels.units[-3:],
            axis_labels=labels.axis_labels[-3:],
        )
        if self._slices is None and self.viewer.dims.ndisplay == 2:
            camera = self.viewer.scene.camera
            field = min(self.viewer.canvas.size) / camera.zoom
            self._slices = _Slices(self.viewer.dims.point, camera.center, field)
        self._remove_surface()
        with keeping_selection(self.viewer):
            self.layer = self.viewer.add_layer(surface)
        counted = "1 label" if len(meshes) == 1 else f"{len(meshes):,} labels"
        self.run_bar.note.say(f"The surface of {counted} of {labels.name!r}. Drag to turn it.")

    def _turn_to_3d(self) -> None:
        """In 3D an image is a block that hides the surface, and labels would show through it."""
        for layer in self.viewer.layers:
            is_for_slices = isinstance(layer, Image | Labels) or record_of(layer).is_overlay
            if is_for_slices and layer.visible and layer is not self.layer:
                layer.visible = False
                self._hidden.append(layer)
        if self.viewer.dims.ndisplay != 3:
            self.viewer.dims.ndisplay = 3
            self.viewer.scene.camera.angles = _FIRST_ANGLES
        _frame(self.viewer, self.layer)

    def _back_to_slices(self) -> None:
        self.viewer.dims.ndisplay = 2

    def _end_without_labels(self) -> None:
        """When Review goes on, one patient's surface must not stay over the next one's scan."""
        if self.layer is not None and self._source not in self.viewer.layers:
            self._slices = None
            self._back_to_slices()

    def _on_view_changed(self) -> None:
        is_3d = self.viewer.dims.ndisplay == 3
        self.back_button.setVisible(is_3d)
        if not is_3d:
            self._watch.watch(())
            self.run_bar.worker.cancel()
            self.run_bar.note.say("")
            self._restore_slices()
            self._leaving.start()

    def _restore_slices(self) -> None:
        """Go back at once, since whoever turned the view to 2D may go to another place next."""
        slices = self._slices
        self._slices = None
        dims = self.viewer.dims
        if slices is not None and len(slices.point) == dims.ndim:
            dims.point = (*dims.point[:-3], *slices.point[-3:])
            self.viewer.scene.camera.center = slices.centre
            self.viewer.scene.camera.zoom = min(self.viewer.canvas.size) / slices.field

    def _leave_3d(self) -> None:
        """A surface ends between two voxels, so napari's slices would too while it is listed."""
        point = self.viewer.dims.point
        self._remove_surface()
        for layer in self._hidden:
            layer.visible = True
        self._hidden.clear()
        if len(point) == self.viewer.dims.ndim:
            self.viewer.dims.point = point

    def _remove_surface(self) -> None:
        if self.layer in self.viewer.layers:
            with keeping_selection(self.viewer):
                self.viewer.layers.remove(self.layer)
        self.layer = None

    def _outdate(self) -> None:
        self.run_bar.worker.cancel()
        if self.layer is not None:
            self.layer.visible = False

    def _make_again(self) -> None:
        stack = self.viewer.layers
        if self._source is not None and self._source in stack and self.layer in stack:
            with reporting(self.run_bar.note):
                self._start(self._source)


def _surface_maker(viewer: Any, labels: Labels) -> Callable[[], dict[int, Mesh]]:
    """Read the labels now, and return the work that gives their surfaces in the world."""
    if labels.ndim - layers.is_series(labels) < 3:
        raise SegscopeError(f"A surface needs 3D labels, and {labels.name!r} is one plane.")
    position = np.round(labels.world_to_data(viewer.dims.point)).astype(int)
    time_point = tuple(np.clip(position, 0, np.subtract(layers.shape_of(labels), 1))[:-3])
    view = scans.view_of(labels)
    read = scans.snapshot(labels)
    # Under a layer's own scale, napari would light thick slices as if they were flat.
    to_world = layers.index_to_world(labels)[-4:, -4:]
    if isinstance(view, ScanView):
        to_world = to_world @ np.linalg.solve(view.shown_affine, view.affine)

    def make_surfaces() -> dict[int, Mesh]:
        # They are made on the file's own grid, so that they are the same as in the STL file.
        meshes = label_surfaces(np.asarray(read().data[time_point]))
        return {label: mesh.transformed(to_world) for label, mesh in meshes.items()}

    return make_surfaces


def _frame(viewer: Any, surface: Any) -> None:
    """Fit the view to the surface. napari's reset fits it to all layers, the hidden ones too."""
    lowest, highest = surface.extent.world
    shown = [axis - viewer.dims.ndim for axis in viewer.dims.displayed]
    camera = viewer.scene.camera
    camera.center = tuple(((lowest + highest) / 2)[shown])
    camera.zoom = min(viewer.canvas.size) / np.linalg.norm(highest - lowest)
