"""The Inspect dock, which rates a scan and its labels, and finds the worst slices.

Figures are single numbers, such as the noise. A profile gives each class's area, and its Dice score
if there is a reference, in every slice along one axis. A frame is one time point of a series. The
figures are of the frame in view. The profile of a 2D series runs over its frames.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Labels

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.geometry.binding import labels_on
from napari_segscope.metrics.scoring import Scoring
from napari_segscope.metrics.wording import pairs_text
from napari_segscope.ndimage.label_arrays import as_label_array
from napari_segscope.study.contact_sheet import contact_sheet
from napari_segscope.study.inspection import Profile, Quality, as_classes, profiles
from napari_segscope.study.quality import (
    TITLES,
    Figures,
    class_quality,
    image_quality,
    scan_quality,
)
from napari_segscope.study.thumbnails import png
from napari_segscope.widgets.adapters import layers, lineage, scans
from napari_segscope.widgets.adapters.class_style import (
    class_names,
    classes_of,
    colour_of,
    custom_colours,
)
from napari_segscope.widgets.base.dock import DockWidget, reporting
from napari_segscope.widgets.base.form import Fields
from napari_segscope.widgets.base.labels_table import EditWatch
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import Note, button, row
from napari_segscope.widgets.base.paths import ask_to_save
from napari_segscope.widgets.base.pickers import LayerPicker
from napari_segscope.widgets.base.plot import Plot
from napari_segscope.widgets.methods.pairing import AutomaticPairing
from napari_segscope.widgets.panels import inspection_plots as plots
from napari_segscope.widgets.panels.membership_readout import MembershipNote, segmentation_of

# The plots are redrawn once the slider has rested for this many milliseconds.
_SETTLE_MS = 200
# The memory check allows this many bytes for each pixel of the inspected volume.
_BYTES_PER_PIXEL = 32


@dataclass(frozen=True)
class Findings:
    """The measurements from one press of Inspect."""

    quality: Quality
    figures: Figures
    # A volume has one profile for each axis, and a 2D image has none.
    profiles: list[Profile]
    # This maps labels to the reference ids that they were scored under.
    pairs: dict[int, int]
    # This is true if the labels were too many to be classes, and were merged into one.
    pooled: bool


class InspectWidget(DockWidget):
    """Shows plots and figures for one image and its labels. A series uses the frame in view."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.findings: Findings | None = None
        # These are the indices of the inspected time point. They are empty without a series.
        self._frame: tuple[int, ...] = ()
        # This is true from a press of Inspect until the choices change.
        self._is_inspecting = False
        # This is the rank of the last slice visited, where 0 is the worst and -1 means none.
        self._rank = -1
        self.segmentation = LayerPicker(self, "labels", name="labels", made_here=True)
        self.segmentation.native.setPlaceholderText("None: the image alone")
        self.image = LayerPicker(self, "image", name="image")
        self.truth = LayerPicker(
            self, "labels", name="truth", nothing="None", tooltip="Adds Dice per slice."
        )
        self.add(Fields(labels=self.segmentation, image=self.image, truth=self.truth))
        self.run_bar = self.add_run_bar("Inspect", self.run)
        self.worst_button = button(
            "Go to worst slice",
            self.go_to_worst,
            "The lowest Dice or, with no reference, the slice least like its neighbours. "
            "Press again for the next.",
        )
        sheet = button("Save contact sheet…", self._ask_for_sheet, "Slices with their outlines.")
        self.add(row(self.worst_button, sheet))
        self.memberships = self.add(MembershipNote(self, lambda: self.segmentation.value))
        self.figures = self.add(Note())
        self.histogram = self.add(Plot(self, 150))
        self.areas = self.add(Plot(self, 145))
        self.dice = self.add(Plot(self, 145))
        for plot in (self.areas, self.dice):
            plot.setToolTip("Click to go to that slice.")
            plot.clicked.connect(self._on_click)

        # Drawing takes longer than a step of the slider, so the plots wait until it rests.
        self._redraw_timer = single_shot(self.native, self._follow_view, _SETTLE_MS)
        self.on_close(self._redraw_timer.stop)
        for event in (self.viewer.dims.events.point, self.viewer.dims.events.order):
            self.listen(event, self._redraw_timer.start)
        self.watch = EditWatch(self, self._outdate, self._measure)
        self.segmentation.changed.connect(self._on_labels)
        for field in (self.image, self.truth):
            field.changed.connect(self._clear)
        self._on_labels()

    def run(self) -> None:
        """Measure the chosen layers in the background."""
        self._clear()
        self._start()

    def _start(self) -> None:
        if self.image.value is not None and self.segmentation.value is None:
            self._frame = self._frame_in_view()
            scan = self._scan(self.image.value)
            self.watch.watch([self.image.value])
            self.run_bar.start(lambda: scan_quality(scan()), self._show_image_figures)
        else:
            self._chosen()
            self._frame = self._frame_in_view()
            self.run_bar.start(self._work(), self._show)
        self._is_inspecting = True

    def _measure(self) -> None:
        with reporting(self.run_bar.note):
            self._start()

    def _follow_view(self) -> None:
        """Measure again if another frame has come into view, or else mark the slice in view."""
        if self._is_inspecting and self._frame != self._frame_in_view():
            self._outdate()
            self._measure()
        else:
            self._draw_profiles()

    def _scan(self, layer: Image | Labels) -> Callable[[], io.Scan]:
        """Return a function that reads the inspected frame of a layer, on the grid of its file."""
        whole = scans.snapshot(layer, None if layer is self.image.value else self.image.value)
        frame = self._frame

        def read() -> io.Scan:
            scan = whole()
            return scan if scan.stack_axis is None else replace(scan, data=scan.data[frame or 0])

        return read

    def _show_image_figures(self, figures: Figures) -> None:
        lines = [f"Frame {self._frame[0]}"] if self._frame else []
        self.figures.say("\n".join([*lines, *_figure_lines(figures)]) or "The image is blank.")

    def _work(self) -> Callable[[], Findings]:
        """Read the layers now, and return a function that measures them on any thread."""
        image, layer = self._chosen()
        reference = self.truth.value
        self.watch.watch(each for each in (image, layer, reference) if each is not None)
        pixels = self._volume(image)
        ids = self._volume(layer)
        reference_ids = None if reference is None else self._volume(reference)
        automatic = None if reference is None else AutomaticPairing.of(layer, [reference])
        result = segmentation_of(layer)
        steps = layers.spacing(layer)
        # A 2D series is read whole for its profile, so its frame has yet to be picked.
        frame = self._frame if layer.ndim == 3 else ()
        measure = partial(
            Quality.of,
            spacing=steps and steps[len(self._frame) :],
            channel_axis=layers.channel_axis(image),
            background_is_class=result is not None and 0 in result.classes,
        )

        read_image = self._scan(image)
        read_labels = self._scan(layer)

        def work() -> Findings:
            labels, pooled = as_classes(as_label_array("labels", np.asarray(ids)))
            quality = measure(np.asarray(pixels[frame]), labels[frame])
            truth = None
            pairs = {}
            scan = read_image()
            labelled = read_labels()
            labelled = replace(labelled, data=labels_on(labelled, scan))
            figures = image_quality(scan) | class_quality(scan, labelled, 0)
            if labels.ndim < 3:
                return Findings(quality, figures, [], {}, pooled)
            if automatic is not None:
                truth, _ = as_classes(as_label_array("reference", np.asarray(reference_ids)))
                scoring = Scoring(labels, truth)
                scoring.pair(automatic.match(scoring.comparisons))
                pairs = scoring.comparisons[0].renumbered
            return Findings(quality, figures, profiles(labels, truth, pairs), pairs, pooled)

        return work

    def go_to_worst(self) -> None:
        """Go to the worst slice. Each further press goes to the next worst."""
        profile = self._profile()
        if profile is None:
            return
        ranked = profile.worst_first()
        here = self._slice_in_view()
        is_on_last_visited = here == ranked[self._rank % len(ranked)]
        self._rank = (self._rank + 1) % len(ranked) if is_on_last_visited else 0
        self._go_to(ranked[self._rank])
        self._explain_visit()

    def _explain_visit(self) -> None:
        """Say why the slice in view is bad, if it is the one that `go_to_worst` went to."""
        profile = self._profile()
        if profile is None or self._rank < 0:
            return
        ranked = profile.worst_first()
        index = self._slice_in_view()
        if self._rank >= len(ranked) or index != ranked[self._rank]:
            return
        place = "the worst" if self._rank == 0 else f"number {self._rank + 1} from the worst"
        why = (
            f"mean Dice {profile.mean_dice[index]:.3f}" if profile.dice else "by its change in area"
        )
        self.run_bar.note.say(f"{self._profile_unit()} {index} is {place}: {why}.")

    def save_sheet(self, path: Path) -> None:
        """Save a contact sheet of the slices in the viewer's plane, in the background."""
        image, layer = self._chosen()
        self._frame = self._frame if self.findings else self._frame_in_view()
        pixels = self._volume(image)
        ids = self._volume(layer)
        order = self._axes()
        steps = self._pixel_size()
        classes = custom_colours(layer) | classes_of(layer)

        def work() -> None:
            planes = np.asarray(pixels)
            labels = as_label_array("labels", np.asarray(ids))
            if labels.ndim == 2:
                planes = planes[None]
                labels = labels[None]
            planes = planes.transpose(*order, *range(3, planes.ndim))
            sheet_png = png(contact_sheet(planes, labels.transpose(order), steps, classes=classes))
            with io.atomic_path(path) as draft:
                draft.write_bytes(sheet_png)

        self.run_bar.start(work, lambda _: self.run_bar.note.say(f"Saved {path.name}."))

    def _ask_for_sheet(self) -> None:
        with reporting(self.run_bar.note):
            self._chosen()
            path = ask_to_save(self, "Save contact sheet", "contact_sheet.png")
            if path:
                self.save_sheet(path)

    def _chosen(self) -> tuple[Image, Labels]:
        """Return the chosen image and labels, or raise an error if either is missing."""
        if self.image.value is None or self.segmentation.value is None:
            raise SegscopeError("There is nothing to inspect; open an image and segment it first.")
        return self.image.value, self.segmentation.value

    def _frame_in_view(self) -> tuple[int, ...]:
        """Return the indices of the axes before those of space, which is () without a series."""
        image = self.image.value
        layer = self.segmentation.value or image
        # Labels that were painted in napari do not name their time axis, but their image does.
        is_series_of_planes = layer.ndim == image.ndim == 3 and layers.is_series(image)
        n_spatial_axes = 2 if is_series_of_planes else 3
        position = np.round(layer.world_to_data(self.viewer.dims.point)).astype(int)
        position = np.clip(position, 0, np.subtract(layers.shape_of(layer), 1))
        return tuple(position[:-n_spatial_axes].tolist())

    def _volume(self, layer: Image | Labels) -> Any:
        """Return the layer's pixels on the grid of the labels, with at most three axes."""
        like = self.segmentation.value
        pixels = scans.pixels_on(layer, like)
        require_memory(_BYTES_PER_PIXEL * math.prod(layers.shape_of(like)[-3:]))
        return pixels[self._frame] if layer.ndim == like.ndim > 3 else pixels

    def _axes(self) -> tuple[int, ...]:
        """Return the volume's axes in the viewer's order: slices, rows and columns."""
        dims = self.viewer.dims
        first = self.viewer.dims.ndim - 3
        if self.segmentation.value.ndim == 2:
            return 0, 1, 2
        return tuple(axis - first for axis in dims.order if axis >= first)

    def _pixel_size(self, unit: str | None = None) -> tuple[float, ...]:
        """Return the height and the width of a pixel on the canvas."""
        spacing = layers.spacing(self.segmentation.value, unit) or ()
        # Missing axes get a spacing of 1.
        steps = (1.0, 1.0, 1.0, *spacing)[-3:]
        return tuple(steps[axis] for axis in self._axes()[1:])

    def _profile(self) -> Profile | None:
        """Return the profile along the viewer's slice axis, or None without several slices."""
        found = self.findings
        profile = found.profiles[self._axes()[0]] if found and found.profiles else None
        return profile if profile and len(profile.extent) > 1 else None

    def _profile_unit(self) -> str:
        """Return what one step of the profile is called."""
        runs_over_time = self._frame and self.segmentation.value.ndim == 3 and self._axes()[0] == 0
        return "Frame" if runs_over_time else "Slice"

    def _slice_in_view(self) -> int:
        position = self.segmentation.value.world_to_data(self.viewer.dims.point)
        return round(float(position[self._axes()[0] - 3]))

    def _on_click(self, x: float) -> None:
        profile = self._profile()
        if profile is not None:
            self._go_to(min(max(round(x), 0), len(profile.extent) - 1))

    def _go_to(self, index: int) -> None:
        layer = self.segmentation.value
        dims = self.viewer.dims
        position = np.array(layer.world_to_data(dims.point))
        position[: len(self._frame)] = self._frame
        position[self._axes()[0] - 3] = index
        dims.ndisplay = 2
        dims.point = (*dims.point[: -layer.ndim], *layer.data_to_world(position))

    def _on_labels(self) -> None:
        layer = self.segmentation.value
        image = None if layer is None else lineage.image_of(layer, self.viewer.layers)
        if image is not None:
            self.image.value = image
        self._clear()

    def _outdate(self) -> None:
        """Stop measuring and blank the results, because a layer or the frame has changed."""
        self.run_bar.worker.cancel()
        self.run_bar.note.say("")
        self.findings = None
        self.figures.say("Measuring again…")
        for plot in (self.histogram, self.areas, self.dice):
            # A visible plot is emptied and not hidden, so that the dock's layout does not jump.
            if not plot.isHidden():
                plot.draw(lambda axes: axes.set_axis_off())

    def _clear(self) -> None:
        self.run_bar.note.say("")
        self.run_bar.cancel("Stopped, because the choices changed.")
        self.findings = None
        self._is_inspecting = False
        self._rank = -1
        self.watch.watch(())
        self.memberships.reset()
        self.figures.say("")
        self.histogram.draw(None)
        self._draw_profiles()

    def _show(self, findings: Findings) -> None:
        self.findings = findings
        layer = self.segmentation.value
        labels = filter(None, findings.quality.classes)
        colours = {label: np.divide(colour_of(layer, label), 255) for label in labels}
        self._legend = plots.Legend(
            {1: "All labels"} if findings.pooled else class_names(layer), colours
        )
        self.figures.say(_figures_text(findings, self._legend, self._frame))
        self.histogram.draw(
            partial(plots.draw_histogram, quality=findings.quality, legend=self._legend)
        )
        self._draw_profiles()
        # Going to a frame has it measured, which takes the message away.
        self._explain_visit()

    def _draw_profiles(self) -> None:
        profile = self._profile()
        self.worst_button.setEnabled(profile is not None)
        if profile is None or self.findings is None:
            self.areas.draw(None)
            self.dice.draw(None)
            return
        unit = layers.length_unit(self.segmentation.value)
        pixel = (math.prod(self._pixel_size()), f"{unit}²") if unit else (1.0, "pixels")
        position = plots.Position(self._profile_unit(), self._slice_in_view())
        shared: Any = {"profile": profile, "legend": self._legend, "position": position}
        labels_of = {scored: label for label, scored in self.findings.pairs.items()}
        self.areas.draw(partial(plots.draw_areas, pixel=pixel, **shared))
        self.dice.draw(
            partial(plots.draw_dice, labels_of=labels_of, **shared) if profile.dice else None
        )


