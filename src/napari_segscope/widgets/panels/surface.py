"""The "Surface in 3D" dock, which shows a smoothed surface of each label, or saves it as STL."""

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

# The camera starts at these angles, in degrees, so that the first view shows three sides.
_FIRST_ANGLES = (0, -30, 25)


class _SliceView(NamedTuple):
    """The 2D view before the surface was shown, so that it can be restored."""

    point: tuple[float, ...]
    centre: tuple[float, ...]
    # This is the shorter side of the canvas in world units. The zoom is not stored, because the
    # canvas changes size when a second scan is shown beside it.
    field: float


class SurfaceWidget(DockWidget):
    """Shows the labels as a Surface layer that follows their edits, until the view is 2D again."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.picker = LayerPicker(self, "labels", name="labels")
        self.layer: Surface | None = None
        self._source: Labels | None = None
        self._hidden: list[Layer] = []
        self._slice_view: _SliceView | None = None
        self._watch = EditWatch(self, self._outdate, self._make_again)
        # The layer list must not change while napari is still turning its layers to 2D.
        self._leave_timer = single_shot(self.native, self._leave_3d)
        self._end_timer = single_shot(self.native, self._end_without_labels)
        self.add(Note(self.entry.summary))
        self.add(Fields(labels=self.picker))
        self.run_bar = self.add_run_bar("Show in 3D", self.run)
        self.back_button = self.add(button("Back to slices", self._back_to_slices))
        self.save_button = self.add(
            SaveButton(self, lambda: self.picker.value, self.run_bar.note, "Save STL…", formats.STL)
        )
        self.listen(self.viewer.dims.events.ndisplay, self._on_view_changed)
        self.listen(self.viewer.layers.events.removed, self._end_timer.start)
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
        self._leave_timer.stop()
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
        if self._slice_view is None and self.viewer.dims.ndisplay == 2:
            camera = self.viewer.scene.camera
            field = min(self.viewer.canvas.size) / camera.zoom
            self._slice_view = _SliceView(self.viewer.dims.point, camera.center, field)
        self._remove_surface()
        with keeping_selection(self.viewer):
            self.layer = self.viewer.add_layer(surface)
        counted = "1 label" if len(meshes) == 1 else f"{len(meshes):,} labels"
        self.run_bar.note.say(f"The surface of {counted} of {labels.name!r}. Drag to turn it.")

    def _turn_to_3d(self) -> None:
        """Switch to 3D, and hide the images and labels, which would cover the surface."""
        for layer in self.viewer.layers:
            is_for_slices = isinstance(layer, Image | Labels) or record_of(layer).is_overlay
            if is_for_slices and layer.visible and layer is not self.layer:
                layer.visible = False
                self._hidden.append(layer)
        if self.viewer.dims.ndisplay != 3:
            self.viewer.dims.ndisplay = 3
            self.viewer.scene.camera.angles = _FIRST_ANGLES
        _fit_view(self.viewer, self.layer)

    def _back_to_slices(self) -> None:
        self.viewer.dims.ndisplay = 2

    def _end_without_labels(self) -> None:
        """Return to 2D if the labels were removed, as when Review moves to the next patient."""
        if self.layer is not None and self._source not in self.viewer.layers:
            self._slice_view = None
            self._back_to_slices()

    def _on_view_changed(self) -> None:
        is_3d = self.viewer.dims.ndisplay == 3
        self.back_button.setVisible(is_3d)
        if not is_3d:
            self._watch.watch(())
            self.run_bar.worker.cancel()
            self.run_bar.note.say("")
            self._restore_slices()
            self._leave_timer.start()

    def _restore_slices(self) -> None:
        """Restore the 2D view at once, because the code that switched to 2D may move it next."""
        slice_view = self._slice_view
        self._slice_view = None
        dims = self.viewer.dims
        if slice_view is not None and len(slice_view.point) == dims.ndim:
            dims.point = (*dims.point[:-3], *slice_view.point[-3:])
            self.viewer.scene.camera.center = slice_view.centre
            self.viewer.scene.camera.zoom = min(self.viewer.canvas.size) / slice_view.field

    def _leave_3d(self) -> None:
        """Remove the surface and show the hidden layers.

        The surface must go, because its extent ends between two voxels and would shift napari's
        slices.
        """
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
        """Stop any work and hide the surface, because its labels have been edited."""
        self.run_bar.worker.cancel()
        if self.layer is not None:
            self.layer.visible = False

    def _make_again(self) -> None:
        layer_list = self.viewer.layers
        if self._source is not None and self._source in layer_list and self.layer in layer_list:
            with reporting(self.run_bar.note):
                self._start(self._source)


def _surface_maker(viewer: Any, labels: Labels) -> Callable[[], dict[int, Mesh]]:
    """Read the labels now, and return a function that computes their meshes in world units."""
    if labels.ndim - layers.is_series(labels) < 3:
        raise SegscopeError(f"A surface needs 3D labels, and {labels.name!r} is one plane.")
    position = np.round(labels.world_to_data(viewer.dims.point)).astype(int)
    time_point = tuple(np.clip(position, 0, np.subtract(layers.shape_of(labels), 1))[:-3])
    view = scans.view_of(labels)
    read = scans.snapshot(labels)
    # The vertices are transformed here. With a layer scale instead, napari would light thick slices
    # as if they were flat.
    to_world = layers.index_to_world(labels)[-4:, -4:]
    if isinstance(view, ScanView):
        to_world = to_world @ np.linalg.solve(view.shown_affine, view.affine)

    def make_surfaces() -> dict[int, Mesh]:
        # The meshes are made on the file's grid, so that they match the STL file.
        meshes = label_surfaces(np.asarray(read().data[time_point]))
        return {label: mesh.transformed(to_world) for label, mesh in meshes.items()}

    return make_surfaces


def _fit_view(viewer: Any, surface: Any) -> None:
    """Fit the view to the surface. napari's reset would fit it to the hidden layers too."""
    lowest, highest = surface.extent.world
    shown = [axis - viewer.dims.ndim for axis in viewer.dims.displayed]
    camera = viewer.scene.camera
    camera.center = tuple(((lowest + highest) / 2)[shown])
    camera.zoom = min(viewer.canvas.size) / np.linalg.norm(highest - lowest)