def _figure_lines(figures: Figures) -> list[str]:
    return [f"{title}: {figures[name]:.3g}" for name, title in TITLES.items() if name in figures]


def _figures_text(findings: Findings, legend: plots.Legend, frame: tuple[int, ...]) -> str:
    quality = findings.quality
    brightest = findings.quality.means[-1]
    # A standardised scan has no true zero, so a ratio to the brightest class would mean nothing.
    has_zero = brightest > 0 and quality.means[0] >= 0
    share = f" ({quality.noise / brightest:.1%} of the brightest class)" if has_zero else ""
    lines = [f"Frame {frame[0]}"] if frame else []
    lines.append(f"Noise: SD {quality.noise:.3g}{share}")
    if quality.contrast_to_noise:
        lines.append("Contrast to noise:")
    lines += [
        f"    {ratio:.1f} from {legend.name(darker)} to {legend.name(brighter)}"
        for (darker, brighter), ratio in quality.contrast_to_noise.items()
    ]
    if quality.field_percent:
        lines.append(f"Bias field: {quality.field_percent:.0f}% from darkest to brightest")
    elif quality.field_percent is not None:
        lines.append("Bias field: none found")
    lines += _figure_lines(
        {name: value for name, value in findings.figures.items() if "noise" not in name}
    )
    if findings.pairs:
        lines.append(f"Paired with the reference as {pairs_text(findings.pairs)}")
    return "\n".join(lines)
